"""Twins of `scipy.linalg`'s LU routines. The order of the pivots is a constant."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs

from dualad._linalg import elimination
from dualad._linalg.functions import matrices
from dualad._linalg.systems import SOLVE_LOWER, SOLVE_UPPER
from dualad._numpy.composing import has_numbers, numbers_of
from dualad.errors import NonSmoothError, explain
from dualad.scipy._implicit import refined
from dualad.scipy._operands import checked
from dualad.scipy._twins import twin


def _split(factors: Any) -> tuple[Any, Any]:
    (m, n), k = factors.shape[-2:], min(factors.shape[-2:])
    low = np.where(np.eye(m, k, dtype=bool), 1.0, np.tril(factors[..., :k]))
    return low, np.triu(factors[..., :k, :n])


def traced_lu(a: Any, factors: Any) -> Any:
    """The plain `factors` of `a = L @ U`, in one array, with their derivatives."""
    # Filled up to square matrices, the factors of a rectangular one follow the same rule.
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    low, high = (np.tile(np.eye(i, dtype=factors.dtype), (*a.shape[:-2], 1, 1)) for i in (m, n))
    low[..., :k], high[..., :k, :] = _split(factors)
    if m <= n:  # The last pivot divides nothing, so the factors are smooth even where it is zero.
        high[..., m - 1, m - 1 :] = np.eye(1, n - m + 1)
    if not np.all(np.diagonal(high, 0, -2, -1)):
        problem = "A pivot of this LU factorisation is zero, so its factors have no derivative."
        raise NonSmoothError(explain(problem, "For a singular matrix, use the SVD or lstsq."))

    def step(r: Any) -> Any:
        inner = SOLVE_LOWER(high.mT, SOLVE_LOWER(low, r).mT).mT
        return low @ np.tril(inner, -1) + np.triu(inner) @ high

    return refined(factors, lambda both: np.matmul(*_split(both)) - a, step)


def _order(pivots: Any, size: int) -> Any:
    """Which row comes to each place, after LAPACK's exchanges."""
    places = np.arange(size)
    if has_numbers(pivots) and np.ndim(pivots) == 1:
        for i, pivot in enumerate(numbers_of(pivots).astype(int).tolist()):
            places[i], places[pivot] = places[pivot], places[i]
        return places
    order = places
    for i in reversed(range(np.shape(pivots)[-1])):
        pivot = pivots[..., i : i + 1]
        order = np.where(order == i, pivot, np.where(order == pivot, i, order))
    return order


def _inverse(order: Any) -> Any:
    if has_numbers(order):
        return np.argsort(order)
    places = np.arange(order.shape[-1])
    return np.sum((places[:, None] == order[..., None, :]) * places, -1)


def _rows(a: Any, order: Any) -> Any:
    if has_numbers(order) and np.ndim(order) == 1:
        return a[..., order, :]
    return np.sum(
        np.where((order[..., None] == np.arange(a.shape[-2]))[..., None], a[..., None, :, :], 0.0),
        -2,
    )


@twin(theirs.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = matrices(checked(check_finite, a)[0], square=False)
    if not has_numbers(a):
        return elimination.lu(a)
    factors, pivots = theirs.lu_factor(numbers_of(a), check_finite=False)
    return traced_lu(_rows(a, _order(pivots, a.shape[-2])), factors), pivots


@twin(theirs.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    a = matrices(checked(check_finite, a)[0], square=False)
    if has_numbers(a):  # `lu_factor` would warn of a singular matrix.
        indices, low, high = theirs.lu(numbers_of(a), check_finite=False, p_indices=True)
        factors, k = np.zeros(a.shape, low.dtype), low.shape[-1]
        factors[..., :k] = np.tril(low, -1)
        factors[..., :k, :] += high
        factors = traced_lu(_rows(a, _inverse(indices)), factors)
    else:
        factors, pivots = elimination.lu(a)
        indices = _inverse(_order(pivots, a.shape[-2])).astype(np.int32)
    low, high = _split(factors)
    is_chosen = indices[..., None] == np.arange(a.shape[-2])
    if permute_l:
        return _rows(low, indices), high
    return indices if p_indices else is_chosen.astype(np.finfo(low.dtype).dtype), low, high


@twin(theirs.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, pivots = lu_and_piv
    factors, b = matrices(checked(False, factors, b)[0]), checked(check_finite, b)[0]
    if trans not in (0, 1, 2) or b.shape[-min(b.ndim, 2)] != factors.shape[-1]:
        raise ValueError(f"lu of shape {factors.shape} does not fit b {b.shape} and trans={trans}")
    low, high = _split(factors)
    order, x = _order(pivots, factors.shape[-1]), b[:, None] if b.ndim == 1 else b
    if trans:
        low, high = (np.conj(y).mT if trans == 2 else y.mT for y in (high, low))
        x = _rows(SOLVE_UPPER(high, SOLVE_LOWER(low, x)), _inverse(order))
    else:
        x = SOLVE_UPPER(high, SOLVE_LOWER(low, _rows(x, order)))
    return x[..., 0] if b.ndim == 1 else x
