"""Our versions of NumPy's ufuncs and functions, and the look-up that refuses all others."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad.errors import LostDerivativeError, explain, no_rule

#: By name, because SciPy's ufuncs must be recognised without importing SciPy.
UFUNCS: dict[str, Callable[..., Any]] = {}
#: By NumPy function; ufunc methods by `(ufunc, method name)`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def ufunc_name(ufunc: np.ufunc) -> str:
    """The qualified name of `ufunc`, if it belongs to NumPy or SciPy, else its bare name."""
    name = ufunc.__name__
    for module in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(module), name, None) is ufunc:
            return f"{module}.{name}"
    return name


def find_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    name = ufunc_name(ufunc)
    if name == ufunc.__name__ or ufunc.__name__ not in UFUNCS:
        raise no_rule(name)
    return UFUNCS[ufunc.__name__]


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call our version of a NumPy function."""
    ours = FUNCTIONS.get(function)
    if ours is None:
        raise no_rule(_describe(function))
    try:
        return ours(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(ours).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise no_rule(f"this form of {_describe(function)} ({mismatch})") from None
        raise


def _describe(function: Any) -> str:
    if isinstance(function, tuple):
        return f"{ufunc_name(function[0])}.{function[1]}"
    return f"{function.__module__}.{function.__name__}"


def plain_write_error() -> LostDerivativeError:
    return LostDerivativeError(
        explain(
            "A plain NumPy array cannot hold a derivative, so writing into one would drop it.",
            "Make the array with np.zeros_like(x) or np.zeros(shape, like=x), or collect the "
            "results in a list and call np.stack. For `a += x`, write `a = a + x`.",
        )
    )
