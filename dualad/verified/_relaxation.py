"""Linear and quadratic relaxations of a function on each box, and the bounds that follow.

All are written in the coordinates of a `Frame`, in which a box lies within `abs(d) <= 1`. At a
feasible point the objective is at least the Lagrangian, for any multipliers of the right signs. So
multipliers, factors and solutions are chosen in plain floats, and only the bound that they give is
computed rigorously (Neumaier and Shcherbina). A bound that is NaN says nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad.verified._balls import Ball, above, below, times, total, total_above
from dualad.verified._boxes import Boxes, Floats, Mask
from dualad.verified._programs import solve_program

#: A band is thin below this share of its box, and then gets this much of the Hessian's size.
_THIN, _STIFFNESS = 0.2, 0.3


class Frame(NamedTuple):
    """Each point of a box is `centres + radii * d`, for some `d` with `abs(d) <= 1`."""

    centres: Floats
    radii: Floats

    @staticmethod
    def of(boxes: Boxes) -> Frame:
        centres = boxes.mid
        farthest = np.maximum(boxes.hi - centres, centres - boxes.lo)
        return Frame(centres, np.where(farthest > 0, above(farthest), 0.0))

    def at(self, rows: Any) -> Frame:
        return Frame(self.centres[rows], self.radii[rows])

    def part(self, boxes: Boxes, kept: Boxes) -> Boxes:
        """The part of each box where `d` lies in `kept`."""
        lo, hi = (Ball(d) * self.radii + self.centres for d in kept)
        return Boxes(np.fmax(boxes.lo, lo.lo), np.fmin(boxes.hi, hi.hi))


class Linear(NamedTuple):
    """Where result i is defined, it is `slopes[i] @ d` plus a number from `low[i]` to `high[i]`."""

    slopes: Floats
    low: Floats
    high: Floats

    def at(self, rows: Any) -> Linear:
        return Linear(*(part[rows] for part in self))

    def unless(self, usable: Mask, other: Linear) -> Linear:
        """`other` for the results where that is `usable`."""
        slopes = np.where(usable[..., None], other.slopes, self.slopes)
        ends = zip(other[1:], self[1:], strict=True)
        return Linear(slopes, *(np.where(usable, new, old) for new, old in ends))

    def range(self) -> Boxes:
        reach = total_above(abs(self.slopes))
        return Boxes(below(self.low - reach), above(self.high + reach))

    def bands(self, lower: Floats, upper: Floats) -> Boxes:
        """Where `slopes @ d` lies, if the results lie between `lower` and `upper`."""
        return Boxes(below(lower - self.high), above(upper - self.low))


class Quadratic(NamedTuple):
    """Each result is `values + slopes @ d + d @ H @ d / 2`, for some H in `hessians`."""

    values: Ball
    slopes: Ball
    hessians: Ball

    @staticmethod
    def of(frame: Frame, values: Ends, slopes: Ends, hessians: Ends) -> Quadratic:
        """From the values and slopes at the centres, and the Hessians on the whole boxes."""
        radii = frame.radii[:, None, :]
        scaled = Ball.around(hessians) * radii[..., None] * radii[..., None, :]
        return Quadratic(Ball.around(values), Ball.around(slopes) * radii, scaled)

    def at(self, rows: Any) -> Quadratic:
        return Quadratic(*(part[rows] for part in self))

    def linear(self) -> Linear:
        least, greatest = _half_form_range(self.hessians)
        values = self.values + Ball(np.zeros(()), total_above(self.slopes.radius))
        return Linear(self.slopes.mid, (values + least).lo, (values + greatest).hi)

    def lagrangian(self, multipliers: Floats, lower: Floats, upper: Floats) -> Quadratic:
        """One result that is at most the first, where the others lie between their bounds."""
        count, k, _ = self.slopes.mid.shape
        if k == 1:
            return self.at(np.s_[:, 0])
        multipliers, held = _held(multipliers, lower, upper)
        weights = np.hstack([np.ones((count, 1)), multipliers])
        counts = (weights != 0)[:, :, None]  # a result without weight may be unbounded

        def weighted(x: Ball) -> Ball:
            parts = (np.where(counts, part.reshape(count, k, -1), 0) for part in (x.mid, x.radius))
            product, shape = weights[:, None] @ Ball(*parts), (count, *x.mid.shape[2:])
            return Ball(product.mid.reshape(shape), product.radius.reshape(shape))

        values, slopes, hessians = map(weighted, self)
        return Quadratic(values - held, slopes, hessians)

    def augmented(self, rows: Floats, bands: Boxes) -> Quadratic:
        """Its one result plus terms that are at most 0 where `rows @ d` lies in the `bands`.

        A thin band, as an equality has, then gives curvature across itself at little cost.
        """
        band, lengths = Ball.around(bands), np.sqrt(total(rows**2))
        is_thin = band.radius < _THIN * lengths
        if not is_thin.any():
            return self
        size = np.max(abs(self.hessians.mid), axis=(1, 2))[:, None]
        factors = np.sqrt(size * np.minimum(lengths / band.radius, 1e4) * _STIFFNESS) / lengths
        factors = np.where(is_thin, factors, 0.0)
        middle, half = (Ball(np.where(is_thin, x, 0.0)) * factors for x in (band.mid, band.radius))
        scaled, across = (
            Ball(x) * f
            for x, f in ((rows, factors[:, :, None]), (rows.swapaxes(1, 2), factors[:, None]))
        )
        constant = (middle * middle - half * half).sum() * np.array(0.5)
        return Quadratic(
            self.values + constant,
            self.slopes - times(across, middle),
            self.hessians + across @ scaled,
        )


def mean_value_form(frame: Frame, values: Ends, slopes: Ends, centre: Ends) -> Linear:
    """From values and slopes on the boxes. A result that may not be continuous has no slope."""
    scaled = Ball.around(slopes) * frame.radii[:, None, :]
    spread = total_above(scaled.radius)
    form = Linear(scaled.mid, below(centre.lo - spread), above(centre.hi + spread))
    plain = Linear(np.zeros(()), values.lo, values.hi)
    return plain.unless(~values.discontinuous & np.isfinite(form.high - form.low), form)


def _half_form_range(matrices: Ball) -> tuple[Floats, Floats]:
    """Bounds on `d @ matrix @ d / 2`, since `2 * abs(d[i] * d[j]) <= d[i]**2 + d[j]**2`."""
    i = np.arange(matrices.mid.shape[-1])
    sizes = matrices.size
    sizes[..., i, i] = 0
    others = (Ball(total_above(sizes)) + total_above(sizes.swapaxes(-1, -2))) * np.array(0.5)
    diagonal = matrices[..., i, i]
    least, greatest = np.maximum((others - diagonal).hi, 0), np.maximum((diagonal + others).hi, 0)
    return -above(total_above(least) / 2), above(total_above(greatest) / 2)


def cut(rows: Floats, upper: Floats) -> Boxes:
    """The part of `abs(d) <= 1` that each of the inequalities `rows @ d <= upper` leaves."""
    slack = above(upper + total_above(abs(rows)))
    # The quotient is raised by more than it, or the difference with 1, can have been rounded.
    reach = slack[..., None] / abs(rows) * (1 + 1e-15) + (1e-15 - 1)
    hi = np.fmin.reduce(np.where(rows > 0, reach, 1.0), axis=1, initial=1.0)
    lo = -np.fmin.reduce(np.where(rows < 0, reach, 1.0), axis=1, initial=1.0)
    return Boxes(lo, hi)


class Bound(NamedTuple):
    #: A lower bound on the objective at the feasible points of each box
    low: Floats
    #: The `d` at which a feasible point's value can be as low as the incumbent's
    kept: Boxes


def _linear_bound(constant: Ball, slopes: Ball, highest: Floats) -> Bound:
    """For an objective that is at least `constant + slopes @ d`."""
    constant = constant - total_above(slopes.radius)
    low = (constant - total_above(abs(slopes.mid))).lo
    return Bound(low, cut(slopes.mid[:, None], (highest - constant).hi[:, None]))


def _held(multipliers: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Ball]:
    """The multipliers that have a finite bound on their side, and their products with those."""
    bounds = np.where(multipliers > 0, upper, lower)
    usable = np.isfinite(bounds) & np.isfinite(multipliers)
    multipliers = np.where(usable, multipliers, 0.0)
    return multipliers, (Ball(multipliers) * np.where(usable, bounds, 0.0)).sum()


def linear_program_bound(
    form: Linear, bands: Boxes, highest: Floats
) -> tuple[Bound, Floats, Floats]:
    """For the first result, with the others in their `bands`. Also the multipliers and best `d`."""
    gradient, rows = form.slopes[:, 0], form.slopes[:, 1:]
    lower, upper = bands.lo[:, 1:], bands.hi[:, 1:]
    d, multipliers = solve_program(None, gradient, rows, lower, upper)
    multipliers, held = _held(multipliers, lower, upper)
    slopes = times(rows.swapaxes(1, 2), multipliers) + gradient
    return _linear_bound(form.low[:, 0] - held, slopes, highest), multipliers, d


def quadratic_bound(form: Quadratic, highest: Floats) -> Bound:
    """For an objective that is at least the one result of `form`.

    Its Hessian is `R.T @ R` plus a rest, whose form is bounded by a constant. For any `y`,
    `|R @ d|**2 / 2 == |R @ d - y|**2 / 2 + y @ R @ d - |y|**2 / 2`. Leaving out the first term
    gives a linear bound, and that term alone confines `d` to an ellipsoid.
    """
    constant, gradient, hessian = form
    count, n = gradient.mid.shape
    least = hessian.mid - total(hessian.radius)[:, :, None] * np.eye(n)
    least = np.where(np.isfinite(total(total(least)))[:, None, None], least, 0.0)
    eigenvalues, vectors = np.linalg.eigh(least)
    floor = 1e-14 * (abs(eigenvalues[:, -1:]) + total(abs(gradient.mid))[:, None]) + 1e-300
    roots = np.sqrt(np.maximum(eigenvalues, floor))[:, None, :]
    transposed, inverse = vectors * roots, vectors / roots
    factor = transposed.swapaxes(1, 2)
    convex = Ball(transposed) @ factor
    y = -(gradient.mid[:, None] @ inverse)[:, 0]
    outside = np.flatnonzero(np.max(abs(inverse @ y[:, :, None]), axis=(1, 2)) > 1)
    if len(outside):
        none = np.zeros((len(outside), 0))
        own = convex.mid[outside], gradient.mid[outside], np.zeros((len(outside), 0, n))
        y[outside] = (factor[outside] @ solve_program(*own, none, none, 5).d[:, :, None])[:, :, 0]
    constant = (
        constant + _half_form_range(hessian - convex)[0] - (Ball(y) * y).sum() * np.array(0.5)
    )
    low, kept = _linear_bound(constant, gradient + times(transposed, y), highest)
    distance = above(np.sqrt(2 * above(highest - low)))
    lengths = above(np.sqrt((Ball(inverse) * inverse).sum().hi))
    error = total_above((np.eye(n) - Ball(inverse) @ factor).size)
    radius = (Ball(lengths) * distance[:, None] + error).hi
    ellipsoid = times(inverse, y) + Ball(np.zeros((count, n)), radius)
    return Bound(low, Boxes(np.fmax(kept.lo, ellipsoid.lo), np.fmin(kept.hi, ellipsoid.hi)))
