"""Piecewise polynomials in the power basis, and the cubics that are fitted in that form.

As in SciPy's `PPoly`, `c[j, i]` is the coefficient of the j-th highest power on piece `i`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualad._numpy.composing import constant, has_numbers
from dualad.scipy._arguments import nan_unless, with_axes
from dualad.scipy._interpolation.knots import is_between, per_row, piece, solve, wrapped


def horner(rows: Any, s: Any) -> Any:
    total, *rest = rows
    for row in rest:
        total = total * s + row
    return total


def ends(knots: Any) -> tuple[Any, Any]:
    """The least knot and the greatest."""
    falls = has_numbers(knots) and constant(knots[-1]) < constant(knots[0])
    return (knots[-1], knots[0]) if falls else (knots[0], knots[-1])


def evaluate(c: Any, knots: Any, x: Any, extrapolate: Any, smoothness: int) -> Any:
    if extrapolate == "periodic":
        x = wrapped(x, knots[0], knots[-1])[1]
    if has_numbers(knots) and constant(knots[-1]) < constant(knots[0]):
        i = piece(-knots[1:-1], -x, smoothness)
    else:
        i = piece(knots[1:-1], x, smoothness)
    y = horner((row[i] for row in c), with_axes(x - knots[i], c.ndim - 2))
    return y if extrapolate else nan_unless(with_axes(is_between(x, *ends(knots)), c.ndim - 2), y)


def derivative(c: Any, order: int) -> Any:
    if order >= len(c):
        return np.zeros_like(c[:1])
    factors = [float(math.perm(power, order)) for power in range(len(c) - 1, order - 1, -1)]
    return c[: len(c) - order] * per_row(np.array(factors), c) if order else c


def antiderivative(c: Any, knots: Any, order: int) -> Any:
    """It is continuous, and zero at the first knot."""
    widths = per_row(np.diff(knots), c[0])
    for _ in range(order):
        c = c / per_row(np.arange(len(c), 0.0, -1), c)
        areas = np.cumsum(horner(c, widths) * widths, 0)
        c = np.concatenate([c, np.concatenate([np.zeros_like(areas[:1]), areas[:-1]])[None]])
    return c


def from_bernstein(c: Any, knots: Any) -> Any:
    degree, widths = len(c) - 1, per_row(np.diff(knots), c[0])
    rows = (math.comb(degree, j) * np.diff(c, j, 0)[0] / widths**j for j in range(degree, -1, -1))
    return np.stack(list(rows))


def _secants(x: Any, y: Any) -> tuple[Any, Any]:
    """The widths of the pieces, and the mean slope on each."""
    widths = per_row(np.diff(x), y)
    return widths, np.diff(y, axis=0) / widths


def hermite(x: Any, y: Any, slopes: Any) -> Any:
    """The cubics that have these values and slopes at the knots."""
    h, mean = _secants(x, y)
    left, right = slopes[:-1] - mean, slopes[1:] - mean
    return np.stack([(left + right) / h / h, -(2 * left + right) / h, slopes[:-1], y[:-1]])


def _end_equation(condition: Any, h: Any, mean: Any, sign: int, other: Any) -> tuple[Any, Any, Any]:
    """The factors of the slopes at the end and next to it, and the right-hand side.

    The pieces are counted from that end. `other` is the condition at the other one.
    """
    if not isinstance(condition, str):
        order, value = condition
        return (1, 0, value) if order == 1 else (2, 1, 3 * mean[0] - sign * value * h[0] / 2)
    if len(h) == 1:
        return 1, 0, mean[0]
    if len(h) == 2 and isinstance(other, str):  # Both conditions say the same: take a parabola.
        return 1, 1, 2 * mean[0]
    both = h[0] + h[1]
    return h[1], both, ((h[0] + 2 * both) * h[1] * mean[0] + h[0] * h[0] * mean[1]) / both


def spline_slopes(x: Any, y: Any, first: Any, last: Any) -> Any:
    """The slopes that make the curvature continuous.

    An end's condition is "periodic", "not-a-knot", or the order and the value of a derivative.
    """
    h, mean = np.diff(x), _secants(x, y)[1]

    def equations(h: Any, mean: Any) -> tuple[Any, Any]:
        before, after = h[:-1], h[1:]
        right = 3 * (per_row(after, y) * mean[:-1] + per_row(before, y) * mean[1:])
        return np.stack([after, 2 * (before + after), before], -1), right

    if isinstance(first, str) and first == "periodic":
        around = np.arange(-1, len(h))
        rows = np.arange(len(h))[:, None]
        slopes = solve(
            rows, (rows + [-1, 0, 1]) % len(h), *equations(h[around], mean[around]), True
        )
        return np.concatenate([slopes, slopes[:1]])
    inner, right = equations(h, mean)
    a, b, start = _end_equation(first, h, mean, 1, last)
    d, c, end = _end_equation(last, h[::-1], mean[::-1], -1, first)
    corners = [np.stack([0 * h[0] + v for v in row])[None] for row in ((0, a, b), (c, d, 0))]
    start, end = (np.zeros_like(y[:1]) + v for v in (start, end))
    rows = np.arange(len(x))[:, None]
    return solve(
        rows,
        np.clip(rows + [-1, 0, 1], 0, len(h)),
        np.concatenate([corners[0], inner, corners[1]]),
        np.concatenate([start, right, end]),
    )


def _monotone_end(h: Any, mean: Any) -> Any:
    """The slope of the parabola through three points, limited so that the shape is kept."""
    slope = mean[:1] + h[:1] * (mean[:1] - mean[1:2]) / (h[:1] + h[1:2])
    turns = np.sign(mean[:1]) != np.sign(mean[1:2])
    limited = np.where(turns & (abs(slope) > 3 * abs(mean[:1])), 3 * mean[:1], slope)
    return np.where(np.sign(slope) != np.sign(mean[:1]), 0.0, limited)


def monotone_slopes(x: Any, y: Any) -> Any:
    """Fritsch and Butland's weighted harmonic mean of the secants, or 0 at a turning point."""
    h, mean = _secants(x, y)
    if len(h) == 1:
        return np.concatenate([mean, mean])
    before, after = mean[:-1], mean[1:]
    agree = np.sign(before) * np.sign(after) > 0
    before, after = np.where(agree, before, 1.0), np.where(agree, after, 1.0)
    share = (2 * h[1:] + h[:-1]) / (3 * (h[1:] + h[:-1]))
    inner = np.where(agree, before * (after / (share * after + (1 - share) * before)), 0.0)
    return np.concatenate([_monotone_end(h, mean), inner, _monotone_end(h[::-1], mean[::-1])])


def akima_slopes(x: Any, y: Any, is_modified: bool) -> Any:
    """A mean of the two secants at a knot, each weighted by the bend on the far side."""
    mean = _secants(x, y)[1]
    if len(mean) == 1:
        return np.concatenate([mean, mean])
    for _ in range(2):
        mean = np.concatenate([2 * mean[:1] - mean[1:2], mean, 2 * mean[-1:] - mean[-2:-1]])
    bends = abs(np.diff(mean, axis=0))
    if is_modified:
        bends = bends + abs(mean[1:] + mean[:-1]) / 2
    total = bends[2:] + bends[:-2]
    is_bent = constant(total) > 1e-9 * np.max(constant(total))
    weighted = mean[1:-2] + bends[:-2] / np.where(is_bent, total, 1.0) * (mean[2:-1] - mean[1:-2])
    return np.where(is_bent, weighted, (mean[3:] + mean[:-3]) / 2)
