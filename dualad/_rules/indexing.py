"""Reading a table at places that depend on the point, as a kernel must without knowing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._core.values import Number, Primitive, Shape, Value, shape_of
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad._rules.structure import SUM, flat, is_boolean, reshape, take


def by_selection(table: Number, places: Number) -> Number:
    """In time that grows with the table, but for any table, and to any order."""
    shape, size = shape_of(places), math.prod(table.shape)
    hits = m.equal(reshape(places, (*shape, 1)), np.arange(size))
    if is_boolean(table):
        return m.not_equal(by_selection(WHERE(table, 1, 0), places), 0)
    return reshape(SUM(WHERE(hits, flat(table), 0), (size,), (1,)), shape)


class Gather(Primitive):
    """The elements of a table that all points share, at flat positions, which it clips."""

    differentiable = False
    keeps_kinds = True

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return shapes[1]

    def result_dtype(self, dtypes: Sequence[np.dtype[np.generic]]) -> np.dtype[np.generic]:
        return dtypes[0]

    def bind(self, args: Sequence[Number], params: None = None) -> Number:  # type: ignore[override]
        table, places = args
        if not isinstance(places, Value):
            return take(table, np.clip(np.asarray(places, np.intp), 0, table.size - 1))
        if not places._can_gather(table):
            return by_selection(table, places)
        return super().bind(args)

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        return self.bind(args)


GATHER = Gather("gather", NotImplemented)
