"""`np.linalg`'s solvers and decompositions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._array.registering import implements
from dualad._autodiff.transforms.sensitivity import depth
from dualad._core.values import Number, is_complex
from dualad._core.watching import unwatched
from dualad._linalg.decompositions import CHOLESKY, EIG, EIGH, QR, SVD, pseudo_inverse
from dualad._linalg.elimination import adjoint, householder
from dualad._linalg.enclosures import EIGVALSH
from dualad._linalg.least_squares import least_squares
from dualad._linalg.systems import DET, LOG_DET, SIGN_OF_DET, SOLVE, inverse
from dualad._numpy.composing import constant, has_numbers, numbers_of, together
from dualad._numpy.result_types import converted, in_double, is_traced_whole
from dualad.errors import no_rule

#: Singular values that a cut-off up to this drops are taken for exact zeros.
_ROUNDING = 1e-12
#: Each order of derivative in the matrix triples the fits, so higher ones form the pseudo-inverse.
_MOST_FITS = 3


def matrices(a: Any, square: bool = True) -> Any:
    a = wrap_writable(as_array(together(a)[0]))
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise np.linalg.LinAlgError(f"expected {kind}, got an array of shape {a.shape}")
    return a


def _named(function: Any, *parts: Any) -> Any:
    """`parts` in the named tuple that NumPy's `function` returns."""
    return type(function(np.eye(1)))(*parts)


def solved(system: Any, a: Any, b: Any) -> Any:
    """`b` is one vector if it has one axis, else matrices."""
    a, b = together(a, b)
    a = matrices(a)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"a system of shape {a.shape} cannot have a right side of shape {b.shape}")
    return system(a, b[:, None])[..., 0] if b.ndim == 1 else system(a, b)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return solved(SOLVE, a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return inverse(matrices(a))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = together(a, b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    return inv(a.reshape(math.prod(a.shape[:ind]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    real, n = matrices(a), operator.index(n)
    a = wrap_writable(as_array(a)) if n >= 0 and is_traced_whole(as_array(a)) else real
    if n < 0:
        return matrix_power(inverse(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@implements(np.linalg.det)
def det(a: Any) -> Number:
    a = matrices(a)
    return as_array(DET.of(a) if a.shape[-1] else np.prod(a, (-2, -1)))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = matrices(a)
    log = LOG_DET.of(a)[()]
    sign = np.exp(1j * np.imag(log)) if is_complex(a) else SIGN_OF_DET.of(a)[()]
    return _named(np.linalg.slogdet, sign, np.real(log))


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = matrices(a)
    return CHOLESKY(a.mT)[0].mT if upper else CHOLESKY(a)[0]


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise no_rule(f"numpy.linalg.qr with mode={mode!r}")
    a = matrices(a, square=False)
    rows, columns = a.shape[-2:]
    if mode == "complete" and rows > columns:
        q, r = householder(a, rows)
    else:
        q, r = QR(a[..., :rows])
        r = np.concatenate([r, adjoint(q) @ a[..., rows:]], -1)
    return np.triu(r) if mode == "r" else _named(np.linalg.qr, q, np.triu(r))


def _triangle(UPLO: str) -> str:
    if UPLO.upper() not in EIGH:
        raise ValueError("UPLO must be 'L' or 'U'")
    return UPLO.upper()


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return _named(np.linalg.eigh, *EIGH[_triangle(UPLO)](matrices(a)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return EIGVALSH[_triangle(UPLO)](matrices(a))[0]


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return _named(np.linalg.eig, *EIG(matrices(a)))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return eig(a)[0]


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = matrices(a, square=hermitian)
    if hermitian:
        w, u = eigh(a)
        order = np.argsort(abs(w))[..., ::-1]
        w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
        parts = [u, abs(w), adjoint(u * np.copysign(1.0, w)[..., None, :])]
    else:
        parts = SVD[bool(full_matrices and compute_uv)](a)
    return _named(np.linalg.svd, *parts) if compute_uv else parts[1]


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


def _kept(s: Any, rcond: Any) -> Any:
    return constant(s) > rcond * constant(s)[..., :1]


def _drops_only_zeros(a: Any, rcond: Any) -> bool:
    if rcond <= _ROUNDING:
        return True
    return has_numbers(a) and bool(np.all(_kept(svdvals(numbers_of(a)), rcond)))


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    a = matrices(a, square=hermitian)
    if rcond is None:
        usual = max(a.shape[-2:]) * np.finfo(a.dtype).eps
        rcond = 1e-15 if rtol is ... else usual if rtol is None else rtol
    elif rtol is not ...:
        raise ValueError("rtol and rcond cannot be given together")
    if hermitian:
        a = np.tril(a) + adjoint(np.tril(a, -1))
    if _drops_only_zeros(a, rcond):
        return pseudo_inverse(float(rcond))(a)[0]
    u, s, vh = svd(a, full_matrices=False)
    kept = _kept(s, rcond)
    return adjoint(vh) @ (np.where(kept, 1 / np.where(kept, s, 1.0), 0.0)[..., None] * adjoint(u))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = together(a, b)
    a, b = (a, b) if np.finfo(a.dtype).bits == np.finfo(b.dtype).bits else in_double(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"lstsq cannot take the shapes {a.shape} and {b.shape}")
    eps = np.finfo(a.dtype).eps
    rcond = eps * max(a.shape) if rcond is None else eps / 2 if rcond < 0 else rcond
    s = unwatched(svdvals, a)
    if _drops_only_zeros(a, rcond) and depth(as_array(a)) <= _MOST_FITS:
        x = least_squares(float(rcond))(a, b[:, None] if b.ndim == 1 else b)
        x = x[:, 0] if b.ndim == 1 else x
    else:
        x = pinv(a, rcond) @ b
    rank, misfit = np.count_nonzero(_kept(s, rcond)), (a @ x - b).reshape(len(b), -1)
    rank = converted(rank, np.dtype(np.int32), rank)
    if len(a) <= a.shape[1] or (has_numbers(a) and rank < a.shape[1]):
        return x, np.empty(0), rank, s
    return x, np.sum(np.real(misfit * np.conj(misfit)), 0), rank, s
