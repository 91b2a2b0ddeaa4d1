"""The kinds of stand-in that adapted code sees. `original` undoes each.

A `Twin` stands for a function, class or module, an `Instance` for an object of the user's, and a
`Constant` for a plain array.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.lookups import is_traced_part


class Twin:
    """Stands in for `original`, and equals it. Calling it calls `call`."""

    __slots__ = ("_call", "_original", "_translate")
    _call: Callable[..., Any]
    _original: Any
    _translate: Callable[[Any], Any]

    def __init__(self, original: Any, call: Any, translate: Callable[[Any], Any]) -> None:
        for name, value in zip(Twin.__slots__, (call, original, translate), strict=True):
            object.__setattr__(self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self._translate(getattr(self._original, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, original(value))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and isinstance(self._original, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._original)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(original(kind), self._original)

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (self._original,)

    def __or__(self, other: Any) -> Any:
        return self._original | original(other)

    def __ror__(self, other: Any) -> Any:
        return other | self._original

    def __repr__(self) -> str:
        return repr(self._original)


class Instance:
    """The base of the classes whose instances stand in for the user's, sharing their state."""

    __slots__ = ()
    _original: Any


class Constant(np.ndarray[Any, Any]):
    """A view of the user's plain array. Traced values can be written into what is made from it."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        targets = kwargs.get("out")
        if targets:
            kwargs["out"] = tuple(map(original, targets))
        result = getattr(ufunc, method)(*map(original, inputs), **kwargs)
        return fresh(result) if not targets else targets[0] if len(targets) == 1 else targets

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int and any(map(is_traced_part, key if type(key) is tuple else (key,))):
            return Array(original(self))[key]
        return super().__getitem__(key)

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return fresh(original(self).copy(*args, **kwargs))

    def flatten(self, *args: Any, **kwargs: Any) -> Any:
        return fresh(original(self).flatten(*args, **kwargs))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self).astype(original(dtype), *args, **kwargs)
        return self if np.may_share_memory(result, original(self)) else fresh(result)

    def dot(self, b: Any) -> Any:  # type: ignore[override]
        return fresh(np.dot(original(self), b))

    def __repr__(self) -> str:
        return repr(original(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return original(self).__reduce_ex__(protocol)


def fresh(result: Any) -> Any:
    """An array that nothing else refers to, as one that can take traced values."""
    if type(result) is not np.ndarray or result.dtype.kind not in "biufc" or not result.ndim:
        return result
    return wrap_writable(result) if result.dtype.kind in "fc" else result.view(Constant)


def original(x: Any) -> Any:
    if type(x) is Constant:
        return x.view(np.ndarray)
    return x._original if issubclass(type(x), Twin | Instance) else x
