"""The incomplete gamma and beta functions, their inverses, and the distributions made of them.

SciPy gives the values. Their derivatives in the shape parameters are those of the usual series and
continued fractions (DLMF 8.7.1, 8.9.2 and 8.17.22), which our own forward mode runs through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._core.values import Number, unwrap
from dualad._numpy.composing import constant
from dualad._rules.chain import Maths
from dualad._rules.elementwise import m
from dualad._special.declaring import (
    Orders,
    Shapes,
    composed,
    differentiated,
    s,
    special,
    stands_for_floats,
)

_DEEPEST = 1 << 20


def power_times_exp(x: Number, power: Number, exponent: Number) -> Number:
    """x ** power * exp(exponent), without overflow, and with the right slopes at x = 0."""
    edge = constant(x) == 0
    inside = m.exp(power * m.log(m.where(edge, 1.0, x)) + exponent)
    return m.where(edge, m.closed_power(m.where(edge, x, 1.0), power) * m.exp(exponent), inside)


def gamma_density(a: Number, x: Number) -> Number:
    endless = m.isinf(x)
    x = m.where(endless, 1.0, x)
    return m.where(endless, 0.0, power_times_exp(x, a - 1, m.negative(x + s.gammaln(a))))


def beta_density(a: Number, b: Number, x: Number) -> Number:
    low = constant(x) < 0.5  # put first the factor that can vanish
    near, p, q = m.where(low, x, 1 - x), m.where(low, a, b), m.where(low, b, a)
    return power_times_exp(near, p - 1, (q - 1) * m.log1p(m.negative(near)) - s.betaln(a, b))


def student_log_density(df: Number, t: Number) -> Number:
    endless = m.isinf(df)  # the limit is the normal density
    df = m.where(endless, 1.0, df)
    usual = -(df + 1) / 2 * m.log1p(t * t / df) - s.betaln(df / 2, 0.5) - m.log(df) / 2
    return m.where(endless, -(t * t + m.log(2 * Maths(unwrap(t)).pi)) / 2, usual)


# The logarithms of the tails
def _log_gamma_low(depth: int, a: Any, x: Any) -> Any:
    total = 1.0
    for n in range(depth, 0, -1):
        total = 1 + total * x / (a + n)
    return a * np.log(x) - x - s.gammaln(a + 1) + np.log(total)


def _log_gamma_high(depth: int, a: Any, x: Any) -> Any:
    tail, gap = 0.0, x - a
    for n in range(depth, 0, -1):
        tail = n * (a - n) / (gap + (2 * n + 1) + tail)
    return a * np.log(x) - x - s.gammaln(a) - np.log(gap + 1 + tail)


def _log_beta_fraction(depth: int, a: Any, b: Any, x: Any, rest: Any) -> Any:
    """`rest` is 1 - x, which the caller may know better."""
    tail, both = 1.0, a + b
    for n in range(depth // 2, -1, -1):
        step = a + 2 * n
        tail = 1 - (a + n) * (both + n) * x / (step * (step + 1) * tail)
        if n:
            tail = 1 + n * (b - n) * x / (step * (step - 1) * tail)
    small = constant(x) < 0.5
    logs = np.where(small, a * np.log(x) + b * np.log1p(-x), a * np.log1p(-rest) + b * np.log(rest))
    return logs - s.betaln(a, b) - np.log(a * tail)


def _log_beta_low(depth: int, a: Any, b: Any, x: Any) -> Any:
    return _log_beta_fraction(depth, a, b, x, 1 - x)


def _log_beta_high(depth: int, a: Any, b: Any, x: Any) -> Any:
    return _log_beta_fraction(depth, b, a, 1 - x, x)


def _log_student_tails(depth: int, df: Any, t: Any) -> Any:
    whole = df + t * t
    return _log_beta_fraction(depth, df / 2, 0.5, df / whole, t * t / whole)


# The distribution functions, each up to a constant
def _tail(sign: int, logarithm: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: sign * np.exp(logarithm(*args))


def _student_tail(depth: int, df: Any, t: Any) -> Any:
    return -np.sign(t) / 2 * np.exp(_log_student_tails(depth, df, t))


def _student_middle(depth: int, df: Any, t: Any) -> Any:
    whole = df + t * t
    return (
        np.sign(t) / 2 * np.exp(_log_beta_fraction(depth, 0.5, df / 2, t * t / whole, df / whole))
    )


def _converged(
    orders: Orders, args: Any, flat: Any, *regions: tuple[Any, Callable[..., Any]]
) -> Any:
    """The derivative of each region's expansion, taken deeper until it no longer changes.

    An expansion may be off by a constant. It is 0 where `flat`, and NaN outside all regions.
    """
    valid = np.all(np.array(args[:-1]) > 0, axis=0)
    result = np.where(valid & flat, 0.0, np.nan)
    for region, expansion in regions:
        waiting, depth = np.flatnonzero(region & valid & ~flat), 16
        while waiting.size and depth <= _DEEPEST:
            found = differentiated(functools.partial(expansion, depth), orders)(
                *(x[waiting] if waiting.size > 1 else x[waiting[0]] for x in args)
            )
            settled = (np.abs(found - result[waiting]) <= 1e-12 * np.abs(found)) | ~np.isfinite(
                found
            )
            result[waiting], waiting, depth = found, waiting[~settled], 2 * depth
        result[waiting] = np.nan
    return result


def _of_gamma(orders: Orders, a: Any, x: Any) -> Any:
    low = (x > 0) & (x < a + 1), _tail(1, _log_gamma_low)
    high = x >= a + 1, _tail(-1, _log_gamma_high)
    return _converged(orders, (a, x), (x == 0) | (x == np.inf), low, high)


def _of_beta(orders: Orders, a: Any, b: Any, x: Any) -> Any:
    middle = (a + 1) / (a + b + 2)
    low = (x > 0) & (x < middle), _tail(1, _log_beta_low)
    high = (x >= middle) & (x < 1), _tail(-1, _log_beta_high)
    return _converged(orders, (a, b, x), (x == 0) | (x == 1), low, high)


def _of_student(orders: Orders, df: Any, t: Any) -> Any:
    edge = 3 * df / (df + 2)
    regions = (t * t > edge, _student_tail), (t * t <= edge, _student_middle)
    return _converged(orders, (df, t), (t * t == 0) | np.isinf(t), *regions)


def _far_tail(name: str, count: int, logarithm: Callable[..., Any]) -> Callable[..., Number]:
    def evaluate(orders: Orders, *args: Any) -> Any:
        everywhere = np.ones(len(args[0]), bool)
        return _converged(orders, args, ~everywhere, (everywhere, logarithm))

    return Shapes(name, count, None, evaluate).rule((0,) * count)


#: The logarithms of tails, up to a constant. They hold far from the middle, and never underflow.
LOG_GAMMA_TAILS = (
    _far_tail("gammainc", 2, _log_gamma_low),
    _far_tail("gammaincc", 2, _log_gamma_high),
)
LOG_BETA_TAILS = _far_tail("betainc", 3, _log_beta_low), _far_tail("betaincc", 3, _log_beta_high)
LOG_STUDENT_TAIL = _far_tail("stdtr", 2, _log_student_tails)


def _student_in_mpmath(mp: Any, df: Any, t: Any) -> Any:
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return tail if t < 0 else 1 - tail


def _negated(partials: list[Any]) -> list[Any]:
    def of(partial: Any, *args: Any) -> Number:
        return m.negative(partial(*args))

    return [functools.partial(of, partial) for partial in partials]


def _inverted(partials: list[Any]) -> list[Any]:
    """The partials of the inverse in the last argument, by the implicit function theorem."""

    def of(i: int | None, m: Maths, *args: Number) -> Number:
        *shapes, probability, x = args
        point = *shapes, x, probability
        inverse = 1 / partials[-1](m, *point)
        return (
            inverse if i is None else m.negative(m.strong_multiply(partials[i](m, *point), inverse))
        )

    return [functools.partial(of, i) for i in (*range(len(partials) - 1), None)]


_GAMMA = Shapes("gammainc", 1, gamma_density, _of_gamma).partials()
special("gammainc", *_GAMMA, mp=lambda mp, a, x: mp.gammainc(a, 0, x, regularized=True))
special("gammaincc", *_negated(_GAMMA), mp=lambda mp, a, x: mp.gammainc(a, x, regularized=True))
special("gammaincinv", *_inverted(_GAMMA))
special("gammainccinv", *_inverted(_negated(_GAMMA)))

_BETA = Shapes("betainc", 2, beta_density, _of_beta).partials()
special("betainc", *_BETA, mp=lambda mp, a, b, x: mp.betainc(a, b, 0, x, regularized=True))
special("betaincc", *_negated(_BETA), mp=lambda mp, a, b, x: mp.betainc(b, a, 0, 1 - x, True))
special("betaincinv", *_inverted(_BETA))
special("betainccinv", *_inverted(_negated(_BETA)))

_STUDENT = Shapes(
    "stdtr", 1, lambda df, t: m.exp(student_log_density(df, t)), _of_student
).partials()
special("stdtr", *_STUDENT, mp=_student_in_mpmath)
special("stdtrit", *_inverted(_STUDENT))

composed("chdtr", lambda df, x: s.gammainc(df / 2, x / 2))
composed("chdtrc", lambda df, x: s.gammaincc(df / 2, x / 2))
composed("chdtri", lambda df, p: 2 * s.gammainccinv(df / 2, p))


def _unless(invalid: Number, x: Number) -> Number:
    """`x`, but NaN with a NaN slope where SciPy refuses the arguments."""
    own = Maths(unwrap(x))
    return x * m.where(invalid, own.exact(np.nan), own.exact(1))


def _gamma_scaled(rate: Number, x: Number) -> Number:
    return rate * _unless(x < 0, x)


def _count(k: Number) -> Number:
    return _unless(k < 0, m.floor(k) + 1)


def _fisher(upper: bool, a: Number, b: Number, x: Number) -> Number:
    """A tail of the F distribution. Floats take the form whose argument is not near 1."""
    scaled = a * _unless((a <= 0) | (b <= 0) | (x < 0), x)
    low, high = (a / 2, b / 2, scaled / (scaled + b)), (b / 2, a / 2, b / (scaled + b))
    own, mirrored = (high, low) if upper else (low, high)
    if not stands_for_floats(scaled):
        return s.betainc(*own)
    return m.where(constant(own[-1]) > 0.99, s.betaincc(*mirrored), s.betainc(*own))


composed("gdtr", lambda rate, a, x: s.gammainc(a, _gamma_scaled(rate, x)))
composed("gdtrc", lambda rate, a, x: s.gammaincc(a, _gamma_scaled(rate, x)))
composed("pdtr", lambda k, mean: s.gammaincc(_count(k), mean))
composed("pdtrc", lambda k, mean: s.gammainc(_count(k), mean))
composed("fdtr", functools.partial(_fisher, False))
composed("fdtrc", functools.partial(_fisher, True))


def _fisher_quantile(a: Number, b: Number, p: Number) -> Number:
    return b * s.betaincinv(a / 2, b / 2, p) / (a * s.betainccinv(b / 2, a / 2, p))


def _binomial(tail: Any, whole: float, k: Number, n: Number, p: Number) -> Number:
    is_all = m.floor(k) == m.floor(n)
    return m.where(is_all, whole, tail(_count(k), m.where(is_all, 1.0, m.floor(n) - m.floor(k)), p))


composed("fdtri", _fisher_quantile)
composed("bdtr", functools.partial(_binomial, s.betaincc, 1.0))
composed("bdtrc", functools.partial(_binomial, s.betainc, 0.0))
composed("nbdtr", lambda k, n, p: s.betainc(m.floor(n), _count(k), p))
composed("nbdtrc", lambda k, n, p: s.betaincc(m.floor(n), _count(k), p))
