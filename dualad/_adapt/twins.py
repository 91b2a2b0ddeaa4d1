"""The stand-ins that `adapt` hands out, and the tables in which `dualad.scipy` enters its twins."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable

#: By the id of a library's function, class or object: what adapted code uses in its place
TWINS: dict[int, Any] = {}
#: By the id of a routine without a twin: a version that refuses a callback with traced values
GUARDED: dict[int, Any] = {}
#: By a library's class: a function from an instance to what stands in for that instance
STAND_INS: dict[type, Callable[[Any], Any]] = {}

_loaded: set[str] = set()


def load_twins(module: str) -> None:
    """Import the part of `dualad.scipy` that has the twins for `module`, if that is SciPy's."""
    if module not in _loaded:
        package, *parts = module.split(".")
        if package == "scipy":
            importlib.import_module("dualad.scipy")
            name = f"dualad.scipy.{parts[0]}" if parts and parts[0][0] != "_" else None
            if name and importlib.util.find_spec(name):
                importlib.import_module(name)
        _loaded.add(module)


class Twin:
    """A callable that is handed to code which is not adapted. It equals the original."""

    __slots__ = ("_call", "_original")
    _call: Callable[..., Any]
    _original: Any

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        object.__setattr__(self, "_call", call)
        object.__setattr__(self, "_original", original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__":
            return inspect.signature(self._original)
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and isinstance(self._original, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> Any:
        return importlib.import_module("dualad").adapt, (self._original,)

    def __repr__(self) -> str:
        return repr(self._original)


class Constant(np.ndarray[Any, Any]):
    """A plain operand for the length of one operation, whose result can take traced values."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        return fresh(getattr(ufunc, method)(*map(original, inputs), **kwargs))


def fresh(result: Any) -> Any:
    """An array that nothing else refers to, as one that can take traced values."""
    return wrap_writable(result) if type(result) is np.ndarray else result


def original(x: Any) -> Any:
    if type(x) is Constant:
        return x.view(np.ndarray)
    return x._original if type(x) is Twin else x
