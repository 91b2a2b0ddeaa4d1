"""How adapted code calls NumPy's functions, ufuncs and the methods of plain arrays."""

from __future__ import annotations

import functools
import itertools
import types
from typing import Any

import numpy as np

from dualad._adapt import masked
from dualad._adapt.calls import BY_TYPE, SPECIAL, Caller, member
from dualad._adapt.checking import as_tested
from dualad._adapt.mirrors import MIRRORS, is_plain_handle, resolved, resolved_in, writable
from dualad._adapt.packages import is_followed
from dualad._adapt.reach import ATOMS, reached
from dualad._adapt.twins import TWINS, fresh
from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_array, as_number, holds_values
from dualad._array.protocol import ArrayLike
from dualad._array.registry import FUNCTIONS
from dualad._core.pytrees import flatten
from dualad._core.values import Value, unwrap
from dualad._numpy.shapes import as_strided

#: A list given to one of these holds separate arrays.
_JOINERS = frozenset(
    """block choose column_stack concatenate dstack hstack multi_dot piecewise select stack
    vstack""".split()
)
#: These write into their first argument.
_WRITERS = frozenset("at copyto fill fill_diagonal place put put_along_axis putmask".split())
_LAID_OUT = {np.ascontiguousarray: "C", np.asfortranarray: "F"}
#: These give an array even for a scalar. The second set, for eager code, leaves out the common.
_ALWAYS_ARRAYS = (
    frozenset("array asanyarray asarray broadcast_arrays broadcast_to copy select where".split()),
    frozenset("array asanyarray asarray".split()),
)
_PLAIN = ATOMS - {np.ufunc, types.BuiltinFunctionType}
_USUAL = ATOMS | {Array, np.ndarray, list}


def _packed(x: Any) -> Any:
    """A list or object array of traced values, as one traced array."""
    if isinstance(x, list | tuple | np.ndarray) and holds_values(x):
        try:
            return wrap_writable(as_number(x))
        except (TypeError, ValueError):  # it is a container, and no array
            return x
    return x


def _converted(caller: Caller, x: Any) -> Any:
    """An object that makes an array of itself in Python does so adapted, if it is traced."""
    if is_followed(member(type(x), "__array__")) and next(reached([x]), None) is not None:
        return caller[x.__array__]()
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


def _with_no_axes(x: Any) -> Any:
    """A traced scalar as an array, which can be written to."""
    if type(x) is tuple:
        return tuple(map(_with_no_axes, x))
    return Array(x) if isinstance(x, Value) and x.dtype.kind in "fc" else x


def _target(array: Any, sources: list[Any]) -> Any:
    """An array that is about to be written with what comes from `sources`."""
    if type(array) is tuple:
        return tuple(_target(x, sources) for x in array)
    traced = (x for x in sources if isinstance(unwrap(x), Value) and x.dtype.kind in "fc")
    if type(array) is np.ndarray and (item := next(traced, None)) is not None:
        return writable(array, item)
    return array


def _by_protocol(caller: Caller, function: Any, leaves: list[Any], args: Any, kwargs: Any) -> Any:
    """Another library's array, such as one with units, does the work in its own code, adapted."""
    is_ufunc = type(function) is np.ufunc and "out" not in kwargs and len(args) == function.nin
    if not (is_ufunc or type(function) is type(np.sum)):
        return NotImplemented
    name = "__array_ufunc__" if is_ufunc else "__array_function__"
    others = [x for x in leaves if type(x) not in _USUAL and is_followed(member(type(x), name))]
    if len(set(map(type, others))) != 1 or isinstance(others[0], np.ndarray):
        return NotImplemented
    method = caller[getattr(others[0], name)]
    if is_ufunc:
        return method(function, "__call__", *args, **kwargs)
    return method(function, (type(others[0]),), args, kwargs)


def by_numpy(function: Any, caller: Caller, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and _PLAIN.issuperset(map(type, args)):
        result = function(*args)
        return _kept(result, []) if caller.is_eager else result
    name = getattr(function, "__name__", "")
    joins = name in _JOINERS
    args, kwargs = caller.arguments(args, kwargs)
    if name in _ALWAYS_ARRAYS[True] and args:
        args = _converted(caller, args[0]), *args[1:]
    args = tuple(x if joins else _packed(x) for x in args)
    kwargs = {key: x if key == "out" else _packed(x) for key, x in kwargs.items()}
    leaves = flatten((args, kwargs), lambda items: not joins)[0]
    ours = next((x for x in leaves if isinstance(x, ArrayLike)), None)
    if ours is not None and any(map(masked.is_masked, leaves)):
        return masked.by_numpy(function, *args, **kwargs)
    if (result := _by_protocol(caller, function, leaves, args, kwargs)) is not NotImplemented:
        return result
    if ours is None:
        result = function(*args, **kwargs)
        return _kept(result, leaves) if caller.is_eager else result
    if type(function) is np.ufunc and len(args) == function.nin + 1 == function.nargs:
        args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
    if "out" in kwargs:
        kwargs["out"] = _target(kwargs["out"], leaves)
    if name in _WRITERS and args:
        args = _target(args[0], leaves), *args[1:]
    if function in _LAID_OUT:
        function, kwargs = (
            np.array,
            {"copy": None, "ndmin": 1, "order": _LAID_OUT[function], **kwargs},
        )
    known = np.asarray if function is np.asanyarray else function
    if known in FUNCTIONS:
        result = ours.__array_function__(known, (), args, kwargs)
        if result is NotImplemented:  # It is another library's turn.
            return function(*args, **kwargs)
        if name in ("allclose", "array_equal", "isclose") and not caller.is_users:
            return as_tested(name, result)
        return _with_no_axes(result) if name in _ALWAYS_ARRAYS[caller.is_eager] else result
    code = getattr(function, "_implementation", function)
    if type(code) is types.FunctionType:
        return caller.follow(function, code, *args, **kwargs)
    if isinstance(ufunc := getattr(function, "__self__", function), np.ufunc):
        if ufunc.types == ["O" * ufunc.nin + "->" + "O" * ufunc.nout]:  # from `np.frompyfunc`
            args = tuple(np.array(x) if isinstance(x, ArrayLike) else x for x in args)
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


def _unbound(caller: Caller, method: Any) -> Any:
    """As in `np.ndarray.sum(x)`."""
    if method.__objclass__ is not np.ndarray:
        return caller._object(method)

    def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = type(x) is np.ndarray or type(x) is Array
        bound = getattr(x, method.__name__) if is_ours else method.__get__(x)
        return caller[bound](*args, **kwargs)

    return call


def _vectorized(caller: Caller, function: np.vectorize) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if next(reached([args, kwargs, function.pyfunc]), None) is None:
            return caller.plainly(function, args, kwargs)
        args, kwargs = caller.arguments(args, kwargs)
        results = _each(caller, function, args, kwargs)
        if not results.size:
            return caller.compiled(function, function, *args, **kwargs)
        rows = [box.result for box in results.flat]
        columns = list(zip(*rows, strict=True)) if type(rows[0]) is tuple else [rows]
        kinds = function.otypes or [np.result_type(as_array(parts[0])) for parts in columns]
        outputs = tuple(
            _typed(wrap_writable(as_array(list(parts))), kind, results.shape)
            for parts, kind in zip(columns, kinds, strict=True)
        )
        return outputs if type(rows[0]) is tuple else outputs[0]

    return call


def _each(caller: Caller, function: np.vectorize, args: Any, kwargs: Any) -> np.ndarray[Any, Any]:
    """An array of the results, each in a box. NumPy does the broadcasting."""

    def boxed(*args: Any, **kwargs: Any) -> Any:
        packed = map(_packed, args) if function.signature else args
        return types.SimpleNamespace(result=caller[function.pyfunc](*packed, **kwargs))

    signature = function.signature and function.signature.partition("->")[0] + "->()"
    loop = np.vectorize(boxed, "O", excluded=function.excluded, signature=signature)
    return np.asarray(loop(*args, **kwargs))


def _typed(stacked: Any, kind: Any, shape: tuple[int, ...]) -> Any:
    stacked = np.reshape(stacked, shape + stacked.shape[1:])
    return _with_no_axes(stacked if np.dtype(kind).kind == "O" else stacked.astype(kind))


def _from_python(caller: Caller, function: Any, *counts: Any, **options: Any) -> Any:
    return np.frompyfunc(caller.wrapped(function), *counts, **options)


def _from_iterable(caller: Caller, iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(caller.hooks.iterable[iter], count if count >= 0 else None))
    if holds_values(items) and len(items) >= count:
        return by_numpy(np.array, caller, items, np.dtype(dtype).base)
    return by_numpy(np.fromiter, caller, items, dtype, count)


def _strided(caller: Caller, x: Any, *args: Any, **kwargs: Any) -> Any:
    x = resolved_in(x, 0)
    return (as_strided if type(x) is Array else np.lib.stride_tricks.as_strided)(x, *args, **kwargs)


BY_TYPE |= {
    np.ufunc: _ufunc,
    type(np.sum): _ufunc,
    types.BuiltinFunctionType: _built_in,
    np.vectorize: _vectorized,
    types.MethodDescriptorType: _unbound,
}
SPECIAL |= {
    id(np.frompyfunc): _from_python,
    id(np.fromiter): _from_iterable,
    id(np.lib.stride_tricks.as_strided): _strided,
}
for _function in (np.ones, np.full, np.eye, np.identity, np.ndarray):
    SPECIAL[id(_function)] = functools.partial(by_numpy, _function)
