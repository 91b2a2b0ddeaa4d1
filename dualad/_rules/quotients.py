"""The rules that divide by their last operand, however large or small that is.

The slope of 1 / x is -1 / x**2, which underflows where x is 1e170. Times a tangent of that size it
would be well within range, as it is in the logarithm of a tail probability. So such an operand is
first scaled by a power of two, which changes no digit of the result.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dualad._core.values import Number, Operand, Value, unwrap
from dualad._rules.chain import STRONG_MULTIPLY, Elementwise


@functools.cache
def ordinary_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The sizes whose fifth powers neither underflow nor overflow."""
    largest = 2.0 ** (np.finfo(dtype).maxexp // 5)
    return 1 / largest, largest


def _scale(x: Any) -> Any:
    """A power of two that brings each element into the ordinary range. None if all are in it."""
    size = np.abs(x)
    if size.dtype.kind != "f" or not size.size:
        return None
    low, high = ordinary_range(size.dtype)
    if (low < size < high) if not size.ndim else (low < size.min() and size.max() < high):
        return None
    info = np.finfo(size.dtype)
    extreme = ((size <= low) & (size >= info.tiny)) | ((size >= high) & (size <= 1 / info.tiny))
    if not extreme.any():
        return None
    return np.ldexp(size.dtype.type(1), np.where(extreme, -np.frexp(size)[1], 0))


class Quotient(Elementwise):
    """A rule whose result is inversely proportional to its last operand."""

    def bind(self, args: Sequence[Operand], params: Hashable = None) -> Number:
        x = unwrap(args[-1])
        is_differentiated = isinstance(x, Value) and not isinstance(plain := x._primal(), Value)
        if not is_differentiated or (scale := _scale(plain)) is None:
            return super().bind(args, params)
        if len(args) == 2:
            return super().bind([STRONG_MULTIPLY(arg, scale) for arg in args], params)
        return STRONG_MULTIPLY(super().bind([STRONG_MULTIPLY(x, scale)], params), scale)
