"""Judging enclosures: distances in ulp, and true values and derivatives from Arb."""

import math
from fractions import Fraction

import flint
import numpy as np
import scipy.special
from flint import arb, arb_series

from dualad import Interval

flint.ctx.prec = 400


def ulps(a, b):
    """How many doubles apart `a` and `b` are."""

    def rank(x):
        bits = int(np.float64(abs(x)).view(np.int64))
        return -bits if x < 0 else bits

    return abs(rank(a) - rank(b))


def may_hold(lo, hi, ball):
    """False if the true number in the narrow `ball` is surely outside [lo, hi]."""
    assert ball.is_finite()
    return lo <= hi and not (ball < arb(float(lo)) or ball > arb(float(hi)))


def exact(x):
    return Fraction(float(x)) if math.isfinite(x) else float(x)


def _expit(x):
    return 1 / (1 + (-x).exp())


def _log1p(x):
    return x.log1p() if isinstance(x, arb) else (1 + x).log()


#: name: (our function, Arb's)
UNARY = {
    "sqrt": (np.sqrt, lambda x: x.sqrt()),
    "cbrt": (np.cbrt, lambda x: x.sgn() * abs(x).root(3) if x != 0 else x),
    "exp": (np.exp, lambda x: x.exp()),
    "exp2": (np.exp2, lambda x: arb(2) ** x),
    "expm1": (np.expm1, lambda x: x.expm1()),
    "log": (np.log, lambda x: x.log()),
    "log2": (np.log2, lambda x: x.log() / arb(2).log()),
    "log10": (np.log10, lambda x: x.log() / arb(10).log()),
    "log1p": (np.log1p, _log1p),
    **{
        name: (getattr(np, name), lambda x, name=name: getattr(x, name.replace("arc", "a"))())
        for base in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        for name in (base, f"arc{base}")
    },
    "erf": (scipy.special.erf, lambda x: x.erf()),
    "erfc": (scipy.special.erfc, lambda x: x.erfc()),
    "ndtr": (scipy.special.ndtr, lambda x: (-x / arb(2).sqrt()).erfc() / 2),
    "expit": (scipy.special.expit, _expit),
    "deg2rad": (np.deg2rad, lambda x: x * arb.pi() / 180),
}

#: The functions of random expressions, for dualad and for Arb's power series
OURS = {name: function for name, (function, _) in UNARY.items()} | {"hypot": np.hypot}
SERIES = {
    **{name: UNARY[name][1] for name in "sqrt exp log log2 log1p sin cos arctan erf expit".split()},
    "ndtr": UNARY["ndtr"][1],
    "tanh": lambda x: 2 * _expit(2 * x) - 1,
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
}


def taylor(text, point, direction):
    """The value of the expression and its first two derivatives along `direction`."""
    x = [arb_series([arb(float(p)), d], prec=3) for p, d in zip(point, direction, strict=True)]
    series = eval(text, SERIES | {"x": x})
    return series[0], series[1], 2 * series[2]


def assert_encloses_derivatives(text, point, value, gradient, hessian):
    units = np.eye(len(point), dtype=int).tolist()
    along = [taylor(text, point, unit) for unit in units]
    assert may_hold(value.lo, value.hi, along[0][0]), (text, point)
    for i, (_, first, second) in enumerate(along):
        assert may_hold(gradient.lo[i], gradient.hi[i], first), (text, point)
        assert may_hold(hessian.lo[i, i], hessian.hi[i, i], second), (text, point)
        for j in range(i):
            both = taylor(text, point, np.add(units[i], units[j]).tolist())[2]
            for index in ((i, j), (j, i)):
                mixed = (both - second - along[j][2]) / 2
                assert may_hold(hessian.lo[index], hessian.hi[index], mixed), (text, point)


def same(got, lo, hi):
    return isinstance(got, Interval) and np.all(got.equals(Interval(lo, hi)))
