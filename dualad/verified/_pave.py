"""`pave`: set inversion by bisection (Jaulin and Walter's SIVIA).

Every solution always lies in a box that is waiting, inside or on the boundary. A box is judged by
the natural form. The mean-value form and constraint propagation join in for as long as they pay.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.boundary import require_callable
from dualad._array.convert import holds_values
from dualad._core.tracebacks import entry_point
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import Interval
from dualad.verified._boxes import (
    Boxes,
    Domain,
    Floats,
    Mask,
    can_split,
    joined,
    points,
    read_box,
    split,
)
from dualad.verified._model import Flat, Model, is_defined, rows_of
from dualad.verified._relaxation import Frame, mean_value_form
from dualad.verified._results import Paving
from dualad.verified._running import MOST_BOXES, Limits, Throttle, quiet_arithmetic, rows_at_once

#: Boxes are cheap here, so a round is filled up to this many.
_FEWEST_AT_ONCE = 512
#: For so few boxes the mean-value form costs little, and it may decide the last ones.
_FEW = 64
#: A costly test must decide this share of the boxes that the natural form leaves.
_WORTHWHILE = 0.2


class _State(NamedTuple):
    waiting: Boxes
    inside: tuple[Boxes, ...]
    boundary: tuple[Boxes, ...]


class _Inversion:
    """The `Search` for a paving."""

    def __init__(self, model: Model, domain: Domain, target: Boxes, tol: Floats) -> None:
        self._model, self._domain, self._target, self._tol = model, domain, target, tol
        self.numbers, self._mean_value = model.inputs * model.outputs, Throttle()
        self._propagation = Throttle()
        none = domain.outer.at(slice(0))
        self.state = _State(domain.outer, (none,), (none,))

    @property
    def waiting(self) -> int:
        return self.state.waiting.size

    def _verdicts(self, values: Boxes | Ends, defined: Mask) -> tuple[Mask, Mask]:
        """Which boxes are all solutions, and which are undecided."""
        lower, upper = self._target
        inside = defined & np.all((lower <= values.lo) & (values.hi <= upper), axis=1)
        return inside, ~inside & np.all((values.lo <= upper) & (lower <= values.hi), axis=1)

    def _by_mean_value(self, boxes: Boxes, values: Ends) -> tuple[Mask, Mask]:
        frame, slopes = Frame.of(boxes), self._model.slopes(boxes)[1]
        centre = self._model.values(points(frame.centres))
        reach = mean_value_form(frame, values, slopes, centre).range()
        return self._verdicts(reach.meet(values), is_defined(values))

    def _judged(self, boxes: Boxes) -> tuple[Boxes, Boxes]:
        """The boxes that are all solutions, and the undecided parts of the others."""
        values = self._model.values(boxes)
        is_inside, is_open = self._verdicts(values, is_defined(values))
        inside, boxes = boxes.at(is_inside), boxes.at(is_open)
        if boxes.size and (self._mean_value.is_due() or boxes.size < _FEW):
            is_inside, is_open = self._by_mean_value(boxes, rows_of(values, is_open))
            inside, boxes = joined([inside, boxes.at(is_inside)]), boxes.at(is_open)
            self._mean_value.report(float(np.mean(~is_open)) > _WORTHWHILE)
        if boxes.size and self._propagation.is_due():
            narrowed = self._model.narrowed(boxes, *self._target)
            is_open = ~narrowed.is_empty
            shares = np.prod(np.where(boxes.rad > 0, narrowed.rad / boxes.rad, 1), axis=1)
            self._propagation.report(np.mean(shares * is_open) < 1 - 2 * _WORTHWHILE)
            boxes = narrowed.at(is_open)
            if boxes.size:
                values = self._model.values(boxes)
                is_inside, is_open = self._verdicts(values, is_defined(values))
                inside, boxes = joined([inside, boxes.at(is_inside)]), boxes.at(is_open)
        return inside, boxes

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        waiting, inside, boundary = self.state
        own, waiting = waiting.at(slice(count)), waiting.at(slice(count, None))
        solutions, rest = self._judged(own)
        inside += (solutions,)
        widths = rest.hi - rest.lo
        wide = (widths > self._tol * (1 - 1e-15)) & can_split(rest)
        goes_on = wide.any(axis=1)
        boundary += (rest.at(~goes_on),)
        room = most_boxes - waiting.size - sum(part.size for part in inside + boundary)
        wanted = min(_FEWEST_AT_ONCE, rows_at_once(self.numbers)) - waiting.size
        merit = np.where(wide, widths / np.maximum(self._tol, 1e-300), -1.0)[goes_on]
        halves, _ = split(rest.at(goes_on), merit, room, wanted, least_merit=1 - 1e-14)
        self.state = _State(joined([waiting, halves]), inside, boundary)
        return own.size, bool(0 < np.sum(goes_on) >= room)

    def results(self) -> tuple[Boxes, Boxes]:
        """What lies within rounding of an end of the domain that is no double is left undecided."""
        (outer, inner, _), (waiting, parts, boundary) = self._domain, self.state
        inside, slivers = joined(parts), []
        for side in np.flatnonzero(outer.lo != inner.lo):
            slivers.append(inside.at(inside.lo[:, side] < inner.lo[0, side]))
            slivers[-1].hi[:, side] = inner.lo[0, side]
        for side in np.flatnonzero(outer.hi != inner.hi):
            slivers.append(inside.at(inside.hi[:, side] > inner.hi[0, side]))
            slivers[-1].lo[:, side] = inner.hi[0, side]
        if slivers:
            inside = inside.meet(inner)
            inside = inside.at(~inside.is_empty)
        return inside, joined([*boundary, *slivers, waiting])


def _read_target(target: Any, shape: tuple[int, ...]) -> Boxes:
    if not holds_values(target):
        raise TypeError(f"target must be an Interval, such as Interval(0, 1), not {target!r:.60}")
    target = Interval(target)
    if np.any(target.is_empty):
        raise ValueError("the target is empty")
    try:
        return Boxes(
            *(np.broadcast_to(end, shape or (1,)).ravel() for end in (target.lo, target.hi))
        )
    except ValueError:
        raise ValueError(
            f"a target of shape {target.shape} does not fit the function's result, of shape {shape}"
        ) from None


@entry_point
def pave(
    f: Callable[[Any], Any],
    box: Any,
    target: Any,
    tol: Any,
    *,
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Paving:
    """The points of `box` where `f` lies in `target`: `.inside`, `.boundary`, `.success`.

    Each point of `.inside` is a solution, and each solution lies in `.inside` or `.boundary`. If a
    limit stopped the search, `.message` says which.

    Args:
        f: A function of one point that returns a number or an array.
        box: Where to search: a list of `(lo, hi)` pairs, or an `Interval` with at most one axis.
        target: An `Interval` with the values that count as a solution.
        tol: On `.success`, undecided boxes were split down to this width. It may have a number for
            each side.
        device, timeout, max_boxes, progress: As for `minimize`.

    >>> disc = verified.pave(lambda x: x @ x, [(-2, 2)] * 2, Interval(0, 1), 0.01)
    >>> print(round(disc.inside.width.prod(axis=1).sum(), 1))
    3.1
    """
    require_callable(f, "pave")
    limits, domain = Limits(tol, timeout, max_boxes, progress), read_box(box)
    model, widths = (
        Model([Flat(f, domain.is_scalar)], domain.outer, device, limits),
        np.array(tol, float),
    )
    if widths.shape not in ((), (model.inputs,)):
        raise ValueError(
            f"tol must be a number or {model.inputs} numbers, not of shape {widths.shape}"
        )
    if not model.outputs:
        raise ValueError("pave needs a function that returns at least one number")
    inversion = _Inversion(model, domain, _read_target(target, model.shapes[0]), widths)
    stopped = limits.run(inversion)
    with quiet_arithmetic():
        inside, boundary = inversion.results()
    message = stopped or "the undecided boxes are split down to the tolerance"
    if not boundary.size:
        message = "every point is decided" if inside.size else "there is no solution in the box"
    found = inside.interval(), boundary.interval()
    return Paving(*found, stopped is None, message, limits.count, domain.outer.interval()[0])
