"""An integral from 0 to 1, by the 21-point rule and the error estimate of SciPy's `quad`.

The pieces are taken from left to right. One that is not accurate enough is halved, so no list of
pieces is kept. There is no extrapolation: a row that needs it is left to SciPy.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import legendre

from dualad.scipy._traced.regions import EPS, Function, chosen, repeat, scan, voided
from dualad.scipy._traced.systems import Integrator, System

_MOST_TRIALS = 4000
#: Nothing is looked for closer to an end than this.
_RIM = 1e-9
#: What still looks like a singularity in a piece of this width is taken for one.
_NARROWEST = 1e-5


@functools.cache
def _rule() -> tuple[Any, Any, Any]:
    """Kronrod's points on [0, 1], where SciPy calls a function, his weights, and Gauss's."""
    called: list[float] = []

    def note(x: float) -> float:
        called.append(x)
        return 0.0

    scipy.integrate.quad(note, -1, 1)
    points, gauss = np.sort(called), np.zeros(len(called))
    kronrod = np.linalg.solve(legendre.legvander(points, len(points) - 1).T, np.eye(len(points))[0])
    gauss[1::2] = legendre.leggauss(len(points) // 2)[1] / 2
    return (points + 1) / 2, kronrod, gauss


class _State(NamedTuple):
    going: Any
    has_failed: Any
    #: The integral up to `left`, and its estimated error
    total: Any
    error: Any
    #: What the error of the whole may be, from the latest guess at the whole
    allowed: Any
    #: The largest size of each row of the integrand
    largest: Any
    left: Any = 0.0
    width: Any = 1.0
    #: The width of the next piece, as far as switches go
    clearance: Any = np.inf
    #: How many pieces were halved that touch neither end
    splits: Any = 0.0
    #: Whether the piece is the second half of one
    is_second: Any = False


class Integral(Integrator):
    """Of `function(x, _, *parameters)`. The result stacks the integral and its estimated error."""

    settings = 2

    def __init__(self, name: str, function: Function, horizon: int, limit: int) -> None:
        super().__init__(name, function, horizon)
        self._limit = limit

    def witness_time(self, operands: Sequence[Any]) -> Any:
        return np.float64(0.5)

    def solved(self, *operands: Any) -> Any:
        is_wanted, epsabs, epsrel, _, zeros, *parameters = operands
        system = System(self, parameters)

        def allowed(total: Any, largest: Any) -> Any:
            """The absolute tolerance of a derivative is in its own unit."""
            unit = np.maximum(largest[0], epsabs / np.maximum(epsrel, 1e-8))
            shares = np.where(np.arange(len(total))[:, None] == 0, 1.0, largest / unit)
            return np.fmax(epsabs * shares, epsrel * abs(total))

        def step(s: _State) -> _State:
            width = s.width if system.watch.is_idle else np.minimum(s.width, s.clearance)
            width = np.minimum(width, 1 - s.left)
            area, error, size, is_void = _piece(system, s.left, width, zeros)
            largest = np.maximum(s.largest, size)
            is_first = width == 1
            goal = np.maximum(allowed(s.total + area, largest), np.where(is_first, 0.0, s.allowed))
            share = np.where(is_first, 1.0, np.maximum(width / 4, 1 / (4 * self._limit)))
            switches, is_singular = _changes(system, s.left, width, zeros)
            is_cut, is_accurate = switches | is_singular, np.all(error <= share * goal)
            is_inner = (s.left > 0) & (s.left + width < 1)
            kept = s._replace(
                has_failed=is_void | (s.splits >= self._limit) | ~(width > 8 * EPS * s.left),
                allowed=np.where(is_first, goal, s.allowed),
                largest=largest,
            )
            split = kept._replace(width=width / 2, splits=s.splits + is_inner, is_second=False)
            accepted = kept._replace(
                total=s.total + area,
                error=s.error + error,
                left=np.where(width < 1 - s.left, s.left + width, 1.0),
                width=np.where(s.is_second & (width == s.width), 2 * s.width, s.width),
                is_second=True,
            )
            new = chosen(is_cut, kept, chosen(is_accurate, accepted, split))
            if not system.watch.is_idle:
                new = _near_switch(system, new, width, switches, is_singular)
            return new._replace(going=(new.left < 1) & ~new.has_failed)

        s = repeat(step, _State(is_wanted, False, zeros, zeros, zeros, zeros), _MOST_TRIALS)
        is_accurate = np.all(s.error <= allowed(s.total, s.largest))
        return voided(np.stack([s.total, s.error]), s.going | s.has_failed | ~is_accurate)


def _piece(system: System, left: Any, width: Any, zeros: Any) -> tuple[Any, Any, Any, Any]:
    """The integral, its error, the largest size of the integrand, and whether that has failed."""

    def add(sums: Any, x: Any, kronrod: Any, gauss: Any) -> tuple[Any, list[Any]]:
        mean, rough, size, largest, has_failed = sums
        value = system.rates(x := left + width * x, zeros)
        means = mean + kronrod * value, rough + gauss * value, size + kronrod * abs(value)
        largest = np.where(abs(value) > largest, abs(value), largest)
        return (*means, largest, has_failed | system.fails((x, zeros))), [value]

    first: Any = (*[np.zeros(zeros.shape)] * 4, False)
    (mean, rough, size, largest, has_failed), (values,) = scan(add, first, *_rule())
    spread = np.sum(_rule()[1][:, None, None] * abs(values - mean), 0)
    ratio = np.fmin(200 * abs(mean - rough) / spread, 1.0)
    error = np.maximum(spread * ratio * np.sqrt(ratio), 50 * EPS * size)
    return width * mean, width * error, largest, has_failed | ~np.all(np.isfinite(mean))


def _inside(x: Any) -> Any:
    return np.clip(x, _RIM, 1 - _RIM)


def _changes(system: System, left: Any, width: Any, zeros: Any) -> tuple[Any, Any]:
    """As `System.changes`, over the points of the rule and both ends of the piece."""
    if system.watch.is_idle:
        return np.False_, np.False_
    start, middle = ((_inside(x), zeros) for x in (left, left + width / 2))

    def add(found: Any, x: Any) -> tuple[Any, list[Any]]:
        more = system.changes(start, middle, (_inside(left + width * x), zeros))
        return (found[0] | more[0], found[1] | more[1]), []

    return scan(add, (False, False), np.append(_rule()[0], 1.0))[0]


def _near_switch(system: System, s: _State, width: Any, switches: Any, is_singular: Any) -> _State:
    """Shorten a piece in which something changed. If it is tiny already, cross the switch."""
    is_cut, tiny, start = switches | is_singular, 64 * EPS, _inside(s.left)
    s = s._replace(has_failed=s.has_failed | (is_singular & (width < _NARROWEST)))
    if not system.watch.crosses:
        clearance = np.where(is_cut, width / 2, 2 * s.clearance)
        return s._replace(has_failed=s.has_failed | switches, clearance=clearance)
    zeros = np.zeros(s.total.shape)
    values = system.rates(start, zeros)
    shorter = np.maximum(system.shortened(start, zeros, values, width), tiny / 2)
    s = s._replace(clearance=np.where(is_cut, shorter, 2 * s.clearance))
    end, area, _, is_void = system.crossed(start, zeros, values, start + 2 * tiny, s.width)
    has_failed = s.has_failed | is_void | (start != s.left)
    beyond = s._replace(has_failed=has_failed, total=s.total + area, left=end, clearance=np.inf)
    return chosen(is_cut & (width <= tiny), beyond, s)
