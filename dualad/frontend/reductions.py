"""NumPy's reductions, composed from `SUM`, `MAX`, `MIN` and the elementwise primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dualad.core.values import Number, Shape, Value, current, lift, promote, richest
from dualad.errors import no_rule
from dualad.frontend.array import Scalar, implements
from dualad.frontend.convert import as_array, as_inexact
from dualad.frontend.registry import FUNCTIONS
from dualad.frontend.ufuncs import as_condition, isclose
from dualad.rules.chain import WHERE
from dualad.rules.contractions import MAX, MIN, NORM
from dualad.rules.elementwise import m
from dualad.rules.structure import (
    SUM,
    concatenate,
    flat,
    full,
    is_boolean,
    reshape,
    slice_axis,
)


def _axes(x: Number, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _kept(x: Number, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if i in axes else length for i, length in enumerate(x.shape))


def _finish(result: Number, axes: tuple[int, ...], axis: Any, keepdims: bool) -> Any:
    """Drop the reduced axes, which have length 1 in `result`."""
    result = current(result)
    if not keepdims:
        result = reshape(result, tuple(n for i, n in enumerate(result.shape) if i not in axes))
    indexable = axis is not None and isinstance(result, Value) and not result.shape
    return Scalar(result) if indexable else result


def _reduction(
    *functions: Any, takes_dtype: bool = False
) -> Callable[[Callable[..., Number]], Callable[..., Number]]:
    """Register `reduce(x, axes, ...)`, which keeps its axes, with NumPy's usual arguments."""

    def register(reduce: Callable[..., Number]) -> Callable[..., Number]:
        def plain(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
            x = as_array(a)
            return _finish(reduce(x, _axes(x, axis)), _axes(x, axis), axis, keepdims)

        def typed(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
            return plain(a if dtype is None else a.astype(dtype), axis, keepdims=keepdims)

        implements(*functions)(typed if takes_dtype else plain)
        return reduce

    return register


def _count(x: Number, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@_reduction(np.sum, takes_dtype=True)
def total(x: Number, axes: tuple[int, ...]) -> Number:
    return SUM(WHERE(x, 1, 0) if is_boolean(x) else x, x.shape, _kept(x, axes))


@_reduction(np.mean, takes_dtype=True)
def _mean(x: Number, axes: tuple[int, ...]) -> Number:
    return m.divide(total(as_inexact(x), axes), _count(x, axes))


@_reduction(np.prod, takes_dtype=True)
def _prod(x: Number, axes: tuple[int, ...]) -> Number:
    """A tree of products: it divides by nothing, so zeros are right to every order."""
    x = WHERE(x, 1, 0) if is_boolean(x) else x
    if not _count(x, axes):
        return full(1, _kept(x, axes), x)
    for axis in axes:
        while (length := x.shape[axis]) > 1:
            even = length - length % 2
            pairs = m.multiply(*(slice_axis(x, axis, slice(i, even, 2)) for i in (0, 1)))
            rest = [slice_axis(x, axis, slice(even, None))] if length % 2 else []
            x = concatenate([pairs, *rest], axis - x.ndim)
    return x


def _extremum(primitive: Any, x: Number, axes: tuple[int, ...]) -> Number:
    if not _count(x, axes):
        raise ValueError(f"an empty array has no {primitive.pairwise}")
    return primitive(x, x.shape, _kept(x, axes))


_max = _reduction(np.max, np.amax)(functools.partial(_extremum, MAX))
_min = _reduction(np.min, np.amin)(functools.partial(_extremum, MIN))


@_reduction(np.ptp)
def _ptp(x: Number, axes: tuple[int, ...]) -> Number:
    return m.subtract(_max(x, axes), _min(x, axes))


@_reduction(np.count_nonzero)
def _count_nonzero(x: Number, axes: tuple[int, ...]) -> Number:
    return total(as_condition(x), axes)


@_reduction(np.any)
def _any(x: Number, axes: tuple[int, ...]) -> Number:
    return m.greater(_count_nonzero(x, axes), 0)


@_reduction(np.all)
def _all(x: Number, axes: tuple[int, ...]) -> Number:
    return m.logical_not(_any(m.logical_not(x), axes))


@implements(np.allclose)
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Number:
    close = flat(isclose(a, b, rtol, atol, equal_nan))
    return reshape(_all(close, (0,)), ())


def _position_of(extremum: Callable[..., Number], x: Number, axes: tuple[int, ...]) -> Number:
    x, count = m.stop_gradient(x), _count(x, axes)
    positions = np.arange(count).reshape([n if i in axes else 1 for i, n in enumerate(x.shape)])
    hits = m.logical_or(m.equal(x, extremum(x, axes)), m.isnan(x))
    return _min(WHERE(hits, positions, count), axes)


_reduction(np.argmax)(functools.partial(_position_of, _max))
_reduction(np.argmin)(functools.partial(_position_of, _min))


def _spread(measure: Callable[[Number, tuple[int, ...], Number], Number]) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        x = as_inexact(np.real(a))
        axes = _axes(x, axis)
        freedom = lift(max(_count(x, axes) - ddof, 0), x)
        result = measure(m.subtract(x, _mean(x, axes)), axes, freedom)
        return _finish(result, axes, axis, keepdims)

    return function


implements(np.var)(_spread(lambda d, axes, n: total(m.square(d), axes) / n))
# By way of the norm, which knows its kink at zero
implements(np.std)(_spread(lambda d, axes, n: NORM(d, d.shape, _kept(d, axes)) / m.sqrt(n)))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = as_inexact(a)
    axes = _axes(x, axis)
    if weights is None:
        return _finish(_mean(x, axes), axes, axis, keepdims)
    w = promote(as_inexact(weights), richest([x]))  # their sum must round in x's domain too
    if w.shape != x.shape:
        if axis is None or len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise ValueError("weights must have the shape of the array, or of its one given axis")
        w = reshape(w, tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))
    return _finish(m.divide(total(m.multiply(x, w), axes), total(w, axes)), axes, axis, keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_inexact(np.real(x))
    axes = _axes(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError("np.linalg.norm takes one axis for a vector and two for a matrix")
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        result = NORM(x, x.shape, _kept(x, axes))
    elif isinstance(ord, str) or (len(axes) == 2 and abs(ord) not in (1, np.inf)):
        raise no_rule(f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes")
    elif len(axes) == 2:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = (_max if ord > 0 else _min)(total(m.absolute(x), (summed,)), (compared,))
    elif abs(ord) == np.inf:
        result = (_max if ord > 0 else _min)(m.absolute(x), axes)
    elif ord == 0:
        result = as_inexact(_count_nonzero(x, axes))
    else:
        result = total(as_array(m.absolute(x) ** ord), axes) ** (1 / lift(ord, x))
    return _finish(result, axes, axis, keepdims)


def _as_ufunc_reduce(function: Any) -> Callable[..., Any]:
    def reduce(array: Any, axis: Any = 0, dtype: None = None, *, keepdims: bool = False) -> Any:
        array = array if dtype is None else array.astype(dtype)
        return FUNCTIONS[function](array, axis, keepdims=keepdims)

    return reduce


for _ufunc, _function in [
    *((np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max), (np.minimum, np.min)),
    *((np.logical_and, np.all), (np.logical_or, np.any)),
]:
    FUNCTIONS[_ufunc, "reduce"] = _as_ufunc_reduce(_function)
