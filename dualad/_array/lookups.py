"""Indices and searches that depend on the point, inside `batch` and `jit`."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, Shape, Traced, Value, shape_of, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER
from dualad._rules.integers import cast_to
from dualad._rules.structure import SUM, reshape

#: Up to this length, a search counts the entries below the point.
_SHORT = 8

Table: TypeAlias = np.ndarray[Any, Any]


class Places(NamedTuple):
    """The flat positions that a traced key names: a known `table` for each traced `start`."""

    start: Number
    table: Table
    #: Whether all indices are scalars. NumPy then gives a view, and no element is named twice.
    is_basic: bool

    @property
    def positions(self) -> Number:
        start, table = self.start, np.array(self.table)[()]
        if not table.shape and not table:
            return start
        return m.add(reshape(start, shape_of(start) + (1,) * table.ndim), table)

    def shifted(self, offset: Number) -> Places:
        return self._replace(start=m.add(self.start, offset))


def is_traced_index(x: Any) -> bool:
    """Whether `x` is a whole number, or an array of them, that a trace does not know."""
    return isinstance(unwrap(x), Traced) and x.dtype.kind in "iu"


def _is_index(x: Any) -> bool:
    return type(x) is int or getattr(x, "dtype", np.dtype("O")).kind in "iu"


def _normalised(index: Any, length: int) -> Number:
    """An index counted from the start. A row in which it is out of bounds is run by itself."""
    index = unwrap(index)
    if not isinstance(index, Traced):
        return np.arange(length)[index]
    if not length:
        raise IndexError("an axis of size 0 has no valid index")
    low, high = index._bounds()
    index = cast_to(np.dtype(np.int64))(index)
    if low < -length or high >= length:
        inside = m.logical_and(m.greater_equal(index, -length), m.less(index, length))
        index._require(inside)
    return WHERE(m.less(index, 0), m.add(index, length), index) if low < 0 else index


def is_traced_part(part: Any) -> bool:
    """Whether this part of a key is a traced index, or a slice with one as an end."""
    if type(part) is slice:
        return is_traced_index(part.start) or is_traced_index(part.stop)
    return is_traced_index(part)


def axis_of(key: tuple[Any, ...], k: int, ndim: int) -> int:
    is_late = any(i is ... for i in key[:k])
    return -_axes_taken(key[k:]) % ndim if is_late else _axes_taken(key[:k])


def _window_places(key: tuple[Any, ...], every: Table, steps: Shape, k: int) -> Places | None:
    """For a slice such as `i : i + 3`, whose ends are known to lie within the axis."""
    start, stop, axis = unwrap(key[k].start), unwrap(key[k].stop), axis_of(key, k, every.ndim)
    if not (isinstance(start, Traced) and is_traced_index(stop)) or start.shape or stop.shape:
        return None
    assert isinstance(stop, Traced)
    step, length = 1 if key[k].step is None else key[k].step, stop._distance_from(start)
    if type(step) is not int or step < 1 or length is None or length < 1 or axis >= every.ndim:
        return None
    if start._bounds()[0] < 0 or stop._bounds()[1] > every.shape[axis]:
        return None
    first = (*key[:k], slice(0, length, step), *key[k + 1 :])
    offset = m.multiply(start._as_numpy(), steps[axis])
    if any(map(is_traced_part, first)):
        places = traced_places(first, every, steps)
        return places and places.shifted(offset)
    is_basic = all(type(i) is int or (not _is_index(i) and _is_static(i)) for i in first)
    return Places(offset, np.asarray(every[first]), True) if is_basic else None


def traced_places(key: tuple[Any, ...], every: Table, steps: Shape) -> Places | None:
    """The places of a key with traced indices, or None for one that needs its numbers.

    The array's elements lie at the positions `every`, which grow by `steps` along its axes.
    Scalar indices mix with slices, None and `...`. Index arrays must come first in the key.
    """
    for k, part in enumerate(key):
        if type(part) is slice and is_traced_part(part):
            return _window_places(key, every, steps, k) if every.ndim else None
    is_basic = not any(map(shape_of, key))
    while key and (key[-1] is ... or (type(key[-1]) is slice and key[-1] == slice(None))):
        key = key[:-1]
    mixes = is_basic and all(map(_is_static, (i for i in key if not _is_index(i))))
    if not mixes and not all(map(_is_index, key)):
        return None
    rest = every[tuple(0 if _is_index(i) else i for i in key)]  # NumPy checks the key's form
    start: Any = None
    for k, index in enumerate(key):
        if _is_index(index):
            axis = axis_of(key, k, every.ndim)
            offset = _normalised(index, every.shape[axis])
            offset = offset if steps[axis] == 1 else m.multiply(offset, steps[axis])
            start = offset if start is None else m.add(start, offset)
    return Places(start, np.asarray(rest), is_basic)


def _is_static(part: Any) -> bool:
    if type(part) is slice:
        return not any(map(is_traced_index, (part.start, part.stop, part.step)))
    return part is None or part is ...


def _axes_taken(key: tuple[Any, ...]) -> int:
    return sum(part is not None for part in key)


def can_bisect(table: Number, x: Number) -> bool:
    """Whether a search is better done by bisection, which an interval cannot follow."""
    return table.shape[0] > _SHORT and isinstance(x, Traced) and not x._encloses


def search(table: Number, x: Number, right: bool) -> Number:
    """`np.searchsorted`, for which NaN is greater than all numbers."""

    def before(entry: Number, x: Number) -> Number:
        ordered = m.less_equal(entry, x) if right else m.less(entry, x)
        if x.dtype.kind != "f":
            return ordered
        last = m.isnan(x) if right else m.logical_and(m.isnan(x), m.equal(entry, entry))
        return ordered if isinstance(x, Value) and x._encloses else m.logical_or(ordered, last)

    (n,) = table.shape
    if not can_bisect(table, x):
        passed = before(table, reshape(x, (*x.shape, 1)))
        return reshape(SUM(WHERE(passed, 1, 0), (n,), (1,)), x.shape)
    base: Any = np.zeros(x.shape, int)[()]
    while n > 1:
        probe = m.add(base, n // 2)
        base, n = WHERE(before(GATHER(table, probe), x), probe, base), n - n // 2
    return m.add(base, WHERE(before(GATHER(table, base), x), 1, 0))
