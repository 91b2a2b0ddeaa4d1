"""How our version of a NumPy function or ufunc gets into the tables of `registry.py`.

Each is wrapped, so that it can return bare numbers and the user still gets handles.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.alignment import aligned
from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_operands
from dualad._array.labelled import has_labels
from dualad._array.labelled_functions import call_with_labels
from dualad._array.registry import FUNCTIONS, UFUNCS
from dualad._array.sparse import is_sparse, with_sparse
from dualad._core.values import Value

#: These are operands as they are.
_READY = frozenset({float, int, np.float64})
#: The usual types of argument, which need no search for labels
_UNLABELLED = _READY | {Array, np.ndarray, bool, str, tuple, list, type(None)}


def _exposed(function: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        return wrap_writable(ours(*args, **kwargs))

    def exposed(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) not in _UNLABELLED and has_labels(x):
                return call_with_labels(function, on_arrays, args, kwargs)
        return wrap_writable(ours(*args, **kwargs))

    exposed.__wrapped__ = ours  # type: ignore[attr-defined]
    return exposed


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register our version of NumPy's `functions`. It takes what users pass, returns a number."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update({function: _exposed(function, ours) for function in functions})
        return ours

    return register


def register_ufunc(name: str, function: Callable[..., Any]) -> None:
    """`function` takes numbers, and returns one or a tuple of them."""

    def exposed(*inputs: Any) -> Any:
        numbers = []
        for x in inputs:
            if type(x) is Array:
                numbers.append(x._read())
            elif type(x) in _READY or isinstance(x, Value):
                numbers.append(x)
            elif has_labels(x):
                return aligned(name, exposed, inputs)
            elif is_sparse(x):
                return wrap_writable(with_sparse(name, *inputs))
        result = function(*(numbers if len(numbers) == len(inputs) else as_operands(inputs)))
        return tuple(map(wrap_writable, result)) if type(result) is tuple else wrap_writable(result)

    UFUNCS[name] = exposed
