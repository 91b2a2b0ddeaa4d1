"""Twins of `scipy.linalg`'s routines for banded and Toeplitz matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs

from dualad._linalg.decompositions import hermitian
from dualad._numpy.composing import has_numbers, numbers_of, together
from dualad.errors import no_rule
from dualad.scipy._matrices import banded, shifted
from dualad.scipy._operands import checked
from dualad.scipy._twins import twin

#: Up to this order, kernels solve a banded system as a dense one.
_MOST_IN_KERNELS = 8


def from_bands(ab: Any, above: int) -> Any:
    """The dense matrix, from bands of which so many lie above the diagonal."""
    rows, columns = np.indices((ab.shape[-1],) * 2)
    band = rows - columns + above
    is_inside = (band >= 0) & (band < ab.shape[-2])
    return np.where(is_inside, ab[..., np.where(is_inside, band, 0), columns], 0.0)


def hermitian_from_bands(ab: Any, lower: bool) -> Any:
    return hermitian(from_bands(ab, 0 if lower else ab.shape[-2] - 1), lower)


@twin(theirs.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = checked(check_finite, ab, b)
    if ab.shape[-2:] != (sum(l_and_u) + 1, b.shape[-min(b.ndim, 2)]):
        raise ValueError(f"the shapes {ab.shape} and {b.shape} do not fit the bands {l_and_u}")
    if not has_numbers(ab, b) and ab.shape[-1] <= _MOST_IN_KERNELS:
        return np.linalg.solve(from_bands(ab, l_and_u[1]), b)
    system = banded(*l_and_u)
    return system(ab, b[:, None])[..., 0] if b.ndim == 1 else system(ab, b)


def _adjoint_bands(ab: Any, lower: bool) -> Any:
    """Of a triangular matrix."""
    count = ab.shape[-2]
    offsets = range(count) if lower else range(1 - count, 1)
    turned = [shifted(ab[..., i, :], -by, -1) for i, by in enumerate(offsets)]
    return np.conj(np.stack(turned[::-1], -2))


@twin(theirs.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = checked(check_finite, ab, b)
    # SciPy raises unless the matrix is positive definite.
    if has_numbers(ab):
        theirs.cholesky_banded(numbers_of(ab), lower=lower, check_finite=False)
    else:
        low = np.linalg.cholesky(hermitian_from_bands(ab, lower))
        return np.linalg.solve(low @ np.conj(low).mT, b)
    above, below = (_adjoint_bands(ab, lower), ab)[:: 1 if lower else -1]
    bands = np.concatenate([above[..., :-1, :], np.real(below[..., :1, :]), below[..., 1:, :]], -2)
    return solve_banded((ab.shape[-2] - 1,) * 2, bands, b, check_finite=False)


@twin(theirs.cholesky_banded)
def cholesky_banded(
    ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Any:
    """It factorises the dense matrix. `solveh_banded` does not."""
    (ab,) = checked(check_finite, ab)
    factor = np.linalg.cholesky(hermitian_from_bands(ab, lower), upper=not lower)
    (count, n), (band, columns) = ab.shape[-2:], np.indices(ab.shape[-2:])
    rows = band + columns - (0 if lower else count - 1)
    return np.where((rows >= 0) & (rows < n), factor[..., np.clip(rows, 0, n - 1), columns], ab)


@twin(theirs.cho_solve_banded)
def cho_solve_banded(
    cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    cb, lower = cb_and_lower
    cb, b = checked(check_finite, cb, b)
    high, low = (_adjoint_bands(cb, lower), cb)[:: 1 if lower else -1]
    width = cb.shape[-2] - 1
    halfway = solve_banded((width, 0), low, b, check_finite=False)
    return solve_banded((0, width), high, halfway, check_finite=False)


def _vectors(name: str, *operands: Any) -> list[Any]:
    vectors = [x if x is None else np.atleast_1d(x) for x in together(*operands)]
    if any(x is not None and x.ndim > 1 for x in vectors):
        raise no_rule(f"scipy.linalg.{name} of a stack of vectors")
    return vectors


@twin(theirs.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c, r = _vectors("toeplitz", c, r)
    r = np.conj(c) if r is None else r
    diagonals = np.concatenate([r[:0:-1], c])
    return diagonals[np.subtract.outer(np.arange(len(c)), np.arange(len(r))) + len(r) - 1]


@twin(theirs.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    c, r = _vectors("hankel", c, r)
    r = np.zeros(c.shape, c.dtype) if r is None else r
    return np.concatenate([c, r[1:]])[np.add.outer(np.arange(len(c)), np.arange(len(r)))]


@twin(theirs.circulant)
def circulant(c: Any) -> Any:
    c = np.atleast_1d(*together(c))
    places = np.arange(c.shape[-1])
    return c[..., np.subtract.outer(places, places)]


def _toeplitz_of(c_or_cr: Any) -> Any:
    return toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)


@twin(theirs.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    """It solves with the dense matrix."""
    return np.linalg.solve(*checked(check_finite, _toeplitz_of(c_or_cr), b))


@twin(theirs.matmul_toeplitz)
def matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: bool = False, workers: Any = None) -> Any:
    """It multiplies by the dense matrix."""
    return np.matmul(*checked(check_finite, _toeplitz_of(c_or_cr), x))
