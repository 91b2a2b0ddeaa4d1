"""Dynamic slice and update: reading and writing an array at places that a trace does not know.

A *place* is a flat position in the last axes of the array, and is clipped to them. Any axes
before those ride along, as in a `Move`. `GATHER` and an adding `UPDATE` are each other's transpose.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.levels import is_recording_kept
from dualad._core.values import (
    Linearization,
    Number,
    Operand,
    Primitive,
    Shape,
    Traced,
    Value,
    is_complex,
    is_tracer,
    primal,
    shape_of,
    unwrap,
)
from dualad._rules.chain import ACCUMULATE, WHERE
from dualad._rules.elementwise import m
from dualad._rules.structure import (
    EMBED,
    SCATTER,
    SLICE,
    Move,
    Piece,
    Positions,
    broadcast,
    concatenate,
    flat,
    full,
    reshape,
    take,
)

_UNBATCHED = False, False, False
#: An array of at most so many elements is taken apart by a write.
_SHORT = 64
#: So few elements are named by their places, which a scalar program can do too.
FEW_ELEMENTS = 16


class Write(NamedTuple):
    """The parameters of `UPDATE`: the last axes of the array, and the shape of the places."""

    old: Shape
    new: Shape
    #: Whether the values are added to what is there. Otherwise the last write to a place wins.
    adds: bool = False
    #: Whether the places are known to differ from each other
    is_distinct: bool = False


def _positions(lead: Shape, places: Number, move: Move | Write, has_rows: bool) -> Any:
    """The flat positions of known `places` in a whole array whose leading axes are `lead`.

    If the places have rows, `lead` begins with an axis for them.
    """
    size = math.prod(move.old)
    numbers = np.asarray(places._plain() if isinstance(places, Value) else places)
    numbers = np.minimum(np.maximum(numbers.astype(np.intp), 0), size - 1)
    if has_rows:
        numbers = numbers.reshape((len(numbers), *[1] * (len(lead) - 1), *move.new))
    starts = np.arange(math.prod(lead)).reshape(lead + (1,) * len(move.new)) * size
    return starts + numbers


def _lead(x: Number, move: Move | Write) -> Shape:
    return x.shape[: x.ndim - len(move.old)]


class _Indexing(Primitive):
    """With known places, these are made of the moves that every mode and domain has."""

    is_piecewise_linear = True
    verbatim = (1,)

    def bind(self, args: Sequence[Operand], params: Any = None) -> Number:
        if is_tracer(unwrap(args[1])) or is_tracer(unwrap(args[0])):
            return super().bind(args, params)
        return self.bind_batched(list(map(unwrap, args)), _UNBATCHED[: len(args)], params)

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.result_type(dtypes[0], *dtypes[2:])


class Gather(_Indexing):
    def __call__(self, x: Number, places: Number) -> Number:
        return self.bind((x, places), Move(x.shape, shape_of(places)))

    def result_shape(self, shapes: Sequence[Shape], params: Move) -> Shape:
        return params.lead(shapes[0]) + params.new

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Move) -> Number:
        x, places = args
        lead = _lead(x, params) if batched[0] or not batched[1] else (1, *_lead(x, params))
        return take(x, _positions(lead, places, params, batched[1]))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        return Gathered(args[1], params)


class Gathered(NamedTuple):
    """The derivative of `GATHER`."""

    places: Number
    move: Move

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return GATHER.bind((tangents[0], self.places), self.move)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        old, new, _ = self.move
        shape = shape_of(cotangent)
        zeros = full(0, shape[: len(shape) - len(new)] + old, cotangent)
        return [UPDATE.bind((zeros, self.places, cotangent), Write(old, new, adds=True)), None]


class Update(_Indexing):
    def __call__(self, x: Number, places: Number, values: Number, is_distinct: bool) -> Number:
        if not is_distinct:  # along one axis, every engine writes in the same order
            places, values = flat(places), flat(values)
        return self.bind((x, places, values), Write(x.shape, shape_of(places), False, is_distinct))

    def result_shape(self, shapes: Sequence[Shape], params: Write) -> Shape:
        return shapes[0]

    def bind_batched(
        self, args: Sequence[Number], batched: Sequence[bool], params: Write, in_place: bool = False
    ) -> Number:
        """With `in_place`, the caller gives the array up, and a plain one is not copied."""
        x, places, values = args
        if any(batched) and not batched[0]:
            x, in_place = broadcast(x, (args[batched.index(True)].shape[0], *x.shape)), False
        positions = _positions(_lead(x, params), places, params, batched[1])
        values = broadcast(values, positions.shape)
        if isinstance(x, Value) or isinstance(values, Value):
            if params.adds:
                where = Positions(positions)
                return ACCUMULATE(x, SCATTER(values, positions.shape, x.shape, where))
            sources = np.arange(x.size)
            sources[positions.ravel()] = x.size + np.arange(positions.size)
            return take(concatenate([flat(x), flat(values)], -1), sources.reshape(x.shape))
        is_reused = in_place and x.flags.writeable
        result = np.array(x, order="C", copy=None if is_reused else True)
        if params.adds:
            np.add.at(result.reshape(-1), positions, values)
        else:
            result.reshape(-1)[positions] = values
        return result

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Write
    ) -> Linearization:
        return Updated(args[1], params, _lead(result, params), active)


class Updated(NamedTuple):
    """The derivative of `UPDATE`."""

    places: Number
    write: Write
    #: The axes of the array that ride along
    outer: Shape
    active: Sequence[bool]

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        x, _, values = tangents
        x = full(0, lead + self.outer + self.write.old, values) if x is None else x
        values = full(0, lead + self.outer + self.write.new, x) if values is None else values
        return UPDATE.bind((x, self.places, values), self.write)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        old, new, adds, is_distinct = self.write
        to_values = GATHER.bind((cotangent, self.places), Move(old, new))
        if not adds:
            if not is_distinct:
                to_values = WHERE(self._is_last(), to_values, 0.0)
            zeros = full(0, lead + self.outer + new, cotangent)
            cotangent = UPDATE.bind((cotangent, self.places, zeros), self.write)
        return [cotangent if self.active[0] else None, None, to_values if self.active[2] else None]

    def _is_last(self) -> Number:
        """For each place, whether no later write goes to it."""
        order = np.arange(math.prod(self.write.new)).reshape(self.write.new)
        winners = UPDATE(np.zeros(self.write.old, int), self.places, order, False)
        return m.equal(GATHER(winners, self.places), order)


class Replace(Primitive):
    """Writes a block at known ranges, which are the `where` of a `Move` from the array to it."""

    is_piecewise_linear = True

    def result_shape(self, shapes: Sequence[Shape], params: Move) -> Shape:
        return shapes[0]

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Move) -> Number:
        rows, pairs = args[batched.index(True)].shape[0], zip(args, batched, strict=True)
        return self.bind([x if own else broadcast(x, (rows, *x.shape)) for x, own in pairs], params)

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        return Replaced(params, _lead(result, params), active)


class Replaced(NamedTuple):
    """The derivative of `REPLACE`."""

    move: Move
    #: The axes of the array that ride along
    outer: Shape
    active: Sequence[bool]

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        x, block = tangents
        x = full(0, lead + self.outer + self.move.old, block) if x is None else x
        block = full(0, lead + self.outer + self.move.new, x) if block is None else block
        return REPLACE.bind((x, block), self.move)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        to_block = SLICE.bind((cotangent,), self.move)
        to_x = REPLACE.bind((cotangent, full(0, to_block.shape, cotangent)), self.move)
        return [to_x if self.active[0] else None, to_block if self.active[1] else None]


def _replace(x: Any, block: Number, move: Move) -> Number:
    result = np.array(x, np.result_type(x, block))
    SLICE.evaluate(result, move)[...] = block  # type: ignore[index]
    return result


def writes_in_place(shape: Shape, x: Number) -> bool:
    """Whether an array of `shape` that takes `x` belongs to a whole program, and is long.

    A write then stays a node of its own, and costs time in its own size alone.
    """
    under = primal(x)
    is_whole = isinstance(under, Traced) and under._is_at_one_point
    return is_whole and math.prod(shape) > _SHORT and not (is_complex(x) or is_recording_kept())


def placed(piece: Piece, lead: Shape) -> Number:
    """The cotangent of the whole array, in a form that a whole program adds in place."""
    part, shape, where = piece.cotangent, piece.shape, piece.where
    if type(where) is tuple:
        lengths = tuple(map(len, where))
        part = reshape(part, lead + lengths)
        if math.prod(lengths) > FEW_ELEMENTS:
            return EMBED(part, lengths, shape, where)
        where = np.ravel_multi_index(np.ix_(*where), shape)
    write = Write(shape, np.shape(where), adds=True)
    return UPDATE.bind((full(0, lead + shape, part), np.asarray(where)[()], part), write)


REPLACE = Replace("replace", _replace)
GATHER = Gather("gather", NotImplemented)
UPDATE = Update("update", NotImplemented)
