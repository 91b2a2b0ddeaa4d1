"""The primitives that intervals compose from others, eagerly and in kernels alike.

A primitive that is neither here nor in `OPERATIONS` is computed by the formula in the rule table.
Without one of those either, it needs an entry in `ENCLOSURES`, or is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from dualad._core.values import Number, Primitive
from dualad._domains.interval import elementary, powers  # noqa: F401 (they fill OPERATIONS)
from dualad._domains.interval.arithmetic import OPERATIONS
from dualad._domains.interval.rounding import LARGEST
from dualad._rules.chain import Elementwise, Maths
from dualad._rules.contractions import Extremum, Product
from dualad._rules.structure import Concatenate, Linear
from dualad.errors import LostDerivativeError, explain


def _ratio(m: Maths, part: Number, length: Number) -> Number:
    """A direction cosine. At the origin it has every one-sided value."""
    anything = 2 * m.step(m.exact(0), m.exact(0), 0.5) - 1
    return m.where(length > 0, m.within(part / length, -1.0, 1.0), anything)


def _one_minus_square(m: Maths, x: Number) -> Number:
    factored = (1 - m.absolute(x)) * (1 + m.absolute(x))  # the tighter form near 1
    return m.within(1 - m.square(x), factored, factored)


def _remainder(m: Maths, a: Number, b: Number) -> Number:
    return m.within(a - b * m.floor(a / b), m.minimum(b, 0.0), m.maximum(b, 0.0))


def _fmod(m: Maths, a: Number, b: Number) -> Number:
    return m.within(a - b * m.trunc(a / b), m.negative(m.absolute(b)), m.absolute(b))


def _log_of_sum(m: Maths, a: Number, b: Number, log_base: Number) -> Number:
    return m.maximum(a, b) + m.log1p(m.exp(m.negative(m.absolute(a - b)) * log_base)) / log_base


def _truth(m: Maths, x: Number) -> Number:
    return m.logical_not(m.logical_not(x))


def _ignoring_nan(m: Maths, a: Number, b: Number, both: Number) -> Number:
    return m.where(m.isnan(a), b, m.where(m.isnan(b), a, both))


COMPOSED: dict[str, Callable[..., Number]] = {
    "positive": lambda m, x: x,
    "positive_zero": lambda m, x: x,
    "stop_gradient": lambda m, x: x,
    "accumulate": lambda m, a, b: a + b,
    "gap": lambda m, a, b: a - b,
    "reciprocal": lambda m, x: 1 / x,
    "log_slope": lambda m, x: 1 / m.within(x, 0.0, inf),
    "arctan_slope": lambda m, x: 1 / (1 + m.square(x)),
    "one_minus_square": _one_minus_square,
    "ratio": _ratio,
    "neglected": lambda m, size: m.within(m.exact(inf) + m.exact(-inf), -size, size),
    "cosine_of": lambda m, a, b: _ratio(m, a, m.hypot(a, b)),
    "closed_power": lambda m, a, b: m.where(m.logical_and(a == 0, b == 0), 1.0, m.power(a, b)),
    "ldexp": lambda m, x, n: x * m.pown(m.exact(2), n),
    "logaddexp": lambda m, a, b: _log_of_sum(m, a, b, m.exact(1)),
    "logaddexp2": lambda m, a, b: _log_of_sum(m, a, b, m.log(m.exact(2))),
    "floor_divide": lambda m, a, b: m.floor(a / b),
    "remainder": _remainder,
    "fmod": _fmod,
    "heaviside": lambda m, x, h: m.where(x > 0, 1.0, m.where(x < 0, 0.0, h + 0 * x)),
    # A real zero has no sign, so where b can be zero, both signs count.
    "copysign": lambda m, a, b: m.absolute(a) * (2 * m.step(b, 0.0, 0.5) - 1),
    "fmax": lambda m, a, b: _ignoring_nan(m, a, b, m.maximum(a, b)),
    "fmin": lambda m, a, b: _ignoring_nan(m, a, b, m.minimum(a, b)),
    "greater": lambda m, a, b: m.less(b, a),
    "greater_equal": lambda m, a, b: m.less_equal(b, a),
    "not_equal": lambda m, a, b: m.logical_not(m.equal(a, b)),
    "logical_and": lambda m, a, b: m.minimum(_truth(m, a), _truth(m, b)),
    "logical_or": lambda m, a, b: m.maximum(_truth(m, a), _truth(m, b)),
    "logical_xor": lambda m, a, b: m.not_equal(_truth(m, a), _truth(m, b)),
    # The members are real numbers, but an unbounded function without a value may have a pole.
    "isinf": lambda m, x: m.logical_and(m.isnan(x), m.greater_equal(m.absolute(x), LARGEST)),
    "isfinite": lambda m, x: m.logical_not(m.isnan(x)),
}

#: How intervals compute the primitives of higher layers, which enter themselves here. Each takes
#: the primitive and its operands as real intervals. Kernels have none of them.
ENCLOSURES: dict[Primitive, Callable[..., Number]] = {}


def can_enclose(primitive: Primitive) -> bool:
    """Whether `Interval._apply` takes `primitive`, for real operands."""
    if primitive in ENCLOSURES or primitive.composite is not None:
        return True
    if isinstance(primitive, Elementwise):
        name = primitive.name
        return name in OPERATIONS or name in COMPOSED or primitive.formula is not None
    return isinstance(primitive, Linear | Concatenate | Product | Extremum)


def formula_for(primitive: Elementwise) -> Callable[..., Number] | None:
    """How intervals compose `primitive`; None if they have it of their own."""
    if primitive.name in OPERATIONS:
        return None
    formula = COMPOSED.get(primitive.name, primitive.formula)
    if formula is None:
        raise cannot_enclose(primitive.name)
    return formula


def cannot_enclose(operation: str) -> LostDerivativeError:
    return LostDerivativeError(
        explain(
            f"dualad cannot enclose {operation} over intervals.",
            "Write it with elementary functions, sums and products, which intervals have.",
            operation=operation,
        )
    )
