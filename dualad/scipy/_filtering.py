"""The two operations of which all linear filters are made: a correlation and a recursion."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._compiler.capture.scans import scan
from dualad._core.values import (
    Linearization,
    Number,
    Primitive,
    Shape,
    Value,
    defensive_copy,
    unwrap,
)
from dualad._numpy.composing import has_numbers
from dualad._rules.chain import STRONG_MULTIPLY
from dualad._rules.sequences import Reapplied
from dualad._rules.structure import slice_axis, unbroadcast

#: A correlation with more products than this is summed tap by tap, and so needs little memory.
_MOST_PRODUCTS = 1 << 16


def correlation(x: Any, weights: Any) -> Any:
    """The weighted sum over each window that lies inside `x`, along its last axes."""
    axes = tuple(range(-weights.ndim, 0))
    counts = [n - k + 1 for n, k in zip(x.shape[-weights.ndim :], weights.shape, strict=True)]
    if x.size * weights.size <= _MOST_PRODUCTS or math.prod(counts) < weights.size:
        if x.size * weights.size > _MOST_PRODUCTS:  # Few windows, and long ones
            sums = [
                np.sum(_window(x, at, weights.shape) * weights, axes) for at in np.ndindex(*counts)
            ]
            return np.reshape(np.stack(sums, -1), (*x.shape[: -weights.ndim], *counts))
        windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape, axes)
        return np.tensordot(windows, weights, weights.ndim)
    terms = (_window(x, at, counts) * weights[at] for at in np.ndindex(weights.shape))
    return functools.reduce(np.add, terms)


def _window(x: Any, start: Sequence[int], shape: Sequence[int]) -> Any:
    return x[(..., *(slice(i, i + n) for i, n in zip(start, shape, strict=True)))]


def zero_padded(x: Any, widths: Sequence[tuple[int, int]]) -> Any:
    """Along its last axes. A negative width cuts."""
    sizes = x.shape[x.ndim - len(widths) :]
    kept = (slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(widths, sizes, strict=True))
    widths = [(0, 0)] * (x.ndim - len(widths)) + [(max(a, 0), max(b, 0)) for a, b in widths]
    return np.pad(x[(..., *kept)], widths)


def convolution(x: Any, weights: Any) -> Any:
    """The full one, along the last axes of `x`."""
    return correlation(zero_padded(x, [(k - 1, k - 1) for k in weights.shape]), np.flip(weights))


class _Recursion(Primitive):
    """y[n] = x[n] - a[0] y[n - 1] - a[1] y[n - 2] - ..., along the last axis and from rest."""

    def __init__(self) -> None:
        super().__init__("lfilter", _by_scipy)
        self.composite = _by_scan

    def __call__(self, x: Any, a: Any) -> Number:
        return self.bind((as_array(x), as_array(a)))

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return shapes[0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return _Recurred(defensive_copy(args[1]), result if active[1] else None, active[0])


def _by_scipy(x: Any, a: Any) -> Any:
    from scipy.signal import lfilter

    one = np.ones(1, a.dtype)
    return lfilter(one, np.concatenate([one, a]), x)


def _by_scan(x: Number, a: Number, params: None) -> Number:
    signal, feedback = np.moveaxis(wrap_writable(x), -1, 0), wrap_writable(a)

    def step(past: Any, now: Any) -> tuple[Any, Any]:
        y = now - sum(before * factor for before, factor in zip(past, feedback, strict=True))
        return [y, *past[:-1]], y

    rest = np.zeros_like(signal[0] * feedback[0])
    return unwrap(np.moveaxis(scan(step, [rest] * len(feedback), signal)[1], 0, -1))


class _Recurred(NamedTuple):
    """The derivative of the recursion is the same recursion. Its transpose runs backward."""

    a: Number
    #: The result, if the coefficients are active
    y: Number | None
    is_x_active: bool

    def _delayed(self) -> list[Any]:
        y = wrap_writable(self.y)
        padded, n = zero_padded(y, [(len(wrap_writable(self.a)), 0)]), y.shape[-1]
        return [padded[..., i : i + n] for i in reversed(range(self.a.shape[0]))]

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        total = 0 if tangents[0] is None else wrap_writable(tangents[0])
        if self.y is not None and tangents[1] is not None:
            factors = np.reshape(wrap_writable(tangents[1]), (*lead, *[1] * self.y.ndim, -1))
            for i, past in enumerate(self._delayed()):
                total = total - wrap_writable(STRONG_MULTIPLY(factors[..., i], past))
        return RECURSION(total, self.a)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        backward = slice(None, None, -1)
        to_x = slice_axis(RECURSION(slice_axis(cotangent, -1, backward), self.a), -1, backward)
        if self.y is None:
            return [to_x, None]
        shape = self.y.shape
        sums = (unbroadcast(STRONG_MULTIPLY(to_x, past), shape, ()) for past in self._delayed())
        to_a = -np.stack(list(map(wrap_writable, sums)), -1)
        return [to_x if self.is_x_active else None, unwrap(to_a)]


RECURSION = _Recursion()


class _Sliding(Primitive):
    """The correlation of the last axis, among zeros, with an odd number of constant weights.

    It is `correlation` as one step of the tape, and at the speed of SciPy's loop.
    """

    is_piecewise_linear = True

    def __init__(self) -> None:
        super().__init__("correlate1d", _slide_by_scipy)
        self.composite = _slide_by_windows

    def __call__(self, x: Any, weights: tuple[float, ...]) -> Number:
        return self.bind((x,), weights)

    def transposed(self, weights: tuple[float, ...]) -> tuple[float, ...]:
        return weights[::-1]

    def result_shape(self, shapes: Sequence[Shape], params: Any) -> Shape:
        return shapes[0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Any
    ) -> Linearization:
        return Reapplied(self, params)  # type: ignore[arg-type]


def _slide_by_scipy(x: Any, weights: tuple[float, ...]) -> Any:
    from scipy.ndimage import correlate1d

    return correlate1d(x, weights, mode="constant")


def _slide_by_windows(x: Number, weights: tuple[float, ...]) -> Number:
    reach = len(weights) // 2
    padded = zero_padded(wrap_writable(x), [(reach, reach)])
    return unwrap(correlation(padded, np.array(weights, x.real.dtype)))  # type: ignore[union-attr]


_SLIDING = _Sliding()


def correlation_1d(x: Any, weights: Any) -> Any:
    """As `correlation`, for one axis."""
    plain: Any = as_array(weights)
    if isinstance(plain, Value) or plain.dtype.kind == "c" or not has_numbers(x):
        return correlation(x, weights)
    if len(plain) % 2 == 0 or not np.all(plain) or not np.all(np.isfinite(plain)):
        return correlation(x, weights)
    reach = len(plain) // 2
    return wrap_writable(_SLIDING(x, tuple(plain.tolist())))[..., reach : x.shape[-1] - reach]
