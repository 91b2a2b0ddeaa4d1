"""The error function's family and the normal distribution's."""

from __future__ import annotations

from typing import Any

from dualad._core.values import Number
from dualad._rules.chain import Maths
from dualad._rules.complexes import COMPLEX, IMAG, REAL
from dualad._rules.elementwise import m
from dualad._special.declaring import composed, in_tail, s, special

#: From here on, slopes such as 1 - 2 x dawsn(x) would cancel, and their expansions are exact.
_FAR = 8


def _expansion(u: Number) -> Number:
    """u + 3 u^2 + 15 u^3 + ..."""
    total = u
    for k in range(24, 0, -1):
        total = u * (1 + (2 * k + 1) * total)
    return total


def _erfcx_slope(m: Maths, x: Number, y: Number) -> Number:
    scale = 2 / m.sqrt(m.pi)
    near = 2 * x * y - scale
    return m.where(
        x > 0, in_tail(x, _FAR, lambda: near, lambda x: scale * _expansion(-0.5 / x / x)), near
    )


def _wofz_slope(m: Maths, z: Number, y: Number) -> Number:
    near = 2j / m.sqrt(m.pi) - 2 * z * y

    def far(z: Number) -> Number:
        return -2j / m.sqrt(m.pi) * _expansion(0.5 / z / z)

    return m.where(IMAG(z) < 0, near, in_tail(z, _FAR, lambda: near, far))


def _log_ndtr_slope(m: Maths, x: Number) -> Number:
    low, high = m.where(x < 0, x, 0.0), m.where(x < 0, 0.0, x)
    return m.where(
        x < 0,
        m.sqrt(2 / m.pi) / s.erfcx(m.negative(low) / m.sqrt(m.exact(2))),
        m.exp(m.square(high) / -2) / m.sqrt(2 * m.pi) / m.ndtr(high),
    )


def _voigt(x: Number, sigma: Number, gamma: Number) -> Number:
    width = sigma * 2**0.5
    return REAL(s.wofz(COMPLEX(x / width, gamma / width))) / (width * m.sqrt(m.pi))


def _ndtri(mp: Any, p: Any) -> Any:
    with mp.extraprec(10 - min(mp.mag(p), 0) if p else 0):
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)


special("erfcx", _erfcx_slope, mp=lambda mp, x: mp.exp(x * x) * mp.erfc(x))
special("erfi", lambda m, x, y: 2 / m.sqrt(m.pi) * m.exp(m.square(x)), mp="erfi", analytic=True)
special(
    "dawsn",
    lambda m, x, y: in_tail(
        x, _FAR, lambda: 1 - 2 * x * y, lambda x: m.negative(_expansion(0.5 / x / x))
    ),
    mp=lambda mp, x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
)
special("wofz", _wofz_slope, analytic=True)
composed("voigt_profile", _voigt)
special("erfinv", lambda m, x, y: m.sqrt(m.pi) / 2 * m.exp(m.square(y)), mp="erfinv")
special(
    "erfcinv",
    lambda m, x, y: -m.sqrt(m.pi) / 2 * m.exp(m.square(y)),
    mp=lambda mp, x: -_ndtri(mp, x / 2) / mp.sqrt(2),
)
special("ndtri", lambda m, p, y: m.sqrt(2 * m.pi) * m.exp(m.square(y) / 2), mp=_ndtri)
special(
    "log_ndtr",
    lambda m, x, y: _log_ndtr_slope(m, x),
    mp=lambda mp, x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
)
special(
    "ndtri_exp", lambda m, x, y: 1 / _log_ndtr_slope(m, y), mp=lambda mp, x: _ndtri(mp, mp.exp(x))
)
