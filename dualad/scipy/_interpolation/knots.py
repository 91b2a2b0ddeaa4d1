"""What both forms of spline share: finding a point's piece, and solving for the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._core.values import is_tracer
from dualad._numpy.composing import SEARCH_KNOTS, constant, has_numbers, numbers_of
from dualad._rules.structure import SCATTER, Positions
from dualad._special.declaring import stands_for_floats
from dualad.scipy._arguments import require, with_axes
from dualad.scipy.linalg import solve_banded


def piece(inner: Any, x: Any, smoothness: int, side: Any = "right") -> Any:
    """How many of the `inner` knots lie before `x`.

    The spline has `smoothness` continuous derivatives there, and -1 means that it may jump.
    """
    if not len(inner):
        return np.zeros(np.shape(x), int)[()]
    if not has_numbers(inner, x) and not any(is_tracer(as_array(v)) for v in (inner, x)):
        passed = np.greater_equal if side == "right" else np.greater
        return np.sum(numbers_of(passed(with_axes(x, 1), inner)), -1)  # An interval must decide.
    if smoothness < 0 or not has_numbers(inner, x):
        return np.searchsorted(inner, x, side)
    i: Any = SEARCH_KNOTS.bind((as_array(inner), as_array(x)), side)
    if smoothness == 0 and (i > 0).any():
        np.greater_equal(x, np.where(i > 0, inner[i - 1], -np.inf))  # This shows strict() a kink.
    return i


def clamped(x: Any, low: Any, high: Any) -> Any:
    """As `np.clip`, but a point on an end keeps its whole slope."""
    return np.where(x < low, low, np.where(x > high, high, x))


def wrapped(x: Any, start: Any, end: Any) -> tuple[Any, Any]:
    """How many periods `x` lies beyond `start`, and its place in the first."""
    turns = np.floor((x - start) / (end - start))
    return turns, x - turns * (end - start)


def is_between(x: Any, low: Any, high: Any) -> Any:
    return (constant(x) >= constant(low)) & (constant(x) <= constant(high))


def integral(
    antiderivative: Callable[[Any], Any], a: Any, b: Any, period: tuple[Any, Any] | None
) -> Any:
    """From `a` to `b`. With a `period`, the antiderivative is known only between its ends."""
    if period is None:
        return antiderivative(b) - antiderivative(a)
    (before, a), (after, b) = wrapped(a, *period), wrapped(b, *period)
    return integral(antiderivative, a, b, None) + (after - before) * integral(
        antiderivative, *period, None
    )


def to_axis(y: Any, ndim: int, axis: int) -> Any:
    """Move the first `ndim` axes, which are those of the points, to `axis`."""
    return np.moveaxis(y, range(ndim), range(axis, axis + ndim)) if axis and ndim else y


def per_row(v: Any, like: Any) -> Any:
    """The vector `v`, ready to scale the rows of `like`."""
    return with_axes(v, like.ndim - 1)


def solve(rows: Any, columns: Any, entries: Any, right: Any, is_cyclic: bool = False) -> Any:
    """Solve a banded system that is given by its entries. Those in one place add up.

    A cyclic band is a plain one if the unknowns are taken from the two ends in turn.
    """
    n, flat = len(right), np.reshape(right, (len(right), -1))
    entries = as_array(entries)

    def assembled(height: int, places: Any) -> Any:
        where = Positions(np.broadcast_to(places, entries.shape))
        return wrap_writable(SCATTER(entries, entries.shape, (height, n), where))

    if not has_numbers(entries, flat):
        matrix = assembled(n, rows * n + columns)
        if has_numbers(entries) and stands_for_floats(as_array(flat)):
            return np.reshape(np.linalg.inv(matrix) @ flat, right.shape)
        return np.reshape(np.linalg.solve(matrix, flat), right.shape)
    if is_cyclic:
        place = np.minimum(2 * np.arange(n), 2 * (n - np.arange(n)) - 1)
        return solve(place[rows], place[columns], entries, right[np.argsort(place)])[place]
    below, above = max(np.max(rows - columns), 0), max(np.max(columns - rows), 0)
    bands = assembled(below + above + 1, (above + rows - columns) * n + columns)
    solution = solve_banded((int(below), int(above)), bands, flat, check_finite=False)
    return np.reshape(solution, right.shape)


def require_rising(x: Any, strictly: bool = True) -> None:
    """SciPy has checked the knots that have numbers."""
    if not has_numbers(x):
        steps = np.diff(constant(x))
        require(steps > 0 if strictly else steps >= 0, ValueError("the knots must increase"))


def require_periodic(y: Any) -> None:
    if not has_numbers(y):
        first, last = constant(y[0]), constant(y[-1])
        error = ValueError("the first and last values of a periodic spline must be identical")
        require(abs(first - last) <= 1e-15 * (1 + abs(last)), error)
