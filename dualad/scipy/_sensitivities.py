"""An initial value problem with its sensitivity equations, as one that SciPy can solve.

The *lengthened* state is one vector of floats: the state, followed by its derivatives, `copies`
parts of `size` elements in all. `Layers` converts between that and traced values. The lengthened
rate is compiled from a trace if there is one. Otherwise each call runs the user's function.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_inexact, holds_values
from dualad._autodiff.modes.adjoint import make_input
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._autodiff.transforms.sensitivity import Layers, floats_of
from dualad._core.levels import Level, inside_transform
from dualad._core.values import Number
from dualad._core.watching import Step, unwatched, watching
from dualad._numpy.composing import constant
from dualad._rules.structure import concatenate, flat
from dualad.scipy._lookout import Lookout, MaySwitch
from dualad.scipy._probes import Probe, is_recording, recording, reveal
from dualad.scipy._rates import Compiled, Rate, Trace, traced_rate
from dualad.scipy._solving import advanced, given, is_traced, on_floats
from dualad.scipy._stiff import Jacobian
from dualad.scipy._switches import Switch, Switches
from dualad.scipy._tolerances import Rescaled, Tolerances

Result = TypeVar("Result")

#: The calls of a solver are reviewed in batches: the first alone, then a few, then ever more.
_FEW_CALLS, _MOST_CALLS, _MOST_NUMBERS = 64, 1024, 1 << 17
#: The function itself gives about this many entries of its Jacobian in one call.
_ENTRIES = 256


class NeedsSensitivities(Exception):
    """It ends a solve for the state alone, which has met a switch or a traced value."""


class Calls:
    """The lengthened rate for one solve. Checks cost little when they see many calls at once."""

    def __init__(
        self, rate: Callable[..., Any], tolerances: Tolerances, lookout: Lookout | None, size: int
    ) -> None:
        self._rate, self.tolerances, self._lookout, self._size = rate, tolerances, lookout, size
        self._most = int(np.clip(_MOST_NUMBERS // max(tolerances.start.size, 1), 8, _MOST_CALLS))
        self._batch = 1
        #: The time, the state and the rate at the latest calls
        self.log: list[tuple[float, Any, Any]] = []
        #: The number of all calls, and the times of those that were reviewed
        self.count, self.times = 0, list[float]()

    def __call__(self, t: float, row: Any) -> Any:
        rates = self._rate(t, row)
        self.log.append((t, row.copy(), rates))
        self.count += 1
        if len(self.log) >= self._batch:
            self.review()
        return rates

    def review(self) -> None:
        if not self.log:
            return
        times, *parts = zip(*self.log, strict=True)
        rows, rates = (np.concatenate(x).reshape(len(x), x[0].size) for x in parts)
        self.log, self._batch = self.log[-1:], min(max(4 * self._batch, _FEW_CALLS), self._most)
        self.times += times
        self.tolerances.called(times, rows, rates)
        if len(times) > 1 and self._lookout is not None and not self._lookout.is_idle:
            states = rows[:, : self._size]
            if any(self._lookout.marks(np.array(times, float), states, len(times) == self.count)):
                raise MaySwitch


class Problem:
    """y' = rate(t, y) with y(start) = y0. `solver` is a name for messages.

    The `trace` of the rate is made here, unless it is given.
    """

    def __init__(
        self, rate: Rate, start: Any, y0: Any, solver: str, trace: Trace | None = None
    ) -> None:
        self._rate, self.solver, self.layers = rate, solver, Layers(solver)
        self.start, y0 = floats_of(start, solver), np.atleast_1d(wrap_writable(as_inexact(y0)))
        if y0.ndim != 1:
            raise ValueError("the initial state must have one axis")
        self.y0: Number = as_inexact(advanced(self.rate, start, y0, self.start))
        self.size, self.switches = y0.size, Switches(self.rate, self.layers, solver)
        #: Those that the solution has met
        self.met: list[Switch] = []
        #: The latest call of the function itself
        self.last: Probe | None = None
        #: Whether the first rate, or a derivative of it, is NaN
        self.starts_undefined = False
        #: Whether each step must be examined for switches, and the solver be able to stop at one
        self.is_wary = False
        #: While the state is solved for alone, the level of reverse mode that it depends on
        self.deferred: Level | None = None
        #: If set, it makes traced states from plain ones and their times.
        self.attach: Callable[[Any, Any], Number] | None = None
        self.lookout: Lookout | None = None
        self._compiled: Compiled | None = None
        with recording(None):
            self._first = Probe(self.rate, np.float64(self.start), self.y0)
            meets_traced = (
                any(map(is_traced, (self.y0, self._first.result))) or self._first.operands
            )
            #: Whether there seems to be nothing to differentiate by
            self.is_idle = not meets_traced and not inside_transform()
            self.trace = trace or self._traced()

    def _traced(self) -> Trace | None:
        if not self.size or self.y0.dtype.kind != "f" or self.is_idle:
            return None
        floats_of(self._first.result, self.solver)  # It raises for intervals.
        return traced_rate(self._rate, self.size)

    @property
    def copies(self) -> int:
        return self.layers.copies

    @property
    def is_plain(self) -> bool:
        return self.layers.is_empty and self.deferred is None

    def rate(self, t: Any, y: Any) -> Any:
        arguments = self._rate.arguments(t, given(as_inexact(y)))
        return np.ravel(wrap_writable(as_inexact(self._rate.function(*arguments))))

    def probe(self, t: float, row: Any) -> Probe:
        """Call `rate` at a lengthened state."""
        y = self.layers.traced(row)
        return self.switches.probe(
            np.float64(t), make_input(self.deferred, y) if self.deferred else y
        )

    def lengthened(self, x: Any) -> Any:
        return self.layers.lengthened(x)

    def _called(self, t: float, row: Any) -> Any:
        """The lengthened rate from the function itself."""
        last, now = self.last, self.probe(t, row)
        self.last = now
        if last and not (self.is_wary or self.is_plain) and self._may_switch_between(last, now):
            raise MaySwitch
        return self.lengthened(now.result)

    def _may_switch_between(self, last: Probe, now: Probe) -> bool:
        def between() -> Any:
            return unwatched(self.switches.probe, (last.t + now.t) / 2, (wrap(last.y) + now.y) / 2)

        if last.differs(now, closely=False):
            return True
        return last.t != now.t and (now.has_unknown or last.may_pass_singularity(now, between))

    def _aside(self, t: float, row: Any) -> Any:
        """As `_called`, for a call that is not looked at."""
        return self.lengthened(self.probe(t, row).result)

    def _inputs(self) -> Any:
        """A row for each part of the lengthened state: the first state, then the parameters."""
        captured = self.trace.captured if self.trace else []
        inputs = concatenate([self.y0, *map(flat, captured)], -1)
        return self.lengthened(inputs).reshape(self.copies, -1)

    @functools.cached_property
    def _has_tests(self) -> bool:
        """Whether the function tests traced values. A trace may have only their plain numbers."""
        return bool(self._first.counted(closely=False)) or self._first.has_unknown

    def _first_call(self) -> None:
        probe = self.probe(self.start, self.lengthened(self.y0))
        self.starts_undefined = bool(np.isnan(self.lengthened(probe.result)).any())
        for record in probe.counted(closely=False):
            for operand in filter(is_traced, record.operands):
                self.lengthened(unwatched(np.sum, wrap(operand)))

    def _compile(self, inputs: Any) -> bool:
        """False if the trace has no derivatives, or does not give what the function gave."""
        assert self.trace is not None
        widths, size = self.layers.widths, self.size
        try:
            self._compiled = Compiled(self.trace, widths, inputs[:, size:], self._aside)
            self.lookout = Lookout(self.trace, self.layers.order, self._has_tests)
        except Exception:  # such as from a rule of the user's that needs numbers
            return False
        rates = self._compiled.rate(self.start, inputs[:, :size].ravel())
        self.starts_undefined = bool(np.isnan(rates).any())
        self.is_wary |= self.lookout.has_unknown
        expected = floats_of(self._first.result, self.solver)
        with np.errstate(all="ignore"):
            scale = abs(expected).max() + abs(inputs[0, :size]).max()
            return not np.any(abs(rates[:size] - expected) > 1e-6 * abs(expected) + 1e-9 * scale)

    def forget_trace(self) -> None:
        self.trace = self._compiled = self.lookout = self.deferred = None

    def solved_plainly(self, solve: Callable[[Calls], Result]) -> Result:
        """`solve(rate)` at SciPy's speed. A number that the user made by hand may yet appear."""
        steps, (function, arguments, _) = list[Step](), self._rate

        def rate(t: float, y: Any) -> Any:
            result = function(*arguments(t, y))
            if steps or holds_values(result):
                raise NeedsSensitivities
            rates = np.array(result).ravel()
            if t == self.start and np.any(rates != rates):
                raise NeedsSensitivities  # SciPy alone would never return: see `starts_undefined`.
            return rates

        inputs = floats_of(self.y0, self.solver)[None]
        with recording(None), watching(steps.append):
            return solve(Calls(rate, Tolerances(1.0, 1.0, inputs, self.size, 0.0), None, self.size))

    def solved(self, solve: Callable[[Calls], Result], end: float, rtol: Any, atol: Any) -> Result:
        """`solve(rate)` for the lengthened problem, until the tolerances were right."""
        rtol, atol = (floats_of(x, self.solver) for x in (rtol, atol))
        calls: list[Calls] = []

        def run() -> Result | None:
            if not self.trace or (self._has_tests and not self.deferred):
                # A first call finds nearly all that is traced, and saves solving twice.
                self.layers.settled(self._first_call)
            inputs = self._inputs() if self.deferred else self.layers.settled(self._inputs)
            if self.trace and not self._compile(inputs):
                was_deferred = self.deferred
                self.forget_trace()
                if was_deferred:
                    raise NeedsSensitivities
                return run()
            rate = self._compiled.rate if self._compiled else self._called
            aside = self._compiled.rate if self._compiled else lambda *x: unwatched(self._aside, *x)
            tolerances = Tolerances(rtol, atol, inputs, self.size, abs(end - self.start))
            while True:
                lookout = None if self.is_wary or self.is_plain else self.lookout
                self.met, self.last = [], None
                calls[:] = [Calls(rate, tolerances, lookout, self.size)]
                with contextlib.suppress(Rescaled):
                    try:
                        result = solve(calls[0])
                        calls[0].review()
                    except MaySwitch:
                        self.is_wary = True
                        continue
                    if self.layers.has_grown or not tolerances.revised(aside):
                        return result

        with recording(None):
            result: Any = run() if self.deferred else self.layers.settled(run)
        if is_recording():
            with recording(None):
                last = [self.last] if self.last else [self.probe(*x[:2]) for x in calls[0].log[-1:]]
            reveal([self._first, *(last or [self._first]), *(x.after for x in self.met)])
        return result

    def meet(self, switch: Switch) -> None:
        if self.deferred:
            raise NeedsSensitivities
        self.met.append(switch)

    def across(self, switch: Switch) -> Any:
        """The lengthened state just after a switch, with what the move of the switch adds."""
        before, after = switch.before, switch.after
        y = wrap(after.y)
        if (shift := self.switches.shift(switch)) is not None:
            y = y + (advanced(self.rate, before.t, wrap(before.y), before.t + shift) - before.y)
            y = advanced(self.rate, after.t + shift, y, after.t)
        return self.lengthened(y)

    def clear_of_switches(self, t: Any, y: Any) -> tuple[Any, Any]:
        """A time at a switch, and the state there, are taken from just before it."""
        for _, before, after, *_ in self.met:
            if min(before.t, after.t) <= t <= max(before.t, after.t):
                return before.t, wrap(before.y)
        return t, y

    def states(self, rows: Any, times: Any) -> Any:
        """The traced states from lengthened ones, which are those at these constant times."""
        return wrap_writable(self.attach(rows, times) if self.attach else self.layers.traced(rows))

    def moved(self, states: Any, times: Any) -> Any:
        """The `states`, with the derivatives that their `times` add."""
        if not is_traced(times):
            return states
        moved = []
        for t, y in zip(wrap_writable(as_inexact(times)), states, strict=True):
            start, state = self.clear_of_switches(constant(t), y)
            state = advanced(self.rate, start, state, start + (t - constant(t)))
            moved.append(state if start == constant(t) else state - constant(state) + constant(y))
        return np.stack(moved)

    def on_states(self, function: Any, args: Any) -> Any:
        """`function(t, y, *args)` on floats, for the lengthened state."""
        plain = on_floats(function, self.solver, args)
        return lambda t, y: plain(t, y[: self.size])

    def _slopes(self, t: float, row: Any, seeds: Any) -> Any:
        """For each part of the state, the derivatives of its rate in the directions `seeds`."""
        if self._compiled is not None:
            with contextlib.suppress(
                Exception
            ):  # The function itself raises it again, or need not.
                return self._compiled.slopes(t, row, seeds)
        y, found = wrap(self.layers.traced(row)), []
        for block in np.array_split(seeds, min(len(seeds), 1 + seeds.size // _ENTRIES)):
            slopes = jacobian(lambda x, to: self.rate(t, y + x @ to), mode="forward")
            columns = self.lengthened(unwatched(slopes, np.zeros(len(block)), block))
            found.append(columns.reshape(self.copies, self.size, -1).transpose(0, 2, 1))
        return np.concatenate(found, 1)

    def jacobian(self, users: Any, pattern: Any) -> Jacobian:
        """That of the lengthened rate. `users` is a matrix, a function on floats, or None."""
        return Jacobian(self._slopes, self.size, self.layers.widths, users, pattern)
