"""Twins of `scipy.linalg`'s eigenvalue routines.

Each solves the whole dense problem with NumPy's rules. It then takes from SciPy's own result which
pairs to return, in which order, and with which signs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs
from scipy.optimize import linear_sum_assignment

from dualad._array.convert import as_array
from dualad._core.values import is_tracer
from dualad._linalg.decompositions import hermitian
from dualad._linalg.elimination import adjoint
from dualad._linalg.functions import matrices
from dualad._linalg.systems import SOLVE, SOLVE_LOWER, SOLVE_UPPER
from dualad._numpy.composing import has_numbers, numbers_of
from dualad.errors import needs_numbers, no_rule
from dualad.scipy._implicit import change, unknown_change
from dualad.scipy._operands import checked
from dualad.scipy._structured import hermitian_from_bands
from dualad.scipy._twins import twin


def _like(wanted: Any, v: Any, has_phase: bool = True) -> Any:
    """SciPy's vectors `wanted`, with the derivatives of `v`, whose columns are multiples of them.

    A complex factor other than a sign comes from another convention, and moves in an unknown way.
    So does the phase of any complex column unless `has_phase`. Their derivatives are then NaN.
    """
    plain = numbers_of(v)
    factors = np.sum(np.conj(plain) * wanted, -2, keepdims=True)
    factors = factors / np.sum(abs(plain) ** 2, -2, keepdims=True)
    tolerance = np.sqrt(np.finfo(plain.dtype).eps)
    is_known = abs(factors.imag) <= tolerance
    is_known &= np.all(
        abs(plain * factors - wanted) <= tolerance * np.max(abs(wanted), initial=0),
        -2,
        keepdims=True,
    )
    if not has_phase:
        is_known &= np.all(wanted.imag == 0, -2, keepdims=True)
    moved = change(v) * np.where(is_known, factors.real, 1).astype(np.finfo(wanted.dtype).dtype)
    if not is_known.all():
        moved = np.where(is_known, moved, np.sum(unknown_change(v), -2, keepdims=True))
    return wanted + (moved if np.iscomplexobj(wanted) else np.real(moved))


def _chosen(w: Any, by_index: Any, by_value: Any) -> Any:
    """Which of the ascending eigenvalues are asked for."""
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    if by_index is not None:
        low, high = map(int, by_index)
        if not 0 <= low <= high < w.shape[-1]:
            raise ValueError(f"Requested eigenvalue indices are not valid: {low} to {high}")
        return slice(low, high + 1)
    if by_value is None:
        return slice(None)
    if not by_value[0] < by_value[1]:
        raise ValueError("Requested eigenvalue bounds are not valid.")
    if w.ndim > 1:
        raise no_rule("eigenvalues by value, for a stack of matrices")
    return slice(*np.searchsorted(numbers_of(w), numbers_of(by_value), "right"))


@twin(theirs.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    given = checked(check_finite, *(x for x in (a, b) if x is not None))
    a = hermitian(matrices(given[0]), lower)
    if b is not None:
        if type not in (1, 2, 3):
            raise ValueError('"type" keyword only accepts 1, 2, and 3.')
        low = np.linalg.cholesky(hermitian(matrices(given[1]), lower))
        a = SOLVE_LOWER(low, adjoint(SOLVE_LOWER(low, a))) if type == 1 else adjoint(low) @ a @ low
    if eigvals_only:
        w = np.linalg.eigvalsh(a)
        return w[..., _chosen(w, subset_by_index, subset_by_value)]
    if is_tracer(as_array(a)):
        raise needs_numbers("The choice of signs in scipy.linalg.eigh's vectors")
    w, v = np.linalg.eigh(a, "L" if lower else "U")
    part = _chosen(w, subset_by_index, subset_by_value)
    w, v = w[..., part], v[..., part]
    if b is not None:
        v = low @ v if type == 3 else SOLVE_UPPER(adjoint(low), v)
    if has_numbers(v):
        subset = {"subset_by_index": subset_by_index}
        if subset_by_value is not None:
            subset = {"subset_by_value": list(numbers_of(subset_by_value))}
        plain = map(numbers_of, given)
        v = _like(theirs.eigh(*plain, lower=lower, type=type, driver=driver, **subset)[1], v)
    return w, v


@twin(theirs.eigvalsh)
def eigvalsh(
    a: Any, b: Any = None, *, lower: bool = True, check_finite: bool = True, **options: Any
) -> Any:
    return eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite, **options)


def _selected(matrix: Any, found: Any, select: Any, select_range: Any) -> Any:
    """What a routine for banded matrices has `found`, with derivatives."""
    kind = {0: "a", 1: "v", 2: "i"}.get(select) or select[0].lower()
    limits = (select_range if kind == key else None for key in "iv")
    w, v = np.linalg.eigh(matrix)
    part = _chosen(w, *limits)
    if not isinstance(found, tuple):
        return w[..., part]
    return w[..., part], _like(found[1], v[..., part], has_phase=False)


@twin(theirs.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    """It decomposes the dense matrix."""
    d, e = checked(False, d, e)
    plain = numbers_of(d), numbers_of(e), eigvals_only, select, select_range
    found = theirs.eigh_tridiagonal(*plain, *more, **options)
    return _selected(np.diag(d) + np.diag(e, -1), found, select, select_range)


@twin(theirs.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, *more: Any, **options: Any) -> Any:
    return eigh_tridiagonal(d, e, True, *more, **options)


@twin(theirs.eig_banded)
def eig_banded(
    a_band: Any,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    """It decomposes the dense matrix."""
    (bands,) = checked(False, a_band)
    plain = numbers_of(bands), lower, eigvals_only, False, select, select_range
    found = theirs.eig_banded(*plain, *more, **options)
    return _selected(hermitian_from_bands(bands, lower), found, select, select_range)


@twin(theirs.eigvals_banded)
def eigvals_banded(
    a_band: Any,
    lower: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    return eig_banded(a_band, lower, True, False, select, select_range, check_finite=check_finite)


def _in_order(wanted: Any, matrix: Any) -> tuple[Any, Any]:
    """The eigenpairs of `matrix`, in the order of the values `wanted`."""
    w, v = np.linalg.eig(matrix)
    distances = abs(wanted[..., None] - numbers_of(w)[..., None, :])
    order = np.vectorize(lambda d: linear_sum_assignment(d)[1], signature="(n,n)->(n)")(distances)
    return np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)


@twin(theirs.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """With `b`, that must be regular, and the derivatives of complex vectors are NaN."""
    given = list(map(matrices, checked(check_finite, *(x for x in (a, b) if x is not None))))
    if not has_numbers(*given):
        raise needs_numbers("scipy.linalg.eig")
    if homogeneous_eigvals:
        raise no_rule("scipy.linalg.eig with homogeneous_eigvals")
    found = theirs.eig(*map(numbers_of, given), left=left, right=right)
    values, *vectors = found if left or right else [found]
    if b is not None and not np.all(np.linalg.cond(numbers_of(given[1])) < 1e14):
        raise no_rule("scipy.linalg.eig with a singular matrix `b`")
    a, *rest = given
    w, v = _in_order(values, SOLVE(*rest, a) if rest else a)
    results = [values + change(w)]
    if left:
        mirrored = SOLVE(adjoint(*rest), adjoint(a)) if rest else adjoint(a)
        results.append(_like(vectors[0], _in_order(np.conj(values), mirrored)[1], not rest))
    if right:
        results.append(_like(vectors[-1], v, not rest))
    return tuple(results) if vectors else results[0]


@twin(theirs.eigvals)
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    return eig(a, b, False, False, False, False, check_finite, homogeneous_eigvals)
