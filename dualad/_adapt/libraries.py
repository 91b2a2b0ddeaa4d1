"""The twins of `math` and `cmath`, and of Python's number types."""

from __future__ import annotations

import cmath
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.calls import SPECIAL, Caller, member
from dualad._adapt.checking import note_text
from dualad._adapt.mirrors import MIRRORS, resolved_in
from dualad._adapt.probing import is_caught
from dualad._adapt.reach import ATOMS
from dualad._adapt.twins import TWINS, original
from dualad._array.array import Array, wrap
from dualad._array.convert import as_inexact, as_number, holds_values
from dualad._array.labelled import has_labels
from dualad._array.protocol import ARITHMETIC, ArrayLike
from dualad._array.registry import UFUNCS
from dualad._autodiff.modes.adjoint import Adjoint
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.dual import Dual
from dualad._core.values import FLOAT64, Traced, Value, is_complex, primal
from dualad._numpy.composing import together
from dualad._rules.elementwise import m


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


def _example(x: Any) -> Any:
    """Something of the type that a traced number or array has when the function runs by itself."""
    if not isinstance(x, ArrayLike) or has_labels(x):
        return x
    return np.empty(0) if type(x) is Array else x.dtype.type(0)


def _is_instance(_: Caller, x: Any, kind: Any, /) -> bool:
    """A traced number also counts as what it would be without its derivative."""
    if isinstance(x := original(x), kind):
        return True
    if isinstance(x, ArrayLike):
        return isinstance(_example(x), kind)
    kinds = kind if type(kind) is tuple else getattr(kind, "__args__", (kind,))
    return any(isinstance(ours := TWINS.get(id(k)), type) and isinstance(x, ours) for k in kinds)


def _type(_: Caller, x: Any, /, *rest: Any, **kwargs: Any) -> Any:
    return type(x, *rest, **kwargs) if rest else type_of(x)


def type_of(x: Any) -> type:
    """A number that a transform has made passes for one of NumPy's."""
    is_hidden = isinstance(x, Value) and isinstance(x, Traced | Mode) and not x._level.is_by_hand
    return type(_example(x) if is_hidden or type(x) is Array else original(x))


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


#: The short way, for a single float with a derivative
_AS_UFUNCS = {
    getattr(math, name): ufunc
    for name, ours in {**_RENAMED, "log": "log"}.items()
    if isinstance(ufunc := getattr(np, ours, None), np.ufunc) and ufunc.nargs == 2
}
_MODES = Dual, Adjoint


def _enter(theirs: Any, ours: Callable[..., Any]) -> None:
    ufunc = _AS_UFUNCS.get(theirs)
    special = {float: "__float__", complex: "__complex__", int: "__int__"}.get(theirs, "")

    def either(caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
        if ATOMS.issuperset(map(type, args)):
            if special and args and type(args[0]) is str and not caller.is_users:
                note_text()
            return theirs(*args, **kwargs)
        if ufunc and type(x := args[0]) in _MODES and type(x._value) is float and len(args) == 1:
            theirs(x._value)  # This raises outside the domain.
            return ufunc(x)
        method = None if isinstance(args[0], ArrayLike) else member(type(args[0]), special)
        if type(method) is types.FunctionType:
            args = caller[method](args[0]), *args[1:]
        args = resolved_in(args) if MIRRORS else args
        if not holds_values(args):
            return theirs(*args, **kwargs)
        is_sequence = type(args[0]) in (list, tuple)
        if special and (is_sequence or np.ndim(args[0])):  # This raises if the plain call does.
            theirs(args[0] if is_sequence else np.zeros(args[0].shape))
        return ours(*(wrap(as_number(x)) if type(x) is np.ndarray else x for x in args), **kwargs)

    SPECIAL[id(theirs)] = either


def _fsum(caller: Caller, terms: Any, /) -> Any:
    items = list(caller.hooks.iterable[terms])
    return sum(items) if holds_values(items) else math.fsum(items)


for _theirs, _ours in _SCALAR_FUNCTIONS.items():
    _enter(_theirs, _ours)
for _name in ARITHMETIC:  # as in `float.__pow__(x, 2)`
    if hasattr(float, _special := f"__{_name}__"):
        _enter(getattr(float, _special), getattr(operator, _special))
SPECIAL |= {id(math.fsum): _fsum, id(isinstance): _is_instance, id(type): _type}
