"""`roots`: exclusion, and Hansen and Sengupta's proof that a box holds exactly one root.

The proof is tried on a box a little wider than the one in hand, so that a root on a face is inside
it. Its neighbour then finds the same root, and `_distinct` keeps one of the two.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.boundary import require_callable
from dualad._core.fpu import default_environment
from dualad.verified._boxes import Boxes, Floats, can_split, joined, merit_of, read_box, split
from dualad.verified._kernels import Flat, Model, is_smooth, model_of
from dualad.verified._newton import newton
from dualad.verified._results import Roots
from dualad.verified._running import FEWEST_AT_ONCE, MOST_BOXES, Limits

_WIDER = 0.05
#: The least margins of a proof, beside the size of the numbers. The later ones are for a root that
#: rounding blurs, and are tried only on the boxes that are left undecided.
_MARGINS = 1e-13, 1e-11, 1e-9, 1e-7
_MOST_REFINEMENTS = 60
_PAIRS_AT_ONCE = 1 << 20


class _Proofs(NamedTuple):
    """Each region holds exactly one root, and that lies in its core."""

    regions: Boxes
    cores: Boxes

    def at(self, rows: Any) -> _Proofs:
        return _Proofs(self.regions.at(rows), self.cores.at(rows))

    def plus(self, other: _Proofs) -> _Proofs:
        return _Proofs(*map(joined, zip(self, other, strict=True)))


class _Outcome(NamedTuple):
    #: What is left of each box; it is empty if the box has no root that is not proved
    boxes: Boxes
    proofs: _Proofs
    merit: Floats


class _State(NamedTuple):
    waiting: Boxes
    #: The undecided boxes that are too small to split
    small: Boxes
    proofs: _Proofs


class _Hunt:
    """The `Search` for all roots."""

    def __init__(self, model: Model, domain: Boxes, tol: float, device: Any) -> None:
        self._model, self._domain, self._tol, self._device = model, domain, tol, device
        none = domain.at(slice(0))
        self.state = _State(domain, none, _Proofs(none, none))
        self.is_defined = False

    @property
    def waiting(self) -> int:
        return self.state.waiting.size

    def _scale(self, boxes: Boxes) -> Any:
        return np.maximum(abs(boxes.mid), np.clip(2 * self._domain.rad, 1e-200, 1))

    def examine(self, boxes: Boxes, margin: float) -> _Outcome:
        wider, centres = boxes.widened(_WIDER * boxes.rad + margin * self._scale(boxes)), boxes.mid
        values, slopes, mean_value, centre, left = self._model.system(wider, centres)
        smooth = is_smooth(values)
        self.is_defined |= bool(np.any(~centre.empty.any(axis=1)))
        apart = smooth[:, None] & ((mean_value.lo > 0) | (mean_value.hi < 0))
        boxes = boxes.meet(left)
        possible = np.all(values.holds(0) & ~apart, axis=1) & ~boxes.is_empty
        image, proved = newton(wider, centres, centre, slopes, smooth & possible, self._device)
        boxes = boxes.meet(image)
        boxes.lo[proved | ~possible] = np.nan
        sizes = np.maximum(abs(slopes.lo), abs(slopes.hi)) * boxes.rad[:, None, :]
        smear = np.sum(sizes / np.maximum(np.sum(sizes, axis=2, keepdims=True), 1e-300), axis=1)
        merit = merit_of(boxes, self._domain, smear, smooth)
        return _Outcome(boxes, _Proofs(wider, image).at(proved), merit)

    def _refined(self, proofs: _Proofs) -> _Proofs:
        """With cores as narrow as rounding lets them be."""
        cores, rows = proofs.cores, np.arange(proofs.cores.size)
        for _ in range(_MOST_REFINEMENTS):
            if not len(rows):
                break
            old = cores.at(rows)
            values, slopes, _, centre, _ = self._model.system(old, old.mid)
            new = newton(old, old.mid, centre, slopes, is_smooth(values), self._device)[0]
            cores.lo[rows], cores.hi[rows] = new
            gaining = np.any(new.rad < 0.999 * old.rad, axis=1)
            rows = rows[gaining & np.any(new.rad > 1e-16 * self._scale(new), axis=1)]
        return proofs

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        waiting, small, proofs = self.state
        own, waiting = waiting.at(slice(count)), waiting.at(slice(count, None))
        boxes, new, merit = self.examine(own, _MARGINS[0])
        alive = ~boxes.is_empty
        boxes, merit, before = boxes.at(alive), merit[alive], own.at(alive)
        wide = (2 * boxes.rad > self._tol * self._scale(boxes)) & can_split(boxes)
        done = ~wide.any(axis=1) & np.all(boxes.rad >= before.rad / 2, axis=1)
        done |= np.all(2 * before.rad <= 1e-3 * self._tol * self._scale(before), axis=1)
        small, proofs = joined([small, boxes.at(done)]), proofs.plus(new)
        again = boxes.at(~done & ~wide.any(axis=1))  # it has just become small: one more try
        rest = ~done & wide.any(axis=1)
        room = most_boxes - waiting.size - small.size - proofs.cores.size - again.size
        halves, _ = split(boxes.at(rest), (merit * wide)[rest], room, FEWEST_AT_ONCE - waiting.size)
        self.state = _State(joined([waiting, again, halves]), small, proofs)
        return own.size, bool(0 < np.sum(rest) >= room)

    def finish(self, is_stopped: bool) -> tuple[Boxes, Boxes]:
        """The cores of the distinct roots, and the boxes that are undecided."""
        waiting, small, proofs = self.state
        for margin in () if is_stopped else _MARGINS[1:]:
            if small.size:
                small, new, _ = self.examine(small, margin)
                small, proofs = small.at(~small.is_empty), proofs.plus(new)
        proofs = self._refined(proofs)
        proofs = proofs.at(~proofs.cores.meet(self._domain).is_empty)
        unique, doubtful = _distinct(proofs)
        unknown = joined([waiting, small, doubtful])
        order = np.lexsort(unique.lo.T[::-1])
        return unique.at(order), unknown.at(~_is_covered(unknown, proofs.regions))


def _groups(boxes: Boxes) -> Any:
    """A label for each box, which differs only between boxes that do not meet."""
    labels = np.zeros(boxes.size, np.intp)
    for lo, hi in zip(boxes.lo.T, boxes.hi.T, strict=True):
        ranks = np.unique([lo, hi], return_inverse=True)[1].reshape(2, -1) + labels * 2 * len(lo)
        order = np.argsort(ranks[0])
        starts = ranks[0, order][1:] > np.maximum.accumulate(ranks[1, order])[:-1]
        labels[order] = np.concatenate([[0], np.cumsum(starts)])
    return labels


def _distinct(proofs: _Proofs) -> tuple[Boxes, Boxes]:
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
    lies outside those and `.unknown`, whose boxes were split down to about `tol`.

    >>> print(verified.roots(lambda x: [x[0] ** 2 - 2], [(-3, 3)]).unique.mid.round(6).ravel())
    [-1.414214  1.414214]
    """
    require_callable(f, "roots")
    limits, (domain, of_scalar) = Limits(tol, timeout, max_boxes, progress), read_box(box)
    model, n = model_of(Flat(f, of_scalar), domain, device), domain.lo.size
    if len(model.shape) > 1 or math.prod(model.shape) != n:
        raise ValueError(
            f"roots needs a square system, but {n} unknowns gave a result of shape {model.shape}"
        )
    hunt = _Hunt(model, domain, tol, device)
    stopped = limits.run(hunt)
    with default_environment(), np.errstate(all="ignore"):
        unique, unknown = hunt.finish(stopped is not None)
    if stopped is None and unknown.size:
        stopped = "some boxes are undecided: they may hold a multiple root, a pole or a jump"
    nowhere = "there is no root; the function was defined at no point that was tried"
    message = stopped or ("every root is isolated" if hunt.is_defined else nowhere)
    found = unique.interval(), unknown.interval()
    return Roots(*found, stopped is None, message, limits.count, domain.interval()[0])
