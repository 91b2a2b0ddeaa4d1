"""Quotients and powers, however large or small their operands are.

The slope of 1 / x is -1 / x**2, which underflows where x is 1e170. Times a tangent of that size it
would be well within range, as it is in the logarithm of a tail probability. So such an operand is
first scaled by a power of two, which changes no digit of a quotient.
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


class Homogeneous(Elementwise):
    """A rule that is a power of the operand at `place`, by which it can be scaled."""

    place = -1

    def scaled(self, args: Sequence[Operand], scale: Number) -> Number:
        """The result, computed with that operand times `scale`."""
        raise NotImplementedError

    def bind(self, args: Sequence[Operand], params: Hashable = None) -> Number:
        x = unwrap(args[self.place])
        is_differentiated = isinstance(x, Value) and not isinstance(plain := x._primal(), Value)
        if not is_differentiated or (scale := _scale(plain)) is None:
            return super().bind(args, params)
        return self.scaled(args, scale)


class Quotient(Homogeneous):
    def scaled(self, args: Sequence[Operand], scale: Number) -> Number:
        result = Elementwise.bind(self, [STRONG_MULTIPLY(x, scale) for x in args])
        return result if len(args) == 2 else STRONG_MULTIPLY(result, scale)


class Power(Homogeneous):
    """Only a constant exponent below 2 has slopes that leave the range before the power does."""

    place = 0

    def bind(self, args: Sequence[Operand], params: Hashable = None) -> Number:
        if isinstance(args[1], int | float | np.floating) and args[1] < 2 and args[1] not in (0, 1):
            return super().bind(args, params)
        return Elementwise.bind(self, args, params)

    def scaled(self, args: Sequence[Operand], scale: Number) -> Number:
        base, exponent = args
        with np.errstate(all="ignore"):
            factor = np.power(1 / scale, unwrap(exponent))
        if not np.all(np.isfinite(factor) & (factor != 0)):
            return Elementwise.bind(self, args)
        power = Elementwise.bind(self, [STRONG_MULTIPLY(base, scale), exponent])
        return STRONG_MULTIPLY(power, factor)
