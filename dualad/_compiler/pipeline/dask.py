"""A batch of Dask arrays: a task for each block of rows, on its worker's own device."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._compiler.pipeline.arguments import Arguments, Role, is_lazy, sort_arguments
from dualad._core.pytrees import TreeDef, flatten_numbers

#: On a worker: the batched functions that it has met, so that each is traced once
_resident: dict[str, Callable[..., Any]] = {}
_MOST_RESIDENT = 8


def _run_block(key: str, batched: Any, tree: TreeDef, *leaves: Any) -> list[Any]:
    batched = _resident.setdefault(key, batched)
    for old in list(_resident)[:-_MOST_RESIDENT]:
        _resident.pop(old, None)
    args, kwargs = tree.unflatten(leaves)
    return flatten_numbers(batched(*args, **kwargs))[0]


def _first_block(x: Any, role: Role) -> Any:
    if not is_lazy(x):
        return x
    return np.asarray(x.blocks[0] if role is Role.BATCHED else x)


def outline_arguments(arguments: Arguments) -> Arguments:
    """The arguments of the first task, or `arguments` themselves if none is lazy."""
    if not any(map(is_lazy, arguments.leaves)):
        return arguments
    leaves = list(map(_first_block, arguments.leaves, arguments.roles))
    pairs = list(zip(leaves, arguments.roles, strict=True))
    rows = min(len(x) for x, role in pairs if role is Role.BATCHED)
    args, kwargs = arguments.tree.unflatten(x[:rows] if r is Role.BATCHED else x for x, r in pairs)
    return sort_arguments(args, kwargs, arguments.in_axes)


def _outline(on_numpy: Callable[..., Any], arguments: Arguments) -> tuple[list[Any], TreeDef]:
    """The result for one row. Ones stand in for the data, unless the function refuses them."""

    def result(take: Callable[[Any, Role], Any]) -> Any:
        args, kwargs = arguments.tree.unflatten(map(take, arguments.leaves, arguments.roles))
        return flatten_numbers(on_numpy(*args, **kwargs))

    def ones(x: Any, role: Role) -> Any:
        if role is Role.BATCHED:
            return np.ones((1, *x.shape[1:]), x.dtype)
        return np.ones(x.shape, x.dtype) if is_lazy(x) else x

    def first(x: Any, role: Role) -> Any:
        return _first_block(x, role)[:1] if role is Role.BATCHED else _first_block(x, role)

    try:
        found: tuple[list[Any], TreeDef] = result(ones)
    except Exception:
        found = result(first)
    return found


def run_lazily(batched: Any, on_numpy: Callable[..., Any], arguments: Arguments) -> Any:
    """Both functions take the rows along the first axis."""
    import dask
    import dask.array as da

    if arguments.intervals:
        raise TypeError("a batch takes Dask arrays or intervals, not both")
    examples, tree = _outline(on_numpy, arguments)
    given = arguments.having(Role.BATCHED)
    points = [da.asarray(x) for x in given]
    chunks = next(x.chunks[0] for x in (*given, *points) if is_lazy(x))  # the user's, if any
    points = [x.rechunk({0: chunks, **dict.fromkeys(range(1, x.ndim), -1)}) for x in points]
    blocks = zip(*(x.to_delayed().ravel() for x in points), strict=True)
    pairs = zip(arguments.leaves, arguments.roles, strict=True)
    others = [
        None if role is Role.BATCHED else dask.delayed(x, traverse=False) for x, role in pairs
    ]
    key = uuid.uuid4().hex
    sent = dask.delayed(_Opaque(batched), traverse=False).item
    outline = dask.delayed(_Opaque(arguments.tree), traverse=False).item
    parts: list[list[Any]] = [[] for _ in examples]
    for rows, block in zip(chunks, blocks, strict=True):
        own = iter(block)
        task = dask.delayed(_run_block)(
            key, sent, outline, *(next(own) if x is None else x for x in others)
        )
        for i, (column, y) in enumerate(zip(parts, examples, strict=True)):
            leaf = dask.delayed(operator.getitem)(task, i)
            column.append(da.from_delayed(leaf, (rows, *y.shape[1:]), y.dtype))
    return tree.unflatten(map(da.concatenate, parts))


class _Opaque:
    """Keeps Dask from taking a function for a task, or a tuple for one."""

    def __init__(self, item: Any) -> None:
        self.item = item
