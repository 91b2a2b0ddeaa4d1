"""One step of each method for differential equations, on a lengthened state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from dualad._array.array import wrap
from dualad._linalg.elimination import solve
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY
from dualad.scipy._traced.regions import EPS, repeat
from dualad.scipy._traced.systems import System


class Step(NamedTuple):
    """A step from `t` of the signed length `h`, and what its method keeps to interpolate."""

    t: Any
    h: Any
    rows: Any
    stages: Any


class Trial(NamedTuple):
    rows: Any
    rates: Any
    stages: Any
    #: The square of the error, relative to the tolerances
    error: Any
    #: The times and states at which the function was called
    calls: Sequence[tuple[Any, Any]]
    #: The next step aims at this share of the length that the error allows.
    safety: Any = 0.9
    #: Whether stability limits the step, and not accuracy
    is_stiff: Any = False


class Norm(NamedTuple):
    """Each row's mean square counts in full, so that no derivative hides among many."""

    rtol: Any
    atol: Any

    def at(self, size: Any) -> Callable[[Any], Any]:
        """The squared norm for states of this size."""
        weights = 1 / (self.atol + self.rtol * size)
        return lambda x: np.sum(np.square(x * weights)) * (1 / size.shape[1])


def _combined(weights: Any, stages: Sequence[Any]) -> Any:
    """In the arithmetic of derivatives, whose products and sums a kernel may fuse."""
    pairs = zip(weights, stages, strict=False)
    terms = [STRONG_MULTIPLY(float(w), stage) for w, stage in pairs if w]
    return wrap(functools.reduce(ACCUMULATE, terms))


def _polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """It has no constant term, so the first coefficient is that of `x`."""
    return functools.reduce(lambda total, c: (total + c) * x, reversed(coefficients), 0.0)


class Method:
    #: The error of a step falls with this power of its length.
    power: int
    stages: int
    #: Whether a trial needs the last step that was accepted
    looks_back = False

    def tried(
        self, system: System, t: Any, rows: Any, rates: Any, h: Any, last: Step, norm: Norm
    ) -> Trial:
        raise NotImplementedError

    def change(self, system: System, step: Step, x: Any) -> Any:
        """How far the state has come at the share `x` of a step."""
        raise NotImplementedError


class RungeKutta(Method):
    """The explicit method whose tableau is that of SciPy's class."""

    def __init__(self, tableau: Any) -> None:
        self._tableau = tableau
        self.power, self.stages = tableau.error_estimator_order + 1, tableau.n_stages + 1

    def tried(
        self, system: System, t: Any, rows: Any, rates: Any, h: Any, last: Step, norm: Norm
    ) -> Trial:
        tableau, stages, calls = self._tableau, [rates], []
        for weights, c in zip([*tableau.A[1:], tableau.B], [*tableau.C[1:], 1], strict=True):
            calls.append((t + float(c) * h, rows + _combined(weights, stages) * h))
            stages.append(system.rates(*calls[-1]))
        new = calls[-1][1]
        error = h * h * self._error(stages, norm.at(np.maximum(abs(rows), abs(new))))
        # The last two calls have one time, so their differences show the fastest mode.
        pairs = stages[-2:], (calls[-2][1], new)
        rise, run = (np.sum(np.square(a[0] - b[0])) for a, b in pairs)
        return Trial(new, stages[-1], tuple(stages), error, calls, 0.9, h * h * rise > 6 * run)

    def _error(self, stages: Sequence[Any], squared: Callable[[Any], Any]) -> Any:
        return squared(_combined(self._tableau.E, stages))

    def change(self, system: System, step: Step, x: Any) -> Any:
        pairs = zip(self._tableau.P, step.stages, strict=True)
        return step.h * sum(_polynomial(p.tolist(), x) * stage for p, stage in pairs if p.any())


class EighthOrder(RungeKutta):
    """It has two estimates of its error, and three more stages for its interpolant."""

    def _error(self, stages: Sequence[Any], squared: Callable[[Any], Any]) -> Any:
        fifth, third = (squared(_combined(e, stages)) for e in (self._tableau.E5, self._tableau.E3))
        return np.where(fifth == 0, 0.0, fifth * (fifth / (fifth + 0.01 * third)))

    def change(self, system: System, step: Step, x: Any) -> Any:
        tableau, (t, h, rows, _), stages = self._tableau, step, list(step.stages)
        mean, first, last = _combined(tableau.B, stages), stages[0], stages[-1]
        for weights, c in zip(tableau.A_EXTRA, tableau.C_EXTRA, strict=True):
            stages.append(system.rates(t + float(c) * h, rows + _combined(weights, stages) * h))
        terms = [mean, first - mean, 2 * mean - first - last]
        terms += [_combined(weights, stages) for weights in tableau.D]
        total = 0.0
        for k, term in reversed(list(enumerate(terms))):
            total = (total + term) * (1 - x if k % 2 else x)
        return h * total


class Radau(Method):
    """Collocation at Radau's three points: the implicit method of order 5 that SciPy has too.

    See Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8. The stages are
    the changes of the state at the points. In the basis of the tableau's eigenvectors, Newton's
    method needs one real and one complex matrix, each of the size of the state alone.
    """

    power, stages, looks_back = 4, 3, True
    _MOST_ITERATIONS = 6

    def __init__(self) -> None:
        self._points = points = np.array([4 - 6**0.5, 4 + 6**0.5, 10]) / 10
        powers = polynomial.polyvander(points, 3)
        #: From the stages to the coefficients of the polynomial through them
        self._fit = np.linalg.inv(powers[:, 1:])
        values, vectors = np.linalg.eig((powers[:, :3] * [1, 2, 3]) @ self._fit)
        real, pair = np.argmin(abs(values.imag)), np.argmax(values.imag)
        self._real, self._complex = float(values[real].real), complex(values[pair].conj())
        basis = vectors[:, real].real, vectors[:, pair].real, vectors[:, pair].imag
        self._to_stages = np.stack(basis, 1)
        self._to_basis = np.linalg.inv(self._to_stages)

    def _change(self, stages: Sequence[Any], x: Any) -> Any:
        pairs = zip(self._fit.T, stages, strict=True)
        return sum(_polynomial(column.tolist(), x) * stage for column, stage in pairs)

    def change(self, system: System, step: Step, x: Any) -> Any:
        return self._change(step.stages, x)

    def tried(
        self, system: System, t: Any, rows: Any, rates: Any, h: Any, last: Step, norm: Norm
    ) -> Trial:
        points, eye = self._points.tolist(), np.eye(rows.shape[1])
        slopes, real, pair = system.jacobian(t, rows).T, self._real / h, self._complex * (1 / h)
        inverse, paired = (solve(shift * eye - slopes, eye) for shift in (real, pair))
        parts = np.real(paired), np.imag(paired)
        squared, rtol = norm.at(abs(rows)), np.min(norm.rtol)
        enough = np.maximum(10 * EPS / rtol, np.minimum(0.03, np.sqrt(rtol)))

        def calls(stages: Sequence[Any]) -> list[tuple[Any, Any]]:
            return [(t + c * h, rows + stage) for c, stage in zip(points, stages, strict=True)]

        def iteration(state: Any) -> Any:
            *_, count, before, stages = state
            found = [system.rates(*call) for call in calls(stages)]
            f, u, v = (_combined(row, found) for row in self._to_basis)
            z, x, y = (_combined(row, stages) for row in self._to_basis)
            u, v = u - (pair.real * x - pair.imag * y), v - (pair.real * y + pair.imag * x)
            solved = (
                (f - real * z) @ inverse,
                u @ parts[0] - v @ parts[1],
                u @ parts[1] + v @ parts[0],
            )
            moves = [_combined(row, solved) for row in self._to_stages]
            size = np.sqrt(sum(map(squared, moves)) / 3)
            # What is left is `size * ratio / (1 - ratio)`, if the moves go on shrinking by `ratio`.
            is_done = (size * size < enough * (before - size)) | (size <= 1e-3 * enough)
            may_converge = (size < before) | (count < 2)
            stages = tuple(a + b for a, b in zip(stages, moves, strict=True))
            return ~is_done & may_converge, is_done, count + 1, size, stages

        # The last step's polynomial is the first guess, unless that step was far shorter.
        is_near, end = abs(h) < 20 * abs(last.h), last.stages[-1]
        guesses = (self._change(last.stages, 1 + c * (h / last.h)) - end for c in points)
        first = True, False, 0.0, 0.0, tuple(np.where(is_near, guess, 0.0) for guess in guesses)
        _, is_done, count, _, stages = repeat(iteration, first, self._MOST_ITERATIONS)
        made = calls(stages)
        new = made[-1][1]
        defect = (rates - _combined(self._fit[0], stages) * (1 / h)) @ inverse
        error = norm.at(np.maximum(abs(rows), abs(new)))(defect)
        safety = 0.9 * (2 * self._MOST_ITERATIONS + 1) / (2 * self._MOST_ITERATIONS + count)
        error = np.where(is_done, error, 20.0)  # which about halves the step
        return Trial(new, system.rates(*made[-1]), stages, error, made, safety)
