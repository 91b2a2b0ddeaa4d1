"""`ArrayLike`: Python's operators, ndarray's methods and NumPy's dispatch hooks.

All of them forward to the tables in `registry.py`. The base class of the number types and of
their array handle. It has no `__getitem__`: NumPy would take a scalar with one for a sequence,
and replace our error about a lost derivative with its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from dualad._array.conversions import lost_derivative
from dualad._array.convert import as_number
from dualad._array.handlers import on_array_struct
from dualad._array.registry import (
    UFUNCS,
    call,
    call_method,
    find_ufunc,
    plain_write_error,
    ufunc_name,
    untraced,
)
from dualad._core.tracebacks import entry_point, hide_our_frames
from dualad._core.values import Handle, Number, Shape, Traced, Value, dtype_of, unwrap
from dualad._rules.elementwise import ELEMENTWISE
from dualad.errors import LostDerivativeError, no_rule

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
    "lshift": "left_shift",
    "rshift": "right_shift",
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
METHODS = """all any argmax argmin argpartition argsort choose clip conj conjugate copy cumprod
    cumsum diagonal dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std
    sum swapaxes take trace var""".split()

#: NumPy comes to us for these through `like=`, but does not pass that argument on.
_MAKERS: frozenset[Any] = frozenset({np.zeros, np.ones, np.empty, np.full, np.array, np.asarray})
#: The operands that cannot decline an operator
_USUAL = frozenset({float, int, np.float64, np.ndarray})


class NumberType(type):
    """Makes `isinstance(x, Dual)` hold for an array handle whose value is a `Dual`."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if isinstance(instance, Handle):
            instance = instance._read()
        return super().__instancecheck__(instance)


class Overriding:
    """An operand that does operators and NumPy's functions itself, on whichever side it stands."""

    __slots__ = ()


class ArrayLike:
    __slots__ = ()
    # Equality reads values, so a hash would let a cache return another point's derivative.
    __hash__ = None  # type: ignore[assignment]
    # Above pandas' containers, so that `series * x` comes to us.
    __pandas_priority__ = 5000
    __array_struct__ = property(on_array_struct)

    def __init_subclass__(cls) -> None:
        """Python's own messages name the class of an operand, so a private one says what it is."""
        if cls.__module__.startswith(("dualad._", "dualad.verified._")):
            public = (base.__name__ for base in cls.__mro__ if base.__module__ == "dualad")
            cls.__name__ = next(
                public, f"traced {'array' if issubclass(cls, Handle) else 'number'}"
            )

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
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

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

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return call(np.compress, (condition, self, axis), {})

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {dtype} by the rule {casting!r}")
        result = call(np.astype, (self, dtype), {"copy": copy})
        return call(np.copy, (result, order), {}) if order == "F" else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        try:
            if method == "__call__" and not kwargs:
                return find_ufunc(ufunc)(*inputs)
            return _with_keywords(ufunc, method, inputs, dict(kwargs))
        except LostDerivativeError as error:
            if _has_foreign(inputs, "__array_ufunc__"):
                return NotImplemented
            if (plain := untraced((inputs, kwargs))) is None:
                hide_our_frames(error)
                raise
        except (TypeError, ValueError, RuntimeError) as error:
            if _has_foreign(inputs, "__array_ufunc__"):
                return NotImplemented
            hide_our_frames(error)
            raise
        inputs, kwargs = plain  # no derivative is at stake, so NumPy may do what we cannot
        return getattr(ufunc, method)(*inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if args and isinstance(args[-1], Overriding):
            return NotImplemented
        try:
            if function in _MAKERS:
                return call(function, args, {**kwargs, "like": self})
            if "out" not in kwargs:
                return call(function, args, kwargs)
            result = call(function, args, {k: v for k, v in kwargs.items() if k != "out"})
            return _written(kwargs["out"], result)
        except LostDerivativeError as error:
            if _has_foreign((*args, *kwargs.values()), "__array_function__"):
                return NotImplemented
            if (plain := untraced((args, kwargs))) is None:
                hide_our_frames(error)
                raise
        except (TypeError, ValueError, RuntimeError) as error:
            if _has_foreign((*args, *kwargs.values()), "__array_function__"):
                return NotImplemented
            hide_our_frames(error)
            raise
        args, kwargs = plain
        return function(*args, **kwargs)

    def _refuse_conversion(self) -> NoReturn:
        raise lost_derivative()

    def _operand(self) -> Value | Handle:
        """This object, as what every subclass also is."""
        return cast("Value | Handle", self)

    def _convertible(self) -> Any:
        value = unwrap(self._operand())
        return value._refuse_conversion() if isinstance(value, ArrayLike) else value

    @entry_point
    def __float__(self) -> float:
        return float(self._convertible())

    @entry_point
    def __int__(self) -> int:
        return int(self._convertible())

    @entry_point
    def __complex__(self) -> complex:
        return complex(self._convertible())

    def item(self, *index: Any) -> Any:
        """One element as a scalar, which keeps its derivative."""
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        if not isinstance(self, Handle):
            return self._as_python() if isinstance(self, Traced) else self
        array: Any = self
        element = array[index] if len(index) > 1 else array.flat[index[0] if index else 0]
        return element._as_python() if isinstance(element, Traced) else element

    def _whole(self, name: str) -> Number | int:
        result = ELEMENTWISE["stop_gradient"](ELEMENTWISE[name](self._operand()))
        if isinstance(result, Traced):
            whole = ELEMENTWISE["whole"](result)
            if result._encloses:
                return whole
            result._require(np.abs(result._constant(result)) < 2.0**63)  # Python's have no limit
            return whole._as_python() if isinstance(whole, Traced) else whole
        result = result._outside() if isinstance(result, Value) else result
        return result if isinstance(result, Value) else int(result)

    def __floor__(self) -> Number | int:
        return self._whole("floor")

    def __ceil__(self) -> Number | int:
        return self._whole("ceil")

    def __trunc__(self) -> Number | int:
        return self._whole("trunc")

    def __round__(self, ndigits: int | None = None) -> Number | int:
        return self._whole("rint") if ndigits is None else call(np.round, (self, ndigits), {})

    def __format__(self, spec: str) -> str:
        value = unwrap(self._operand())
        value = ELEMENTWISE["stop_gradient"](value) if spec else value
        formats_itself = not isinstance(value, Value) or "__format__" in vars(type(value))
        return format(value, spec) if spec and formats_itself else str(value)


def _has_foreign(items: Any, protocol: str) -> bool:
    """Whether one is another library's array that we cannot read, and that may know what to do."""
    for x in items:
        if isinstance(x, list | tuple):
            if _has_foreign(x, protocol):
                return True
        elif hasattr(type(x), protocol) and not isinstance(x, ArrayLike | np.ndarray):
            try:
                as_number(x)
            except (TypeError, ValueError, RuntimeError):
                return True
    return False


def _declines(other: Any) -> bool:
    is_other = other is None or isinstance(other, str | Overriding)
    return is_other or getattr(other, "__array_ufunc__", 0) is None


def _written(target: Any, result: Any) -> Any:
    if target is None:
        return result
    if not hasattr(target, "_store"):
        raise plain_write_error()
    return target._store(result)


def _with_keywords(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if method != "at" and any(hasattr(type(x), "iloc") for x in inputs):
        from dualad._array.alignment import with_options  # That module imports this one.

        return with_options(ufunc, method, inputs, kwargs)
    if ufunc is np.vecdot and kwargs.keys() == {"axis"}:
        return call(np.linalg.vecdot, inputs, kwargs)
    targets = kwargs.pop("out", (None,) * (ufunc.nout if method == "__call__" else 1))
    if method != "__call__":
        return _written(targets[0], call_method(ufunc, method, inputs, kwargs))
    where, dtype = kwargs.pop("where", True), kwargs.pop("dtype", None)
    kwargs.pop("subok", None)
    if (casting := kwargs.pop("casting", None)) is not None:  # NumPy checks the types.
        given = (
            x if type(x) in (int, float) else np.empty(0, dtype_of(as_number(x))) for x in inputs
        )
        empty = tuple(x if x is None else np.empty(0, x.dtype) for x in targets)
        ufunc(*given, out=empty, dtype=dtype, casting=casting)
    if kwargs:
        raise no_rule(f"{ufunc_name(ufunc)} with the keyword {next(iter(kwargs))!r}")
    if dtype is not None:
        inputs = tuple(call(np.astype, (x, dtype), {}) for x in inputs)
    if where is True:
        result = find_ufunc(ufunc)(*inputs)
    else:
        with np.errstate(all="ignore"):  # the elements that are left out must not warn
            result = find_ufunc(ufunc)(*inputs)
    results = []
    for target, part in zip(targets, result if ufunc.nout > 1 else [result], strict=True):
        if where is not True:
            part = call(np.where, (where, part, 0.0 if target is None else target), {})
        results.append(_written(target, part))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if type(other) not in _USUAL and _declines(other):
            return NotImplemented
        try:
            return UFUNCS[name](other, self) if reflected else UFUNCS[name](self, other)
        except (TypeError, ValueError, RuntimeError) as error:
            if _has_foreign([other], "__array_ufunc__"):
                return NotImplemented
            hide_our_frames(error)
            raise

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
for _name in METHODS:
    setattr(ArrayLike, _name, _function_method(getattr(np, _name)))
for _name, _method in vars(ArrayLike).items():
    if getattr(_method, "__name__", "") == "<lambda>":  # Libraries tell methods by their names.
        _method.__name__ = _name
