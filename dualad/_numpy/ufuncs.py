"""NumPy's and SciPy's elementwise functions, mapped onto the rule table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_inexact, as_number, as_operands
from dualad._array.registering import implements, register_ufunc
from dualad._core.values import (
    Number,
    Traced,
    Value,
    dtype_of,
    is_complex,
    unwrap,
)
from dualad._numpy.composing import in_one_graph
from dualad._numpy.powers import power
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX, CONJUGATE, IMAG, REAL
from dualad._rules.elementwise import ELEMENTWISE, SPECIAL, TO_SINGLE, m
from dualad._rules.integers import BITWISE, INTEGER_POWER, cast_to
from dualad._rules.sinc import sinc
from dualad._rules.structure import is_boolean
from dualad.errors import no_rule

#: The ufuncs that take integers as floats, though their primitives do not
_ALIASES = {
    "fabs": "absolute",
    **dict.fromkeys(["radians", "deg2rad"], "deg2rad"),
    **dict.fromkeys(["degrees", "rad2deg"], "rad2deg"),
}
#: What the operations on bits are for truth values
_LOGICAL = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_Result = TypeVar("_Result")


def _are_integers(*operands: Number) -> bool:
    return all(dtype_of(x).kind in "biu" for x in operands)


def _bitwise(name: str) -> Callable[..., Number]:
    def function(*operands: Number) -> Number:
        if name in _LOGICAL and all(map(is_boolean, operands)):
            return ELEMENTWISE[_LOGICAL[name]](*operands)
        if _are_integers(*operands):
            return BITWISE[name](*operands)
        for operand in operands:
            if hasattr(operand, "_as_sets"):
                return operand._as_sets(name, operands)
        raise TypeError(f"{name} takes conditions and whole numbers, not real numbers")

    return function


def _power(base: Number, exponent: Number) -> Number:
    """Traced integers have integer powers. A negative constant exponent gives a real number."""
    traced = next((x for x in (base, exponent) if isinstance(x, Traced)), None)
    if traced is None or not _are_integers(base, exponent):
        return power(base, exponent)
    if not isinstance(exponent, Traced):
        if np.any(np.less(exponent, 0)) or traced._encloses:
            return power(as_inexact(base), exponent)
    elif traced._encloses:
        return power(as_inexact(base), exponent)
    elif exponent._bounds()[0] < 0:
        traced._require(m.greater_equal(exponent, 0))
    if is_boolean(base) and is_boolean(exponent):
        base = cast_to(np.dtype(np.int8))(base)
    return INTEGER_POWER(base, exponent)


def _real(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """For a ufunc that has no loop for integers."""

    def real(x: Number) -> Number:
        return cast_to(np.result_type(x.dtype, np.float16))(x) if _is_traced_integer(x) else x

    return lambda *xs: function(*map(real, xs))


def _float_power(*operands: Number) -> Number:
    """It computes in double precision at least."""

    def double(x: Number) -> Number:
        is_narrow = _is_traced_integer(x) or dtype_of(x) in (np.float32, np.complex64)
        return as_number(astype(x, np.result_type(x.dtype, np.float64))) if is_narrow else x

    return power(*map(double, operands))


def _is_traced_integer(x: Number) -> bool:
    return isinstance(x, Traced) and _are_integers(x)


def _modf(x: Number) -> tuple[Number, Number]:
    finite = WHERE(m.isinf(x), m.copysign(0.0, x), x)
    return m.fmod(finite, 1.0), m.trunc(x)


def _frexp(x: Number) -> tuple[Number, Number]:
    exponent = m.exponent(x)
    return m.ldexp(x, m.negative(exponent)), exponent


def _absolute(x: Number) -> Number:
    return m.hypot(REAL(x), IMAG(x)) if is_complex(x) else m.absolute(x)


def _is_traced_condition(x: Number) -> bool:
    return isinstance(x, Traced) and x.dtype.kind == "b" and not x._encloses


def _conjugate(x: Number) -> Number:
    return cast_to(np.dtype(np.int8))(x) if _is_traced_condition(x) else CONJUGATE(x)


def _sign(x: Number) -> Number:
    if not is_complex(x):
        return m.sign(x)
    return COMPLEX(m.cosine_of(REAL(x), IMAG(x)), m.cosine_of(IMAG(x), REAL(x)))


for _name, _rule in ELEMENTWISE.items():
    if _name in SPECIAL or isinstance(getattr(np, _name, None), np.ufunc):
        register_ufunc(_name, _rule)
for _name, _target in _ALIASES.items():
    register_ufunc(_name, _real(ELEMENTWISE[_target]))
for _name in BITWISE:
    register_ufunc(_name, _bitwise(_name))
register_ufunc("power", _power)
register_ufunc("float_power", _float_power)
register_ufunc("divmod", lambda a, b: (m.floor_divide(a, b), m.remainder(a, b)))
register_ufunc("modf", _real(_modf))
register_ufunc("frexp", _real(_frexp))
register_ufunc("absolute", _absolute)
register_ufunc("sign", _sign)
register_ufunc("conjugate", _conjugate)


def _part(part: Callable[[Number], Number]) -> Callable[[Any], Any]:
    def take(val: Any) -> Any:
        if part is REAL and not is_complex(val):
            return val
        number = as_number(val)
        own = part(number)
        result = wrap_writable(cast_to(number.dtype)(own) if _is_traced_integer(number) else own)
        if isinstance(result, Array):  # NumPy's would be a view, which a write could go through
            return np.broadcast_to(result, result.shape)
        return result

    return take


implements(np.real)(_part(REAL))
implements(np.imag)(_part(IMAG))
implements(np.isreal)(lambda x: m.equal(m.stop_gradient(IMAG(as_number(x))), 0))
implements(np.iscomplex)(lambda x: m.not_equal(m.stop_gradient(IMAG(as_number(x))), 0))
implements(np.fix)(lambda x: m.trunc(as_number(x)))
implements(np.sinc)(lambda x: sinc(as_number(x)))


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Number:
    number = as_number(z)
    radians = m.arctan2(0 if _is_traced_integer(number) else IMAG(number), REAL(number))
    return m.rad2deg(radians) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Any:
    if not is_complex(a):
        return a
    tol = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return REAL(as_number(a)) if np.all(abs(m.stop_gradient(IMAG(as_number(a)))) < tol) else a


@implements(np.where)
def where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(condition)
    if len(branches) != 2:
        raise ValueError("np.where takes both of x and y, or neither")
    return WHERE(as_condition(condition), *as_operands((condition, *branches))[1:])


def as_condition(x: Any) -> Number:
    number = as_number(x)
    return number if is_boolean(number) else m.not_equal(number, 0)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    casting: str = "same_kind",
) -> Any:
    """`casting` only decides what NumPy would refuse, so it changes no result."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("np.clip got a bound twice")
    lo, hi = (min if a_min is None else a_min), (max if a_max is None else a_max)
    given = as_operands([x for x in (a, lo, hi) if x is not None])
    if _are_integers(*given):
        x = given[0] if lo is None else m.maximum(given[0], given[1])
        return x if hi is None else m.minimum(x, given[-1])
    bounds = (-np.inf if lo is None else lo), (np.inf if hi is None else hi)
    return m.clip(*as_operands((a, *bounds)))


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Number:
    x, unit = as_number(a), 10.0 ** abs(decimals)
    if decimals < 0:
        rounded = m.multiply(m.rint(m.divide(x, unit)), unit)
        return cast_to(x.dtype)(rounded) if _is_traced_integer(x) else rounded
    if _is_traced_integer(x):
        return m.rint(x) if _is_traced_condition(x) else x
    return m.divide(m.rint(m.multiply(x, unit)), unit)


@implements(np.isclose)
def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Number:
    x, y = map(m.stop_gradient, in_one_graph(as_inexact(a), as_inexact(b)))
    with np.errstate(invalid="ignore"):
        close = (np.abs(x - y) <= atol + rtol * np.abs(y)) & np.isfinite(y) | (x == y)
    return unwrap(close | np.isnan(x) & np.isnan(y) if equal_nan else close)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    number, dtype = as_number(x), np.dtype(dtype)
    if isinstance(number, Traced) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        return x if not copy and dtype == number.dtype else cast_to(dtype)(number)
    if dtype == dtype_of(number):
        return number if copy else x
    if dtype.kind == "b":
        return as_condition(number)
    if dtype.kind == "O" or not isinstance(number, Value):
        return np.array(wrap_writable(number)).astype(dtype)[()]
    if dtype.kind in "iu" and not is_complex(number):  # a staircase: there is no slope to lose
        whole = m.stop_gradient(m.trunc(as_inexact(number)))
        if isinstance(whole, Traced):
            return cast_to(dtype)(whole)
        return (whole._plain() if isinstance(whole, Value) else whole).astype(dtype)
    if dtype in (np.complex64, np.complex128):
        real = np.finfo(dtype).dtype
        return COMPLEX(*(astype(part(as_inexact(number)), real) for part in (REAL, IMAG)))
    if dtype in (np.float32, np.float64) and not is_complex(number):
        number = as_inexact(number)
        if dtype == number.dtype:
            return number
        return m.multiply(number, np.float64(1)) if dtype == np.float64 else TO_SINGLE(number)
    raise no_rule(f"the conversion of {dtype_of(number)} to {dtype}")
