"""Many small convex quadratic programs at once, by an interior-point method, in plain floats.

No proof rests on these answers. They only choose multipliers and points, and any choice is sound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualad.verified._balls import total
from dualad.verified._boxes import Floats

#: Constraints may be missed by this much for each unit of multiplier, so that all have solutions.
_ELASTICITY = 1e-12
#: A program keeps two constraints for each unknown, and this many more.
_SPARE_ROWS = 16
_MOST_GUESSES = 4
_SIDES = np.array([1.0, -1.0])[:, None, None]


class Solution(NamedTuple):
    d: Floats
    #: Positive for a constraint that is held at its upper bound, and negative at its lower one
    multipliers: Floats


def solved(matrices: Floats, right: Floats) -> Floats:
    """`np.linalg.solve`, with NaN for the systems that are singular."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(matrices)[0] == 0)[:, None, None]
        regular = np.where(singular, np.eye(matrices.shape[-1]), matrices)
        return np.where(singular, np.nan, np.linalg.solve(regular, right))


def solve_by_active_set(
    hessian: Floats, gradient: Floats, rows: Floats, lower: Floats, upper: Floats, sides: Floats
) -> Solution | None:
    """The program of `solve_program`, exactly, if a guess of its active set is nearly right.

    `sides` has 1 or -1 for each bound on `d`, and then each constraint, that holds at that side.
    """
    count, m, n = rows.shape
    if m > 2 * n + _SPARE_ROWS:
        return None
    lengths, ones = total(abs(rows)) + 1e-300, np.ones((count, n))
    scale = (total(abs(gradient)) + np.einsum("kii->k", hessian) + 1e-300)[:, None]
    rows = np.concatenate([np.eye(n) * ones[:, None], rows / lengths[:, :, None]], axis=1)
    lower, upper = np.hstack([-ones, lower / lengths]), np.hstack([ones, upper / lengths])
    system = np.zeros((count, 2 * n + m, 2 * n + m))
    system[:, :n, :n], system[:, :n, n:] = hessian / scale[:, :, None], rows.swapaxes(1, 2)
    for _ in range(_MOST_GUESSES):
        system[:, n:, :n] = rows * abs(sides)[:, :, None]
        np.einsum("kii->ki", system)[:, n:] = np.where(sides == 0, 1.0, -_ELASTICITY)
        targets = np.where(sides > 0, upper, np.where(sides < 0, lower, 0.0))
        found = solved(system, np.hstack([-gradient / scale, targets])[:, :, None])
        values, multipliers = (rows @ found[:, :n])[:, :, 0], found[:, n:, 0]
        beyond = (values > upper + 1e-9) * 1.0 - (values < lower - 1e-9)
        is_wrong = (sides * multipliers < 0) & (lower < upper)
        if not beyond.any() and not is_wrong.any() and np.isfinite(found).all():
            return Solution(found[:, :n, 0], multipliers[:, n:] * scale / lengths)
        sides = np.where(sides == 0, beyond, sides * ~is_wrong)
    return None


def _newton_step(hessian: Floats | None, rows: Floats, diagonal: Floats, right: Floats) -> Floats:
    """Solve `[[hessian, rows.T], [rows, 0]] + diag(diagonal)`. The programs are the last axis."""
    m, n, count = rows.shape
    if hessian is None:  # the first block is diagonal, and is eliminated
        scaled = rows / diagonal[:n]
        system = np.einsum("ank,bnk->kab", scaled, rows)
        np.einsum("kii->ik", system)[:] -= diagonal[n:]
        reduced = np.einsum("ank,nk->ka", scaled, right[:n]) - right[n:].T
        last = solved(system, reduced[:, :, None])[:, :, 0].T
        first = right[:n] / diagonal[:n] - np.einsum("ank,ak->nk", scaled, last)
        return np.concatenate([first, last])
    system = np.zeros((n + m, n + m, count))
    system[:n, :n], system[n:, :n], system[:n, n:] = hessian, rows, rows.swapaxes(0, 1)
    np.einsum("iik->ik", system)[:] += diagonal
    return solved(system.T, right.T[:, :, None])[:, :, 0].T


def solve_program(
    hessian: Floats | None,
    gradient: Floats,
    rows: Floats,
    lower: Floats,
    upper: Floats,
    iterations: int = 8,
    accuracy: float = 1e-4,
) -> Solution:
    """Minimise `gradient @ d + d @ hessian @ d / 2` for `abs(d) <= 1`.

    The constraints are `lower <= rows @ d <= upper`. Of many, only those that cut deepest count.
    Every argument has one more axis in front, for the programs.
    """
    room = np.minimum(-lower, upper) / total(abs(rows))
    most = min(np.max(np.sum(room < 1, axis=1)), 2 * gradient.shape[1] + _SPARE_ROWS)
    chosen = np.arange(len(rows))[:, None], np.argsort(room, axis=1)[:, :most]
    own = rows[chosen], lower[chosen], upper[chosen]
    d, found = _interior_point(hessian, gradient, *own, iterations, accuracy)
    multipliers = np.zeros(lower.shape)
    multipliers[chosen] = np.where(room[chosen] < 1, found, 0.0)
    return Solution(d, multipliers)


def _interior_point(
    hessian: Floats | None,
    gradient: Floats,
    rows: Floats,
    lower: Floats,
    upper: Floats,
    iterations: int,
    accuracy: float,
) -> Solution:
    """Each constraint gets a slack in [-1, 1], and all take primal-dual Newton steps.

    In here the programs are the last axis, which is faster. The duals of the lower and the upper
    bounds are stacked, as are their gaps.
    """
    count, m, n = rows.shape
    scale = total(abs(gradient)) + (0 if hessian is None else np.einsum("kii->k", hessian))
    scale, lengths = np.where(scale > 0, scale, 1.0), total(abs(rows)).T
    lengths = np.where(lengths > 0, lengths, 1.0)
    lower, upper = np.clip(lower.T / lengths, -2, 1), np.clip(upper.T / lengths, -1, 2)
    half = np.maximum(upper - lower, 0) / 2
    rows = np.ascontiguousarray(rows.transpose(1, 2, 0) / lengths[:, None])
    hessian = None if hessian is None else np.ascontiguousarray(hessian.T / scale)
    # `z` holds `d` and the slacks. The residual of the optimality conditions, the duals aside, is
    # linear in the unknowns, so each step gives its change.
    z, multipliers, duals = (
        np.zeros((n + m, count)),
        np.zeros((m, count)),
        np.ones((2, n + m, count)),
    )
    residual = np.concatenate([-gradient.T / scale, (lower + upper) / 2])
    centring, left = 0.1, np.ones(count)  # `left` is the share of the first residual
    for _ in range(iterations):
        gaps = 1 + _SIDES * z
        mean = np.einsum("sik,sik->k", duals, gaps) / (2 * (n + m))
        if (mean + left).max() < accuracy:
            break
        target, ratios = mean * centring / gaps, duals / gaps
        weights, pull = ratios[0] + ratios[1], target[0] - target[1]
        drift, give = (pull[n:] + half * multipliers) / weights[n:], half / weights[n:]
        diagonal = np.concatenate([weights[:n], -half * give - _ELASTICITY])
        extra = np.concatenate([pull[:n], half * (z[n:] + drift)])
        step = _newton_step(hessian, rows, diagonal, residual + extra)
        step_z = np.concatenate([step[:n], drift + give * step[n:]])
        step_gaps = _SIDES * step_z
        step_duals = target - duals - ratios * step_gaps
        shrinking = np.minimum(step_gaps / gaps, step_duals / duals).min(axis=(0, 1))
        length = 0.995 / np.maximum(-shrinking, 0.995)
        if not (is_sound := length > 0).all():
            length, step, step_z, step_duals = (
                np.where(is_sound, x, 0.0) for x in (length, step, step_z, step_duals)
            )
        diagonal[n:] += _ELASTICITY
        residual -= length * (residual + extra - diagonal * step)
        z, multipliers = z + length * step_z, multipliers + length * step[n:]
        duals += length * step_duals
        centring, left = 0.005 + 0.3 * (1 - length) ** 2, left * (1 - length)
    return Solution(z[:n].T, (multipliers * scale / lengths).T)
