"""The ranges of the gamma and error functions' families, and of Lambert's W. See `arb.py`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from math import inf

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

#: None of these functions turns so close to a pole.
_NEAR_POLE = Fraction(1, 2**30)
#: With a larger shape, Arb can take minutes over an incomplete gamma or beta function.
_LARGEST_SHAPE = 1e6
#: The double just below -1 / e
_BRANCH_POINT = -0.36787944117144233


@dataclasses.dataclass(frozen=True)
class _WithPoles:
    """A function with poles, or zeros, at 0, -1, -2, ...

    It turns at most once between two of them, and right of 0 only between 1 and 2. Its extremes
    rise or fall steadily from each stretch to the next but one, so the outer stretches decide.
    """

    function: Function
    slope: Function
    #: Its limits at the pole n from below and from above
    limits: Callable[[int], tuple[float, float]]
    at_infinity: float
    values: tuple[float, float] = (-inf, inf)

    def _stretch(self, x: Range, n: int) -> Range:
        """Over the part of `x` from `n` to the next pole."""
        lo: Point = max(x.lo, n)
        hi: Point = min(x.hi, n + 1) if n else x.hi
        step = min((Fraction(min(hi, max(lo + 1, 2))) - Fraction(lo)) / 3, _NEAR_POLE) or _NEAR_POLE
        limits = [self.at_infinity] if hi == inf else []
        if lo == n:
            lo, limits = n + step, [*limits, self.limits(n)[1]]
        if n and hi == n + 1:
            hi, limits = n + 1 - step, [*limits, self.limits(n + 1)[0]]
        inside = swept(self.function, self.slope, stations(lo, hi, 1, 2))
        return hull([inside, *(Range(y, y) for y in limits)])

    def __call__(self, x: Range) -> Range:
        has_poles = math.isinf(self.limits(0)[0])
        undefined = has_poles and x.lo <= 0 and (x.lo == -inf or math.ceil(x.lo) <= x.hi)
        if x.is_thin:
            return EMPTY if undefined else at(self.function, x.lo)
        if x.lo == -inf:
            return Range(*self.values, undefined)
        first, last = min(math.floor(x.lo), 0), 0 if x.hi > 0 else math.ceil(x.hi) - 1
        outer = {n for k in range(3) for n in (first + k, last - k) if first <= n <= last}
        lo, hi, _ = hull(self._stretch(x, n) for n in outer).within(*self.values)
        return Range(lo, hi, undefined)


def _log_size_of_gamma(x: Ball) -> Ball:
    return x.lgamma() if x > 0 else (x.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def _hurwitz(k: int, q: Ball) -> Ball:
    """Left of 0, it is the sum over all integers, less those on the other side."""
    zeta = flint().arb(k).zeta
    if q > 0:
        return zeta(q)
    part = q - q.floor()
    return zeta(part) + (-1) ** k * (zeta(1 - part) - zeta(1 - q))


def _polygamma(k: int, x: Ball) -> Ball:
    return (-1) ** (k + 1) * math.factorial(k) * _hurwitz(k + 1, x) if k else x.digamma()


gamma = _WithPoles(
    lambda x: x.gamma(),
    lambda x: x.gamma() * x.digamma(),
    lambda n: (inf, -inf) if n % 2 else (-inf, inf),
    inf,
)
gammaln = _WithPoles(_log_size_of_gamma, lambda x: x.digamma(), lambda n: (inf, inf), inf)
rgamma = _WithPoles(
    lambda x: x.rgamma(), lambda x: -x.rgamma() * x.digamma(), lambda n: (0.0, 0.0), 0.0
)
psi = _WithPoles(
    lambda x: x.digamma(), functools.partial(_polygamma, 1), lambda n: (inf, -inf), inf
)


def loggamma(x: Range) -> Range:
    return gammaln(x.within(0, inf)) if x.hi > 0 else EMPTY


def gammasgn(x: Range) -> Range:
    if x.lo <= 0 and (x.lo == -inf or math.ceil(x.lo) <= x.hi):
        return Range(-1, 1, True)
    sign = -1 if x.lo < 0 and math.floor(x.lo) % 2 else 1
    return Range(sign, sign)


def zeta(k: Range, q: Range) -> Range:
    """Hurwitz's. It falls with a positive q, and each of its terms is monotone in k."""
    if k.is_whole and k.lo > 1:
        n = int(k.lo)
        left = -inf if n % 2 else inf
        return _WithPoles(
            functools.partial(_hurwitz, n),
            lambda q: -n * _hurwitz(n + 1, q),
            lambda _: (left, inf),
            0.0,
            (min(left, 0.0), inf),
        )(q)
    if k.lo <= 1 or q.lo <= 0:
        return UNKNOWN

    def bound(near: float, far: float, q: float) -> Range:
        return at(lambda first, k, q: q**-first + k.zeta(q + 1), near if q < 1 else far, far, q)

    return Range(max(bound(k.lo, k.hi, q.hi).lo, 0.0), bound(k.hi, k.lo, q.lo).hi)


def _at_corners(function: Function, a: Range, b: Range) -> Range:
    return hull(at(function, x, y) for x in {a.lo, a.hi} for y in {b.lo, b.hi})


def psi_step(k: int, a: Range, b: Range) -> Range:
    """Right of the poles it is monotone in each argument, for any value of the other."""

    def step(a: Ball, b: Ball) -> Ball:
        return b if b.is_zero() else _polygamma(k, a + b) - _polygamma(k, a)

    return _at_corners(step, a, b) if a.lo > max(0, -b.lo) else by_balls(step, a, b)


def _beta(a: Ball, b: Ball) -> Ball:
    return a.gamma() * b.gamma() * (a + b).rgamma()


def _of_positive_pair(function: Function, least: float) -> Callable[[Range, Range], Range]:
    falling = monotone(function, Side(False, 0), Side(False, 0), values=(least, inf))
    return lambda a, b: falling(a, b) if min(a.lo, b.lo) >= 0 else by_balls(function, a, b)


beta = _of_positive_pair(_beta, 0.0)
betaln = _of_positive_pair(lambda a, b: abs(_beta(a, b)).log(), -inf)


def _rising(a: Ball, k: Ball) -> Ball:
    return a.rising(k)


def poch(a: Range, k: Range) -> Range:
    """Right of the poles it is monotone in a, and in k it turns where the gamma function does."""
    if a.lo <= max(0, -k.lo) or inf in (a.hi, k.hi):
        return by_balls(_rising, a, k)

    def along(a: float) -> Range:
        points = stations(k.lo, k.hi, 1 - Fraction(a), 2 - Fraction(a))
        start = flint().arb(a)
        return swept(start.rising, lambda k: start.rising(k) * (start + k).digamma(), points)

    return hull(map(along, {a.lo, a.hi}))


def binom(n: Range, k: Range) -> Range:
    """Where its gamma functions have no poles, it is monotone in n, and largest at k = n / 2."""

    def binomial(n: Ball, k: Ball) -> Ball:
        return (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma()

    if min(n.lo, k.lo, n.lo - k.hi) <= -1 or n.hi == inf:
        return by_balls(binomial, n, k)
    pairs = ((x, y) for x in {n.lo, n.hi} for y in stations(k.lo, k.hi, Fraction(x) / 2))
    return hull(at(binomial, *pair) for pair in pairs)


def _root_two() -> Ball:
    return flint().arb(2).sqrt()


def _log_ndtr(x: Ball) -> Ball:
    if x < -1e3:  # out there Arb's erfc needs an exact argument, so we use DLMF 13.6.8
        return ((x * x / 2).hypgeom_u(0.5, 0.5) / x.pi().sqrt() / 2).log() - x * x / 2
    tail = (abs(x) / _root_two()).erfc() / 2
    return tail.log() if x < 0 else (-tail).log1p()


def _ndtri_exp(x: Ball) -> Ball:
    return _root_two() * (-(2 * x.exp()).erfcinv() if x < -1 else (-2 * x.expm1()).erfcinv())


def _gammainc(a: Ball, x: Ball) -> Ball:
    """Arb's lower function is slow, or fails, near the middle of a large shape."""
    return 1 - x.gamma_upper(a, 1) if a > 1e4 and x > a / 4 else x.gamma_lower(a, 1)


def _betainc(a: Ball, b: Ball, x: Ball) -> Ball:
    """Arb converges best in the lower tail."""
    return 1 - (1 - x).beta_lower(b, a, 1) if x > a / (a + b) else x.beta_lower(a, b, 1)


def _incomplete(function: Function, *rises: bool, end: float) -> Callable[..., Range]:
    """A distribution function with positive shape parameters, or its complement."""

    def in_time(*point: Ball) -> Ball:
        return point[0].nan() if any(x > _LARGEST_SHAPE for x in point[:-1]) else function(*point)

    shapes = (Side(direction, 0) for direction in rises[:-1])
    return monotone(in_time, *shapes, Side(rises[-1], 0, end, closed=True), values=(0, 1))


def lambertw(part: str, z: Range, branch: Range, tolerance: Range) -> Range:
    """The "real" or "imag" part of W. Each is monotone between -inf, -1 / e, 0 and inf."""
    if not branch.is_whole:
        return UNKNOWN
    k, real = int(branch.lo), part == "real"

    def limit(size: float, half_turns: int) -> Range:
        return Range(size, size) if real else at(lambda n: n * n.pi(), half_turns)

    def value(x: Ball) -> Ball:
        return getattr(flint().acb(x).lambertw(k), part)

    found = [at(value, x) for x in {z.lo, z.hi} if math.isfinite(x) and (x or not k)]
    limits = [  # whether it is reached, the real part, and the imaginary one over pi
        (z.hi == inf, inf, 2 * k),
        (z.lo == -inf, inf, 2 * k + 1),
        (k and z.lo <= 0 < z.hi, -inf, 2 * k - (1 if k > 0 else -1)),
        (k and z.lo < 0 <= z.hi, -inf, 2 * k + 2 * (k < 0)),
        (k in (0, -1) and z.lo <= _BRANCH_POINT < z.hi, -1.0, 0),
    ]
    found += [limit(size, half_turns) for reached, size, half_turns in limits if reached]
    return hull([*found, EMPTY] if k and z.lo <= 0 <= z.hi else found)


#: By SciPy's names
RANGES: dict[str, Callable[..., Range]] = {
    "gamma": gamma,
    "gammaln": gammaln,
    "loggamma": loggamma,
    "rgamma": rgamma,
    "gammasgn": gammasgn,
    "psi": psi,
    "_zeta": zeta,
    "beta": beta,
    "betaln": betaln,
    "poch": poch,
    "binom": binom,
    "gammainc": _incomplete(_gammainc, False, True, end=inf),
    "gammaincc": _incomplete(lambda a, x: x.gamma_upper(a, 1), True, False, end=inf),
    "betainc": _incomplete(_betainc, False, True, True, end=1),
    "betaincc": _incomplete(lambda a, b, x: _betainc(b, a, 1 - x), True, False, False, end=1),
    "erfinv": monotone(lambda x: x.erfinv(), Side(True, -1, 1)),
    "erfcinv": monotone(lambda x: x.erfcinv(), Side(False, 0, 2)),
    "ndtri": monotone(lambda p: -_root_two() * (2 * p).erfcinv(), Side(True, 0, 1)),
    "ndtri_exp": monotone(_ndtri_exp, Side(True, high=0)),
    "log_ndtr": monotone(_log_ndtr, Side(True), values=(-inf, 0)),
    "erfcx": monotone(lambda x: (x * x).exp() * x.erfc(), Side(False), values=(0, inf)),
    "erfi": monotone(lambda x: x.erfi(), Side(True)),
}
