"""`minimize` and `enclose`: branch and bound over arrays of boxes.

Every global minimiser always lies in a box that is waiting or settled. Derivatives are taken on a
box that is one double wider, and used only if the function is proved continuous there. So it is
continuous around every point of the box, and a slope that is not zero rules that point out, unless
it lies on the domain's boundary.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.boundary import require_callable
from dualad._domains.interval.interval import Interval
from dualad.errors import warn
from dualad.verified._boxes import Boxes, Floats, can_split, joined, merit_of, read_box, split
from dualad.verified._descent import Incumbent, trials
from dualad.verified._kernels import Flat, Model, is_smooth, model_of
from dualad.verified._newton import newton
from dualad.verified._results import Minimum
from dualad.verified._running import FEWEST_AT_ONCE, MOST_BOXES, Limits

#: Newton's method is tried on boxes whose sides are at most this share of the domain's.
_NEWTON_SHARE = 0.07
#: The local search goes on for this many rounds after its last gain.
_PATIENCE = 3


class _Ranked(NamedTuple):
    boxes: Boxes
    #: A lower bound of the function on each
    low: Floats

    def at(self, rows: Any) -> _Ranked:
        return _Ranked(self.boxes.at(rows), self.low[rows])


def _joined(*parts: _Ranked) -> _Ranked:
    return _Ranked(joined([p.boxes for p in parts]), np.concatenate([p.low for p in parts]))


class _State(NamedTuple):
    waiting: _Ranked
    #: The boxes whose bound is within the tolerance, or that cannot be split
    settled: _Ranked
    best: Incumbent


class _BranchAndBound:
    """The `Search` for a minimum."""

    def __init__(self, model: Model, domain: Boxes, tol: float, device: Any) -> None:
        self._model, self._domain, self._tol, self._device = model, domain, tol, device
        self._generator, self._patience = np.random.default_rng(0), _PATIENCE
        # After a round in which Newton's method did little, it rests for ever more rounds.
        self._rest = self._next_rest = 0
        whole, centre = _Ranked(domain, np.array([-np.inf])), domain.mid[0]
        self.state = _State(whole, whole.at(slice(0)), Incumbent(math.inf, centre, centre * np.nan))

    @property
    def waiting(self) -> int:
        return self.state.waiting.boxes.size

    def is_close(self, low: Any, high: float) -> Any:
        least = np.where(low > 0, low, max(-high, 0))  # of the minimum's size
        return high - low <= self._tol * np.maximum(1, least) * (1 - 1e-15)

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        waiting, settled, best = self.state
        order = np.argpartition(waiting.low, min(count, self.waiting) - 1)
        own, waiting = waiting.at(order[:count]), waiting.at(order[count:])
        count = own.boxes.size
        own, merit, better = self._bound(own, best)
        own, merit = self._contract(own, merit, better)
        if better.value < best.value:
            waiting, settled = (x.at(x.low <= better.value) for x in (waiting, settled))
        done = self.is_close(own.low, better.value) | np.isnan(merit[:, 0])
        settled, own = _joined(settled, own.at(done)), own.at(~done)
        room = most_boxes - waiting.boxes.size - settled.boxes.size
        halves, parents = split(own.boxes, merit[~done], room, FEWEST_AT_ONCE - waiting.boxes.size)
        self.state = _State(_joined(waiting, _Ranked(halves, own.low[parents])), settled, better)
        return count, 0 < own.boxes.size >= room

    def _bound(self, own: _Ranked, best: Incumbent) -> tuple[_Ranked, Floats, Incumbent]:
        """The boxes that pass the tests of first order, how to split them, and a better point."""
        domain, boxes, count = self._domain, own.boxes, own.boxes.size
        tried = trials(best, domain, self._generator) if self._patience else domain.lo[:0]
        wider = joined([boxes.widened().meet(domain), Boxes(tried, tried)])
        centres = np.concatenate([boxes.mid, tried])
        allowed = np.full(wider.size, -np.inf), np.full(wider.size, best.value)
        values, slopes, mean_value, centre, left = self._model.bounds(wider, centres, allowed)
        heights = np.where(is_smooth(centre), centre.hi, np.inf)
        k, self._patience = int(np.argmin(heights)), max(self._patience - 1, 0)
        if heights[k] < best.value or (len(tried) and heights[count] == best.value):
            k = k if heights[k] < best.value else count
            if not self.is_close(heights[k], best.value):
                self._patience = _PATIENCE
            slope = (slopes.lo[k] + slopes.hi[k]) / 2 if k >= count else centres[k] * np.nan
            best = Incumbent(float(heights[k]), centres[k], slope)
        smooth, down, up = is_smooth(values)[:count], slopes.lo[:count], slopes.hi[:count]
        low = np.fmax(values.lo[:count], np.where(smooth, mean_value.lo[:count], -np.inf))
        low = np.maximum(low, own.low)
        rises, falls = smooth[:, None] & (down > 0), smooth[:, None] & (up < 0)
        faces = Boxes(np.where(falls, domain.hi, domain.lo), np.where(rises, domain.lo, domain.hi))
        boxes = boxes.meet(faces).meet(Boxes(left.lo[:count], left.hi[:count]))
        kept = (low <= best.value) & ~values.empty[:count] & ~boxes.is_empty
        boxes, steepness = boxes.at(kept), up[kept] - down[kept]
        merit = merit_of(boxes, domain, steepness * boxes.rad, smooth[kept])
        merit[~can_split(own.boxes).any(axis=1)[kept]] = np.nan  # nothing more can be learnt of it
        return _Ranked(boxes, low[kept]), merit, best

    def _contract(self, own: _Ranked, merit: Floats, best: Incumbent) -> tuple[_Ranked, Floats]:
        """An inner minimiser is a root of the gradient, and curves down along no axis."""
        domain, boxes, self._rest = self._domain, own.boxes, max(self._rest - 1, -1)
        inner = (domain.lo < boxes.lo) & (boxes.hi < domain.hi)
        small = np.all(inner & (boxes.rad <= _NEWTON_SHARE * domain.rad), axis=1)
        rows = np.flatnonzero(small & ~self.is_close(own.low, best.value))
        if self._rest >= 0 or not len(rows):
            return own, merit
        old = boxes.at(rows)
        wider, centres = old.widened(), old.mid
        values, slopes, curvature, centre = self._model.curvature(wider, centres)
        smooth = is_smooth(values) & is_smooth(slopes)
        new = newton(wider, centres, centre, curvature, smooth, self._device)[0].meet(old)
        gone = new.is_empty | (smooth & np.any(np.diagonal(curvature.hi, 0, 1, 2) < 0, axis=1))
        shrunk = np.where(old.rad > 0, new.rad / old.rad, 0.0)
        helped = np.mean(gone | (np.max(shrunk, axis=1) < 0.5)) > 0.1 or len(rows) < 64
        self._rest = self._next_rest = 0 if helped else min(self._next_rest + 1, 4)
        boxes.lo[rows], boxes.hi[rows], merit[rows] = new.lo, new.hi, merit[rows] * shrunk
        kept = np.delete(np.arange(boxes.size), rows[gone])
        return own.at(kept), merit[kept]


def _search(function: Flat, domain: Boxes, tol: float, device: Any, limits: Limits) -> Minimum:
    model = model_of(function, domain, device)
    if model.shape:
        raise ValueError(
            f"minimize needs a function that returns a scalar, not shape {model.shape}"
        )
    search = _BranchAndBound(model, domain, tol, device)
    stopped = limits.run(search)
    waiting, settled, best = search.state
    left = _joined(waiting, settled)
    if not left.boxes.size:
        raise ValueError("the function is defined nowhere in the box")
    low = float(np.min(left.low))
    with np.errstate(all="ignore"):
        success = bool(search.is_close(low, best.value))
    stuck = "no box can be split further: there may be a jump or a pole, or tol is too small"
    message = "the minimum is enclosed to the tolerance" if success else stopped or stuck
    x = best.x if best.value < math.inf else best.x * np.nan
    fun = Interval(low, best.value)
    return Minimum(
        fun, left.boxes.interval(), x, success, message, limits.count, domain.interval()[0]
    )


def minimize(
    f: Callable[[Any], Any],
    box: Any,
    tol: float = 1e-9,
    *,
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Minimum:
    """The global minimum of `f` over `box`, proved: `.fun`, `.boxes`, `.x`, `.success`, `.message`.

    On success `.fun` is no wider than `tol * max(1, abs(minimum))`. Whatever stops the search,
    `.fun` holds the minimum and `.boxes` cover every global minimiser.

    >>> 0.0 in verified.minimize(lambda x: (x[0] - 1) ** 2, [(-3, 3)]).fun
    True
    """
    require_callable(f, "minimize")
    limits, (domain, of_scalar) = Limits(tol, timeout, max_boxes, progress), read_box(box)
    return _search(Flat(f, of_scalar), domain, tol, device, limits)


def enclose(
    f: Callable[[Any], Any],
    box: Any,
    tol: float = 1e-6,
    *,
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Any:
    """An `Interval` around the range of `f` over `box`, with the shape of `f`'s result.

    Each end is within `tol * max(1, abs(end))` of the true one; if not, a warning says why.

    >>> print(format(verified.enclose(lambda x: x[0] * (1 - x[0]), [(0.25, 1.45)]), ".2g"))
    [-0.66, 0.26]
    """
    require_callable(f, "enclose")
    limits, (domain, of_scalar) = Limits(tol, timeout, max_boxes, progress), read_box(box)
    shape = model_of(Flat(f, of_scalar), domain, device).shape
    ends, reasons = np.full((2, math.prod(shape)), -np.inf), []
    for i, negated in np.ndindex(ends.shape[::-1]):
        found = _search(Flat(f, of_scalar, i, bool(negated)), domain, tol, device, limits)
        ends[negated, i] = found.fun.lo
        reasons += [] if found.success else [found.message]
    if reasons:
        warn(f"enclose holds the range, but not to the tolerance: {reasons[0]}")
    return Interval(ends[0].reshape(shape), -ends[1].reshape(shape))
