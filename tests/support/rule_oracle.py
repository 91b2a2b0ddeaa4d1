"""For every line of the rule table: its meaning in SymPy, and points at which to test it.

A rule whose name SymPy knows needs no entry here.
"""

import functools
import itertools

import mpmath
import numpy as np
import sympy as sp

import dualad as ad
from dualad._rules.elementwise import ELEMENTWISE

RULES = [name for name, rule in ELEMENTWISE.items() if rule.differentiable]
DIGITS = 1000  # enough for 1 - tanh(700)^2


class Locally(sp.Function):
    """Its argument, taken as constant: the height of a step."""

    _imp_ = staticmethod(lambda x: x)

    def _eval_derivative(self, symbol):
        return sp.S.Zero


def _if(condition, then, otherwise):
    return sp.Piecewise((then, condition), (otherwise, True))


def _abs(x):
    return _if(x < 0, -x, x)


def _max(a, b):
    return _if(a > b, a, b)


def _min(a, b):
    return _if(a < b, a, b)


def _trunc(x):
    return Locally(_if(x < 0, sp.ceiling(x), sp.floor(x)))


MEANINGS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "deg2rad": lambda x: x * sp.pi / 180,
    "rad2deg": lambda x: x * 180 / sp.pi,
    "ldexp": lambda x, n: x * 2**n,
    "square": lambda x: x**2,
    "cbrt": lambda x: _if(x < 0, -sp.cbrt(-x), sp.cbrt(x)),
    "power": lambda a, b: sp.exp(b * sp.log(a)),
    "any_power": lambda a, b: sp.exp(b * sp.log(a)),
    "closed_power": lambda a, b: sp.exp(b * sp.log(a)),
    "within": lambda x, low, high: x,
    "ratio": lambda x, length: x / length,
    "pown": lambda x, k: x**k,
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sp.exp(x) - 1,
    "log2": lambda x: sp.log(x, 2),
    "log10": lambda x: sp.log(x, 10),
    "log1p": lambda x: sp.log(1 + x),
    "logaddexp": lambda a, b: sp.log(sp.exp(a) + sp.exp(b)),
    "logaddexp2": lambda a, b: sp.log(2**a + 2**b, 2),
    "ndtr": lambda x: sp.erfc(-x / sp.sqrt(2)) / 2,
    "expit": lambda x: 1 / (1 + sp.exp(-x)),
    "absolute": _abs,
    "copysign": lambda a, b: _if(b < 0, -_abs(a), _abs(a)),
    "maximum": _max,
    "fmax": _max,
    "minimum": _min,
    "fmin": _min,
    "clip": lambda x, lo, hi: _min(_max(x, lo), hi),
    "sign": lambda x: _if(x < 0, -1, 1),
    "floor": lambda x: Locally(sp.floor(x)),
    "ceil": lambda x: Locally(sp.ceiling(x)),
    "trunc": _trunc,
    "rint": lambda x: Locally(sp.floor(x + sp.S.Half)),
    "spacing": lambda x: Locally(sp.sign(x) * 2 ** (sp.floor(sp.log(_abs(x), 2)) - 52)),
    "floor_divide": lambda a, b: Locally(sp.floor(a / b)),
    "remainder": lambda a, b: a - b * Locally(sp.floor(a / b)),
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "heaviside": lambda x, h: _if(x < 0, 0, 1),
    "nextafter": lambda a, b: a,
    "where": lambda c, a, b: _if(sp.Ne(c, 0), a, b),
    "strong_multiply": lambda a, b: a * b,
    "accumulate": lambda a, b: a + b,
    "step": lambda a, b, tie: _if(a > b, 1, 0),
    "unless_nan": lambda a, b, share: share,
    "gap": lambda a, b: a - b,
    "positive_zero": lambda x: x,
    "log_slope": lambda x: _if(x > 0, 1 / x, sp.I),
    "x_log_ratio": lambda a, b: _if(b > 0, a * sp.log(a / b), sp.I),
    "one_minus_square": lambda x: 1 - x**2,
    "arctan_slope": lambda x: 1 / (1 + x**2),
    "sech_squared": lambda x: 1 - sp.tanh(x) ** 2,
    "cosine_of": lambda a, b: a / sp.sqrt(a**2 + b**2),
}
#: Values for the operands that are no variables
FIXED = {"pown": [-3.0, 5.0], "ldexp": [3], "where": [True, False]}

ORDINARY = [-2.7, -0.61, 0.37, 0.83, 1.9]
EXTREME = [1e-100, 1e-12, 1 - 2.0**-30, 1 + 2.0**-30, 22.3, 300.7, 1.1e12, 1.3e100]
EXTREME += [-x for x in EXTREME]
_FEW_EXTREMES = [-1.3e100, -300.7, -1e-12, 1e-100, 22.3, 1.1e12]


def forms(name):
    """Each way to fix the rule's constant operands, as (function, meaning, number of variables)."""
    rule = ELEMENTWISE[name]
    meaning = MEANINGS.get(name) or getattr(sp, name.replace("arc", "a"))
    count = len(rule.partials) - len(rule.verbatim)

    def with_fixed(function, fixed):
        def call(*variables):
            args = list(variables)
            for position in rule.verbatim:
                args.insert(position, fixed)
            return function(*args)

        return call

    return [
        (with_fixed(rule, fixed), with_fixed(meaning, sp.Integer(int(fixed or 0))), count)
        for fixed in FIXED.get(name, [None])
    ]


def symbolic(meaning, count):
    """A function of mpf arguments that gives the value, the gradient and the Hessian, flat."""
    x = sp.symbols(f"x:{count}", real=True)
    value = sp.sympify(meaning(*x))
    gradient = [value.diff(v) for v in x]
    return sp.lambdify(x, [value, *gradient, *(g.diff(v) for g in gradient for v in x)], "mpmath")


def _candidates(count, extreme):
    if count == 1:
        return [(x,) for x in (EXTREME if extreme else ORDINARY)]
    values = [*_FEW_EXTREMES, 0.83] if extreme and count == 2 else ORDINARY
    return list(itertools.permutations(values, count))


@functools.cache
def cases(name, extreme):
    """For each form: the function, points of shape (n, count), and the flat expected results.

    Points are left out where the function is not real, or where it or a derivative is beyond the
    range of doubles.
    """
    found = []
    for function, meaning, count in forms(name):
        exact, points, rows = symbolic(meaning, count), [], []
        for point in _candidates(count, extreme):
            with np.errstate(all="ignore"):
                if not abs(function(*map(np.float64, point))) < 1e300:
                    continue
            with mpmath.workdps(DIGITS):
                row = [mpmath.mpmathify(v) for v in exact(*map(mpmath.mpf, point))]
            if all(v.imag == 0 and abs(v) < 1e300 for v in row):
                points.append(point)
                rows.append([float(v.real) for v in row])
        assert points, f"no test point lies in the domain of {name}"
        found.append((function, np.array(points), np.array(rows)))
    return found


def assert_accurate(got, expected, name):
    # Underflow aside, every entry is right by itself, not only beside the largest.
    np.testing.assert_allclose(got, expected, rtol=3e-13, atol=1e-290, err_msg=name)


def second_order(function, inner, outer):
    """Value, gradient and Hessian as one vector."""

    def flat(x):
        first = ad.value_and_grad(lambda x: function(*x), mode=inner)
        (value, gradient), (_, hessian) = ad.value_and_jacobian(first, mode=outer)(x)
        return np.concatenate([np.reshape(value, 1), gradient, hessian.ravel()])

    return flat


CONVENTIONS = [
    (lambda x: np.abs(x[0]), [0.0], [0.0]),
    (lambda x: np.hypot(*x), [0.0, 0.0], [0.0, 0.0]),
    (lambda x: np.linalg.norm(x), [0.0, 0.0], [0.0, 0.0]),
    (lambda x: np.maximum(*x), [1.0, 1.0], [0.5, 0.5]),
    (lambda x: np.min(x), [1.0, 1.0, 2.0, 1.0], [1 / 3, 1 / 3, 0.0, 1 / 3]),
    (lambda x: np.fmax(*x), [np.nan, 1.0], [0.0, 1.0]),
    (lambda x: np.sum(np.clip(x, 0.0, 1.0)), [0.0, 1.0, 2.0], [1.0, 1.0, 0.0]),
    (lambda x: np.sum(np.where(x > 0, np.sqrt(x), x**2)), [-3.0, 4.0], [-6.0, 0.25]),
    (lambda x: np.sum(np.sqrt(x[0] * np.array([0.0, 4.0]))), [4.0], [0.5]),
    (lambda x: np.array([0.0, 1.0]) @ np.sqrt(x), [0.0, 4.0], [0.0, 0.25]),
    (lambda x: np.cbrt(x[0] ** 3), [0.0], [0.0]),
    (lambda x: np.sum(x[0] ** np.arange(4)), [0.0], [1.0]),
    (lambda x: x[0] ** (2.0 + 0.0 * x[1]), [-3.0, 1.0], [-6.0, 0.0]),
    (lambda x: x[0] ** x[1], [0.0, 2.0], [0.0, 0.0]),
    (lambda x: np.prod(x), [3.0, 0.0, -2.0], [0.0, -6.0, 0.0]),
    (lambda x: 1 / (1 + np.exp(-x[0])) + x[0] / 4, [-900.0], [0.25]),
    (lambda x: np.logaddexp(*x), [-np.inf, -np.inf], [0.5, 0.5]),
    (lambda x: np.sqrt(x[0]) + np.log(x[1]), [-0.0, 0.0], [np.inf, np.inf]),
    (lambda x: np.log(x[0]) + x[1], [-1.0, 1.0], [np.nan, 1.0]),
    (lambda x: 1 / x[0] + x[1] ** 0.5, [0.0, -1.0], [-np.inf, np.nan]),
]
