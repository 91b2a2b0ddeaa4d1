"""A local search for a low point. Its trials ride along with the boxes, in the same launch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualad.verified._boxes import Boxes, Floats

_STEPS = 2.0 ** -np.arange(1, 40, 1.5)
_ALONG_EACH_AXIS = 24


class Incumbent(NamedTuple):
    """The function is defined at `x`, and no greater there than `value`."""

    value: float
    x: Floats
    #: Roughly its gradient, or NaN if that is not yet known
    slope: Floats


def trials(best: Incumbent, domain: Boxes, generator: np.random.Generator) -> Floats:
    """The point itself, steps of all lengths downhill, and jumps along each axis, ends included."""
    n, downhill = len(best.x), np.nan_to_num(-best.slope * domain.rad[0], posinf=0, neginf=0)
    downhill[np.where(downhill < 0, best.x <= domain.lo[0], best.x >= domain.hi[0])] = 0
    steps = best.x + _STEPS[:, None] * (downhill / (np.max(abs(downhill)) or 1) * domain.rad[0])
    shares = (np.arange(_ALONG_EACH_AXIS)[:, None] + generator.uniform(size=n)) / _ALONG_EACH_AXIS
    places = np.vstack([domain.lo, domain.hi, domain.lo * (1 - shares) + domain.hi * shares])
    jumps = np.where(np.eye(n, dtype=bool), places[:, None, :], best.x).reshape(-1, n)
    points: Floats = np.clip(np.vstack([best.x, steps, jumps]), domain.lo, domain.hi)
    return points
