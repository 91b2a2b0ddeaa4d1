"""Ufuncs with a Series or a DataFrame among their operands, which pandas aligns by label."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._array.labelled import (
    Labelled,
    as_labelled,
    bare,
    has_labels,
    labelled_like,
    same_labels,
)
from dualad._array.protocol import COMPARISONS
from dualad._array.registry import UFUNCS
from dualad.errors import no_rule


def _matched(index: Any, x: Labelled) -> Any:
    if len(index) != len(x) or not index.isin(x.index).all():
        raise ValueError("matrices are not aligned")
    return x if index.equals(x.index) else x.reindex(index)


def _product(a: Any, b: Any) -> Any:
    if isinstance(a, Labelled) and isinstance(b, Labelled):
        b = _matched(a._map.axes[-1], b)
    result = UFUNCS["matmul"](*(wrap_writable(as_array(x)) for x in (a, b)))
    axes = [
        x._map.axes[end] if isinstance(x, Labelled) else None
        for x, end in ((a, 0), (b, 1))
        if np.ndim(x) == 2
    ]
    if not any(axis is not None for axis in axes):
        return result
    kind = getattr(sys.modules["pandas"], "Series" if len(axes) == 1 else "DataFrame")
    return labelled_like(kind(np.zeros(result.shape), *axes), result)


def aligned(name: str, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """The ufunc or elementwise `function` of this `name`, with pandas among its inputs."""
    inputs = [as_labelled(x) for x in inputs]
    if name == "matmul":
        return _product(*inputs)
    maps = [x._map for x in inputs if isinstance(x, Labelled)]
    # pandas finds the labels of the result, and refuses to compare what is labelled differently.
    outline = functools.reduce(operator.eq if name in COMPARISONS.values() else operator.add, maps)
    if len(maps) == 2 and maps[0].ndim == maps[1].ndim:
        maps = list(maps[0].align(maps[1]))  # This pairs repeated labels as the operators do.
    positions = iter(maps)

    def spread(x: Any) -> Any:
        if not isinstance(x, Labelled):
            return x
        own = next(positions)
        if same_labels(x, outline):
            return x._array
        own = own if same_labels(own, outline) else outline.notna() * 0 + own
        return wrap_writable(as_array(x._taken(own)))

    result = function(*map(spread, inputs))
    if type(result) is tuple:
        return tuple(labelled_like(outline, part) for part in result)
    return labelled_like(outline, result)


def with_options(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """A method of a ufunc, or a call with keywords. All the labels must be the same."""
    targets = kwargs.get("out", ())
    first, *others = map(as_labelled, filter(has_labels, [*inputs, *kwargs.values(), *targets]))
    if method == "outer" or not all(same_labels(first, x) for x in others):
        raise no_rule(f"this form of {ufunc.__name__} of a Series or DataFrame")
    options = {key: bare(value) for key, value in kwargs.items()}
    if targets:
        options["out"] = tuple(x._array if type(x) is Labelled else x for x in targets)
    result = getattr(ufunc, method)(*map(bare, inputs), **options)
    if method == "reduce" and first.ndim == 2:
        return labelled_like(ufunc.reduce(first._map, kwargs.get("axis", 0)), result)
    return labelled_like(first, result)
