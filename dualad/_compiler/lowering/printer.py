"""A scalar program as text, with one line for each statement."""

from __future__ import annotations

from collections.abc import Iterator

from dualad._compiler.ir.printer import type_text
from dualad._compiler.lowering.indices import index_text
from dualad._compiler.lowering.program import Block, For, Program, Repeat, Scalar


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Scalar, str] = {}

    def _name(self, scalar: Scalar) -> str:
        if scalar.name == "constant":
            return str(list(scalar.data[:2]) if isinstance(scalar.data, tuple) else scalar.data)
        return self._names.setdefault(scalar, f"s{len(self._names)}")

    def _definition(self, scalar: Scalar, text: str) -> str:
        return f"{self._name(scalar)}: {type_text(scalar.dtype)} = {text}"

    def _operation(self, scalar: Scalar) -> str:
        args = list(map(self._name, scalar.args))
        if not scalar.reads and not scalar.writes:
            return self._definition(scalar, f"{scalar.name}({', '.join(args)})")
        memory, position, adds, extent, _ = scalar.data
        terms = [index_text(position)] * (position != 0 or not extent) + args[: bool(extent)]
        cell = f"{memory}[{' + '.join(terms)}]"
        return (
            self._definition(scalar, cell) if scalar.reads else f"{cell} {'+' * adds}= {args[-1]}"
        )

    def block(self, block: Block) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, Scalar):
                if statement.name != "constant":
                    yield self._operation(statement)
                continue
            reductions = statement.reductions if isinstance(statement, For) else []
            for total in reductions:
                yield self._definition(total, str(total.data.initial))
            if isinstance(statement, For):
                yield f"for {index_text(statement.loop)} in range({statement.loop.extent}):"
            elif isinstance(statement, Repeat):
                iteration, condition = statement.iteration, statement.condition
                going = f" while any({condition})" if condition else ""
                yield f"repeat {index_text(iteration)} in range({iteration.extent}){going}:"
            else:
                yield f"if any({'' if statement.outcome else 'not '}{statement.condition}):"
            yield from (f"  {line}" for line in self.block(statement.body))
            for total in reductions:
                own, term = self._name(total), self._name(total.args[0])
                yield f"  {own} = {total.data.combine}({own}, {term})"


def program_text(program: Program) -> str:
    given = [*program.memories("point"), *program.memories("table")]
    inputs, outputs = (
        ", ".join(f"{x}: {type_text(x.dtype, (x.size,))}" for x in memories)
        for memories in (given, program.outputs)
    )
    lines = (f"  {line}" for line in _Printer().block(program.body))
    return "\n".join([f"program({inputs}) -> ({outputs}):", *lines])
