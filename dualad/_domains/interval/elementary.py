"""The elementary functions on bare ends: a library's value at the ends, widened by its error.

`opencl_kernels/interval_functions.cl` is the twin of this file, and docs/intervals.md gives the
reason for each bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval import rounding
from dualad._domains.interval.arithmetic import JUMPS, OPERATIONS, Ends, absolute, operation
from dualad._domains.interval.rounding import Bounds, Floats, widen

#: NumPy's routines are held to 4 ulp; we allow twice that.
ULPS = 8
#: The doubles just above pi and pi / 2
PI, HALF_PI = math.nextafter(math.pi, 4), math.nextafter(math.pi / 2, 4)
INF = math.inf


def _from_math(function: Callable[[float], float]) -> Callable[[Floats], Floats]:
    """The C library's error functions: SciPy's erfc is hundreds of ulp off in its tail."""
    each = np.frompyfunc(function, 1, 1)
    return lambda x: np.asarray(each(x), float)


_erfc = _from_math(math.erfc)


def _ndtr(x: Floats) -> Floats:
    """erfc(t) / 2 at t = -x / sqrt(2), with the rounding of t made good to first order."""
    x = np.clip(x, -40, 40)
    t, error = rounding.two_product(-x, float.fromhex("0x1.6a09e667f3bcdp-1"))
    error = error + x * float.fromhex("0x1.bdd3413b26456p-55")
    rate = np.where(t > 0, t + np.sqrt(t * t + 1.6), 0.0)  # close to -erfc'(t) / erfc(t)
    value = _erfc(t)
    return (value - value * (error * rate)) / 2


def _expit(x: Floats) -> Floats:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


class Monotone(NamedTuple):
    """A monotone function. It passes exactly through `anchor`, which pins signs and zeros."""

    function: Callable[[Floats], Floats]
    anchor: tuple[float, float] = (0, 0)
    domain: tuple[float, float] = (-INF, INF)
    values: tuple[float, float] = (-INF, INF)
    has_poles: bool = False  # the finite ends of the domain do not belong to it
    falling: bool = False
    ulps: int = ULPS

    def __call__(self, x: Ends) -> Ends:
        (low, high), (x0, y0) = self.domain, self.anchor
        left, right = np.maximum(x.lo, low), np.minimum(x.hi, high)
        outside, undefined = left > right, (x.lo < low) | (x.hi > high)
        if self.has_poles:
            outside = (right <= low) | (left >= high)
            undefined = (x.lo <= low) | ((x.hi >= high) & (high < INF))
        at_least, at_most = left >= x0, right <= x0
        if self.falling:
            left, right, at_least, at_most = right, left, at_most, at_least
        lo, hi = widen(self.function(left), self.ulps)[0], widen(self.function(right), self.ulps)[1]
        lo = np.maximum(lo, np.where(at_least, y0, self.values[0]))
        hi = np.minimum(hi, np.where(at_most, y0, self.values[1]))
        return Ends(np.where(outside, np.nan, lo), hi, undefined)


_POSITIVE, _UNIT = (0, INF), (-1, 1)
MONOTONE: dict[str, Any] = {
    "cbrt": Monotone(np.cbrt),
    "exp": Monotone(np.exp, (0, 1), values=_POSITIVE),
    "exp2": Monotone(np.exp2, (0, 1), values=_POSITIVE),
    "expm1": Monotone(np.expm1, values=(-1, INF)),
    "log": Monotone(np.log, (1, 0), _POSITIVE, has_poles=True),
    "log2": Monotone(np.log2, (1, 0), _POSITIVE, has_poles=True),
    "log10": Monotone(np.log10, (1, 0), _POSITIVE, has_poles=True),
    "log1p": Monotone(np.log1p, domain=(-1, INF), has_poles=True),
    "arcsin": Monotone(np.arcsin, domain=_UNIT, values=(-HALF_PI, HALF_PI)),
    "arccos": Monotone(np.arccos, (1, 0), _UNIT, (0, PI), falling=True),
    "arctan": Monotone(np.arctan, values=(-HALF_PI, HALF_PI)),
    "sinh": Monotone(np.sinh),
    "tanh": Monotone(np.tanh, values=_UNIT),
    "arcsinh": Monotone(np.arcsinh),
    "arccosh": Monotone(np.arccosh, (1, 0), (1, INF), _POSITIVE),
    "arctanh": Monotone(np.arctanh, domain=_UNIT, has_poles=True),
    "erf": Monotone(_from_math(math.erf), values=_UNIT),
    "erfc": Monotone(_erfc, (0, 1), values=(0, 2), falling=True, ulps=10),
    "ndtr": Monotone(_ndtr, (0, 0.5), values=(0, 1), ulps=14),
    "expit": Monotone(_expit, (0, 0.5), values=(0, 1), ulps=14),
}
OPERATIONS.update(MONOTONE)
OPERATIONS["cosh"] = lambda x: Monotone(np.cosh, (0, 1))(absolute(x))


@operation
def hypot(a: Ends, b: Ends) -> Ends:
    a, b = absolute(a), absolute(b)
    lo, hi = widen(np.hypot(a.lo, b.lo), ULPS)[0], widen(np.hypot(a.hi, b.hi), ULPS)[1]
    longer, both = np.maximum(a.lo, b.lo), rounding.add_up(a.hi, b.hi)
    return Ends(np.maximum(lo, longer), np.minimum(hi, both))


def _sine_and_cosine(x: Floats) -> Bounds:
    """Both to a few ulp. Near the zeros, libm reduces huge arguments too coarsely for that."""
    sine, cosine = np.array(np.sin(x)), np.array(np.cos(x))
    hard = (abs(x) > 1e8) & (np.minimum(abs(sine), abs(cosine)) < 2.0**-20)
    if np.any(hard):
        from mpmath import libmp  # it takes its precision as an argument

        for index in map(tuple, np.argwhere(hard)):
            exact = libmp.mpf_cos_sin(libmp.from_float(float(np.asarray(x)[index])), 80)
            cosine[index], sine[index] = map(libmp.to_float, exact)
    return sine, cosine


class _Arc(NamedTuple):
    """An interval on the circle. Its ends' quadrants come from the signs of sin and cos."""

    sines: Bounds
    cosines: Bounds
    first: Any  # the quadrant of the lower end
    crossings: Any  # how many boundaries between quadrants it passes; 4 for "all"

    @staticmethod
    def of(x: Ends) -> _Arc:
        (s0, c0), (s1, c1) = _sine_and_cosine(x.lo), _sine_and_cosine(x.hi)
        first, last = (2 * (s < 0) + ((s < 0) != (c < 0)) for s, c in ((s0, c0), (s1, c1)))
        crossings = (last - first) % 4
        # Without a whole turn the width is below (crossings + 1) pi / 2; with one, above + 3.
        turns = ~(x.hi - x.lo <= (crossings + 2) * HALF_PI)
        return _Arc((s0, s1), (c0, c1), first, np.where(turns, 4, crossings))

    def passes(self, quarter: int) -> Any:
        """Whether it runs into the quadrant that starts at `quarter * pi / 2`."""
        return (quarter - self.first - 1) % 4 < self.crossings


def _signed(value: Floats, ulps: int = ULPS) -> Bounds:
    """`widen` for a value whose sign is right, and which is zero only if it is exact."""
    lo, hi = widen(value, ulps)
    return np.where(value >= 0, np.maximum(lo, 0), lo), np.where(value <= 0, np.minimum(hi, 0), hi)


def _wave(arc: _Arc, values: Bounds, crest: int) -> Ends:
    lo, hi = _signed(np.minimum(*values))[0], _signed(np.maximum(*values))[1]
    return Ends(
        np.where(arc.passes(crest + 2), -1.0, np.maximum(lo, -1.0)),
        np.where(arc.passes(crest), 1.0, np.minimum(hi, 1.0)),
    )


@operation
def sin(x: Ends) -> Ends:
    arc = _Arc.of(x)
    return _wave(arc, arc.sines, crest=1)


@operation
def cos(x: Ends) -> Ends:
    arc = _Arc.of(x)
    lo, hi, _ = _wave(arc, arc.cosines, crest=0)
    return Ends(np.where(x.is_zero, 1.0, lo), hi)


@operation
def tan(x: Ends) -> Ends:
    arc = _Arc.of(x)
    pole = arc.passes(1) | arc.passes(3)
    lo, hi = (
        _signed(np.where(abs(end) > 1e8, arc.sines[i] / arc.cosines[i], np.tan(end)), 2 * ULPS)[i]
        for i, end in enumerate((x.lo, x.hi))
    )
    return Ends(np.where(pole, -INF, lo), np.where(pole, INF, hi), pole)


@operation
def arctan2(y: Ends, x: Ends) -> Ends:
    """Off the cut along the negative x-axis, a box's extreme angles are at its corners."""

    def corner(b: Floats, a: Floats) -> Bounds:
        lo, hi = widen(np.where((a == 0) & (b == 0), np.nan, np.arctan2(b + 0.0, a)), ULPS)
        not_above = (b < 0) | ((b == 0) & (a > 0))
        return np.maximum(lo, np.where(b >= 0, 0, -PI)), np.minimum(hi, np.where(not_above, 0, PI))

    lo, hi = rounding.hull([corner(b, a) for b in y[:2] for a in x[:2]])
    cut = (x.lo < 0) & (y.lo < 0) & (y.hi >= 0)
    decoration = JUMPS * cut | (x.holds(0) & y.holds(0))
    return Ends(np.where(cut, -PI, lo), np.where(cut, PI, hi), decoration)
