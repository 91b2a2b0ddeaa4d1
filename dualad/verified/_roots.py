"""`roots`: exclusion, and Hansen and Sengupta's proof that a box holds exactly one root.

The proof is tried on a box a little wider than the one in hand, so that a root on a face is inside
it. Its neighbour then finds the same root, and `_distinct` keeps one of the two.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.boundary import require_callable
from dualad._core.tracebacks import entry_point
from dualad.verified._balls import total
from dualad.verified._boxes import (
    Boxes,
    Floats,
    can_split,
    joined,
    merit_of,
    points,
    read_box,
    split,
)
from dualad.verified._model import Flat, Model, is_smooth, rows_of
from dualad.verified._newton import Proofs, inflated, newton, refine
from dualad.verified._relaxation import Frame, mean_value_form
from dualad.verified._results import Roots
from dualad.verified._running import (
    FEWEST_AT_ONCE,
    MOST_BOXES,
    Limits,
    matrix_numbers,
    quiet_arithmetic,
    rows_at_once,
)

#: The margins of a proof, beside the size of the box and beside that of the numbers
_WIDER, _MARGIN = 0.05, 1e-13
#: A side is not split below this share of the distance over which its root is blurred.
_BLUR_SHARE = 0.25
#: After a timeout, the roots that are proved are narrowed for this many seconds more.
_GRACE = 0.25
_PAIRS_AT_ONCE = 1 << 20


class _Outcome(NamedTuple):
    #: What is left of each box; it is empty if the box has no root that is not proved
    boxes: Boxes
    proofs: Proofs
    merit: Floats
    #: The radii below which splitting tells nothing more
    floors: Floats


class _State(NamedTuple):
    waiting: Boxes
    #: The undecided boxes that are too small to split
    small: Boxes
    proofs: Proofs


class _Hunt:
    """The `Search` for all roots."""

    def __init__(self, model: Model, domain: Boxes, tol: float) -> None:
        self._model, self._domain, self._tol = model, domain, tol
        self.numbers, none = matrix_numbers(model.inputs), domain.at(slice(0))
        self.state = _State(domain, none, Proofs(none, none))
        self.is_defined = bool(not model.values(points(domain.mid)).empty.any())

    @property
    def waiting(self) -> int:
        return self.state.waiting.size

    def _scale(self, boxes: Boxes) -> Floats:
        return np.maximum(abs(boxes.mid), np.clip(2 * self._domain.rad, 1e-200, 1))

    def _examined(self, boxes: Boxes) -> _Outcome:
        wider = boxes.widened(_WIDER * boxes.rad + _MARGIN * self._scale(boxes))
        frame, (values, slopes) = Frame.of(wider), self._model.slopes(wider)
        centre, smooth = self._model.values(points(frame.centres)), is_smooth(values)
        self.is_defined |= bool(np.any(~centre.empty.any(axis=1)))
        reach = mean_value_form(frame, values, slopes, centre).range()
        possible = np.all(values.holds(0) & (reach.lo <= 0) & (reach.hi >= 0), axis=1)
        rows = np.flatnonzero(possible & smooth)
        own = frame.centres[rows], rows_of(centre, rows), rows_of(slopes, rows), smooth[rows]
        image, blur = newton(wider.at(rows), *own), np.zeros(boxes.lo.shape)
        boxes = Boxes(np.where(possible[:, None], boxes.lo, np.nan), boxes.hi.copy())
        boxes.lo[rows], boxes.hi[rows] = boxes.at(rows).meet(image.boxes)
        boxes.lo[rows[image.proved]], blur[rows] = np.nan, image.blur
        # A root that is blurred beyond the margin needs a region that is larger than its box.
        blurred = np.flatnonzero(np.any(blur > _WIDER * wider.rad / 2, axis=1) & ~boxes.is_empty)
        proofs, proved = inflated(self._model, boxes.at(blurred))
        boxes.lo[blurred[proved]] = np.nan
        proofs = proofs.plus(Proofs(wider.at(rows), image.boxes).at(image.proved))
        sizes = np.maximum(abs(slopes.lo), abs(slopes.hi)) * boxes.rad[:, None, :]
        changes = total(sizes)
        smear = np.sum(sizes / np.maximum(changes, 1e-300)[:, :, None], axis=1)
        is_flat = np.all(changes < _BLUR_SHARE * (centre.hi - centre.lo) / 8, axis=1)
        blur[smooth & is_flat] = np.inf
        merit = merit_of(boxes, self._domain, smear, smooth)
        return _Outcome(boxes, proofs, merit, _BLUR_SHARE * blur)

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        waiting, small, proofs = self.state
        own, waiting = waiting.at(slice(count)), waiting.at(slice(count, None))
        count, zeros = own.size, np.zeros(self._model.outputs)
        narrowed = self._model.narrowed(own, zeros, zeros)
        if narrowed.is_empty.all():
            self.state = _State(waiting, small, proofs)
            return count, False
        own, narrowed = own.at(~narrowed.is_empty), narrowed.at(~narrowed.is_empty)
        boxes, new, merit, floors = self._examined(narrowed)
        alive = ~boxes.is_empty
        boxes, merit, before = boxes.at(alive), merit[alive], own.at(alive)
        floors = np.maximum(floors[alive], self._tol * self._scale(boxes) / 2)
        wide = (boxes.rad > floors) & can_split(boxes)
        done = ~wide.any(axis=1) & np.all(boxes.rad >= before.rad / 2, axis=1)
        done |= np.all(2 * before.rad <= 1e-3 * self._tol * self._scale(before), axis=1)
        small, proofs = joined([small, boxes.at(done)]), proofs.plus(new)
        again = boxes.at(~done & ~wide.any(axis=1))  # it has just become small: one more try
        rest = ~done & wide.any(axis=1)
        room = most_boxes - waiting.size - small.size - proofs.cores.size - again.size
        wanted = min(FEWEST_AT_ONCE, rows_at_once(self.numbers)) - waiting.size
        halves, _ = split(boxes.at(rest), (merit * wide)[rest], room, wanted)
        self.state = _State(joined([waiting, again, halves]), small, proofs)
        return count, bool(0 < np.sum(rest) >= room)

    def refine(self) -> None:
        cores, step = self.state.proofs.cores, rows_at_once(self.numbers)
        for start in range(0, cores.size, step):
            refine(self._model, cores.at(slice(start, start + step)))

    def results(self) -> tuple[Boxes, Boxes]:
        """The cores of the distinct roots, and the boxes that are undecided."""
        waiting, small, proofs = self.state
        proofs = proofs.at(~proofs.cores.meet(self._domain).is_empty)
        unique, doubtful = _distinct(proofs)
        unknown = joined([waiting, small])
        unknown = joined([unknown.at(~_is_covered(unknown, proofs.regions)), doubtful])
        return unique.at(np.lexsort(unique.lo.T[::-1])), unknown


def _groups(boxes: Boxes) -> Any:
    """A label for each box, which differs only between boxes that do not meet."""
    labels = np.zeros(boxes.size, np.intp)
    for lo, hi in zip(boxes.lo.T, boxes.hi.T, strict=True):
        ranks = np.unique([lo, hi], return_inverse=True)[1].reshape(2, -1) + labels * 2 * len(lo)
        order = np.argsort(ranks[0])
        starts = ranks[0, order][1:] > np.maximum.accumulate(ranks[1, order])[:-1]
        labels[order] = np.concatenate([[0], np.cumsum(starts)])
    return labels


def _distinct(proofs: Proofs) -> tuple[Boxes, Boxes]:
    """One core for each root, and the cores that can be told neither the same nor apart."""
    unique, doubtful = [proofs.cores.at(slice(0))], [proofs.cores.at(slice(0))]
    while proofs.cores.size:
        _, first, label = np.unique(_groups(proofs.cores), return_index=True, return_inverse=True)
        leader = proofs.at(first[label])
        same = proofs.cores.inside(leader.regions) | leader.cores.inside(proofs.regions)
        meets = ~proofs.cores.meet(leader.cores).is_empty
        unique.append(proofs.cores.at(first))
        doubtful.append(proofs.cores.at(meets & ~same))
        proofs = proofs.at(~meets & ~same)
    return joined(unique), joined(doubtful)


def _is_covered(boxes: Boxes, regions: Boxes) -> Any:
    covered = np.zeros(boxes.size, bool)
    if boxes.size * regions.size <= 64 * _PAIRS_AT_ONCE:  # it only tidies up
        step = max(_PAIRS_AT_ONCE // max(regions.size, 1), 1)
        for rows in (slice(i, i + step) for i in range(0, boxes.size, step)):
            own = Boxes(boxes.lo[rows, None], boxes.hi[rows, None])
            covered[rows] = own.inside(regions).any(axis=1)
    return covered


@entry_point
def roots(
    f: Callable[[Any], Any],
    box: Any,
    tol: float = 1e-9,
    *,
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Roots:
    """All roots of the square system `f` in `box`: `.unique`, `.unknown`, `.success`, `.message`.

    Each box of `.unique` is proved to hold exactly one root, and no root is there twice. No root
    lies outside those and `.unknown`. If `f` has `Interval` parameters, all this holds for each of
    their values.

    Args:
        f: A function of one point, with as many results as unknowns.
        box: Where to search: a list of `(lo, hi)` pairs, or an `Interval` with at most one axis.
        tol: Undecided boxes are split down to about this width.
        device, timeout, max_boxes, progress: As for `minimize`.

    >>> print(verified.roots(lambda x: [x[0] ** 2 - 2], [(-3, 3)]).unique.mid.round(6).ravel())
    [-1.414214  1.414214]
    """
    require_callable(f, "roots")
    limits, domain = Limits(float(tol), timeout, max_boxes, progress), read_box(box)
    model = Model([Flat(f, domain.is_scalar)], domain.outer, device, limits)
    if len(model.shapes[0]) > 1 or model.outputs != model.inputs:
        raise ValueError(
            f"roots needs a square system, but {model.inputs} unknowns gave a result of shape "
            f"{model.shapes[0]}"
        )
    with quiet_arithmetic():
        hunt = _Hunt(model, domain.outer, tol)
        stopped = limits.run(hunt)
        with limits.until(_GRACE):
            hunt.refine()
        unique, unknown = hunt.results()
    if stopped is None and unknown.size:
        stopped = "some boxes are undecided: they may hold a multiple root, a pole or a jump"
    nowhere = "there is no root; the function was defined at no point that was tried"
    message = stopped or ("every root is isolated" if hunt.is_defined else nowhere)
    found = unique.interval(), unknown.interval()
    return Roots(*found, stopped is None, message, limits.count, domain.outer.interval()[0])
