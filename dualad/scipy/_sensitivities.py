"""An initial value problem with its sensitivity equations, as one that SciPy can solve.

The *lengthened* state is one vector of floats: the state, followed by its derivatives, `copies`
parts of `size` elements in all. `Layers` converts between that and traced values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._autodiff.transforms.sensitivity import Layers, floats_of
from dualad._core.watching import unwatched
from dualad._numpy.composing import constant
from dualad.scipy._probes import Probe, recording, reveal
from dualad.scipy._solving import advanced, given, is_traced, on_floats
from dualad.scipy._switches import Switch, Switches
from dualad.scipy._tolerances import Rescaled, Tolerances

Result = TypeVar("Result")


class Problem:
    """y' = rate(t, y) with y(start) = y0. `solver` is a name for messages."""

    def __init__(self, rate: Callable[[Any, Any], Any], start: Any, y0: Any, solver: str) -> None:
        self._rate, self.solver, self._layers = rate, solver, Layers(solver)
        self._start, y0 = floats_of(start, solver), np.atleast_1d(wrap_writable(as_inexact(y0)))
        if y0.ndim != 1:
            raise ValueError("the initial state must have one axis")
        self._y0, self.size = advanced(self.rate, start, y0, self._start), y0.size
        self.switches = Switches(self.rate, self._layers, solver)
        #: Those that the solution has met
        self.met: list[Switch] = []
        #: The latest call on the solution itself
        self.last: Probe | None = None
        #: Whether the first rate, or a derivative of it, is NaN
        self.starts_undefined = False

    @property
    def copies(self) -> int:
        return self._layers.copies

    @property
    def is_plain(self) -> bool:
        return self._layers.is_empty

    def rate(self, t: Any, y: Any) -> Any:
        return np.ravel(wrap_writable(as_inexact(self._rate(t, given(as_inexact(y))))))

    def probe(self, t: float, row: Any) -> Probe:
        """Call `rate` at a lengthened state."""
        return self.switches.probe(np.float64(t), self._layers.traced(row))

    def lengthened(self, x: Any) -> Any:
        return self._layers.lengthened(x)

    def _first_call(self) -> Probe:
        probe = self.probe(self._start, self.lengthened(self._y0))
        self.starts_undefined = bool(np.isnan(self.lengthened(probe.result)).any())
        for record in probe.counted(closely=False):
            for operand in filter(is_traced, record.operands):
                self.lengthened(unwatched(np.sum, wrap(operand)))
        return probe

    def solved(
        self, solve: Callable[[Any, Tolerances], Result], end: float, rtol: Any, atol: Any
    ) -> Result:
        """`solve(y0, tolerances)` for the lengthened problem, until the tolerances were right."""
        rtol, atol = (floats_of(x, self.solver) for x in (rtol, atol))

        def rate(t: float, row: Any) -> Any:
            return self.lengthened(unwatched(self.probe, t, row).result)

        def run() -> Result:
            start = self.lengthened(self._y0)
            tolerances = Tolerances(rtol, atol, self.copies, start, abs(end - self._start))
            while True:
                self.met.clear()
                with contextlib.suppress(Rescaled):
                    result = solve(start, tolerances)
                    if self._layers.has_grown or not tolerances.revised(rate):
                        return result

        with recording(None):
            # A first call finds nearly always all that is traced, and saves solving twice.
            first = self._layers.settled(self._first_call)
            result = self._layers.settled(run)
        reveal([first, self.last or first, *(switch.after for switch in self.met)])
        return result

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
        """The traced states, a row for each of `times`, from the lengthened ones."""
        states = wrap_writable(self._layers.traced(rows))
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

    def repeated(self, matrix: Any, banded: bool = False) -> Any:
        """A Jacobian for each part of the long state: close enough for a solver's iterations."""
        if scipy.sparse.issparse(matrix):
            return scipy.sparse.block_diag([matrix] * self.copies, "csc")
        matrix = np.atleast_2d(floats_of(matrix, self.solver))
        return np.tile(matrix, self.copies) if banded else np.kron(np.eye(self.copies), matrix)

    def jacobian(self, users: Any, below: int | None, above: int | None) -> Any:
        """For the solver: the user's, or else ours, since differences would take far more calls."""
        banded = below is not None or above is not None

        def ours(t: float, y: Any) -> Any:
            full = floats_of(jacobian(self.rate, 1, mode="forward")(t, y), self.solver)
            if not banded:
                return full
            rows = np.arange(self.size) + np.arange(-(above or 0), (below or 0) + 1)[:, None]
            inside = (rows >= 0) & (rows < self.size)
            return np.where(inside, full[rows % self.size, np.arange(self.size)], 0.0)

        if users is None and self.copies == 1:
            return None
        short = self.on_states(users or ours, ())
        return lambda t, y: self.repeated(short(t, y), banded)
