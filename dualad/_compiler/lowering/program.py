"""The scalar IR: typed operations on one element each, in nested blocks.

A block lists its statements in the order in which they run. An operation may use the results of
earlier ones in its own block, and in the blocks of the `For` loops around it. The body of a
`Repeat` or an `If` is closed: it shares only memory with the rest.
"""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._compiler.lowering.indices import Index, Iteration, Loop
from dualad._core.values import FLOAT64
from dualad._rules.chain import ELEMENTWISE, Elementwise, Trait
from dualad._rules.integers import BITWISE, INTEGER_POWER

#: The elementwise primitives that a program can name
PRIMITIVES = ChainMap[str, Elementwise](ELEMENTWISE, {**BITWISE, "integer_power": INTEGER_POWER})
#: The operations that only programs have, and their traits. `Scalar` describes the first ones.
INSTRUCTIONS = {
    **dict.fromkeys(["constant", "load", "store", "gather", "scatter", "cast"], Trait.NONE),
    "reduce": Trait.REGULAR,
    # The product of an interval with a positive constant, and the negative of that
    **dict.fromkeys(["scale", "scale_negated"], Trait.ARITHMETIC),
    # The power of an interval to a small constant, by repeated products
    "small_power": Trait.TOTAL,
}


@dataclass(eq=False, frozen=True)
class Memory:
    """An array that a program reads or writes. Its `kind` is one of these:

    point     an input with one row for each point
    output    a result with one row for each point
    table     an input or a constant that all points share
    scratch   private to a point, and addressable by a computed place
    local     private to a point, and short enough for registers
    """

    kind: str
    number: int
    size: int
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.kind}{self.number}"


class Access(NamedTuple):
    memory: Memory
    position: Index
    #: For a write: whether it adds to what is there
    adds: bool = False
    #: For a gather or scatter: the number of elements from `position` on that a place can name
    extent: int = 0
    #: Whether all points have the same place, or for a load the same integer
    is_uniform: bool = False


class Reduction(NamedTuple):
    loop: Loop
    #: The name of the primitive that combines the terms, and the value that it starts from
    combine: str
    initial: float


@dataclass(eq=False, slots=True)
class Scalar:
    """One operation. `name` is that of an elementwise primitive, or one of these:

    constant   `data` is an int, a float, or `Ends` of floats. A Boolean is the float 0 or 1.
    load       `data` is an `Access`
    store      `data` is an `Access`, and the operand is the value
    gather     as `load`, but the operand is a place, which is added to the position
    scatter    as `store`, and the operands are a place and the value
    reduce     `data` is a `Reduction`, and the operand is the term
    cast       the operand in the type of the result
    """

    name: str
    args: tuple[Scalar, ...]
    data: Any
    dtype: np.dtype[Any]
    number: int

    @property
    def traits(self) -> Trait:
        if self.name == "cast" and self.dtype.kind == "f":
            return Trait.REGULAR
        known = PRIMITIVES.get(self.name)
        return INSTRUCTIONS.get(self.name, Trait.NONE) if known is None else known.traits

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def reads(self) -> bool:
        return self.name in ("load", "gather")

    @property
    def writes(self) -> bool:
        return self.name in ("store", "scatter")


class For(NamedTuple):
    """A loop over an axis. Each of the `reductions` takes one term after each pass of the body."""

    loop: Loop
    body: Block
    reductions: list[Scalar]


class Repeat(NamedTuple):
    """A loop of the graph. If it has a `condition`, it ends once that is false for all points."""

    iteration: Iteration
    body: Block
    condition: Memory | None


class If(NamedTuple):
    """The body is skipped unless some of the points that run together have this outcome."""

    outcome: bool
    body: Block
    condition: Memory


Block: TypeAlias = list[Scalar | For | Repeat | If]


def statements(block: Block, closed: bool = True) -> Iterator[Scalar | For | Repeat | If]:
    """All statements, each after what it uses. Without `closed`, not those of closed bodies."""
    for statement in block:
        if not isinstance(statement, Scalar) and (closed or isinstance(statement, For)):
            yield from statements(statement.body, closed)
        yield statement
        if isinstance(statement, For):
            yield from statement.reductions


def scalars_of(block: Block, closed: bool = True) -> list[Scalar]:
    return [x for x in statements(block, closed) if isinstance(x, Scalar)]


def work_of(block: Block, long: int = 1, rounds: int = 2**63) -> int:
    """An elementary function counts as `long`, and a loop that may end early takes `rounds`."""
    total = 0
    for statement in block:
        if isinstance(statement, Scalar):
            total += long if long > 1 and Trait.LONG in statement.traits else 1
            continue
        inner = work_of(statement.body, long, rounds)
        if isinstance(statement, For):
            total += statement.loop.extent * (inner + len(statement.reductions))
        elif isinstance(statement, Repeat):
            extent = statement.iteration.extent
            total += (min(extent, rounds) if statement.condition else extent) * inner
        else:
            total += inner
    return total


def _most_live(block: Block) -> int:
    scalars = scalars_of(block, closed=False)
    last = {arg: k for k, scalar in enumerate(scalars) for arg in scalar.args}
    ending = Counter(last.values())
    changes = ((scalar in last) - ending[k] for k, scalar in enumerate(scalars))
    inner = (_most_live(x.body) for x in block if isinstance(x, Repeat | If))
    return max(itertools.accumulate(changes), default=0) + max(inner, default=0)


@dataclass
class Program:
    intervals: bool
    #: Whether it was lowered for a device that lacks float64
    is_single: bool
    body: Block = field(default_factory=list)
    outputs: list[Memory] = field(default_factory=list)
    #: What fills each point and table: the number of an input of the graph, or a constant
    sources: dict[Memory, Any] = field(default_factory=dict)
    #: The parts of the table of positions, to which the indices of loops refer
    positions: list[np.ndarray[Any, Any]] = field(default_factory=list)

    @cached_property
    def scalars(self) -> list[Scalar]:
        return scalars_of(self.body)

    @cached_property
    def _memories(self) -> dict[str, list[Memory]]:
        found = dict.fromkeys(x.data.memory for x in self.scalars if x.reads or x.writes)
        kinds = "point", "table", "scratch", "local"
        return {kind: [memory for memory in found if memory.kind == kind] for kind in kinds}

    def memories(self, kind: str) -> list[Memory]:
        """Those of this kind that it uses."""
        return self._memories[kind]

    @cached_property
    def float_types(self) -> set[np.dtype[Any]]:
        return {scalar.dtype for scalar in self.scalars if scalar.dtype.kind == "f"}

    @cached_property
    def real(self) -> np.dtype[Any]:
        """The widest of its floats, in which a kernel holds them all."""
        is_single = self.is_single or self.float_types == {np.dtype(np.float32)}
        return np.dtype(np.float32) if is_single else FLOAT64

    @cached_property
    def loop_count(self) -> int:
        """The number of loops over arrays, counting the outermost level as one."""
        return 1 + sum(isinstance(x, For) for x in statements(self.body))

    @cached_property
    def has_regions(self) -> bool:
        return any(isinstance(x, Repeat | If) for x in statements(self.body))

    @cached_property
    def may_end_early(self) -> bool:
        """Whether it has a loop whose rounds depend on the point."""
        return any(isinstance(x, Repeat) and x.condition for x in statements(self.body))

    @cached_property
    def most_live(self) -> int:
        """The number of values that it needs at one time."""
        return _most_live(self.body)

    @property
    def compile_cost(self) -> int:
        """Its length, with each loop counted as the statements that take a compiler as long."""
        return self.length + 40 * self.loop_count

    @cached_property
    def work(self) -> int:
        """The number of operations carried out for one point, at most."""
        return work_of(self.body)

    @property
    def length(self) -> int:
        """The number of operations that are written out."""
        return len(self.scalars)
