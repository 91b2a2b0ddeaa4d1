"""What the elementwise primitives and plain constants mean in SymPy.

A primitive needs no line here if it has a `formula`, or if SymPy has it under NumPy's name.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from dualad._drawing.limits import require_few_cases
from dualad._rules.chain import ELEMENTWISE

#: A float is read as a fraction if it is the double nearest one with no larger denominator.
_SIMPLE = 1000


def exact(x: Any) -> Any:
    """A constant as it was most likely written: 2, 1/10, pi/2, E; else as a `Float`."""
    x = x.item() if isinstance(x, np.generic) else x
    if isinstance(x, complex):
        return exact(x.real) + sp.I * exact(x.imag)
    if hasattr(x, "_mpf_") and (x == float(x) or x != x):
        x = float(x)
    if not isinstance(x, float) or not math.isfinite(x):
        return sp.sympify(x)
    if x.is_integer():
        return sp.Integer(int(x)) if abs(x) <= 2**53 else sp.Float(x)
    for unit, symbol in ((1.0, 1), (math.pi, sp.pi), (math.e, sp.E)):
        p, q = Fraction(x / unit).limit_denominator(_SIMPLE).as_integer_ratio()
        if x in (p * unit / q, p / q * unit) and abs(p) <= (_SIMPLE**2 if unit == 1 else _SIMPLE):
            return sp.Rational(p, q) * symbol
    return sp.Float(x)


def _is_condition(x: Any) -> bool:
    return not isinstance(x, sp.Expr)


def as_real(x: Any) -> Any:
    return _where(x, 1, 0) if _is_condition(x) else x


def _as_condition(x: Any) -> Any:
    return x if _is_condition(x) else sp.Ne(x, 0)


def _where(condition: Any, a: Any, b: Any) -> Any:
    require_few_cases(condition)
    return sp.Piecewise((a, condition), (b, True))


def _power(a: Any, b: Any) -> Any:
    """SymPy would work out every digit of a factor of `a` to a huge power."""
    return sp.Pow(a, b, evaluate=not (b.is_Rational and abs(b) > _SIMPLE))


def _trunc(x: Any) -> Any:
    return _where(x < 0, sp.ceiling(x), sp.floor(x))


def _rint(x: Any) -> Any:
    nearest = sp.floor(x + sp.S.Half)
    return _where(sp.Eq(sp.Mod(x, 2), sp.S.Half), nearest - 1, nearest)  # Halves go to even.


def _extremum(kind: Any) -> Callable[..., Any]:
    def extremum(*args: Any) -> Any:
        # SymPy's own search for arguments that are redundant takes very long.
        bounds = [x for x in args if x is not kind.identity]
        return kind(*bounds, evaluate=all(x.is_number for x in bounds))

    return extremum


def _ordered(relation: Any) -> Callable[[Any, Any], Any]:
    return lambda a, b: sp.false if sp.nan in (a, b) else relation(a, b)


#: Functions of conditions
_LOGIC: dict[str, Callable[..., Any]] = {
    "logical_and": sp.And,
    "logical_or": sp.Or,
    "logical_xor": sp.Xor,
    "logical_not": sp.Not,
}
#: Functions of numbers. Symbols are taken to be finite.
_MEANINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["add", "accumulate"], operator.add),
    **dict.fromkeys(["subtract", "gap"], operator.sub),
    **dict.fromkeys(["multiply", "strong_multiply"], operator.mul),
    **dict.fromkeys(["divide", "ratio"], operator.truediv),
    **dict.fromkeys(["power", "pown", "any_power"], _power),
    **dict.fromkeys(["positive", "stop_gradient", "astype(float32)"], lambda x: x),
    **dict.fromkeys(["reciprocal", "log_slope"], lambda x: 1 / x),
    **dict.fromkeys(["maximum", "fmax"], _extremum(sp.Max)),
    **dict.fromkeys(["minimum", "fmin"], _extremum(sp.Min)),
    "negative": operator.neg,
    "square": lambda x: x**2,
    "cbrt": lambda x: sp.real_root(x, 3),
    # SymPy would ask whether the argument is zero, which takes it long in a network's layers.
    "tanh": lambda x: sp.tanh(x, evaluate=not x.has(sp.tanh)),
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "ldexp": lambda x, n: x * 2**n,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sp.exp(x) - 1,
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
    "log1p": lambda x: sp.log(1 + x),
    "logaddexp": lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "logaddexp2": lambda a, b: sp.log(2**a + 2**b, 2),
    "ndtr": lambda x: sp.erfc(-x / sp.sqrt(2)) / 2,
    "expit": lambda x: 1 / (1 + sp.exp(-x)),
    "absolute": sp.Abs,
    "copysign": lambda a, b: _where(b < 0, -sp.Abs(a), sp.Abs(a)),
    "ceil": sp.ceiling,
    "trunc": _trunc,
    "rint": _rint,
    "floor_divide": lambda a, b: sp.floor(a / b),
    "remainder": sp.Mod,
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "heaviside": sp.Heaviside,
    "step": lambda a, b, tie: sp.Heaviside(a - b, tie),
    "less": _ordered(sp.Lt),
    "less_equal": _ordered(sp.Le),
    "greater": _ordered(sp.Gt),
    "greater_equal": _ordered(sp.Ge),
    "equal": sp.Eq,
    "not_equal": sp.Ne,
    "signbit": lambda x: x < 0,
    "isnan": lambda x: sp.sympify(x is sp.nan),
    "isinf": lambda x: sp.sympify(x in (sp.oo, -sp.oo)),
    "isfinite": lambda x: sp.sympify(x not in (sp.oo, -sp.oo, sp.nan)),
    "real": sp.re,
    "imag": sp.im,
    "conjugate": sp.conjugate,
    "complex": lambda a, b: a + sp.I * b,
    "sine quotient 0": sp.sinc,
    "exponential quotient 0": lambda x: _where(sp.Ne(x, 0), (sp.exp(x) - 1) / x, 1),
}
#: The functions of `scipy.special` that have no `formula`
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(sp, name) for name in "gamma loggamma beta erfi erfinv erfcinv".split()},
    **{f"{k}v": getattr(sp, f"bessel{k}") for k in "jyik"},
    **{
        f"{k}{n}": lambda x, k=k, n=n: getattr(sp, f"bessel{k}")(n, x)
        for k in "jyik"
        for n in (0, 1)
    },
    "gammaln": lambda x: sp.log(sp.Abs(sp.gamma(x))),
    "rgamma": lambda x: 1 / sp.gamma(x),
    "psi": sp.digamma,
    "betaln": lambda a, b: sp.log(sp.Abs(sp.beta(a, b))),
    "poch": sp.rf,
    "binom": sp.binomial,
    "_zeta": sp.zeta,
    "zeta": sp.zeta,
    "erfcx": lambda x: sp.exp(x**2) * sp.erfc(x),
    "dawsn": lambda x: sp.sqrt(sp.pi) / 2 * sp.exp(-(x**2)) * sp.erfi(x),
    "ndtri": lambda p: -sp.sqrt(2) * sp.erfcinv(2 * p),
    "log_ndtr": lambda x: sp.log(_MEANINGS["ndtr"](x)),
    "gammainc": lambda a, x: sp.lowergamma(a, x) / sp.gamma(a),
    "gammaincc": lambda a, x: sp.uppergamma(a, x) / sp.gamma(a),
    "betainc": lambda a, b, x: sp.betainc_regularized(a, b, 0, x),
    "hyp1f1": lambda a, b, x: sp.hyper([a], [b], x),
    "hyp2f1": lambda a, b, c, x: sp.hyper([a, b], [c], x),
    "ellipk": sp.elliptic_k,
    "ellipe": sp.elliptic_e,
    "exp1": sp.E1,
    "expi": sp.Ei,
    "hankel1": sp.hankel1,
    "hankel2": sp.hankel2,
    "spherical_jn": sp.jn,
    "spherical_yn": sp.yn,
}
_MEANINGS |= {f"scipy.special.{name}": meaning for name, meaning in _SPECIAL.items()}


def meaning_of(name: str) -> Callable[..., Any] | None:
    """An elementwise primitive as a function of expressions, each a number or a condition."""
    if name in _LOGIC:
        return lambda *args: _LOGIC[name](*map(_as_condition, args))
    if name == "where":
        return lambda condition, a, b: _where(_as_condition(condition), as_real(a), as_real(b))
    function = _MEANINGS.get(name)
    if function is None and name in ELEMENTWISE and ELEMENTWISE[name].formula is None:
        function = getattr(sp, name.replace("arc", "a"), None)
    return (lambda *args: function(*map(as_real, args))) if callable(function) else None
