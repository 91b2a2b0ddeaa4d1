"""The ranges of the Bessel functions. See `arb.py`.

J, Y and their spherical forms obey (w f')' = -w q f, with a rising weight w. The rising q is below
1, and changes sign at about the order. Up to there f turns at most once. From there on its turns
are at least pi / 2 apart, and each is lower than the one before (Sonin's theorem).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from math import inf

import numpy as np

from dualad._domains.interval.arb import (
    EMPTY,
    UNKNOWN,
    Ball,
    Function,
    Point,
    Range,
    Side,
    at,
    by_balls,
    flint,
    hull,
    monotone,
    stations,
    swept,
)
from dualad._domains.interval.arithmetic import Ends, apply

#: No function of an order that is a double turns between 0 and this.
_NEAR_ZERO = Fraction(1, 2**1100)
#: A range of orders is cut into pieces of this width, but into no more than so many.
_ORDER_STEP, _MOST_PIECES = 1 / 32, 48

OfOrder = Callable[[Range, Range], Range]


def _arithmetic(name: str, *operands: Range) -> Range:
    lo, hi, undefined = apply(name, [Ends(np.float64(x.lo), np.float64(x.hi)) for x in operands])
    return Range(float(lo), float(hi), bool(undefined) or any(x.undefined for x in operands))


def _oscillating(function: Function, v: float, x: Range, at_zero: float | None) -> Range:
    """Over x >= 0, of `function(x, v)`. Its limit at 0 is None if that is infinite."""
    order, edge = flint().arb(v), []

    def value(x: Ball) -> Ball:
        return function(x, order)

    def slope(x: Ball) -> Ball:
        return order / x * value(x) - function(x, order + 1)

    lo: Point = x.lo or _NEAR_ZERO
    if not x.lo:
        if at_zero is None:
            near = at(value, lo)
            edge = [EMPTY, Range(-inf if near.lo < 0 else near.lo, inf if near.hi > 0 else near.hi)]
        else:
            edge = [Range(at_zero, at_zero)]
    if x.is_thin:
        return edge[0] if edge else at(value, lo)
    start = Fraction(max(lo, abs(v)))
    onward = (start + k for k in itertools.count(int(start == lo)))
    steps = itertools.takewhile(lambda t: t < x.hi, onward)
    return hull([*edge, swept(value, slope, itertools.chain([lo], steps, [x.hi]), turns=3)])


def _of_one_order(kind: str, v: float, x: Range) -> Range:
    regular = (v >= 0 or v % 1 == 0) if kind == "j" else (v < 0 and v % 1 == 0.5)
    at_zero = float(v == 0) if regular else None
    found = _oscillating(getattr(flint().arb, f"bessel_{kind}"), v, x, at_zero)
    return found.within(-1, 1) if kind == "j" and regular else found


def _cylinder(kind: str, v: Range, x: Range) -> Range:
    """J or Y over x >= 0. Between two orders it stays close to their chord.

    Schlaefli's integrals (DLMF 10.9.6 and 10.9.7) bound the second derivative in the order.
    """
    if v.is_thin:
        return _of_one_order(kind, v.lo, x)
    if not v.hi - v.lo < inf:
        return UNKNOWN
    count = math.ceil(min((v.hi - v.lo) / _ORDER_STEP, _MOST_PIECES))
    orders = np.linspace(v.lo, v.hi, count + 1).tolist()
    step = max(Fraction(b) - Fraction(a) for a, b in itertools.pairwise(orders))

    def sag(step: Ball, integral: Ball) -> Ball:
        return step**2 / 8 * (4 + integral)

    def by_k(step: Ball, v: Ball, x: Ball) -> Ball:
        return sag(step, 7 * x.bessel_k(v + 1, scaled=True))

    pad = at(by_k, step, max(-v.lo, v.hi), x.lo).hi
    bounded = kind == "j" and v.lo > 0
    if bounded:
        pad = min(pad, at(lambda step, v: sag(step, 4 / v + 2 / v**2 + 1 / v**3), step, v.lo).hi)
    if not (bounded or x.lo):
        return UNKNOWN
    found = hull(_of_one_order(kind, order, x) for order in orders)
    found = _arithmetic("add", found, Range(-pad, pad))
    return found.within(-1, 1) if bounded else found


def _falling(function: Function, v: Range, x: Range) -> Range:
    """K, or K times an exponential: it rises with the size of the order, and falls with x."""
    sides = Side(True, 0, closed=True), Side(False, 0)
    return monotone(function, *sides, values=(0, inf))(_arithmetic("absolute", v), x)


def _scaled_i(v: float, x: Range) -> Range:
    """I exp(-x), which has one maximum, just right of the square of its order."""
    order = flint().arb(v)

    def value(x: Ball) -> Ball:
        return x.bessel_i(order, scaled=True)

    def slope(x: Ball) -> Ball:
        return (order / x - 1) * value(x) + x.bessel_i(order + 1, scaled=True)

    ends = [at(value, end) if end < inf else Range(0, 0) for end in {x.lo, x.hi}]
    if v == inf or x.is_thin or not v:
        return hull(ends).within(0, 1)
    points = stations(x.lo or _NEAR_ZERO, x.hi, Fraction(v) ** 2, Fraction(v) ** 2 + 2)
    return hull([*ends, swept(value, slope, points)]).within(0, 1)


def _modified(scaled: bool, v: Range, x: Range) -> Range:
    """I over x >= 0. It falls with a positive order; DLMF 10.27.2 gives the negative ones."""
    size = _arithmetic("absolute", v)
    if scaled:
        found = hull(_scaled_i(order, x) if order < inf else Range(0, 0) for order in {*size[:2]})
    else:
        sides = Side(False, 0, closed=True), Side(True, 0, closed=True)
        found = monotone(lambda v, x: x.bessel_i(v), *sides, values=(0, inf))(size, x)
    if v.lo >= 0 or v.is_whole:
        return found._replace(undefined=not (x.lo or v.lo or v.is_thin))  # at 0 it jumps with v
    weight = by_balls(lambda v: -2 * v.sin_pi() / v.pi(), v.within(-inf, 0))
    k = _falling(lambda v, x: x.bessel_k(v) * (-x * int(scaled)).exp(), size, x)
    return hull([_arithmetic("add", found, _arithmetic("multiply", weight, k))])


def _right_of_zero(positive: OfOrder, v: Range, x: Range) -> Range:
    if x.hi < 0:
        return EMPTY
    return hull([positive(v, x.within(0, inf)), *([EMPTY] if x.lo < 0 else [])])


def _mirrored(positive: OfOrder, v: Range, x: Range, shift: int = 0) -> Range:
    """A function that goes on left of 0 for a whole order, with the parity of `v + shift`."""
    if x.lo >= 0:
        return positive(v, x)
    if not v.is_whole:
        return UNKNOWN if np.ceil(v.lo) <= v.hi else _right_of_zero(positive, v, x)
    left = positive(v, x.negated().within(0, inf))
    right = [positive(v, x.within(0, inf))] if x.hi > 0 else []
    return hull([left.negated() if (v.lo + shift) % 2 else left, *right])


def _spherical(kind: str, n: Range, x: Range) -> Range:
    def function(x: Ball, n: Ball) -> Ball:
        return (x.pi() / (2 * x)).sqrt() * getattr(x, f"bessel_{kind}")(n + 0.5)

    def positive(n: Range, x: Range) -> Range:
        origin = float(n.lo == 0)
        if kind in "jy":
            return _oscillating(function, n.lo, x, origin if kind == "j" else None)
        if kind == "k":
            return _falling(lambda n, x: function(x, n), n, x)
        lo, hi = (at(function, end, n.lo) if end else Range(origin, origin) for end in x[:2])
        return Range(max(lo.lo, 0.0), hi.hi)

    if not n.is_whole or n.lo < 0 or (kind == "k" and x.lo < 0):
        return UNKNOWN
    return _mirrored(positive, n, x, shift=kind == "y")


#: By SciPy's names
RANGES: dict[str, Callable[..., Range]] = {
    "jv": partial(_mirrored, partial(_cylinder, "j")),
    "yv": partial(_right_of_zero, partial(_cylinder, "y")),
    "iv": partial(_mirrored, partial(_modified, False)),
    "ive": partial(_mirrored, partial(_modified, True)),
    "kv": partial(_falling, lambda v, x: x.bessel_k(v)),
    "kve": partial(_falling, lambda v, x: x.bessel_k(v, scaled=True)),
}
RANGES |= {"jve": RANGES["jv"], "yve": RANGES["yv"]}
RANGES |= {
    f"{name[0]}{order}{name[2:]}": partial(RANGES[name], Range(order, order))
    for name in ("jv", "yv", "iv", "kv", "ive", "kve")
    for order in (0, 1)
}
SPHERICAL_RANGES = {kind: partial(_spherical, kind) for kind in "jyik"}
