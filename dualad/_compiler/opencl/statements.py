"""The statements of a kernel's body, in the order in which they must run.

`Writer` has the order and the loops. Its two forms differ in how a value is held:
`variables.py` for numbers, which the compiler keeps in registers, and `slots.py` for intervals.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dualad._compiler.lowering.indices import Derived, Index, Loop
from dualad._compiler.lowering.program import Program, Repeat, Scalar

_IDENTITY = {"accumulate": 0.0, "maximum": -math.inf, "minimum": math.inf}


def scope_of_operands(scalar: Scalar) -> Loop | None:
    loop: Loop | None = scalar.data.loop if scalar.name == "reduce" else scalar.loop
    return loop


class Writer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._suffix = "f" if program.real == np.float32 else ""
        self._uses = Counter(arg for scalar in program.scalars for arg in scalar.args)
        self._names: dict[Scalar, str] = {}
        self._inside: dict[Loop | None, list[Scalar]] = defaultdict(list)
        self._reductions: dict[Loop | None, list[Scalar]] = defaultdict(list)
        self._children: dict[Loop | None, dict[Loop, None]] = defaultdict(dict)
        for scalar in program.scalars:
            loop = scope_of_operands(scalar)
            if scalar.name != "constant":
                (self._reductions if scalar.name == "reduce" else self._inside)[loop].append(scalar)
            while loop is not None:
                self._children[loop.parent][loop] = None
                loop = loop.parent

    def functions(self) -> list[str]:
        """What must stand before the kernel. Ask after `block`."""
        return []

    def declarations(self) -> list[str]:
        """What must stand at the top of the kernel. Ask after `block`."""
        return []

    def _define(self, scalar: Scalar, expression: str) -> str:
        """A statement that gives `scalar` its first value."""
        raise NotImplementedError

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        """A statement that sets `scalar`, or updates a reduction, to an operation's result."""
        raise NotImplementedError

    def _inner(self, program: Program) -> Writer:
        """A writer for the body of a loop."""
        raise NotImplementedError

    def _done(self, scalar: Scalar) -> None:
        """Note that `scalar` has been written out."""

    def block(self, loop: Loop | None = None) -> Iterator[str]:
        """The statements of one loop's body: each after the inner loops that it needs."""
        items: list[Loop | Scalar] = [*self._children[loop], *self._inside[loop]]
        # The sort is stable, so a loop comes before the statements of its own phase.
        items.sort(key=lambda item: -item.stage if isinstance(item, Loop) else item.phase)
        for item in items:
            if isinstance(item, Loop):
                yield from self._loop(item)
            elif item.name == "repeat":
                yield from self._repeat(item.data)
            elif statement := self._statement(item):
                yield statement
                self._done(item)

    def _loop(self, loop: Loop) -> Iterator[str]:
        for total in self._reductions[loop]:
            yield self._define(total, self._literal(_IDENTITY[total.data.combine]))
        i = _index(loop)
        yield f"FOR (int {i} = 0; {i} < {loop.extent}; {i}++) {{"
        yield from (f"    {line}" for line in self.block(loop))
        for total in self._reductions[loop]:
            yield f"    {self._compute(total, total.data.combine, [total, *total.args])}"
        yield "}"

    def _repeat(self, repeat: Repeat) -> Iterator[str]:
        """A block of its own, so that its names may be those of the outer one again."""
        inner = self._inner(dataclasses.replace(self._program, scalars=repeat.scalars))
        body = list(inner.block())
        going = f" && GOING(local{repeat.state[0].number}[0])" if repeat.stops else ""
        for state, following in zip(repeat.state, repeat.following, strict=True):
            body.append(f"COPY(local{state.number}, local{following.number}, {state.size})")
        yield "{"
        yield from (f"    {line}" for line in inner.declarations())
        yield f"    FOR (int turn = 0; turn < {repeat.rounds}{going}; turn++) {{"
        yield from (f"        {line}" for line in body)
        yield "    }"
        yield "}"

    def _statement(self, scalar: Scalar) -> str | None:
        if scalar.name == "gather":
            _, start, size = scalar.data
            place = self._names[scalar.args[0]]
            return self._define(scalar, f"gather(table + {start}, {size}, {place})")
        if scalar.name not in ("load", "store"):
            return self._compute(scalar, scalar.name, scalar.args)
        (kind, number, size), index = scalar.data.memory, _index(scalar.data.position)
        row = f"{kind}{number}, {size}, {index}"
        cell = (
            f"local{number}[{index}]" if kind == "local" else f"{kind.upper()}({number} + {index})"
        )
        if scalar.name == "load":
            return self._define(scalar, f"LOAD({row})" if kind == "point" else cell)
        value = self._names[scalar.args[0]]
        if kind == "output":
            return f"STORE({row}, {value})"
        if scalar.data.adds:
            value = f"op_accumulate({cell}, {value})"
        return f"{cell} = {value};"

    def _literal(self, value: float | tuple[float, ...]) -> str:
        if isinstance(value, tuple):
            return f"INTERVAL({', '.join(map(self._number, value))})"
        return f"CONSTANT({self._number(value)})"

    def _number(self, value: float) -> str:
        if math.isfinite(value):
            return value.hex() + self._suffix
        if math.isnan(value):
            return "NAN"
        return "-INFINITY" if value < 0 else "INFINITY"


def _index(index: Index | Loop | Derived) -> str:
    if isinstance(index, int):
        return str(index)
    if isinstance(index, Loop):
        return f"i{index.depth}"
    if isinstance(index, Derived):
        if index.kind == "table":
            return f"positions[{index.constant} + {_index(index.operand)}]"
        return f"(({_index(index.operand)}) {index.kind} {index.constant})"
    terms = [_index(atom) if k == 1 else f"{k} * {_index(atom)}" for atom, k in index.terms]
    return " + ".join([*terms, str(index.constant)] if index.constant else terms)
