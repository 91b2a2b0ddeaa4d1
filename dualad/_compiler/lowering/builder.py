"""The builder of a closed block. It simplifies operations, keeps one of equals, and orders them.

Lowering makes operations in no order that could run. So each gets a `_Slot`: the innermost loop
that it depends on, which puts invariant work outside loops, and the earliest time at which its
operands are ready. A loop runs at the time `-stage`, before the operations of that time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.protocol import ArrayLike
from dualad._compiler.lowering.indices import Loop, innermost
from dualad._compiler.lowering.program import (
    Access,
    Block,
    For,
    If,
    Memory,
    Reduction,
    Repeat,
    Scalar,
    statements,
)
from dualad._core.levels import Level
from dualad._core.values import FLOAT64, Number, Primitive, Shape, Value
from dualad._domains.interval.arithmetic import Ends
from dualad._rules.chain import Elementwise, ExtraElementwise, Maths
from dualad._rules.integers import Cast

EARLIEST = -(1 << 62)
DType = np.dtype[Any]
Simplifier = Callable[["Builder", str, Sequence[Scalar], DType], "Scalar | None"]
_FLOAT32 = np.dtype(np.float32)


class _Slot(NamedTuple):
    loop: Loop | None
    time: int


class Builder:
    def __init__(self, simplify: Simplifier, intervals: bool, is_single: bool) -> None:
        self._simplify, self.intervals, self._is_single = simplify, intervals, is_single
        self._made: list[Scalar | Repeat | If] = []
        self._slots: list[_Slot] = []
        self._known: dict[Hashable, Scalar] = {}

    def held_as(self, dtype: DType) -> DType:
        """The type in which a program computes `dtype`: there is none narrower than float32."""
        is_narrowed = dtype.kind == "f" and (self._is_single or dtype.itemsize < 4)
        return _FLOAT32 if is_narrowed else dtype

    def _add(
        self, key: Hashable, name: str, args: Sequence[Scalar], data: Any, dtype: DType, slot: _Slot
    ) -> Scalar:
        scalar = self._known.get(key)
        if scalar is None:
            scalar = self._known[key] = Scalar(name, tuple(args), data, dtype, len(self._made))
            self._made.append(scalar)
            self._slots.append(slot)
        return scalar

    def _after(
        self, args: Iterable[Scalar], loop: Loop | None = None, time: int = EARLIEST
    ) -> _Slot:
        for arg in args:
            own, ready = self._slots[arg.number]
            time = max(time, ready)
            if own is not None and (loop is None or own.depth > loop.depth):
                loop = own
        return _Slot(loop, time)

    def time_of(self, scalar: Scalar) -> int:
        """When it runs, as seen from outside all loops."""
        loop, time = self._slots[scalar.number]
        return time if loop is None else -loop.outermost.stage

    def constant(self, value: Any, dtype: DType = FLOAT64) -> Scalar:
        """A number, or `Ends`. An interval that is one double, and continuous, becomes that."""
        dtype, slot = self.held_as(dtype), _Slot(None, EARLIEST)
        if isinstance(value, Ends) and (value.lo != value.hi or value.discontinuous):
            ends = Ends(*map(float, value))
            return self._add(tuple(map(float.hex, ends)), "constant", (), ends, dtype, slot)
        value = value.lo if isinstance(value, Ends) else value
        if dtype.kind in "iu" and not self.intervals:
            return self._add((int(value), dtype), "constant", (), int(value), dtype, slot)
        with np.errstate(over="ignore"):
            value = float(np.float32(value) if dtype == _FLOAT32 else value)
        return self._add((value.hex(), dtype), "constant", (), value, dtype, slot)

    def read(self, access: Access, time: int, place: Sequence[Scalar] = ()) -> Scalar:
        """A load, or with a `place` a gather, of what the memory holds from `time` on."""
        slot = self._after(place, innermost([access.position]), time)
        name, dtype = "gather" if place else "load", access.memory.dtype
        return self._add((access, time, *place), name, place, access, dtype, slot)

    def write(self, access: Access, args: Sequence[Scalar], loop: Loop | None, stage: int) -> None:
        """A store of one operand, or a scatter of two. `loop` encloses or is that of each."""
        name, slot = "store" if len(args) == 1 else "scatter", _Slot(loop, -stage)
        self._add(len(self._made), name, args, access, access.memory.dtype, slot)

    def running_sum(self, total: Memory, loop: Loop, term: Scalar) -> Scalar:
        """The sum of `term` over the passes of `loop` so far. It is kept in `total`."""
        access, slot = Access(total, 0), self._after([term], loop)
        self.write(access, [self.constant(0, term.dtype)], loop.parent, loop.stage + 1)
        self._add(len(self._made), "store", [term], access._replace(adds=True), total.dtype, slot)
        return self._add(len(self._made), "load", (), access, total.dtype, slot)

    def region(self, statement: Repeat | If, stage: int) -> None:
        self._made.append(statement)
        self._slots.append(_Slot(None, -stage))

    def reduce(self, name: str, loop: Loop, term: Scalar, initial: float) -> Scalar:
        if term.name == "constant" and term.data == 0:
            return term
        reduction, slot = Reduction(loop, name, initial), _Slot(loop.parent, -loop.stage)
        return self._add((reduction, term), "reduce", [term], reduction, term.dtype, slot)

    def primitive(self, primitive: Primitive, dtype: DType, args: Sequence[Scalar]) -> Scalar:
        """Any elementwise primitive that a program can hold."""
        dtype = self.held_as(dtype)
        form = primitive.in_kernels if isinstance(primitive, ExtraElementwise) else None
        if isinstance(form, str):
            return self.verbatim(form, args, dtype)
        if form is not None:
            return self.expand(form, args, dtype)
        return self.apply("cast" if isinstance(primitive, Cast) else primitive.name, args, dtype)

    def apply(self, name: str, args: Sequence[Scalar], dtype: DType | None = None) -> Scalar:
        """The operation `name`, simplified. By default it has the type of its first operand."""
        dtype = args[0].dtype if dtype is None else dtype
        return self._simplify(self, name, args, dtype) or self.verbatim(name, args, dtype)

    def verbatim(self, name: str, args: Sequence[Scalar], dtype: DType) -> Scalar:
        return self._add((name, dtype, *args), name, args, None, dtype, self._after(args))

    def expand(
        self, formula: Callable[..., Number], args: Sequence[Scalar], dtype: DType
    ) -> Scalar:
        """The result of a formula of the rule table's kind."""
        real = dtype if dtype.kind == "f" else FLOAT64
        elements = [_Element(self, arg, real) for arg in args]
        result = formula(Maths(elements[0]), *elements)
        assert isinstance(result, _Element)
        return result._scalar

    def finish(self, results: Iterable[Memory]) -> Block:
        """The statements that `results` need, in an order in which they can run."""
        needed: set[Scalar] = set()
        kept, read = [], set(results)
        for item, slot in zip(reversed(self._made), reversed(self._slots), strict=True):
            if isinstance(item, Scalar):
                if item in needed or (item.writes and item.data.memory in read):
                    kept.append((item, slot))
                    needed.update(item.args)
                    read.update([item.data.memory] if item.reads else ())
                continue
            inner = [x for x in statements(item.body) if isinstance(x, Scalar)]
            if any(x.writes and x.data.memory in read for x in inner):
                kept.append((item, slot))  # type: ignore[arg-type]
                read.update(x.data.memory for x in inner if x.reads)
                read.update([item.condition] if item.condition else ())
        return _scheduled(kept[::-1])


def _scheduled(items: Sequence[tuple[Scalar | Repeat | If, _Slot]]) -> Block:
    inside: dict[Loop | None, list[tuple[int, Scalar | Repeat | If]]] = defaultdict(list)
    reductions: dict[Loop | None, list[Scalar]] = defaultdict(list)
    children: dict[Loop | None, dict[Loop, None]] = defaultdict(dict)
    for item, (loop, time) in items:
        if isinstance(item, Scalar) and item.name == "reduce":
            reductions[loop := item.data.loop].append(item)
        else:
            inside[loop].append((time, item))
        while loop is not None:
            children[loop.parent][loop] = None
            loop = loop.parent

    def block(loop: Loop | None) -> Block:
        loops = [(-x.stage, For(x, block(x), reductions[x])) for x in children[loop]]
        # The sort is stable, so a loop comes before the operations of its own time.
        return [item for _, item in sorted([*loops, *inside[loop]], key=lambda pair: pair[0])]

    return block(None)


class _Element(Value, ArrayLike):
    """A scalar as a number, so that a formula of the rule table can be run over it."""

    __slots__ = ("_builder", "_real", "_scalar")
    _level = Level(1)

    def __init__(self, builder: Builder, scalar: Scalar, real: DType) -> None:
        self._builder, self._scalar, self._real = builder, scalar, real

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def dtype(self) -> DType:
        return FLOAT64

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> _Element:
        assert isinstance(primitive, Elementwise)
        scalars = [(x if isinstance(x, _Element) else self._constant(x))._scalar for x in args]
        is_condition = primitive.yields_condition([FLOAT64] * len(args))
        dtype = np.dtype(bool) if is_condition else self._real
        return _Element(
            self._builder, self._builder.primitive(primitive, dtype, scalars), self._real
        )

    def _constant(self, plain: Number) -> _Element:
        return _Element(self._builder, self._builder.constant(plain, self._real), self._real)
