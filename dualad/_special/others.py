"""Hypergeometric functions, and the integrals and others that physics meets most."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._rules.chain import ExtraElementwise, Maths, Partial, Trait
from dualad._rules.elementwise import by_scipy
from dualad._rules.sinc import quotient
from dualad._special.declaring import Shapes, composed, differentiated, s, special


def _hypergeometric(name: str, count: int, slope: Any) -> None:
    special(name, *Shapes(name, count, slope).partials(), mp=name, analytic=True)


_hypergeometric("hyp0f1", 1, lambda b, x: s.hyp0f1(b + 1, x) / b)
_hypergeometric("hyp1f1", 2, lambda a, b, x: a / b * s.hyp1f1(a + 1, b + 1, x))
_hypergeometric("hyp2f1", 3, lambda a, b, c, x: a * b / c * s.hyp2f1(a + 1, b + 1, c + 1, x))
_hypergeometric("hyperu", 2, lambda a, b, x: -a * s.hyperu(a + 1, b + 1, x))

special("ellipk", lambda m, x, y: m.pi / 8 * s.hyp2f1(1.5, 1.5, 2.0, x), mp="ellipk")
special("ellipe", lambda m, x, y: -m.pi / 8 * s.hyp2f1(0.5, 1.5, 2.0, x), mp="ellipe")
special("exp1", lambda m, x, y: -m.exp(-x) / x, mp="e1", analytic=True)
special("expi", lambda m, x, y: m.exp(x) / x, mp="ei", analytic=True)
special(
    "expn",
    None,
    lambda m, n, x, y: m.where(
        n < 1, -m.exp(-x) * (1 + x) / x / x, -s.expn(m.maximum(n - 1, 0), x)
    ),
    mp="expint",
    verbatim=(0,),
)
special(
    "_lambertw",
    lambda m, z, k, tol, y: m.exp(-y) / (1 + y),
    *(None, None),
    verbatim=(1, 2),
    analytic=True,
)


def _several(name: str, *parts: tuple[Partial, Any]) -> list[ExtraElementwise]:
    """A ufunc of one argument with several results."""
    rules = [
        ExtraElementwise(
            f"scipy.special.{name}",
            partial,
            evaluate=lambda x, i=i: np.asarray(by_scipy(name)(x))[i],
            in_mpmath=in_mpmath,
            traits=Trait.SMOOTH,
        )
        for i, (partial, in_mpmath) in enumerate(parts)
    ]
    composed(name, lambda x: tuple(rule(x) for rule in rules))
    return rules


_AIRY: list[ExtraElementwise] = _several(
    "airy",
    (lambda m, x, y: _AIRY[1](x), lambda mp, x: mp.airyai(x)),
    (lambda m, x, y: x * _AIRY[0](x), lambda mp, x: mp.airyai(x, 1)),
    (lambda m, x, y: _AIRY[3](x), lambda mp, x: mp.airybi(x)),
    (lambda m, x, y: x * _AIRY[2](x), lambda mp, x: mp.airybi(x, 1)),
)
_several(
    "sici",
    (lambda m, x, y: quotient("sine", 0)(x), lambda mp, x: mp.si(x)),
    (lambda m, x, y: m.cos(x) / x, lambda mp, x: mp.ci(abs(x))),
)
_several(
    "fresnel",
    (lambda m, x, y: m.sin(m.pi / 2 * x * x), lambda mp, x: mp.fresnels(x)),
    (lambda m, x, y: m.cos(m.pi / 2 * x * x), lambda mp, x: mp.fresnelc(x)),
)
_several(
    "shichi",
    (lambda m, x, y: (s.exprel(x) + s.exprel(-x)) / 2, lambda mp, x: mp.shi(x)),
    (lambda m, x, y: m.cosh(x) / x, lambda mp, x: mp.chi(abs(x))),
)

special("spence", lambda m, x, y: -1 / s.exprel(m.log(x)), mp=lambda mp, x: mp.polylog(2, 1 - x))
special("wrightomega", lambda m, x, y: y / (1 + y), mp=lambda mp, x: mp.lambertw(mp.exp(x)))
special(
    "owens_t",
    lambda m, h, a, y: m.exp(h * h / -2) * m.erf(a * h / m.sqrt(m.exact(2))) / -m.sqrt(8 * m.pi),
    lambda m, h, a, y: m.exp(h * h * (1 + a * a) / -2) / (2 * m.pi * (1 + a * a)),
)


def _tukey_density(m: Maths, power: Any, p: Any) -> Any:
    return 1 / (m.power(p, power - 1) + m.power(1 - p, power - 1))


def _tukey_quantile(power: Any, p: Any) -> Any:
    return s.boxcox(p, power) - s.boxcox1p(-p, power)


# The inverse of Tukey's quantile function. It is flat where it has reached 0 or 1.
special(
    "tklmbda",
    lambda m, x, power, y: m.where(y * (1 - y) == 0, 0.0, _tukey_density(m, power, y)),
    lambda m, x, power, y: m.where(
        y * (1 - y) == 0,
        0.0,
        -_tukey_density(m, power, y) * differentiated(_tukey_quantile, (1,))(power + 0 * y, y),
    ),
    traits=Trait.NONE,
)
