"""The scalar program that lowering produces, and the builder that keeps it free of repeats.

A program is a set of `Scalar` operations. Each lies in the innermost loop that it depends on, so
invariant work is outside loops by construction. Its `phase` says which loops must run before it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualad.core.levels import Level
from dualad.core.values import FLOAT64, Number, Primitive, Shape, Value
from dualad.domains.arithmetic import Ends
from dualad.frontend.protocol import ArrayLike
from dualad.lowering.indices import Index, Loop, innermost
from dualad.rules.chain import Maths

BEFORE_ALL_LOOPS = -(1 << 62)


class Memory(NamedTuple):
    """An array that a program reads or writes.

    kind: "point" or "output" (`number` says which; one row each point), "table" (the same for
    all points) or "scratch" (private to a point). The last two are laid end to end, and
    `number` is the array's offset. "local" is a C array: an operand or the state of a loop.
    """

    kind: str
    number: int
    size: int


@dataclass(eq=False, slots=True)
class Scalar:
    """One operation. `name` is that of an elementwise primitive, or one of these:

    constant   `data` is a float, or `Ends` of floats
    load       `data` is (memory, index)
    store      `data` is (memory, index, whether to add to what is there); one operand
    reduce     `data` is (loop, name of the primitive that combines); one operand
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
    return sum(
        s.data.rounds * _work(s.data.scalars)
        if s.name == "repeat"
        else s.loop.trips
        if s.loop
        else 1
        for s in scalars
    )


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

    @cached_property
    def compile_cost(self) -> int:
        """Its length, with each loop counted as the statements that take a compiler as long."""
        return self.length + 40 * len({scalar.loop for scalar in every_scalar(self.scalars)})

    @cached_property
    def work(self) -> int:
        """The number of operations carried out for one point, at most."""
        return _work(self.scalars)

    @property
    def length(self) -> int:
        """The number of statements."""
        return sum(1 for _ in every_scalar(self.scalars))


Simplifier = Callable[["Builder", str, Sequence[Scalar]], "Scalar | None"]


class Builder:
    def __init__(self, real: np.dtype[Any], simplify: Simplifier) -> None:
        self.real = real
        self._simplify = simplify
        self._scalars: list[Scalar] = []
        self._known: dict[Hashable, Scalar] = {}
        self.zero = self.constant(0.0)

    def _add(
        self, key: Hashable, name: str, args: Sequence[Scalar], data: Any, loop: Any, phase: int
    ) -> Scalar:
        scalar = self._known.get(key)
        if scalar is None:
            scalar = Scalar(name, tuple(args), data, loop, phase, len(self._scalars))
            self._scalars.append(scalar)
            self._known[key] = scalar
        return scalar

    def constant(self, value: Any) -> Scalar:
        """A float, or `Ends`. An interval that is one smooth double becomes that float."""
        if isinstance(value, Ends) and (value.lo != value.hi or value.rough):
            ends = Ends(*map(float, value))
            return self._add(
                tuple(map(float.hex, ends)), "constant", (), ends, None, BEFORE_ALL_LOOPS
            )
        value = float(value.lo if isinstance(value, Ends) else value)
        return self._add(value.hex(), "constant", (), value, None, BEFORE_ALL_LOOPS)

    def load(self, memory: Memory, index: Index, phase: int = BEFORE_ALL_LOOPS) -> Scalar:
        return self._add((memory, index), "load", (), (memory, index), innermost([index]), phase)

    def store(self, memory: Memory, index: Index, value: Scalar, add: bool, stage: int) -> None:
        """A store in the loop that `index` depends on, which encloses or is that of `value`."""
        key = len(self._scalars)
        self._add(key, "store", [value], (memory, index, add), innermost([index]), -stage)

    def gather(self, table: Memory, place: Scalar) -> Scalar:
        return self._add((table, place), "gather", [place], table, place.loop, place.phase)

    def repeat(self, repeat: Repeat, stage: int) -> None:
        self._add(len(self._scalars), "repeat", (), repeat, None, -stage)

    def primitive(self, primitive: Any, args: Sequence[Scalar]) -> Scalar:
        """Any elementwise primitive that kernels can compute."""
        form = getattr(primitive, "in_kernels", None)
        if isinstance(form, str):
            return self.verbatim(form, args)
        return self.expand(form, args) if form else self.apply(primitive.name, args)

    def reduce(self, name: str, loop: Loop, term: Scalar) -> Scalar:
        if term is self.zero:
            return term
        return self._add(
            (name, loop, term), "reduce", [term], (loop, name), loop.parent, -loop.stage
        )

    def apply(self, name: str, args: Sequence[Scalar]) -> Scalar:
        """The elementwise primitive `name`, simplified."""
        return self._simplify(self, name, args) or self.verbatim(name, args)

    def verbatim(self, name: str, args: Sequence[Scalar]) -> Scalar:
        loop, phase = None, BEFORE_ALL_LOOPS
        for arg in args:
            phase = max(phase, arg.phase)
            if arg.loop is not None and (loop is None or arg.loop.depth > loop.depth):
                loop = arg.loop
        return self._add((name, *args), name, args, None, loop, phase)

    def expand(self, formula: Callable[..., Number], args: Sequence[Scalar]) -> Scalar:
        """The result of a formula of the rule table's kind."""
        elements = [_Element(self, arg) for arg in args]
        result: _Element = formula(Maths(elements[0]), *elements)
        return result._scalar

    def finish(self, results: Sequence[Memory]) -> list[Scalar]:
        """The operations that `results` need."""
        needed: set[Scalar] = set()
        read = set(results)
        for scalar in reversed(self._scalars):
            if scalar.name == "store" and scalar.data[0] in read:
                needed.add(scalar)
            elif scalar.name == "repeat" and not read.isdisjoint(scalar.data.state):
                needed.add(scalar)
                inner = every_scalar(scalar.data.scalars)
                read.update(scalar.data.state, (s.data[0] for s in inner if s.name == "load"))
            if scalar in needed:
                needed.update(scalar.args)
                if scalar.name == "load":
                    read.add(scalar.data[0])
        return [scalar for scalar in self._scalars if scalar in needed]


class _Element(Value, ArrayLike):
    """A scalar as a number, so that a formula of the rule table can be run over it."""

    __slots__ = ("_builder", "_scalar")
    _level = Level(1)

    def __init__(self, builder: Builder, scalar: Scalar) -> None:
        self._builder, self._scalar = builder, scalar

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT64

    def _apply(self, primitive: Primitive, args: Sequence[Number], spec: Any) -> _Element:
        scalars = [(x if isinstance(x, _Element) else self._constant(x))._scalar for x in args]
        return _Element(self._builder, self._builder.primitive(primitive, scalars))

    def _constant(self, plain: Number) -> _Element:
        return _Element(self._builder, self._builder.constant(plain))
