"""Arrays of boxes, as two arrays of ends with a row for each box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import holds_values
from dualad._domains.interval.arithmetic import given_ends
from dualad._domains.interval.interval import Interval, make_interval

Floats: TypeAlias = np.ndarray[Any, Any]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]


class Boxes(NamedTuple):
    lo: Floats
    hi: Floats

    @property
    def size(self) -> int:
        return len(self.lo)

    @property
    def mid(self) -> Floats:
        return np.minimum(np.maximum(self.lo / 2 + self.hi / 2, self.lo), self.hi)

    @property
    def rad(self) -> Floats:
        """Roughly: it only steers the search."""
        return self.hi / 2 - self.lo / 2

    @property
    def is_empty(self) -> Any:
        return ~np.all(self.lo <= self.hi, axis=1)

    def at(self, rows: Any) -> Boxes:
        if isinstance(rows, np.ndarray):  # `take` is several times faster than an index
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            return Boxes(self.lo.take(rows, 0), self.hi.take(rows, 0))
        return Boxes(self.lo[rows], self.hi[rows])

    def meet(self, other: Any) -> Boxes:
        return Boxes(np.maximum(self.lo, other.lo), np.minimum(self.hi, other.hi))

    def hull(self, other: Boxes) -> Boxes:
        return Boxes(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def widened(self, by: Any = 0.0) -> Boxes:
        """At least a double wider on every side."""
        largest = np.finfo(float).max
        lo, hi = np.nextafter(self.lo - by, -np.inf), np.nextafter(self.hi + by, np.inf)
        return Boxes(np.maximum(lo, -largest), np.minimum(hi, largest))

    def inside(self, other: Any) -> Any:
        return np.all((other.lo <= self.lo) & (self.hi <= other.hi), axis=-1)

    def interval(self) -> Any:
        return wrap(make_interval(given_ends(self.lo, self.hi)))


def points(x: Floats) -> Boxes:
    return Boxes(x, x)


def joined(parts: Sequence[Boxes]) -> Boxes:
    return Boxes(np.concatenate([p.lo for p in parts]), np.concatenate([p.hi for p in parts]))


class Domain(NamedTuple):
    """The user's box, whose ends need not be doubles. Each field has one row."""

    #: The narrowest box of doubles around it
    outer: Boxes
    #: The widest one inside it. A side is empty if no double lies in it.
    inner: Boxes
    #: Whether the user gave a lone scalar interval
    is_scalar: bool

    def nearest(self, x: Floats) -> Boxes:
        """For each point a box, of one point where possible, that holds a member of the domain."""
        (lo, hi), clipped = self.outer, np.clip(np.nan_to_num(x), *self.inner)
        has_doubles = self.inner.lo <= self.inner.hi
        return Boxes(np.where(has_doubles, clipped, lo), np.where(has_doubles, clipped, hi))


def read_box(box: Any) -> Domain:
    pairs = None if holds_values(box) else np.array(box, object)
    if pairs is not None and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise ValueError("box must be an Interval of shape (n,), or a list of (lo, hi) pairs")
    given = Interval(box) if pairs is None else Interval(pairs[:, 0], pairs[:, 1])
    if given.ndim > 1 or not given.size:
        raise ValueError(f"box must have one axis that is not empty, not the shape {given.shape}")
    if np.any(given.is_empty):
        raise ValueError("the box is empty")
    if not np.all(np.isfinite([given.lo, given.hi])):
        raise ValueError("the box is unbounded; a proof needs finite ends")
    inner = outer = Boxes(given.lo.reshape(1, -1), given.hi.reshape(1, -1))
    if pairs is not None and not all(
        isinstance(x, float | int) and x == float(x) for x in pairs.flat
    ):
        inner = Boxes(Interval(pairs[None, :, 0]).hi, Interval(pairs[None, :, 1]).lo)
    return Domain(outer, inner, not given.ndim)


def can_split(boxes: Boxes) -> Any:
    """For each side of each box, whether a double lies strictly inside it."""
    middle = boxes.mid
    return (boxes.lo < middle) & (middle < boxes.hi)


def split(
    boxes: Boxes, merit: Floats, room: int, wanted: int, least_merit: float = 0.0
) -> tuple[Boxes, Any]:
    """Halve the boxes, again and again while there are fewer than `wanted` and `room` allows.

    `merit` says how much each side's width matters, and a side below `least_merit` stays whole.
    Also gives each new box's parent.
    """
    parents, merit = np.arange(boxes.size), merit.copy()
    while boxes.size:
        merit = np.where(can_split(boxes), merit, -1.0)
        side = np.argmax(merit, axis=1)
        rows = np.flatnonzero(merit[np.arange(boxes.size), side] >= least_merit)[
            : max(room - boxes.size, 0)
        ]
        side, new = side[rows], boxes.size + np.arange(len(rows))
        middle = boxes.lo[rows, side] / 2 + boxes.hi[rows, side] / 2
        merit[rows, side] /= 2
        boxes = joined([boxes, boxes.at(rows)])
        boxes.hi[rows, side] = boxes.lo[new, side] = middle
        parents, merit = (np.concatenate([x, x[rows]]) for x in (parents, merit))
        if not len(rows) or 2 * boxes.size > wanted:
            break
    return boxes, parents


def merit_of(boxes: Boxes, domain: Boxes, smear: Floats, usable: Any) -> Floats:
    """By how much the function can change along a side, or else by its share of the domain."""
    share = boxes.rad / np.where(domain.rad > 0, domain.rad, 1)
    usable = usable & np.all(np.isfinite(smear), axis=1) & np.any(smear > 0, axis=1)
    scaled = smear / np.max(smear, axis=1, keepdims=True, initial=0)
    # No side is left very much longer than the others for ever.
    merit: Floats = np.where(
        usable[:, None], scaled + 1e-3 * share / np.max(share, 1, keepdims=True), share
    )
    return merit
