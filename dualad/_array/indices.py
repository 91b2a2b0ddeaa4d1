"""Indices as plain NumPy values, safe from later writes. `lookups.py` has the traced ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.convert import as_number
from dualad._array.protocol import ArrayLike
from dualad._core.values import Value
from dualad._rules.structure import is_boolean


def constant_key(key: Any) -> tuple[Any, ...]:
    """An index as a tuple that later writes by the user cannot change."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | tuple | range | np.ndarray | ArrayLike):
            part = constant_index(part)
            part = int(part) if part.ndim == 0 and part.dtype.kind in "iu" else part
        parts.append(part)
    return tuple(parts)


def constant_index(index: Any) -> np.ndarray[Any, Any]:
    """One part of an index, as a new array."""
    number = as_number(index)
    if isinstance(number, Value):
        if number._primal() is not number:
            raise IndexError("a real number cannot be an index; use math.floor(x) or round(x)")
        number = number._plain()
    return np.array(number, np.intp if np.size(number) == 0 and not is_boolean(number) else None)
