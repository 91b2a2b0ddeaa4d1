"""The builder of scalar programs: it simplifies each operation, and keeps only one of equals."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualad._array.protocol import ArrayLike
from dualad._compiler.lowering.indices import Index, Loop, innermost
from dualad._compiler.lowering.program import (
    Access,
    Memory,
    Reduction,
    Repeat,
    Scalar,
    every_scalar,
)
from dualad._core.levels import Level
from dualad._core.values import FLOAT64, Number, Primitive, Shape, Value
from dualad._domains.interval.arithmetic import Ends
from dualad._rules.chain import ExtraElementwise, Maths

BEFORE_ALL_LOOPS = -(1 << 62)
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
        if isinstance(value, Ends) and (value.lo != value.hi or value.discontinuous):
            ends = Ends(*map(float, value))
            key = tuple(map(float.hex, ends))
            return self._add(key, "constant", (), ends, None, BEFORE_ALL_LOOPS)
        value = float(value.lo if isinstance(value, Ends) else value)
        return self._add(value.hex(), "constant", (), value, None, BEFORE_ALL_LOOPS)

    def load(self, memory: Memory, index: Index, phase: int = BEFORE_ALL_LOOPS) -> Scalar:
        access = Access(memory, index)
        return self._add(access, "load", (), access, innermost([index]), phase)

    def store(self, memory: Memory, index: Index, value: Scalar, add: bool, stage: int) -> None:
        """A store in the loop that `index` depends on, which encloses or is that of `value`."""
        key = len(self._scalars)
        self._add(key, "store", [value], Access(memory, index, add), innermost([index]), -stage)

    def gather(self, table: Memory, place: Scalar) -> Scalar:
        return self._add((table, place), "gather", [place], table, place.loop, place.phase)

    def repeat(self, repeat: Repeat, stage: int) -> None:
        self._add(len(self._scalars), "repeat", (), repeat, None, -stage)

    def primitive(self, primitive: Primitive, args: Sequence[Scalar]) -> Scalar:
        """Any elementwise primitive that kernels can compute."""
        form = primitive.in_kernels if isinstance(primitive, ExtraElementwise) else None
        if isinstance(form, str):
            return self.verbatim(form, args)
        return self.expand(form, args) if form else self.apply(primitive.name, args)

    def reduce(self, name: str, loop: Loop, term: Scalar) -> Scalar:
        if term is self.zero:
            return term
        reduction = Reduction(loop, name)
        return self._add((reduction, term), "reduce", [term], reduction, loop.parent, -loop.stage)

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
            if scalar.name == "store" and scalar.data.memory in read:
                needed.add(scalar)
            elif scalar.name == "repeat" and not read.isdisjoint(scalar.data.state):
                needed.add(scalar)
                inner = every_scalar(scalar.data.scalars)
                read.update(scalar.data.state, (s.data.memory for s in inner if s.name == "load"))
            if scalar in needed:
                needed.update(scalar.args)
                if scalar.name == "load":
                    read.add(scalar.data.memory)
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

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> _Element:
        scalars = [(x if isinstance(x, _Element) else self._constant(x))._scalar for x in args]
        return _Element(self._builder, self._builder.primitive(primitive, scalars))

    def _constant(self, plain: Number) -> _Element:
        return _Element(self._builder, self._builder.constant(plain))
