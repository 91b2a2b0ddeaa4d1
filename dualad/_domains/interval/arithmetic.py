"""Interval arithmetic on bare ends: all that needs no elementary function.

The functions follow IEEE 1788's set-based model. `opencl_kernels/interval.cl` is their twin.
A condition is an interval too: [0, 0] is false, [1, 1] true and [0, 1] undecided.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.fpu import default_environment
from dualad._domains.interval import rounding
from dualad._domains.interval.rounding import LARGEST, Floats

#: The bits of a decoration. True is `UNDEFINED`, so a plain truth value says the worst.
UNDEFINED, JUMPS = np.uint8(1), np.uint8(2)


class Ends(NamedTuple):
    """Intervals `[lo, hi]`. `lo` is never +inf nor `hi` -inf; both are NaN for the empty set.

    `decoration` says what the function that gave the interval may do somewhere on its input: be
    `UNDEFINED`, where NumPy would give NaN, or have `JUMPS`. It is zero only where the function is
    proved defined and continuous throughout. An operation reports its own decoration, and `apply`
    adds those of the operands.
    """

    lo: Floats
    hi: Floats
    decoration: Any = np.False_

    @property
    def discontinuous(self) -> Any:
        return np.not_equal(self.decoration, 0)

    @property
    def undefined(self) -> Any:
        """Whether the function may be undefined at some points, or at all."""
        return ((self.decoration & UNDEFINED) != 0) | self.empty

    @property
    def empty(self) -> Any:
        return np.isnan(self.lo)

    @property
    def is_zero(self) -> Any:
        return (self.lo == 0) & (self.hi == 0)

    @property
    def vanishes(self) -> Any:
        """Whether the function is zero throughout."""
        return self.is_zero & ~self.discontinuous

    def holds(self, x: float) -> Any:
        return (self.lo <= x) & (x <= self.hi)


#: The operations that intervals have of their own, by the name of their primitive
OPERATIONS: dict[str, Callable[..., Ends]] = {}
#: These decide themselves how their operands' decorations and emptiness count.
SELF_CONTAINED = frozenset(
    "where strong_multiply within magnitude".split()
    + "less less_equal equal isnan is_broken logical_not".split()
)


def operation(function: Callable[..., Ends]) -> Callable[..., Ends]:
    OPERATIONS[function.__name__.rstrip("_")] = function
    return function


def apply(name: str, operands: list[Ends]) -> Ends:
    """The operation `name`, with all three parts of one shape."""
    with default_environment(), np.errstate(all="ignore"):
        return inheriting(OPERATIONS[name](*operands), [] if name in SELF_CONTAINED else operands)


def inheriting(result: Ends, operands: Sequence[Ends]) -> Ends:
    """An elementwise result with its operands' decorations, and empty where one of them is."""
    lo, hi, decoration = result
    empty = np.logical_not(lo <= hi)
    for operand in operands:
        decoration, empty = decoration | operand.decoration, empty | operand.empty
    decoration, empty = np.broadcast_arrays(decoration | empty, empty)
    return Ends(np.where(empty, np.nan, lo + 0.0), np.where(empty, np.nan, hi + 0.0), decoration)


def points(x: Floats) -> Ends:
    """Doubles as intervals. An infinity stands for all beyond the largest double, NaN for none."""
    return Ends(np.minimum(x, LARGEST), np.maximum(x, -LARGEST), np.isnan(x))


def given_ends(lo: Floats, hi: Floats) -> Ends:
    """Intervals that no function has computed, so that each is continuous unless it is empty."""
    return Ends(lo, hi, np.isnan(lo))


@operation
def add(a: Ends, b: Ends) -> Ends:
    return Ends(rounding.add_down(a.lo, b.lo), rounding.add_up(a.hi, b.hi))


@operation
def negative(x: Ends) -> Ends:
    return Ends(-x.hi, -x.lo)


@operation
def subtract(a: Ends, b: Ends) -> Ends:
    return add(a, negative(b))


@operation
def multiply(a: Ends, b: Ends) -> Ends:
    a_lo, a_hi, b_lo, b_hi = np.broadcast_arrays(a.lo, a.hi, b.lo, b.hi)
    corners = np.stack([a_lo, a_hi])[:, None], np.stack([b_lo, b_hi])
    lo, hi = rounding.multiply(*corners)
    return Ends(lo.min(axis=(0, 1)), hi.max(axis=(0, 1)))


@operation
def strong_multiply(a: Ends, b: Ends) -> Ends:
    """Where one factor is zero, the other need not be defined."""
    product = apply("multiply", [a, b])
    zero = product.empty & (a.holds(0) | b.holds(0))
    decoration = product.decoration * ~(a.vanishes | b.vanishes)
    return Ends(np.where(zero, 0.0, product.lo), np.where(zero, 0.0, product.hi), decoration)


@operation
def divide(a: Ends, b: Ends) -> Ends:
    flip = b.hi <= 0  # make the divisor positive; an end of zero becomes +0
    lo, hi = np.where(flip, -a.hi, a.lo), np.where(flip, -a.lo, a.hi)
    near, far, _ = absolute(b)
    straddles = (b.lo < 0) & (b.hi > 0) & ~a.is_zero
    lo = np.where(straddles, -np.inf, rounding.divide(lo, np.where(lo >= 0, far, near))[0])
    hi = np.where(straddles, np.inf, rounding.divide(hi, np.where(hi <= 0, far, near))[1])
    return Ends(np.where(b.is_zero, np.nan, lo), hi, b.holds(0))


@operation
def absolute(x: Ends) -> Ends:
    return Ends(np.maximum(np.maximum(x.lo, -x.hi), 0.0) + 0.0, np.maximum(-x.lo, x.hi) + 0.0)


@operation
def magnitude(x: Ends) -> Ends:
    """One number, by which a choice is decided even if `x` is partly undefined."""
    size = absolute(x).hi
    return Ends(size, size, JUMPS * x.discontinuous)


@operation
def square(x: Ends) -> Ends:
    near, far, _ = absolute(x)
    return Ends(rounding.multiply(near, near)[0], rounding.multiply(far, far)[1])


@operation
def sqrt(x: Ends) -> Ends:
    return Ends(rounding.sqrt(np.maximum(x.lo, 0.0))[0], rounding.sqrt(x.hi)[1], x.lo < 0)


@operation
def maximum(a: Ends, b: Ends) -> Ends:
    return Ends(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi))


@operation
def minimum(a: Ends, b: Ends) -> Ends:
    return Ends(np.minimum(a.lo, b.lo), np.minimum(a.hi, b.hi))


def _staircase(function: np.ufunc, x: Ends) -> Ends:
    lo, hi = function(x.lo), function(x.hi)
    return Ends(lo, hi, JUMPS * (lo != hi))


for _name in ("sign", "floor", "ceil", "trunc", "rint"):
    OPERATIONS[_name] = functools.partial(_staircase, getattr(np, _name))


@operation
def within(x: Ends, low: Ends, high: Ends) -> Ends:
    """What is left of `x` between the least of `low` and the greatest of `high`."""
    return Ends(np.maximum(x.lo, low.lo), np.minimum(x.hi, high.hi), x.decoration)


def _condition(surely: Any, possibly: Any, *operands: Ends) -> Ends:
    """A condition has a value everywhere, though its operands may have none."""
    jumps = functools.reduce(np.logical_or, (x.discontinuous for x in operands), surely != possibly)
    return Ends(np.asarray(surely, float), np.asarray(possibly, float), JUMPS * jumps)


def _comparison(surely: Any, possibly: Any, *operands: Ends) -> Ends:
    """It is false where an operand is undefined, as one with NaN is in NumPy."""
    for x in operands:
        surely = surely & ~x.undefined
    return _condition(surely, possibly, *operands)


@operation
def less(a: Ends, b: Ends) -> Ends:
    return _comparison(a.hi < b.lo, a.lo < b.hi, a, b)


@operation
def less_equal(a: Ends, b: Ends) -> Ends:
    return _comparison(a.hi <= b.lo, a.lo <= b.hi, a, b)


@operation
def equal(a: Ends, b: Ends) -> Ends:
    return _comparison((a.hi <= b.lo) & (b.hi <= a.lo), (a.lo <= b.hi) & (b.lo <= a.hi), a, b)


@operation
def isnan(x: Ends) -> Ends:
    return _condition(x.empty, x.undefined, x)


@operation
def is_broken(x: Ends) -> Ends:
    return _condition(x.empty, x.discontinuous, x)


@operation
def logical_not(x: Ends) -> Ends:
    return _comparison(x.is_zero, x.holds(0), x)


@operation
def where(c: Ends, a: Ends, b: Ends) -> Ends:
    """The hull of the branches that can be taken.

    A condition on what is undefined does not count as continuous even if it is decided: at a pole
    NumPy has an infinity, and may take the other branch.
    """
    then, otherwise = c.hi != 0, c.lo == 0
    return Ends(
        np.fmin(np.where(then, a.lo, np.nan), np.where(otherwise, b.lo, np.nan)),
        np.fmax(np.where(then, a.hi, np.nan), np.where(otherwise, b.hi, np.nan)),
        JUMPS * (c.discontinuous | (then & otherwise))
        | then * (a.decoration | a.empty)
        | otherwise * (b.decoration | b.empty),
    )


@operation
def step(a: Ends, b: Ends, tie: Ends) -> Ends:
    """Wherever a tie is possible, both one-sided derivatives count, whatever a point gets."""
    lo, hi = np.asarray(a.lo > b.hi, float), np.asarray(a.hi >= b.lo, float)
    return Ends(lo, hi, JUMPS * (lo != hi))


@operation
def tie_share(hit: Ends, count: Ends) -> Ends:
    """An element that alone can be the extremum is it; among several, each may get any share."""
    lo = np.where(count.hi < 2, hit.hi, 0.0)
    return Ends(lo, hit.hi, JUMPS * (lo != hit.hi))
