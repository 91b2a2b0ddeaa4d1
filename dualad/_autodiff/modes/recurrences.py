"""The arithmetic of power series, a term at a time.

A term is any number. The float 0.0 stands for an exact zero of any shape, which is never
multiplied: a polynomial costs by its degree, and zero wins over NaN as in all derivatives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, shape_of, unwrap
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, scale
from dualad._rules.elementwise import m
from dualad._rules.structure import broadcast

#: A scalar of float64 is held as a Python float, whose arithmetic is faster.
Term: TypeAlias = "Number | float"
ZERO = 0.0
Times: TypeAlias = Callable[[Any, Any], Number]


def is_zero(term: Term | None) -> bool:
    return term is None or (type(term) is float and not term)


def boxed(term: Term) -> Number:
    return np.float64(term) if isinstance(term, float) else term


class Recurrence(NamedTuple):
    #: Each pair is a series and a lag: term k needs its terms up to k minus the lag.
    needs: Sequence[tuple[Terms, int]]
    #: It gives term k from k and the earlier terms. None stands for zero.
    term: Callable[[int, Terms], Term | None]


class Terms(list[Term]):
    """The terms known so far. `rule` gives the recurrence for the rest; without one they are 0."""

    __slots__ = ("_recurrence", "_rule", "_shape", "are_floats")

    def __init__(self, value: Term, rule: Callable[[], Recurrence] | None) -> None:
        self._shape, self._rule, self.are_floats = shape_of(value), rule, True
        self._recurrence: Recurrence | None = None
        self.add(value)

    def add(self, term: Term | None) -> None:
        term = ZERO if term is None else term
        if type(term) is not float or self._shape:
            if type(term) is np.float64 and not self._shape:
                term = float(term)
            elif is_zero(term):
                term = ZERO
            else:
                term = broadcast(boxed(term), self._shape)
                self.are_floats = False
        self.append(term)

    def like(self) -> Terms:
        """A new series of this shape, with only its first term, 0."""
        terms = Terms(ZERO, None)
        terms._shape = self._shape
        return terms

    def forget_rule(self) -> None:
        self._rule = self._recurrence = None

    def extend_to(self, order: int) -> None:
        """This does not recurse, since some rules lead to as many series as the order is high."""
        wanted = [(self, order)]
        while wanted:
            terms, last = wanted[-1]
            k = len(terms)
            if k > last:
                wanted.pop()
            elif terms._rule is None:
                terms += [ZERO] * (last + 1 - k)
            else:
                recurrence = terms._recurrence = terms._recurrence or terms._rule()
                for other, lag in recurrence.needs:
                    if len(other) <= k - lag:
                        wanted.append((other, k - lag))
                        break
                else:
                    terms.add(recurrence.term(k, terms))


def _plus(a: Term, b: Term) -> Term:
    if type(a) is float and type(b) is float:
        return a + b
    return b if is_zero(a) else a if is_zero(b) else ACCUMULATE(a, b)


def _scaled(term: Term, factor: Term) -> Term:
    if type(term) is float:
        if not term:
            return ZERO
        if type(factor) in (float, int):
            return term * factor if factor else ZERO
    return scale(term, factor)


def _over(term: Term, k: int) -> Term:
    return term / k if type(term) is float else term if k == 1 else m.divide(term, k)


def _convolved(
    a: Terms, b: Terms, k: int, first: int, last: int, times: Times = STRONG_MULTIPLY
) -> Term:
    """The sum of `a[j] * b[k - j]` for j from `first` to `last`."""
    left, right = a[first : last + 1], reversed(b[k - last : k - first + 1])
    if a.are_floats and b.are_floats:
        total: Term = sum(map(mul, left, right), ZERO)
        if total == total:
            return total
        right = reversed(b[k - last : k - first + 1])
    total = ZERO
    for x, y in zip(left, right, strict=True):
        if not is_zero(x) and not is_zero(y):
            total = _plus(total, times(x, y))
    return total


def termwise(operands: Sequence[Terms], linear: Callable[[list[Any]], Term | None]) -> Recurrence:
    """A linear function of the operands' terms, which gets None for a zero."""

    def term(k: int, _: Terms) -> Term | None:
        given = _optional([x[k] for x in operands])
        return ZERO if all(x is None for x in given) else linear(given)

    return Recurrence([(x, 0) for x in operands], term)


def _optional(terms: Sequence[Term]) -> list[Number | None]:
    return [None if is_zero(x) else boxed(x) for x in terms]


def by_hook(next_term: Callable[..., Number], operands: Sequence[Terms]) -> Recurrence:
    def term(k: int, y: Terms) -> Term:
        return unwrap(next_term([_optional(x[: k + 1]) for x in operands], _optional(y)))

    return Recurrence([(x, 0) for x in operands], term)


def product(a: Terms, b: Terms, times: Times) -> Recurrence:
    return Recurrence([(a, 0), (b, 0)], lambda k, _: _convolved(a, b, k, 0, k, times))


def square(x: Terms) -> Recurrence:
    """This is half the work of a product, and is tighter over intervals."""

    def term(k: int, _: Terms) -> Term:
        pairs, middle = _scaled(_convolved(x, x, k, 0, (k - 1) // 2), 2), x[k // 2]
        if k % 2 or is_zero(middle):
            return pairs
        return _plus(pairs, middle * middle if type(middle) is float else m.square(middle))

    return Recurrence([(x, 0)], term)


def quotient(a: Terms, b: Terms, inverse: Term) -> Recurrence:
    """Solves `b * y = a`. `inverse` is 1 / b[0]."""
    inverse = float(inverse) if type(inverse) is np.float64 else inverse

    def term(k: int, y: Terms) -> Term:
        return _scaled(_plus(a[k], _scaled(_convolved(b, y, k, 1, k), -1)), inverse)

    return Recurrence([(a, 0), (b, 0)], term)


def derivative(x: Terms) -> Recurrence:
    return Recurrence([(x, -1)], lambda k, _: _scaled(x[k + 1], k + 1))


def integral(rate: Terms) -> Recurrence:
    return Recurrence([(rate, 1)], lambda k, _: _over(rate[k - 1], k))


def chain_rule(parts: Sequence[tuple[Terms, Terms | Term]]) -> Recurrence:
    """Solves `y' = sum(partial * x')` for pairs of x and its partial, a series or a constant."""
    fixed, moving, needs = [], [], []
    for x, partial in parts:
        needs.append((x, 0))
        if isinstance(partial, Terms):
            needs.append((partial, 1))
            moving.append((x, x.like(), partial))
        else:
            fixed.append((x, float(partial) if type(partial) is np.float64 else partial))

    def term(k: int, _: Terms) -> Term:
        total: Term = ZERO
        for x, rates, partial in moving:
            rates.add(_scaled(x[k], k))
            total = _plus(total, _convolved(rates, partial, k, 1, k))
        total = _over(total, k)
        for x, factor in fixed:
            total = _plus(total, _scaled(x[k], factor))
        return total

    return Recurrence(needs, term)
