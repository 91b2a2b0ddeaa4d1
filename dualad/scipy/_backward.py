"""Solving an adjoint equation, which starts again at each time where the states were read.

SciPy's solvers take longer to start than to take a step, and a fit may read hundreds of times. So
the explicit steps are taken here, with SciPy's coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import DOP853, RK45

from dualad.scipy._curves import SHARES, Curve


class Failed(Exception):
    """The adjoint equations could not be solved to the tolerances."""


class Course(NamedTuple):
    """An equation, and how it is to be solved."""

    rate: Callable[[float, Any], Any]
    #: The longest step that may start at a time
    reach: Callable[[float], float]
    rtol: float
    atol: float
    #: If given, it takes each step.
    curve: Curve | None


class _Tableau(NamedTuple):
    """The columns of its matrices weigh the stages, of which the one at `last` is the new state."""

    times: list[float]
    stages: Any
    last: int
    #: A row for each estimate of the error, and the power of the step with which that grows
    errors: Any
    power: int
    #: The change of the state at each of `SHARES`
    samples: Any


def _tableau(method: Any) -> _Tableau:
    last, extra = method.n_stages, getattr(method, "C_EXTRA", [])
    times = [*method.C.tolist(), 1.0, *map(float, extra)]
    stages, unit, x = np.zeros((len(times), len(times))), np.eye(len(times)), SHARES[:, None]
    stages[:last, : method.A.shape[1]], stages[last, :last] = method.A, method.B
    if method is RK45:
        samples = x ** np.arange(1, 5) @ method.P.T
        return _Tableau(times, stages, last, method.E[None], 5, samples)
    stages[last + 1 :], change = method.A_EXTRA, stages[last]
    terms = [change, unit[0] - change, 2 * change - unit[0] - unit[last], *method.D]
    samples = 0 * change
    for k in reversed(range(len(terms))):
        samples = (samples + terms[k]) * (1 - x if k % 2 else x)
    return _Tableau(times, stages, last, np.array([method.E5, method.E3]), 8, samples)


_LOW, _HIGH = _tableau(RK45), _tableau(DOP853)


class Explicit:
    """It takes `DOP853`'s steps, or `RK45`'s where the way is short or the equation is rough."""

    def __init__(self, course: Course) -> None:
        self._course = course
        #: The next step of `DOP853`, and about what share of it `RK45` would take
        self._step, self._share = math.inf, 0.55 * course.rtol**0.075
        #: It rises with each step that is rejected, and falls with each other one.
        self._roughness = 0

    def __call__(self, t: float, y: Any, end: float) -> Any:
        rate, reach, _, _, curve = self._course
        first, is_retry = rate(t, y), False
        while t != end:
            rest, longest = abs(end - t), reach(t)
            is_low = min(rest, longest) < 2 * self._share * self._step or self._roughness > 8
            tableau, unit = (_LOW, self._share) if is_low else (_HIGH, 1.0)
            length = min(self._step * unit, longest, rest)
            if length < min(rest, 8 * math.ulp(t)):
                raise Failed
            count = math.ceil(rest / length)
            later = end if count == 1 else t + (end - t) / count
            h, slopes = later - t, np.empty((len(tableau.times), len(y)))
            slopes[0] = first
            new = self._stages(tableau, t, y, h, slopes, range(1, tableau.last + 1))
            error = self._error(tableau, h, slopes, y, new)
            growth = min(0.9 * (error + 1e-30) ** (-1 / tableau.power), 1.0 if is_retry else 10.0)
            proposed = abs(h) * max(growth, 0.2) / unit
            is_cut = count == 1 and growth == 10 and self._step < math.inf
            self._step = max(proposed, self._step) if is_cut else proposed
            is_retry = error > 1
            self._roughness = min(max(self._roughness + (3 if is_retry else -1), 0), 30)
            if not is_retry:
                if curve is not None:
                    self._stages(tableau, t, y, h, slopes, range(tableau.last + 1, len(slopes)))
                    curve.append(y + (h * tableau.samples).dot(slopes), t, later)
                t, y, first = later, new, slopes[tableau.last]
        return y

    def _stages(
        self, tableau: _Tableau, t: float, y: Any, h: float, slopes: Any, wanted: range
    ) -> Any:
        """Fill in these rows of `slopes`, and return the state of the last."""
        rate, weights, state = self._course.rate, h * tableau.stages, y
        for k in wanted:
            state = y + weights[k, :k].dot(slopes[:k])
            slopes[k] = rate(t + tableau.times[k] * h, state)
        return state

    def _error(self, tableau: _Tableau, h: float, slopes: Any, old: Any, new: Any) -> float:
        """SciPy's norm of it. It is infinite where that is NaN."""
        scale = self._course.atol + self._course.rtol * np.maximum(abs(old), abs(new))
        errors = tableau.errors.dot(slopes[: tableau.last + 1]) / scale
        own, *lower = (float(x.dot(x)) for x in errors)
        error = own and abs(h) * own / math.sqrt((own + 0.01 * sum(lower)) * len(old))
        return math.inf if math.isnan(error) else error


def implicit(course: Course, kind: Any, jacobian: Any, t: float, y: Any, end: float) -> Any:
    """By one of SciPy's solvers. A stiff adjoint changes fast after a jump, so it starts afresh."""
    rate, reach, rtol, atol, curve = course
    if not np.isfinite(rate(t, y)).all():  # SciPy would never end
        raise Failed
    solver = kind(rate, t, y, end, rtol=rtol, atol=atol, jac=jacobian)
    while solver.status == "running":
        solver.max_step = reach(solver.t)
        solver.step()
        if solver.status == "failed":
            raise Failed
        if curve is not None:
            curve.add(solver.dense_output(), solver.t_old, solver.t)
    return solver.y
