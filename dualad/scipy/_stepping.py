"""A solver for `solve_ivp` that runs one of SciPy's from switch to switch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate
from scipy.integrate import DenseOutput, OdeSolver

from dualad._core.watching import unwatched
from dualad.scipy._probes import Probe
from dualad.scipy._sensitivities import Problem
from dualad.scipy._switches import Switch, refusal
from dualad.scipy._tolerances import Tolerances

#: If this many steps in a row have trial points beyond a jump, the solution clings to it.
_CLINGING = 5
#: If this many switches fall within a millionth of the range, they accumulate.
_CROWD = 100


class _Interpolant(DenseOutput):  # type: ignore[misc]
    def __init__(self, t_old: float, t: float, curve: Callable[[Any], Any]) -> None:
        super().__init__(t_old, t)
        self._call_impl = curve


class Switching(OdeSolver):  # type: ignore[misc]
    """Steps with `inner`, a solver's class. A step ends at a switch, and the next starts afresh.

    stops: times that no step may pass.
    """

    t: float
    njev: int
    nlu: int

    def __init__(
        self,
        _: Any,
        t0: float,
        y0: Any,
        t_bound: float,
        vectorized: bool,
        *,
        problem: Problem,
        tolerances: Tolerances,
        inner: type[OdeSolver],
        stops: Sequence[float] = (),
        **options: Any,
    ) -> None:
        super().__init__(self._rate, t0, y0, t_bound, vectorized)
        self._problem, self._tolerances, self._kind = problem, tolerances, inner
        self._stops, self._span, self._options = stops, abs(t_bound - t0), options
        self._calls: list[tuple[Any, Probe]] = []
        self._pending: Switch | None = None
        self._clinging, self._has_stopped_short, self._next_step = 0, False, 0.0
        self._start_afresh()
        options.pop("first_step", None)

    def _rate(self, t: float, row: Any) -> Any:
        probe = self._problem.probe(t, row)
        self._calls.append((np.array(row), probe))
        rates = self._problem.lengthened(probe.result)
        self._tolerances.called(t, row, rates)
        return rates

    def _start_afresh(self) -> None:
        ahead = [t for t in self._stops if self.direction * (t - self.t) > 0]
        bound = min([self.t_bound, *ahead], key=lambda t: self.direction * t)
        self._factorised = np.array([self.njev, self.nlu])
        options = dict(self._options)
        if self._next_step:
            options["first_step"], self._next_step = min(self._next_step, abs(bound - self.t)), 0.0
        self._inner = self._kind(self.fun, self.t, self.y, bound, vectorized=False, **options)
        self._left = self._probe(self.t, self.y)

    def _probe(self, t: float, row: Any) -> Probe:
        for known, probe in self._calls[-2:]:
            if probe.t == t and np.array_equal(known, row):
                return probe
        return unwatched(self._problem.probe, t, row)

    def _step_impl(self) -> tuple[bool, str | None]:
        if self._pending is not None:  # only now, since an event may have ended the solve there
            with np.errstate(all="ignore"):
                self.y, self._pending = unwatched(self._across, self._pending), None
            self._start_afresh()
        elif self._next_step or self._inner.status == "finished":
            self._start_afresh()
        inner = self._inner
        self._calls.clear()
        message = inner.step()
        self.njev, self.nlu = map(int, self._factorised + np.array([inner.njev, inner.nlu]))
        if inner.status == "failed":
            return False, message
        self._curve = functools.cache(inner.dense_output)
        t, row = inner.t, inner.y
        if not (self._left.is_smooth and all(probe.is_smooth for _, probe in self._calls)):
            with np.errstate(all="ignore"):
                t, row = unwatched(self._up_to_switch, t, row)
        self.t, self.y, self._problem.last = t, row, self._left
        self._tolerances.reached(row)
        return True, None

    def _across(self, switch: Switch) -> Any:
        met, solver = self._problem.met, self._problem.solver
        way_out = "End the solve before it with a terminal event, or smooth the function."
        if switch.is_singular:
            raise refusal(solver, f"is singular at {switch.place:.6g}", way_out)
        if len(met) > _CROWD and abs(met[-_CROWD].place - switch.place) < 1e-6 * self._span:
            raise refusal(solver, f"jumps ever more often near {switch.place:.6g}", way_out)
        return self._problem.across(switch)

    def _up_to_switch(self, t: float, row: Any) -> tuple[float, Any]:
        """The end of the step that the inner solver has taken, or the first switch within it."""
        problem, left, right = self._problem, self._left, self._probe(t, row)

        def path(time: float) -> Probe:
            return problem.probe(time, self._curve()(time))

        # The solver's trial points show where to look for a piece that the step enters and leaves.
        low, high = sorted([left.t, t])
        beyond = [p for _, p in self._calls if low < p.t <= high and left.differs(p, False)]
        times = sorted({p.t for p in beyond if low < p.t < high}, reverse=bool(t < left.t))
        switch = next(problem.switches.along(path, [left, *map(path, times), right]), None)
        if switch is not None and switch.before.t != left.t and not switch.is_singular:
            later = problem.switches.probe(switch.after.t, switch.before.y)
            if switch.before.differs(later, closely=True):
                switch = self._retraced(switch)
            elif (end := self._short_of(switch)) is not None:
                return end
        self._clinging = self._clinging + 1 if beyond else 0
        if switch is None and self._clinging >= _CLINGING:
            switch = self._clung_to(t)
        if switch is None:
            self._left = right
            return t, row
        self._pending, self._left = switch, switch.before
        self._clinging, self._has_stopped_short = 0, False
        problem.met.append(switch)
        return float(switch.after.t), problem.lengthened(switch.after.y)

    def _clung_to(self, end: float) -> Switch | None:
        """A Runge-Kutta method can slide along a jump without ending a step beyond it."""
        problem, start = self._problem, self._left
        row, rate = problem.lengthened(start.y), problem.lengthened(start.result)

        def line(t: Any) -> Any:
            return np.transpose(row + np.multiply.outer(t - start.t, rate))

        def path(t: float) -> Probe:
            return problem.probe(t, line(t))

        switch = next(problem.switches.along(path, [start, path(end)]), None)
        if switch is None or not problem.switches.slides(switch):
            return None
        self._curve = functools.cache(lambda: line)
        return switch

    def _solved_again(self, end: float) -> Any:
        """The last step up to `end`. As it was taken across a jump, it was inaccurate."""
        self._curve()  # the solver that follows may overwrite what this is made from
        return scipy.integrate.solve_ivp(
            self.fun, (self.t, end), self.y, self._kind, dense_output=True, **self._options
        )

    def _short_of(self, switch: Switch) -> tuple[float, Any] | None:
        """Stop short of a switch that the state decides, so that only a tiny step crosses it."""
        rest = (switch.place - self.t) / 50
        if self._has_stopped_short or abs(rest) < 1e-9 * abs(switch.place):
            return None
        again = self._solved_again(switch.place - rest)
        t, row = again.t[-1], again.y[:, -1]
        if not again.success or self._left.differs(self._problem.probe(t, row), closely=False):
            return None
        self._has_stopped_short, self._next_step = True, 1.1 * abs(rest)
        self._curve = functools.cache(lambda: again.sol)
        return t, row

    def _retraced(self, switch: Switch) -> Switch:
        """A switch that time alone decides, with an accurate solution up to it."""
        problem, before, after = self._problem, switch.before, switch.after
        again = self._solved_again(before.t)
        first = problem.probe(before.t, again.y[:, -1])
        row = again.y[:, -1] + (after.t - before.t) * problem.lengthened(first.result)
        second = problem.probe(after.t, row)
        if not again.success or before.differs(first, False) or not first.differs(second, True):
            return switch
        self._curve = functools.cache(lambda: again.sol)
        return switch._replace(before=first, after=second)

    def _dense_output_impl(self) -> DenseOutput:
        return _Interpolant(self.t_old, self.t, self._curve())
