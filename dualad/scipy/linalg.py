"""Twins of `scipy.linalg`. They never overwrite an argument, which `overwrite_*` only permits."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs

from dualad._array.convert import as_array, holds_values
from dualad._autodiff.transforms.directional import jvp
from dualad._linalg import functions
from dualad._linalg.decompositions import hermitian
from dualad._linalg.elimination import adjoint
from dualad._linalg.functions import matrices, solved
from dualad._linalg.systems import SOLVE, SOLVE_LOWER, SOLVE_UPPER
from dualad._numpy.composing import constant, has_numbers, numbers_of, together
from dualad.errors import no_rule
from dualad.scipy._eigenvalues import (
    eig,
    eig_banded,
    eigh,
    eigh_tridiagonal,
    eigvals,
    eigvals_banded,
    eigvalsh,
    eigvalsh_tridiagonal,
)
from dualad.scipy._implicit import change
from dualad.scipy._lu import lu, lu_factor, lu_solve
from dualad.scipy._matrices import EXPM, LOGM, SQRTM, MatrixFunction
from dualad.scipy._matrix_equations import (
    solve_continuous_are,
    solve_continuous_lyapunov,
    solve_discrete_are,
    solve_discrete_lyapunov,
    solve_lyapunov,
    solve_sylvester,
)
from dualad.scipy._operands import checked
from dualad.scipy._structured import (
    cho_solve_banded,
    cholesky_banded,
    circulant,
    hankel,
    matmul_toeplitz,
    solve_banded,
    solve_toeplitz,
    solveh_banded,
    toeplitz,
)
from dualad.scipy._twins import otherwise_from, twin

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cho_solve_banded", "cholesky", "cholesky_banded",
    "circulant", "coshm", "cosm", "det", "eig", "eig_banded", "eigh", "eigh_tridiagonal", "eigvals",
    "eigvals_banded", "eigvalsh", "eigvalsh_tridiagonal", "expm", "expm_frechet",
    "fractional_matrix_power", "hankel", "inv", "logm", "lstsq", "lu", "lu_factor", "lu_solve",
    "matmul_toeplitz", "norm", "pinv", "pinvh", "polar", "qr", "sinhm", "sinm", "solve",
    "solve_banded", "solve_continuous_are", "solve_continuous_lyapunov", "solve_discrete_are",
    "solve_discrete_lyapunov", "solve_lyapunov", "solve_sylvester", "solve_toeplitz",
    "solve_triangular", "solveh_banded", "sqrtm", "svd", "svdvals", "toeplitz",
]  # fmt: skip
_KEEPS_OTHER_TRIANGLE = bool(theirs.cho_factor(np.eye(2) + 1)[0][1, 0])
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _as_read(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy solves with, which may read only a part of `a`."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("her", "hermitian", "pos", "positive definite"):
        if assume_a.startswith("pos") and has_numbers(a):
            np.linalg.cholesky(numbers_of(a), upper=not lower)
        return hermitian(a, lower)
    if assume_a in ("sym", "symmetric"):
        return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    n = a.shape[-1]
    bands = {"diagonal": (0, 0), "tridiagonal": (1, 1)}
    bands |= {"lower triangular": (n, 0), "upper triangular": (0, n)}
    if assume_a not in bands:
        raise ValueError(f"{assume_a!r} is not a recognized matrix structure")
    below, above = bands[assume_a]
    return np.tril(np.triu(a, -below), above)


@twin(theirs.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = checked(check_finite, a, b)
    a = _as_read(matrices(np.atleast_2d(a)), assume_a, lower)
    return solved(SOLVE, a.mT if transposed else a, np.atleast_1d(b))


@twin(theirs.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a, b = checked(check_finite, a, b)
    a = (np.tril if lower else np.triu)(matrices(a))
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    return solved(SOLVE_LOWER if lower else SOLVE_UPPER, a, b)


@twin(theirs.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(np.atleast_2d(*checked(check_finite, a)), upper=not lower)


@twin(theirs.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The other triangle is as in SciPy: zero from 1.18 on, and before that the one of `a`."""
    (a,) = together(a)
    factor = cholesky(a, lower, check_finite=check_finite)
    if _KEEPS_OTHER_TRIANGLE:
        factor = factor + (np.triu(a, 1) if lower else np.tril(a, -1))
    return factor, lower


@twin(theirs.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    c, b = checked(check_finite, c, b)
    low = np.tril(c) if lower else adjoint(np.triu(c))
    column = b.ndim == 1
    x = solved(SOLVE_UPPER, adjoint(low), solved(SOLVE_LOWER, low, b[:, None] if column else b))
    return x[..., 0] if column else x


@twin(theirs.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    return np.linalg.inv(_as_read(matrices(*checked(check_finite, a)), assume_a, lower))


@twin(theirs.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(*checked(check_finite, a))


@twin(theirs.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(checked(check_finite, a)[0], ord, axis, keepdims)


@twin(theirs.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver != "gesdd" and (compute_uv or lapack_driver != "gesvd"):
        raise no_rule(f"singular vectors by the driver {lapack_driver!r}")
    return functions.svd(checked(check_finite, a)[0], full_matrices, compute_uv)


@twin(theirs.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(x) for x in together(*arrs)]
    return np.block(
        [
            [a if i == j else np.zeros((len(a), b.shape[1]), a.dtype) for j, b in enumerate(blocks)]
            for i, a in enumerate(blocks)
        ]
    )


@twin(theirs.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


@twin(theirs.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
    a, b = checked(check_finite, a, b)
    x, residues, rank, s = functions.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    if lapack_driver == "gelsy":
        return x, np.empty(0), rank, None
    if has_numbers(a, b) and (not residues.size or np.iscomplexobj(x)):
        # SciPy's versions differ in what stands for no residues, and in the type of complex ones.
        wanted = theirs.lstsq(numbers_of(a), numbers_of(b), cond, check_finite=False)[1]
        moved = np.reshape(change(residues), np.shape(wanted)) if residues.size else 0
        return x, wanted + moved, rank, s
    return x, residues[0] if b.ndim == 1 and residues.size else residues, rank, s


def _pseudo_inverse(a: Any, atol: Any, rtol: Any, return_rank: bool) -> Any:
    s = np.linalg.svdvals(constant(a))
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    if atol:
        if a.ndim > 2:
            raise no_rule("scipy.linalg.pinv of a stack of matrices with `atol`")
        rtol = rtol + atol / numbers_of(s[0]) if s[0] else rtol
    result = functions.pinv(a, rtol)
    return (result, np.count_nonzero(s > rtol * s[..., :1], -1)) if return_rank else result


@twin(theirs.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudo_inverse(
        matrices(checked(check_finite, a)[0], square=False), atol, rtol, return_rank
    )


@twin(theirs.pinvh)
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = hermitian(matrices(*checked(check_finite, a)), lower)
    return _pseudo_inverse(a, atol, rtol, return_rank)


@twin(theirs.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode not in ("full", "qr", "r", "economic"):
        raise no_rule(f"scipy.linalg.qr with mode={mode!r}")
    a, order = matrices(checked(check_finite, a)[0], square=False), ()
    if pivoting:
        order = (theirs.qr(numbers_of(a), mode="r", pivoting=True)[1],)  # type: ignore[assignment]
        a = np.take_along_axis(a, order[0][..., None, :], -1)  # type: ignore[misc]
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r, *order) if mode == "r" else (q, r, *order)


@twin(theirs.polar)
def polar(a: Any, side: str = "right") -> Any:
    """It is smooth at any matrix of full rank, even where singular values are equal."""
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    a = matrices(checked(True, a)[0], square=False)
    is_tall = a.shape[-2] >= a.shape[-1]
    tall = a if is_tall else adjoint(a)
    root = sqrtm(adjoint(tall) @ tall)
    u = adjoint(SOLVE(root, adjoint(tall)))
    u = u if is_tall else adjoint(u)
    u = theirs.polar(numbers_of(a))[0] + change(u)  # The square has cost its value some digits.
    return u, adjoint(u) @ a if side == "right" else a @ adjoint(u)


def _matrix_function(function: Any, primitive: MatrixFunction) -> Any:
    return twin(function)(lambda A: primitive.bind((as_array(matrices(A)),)))


expm, logm, sqrtm = map(
    _matrix_function, (theirs.expm, theirs.logm, theirs.sqrtm), (EXPM, LOGM, SQRTM)
)


def _by_exponentials(function: Any, unit: complex, sign: int) -> Any:
    def ours(A: Any) -> Any:
        a = matrices(A)
        result = (expm(unit * a) + sign * expm(-unit * a)) / (2 if sign > 0 else 2 * unit)
        return result if np.iscomplexobj(a) else np.real(result)

    return twin(function)(ours)


cosm, sinm = _by_exponentials(theirs.cosm, 1j, 1), _by_exponentials(theirs.sinm, 1j, -1)
coshm, sinhm = _by_exponentials(theirs.coshm, 1, 1), _by_exponentials(theirs.sinhm, 1, -1)


@twin(theirs.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    if not holds_values(t) and t == int(t):
        return np.linalg.matrix_power(matrices(A), int(t))
    return expm(t * logm(A))


@twin(theirs.expm_frechet)
def expm_frechet(
    A: Any, E: Any, method: Any = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    a, e = checked(check_finite, A, E)
    both = jvp(expm, (a + 0 * e,), (e,))
    return both if compute_expm else both[1]
