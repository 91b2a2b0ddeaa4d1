"""Our versions of NumPy's ufuncs and functions, and the look-up that refuses all others."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._core.pytrees import flatten_all
from dualad._core.values import Handle, Value, unwrap
from dualad.errors import LostDerivativeError, lost, no_rule

#: The keys are names, because SciPy's ufuncs must be recognised without importing SciPy.
UFUNCS: dict[str, Callable[..., Any]] = {}
#: The keys are NumPy's functions.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
#: The methods that every ufunc with a rule has, by name. They take the ufunc first.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
#: The options that say how NumPy may work, and not what it computes
_HINTS = frozenset({"casting", "device", "overwrite_input", "subok"})


@functools.cache
def ufunc_name(ufunc: np.ufunc) -> str:
    """The qualified name of `ufunc`, if it belongs to NumPy or SciPy, else its bare name."""
    name = ufunc.__name__
    for module in ("numpy", "scipy.special", "scipy.special._ufuncs"):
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
        raise no_rule(_function_name(function))
    if not args:  # The array was given by keyword.
        first = next(iter(inspect.signature(function).parameters), "")
        if first in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop(first),)
    try:
        return ours(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(ours)
        if (essential := _essential(function, signature, args, kwargs)) is None:
            require_form(_function_name(function), signature, args, kwargs)
            raise
    return ours(*essential.args, **essential.kwargs)


def _essential(
    function: Any, ours: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments | None:
    """A call that does not fit our version, without the arguments that make no difference."""
    with contextlib.suppress(TypeError):
        ours.bind(*args, **kwargs)
        return None
    try:
        theirs = inspect.signature(function)
        first, *rest = theirs.bind(*args, **kwargs).arguments.items()
        kept = {
            name: x
            for name, x in rest
            if name not in _HINTS and not _is_default(x, theirs.parameters[name].default)
        }
        return ours.bind(first[1], **kept)
    except (TypeError, ValueError):
        return None


def _is_default(x: Any, default: Any) -> bool:
    return x is default or (type(x) is str and x == default)


def call_method(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call our version of a ufunc's method, such as `np.add.reduce`."""
    if method not in UFUNC_METHODS:
        raise no_rule(f"{ufunc_name(ufunc)}.{method}")
    return UFUNC_METHODS[method](ufunc, *args, **kwargs)


def require_form(
    name: str, ours: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Refuse arguments that the original `name` may take, but our version of it does not."""
    try:
        ours.bind(*args, **kwargs)
    except TypeError as mismatch:
        raise no_rule(f"this form of {name} ({mismatch})") from None


def _function_name(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def read_only(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        x = x.view()
        x.flags.writeable = False
    return x


def untraced(pytree: Any) -> Any:
    """`pytree` with read-only arrays for its handles, or None if one holds a traced value."""
    leaves, tree = flatten_all(pytree)
    if any(isinstance(unwrap(leaf), Value) for leaf in leaves):
        return None
    return tree.unflatten(read_only(unwrap(x)) if isinstance(x, Handle) else x for x in leaves)


def plain_write_error() -> LostDerivativeError:
    return lost(
        "A plain NumPy array cannot hold a derivative, so writing into one would drop it.",
        "make the array with np.zeros_like(x) or np.zeros(shape, like=x), or collect the results "
        "in a list and call np.stack. For `a += x`, write `a = a + x`.",
    )
