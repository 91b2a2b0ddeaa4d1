"""Each elementwise operation solved for its operands, for `_propagation.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualad._core.values import Number
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m


def _quotient(y: Number, factor: Number, otherwise: Number) -> Number:
    return WHERE(m.greater(m.absolute(factor), 0.0), m.divide(y, factor), otherwise)


def _either_sign(size: Number, x: Number) -> Number:
    return WHERE(m.greater(x, 0.0), m.within(x, size, size), m.within(x, -size, -size))


#: For each operand, what it must lie in, given the result `y` and the operands
INVERSES: dict[str, Sequence[Callable[..., Number]]] = {
    "add": (lambda y, a, b: y - b, lambda y, a, b: y - a),
    "subtract": (lambda y, a, b: y + b, lambda y, a, b: a - y),
    "multiply": (lambda y, a, b: _quotient(y, b, a), lambda y, a, b: _quotient(y, a, b)),
    "divide": (lambda y, a, b: y * b, lambda y, a, b: _quotient(a, y, b)),
    "negative": (lambda y, x: -y,),
    "square": (lambda y, x: _either_sign(m.sqrt(y), x),),
    "absolute": (_either_sign,),
    "sqrt": (lambda y, x: m.square(y),),
    "exp": (lambda y, x: m.log(y),),
    "log": (lambda y, x: m.exp(y),),
}
