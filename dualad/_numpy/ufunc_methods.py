"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of every ufunc, and the running sums."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dualad._array.array import Array, wrap_writable
from dualad._array.cell import Cell
from dualad._array.convert import as_array, as_number
from dualad._array.indices import constant_index, constant_key
from dualad._array.lookups import Places
from dualad._array.registering import implements
from dualad._array.registry import (
    FUNCTIONS,
    UFUNC_METHODS,
    find_ufunc,
    plain_write_error,
    ufunc_name,
)
from dualad._core.values import Number
from dualad._numpy.composing import along, part
from dualad._numpy.reductions import kept_shape, lined_up, widened
from dualad._numpy.result_types import converted, in_double
from dualad._numpy.ufuncs import as_condition
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE, Write
from dualad._rules.sequences import CUMSUM, scan
from dualad._rules.structure import SCATTER, Positions, broadcast, flat, is_boolean, reshape, take
from dualad.errors import no_rule

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
_ASSOCIATIVE = frozenset({*_REDUCTIONS, np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2})


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    UFUNC_METHODS[function.__name__] = lambda *args, **kwargs: wrap_writable(
        function(*args, **kwargs)
    )
    return function


def _typed(array: Any, dtype: Any) -> Number:
    return as_array(array if dtype is None else np.astype(array, dtype))


def _as_result(ufunc: np.ufunc, value: Any, x: Number) -> Number:
    """`value` in the type that `ufunc` gives for two elements of `x`."""
    if x.dtype.kind not in "biufc":
        return as_array(value)
    dtype = ufunc.resolve_dtypes((x.dtype, x.dtype, None))[-1]
    return as_array(as_condition(value) if dtype.kind == "b" else converted(value, dtype, x))


def _on_numbers(ufunc: np.ufunc) -> Callable[[Number, Number], Number]:
    ours = find_ufunc(ufunc)
    return lambda a, b: as_array(ours(a, b))


@_method
def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return find_ufunc(ufunc)(reshape(a, a.shape + (1,) * b.ndim), b)


@_method
def accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    x = _typed(array, dtype)
    if ufunc in (np.add, np.multiply):
        x = widened(x) if dtype is None or is_boolean(x) else x
    else:  # The first element, too, has the type of a result.
        x = _as_result(ufunc, x, x)
    if ufunc is np.add:
        return along(axis, x, lambda x: CUMSUM(x, 1))
    if ufunc in _ASSOCIATIVE or not x.size:
        return along(axis, x, functools.partial(scan, _on_numbers(ufunc)))
    results = [part(wrap_writable(x), axis, 0)]
    for i in range(1, x.shape[axis]):
        results.append(ufunc(results[-1], part(wrap_writable(x), axis, i)))
    return np.stack(results, axis)


@_method
def reduce(
    ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, **rest: Any
) -> Any:
    x = _typed(array, dtype)
    if ufunc in _REDUCTIONS:
        result = FUNCTIONS[_REDUCTIONS[ufunc]](x, axis, keepdims=keepdims, **rest)
        return result if dtype is None else np.astype(result, dtype, copy=False)
    if unknown := rest.keys() - {"initial"}:
        raise no_rule(f"{ufunc_name(ufunc)}.reduce with the keyword {min(unknown)!r}")
    return _fold(ufunc, x, axis, keepdims, **rest)


def _fold(ufunc: Any, x: Number, axis: Any, keepdims: bool, *, initial: Any = None) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError(f"{ufunc.__name__} is not reorderable, so it reduces one axis at most")
    terms = wrap_writable(lined_up(x, axes))
    count, *shape = terms.shape
    initial = ufunc.identity if initial is None and not count else initial
    if initial is not None:
        initial = wrap_writable(_as_result(ufunc, initial, x))
        terms = np.concatenate([np.broadcast_to(initial, (1, *shape)), terms])
    elif not count:
        raise ValueError(f"an empty array has no {ufunc.__name__}")
    result = as_array(wrap_writable(accumulate(ufunc, terms))[-1])
    if ufunc is np.hypot and len(terms) == 1:
        result = abs(result)
    return reshape(result, kept_shape(x, axes)) if keepdims else result


@_method
def reduceat(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    x, starts = wrap_writable(_typed(array, dtype)), constant_index(indices).tolist()
    if not all(0 <= start < x.shape[axis] for start in starts):
        raise IndexError(f"an index is out of bounds in {ufunc.__name__}.reduceat")
    ends = zip(starts, [*starts[1:], x.shape[axis]], strict=True)
    parts = (part(x, axis, slice(start, max(stop, start + 1))) for start, stop in ends)
    return np.concatenate([ufunc.reduce(p, axis, dtype, keepdims=True) for p in parts], axis)


@_method
def at(ufunc: Any, a: Any, indices: Any, *b: Any) -> None:
    """Every occurrence of an index counts, in order."""
    if not isinstance(a, Array):
        raise plain_write_error()
    # An array of integers takes each result, which is computed in the operand's type.
    is_real = a.dtype.kind in "fc"
    given = [as_array(a._admit(x) if is_real else x) for x in b]
    adds = ufunc in (np.add, np.subtract) and (
        is_real or {a.dtype.kind, given[0].dtype.kind} <= {"i"}
    )
    given = [as_array(a._admit(x)) for x in given] if adds else given
    key = indices if type(indices) is tuple else (indices,)
    if (found := a._places(key)) is not None:
        return _at_traced(ufunc, a, *found, given, adds)
    positions = np.asarray(a._positions()[constant_key(indices)])
    operands = [flat(broadcast(x, positions.shape)) for x in given]
    positions, cell = positions.ravel(), a._cell
    if adds:  # The terms for one position are added at once.
        positions, slots = np.unique(positions, return_inverse=True)
        operands = [SCATTER(operands[0], slots.shape, positions.shape, Positions(slots))]
    waiting = np.arange(positions.size)
    while waiting.size:
        first = np.unique(positions[waiting], return_index=True)[1]
        now, waiting = waiting[first], np.delete(waiting, first)
        result = ufunc(
            wrap_writable(cell.read_part(positions[now])), *(take(x, now) for x in operands)
        )
        cell.write(positions[now], a._admit(result))


def _at_traced(
    ufunc: Any, a: Array, cell: Cell, places: Places, given: list[Number], adds: bool
) -> None:
    count = (positions := places.positions).size
    operands = [flat(broadcast(x, positions.shape)) for x in given]
    positions = flat(positions)
    if adds:
        terms = operands[0] if ufunc is np.add else m.negative(operands[0])
        old = cell.read()
        cell.write(None, UPDATE.bind((old, positions, terms), Write(old.shape, (count,), True)))
        return
    for k in range(count):
        place, *others = (take(x, np.array(k)) for x in (positions, *operands))
        old = cell.read()
        cell.write(None, UPDATE(old, place, a._admit(ufunc(GATHER(old, place), *others)), True))


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def running(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        x = _typed(a, dtype)
        return accumulate(ufunc, x if axis is not None and x.ndim else flat(x), axis or 0, dtype)

    return running


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def cumulative(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("a cumulative sum or product over several axes needs `axis`")
        result = wrap_writable(as_number(_running(ufunc)(x, axis, dtype)))
        start = ufunc.reduce(part(result, axis or 0, slice(0)), axis or 0, dtype, keepdims=True)
        return np.concatenate([start, result], axis or 0) if include_initial else result

    return cumulative


implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
implements(np.cumulative_sum)(_cumulative(np.add))
implements(np.cumulative_prod)(_cumulative(np.multiply))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Number:
    bins = constant_index(x)
    if weights is None:
        return np.bincount(bins, minlength=minlength)
    terms = as_array(in_double(weights)[0])
    shape = np.bincount(bins, minlength=minlength).shape
    if terms.shape != bins.shape:
        raise ValueError("np.bincount needs one weight for each element")
    return SCATTER(terms, bins.shape, shape, Positions(bins))
