"""Powers on bare ends, and x log(x / y). Their twins are in `interval_functions.cl`."""

from __future__ import annotations

import math
from math import inf as INF

import numpy as np

from dualad._domains.interval import rounding
from dualad._domains.interval.arithmetic import Ends, apply, divide, operation, points
from dualad._domains.interval.elementary import ULPS
from dualad._domains.interval.rounding import Bounds, Floats, hull, widen

#: Up to this exponent, repeated multiplication is tried too, which keeps exact powers exact.
_LARGEST_EXACT_POWER = 1024
#: From here on the doubles skip the odd numbers.
_SPARSE = 2.0**53
_E = Ends(np.float64(math.e), np.float64(math.nextafter(math.e, 3)))


def _power_bounds(x: Floats, y: Floats) -> Bounds:
    """Of `x ** y` for x >= 0, or of its limit."""
    value = np.power(x, y)
    lo, hi = widen(value, ULPS)
    exact = (x == 0) | (x == 1) | (x == INF) | (y == 0) | np.isinf(y)
    above_one = (x > 1) == (y > 0)
    lo = np.where(exact, np.minimum(value, rounding.LARGEST), np.maximum(lo, above_one))
    return lo, np.where(exact, value, np.where(above_one, hi, np.minimum(hi, 1.0)))


@operation
def power(x: Ends, y: Ends) -> Ends:
    """IEEE 1788's pow, for x > 0, or x = 0 and y > 0. It is monotone in each argument."""
    bases = np.maximum(x.lo, 0.0) + 0.0, x.hi + 0.0
    lo, hi = hull([_power_bounds(base, exponent) for base in bases for exponent in y[:2]])
    lo, hi = np.where(x.hi == 0, 0.0, lo), np.where(x.hi == 0, 0.0, hi)
    outside = (x.hi < 0) | ((x.hi == 0) & (y.hi <= 0))
    return Ends(np.where(outside, np.nan, lo), hi, (x.lo < 0) | ((x.lo == 0) & (y.lo <= 0)))


def _whole_power_bounds(x: Floats, k: Floats) -> Bounds:
    """Of `x ** k` for x >= 0: the better of the library's power and repeated multiplication."""
    lo, hi = _power_bounds(x, k)
    usable = abs(k) <= _LARGEST_EXACT_POWER
    bits = np.where(usable, abs(k), 0).astype(int)
    low, high, base = np.ones(()), np.ones(()), (x, x)
    while np.any(bits):
        low = np.where(bits & 1, rounding.multiply(low, base[0])[0], low)
        high = np.where(bits & 1, rounding.multiply(high, base[1])[1], high)
        bits = bits >> 1
        if np.any(bits):
            base = rounding.multiply(base[0], base[0])[0], rounding.multiply(base[1], base[1])[1]
    if np.any(k < 0):
        inverse = divide(Ends(np.float64(1), np.float64(1)), Ends(low, high))
        low, high = np.where(k < 0, inverse.lo, low), np.where(k < 0, inverse.hi, high)
    usable = usable & (x > 0) & (x < INF)
    return np.where(usable, np.fmax(lo, low), lo), np.where(usable, np.fmin(hi, high), hi)


@operation
def pown(x: Ends, exponent: Ends) -> Ends:
    k = exponent.lo
    odd, falling = k % 2 == 1, k < 0
    # The magnitudes on the positive and on the negative side, along a new first axis
    low, high, _ = np.broadcast_arrays(x.lo, x.hi, k)
    near, far = np.maximum([low, -high], 0.0) + 0.0, np.array([high, -low]) + 0.0
    los, his = _whole_power_bounds(np.where(falling, [far, near], [near, far]), k)
    absent = (far < 0) | (falling & (far == 0))
    lo, hi = np.where(absent, np.nan, los[0]), np.where(absent, np.nan, his[1])
    mirrored = np.where(odd, -hi[1], lo[1]), np.where(odd, -lo[1], hi[1])
    lo, hi = hull([(lo[0], hi[0]), mirrored])
    unknown = exponent.lo != exponent.hi
    undefined = unknown | (falling & x.holds(0))
    return Ends(np.where(unknown, -INF, lo), np.where(unknown, INF, hi), undefined)


def _largest_power(sizes: Ends, first: Floats, last: Floats, parity: int) -> Floats:
    """Of the whole exponents from `first` to `last` that have this parity."""
    first = first + ((first % 2 != parity) & (abs(first) < _SPARSE))
    last = last - ((last % 2 != parity) & (abs(last) < _SPARSE))
    return power(sizes, Ends(first, last)).hi


@operation
def any_power(x: Ends, y: Ends) -> Ends:
    """NumPy's power: `pown` at the whole members of `y`, and `power` at the others."""
    lo, hi, undefined = power(x, y)
    first, last = np.ceil(y.lo), np.floor(y.hi)
    several, thin = (first < last) & (x.lo < 0), (first == last) & (y.lo == y.hi)
    single = thin | ((first == last) & (x.lo < 0))
    parts = [(lo, np.where(np.isnan(lo), np.nan, hi))]
    parts.append((np.where(x.holds(0) & y.holds(0), 1.0, np.nan),) * 2)
    if np.any(several):
        sizes = Ends(np.maximum(-x.hi, 0.0), -x.lo)
        even, odd = (_largest_power(sizes, first, last, parity) for parity in (0, 1))
        parts.append((np.where(several, -odd, np.nan), np.where(several, even, np.nan)))
    if not np.any(single):
        return Ends(*hull(parts), undefined)
    k = np.where(single, first, 0.0)
    whole = pown(x, Ends(k, k))
    lo, hi = hull(
        [*parts, (np.where(single, whole.lo, np.nan), np.where(single, whole.hi, np.nan))]
    )
    return Ends(*(np.where(thin, *both) for both in zip(whole, (lo, hi, undefined), strict=True)))


def _log_ratio_at(x: Floats, y: Floats) -> Ends:
    share = apply("log", [apply("divide", [points(x), points(y)])])
    return apply("strong_multiply", [points(x), share])


@operation
def x_log_ratio(x: Ends, y: Ends) -> Ends:
    """x log(x / y), which is 0 at x = 0. It falls with y, and is convex in x, least at y / e."""
    left, low = np.maximum(x.lo, 0.0), np.maximum(y.lo, 0.0)
    right: Floats = np.where(y.hi == 0, np.minimum(x.hi, 0.0), x.hi)
    turn = divide(points(y.hi), _E)
    nearest = _log_ratio_at(np.where(right < turn.lo, right, left), y.hi).lo
    lo = np.where((right < turn.lo) | (left > turn.hi), nearest, -turn.hi)
    hi = np.maximum(_log_ratio_at(left, low).hi, _log_ratio_at(right, low).hi)
    return Ends(
        np.where((left > right) | (y.hi < 0), np.nan, lo),
        np.where((low == 0) & (right > 0), INF, hi),
        (x.lo < 0) | (y.lo < 0) | ((y.lo == 0) & (x.hi > 0)),
    )
