"""The tests by which one round of branch and bound narrows, bounds and drops its boxes.

No test loses a global minimiser. Derivatives are taken on a box that is a little wider, and used
only where the function is proved continuous there. So it is continuous around every point of the
box. A point is then no minimiser if a small move along an axis lowers the objective, stays in the
domain, and can break no constraint.
"""

from __future__ import annotations

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad.verified._balls import total
from dualad.verified._boxes import Boxes, Floats, Mask, can_split, merit_of, points
from dualad.verified._constraints import Problem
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

#: A box is not split if the objective's range on it is less than this times that at its centre.
_FLAT = 1.05
#: Multipliers are alike if they differ by less than this share.
_ALIKE = 0.3


class Round:
    """The boxes of one round as they go through its tests, with what is known about each.

    Every array that it holds has a row for each box. A lower bound of NaN marks a box to drop.
    """

    def __init__(self, problem: Problem, boxes: Boxes, low: Floats, highest: float) -> None:
        self._problem, self.highest = problem, highest
        self.boxes, self.low = boxes, low
        #: The boxes on which the derivatives are taken. The tests narrow `boxes`, but not these.
        self.wider = boxes.widened(1e-16 * boxes.rad).meet(problem.domain.outer)
        self.values, self.slopes = problem.model.slopes(self.wider)
        self.frame = Frame.of(self.wider)
        #: Whether splitting can tell nothing more
        self.is_final = ~can_split(boxes).any(axis=1)
        self.multipliers = np.zeros((boxes.size, len(problem.lower)))
        #: The most promising point of each box
        self.hopes = self.frame.centres.copy()
        #: The objective at the centres that are feasible, and infinity at the others
        self.heights = np.full(boxes.size, np.inf)
        self.form = Linear(np.zeros(self.slopes.lo.shape), self.values.lo, self.values.hi)

    def prune(self) -> Mask:
        """Drop the boxes that hold no minimiser. Gives which were kept."""
        kept = (self.low <= self.highest) & ~self.boxes.is_empty
        if len(rows := np.flatnonzero(kept)) < len(kept):
            for name, known in vars(self).items():
                if isinstance(known, np.ndarray):
                    setattr(self, name, known.take(rows, 0))
                elif isinstance(known, (Boxes, Ends, Frame, Linear)):
                    setattr(self, name, type(known)(*[part.take(rows, 0) for part in known]))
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
        if self._problem.has_constraints:
            above_lower = (self._problem.lower <= values.lo[:, 1:])[:, :, None]
            below_upper = (values.hi[:, 1:] <= self._problem.upper)[:, :, None]
            up, down = slopes.lo[:, 1:] >= 0, slopes.hi[:, 1:] <= 0
            rises &= np.all((above_lower | down) & (below_upper | up), axis=1)
            falls &= np.all((above_lower | up) & (below_upper | down), axis=1)
        faces = Boxes(np.where(falls, inner.hi, outer.lo), np.where(rises, inner.lo, outer.hi))
        self.boxes = self.boxes.meet(faces)

    def add_centres(self) -> None:
        """Evaluate the centres, for `heights` and for the mean-value form."""
        problem = self._problem
        centre = problem.model.values(points(self.frame.centres))
        self.heights = np.where(problem.satisfies(centre), centre.hi[:, 0], np.inf)
        self.form = mean_value_form(self.frame, self.values, self.slopes, centre)
        if not problem.has_constraints:  # rounding or an interval parameter may outweigh the box
            reach = self.form.range()
            is_flat = reach.hi - reach.lo < _FLAT * (centre.hi - centre.lo)
            self.is_final |= is_flat[:, 0] & is_smooth(self.values)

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
        centre, gradient = model.slopes(points(self.frame.centres))
        quadratic = Quadratic.of(self.frame, centre, gradient, hessians)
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
        if self._problem.has_constraints:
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
        """How much of the relaxation's error is due to each side, or NaN for a final box."""
        errors = (self.slopes.hi - self.slopes.lo) * self.boxes.rad[:, None, :]
        smear = errors[:, 0]
        if self._problem.has_constraints:
            lo, hi = self.values.lo[:, 1:], self.values.hi[:, 1:]
            is_open = (lo < self._problem.lower) | (self._problem.upper < hi)
            own = np.where(is_open[:, :, None], errors[:, 1:], 0.0)
            smear = smear + np.einsum("kc,kcn->kn", abs(self.multipliers), own)
            shares = np.mean(own / (total(own)[:, :, None] + 1e-300), axis=1)
            smear = smear / (total(smear)[:, None] + 1e-300) + 0.3 * shares
        merit = merit_of(self.boxes, self._problem.domain.outer, smear, is_smooth(self.values))
        return np.where(self.is_final[:, None], np.nan, merit)
