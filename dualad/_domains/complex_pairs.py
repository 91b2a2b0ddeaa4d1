"""`ComplexPair`: a complex number as two real values, for the domains that know only real numbers.

Intervals, `mpf`s and graph symbols hand every operation with a complex operand to `apply`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from dualad._array.protocol import ArrayLike
from dualad._core.values import (
    Number,
    Operand,
    Primitive,
    Shape,
    Value,
    is_complex,
    shape_of,
    unwrap,
)
from dualad._rules.chain import Elementwise
from dualad._rules.complexes import COMPLEX, CONJUGATE, IMAG, REAL
from dualad._rules.contractions import Product
from dualad._rules.elementwise import m
from dualad._rules.structure import Concatenate, Linear, broadcast


class ComplexPair(Value, ArrayLike):
    __slots__ = ("_im", "_level", "_re")
    _re: Value
    _im: Value

    def __init__(self, re: Operand, im: Operand) -> None:
        shape = np.broadcast_shapes(shape_of(re), shape_of(im))
        self._re, self._im = (cast(Value, broadcast(unwrap(x), shape)) for x in (re, im))
        self._level = self._re._level

    @property
    def shape(self) -> Shape:
        return shape_of(self._re)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self._re.dtype, 1j)

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        return self._re._apply(primitive, args, params)

    def _constant(self, plain: Number) -> Number:
        return self._re._constant(plain)

    def _primal(self) -> Number:
        return self._re

    def _plain(self) -> Any:
        return self._re._plain() + 1j * self._im._plain()

    def _outside(self) -> Any:
        return self if isinstance(self._re._outside(), Value) else self._plain()

    def __bool__(self) -> bool:
        return bool(m.not_equal(self, 0))

    def __reduce__(self) -> Any:
        raise TypeError("a complex enclosure does not pickle: store its .real and .imag")

    def __repr__(self) -> str:
        return f"({self._re!r} + {self._im!r} * 1j)"


def paired(x: Number, domain: Value) -> ComplexPair:
    """Any number as a pair of values of `domain`."""
    return ComplexPair(domain._constant(REAL(x)), domain._constant(IMAG(x)))


def concerns(primitive: Primitive, args: Sequence[Number]) -> bool:
    return primitive is COMPLEX or any(map(is_complex, args))


def apply(
    primitive: Primitive, args: Sequence[Number], params: Any, domain: Value
) -> Number | None:
    """The result, or None if the primitive cannot be written in real arithmetic here."""
    if primitive is COMPLEX:
        return ComplexPair(*map(domain._constant, args))
    first = cast(ComplexPair, args[0])  # for the cases in which no other operand is complex
    if primitive is REAL or primitive is IMAG:
        return first._re if primitive is REAL else first._im
    if primitive is CONJUGATE:
        return ComplexPair(first._re, -first._im)
    name = primitive.name
    if isinstance(primitive, Product) or name in ("multiply", "strong_multiply"):
        return _product(primitive, *map(domain._constant, args))
    if name == "pown" and not isinstance(args[1], Value) and not shape_of(args[1]):
        return _whole_power(first, int(args[1]))
    if name == "divide" and not is_complex(args[1]):
        z = paired(args[0], domain)
        return ComplexPair(m.divide(z._re, args[1]), m.divide(z._im, args[1]))
    fixed = args[:1] if name == "where" else ()
    pairs = [paired(x, domain) for x in args[len(fixed) :]]
    if isinstance(primitive, Linear | Concatenate) or name in _BY_PARTS:
        re = primitive.bind([*fixed, *(z._re for z in pairs)], params)
        return ComplexPair(re, primitive.bind([*fixed, *(z._im for z in pairs)], params))
    if name in _FUNCTIONS:
        return unwrap(_FUNCTIONS[name](*pairs))
    if isinstance(primitive, Elementwise) and primitive.analytic and primitive.formula:
        return primitive.expand(args, domain)
    return None


def _product(times: Primitive, a: Number, b: Number) -> ComplexPair:
    def of(x: Number, y: Number) -> Number:
        return times.bind((x, y))

    if not is_complex(b):
        return ComplexPair(of(REAL(a), b), of(IMAG(a), b))
    if not is_complex(a):
        return ComplexPair(of(a, REAL(b)), of(a, IMAG(b)))
    (p, q), (r, s) = ((REAL(z), IMAG(z)) for z in (a, b))
    return ComplexPair(m.subtract(of(p, r), of(q, s)), m.add(of(p, s), of(q, r)))


def _whole_power(z: ComplexPair, k: int) -> Number:
    if k < 0:
        return m.reciprocal(_whole_power(z, -k))
    if k <= 1:
        return z if k else paired(np.ones(z.shape), z._re)
    square = m.square(_whole_power(z, k // 2))
    return m.multiply(square, z) if k % 2 else square


def _size(z: ComplexPair) -> Number:
    return m.hypot(z._re, z._im)


def _reciprocal(z: ComplexPair) -> ComplexPair:
    size = _size(z)
    return ComplexPair(z._re / size / size, -z._im / size / size)


def _sqrt(z: ComplexPair) -> ComplexPair:
    large = m.sqrt(_size(z) / 2 + m.absolute(z._re) / 2)
    small, right = m.ratio(m.absolute(z._im) / 2, large), z._re >= 0
    return ComplexPair(
        m.where(right, large, small), m.copysign(m.where(right, small, large), z._im)
    )


def _tanh(z: ComplexPair) -> ComplexPair:
    """By the addition theorem, which does not overflow."""
    a, b = m.tanh(z._re), m.tan(z._im)
    below = 1 + m.square(a * b)
    return ComplexPair(a * (1 + m.square(b)) / below, b * m.sech_squared(z._re) / below)


def _power(a: Number, b: Number) -> Number:
    return m.where(a == 0, m.where(b == 0, 1.0, a), m.exp(m.multiply(b, m.log(a))))


def _turned(function: Callable[[ComplexPair], ComplexPair]) -> Callable[[ComplexPair], ComplexPair]:
    """From a hyperbolic function to the trigonometric one: -i f(i z)."""

    def turned(z: ComplexPair) -> ComplexPair:
        y = function(ComplexPair(-z._im, z._re))
        return ComplexPair(y._im, -y._re)

    return turned


def _sinh(z: ComplexPair) -> ComplexPair:
    return ComplexPair(m.sinh(z._re) * m.cos(z._im), m.cosh(z._re) * m.sin(z._im))


_BY_PARTS = frozenset("add subtract accumulate negative positive stop_gradient where".split())
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "divide": lambda a, b: a * _reciprocal(b),
    **dict.fromkeys(["reciprocal", "log_slope"], _reciprocal),
    "square": lambda z: ComplexPair(m.square(z._re) - m.square(z._im), 2 * z._re * z._im),
    "sqrt": _sqrt,
    **dict.fromkeys(["power", "pown", "any_power"], _power),
    "exp": lambda z: ComplexPair(m.exp(z._re) * m.cos(z._im), m.exp(z._re) * m.sin(z._im)),
    "log": lambda z: ComplexPair(m.log(_size(z)), m.arctan2(z._im, z._re)),
    "log10": lambda z: m.log(z) / m.log(z._constant(10.0)),
    "sinh": _sinh,
    "cosh": lambda z: ComplexPair(m.cosh(z._re) * m.cos(z._im), m.sinh(z._re) * m.sin(z._im)),
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: m.cosh(ComplexPair(-z._im, z._re)),
    "tan": _turned(_tanh),
    "magnitude": lambda z: m.magnitude(_size(z)),
    "equal": lambda a, b: m.logical_and(a._re == b._re, a._im == b._im),
    "not_equal": lambda a, b: m.logical_or(a._re != b._re, a._im != b._im),
    "isnan": lambda z: m.logical_or(m.isnan(z._re), m.isnan(z._im)),
}
