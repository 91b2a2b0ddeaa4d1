"""NumPy's reductions, composed from `SUM`, `MAX`, `MIN` and the elementwise primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dualad._array.array import Array, Scalar, wrap_writable
from dualad._array.convert import as_array, as_inexact, as_number
from dualad._array.registering import implements
from dualad._array.registry import FUNCTIONS
from dualad._core.values import Number, Shape, Traced, Value, is_complex, unwrap
from dualad._numpy.result_types import converted, is_traced_whole
from dualad._numpy.ufuncs import as_condition, isclose
from dualad._rules.chain import WHERE
from dualad._rules.complexes import IMAG, REAL
from dualad._rules.contractions import MAX, MIN, NORM
from dualad._rules.elementwise import m
from dualad._rules.integers import cast_to
from dualad._rules.structure import (
    SUM,
    TOTAL,
    Move,
    broadcast,
    concatenate,
    flat,
    full,
    is_boolean,
    permute,
    reshape,
    slice_axis,
    stack,
)
from dualad.errors import no_rule


def axes_of(x: Number | Array, axis: Any) -> tuple[int, ...]:
    ndim = len(x.shape)
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None or (axis in (0, -1) and not ndim):
        return tuple(range(ndim))
    return normalize_axis_tuple(axis, ndim)


def kept_shape(x: Number, axes: tuple[int, ...]) -> Shape:
    return tuple([1 if i in axes else n for i, n in enumerate(x.shape)])


def lined_up(x: Number, axes: tuple[int, ...]) -> Number:
    """`x` with `axes` joined into one first axis."""
    others = [i for i in range(x.ndim) if i not in axes]
    return reshape(permute(x, [*axes, *others]), (_count(x, axes), *(x.shape[i] for i in others)))


def finish(result: Number, axes: tuple[int, ...], axis: Any, keepdims: bool) -> Any:
    """Drop the reduced axes, which have length 1 in `result`."""
    result = unwrap(result)
    if not keepdims:
        result = reshape(result, tuple(n for i, n in enumerate(result.shape) if i not in axes))
    indexable = axis is not None and isinstance(result, Value) and not result.shape
    return Scalar(result) if indexable else result


def _reduction(
    *functions: Any, neutral: Any = None, takes_dtype: bool = False, ufunc: Any = None
) -> Callable[[Callable[..., Number]], Callable[..., Number]]:
    """Register `reduce(x, axes)`, which keeps its axes, with NumPy's usual arguments.

    `neutral` stands in for the elements that `where` leaves out, and `ufunc` brings in `initial`.
    Each form below takes more keywords than the last, and the widest that applies is registered.
    """

    def register(reduce: Callable[..., Number]) -> Callable[..., Number]:
        def plain(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
            x = as_array(a)
            axes = axes_of(x, axis)
            return finish(reduce(x, axes), axes, axis, keepdims)

        def masked(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Any:
            return plain(_masked(a, where, neutral), axis, keepdims=keepdims)

        def started(
            a: Any,
            axis: Any = None,
            *,
            keepdims: bool = False,
            initial: Any = None,
            where: Any = None,
        ) -> Any:
            if initial is None:
                if where is not None and neutral is None:
                    raise ValueError(f"{ufunc.__name__} needs `initial` to use `where`")
                return masked(a, axis, keepdims=keepdims, where=where)
            x = widened(as_array(a)) if neutral is not None else as_array(a)
            initial = converted(initial, x.dtype, x)
            x = as_array(_masked(x, where, initial if neutral is None else neutral))
            axes = axes_of(x, axis)
            empty = not _count(x, axes)
            result = broadcast(as_array(initial), kept_shape(x, axes))
            return finish(result if empty else ufunc(reduce(x, axes), result), axes, axis, keepdims)

        def typed(
            a: Any,
            axis: Any = None,
            dtype: Any = None,
            *,
            keepdims: bool = False,
            initial: Any = None,
            where: Any = None,
        ) -> Any:
            if dtype is not None:
                options = {"keepdims": keepdims, "initial": initial, "where": where}
                return np.astype(typed(np.astype(a, dtype), axis, **options), dtype, copy=False)
            if initial is None and where is None:
                return plain(a, axis, keepdims=keepdims)
            return started(a, axis, keepdims=keepdims, initial=initial, where=where)

        usual = started if ufunc else plain if neutral is None else masked
        implements(*functions)(typed if takes_dtype else usual)
        return reduce

    return register


def _masked(a: Any, where: Any, neutral: Any) -> Any:
    if where is None:
        return a
    x = as_array(a)
    return WHERE(broadcast(as_condition(where), x.shape), x, as_number(neutral))


def widened(x: Number) -> Number:
    """`x` in the type in which NumPy adds it up, or multiplies it: integers have 64 bits there."""
    if isinstance(x, Traced) and x.dtype.kind in "biu":
        return cast_to(SUM.result_dtype([x.dtype]))(x)
    return WHERE(x, 1, 0) if is_boolean(x) else x


def _count(x: Number, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@_reduction(np.sum, neutral=0, takes_dtype=True, ufunc=np.add)
def total(x: Number, axes: tuple[int, ...]) -> Number:
    return SUM(widened(x), x.shape, kept_shape(x, axes))


_any_sum = FUNCTIONS[np.sum]


def _sum(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`np.sum`, with its most usual call as one primitive."""
    if args or kwargs or type(a) is not Array or a.dtype.kind != "f" or not a.shape:
        return _any_sum(a, axis, *args, **kwargs)
    result = TOTAL.bind((a._read(),), _summing(a.shape, axes_of(a, axis)))
    return wrap_writable(result) if axis is None or result.shape else finish(result, (), axis, True)


@functools.lru_cache(maxsize=1024)
def _summing(shape: Shape, axes: tuple[int, ...]) -> Move:
    kept = tuple(1 if i in axes else n for i, n in enumerate(shape))
    return Move(shape, tuple(n for i, n in enumerate(shape) if i not in axes), kept)


FUNCTIONS[np.sum] = functools.wraps(_any_sum)(_sum)


def to_average(a: Any, dtype: Any) -> Number:
    """NumPy rounds an average in whole numbers at steps that we do not follow."""
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise no_rule(f"a mean or a variance with dtype={np.dtype(dtype)}")
    return as_inexact(a if dtype is None else np.astype(a, dtype))


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    x = to_average(a, dtype)
    axes = axes_of(x, axis)
    count: Number | int = _count(x, axes)
    if where is not None:
        count = total(as_array(_masked(full(1, x.shape, x), where, 0)), axes)
    return finish(m.divide(total(_masked(x, where, 0), axes), count), axes, axis, keepdims)


@_reduction(np.prod, neutral=1, takes_dtype=True, ufunc=np.multiply)
def _prod(x: Number, axes: tuple[int, ...]) -> Number:
    """A tree of products: it divides by nothing, so zeros are right to every order."""
    x = widened(x)
    if not _count(x, axes):
        ones = full(1, kept_shape(x, axes), x)
        return cast_to(x.dtype)(ones) if is_traced_whole(x) else ones
    for axis in axes:
        while (n := x.shape[axis]) > 1:
            even = n - n % 2
            pairs = m.multiply(*(slice_axis(x, axis, slice(i, even, 2)) for i in (0, 1)))
            rest = [slice_axis(x, axis, slice(even, None))] if n % 2 else []
            x = concatenate([pairs, *rest], axis - x.ndim)
    return x


def _extremum(primitive: Any, x: Number, axes: tuple[int, ...]) -> Number:
    if not _count(x, axes):
        raise ValueError(f"an empty array has no {primitive.pairwise}")
    return primitive(x, x.shape, kept_shape(x, axes))


_max = _reduction(np.max, np.amax, ufunc=np.maximum)(functools.partial(_extremum, MAX))
_min = _reduction(np.min, np.amin, ufunc=np.minimum)(functools.partial(_extremum, MIN))


@_reduction(np.ptp)
def _ptp(x: Number, axes: tuple[int, ...]) -> Number:
    return m.subtract(_max(x, axes), _min(x, axes))


@_reduction(np.count_nonzero)
def _count_nonzero(x: Number, axes: tuple[int, ...]) -> Number:
    return total(as_condition(x), axes)


@_reduction(np.any, neutral=False)
def _any(x: Number, axes: tuple[int, ...]) -> Number:
    return m.greater(_count_nonzero(x, axes), 0)


@_reduction(np.all, neutral=True)
def _all(x: Number, axes: tuple[int, ...]) -> Number:
    return m.logical_not(_any(m.logical_not(x), axes))


@implements(np.allclose)
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Number:
    close = flat(isclose(a, b, rtol, atol, equal_nan))
    return reshape(_all(close, (0,)), ())


def _position_of(extremum: Callable[..., Number], x: Number, axes: tuple[int, ...]) -> Number:
    x, best, count = m.stop_gradient(x), m.stop_gradient(extremum(x, axes)), _count(x, axes)
    positions = np.arange(count).reshape([n if i in axes else 1 for i, n in enumerate(x.shape)])
    hits = m.logical_or(m.equal(x, best), m.isnan(x))
    return _min(WHERE(hits, positions, count), axes)


_reduction(np.argmax)(functools.partial(_position_of, _max))
_reduction(np.argmin)(functools.partial(_position_of, _min))


def length(x: Number, axes: tuple[int, ...]) -> Number:
    """The Euclidean length over `axes`, which it keeps."""
    if is_complex(x):
        parts = stack([REAL(x), IMAG(x)])
        return reshape(length(parts, (0, *(i + 1 for i in axes))), kept_shape(x, axes))
    return NORM(x, x.shape, kept_shape(x, axes))
