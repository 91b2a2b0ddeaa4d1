"""`**` and `np.power`: the choice among the primitives for whole and for real exponents."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualad._core.values import Number, Value, common_domain, dtype_of, is_complex, primal
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m

#: From here on every double is even, and `k - 1` in the rule of the integer power would round.
_LARGEST_WHOLE_EXPONENT = 2.0**53


def power(base: Number, exponent: Any) -> Number:
    """`**`. A whole exponent means the integer power, which takes a negative base."""
    if type(exponent) is int and exponent == 2:
        return m.square(base)
    if is_complex(exponent):
        return m.power(base if is_complex(base) else COMPLEX.bind((base, 0.0)), exponent)
    if isinstance(exponent, Value):
        return (m.any_power if _may_be_whole(base, exponent) else m.power)(base, exponent)
    if _is_rounded(exponent) and common_domain([base]) is not None:
        return _long_power(base, exponent)
    if isinstance(exponent, int | float):
        exponent = float(exponent) if type(exponent) is not np.float64 else exponent
        if exponent in (2, 0.5) and type(exponent) is float:
            return m.square(base) if exponent == 2 else m.sqrt(base)
    else:
        exponent = exponent.astype(np.result_type(dtype_of(base), exponent, 1.0))
    whole, huge = exponent == np.rint(exponent), abs(exponent) >= _LARGEST_WHOLE_EXPONENT
    if np.any(huge):
        return m.any_power(WHERE(huge, m.absolute(base), base), exponent)
    if np.all(whole):
        return m.pown(base, exponent)
    return m.any_power(base, exponent) if np.any(whole) else m.power(base, exponent)


def _may_be_whole(base: Number, exponent: Value) -> bool:
    """Whether to ask a domain for the integer power too. Floats have one power for both."""
    under = primal(exponent)
    return under._may_be_whole if isinstance(under, Value) else common_domain([base]) is not None


def _is_rounded(exponent: Number | int) -> bool:
    """Whether it holds whole numbers that may be no doubles."""
    if isinstance(exponent, int):
        return abs(exponent) > _LARGEST_WHOLE_EXPONENT
    if dtype_of(exponent).kind not in "iu":
        return False
    return bool(np.any(abs(exponent * 1.0) >= _LARGEST_WHOLE_EXPONENT))


def _long_power(base: Number, exponent: Any) -> Number:
    """NumPy would round the exponent. Intervals and `mpf`s take it as a sum of doubles."""
    rest, factors = np.asarray(exponent).astype(object), []
    while np.any(rest != 0):
        head = np.frompyfunc(_leading_bits, 1, 1)(rest)
        factors.append(power(base, np.array(head, float)[()]))
        rest = rest - head
    return functools.reduce(m.multiply, factors)


def _leading_bits(k: int) -> int:
    spare = max(abs(k).bit_length() - 53, 0)
    return (abs(k) >> spare << spare) * (-1 if k < 0 else 1)
