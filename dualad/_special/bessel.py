"""The Bessel functions. Derivatives in the order come from mpmath, or for K by quadrature."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.convert import as_number
from dualad._array.registering import implements
from dualad._core.values import Number, unwrap
from dualad._rules.chain import ExtraElementwise, Maths, Trait
from dualad._rules.elementwise import by_scipy, m
from dualad._special.declaring import Orders, Shapes, composed, in_tail, missing, s, special


def _recurrence(name: str, below: int, above: int) -> Callable[[Number, Number], Number]:
    """The slope in `x`, from the orders on either side with those signs."""

    def slope(v: Number, x: Number) -> Number:
        function = getattr(s, name)
        return (below * function(v - 1, x) + above * function(v + 1, x)) / 2

    return slope


def _scaled_slope(name: str, sign: int, v: Number, x: Number) -> Number:
    """Of exp(-|x|) I for `sign` -1, and of exp(x) K for 1. Far out the recurrence would cancel."""
    own = Maths(unwrap(x))

    def near() -> Number:
        return sign * (m.sign(x) * getattr(s, name)(v, x) - _recurrence(name, 1, 1)(v, x))

    def far(x: Number) -> Number:  # DLMF 10.40.1 and 10.40.2, term by term
        size, total = m.absolute(x), 0.0
        for k in range(14, 0, -1):
            total = (total + k + 0.5) * (sign * (4 * v * v - (2 * k - 1) ** 2) / (8 * k)) / size
        parity = m.where(x > 0, 1.0, m.pown(-1.0, m.stop_gradient(v)) if sign < 0 else np.nan)
        return parity * (-0.5 - total) / x * m.sqrt((own.pi if sign > 0 else 1 / own.pi) / 2 / size)

    return in_tail(x, 100 + 10 * m.square(m.stop_gradient(v)), near, far)


def _order_of_scaled_k(orders: Orders, v: Any, x: Any) -> Any:
    """The trapezoid rule on DLMF 10.32.9, which converges faster than any power of its step."""
    (k,), size, end = orders, abs(v), np.ones_like(x)
    for _ in range(12):
        end = 2 * np.arcsinh(np.sqrt((25 + (size + k) * end / 2) / x))
    needed = end / np.minimum(0.2, 0.4 / np.sqrt(np.hypot(size + k, x)))
    count = int(np.max(needed, initial=1, where=np.isfinite(needed))) + 1
    total = np.zeros_like(x)
    for i in range(1, count):
        t = end * i / count
        mirror = -np.sign(v) * np.expm1(-2 * size * t) if k % 2 else 1 + np.exp(-2 * size * t)
        total += t**k * mirror * np.exp(size * t - 2 * x * np.sinh(t / 2) ** 2)
    return total * end / count / 2


def _of_any_order(name: str, slope: Any, mp: Any, evaluate: Any = None, **options: Any) -> None:
    special(name, *Shapes(name, 1, slope, evaluate).partials(), mp=mp, **options)


def _of_order(name: str, order: int, family: str) -> None:
    """SciPy has its own, quicker routine for this order."""
    rule = getattr(s, family)
    special(
        name,
        lambda m, x, y: rule.partials[1](m, m.exact(order), x, y),
        mp=lambda mp, x: rule.in_mpmath(mp, order, x),
        kink=(lambda x, y: x == 0) if family == "ive" else None,
    )


_of_any_order("jv", _recurrence("jv", 1, -1), "besselj", analytic=True)
_of_any_order("yv", _recurrence("yv", 1, -1), "bessely", analytic=True)
_of_any_order("iv", _recurrence("iv", 1, 1), "besseli", analytic=True)
_of_any_order(
    "kv",
    _recurrence("kv", -1, -1),
    "besselk",
    lambda orders, v, x: _order_of_scaled_k(orders, v, x) * np.exp(-x),
    analytic=True,
)
_of_any_order(
    "ive",
    functools.partial(_scaled_slope, "ive", -1),
    lambda mp, v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
    kink=lambda v, x, y: x == 0,
)
_of_any_order(
    "kve",
    functools.partial(_scaled_slope, "kve", 1),
    lambda mp, v, x: mp.besselk(v, x) * mp.exp(x),
    _order_of_scaled_k,
)
for _letter in "jyik":
    for _order in (0, 1):
        _of_order(f"{_letter}{_order}", _order, f"{_letter}v")
        if _letter in "ik":
            _of_order(f"{_letter}{_order}e", _order, f"{_letter}ve")
composed("yn", lambda n, x: s.yv(m.trunc(m.stop_gradient(n)), x))
composed("kn", lambda n, x: s.kv(m.trunc(m.stop_gradient(n)), x))
for _name in ("jve", "yve"):  # of a real number they are not scaled
    special(_name, *getattr(s, _name[:2]).partials, mp=getattr(s, _name[:2]).in_mpmath)
for _name in ("hankel1", "hankel2"):
    special(
        _name,
        missing(f"the order of scipy.special.{_name}"),
        lambda m, v, x, y, name=_name: _recurrence(name, 1, -1)(v, x),
        analytic=True,
    )
composed("hankel1e", lambda v, x: s.hankel1(v, x) * m.exp(-1j * x))
composed("hankel2e", lambda v, x: s.hankel2(v, x) * m.exp(1j * x))
implements(np.i0)(lambda x: s.i0(as_number(x)))


def _spherical(kind: str, below: int, above: int) -> ExtraElementwise:
    def slope(m: Maths, n: Any, x: Number, y: Number) -> Number:
        lower = m.strong_multiply(below * n, rule(np.maximum(n - 1, 0), x))
        return (lower + above * (n + 1) * rule(n + 1, x)) / (2 * n + 1)

    name = f"spherical_{kind}n"
    rule = ExtraElementwise(
        f"scipy.special.{name}",
        None,
        slope,
        evaluate=by_scipy(name),
        verbatim=(0,),
        traits=Trait.SMOOTH,
    )
    return rule


#: SciPy's are no ufuncs, so `dualad.scipy.special` offers these.
SPHERICAL = {
    kind: _spherical(kind, *signs)
    for kind, signs in {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}.items()
}
