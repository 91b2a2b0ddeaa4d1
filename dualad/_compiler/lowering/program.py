"""The scalar program that lowering produces.

A program is a set of `Scalar` operations. Each lies in the innermost loop that it depends on, so
invariant work is outside loops by construction. Its `phase` says which loops must run before it:
those whose `stage` is at least `-phase`. `builder.py` makes the operations.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.lowering.indices import Index, Loop


class Memory(NamedTuple):
    """An array that a program reads or writes.

    kind: "point" or "output" (`number` says which; one row each point), "table" (the same for
    all points) or "scratch" (private to a point). The last two are laid end to end, and
    `number` is the array's offset. "local" is a C array: an operand or the state of a loop.
    """

    kind: str
    number: int
    size: int


class Access(NamedTuple):
    memory: Memory
    position: Index
    #: For a store: whether it adds to what is there
    adds: bool = False


class Reduction(NamedTuple):
    loop: Loop
    #: The name of the primitive that combines the terms
    combine: str


@dataclass(eq=False, slots=True)
class Scalar:
    """One operation. `name` is that of an elementwise primitive, or one of these:

    constant   `data` is a float, or `Ends` of floats
    load       `data` is an `Access`
    store      `data` is an `Access`; the operand is the value
    reduce     `data` is a `Reduction`; the operand is the term
    gather     `data` is a table; the operand is a position in it
    repeat     `data` is a `Repeat`
    """

    name: str
    args: tuple[Scalar, ...]
    data: Any
    loop: Loop | None
    phase: int
    number: int


class Repeat(NamedTuple):
    """Runs `scalars` for `rounds`, copying `following` to `state` after each."""

    scalars: list[Scalar]
    state: list[Memory]
    following: list[Memory]
    rounds: int
    #: Whether it ends once the first of `state` is false in all lanes
    stops: bool


def every_scalar(scalars: Sequence[Scalar]) -> Iterator[Scalar]:
    for scalar in scalars:
        yield scalar
        if scalar.name == "repeat":
            yield from every_scalar(scalar.data.scalars)


def _work(scalars: Sequence[Scalar]) -> int:
    total = 0
    for scalar in scalars:
        if scalar.name == "repeat":
            total += scalar.data.rounds * _work(scalar.data.scalars)
        else:
            total += scalar.loop.trips if scalar.loop else 1
    return total


@dataclass
class Program:
    real: np.dtype[Any]
    intervals: bool
    #: In an order in which operands come first
    scalars: list[Scalar] = field(default_factory=list)
    #: The graph's input that each "point" memory stands for, and its size
    points: list[tuple[int, int]] = field(default_factory=list)
    output_sizes: list[int] = field(default_factory=list)
    #: The parts of the table: a constant, or the number of a shared input
    tables: list[Any] = field(default_factory=list)
    #: The parts of the table of positions
    positions: list[np.ndarray[Any, Any]] = field(default_factory=list)
    scratch_size: int = 0
    table_size: int = 0
    locals: list[Memory] = field(default_factory=list)

    @property
    def point_numbers(self) -> list[int]:
        """The graph's inputs that it reads, in the order in which it takes them."""
        return [number for number, _ in self.points]

    @property
    def loop_count(self) -> int:
        """The number of loops over arrays, counting the outermost level as one."""
        return len({scalar.loop for scalar in every_scalar(self.scalars)})

    @cached_property
    def compile_cost(self) -> int:
        """Its length, with each loop counted as the statements that take a compiler as long."""
        return self.length + 40 * self.loop_count

    @cached_property
    def work(self) -> int:
        """The number of operations carried out for one point, at most."""
        return _work(self.scalars)

    @property
    def length(self) -> int:
        """The number of statements."""
        return sum(1 for _ in every_scalar(self.scalars))
