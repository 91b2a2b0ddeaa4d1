"""NumPy's functions that make an array like another, or that only inspect one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.convert import as_array, as_number
from dualad._array.protocol import ArrayLike
from dualad._array.registering import implements
from dualad._array.registry import FUNCTIONS
from dualad._core.pytrees import map_leaves
from dualad._core.values import Number, common_domain, dtype_of, is_tracer, promote
from dualad._numpy.composing import numbers_of
from dualad._rules.structure import reshape


def _filled(shape: Any, fill: Any, dtype: Any, like: Any) -> Any:
    """A new array. It is a handle wherever traced values of its type can be written into it."""
    zeros = np.zeros(shape, dtype)
    if zeros.dtype.kind in "biu" and is_tracer(as_number(like)):
        return Array(zeros)._store(_cast(fill, zeros.dtype))
    if zeros.dtype.kind not in "fc":
        return np.full(shape, _cast(fill, zeros.dtype))
    return Array(promote(zeros, common_domain([as_number(like)])))._store(fill)


def _in_order(array: Any, order: str | None) -> Any:
    """A new `array`, laid out in `order`, which decides what is a view of it."""
    if order != "F" or type(array) is not Array or array.ndim < 2:
        return array
    return Array(array.T._read()).T


def _like(fill: float) -> Callable[..., Any]:
    return lambda a, dtype=None, order="K", subok=True, shape=None, *, device=None: full_like(
        a, fill, dtype, order, shape=shape
    )


def _new(fill: float) -> Callable[..., Any]:
    return lambda shape, dtype=None, order="C", *, like, device=None: full(
        shape, fill, dtype or float, order, like=like
    )


implements(np.zeros_like, np.empty_like)(_like(0))
implements(np.ones_like)(_like(1))
implements(np.zeros, np.empty)(_new(0))
implements(np.ones)(_new(1))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    like = as_array(a)
    shape = like.shape if shape is None else shape
    return _in_order(_filled(shape, fill_value, dtype or like.dtype, like), order)


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    like: Any,
    device: None = None,
) -> Any:
    dtype = dtype or dtype_of(as_number(fill_value))
    return _in_order(_filled(shape, fill_value, dtype, like), order)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return _in_order(Array(a._read()), order) if type(a) is Array else as_number(a)


def _must_copy(copy: Any) -> bool | None:
    """NumPy's `copy` is True, False for never, or None for only if needed, or an enum for these."""
    name = getattr(copy, "name", None)
    return {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[name] if name else copy


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any,
) -> Any:
    copy = _must_copy(copy)
    same = type(object) is Array and (dtype is None or np.dtype(dtype) == object.dtype)
    if not copy and same and (order not in ("C", "F") or object.flags[order]):
        return object[(None,) * (ndmin - object.ndim)] if object.ndim < ndmin else object
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    value = as_array(
        object if dtype is None or np.dtype(dtype).kind == "O" else _cast(object, dtype)
    )
    value = reshape(value, (1,) * (ndmin - value.ndim) + value.shape)
    if value.dtype.kind not in "fc":
        return Array(value) if is_tracer(value) else value
    return (
        _in_order(_filled(value.shape, value, value.dtype, like), order) if value.shape else value
    )


@implements(np.asarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any,
) -> Any:
    return array(a, dtype, copy=copy, order=order, like=like)


def _cast(x: Any, dtype: Any) -> Any:
    return FUNCTIONS[np.astype](wrap_writable(as_array(x)), dtype)


def _inspecting(function: Any, stand_in: Callable[[Any], Any]) -> Callable[..., Any]:
    def replace(pytree: Any) -> Any:
        return map_leaves(lambda x: stand_in(x) if isinstance(x, ArrayLike) else x, pytree)

    return lambda *args, **kwargs: function(*replace(args), **replace(kwargs))


def _outline(x: Any) -> Number:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


for _function in (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.can_cast,
    np.common_type,
    np.iscomplexobj,
    np.isrealobj,
    np.diag_indices_from,
    np.tril_indices_from,
    np.triu_indices_from,
):
    implements(_function)(_inspecting(_function, _outline))
# Their results are indices or truth values, which have no derivative to lose.
for _finder in (
    np.nonzero,
    np.flatnonzero,
    np.argwhere,
    np.isin,
    np.lexsort,
    np.array_equal,
    np.array_equiv,
    np.array2string,
    np.array_repr,
    np.array_str,
    np.linalg.matrix_rank,
    np.nanargmax,
    np.nanargmin,
):
    implements(_finder)(_inspecting(_finder, numbers_of))


def _shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    is_related = type(a) is type(b) is Array and a._cell is b._cell
    return is_related and bool(np.shares_memory(a._shadow, b._shadow))


implements(np.shares_memory, np.may_share_memory)(_shares_memory)
