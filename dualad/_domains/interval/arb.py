"""Ranges of functions from their values at points, which Arb encloses to any precision.

Arb's own arithmetic on wide balls is very loose. So each function states where it is monotone or
can turn, and is evaluated only at such points. Everything here works on one element, and takes
functions of Arb's balls. Arb is optional, and so imported when it is first called.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable
from fractions import Fraction
from math import inf, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, Primitive
from dualad._domains.interval.arithmetic import Ends, inheriting
from dualad._domains.interval.interval import Interval, make_interval
from dualad.errors import LostDerivativeError, explain

#: An `arb` of python-flint
Ball: TypeAlias = Any
Function: TypeAlias = Callable[..., Ball]
Point: TypeAlias = float | Fraction


class Range(NamedTuple):
    """One interval. `undefined` says that the function may have no value somewhere."""

    lo: float
    hi: float
    undefined: bool = False

    @property
    def is_thin(self) -> bool:
        return self.lo == self.hi

    @property
    def is_whole(self) -> bool:
        return self.lo == self.hi and self.lo % 1 == 0

    def negated(self) -> Range:
        return Range(-self.hi, -self.lo, self.undefined)

    def within(self, lo: float, hi: float) -> Range:
        return Range(max(self.lo, lo), min(self.hi, hi), self.undefined)


EMPTY, ENTIRE, UNKNOWN = Range(nan, nan, True), Range(-inf, inf), Range(-inf, inf, True)

#: The precisions that are tried, in bits, until a value is known to more than a double's
_PRECISIONS = [80 << k for k in range(7)]
_MOST_BISECTIONS = 600
#: python-flint has one precision for all threads.
_lock = threading.RLock()


def flint() -> Any:
    import flint

    return flint


def elementwise(function: Callable[..., Range]) -> Callable[..., Number]:
    """An entry of `ENCLOSURES`, from a function of one `Range` for each operand."""
    remembered = functools.lru_cache(maxsize=4096)(function)  # a search's boxes share their sides

    def enclose(primitive: Primitive, *operands: Interval) -> Number:
        try:
            context = flint().ctx
        except ImportError:
            problem = f"dualad needs Arb to enclose {primitive.name} over intervals."
            way_out = "Install it with `pip install 'dualad[arb]'`."
            raise LostDerivativeError(explain(problem, way_out, operation=primitive.name)) from None
        given = [x._ends for x in operands]
        ends = np.stack(np.broadcast_arrays(*(end for x in given for end in x[:2])), -1)
        with _lock:
            users = context.prec
            try:
                found = [
                    EMPTY if math.isnan(sum(map(abs, row))) else remembered(*_ranges(row))
                    for row in ends.reshape(-1, ends.shape[-1]).tolist()
                ]
            finally:
                context.prec = users
        lo, hi, undefined = np.array(found, float).reshape(-1, 3).T.reshape(3, *ends.shape[:-1])
        return make_interval(inheriting(Ends(lo, hi, undefined != 0), given))

    return enclose


def _ranges(ends: list[float]) -> Iterable[Range]:
    return map(Range, ends[::2], ends[1::2])


def hull(parts: Iterable[Range]) -> Range:
    every = list(parts)
    some = [x for x in every if not math.isnan(x.lo)] or [EMPTY]
    return Range(min(x.lo for x in some), max(x.hi for x in some), any(x.undefined for x in every))


def _ball(x: Point | Range) -> Ball:
    arb = flint().arb
    if isinstance(x, Range):
        return arb(x.lo) if x.is_thin else arb(x.lo).union(arb(x.hi))
    return arb(flint().fmpq(x.numerator, x.denominator)) if isinstance(x, Fraction) else arb(x)


def _value(function: Function, *point: Point) -> Ball:
    for flint().ctx.prec in _PRECISIONS:
        value = function(*map(_ball, point))
        if value.is_finite() and value.rel_accuracy_bits() >= 58:
            break
    return value


def _doubles(ball: Ball) -> Range:
    if not ball.is_finite():
        return ENTIRE
    low, high, arb = ball.lower(), ball.upper(), flint().arb
    lo, hi = float(low), float(high)
    return Range(
        lo if arb(lo) <= low else math.nextafter(lo, -inf),
        hi if arb(hi) >= high else math.nextafter(hi, inf),
    )


def at(function: Function, *point: Point) -> Range:
    """The doubles around a value, or all reals if Arb cannot find it."""
    return ENTIRE if inf in point or -inf in point else _doubles(_value(function, *point))


def by_balls(function: Function, *box: Range) -> Range:
    """By Arb's arithmetic, which is tight only for narrow boxes, and finite only off the poles.

    It is never exactly zero. At a zero of the beta function or its kin, the rule of the derivative
    multiplies the value by a pole, and an exact zero would win.
    """
    if all(x.is_thin for x in box):
        found = at(function, *(x.lo for x in box))
    else:
        flint().ctx.prec = _PRECISIONS[1]
        found = _doubles(function(*map(_ball, box)))
    if found == Range(0, 0):
        return Range(-math.ulp(0), math.ulp(0))
    return UNKNOWN if found == ENTIRE else found


class Side(NamedTuple):
    """How a monotone function depends on one argument, which lies from `low` to `high`."""

    rises: bool
    low: float = -inf
    high: float = inf
    #: Whether the finite ones of those belong to the domain
    closed: bool = False


def monotone(
    function: Function, *sides: Side, values: tuple[float, float] = (-inf, inf)
) -> Callable[..., Range]:
    """The range of a function that is monotone in each argument, and tends to `values`."""

    def corner(point: list[float]) -> Range:
        pairs = zip(point, sides, strict=True)
        on_edge = any(x in (side.low, side.high) and not side.closed for x, side in pairs)
        return ENTIRE if on_edge else at(function, *point)

    def enclose(*box: Range) -> Range:
        lowest, highest, undefined = [], [], False
        for x, (rises, low, high, closed) in zip(box, sides, strict=True):
            lo, hi, _ = x.within(low, high)
            if lo > hi or (not closed and (hi == low or lo == high)):
                return EMPTY
            undefined |= x.lo < low or x.hi > high
            undefined |= not closed and (-inf < low == lo or hi == high < inf)
            lowest.append(lo if rises else hi)
            highest.append(hi if rises else lo)
        least = corner(lowest)
        most = least if lowest == highest else corner(highest)
        return Range(least.lo, most.hi, undefined).within(*values)

    return enclose


def _sign(ball: Ball) -> int:
    """0 if it is not known."""
    return (ball > 0) - (ball < 0)


def _extremum(function: Function, slope: Function, left: Fraction, right: Fraction) -> Range:
    rate, height = _value(slope, left), _value(function, left)
    for _ in range(_MOST_BISECTIONS):
        reach = 2 * abs(rate) * _ball(right - left)
        if reach < abs(height) * 2.0**-58:
            return _doubles((height - reach).union(height + reach))
        middle = (left + right) / 2
        there = _value(slope, middle)
        if not _sign(there):
            break
        if _sign(there) == _sign(rate):
            left, rate, height = middle, there, _value(function, middle)
        else:
            right = middle
    return ENTIRE


def swept(
    function: Function, slope: Function, points: Iterable[Point], turns: float = inf
) -> Range:
    """The range from the first of `points` to the last, or until it has turned so many times.

    The slope must have at most one zero between two neighbouring points, and from close by on the
    left of that it must not grow on the way there.
    """
    found: list[Range] = []
    signs = ((Fraction(x), _sign(_value(slope, x))) for x in points)
    first = last = next(signs)
    for before, last in itertools.pairwise(itertools.chain([first], signs)):
        if not before[1] or not last[1]:
            return ENTIRE
        if before[1] != last[1]:
            found.append(_extremum(function, slope, before[0], last[0]))
        if len(found) >= turns:
            break
    return hull([*found, at(function, first[0]), at(function, last[0])])


def stations(lo: Point, hi: Point, *inner: Point) -> list[Point]:
    """`lo`, those of the rising `inner` that lie between, and `hi` unless it is infinite."""
    return [lo, *(x for x in inner if lo < x < hi), *([hi] if hi < inf else [])]
