"""An initial value problem with its sensitivity equations, as one that SciPy can solve.

The *lengthened* state is one vector of floats: the state, followed by its derivatives, `copies`
parts of `size` elements in all. `transforms/layers.py` converts between that and traced values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._autodiff.transforms.sensitivity import Layers, floats_of
from dualad._numpy.composing import constant
from dualad.scipy._solving import Continuous, advanced, given, is_traced, on_floats


class Problem:
    """y' = rate(t, y) with y(start) = y0. `solver` is a name for messages."""

    def __init__(self, rate: Callable[[Any, Any], Any], start: Any, y0: Any, solver: str) -> None:
        self._rate, self._solver, self._layers = rate, solver, Layers(solver)
        self._start, y0 = floats_of(start, solver), np.atleast_1d(wrap_writable(as_inexact(y0)))
        if y0.ndim != 1:
            raise ValueError("the initial state must have one axis")
        self._y0, self.size = advanced(self.rate, start, y0, self._start), y0.size

    @property
    def copies(self) -> int:
        return self._layers.copies

    def rate(self, t: Any, y: Any) -> Any:
        return np.ravel(wrap_writable(as_inexact(self._rate(t, given(as_inexact(y))))))

    def _lengthened_rate(self, point: Any) -> Any:
        return self._layers.lengthened(self.rate(point[0].real, self._layers.traced(point[1:])))

    def solved(self, solve: Callable[[Any, Any], Any]) -> Any:
        """`solve(rate, y0)` for the lengthened problem."""
        layers = self._layers
        # A first call finds nearly always all that is traced, and saves solving twice.
        layers.settled(
            lambda: self._lengthened_rate(np.append(self._start, layers.lengthened(self._y0)))
        )

        def run() -> Any:
            rate = Continuous(self._lengthened_rate, self.size, self._solver)
            return solve(lambda t, y: rate(np.append(t, y)), layers.lengthened(self._y0))

        return layers.settled(run)

    def states(self, rows: Any, times: Any) -> Any:
        """The traced states, a row for each of `times`, from the lengthened ones."""
        states = wrap_writable(self._layers.traced(rows))
        if not is_traced(times):
            return states
        pairs = zip(wrap_writable(as_inexact(times)), states, strict=True)
        return np.stack([advanced(self.rate, constant(t), y, t) for t, y in pairs])

    def tolerance(self, tolerance: Any) -> Any:
        if tolerance is None or not np.ndim(tolerance := floats_of(tolerance, self._solver)):
            return tolerance
        return np.tile(tolerance, self.copies)

    def on_states(self, function: Any, args: Any) -> Any:
        """`function(t, y, *args)` on floats, for the lengthened state."""
        plain = on_floats(function, self._solver, args)
        return lambda t, y: plain(t, y[: self.size])

    def repeated(self, matrix: Any, banded: bool = False) -> Any:
        """A Jacobian for each part of the long state: close enough for a solver's iterations."""
        if scipy.sparse.issparse(matrix):
            return scipy.sparse.block_diag([matrix] * self.copies, "csc")
        matrix = np.atleast_2d(floats_of(matrix, self._solver))
        return np.tile(matrix, self.copies) if banded else np.kron(np.eye(self.copies), matrix)

    def jacobian(self, users: Any, below: int | None, above: int | None) -> Any:
        """For the solver: the user's, or else ours, since differences would take far more calls."""
        banded = below is not None or above is not None

        def ours(t: float, y: Any) -> Any:
            full = floats_of(jacobian(self.rate, 1, mode="forward")(t, y), self._solver)
            if not banded:
                return full
            rows = np.arange(self.size) + np.arange(-(above or 0), (below or 0) + 1)[:, None]
            inside = (rows >= 0) & (rows < self.size)
            return np.where(inside, full[rows % self.size, np.arange(self.size)], 0.0)

        if users is None and self.copies == 1:
            return None
        short = self.on_states(users or ours, ())
        return lambda t, y: self.repeated(short(t, y), banded)
