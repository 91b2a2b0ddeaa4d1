"""Branch and bound for a minimum, over arrays of boxes.

Every global minimiser always lies in a box that is waiting or settled. `_round.py` has the tests of
the boxes, and `_incumbents.py` the upper bound. This file decides which of them to use, and when.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad.verified._boxes import Boxes, Floats, Mask, joined, split
from dualad.verified._constraints import Problem
from dualad.verified._incumbents import Incumbents
from dualad.verified._round import Round
from dualad.verified._running import FEWEST_AT_ONCE, Throttle, matrix_numbers, rows_at_once

#: Hessians are used if a box's have at most this many numbers, and only after so many boxes,
#: since a short search ends sooner than they are traced. With few boxes left, the wait is longer.
_LARGEST_HESSIANS, _BOXES_BEFORE_HESSIANS, _FEW = 50_000, 1000, 80
#: A box with constraints costs about this many without.
_COST_OF_CONSTRAINTS = 2
#: To locate the minimisers, this many boxes are split although their bounds are good enough, if
#: their radius is more than `_LOCATED` times the square root of the tolerance.
_SPARE_BOXES, _LOCATED = 1024, 50


class Ranked(NamedTuple):
    boxes: Boxes
    #: A lower bound of the objective at the feasible points of each
    low: Floats

    def at(self, rows: Any) -> Ranked:
        return Ranked(self.boxes.at(rows), self.low[rows])


def _joined(*parts: Ranked) -> Ranked:
    return Ranked(joined([p.boxes for p in parts]), np.concatenate([p.low for p in parts]))


class BranchAndBound:
    """The `Search` for a minimum."""

    def __init__(self, problem: Problem, tol: float, locates: bool = True) -> None:
        self._spare = _SPARE_BOXES if locates else -1
        self._problem, self._tol, outer = problem, tol, problem.domain.outer
        n, k = problem.model.inputs, problem.model.outputs
        self._has_hessians, self._curvature = k * n * n <= _LARGEST_HESSIANS, Throttle()
        self.numbers = k * (matrix_numbers(n) if self._has_hessians else n)
        if k > 1:
            self.numbers = max(self.numbers, matrix_numbers(n + min(k, 2 * n)))
        self._cost = _COST_OF_CONSTRAINTS if k > 1 else 1
        #: The boxes that have been evaluated, times their cost
        self._work = 0
        self.incumbents = Incumbents(problem, tol)
        whole = Ranked(outer, np.fmax(problem.model.values(outer).lo[:, 0], -np.inf))
        #: The boxes that need work, and those that are within the tolerance or cannot be split
        self._state = whole, whole.at(slice(0))

    @property
    def waiting(self) -> int:
        return self._state[0].boxes.size

    @property
    def left(self) -> Ranked:
        """The boxes that cover every global minimiser."""
        both = _joined(*self._state)
        return both.at(both.low <= self.incumbents.best.value)

    def is_close(self, low: Any, high: float, share: float = 1 - 1e-15) -> Any:
        """Whether bounds on the minimum are within that share of the tolerance."""
        least = np.where(low > 0, low, max(-high, 0))  # of the minimum's size
        return high - low <= self._tol * np.maximum(1, least) * share

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        (waiting, settled), incumbents = self._state, self.incumbents
        order = np.argpartition(waiting.low, min(count, self.waiting) - 1)
        own, waiting = waiting.at(order[:count]), waiting.at(order[count:])
        wanted = min(FEWEST_AT_ONCE // self._cost, rows_at_once(4 * self.numbers))
        if not self._work:
            own = self._opening(own, min(wanted, most_boxes))
        count = own.boxes.size
        self._work += count * self._cost
        own, merit = self._bounded(own)
        highest = incumbents.best.value
        waiting, settled = (
            x if np.all(x.low <= highest) else x.at(x.low <= highest) for x in (waiting, settled)
        )
        done = self._is_done(own) | np.isnan(merit[:, 0])
        settled, own = _joined(settled, own.at(done)), own.at(~done)
        room = most_boxes - waiting.boxes.size - settled.boxes.size
        halves, parents = split(own.boxes, merit[~done], room, wanted - waiting.boxes.size)
        self._state = _joined(waiting, Ranked(halves, own.low[parents])), settled
        return count, 0 < own.boxes.size >= room

    def _opening(self, whole: Ranked, count: int) -> Ranked:
        """A round for one box costs almost as much as one for many, so the domain is split."""
        problem, incumbents = self._problem, self.incumbents
        if not problem.has_constraints:
            incumbents.search(0, whole.boxes.mid, np.zeros((1, 0)))
        boxes = problem.model.narrowed(whole.boxes, *problem.allowed(incumbents.best.value))
        if boxes.is_empty[0]:
            return whole
        shares = boxes.rad / np.where(whole.boxes.rad > 0, whole.boxes.rad, 1)
        parts, parents = split(boxes, shares, count, count)
        return Ranked(parts, whole.low[parents])

    def _is_done(self, own: Ranked) -> Mask:
        """A lower bound cannot rise above a feasible point's value, be that proved or not."""
        done = self.is_close(own.low, self.incumbents.best.value)
        done |= self.is_close(own.low, self.incumbents.estimate, 1 / 16)
        sizes = own.boxes.rad / np.maximum(abs(own.boxes.mid), 1)
        is_wide = done & np.any(sizes > _LOCATED * np.sqrt(self._tol), axis=1)
        if is_wide.any():  # a round costs something, however few its boxes
            self._spare -= max(int(np.sum(is_wide)), _SPARE_BOXES // 8)
        return done & ~is_wide if self._spare >= 0 else done

    def _bounded(self, own: Ranked) -> tuple[Ranked, Floats]:
        """What the tests leave of the boxes, and how to split that. NaN means not at all."""
        problem, highest = self._problem, self.incumbents.best.value
        own = own._replace(boxes=problem.model.narrowed(own.boxes, *problem.allowed(highest)))
        own = own.at(~own.boxes.is_empty)
        if own.boxes.size:
            tested = Round(problem, *own, highest)
            for test in (self._first_order, self._mean_value, self._relaxations, self._search):
                test(tested)
                tested.highest = self.incumbents.best.value
                if not tested.prune().any():
                    break
            else:
                return Ranked(tested.boxes, tested.low), tested.merit()
        return own.at(slice(0)), own.boxes.lo[:0]

    def _first_order(self, tested: Round) -> None:
        tested.test_values(tested.values)
        tested.test_monotonicity()

    def _mean_value(self, tested: Round) -> None:
        tested.add_centres()
        if tested.heights[k := np.argmin(tested.heights)] < tested.highest:
            self.incumbents.consider(tested.frame.centres[k], tested.heights[k])
            tested.highest = self.incumbents.best.value
        tested.test_linear_form()

    def _relaxations(self, tested: Round) -> None:
        is_constrained = self._problem.has_constraints
        wait = _BOXES_BEFORE_HESSIANS * max(1, _FEW / (tested.boxes.size * self._cost))
        if not (self._has_hessians and self._work > wait and self._curvature.is_due()):
            if is_constrained:
                tested.test_linear_program()
            return
        count = tested.boxes.size
        quadratic, holds = tested.add_curvature()
        tested.test_linear_form()
        kept = np.flatnonzero(tested.prune())
        if is_constrained and len(kept):
            tested.test_linear_program()
            kept = kept[tested.prune()]
        if len(kept):
            tested.test_quadratic_form(quadratic.at(kept), holds[kept], self.incumbents.multipliers)
            tested.prune()
        self._curvature.report(tested.boxes.size < 0.9 * count or count < 64)

    def _search(self, tested: Round) -> None:
        if self.incumbents.is_due(self._work):
            order = np.argsort(tested.low if self._problem.has_constraints else tested.heights)
            self.incumbents.search(self._work, tested.hopes[order], tested.multipliers[order])
        elif self._problem.has_constraints and self.incumbents.estimate < np.inf:
            self.incumbents.consider_infeasible(tested.hopes, tested.multipliers)
