"""`ArrayLike`: Python's operators, ndarray's methods and NumPy's dispatch hooks.

All of them forward to the tables in `registry.py`. The base class of the number types and of
their array handle. It has no `__getitem__`: NumPy would take a scalar with one for a sequence,
and replace our error about a lost derivative with its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dualad.core.values import Handle, Number, Shape, Value, current
from dualad.errors import LostDerivativeError, explain, no_rule
from dualad.frontend.registry import UFUNCS, call, find_ufunc, plain_write_error, ufunc_name
from dualad.rules.elementwise import ELEMENTWISE

#: Python's binary operators, which also have reflected and in-place forms, and their ufuncs.
ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}

# Methods of ndarray that mean `np.name(self, ...)`. One without a rule raises when called.
_METHODS = """all any argmax argmin argsort choose clip conj conjugate copy cumprod cumsum
    diagonal dot max mean min nonzero prod ravel repeat round searchsorted squeeze std sum
    swapaxes take trace var""".split()

#: NumPy comes to us for these through `like=`, but does not pass that argument on.
_MAKERS: frozenset[Any] = frozenset({np.zeros, np.ones, np.empty, np.full, np.array, np.asarray})


class NumberType(type):
    """Makes `isinstance(x, Dual)` hold for an array handle whose value is a `Dual`."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if isinstance(instance, Handle):
            instance = instance._read()
        return super().__instancecheck__(instance)


class ArrayLike:
    __slots__ = ()
    # Equality reads values, so a hash would let a cache return another point's derivative.
    __hash__ = None  # type: ignore[assignment]
    # Above pandas' containers, so that `series * x` comes to us.
    __pandas_priority__ = 5000

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> np.dtype[Any]: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return call(np.transpose, (self,), {})

    @property
    def mT(self) -> Any:
        return call(np.swapaxes, (self, -1, -2), {})

    @property
    def real(self) -> Any:
        return call(np.real, (self,), {})

    @property
    def imag(self) -> Any:
        return call(np.imag, (self,), {})

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), kwargs)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Any:
        return call(np.ravel, (self, order), {}).copy()

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return call(np.astype, (self, dtype), {"copy": copy})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        targets = kwargs.pop("out", ())
        if any(t is not None and not isinstance(t, Handle) for t in targets):
            raise plain_write_error()
        if method == "__call__":
            function = find_ufunc(ufunc)
            if kwargs:
                raise no_rule(f"{ufunc_name(ufunc)} with the keyword {next(iter(kwargs))!r}")
            result = function(*inputs)
        else:
            result = call((ufunc, method), inputs, kwargs)
        if not targets:
            return result
        results = list(result) if len(targets) > 1 else [result]
        for i, target in enumerate(targets):
            if target is not None:
                results[i] = target._store(results[i])
        return tuple(results) if len(targets) > 1 else results[0]

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        target = kwargs.get("out")
        if target is not None and not isinstance(target, Handle):
            raise plain_write_error()
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        result = call(function, args, {**kwargs, "like": self} if function in _MAKERS else kwargs)
        return result if target is None else target._store(result)  # type: ignore[attr-defined]

    def _refuse_conversion(self) -> NoReturn:
        raise LostDerivativeError(
            explain(
                "A traced value was converted to a plain number, which drops its derivative. "
                "float(x), int(x), the functions of `math` and a write into a plain array all "
                "convert.",
                "Use NumPy's function (np.sin for math.sin), make arrays with np.zeros_like(x) "
                "or np.stack([...]), or, if a constant is meant, use dualad.stop_gradient(x).",
            )
        )

    def __float__(self) -> float:
        self._refuse_conversion()

    def __int__(self) -> int:
        self._refuse_conversion()

    def __complex__(self) -> complex:
        self._refuse_conversion()

    def item(self, *index: Any) -> Any:
        self._refuse_conversion()

    def _whole(self, name: str) -> Number:
        result = ELEMENTWISE[name](ELEMENTWISE["stop_gradient"](self))
        result = result._outside() if isinstance(result, Value) else result
        return result if isinstance(result, Value) else int(result)

    def __floor__(self) -> Number:
        return self._whole("floor")

    def __ceil__(self) -> Number:
        return self._whole("ceil")

    def __trunc__(self) -> Number:
        return self._whole("trunc")

    def __round__(self, ndigits: int | None = None) -> Number:
        return self._whole("rint") if ndigits is None else call(np.round, (self, ndigits), {})

    def __format__(self, spec: str) -> str:
        value = ELEMENTWISE["stop_gradient"](self) if spec else current(self)
        formats_itself = not isinstance(value, Value) or "__format__" in vars(type(value))
        return format(value, spec) if spec and formats_itself else str(value)


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str) or getattr(other, "__array_ufunc__", 0) is None:
            return NotImplemented
        return UFUNCS[name](other, self) if reflected else UFUNCS[name](self, other)

    return method


def _ufunc_method(name: str) -> Callable[..., Any]:
    return lambda *args: UFUNCS[name](*args)


def _function_method(function: Any) -> Callable[..., Any]:
    if isinstance(function, np.ufunc):
        return lambda self: function(self)
    return lambda *args, **kwargs: args[0].__array_function__(function, (), args, kwargs)


for _symbol, _name in {**ARITHMETIC, "divmod": "divmod"}.items():
    setattr(ArrayLike, f"__{_symbol}__", _operator(_name))
    setattr(ArrayLike, f"__r{_symbol}__", _operator(_name, reflected=True))
for _symbol, _name in COMPARISONS.items():
    setattr(ArrayLike, f"__{_symbol}__", _operator(_name))
for _symbol, _name in UNARY.items():
    setattr(ArrayLike, f"__{_symbol}__", _ufunc_method(_name))
# On an object array such as np.array([a, b]), np.sin calls each element's method `sin`.
for _name in [*ELEMENTWISE, "fabs", "degrees", "radians"]:
    if isinstance(getattr(np, _name, None), np.ufunc):
        setattr(ArrayLike, _name, _ufunc_method(_name))
for _name in _METHODS:
    setattr(ArrayLike, _name, _function_method(getattr(np, _name)))
