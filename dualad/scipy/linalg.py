"""Twins of `scipy.linalg`. They never overwrite an argument, which `overwrite_*` only permits."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs

from dualad._adapt.libraries import raise_unless
from dualad._array.convert import as_array
from dualad._core.values import Traced, Value, primal, unwrap
from dualad._linalg import functions
from dualad._linalg.decompositions import hermitian
from dualad._linalg.elimination import adjoint
from dualad._linalg.functions import matrices, solved
from dualad._linalg.systems import SOLVE, SOLVE_LOWER, SOLVE_UPPER
from dualad._numpy.composing import has_numbers, numbers_of, together
from dualad.errors import no_rule
from dualad.scipy._matrices import EXPM, LOGM, SQRTM, SYLVESTER, MatrixFunction, banded
from dualad.scipy._twins import otherwise_from, twin

__all__ = [
    *("block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "expm"),
    *("inv", "logm", "norm", "solve", "solve_banded", "solve_sylvester", "solve_triangular"),
    *("sqrtm", "svd"),
]
_KEEPS_OTHER_TRIANGLE = bool(theirs.cho_factor(np.eye(2) + 1)[0][1, 0])
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _checked(check_finite: bool, *operands: Any) -> list[Any]:
    operands = tuple(together(*operands))
    for x in operands if check_finite else ():
        under = primal(as_array(x))
        if not isinstance(under, Value):
            np.asarray_chkfinite(under)
        elif isinstance(under, Traced) or under._encloses:
            error = ValueError("array must not contain infs or NaNs")
            raise_unless(under, unwrap(np.isfinite(under)), error)
    return list(operands)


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
    a, b = _checked(check_finite, a, b)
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
    a, b = _checked(check_finite, a, b)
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
    return np.linalg.cholesky(np.atleast_2d(*_checked(check_finite, a)), upper=not lower)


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
    c, b = _checked(check_finite, c, b)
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
    return np.linalg.inv(_as_read(matrices(*_checked(check_finite, a)), assume_a, lower))


@twin(theirs.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(*_checked(check_finite, a))


@twin(theirs.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(_checked(check_finite, a)[0], ord, axis, keepdims)


@twin(theirs.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True
) -> Any:
    return functions.svd(_checked(check_finite, a)[0], full_matrices, compute_uv)


@twin(theirs.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
) -> Any:
    given = _checked(check_finite, *(x for x in (a, b) if x is not None))
    a = hermitian(matrices(given[0]), lower)
    if b is not None:
        low = np.linalg.cholesky(hermitian(matrices(given[1]), lower))
        a = SOLVE_LOWER(low, adjoint(SOLVE_LOWER(low, a)))
    if eigvals_only:
        return np.linalg.eigvalsh(a)
    w, v = np.linalg.eigh(a)
    v = v if b is None else SOLVE_UPPER(adjoint(low), v)
    if has_numbers(v) and v.ndim == 2:  # SciPy's routine may choose other signs than NumPy's
        if np.iscomplexobj(v):
            raise no_rule("complex eigenvectors by scipy.linalg.eigh (np.linalg.eigh has one)")
        wanted = theirs.eigh(*map(numbers_of, given), lower=lower)[1]
        v = v * np.where(np.sum(wanted * numbers_of(v), 0) < 0, -1, 1).astype(v.dtype)
    return w, v


@twin(theirs.eigvalsh)
def eigvalsh(a: Any, b: Any = None, *, lower: bool = True, check_finite: bool = True) -> Any:
    return eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite)


@twin(theirs.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(x) for x in together(*arrs)]
    return np.block(
        [
            [a if i == j else np.zeros((len(a), b.shape[1]), a.dtype) for j, b in enumerate(blocks)]
            for i, a in enumerate(blocks)
        ]
    )


@twin(theirs.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = _checked(check_finite, ab, b)
    if ab.shape[-2:] != (sum(l_and_u) + 1, b.shape[-min(b.ndim, 2)]):
        raise ValueError(f"the shapes {ab.shape} and {b.shape} do not fit the bands {l_and_u}")
    system = banded(*l_and_u)
    return system(ab, b[:, None])[..., 0] if b.ndim == 1 else system(ab, b)


@twin(theirs.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = together(a, b, q)
    return SYLVESTER(matrices(a), matrices(b), q)


def _matrix_function(function: Any, primitive: MatrixFunction) -> Any:
    return twin(function)(lambda A: primitive.bind((as_array(matrices(A)),)))


expm, logm, sqrtm = map(
    _matrix_function, (theirs.expm, theirs.logm, theirs.sqrtm), (EXPM, LOGM, SQRTM)
)
