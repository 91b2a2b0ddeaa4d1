"""The local optimiser, from many starts at once, in plain floats. No proof rests on it.

It is Newton's method: with Levenberg and Marquardt's damping on a box, and as sequential quadratic
programming under constraints. Each iteration tries a ladder of steps in one call of a kernel. The
Hessians are differences of exact gradients, which cost rows in a call and no kernel of their own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad.verified._balls import total
from dualad.verified._boxes import Boxes, Floats, Mask, points
from dualad.verified._constraints import Problem
from dualad.verified._model import is_defined
from dualad.verified._programs import solve_by_active_set, solve_program

_DAMPINGS = np.append(0, 10.0 ** np.arange(-9, 5))
_LENGTHS = np.append([1, 2], 2.0 ** -np.array([1, 2, 3, 4, 6, 8, 12, 18]))
_SHORT_STEP = 1e-2
#: Jumps try this many points in all, and between these numbers on each of at most so many axes.
_JUMPS, _ALONG_EACH_AXIS, _MOST_AXES = 2048, (24, 128), 100
#: With more unknowns than this, the Hessians are left out.
_MOST_UNKNOWNS = 500


class Found(NamedTuple):
    """Points, with a row for each."""

    x: Floats
    #: The objective and the constraints there
    values: Floats
    multipliers: Floats


def _middle(y: Ends) -> Floats:
    return y.lo / 2 + y.hi / 2


def _moderate(x: Floats) -> Floats:
    """With zeros for NaN, and for numbers whose products could overflow."""
    return np.where(abs(x) < 1e150, x, 0.0)


def estimated(problem: Problem, x: Floats) -> Floats:
    """The objective and the constraints at points along any axes, or NaN if one is not defined."""
    y = problem.model.values(points(x.reshape(-1, x.shape[-1])))
    values = _middle(y)
    values[~(is_defined(y) & np.isfinite(total(values)))] = np.nan
    return values.reshape(*x.shape[:-1], -1)


def _lowest(heights: Floats) -> tuple[Floats, Floats]:
    """An index for the lowest number in each row that is not NaN."""
    return np.arange(len(heights)), np.argmin(np.where(np.isnan(heights), np.inf, heights), axis=1)


def _derivatives(problem: Problem, x: Floats) -> tuple[Floats, Floats]:
    """The Jacobians and the Hessians at the points `x`."""
    (count, n), box = x.shape, problem.domain.outer
    if n > _MOST_UNKNOWNS:
        slopes = _middle(problem.model.slopes(points(x))[1])
        return _moderate(slopes), np.zeros((*slopes.shape, 1))
    steps = np.minimum(1e-7 * (abs(x) + 1e-3 * box.rad), box.rad) * np.where(x > box.mid, -1, 1)
    nearby = x[:, None, :] + np.eye(n + 1, n, -1) * steps[:, None, :]
    slopes = _middle(problem.model.slopes(points(nearby.reshape(-1, n)))[1])
    slopes = slopes.reshape(count, n + 1, -1, n)
    hessians = ((slopes[:, 1:] - slopes[:, :1]) / steps[:, :, None, None]).swapaxes(1, 2)
    hessians = (hessians + hessians.swapaxes(2, 3)) / 2
    return _moderate(slopes[:, 0]), _moderate(hessians)


def _damped_steps(box: Boxes, x: Floats, gradient: Floats, hessian: Floats) -> Floats:
    """Newton's steps along the sides that are not held at a bound, for a ladder of dampings."""
    free = np.where(gradient > 0, x > box.lo, x < box.hi)
    downhill = -gradient * box.rad * free
    downhill *= box.rad / (np.max(abs(downhill), axis=1, keepdims=True) + 1e-300)
    steps = [downhill[:, None] * 4.0 ** -np.arange(0, 22, 1.5)[:, None]]
    if hessian.shape[1] == hessian.shape[2]:
        units = free / np.sqrt(abs(hessian.diagonal(0, 1, 2)) + abs(gradient) / box.rad)
        units = np.where(units < 1e70, units, 0.0)
        eigenvalues, vectors = np.linalg.eigh(hessian * units[:, None, :] * units[:, :, None])
        along = ((gradient * units)[:, None] @ vectors) / (
            abs(eigenvalues)[:, None] + (_DAMPINGS[:, None] + 1e-15)
        )
        newton = -(along @ vectors.swapaxes(1, 2)) * units[:, None]
        steps += [newton, newton[:, :1] * _LENGTHS[1:, None]]
    return np.concatenate(steps, axis=1)


def descend_in_box(problem: Problem, x: Floats, iterations: int, tol: float) -> Found:
    box, x, values = problem.domain.outer, x.copy(), estimated(problem, x)
    rows = np.flatnonzero(~np.isnan(values[:, 0]))
    for _ in range(iterations):
        if not len(rows):
            break
        slopes, hessians = _derivatives(problem, x[rows])
        steps = _damped_steps(box, x[rows], slopes[:, 0], hessians[:, 0])
        trials = np.clip(x[rows, None] + np.nan_to_num(steps), *box)
        heights = estimated(problem, trials)
        best = _lowest(heights[:, :, 0])
        gain = values[rows, 0] - heights[best][:, 0]
        x[rows[gain > 0]], values[rows[gain > 0]] = trials[best][gain > 0], heights[best][gain > 0]
        # A start is given up when its pace cannot bring it down to the best one.
        behind = (values[rows, 0] - np.nanmin(values)) / (10 * iterations)
        rows = rows[gain > np.maximum(behind, 1e-2 * tol * np.maximum(abs(values[rows, 0]), 1))]
    return Found(x, values, np.zeros((len(x), 0)))


def jumped(problem: Problem, x: Floats, generator: np.random.Generator) -> Floats:
    """The lowest of the points that differ from `x` along one axis, and all such gains together."""
    box, axes = problem.domain.outer, generator.permutation(len(x))[:_MOST_AXES]
    count = np.clip(_JUMPS // len(axes), *_ALONG_EACH_AXIS)
    shares = np.clip(
        (np.arange(-1, count + 1)[:, None] + generator.uniform(size=len(x))) / count, 0, 1
    )
    places = np.vstack([x, np.clip(box.lo * (1 - shares) + box.hi * shares, *box)])
    trials = np.where((axes[:, None] == np.arange(len(x)))[:, None, :], places, x)
    heights = estimated(problem, trials)[:, :, 0]
    best, together = _lowest(heights), x.copy()
    together[axes] = places[best[1], axes]
    return np.vstack([trials[best][_lowest(heights[best][None])[1]], together])


def _convex(hessian: Floats, held: Floats) -> Floats:
    """A positive definite matrix that is like `hessian` where the rows `held` allow a step."""
    held = np.nan_to_num(held / (np.sqrt(total(held**2))[:, :, None] + 1e-300))
    lack = np.maximum(-np.linalg.eigvalsh(hessian)[:, :1, None], 0)
    eigenvalues, vectors = np.linalg.eigh(hessian + 10 * lack * (held.swapaxes(1, 2) @ held))
    return (vectors * abs(eigenvalues)[:, None, :]) @ vectors.swapaxes(1, 2)


def _program_step(problem: Problem, here: Found, reach: Floats) -> tuple[Floats, Floats, Mask]:
    """A step within `reach`, its multipliers, and whether it meets the linearised constraints."""
    slopes, hessians = _derivatives(problem, here.x)
    hessian = hessians[:, 0] + np.einsum("kc,kcij->kij", here.multipliers, hessians[:, 1:])
    region = problem.domain.outer.meet(Boxes(here.x - reach, here.x + reach))
    radii = region.rad
    slopes, hessian = slopes * radii[:, None], hessian * radii[:, None] * radii[:, :, None]
    offset, rows = np.where(radii > 0, (here.x - region.mid) / radii, 0.0), slopes[:, 1:]
    sizes = total(abs(slopes))
    is_active = abs(here.multipliers) * sizes[:, 1:] > 1e-3 * sizes[:, :1]
    at_bounds = np.eye(radii.shape[1]) * (abs(offset) > 0.999)[:, None]
    held = np.concatenate([rows * is_active[:, :, None], at_bounds], axis=1)
    hessian = _convex(_moderate(hessian), held)
    level = here.values[:, 1:] - np.einsum("kcn,kn->kc", rows, offset)
    gradient = slopes[:, 0] - np.einsum("kij,kj->ki", hessian, offset)
    bands = problem.lower - level, problem.upper - level
    sides = np.sign(np.hstack([offset * (abs(offset) > 0.999), here.multipliers * is_active]))
    program = hessian, gradient, rows, *bands
    d, multipliers = solve_by_active_set(*program, sides) or solve_program(*program, 16, 1e-6)
    misses = problem.violation(level + np.einsum("kcn,kn->kc", rows, d))
    return (d - offset) * radii, multipliers, np.all(misses <= 1e-3 * sizes[:, 1:], axis=1)


def descend(problem: Problem, start: Found, iterations: int, tol: float) -> Found:
    """Under constraints, with a trust region and a line search on the exact penalty function."""
    box, lengths = problem.domain.outer, np.append(_LENGTHS, 0)
    x, values, multipliers = (part.copy() for part in start)
    penalties, trust, lowest = abs(multipliers), np.full((len(x), 1), 2.0), np.inf
    rows, setbacks = np.flatnonzero(~np.isnan(values[:, 0])), np.zeros(len(x))
    for _ in range(iterations if x.shape[1] <= _MOST_UNKNOWNS else 0):
        if not len(rows):
            break
        here = Found(x[rows], values[rows], multipliers[rows])
        step, own, is_met = _program_step(problem, here, trust[rows] * box.rad)
        weights = np.maximum(2 * abs(own), (penalties[rows] + 2 * abs(own)) / 2)
        multipliers[rows[is_met]], penalties[rows[is_met]] = own[is_met], weights[is_met]
        trials = np.clip(here.x[:, None] + step[:, None] * lengths[:, None], *box)
        heights = estimated(problem, trials)
        merits = heights[:, :, 0] + total(problem.violation(heights[:, :, 1:]) * weights[:, None])
        sizes, best = np.max(abs(step) / (box.rad + 1e-300), axis=1), _lowest(merits)
        # A short step that meets the constraints is right even if the penalty rises (Maratos).
        gain = merits[:, -1] - merits[:, 0]
        whole = (gain > 0) | (is_met & (sizes < _SHORT_STEP) & np.isfinite(gain))
        best[1][whole] = 0
        x[rows], values[rows] = trials[best], heights[best]
        trust[rows, 0] = np.minimum(np.where(whole, 8, 0.1 + 2 * lengths[best[1]]) * sizes, 2)
        # A start ends when it has converged, cannot get below one that has, or is stuck at a kink.
        margins, slack = tol * np.maximum(abs(values[rows, 0]), 1), merits[:, 0] - heights[:, 0, 0]
        converged = is_met & (abs(gain) < 0.1 * margins) & (slack < 0.01 * margins) & (sizes < 1e-5)
        lowest = np.min(values[rows[converged], 0], initial=lowest)
        is_beaten = values[rows, 0] - 3 * abs(gain) > lowest - margins
        is_beaten |= ~is_met & (lowest < np.inf)
        setbacks[rows] += ~(gain > 0)
        rows = rows[(sizes > 1e-13) & ~converged & ~is_beaten & (setbacks[rows] <= iterations // 4)]
    return Found(x, values, multipliers)
