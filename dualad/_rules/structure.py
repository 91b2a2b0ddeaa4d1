"""The linear primitives: they move, repeat and add up elements, so each is its own derivative.

A `Move` describes the *last* axes of its operand. Any axes before them ride along, which is how
tangents carry many directions and the NumPy engine many points. The moves come in pairs, each
the transpose of the other, and that is all that reverse mode needs to know.

First come the primitives, in capitals, then the functions through which other code calls them.
The cotangent of a part of an array travels as a `Piece`, and `assemble` adds those up.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import (
    Linearization,
    Number,
    Operand,
    Plain,
    Primitive,
    Shape,
    Value,
    dtype_of,
    lift,
    shape_of,
)
from dualad._rules import plain

#: A traced `Piece` this many times smaller than its array is scattered rather than embedded.
_SPARSE = 16


class Move(NamedTuple):
    """From last axes of shape `old` to last axes of shape `new`, by way of `where`."""

    old: Shape
    new: Shape
    where: Any = None

    def lead(self, shape: Shape) -> Shape:
        return shape[: len(shape) - len(self.old)]

    @property
    def changed_axes(self) -> tuple[int, ...]:
        """The axes, counted from the end, whose length differs between `old` and `new`."""
        old, new, _ = self
        return tuple([i for i in range(-len(old), 0) if old[i] != new[i]])

    @property
    def by_value(self) -> tuple[Shape, Shape, Any]:
        """Its fields, with `Positions` as bytes, so that equal moves compare equal."""
        old, new, where = self
        return old, new, where.flat.tobytes() if type(where) is Positions else where


class Positions:
    """Flat positions in an array: the `where` of `TAKE` and `SCATTER`. Hashed by identity."""

    __slots__ = ("flat",)

    def __init__(self, flat: Any) -> None:
        self.flat = np.asarray(flat, np.intp)


class Piece:
    """The cotangent of a part of an array of `shape`. Many of them add up in linear time.

    `where` is a flat position, an array of them, or a range for each axis.
    """

    __slots__ = ("cotangent", "shape", "where")

    def __init__(self, cotangent: Number, shape: Shape, where: Any) -> None:
        self.cotangent, self.shape, self.where = cotangent, shape, where

    def add_to(self, total: np.ndarray[Any, Any], lead: Shape) -> None:
        """Add a plain cotangent in place; `total` is contiguous."""
        if type(self.where) is tuple:
            part = total[_slices(self.where)]
            term = self.cotangent
            part += term.reshape(part.shape) if isinstance(term, np.ndarray) else term
        elif type(self.where) is int and total.ndim == 1:
            total[self.where] += self.cotangent
        else:
            plain.add_at(total.reshape(*lead, math.prod(self.shape)), self.where, self.cotangent)


class Mapping(Primitive):
    """A primitive of one operand whose params are a `Move`."""

    def __call__(self, x: Number, old: Shape, new: Shape, where: Any = None) -> Number:
        if where is None and old == new:
            return x
        return self.bind((x,), Move(old, new, where))

    def result_shape(self, shapes: Sequence[Shape], params: Move) -> Shape:
        return params.lead(shapes[0]) + params.new


class Linear(Mapping):
    """A move. Its `transpose` goes from `new` back to `old`, by way of the same `where`."""

    transpose: Linear
    is_quiet = True
    is_piecewise_linear = True

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        return Moved(self, params, args[0].shape == params.old)


class Sum(Linear):
    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.zeros(0, dtypes[0]).sum().dtype  # NumPy widens narrow integers

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Move) -> Number:
        (x,) = args
        if type(x) is np.ndarray and x.dtype == np.float32:
            # NumPy adds pairwise only along the axis that runs fastest, which is that of the rows.
            return np.add.reduce(x, params.changed_axes, float, keepdims=True).astype(x.dtype)
        return self.bind(args, params)


class Moved:
    """The derivative of a move: itself, and backward its transpose or a `Piece`."""

    __slots__ = ("move", "primitive", "whole")

    def __init__(self, primitive: Linear, move: Move, whole: bool) -> None:
        self.primitive, self.move = primitive, move
        self.whole = whole  # the move describes all of the operand's axes

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self.primitive.bind(tangents, self.move)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        primitive, (old, new, where) = self.primitive, self.move
        if self.whole and primitive is TAKE:
            return [Piece(cotangent, old, where.flat)]
        in_place = not isinstance(cotangent, Value)
        if (
            self.whole
            and primitive is SLICE
            and (in_place or _SPARSE * math.prod(new) < math.prod(old))
        ):
            return [Piece(cotangent, old, where)]
        if primitive is BROADCAST:
            return [unbroadcast(cotangent, new, old)]
        if primitive is PART:
            if self.whole and in_place:
                return [Piece(cotangent, old, where)]
            lengths = tuple(map(len, where))
            sliced = Moved(SLICE, Move(old, lengths, where), self.whole)
            return sliced.pull(RESHAPE(cotangent, new, lengths), lead)
        if primitive is PERMUTE:
            where = tuple(where.index(axis) for axis in range(len(where)))
        return [primitive.transpose(cotangent, new, old, where)]


@functools.lru_cache(maxsize=1024)
def _slices(ranges: tuple[range, ...]) -> tuple[Any, ...]:
    return (..., *[slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges])


def _reshape(x: Number, move: Move) -> Number:
    x = np.asarray(x)
    return x.reshape(move.lead(x.shape) + move.new)[()]


def _reshaped(result: np.ndarray[Any, Any], move: Move, x: Plain) -> Number:
    return result.reshape(x.shape[: x.ndim - len(move.old)] + move.new)[()]


def _spread(x: Number, move: Move) -> Number:
    old, new, kept = move
    x = np.asarray(x)
    lead = x.shape[: x.ndim - len(old)]
    return plain.stretched(x.reshape(lead + kept), lead + new)


def _permute(x: Plain, move: Move) -> Number:
    skip = x.ndim - len(move.old)
    return x.transpose(*range(skip), *(skip + axis for axis in move.where))


def _embed(x: Number, move: Move) -> Number:
    result = np.zeros(move.lead(x.shape) + move.new, x.dtype)
    result[_slices(move.where)] = x
    return result


def _take(x: Number, move: Move) -> Number:
    x, flat = np.asarray(x), move.where.flat
    if flat.ndim == 0 and move.old:  # one element: do not flatten, which may copy everything
        return x[(..., *np.unravel_index(flat, move.old))][()]
    if not x.flags.c_contiguous and move.old and flat.size < x.size:
        return x[(..., *np.unravel_index(flat, move.old))]
    return x.reshape(*move.lead(x.shape), math.prod(move.old)).take(flat, -1)[()]


def _scatter(x: Number, move: Move) -> Number:
    x = np.asarray(x)
    lead = move.lead(x.shape)
    result = np.zeros((*lead, math.prod(move.new)), x.dtype)
    plain.add_at(result, move.where.flat, x)
    return result.reshape(lead + move.new)[()]


def _sum(x: np.ndarray[Any, Any], move: Move) -> np.ndarray[Any, Any]:
    return plain.total(x, move.changed_axes)


def _slice_then_reshape(x: Number, move: Move) -> Number:
    lengths = tuple(map(len, move.where))
    return RESHAPE(SLICE(x, move.old, lengths, move.where), lengths, move.new)


def reducer(ufunc: np.ufunc) -> Callable[[Number, Move], Number]:
    return lambda x, move: ufunc.reduce(x, axis=move.changed_axes, keepdims=True)


RESHAPE = Linear("reshape", _reshape)
#: `where` is the new order of the axes.
PERMUTE = Linear("permute", _permute)
#: Stretches axes of length 1; `SUM` adds axes up to length 1.
BROADCAST = Linear("broadcast", lambda x, move: plain.stretched(x, move.lead(x.shape) + move.new))
SUM = Sum("sum", _sum)
#: `where` is a range for each axis; `EMBED` puts its operand there among zeros.
SLICE = Linear("slice", lambda x, move: x[_slices(move.where)])
EMBED = Linear("embed", _embed)
#: `where` is a `Positions`; `SCATTER` adds its operand's elements there to zeros.
TAKE = Linear("take", _take)
SCATTER = Linear("scatter", _scatter)

# Three common pairs of moves, each as one step for plain arrays and the modes
#: `SLICE`, then `RESHAPE`
PART = Linear("part", lambda x, move: _reshaped(x[_slices(move.where)], move, x))
PART.composite = _slice_then_reshape
#: `SUM` to the shape `where`, then `RESHAPE`
TOTAL = Linear("total", lambda x, move: _reshaped(_sum(x, Move(move.old, move.where)), move, x))
TOTAL.composite = lambda x, move: RESHAPE(SUM(x, move.old, move.where), move.where, move.new)
#: `RESHAPE` to the shape `where`, then `BROADCAST`
SPREAD = Linear("spread", _spread)
SPREAD.composite = lambda x, move: BROADCAST(RESHAPE(x, move.old, move.where), move.where, move.new)

for _a, _b in [
    (RESHAPE, RESHAPE),
    (PERMUTE, PERMUTE),
    (BROADCAST, SUM),
    (SLICE, EMBED),
    (TAKE, SCATTER),
    (TOTAL, SPREAD),
]:
    _a.transpose, _b.transpose = _b, _a


class Concatenate(Primitive):
    """Joins its operands along the axis `params`, which counts from the end."""

    is_piecewise_linear = True

    def result_shape(self, shapes: Sequence[Shape], params: int) -> Shape:
        return _with_length(shapes[0], params, sum(shape[params] for shape in shapes))

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: int) -> Number:
        rows = args[batched.index(True)].shape[0]
        pairs = zip(args, batched, strict=True)
        return self.bind([x if ok else broadcast(x, (rows, *x.shape)) for x, ok in pairs], params)

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: int
    ) -> Linearization:
        return Joined([arg.shape for arg in args], result.shape, active, params)


class Joined(NamedTuple):
    """The derivative of `CONCATENATE`."""

    shapes: list[Shape]
    shape: Shape
    active: Sequence[bool]
    axis: int

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        like = next(t for t in tangents if t is not None)
        pairs = zip(tangents, self.shapes, strict=True)
        parts = [full(0, lead + shape, like) if t is None else t for t, shape in pairs]
        return CONCATENATE.bind(parts, self.axis)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        parts, start = [], 0
        for shape, active in zip(self.shapes, self.active, strict=True):
            ranges = [range(length) for length in shape]
            ranges[self.axis] = range(start, start + shape[self.axis])
            parts.append(SLICE(cotangent, self.shape, shape, tuple(ranges)) if active else None)
            start += shape[self.axis]
        return parts


CONCATENATE = Concatenate("concatenate", lambda *args: np.concatenate(args[:-1], args[-1]))


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def reshape(x: Number, shape: Shape) -> Number:
    return RESHAPE(x, shape_of(x), shape)


def flat(x: Number) -> Number:
    return reshape(x, (math.prod(shape_of(x)),))


def permute(x: Number, order: Sequence[int]) -> Number:
    """Put the last `len(order)` axes of `x` in that order."""
    if list(order) == sorted(order):
        return x
    old = x.shape[x.ndim - len(order) :]
    return PERMUTE(x, old, tuple(old[axis] for axis in order), tuple(order))


def slice_axis(x: Number, axis: int, part: slice) -> Number:
    ranges = [range(length) for length in x.shape]
    ranges[axis] = ranges[axis][part] or range(0)
    return SLICE(x, x.shape, tuple(map(len, ranges)), tuple(ranges))


def take(x: Number, flat_positions: Any) -> Number:
    where = Positions(flat_positions)
    return TAKE(x, shape_of(x), where.flat.shape, where)


def element(x: Number, position: int) -> Number:
    quick = x._element(position) if isinstance(x, Value) else x.flat[position]
    return take(x, position) if quick is None else quick


def align(x: Number, shape: Shape, ndim: int) -> Number:
    """Pad the last axes of `x`, which are `shape`, to `ndim` axes, as broadcasting does."""
    return RESHAPE(x, shape, _padded(shape, ndim))


def align_rows(args: Sequence[Number], batched: Sequence[bool]) -> list[Number]:
    """Make operands broadcast against each other although some have an extra first axis."""
    shapes = [shape_of(x)[1:] if ok else shape_of(x) for x, ok in zip(args, batched, strict=True)]
    ndim = max(map(len, shapes))
    triples = zip(args, shapes, batched, strict=True)
    return [align(x, shape, ndim) if ok else x for x, shape, ok in triples]


def broadcast(x: Number, shape: Shape) -> Number:
    if shape_of(x) == shape:
        return x
    old = _padded(shape_of(x), len(shape))
    if len(old) > len(shape) or any(n not in (1, k) for n, k in zip(old, shape, strict=True)):
        raise ValueError(f"could not broadcast shape {shape_of(x)} to shape {shape}")
    return BROADCAST(reshape(x, old), old, shape)


def unbroadcast(cotangent: Number, old: Shape, new: Shape) -> Number:
    """Undo broadcasting: sum last axes of shape `old` down to the operand's shape `new`."""
    if old == new:
        return cotangent
    padded = _padded(new, len(old))
    if (
        type(cotangent) is np.ndarray
        and cotangent.size > plain.LARGE
        and cotangent.flags.c_contiguous
    ):
        return RESHAPE(
            plain.sum_in_any_order(cotangent, Move(old, padded).changed_axes), padded, new
        )
    return RESHAPE(SUM(cotangent, old, padded), padded, new)


def unstretched(array: np.ndarray[Any, Any]) -> Number:
    """A plain array with its broadcast axes cut to length 1: each stored element once."""
    return array[tuple(slice(None if step else 1) for step in array.strides)]


def full(fill: complex, shape: Shape, like: Number) -> Number:
    """A constant array in the domain of `like`."""
    return broadcast(lift(fill, like), shape)


def concatenate(parts: Sequence[Number], axis: int) -> Number:
    """Join `parts` along `axis`, which counts from the end."""
    if len({_with_length(part.shape, axis, 0) for part in parts}) > 1:
        shapes = ", ".join(str(shape) for shape in dict.fromkeys(part.shape for part in parts))
        raise ValueError(f"cannot join arrays whose shapes do not match: {shapes}")
    return parts[0] if len(parts) == 1 else CONCATENATE.bind(parts, axis)


def positions_end_to_end(shapes: Sequence[Shape]) -> list[np.ndarray[Any, Any]]:
    """For arrays of these shapes, where each element lies once they are flattened and joined."""
    positions, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        positions.append(np.arange(start, stop).reshape(shape))
        start = stop
    return positions


def stack(parts: Sequence[Number]) -> Number:
    """Join `parts` along a new first axis."""
    rows = [reshape(part, (1, *shape_of(part))) for part in parts]
    return concatenate(rows, -min(row.ndim for row in rows))


def assemble(pieces: Sequence[Piece]) -> Number:
    """The cotangent of an array, from those of parts of it."""
    shape, parts, positions = pieces[0].shape, [], []
    for piece in pieces:
        own = piece.where
        if type(own) is tuple:
            grid = np.ix_(*(np.arange(r.start, r.stop, r.step) for r in own))
            own = np.ravel_multi_index(grid, shape)
        parts.append(RESHAPE(piece.cotangent, np.shape(own), (np.size(own),)))
        positions.append(np.ravel(own))
    where = Positions(np.concatenate(positions))
    return SCATTER(concatenate(parts, -1), where.flat.shape, shape, where)


def is_boolean(x: Operand) -> bool:
    return dtype_of(x).kind == "b"
