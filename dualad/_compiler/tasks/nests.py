"""Choosing the loops of a formula: their order, the one that fills the vectors, and partial sums.

No choice depends on the number of cores, so a call always gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualad._compiler.tasks.lazy import Formula
from dualad._compiler.tasks.schedule import Buffer, Form, Machine, Nest, Strided, contiguous_strides
from dualad._core.values import Primitive
from dualad._rules.chain import Elementwise, Trait

#: An axis of at most this length is unrolled, as that of x, y and z should be.
SHORT = 4
_MOST_UNROLLED, _MOST_STEPS = 16, 500
#: What an elementary function costs, and a division, beside an addition
_FUNCTION, _DIVISION = 25, 8
_DIVISIONS = frozenset({"divide", "reciprocal", "sqrt", "log_slope", "gather"})
_SELECTIONS = frozenset(
    "where absolute maximum minimum accumulate positive positive_zero step sign clip".split()
)
#: A long reduction is cut into partial ones of about so many terms: for the sake of the cores, of
#: the accuracy of float32, and of a GPU.
_TERMS, _SINGLE_TERMS, _GPU_TERMS = 8192, 1024, 64
#: So many rows of a large matrix are added up at a time, since a core follows only so many streams.
_ROWS, _FAR_APART, _IN_CACHE = 16, 64, 1 << 16
#: With so many results, a reduction keeps the cores busy without being cut, or a GPU.
_ENOUGH, _ENOUGH_FOR_GPU = 32, 4096


def cost_of(primitive: Primitive) -> int:
    if primitive.name in _DIVISIONS:
        return _DIVISION
    if not isinstance(primitive, Elementwise) or Trait.CHEAP in primitive.traits:
        return 1
    is_cheap = not primitive.differentiable or primitive.name in _SELECTIONS
    return 1 if is_cheap or primitive.name.startswith("astype") else _FUNCTION


class _Axis(NamedTuple):
    extent: int
    #: For each array, with the result's first
    strides: tuple[int, ...]
    is_reduced: bool


class Nesting:
    """The nests that compute `formula` into `target`, which has the formula's shape.

    The `reduced` axes are joined by `combine`, and the target has stride 0 along them unless the
    reduction `is_running`.
    """

    def __init__(
        self,
        machine: Machine,
        target: Strided,
        formula: Formula,
        combine: str | None = None,
        reduced: Sequence[int] = (),
        is_running: bool = False,
    ) -> None:
        self._machine, self._target, self._formula = machine, target, formula
        self._combine, self._is_running = combine, is_running
        self._arrays = [target, *formula.arrays]
        self._cost = sum([1 if type(x[0]) is str else cost_of(x[0]) for x in formula.steps]) + 1
        columns = zip(formula.shape, zip(*(x.strides for x in self._arrays), strict=True))  # noqa: B905
        self._axes = [_Axis(n, own, k in reduced) for k, (n, own) in enumerate(columns) if n != 1]

    def __iter__(self) -> Iterator[Nest]:
        if 0 in self._formula.shape:
            return
        if len(self._formula.results) > 1:  # the writes of a scatter must keep their order
            yield self._nest(self._arrays, self._axes, [], [], None)
            return
        axes = _merged(self._axes)
        vector = self._vector_axis(axes)
        if (cut := self._cut(axes, vector)) is None:
            yield self._ordered(self._arrays, axes, vector)
        else:
            yield from self._in_parts(axes, *cut)

    def _vector_axis(self, axes: list[_Axis]) -> _Axis | None:
        """The one along which the arrays are cheapest to read and to write."""
        lanes = self._machine.lanes
        able = [
            x for x in axes if x.extent >= lanes > 1 and not (x.is_reduced and self._is_running)
        ]
        if len(able) <= 1:
            return next(iter(able), None)
        terms = math.prod(x.extent for x in axes if x.is_reduced)

        def cost(axis: _Axis) -> float:
            total: float = self._cost + (3 * lanes**2 / terms if axis.is_reduced else 0)
            for k, stride in enumerate(axis.strides):
                is_invariant = not any(x.strides[k] for x in axes if x.is_reduced)
                share = 1 / terms if is_invariant else 1
                total += share * (0 if stride in (0, 1) else 1 if stride == -1 else 2 * lanes)
            return total * math.ceil(axis.extent / lanes) * lanes / axis.extent

        return min(reversed(able), key=cost)

    def _cut(self, axes: list[_Axis], vector: _Axis | None) -> tuple[_Axis, int] | None:
        """The reduced axis that is to be cut, and the length of its parts."""
        reduced = [x for x in axes if x.is_reduced]
        if not reduced or self._is_running:
            return None
        terms, outer = math.prod(x.extent for x in reduced), reduced[0]
        results, is_gpu = math.prod(x.extent for x in axes) // terms, self._machine.lanes == 1
        is_by_columns = vector is not None and not vector.is_reduced
        most = terms
        if results < (_ENOUGH_FOR_GPU if is_gpu else _ENOUGH * (4 if is_by_columns else 1)):
            most = _GPU_TERMS if is_gpu else max(_TERMS // results, _FAR_APART)
        if self._target.buffer.dtype == np.float32:
            most = min(most, _SINGLE_TERMS // (4 if is_by_columns else 1))
        for k, down in enumerate(reduced[-1].strides if is_by_columns else ()):
            size = math.prod(x.extent for x in axes if x.strides[k])
            if vector and vector.strides[k] and abs(down) >= _FAR_APART and size > _IN_CACHE:
                most = min(most, _ROWS)
        length = max(1, most * outer.extent // terms)
        return (outer, length) if 2 * length <= outer.extent else None

    def _in_parts(self, axes: list[_Axis], axis: _Axis, length: int) -> Iterator[Nest]:
        """Reduce each part into a new buffer, and then reduce that."""
        count, left = divmod(axis.extent, length)
        kept = [x for x in axes if not x.is_reduced]
        shape = count + bool(left), *(x.extent for x in kept)
        parts = Strided.of(Buffer(math.prod(shape), self._target.buffer.dtype), shape)
        across, *strides = contiguous_strides(shape)
        pairs = zip(kept, strides, strict=True)
        rest = [x._replace(strides=(stride, *x.strides[1:])) for x, stride in pairs]
        rest += [x for x in axes if x.is_reduced and x is not axis]
        outer = _Axis(count, (across, *(length * x for x in axis.strides[1:])), False)
        arrays = [parts, *self._arrays[1:]]
        for extent, first in (length, [outer]), (left, []):
            if extent:
                own = [x for x in (*first, axis._replace(extent=extent), *rest) if x.extent > 1]
                yield self._ordered(arrays, own, self._vector_axis(own))
            pairs_moved = zip(arrays, outer.strides, strict=True)
            arrays = [x._replace(offset=x.offset + count * step) for x, step in pairs_moved]
        target = self._target._replace(shape=shape, strides=(0, *(x.strides[0] for x in kept)))
        yield from Nesting(self._machine, target, Formula(shape, parts), self._combine, [0])

    def _ordered(self, arrays: list[Strided], axes: list[_Axis], vector: _Axis | None) -> Nest:
        kept, unrolled = list[_Axis](), list[_Axis]()
        for axis in reversed([x for x in axes if not x.is_reduced and x is not vector]):
            copies = axis.extent * math.prod(x.extent for x in unrolled)
            fits = copies <= _MOST_UNROLLED and copies * len(self._formula.steps) <= _MOST_STEPS
            is_unrolled = axis.extent <= SHORT and fits and max(x.extent for x in axes) > SHORT
            (unrolled if is_unrolled else kept).insert(0, axis)
        reduced = [x for x in axes if x.is_reduced and x is not vector]
        if vector is not None:
            (reduced if vector.is_reduced else kept).append(vector)
        return self._nest(arrays, kept, reduced, unrolled, vector)

    def _nest(
        self,
        arrays: list[Strided],
        kept: list[_Axis],
        reduced: list[_Axis],
        unrolled: list[_Axis],
        vector: _Axis | None,
    ) -> Nest:
        formula, axes = self._formula, [*kept, *reduced, *unrolled]
        shape = tuple([x.extent for x in axes])
        form = Form(
            tuple(formula.steps),
            formula.results,
            self._target.buffer.dtype,
            self._combine if reduced or len(formula.results) > 1 else None,
            len(kept),
            len(reduced),
            shape[len(kept) + len(reduced) :],
            next((k for k, x in enumerate(axes) if x is vector), None),
            tuple([x if abs(x) <= 1 else None for x in vector.strides]) if vector else (),
            tuple(zip(*(map(bool, x.strides) for x in unrolled), strict=True)),
            self._is_running,
        )
        arrays = [
            Strided(x.buffer, x.offset, shape, tuple([axis.strides[k] for axis in axes]), x.shifts)
            for k, x in enumerate(arrays)
        ]
        return Nest(form, arrays, formula.constants, self._cost * math.prod(shape))


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """The axes in the order of memory. Neighbours that all arrays run through evenly become one."""
    if len(axes) < 2:
        return axes

    def order(axis: _Axis) -> tuple[bool, int]:
        return axis.is_reduced, -sum(map(abs, axis.strides[: None if axis.is_reduced else 1]))

    merged: list[_Axis] = []
    for axis in sorted(axes, key=order):
        following = tuple([axis.extent * stride for stride in axis.strides])
        if merged and merged[-1][1:] == (following, axis.is_reduced):
            axis = axis._replace(extent=merged.pop().extent * axis.extent)
        merged.append(axis)
    return merged
