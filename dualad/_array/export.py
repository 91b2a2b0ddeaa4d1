"""What NumPy gets when it asks a traced array for a plain one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dualad._array.callers import is_sparse_product
from dualad._array.lookups import is_traced_index
from dualad._core.values import Value
from dualad._rules.structure import is_boolean

if TYPE_CHECKING:
    from dualad._array.array import Array


def to_ndarray(array: Array, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    """An object array of scalars, with which `np.asarray(x)` and `M.dot(x)` work, slowly."""
    value = array._read()
    if is_sparse_product():
        return np.array(None)
    if not isinstance(value, Value):
        snapshot = np.array(value, dtype)
    elif is_boolean(value) or is_traced_index(value):
        return np.array(value._as_index(), dtype)
    elif dtype is None or np.dtype(dtype).kind == "O":
        snapshot = np.empty(array.shape, object)
        for index in np.ndindex(array.shape):
            snapshot[index] = array[index]
    else:
        value._refuse_conversion()  # type: ignore[attr-defined]
    if not copy:  # The user takes it for an alias, so neither side may be written.
        snapshot.flags.writeable = False
        array._cell.lend(snapshot)
    return snapshot
