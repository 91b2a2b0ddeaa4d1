"""The table of elementwise derivative rules. `chain.py` says how to read a line.

In a partial, `x` (or `a` and `b`) is the operand and `y` the result. Each is written in the form
that neither cancels nor overflows in the function's tails, to second order.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from dualad._core.values import Number, Plain, is_complex
from dualad._rules.chain import ELEMENTWISE, ExtraElementwise, Maths, Trait
from dualad._rules.chain import Elementwise as rule
from dualad._rules.homogeneous import Power, Quotient
from dualad._rules.plain import columnwise

__all__ = ["ELEMENTWISE", "JUMPS", "SPECIAL", "TO_SINGLE", "by_scipy", "m"]

#: The primitives by attribute, for code that composes them
m = Maths(1.0)
real_rule = partial(rule, analytic=False)


def _at_zero(x: Number, *_: Number) -> Number:
    return x == 0


def _tied(a: Number, b: Number, y: Number) -> Number:
    return a == b


def _root_of_zero(a: Number, b: Number, y: Number) -> Number:
    return (a == 0) & (b != np.rint(b))


def _whole(x: Number, y: Number) -> Number:
    return x == y


def _divides(a: Number, b: Number, y: Number) -> Number:
    return np.fmod(a, b) == 0


def _root(m: Maths, a: Number, b: Number, guide: Number) -> Number:
    """The complex square root of `a * b` that lies nearer to `guide`.

    On a branch cut the sign of a zero decides the side, and arithmetic loses that sign. The
    function's own result tells the side, so the guide is computed from it.
    """
    root = m.sqrt(a) * m.sqrt(b)
    return m.where(m.magnitude(root - guide) <= m.magnitude(root + guide), root, -root)


def _cosine(m: Maths, x: Number, guide: Callable[[Number], Number], y: Number) -> Number:
    """sqrt(1 - x**2), which is `guide(y)` but for rounding."""
    return _root(m, 1 - x, 1 + x, guide(y)) if is_complex(x) else m.sqrt(m.one_minus_square(x))


def _arcsinh_slope(m: Maths, x: Number, y: Number) -> Number:
    return 1 / (_root(m, 1 - 1j * x, 1 + 1j * x, m.cosh(y)) if is_complex(x) else m.hypot(x, 1.0))


def _arccosh_slope(m: Maths, x: Number, y: Number) -> Number:
    if is_complex(x):
        return 1 / _root(m, x - 1, x + 1, m.sinh(y))
    return 1 / (m.sqrt(x - 1) * m.sqrt(x + 1))


def by_scipy(name: str) -> Callable[..., Number]:
    """The function `name` of `scipy.special`, which is optional, and so imported when called."""

    def evaluate(*args: Number) -> Number:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return evaluate


def _expit(x: Plain) -> Number:
    try:
        return by_scipy("expit")(x)
    except ImportError:  # the rule of np.logaddexp needs it, with or without SciPy
        return np.exp(-np.logaddexp(0, np.negative(x)))


# Arithmetic
rule("add", 1, 1, evaluate=columnwise(np.add), traits=Trait.ARITHMETIC)
rule("subtract", 1, -1, evaluate=columnwise(np.subtract), traits=Trait.ARITHMETIC)
rule("negative", -1, traits=Trait.ARITHMETIC)
rule("positive", 1, traits=Trait.SMOOTH)
rule(
    "multiply",
    lambda m, a, b, y: b,
    lambda m, a, b, y: a,
    evaluate=columnwise(np.multiply),
    traits=Trait.ARITHMETIC,
)
Quotient("divide", lambda m, a, b, y: 1 / b, lambda m, a, b, y: -y / b, traits=Trait.KEEPS_NAN)
Quotient("reciprocal", lambda m, x, y: -m.square(y), traits=Trait.KEEPS_NAN)
rule(
    "deg2rad",
    lambda m, x, y: m.pi / 180,
    formula=lambda m, x: x * (m.pi / 180),
    traits=Trait.SMOOTH,
)
rule(
    "rad2deg",
    lambda m, x, y: 180 / m.pi,
    formula=lambda m, x: x * (180 / m.pi),
    traits=Trait.SMOOTH,
)
real_rule(
    "ldexp", lambda m, x, n, y: m.ldexp(m.exact(1), n), None, verbatim=(1,), traits=Trait.SMOOTH
)
TO_SINGLE = ExtraElementwise("astype(float32)", 1, evaluate=np.float32, traits=Trait.SMOOTH)

# Powers. `pown` has a constant whole exponent, and so is defined for a negative base.
rule("square", lambda m, x, y: 2 * x, traits=Trait.ARITHMETIC)
rule("sqrt", lambda m, x, y: 0.5 / m.positive_zero(y), traits=Trait.KEEPS_NAN)
real_rule("cbrt", lambda m, x, y: 1 / (3 * m.square(y)))
Power(
    "pown",
    lambda m, x, k, y: m.strong_multiply(k, m.pown(x, k - 1)),
    None,
    evaluate=np.power,
    verbatim=(1,),
)
Power(
    "power",
    lambda m, a, b, y: m.strong_multiply(b, m.closed_power(a, b - 1)),
    lambda m, a, b, y: m.strong_multiply(y, m.log(a)),
    kink=_root_of_zero,
)
# An exponent that may or may not be whole. Only intervals tell it from `power`.
rule(
    "any_power",
    lambda m, a, b, y: m.strong_multiply(b, m.any_power(a, b - 1)),
    lambda m, a, b, y: m.strong_multiply(y, m.log(a)),
    evaluate=np.power,
    kink=_root_of_zero,
)
real_rule(
    "hypot",
    lambda m, a, b, y: m.cosine_of(a, b),
    lambda m, a, b, y: m.cosine_of(b, a),
    kink=lambda a, b, y: y == 0,
)

# Exponentials and logarithms
rule("exp", lambda m, x, y: y, traits=Trait.SMOOTH | Trait.REGULAR | Trait.LONG)
rule("exp2", lambda m, x, y: y * m.log(m.exact(2)), traits=Trait.SMOOTH)
rule("expm1", lambda m, x, y: m.exp(x), traits=Trait.SMOOTH | Trait.KEEPS_NAN)
rule("log", lambda m, x, y: m.log_slope(x), traits=Trait.KEEPS_NAN | Trait.LONG)
rule("log2", lambda m, x, y: m.log_slope(x) / m.log(m.exact(2)))
rule("log10", lambda m, x, y: m.log_slope(x) / m.log(m.exact(10)))
rule("log1p", lambda m, x, y: m.log_slope(1 + x), traits=Trait.KEEPS_NAN)
real_rule(
    "logaddexp",
    lambda m, a, b, y: m.expit(m.gap(a, b)),
    lambda m, a, b, y: m.expit(m.gap(b, a)),
    traits=Trait.SMOOTH | Trait.LONG,
)
real_rule(
    "logaddexp2",
    lambda m, a, b, y: m.expit(m.gap(a, b) * m.log(m.exact(2))),
    lambda m, a, b, y: m.expit(m.gap(b, a) * m.log(m.exact(2))),
    traits=Trait.SMOOTH,
)

# Trigonometric and hyperbolic functions
rule(
    "sin",
    lambda m, x, y: m.cos(x),
    traits=Trait.SMOOTH | Trait.REGULAR | Trait.LONG | Trait.SPECULATIVE,
)
rule(
    "cos",
    lambda m, x, y: -m.sin(x),
    traits=Trait.SMOOTH | Trait.REGULAR | Trait.LONG | Trait.SPECULATIVE,
)
rule("tan", lambda m, x, y: 1 + m.square(y))
rule("arcsin", lambda m, x, y: 1 / _cosine(m, x, m.cos, y))
rule("arccos", lambda m, x, y: -1 / _cosine(m, x, m.sin, y))
rule("arctan", lambda m, x, y: m.arctan_slope(x), traits=Trait.SMOOTH)
real_rule(
    "arctan2",
    lambda m, a, b, y: m.cosine_of(b, a) / m.hypot(a, b),
    lambda m, a, b, y: -m.cosine_of(a, b) / m.hypot(a, b),
    kink=lambda a, b, y: (a == 0) & (b <= 0),
)
rule("sinh", lambda m, x, y: m.cosh(x), traits=Trait.SMOOTH | Trait.LONG)
rule("cosh", lambda m, x, y: m.sinh(x), traits=Trait.SMOOTH | Trait.LONG)
rule("tanh", lambda m, x, y: m.sech_squared(x), traits=Trait.SMOOTH | Trait.REGULAR)
rule(
    "arcsinh",
    _arcsinh_slope,
    traits=Trait.SMOOTH,
)
rule("arccosh", _arccosh_slope)
rule("arctanh", lambda m, x, y: m.log_slope(m.one_minus_square(x)))

# scipy.special
SPECIAL = ("erf", "erfc", "ndtr", "expit")
rule(
    "erf",
    lambda m, x, y: 2 / m.sqrt(m.pi) * m.exp(-m.square(x)),
    evaluate=by_scipy("erf"),
    traits=Trait.SMOOTH | Trait.REGULAR | Trait.LONG,
)
rule(
    "erfc",
    lambda m, x, y: -2 / m.sqrt(m.pi) * m.exp(-m.square(x)),
    evaluate=by_scipy("erfc"),
    traits=Trait.SMOOTH | Trait.KEEPS_NAN | Trait.LONG,
)
rule(
    "ndtr",
    lambda m, x, y: 1 / m.sqrt(2 * m.pi) * m.exp(-m.square(x) / 2),
    evaluate=by_scipy("ndtr"),
    traits=Trait.SMOOTH | Trait.KEEPS_NAN | Trait.LONG,
)
real_rule(
    "expit",
    lambda m, x, y: m.sech_squared(x / 2) / 4,
    evaluate=_expit,
    traits=Trait.SMOOTH | Trait.KEEPS_NAN | Trait.LONG,
)

# Kinks. The last operand of `step` is the share of the derivative that a tie gets.
real_rule(
    "absolute", lambda m, x, y: 2 * m.step(x, 0.0, 0.5) - 1, kink=_at_zero, traits=Trait.REGULAR
)
real_rule(
    "copysign",
    lambda m, a, b, y: (2 * m.step(a, 0.0, 0.5) - 1) * m.copysign(1.0, b),
    None,
    kink=lambda a, b, y: (a == 0) | (b == 0),
)
real_rule(
    "maximum",
    lambda m, a, b, y: m.step(a, b, 0.5),
    lambda m, a, b, y: m.step(b, a, 0.5),
    kink=_tied,
    traits=Trait.REGULAR,
)
real_rule(
    "minimum",
    lambda m, a, b, y: m.step(b, a, 0.5),
    lambda m, a, b, y: m.step(a, b, 0.5),
    kink=_tied,
    traits=Trait.REGULAR,
)
real_rule(
    "fmax",
    lambda m, a, b, y: m.unless_nan(a, b, m.step(a, b, 0.5)),
    lambda m, a, b, y: m.unless_nan(b, a, m.step(b, a, 0.5)),
    kink=_tied,
)
real_rule(
    "fmin",
    lambda m, a, b, y: m.unless_nan(a, b, m.step(b, a, 0.5)),
    lambda m, a, b, y: m.unless_nan(b, a, m.step(a, b, 0.5)),
    kink=_tied,
)
real_rule(
    "clip",
    lambda m, x, lo, hi, y: m.step(x, lo, 1.0) * m.step(hi, x, 1.0),
    lambda m, x, lo, hi, y: m.step(lo, x, 0.0) * m.step(hi, lo, 1.0),
    lambda m, x, lo, hi, y: m.step(m.maximum(x, lo), hi, 0.0),
    formula=lambda m, x, lo, hi: m.minimum(m.maximum(x, lo), hi),
    kink=lambda x, lo, hi, y: (x == lo) | (x == hi),
)

# Jumps: the derivative is that of the piece on which the point lies.
real_rule("sign", None, kink=_at_zero)
real_rule("floor", None, kink=_whole)
real_rule("ceil", None, kink=_whole)
real_rule("trunc", None, kink=lambda x, y: (x == y) & (x != 0))
real_rule("rint", None, kink=lambda x, y: abs(x - y) == 0.5)
real_rule("spacing", None)
real_rule("floor_divide", None, None, kink=_divides)
real_rule("remainder", 1, lambda m, a, b, y: -m.floor_divide(a, b), kink=_divides)
real_rule(
    "fmod", 1, lambda m, a, b, y: -m.rint((a - y) / b), kink=lambda a, b, y: (y == 0) & (a != 0)
)
real_rule("heaviside", None, lambda m, x, h, y: m.equal(x, 0.0), kink=_at_zero)
real_rule("nextafter", 1, None, traits=Trait.SMOOTH)

# Results that are constants to every mode
_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
#: The primitives whose result changes only by jumping
JUMPS = frozenset({*_COMPARISONS, *"sign floor ceil trunc rint floor_divide heaviside".split()})
for _name in _COMPARISONS:
    rule(_name, None, None, differentiable=False, kink=_tied)
for _name in ("logical_and", "logical_or", "logical_xor"):
    rule(_name, None, None, differentiable=False)
for _name in ("logical_not", "isnan", "isinf", "isfinite", "signbit"):
    rule(_name, None, differentiable=False)
rule("exponent", None, evaluate=lambda x: np.frexp(x)[1], differentiable=False)
rule(
    "whole",
    None,
    evaluate=lambda x: np.asarray(x).astype(np.int64)[()],
    formula=lambda m, x: m.trunc(x),
    differentiable=False,
)
rule("stop_gradient", None, evaluate=lambda x: np.array(x)[()], differentiable=False)


# The parts from which the partials above are built
def _real_or_nan(x: Number) -> Number:
    return x if np.iscomplexobj(x) else np.where(np.less(x, 0), np.nan, np.abs(x))[()]


real_rule(
    "step",
    *(None, None, None),
    formula=lambda m, a, b, tie: m.where(
        a > b, m.exact(1), m.where(a < b, m.exact(0), m.where(a == b, tie, m.exact(np.nan)))
    ),
)
real_rule(
    "unless_nan",
    *(None, None, lambda m, a, b, share, y: m.logical_not(m.logical_or(m.isnan(a), m.isnan(b)))),
    formula=lambda m, a, b, share: m.where(
        m.isnan(b), m.exact(1), m.where(m.isnan(a), m.exact(0), share)
    ),
)
# An element's share of the derivative of an extremum, which `count` elements attain
real_rule("tie_share", None, None, formula=lambda m, hit, count: hit / count, differentiable=False)
# The size by which to choose a pivot. Over an interval it is one number, so the choice is decided.
rule("magnitude", None, formula=lambda m, x: m.absolute(x), differentiable=False)
# A term of at most this size that is left out: 0 at a point, but an interval holds all it can be
rule("neglected", None, formula=lambda m, size: 0 * size, differentiable=False)
# Whether x is NaN. Over an interval it is undecided if the function may be undefined, or may jump.
rule("is_broken", None, formula=lambda m, x: m.isnan(x), differentiable=False)
# x, of which intervals drop what is known to be impossible
real_rule("within", 1, None, None, formula=lambda m, x, low, high: x)
# a ** b with 0 ** 0 = 1, which intervals leave undefined but the slope of x ** 1 needs
rule("closed_power", *ELEMENTWISE["power"].partials, formula=lambda m, a, b: m.power(a, b))
# a - b, but 0 for equal infinities
real_rule("gap", 1, -1, formula=lambda m, a, b: m.where(a == b, m.exact(0), a - b))
# x, but +0 for -0, so that the slope at the edge of a domain has the sign of that inside it
rule("positive_zero", 1, formula=lambda m, x: x + 0.0)
# 1 / x where log(x) is defined. Elsewhere NaN: a NaN value must not come with a plausible slope.
Quotient(
    "log_slope",
    lambda m, x, y: -m.square(y),
    evaluate=lambda x: 1 / _real_or_nan(x),
    traits=Trait.KEEPS_NAN,
)
# a log(a / b), and 0 where a is. Intervals bound it there, which they cannot do for the product.
real_rule(
    "x_log_ratio",
    lambda m, a, b, y: m.log(a / b) + 1,
    lambda m, a, b, y: -m.strong_multiply(a, m.log_slope(b)),
    formula=lambda m, a, b: m.strong_multiply(a, m.log(a / b)),
)
rule("one_minus_square", lambda m, x, y: -2 * x, formula=lambda m, x: (1 - x) * (1 + x))
rule(
    "arctan_slope",
    lambda m, x, y: -2 * m.strong_multiply(x, y) * y,
    formula=lambda m, x: 1 / (1 + x * x),
)
rule(
    "sech_squared", lambda m, x, y: -2 * m.tanh(x) * y, formula=lambda m, x: m.square(1 / m.cosh(x))
)
# A component over the length of its vector, and 0 at the origin
real_rule(
    "ratio",
    lambda m, x, length, y: 1 / length,
    lambda m, x, length, y: -m.strong_multiply(y, 1 / length),
    formula=lambda m, x, length: m.where(x == 0, m.exact(0), x / length),
)
# a / hypot(a, b), and 0 at the origin
real_rule(
    "cosine_of",
    lambda m, a, b, y: m.strong_multiply(m.square(m.cosine_of(b, a)), 1 / m.hypot(a, b)),
    lambda m, a, b, y: -m.strong_multiply(y * m.cosine_of(b, a), 1 / m.hypot(a, b)),
    formula=lambda m, a, b: m.ratio(a, m.hypot(a, b)),
)
