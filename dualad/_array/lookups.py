"""Indices and searches that depend on the point, inside `batch`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualad._core.values import Number, is_tracer, shape_of, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER
from dualad._rules.structure import SUM, reshape, take


def is_traced_index(x: Any) -> bool:
    """Whether `x` is a whole number, or an array of them, that a trace does not know."""
    return is_tracer(unwrap(x)) and x.dtype.kind in "iu"


def traced_positions(key: tuple[Any, ...], shape: tuple[int, ...]) -> Number | None:
    """The flat positions that `key` names, if it has symbols and only whole numbers otherwise."""
    while key and (key[-1] is ... or (type(key[-1]) is slice and key[-1] == slice(None))):
        key = key[:-1]
    if not any(map(is_traced_index, key)) or len(key) > len(shape):
        return None
    if not all(isinstance(i, int) or getattr(i, "dtype", np.dtype("O")).kind in "iu" for i in key):
        return None
    places: Any = 0
    for i, length in zip(map(unwrap, key), shape, strict=False):
        inside = np.all((i >= -length) & (i < length))
        if not (unwrap(inside)._assume() if is_traced_index(i) else inside):
            raise IndexError(f"an index is out of bounds for an axis of size {length}")
        places = m.add(m.multiply(places, length), WHERE(m.less(i, 0), m.add(i, length), i))
    rest = shape[len(key) :]
    starts = reshape(m.multiply(places, math.prod(rest)), shape_of(places) + (1,) * len(rest))
    return m.add(starts, np.arange(math.prod(rest)).reshape(rest)) if rest else places


def search(table: Number, x: Number, right: bool) -> Number:
    """`np.searchsorted` by bisection, or by counting where the table is short or not shared."""
    (n,), before = table.shape, m.less_equal if right else m.less
    if n <= 8 or not x._can_gather(table):
        passed = before(table, reshape(x, (*x.shape, 1)))
        return reshape(SUM(WHERE(passed, 1, 0), (n,), (1,)), x.shape)
    base: Any = np.zeros(x.shape, int)[()]
    while n > 1:
        probe = m.add(base, n // 2)
        base, n = WHERE(before(GATHER.bind((table, probe)), x), probe, base), n - n // 2
    return m.add(base, WHERE(before(GATHER.bind((table, base)), x), 1, 0))


def written(array: Number, places: Number, values: Number) -> Number:
    """`array` with `values` at the flat `places`. The last write wins."""
    every = np.arange(array.size).reshape(array.shape)
    for k in range(math.prod(shape_of(places))):
        array = WHERE(m.equal(take(places, k), every), take(values, k), array)
    return array
