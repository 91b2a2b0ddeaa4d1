"""The statements of a kernel's body, from a closed block of its program.

`Writer` has the loops and the memory. Its two forms differ in how a value is held: `variables.py`
for numbers, which the compiler keeps in registers, and `slots.py` for intervals.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dualad._compiler.lowering.indices import Loop, combine, index_text
from dualad._compiler.lowering.program import (
    Access,
    Block,
    For,
    If,
    Program,
    Repeat,
    Scalar,
    scalars_of,
)
from dualad._compiler.opencl.expressions import scopes
from dualad._compiler.opencl.signature import Signature


class Writer:
    def __init__(self, program: Program, signature: Signature, block: Block) -> None:
        self._program, self._signature, self._block = program, signature, block
        self._suffix = "f" if program.real == np.float32 else ""
        self._scalars = scalars_of(block, closed=False)
        self._uses = Counter(arg for scalar in self._scalars for arg in scalar.args)
        #: For each operation, the loop in which its result is known
        self._scope = dict(scopes(block))
        self._names: dict[Scalar, str] = {}

    def functions(self) -> list[str]:
        """What must stand before the kernel. Ask after `lines`."""
        return []

    def declarations(self) -> list[str]:
        """What must stand before the statements. Ask after `lines`."""
        return []

    def lines(self) -> list[str]:
        return list(self._statements(self._block))

    def _define(self, scalar: Scalar, expression: str) -> str:
        """A statement that gives `scalar` its first value."""
        raise NotImplementedError

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        """A statement that sets `scalar`, or updates a reduction, to an operation's result."""
        raise NotImplementedError

    def _inner(self, block: Block) -> Writer:
        """A writer for a closed block inside this one."""
        raise NotImplementedError

    def _done(self, scalar: Scalar) -> None:
        """Note that the statement of `scalar` has been written."""

    def _scope_of_operands(self, scalar: Scalar) -> Loop | None:
        return scalar.data.loop if scalar.name == "reduce" else self._scope[scalar]

    def _statements(self, block: Block) -> Iterator[str]:
        for item in block:
            if isinstance(item, For):
                yield from self._for(item)
            elif not isinstance(item, Scalar):
                yield from self._region(item)
            elif item.name != "constant" and (statement := self._statement(item)):
                yield statement
                self._done(item)

    def _for(self, item: For, last: Sequence[str] = ()) -> Iterator[str]:
        """The `last` statements end each pass."""
        for total in item.reductions:
            yield self._define(total, self.literal(total.data.initial))
        i = index_text(item.loop)
        yield f"FOR (int {i} = 0; {i} < {item.loop.extent}; {i}++) {{"
        yield from (f"    {line}" for line in self._statements(item.body))
        for total in item.reductions:
            yield f"    {self._compute(total, total.data.combine, [total, *total.args])}"
        yield from (f"    {line}" for line in last)
        yield "}"

    def _region(self, item: Repeat | If) -> Iterator[str]:
        """A block of its own, so that its names may be those of the outer one again."""
        inner = self._inner(item.body)
        body = inner.lines()
        flag = item.condition and self._read(Access(item.condition, 0), None)
        if isinstance(item, If):
            head = f"if (GOING({flag if item.outcome else f'op_logical_not({flag})'}))"
        else:
            turn, going = index_text(item.iteration), f" && GOING({flag})" if flag else ""
            head = f"FOR (int {turn} = 0; {turn} < {item.iteration.extent}{going}; {turn}++)"
        yield "{"
        yield from (f"    {line}" for line in (*inner.declarations(), f"{head} {{"))
        yield from (f"        {line}" for line in body)
        yield "    }"
        yield "}"

    def _statement(self, scalar: Scalar) -> str | None:
        if not scalar.reads and not scalar.writes:
            return self._compute(scalar, scalar.name, scalar.args)
        access: Access = scalar.data
        place = self._names[scalar.args[0]] if access.extent else None
        if scalar.reads:
            return self._define(scalar, self._read(access, place))
        value = self._names[scalar.args[-1]]
        if access.adds:
            value = self._sum(scalar, self._read(access, place), value)
        return self._write(access, place, value)

    def _sum(self, store: Scalar, old: str, value: str) -> str:
        return f"op_accumulate({old}, {value})"

    def _addresses(self, access: Access, place: str | None) -> list[str]:
        """For each word of an element, the arguments of the macro that reads or writes it."""
        memory, signature = access.memory, self._signature
        words, addresses = signature.words(memory), []
        for k in range(words):
            index = index_text(
                combine([access.position], [words], signature.offsets.get(memory, 0) + k)
            )
            if memory.kind in ("point", "output"):
                index = f"{memory}, {signature.width(memory)}, {index}"
            elif place is not None and access.is_uniform:
                index += f" + {words} * PLACE_OF({place}, {access.extent})"
            elif place is not None:
                index += f", {words}, {access.extent}, {place}"
            addresses.append(index)
        return addresses

    def _read(self, access: Access, place: str | None) -> str:
        memory = access.memory
        if memory.kind == "local":
            return f"{memory}[{index_text(access.position)}]"
        macro = "LOAD" if memory.kind == "point" else memory.kind.upper()
        macro = macro if place is None or access.is_uniform else f"GATHER_{macro}"
        words = ", ".join(f"{macro}({address})" for address in self._addresses(access, place))
        return f"FROM_WORDS({words})" if self._signature.is_whole(memory) else words

    def _write(self, access: Access, place: str | None, value: str) -> str:
        memory, is_whole = access.memory, self._signature.is_whole(access.memory)
        if memory.kind == "local":
            return f"{memory}[{index_text(access.position)}] = {value};"
        if memory.kind == "output":
            form = "WRITE({}, {});" if is_whole else "STORE({}, {})"
        else:
            is_plain = place is None or access.is_uniform
            form = "SCRATCH({}) = {};" if is_plain else "SCATTER_SCRATCH({}, {})"
        addresses = self._addresses(access, place)
        if not is_whole:
            return form.format(addresses[0], value)
        writes = (form.format(address, f"WORD(given, {k})") for k, address in enumerate(addresses))
        return f"{{ const whole given = {value}; {' '.join(writes)} }}"

    def literal(self, value: float | tuple[float, ...]) -> str:
        if isinstance(value, tuple):
            return f"INTERVAL({', '.join(map(self._number, value))})"
        if isinstance(value, int):
            return f"W({value})" if abs(value) < 2**31 else f"W({value % 2**64:#x}UL)"
        return f"CONSTANT({self._number(value)})"

    def _number(self, value: float) -> str:
        if math.isfinite(value):
            return value.hex() + self._suffix
        if math.isnan(value):
            return "NAN"
        return "-INFINITY" if value < 0 else "INFINITY"
