"""Twins of the old `scipy.fftpack`, where its transforms are those of `scipy.fft`."""

from __future__ import annotations

from typing import Any

import scipy.fftpack as theirs

from dualad.scipy import fft as _new
from dualad.scipy._classes import twin_routine
from dualad.scipy._twins import otherwise_from

__all__ = "dct dst fft fft2 fftn idct idst ifft ifft2 ifftn".split()
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _one_axis(name: str) -> Any:
    def transform(x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Any:
        return getattr(_new, name)(x, n, axis)

    return transform


def _many_axes(name: str) -> Any:
    usual = (-2, -1) if name.endswith("2") else None

    def transform(x: Any, shape: Any = None, axes: Any = usual, overwrite_x: bool = False) -> Any:
        return getattr(_new, name)(x, shape, axes)

    return transform


def _real(name: str) -> Any:
    unscaled = "forward" if name.startswith("i") else "backward"

    def transform(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
    ) -> Any:
        return getattr(_new, name)(x, type, n, axis, norm or unscaled)

    return transform


for _name in __all__:
    _make = _real if "fft" not in _name else _one_axis if _name.endswith("t") else _many_axes
    globals()[_name] = twin_routine(getattr(theirs, _name))(_make(_name))
