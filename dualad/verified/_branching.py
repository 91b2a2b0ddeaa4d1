"""Branch and bound for a minimum, over arrays of boxes.

Every global minimiser always lies in a box that is waiting or settled. Derivatives are taken on a
box that is a little wider, and used only where the function is proved continuous there. So it is
continuous around every point of the box. A point is then no minimiser if a small move along an
axis lowers the objective, stays in the domain, and can break no constraint.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad.verified._balls import total
from dualad.verified._boxes import Boxes, Floats, Mask, can_split, joined, merit_of, points, split
from dualad.verified._constraints import Problem
from dualad.verified._incumbents import Incumbents
from dualad.verified._model import is_smooth
from dualad.verified._relaxation import (
    Bound,
    Frame,
    Linear,
    Quadratic,
    cut,
    linear_program_bound,
    mean_value_form,
    quadratic_bound,
)
from dualad.verified._running import FEWEST_AT_ONCE, Throttle, rows_at_once

#: Hessians are used if a box's have at most this many numbers, and only after so many boxes,
#: since a short search ends sooner than they are traced. With few boxes left, the wait is longer.
_LARGEST_HESSIANS, _BOXES_BEFORE_HESSIANS, _FEW = 50_000, 1000, 80
#: A box with constraints costs about this many without.
_COST_OF_CONSTRAINTS = 3
#: A box is not split if the objective's range on it is less than this times that at its centre.
_FLAT = 1.05
#: Multipliers are alike if they differ by less than this share.
_ALIKE = 0.3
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


class _Round:
    """The boxes of one round as they go through its tests, with what is known about each."""

    def __init__(self, problem: Problem, own: Ranked, highest: float) -> None:
        self._problem, self.highest = problem, highest
        self.boxes, self.low = own
        #: The boxes on which the derivatives are taken. The tests narrow `boxes`, but not these.
        self.wider = own.boxes.widened(1e-16 * own.boxes.rad).meet(problem.domain.outer)
        self.values, self.slopes = problem.model.slopes(self.wider)
        self.frame = Frame.of(self.wider)
        self.is_final = ~can_split(own.boxes).any(axis=1)
        self.multipliers = np.zeros((own.boxes.size, len(problem.lower)))
        #: The most promising point of each box
        self.hopes = self.frame.centres.copy()
        #: The objective at the centres that are feasible, and infinity at the others
        self.heights = np.full(own.boxes.size, np.inf)
        self.form: Any = None

    def prune(self) -> Mask:
        """Drop the boxes that hold no minimiser. Gives which were kept."""
        kept = (self.low <= self.highest) & ~self.boxes.is_empty
        if not kept.all():
            for name, known in vars(self).items():
                if isinstance(known, np.ndarray):
                    setattr(self, name, known[kept])
                elif isinstance(known, Boxes | Ends | Frame | Linear):
                    setattr(self, name, type(known)(*(part[kept] for part in known)))
        return kept

    def test_values(self, values: Boxes | Ends) -> None:
        lower, upper = self._problem.allowed(np.inf)
        possible = np.all((values.lo <= upper) & (lower <= values.hi), axis=1)
        self.low = np.where(possible, np.maximum(self.low, values.lo[:, 0]), np.nan)

    def test_monotonicity(self) -> None:
        """Where a move downhill is always allowed, a minimiser lies on the domain's boundary."""
        (outer, inner, _), values, slopes = self._problem.domain, self.values, self.slopes
        smooth = is_smooth(values)[:, None]
        rises, falls = smooth & (slopes.lo[:, 0] > 0), smooth & (slopes.hi[:, 0] < 0)
        if len(self._problem.lower):
            above_lower = (self._problem.lower <= values.lo[:, 1:])[:, :, None]
            below_upper = (values.hi[:, 1:] <= self._problem.upper)[:, :, None]
            up, down = slopes.lo[:, 1:] >= 0, slopes.hi[:, 1:] <= 0
            rises &= np.all((above_lower | down) & (below_upper | up), axis=1)
            falls &= np.all((above_lower | up) & (below_upper | down), axis=1)
        faces = Boxes(np.where(falls, inner.hi, outer.lo), np.where(rises, inner.lo, outer.hi))
        self.boxes = self.boxes.meet(faces)

    def test_linear_form(self) -> None:
        """Each result by itself."""
        form, bands = self.form, self.form.bands(*self._problem.allowed(self.highest))
        self.test_values(form.range())
        rows = np.concatenate([form.slopes, -form.slopes[:, 1:]], axis=1)
        kept = cut(rows, np.hstack([bands.hi, -bands.lo[:, 1:]]))
        self.boxes = self.frame.part(self.boxes, kept)

    def test_linear_program(self) -> None:
        bands = self.form.bands(*self._problem.allowed(self.highest))
        bound, self.multipliers, d = linear_program_bound(self.form, bands, self._ceilings())
        self.hopes = np.clip(self.frame.centres + self.frame.radii * d, *self.wider)
        self._take(bound)

    def add_curvature(self) -> tuple[Quadratic, Mask]:
        """Tighten the linear form. Gives the quadratic one, and the results for which it holds."""
        model = self._problem.model
        slopes, hessians = model.curvature(self.wider)
        at_centres = model.slopes(points(self.frame.centres))
        quadratic = Quadratic.of(self.frame, *at_centres, hessians)
        holds = ~(self.values.discontinuous | slopes.discontinuous.any(axis=2))
        new, old = quadratic.linear(), self.form
        self.form = old.unless(holds & (new.high - new.low < old.high - old.low), new)
        return quadratic, holds

    def test_quadratic_form(self, form: Quadratic, holds: Mask, known: Floats) -> None:
        # The known multipliers are more exact than the linear program's, if they are alike.
        sizes = total(abs(self.form.slopes[:, 1:]))[:, None]
        distances = total(abs(self.multipliers[:, None] - known) * sizes)
        multipliers = known[np.argmin(distances, axis=1)]
        is_alike = np.min(distances, axis=1) < _ALIKE * total(abs(multipliers) * sizes[:, 0])
        multipliers = np.where(is_alike[:, None], multipliers, self.multipliers)
        lagrangian = form.lagrangian(multipliers * holds[:, 1:], *self._problem[2:])
        if len(self._problem.lower):
            bands = self.form.bands(*self._problem.allowed(np.inf))
            lagrangian = lagrangian.augmented(self.form.slopes[:, 1:], bands.at(np.s_[:, 1:]))
        low, kept = quadratic_bound(lagrangian, self._ceilings())
        usable = holds[:, :1]
        kept = Boxes(np.where(usable, kept.lo, np.nan), np.where(usable, kept.hi, np.nan))
        self._take(Bound(np.where(usable[:, 0], low, np.nan), kept))

    def _ceilings(self) -> Floats:
        """No minimiser in a box has a higher value."""
        return np.minimum(self.highest, self.values.hi[:, 0])

    def _take(self, bound: Bound) -> None:
        self.low = np.where(bound.low > self._ceilings(), np.nan, np.fmax(self.low, bound.low))
        self.boxes = self.frame.part(self.boxes, bound.kept)

    def merit(self) -> Floats:
        """How much of the relaxation's error is due to each side."""
        errors = (self.slopes.hi - self.slopes.lo) * self.boxes.rad[:, None, :]
        smear = errors[:, 0]
        if len(self._problem.lower):
            is_open = (self.values.lo[:, 1:] < self._problem.lower) | (
                self._problem.upper < self.values.hi[:, 1:]
            )
            own = np.where(is_open[:, :, None], errors[:, 1:], 0.0)
            smear = smear + np.einsum("kc,kcn->kn", abs(self.multipliers), own)
            shares = np.mean(own / (total(own)[:, :, None] + 1e-300), axis=1)
            smear = smear / (total(smear)[:, None] + 1e-300) + 0.3 * shares
        return merit_of(self.boxes, self._problem.domain.outer, smear, is_smooth(self.values))


class BranchAndBound:
    """The `Search` for a minimum."""

    def __init__(self, problem: Problem, tol: float, locates: bool = True) -> None:
        self._spare = _SPARE_BOXES if locates else -1
        self._problem, self._tol, outer = problem, tol, problem.domain.outer
        n, k = problem.model.inputs, problem.model.outputs
        self._has_hessians, self._curvature = k * n * n <= _LARGEST_HESSIANS, Throttle()
        self.numbers = max(k * n ** (1 + self._has_hessians), (k > 1) * (n + min(k, 2 * n)) ** 2)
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
        if not len(problem.lower):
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
        self._spare -= np.sum(is_wide) and max(np.sum(is_wide), _SPARE_BOXES // 8)
        return done & ~is_wide if self._spare >= 0 else done

    def _bounded(self, own: Ranked) -> tuple[Ranked, Floats]:
        """What the tests leave of the boxes, and how to split that. NaN means not at all."""
        problem, highest = self._problem, self.incumbents.best.value
        own = own._replace(boxes=problem.model.narrowed(own.boxes, *problem.allowed(highest)))
        own = own.at(~own.boxes.is_empty)
        if own.boxes.size:
            tested = _Round(problem, own, highest)
            for test in (self._first_order, self._mean_value, self._relaxations, self._search):
                test(tested)
                tested.highest = self.incumbents.best.value
                if not tested.prune().any():
                    break
            else:
                merit = tested.merit()
                merit[tested.is_final] = np.nan
                return Ranked(tested.boxes, tested.low), merit
        return own.at(slice(0)), own.boxes.lo[:0]

    def _first_order(self, tested: _Round) -> None:
        tested.test_values(tested.values)
        tested.test_monotonicity()

    def _mean_value(self, tested: _Round) -> None:
        centre = self._problem.model.values(points(tested.frame.centres))
        tested.heights = heights = np.where(
            self._problem.satisfies(centre), centre.hi[:, 0], np.inf
        )
        if heights[k := np.argmin(heights)] < tested.highest:
            self.incumbents.consider(tested.frame.centres[k], heights[k])
            tested.highest = self.incumbents.best.value
        tested.form = mean_value_form(tested.frame, tested.values, tested.slopes, centre)
        tested.test_linear_form()
        if not len(self._problem.lower):  # rounding or an interval parameter may outweigh the box
            reach = tested.form.range()
            tested.is_final |= (reach.hi - reach.lo < _FLAT * (centre.hi - centre.lo))[
                :, 0
            ] & is_smooth(tested.values)

    def _relaxations(self, tested: _Round) -> None:
        is_constrained = bool(len(self._problem.lower))
        is_slow = self._work > _BOXES_BEFORE_HESSIANS * max(
            1, _FEW / (tested.boxes.size * self._cost)
        )
        if not (self._has_hessians and is_slow and self._curvature.is_due()):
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

    def _search(self, tested: _Round) -> None:
        if self.incumbents.is_due(self._work):
            order = np.argsort(tested.low if len(self._problem.lower) else tested.heights)
            self.incumbents.search(self._work, tested.hopes[order], tested.multipliers[order])
        elif len(self._problem.lower) and self.incumbents.estimate < np.inf:
            self.incumbents.consider_infeasible(tested.hopes, tested.multipliers)
