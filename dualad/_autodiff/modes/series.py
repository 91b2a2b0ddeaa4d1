"""Taylor mode: power series in one variable, from the table of first derivatives.

For `y = f(x)`, the series of `y'` is that of `f'(x) x'`, and integrating it gives the next term of
`y`. The rule for `f'` is itself run on series, among them `y`, so terms are computed on demand,
each from earlier ones. While one operation of the user's is expanded, equal operations give the
same series. That closes the circle from sin to cos and back, and keeps the cost quadratic.

`recurrences.py` has the arithmetic. This file chooses the recurrence for each operation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeGuard

import numpy as np

from dualad._autodiff.modes import recurrences
from dualad._autodiff.modes.base import Mode, in_domain_of, unboxed
from dualad._autodiff.modes.dual import make_dual
from dualad._autodiff.modes.recurrences import Recurrence, Term, Terms, boxed, is_zero
from dualad._core.levels import Level
from dualad._core.values import (
    Number,
    Primitive,
    Value,
    dtype_of,
    floats_under,
    primal,
    promote,
    unwrap,
)
from dualad._core.watching import WATCHING_BRANCHES, unwatched
from dualad._rules.chain import STRONG_MULTIPLY, Elementwise
from dualad._rules.contractions import STRONG_MATMUL, Product
from dualad._rules.elementwise import m
from dualad._rules.structure import PART, full, stack

_POWERS = frozenset({m.power, m.pown, m.any_power, m.closed_power})
#: For each level that is expanding an operation: the series made so far, by their operations
_made: ContextVar[dict[Level, dict[Hashable, Any]]] = ContextVar("dualad_series", default={})  # noqa: B039


class Series(Mode):
    """`_terms[k]` is the coefficient of t^k. `_level.directions` is `(order,)`."""

    __slots__ = ("_terms",)
    _terms: Terms

    @property
    def _tangent(self) -> Number:
        """The terms after the value, along a first axis: the form of a `Dual`'s tangent."""
        return stack(self._coefficients()[1:])

    def _coefficients(self) -> list[Number]:
        self._complete()
        return [self._filled(term) for term in self._terms[: self._level.directions[0] + 1]]

    def _filled(self, term: Term) -> Number:
        if is_zero(term):
            return full(0, self.shape, self._value)
        return boxed(term)

    def _complete(self, *known: tuple[Hashable, Any]) -> None:
        made = _made.get()
        token = _made.set(made if self._level in made else made | {self._level: dict(known)})
        try:
            with np.errstate(all="ignore"):
                unwatched(self._terms.extend_to, self._level.directions[0])
        finally:
            _made.reset(token)

    def _promoted(self, domain: Value) -> Series:
        value = promote(self._value, domain)
        if primal(value) is primal(self._value):
            return self
        rule = recurrences.termwise([self._terms], lambda terms: promote(terms[0], domain))
        return _make(self._level, value, lambda: rule)

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        made = _made.get().get(self._level)
        if made is None:
            result = super()._apply(primitive, args, params)
            if type(result) is Series and result._level is self._level:
                is_linear = primitive.is_piecewise_linear or primitive is m.multiply
                known = [] if is_linear else [(_key(primitive, args, params), (result, args))]
                result._complete(*known)
                result._terms.forget_rule()
            return result
        key = _key(primitive, args, params)
        if key not in made:  # The operands are kept too, so that their ids are not reused.
            made[key] = super()._apply(primitive, args, params), args
        return made[key][0]

    def _derive(
        self,
        primitive: Primitive,
        values: Sequence[Number],
        params: Any,
        active: Sequence[bool],
        result: Number,
        operands: Sequence[Any],
    ) -> tuple[Mode, Any]:
        if isinstance(result, Value):
            operands = in_domain_of(result, operands)
        args = [v if x is None else x for v, x in zip(values, operands, strict=True)]
        y: Series = _make(
            self._level, result, lambda: _recurrence(primitive, args, values, active, params, y)
        )
        if not WATCHING_BRANCHES:
            return y, None
        with np.errstate(all="ignore"):
            return y, primitive.linearize(values, result, active, params)

    def __repr__(self) -> str:
        return f"Series({list(self._terms)!r})"


def _make(level: Level, value: Number, rule: Callable[[], Recurrence] | None) -> Series:
    series = object.__new__(Series)
    series._level, series._value = level, unboxed(value)
    series._terms = Terms(series._value, rule)
    return series


def make_series(level: Level, terms: Sequence[Number]) -> Series:
    """The polynomial with these coefficients."""
    series = _make(level, terms[0], None)
    for term in terms[1:]:
        series._terms.add(term)
    return series


def forward_like(kind: Mode | None, level: Level, value: Number, tangent: Number) -> Mode:
    """A `Dual`, or a `Series` if `kind` is one, from its `_value` and `_tangent`."""
    if type(kind) is not Series:
        return make_dual(level, value, tangent)
    count, *shape = tangent.shape
    rows = ((range(k, k + 1), *map(range, shape)) for k in range(count))
    return make_series(
        level, [value, *(PART(tangent, tangent.shape, tuple(shape), r) for r in rows)]
    )


def _key(primitive: Primitive, args: Sequence[Number], params: Any) -> Hashable:
    return primitive, params, *map(_identity, args)


def _identity(x: Number) -> Hashable:
    """Constants count by value: the rules of Bessel's functions come back to `v` as `v - 1 + 1`."""
    if isinstance(x, Value):
        outside = x if isinstance(x, Mode) else x._outside()
        return x._identity() if isinstance(outside, Value) else (x.shape, *np.ravel(outside))
    array = np.asarray(x)
    return array.shape, array.astype(np.result_type(array, float)).tobytes()


def _recurrence(
    primitive: Primitive,
    args: Sequence[Any],
    values: Sequence[Number],
    active: Sequence[bool],
    params: Any,
    y: Series,
) -> Recurrence:
    """How the terms of `y` follow from those of `args`, whose values are `values`."""
    terms = [
        x._terms if on else Terms(v, None) for x, v, on in zip(args, values, active, strict=True)
    ]
    value = y._filled(y._value)
    if primitive.next_term is not None:
        return recurrences.by_hook(primitive.next_term, terms)
    if primitive.is_piecewise_linear:
        linear = primitive.linearize(values, value, active, params)
        return recurrences.termwise(terms, functools.partial(linear.push, lead=()))
    if isinstance(primitive, Product):
        return recurrences.product(terms[0], terms[1], STRONG_MATMUL)
    if primitive is m.square:
        return recurrences.square(terms[0])
    if primitive in (m.multiply, STRONG_MULTIPLY) and all(active):
        return recurrences.product(terms[0], terms[1], STRONG_MULTIPLY)
    if primitive is m.divide and active[1]:
        return recurrences.quotient(terms[0], terms[1], m.divide(1, values[1]))
    if isinstance(primitive, Elementwise):
        factors = _partials(primitive, args, values, active, y)
        pairs = zip(terms, factors, strict=True)
        return recurrences.chain_rule(
            [(x, f._terms if _is_like(f, y) else f) for x, f in pairs if f is not None]
        )
    rates = [_rate(x) if on else None for x, on in zip(args, active, strict=True)]
    pushed = primitive.linearize(args, y, active, params).push(rates, ())
    rate = recurrences.ZERO if pushed is None else unwrap(pushed)
    return recurrences.integral(rate._terms if _is_like(rate, y) else Terms(rate, None))


def _is_like(x: Term, y: Series) -> TypeGuard[Series]:
    return type(x) is Series and x._level is y._level


def _rate(x: Series) -> Series:
    """The derivative in t."""
    x._terms.extend_to(1)
    return _make(x._level, x._filled(x._terms[1]), lambda: recurrences.derivative(x._terms))


def _partials(
    rule: Elementwise,
    args: Sequence[Any],
    values: Sequence[Number],
    active: Sequence[bool],
    y: Series,
) -> list[Number | None]:
    if rule is STRONG_MULTIPLY and any(
        not on and not isinstance(x, Value) and not np.any(x)
        for x, on in zip(args, active, strict=True)
    ):
        return [None, None]  # The derivatives of a whole power end here.
    divides = rule in _POWERS and active[0] and _may_divide(values[0], values[1], y)
    linear: Any = rule.linearize(args, y, [False, active[1]] if divides else active, None)
    factors: list[Number | None] = linear.factors()
    return [STRONG_MULTIPLY(args[1], m.divide(y, args[0])), factors[1]] if divides else factors


def _may_divide(base: Number, exponent: Number, power: Number) -> bool:
    """Whether a ** (b - 1) can be y / a, which ends the chain of ever lower powers.

    It cannot at 0, nor for a whole exponent, whose terms would have to cancel to zero.
    """
    a, b, y = map(floats_under, (base, exponent, power))
    if a is None or b is None or y is None:
        return False
    size = np.log(abs(a)), np.log(abs(y))
    is_ordinary = np.maximum(abs(size[0]), abs(size[1])) < np.log(np.finfo(dtype_of(power)).max) / 2
    return bool(np.all(is_ordinary & ((np.real(b) < 0) | (abs(b - np.rint(b)) > 0.01))))
