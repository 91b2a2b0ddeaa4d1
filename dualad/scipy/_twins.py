"""How a twin of one of SciPy's routines is declared, and the table of them that `adapt` reads."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualad._array.array import wrap_writable
from dualad._array.convert import holds_values
from dualad._array.registry import require_form
from dualad._core.pytrees import flatten_all

#: By the id of SciPy's object
TWINS: dict[int, Any] = {}
#: Likewise: routines without a twin, made to refuse a callback that returns traced values
GUARDED: dict[int, Any] = {}


def any_values(*pytrees: Any) -> bool:
    return any(map(holds_values, flatten_all(pytrees)[0]))


def twin(theirs: Any, always: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a twin. It runs for traced arguments, or `always` if a callback may hold some."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(ours)

        @functools.wraps(ours, assigned=("__module__",))
        def either(*args: Any, **kwargs: Any) -> Any:
            if not always and not any_values(args, kwargs):
                return theirs(*args, **kwargs)
            require_form(f"SciPy's {theirs.__name__}", signature, args, kwargs)
            return wrap_writable(ours(*args, **kwargs))

        either.__name__ = either.__qualname__ = theirs.__name__
        either.__doc__ = ours.__doc__ or f"SciPy's `{theirs.__name__}`, differentiable."
        TWINS[id(theirs)] = either
        return either

    return register


def otherwise_from(
    module: Any, twins: list[str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module that has `twins`, and all else of SciPy's."""

    def look_up(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(module, name)

    def names() -> list[str]:
        return sorted({*twins, *module.__all__})

    return look_up, names
