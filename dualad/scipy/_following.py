"""Public names for those of SciPy's routines that need no twin, since `adapt` can follow them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from dualad.scipy._twins import followed


def followed_routines(theirs: ModuleType, names: Iterable[str], module: str) -> dict[str, Any]:
    """The routines of SciPy's module, run adapted, for the namespace of `module`."""

    def of(name: str) -> Callable[..., Any]:
        call = followed(routine := getattr(theirs, name))

        @functools.wraps(routine, ("__name__", "__qualname__"), ())
        def adapted(*args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        adapted.__module__, adapted.__doc__ = module, f"SciPy's `{name}`, differentiable."
        return adapted

    return {name: of(name) for name in names}
