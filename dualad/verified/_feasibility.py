"""Upper bounds on a minimum: proofs that a feasible point exists, and that its value is low.

A point that a local search found lies on its constraints, to rounding, and so proves nothing. It
is first moved to the middle of the feasible part of a tiny box. Inequalities then hold at the point
itself. Equalities seldom hold at any double, so Brouwer's theorem shows that they hold nearby.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualad.verified._balls import Ball, times, total
from dualad.verified._boxes import Boxes, Floats, Mask, points
from dualad.verified._constraints import Problem
from dualad.verified._model import is_smooth
from dualad.verified._programs import solve_program, solved

#: The sizes of the tiny boxes, relative to the point
_LADDER = 10.0 ** np.array([-14, -13, -12, -11, -10, -9, -8, -7, -6, -4, -2])
#: Points are also rounded to these numbers of binary places, where they may be exactly feasible.
_PLACES = np.array([4, 10, 24, 36])


class Incumbent(NamedTuple):
    """A feasible point with a value of at most `value` lies at `x`, or next to it."""

    value: float
    x: Floats


def _best(heights: Floats, proved: Mask, x: Floats) -> Incumbent:
    heights = np.where(proved, heights, np.inf)
    k = np.argmin(heights)
    return Incumbent(float(heights[k]), x[k])


def at_points(problem: Problem, x: Floats, tight: bool = False) -> Incumbent:
    """The lowest of the points `x` that are themselves feasible."""
    boxes = problem.domain.nearest(x)
    values = (problem.model.tight_values if tight else problem.model.values)(boxes)
    found = _best(values.hi[:, 0], problem.satisfies(values), boxes.mid)
    # On a jump, or on the edge of a function's domain, outward rounding hides the value.
    doubtful = ~is_smooth(values) & (values.lo[:, 0] < found.value)
    if tight or not doubtful.any():
        return found
    return min(found, at_points(problem, x[doubtful], True), key=lambda own: own.value)


def at_round_points(problem: Problem, x: Floats) -> Incumbent:
    """For constraints that leave no room to move, such as two that say the same."""
    scales = 2.0 ** _PLACES[:, None]
    return at_points(problem, np.vstack([x, np.rint(x * scales) / scales]), True)


def near(problem: Problem, x: Floats) -> Incumbent:
    """The lowest that can be proved near the one point `x`."""
    outer = problem.domain.outer
    values, slopes = (Ball.around(y).mid[:, 1:] for y in problem.model.slopes(points(x[None])))
    reach = _LADDER[:, None] * (abs(x) + 1e-2 * np.minimum(outer.rad, 1 + abs(x)))
    regions = outer.meet(Boxes(x - reach, x + reach))
    slopes = np.where(np.isfinite(slopes), slopes, 0.0)
    level = values + (regions.mid - x) @ slopes[0].T
    rows, no_objective = slopes * regions.rad[:, None, :], np.zeros(reach.shape)
    d = solve_program(None, no_objective, rows, problem.lower - level, problem.upper - level).d
    moved = regions.mid + regions.rad * d
    if not np.any(problem.lower == problem.upper):
        return at_points(problem, np.vstack([x, moved]))
    room = regions.rad * (1 - abs(d))
    return _with_equalities(problem, problem.domain.nearest(moved), room, slopes[0])


def _with_equalities(problem: Problem, starts: Boxes, room: Floats, slopes: Floats) -> Incumbent:
    """Solve `h(start + P @ t) == 0` for `t`, where `slopes @ P` is about the identity.

    If `t - h(start + P @ t)` maps a box of `t` into itself, it has a fixed point there. `P` moves
    each unknown in proportion to the `room` that it has.
    """
    model, inner, equal = problem.model, problem.domain.inner, problem.lower == problem.upper
    outputs = 1 + np.flatnonzero(equal)
    shares = room * (inner.lo < inner.hi) / (np.max(room, axis=1, keepdims=True) + 1e-300)
    weighted = slopes[equal] * shares[:, None, :] ** 2
    inverse = np.nan_to_num(solved(weighted @ slopes[equal].T, weighted)).swapaxes(1, 2)
    residual = Ball.around(model.values(starts))[:, outputs] - problem.lower[equal]
    # An equality that already holds needs some room too, since the others disturb it.
    units = total(abs(weighted)) + 1e-300
    shared = np.max(residual.size / units, axis=1, keepdims=True) * units
    t = Ball(np.zeros(shared.shape), 2 * residual.size + 1e-2 * shared)
    reached = times(inverse, t) + Ball.around(starts)
    moves = np.any(inverse != 0, axis=2)
    inside = np.all(~moves | ((inner.lo <= reached.lo) & (reached.hi <= inner.hi)), axis=1)
    boxes = Boxes(*np.where(moves & inside[:, None], [reached.lo, reached.hi], starts))
    values, jacobian = model.slopes(boxes)
    image = times(np.eye(len(outputs)) - Ball.around(jacobian)[:, outputs] @ inverse, t) - residual
    exists = inside & is_smooth(values) & np.all(image.size < t.radius, axis=1)
    return _best(values.hi[:, 0], exists & problem.satisfies(values, equal), starts.mid)
