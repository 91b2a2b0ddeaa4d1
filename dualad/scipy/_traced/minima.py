"""Brent's search for a minimum, which takes SciPy's steps and so comes to the same one of several.

The outputs of the `Equation` are the condition that holds at the minimum, then the objective.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad.scipy._traced.regions import chosen, repeat
from dualad.scipy._traced.roots import Equation

_GROWTH = 1.618034


def _point(equation: Equation, x: Any) -> tuple[tuple[Any, Any], Any]:
    """A place with the objective there, and whether that is void."""
    value = equation.function(np.ravel(x), *equation.parameters)[1][0]
    return (x, value), equation.function.fails(np.ravel(x), *equation.parameters) | np.isnan(value)


class _Search(NamedTuple):
    going: Any
    has_failed: Any
    ends: tuple[Any, Any]
    #: The three best points so far, the lowest first
    points: tuple[Any, Any, Any]
    #: The last step, and the one before it
    steps: tuple[Any, Any]


def _narrowed(equation: Equation, is_wanted: Any, ends: Any, start: Any, share: float) -> Any:
    """Parabolic steps where they help, and else golden sections with this `share`."""

    def is_open(ends: Any, x: Any) -> Any:
        return (
            abs(x - (ends[0] + ends[1]) / 2) > 2 * equation.tolerance(x) - (ends[1] - ends[0]) / 2
        )

    def step(s: _Search) -> _Search:
        (low, high), ((x, least), (w, second), (v, third)) = s.ends, s.points
        least_step, middle = equation.tolerance(x), (low + high) / 2
        near, far = (x - w) * (least - third), (x - v) * (least - second)
        above, below = (x - v) * far - (x - w) * near, 2 * (far - near)
        above, below = np.where(below > 0, -above, above), abs(below)
        # Two equal points give no parabola, but a fused multiply-add would leave rounding for one.
        is_inside = (w != v) & (above > below * (low - x)) & (above < below * (high - x))
        is_short = (abs(s.steps[1]) > least_step) & (abs(above) < abs(below * s.steps[1] / 2))
        vertex = x + above / below
        is_at_end = (vertex - low < 2 * least_step) | (high - vertex < 2 * least_step)
        inward = np.where(middle >= x, least_step, -least_step)
        larger_part = np.where(x >= middle, low - x, high - x)
        parabolic = np.where(is_at_end, inward, above / below), s.steps[0]
        steps = chosen(is_inside & is_short, parabolic, (share * larger_part, larger_part))
        u = x + np.where(steps[0] >= 0, 1, -1) * np.maximum(abs(steps[0]), least_step)
        new, is_void = _point(equation, u)
        is_best = new[1] <= least
        cut = np.where(is_best, x, u)
        ends = chosen(is_best == (u >= x), (cut, high), (low, cut))
        best, runner_up, _ = s.points
        is_third = (new[1] <= third) | (v == x) | (v == w)
        points = chosen(is_third, (best, runner_up, new), s.points)
        points = chosen((new[1] <= second) | (w == x), (best, new, runner_up), points)
        points = chosen(is_best, (new, best, runner_up), points)
        return _Search(~is_void & is_open(ends, points[0][0]), is_void, ends, points, steps)

    first, is_void = _point(equation, start)
    going = is_wanted & ~is_void & is_open(ends, start)
    last = repeat(step, _Search(going, is_void, ends, (first,) * 3, (0.0, 0.0)), equation.maxiter)
    return last.points[0][0], last.going | last.has_failed


def bounded(equation: Equation, is_wanted: Any, ends: Any) -> Any:
    share = (3 - np.sqrt(5.0)) / 2
    start = ends[0] + share * (ends[1] - ends[0])
    return _narrowed(equation, is_wanted, (ends[0], ends[1]), start, share)


def _downhill(equation: Equation, is_wanted: Any, start: Any) -> tuple[Any, Any]:
    """Three points with the lowest in the middle, from two; and whether the search has failed."""

    def step(state: Any) -> Any:
        a, b, c = state[2]
        near, far = (b[0] - a[0]) * (b[1] - c[1]), (b[0] - c[0]) * (b[1] - a[1])
        below = 2 * np.where(abs(far - near) < 1e-21, 1e-21, far - near)
        vertex = b[0] - ((b[0] - c[0]) * far - (b[0] - a[0]) * near) / below
        limit, onward = b[0] + 110 * (c[0] - b[0]), c[0] + _GROWTH * (c[0] - b[0])
        is_between = (vertex - c[0]) * (b[0] - vertex) > 0
        is_too_far = ~is_between & ((vertex - limit) * (limit - c[0]) >= 0)
        is_beyond = ~is_between & ~is_too_far & ((vertex - limit) * (c[0] - vertex) > 0)
        place = np.where(is_between | is_beyond, vertex, np.where(is_too_far, limit, onward))
        trial, is_void = _point(equation, place)
        is_lower, is_higher = trial[1] < c[1], trial[1] > b[1]
        is_done = is_between & (is_lower | is_higher)
        goes_on = is_beyond & is_lower
        further = np.where(goes_on, place + _GROWTH * (place - c[0]), onward)
        second, is_void_too = _point(equation, further)
        needs_second = goes_on | (is_between & ~is_done)
        points = chosen(goes_on, (c, trial, second), (b, c, chosen(needs_second, second, trial)))
        points = chosen(is_done, chosen(is_lower, (b, trial, c), (a, b, trial)), points)
        is_void = is_void | (needs_second & is_void_too)
        return ~is_void & ~is_done & (points[2][1] < points[1][1]), is_void, points

    (a, first), (b, second) = _point(equation, start[0]), _point(equation, start[1])
    a, b = chosen(a[1] < b[1], (b, a), (a, b))
    c, third = _point(equation, b[0] + _GROWTH * (b[0] - a[0]))
    is_void = first | second | third
    state = is_wanted & ~is_void & (c[1] < b[1]), is_void, (a, b, c)
    going, has_failed, points = repeat(step, state, 1000)
    return points, going | has_failed


def unbounded(equation: Equation, is_wanted: Any, start: Any) -> Any:
    """From a bracket of three points, or from two at which to start looking for one."""
    if len(start) == 2:
        (a, b, c), has_failed = _downhill(equation, is_wanted, start)
    else:
        (a, first), (b, second), (c, third) = (_point(equation, x) for x in start)
        has_failed = first | second | third
    is_bracket = (b[1] < a[1]) & (b[1] < c[1]) & ((a[0] - b[0]) * (b[0] - c[0]) > 0) & ~has_failed
    ends = np.minimum(a[0], c[0]), np.maximum(a[0], c[0])
    x, has_failed = _narrowed(equation, is_wanted & is_bracket, ends, b[0], 0.381966)
    return x, has_failed | ~is_bracket
