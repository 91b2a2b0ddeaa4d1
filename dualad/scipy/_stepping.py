"""Running one of SciPy's solvers on a lengthened problem, from switch to switch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate
from scipy.integrate import DenseOutput, OdeSolver

from dualad._core.watching import unwatched
from dualad.scipy._curves import Curve
from dualad.scipy._probes import Probe
from dualad.scipy._sensitivities import Calls, Problem
from dualad.scipy._stiff import Jacobian, band, staggered
from dualad.scipy._switches import Switch, refusal

METHODS = {x: getattr(scipy.integrate, x) for x in "RK23 RK45 DOP853 Radau BDF LSODA".split()}
#: If this many steps in a row have trial points beyond a jump, the solution clings to it.
_CLINGING = 5
#: If this many switches fall within a millionth of the range, they accumulate.
_CROWD = 100


@dataclasses.dataclass
class Method:
    """A solver's class, with the user's options on floats."""

    kind: Any
    options: dict[str, Any]
    #: Times that no step may pass
    stops: Sequence[float] = ()
    _jacobian: Jacobian | None = None

    @property
    def tolerances(self) -> tuple[Any, Any]:
        return self.options.get("rtol", 1e-3), self.options.get("atol", 1e-6)

    @property
    def pattern(self) -> Any:
        """Where the rate's Jacobian has entries, if it was sparse in the last solve."""
        return self._jacobian and self._jacobian.pattern

    def without_jacobian(self) -> Method:
        """For a later solve, when the user's `jac` may no longer be called."""
        options = {key: value for key, value in self.options.items() if key != "jac"}
        if self.pattern is not None and self.kind is not METHODS["LSODA"]:
            options["jac_sparsity"] = self.pattern
        return Method(self.kind, options, self.stops)

    def settings(self, problem: Problem, rate: Calls) -> tuple[Any, dict[str, Any]]:
        """The class and the options for the lengthened problem."""
        kind, settings = self.kind, dict(self.options)
        if problem.is_plain:
            return kind, settings
        own = rate.tolerances.lengthened(is_mean=kind is not METHODS["LSODA"])
        is_scipys = kind.__module__.startswith("scipy.")
        settings |= {key: value for key, value in own.items() if is_scipys or key in settings}
        users, widths = settings.get("jac"), (settings.get("lband"), settings.get("uband"))
        if issubclass(kind, METHODS["LSODA"]):
            self._jacobian = found = problem.jacobian(users, band(problem.size, *widths))
            banded = functools.partial(found.banded, below=widths[0], above=widths[1])
            settings["jac"] = found.whole if widths == (None, None) else banded
        elif issubclass(kind, (METHODS["BDF"], METHODS["Radau"])):
            self._jacobian = found = problem.jacobian(users, settings.pop("jac_sparsity", None))
            kind, settings["jac"] = (staggered(kind), found) if is_scipys else (kind, found.whole)
        elif users is not None:
            settings["jac"] = problem.jacobian(users, None).whole
        return kind, settings


def stepped(
    problem: Problem,
    method: Method,
    span: Any,
    rate: Calls,
    curve: Curve | None = None,
    **outputs: Any,
) -> Any:
    """`solve_ivp` for the lengthened problem. `outputs` are its options that say what to return."""
    kind, settings = method.settings(problem, rate)
    if problem.starts_undefined and hasattr(kind, "n_stages"):
        # SciPy would choose a first step of NaN, which it never finds too small.
        settings["first_step"] = settings.get("first_step") or abs(span[1] - span[0]) or None
    if not problem.is_plain:
        problem.is_wary |= problem.trace is None  # its probes are there anyway
        own = {"problem": problem, "rate": rate, "stops": method.stops, "curve": curve}
        kind, settings = Switching, settings | own | {"inner": kind}
    return scipy.integrate.solve_ivp(rate, span, rate.tolerances.start, kind, **outputs, **settings)


class _Interpolant(DenseOutput):  # type: ignore[misc]
    def __init__(self, t_old: float, t: float, curve: Callable[[Any], Any]) -> None:
        super().__init__(t_old, t)
        self._call_impl = curve


class Switching(OdeSolver):  # type: ignore[misc]
    """Steps with `inner`, a solver's class. A step ends at a switch, and the next starts afresh.

    stops: times that no step may pass.
    curve: if given, it takes the solution over each step.
    """

    t: float
    njev: int
    nlu: int
    _path: Callable[[Any], Any] | None

    def __init__(
        self,
        _: Any,
        t0: float,
        y0: Any,
        t_bound: float,
        vectorized: bool,
        *,
        problem: Problem,
        rate: Calls,
        inner: type[OdeSolver],
        stops: Sequence[float],
        curve: Curve | None,
        **options: Any,
    ) -> None:
        super().__init__(rate, t0, y0, t_bound, vectorized)
        self.fun = self._noted if problem.is_wary else rate
        self._problem, self._rate, self._kind, self._whole = problem, rate, inner, curve
        self._stops, self._span, self._options = stops, abs(t_bound - t0), options
        #: Those of this step. Each has its probe, unless the rate is compiled.
        self._calls: list[tuple[float, Any, Probe | None]] = []
        self._pending: Switch | None = None
        self._clinging, self._has_stopped_short, self._next_step = 0, False, 0.0
        self._start_afresh()
        options.pop("first_step", None)

    def _noted(self, t: float, row: Any) -> Any:
        rates = self._rate(t, row)
        self._calls.append((t, np.array(row), None if self._problem.trace else self._problem.last))
        return rates

    def _start_afresh(self) -> None:
        ahead = [t for t in self._stops if self.direction * (t - self.t) > 0]
        bound = min([self.t_bound, *ahead], key=lambda t: self.direction * t)
        self._factorised = self.njev, self.nlu
        options = dict(self._options)
        if self._next_step:
            options["first_step"], self._next_step = min(self._next_step, abs(bound - self.t)), 0.0
        self._inner = self._kind(self.fun, self.t, self.y, bound, vectorized=False, **options)
        #: The call at which the next step starts, if it has been made
        self._left = None if self._problem.trace else self._probe(self.t, self.y)

    def _probe(self, t: float, row: Any) -> Probe:
        for time, known, probe in self._calls[-2:]:
            if probe and time == t and np.array_equal(known, row):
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
        self.njev, self.nlu = (
            int(self._factorised[0] + inner.njev),
            int(self._factorised[1] + inner.nlu),
        )
        self.nfev = self._rate.count
        if inner.status == "failed":
            return False, message
        t, row, self._path = inner.t, inner.y, None
        if self._problem.is_wary and (beyond := self._beyond(t, row)) is not None:
            with np.errstate(all="ignore"):
                t, row = unwatched(self._up_to_switch, t, row, beyond)
        if self._whole is not None:
            self._whole.add(self._curve(), self.t, t)
        self.t, self.y, self._problem.last = t, row, self._left
        self._rate.tolerances.reached(row)
        return True, None

    def _curve(self) -> Callable[[Any], Any]:
        """The solution over the last step."""
        self._path = self._inner.dense_output() if self._path is None else self._path
        return self._path

    def _beyond(self, t: float, row: Any) -> list[float] | None:
        """The times of the trial points that lie on another piece than the start of this step.

        It is None if the step surely holds no switch.
        """
        problem, lookout, left = self._problem, self._problem.lookout, self._left
        low, high = sorted([self.t, t])
        if lookout is None:
            probes = [probe for *_, probe in self._calls if probe]
            if left is None or all(probe.is_smooth for probe in (left, *probes)):
                return None
            return [p.t for p in probes if low < p.t <= high and left.differs(p, False)]
        calls = (call for call in self._calls if low < call[0] <= high)
        times, rows, _ = zip((self.t, self.y, None), *calls, (t, row, None), strict=True)
        points = np.array(times), np.array(rows)[:, : problem.size]
        jumps, is_singular = lookout.marks(*points, self.t == problem.start)
        if not (jumps or is_singular or lookout.has_unknown):
            self._left, self._clinging = None, 0
            return None
        return points[0][lookout.beyond(*points)].tolist() if jumps else []

    def _across(self, switch: Switch) -> Any:
        met, solver = self._problem.met, self._problem.solver
        way_out = "End the solve before it with a terminal event, or smooth the function."
        if switch.is_singular:
            raise refusal(solver, f"is singular at {switch.place:.6g}", way_out)
        if len(met) > _CROWD and abs(met[-_CROWD].place - switch.place) < 1e-6 * self._span:
            raise refusal(solver, f"jumps ever more often near {switch.place:.6g}", way_out)
        return self._problem.across(switch)

    def _up_to_switch(self, t: float, row: Any, beyond: list[float]) -> tuple[float, Any]:
        """The end of the step that the inner solver has taken, or the first switch within it."""
        problem, right = self._problem, self._probe(t, row)
        left = self._left or self._probe(self.t, self.y)

        def path(time: float) -> Probe:
            return problem.probe(time, self._curve()(time))

        # The solver's trial points show where to look for a piece that the step enters and leaves.
        times = sorted(set(beyond) - {t}, reverse=bool(t < left.t))
        switch = next(problem.switches.along(path, [left, *map(path, times), right]), None)
        if switch is not None and switch.before.t != left.t and not switch.is_singular:
            later = problem.switches.probe(switch.after.t, switch.before.y)
            if switch.before.differs(later, closely=True):
                switch = self._retraced(switch)
            elif (end := self._short_of(left, switch)) is not None:
                return end
        self._clinging = self._clinging + 1 if beyond else 0
        if switch is None and self._clinging >= _CLINGING:
            switch = self._clung_to(left, t)
        if switch is None:
            self._left = right
            return t, row
        self._pending, self._left = switch, switch.before
        self._clinging, self._has_stopped_short = 0, False
        problem.meet(switch)
        return float(switch.after.t), problem.lengthened(switch.after.y)

    def _clung_to(self, start: Probe, end: float) -> Switch | None:
        """A Runge-Kutta method can slide along a jump without ending a step beyond it."""
        problem = self._problem
        row, rate = problem.lengthened(start.y), problem.lengthened(start.result)

        def line(t: Any) -> Any:
            return np.transpose(row + np.multiply.outer(t - start.t, rate))

        def path(t: float) -> Probe:
            return problem.probe(t, line(t))

        switch = next(problem.switches.along(path, [start, path(end)]), None)
        if switch is None or not problem.switches.slides(switch):
            return None
        self._path = line
        return switch

    def _solved_again(self, end: float) -> Any:
        """The last step up to `end`. As it was taken across a jump, it was inaccurate."""
        self._curve()  # the solver that follows may overwrite what this is made from
        return scipy.integrate.solve_ivp(
            self.fun, (self.t, end), self.y, self._kind, dense_output=True, **self._options
        )

    def _short_of(self, left: Probe, switch: Switch) -> tuple[float, Any] | None:
        """Stop short of a switch that the state decides, so that only a tiny step crosses it."""
        rest = (switch.place - self.t) / 50
        if self._has_stopped_short or abs(rest) < 1e-9 * abs(switch.place):
            return None
        again = self._solved_again(switch.place - rest)
        t, row = again.t[-1], again.y[:, -1]
        if not again.success or left.differs(self._problem.probe(t, row), closely=False):
            return None
        self._has_stopped_short, self._next_step = True, 1.1 * abs(rest)
        self._path = again.sol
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
        self._path = again.sol
        return switch._replace(before=first, after=second)

    def _dense_output_impl(self) -> DenseOutput:
        return _Interpolant(self.t_old, self.t, self._curve())
