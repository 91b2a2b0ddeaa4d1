"""Rearranging a value the way any NumPy call rearranges an array.

We make the call on a *shadow*, an array of bytes that is never read, and look at what comes
back. Its offset and strides say which elements it shows; NumPy has checked the arguments. Most
results are a slice and a transposition, or a reshape. Any other is a `take`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, Shape, shape_of
from dualad._rules.indexing import FEW_ELEMENTS, REPLACE, UPDATE, writes_in_place
from dualad._rules.structure import (
    PART,
    SLICE,
    Move,
    broadcast,
    concatenate,
    permute,
    reshape,
    slice_axis,
    take,
)

Rearrangement: TypeAlias = Callable[[Any], Any]
Shadow: TypeAlias = np.ndarray[Any, Any]
_BOUNDS = frozenset({int, np.intp, type(None)})


class Layout(NamedTuple):
    """Which elements of a contiguous array a view shows."""

    offset: int
    shape: Shape
    strides: tuple[int, ...]

    def positions(self) -> np.ndarray[Any, Any]:
        """For each element of the view, its flat position in the array."""
        steps = (np.arange(n) * step for n, step in zip(self.shape, self.strides, strict=True))
        return np.asarray(sum(np.ix_(*steps), self.offset), np.intp)

    def viewing(self, is_writable: bool = True) -> Callable[[Any], Any]:
        """The call that makes this view of any contiguous array."""

        def view(x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
            steps = [step * x.itemsize for step in self.strides]
            result = np.ndarray(self.shape, x.dtype, x, self.offset * x.itemsize, steps)
            result.flags.writeable &= is_writable
            return result

        return view


def layout_of(positions: np.ndarray[Any, Any]) -> Layout | None:
    """The layout that gives these `positions`, if any does. An axis of length 1 has stride 0."""
    first, rank = positions.item(0), positions.ndim
    corners = (
        (0,) * k + (min(n - 1, 1),) + (0,) * (rank - k - 1) for k, n in enumerate(positions.shape)
    )
    layout = Layout(first, positions.shape, tuple([positions.item(x) - first for x in corners]))
    return layout if positions.size <= 2 or np.array_equal(layout.positions(), positions) else None


#: From this size on, joining an array's parts is quicker than a table of its positions.
_LARGE = 1024
#: A whole program copies up to so many slices on an axis, rather than look each element up.
_FEW_RUNS = 5


class BasicIndex:
    """An index of ints, slices, None and `...`. It is so common that it skips the shadow."""

    __slots__ = ("_is_all", "_key", "_move", "shape")

    def __init__(self, key: tuple[Any, ...], shape: Shape) -> None:
        self._key = key
        ranges: list[range] = []
        new: list[int] = []
        for i, part in enumerate(key):
            if type(part) is slice:
                ranges.append(range(shape[len(ranges)])[part] or range(0))
                new.append(len(ranges[-1]))
            elif type(part) is int:
                start = range(shape[len(ranges)])[part]
                ranges.append(range(start, start + 1))
            elif part is None:
                new.append(1)
            elif part is ... and not any(later is ... for later in key[i + 1 :]):
                count = sum(later is not None for later in key[i + 1 :])
                skipped = shape[len(ranges) : max(len(shape) - count, 0)]
                ranges += map(range, skipped)
                new += skipped
            else:
                raise IndexError("a second ellipsis")
        rest = shape[len(ranges) :]
        where, self.shape = (*ranges, *map(range, rest)), (*new, *rest)
        self._move = Move(shape, self.shape, where)
        self._is_all = where == tuple(map(range, shape))

    def __call__(self, array: Any) -> Any:
        return array[self._key if self.shape or ... in self._key else (*self._key, ...)]

    def of(self, value: Number) -> Number:
        return reshape(value, self.shape) if self._is_all else PART.bind((value,), self._move)

    @property
    def is_large_block(self) -> bool:
        """Whether it picks most of a large array, without gaps, as the interior of a grid is."""
        old, new, where = self._move
        is_most = 2 * math.prod(new) >= math.prod(old) >= _LARGE
        return is_most and all(part.step == 1 for part in where)

    def replaced(self, whole: Number, block: Number) -> Number:
        """`whole` with `block` at this index, which has no gaps."""
        old, _, where = self._move
        ranges, block = list(where), reshape(block, tuple(map(len, where)))
        for axis in reversed(range(len(old))):
            parts = []
            for side in (range(where[axis].start), None, range(where[axis].stop, old[axis])):
                if side is None:
                    parts.append(block)
                elif side:
                    ranges[axis] = side
                    parts.append(SLICE(whole, old, tuple(map(len, ranges)), tuple(ranges)))
            ranges[axis], block = range(old[axis]), concatenate(parts, axis - len(old))
        return block


@functools.lru_cache(maxsize=4096)
def _recent_index(shape: Shape, *parts: Any) -> BasicIndex:
    return BasicIndex(tuple(slice(*p) if type(p) is tuple else p for p in parts), shape)


def basic_index(key: tuple[Any, ...], shape: Shape) -> BasicIndex | None:
    """None if `key` is any other index, or a wrong one, for which NumPy has the words."""
    parts = []
    for part in key:
        if type(part) is slice:
            part = part.start, part.stop, part.step
            if not _BOUNDS.issuperset(map(type, part)):
                return None
        elif type(part) is not int and part is not None and part is not ...:
            return None
        parts.append(part)
    try:
        return _recent_index(shape, *parts)
    except (IndexError, ValueError):
        return None


def new_shadow(shape: Shape) -> Shadow:
    return np.empty(shape, np.uint8)


def layout_in(root: Shadow, view: Any) -> Layout | None:
    """Where `view` lies in `root`; None if it is a copy."""
    if view is not root and not (isinstance(view, np.ndarray) and np.may_share_memory(view, root)):
        return None
    if view.size == root.size and view.flags.c_contiguous:
        return Layout(0, view.shape, view.strides)
    offset = view.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    return Layout(offset, view.shape, view.strides)


def by_positions(value: Number, call: Rearrangement) -> Number:
    """`call(value)`, for a call that copies elements around."""
    shape = shape_of(value)
    positions = np.asarray(call(np.arange(math.prod(shape)).reshape(shape)))
    runs = _as_runs(positions, shape) if writes_in_place(positions.shape, value) else None
    if runs is None:
        return take(value, positions)
    for axis, parts in enumerate(runs):
        if parts != [slice(0, shape[axis], 1)]:
            value = concatenate([slice_axis(value, axis, x) for x in parts], axis - len(shape))
    return value


def _as_runs(positions: np.ndarray[Any, Any], shape: Shape) -> list[list[slice]] | None:
    """For each axis, a few slices that give these positions when joined, as those of a roll do."""
    if positions.ndim != len(shape):
        return None
    edges = (
        positions[(0,) * k + (slice(None),) + (0,) * (len(shape) - k - 1)]
        for k in range(len(shape))
    )
    indices = [np.unravel_index(edge, shape)[k] for k, edge in enumerate(edges)]
    ends = [np.flatnonzero(np.diff(x) != 1) + 1 for x in indices]
    if max(map(len, ends)) >= _FEW_RUNS:
        return None
    if not np.array_equal(np.ravel_multi_index(np.ix_(*indices), shape), positions):
        return None
    runs = map(np.split, indices, ends)
    return [[slice(int(x[0]), int(x[-1]) + 1, 1) for x in own] for own in runs]


def rearrange(value: Number, call: Rearrangement) -> Number:
    """`call(value)`, for a call that would return a view of a contiguous array."""
    if type(call) is BasicIndex:
        return call.of(value)
    shadow = new_shadow(shape_of(value))
    layout = layout_in(shadow, call(shadow))
    return by_positions(value, call) if layout is None else arrange(value, shadow, layout)


def arrange(value: Number, shadow: Shadow, layout: Layout) -> Number:
    """The elements of `value` that `layout` shows of its `shadow`."""
    if layout.offset == 0 and _is_contiguous(layout) and math.prod(layout.shape) == shadow.size:
        return reshape(value, layout.shape)
    plan = _as_slice(shadow.shape, shadow.strides, layout)
    if plan is None:
        return take(value, layout.positions())
    ranges, order, unstretched = plan
    if ranges != tuple(map(range, shadow.shape)):
        value = SLICE(value, shadow.shape, tuple(map(len, ranges)), ranges)
    if order != tuple(sorted(order)):
        lengths = tuple(len(ranges[axis]) for axis in sorted(order))
        value = permute(reshape(value, lengths), [sorted(order).index(axis) for axis in order])
    return broadcast(reshape(value, unstretched), layout.shape)


def overwritten(whole: Number, positions: np.ndarray[Any, Any], values: Number) -> Number:
    """`whole` with `values` at the flat `positions`, by one write. The last one to a place wins."""
    shape, layout = shape_of(whole), layout_of(positions)
    steps = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    plan = layout and _as_slice(shape, steps, layout)
    is_distinct = plan is not None and plan[2] == positions.shape
    if plan is None or not is_distinct or positions.size <= FEW_ELEMENTS:
        is_distinct = is_distinct or np.unique(positions).size == positions.size
        return UPDATE(whole, np.array(positions)[()], values, is_distinct)
    ranges, order, _ = plan
    lengths = tuple(map(len, ranges))
    block = permute(
        reshape(values, tuple(lengths[axis] for axis in order)), np.argsort(order).tolist()
    )
    return REPLACE.bind((whole, reshape(block, lengths)), Move(shape, lengths, ranges))


def _is_contiguous(layout: Layout) -> bool:
    expected = 1
    for length, stride in zip(reversed(layout.shape), reversed(layout.strides), strict=True):
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True


@functools.lru_cache(maxsize=1024)
def _as_slice(
    shape: Shape, strides: tuple[int, ...], layout: Layout
) -> tuple[tuple[range, ...], tuple[int, ...], Shape] | None:
    """`layout` as a range on each axis, an order of the axes, and a shape to broadcast from."""
    starts = [int(start) for start in np.unravel_index(layout.offset, shape)]
    ranges = [range(start, start + 1) for start in starts]
    order: list[int] = []
    unstretched = []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        unstretched.append(length if stride else 1)
        if unstretched[-1] == 1:
            continue
        for axis, start in enumerate(starts):
            step, rest = divmod(stride, strides[axis])
            if not rest and axis not in order and 0 <= start + step * (length - 1) < shape[axis]:
                ranges[axis] = range(start, start + step * length, step)
                order.append(axis)
                break
        else:
            return None
    return tuple(ranges), tuple(order), tuple(unstretched)
