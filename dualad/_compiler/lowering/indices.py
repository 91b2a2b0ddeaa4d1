"""Loops, and the integer expressions that index arrays inside them.

An index is a Python int, or an `Affine` sum of atoms. Atoms are the counters of loops and, where a
reshape or a look-up table demands it, `Derived` values. Every atom knows its range, which lets
most divisions and remainders cancel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dualad._core.values import Shape


@dataclass(frozen=True)
class Loop:
    """Counts from 0 to `extent`. Equal loops are one loop, so their work is fused.

    `stage` tells loops of one extent apart. It counts the loops between this one and the outputs.
    """

    parent: Loop | None
    extent: int
    stage: int

    @property
    def loop(self) -> Loop:
        return self

    @property
    def depth(self) -> int:
        return 1 + (self.parent.depth if self.parent else 0)

    @property
    def outermost(self) -> Loop:
        return self.parent.outermost if self.parent else self

    @property
    def trips(self) -> int:
        """How often the body runs in all."""
        return self.extent * (self.parent.trips if self.parent else 1)


@dataclass(frozen=True)
class Iteration:
    """The counter of a `Repeat` that lies inside `depth` others. To its body it is a constant."""

    depth: int
    extent: int
    loop = None


@dataclass(frozen=True)
class Derived:
    """`operand / constant`, `operand % constant`, or entry `operand + constant` of the table."""

    kind: str  # "/", "%" or "table"
    operand: Affine
    constant: int
    extent: int  # the value lies in range(extent)

    @property
    def loop(self) -> Loop:
        loop = innermost([self.operand])
        assert loop is not None
        return loop


@dataclass(frozen=True)
class Affine:
    constant: int
    terms: tuple[tuple[Atom, int], ...]


Atom: TypeAlias = Loop | Iteration | Derived
Index: TypeAlias = int | Affine
Subscript: TypeAlias = tuple[Index, ...]


def counter(atom: Atom) -> Affine:
    return Affine(0, ((atom, 1),))


def combine(indices: Iterable[Index], factors: Iterable[int], constant: int = 0) -> Index:
    """`constant` plus the sum of the products."""
    terms: dict[Atom, int] = {}
    for index, factor in zip(indices, factors, strict=True):
        if isinstance(index, int):
            constant += index * factor
        else:
            constant += index.constant * factor
            for atom, own in index.terms:
                terms[atom] = terms.get(atom, 0) + own * factor
    kept = tuple((atom, factor) for atom, factor in terms.items() if factor)
    return Affine(constant, kept) if kept else constant


def _bounds(index: Affine) -> tuple[int, int]:
    reaches = [factor * (atom.extent - 1) for atom, factor in index.terms]
    low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
    return index.constant + low, index.constant + high


def divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """Quotient and remainder of an index that is not negative."""
    if isinstance(index, int):
        return divmod(index, divisor)
    whole = tuple((atom, f // divisor) for atom, f in index.terms if f % divisor == 0)
    rest = Affine(index.constant, tuple((atom, f) for atom, f in index.terms if f % divisor))
    low, high = _bounds(rest)
    if low // divisor == high // divisor:
        carry = low // divisor
        return combine([Affine(carry, whole)], [1]), combine([rest], [1], -carry * divisor)
    quotient = Derived("/", index, divisor, _bounds(index)[1] // divisor + 1)
    return counter(quotient), counter(Derived("%", index, divisor, divisor))


def flatten(subscript: Sequence[Index], shape: Shape) -> Index:
    return combine(subscript, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def unflatten(position: Index, shape: Shape) -> Subscript:
    digits = []
    for length in reversed(shape[1:]):
        position, digit = divide(position, length)
        digits.append(digit)
    return (position, *reversed(digits)) if shape else ()


def innermost(subscript: Iterable[Index]) -> Loop | None:
    """The deepest loop that the indices depend on. All the others enclose it."""
    loops = [atom.loop for i in subscript if isinstance(i, Affine) for atom, _ in i.terms]
    return max(filter(None, loops), key=lambda loop: loop.depth, default=None)


def index_text(index: Index | Atom) -> str:
    """The index as an expression of C, which is also how a program prints it."""
    if isinstance(index, int):
        return str(index)
    if isinstance(index, Loop | Iteration):
        return f"{'i' if isinstance(index, Loop) else 'turn'}{index.depth}"
    if isinstance(index, Derived):
        if index.kind == "table":
            return f"positions[{index.constant} + {index_text(index.operand)}]"
        return f"(({index_text(index.operand)}) {index.kind} {index.constant})"
    terms = [index_text(x) if k == 1 else f"{k} * {index_text(x)}" for x, k in index.terms]
    return " + ".join([*terms, str(index.constant)] if index.constant else terms)
