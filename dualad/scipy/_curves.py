"""A solution as one polynomial for each step, and the integral of a function along two of them."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

#: No solver's own interpolant has a higher degree, but LSODA's, whose steps are short.
_POWERS = np.arange(8.0)
_SAMPLES = -np.cos(np.pi * _POWERS / _POWERS[-1])
#: Where in a step its polynomial is fitted
SHARES = (_SAMPLES + 1) / 2
_FIT = np.linalg.inv(_SAMPLES[:, None] ** _POWERS)

#: Lobatto's rule of 4 points, and Kronrod's extension of it. They see a jump close to an end.
_NODES = np.array([-1, -((2 / 3) ** 0.5), -(0.2**0.5), 0, 0.2**0.5, (2 / 3) ** 0.5, 1])
_KRONROD = np.array([77, 432, 625, 672, 625, 432, 77]) / 1470
_RULES = np.array([_KRONROD, _KRONROD - np.array([1, 0, 5, 0, 5, 0, 1]) / 6])
#: The most numbers in one array of the integrand's
_BLOCK = 1 << 16
#: An integral is given up at this many halvings, or if this many intervals are left for each step.
_MOST_HALVINGS, _MOST_INTERVALS = 45, 200


class Curve:
    """All its steps are added before it is read."""

    def __init__(self) -> None:
        #: The start of each step times `direction`, so that they rise
        self.keys: list[float] = []
        self.direction, self.end = 1.0, 0.0
        #: The middle of each step, half its length with its sign, and the coefficients over that
        self._steps: list[tuple[float, float, Any]] = []

    @classmethod
    def through(cls, solution: Callable[[Any], Any], mesh: Any) -> Curve:
        """From one call of `solution`, which gives a row for each of some times in order."""
        shares = SHARES[:-1]
        rows = solution(np.append(mesh[:-1, None] + np.diff(mesh)[:, None] * shares, mesh[-1]))
        curve = cls()
        for k, ends in enumerate(itertools.pairwise(mesh.tolist())):
            curve.append(rows[k * len(shares) : (k + 1) * len(shares) + 1], *ends)
        return curve

    def add(self, solution: Callable[[Any], Any], start: float, end: float) -> None:
        """Append a step, over which `solution` gives a column for each time."""
        self.append(solution(start + (end - start) * SHARES).T, start, end)

    def append(self, samples: Any, start: float, end: float) -> None:
        """Append a step, from a row for each of `SHARES`."""
        if start != end:
            self._steps.append((float(start + end) / 2, float(end - start) / 2, _FIT.dot(samples)))
            self.direction, self.end = 1.0 if end > start else -1.0, float(end)
            self.keys.append(float(start) * self.direction)

    def __call__(self, t: float) -> Any:
        middle, half, terms = self._steps[bisect.bisect(self.keys, t * self.direction, 1) - 1]
        x = (float(t) - middle) / half
        square = x * x
        cube, fourth = square * x, square * square
        return np.dot((1.0, x, square, cube, fourth, fourth * x, cube * cube, fourth * cube), terms)

    @functools.cached_property
    def _arrays(self) -> list[Any]:
        return [np.array(self.keys), *map(np.array, zip(*self._steps, strict=True))]

    @property
    def mesh(self) -> Any:
        return np.append(self._arrays[0] * self.direction, self.end)

    @property
    def largest(self) -> Any:
        """About the greatest size of each element."""
        return abs(self._arrays[3]).sum(1).max(0)

    def _steps_at(self, times: Any) -> Any:
        return np.searchsorted(self._arrays[0][1:], times * self.direction, "right")

    def _powers(self, times: Any, steps: Any) -> Any:
        x = (times - self._arrays[1][steps]) / self._arrays[2][steps]
        return np.vander(x.ravel(), len(_POWERS), True).reshape(*x.shape, len(_POWERS))

    def over(self, times: Any) -> Any:
        """The states at rows of `times`. Each row lies within one step."""
        steps = self._steps_at(times.mean(1))
        return self._powers(times, steps[:, None]) @ self._arrays[3][steps]

    def at(self, times: Any) -> Any:
        """The states at `times`. It is quickest if they are in order."""
        steps = self._steps_at(times)
        powers, terms = self._powers(times, steps), self._arrays[3]
        ends = itertools.pairwise([0, *(np.flatnonzero(np.diff(steps)) + 1).tolist(), len(steps)])
        return np.concatenate([powers[a:b].dot(terms[steps[a]]) for a, b in ends])


def integral(
    function: Callable[[Any, Any, Any], Any],
    state: Curve,
    adjoint: Curve,
    rtol: float,
    units: Any,
    width: int,
) -> Any:
    """That of `function(t, state, adjoint)` over the range of `adjoint`, in the state's direction.

    Each element is held to `rtol` of its own size, down to the rounding of the largest once they
    are multiplied by their `units`. The function takes rows, and has `width` numbers for each.
    The result is None if it does not converge.
    """
    mesh = np.sort(adjoint.mesh)
    middles, halves = (mesh[1:] + mesh[:-1]) / 2, np.diff(mesh) / 2
    total, settled = np.zeros(len(units)), np.zeros(len(units))
    count = max(1, _BLOCK // (len(_NODES) * width))
    for _ in range(_MOST_HALVINGS):
        blocks = []
        for start in range(0, len(middles), count):
            middle, half = middles[start : start + count, None], halves[start : start + count, None]
            times = middle + half * (_NODES * (1 - 1e-12))
            rows = state.at(times.ravel()), adjoint.over(times).reshape(times.size, -1)
            values = function(times.ravel(), *rows).reshape(*times.shape, -1)
            blocks.append((half[..., None] * _RULES) @ values)
        parts, errors = np.concatenate(blocks).transpose(1, 0, 2)
        sizes = abs(parts)
        scale = settled + sizes.sum(0)
        if not np.isfinite(scale).all():
            return None
        noise = np.nan_to_num(1e-15 * np.max(scale * abs(units)) / abs(units), posinf=0.0)
        is_rough = np.any(abs(errors) > np.maximum(rtol / 4 * scale, noise), 1)
        total, settled = total + ~is_rough @ parts, settled + ~is_rough @ sizes
        if not is_rough.any():
            return total * state.direction
        middles, halves = middles[is_rough], halves[is_rough] / 2
        middles, halves = np.ravel([middles - halves, middles + halves], "F"), np.repeat(halves, 2)
        if len(middles) > _MOST_INTERVALS * len(mesh) + 10 * len(units):
            break
    return None
