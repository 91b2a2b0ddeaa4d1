"""How adapted code calls NumPy's functions, ufuncs and the methods of plain arrays."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from dualad._adapt.calls import BY_TYPE, SPECIAL, Caller
from dualad._adapt.mirrors import MIRRORS, is_plain_handle, resolved, writable
from dualad._adapt.reach import ATOMS
from dualad._adapt.twins import TWINS, fresh
from dualad._array.array import wrap_writable
from dualad._array.convert import as_number, holds_values
from dualad._array.protocol import ArrayLike
from dualad._array.registry import FUNCTIONS
from dualad._core.pytrees import flatten
from dualad._core.values import Value, unwrap

#: A list given to one of these holds separate arrays.
_JOINERS = frozenset(
    """block choose column_stack concatenate dstack hstack multi_dot piecewise select stack
    vstack""".split()
)
#: These write into their first argument.
_WRITERS = frozenset("at copyto fill fill_diagonal place put put_along_axis putmask".split())
_AS_ARRAY = np.asanyarray, np.ascontiguousarray
_PLAIN = ATOMS - {np.ufunc, types.BuiltinFunctionType}


def _packed(x: Any) -> Any:
    """A list or object array of traced values, as one traced array."""
    if isinstance(x, list | tuple | np.ndarray) and holds_values(x):
        try:
            return wrap_writable(as_number(x))
        except (TypeError, ValueError):  # it is a container, and no array
            return x
    return x


def _kept(result: Any, leaves: list[Any]) -> Any:
    """NumPy's result, able to take traced values unless it aliases one of the `leaves`."""
    if isinstance(result, tuple | list) and all(type(x) is np.ndarray for x in result):
        parts = [_kept(x, leaves) for x in result]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    if type(result) is not np.ndarray:
        return result
    if result.dtype == object:
        return _packed(result)
    shared = any(isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in leaves)
    return result if shared or not result.flags.writeable else fresh(result)


def _target(array: Any, sources: list[Any]) -> Any:
    """An array that is about to be written with what comes from `sources`."""
    if type(array) is tuple:
        return tuple(_target(x, sources) for x in array)
    traced = (x for x in sources if isinstance(unwrap(x), Value) and x.dtype.kind in "fc")
    if type(array) is np.ndarray and (item := next(traced, None)) is not None:
        return writable(array, item)
    return array


def by_numpy(function: Any, caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and _PLAIN.issuperset(map(type, args)):
        result = function(*args)
        return _kept(result, []) if caller.is_eager else result
    name = getattr(function, "__name__", "")
    joins = name in _JOINERS
    args, kwargs = caller.arguments(args, kwargs)
    args = tuple(x if joins else _packed(x) for x in args)
    kwargs = {key: x if key == "out" else _packed(x) for key, x in kwargs.items()}
    leaves = flatten((args, kwargs), lambda items: not joins)[0]
    ours = next((x for x in leaves if isinstance(x, ArrayLike)), None)
    if ours is None:
        result = function(*args, **kwargs)
        return _kept(result, leaves) if caller.is_eager else result
    if type(function) is np.ufunc and len(args) == function.nin + 1 == function.nargs:
        args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
    if "out" in kwargs:
        kwargs["out"] = _target(kwargs["out"], leaves)
    if name in _WRITERS and args:
        args = _target(args[0], leaves), *args[1:]
    known = np.asarray if function in _AS_ARRAY else function
    if known in FUNCTIONS:
        return ours.__array_function__(known, (), args, kwargs)
    code = getattr(function, "_implementation", function)
    if type(code) is types.FunctionType:
        return caller.follow(function, code, *args, **kwargs)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return _kept(function(*args, **kwargs), leaves)
    return caller.compiled(function, function, *args, **kwargs)


def _method(
    array: np.ndarray[Any, Any], name: str, caller: Caller, /, *args: Any, **kwargs: Any
) -> Any:
    """A method of a plain array."""
    args, kwargs = caller.arguments(args, kwargs)
    given = [*args, *kwargs.values()]
    owner = resolved(array) if MIRRORS else array
    if owner is array and holds_values(given) and array.dtype != object:
        if name in _WRITERS:
            owner = _target(array, list(map(_packed, given)))
        elif not all(is_plain_handle(x) for x in given if holds_values(x)) and hasattr(np, name):
            args = (args[0], array, *args[1:]) if name == "compress" else (array, *args)
            return by_numpy(getattr(np, name), caller, *args, **kwargs)
    if owner is array and array.dtype == object and name == "astype":
        owner = _packed(array)
    result = getattr(owner, name)(*args, **kwargs)
    return _kept(result, [array, *given]) if caller.is_eager and owner is array else result


def _ufunc(caller: Caller, function: Any) -> Any:
    return (
        caller._twin(function)
        if id(function) in TWINS
        else functools.partial(by_numpy, function, caller)
    )


def _built_in(caller: Caller, callee: Any) -> Any:
    owner = callee.__self__
    if type(owner) is np.ndarray:
        return functools.partial(_method, owner, callee.__name__, caller)
    if type(owner) is np.ufunc or callee.__module__ in ("numpy", "numpy._core.multiarray"):
        return functools.partial(by_numpy, callee, caller)
    return caller._built_in(callee)


def _vectorized(caller: Caller, function: np.vectorize) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if function.signature or not holds_values([*args, *kwargs.values()]):
            return caller.plainly(function, args, kwargs)
        loop = np.vectorize(caller.wrapped(function.pyfunc), [object], excluded=function.excluded)
        return _packed(loop(*args, **kwargs))

    return call


BY_TYPE |= {
    np.ufunc: _ufunc,
    type(np.sum): _ufunc,
    types.BuiltinFunctionType: _built_in,
    np.vectorize: _vectorized,
}
for _function in (np.ones, np.full, np.eye, np.identity):
    SPECIAL[id(_function)] = functools.partial(by_numpy, _function)
