"""`np.linalg`'s norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, as_inexact, holds_values
from dualad._array.registering import implements
from dualad._core.values import lift
from dualad._linalg.functions import inv, svdvals
from dualad._numpy.composing import constant
from dualad._numpy.reductions import axes_of, finish, kept_shape, length
from dualad._numpy.result_types import converted
from dualad.errors import no_rule


def _of_vectors(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"vectors have no norm of order {ord!r}")
    if holds_values(ord):
        power = np.sum(abs(x) ** ord, axes, keepdims=True) ** (1 / ord)
        return converted(power, np.finfo(x.dtype).dtype, x)
    if ord is None or ord == 2:
        return length(as_array(x), axes)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axes, keepdims=True)
    if ord == 0:
        count = as_inexact(np.count_nonzero(constant(x), axes, keepdims=True))
        return converted(count, np.finfo(x.dtype).dtype, x)
    total = np.sum(abs(x) ** ord, axes, keepdims=True)
    return total if ord == 1 else total ** (1 / lift(ord, as_array(total)))


def _of_matrices(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if holds_values(ord):
        raise no_rule("a matrix norm with respect to its order")
    if ord in (None, "fro", "f"):
        return length(as_array(x), axes)
    if ord in ("nuc", 2, -2):
        s = svdvals(np.moveaxis(x, axes, (-2, -1)))
        value = np.sum(s, -1) if ord == "nuc" else s[..., 0 if ord > 0 else -1]
        return np.reshape(value, kept_shape(x, axes))
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"matrices have no norm of order {ord!r}")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = np.sum(abs(x), summed, keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, compared, keepdims=True)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = wrap_writable(as_inexact(x))
    axes = axes_of(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError("np.linalg.norm takes one axis for a vector and two for a matrix")
    of = _of_matrices if len(axes) == 2 else _of_vectors
    return finish(of(x, ord, axes), axes, axis, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = axes_of(x, axis)
    return finish(_of_vectors(wrap_writable(as_inexact(x)), ord, axes), axes, axis, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        s = svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
