"""Quotients with a removable singularity at 0, and their derivatives of every order.

Differentiating `sin(x) / x` as written cancels near 0 and fails at 0. So each derivative is a
primitive of its own: a power series near 0, and a recurrence beyond.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from dualad._core.values import Number, is_complex, primal, unwrap
from dualad._rules.chain import ExtraElementwise, Maths, Trait

#: The numerators' derivatives at 0, which repeat after four
_AT_ZERO = {"sine": (0, 1, 0, -1), "exponential": (1, 1, 1, 1)}


def _sine(m: Maths, x: Number, k: int) -> Number:
    return (m.cos(x) if k % 2 else m.sin(x)) * (-1 if k % 4 > 1 else 1)


def _exponential(m: Maths, x: Number, k: int) -> Number:
    return m.exp(x) if k else m.expm1(x)


def _terms(x: Number, reach: int) -> int:
    """How many terms of the series leave a tail below the precision of `x`."""
    bits = getattr(getattr(primal(x), "_context", None), "prec", 53) + 10
    count = reach
    while math.lgamma(count + 1) - count * math.log(reach) < bits * math.log(2):
        count += 1
    return count


def _formula(kind: str, order: int, m: Maths, x: Number) -> Number:
    # Beyond `reach`, the recurrence x q(k) = f(k) - k q(k - 1) does not amplify errors much.
    reach = max(1, order // 2)
    near = m.less(m.magnitude(x), reach)
    small, large = m.where(near, x, m.exact(0)), m.where(near, m.exact(reach), x)
    numerator = _sine if kind == "sine" else _exponential
    far = numerator(m, large, 0) / large
    for k in range(1, order + 1):
        far = (numerator(m, large, k) - k * far) / large
    series = m.neglected(m.exact(3.0**reach))  # the tail's factor is within exp(reach)
    for j in reversed(range(_terms(x, reach))):
        k = order + j + 1
        series = series * small / (j + 1) + m.exact(_AT_ZERO[kind][k % 4]) / k
    result = m.where(near, series, far)
    return m.within(result, -1.0, 1.0) if kind == "sine" and not is_complex(x) else result


def _as_written(kind: str, x: Number) -> Number:
    safe = np.where(x == 0, 1, x)
    return np.where(x == 0, 1, (np.sin if kind == "sine" else np.expm1)(safe) / safe)[()]


@functools.cache
def quotient(kind: str, order: int) -> ExtraElementwise:
    """That derivative of sin(x) / x, for "sine", or of expm1(x) / x, for "exponential"."""
    return ExtraElementwise(
        f"{kind} quotient {order}",
        lambda m, x, y: quotient(kind, order + 1)(x),
        evaluate=None if order else functools.partial(_as_written, kind),
        formula=functools.partial(_formula, kind, order),
        traits=Trait.SMOOTH,
    )


def sinc(x: Number) -> Number:
    return quotient("sine", 0)(unwrap(Maths(x).pi * x))
