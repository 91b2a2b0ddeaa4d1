"""How kernels compute the gamma and error families, from OpenCL's `tgamma`, `lgamma` and `erfc`.

The series are Stirling's and its derivatives' (DLMF 5.11), at arguments from `_FAR` on.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from dualad._core.values import Number
from dualad._rules.chain import Maths
from dualad._special.declaring import s
from dualad._special.gamma import polygamma, psi_step

_FAR = 10
#: B2, B4, ...
_BERNOULLI = [
    float(Fraction(b))
    for b in "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798".split()
]
_PSI_TERMS = [-b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]


def _series(u: Number, coefficients: list[float]) -> Number:
    """c1 u + c2 u^2 + ..."""
    total = coefficients[-1] * u
    for coefficient in reversed(coefficients[:-1]):
        total = (total + coefficient) * u
    return total


def _stirling_tail(x: Number) -> Number:
    return x * _series(
        1 / (x * x), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    )


def _is_pole(m: Maths, x: Number) -> Number:
    return m.logical_and(x <= 0, x == m.rint(x))


def _psi(m: Maths, x: Number) -> Number:
    right = m.where(x < 0, 1 - x, x)
    far = right + _FAR
    total = (
        m.log(far)
        - 0.5 / far
        + _series(1 / (far * far), _PSI_TERMS)
        - sum(1 / (right + n) for n in range(_FAR))
    )
    angle = math.pi * (x - m.rint(x))
    reflected = m.where(angle == 0, math.nan, total - math.pi * m.cos(angle) / m.sin(angle))
    return m.where(x < 0, reflected, total)


def _hurwitz(m: Maths, k: Number, q: Number) -> Number:
    far, total = q + _FAR, 0.0
    for j, b in reversed(list(enumerate(_BERNOULLI, 1))):
        rising = (k + 2 * j - 3) * (k + 2 * j - 2) / far if j > 1 else k
        total = (total + b / math.factorial(2 * j)) * rising / far
    near = functools.reduce(m.add, (m.power(q + n, m.negative(k)) for n in range(_FAR)))
    return near + m.power(far, m.negative(k)) * (far / (k - 1) + 0.5 + total)


def _zeta(m: Maths, k: Number, q: Number) -> Number:
    """Left of 0, a whole `k` sums over all integers, less those on the other side."""
    part, sign = q - m.floor(q), m.power(-1.0, k)
    direct = _hurwitz(m, k, m.where(q < 0, 1 - q, q))
    left = _hurwitz(m, k, part) + sign * (_hurwitz(m, k, 1 + m.floor(q) - q) - direct)
    return m.where(k > 1, m.where(q < 0, left, direct), m.where(k == 1, math.inf, math.nan))


def _psi_step(k: int, m: Maths, a: Number, b: Number) -> Number:
    if k:
        return polygamma(k, a + b) - polygamma(k, a)
    far = a + _FAR
    u, v = 1 / far, 1 / (far + b)
    at_u = quotient = 0.0  # Horner's scheme for the tail at u, and for its divided difference
    for coefficient in [*reversed(_PSI_TERMS), 0.0]:
        quotient, at_u = quotient * (v * v) + at_u, at_u * (u * u) + coefficient
    total = m.log1p(b / far) + b * u * v * (0.5 - (u + v) * quotient)
    total = total + sum(b / (a + n) / (a + b + n) for n in range(_FAR))
    return m.where(m.logical_and(a > 0, a + b > 0), total, s.psi(a + b) - s.psi(a))


def _betaln(m: Maths, a: Number, b: Number) -> Number:
    large, small = m.maximum(a, b), m.minimum(a, b)
    both = large + small
    gap = small - small * m.log(both) - (large - 0.5) * m.log1p(small / large)
    gap = gap + (_stirling_tail(large) - _stirling_tail(both))
    far = m.logical_and(large > _FAR, both > _FAR)
    return s.gammaln(small) + m.where(far, gap, s.gammaln(large) - s.gammaln(both))


def _erfcx(m: Maths, x: Number) -> Number:
    near = m.minimum(x, 8.0)
    head = m.rint(near * 64) / 64  # whose square is exact
    direct = m.exp(head * head) * m.exp((near - head) * (near + head)) * m.erfc(near)
    terms = [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 25)]
    return m.where(x > 8, (1 + _series(-0.5 / (x * x), terms)) / (x * math.sqrt(math.pi)), direct)


def _log_ndtr(m: Maths, x: Number) -> Number:
    left = m.log(s.erfcx(x * -math.sqrt(0.5)) / 2) - x * x / 2
    return m.where(x < -1, left, m.log1p(m.negative(m.ndtr(m.negative(x)))))


def _quantile(m: Maths, offset: Number, tail: Number) -> Number:
    """ndtri(1/2 + offset), where `tail` is 1/2 - |offset|. Newton's method from A&S 26.2.22."""
    logarithm = m.log(tail)
    t = m.sqrt(-2 * logarithm)
    x = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    x = m.where(tail > 0.49, m.absolute(offset) * math.sqrt(2 * math.pi), x)
    for _ in range(3):
        scaled = s.erfcx(x * math.sqrt(0.5))
        outer = (m.log(scaled / 2) - x * x / 2 - logarithm) * scaled / 2
        inner = (m.absolute(offset) - m.erf(x * math.sqrt(0.5)) / 2) * m.exp(x * x / 2)
        x = x + m.where(tail > 0.2, inner, outer) * math.sqrt(2 * math.pi)
    return m.copysign(m.where(tail == 0, math.inf, x), offset)


s.gamma.in_kernels, s.gammaln.in_kernels = "tgamma", "lgamma"
for _name, _formula in {
    "loggamma": lambda m, x: m.where(x < 0, math.nan, s.gammaln(x)),
    "rgamma": lambda m, x: m.where(_is_pole(m, x), 0.0, 1 / s.gamma(x)),
    "gammasgn": lambda m, x: m.where(
        x < 0,
        m.where(_is_pole(m, x), math.nan, 1 - 2 * m.remainder(m.floor(x), 2.0)),
        m.copysign(1.0, x),
    ),
    "psi": _psi,
    "_zeta": _zeta,
    "betaln": _betaln,
    "beta": lambda m, a, b: (
        s.gammasgn(a) * s.gammasgn(b) * s.gammasgn(a + b) * m.exp(s.betaln(a, b))
    ),
    "erfcx": _erfcx,
    "log_ndtr": _log_ndtr,
    "ndtri": lambda m, p: _quantile(m, p - 0.5, m.minimum(p, 1 - p)),
    "erfinv": lambda m, y: _quantile(m, y / 2, (1 - m.absolute(y)) / 2) * math.sqrt(0.5),
    "erfcinv": lambda m, y: _quantile(m, (1 - y) / 2, m.minimum(y, 2 - y) / 2) * math.sqrt(0.5),
}.items():
    getattr(s, _name).in_kernels = _formula
for _order in range(4):
    psi_step(_order).in_kernels = functools.partial(_psi_step, _order)
