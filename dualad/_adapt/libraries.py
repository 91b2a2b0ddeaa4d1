"""The twins of NumPy, SciPy, `math` and `cmath`, and of Python's number types."""

from __future__ import annotations

import cmath
import functools
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.probing import is_caught
from dualad._adapt.twins import Constant, Twin, fresh, original
from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_inexact, as_number, holds_values
from dualad._array.labelled import has_labels
from dualad._array.protocol import ArrayLike
from dualad._array.registry import FUNCTIONS, UFUNCS
from dualad._core.pytrees import flatten
from dualad._core.values import FLOAT64, Handle, Traced, Value, is_complex, primal, unwrap
from dualad._numpy.composing import together
from dualad._rules.elementwise import m

#: A list given to one of these holds separate arrays.
_JOINERS = frozenset(
    """block choose column_stack concatenate dstack hstack multi_dot piecewise select stack
    vstack""".split()
)
_AS_ARRAY = np.asanyarray, np.ascontiguousarray


def _packed(x: Any) -> Any:
    """A list or object array of traced values, as one traced array."""
    if isinstance(x, list | tuple | np.ndarray) and holds_values(x):
        try:
            return wrap_writable(as_number(x))
        except (TypeError, ValueError):  # it is a container, and no array
            return x
    return x


def _kept(result: Any, leaves: list[Any]) -> Any:
    """A library's result, able to take traced values unless it aliases one of the `leaves`."""
    if isinstance(result, tuple | list) and all(type(x) is np.ndarray for x in result):
        parts = [_kept(x, leaves) for x in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    if type(result) is not np.ndarray:
        return result
    if result.dtype == object:
        return _packed(result)
    shared = any(isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in leaves)
    return result.view(Constant) if shared or not result.flags.writeable else fresh(result)


def _by_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and type(function) is np.ufunc and np.isscalar(args[0]):
        return function(args[0])
    joins = getattr(function, "__name__", "") in _JOINERS
    args = tuple(original(x if joins else _packed(x)) for x in args)
    kwargs = {key: original(x if key == "out" else _packed(x)) for key, x in kwargs.items()}
    leaves = flatten((args, kwargs), lambda items: not joins)[0]
    ours = next((x for x in leaves if isinstance(x, ArrayLike)), None)
    known = np.asarray if ours is not None and function in _AS_ARRAY else function
    if ours is not None and known in FUNCTIONS:
        return ours.__array_function__(known, (), args, kwargs)
    return _kept(function(*args, **kwargs), leaves)


def _by_scipy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A routine without a twin gets real arrays for the handles that hold nothing traced."""

    def plain(x: Any) -> Any:
        untraced = isinstance(x, Handle) and type(unwrap(x)) is np.ndarray
        return np.array(x) if untraced else original(x) if type(x) is Constant else x

    args, kwargs = tuple(map(plain, args)), {key: plain(x) for key, x in kwargs.items()}
    return _kept(function(*args, **kwargs), [*args, *kwargs.values()])


def _either(theirs: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        function = ours if holds_values(args) else theirs
        return function(*args, **kwargs)

    return either


def _scalar(x: Any) -> Any:
    return x.item() if isinstance(x, Array) else x


def _of_scalars(name: str, as_complex: bool = False) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        return UFUNCS[name](*(_scalar(x) + 0j if as_complex else _scalar(x) for x in args))

    return function


def _as_in_math(theirs: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    """`ours`, but it raises outside its domain and on overflow, as the functions of `math` do."""

    def function(*args: Any) -> Any:
        scalars = [as_number(_scalar(x)) for x in args]
        under = list(map(primal, scalars))
        if theirs not in _NEVER_RAISE and not any(
            isinstance(x, Value) or is_complex(x) for x in under
        ):
            theirs(*under)
        if theirs is not math.ldexp:
            scalars = [as_inexact(x) if isinstance(x, Traced) else x for x in scalars]
        result = ours(*scalars)
        if theirs not in _NEVER_RAISE:
            _require_finite(primal(result), under, theirs in _OVERFLOW)
        return (
            result._as_python()
            if isinstance(result, Traced) and result.dtype == FLOAT64
            else result
        )

    return function


def _require_finite(result: Any, operands: list[Any], overflows: bool) -> None:
    if not isinstance(result, Value) or not (result._encloses or isinstance(result, Traced)):
        return
    is_fine = functools.reduce(m.logical_or, map(m.isnan, operands), m.isfinite(result))
    raise_unless(result, is_fine, ValueError("math domain error"))
    if overflows and result._encloses:  # a real number is finite, however large
        is_huge = m.greater_equal(m.absolute(result), sys.float_info.max)
        raise_unless(result, m.logical_not(is_huge), OverflowError("math range error"))


def raise_unless(result: Value, is_fine: Any, error: Exception) -> None:
    """For a `result` that is a tracer or an interval, where floats raise `error` unless fine."""
    if isinstance(result, Traced):
        result._raise_unless(is_fine, error)
    elif not np.all(is_fine._ends.lo) and is_caught(error) and not np.all(is_fine):
        raise error


def _cast(kind: type, x: Any) -> Any:
    return np.astype(x, kind)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.divide(*map(np.log, together(x, base)))


def _to_float(x: Any) -> Any:
    if is_complex(x):
        raise TypeError("float() takes a real number, not a complex one")
    number = _scalar(x)
    if isinstance(number, Traced):
        return _cast(float, number)._as_python()
    return _cast(float, number) if x.dtype.kind != "f" else number


def _is_instance(x: Any, kind: Any) -> bool:
    """A traced number also counts as what it would be without its derivative."""
    kinds = tuple(map(original, flatten(kind)[0]))
    if isinstance(original(x), kinds):
        return True
    if not isinstance(x, ArrayLike) or has_labels(x):
        return False
    return isinstance(np.empty(0) if type(x) is Array else x.dtype.type(0), kinds)


_SAME = """cbrt copysign cos cosh degrees erf erfc exp exp2 expm1 fabs fmod frexp gamma isfinite
    isinf isnan ldexp log10 log1p log2 modf radians sin sinh sqrt tan tanh""".split()
_RENAMED = {name: f"arc{name[1:]}" for name in "acos acosh asin asinh atan atan2 atanh".split()}
_RENAMED |= {"lgamma": "gammaln", "pow": "power", **{name: name for name in _SAME}}
_SCALAR_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _of_scalars(ours) for name, ours in _RENAMED.items()},
    **{
        getattr(cmath, n): _of_scalars(ours, True)
        for n, ours in _RENAMED.items()
        if hasattr(cmath, n)
    },
    math.log: _log,
    math.hypot: lambda *x: functools.reduce(np.hypot, x) if len(x) > 1 else abs(*x),
    math.dist: lambda p, q: np.linalg.norm(np.subtract(*together(p, q))),
    math.remainder: lambda a, b: a - b * np.rint(a / b),
    math.isclose: lambda a, b, *, rel_tol=1e-9, abs_tol=0.0: (
        np.isclose(a, b, rel_tol, 0) | np.isclose(b, a, rel_tol, 0) | np.isclose(a, b, 0, abs_tol)
    ),
    cmath.log: lambda z, *base: _log(z + 0j, *base),
    cmath.phase: np.angle,
    cmath.polar: lambda z: (abs(z), np.angle(z)),
    cmath.rect: lambda r, phi: r * np.exp(1j * phi),
    float: _to_float,
    int: lambda x: math.trunc(_scalar(x)),
    complex: lambda real, imag=0.0: _scalar(real) + 1j * _scalar(imag),
    **{kind: functools.partial(_cast, kind) for kind in (np.float64, np.float32, np.complex128)},
}
_NEVER_RAISE = frozenset(
    getattr(math, name)
    for name in """asinh atan atan2 cbrt copysign degrees erf erfc fabs frexp isfinite isinf isnan
        modf radians tanh""".split()
)
_OVERFLOW = frozenset(
    getattr(math, name) for name in "cosh exp exp2 expm1 gamma ldexp lgamma pow sinh".split()
)
for _theirs in (*(getattr(math, name) for name in _RENAMED), math.log, math.remainder):
    _SCALAR_FUNCTIONS[_theirs] = _as_in_math(_theirs, _SCALAR_FUNCTIONS[_theirs])
_CALLS = {theirs: _either(theirs, ours) for theirs, ours in _SCALAR_FUNCTIONS.items()}
_CALLS[math.fsum] = lambda terms: _either(math.fsum, sum)(list(terms))
_CALLS[isinstance] = _is_instance


class _NumberType(Twin):
    """NumPy reads `dtype` when it is given this for one."""

    __slots__ = ()
    dtype = property(lambda self: np.dtype(self._original))


def _scipy_twin(value: Any, translate: Callable[[Any], Any]) -> Any:
    import dualad.scipy
    from dualad.scipy._twins import GUARDED, TWINS

    if id(value) in TWINS:
        return TWINS[id(value)]
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        return Twin(value, functools.partial(_by_scipy, GUARDED.get(id(value), value)), translate)
    return dualad.scipy.stats._frozen_twin(value) if "frozen" in type(value).__name__ else value


def library_twin(value: Any, package: str, translate: Callable[[Any], Any]) -> Any:
    """The twin of something from `package`, or the thing itself if it needs none."""
    if isinstance(value, type | types.BuiltinFunctionType) and value in _CALLS:
        return (_NumberType if isinstance(value, type) else Twin)(value, _CALLS[value], translate)
    if isinstance(value, type):
        return value
    if isinstance(value, np.vectorize):
        loop = np.vectorize(translate(value.pyfunc), [object], excluded=value.excluded)
        own = value if value.signature else functools.partial(_by_numpy, loop)
        return Twin(value, _either(value, own), translate)
    if isinstance(value, np.ufunc) or isinstance(getattr(value, "__self__", None), np.ufunc):
        return Twin(value, functools.partial(_by_numpy, value), translate)
    if package == "scipy":
        return _scipy_twin(value, translate)
    is_function = isinstance(value, types.FunctionType | types.BuiltinFunctionType | type(np.sum))
    if package == "numpy" and is_function:
        return Twin(value, functools.partial(_by_numpy, value), translate)
    return value
