"""Constraint propagation (HC4): each operation of a tape, solved for its operands.

After a schedule has run, a pass back from its results narrows each value to where the operations
that use it can have theirs. Operands have the form that `_quick.py` describes. A bound that is NaN
says nothing. Once a value is empty its box has no solution, and any later bound is true.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dualad.verified._boxes import Floats
from dualad.verified._quick import LARGEST_ANGLE, LARGEST_POWER, SIGNS

#: Relative margins, far above the errors of arithmetic and of `exp` and `log`, and of powers whose
#: exponent is itself rounded. Then an absolute one for angles.
_MARGIN, _POWER_MARGIN, _ANGLE_MARGIN = 4e-15, 1e-12, 1e-9


def raised(bounds: Floats, margin: float = _MARGIN) -> Floats:
    """Upper bounds that hold despite rounding, underflow and overflow."""
    bounds = np.maximum(bounds, -1e308)
    return bounds + (abs(bounds) * margin + 1e-290)


def _corners(combine: np.ufunc, a: Floats, b: Floats) -> Floats:
    first, second = combine(a[0], b), combine(a[1], b[::-1])
    return np.maximum(np.maximum(first, second), -np.minimum(first, second)[::-1])


def _quotient(y: Floats, factor: Floats) -> Floats:
    """The `x` for which `x * factor` can be `y`. An end of zero is approached from inside."""
    straddles = np.minimum(factor[0], factor[1]) > 0
    return _corners(np.divide, y, np.where(straddles, np.nan, -(0.0 - factor)))


def _either_sign(size: Floats, x: Floats) -> Floats:
    return np.where(x < -size[1], size[1], size[0])


def _root(k: int, y: Floats, x: Floats) -> Floats:
    size = np.copysign(abs(y) ** (1 / k), y)
    size = raised(size, _MARGIN if k == 2 else _POWER_MARGIN)
    return size if k % 2 else _either_sign(size, x)


def _base(y: Floats, x: Floats, exponent: Floats) -> Floats:
    is_fixed = (exponent[0] == -exponent[1]) & (abs(exponent[0]) > 0.01)
    ends = abs(y) ** np.where(is_fixed, 1 / exponent[0], np.nan)
    return raised(np.stack([np.maximum(*ends), -np.minimum(*ends)]), _POWER_MARGIN)


def _angle(crest: float, y: Floats, x: Floats) -> Floats:
    """The last angle up to each bound whose distance from a `crest` is from `near` to `far`."""
    near, far = np.arccos(np.clip(y * SIGNS, -1, 1)) - SIGNS * _ANGLE_MARGIN
    t = (x - SIGNS * crest + math.pi) % (2 * math.pi) - math.pi
    last = np.where(t >= near, far, np.where(t >= -far, -near, far - 2 * math.pi))
    return np.where(abs(x) < LARGEST_ANGLE, x + (last - t + _ANGLE_MARGIN), np.nan)


def _at_most(y: Floats, *operands: Floats) -> Floats:
    return np.stack([y[0], np.full_like(y[0], np.nan)])


#: For each operand, its bounds before `raised`, given the result `y` and the operands. Each of
#: these operations is undefined wherever one of its operands is.
INVERSES: dict[str, Sequence[Callable[..., Floats]]] = {
    "add": (lambda y, a, b: y + b[::-1], lambda y, a, b: y + a[::-1]),
    "scale": (lambda y, a, positive_point: y / positive_point[0],),
    "multiply": (lambda y, a, b: _quotient(y, b), lambda y, a, b: _quotient(y, a)),
    "divide": (lambda y, a, b: _corners(np.multiply, y, b), lambda y, a, b: _quotient(a, y)),
    "absolute": (_either_sign,),
    "maximum": (_at_most, _at_most),
    "sqrt": (lambda y, x: y * abs(y),),
    "exp": (lambda y, x: np.log(y * SIGNS) * SIGNS,),
    "log": (lambda y, x: np.exp(y * SIGNS) * SIGNS,),
    "power": (_base,),
    "sin": (functools.partial(_angle, math.pi / 2),),
    "cos": (functools.partial(_angle, 0.0),),
    **{f"pown {k}": (functools.partial(_root, k),) for k in range(2, LARGEST_POWER + 1)},
}
