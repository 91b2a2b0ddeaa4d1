"""The product of a large plain matrix and traced vectors, by SciPy's own compiled loop."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dualad._core.values import Linearization, Number, Primitive, Shape
from dualad._rules.chain import STRONG_MULTIPLY, Trait
from dualad._rules.structure import SCATTER, TAKE, Positions

#: A matrix with fewer entries is left to the ordinary primitives, which `graph` can spell out.
LARGE = 100


class ConstantMatrix:
    """A copy of a compressed matrix, which is also the derivative of the product with it."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def contents(self) -> tuple[Any, ...]:
        return self.matrix.format, self.matrix.data, self.matrix.indices, self.matrix.indptr

    def edges(self) -> tuple[Any, Any]:
        """For the sparsity of Jacobians: the rows and the columns of its entries."""
        return self.matrix.nonzero()

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        return PRODUCT.bind(tangents, self)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [PRODUCT.bind((cotangent,), ConstantMatrix(self.matrix.T))]


_copies: weakref.WeakValueDictionary[Hashable, ConstantMatrix] = weakref.WeakValueDictionary()


def constant_matrix(matrix: Any) -> ConstantMatrix | None:
    """A copy that all products with an equal matrix share.

    It is None unless the entries are finite and not zero, since the chain rule takes 0 x NaN as 0.
    """
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    key = matrix.shape, matrix.dtype, matrix.data[:: len(matrix.data) // 64 + 1].tobytes()
    copy, given = _copies.get(key), ConstantMatrix(matrix).contents()
    if copy is not None and all(map(np.array_equal, copy.contents(), given)):
        return copy
    if not (matrix.data.all() and np.isfinite(matrix.data).all()):
        return None
    copy = _copies[key] = ConstantMatrix(matrix.copy())
    return copy


def _composed(x: Number, constant: ConstantMatrix) -> Number:
    entries, (rows, columns) = constant.matrix.tocoo(), constant.matrix.shape
    factors = TAKE(x, (columns,), entries.col.shape, Positions(entries.col))
    terms = STRONG_MULTIPLY(factors, entries.data)
    return SCATTER(terms, entries.row.shape, (rows,), Positions(entries.row))


def _multiplied(x: Any, constant: ConstantMatrix) -> Number:
    matrix = constant.matrix
    if x.ndim == 1:
        return matrix @ x
    return (matrix @ x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], matrix.shape[0])


class _Product(Primitive):
    """It multiplies each vector along the last axis."""

    traits = Trait.SMOOTH
    is_piecewise_linear = True

    def result_shape(self, shapes: Sequence[Shape], params: ConstantMatrix) -> Shape:
        return (*shapes[0][:-1], params.matrix.shape[0])

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: ConstantMatrix
    ) -> Linearization:
        return params


PRODUCT = _Product("sparse_product", _multiplied)
PRODUCT.composite = _composed
