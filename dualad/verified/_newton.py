"""The interval Newton step, and the proof by inflation, for many boxes at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad.verified._balls import Ball, above, below, times, total
from dualad.verified._boxes import Boxes, Floats, Mask, joined, points
from dualad.verified._model import Model, is_smooth
from dualad.verified._programs import solved

_INFLATION, _MOST_INFLATIONS = 0.1, 15


class Image(NamedTuple):
    #: They hold every root of their boxes, and may reach beyond those.
    boxes: Boxes
    #: Whether the box is proved to hold exactly one root
    proved: Mask
    #: Roughly how far rounding and interval parameters spread a root, or 0 if that is not known
    blur: Floats


class Proofs(NamedTuple):
    """Each region holds exactly one root, and that lies in its core."""

    regions: Boxes
    cores: Boxes

    def at(self, rows: Any) -> Proofs:
        return Proofs(self.regions.at(rows), self.cores.at(rows))

    def plus(self, other: Proofs) -> Proofs:
        return Proofs(*map(joined, zip(self, other, strict=True)))


def newton(boxes: Boxes, centres: Floats, y: Ends, slopes: Ends, usable: Mask) -> Image:
    """Krawczyk's operator, with the diagonal divided out as Hansen and Sengupta do.

    `y` is the function at the `centres`, and `slopes` holds its Jacobian on the `usable` boxes. If
    a box's image lies in its interior, it holds exactly one root.
    """
    jacobian, n = Ball.around(slopes), centres.shape[1]
    usable = usable & np.isfinite(total(total(jacobian.radius)))
    inverse = solved(np.where(usable[:, None, None], jacobian.mid, np.eye(n)), np.eye(n)[None])
    matrix, residual = inverse @ jacobian, times(inverse, Ball.around(y))
    i = np.arange(n)
    least, greatest = (pivots := matrix[:, i, i]).lo, pivots.hi
    matrix.mid[:, i, i] = matrix.radius[:, i, i] = 0
    rest = -residual - times(matrix, Ball.around(boxes) - centres)
    lo, hi = rest.lo, rest.hi
    usable = usable[:, None] & (least > 0) & np.isfinite(hi - lo)
    lo = below(centres + below(lo / np.where(lo < 0, least, greatest)))
    hi = above(centres + above(hi / np.where(hi > 0, least, greatest)))
    image = Boxes(np.where(usable, lo, -np.inf), np.where(usable, hi, np.inf))
    proved = np.all((boxes.lo < image.lo) & (image.hi < boxes.hi), axis=1)
    return Image(image, proved, np.where(usable.all(axis=1)[:, None], residual.radius, 0.0))


def _image(model: Model, boxes: Boxes, centres: Floats) -> Image:
    values, slopes = model.slopes(boxes)
    return newton(boxes, centres, model.values(points(centres)), slopes, is_smooth(values))


def inflated(model: Model, boxes: Boxes) -> tuple[Proofs, Mask]:
    """Proofs for regions around the boxes, and which boxes have one.

    Each try adds the last one's image and a margin, so a region grows to the size that rounding
    and interval parameters require (Rump's epsilon-inflation).
    """
    proofs, proved = Proofs(boxes, boxes).at(slice(0)), np.zeros(boxes.size, bool)
    rows, regions = np.arange(boxes.size), boxes
    for _ in range(_MOST_INFLATIONS):
        if not len(rows):
            break
        regions = regions.widened(_INFLATION * regions.rad + 1e-15 * abs(regions.mid))
        image = _image(model, regions, boxes.mid[rows])
        proofs, proved[rows] = (
            proofs.plus(Proofs(regions, image.boxes).at(image.proved)),
            image.proved,
        )
        again = ~image.proved & np.isfinite(total(image.boxes.rad))
        rows = rows[again]
        regions = regions.hull(image.boxes).at(again)
    return proofs, proved


def refine(model: Model, cores: Boxes, steps: int = 60) -> None:
    """Narrow the boxes in place, as far as rounding allows. They keep their roots."""
    rows = np.arange(cores.size)
    for _ in range(steps):
        if not len(rows):
            break
        old = cores.at(rows)
        new = old.meet(_image(model, old, old.mid).boxes)
        cores.lo[rows], cores.hi[rows] = new
        is_wide = new.rad > 1e-17 * np.max(abs(new.mid), axis=1, keepdims=True) + 1e-30
        rows = rows[np.any(is_wide & (new.rad < 0.99 * old.rad), axis=1)]
