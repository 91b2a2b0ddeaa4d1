"""Solutions, determinants and Cholesky factors of interval matrices, by preconditioning.

Each function computes an approximate inverse with floats, and bounds how far its product with any
member is from the identity. Nothing depends on the approximation being good, except success. All
take stacks of bounded matrices as their two ends.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval.arithmetic import Ends, apply
from dualad._domains.interval.products import (
    EPSILON,
    UNDERFLOW,
    Balls,
    bounded_product,
    residual,
    thin,
    upper_product,
)
from dualad._domains.interval.rounding import Bounds, Floats, add_down, add_up

#: This factor covers the rounding of a few products, quotients and roots of positive numbers.
_MARGIN = 1 + 8 * EPSILON
#: A guess is refined while that makes the bounds tighter, in at most this many rounds.
_MOST_REFINEMENTS = 6


class Enclosure(NamedTuple):
    """Bounds for all members. `proved` and `defect` have two axes of length 1 for each matrix."""

    lo: Floats
    hi: Floats
    #: Whether every member is proved regular or, for a Cholesky factor, positive definite
    proved: Any
    #: How far the preconditioned matrix is from the identity, and so how loose the bounds can be
    defect: Floats


def all_entries(marks: Any) -> Any:
    return np.all(marks, (-2, -1), keepdims=True)


def sizes(bounds: Bounds) -> Floats:
    return np.maximum(abs(bounds[0]), abs(bounds[1]))


def _finite(x: Floats) -> Floats:
    return np.where(np.isfinite(x), x, 0.0)


def _attempt(function: Callable[[Floats], Floats], a: Floats) -> Floats:
    """LAPACK's result for each matrix, and the identity for those that it refuses."""
    try:
        return _finite(function(a))
    except np.linalg.LinAlgError:
        return np.eye(len(a)) if a.ndim == 2 else np.stack([_attempt(function, x) for x in a])


def distance_from_identity(a: Balls, b: Balls) -> Floats:
    """An upper bound of `|I - a @ b|`."""
    identity = np.eye(a.mid.shape[-2])
    return sizes(residual((identity, identity), a, b))


def _norm(a: Floats) -> Floats:
    return np.max(np.sum(a, -1, keepdims=True), -2, keepdims=True)


def _majorant(c: Floats, z: Floats, scale: Floats) -> tuple[Floats, Any]:
    """A bound on all `e` with `|e| <= z + c @ |e|`, and whether `c` is proved to contract.

    It does if `u - c @ u` is positive for a positive `u`. A multiple of that `u` then makes up for
    whatever an approximate solution lacks.
    """
    inverse = _attempt(np.linalg.inv, np.eye(c.shape[-1]) - c)
    u, guess = abs(inverse @ scale), abs(inverse @ z)
    gain = add_down(u, -upper_product(c, u))
    lack = np.maximum(add_up(add_up(z, upper_product(c, guess)), -guess), 0.0)
    times = np.max(lack / gain, -2, keepdims=True) + UNDERFLOW * np.any(lack, -2, keepdims=True)
    return add_up(guess, upper_product(u, times * _MARGIN)), all_entries(gain > 0)


def solve(a: Bounds, b: Bounds) -> Enclosure:
    """The error `e` of a guess `x` obeys `e = R (b - A x) + (I - R A) e`, for any matrix `R`."""
    matrix = Balls.around(*a)
    inverse = thin(_attempt(np.linalg.inv, matrix.mid))
    guess = _finite(inverse.mid @ (0.5 * b[0] + 0.5 * b[1]))
    defect = distance_from_identity(inverse, matrix)
    for remaining in reversed(range(_MOST_REFINEMENTS)):
        step = bounded_product(inverse, Balls.around(*residual(b, matrix, thin(guess))))
        move = _finite(0.5 * step[0] + 0.5 * step[1])
        if not remaining or not np.any(
            defect @ abs(move) > step[1] - step[0] + EPSILON * abs(guess)
        ):
            break
        guess = _finite(guess + move)
    scale = inverse.size @ np.max(matrix.size, -1, keepdims=True)  # of each unknown
    error, proved = _majorant(defect, sizes(step), scale)
    rest = upper_product(defect, error)
    lo, hi = add_down(guess, add_down(step[0], -rest)), add_up(guess, add_up(step[1], rest))
    known = proved & (lo <= hi)
    return Enclosure(
        np.where(known, lo, -np.inf), np.where(known, hi, np.inf), proved, _norm(defect)
    )


def _eliminated(defect: Floats) -> tuple[Floats, Floats]:
    """Gaussian elimination, without exchanges, of any matrix within `defect` of the identity.

    For each step, the result bounds how far the pivot is from 1, and how far the column below it
    is from 0. The bounds hold if all those of the pivots are below 1.
    """
    n = defect.shape[-1]
    g = np.maximum(defect, 2.0**-300)  # so that no product underflows
    margin = 1 + 1.01 * (n + 8) * EPSILON
    for k in range(n):
        here, after = slice(k, k + 1), slice(k + 1, n)
        column = (g[..., k:, here] + g[..., k:, :k] @ g[..., :k, here]) * margin
        row = g[..., here, after] + g[..., here, :k] @ g[..., :k, after]
        g[..., k:, here], g[..., here, after] = column, row * margin / (1 - column[..., :1, :])
    return np.diagonal(g, 0, -2, -1)[..., None, :], np.tril(g, -1)


def _lu(a: Floats) -> tuple[Floats, Any, Floats]:
    """Both triangular factors in one matrix, the order of the rows, and the sign of that order."""
    n = a.shape[-1]
    lu = a.reshape(-1, n, n).copy()
    each, order, sign = np.arange(len(lu)), np.tile(np.arange(n), (len(lu), 1)), np.ones(len(lu))
    for k in range(n - 1):
        best = k + np.argmax(abs(lu[:, k:, k]), -1)
        for x in (lu, order):
            x[each, k], x[each, best] = x[each, best], x[each, k]
        sign[best != k] *= -1
        lu[:, k + 1 :, k] = _finite(lu[:, k + 1 :, k] / lu[:, k, k, None])
        lu[:, k + 1 :, k + 1 :] -= lu[:, k + 1 :, k, None] * lu[:, None, k, k + 1 :]
    stack = a.shape[:-2]
    return _finite(lu).reshape(a.shape), order.reshape(*stack, n, 1), sign.reshape(*stack, 1, 1)


def _row_lengths(a: Bounds) -> Floats:
    """Upper bounds, in a row. By Hadamard's inequality their product bounds the determinant."""
    entries = sizes(a)
    largest = np.max(entries, -1, keepdims=True)
    lengths = np.linalg.norm(_finite(entries / largest), axis=-1, keepdims=True)
    lengths = largest * (lengths * (1 + (entries.shape[-1] + 8) * EPSILON)) + UNDERFLOW
    return np.where(largest == 0, 0.0, np.where(lengths < np.inf, lengths, np.inf)).mT


def determinant_factors(a: Bounds) -> Enclosure:
    """A row of intervals whose product holds the determinant.

    The preconditioners are triangular, so that their own determinants are known exactly.
    """
    identity = np.eye(a[0].shape[-1])
    lu, order, sign = _lu(0.5 * a[0] + 0.5 * a[1])
    exchanged = Balls.around(*(np.take_along_axis(end, order, -2) for end in a))
    inverses = _finite(1 / np.diagonal(lu, 0, -2, -1)[..., None, :])
    left = np.tril(_attempt(np.linalg.inv, np.tril(lu, -1) + identity), -1) + identity
    upper = _finite(np.triu(lu, 1) * inverses.mT) + identity
    right = np.triu(_attempt(np.linalg.inv, upper), 1) + identity
    inverse = Balls.around(*bounded_product(thin(_finite(right * inverses)), thin(left)))
    defect = distance_from_identity(inverse, exchanged)
    spread, _ = _eliminated(defect)
    proved = all_entries(spread < 1)
    divisors = inverses * np.where(identity[0] == 1, sign, 1.0)
    pivots = Ends(add_down(1.0, -spread), add_up(1.0, spread))
    lo, hi, _ = apply("divide", [pivots, Ends(divisors, divisors)])
    if not np.all(proved):
        diagonal = bounded_product(
            Balls.around(*bounded_product(thin(left), exchanged)), thin(right)
        )
        first, second = _row_lengths(a), _row_lengths(diagonal)
        better = np.sum(np.log(second / first), -1, keepdims=True) < 0
        lengths: Floats = np.where(better, second, first)
        lo, hi = np.where(proved, lo, -lengths), np.where(proved, hi, lengths)
    return Enclosure(lo, hi, proved, _norm(defect))


def cholesky(a: Bounds) -> Enclosure:
    """If `X` is lower triangular, and `X A X^T` has the factor `K`, then `A` has `X^-1 K`."""
    matrix, identity = Balls.around(*a), np.eye(a[0].shape[-1])
    x = np.tril(_attempt(np.linalg.inv, _attempt(np.linalg.cholesky, matrix.mid)))
    defect = distance_from_identity(Balls.around(*bounded_product(thin(x), matrix)), thin(x.mT))
    spread, below = _eliminated(defect)
    proved = all_entries((spread < 1) & (np.diagonal(x, 0, -2, -1)[..., None, :] > 0))
    root = np.sqrt(1 - spread)
    radii = np.where(proved, (below / root + identity * spread / (1 + root)) * _MARGIN, 0.0)
    lo, hi, _, _ = solve((x, x), (add_down(identity, -radii), add_up(identity, radii)))
    lo, hi = np.where(proved, lo, -np.inf), np.where(proved, hi, np.inf)
    return Enclosure(np.tril(lo), np.tril(hi), proved, _norm(defect))
