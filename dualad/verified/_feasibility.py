"""Upper bounds on a minimum: proofs that a feasible point exists, and that its value is low.

A point that a local search found lies on its constraints, to rounding, and so proves nothing. It
is first moved to the middle of the feasible part of a tiny box. Inequalities then hold at the point
itself. Equalities seldom hold at any double, so Brouwer's theorem shows that they hold nearby.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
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
#: Elimination in exact fractions takes at most about this many steps.
_MOST_FRACTIONS = 200_000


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


def implied_equalities(problem: Problem) -> Mask:
    """The linear equalities that follow exactly from earlier ones, as in a transport problem."""
    model, origin = problem.model, points(np.zeros((1, problem.model.inputs)))
    values, slopes = model.tight_slopes(problem.domain.outer.hull(origin))
    constant = model.tight_values(origin)
    is_linear = np.all(slopes.lo == slopes.hi, axis=2) & (constant.lo == constant.hi)
    is_linear = (is_linear & ~values.discontinuous)[0, 1:] & (problem.lower == problem.upper)
    implied, pivots, steps = np.zeros(len(is_linear), bool), dict[int, list[Fraction]](), 0
    for k in np.flatnonzero(is_linear):
        row = list(map(Fraction, slopes.lo[0, k + 1]))
        row.append(Fraction(constant.lo[0, k + 1]) - Fraction(problem.lower[k]))
        for column, other in pivots.items():
            if factor := row[column] / other[column]:
                row = [a - factor * b if b else a for a, b in zip(row, other, strict=True)]
                steps += len(row)
        if any(row):
            pivots[list(map(bool, row)).index(True)] = row
        else:
            implied[k] = True
        if steps > _MOST_FRACTIONS:
            break
    return implied


def near(problem: Problem, x: Floats, implied: Callable[[], Mask]) -> Incumbent:
    """The lowest that can be proved near the one point `x`.

    It asks which equalities are `implied` by the others only if they seem to be dependent.
    """
    outer = problem.domain.outer
    values, slopes = (Ball.around(y).mid[:, 1:] for y in problem.model.slopes(points(x[None])))
    reach = _LADDER[:, None] * (abs(x) + 1e-2 * np.minimum(outer.rad, 1 + abs(x)))
    regions = outer.meet(Boxes(x - reach, x + reach))
    slopes = np.where(np.isfinite(slopes), slopes, 0.0)
    level = values + (regions.mid - x) @ slopes[0].T
    rows, no_objective = slopes * regions.rad[:, None, :], np.zeros(reach.shape)
    d = solve_program(None, no_objective, rows, problem.lower - level, problem.upper - level).d
    moved = regions.mid + regions.rad * d
    equal = problem.lower == problem.upper
    if np.sum(equal) > 1 and np.linalg.matrix_rank(slopes[0, equal]) < np.sum(equal):
        equal &= ~implied()
    if not equal.any():
        return at_points(problem, np.vstack([x, moved]))
    room = regions.rad * (1 - abs(d))
    return _with_equalities(problem, equal, problem.domain.nearest(moved), room, slopes[0])


def _with_equalities(
    problem: Problem, equal: Mask, starts: Boxes, room: Floats, slopes: Floats
) -> Incumbent:
    """Solve `h(start + P @ t) == 0` for `t`, where `slopes @ P` is about the identity.

    `h` has the constraints that are marked `equal`, which imply any other equalities. If
    `t - h(start + P @ t)` maps a box of `t` into itself, it has a fixed point there. `P` moves each
    unknown in proportion to the `room` that it has.
    """
    model, inner, outputs = problem.model, problem.domain.inner, 1 + np.flatnonzero(equal)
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
    is_allowed = problem.satisfies(values, problem.lower == problem.upper)
    return _best(values.hi[:, 0], exists & is_allowed, starts.mid)
