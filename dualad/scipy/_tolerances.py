"""Tolerances under which each derivative of a solution is as accurate as the solution itself.

The absolute tolerance of a derivative is the state's times a *scale*: the largest relative change
of the state for one unit of the parameter. Only a solve can tell the scales, so a solve that
assumed far too large a one is repeated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_SOLVES = 4
#: A scale may be too large by this factor.
_SLACK = 100
#: A derivative that is about to grow at once by this factor gets a larger scale.
_LEAP = 1e4
_EPS = np.finfo(float).eps


class Rescaled(Exception):
    """It ends a solve, which must start again with new tolerances."""


def looseness(largest: Any, scales: Any, rtol: Any, atol: Any) -> tuple[Any, Any]:
    """For each part of a solution, the scale that it has, and whether the given one is too large.

    `largest` has a row for each part, with the greatest size that each element came to.
    """
    relative = largest / np.maximum(largest[0], atol / np.maximum(rtol, _EPS))
    relative = np.where(relative < np.inf, relative, 0.0)
    sizes = np.max(relative, 1)
    # An absolute tolerance does no harm while the relative one allows more.
    harmless = np.max(np.where(relative == sizes[:, None], rtol * largest / atol, 0.0), 1)
    is_derivative = np.arange(len(sizes)) > 0
    return sizes, is_derivative & (sizes > 0) & (scales > np.fmax(_SLACK * sizes, harmless))


class Tolerances:
    """For a lengthened state of `size` elements in each part, over a time of `span`.

    `inputs` has a row for each part: its first state, and then the parameters that are known.
    """

    def __init__(self, rtol: Any, atol: Any, inputs: Any, size: int, span: float) -> None:
        self._rtol, self._atol, self._copies, self._span = rtol, atol, len(inputs), span
        self.start, self._solves = inputs[:, :size].ravel(), 0
        #: A state below this size is controlled as if it had it.
        self._least = atol / np.maximum(rtol, _EPS)
        self._scales = self._guessed(abs(inputs), size)
        self._begin()

    @np.errstate(all="ignore")
    def _guessed(self, inputs: Any, size: int) -> Any:
        """The state often changes by the same share as a parameter does.

        For a large parameter that saves a solve. The others start at 1, as they do in kernels.
        """
        scales = np.ones(self._copies)
        if inputs.shape[1] > size:
            sizes = np.append(np.fmax(inputs[0, :size], np.max(self._least)), inputs[0, size:])
            relative = np.fmax.reduce(inputs[1:] / sizes, 1)
            scales[1:] = np.where((relative > 0) & (_SLACK * relative < 1), relative, 1.0)
        return scales

    def _begin(self) -> None:
        #: Of each element, on the solution and in all calls
        self._largest = self._seen = abs(self.start).reshape(self._copies, -1)
        self._reached: list[Any] = []
        self._samples: list[tuple[float, Any]] = []
        self._calls, self._stride = 0, 1

    def lengthened(self, is_mean: bool) -> dict[str, Any]:
        """`is_mean`: the solver's norm is a root mean square, which hides one part among many."""
        if self._copies == 1:
            return {"rtol": self._rtol, "atol": self._atol}
        factor = self._copies**-0.5 if is_mean else 1.0
        rtol = np.maximum(self._rtol * factor, np.minimum(self._rtol, 101 * _EPS))
        atol = np.outer(self._scales * factor, self._atol * np.ones(self._largest.shape[1]))
        return {"rtol": np.tile(rtol, self._copies) if rtol.ndim else rtol, "atol": atol.ravel()}

    def reached(self, rows: Any) -> None:
        """Note lengthened states of the solution."""
        if self._copies > 1:
            self._reached.append(rows)

    def _measure(self) -> None:
        if self._reached and self.start.size:
            found = abs(np.concatenate(self._reached, None)).reshape(-1, *self._largest.shape)
            self._largest, self._reached = np.fmax(self._largest, np.fmax.reduce(found, 0)), []

    def called(self, times: Sequence[float], rows: Any, rates: Any) -> None:
        """Note calls of the solver's. A few are kept, spread over all."""
        if self._copies == 1 or not self.start.size:
            return
        self._measure()
        if not self._solves:
            self._notice_leap(rows, rates)
        chosen = slice(-self._calls % self._stride, None, self._stride)
        self._samples += zip(times[chosen], rows[chosen].copy(), strict=True)
        while len(self._samples) >= 16:
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._calls += len(times)

    @np.errstate(all="ignore")
    def _notice_leap(self, rows: Any, rates: Any) -> None:
        """A derivative in a huge unit would be held to more digits than a solver can give."""
        sizes, rates = (abs(x).reshape(len(x), self._copies, -1) for x in (rows, rates))
        before, self._seen = self._seen, np.fmax(self._seen, np.fmax.reduce(sizes, 0))
        fastest = np.fmax.reduce(rates, 0) / np.maximum(before[0], self._least)
        if not np.any(fastest[1:] * self._span > _LEAP * self._scales[1:, None]):
            return
        seen = np.fmax(before, np.fmax.accumulate(sizes, 0))
        state = np.maximum(seen[:, :1], self._least)
        sizes, rates = (np.max(x / state, 2) for x in (seen, rates))
        coming = rates * np.fmin(self._span, 1 / rates[:, :1])
        leaps = np.isfinite(coming) & (coming > _LEAP * np.maximum(sizes, self._scales))
        if (calls := np.flatnonzero(leaps[:, 1:].any(1))).size:
            self._scales[1:] = np.where(leaps, coming / 100, self._scales)[calls[0], 1:]
            self._begin()
            raise Rescaled

    @np.errstate(all="ignore")
    def revised(self, rate: Callable[[float, Any], Any]) -> bool:
        """Whether the solve must be repeated, with the scales that this sets."""
        self._solves += 1
        if self._copies == 1 or not self.start.size or self._solves == MOST_SOLVES:
            return False
        self._measure()
        sizes, loose = looseness(self._largest, self._scales, self._rtol, self._atol)
        if not loose.any():
            return False
        wanted = np.where(loose, np.fmax(sizes, self._noise(rate)), np.inf)
        if np.all(wanted > self._scales / 3):
            return False
        self._scales = np.minimum(self._scales, wanted)
        self._begin()
        return True

    def _noise(self, rate: Callable[[float, Any], Any]) -> Any:
        """The scales that rounding allows. A derivative that cancels to zero is all rounding."""
        changes = []
        for i, (t, row) in enumerate(self._samples):
            nudge = 1 + 1e-14 * np.cos(i + np.arange(row.size + 1) ** 2)
            changes.append(abs(rate(t * nudge[-1], row * nudge[:-1]) - rate(t, row)))
        noise = np.quantile(changes, 0.8, 0).reshape(self._copies, -1) * self._span
        return np.nan_to_num(noise / self._atol, posinf=0.0).max(1)
