"""NumPy's functions that rearrange and join arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dualad._array.array import Array
from dualad._array.convert import as_array, as_number
from dualad._array.indices import constant_index
from dualad._array.lookups import is_traced_index
from dualad._array.protocol import ArrayLike
from dualad._array.registering import implements
from dualad._array.views import Layout, by_positions, rearrange
from dualad._core.pytrees import flatten_all
from dualad._core.values import Number, Value, shape_of
from dualad._numpy.result_types import converted
from dualad._numpy.ufuncs import astype
from dualad._rules import structure
from dualad._rules.chain import WHERE
from dualad._rules.structure import flat, reshape
from dualad.errors import no_rule

#: These only rearrange, so they are run on a shadow, or if they copy on positions: see `views.py`.
_VIEWS = (
    np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze,
    np.expand_dims, np.flip, np.fliplr, np.flipud, np.rot90, np.diagonal,
    np.matrix_transpose, np.linalg.matrix_transpose, np.linalg.diagonal,
    np.lib.stride_tricks.sliding_window_view,
)  # fmt: skip
_COPIES = (
    np.repeat, np.tile, np.roll, np.delete, np.take_along_axis, np.resize,
    np.fft.fftshift, np.fft.ifftshift,
)  # fmt: skip
_SPLITS = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)


def _on_array(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """`function` with all arguments but the array filled in, safe from later writes."""
    if not kwargs and all(type(v) in (int, tuple) for v in args):
        return lambda array: function(array, *args)
    if any(isinstance(v, str) and v.upper() in ("A", "K") for v in (*args, *kwargs.values())):
        raise no_rule(f"numpy.{function.__name__} with an order that depends on memory layout")

    def constant(v: Any) -> Any:
        return constant_index(v)[()] if isinstance(v, list | np.ndarray | ArrayLike) else v

    args, kwargs = tuple(map(constant, args)), {k: constant(v) for k, v in kwargs.items()}
    return lambda array: function(array, *args, **kwargs)


def _view(a: Any, call: Callable[..., Any]) -> Any:
    return a._view(call) if isinstance(a, Array) else rearrange(as_array(a), call)


def _as_view(function: Any) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: _view(a, _on_array(function, args, kwargs))


def _as_copy(function: Any) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: by_positions(as_array(a), _on_array(function, args, kwargs))


def _as_split(function: Any) -> Callable[..., Any]:
    def split(a: Any, *args: Any, **kwargs: Any) -> list[Any]:
        call = _on_array(function, args, kwargs)
        count = len(call(np.broadcast_to(0, a.shape)))
        return [a._view(lambda array, i=i: call(array)[i]) for i in range(count)]

    return split


def _as_at_least(function: Any) -> Callable[..., Any]:
    return lambda *arrays: (
        _view(arrays[0], function) if len(arrays) == 1 else tuple(map(function, arrays))
    )


for _functions, _adapt in [
    (_VIEWS, _as_view),
    (_COPIES, _as_copy),
    (_SPLITS, _as_split),
    ((np.atleast_1d, np.atleast_2d, np.atleast_3d), _as_at_least),
]:
    for _function in _functions:
        implements(_function)(_adapt(_function))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    """Even without axes the result is an array, which can be indexed."""
    result = _view(array, _on_array(np.broadcast_to, (shape,), {}))
    return Array(result) if isinstance(result, Value) else result


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x = as_array(a)
    if not is_traced_index(indices) or mode != "raise":
        return by_positions(x, _on_array(np.take, (indices, axis), {"mode": mode}))
    array: Any = Array(x)
    if axis is None:
        return as_array(np.ravel(array)[indices])
    taken, count = np.moveaxis(array, axis, 0)[indices], np.ndim(indices)
    return as_array(np.moveaxis(taken, range(count), np.arange(count) + axis % x.ndim))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*(shape_of(as_number(arg)) for arg in args))
    fitting = (type(x) in (Array, np.ndarray) and x.shape == shape for x in args)
    return tuple(
        x if fits else np.broadcast_to(x, shape) for x, fits in zip(args, fitting, strict=True)
    )


def _parts(arrays: Any, dtype: Any = None) -> list[Number]:
    parts = [as_array(array) for array in arrays]
    parts = parts if dtype is None else [as_array(astype(part, dtype)) for part in parts]
    if not parts:
        raise ValueError("need at least one array to join")
    return parts


def _join(parts: Sequence[Number], axis: int) -> Number:
    ndim = parts[0].ndim
    if ndim == 0 or any(part.ndim != ndim for part in parts):
        shapes = ", ".join(str(part.shape) for part in parts[:8])
        raise ValueError(f"arrays to join need the same number of axes, at least one: {shapes}")
    return structure.concatenate(parts, normalize_axis_index(axis, ndim) - ndim)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Number:
    parts = _parts(arrays, dtype)
    return _join([flat(part) for part in parts], 0) if axis is None else _join(parts, axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Number:
    parts = _parts(arrays, dtype)
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all arrays to stack must have the same shape")
    shape = parts[0].shape
    axis = normalize_axis_index(axis, len(shape) + 1)
    return _join([reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


@implements(np.hstack)
def hstack(tup: Any) -> Number:
    parts = [rearrange(part, np.atleast_1d) for part in _parts(tup)]
    return _join(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.vstack)
def vstack(tup: Any) -> Number:
    return _join([rearrange(part, np.atleast_2d) for part in _parts(tup)], 0)


@implements(np.dstack)
def dstack(tup: Any) -> Number:
    return _join([rearrange(part, np.atleast_3d) for part in _parts(tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Number:
    return _join([p if p.ndim > 1 else reshape(p, (p.size, 1)) for p in _parts(tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Number:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Number:
    leaves, tree = flatten_all(arrays)
    return _rejoined(leaves, lambda *blocks: np.block(tree.unflatten(blocks)))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Number:
    where = obj if isinstance(obj, slice) else constant_index(obj)[()]
    values = converted(values, as_array(arr).dtype, arr)
    return _rejoined([arr, values], lambda old, new: np.insert(old, where, new, axis))


def _rejoined(arrays: Sequence[Any], call: Callable[..., Any]) -> Number:
    """`call(*arrays)`, for a call that only copies elements around."""
    parts = _parts(arrays)
    positions = structure.positions_end_to_end([part.shape for part in parts])
    return structure.take(concatenate(parts, None), call(*positions))


@implements(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis, rows = normalize_axis_index(axis, arr.ndim), np.moveaxis(arr, axis, -1)
    results = stack([func1d(rows[i], *args, **kwargs) for i in np.ndindex(rows.shape[:-1])])
    results = reshape(results, rows.shape[:-1] + results.shape[1:])
    own = range(arr.ndim - 1, results.ndim)
    return structure.permute(results, [*range(axis), *own, *range(axis, arr.ndim - 1)])


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    return diag(np.ravel(v), k)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return _view(v, lambda array: np.diag(array, k))
    padded = concatenate([np.zeros(1, v.dtype), v])
    return structure.take(padded, np.diag(np.arange(1, v.size + 1), k))


def _as_triangle(function: Any) -> Callable[..., Number]:
    return lambda m, k=0: WHERE(
        function(np.ones(m.shape[-2:], bool), k), m, 0.0 if m.dtype.kind in "fc" else False
    )


implements(np.tril)(_as_triangle(np.tril))
implements(np.triu)(_as_triangle(np.triu))


def as_strided(
    x: Array, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    """NumPy does not dispatch this one. Unlike NumPy's, it checks the bounds."""
    _, layout = x._located()
    steps = layout.strides if strides is None else [n / x.itemsize for n in strides]
    if any(step % 1 for step in steps):
        raise no_rule("as_strided with steps that split elements")
    layout = Layout(layout.offset, x.shape if shape is None else shape, tuple(map(int, steps)))
    return Array(x._cell.value, x._cell)._view(layout.viewing(writeable))
