"""The maths namespace on Python floats, with which the modes evaluate rules for scalars.

Its functions are ten times as fast as NumPy's on one number, but may raise one of `TROUBLE`
where NumPy would return NaN or infinity. The caller then takes the general path.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np

from dualad._rules.chain import Elementwise
from dualad._rules.elementwise import ELEMENTWISE

TROUBLE = (ArithmeticError, ValueError)

#: Functions whose Python form gives the very bits that NumPy gives for a scalar.
IDENTICAL: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "sqrt": math.sqrt,
    "power": math.pow,
    "pown": math.pow,
    "square": lambda x: x * x,
}

_CLOSE: dict[str, Callable[..., float]] = {
    "strong_multiply": lambda a, b: a * b if a and b else 0.0,
    "closed_power": math.pow,
    "where": lambda condition, a, b: a if condition else b,
    "log_slope": lambda x: 1 / x if x > 0 else math.log(x),  # else: raises, or is NaN
    **{name: getattr(math, name) for name in "exp log sin cos sinh cosh tanh hypot isnan".split()},
}


def _through_numpy(rule: Elementwise, *args: float) -> float:
    with np.errstate(all="ignore"):
        return float(rule.evaluate(*args))


FLOATS = SimpleNamespace(exact=float, pi=math.pi)
for _name, _rule in ELEMENTWISE.items():
    _fallback = partial(_rule.formula, FLOATS) if _rule.formula else partial(_through_numpy, _rule)
    setattr(FLOATS, _name, IDENTICAL.get(_name) or _CLOSE.get(_name) or _fallback)
