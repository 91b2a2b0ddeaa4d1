"""NumPy's products of vectors and matrices, composed from `MATMUL`."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dualad._array.convert import as_array
from dualad._array.registering import implements, register_ufunc
from dualad._core.values import Number
from dualad._numpy.result_types import as_arrays
from dualad._rules.complexes import CONJUGATE
from dualad._rules.contractions import MATMUL
from dualad._rules.elementwise import m
from dualad._rules.structure import flat, permute, reshape


@implements(np.linalg.matmul)
def matmul(a: Any, b: Any) -> Number:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    product = MATMUL(a if a.ndim > 1 else _row(a), b if b.ndim > 1 else _column(b))
    *stack, rows, columns = product.shape
    kept = [length for length, x in ((rows, a), (columns, b)) if x.ndim > 1]
    return reshape(product, (*stack, *kept))


def _row(x: Number) -> Number:
    if not x.ndim:
        raise ValueError("a product of vectors needs arrays, not scalars")
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _column(x: Number) -> Number:
    return reshape(x, (*x.shape, 1))


def _conjugate(x: Any) -> Number:
    return CONJUGATE(as_array(x))


def _without(x: Number, *axes: int) -> Number:
    return reshape(x, tuple(n for i, n in enumerate(x.shape, -x.ndim) if i not in axes))


register_ufunc("matmul", matmul)
register_ufunc("matvec", lambda a, v: _without(matmul(a, _column(v)), -1))
register_ufunc("vecmat", lambda v, a: _without(matmul(_row(_conjugate(v)), a), -2))
register_ufunc("vecdot", lambda u, v: _without(matmul(_row(_conjugate(u)), _column(v)), -2, -1))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Number:
    a, b = as_array(a), as_array(b)
    if isinstance(axes, int | np.integer):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    inner_a, inner_b = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    inner = [a.shape[i] for i in inner_a]
    if inner != [b.shape[i] for i in inner_b]:
        raise ValueError(f"dot or tensordot: shapes {a.shape} and {b.shape} are not aligned")
    outer_a = [i for i in range(a.ndim) if i not in inner_a]
    outer_b = [i for i in range(b.ndim) if i not in inner_b]
    rows, columns = [a.shape[i] for i in outer_a], [b.shape[i] for i in outer_b]
    left = reshape(permute(a, [*outer_a, *inner_a]), (math.prod(rows), math.prod(inner)))
    right = reshape(permute(b, [*inner_b, *outer_b]), (math.prod(inner), math.prod(columns)))
    return reshape(MATMUL(left, right), (*rows, *columns))


def _contract(a: Any, b: Any, b_axis: int) -> Number:
    x, y = as_array(a), as_array(b)
    if not x.ndim or not y.ndim:
        return m.multiply(x, y)
    return tensordot(x, y, (-1, max(b_axis, -y.ndim)))


@implements(np.dot)
def dot(a: Any, b: Any) -> Number:
    return _contract(a, b, -2)


@implements(np.inner)
def inner(a: Any, b: Any) -> Number:
    return _contract(a, b, -1)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Number:
    return matmul(flat(_conjugate(a)), flat(as_array(b)))


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Number:
    return m.multiply(_column(flat(as_array(a))), flat(as_array(b)))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1)


@implements(np.linalg.trace)
def last_trace(x: Any, *, offset: int = 0) -> Any:
    return trace(x, offset, -2, -1)


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return np.vecdot(*(np.moveaxis(x, axis, -1) for x in as_arrays(x1, x2)))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    return functools.reduce(np.dot, as_arrays(*arrays))


@implements(np.kron)
def kron(a: Any, b: Any) -> Number:
    a, b = as_array(a), as_array(b)
    lengths = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    left = reshape(a, tuple(n for i, _ in lengths for n in (i, 1)))
    right = reshape(b, tuple(n for _, j in lengths for n in (1, j)))
    return reshape(m.multiply(left, right), tuple(i * j for i, j in lengths))


@implements(np.cross, np.linalg.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_arrays(a, b)
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError("a cross product needs vectors of 2 or 3 components")
    u, v = ([*(x[..., i] for i in range(x.shape[-1])), 0] for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return u[0] * v[1] - u[1] * v[0]
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
