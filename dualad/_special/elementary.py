"""The special functions that are elementary ones with care taken at their edges."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from dualad._core.values import Number, Traced
from dualad._numpy.composing import constant
from dualad._rules.chain import Maths
from dualad._rules.elementwise import by_scipy, m
from dualad._rules.sinc import quotient
from dualad._special.declaring import composed, s, special, stands_for_floats


def _relative_entropy(m: Maths, x: Number, y: Number) -> Number:
    return m.where(m.logical_or(x < 0, y < 0), inf, m.x_log_ratio(x, y))


def _x_log_y(m: Maths, x: Number, y: Number) -> Number:
    """Only a trace knows one variable when it sees it: one interval may stand for two."""
    if isinstance(x, Traced) and x._is_same_number(y):
        return m.x_log_ratio(x, 1.0)
    return m.strong_multiply(x, m.log(y))


def _boxcox(x: Number, logarithm: Callable[[Number], Number], shift: int, power: Number) -> Number:
    """((x + shift) ** power - 1) / power: by `exprel`, except where the logarithm is infinite."""
    edge, positive = constant(x) == -shift, constant(power) > 0
    if stands_for_floats(x) and stands_for_floats(power):  # there the slope would cancel, too
        with np.errstate(all="ignore"):
            edge = edge | (positive & (constant(power) * logarithm(constant(x)) < -5))
    log = logarithm(m.where(edge, 1.0, x))
    base, exponent = m.where(edge, x + shift, 1.0), m.where(positive, power, 1.0)
    limit = m.where(positive, (m.power(base, exponent) - 1) / exponent, -inf)
    return m.where(edge, limit, log * s.exprel(power * log))


def log1p_over(x: Number) -> Number:
    """log(1 + x) / x, which is smooth at 0."""
    return 1 / s.exprel(m.log1p(x))


def _powm1(x: Number, y: Number) -> Number:
    positive = constant(x) > 0
    inside = m.expm1(y * m.log(m.where(positive, x, 1.0)))
    return m.where(positive, inside, m.power(m.where(positive, 1.0, x), y) - 1)


def _huber(d: Number, r: Number) -> Number:
    return m.where(constant(d) < 0, inf, m.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2)))


def _pseudo_huber(d: Number, r: Number) -> Number:
    return m.where(constant(d) < 0, inf, r * (d * m.ratio(r, d + m.hypot(d, r))))


special("logit", lambda m, x, y: m.log_slope(x * (1 - x)), formula=lambda m, x: m.log(x / (1 - x)))
special("log_expit", lambda m, x, y: m.expit(-x), formula=lambda m, x: -m.logaddexp(0.0, -x))
special("exp10", lambda m, x, y: y * m.log(m.exact(10)), formula=lambda m, x: m.power(10.0, x))
special("cosm1", lambda m, x, y: -m.sin(x), formula=lambda m, x: -2 * m.square(m.sin(x / 2)))
special(
    "xlogy",
    lambda m, a, b, y: m.log(b),
    lambda m, a, b, y: m.strong_multiply(a, m.log_slope(b)),
    formula=_x_log_y,
    analytic=True,
)
special(
    "xlog1py",
    lambda m, a, b, y: m.log1p(b),
    lambda m, a, b, y: m.strong_multiply(a, m.log_slope(1 + b)),
    formula=lambda m, a, b: m.strong_multiply(a, m.log1p(b)),
    analytic=True,
)
special(
    "entr",
    lambda m, x, y: -1 - m.log(x),
    formula=lambda m, x: m.where(x < 0, -inf, -m.x_log_ratio(x, 1.0)),
)
special(
    "rel_entr",
    lambda m, a, b, y: m.log(a / b) + 1,
    lambda m, a, b, y: -m.strong_multiply(a, m.log_slope(b)),
    formula=_relative_entropy,
)
special(
    "kl_div",
    lambda m, a, b, y: m.log(a / b),
    lambda m, a, b, y: m.where(a == 0, 1.0, (b - a) / b),
    formula=lambda m, a, b: _relative_entropy(m, a, b) - a + b,
)
for _name, _slope in {
    "sin": lambda m, x, y: m.deg2rad(s.cosdg(x)),
    "cos": lambda m, x, y: -m.deg2rad(s.sindg(x)),
    "tan": lambda m, x, y: m.deg2rad(1 + y * y),
}.items():
    special(
        f"{_name}dg",
        _slope,
        evaluate=by_scipy(f"{_name}dg"),
        formula=lambda m, x, name=_name: getattr(m, name)(m.deg2rad(x)),
    )
composed("exprel", quotient("exponential", 0))
composed("boxcox", lambda x, power: _boxcox(x, m.log, 0, power))
composed("boxcox1p", lambda x, power: _boxcox(x, m.log1p, 1, power))
composed("inv_boxcox", lambda y, power: m.exp(y * log1p_over(power * y)))
composed("inv_boxcox1p", lambda y, power: m.expm1(y * log1p_over(power * y)))
composed("powm1", _powm1)
composed(
    "_log1mexp", lambda x: m.where(constant(x) < -1, m.log1p(-1 * m.exp(x)), m.log(-1 * m.expm1(x)))
)
composed("huber", _huber)
composed("pseudo_huber", _pseudo_huber)
