"""When and where to search locally, and the best point that has been proved so far."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dualad.verified._balls import total
from dualad.verified._boxes import Floats
from dualad.verified._constraints import Problem
from dualad.verified._descent import Found, descend, descend_in_box, estimated, jumped
from dualad.verified._feasibility import (
    Incumbent,
    at_points,
    at_round_points,
    implied_equalities,
    near,
)
from dualad.verified._running import Throttle, rows_at_once

#: The nth wide search starts from n times `_STARTS` points, the best of n times `_SAMPLES`.
_SAMPLES, _STARTS = 256, 6
#: Wide searches take turns with branching. One that gains nothing makes the boxes grow by
#: `_GROWTH` before the next, and to at least `_FIRST_PAUSE`.
_FIRST_PAUSE, _GROWTH = 4000, 3
_MOST_MULTIPLIERS = 16
#: A point seems feasible if it misses by less than this share of each constraint's typical size.
#: At a singular constraint its value can still be too low by the share `_FAR`.
_SMALL_MISS, _FAR = 1e-10, 1e-4


class Incumbents:
    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol, self._generator = problem, tol, np.random.default_rng(0)
        self._due, self._searches, self._hopes, self._descents = 0, 0, Throttle(), Throttle()
        self._implied = functools.cache(lambda: implied_equalities(problem))
        #: A typical size of each constraint
        self._units = np.ones(len(problem.lower))
        self.best = Incumbent(math.inf, np.full(problem.model.inputs, np.nan))
        #: The best value, unless a point that seemed feasible but has no proof was far lower
        self.estimate = math.inf
        #: The multipliers at that point, and at a few others that are as low
        self.multipliers = np.zeros((1, len(problem.lower)))
        self._offer(at_points(problem, problem.domain.outer.mid))

    def _offer(self, found: Incumbent) -> None:
        if found.value < self.best.value:
            self.best = found
            self._estimate(self.estimate)

    def _estimate(self, value: float) -> None:
        is_far = value + _FAR * max(abs(value), 1) < self.best.value
        self.estimate = value if is_far else self.best.value

    def _is_lower(self, value: Any, than: Any) -> Any:
        """Whether the difference matters, beside the tolerance."""
        return value + 0.1 * self._tol * np.maximum(abs(value), 1) < than

    def consider(self, point: Floats, value: float) -> None:
        """Go on from a point that is feasible, and lower than the best."""
        before = self.best.value
        is_worth_a_search = self._searches and self._is_lower(value, before)
        self._offer(at_points(self._problem, point[None]))
        if is_worth_a_search and self._descents.is_due():
            self._descend(point[None], self.multipliers[:1], 20)
            self._descents.report(value - self.best.value > (before - value) / 4)

    def consider_infeasible(self, x: Floats, multipliers: Floats) -> None:
        """Go on from the best of the points `x`, if it is low even after paying for its misses."""
        if not self._hopes.is_due():
            return
        found = Found(x, estimated(self._problem, x), multipliers)
        heights, before = self._penalised(found), self.estimate
        k = np.argsort(heights)[:1]
        if self._is_lower(heights[k[0]], before):
            self._prove(Found(*(part[k] for part in found)))
            self._hopes.report(helped := self._is_lower(self.estimate, before))
            if helped:
                self._descend(x[k], multipliers[k], 12)

    def _penalised(self, found: Found) -> Floats:
        weights = 2 * np.maximum(abs(found.multipliers), abs(self.multipliers[0]))
        return found.values[:, 0] + total(weights * self._problem.violation(found.values[:, 1:]))

    def is_due(self, boxes_so_far: int) -> bool:
        return boxes_so_far >= self._due

    def search(self, boxes_so_far: int, promising: Floats, multipliers: Floats) -> None:
        """Descend from the first few of the points `promising`, and from good random ones."""
        problem, box, before = self._problem, self._problem.domain.outer, self.estimate
        self._searches += 1
        n, k = problem.model.inputs, problem.model.outputs
        count = min(_STARTS * self._searches, rows_at_once(64 * k * n * n))
        shares = self._generator.uniform(size=(_SAMPLES * self._searches, n))
        samples = np.clip(box.lo * (1 - shares) + box.hi * shares, *box)
        values = estimated(problem, samples)
        typical = np.sort(abs(values[:, 1:]), axis=0)[len(values) // 8]
        self._units = np.where(typical > 0, typical, 1.0)
        misses = total(problem.violation(values[:, 1:]) / self._units)
        # The relaxations' points are worth far more than random ones, if there are constraints.
        own = slice((count + 1) // 2)
        if k > 1 and self._searches == 1:
            count = 0
        starts = np.vstack([promising[own], samples[np.lexsort([values[:, 0], misses])[:count]]])
        multipliers = np.vstack([multipliers[own], np.zeros((count, k - 1))])
        self._descend(starts, multipliers, min(20 * self._searches, 100))
        has_gained = self._searches > 1 and self._is_lower(self.estimate, before)
        is_urgent = has_gained or self.estimate == math.inf
        self._due = 2 * boxes_so_far if is_urgent else max(_GROWTH * boxes_so_far, _FIRST_PAUSE)

    def _descend(self, starts: Floats, multipliers: Floats, iterations: int) -> None:
        problem = self._problem
        if problem.has_constraints:
            start = Found(starts, estimated(problem, starts), multipliers)
            self._prove(descend(problem, start, iterations, self._tol))
            return
        for _ in range(3):
            found = descend_in_box(problem, starts, iterations, self._tol)
            self._offer(at_points(problem, found.x))
            if self.best.value == math.inf:
                break
            starts = jumped(problem, self.best.x, self._generator)
            if not np.any(self._is_lower(estimated(problem, starts), self.best.value)):
                break

    def _prove(self, found: Found) -> None:
        """Try the lowest of the points that seem feasible, and then those that come closest."""
        problem = self._problem
        misses = np.max(problem.violation(found.values[:, 1:]) / self._units, axis=1)
        heights = self._penalised(found)
        for k in np.lexsort([heights, np.maximum(misses, _SMALL_MISS)])[:3]:
            if not self._is_lower(heights[k], self.best.value):
                continue
            before = self.estimate
            self._offer(near(problem, found.x[k], self._implied))
            if misses[k] < _SMALL_MISS and self._is_lower(heights[k], self.best.value):
                self._offer(at_round_points(problem, found.x[k]))
                self._estimate(min(self.estimate, heights[k]))
            if self.estimate < before:
                self.multipliers = found.multipliers[[k]]
        ties = found.multipliers[(misses < _SMALL_MISS) & ~self._is_lower(self.estimate, heights)]
        self.multipliers = np.vstack([self.multipliers, ties])[:_MOST_MULTIPLIERS]
