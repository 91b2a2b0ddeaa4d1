"""The primitives that decompose a matrix.

Each states its forward rule, in NumPy's functions; reverse mode transposes that. Where a factor is
not unique, as an eigenvector of a repeated eigenvalue is not, its derivative is not finite. Zeros
win in the rules' products, so that this does no harm while the factor goes unused.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._autodiff.sparse.links import Mixing
from dualad._autodiff.transforms.passes import transpose
from dualad._core.values import Linearization, Number, Primitive, Shape, is_complex
from dualad._linalg import elimination
from dualad._linalg.elimination import adjoint, diagonal
from dualad._linalg.systems import SOLVE, SOLVE_LOWER
from dualad._numpy.composing import constant, numbers_of
from dualad._rules.chain import STRONG_MULTIPLY
from dualad._rules.contractions import STRONG_MATMUL


class Decomposition(Primitive):
    """A function from a matrix to several arrays, which travel flattened and joined.

    shapes: their shapes, from the numbers of rows and columns.
    rule: their tangents, from the matrix, its tangent and them.
    real: which of them is real even for a complex matrix.
    degenerate: given the matrix and them as plain numbers, where they are not smooth.
    """

    raises = np.linalg.LinAlgError
    has_library = True

    def __init__(
        self,
        name: str,
        compute: Callable[[Any], Sequence[Any]],
        shapes: Callable[[int, int], Sequence[Shape]],
        rule: Callable[..., Sequence[Any]],
        *,
        real: int | None = None,
        degenerate: Callable[..., Any] | None = None,
        composite: Callable[[Any], Sequence[Any]] | None = None,
    ) -> None:
        super().__init__(name, lambda a: self.packed(compute(a), a.shape))
        self._shapes, self.rule, self._real = shapes, rule, real
        if degenerate is not None:
            self.kink = lambda a, y: degenerate(a, *map(as_array, self.unpacked(y, a.shape)))
        if composite is not None:
            self.composite = lambda a, _: self.packed(composite(wrap_writable(a)), a.shape)

    def __call__(self, a: Any) -> list[Any]:
        return self.unpacked(self.bind((as_array(a),)), a.shape)

    def packed(self, parts: Sequence[Any], shape: Shape) -> Number:
        flat = [
            part.reshape(*part.shape[: part.ndim - len(own)], math.prod(own))
            for part, own in zip(parts, self._shapes(*shape[-2:]), strict=True)
        ]
        return as_array(np.concatenate(flat, -1))

    def unpacked(self, joined: Number, shape: Shape) -> list[Any]:
        shapes, joined = self._shapes(*shape[-2:]), wrap_writable(joined)
        ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        parts = [
            joined[..., start:stop].reshape(joined.shape[:-1] + own)
            for own, (start, stop) in zip(shapes, ends, strict=True)
        ]
        return [(np.real(x) if i == self._real else x).copy() for i, x in enumerate(parts)]

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return (*shapes[0][:-2], sum(map(math.prod, self._shapes(*shapes[0][-2:]))))

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        """LAPACK would refuse all rows for the NaN in one."""
        a = wrap_writable(args[0])
        finite = np.all(np.isfinite(a), (-2, -1))[..., None]
        result = self.bind((np.where(finite[..., None], a, 0.0),))
        return as_array(np.where(finite, wrap_writable(result), np.nan))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return Decomposed(self, args[0], result)


class Decomposed(NamedTuple):
    """The derivative of a `Decomposition`."""

    primitive: Decomposition
    a: Number
    result: Number

    def mixes(self, operand: int) -> Mixing:
        return Mixing((-2, -1), 1)

    def _change(self, tangent: Any) -> Number:
        primitive, shape = self.primitive, self.a.shape
        parts = primitive.unpacked(self.result, shape)
        return primitive.packed(
            primitive.rule(wrap_writable(self.a), wrap_writable(tangent), *parts), shape
        )

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self._change(tangents[0])

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return transpose(self._change, [self.a], cotangent, lead)


def _times(a: Any, b: Any) -> Any:
    return wrap_writable(STRONG_MULTIPLY(a, b))


def _dot(a: Any, b: Any) -> Any:
    return wrap_writable(STRONG_MATMUL(a, b))


def hermitian(a: Any, lower: bool) -> Any:
    """The matrix that LAPACK sees when it reads one triangle."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return np.where(np.eye(a.shape[-1], dtype=bool), np.real(a), half + adjoint(half))


def _negligible(x: Any, values: Any) -> Any:
    """Whether `x` is within the rounding error of `values`, which lie along its last axis."""
    size = np.max(abs(constant(values)), -1, keepdims=True, initial=0)
    return abs(constant(x)) <= 4 * values.shape[-1] * np.finfo(values.dtype).eps * size


def _ties(values: Any) -> Any:
    across = values[..., None, :]
    return _negligible(across - values[..., None], across) & ~np.eye(values.shape[-1], dtype=bool)


@np.errstate(all="ignore")
def _defects(a: Any, w: Any, v: Any) -> tuple[Any, Any]:
    """Which pairs of eigenvalues share a vector to within rounding, and the size of inv(v).

    Rounding splits such a pair by its square root, far more than `_ties` allows.
    """
    eps, same = np.finfo(w.dtype).eps, np.eye(w.shape[-1], dtype=bool)
    singular = (np.linalg.slogdet(v)[0] == 0)[..., None, None]
    left = np.where(singular, np.inf, abs(np.linalg.inv(np.where(singular, same, v))))
    # This bound on each eigenvalue's rounding does not change with the units of the rows.
    doubt = 100 * eps * np.sum(left * (abs(a) @ abs(v)).mT, -1)
    near = ~(abs(w[..., None] - w[..., None, :]) > doubt[..., None] + doubt[..., None, :])
    sensitive = ~(np.max(left, -1, initial=0) < eps ** (-1 / 3))
    return (near | _ties(w)) & ~same & sensitive[..., None] & sensitive[..., None, :], left


def _inverse_gaps(values: Any, also_tied: Any = False) -> Any:
    """1 / (values[j] - values[i]); 0 on the diagonal, and NaN at a tie."""
    same, tied = np.eye(values.shape[-1], dtype=bool), _ties(values) | also_tied
    gaps = np.where(same | tied, 1.0, values[..., None, :] - values[..., None])
    return np.where(same, 0.0, np.where(tied, np.nan, 1 / gaps))


def _phase_rate(vectors: Any, changes: Any, largest: bool = False) -> Any:
    """What keeps real the entry of each column that LAPACK makes real: the first or largest."""
    fixed = constant(vectors)
    merit = abs(fixed) if largest else np.sign(abs(fixed))
    row = np.argmax(np.where(np.imag(fixed) == 0, merit, 0.0), -2, keepdims=True)
    chosen = np.arange(vectors.shape[-2])[:, None] == row

    def entry(x: Any) -> Any:
        return np.sum(np.where(chosen, x, 0.0), -2, keepdims=True)

    return -1j * np.imag(_times(entry(changes), 1 / entry(vectors)))


def _lower_half(a: Any) -> Any:
    return _times(a, np.tri(a.shape[-1], dtype=a.dtype) - np.eye(a.shape[-1], dtype=a.dtype) / 2)


def _cholesky_rule(a: Any, da: Any, low: Any) -> list[Any]:
    inner = SOLVE_LOWER(low, adjoint(SOLVE_LOWER(low, hermitian(da, lower=True))))
    return [_dot(low, _lower_half(inner))]


def _qr_rule(a: Any, da: Any, q: Any, r: Any) -> list[Any]:
    moved = SOLVE_LOWER(r.mT, da.mT).mT
    inner = adjoint(q) @ moved
    low = _lower_half(inner)
    growth = inner - (low - adjoint(low))  # upper triangular, with a real diagonal
    return [moved - q @ growth, np.triu(growth) @ r]


def _eigh_rule(lower: bool, a: Any, da: Any, w: Any, v: Any) -> list[Any]:
    inner = adjoint(v) @ hermitian(da, lower) @ v
    dv = _dot(v, _times(inner, _inverse_gaps(w)))
    if is_complex(v):
        order = slice(None, None, 1 if lower else -1)
        dv = dv + _times(_phase_rate(v[..., order, :], dv[..., order, :]), v)
    return [np.real(diagonal(inner)), dv]


def _eig_rule(a: Any, da: Any, w: Any, v: Any) -> list[Any]:
    defects, left = _defects(*map(numbers_of, (a, w, v)))
    singular = ~np.isfinite(left).all((-2, -1), keepdims=True)
    inner = SOLVE(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), v), da @ v)
    if defects.any():  # such an eigenvalue moves as a root of the entries that split it
        weights = left[..., None] * abs(numbers_of(v)).mT[..., None, :]
        splits = ~(weights < np.finfo(w.dtype).eps ** (-1 / 3)) & defects.any(-1)[..., None, None]
        unknown = _times(da[..., None, :, :], np.where(splits, np.nan, 0.0).astype(left.dtype))
        inner = inner + np.sum(unknown, (-2, -1))[..., None]
    dv = _dot(v, _times(inner, _inverse_gaps(w, defects)))
    dv = dv - _times(np.real(np.sum(_times(dv, np.conj(v)), -2, keepdims=True)), v)
    if is_complex(v):
        dv = dv + _times(_phase_rate(v, dv, largest=True), v)
    return [diagonal(inner), dv]


def _svd_rule(a: Any, da: Any, u: Any, s: Any, vh: Any) -> list[Any]:
    rows, columns = a.shape[-2:]
    if rows < columns:
        dv, ds, duh = _svd_rule(adjoint(a), adjoint(da), adjoint(vh), s, adjoint(u))
        return [adjoint(duh), ds, adjoint(dv)]
    u, spare, v, across = u[..., :columns], u[..., columns:], adjoint(vh), s[..., None, :]
    moved = da @ v
    inner = adjoint(u) @ moved
    sums = across + s[..., None]
    skipped = np.eye(columns, dtype=bool) & (not is_complex(a))
    inverse_sums = np.where(skipped, 0.0, 1 / np.where(_negligible(sums, across), np.nan, sums))
    both = _times((inner + adjoint(inner)) / 2, _inverse_gaps(s))
    apart = _times((inner - adjoint(inner)) / 2, inverse_sums)
    du, dv = _dot(u, both + apart), _dot(v, both - apart)
    inverse = 1 / np.where(_negligible(across, across), np.nan, across)
    if rows > columns:
        du = du + _times(moved - u @ inner, inverse)
    if is_complex(a):
        rate = _phase_rate(np.concatenate([v, u], -2), np.concatenate([dv, du], -2))
        du, dv = du + _times(rate, u), dv + _times(rate, v)
    if spare.shape[-1]:
        dspare = -_dot(u, adjoint(_times(adjoint(spare) @ moved, inverse)))
        if spare.shape[-1] > 1 or is_complex(a):  # any basis would do, so none has a derivative
            # NaN wherever `da` is not zero: no plausible tangent cancels under these weights.
            weights = np.sqrt(np.arange(2.0, 2 + rows * columns)).reshape(rows, columns)
            dspare = dspare + _times(np.sum(da * np.exp(-weights), (-2, -1), keepdims=True), np.nan)
        du = np.concatenate([du, dspare], -1)
    return [du, np.real(diagonal(inner)), adjoint(dv)]


def _pinv_rule(a: Any, da: Any, p: Any) -> list[Any]:
    """Golub and Pereyra's, which holds while the rank stays."""
    back = adjoint(da)
    left = (p @ adjoint(p)) @ back if a.shape[-2] > a.shape[-1] else p @ (adjoint(p) @ back)
    right = back @ adjoint(p) @ p
    return [left - left @ a @ p + right - p @ a @ right - p @ da @ p]


CHOLESKY = Decomposition(
    "cholesky",
    lambda a: [np.linalg.cholesky(a)],
    lambda n, _: [(n, n)],
    _cholesky_rule,
    composite=lambda a: [elimination.cholesky(a)],
)
#: Of a matrix that is not wide
QR = Decomposition(
    "qr",
    np.linalg.qr,
    lambda m, n: [(m, n), (n, n)],
    _qr_rule,
    degenerate=lambda a, q, r: _negligible(diagonal(r), diagonal(r)),
    composite=lambda a: elimination.householder(a, a.shape[-1]),
)
EIG = Decomposition(
    "eig",
    np.linalg.eig,
    lambda n, _: [(n,), (n, n)],
    _eig_rule,
    degenerate=lambda a, w, v: _ties(w) | _defects(*map(numbers_of, (a, w, v)))[0],
)
EIG.traceable = False  # whether its results are real depends on the numbers
EIGH = {
    triangle: Decomposition(
        "eigh",
        functools.partial(np.linalg.eigh, UPLO=triangle),
        lambda n, _: [(n,), (n, n)],
        functools.partial(_eigh_rule, triangle == "L"),
        real=0,
        degenerate=lambda a, w, v: _ties(w),
    )
    for triangle in "LU"
}


def _svd_shapes(full: bool, m: int, n: int) -> list[Shape]:
    k = min(m, n)
    return [(m, m if full else k), (k,), (n if full else k, n)]


SVD = {
    full: Decomposition(
        "svd",
        functools.partial(np.linalg.svd, full_matrices=full),
        functools.partial(_svd_shapes, full),
        _svd_rule,
        real=1,
        degenerate=lambda a, u, s, vh: _ties(s) | _negligible(s, s)[..., None],
    )
    for full in (False, True)
}


@functools.lru_cache(maxsize=64)
def pseudo_inverse(rcond: float) -> Decomposition:
    return Decomposition(
        "pinv",
        lambda a: [np.linalg.pinv(a, rcond)],
        lambda m, n: [(n, m)],
        _pinv_rule,
        degenerate=lambda a, p: np.linalg.matrix_rank(a, rtol=rcond) < min(a.shape[-2:]),
    )
