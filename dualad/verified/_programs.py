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

    The constraints are `lower <= rows @ d <= upper`, and each gets a slack in [-1, 1].
    Every array has one more axis in front, for the programs. The duals of the lower and the upper
    bounds are stacked, as are their gaps.
    """
    count, m, n = rows.shape
    scale = total(abs(gradient)) + (0 if hessian is None else total(abs(hessian.diagonal(0, 1, 2))))
    scale = np.where(scale > 0, scale, 1.0)[:, None]
    lengths = total(abs(rows))
    lengths = np.where(lengths > 0, lengths, 1.0)
    lower, upper = np.clip(lower / lengths, -2, 1), np.clip(upper / lengths, -1, 2)
    middle, half = (lower + upper) / 2, np.maximum(upper - lower, 0) / 2
    base = np.zeros((count, n + m, n + m))
    base[:, n:, :n] = rows / lengths[:, :, None]
    base[:, :n, n:] = base[:, n:, :n].swapaxes(1, 2)
    if hessian is not None:
        base[:, :n, :n] = hessian / scale[:, :, None]
    diagonal = np.einsum("kii->ki", system := base.copy())
    own_diagonal = diagonal - np.append(np.zeros(n), np.full(m, _ELASTICITY))
    constant = np.hstack([gradient / scale, -middle])
    # `unknowns` holds `d` and the multipliers, and `z` holds `d` and the slacks.
    unknowns, z = np.zeros((2, count, n + m))
    duals, signs = np.full((2, count, n + m), 1.0), np.array([1.0, -1.0])[:, None, None]
    centring, left = 0.1, np.ones((count, 1))  # `left` is the share of the first residual
    for _ in range(iterations):
        gaps = 1 + signs * z
        mean = np.einsum("ski,ski->k", duals, gaps)[:, None] / (2 * (n + m))
        if np.max(mean + left) < accuracy:
            break
        target = mean * centring / gaps
        ratios = duals / gaps
        weights, pull = ratios[0] + ratios[1], target[0] - target[1]
        right = -constant - (base @ unknowns[:, :, None])[:, :, 0]
        slack_pull = (pull[:, n:] + half * unknowns[:, n:]) / weights[:, n:]
        give = half / weights[:, n:]
        right[:, :n] += pull[:, :n]
        right[:, n:] += half * (z[:, n:] + slack_pull) + _ELASTICITY * unknowns[:, n:]
        diagonal[:] = own_diagonal + np.concatenate([weights[:, :n], -half * give], 1)
        step = solved(system, right[:, :, None])[:, :, 0]
        step_z = np.concatenate([step[:, :n], slack_pull + give * step[:, n:]], 1)
        step_gaps = signs * step_z
        step_duals = target - duals - ratios * step_gaps
        shrinking = np.minimum(step_gaps / gaps, step_duals / duals).min(axis=0).min(axis=1)
        length = np.fmax(0.995 / np.maximum(-shrinking, 0.995), 0)[:, None]
        for old, change in ((unknowns, step), (z, step_z), (duals, step_duals)):
            np.add(old, length * change, out=old, where=length > 0)
        centring, left = 0.005 + 0.3 * (1 - length) ** 2, left * (1 - length)
    return Solution(z[:, :n], unknowns[:, n:] * scale / lengths)
