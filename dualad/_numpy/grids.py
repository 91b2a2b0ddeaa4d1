"""NumPy's functions for sampled data: grids, differences, integrals and convolutions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, as_inexact
from dualad._array.registering import implements
from dualad._numpy.composing import constant, part, together
from dualad._numpy.result_types import (
    as_arrays,
    converted,
    in_double,
    is_traced_whole,
    with_own_types,
)
from dualad._rules.chain import Maths
from dualad._rules.complexes import CONJUGATE
from dualad.errors import needs_numbers

#: A longer convolution is summed tap by tap, in memory that does not grow with the taps.
_MOST_TERMS = 1 << 22


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    counts = np.arange(np.linspace(0, 1, num).size)
    start, stop = np.broadcast_arrays(*together(start, stop))
    parts = num - 1 if endpoint else num
    step = (stop - start) / max(parts, 1)
    grid = counts.reshape(-1, *[1] * step.ndim).astype(np.real(step).dtype) * step + start
    if endpoint and num > 1:
        grid = np.concatenate([grid[:-1], np.expand_dims(stop, 0)])
    if dtype is not None and np.issubdtype(dtype, np.integer):
        grid = np.floor(grid)
    grid = np.moveaxis(grid if dtype is None else grid.astype(dtype), 0, axis)
    return (grid, step if parts > 0 else np.nan) if retstep else grid


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, *, axis: int = 0
) -> Any:
    start, stop, base = np.broadcast_arrays(*together(start, stop, base))
    return np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, axis: int = 0) -> Any:
    start, stop = in_double(start, stop)
    sign = np.sign(start)
    exponents = linspace(np.log(start / sign), np.log(stop / sign), num, endpoint)
    return np.moveaxis(sign * np.exp(exponents), 0, axis)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    outlines = np.meshgrid(*(np.empty(np.size(x)) for x in xi), sparse=True, indexing=indexing)
    grids = [
        np.reshape(wrap_writable(as_array(x)), o.shape) for x, o in zip(xi, outlines, strict=True)
    ]
    return tuple(
        g.copy() if copy else g for g in (grids if sparse else np.broadcast_arrays(*grids))
    )


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    x = wrap_writable(as_array(a))
    if n < 0 or x.ndim == 0:
        raise ValueError("np.diff needs an array with an axis, and an order that is not negative")
    if prepend is not None or append is not None:
        edge = list(x.shape)
        edge[normalize_axis_index(axis, x.ndim)] = 1
        parts = as_arrays(*(v for v in (prepend, x, append) if v is not None))
        x = np.concatenate([v if v.ndim else np.broadcast_to(v, edge) for v in parts], axis)
    for _ in range(n):
        later, earlier = part(x, axis, slice(1, None)), part(x, axis, slice(-1))
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    ary, to_end, to_begin = as_arrays(ary, to_end, to_begin)
    parts = to_begin, diff(np.ravel(ary)), to_end
    return np.concatenate([converted(v, ary.dtype, ary) for v in parts if v is not None], None)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the first axis: the slope of the parabola through each point and its neighbours."""
    if len(f) <= edge_order:
        raise ValueError(f"np.gradient needs at least {edge_order + 1} elements along an axis")
    if spacing.ndim and spacing.shape != f.shape[:1]:
        raise ValueError("np.gradient needs flat coordinates, as long as their axis")
    steps = np.diff(spacing) if spacing.ndim else np.broadcast_to(spacing, (len(f) - 1,))
    steps = steps.reshape(-1, *[1] * (f.ndim - 1))
    slopes = np.diff(f, axis=0) / steps
    bends = np.diff(slopes, axis=0) / (steps[:-1] + steps[1:])
    first, last = slopes[:1], slopes[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * steps[:1], last + bends[-1:] * steps[-1:]
    return np.concatenate([first, slopes[:-1] + bends * steps[:-1], last])


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    dtype = as_inexact(f).dtype
    f, *spacings = together(f, *(varargs or [1.0]))
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("np.gradient takes one spacing, or one for each axis")
    if edge_order not in (1, 2):
        raise ValueError("edge_order must be 1 or 2")
    results = tuple(
        np.moveaxis(converted(_slopes(np.moveaxis(f, i, 0), spacing, edge_order), dtype, f), 0, i)
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


def trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """The area under each step."""
    y, x, widths = with_own_types(y, x, dx)
    if x is not None and x.ndim == 1:
        widths = np.diff(x).reshape(-1, *[1] * (y.ndim - 1 - normalize_axis_index(axis, y.ndim)))
    elif x is not None:
        widths = np.diff(x, axis=axis)
    return widths * (part(y, axis, slice(1, None)) + part(y, axis, slice(-1))) / 2


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(trapezoids(y, x, dx, axis), axis)


@implements(np.unwrap)
def unwrap_phase(p: Any, discont: Any = None, axis: int = -1, *, period: Any = None) -> Any:
    if is_traced_whole(as_array(p)):
        raise needs_numbers("np.unwrap of whole numbers")
    p, period = together(p, period)
    period = 2 * Maths(as_array(p)).pi if period is None else period
    steps = np.diff(constant(p, may_jump=True), axis=axis)
    turns = np.sign(steps) * np.ceil(abs(steps) / constant(period) - 0.5)
    turns = turns if discont is None else np.where(abs(steps) < discont, 0.0, turns)
    shifts = np.cumsum(turns, axis) * period
    return np.concatenate([part(p, axis, slice(1)), part(p, axis, slice(1, None)) - shifts], axis)


def _sliding(flip: Callable[[Any], Any], default: str, late: bool) -> Callable[..., Any]:
    """`late`: where `v` is the longer array, the mode "same" rounds its start up."""

    def slide(a: Any, v: Any, mode: str = default) -> Any:
        a, v = map(np.atleast_1d, as_arrays(a, v))
        if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
            raise ValueError("np.convolve and np.correlate take flat arrays that are not empty")
        short, long = sorted((a, flip(v)), key=len)
        k, n = len(short), len(long)
        middle = k // 2 if late and len(v) > len(a) else (k - 1) // 2
        spans = {"full": (0, n + k - 1), "same": (middle, n), "valid": (k - 1, n - k + 1)}
        if mode not in spans:
            raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
        start, count = spans[mode]
        zeros = np.zeros(k - 1, long.dtype)
        padded = np.concatenate([zeros, long, zeros])[start : start + count + k - 1]
        if count * k <= _MOST_TERMS:
            return np.lib.stride_tricks.sliding_window_view(padded, k) @ short[::-1]
        terms = (padded[i : i + count] * short[k - 1 - i] for i in range(k))
        return functools.reduce(np.add, terms)

    return slide


implements(np.convolve)(_sliding(lambda v: v, "full", late=False))
implements(np.correlate)(
    _sliding(lambda v: wrap_writable(CONJUGATE(as_array(v[::-1]))), "valid", late=True)
)
