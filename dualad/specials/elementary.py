"""The special functions that are elementary ones with care taken at their edges."""

from __future__ import annotations

from math import inf

from dualad.core.values import Number
from dualad.rules.chain import Maths
from dualad.rules.elementwise import m
from dualad.rules.sinc import quotient
from dualad.specials.declaring import composed, s, special


def _relative_entropy(m: Maths, x: Number, y: Number) -> Number:
    return m.where(m.logical_or(x < 0, y < 0), inf, m.chain(x, m.log(x / y)))


special("logit", lambda m, x, y: m.log_slope(x * (1 - x)), formula=lambda m, x: m.log(x / (1 - x)))
special("log_expit", lambda m, x, y: m.expit(-x), formula=lambda m, x: -m.logaddexp(0.0, -x))
special("exp10", lambda m, x, y: y * m.log(m.exact(10)), formula=lambda m, x: m.power(10.0, x))
special("cosm1", lambda m, x, y: -m.sin(x), formula=lambda m, x: -2 * m.square(m.sin(x / 2)))
special(
    "xlogy",
    lambda m, a, b, y: m.log(b),
    lambda m, a, b, y: m.chain(a, m.log_slope(b)),
    formula=lambda m, a, b: m.chain(a, m.log(b)),
    analytic=True,
)
special(
    "xlog1py",
    lambda m, a, b, y: m.log1p(b),
    lambda m, a, b, y: m.chain(a, m.log_slope(1 + b)),
    formula=lambda m, a, b: m.chain(a, m.log1p(b)),
    analytic=True,
)
special(
    "entr",
    lambda m, x, y: -1 - m.log(x),
    formula=lambda m, x: m.where(x < 0, -inf, -m.chain(x, m.log(x))),
)
special(
    "rel_entr",
    lambda m, a, b, y: m.log(a / b) + 1,
    lambda m, a, b, y: -m.chain(a, m.log_slope(b)),
    formula=_relative_entropy,
)
special(
    "kl_div",
    lambda m, a, b, y: m.log(a / b),
    lambda m, a, b, y: m.where(a == 0, 1.0, (b - a) / b),
    formula=lambda m, a, b: _relative_entropy(m, a, b) - a + b,
)
composed("exprel", quotient("exponential", 0))
composed("boxcox", lambda x, power: m.log(x) * s.exprel(power * m.log(x)))
composed("boxcox1p", lambda x, power: m.log1p(x) * s.exprel(power * m.log1p(x)))
composed("huber", lambda d, r: m.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2)))
composed("pseudo_huber", lambda d, r: r * (r * d / (d + m.hypot(d, r))))
