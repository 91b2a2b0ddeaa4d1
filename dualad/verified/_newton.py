"""The interval Newton step, for many boxes at once."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualad._domains.interval.arithmetic import Ends
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad.verified._boxes import Boxes
from dualad.verified._compiled import Kernel


def _gauss_seidel(x: Any, c: Any, y: Any, slopes: Any, inverse: Any) -> tuple[Any]:
    """Hansen and Sengupta's operator: it holds every root in `x`."""
    matrix, rest = inverse @ slopes, -(inverse @ y)
    offsets, found = x - c, []
    for i in range(len(x)):
        others = np.delete(matrix[i], i) @ np.delete(offsets, i) if len(x) > 1 else 0.0
        step = WHERE(matrix[i, i] > 0, (rest[i] - others) / matrix[i, i], offsets[i])
        found.append(WHERE(matrix[i, i] > 0, c[i] + step, x[i]))
        offsets[i] = m.within(offsets[i], step, step)
    return (np.stack(found),)


@functools.lru_cache(maxsize=8)
def _newton_kernel(device: Any) -> Kernel:
    return Kernel(_gauss_seidel, device)


def newton(
    boxes: Boxes, centres: Any, y: Ends, slopes: Ends, usable: Any, device: Any
) -> tuple[Boxes, Any]:
    """A part of each box that holds all its roots, and whether it is proved to hold just one.

    `y` is the function at the `centres`, and `slopes` holds its Jacobian on the `usable` boxes.
    """
    middle = slopes.lo / 2 + slopes.hi / 2
    usable = usable & np.isfinite(middle).all(axis=(1, 2)) & np.isfinite(y.lo + y.hi).all(axis=1)
    rows, found = np.flatnonzero(usable), Boxes(boxes.lo.copy(), boxes.hi.copy())
    rows = rows[np.linalg.slogdet(middle[rows])[0] != 0]
    inverse = np.linalg.inv(middle[rows])
    finite = np.isfinite(inverse).all(axis=(1, 2))
    rows, inverse, proved = rows[finite], inverse[finite], np.zeros(boxes.size, bool)
    if len(rows):
        own, pairs = boxes.at(rows), ((x.lo[rows], x.hi[rows]) for x in (y, slopes))
        (image,) = _newton_kernel(device)(own, centres[rows], *pairs, inverse)
        proved[rows] = np.all((own.lo < image.lo) & (image.hi < own.hi), axis=1)
        found.lo[rows], found.hi[rows] = own.meet(image)
    return found, proved
