"""Checking a twin's arguments as SciPy does, whether or not they have numbers."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_array, as_inexact, holds_values
from dualad._core.pytrees import flatten_all
from dualad._core.values import (
    Traced,
    Value,
    defensive_copy,
    floats_under,
    is_complex,
    primal,
    unwrap,
)
from dualad._numpy.composing import together
from dualad._special.declaring import stands_for_floats


def tables(*operands: Any) -> list[Any]:
    """As `together`, for arrays that are only read, perhaps at an index that is traced.

    Beside the tracers of floats, what is plain stays so, and is worked on before the kernel.
    """
    numbers = [None if x is None else as_inexact(x) for x in operands]
    under = [primal(x) for x in numbers if x is not None]
    if not any(isinstance(x, Value) for x in under):
        return list(map(wrap, numbers))  # type: ignore[arg-type]
    is_enclosed = not all(map(stands_for_floats, under))
    return together(*operands) if is_enclosed else list(map(wrap_writable, numbers))


def arrays(*operands: Any) -> list[Any]:
    """As `tables`, but each is a copy that can be kept, and that can take traced values."""
    return [wrap_writable(defensive_copy(unwrap(x))) for x in tables(*operands)]


def sample(x: Any, rising: bool = False) -> Any:
    """Plain numbers for SciPy to check in place of `x`: its own, or else some of its shape."""
    if not holds_values(x):
        return x
    under = primal(as_array(x))
    if not isinstance(under, Value):
        return np.array(under)
    if (floats := floats_under(under)) is not None:
        return floats
    made = np.arange(under.size) if rising else np.ones(under.size)
    return made.astype(complex if is_complex(under) else float).reshape(under.shape)


def plain(pytree: Any) -> Any:
    """`pytree` with copies for its handles, or None if something in it is traced."""
    leaves, tree = flatten_all(pytree)
    held = list(map(holds_values, leaves))
    if any(isinstance(as_array(x), Value) for x in itertools.compress(leaves, held)):
        return None
    if not any(held):
        return pytree
    return tree.unflatten(sample(x) for x in leaves)


def require(condition: Any, error: Exception) -> None:
    """Raise `error` unless `condition` holds everywhere. In a kernel, each row tests that."""
    under = primal(as_array(condition))
    if isinstance(under, Traced):
        under._raise_unless(under, error)
    elif not np.all(condition):
        raise error


def nan_unless(valid: Any, result: Any) -> Any:
    """A product, so that the slope is NaN too."""
    if isinstance(valid, bool | np.bool_) and valid:
        return result
    dtype = np.float32 if result.dtype in (np.float32, np.complex64) else np.float64
    return result * np.where(valid, 1.0, np.nan).astype(dtype)


def with_axes(x: Any, count: int) -> Any:
    """`x` with so many more axes of length 1 at its end."""
    return np.reshape(x, np.shape(x) + (1,) * count) if count else x
