"""When and where to search locally, and the best point that has been proved so far."""

from __future__ import annotations

import math

import numpy as np

from dualad.verified import _feasibility
from dualad.verified._boxes import Floats
from dualad.verified._constraints import Problem
from dualad.verified._descent import Found, descend, descend_in_box, estimated, jumped
from dualad.verified._feasibility import Incumbent
from dualad.verified._running import rows_at_once

#: A wide search starts from the best few of many random points.
_SAMPLES, _STARTS = 256, 8
#: Wide searches take turns with branching: the next is due when the boxes have grown by this factor.
_FIRST_PAUSE, _GROWTH = 1000, 2


class Incumbents:
    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol, self._generator = problem, tol, np.random.default_rng(0)
        self._due, self._searches = 0, 0
        self.best = Incumbent(math.inf, np.full(problem.model.inputs, np.nan))
        #: The lowest value at a point that seemed feasible, with a proof or without
        self.estimate = math.inf
        #: The multipliers at that point
        self.multipliers = np.zeros(len(problem.lower))
        self._offer(_feasibility.at_points(problem, problem.domain.outer.mid))

    def _offer(self, found: Incumbent) -> None:
        if found.value < self.best.value:
            self.best, self.estimate = found, min(self.estimate, found.value)

    def _is_lower(self, value: float, than: float) -> bool:
        return value + 0.1 * self._tol * max(abs(value), 1) < than

    def consider(self, point: Floats, value: float) -> None:
        """Go on from a point that seems feasible, and lower than the best."""
        is_worth_a_search = self._is_lower(value, self.best.value)
        self._offer(_feasibility.at_points(self._problem, point[None]))
        if is_worth_a_search:
            self._descend(point[None], 12)

    def search(self, boxes_so_far: int, promising: Floats) -> None:
        """If one is due, search from the first of the points `promising`, and from random ones."""
        if boxes_so_far < self._due:
            return
        self._due = max(_GROWTH * boxes_so_far, _FIRST_PAUSE if self.estimate < math.inf else 0)
        problem, box, effort = self._problem, self._problem.domain.outer, 1 + self._searches
        self._searches += 1
        n, k = problem.model.inputs, problem.model.outputs
        count = min(_STARTS * effort, rows_at_once(64 * k * n * n))
        shares = self._generator.uniform(size=(_SAMPLES * effort, n))
        samples = np.clip(box.lo * (1 - shares) + box.hi * shares, *box)
        values = estimated(problem, samples)
        misses = problem.violation(values[:, 1:])
        misses = np.sum(misses / (np.nanmax(misses, axis=0, initial=0) + 1e-300), axis=1)
        starts = samples[np.lexsort([values[:, 0], misses])[:count]]
        self._descend(np.vstack([promising[: (count + 1) // 2], starts]), min(15 * effort, 100))

    def _descend(self, starts: Floats, iterations: int) -> None:
        problem = self._problem
        if len(problem.lower):
            start = Found(
                starts, estimated(problem, starts), np.tile(self.multipliers, (len(starts), 1))
            )
            self._prove(descend(problem, start, iterations + 10, self._tol))
            return
        for _ in range(3):
            before = self.best.value
            self._offer(
                _feasibility.at_points(
                    problem, descend_in_box(problem, starts, iterations, self._tol).x
                )
            )
            if not self._is_lower(self.best.value, before):
                break
            starts = jumped(problem, self.best.x, self._generator)

    def _prove(self, found: Found) -> None:
        """Try the lowest points first, until one is proved."""
        problem = self._problem
        misses = np.max(problem.violation(found.values[:, 1:]), axis=1)
        heights = found.values[:, 0] + np.sum(
            abs(found.multipliers) * problem.violation(found.values[:, 1:]), axis=1
        )
        order = np.lexsort([heights, ~(misses < 1e-8)])
        for k in order[:3]:
            if not self._is_lower(heights[k], self.best.value):
                continue
            before = self.estimate
            self._offer(_feasibility.near(problem, found.x[k]))
            if misses[k] < 1e-10 and self._is_lower(heights[k], self.best.value):
                self._offer(_feasibility.at_round_points(problem, found.x[k]))
                self.estimate = min(self.estimate, heights[k])
            if self.estimate < before:
                self.multipliers = found.multipliers[k]
