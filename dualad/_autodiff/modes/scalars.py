"""The fast path for scalars that hold Python floats, generated from the rule table.

Each function here tries its rule in `FLOATS`, and takes the general path whenever an operand is
of another type or the floats run into trouble. The two paths agree; this one is only faster.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.protocol import ARITHMETIC, COMPARISONS, UNARY, ArrayLike
from dualad._array.registry import UFUNCS
from dualad._core.watching import WATCHING_ALL, WATCHING_BRANCHES
from dualad._rules.chain import Elementwise, Trait
from dualad._rules.elementwise import ELEMENTWISE
from dualad._rules.floats import FLOATS, IDENTICAL, TROUBLE
from dualad._rules.homogeneous import Homogeneous, ordinary_range

_CONSTANTS = frozenset({float, int, np.float64})


def _value_of(rule: Elementwise) -> Callable[..., float]:
    # NumPy's own value, so that differentiating never changes the branch taken.
    value = IDENTICAL.get(rule.name) or (lambda *args: float(rule.evaluate(*args)))
    if not isinstance(rule, Homogeneous):
        return value
    (low, high), place = ordinary_range(np.dtype(float)), rule.place

    def if_ordinary(*args: float) -> float:
        if low < abs(args[place]) < high or not args[place]:
            return value(*args)
        raise OverflowError  # the general path scales it

    return if_ordinary


def _partials_of(rule: Elementwise) -> list[Callable[..., Any]]:
    def constant(value: float) -> Callable[..., float]:
        return lambda *_: value

    return [p if callable(p) else constant(float(p or 0)) for p in rule.partials]


def _watched(rule: Elementwise) -> list[Any]:
    return WATCHING_ALL if Trait.SMOOTH in rule.traits else WATCHING_BRANCHES


def _unary(rule: Elementwise) -> Callable[[Any], Any]:
    value, (partial,), general = _value_of(rule), _partials_of(rule), UFUNCS[rule.name]
    watched = _watched(rule)

    def method(a: Any) -> Any:
        x = a._value
        if type(x) is float and a._level.alive and not watched:
            try:
                y = value(x)
                result = a._chain_floats(y, partial(FLOATS, x, y))
            except TROUBLE:
                result = None
            if result is not None:
                return result
        return general(a)

    return method


def _binary(rule: Elementwise, general: Any, reflected: bool) -> Callable[[Any, Any], Any]:
    value, (left, right), watched = _value_of(rule), _partials_of(rule), _watched(rule)
    # Sums and differences, the commonest operations, have partials that need no call.
    p, q = (float(k) if type(k) is int else None for k in rule.partials)

    def method(a: Any, b: Any) -> Any:
        x, kind, result = a._value, type(b), None
        if type(x) is float and a._level.alive and not watched:
            try:
                if kind is type(a):
                    c = b._value
                    if type(c) is float and b._level is a._level and not reflected:
                        y = value(x, c)
                        result = a._chain_floats(
                            y, p or left(FLOATS, x, c, y), b, q or right(FLOATS, x, c, y)
                        )
                elif kind in _CONSTANTS:
                    c = float(b)
                    if reflected:
                        y = value(c, x)
                        result = a._chain_floats(y, q or right(FLOATS, c, x, y))
                    else:
                        y = value(x, c)
                        result = a._chain_floats(y, p or left(FLOATS, x, c, y))
            except TROUBLE:
                pass
        return general(a, b) if result is None else result

    return method


def _comparison(compare: Callable[[float, float], bool], general: Any) -> Callable[..., Any]:
    def method(a: Any, b: Any) -> Any:
        if type(a._value) is float and a._level.alive and not WATCHING_BRANCHES:
            c = b._value if type(b) is type(a) and b._level is a._level else b
            if type(c) in _CONSTANTS:
                return np.True_ if compare(a._value, c) else np.False_
        return general(a, b)

    return method


def add_fast_paths(cls: type) -> None:
    """Override the operators and the ufunc hook of a mode's class."""
    # Both by the ufunc's id, which is cheaper than asking whose ufunc it is
    unary: dict[int, Callable[..., Any]] = {}
    binary: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}
    for name, rule in ELEMENTWISE.items():
        ufunc = getattr(np, name, None)
        if isinstance(ufunc, np.ufunc) and rule.differentiable and len(rule.partials) == 1:
            unary[id(ufunc)] = _unary(rule)
    for symbol, name in UNARY.items():
        if name in ELEMENTWISE:
            setattr(cls, f"__{symbol}__", unary[id(getattr(np, name))])
    for symbol, name in ARITHMETIC.items():
        if name in ELEMENTWISE:
            methods = []
            for method, reflected in ((f"__{symbol}__", False), (f"__r{symbol}__", True)):
                methods.append(_binary(ELEMENTWISE[name], getattr(ArrayLike, method), reflected))
                setattr(cls, method, methods[-1])
            if name != "power":  # np.power may differ from `**` in the last bit
                binary[id(getattr(np, name))] = methods[0], methods[1]
    for symbol in COMPARISONS:
        method = f"__{symbol}__"
        setattr(cls, method, _comparison(getattr(operator, symbol), getattr(ArrayLike, method)))

    def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            key = id(ufunc)
            if key in unary:
                return unary[key](self)
            if key in binary:
                a, b = inputs
                if a is self:
                    return binary[key][0](a, b)
                # NumPy passes the np.float64 in `np.float64(2) * x` as it is or as a 0-d array.
                return binary[key][1](b, a[()] if type(a) is np.ndarray and not a.ndim else a)
        return ArrayLike.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)

    cls.__array_ufunc__ = array_ufunc  # type: ignore[attr-defined]
