"""NumPy's own operations on plain arrays, by a quicker way where NumPy's is slow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dualad._core.values import Number, Plain, Shape

#: Counted from the end
Axes: TypeAlias = tuple[int, ...]
#: From this many elements on, the way in which NumPy loops matters more than the call.
LARGE = 512


def add_at(target: np.ndarray[Any, Any], positions: Any, terms: Number) -> None:
    """Add along the last axis. NumPy is quick at this only for flat operands."""
    if target.ndim == 1:
        np.add.at(target, np.ravel(positions), np.ravel(terms))
    else:
        where: Any = ..., positions
        np.add.at(target, where, terms)


def stretched(x: np.ndarray[Any, Any], shape: Shape) -> Plain:
    """`np.broadcast_to`, for as many axes as `x` has."""
    if not x.flags.c_contiguous or x.dtype.hasobject or not x.size:
        return np.broadcast_to(x, shape)
    strides = [step if n > 1 else 0 for n, step in zip(x.shape, x.strides, strict=True)]
    return np.ndarray(shape, x.dtype, x, 0, strides)  # several times as quick


def total(x: np.ndarray[Any, Any], axes: Axes) -> np.ndarray[Any, Any]:
    """`np.sum` with `keepdims`, to the bit."""
    if axes == (-1,) and 1 < x.shape[-1] < 8 and x.size > LARGE and x.dtype == np.float64:
        # NumPy is slow over a short last axis. These are the additions that it would do.
        result = 0.0 + x[..., :1]
        for i in range(1, x.shape[-1]):
            result += x[..., i : i + 1]
        return result
    return np.add.reduce(x, axes, keepdims=True)


def sum_in_any_order(x: np.ndarray[Any, Any], axes: Axes) -> Number:
    """As products with ones, which are quick along any axis."""
    for axis in axes:
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis:][1:]
        ones, rows, columns = np.ones(length, x.dtype), math.prod(before), math.prod(after)
        x = ones @ x.reshape(rows, length, columns) if columns > 1 else x.reshape(-1, length) @ ones
        x = x.reshape(*before, 1, *after)
    return x


def columnwise(ufunc: np.ufunc) -> Callable[[Number, Number], Number]:
    """`ufunc`, but quick also where NumPy would broadcast a few elements at a time."""

    def apply(a: Number, b: Number) -> Number:
        if type(a) is type(b) is np.ndarray and a.shape != b.shape and a.ndim and b.ndim:
            width = max(a.shape[-1], b.shape[-1])
            if 1 < width < 4 and max(a.size, b.size) > 2 * LARGE and a.dtype == b.dtype == float:
                result = np.empty(np.broadcast(a, b).shape)
                for i in range(width):
                    ufunc(a[..., i % a.shape[-1]], b[..., i % b.shape[-1]], result[..., i])
                return result
        return ufunc(a, b)

    return apply
