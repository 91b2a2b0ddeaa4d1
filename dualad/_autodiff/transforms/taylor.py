"""Derivatives of any order along one direction: `taylor` and `derivative`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad._array.boundary import require_callable, to_output
from dualad._array.wrappers import AfterSelf, Recipe, Wrapper, name_of, transform
from dualad._autodiff.transforms.passes import expanded, flatten_call, forward
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, Traced, is_complex, lift, primal, shape_of
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import STRONG_MULTIPLY, WHERE
from dualad._rules.complexes import COMPLEX, IMAG, REAL
from dualad._rules.elementwise import m
from dualad._rules.structure import full, stack

#: Up to this order, nesting forward mode is as quick as a series.
_NESTED = 2


def _checked(order: Any) -> int:
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 0:
        raise ValueError(f"order must be a whole number that is not negative, not {order!r}")
    return int(order)


def _as_remainders(terms: list[Number]) -> list[Number]:
    """Over intervals, make each term unbounded if the one before it may jump or be undefined.

    It would bound the derivative on each smooth piece, but Lagrange's remainder needs one piece.
    """
    under = primal(terms[0])
    if not isinstance(under, Interval | Traced) or not under._encloses:
        return terms
    if is_complex(terms[0]):
        parts = (_as_remainders(list(map(part, terms))) for part in (REAL, IMAG))
        return list(map(COMPLEX, *parts))
    bounds, anything = terms[:1], lift(Interval.entire(), under)
    forked = False if isinstance(under, Interval) else under._may_fork()
    for term in terms[1:]:
        jumps = m.logical_or(m.is_broken(bounds[-1]), forked)
        doubt = m.logical_and(jumps, m.logical_not(m.isnan(term)))
        bounds.append(WHERE(doubt, anything, term))
    return bounds


@entry_point
def taylor(f: Callable[..., Any], x: Any, order: int) -> Any:
    """The coefficients of `f(x + t)` in `t`, from `t**0` to `t**order`, along a new first axis.

    Coefficient k is the k-th derivative over k!, elementwise when `f` is. The cost is quadratic in
    `order`. Over an `Interval`, each bounds the remainder of the polynomial before it.

    Args:
        f: A function of one argument.
        x: The centre of the series. For an array, `t` is added to every element.
        order: The highest power of `t`.

    >>> taylor(lambda x: 1 / (1 - x), 0.5, 4)
    array([ 2.,  4.,  8., 16., 32.])
    """
    require_callable(f, "taylor")
    count = _checked(order) + 1
    outcome, series = expanded(flatten_call(f, x), max(order, 1))
    return outcome.tree.unflatten(
        to_output(stack(_as_remainders(terms[:count]))) for terms in series
    )


def _times_factorial(term: Number, order: int, step: float) -> Number:
    """`term * order! / step**order`, by factors that are exact even in single precision."""
    whole, factor = 1, 1.0
    for k in range(1, order + 1):
        if whole * k >= 1 << 24 or not 2**-60 < factor < 2**60:
            term, whole, factor = STRONG_MULTIPLY(term, factor), 1, 1.0
        whole, factor = whole * k, factor * k / step
    return STRONG_MULTIPLY(term, factor)


@dataclass(unsafe_hash=True, repr=False)
class _Derivative(Wrapper):
    function: Callable[..., Any]
    order: int

    def __repr__(self) -> str:
        return f"derivative({name_of(self.function)}, {self.order})"

    def __reduce__(self) -> Recipe:
        return derivative, (self.function, self.order)

    def _as_method(self) -> Wrapper:
        return AfterSelf(self.function, self)

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not args:
            args, kwargs = self._by_position(args, kwargs)
        if not args and "x" not in kwargs:
            raise TypeError(f"{self!r} needs the point as its first argument")
        x, args, order = args[0] if args else kwargs.pop("x"), args[1:], self.order
        inner = _Derivative(self.function, order - 1) if 1 < order <= _NESTED else self.function
        problem = flatten_call(
            lambda v: inner(v, *args, **kwargs), x, rest=(*args, *kwargs.values())
        )
        if order <= _NESTED:
            outcome, pushed = forward(problem, [full(1, shape_of(v), v) for v in problem.inputs])
            return outcome.tree.unflatten(map(to_output, pushed)) if order else outcome.value()
        # With this step the last term is about as large as the derivative: neither underflows.
        step = 2.0 ** round(math.lgamma(order + 1) / order / math.log(2))
        outcome, series = expanded(problem, order, step)
        return outcome.tree.unflatten(
            to_output(_times_factorial(s[-1], order, step)) for s in series
        )


@transform
def derivative(f: Callable[..., Any], order: int = 1) -> Wrapper:
    """A function that gives a derivative of `f(x + t)` in `t`, which is elementwise when `f` is.

    High orders come from Taylor series, at a cost that is quadratic in `order`.

    Args:
        f: It is differentiated with respect to its first argument. For an array, `t` is added to
            every element.
        order: How many times to differentiate.

    >>> derivative(lambda x: x**3, 2)([1, 2])
    array([ 6., 12.])
    """
    require_callable(f, "derivative")
    return _Derivative(f, _checked(order))
