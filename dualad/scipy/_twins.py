"""The table from SciPy's routines to their twins, which `adapt` reads."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualad.core.trees import flatten
from dualad.errors import no_rule
from dualad.frontend.array import hold
from dualad.frontend.convert import holds_values

#: By the id of SciPy's object
TWINS: dict[int, Any] = {}


def any_values(*nests: Any) -> bool:
    return any(map(holds_values, flatten(nests, lambda _: False)[0]))


def twin(theirs: Any, always: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a twin. It runs for traced arguments, or `always` if a callback may hold some."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(ours)

        @functools.wraps(ours, assigned=("__module__",))
        def either(*args: Any, **kwargs: Any) -> Any:
            if not always and not any_values(args, kwargs):
                return theirs(*args, **kwargs)
            try:
                signature.bind(*args, **kwargs)
            except TypeError as mismatch:
                raise no_rule(f"this form of SciPy's {theirs.__name__} ({mismatch})") from None
            return hold(ours(*args, **kwargs))

        either.__name__ = either.__qualname__ = theirs.__name__
        either.__doc__ = ours.__doc__ or f"SciPy's `{theirs.__name__}`, differentiable."
        TWINS[id(theirs)] = either
        return either

    return register


def otherwise_from(module: Any) -> Callable[[str], Any]:
    """A module's `__getattr__` that gives what SciPy's has."""

    def look_up(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(module, name)

    return look_up
