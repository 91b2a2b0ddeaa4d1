"""Reverse mode through a solve with many parameters, by the adjoint equations.

The state y is solved for alone. A cotangent then goes back by a' = -a df/dy, and jumps by the
cotangent of each state that was read. At the start it is that of the first state, and the integral
of a df/dp is that of the parameters. The cost does not grow with their number.

Where that would not do, or would take longer, the sensitivity equations are solved after all: for
many cotangents, for traced ones, and for a tangent.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate as theirs

from dualad._autodiff.modes.adjoint import Adjoint, make_result
from dualad._autodiff.modes.dual import make_dual
from dualad._autodiff.transforms.sensitivity import Sensitivities
from dualad._compiler.ir.costs import work_of
from dualad._core.levels import Level, new_level
from dualad._core.values import Number, Shape, Value, primal
from dualad.scipy._backward import Course, Explicit, Failed, implicit
from dualad.scipy._curves import Curve, integral
from dualad.scipy._probes import recording
from dualad.scipy._rates import Compiled, Rate, Trace
from dualad.scipy._sensitivities import Problem
from dualad.scipy._stepping import METHODS, Method, stepped
from dualad.scipy._stiff import Jacobian, staggered

#: About how many solves of the state alone one cotangent costs, and the least number of directions
#: for which that is ever worth it
_SOLVES, _FEW = 3, 16
#: A step back spans at most this many steps of the state, lest it pass over a narrow feature.
_STRIDE = 6
#: One polynomial spans this many steps of `odeint`.
_MERGED = 3
#: An implicit method takes about this many steps to regain its order after a jump.
_RESTART = 20


def _cost_of_sensitivities(trace: Trace, directions: int) -> float:
    """In solves of the state alone, from rough nanoseconds for one call and a solver's own work."""
    graph = trace.equation.graph
    work = trace.equation.derived("work", lambda: work_of(graph))
    alone = 15_000 + 400 * len(graph.nodes) + work
    each = 2 * work + 10 * graph.inputs[1].size + sum(x.size for x in trace.captured)
    return 1.5 * (15_000 + 2_400 * len(graph.nodes) + directions * each) / alone


def deferred_level(problem: Problem, method: Method) -> Level | None:
    """The level of reverse mode, if it is the only one, and the adjoint equations would pay."""
    if problem.trace is None or method.kind not in METHODS.values():
        return None
    inputs = [x for x in (problem.y0, *problem.trace.captured) if isinstance(x, Value)]
    if not inputs or not all(
        type(x) is Adjoint and x._level is inputs[0]._level and not isinstance(x._value, Value)
        for x in inputs
    ):
        return None
    directions = problem.layers.count_reverse(inputs)
    is_many = directions >= _FEW and _cost_of_sensitivities(problem.trace, directions) > 2 * _SOLVES
    return inputs[0]._level if is_many else None


class Outline(NamedTuple):
    """What is known of a solve by `odeint`."""

    times: Any
    rows: Any
    #: The times at which it called the rate, which show its steps
    calls: Any


class Solution:
    """A solve of the state alone, up to `end`. It never calls the function of the user."""

    def __init__(
        self,
        problem: Problem,
        method: Method,
        end: float,
        may_be_stiff: bool,
        outline: Curve | Outline,
    ) -> None:
        assert problem.trace is not None
        assert problem.deferred is not None
        self._level, self._may_be_stiff, self._outline = problem.deferred, may_be_stiff, outline
        self._span, self._method = (float(problem.start), float(end)), method.without_jacobian()
        self._y0, self._solver = np.array(primal(problem.y0), float), problem.solver
        inputs: list[Any] = [problem.y0, *problem.trace.captured]
        self._has_y0 = isinstance(problem.y0, Value)
        self._records = [x._record for x in inputs[not self._has_y0 :]]
        self.shapes = [x.shape for x in inputs[not self._has_y0 :]]
        self._trace = problem.trace._replace(captured=[np.array(primal(x))[()] for x in inputs[1:]])
        self._pattern, self._readings = method.pattern, itertools.count(1)

    def states(self, rows: Any, times: Any) -> Number:
        """The `rows`, which are the states at `times`, as a result of reverse mode."""
        reading = _Reading(self, np.array(times, float), next(self._readings))
        return make_result(self._level, np.array(rows), self._records, reading)

    def contents(self) -> list[Any]:
        return [self._y0, np.array(self._span), *self._trace.parameters]

    @functools.cached_property
    def _parameters(self) -> Any:
        return np.concatenate([np.zeros(0), *self._trace.captured], axis=None)

    @functools.cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._trace, (), self._parameters[None], None)

    @functools.cached_property
    def _curve(self) -> Curve:
        """`odeint` keeps no steps, but it soon gives the states at any times again."""
        if isinstance(outline := self._outline, Curve):
            return outline
        (start, end), options = self._span, self._method.options
        sign, (rtol, atol) = np.sign(end - start), self._method.tolerances
        keys = np.unique(sign * outline.calls)
        inside = keys[(keys > sign * start) & (keys < sign * end)][_MERGED - 1 :: _MERGED]
        stops = [t for t in self._method.stops if sign * (t - start) > 0] or None
        settings = {"ml": options["lband"], "mu": options["uband"], "tcrit": stops, "mxstep": 10**6}
        settings |= {"rtol": rtol, "atol": atol, "hmax": options.get("max_step", 0.0)}

        def solution(times: Any) -> Any:
            return theirs.odeint(self._compiled.rate, self._y0, times, tfirst=True, **settings)

        curve = Curve.through(solution, np.concatenate([[start], sign * inside, [end]]))
        allowed = 1e3 * (atol + rtol * abs(outline.rows).max(0))
        if not np.all(abs(curve.at(outline.times) - outline.rows) <= allowed):
            raise Failed
        return curve

    def _jacobian(self, t: float) -> Any:
        found = Jacobian(self._compiled.slopes, len(self._y0), (), None, self._pattern)
        return found.stack(t, self._curve(t))

    @functools.cached_property
    def _explicit_steps(self) -> float:
        """About how many an explicit method needs to stay stable, from a few norms on the way."""
        mesh = self._curve.mesh
        times = mesh[np.linspace(0, len(mesh) - 1, 6).astype(int)]
        norms = np.nan_to_num([abs(self._jacobian(t)).sum(1).max() for t in times], nan=np.inf)
        return float(np.maximum(norms[1:], norms[:-1]) @ abs(np.diff(times))) / 3

    def _back(self, jumps: Sequence[tuple[float, Any]], rtol: float, adjoint: Curve | None) -> Any:
        """The adjoint at the last of the times in `jumps`. At each, that is added to it."""
        curve, size = self._curve, len(self._y0)
        function = self._trace.equation.adjoint_rate().bound(self._trace.parameters)
        mesh, longest = curve.keys, self._method.options.get("max_step", np.inf)

        def reach(t: float) -> float:
            place = bisect.bisect_left(mesh, key := t * curve.direction) - _STRIDE
            return min(longest, key - mesh[place] if place > 0 else math.inf)

        atol = max(1e-3 * rtol, 1e-15)
        course = Course(lambda t, a: function(t, curve(t), a), reach, rtol, atol, adjoint)
        solve: Callable[[float, Any, float], Any] = Explicit(course)
        if self._may_be_stiff and self._explicit_steps > len(mesh) + _RESTART * len(jumps):
            jacobian = Jacobian(None, size, (), lambda t, _: -self._jacobian(t).T, None)
            kind = staggered(theirs.Radau if self._method.kind is theirs.Radau else theirs.BDF)
            solve = functools.partial(implicit, course, kind, jacobian)
        a = np.zeros(size)
        for (t, jump), (end, _) in itertools.pairwise(jumps):
            a = solve(t, a + jump, end)
        return a + jumps[-1][1]

    def _pulled(self, times: Any, cotangent: Any) -> Any:
        """The cotangents of the first state and of the parameters, end to end."""
        curve, (start, _), (rtol, atol) = self._curve, self._span, self._method.tolerances
        sizes = np.maximum(curve.largest, np.maximum(atol, 1e-300))
        unit = np.max(abs(cotangent) * (sizes / sizes.max()))
        keys, places = np.unique(np.append(times, start) * -curve.direction, return_inverse=True)
        totals = np.zeros((len(keys), len(sizes)))
        np.add.at(totals, places[:-1], cotangent / unit)
        rtol, adjoint = max(float(np.min(rtol)), 1e-13), Curve() if self._parameters.size else None
        jumps = zip((keys * -curve.direction).tolist(), totals, strict=True)
        first = self._back(list(jumps), rtol, adjoint)
        rest = np.zeros(self._parameters.size)
        if adjoint is not None and len(keys) > 1:
            gradients, parameters = self._trace.equation.gradients(), self._trace.parameters

            def integrand(*rows: Any) -> Any:
                return gradients.with_rows(gradients([*rows, *parameters]), len(rows[0]))[0]

            width = gradients.row_sizes[0]
            if (rest := integral(integrand, curve, adjoint, rtol, self._parameters, width)) is None:
                raise Failed
        return unit * np.concatenate([first[: len(first) * self._has_y0], rest])

    def by_adjoints(self, times: Any, cotangents: Any, number: int) -> Any:
        """A row of `_pulled` for each of the `cotangents`, or None if it is left to sensitivities.

        Each reading takes a solve of its own, so those with a high `number` share the other way.
        """
        found = np.zeros((len(cotangents), sum(map(math.prod, self.shapes))))
        read = np.any(cotangents != 0, 2)
        inside = (times >= min(self._span)) & (times <= max(self._span))
        if not np.isfinite(cotangents).all() or np.any(read & ~inside):
            return None
        # Besides `Failed`, a matrix may be singular, or a rule of the user's may need numbers.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            if not self._curve.keys:
                raise Failed
            solves = np.count_nonzero(read.any(1)) + read.sum() / len(self._curve.keys)
            if _SOLVES * solves * number > _cost_of_sensitivities(self._trace, found.shape[1]):
                return None
            for k in np.flatnonzero(read.any(1)):
                found[k] = self._pulled(times[read[k]], cotangents[k, read[k]])
            return found
        return None

    @functools.cached_property
    def _lengthened(self) -> Any:
        """The solve again, with a direction for each traced number."""
        sizes = list(map(math.prod, self.shapes))
        seeds = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], 1)
        with new_level((sum(sizes),)) as level, recording(None), np.errstate(all="ignore"):
            values = [self._y0] * self._has_y0 + self._trace.captured
            pairs = zip(values, seeds, strict=True)
            duals = [make_dual(level, x, seed.reshape(-1, *x.shape)) for x, seed in pairs]
            y0 = duals.pop(0) if self._has_y0 else self._y0
            trace = self._trace._replace(captured=duals)
            rate = Rate(trace.evaluated, lambda t, y: (t, y))
            problem = Problem(rate, self._span[0], y0, self._solver, trace)
            solve = functools.partial(stepped, problem, self._method, self._span, dense_output=True)
            return problem.solved(solve, self._span[1], *self._method.tolerances)

    def by_sensitivities(self, times: Any) -> Sensitivities:
        found, size, count = self._lengthened, len(self._y0), sum(map(math.prod, self.shapes))
        rows = np.full((count, size, len(times)), np.nan)
        reached = found.success | ((times - found.t[0]) * (found.t[-1] - times) >= 0)
        if len(found.t) > 1 and reached.any():
            rows[..., reached] = found.sol(times[reached])[size:].reshape(count, size, -1)
        return Sensitivities(rows.T.reshape(-1, count), self.shapes, (len(times), size))


class _Reading(NamedTuple):
    """The linearization of the states at some times."""

    solution: Solution
    times: Any
    #: Its place among the readings of that solution, from 1
    number: int

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self.solution.by_sensitivities(self.times).push(tangents, lead)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Number]:
        solution, found = self.solution, None
        if type(cotangent) is np.ndarray and cotangent.dtype.kind == "f":
            each = cotangent.reshape(math.prod(lead), *cotangent.shape[len(lead) :])
            found = solution.by_adjoints(self.times, each, self.number)
        if found is None:
            return solution.by_sensitivities(self.times).pull(cotangent, lead)
        parts = np.split(found, np.cumsum(list(map(math.prod, solution.shapes)))[:-1], 1)
        return [
            x.reshape(lead + shape)[()] for x, shape in zip(parts, solution.shapes, strict=True)
        ]
