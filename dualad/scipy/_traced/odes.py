"""Initial value problems, with SciPy's control of the step.

One loop runs over the times that are asked for, and an inner one steps until it has passed each.
If there are derivatives, a third repeats all that until their tolerances were right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.transforms.sensitivity import depth
from dualad._compiler.capture.derivatives import peeled
from dualad._core.values import Number
from dualad.errors import needs_numbers
from dualad.scipy._tolerances import MOST_SOLVES, looseness
from dualad.scipy._traced.regions import EPS, Function, chosen, repeat, scan, voided
from dualad.scipy._traced.steppers import Method, Norm, Step, Trial
from dualad.scipy._traced.systems import Integrator, System

#: Between two of the times that are asked for
MOST_TRIALS = 100_000
#: After so many steps in a row that stability limits, an implicit method does better.
_STIFF_STEPS = 15


class Settings(NamedTuple):
    start: Any
    #: The solve ends at the last of them.
    times: Any
    rtol: Any
    atol: Any
    max_step: Any
    #: NaN lets the solver choose.
    first_step: Any


class InitialValues(Integrator):
    """The result has the state at each of the times. A row takes the first method that succeeds."""

    settings = len(Settings._fields)

    def __init__(
        self, name: str, function: Function, horizon: int, methods: Sequence[Method], limit: int
    ) -> None:
        """`limit` is the number of steps that may lie between two of the times."""
        super().__init__(name, function, horizon)
        self._methods, self._limit = methods, limit

    def witness_time(self, operands: Sequence[Any]) -> Any:
        return operands[1]

    def solved(self, *operands: Any) -> Any:
        is_wanted, settings = operands[0], Settings(*operands[1 : 1 + self.settings])
        units, rows, *parameters = operands[1 + self.settings :]
        system, states = System(self, parameters), None
        for method in self._methods:
            gives_way = method is not self._methods[-1]
            solve = _Solve(system, method, settings, self._limit, gives_way)
            found, has_failed = solve.settled(is_wanted, rows, units)
            states = found if states is None else np.where(is_wanted, found, states)
            is_wanted = is_wanted & has_failed
        return voided(states, is_wanted)

    def differentiated(self, top: Mode, operands: list[Number]) -> Any:
        """A time that moves adds the rate there, so the solve itself has times that stay."""
        values, own = peeled(top._level, operands)
        place = 2 + self.settings
        start, times, parameters = values[1], wrap(values[2]), values[place + 1 :]
        if (1 in own or 2 in own) and depth(top) - depth(top._value) > 1:
            raise needs_numbers(f"A Taylor series in the times of {self.name}")
        if 1 in own:
            rates = self.rates(start, wrap(values[place]), *parameters)
            rows = wrap(operands[place]) - rates * (own[1] - start)
            operands = [*operands[:place], as_array(rows), *operands[place + 1 :]]
        states = super().differentiated(top, operands)
        if 2 not in own:
            return states
        plain = wrap(peeled(top._level, [as_array(states)])[0][0])
        _, (rates,) = scan(lambda _, *at: ((), [self.rates(*at, *parameters)]), (), times, plain)
        return states + rates * (wrap(own[2]) - times)[:, None, None]


class _State(NamedTuple):
    going: Any
    has_failed: Any
    t: Any
    rows: Any
    rates: Any
    #: The length of the next step, as far as errors go
    size: Any
    #: Its length is 0 if there is none to interpolate in.
    last: Step
    #: Of each element, so far
    largest: Any
    was_rejected: Any = False
    #: The length of the next step, as far as switches go
    clearance: Any = np.inf
    #: The steps since the last of the times, and those of late that were stiff
    steps: Any = 0.0
    stiff_steps: Any = 0.0


class _Solve:
    """If it `gives_way`, it fails as soon as the problem turns out to be stiff."""

    def __init__(
        self, system: System, method: Method, settings: Settings, limit: int, gives_way: bool
    ) -> None:
        self._system, self._method, self._settings = system, method, settings
        self._limit, self._gives_way, self._end = limit, gives_way, settings.times[-1]
        self._sign = np.where(self._end < settings.start, -1.0, 1.0)

    def settled(self, is_wanted: Any, rows: Any, units: Any) -> tuple[Any, Any]:
        """The states, and whether the solve has failed."""
        if len(rows) == 1:
            return self._run(is_wanted, rows, units)[:2]
        rtol, atol = self._settings.rtol, self._settings.atol

        def again(state: Any) -> Any:
            states, has_failed, largest = self._run(state[0], rows, scales := state[1])
            sizes, is_loose = looseness(largest, scales, rtol, atol)
            return (
                np.any(is_loose) & ~has_failed,
                np.where(is_loose, sizes, scales),
                states,
                has_failed,
            )

        first = is_wanted, units, np.zeros((len(self._settings.times), *rows.shape)), False
        return repeat(again, first, MOST_SOLVES)[2:]

    def _run(self, is_wanted: Any, rows: Any, scales: Any) -> tuple[Any, Any, Any]:
        system, method, (start, times, rtol, atol, *_) = self._system, self._method, self._settings
        norm, rates = Norm(rtol, np.outer(scales, atol)), system.rates(start, rows)
        size, has_failed = self._first_size(rows, rates, norm)
        none = Step(start, 0.0, rows, (np.zeros(rows.shape),) * method.stages)
        state = _State(False, has_failed | ~is_wanted, start, rows, rates, size, none, abs(rows))

        def reached(s: _State, time: Any) -> _State:
            def with_going(s: _State) -> _State:
                return s._replace(going=(self._sign * (time - s.t) > 0) & ~s.has_failed)

            first = with_going(s._replace(steps=0.0))
            s = repeat(lambda s: with_going(self._step(s, norm)), first, MOST_TRIALS)
            return s._replace(has_failed=s.has_failed | s.going)

        def interpolated(s: _State, time: Any) -> tuple[_State, list[Any]]:
            last = (s := reached(s, time)).last
            change = method.change(system, last, (time - last.t) / last.h)
            return s, [last.rows + np.where(last.h == 0, 0.0, change)]

        if len(times) == 1:
            state = reached(state, self._end)
            states = state.rows[None]
        else:
            state, (states,) = scan(interpolated, state, times)
        return states, state.has_failed, state.largest

    def _first_size(self, rows: Any, rates: Any, norm: Norm) -> tuple[Any, Any]:
        """By the rule of Hairer, Norsett and Wanner. Also whether the function has failed."""
        start, *_, max_step, given = self._settings
        squared, span = norm.at(abs(rows)), abs(self._end - start)
        size, speed = np.sqrt(squared(rows)), np.sqrt(squared(rates))
        h = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        call = start + h * self._sign, rows + h * self._sign * rates
        fastest = np.fmax(speed, np.sqrt(squared(self._system.rates(*call) - rates)) / h)
        accurate = (0.01 / fastest) ** (1 / self._method.power)
        accurate = np.where(fastest <= 1e-15, np.maximum(1e-6, 1e-3 * h), accurate)
        found = np.minimum(np.minimum(100 * h, accurate), np.minimum(span, max_step))
        return np.where(np.isnan(given), found, given), self._system.fails((start, rows), call)

    def _towards_end(self, t: Any, length: Any) -> Any:
        new = t + self._sign * length
        return np.where(self._sign * (new - self._end) > 0, self._end, new)

    def _step(self, s: _State, norm: Norm) -> _State:
        system, method, max_step = self._system, self._method, self._settings.max_step
        least = 10 * EPS * abs(s.t) + 1e-300
        size = np.where(s.size > max_step, max_step, s.size)
        size = np.where(~s.was_rejected & (size < least), least, size)
        is_held = np.False_ if system.watch.is_idle else s.clearance < size
        t = self._towards_end(s.t, np.where(is_held, s.clearance, size))
        trial = method.tried(system, s.t, s.rows, s.rates, h := t - s.t, s.last, norm)
        switches, is_singular = system.changes((s.t, s.rows), *trial.calls)
        is_accurate = trial.error < 1
        is_accepted = is_accurate & ~(is_cut := switches | is_singular)
        factor = trial.safety * np.exp(np.log(trial.error) * (-0.5 / method.power))
        most = np.where(s.was_rejected, 1.0, 10.0)
        following = abs(h) * np.where(factor > most, most, np.where(factor > 0.2, factor, 0.2))
        last = Step(s.t, h, s.rows, trial.stages)
        new = s._replace(
            has_failed=~(size >= least) | system.fails(*trial.calls) | (s.steps >= self._limit),
            size=np.where(is_cut | (is_held & is_accurate), size, following),
            last=chosen(is_accepted, last, s.last) if method.looks_back else last,
            was_rejected=~is_accurate & ~is_cut,
            steps=s.steps + (is_accepted & ~is_held),
        )
        t, rows, rates = chosen(is_accepted, (t, trial.rows, trial.rates), (s.t, s.rows, s.rates))
        new = new._replace(t=t, rows=rows, rates=rates)
        if self._gives_way:
            new = self._unless_stiff(new, trial, is_accepted)
        if not system.watch.is_idle:
            new = self._near_switch(s, new, h, switches, is_singular)
        sizes = abs(new.rows)
        return new._replace(largest=np.where(sizes > s.largest, sizes, s.largest))

    def _unless_stiff(self, s: _State, trial: Trial, is_accepted: Any) -> _State:
        count = s.stiff_steps + is_accepted * np.where(trial.is_stiff, 1.0, -0.25)
        is_far = abs(self._end - s.t) > 10 * _STIFF_STEPS * s.size
        has_failed = s.has_failed | ((count >= _STIFF_STEPS) & is_far)
        return s._replace(has_failed=has_failed, stiff_steps=np.maximum(count, 0))

    def _near_switch(
        self, old: _State, new: _State, h: Any, switches: Any, is_singular: Any
    ) -> _State:
        """Shorten a step in which something changed. If it is tiny already, cross the switch."""
        system, is_cut = self._system, switches | is_singular
        tiny = np.maximum(1e-10 * new.size, 256 * EPS * abs(old.t))  # the state must still change
        shorter = np.maximum(system.shortened(old.t, old.rows, old.rates, h), tiny / 2)
        new = new._replace(clearance=np.where(is_cut, shorter, 2 * old.clearance))
        has_come = is_cut & (abs(h) <= tiny)
        if not system.watch.crosses:
            return new._replace(has_failed=new.has_failed | has_come)
        end = self._towards_end(old.t, 2 * tiny)
        t, rows, rates, is_void = system.crossed(old.t, old.rows, old.rates, end, new.size)
        beyond = new._replace(t=t, rows=rows, rates=rates, clearance=np.inf)
        beyond = beyond._replace(
            has_failed=new.has_failed | is_void | is_singular,
            last=new.last._replace(h=0.0, rows=old.rows),
        )
        return chosen(has_come, beyond, new)
