"""The commonest interval operations in a few NumPy calls each, for `_tape.py`.

An operand has the shape (2, operations, rows), and holds two upper bounds: that of the value and
that of its negative. So all rounding is upward. As in the kernels, a result is computed to nearest
and stepped outward, which keeps zeros and signs.

These forms are right only where nothing overflows, underflows or is invalid, so the caller makes
NumPy raise on those. Each writes to `out`, and may return a mask of the elements that it cannot do.
The caller takes all such cases from the library's own operations.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dualad._domains.interval.elementary import ULPS
from dualad.verified._boxes import Floats, Mask

_EPS = 2.0**-52
SIGNS = np.array([1.0, -1.0])[:, None, None]
#: `exp` is a normal number between minus and plus this.
_EXP_RANGE = 600.0
#: Up to this size, an angle's place on the circle is computed to within `_TURN_ERROR` turns.
LARGEST_ANGLE, _TURN_ERROR = 1e5, 1e-10
LARGEST_POWER = 64


def _raised(out: Floats, ulps: int = 1) -> None:
    """Step up by at least `ulps` doubles."""
    other = out * (1 - ulps * _EPS)
    out *= 1 + ulps * _EPS
    np.maximum(out, other, out=out)


def _corners(combine: np.ufunc, out: Floats, a: Floats, b: Floats) -> None:
    first, second = combine(a[0], b), combine(a[1], b[::-1])
    np.maximum(first, second, out=out)
    np.negative(np.minimum(first, second, out=first), out=first)
    np.maximum(out, first[::-1], out=out)
    _raised(out)


def _add(out: Floats, a: Floats, b: Floats) -> None:
    _raised(np.add(a, b, out=out))


def _scale(out: Floats, a: Floats, positive_point: Floats) -> None:
    _raised(np.multiply(a, positive_point[0], out=out))


def _multiply(out: Floats, a: Floats, b: Floats) -> None:
    _corners(np.multiply, out, a, b)


def _strong_multiply(out: Floats, a: Floats, b: Floats) -> Mask:
    _corners(np.multiply, out, a, b)
    return np.isnan(out[0])


def _divide(out: Floats, a: Floats, b: Floats) -> Mask:
    holds_zero = np.minimum(b[0], b[1]) >= 0
    np.copyto(b, 1.0, where=holds_zero)
    _corners(np.divide, out, a, b)
    return holds_zero


def _absolute(out: Floats, x: Floats) -> None:
    np.maximum(x[0], x[1], out=out[0])
    np.minimum(np.minimum(x[0], x[1], out=out[1]), 0.0, out=out[1])


def _power(k: int, out: Floats, x: Floats) -> None:
    """The k - 1 roundings of the products add up to less than k steps."""
    if k % 2:
        out[...] = x
    else:
        _absolute(out, x)
    base, bits = np.abs(out), k - 1
    while bits:
        if bits & 1:
            out *= base
        if bits := bits >> 1:
            base *= base
    _raised(out, k - 1 if k == 2 else k)


def _sqrt(out: Floats, x: Floats) -> Mask:
    _raised(np.multiply(np.sqrt(np.abs(x)), SIGNS, out=out))
    return x[1] > 0


def _exp(out: Floats, x: Floats) -> Mask:
    ends = x * SIGNS
    np.multiply(np.exp(np.clip(ends, -_EXP_RANGE, _EXP_RANGE)), SIGNS, out=out)
    _raised(out, ULPS + 1)
    np.copyto(out[1], 0.0, where=x[1] > _EXP_RANGE)
    return x[0] > _EXP_RANGE


def _log(out: Floats, x: Floats) -> Mask:
    outside = x[1] >= 0
    np.copyto(x, 1.0, where=outside)
    _raised(np.multiply(np.log(np.abs(x)), SIGNS, out=out), ULPS + 1)
    return outside


def _wave(function: np.ufunc, crest: float, out: Floats, x: Floats) -> Mask:
    """`function` has its maxima `crest` turns past each whole turn."""
    large = np.maximum(x[0], x[1]) > LARGEST_ANGLE
    np.copyto(x, 0.0, where=large)
    x *= SIGNS
    values = function(x)
    np.maximum(values[0], values[1], out=out[0])
    np.negative(np.minimum(values[0], values[1]), out=out[1])
    _raised(out, ULPS + 1)
    x *= 1 / (2 * math.pi)
    extremes = crest + np.array([0.0, 0.5])[:, None, None]
    passes = np.floor(x[0] + (_TURN_ERROR - extremes)) >= x[1] - (_TURN_ERROR + extremes)
    np.minimum(np.where(passes, 1.0, out), 1.0, out=out)
    return large


def _maximum(out: Floats, a: Floats, b: Floats) -> None:
    np.maximum(a[0], b[0], out=out[0])
    np.minimum(a[1], b[1], out=out[1])


def _within(out: Floats, x: Floats, low: Floats, high: Floats) -> Mask:
    np.minimum(x[0], high[0], out=out[0])
    np.minimum(x[1], low[1], out=out[1])
    return ~(out[0] >= -out[1])


#: Each is defined and continuous on the elements that it does.
QUICK: dict[str, Callable[..., Mask | None]] = {
    "add": _add,
    "scale": _scale,
    "multiply": _multiply,
    "strong_multiply": _strong_multiply,
    "divide": _divide,
    "absolute": _absolute,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "sin": functools.partial(_wave, np.sin, 0.25),
    "cos": functools.partial(_wave, np.cos, 0.0),
    "maximum": _maximum,
    "within": _within,
    **{f"pown {k}": functools.partial(_power, k) for k in range(2, LARGEST_POWER + 1)},
}
