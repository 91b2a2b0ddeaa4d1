"""The gamma function's family and the beta function's."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dualad._core.values import Number
from dualad._rules.chain import ExtraElementwise, Maths, Trait
from dualad._rules.elementwise import by_scipy
from dualad._special.declaring import Shapes, composed, s, special


def polygamma(k: int, x: Number) -> Number:
    return s.psi(x) if k == 0 else (-1) ** (k + 1) * math.factorial(k) * s._zeta(k + 1.0, x)


def _psi_step(k: int, a: Number, b: Number) -> Number:
    """By Taylor's series where `b` is small beside `a`, and the difference would cancel."""
    with np.errstate(all="ignore"):
        small = np.abs(b) < np.multiply(0.01, a)
        result = polygamma(k, a + b) - polygamma(k, a)
        if not np.any(small):
            return result
        series = 0.0
        for j in range(12, 0, -1):
            series = (series + polygamma(k + j, np.float64(a))) * b / j
        return np.where(small, series, result).astype(result.dtype)[()]


@functools.cache
def psi_step(k: int) -> ExtraElementwise:
    """polygamma(k, a + b) - polygamma(k, a)."""
    return ExtraElementwise(
        "scipy.special.psi",
        lambda m, a, b, y: psi_step(k + 1)(a, b),
        lambda m, a, b, y: polygamma(k + 1, a + b),
        evaluate=functools.partial(_psi_step, k),
        in_mpmath=lambda mp, a, b: mp.psi(k, a + b) - mp.psi(k, a),
        analytic=False,
    )


def _rgamma_slope(m: Maths, x: Number, y: Number) -> Number:
    """On the left by reflection, since there the zeros of `y` meet the poles of psi."""
    left = x < 0.5
    mirrored = m.where(left, 1 - x, 1.0)
    turns = m.rint(x)
    angle, sign = m.pi * (x - turns), 1 - 2 * m.remainder(turns, 2.0)
    reflected = sign * s.gamma(mirrored) * (m.cos(angle) - m.sin(angle) / m.pi * s.psi(mirrored))
    return m.where(left, reflected, m.negative(y) * s.psi(m.where(left, 1.0, x)))


def _log_abs_gamma(mp: Any, x: Any) -> Any:
    return mp.loggamma(x).real


special("gamma", lambda m, x, y: y * s.psi(x), mp="gamma", analytic=True)
special("loggamma", lambda m, x, y: s.psi(x), mp="loggamma", analytic=True)
special("gammaln", lambda m, x, y: s.psi(x), mp=_log_abs_gamma)
special("rgamma", _rgamma_slope, mp="rgamma")
special("gammasgn", None, traits=Trait.NONE, mp=lambda mp, x: mp.sign(mp.gamma(x)))
special("psi", lambda m, x, y: polygamma(1, x), mp="digamma")
special("_zeta", *Shapes("_zeta", 1, lambda k, q: -k * s._zeta(k + 1, q)).partials(), mp="zeta")
# SciPy's zeta of one argument is another ufunc, which unlike the above is defined below 1.
composed("_riemann_zeta", lambda x: s._riemann(x, 1.0))
s._riemann = ExtraElementwise(
    "scipy.special.zeta",
    *s._zeta.partials,
    evaluate=lambda x, _: by_scipy("zeta")(x),
    in_mpmath=s._zeta.in_mpmath,
    traits=Trait.SMOOTH,
    analytic=False,
)
special(
    "beta",
    lambda m, a, b, y: -y * psi_step(0)(a, b),
    lambda m, a, b, y: -y * psi_step(0)(b, a),
    mp="beta",
)
special(
    "betaln",
    lambda m, a, b, y: m.negative(psi_step(0)(a, b)),
    lambda m, a, b, y: m.negative(psi_step(0)(b, a)),
    mp=lambda mp, a, b: mp.log(abs(mp.beta(a, b))),
)
special(
    "poch", lambda m, a, k, y: y * psi_step(0)(a, k), lambda m, a, k, y: y * s.psi(a + k), mp="rf"
)
special(
    "binom",
    lambda m, n, k, y: y * psi_step(0)(n - k + 1, k),
    lambda m, n, k, y: y * psi_step(0)(k + 1, n - 2 * k),
    mp="binomial",
)
