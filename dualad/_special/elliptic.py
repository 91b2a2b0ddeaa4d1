"""The incomplete elliptic integrals, and Jacobi's functions.

Their derivatives in the parameter are Carlson's integral R_D (DLMF 19.25), which has no
cancellation at m = 0.
"""

from __future__ import annotations

import functools
from typing import Any

from dualad._core.values import Number, primal, unwrap
from dualad._rules.chain import ExtraElementwise, Maths, Trait
from dualad._rules.elementwise import by_scipy, m
from dualad._special.declaring import composed, differentiated, s, special


def _carlson(a: Number, b: Number, c: Number) -> Number:
    """R_D of the squares, by duplication (DLMF 19.26.20). Each step gains four bits."""
    bits = getattr(getattr(primal(unwrap(c)), "_context", None), "prec", 53)
    total: Any = 0.0
    weight = 3.0
    for _ in range(bits // 4 + 8):
        total = total + weight / (c * (c + a) * (c + b))
        ab, bc, ca = a + b, b + c, c + a
        a, b, c, weight = m.sqrt(ab * ca) / 2, m.sqrt(ab * bc) / 2, m.sqrt(bc * ca) / 2, weight / 4
    return total + weight / 3 / ((a + b + 3 * c) / 5) ** 3


def _delta(m: Maths, angle: Number, k: Number) -> Number:
    return m.sqrt(1 - k * m.square(m.sin(angle)))


def _half_moment(power: int, m: Maths, angle: Number, k: Number) -> Number:
    """Half the integral of sin(t)**2 / delta(t)**power up to `angle`, for the power 1 or 3."""
    turns, one = m.rint(m.stop_gradient(angle) / m.pi), m.exact(1)
    rest, order = angle - turns * m.pi, 1 if power == 1 else -1
    whole = _carlson(m.exact(0), *(m.sqrt(m.where(turns == 0, one, 1 - k)), one)[::order])
    part = m.sin(rest) ** 3 * _carlson(m.cos(rest), *(_delta(m, rest, k), one)[::order])
    return (part + 2 * turns * whole) / 6


special(
    "ellipkinc",
    lambda m, angle, k, y: 1 / _delta(m, angle, k),
    lambda m, angle, k, y: _half_moment(3, m, angle, k),
    mp="ellipf",
)
special(
    "ellipeinc",
    lambda m, angle, k, y: _delta(m, angle, k),
    lambda m, angle, k, y: m.negative(_half_moment(1, m, angle, k)),
    mp="ellipe",
)
special(
    "ellipkm1",
    lambda m, p, y: _carlson(m.exact(0), m.exact(1), m.sqrt(p)) / -6,
    mp=lambda mp, p: mp.elliprf(0, p, 1),
)
special(
    "elliprf",
    lambda m, a, b, c, y: s.elliprd(b, c, a) / -6,
    lambda m, a, b, c, y: s.elliprd(c, a, b) / -6,
    lambda m, a, b, c, y: s.elliprd(a, b, c) / -6,
    mp="elliprf",
)


def _carlson_partial(orders: tuple[int, ...], m: Maths, *args: Number) -> Number:
    operands = [x + 0 * args[-1] for x in args[:-1]]  # Each gets the shape of the result.
    return differentiated(lambda *squares: _carlson(*map(m.sqrt, squares)), orders)(*operands)


special(
    "elliprd",
    *(functools.partial(_carlson_partial, orders) for orders in [(1,), (0, 1), (0, 0, 1)]),
    mp="elliprd",
)

_AMPLITUDE = ExtraElementwise(
    "scipy.special.ellipj",
    lambda m, u, k, y: _delta(m, y, k),
    lambda m, u, k, y: m.negative(_delta(m, y, k)) * _half_moment(3, m, y, k),
    evaluate=lambda u, k: by_scipy("ellipj")(u, k)[3],  # type: ignore[index]
    traits=Trait.SMOOTH,
    analytic=False,
)


def _jacobi(u: Number, k: Number) -> tuple[Number, ...]:
    angle = _AMPLITUDE(u, k)
    sine, cosine = m.sin(angle), m.cos(angle)
    return sine, cosine, m.sqrt(cosine * cosine + (1 - k) * sine * sine), angle


composed("ellipj", _jacobi)
