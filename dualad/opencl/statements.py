"""The statements of a kernel's body, in the order in which they must run.

`Writer` has the order and the loops. Its two forms differ in how a value is held: `Variables`
for numbers, which the compiler keeps in registers, and `slots.Slots` for intervals.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dualad.lowering.indices import Derived, Index, Loop
from dualad.lowering.program import Program, Repeat, Scalar
from dualad.opencl.shortcuts import quick_scalars

_IDENTITY = {"accumulate": 0.0, "maximum": -math.inf, "minimum": math.inf}


def scope_of_operands(scalar: Scalar) -> Loop | None:
    loop: Loop | None = scalar.data[0] if scalar.name == "reduce" else scalar.loop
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
        items: list[tuple[int, int, Scalar | Loop]] = [
            *((-child.stage, 0, child) for child in self._children[loop]),
            *((scalar.phase, 1, scalar) for scalar in self._inside[loop]),
        ]
        for _, _, item in sorted(items, key=lambda item: item[:2]):
            if isinstance(item, Loop):
                yield from self._loop(item)
            elif item.name == "repeat":
                yield from self._repeat(item.data)
            elif statement := self._statement(item):
                yield statement
                self._done(item)

    def _loop(self, loop: Loop) -> Iterator[str]:
        for total in self._reductions[loop]:
            yield self._define(total, self._literal(_IDENTITY[total.data[1]]))
        i = _index(loop)
        yield f"FOR (int {i} = 0; {i} < {loop.extent}; {i}++) {{"
        yield from (f"    {line}" for line in self.block(loop))
        for total in self._reductions[loop]:
            yield f"    {self._compute(total, total.data[1], [total, *total.args])}"
        yield "}"

    def _repeat(self, repeat: Repeat) -> Iterator[str]:
        """A block of its own, so that its names may be those of the outer one again."""
        inner = self._inner(dataclasses.replace(self._program, scalars=repeat.scalars))
        body, going = list(inner.block()), f" && GOING(local{repeat.state[0].number}[0])"
        for state, following in zip(repeat.state, repeat.following, strict=True):
            body.append(f"COPY(local{state.number}, local{following.number}, {state.size})")
        yield "{"
        yield from (f"    {line}" for line in inner.declarations())
        yield f"    FOR (int turn = 0; turn < {repeat.rounds}{going * repeat.stops}; turn++) {{"
        yield from (f"        {line}" for line in body)
        yield "    }"
        yield "}"

    def _statement(self, scalar: Scalar) -> str | None:
        if scalar.name == "gather":
            _, start, size = scalar.data
            return self._define(
                scalar, f"gather(table + {start}, {size}, {self._names[scalar.args[0]]})"
            )
        if scalar.name not in ("load", "store"):
            return self._compute(scalar, scalar.name, scalar.args)
        (kind, number, size), index = scalar.data[:2]
        row = f"{kind}{number}, {size}, {_index(index)}"
        cell = f"{kind.upper()}({number} + {_index(index)})"
        if kind == "local":
            cell = f"local{number}[{_index(index)}]"
        if scalar.name == "load":
            return self._define(scalar, f"LOAD({row})" if kind == "point" else cell)
        value = self._names[scalar.args[0]]
        if kind == "output":
            return f"STORE({row}, {value})"
        return (
            f"{cell} = op_accumulate({cell}, {value});" if scalar.data[2] else f"{cell} = {value};"
        )

    def _literal(self, value: float | tuple[float, ...]) -> str:
        if isinstance(value, tuple):
            return f"INTERVAL({', '.join(map(self._number, value))})"
        return f"CONSTANT({self._number(value)})"

    def _number(self, value: float) -> str:
        if math.isfinite(value):
            return value.hex() + self._suffix
        return "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"


class Variables(Writer):
    """A variable for each value. A derivative's product is fused into the sum that uses it."""

    def __init__(self, program: Program, careful: bool) -> None:
        super().__init__(program)
        self._quick, self._careful = quick_scalars(program, careful), careful
        # For a sum: the term that is fused into it, the product in that term, and its sign
        self._fused: dict[Scalar, tuple[Scalar, Scalar, str]] = {}
        for i, scalar in enumerate(program.scalars):
            self._names[scalar] = (
                self._literal(scalar.data) if scalar.name == "constant" else f"v{i}"
            )
            if "accumulate" in (scalar.name, scalar.name == "reduce" and scalar.data[1]):
                self._fuse(scalar)
        self._absorbed = {part for fusion in self._fused.values() for part in fusion[:2]}

    def _inner(self, program: Program) -> Writer:
        return Variables(program, self._careful)

    def _fuse(self, total: Scalar) -> None:
        for term in reversed(total.args):
            product, sign = (term.args[0], "-") if term.name == "negative" else (term, "")
            alone = self._uses[term] == self._uses[product] == 1
            plain = product.name == "chain" and product in self._quick
            if plain and alone and product.loop == scope_of_operands(total):
                self._fused[total] = term, product, sign
                return

    def _define(self, scalar: Scalar, expression: str) -> str:
        return f"{'const ' * (scalar.name != 'reduce')}real {self._names[scalar]} = {expression};"

    def _compute(self, scalar: Scalar, name: str, args: Sequence[Scalar]) -> str | None:
        if scalar in self._absorbed:
            return None
        if scalar in self._fused:
            term, product, sign = self._fused[scalar]
            a, b, c = (self._names[x] for x in (*product.args, args[args[0] is term]))
            call = f"op_multiply_add({sign}{a}, {b}, {c})"
        else:
            quick = "quick_" * (scalar in self._quick)
            call = f"op_{quick}{name}({', '.join(self._names[arg] for arg in args)})"
        if scalar.name == "reduce":
            return f"{self._names[scalar]} = {call};"
        return self._define(scalar, call)


def _index(index: Index | Loop | Derived) -> str:
    if isinstance(index, int):
        return str(index)
    if isinstance(index, Loop):
        return f"i{index.depth}"
    if isinstance(index, Derived):
        if index.kind == "table":
            return f"positions[{index.constant} + {_index(index.operand)}]"
        return f"(({_index(index.operand)}) {index.kind} {index.constant})"
    terms = [f"{factor} * " * (factor != 1) + _index(atom) for atom, factor in index.terms]
    return " + ".join([*terms, *[str(index.constant)] * (index.constant != 0)])
