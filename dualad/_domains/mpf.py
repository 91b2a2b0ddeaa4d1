"""`MpfArray`: the domain of mpmath's real numbers, at the precision of their own context.

Users pass and receive bare `mpf`s and object arrays of them. In between they are wrapped, so that
NumPy's functions reach them. Where NumPy gives NaN or infinity so does this, although mpmath
would raise or turn complex.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from dualad._array.convert import WRAPPERS
from dualad._array.protocol import ArrayLike
from dualad._core.levels import Level
from dualad._core.values import (
    FLOAT64,
    Number,
    Primitive,
    Shape,
    Value,
    dtype_of,
    is_complex,
    unwrap,
)
from dualad._domains import complex_pairs
from dualad._rules.chain import Elementwise, ExtraElementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.structure import Concatenate, Linear
from dualad.errors import no_rule


def _trunc(mp: Any, x: Any) -> Any:
    return mp.floor(x) if x > 0 else mp.ceil(x)


def _log_of_sum(mp: Any, a: Any, b: Any, log_base: Any) -> Any:
    gap = 0 if a == b else abs(a - b)
    return max(a, b) + mp.log1p(mp.exp(-gap * log_base)) / log_base


def _exactly(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda mp, *args: operation(*args)


#: The primitives that mpmath has under another name, or not at all
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["add", "accumulate"], _exactly(operator.add)),
    **dict.fromkeys(["positive", "stop_gradient"], _exactly(lambda x: x)),
    **dict.fromkeys(["pown", "power", "any_power"], _exactly(operator.pow)),
    "subtract": _exactly(operator.sub),
    "multiply": _exactly(operator.mul),
    "divide": _exactly(operator.truediv),
    "remainder": _exactly(operator.mod),
    "negative": _exactly(operator.neg),
    "absolute": _exactly(abs),
    "maximum": lambda mp, a, b: a if a > b or mp.isnan(a) else b,
    "minimum": lambda mp, a, b: a if a < b or mp.isnan(a) else b,
    "fmax": lambda mp, a, b: a if a > b or mp.isnan(b) else b,
    "fmin": lambda mp, a, b: a if a < b or mp.isnan(b) else b,
    "strong_multiply": lambda mp, a, b: a * b if a and b else mp.zero,
    "where": lambda mp, c, a, b: a if c else b,
    "square": lambda mp, x: x * x,
    "reciprocal": lambda mp, x: 1 / x,
    "log_slope": lambda mp, x: 1 / x if x >= 0 else mp.nan,
    "cbrt": lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda mp, x: 2**x,
    "log2": lambda mp, x: mp.log(x, 2),
    "ndtr": lambda mp, x: mp.ncdf(x),
    "expit": lambda mp, x: 1 / (1 + mp.exp(-x)),
    "logaddexp": lambda mp, a, b: _log_of_sum(mp, a, b, 1),
    "logaddexp2": lambda mp, a, b: _log_of_sum(mp, a, b, mp.ln2),
    "ldexp": lambda mp, x, n: mp.ldexp(x, int(n)),
    "trunc": _trunc,
    "rint": lambda mp, x: mp.nint(x),
    "floor_divide": lambda mp, a, b: mp.nint((a - a % b) / b),
    "fmod": lambda mp, a, b: mp.sign(a) * (abs(a) % abs(b)),
    "copysign": lambda mp, a, b: -abs(a) if b < 0 else abs(a),
    "heaviside": lambda mp, x, h: (mp.sign(x) + 1) / 2 if x else h,
    "less": _exactly(operator.lt),
    "less_equal": _exactly(operator.le),
    "greater": _exactly(operator.gt),
    "greater_equal": _exactly(operator.ge),
    "equal": _exactly(operator.eq),
    "not_equal": _exactly(operator.ne),
    "logical_and": lambda mp, a, b: bool(a and b),
    "logical_or": lambda mp, a, b: bool(a or b),
    "logical_xor": lambda mp, a, b: bool(a) != bool(b),
    "logical_not": _exactly(operator.not_),
    "signbit": lambda mp, x: x < 0,
    "isfinite": lambda mp, x: not (mp.isinf(x) or mp.isnan(x)),
}


def _elementwise(mp: Any, primitive: Elementwise) -> Callable[..., Any] | None:
    """`primitive` on single `mpf`s; None if it needs its formula, or cannot be had."""
    own = _FUNCTIONS.get(primitive.name, primitive.in_mpmath)
    if own is not None:
        compute: Any = functools.partial(own, mp)
    else:
        compute = getattr(mp, primitive.name.replace("arc", "a"), None)
        if (
            compute is None
            or isinstance(primitive, ExtraElementwise)
            or primitive.formula is not None
        ):
            return None

    def function(*args: Any) -> Any:
        try:
            result = compute(*args)
        except (ZeroDivisionError, ValueError):  # a pole, where floats know the answer
            with np.errstate(all="ignore"):
                value = primitive.evaluate(*(np.float64(float(x)) for x in args))
                return mp.mpf(np.asarray(value, float).item())
        return mp.nan if hasattr(result, "_mpc_") else result

    return function


class MpfArray(Value, ArrayLike):
    __slots__ = ("_context", "_numbers")
    _level = Level(1)
    _may_be_whole = True

    def __init__(self, context: Any, numbers: Any) -> None:
        self._context, self._numbers = context, np.asarray(numbers, object)

    @property
    def shape(self) -> Shape:
        return self._numbers.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT64

    def _converted(self, x: Any) -> Any:
        if isinstance(x, MpfArray):
            return x._numbers
        with np.errstate(invalid="ignore"):  # converting NaN sets the processor's flag
            return np.asarray(np.frompyfunc(self._convert, 1, 1)(np.asarray(x, object)), object)

    def _convert(self, x: Any) -> Any:
        x = x.item() if isinstance(x, np.generic) else x
        mp = self._context
        return mp.mpf(x.numerator) / x.denominator if isinstance(x, Fraction) else mp.convert(x)

    def _constant(self, plain: Number) -> Number:
        if is_complex(plain):
            return complex_pairs.paired(plain, self)
        return MpfArray(self._context, self._converted(plain))

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        mp = self._context
        if primitive.composite is not None:
            return unwrap(primitive.composite(*map(self._constant, args), params))
        if complex_pairs.concerns(primitive, args):
            if (result := complex_pairs.apply(primitive, args, params, self)) is None:
                raise no_rule(f"{primitive.name} of mpc numbers")
            return result
        arrays = [self._converted(arg) for arg in args]
        if isinstance(primitive, Elementwise):
            function = _elementwise(mp, primitive)
            if function is None and primitive.formula is not None:
                return primitive.expand(args, self)
            if function is None:
                raise no_rule(f"{primitive.name} of mpf numbers")
            result = np.frompyfunc(function, len(args), 1)(*arrays)
            if primitive.yields_condition([dtype_of(arg) for arg in args]):
                return np.asarray(result, bool)[()]
        elif isinstance(primitive, Product):
            times = np.frompyfunc(lambda a, b: _FUNCTIONS[primitive.times](mp, a, b), 2, 1)
            result = times(arrays[0][..., None], arrays[1][..., None, :, :]).sum(axis=-2)
        elif isinstance(primitive, Extremum):
            pick = np.frompyfunc(lambda a, b: _FUNCTIONS[primitive.pairwise](mp, a, b), 2, 1)
            result = arrays[0]
            for axis in params.changed_axes:
                result = pick.reduce(result, axis, keepdims=True)
        elif isinstance(primitive, Linear | Concatenate):
            result = primitive.evaluate(*arrays, params)
            if primitive.name not in ("sum", "embed", "scatter"):  # those may bring in the int 0
                return MpfArray(mp, result)
        else:
            raise no_rule(f"{primitive.name} of mpf numbers")
        return self._constant(result)

    def _plain(self) -> Any:
        return np.array(self._numbers)[()]

    _outside = _plain

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def __float__(self) -> float:
        return float(self._numbers[()])

    def __repr__(self) -> str:
        return repr(self._numbers[()])


# A constant such as mpmath.pi has `func`, and `+` rounds it to the present precision.
WRAPPERS["_mpf_"] = lambda x: MpfArray(x.context, +x if hasattr(x, "func") else x)
WRAPPERS["_mpc_"] = lambda z: complex_pairs.ComplexPair(
    MpfArray(z.context, z.real), MpfArray(z.context, z.imag)
)
