"""`np.fft`, composed from one unscaled complex transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.convert import as_array, as_inexact
from dualad._array.registering import implements
from dualad._core.values import Number, is_complex, lift
from dualad._numpy.composing import along
from dualad._numpy.result_types import converted
from dualad._rules.complexes import CONJUGATE, REAL
from dualad._rules.elementwise import m
from dualad._rules.sequences import FOURIER
from dualad._rules.structure import concatenate, slice_axis


def _resized(x: Number, n: int) -> Number:
    if n < 1:
        raise ValueError(f"a Fourier transform needs at least one point, not {n}")
    if n <= x.shape[-1]:
        return x if n == x.shape[-1] else slice_axis(x, -1, slice(n))
    return concatenate([x, np.zeros((*x.shape[:-1], n - x.shape[-1]), x.dtype)], -1)


def _complex(x: Number, n: int | None, sign: int) -> tuple[Number, int]:
    n = x.shape[-1] if n is None else n
    return FOURIER(_resized(x, n), sign), n


def _from_real(x: Number, n: int | None, sign: int) -> tuple[Number, int]:
    if is_complex(x):
        raise TypeError("np.fft.rfft and its kin take real numbers; use np.fft.fft")
    spectrum, n = _complex(x, n, sign)
    return slice_axis(spectrum, -1, slice(n // 2 + 1)), n


def _to_real(x: Number, n: int | None, sign: int) -> tuple[Number, int]:
    n = 2 * (x.shape[-1] - 1) if n is None else n
    half = _resized(x, n // 2 + 1 if n > 0 else n)
    mirror = CONJUGATE(slice_axis(half, -1, slice((n - 1) // 2, 0, -1)))
    return REAL(FOURIER(concatenate([half, mirror], -1), sign)), n


def _one_axis(kind: Callable[..., tuple[Number, int]], sign: int) -> Callable[..., Number]:
    def transform(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Number:
        if norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")

        def scaled(x: Number) -> Number:
            y, length = kind(x, n, sign)
            if norm == "ortho":
                return m.divide(y, m.sqrt(lift(length, REAL(x))))
            return m.divide(y, length) if (norm == "forward") == (sign < 0) else y

        x = as_inexact(a)
        result = along(axis, x, scaled)
        if x.dtype in (np.float32, np.complex64):  # A kernel's roots of unity are doubles.
            dtype = np.dtype(np.complex64 if is_complex(result) else np.float32)
            return as_array(converted(result, dtype, x))
        return result

    return transform


fft = implements(np.fft.fft)(_one_axis(_complex, -1))
ifft = implements(np.fft.ifft)(_one_axis(_complex, 1))
rfft = implements(np.fft.rfft)(_one_axis(_from_real, -1))
irfft = implements(np.fft.irfft)(_one_axis(_to_real, 1))
implements(np.fft.hfft)(_one_axis(_to_real, -1))
implements(np.fft.ihfft)(_one_axis(_from_real, 1))


def _many_axes(last: Any, others: Any, usual: Any) -> Callable[..., Number]:
    def transform(a: Any, s: Any = None, axes: Any = usual, norm: str | None = None) -> Number:
        x = as_inexact(a)
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        lengths = [None] * len(axes) if s is None else s
        if len(lengths) != len(axes):
            raise ValueError("a Fourier transform needs one length in `s` for each of `axes`")
        steps = [
            (last if i == len(axes) - 1 else others, x.shape[axis] if n == -1 else n, axis)
            for i, (n, axis) in enumerate(zip(lengths, axes, strict=True))
        ]
        for step, n, axis in steps if last is irfft else reversed(steps):
            x = step(x, n, axis, norm)
        return x

    return transform


_STEPS = {"fft": (fft, fft), "ifft": (ifft, ifft), "rfft": (rfft, fft), "irfft": (irfft, ifft)}
for _name, _steps in _STEPS.items():
    implements(getattr(np.fft, f"{_name}2"))(_many_axes(*_steps, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_many_axes(*_steps, None))
