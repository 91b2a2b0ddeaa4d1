"""How a twin of one of the functions of `scipy.sparse` is declared."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.registry import require_form
from dualad._core.levels import inside_transform
from dualad.scipy._twins import TWINS
from dualad.scipy.sparse._classes import receptive, without_handles
from dualad.scipy.sparse._matrix import has_traced


def sparse_twin(theirs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `twin`. SciPy's own results are returned in a form that can meet traced values."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(ours)

        @functools.wraps(theirs, assigned=("__name__", "__qualname__"))
        def either(*args: Any, **kwargs: Any) -> Any:
            if has_traced(args) or has_traced(kwargs):
                require_form(f"SciPy's {theirs.__name__}", signature, args, kwargs)
                return ours(*args, **kwargs)
            return for_user(theirs(*without_handles(args), **without_handles(kwargs)))

        either.__module__ = ours.__module__
        either.__doc__ = ours.__doc__ or f"SciPy's `{theirs.__name__}`, differentiable."
        TWINS[id(theirs)] = either
        return either

    return register


def for_user(result: Any) -> Any:
    is_writable = inside_transform() and type(result) is np.ndarray
    return wrap_writable(result) if is_writable else receptive(result)
