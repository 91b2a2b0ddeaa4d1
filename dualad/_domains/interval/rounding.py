"""Directed rounding on float64 arrays, without touching the process's rounding mode.

Each operation is done to nearest, and the sign of its error is then found exactly, so the results
are the tightest doubles. Products, quotients and roots work on the mantissas, where nothing can
overflow or underflow. Callers turn NumPy's floating-point warnings off.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = Any
Bounds: TypeAlias = tuple[Floats, Floats]

LARGEST = float(np.finfo(float).max)
_SIGN = np.int64(-(2**63))
_INFINITY = np.float64(np.inf).view(np.int64)
_MANTISSA = 2**52 - 1


def _bracket(nearest: Floats, excess: Floats) -> Bounds:
    """The doubles around `nearest + excess`. An excess of 0 or NaN means that it is exact."""
    return (
        np.where(excess < 0, np.nextafter(nearest, -np.inf), nearest),
        np.where(excess > 0, np.nextafter(nearest, np.inf), nearest),
    )


def _scaled(mantissa: Floats, excess: Floats, exponent: Floats) -> Bounds:
    """The doubles around `(mantissa + excess) * 2**exponent`, for an excess below an ulp."""
    nearest = np.ldexp(mantissa, exponent)
    lost = mantissa - np.ldexp(nearest, -exponent)  # to underflow or overflow
    return _bracket(nearest, np.where(lost == 0, excess, lost))


def times_power_of_two(x: Bounds, exponent: Floats) -> Bounds:
    return _scaled(x[0], 0.0, exponent)[0], _scaled(x[1], 0.0, exponent)[1]


def _halves(x: Floats) -> Bounds:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def two_product(a: Floats, b: Floats) -> Bounds:
    """`a * b` to nearest, and exactly its error (Dekker), for operands of moderate size."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2


def _add(a: Floats, b: Floats, upward: bool) -> Floats:
    total, wrong_side = np.asarray(a + b, float), np.less if upward else np.greater
    # Taking the larger operand from the total is exact, and the other test gives no false alarm.
    rest = np.asarray(total - a)
    missed = wrong_side(rest, b)
    missed |= wrong_side(np.subtract(total, b, out=rest), a)
    # A sum that was rounded is not zero, and neighbouring doubles have neighbouring bits.
    outward = (total > 0) == upward
    bits = total.view(np.int64)
    bits += (missed & outward).view(np.int8) - (missed & ~outward).view(np.int8)
    return total


def add_up(a: Floats, b: Floats) -> Floats:
    return _add(a, b, upward=True)


def add_down(a: Floats, b: Floats) -> Floats:
    return _add(a, b, upward=False)


def multiply(a: Floats, b: Floats) -> Bounds:
    """Zero times infinity is zero here: an infinite end is not a member of its interval."""
    zero = (a == 0) | (b == 0)
    (a, a_exponent), (b, b_exponent) = (np.frexp(np.where(zero, 0.0, x)) for x in (a, b))
    return _scaled(*two_product(a, b), a_exponent + b_exponent)


def divide(a: Floats, b: Floats) -> Bounds:
    (a, a_exponent), (b, b_exponent) = np.frexp(a), np.frexp(b)
    quotient = a / b
    product, error = two_product(quotient, b)
    return _scaled(quotient, (a - product - error) * b, a_exponent - b_exponent)


def sqrt(x: Floats) -> Bounds:
    mantissa, exponent = np.frexp(x)
    mantissa = np.ldexp(mantissa, exponent % 2)
    root = np.sqrt(mantissa)
    square, error = two_product(root, root)
    return _scaled(root, mantissa - square - error, exponent // 2)


def hull(bounds: list[Bounds]) -> Bounds:
    """The hull of those that are not NaN."""
    los, his = zip(*bounds, strict=True)
    return functools.reduce(np.fmin, los), functools.reduce(np.fmax, his)


def widen(value: Floats, ulps: int) -> Bounds:
    """Bounds on a number from which `value` is at most `ulps` of that number's own ulp away.

    We step over that many doubles. Just below a power of two the true number's ulp may be twice
    ours, so there we take twice the steps away from zero.
    """
    value = np.asarray(value, float)
    magnitude = np.abs(value).view(np.int64)
    inward = magnitude - ulps
    inward = np.where(inward < 0, -inward | _SIGN, inward).view(float)
    doubled = (magnitude & _MANTISSA) > _MANTISSA - 2 * ulps
    outward = np.minimum(np.minimum(magnitude, _INFINITY) + ulps * (1 + doubled), _INFINITY)
    outward = np.asarray(outward).view(float)
    unknown, negative = np.isnan(value), value < 0
    return (
        np.where(unknown, np.nan, np.where(negative, -outward, inward)),
        np.where(unknown, np.nan, np.where(negative, -inward, outward)),
    )
