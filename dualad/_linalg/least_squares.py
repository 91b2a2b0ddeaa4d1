"""The primitive behind `lstsq`.

It applies the factors of the pseudo-inverse one after the other. Forming that matrix first would
leave a residual of the condition number times the rounding, in the fit and in its derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._autodiff.sparse.links import Mixing
from dualad._autodiff.transforms.passes import transpose
from dualad._core.values import Linearization, Number, Primitive, Shape, defensive_copy
from dualad._linalg.elimination import adjoint
from dualad._rules.contractions import STRONG_MATMUL
from dualad._rules.structure import align, align_rows, unbroadcast


class LeastSquares(Primitive):
    """pinv(a) @ b, at constant rank. Singular values up to `rcond` times the largest are zeros."""

    def __init__(self, rcond: float) -> None:
        super().__init__("lstsq", self._fitted)
        self._rcond = rcond
        self.kink = lambda a, b, x: np.linalg.matrix_rank(a, rtol=rcond) < min(a.shape[-2:])

    def __call__(self, a: Any, b: Any) -> Any:
        return wrap_writable(self.bind((as_array(a), as_array(b))))

    def _fitted(self, a: Any, b: Any) -> Any:
        finite = np.isfinite(a).all((-2, -1), keepdims=True)  # or LAPACK would refuse all rows
        u, s, vh = np.linalg.svd(np.where(finite, a, 0), full_matrices=False)
        s = np.where(s > self._rcond * s[..., :1], s, np.inf)[..., None]
        return np.where(finite, adjoint(vh) @ (adjoint(u) @ b / s), np.nan)

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        a, b = shapes
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-1], b[-1])

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        return self.bind(align_rows(args, batched))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        a, b = map(defensive_copy, args)
        return _Fitted(self, a, b, result, active)


class _Fitted(NamedTuple):
    """Golub and Pereyra's derivative, as further fits with the same matrix."""

    fit: LeastSquares
    a: Number
    b: Number
    x: Number
    active: Sequence[bool]

    def mixes(self, operand: int) -> Mixing:
        return Mixing((-2,), 0) if operand else Mixing((-2, -1), 2)

    def _by_matrix(self, tangent: Any) -> Number:
        fit, (a, b, x, da) = self.fit, map(wrap_writable, (self.a, self.b, self.x, tangent))
        drift = _dot(adjoint(da), fit(adjoint(a), x))
        tilt = fit(adjoint(a), _dot(adjoint(da), b - a @ x))
        return as_array(drift + fit(a, tilt - _dot(da, x) - _dot(a, drift)))

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        pairs = zip(tangents, (self.a, self.b), strict=True)
        da, db = (t if t is None else align(t, x.shape, self.x.ndim) for t, x in pairs)
        if db is None:
            return self._by_matrix(da)
        change = self.fit(self.a, db)
        return as_array(change if da is None else change + wrap_writable(self._by_matrix(da)))

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        parts: list[Any] = [None, None]
        if self.active[0]:
            (parts[0],) = transpose(self._by_matrix, [self.a], cotangent, lead)
        if self.active[1]:
            whole = as_array(self.fit(wrap_writable(self.a).mT, cotangent))
            parts[1] = unbroadcast(whole, whole.shape[len(lead) :], self.b.shape)
        return parts


def _dot(a: Any, b: Any) -> Any:
    return wrap_writable(STRONG_MATMUL(as_array(a), as_array(b)))


least_squares = functools.lru_cache(maxsize=64)(LeastSquares)
