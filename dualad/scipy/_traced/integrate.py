"""The traced forms of `scipy.integrate`'s routines. Each takes all of SciPy's arguments by name."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._core.values import is_tracer, primal
from dualad._numpy.composing import constant
from dualad.scipy._traced.calls import Uncovered, as_tuple, capture, real, refuse
from dualad.scipy._traced.odes import MOST_TRIALS, InitialValues, Settings
from dualad.scipy._traced.quadrature import Integral
from dualad.scipy._traced.regions import EPS
from dualad.scipy._traced.results import AtSteps, Interpolant, Report
from dualad.scipy._traced.steppers import EighthOrder, Method, Radau, RungeKutta

#: The graph of an implicit step grows with the cube of this.
MOST_STIFF_STATES = 12
_METHODS: dict[str, list[Method]] = {
    "RK23": [RungeKutta(theirs.RK23)],
    "RK45": [RungeKutta(theirs.RK45)],
    "DOP853": [EighthOrder(theirs.DOP853)],
    "Radau": [Radau()],
    "BDF": [Radau()],
    "LSODA": [RungeKutta(theirs.RK45), Radau()],
}
#: These options only tell SciPy about the Jacobian, which a graph has exactly.
_HINTS = {"Radau": {"jac", "jac_sparsity"}, "LSODA": {"jac", "lband", "uband"}}
_HINTS["BDF"] = _HINTS["Radau"]
_REACHED = "The solver successfully reached the end of the integration interval."


class _Problem:
    """y' = rate(t, y), traced once, and solved for whatever times are asked for."""

    def __init__(
        self,
        name: str,
        rate: Callable[[Any, Any], Any],
        users: Any,
        y0: Any,
        times: list[Any],
        options: dict[str, Any],
    ) -> None:
        self._y0, methods = real(y0), _METHODS[options.pop("method")]
        if self._y0.ndim != 1 or not (n := self._y0.size):
            raise Uncovered("its first state is no vector")
        if n > MOST_STIFF_STATES:  # a stiff row is then left to SciPy
            methods = [x for x in methods if not isinstance(x, Radau)]
        if not methods:
            raise Uncovered(f"its method is implicit, with over {MOST_STIFF_STATES} states")
        limit = options.pop("limit", MOST_TRIALS)
        defaults = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf, "first_step": np.nan}
        refuse(**dict.fromkeys(options.keys() - defaults.keys(), True))
        rtol, atol, *steps = (real(options.get(*pair)) for pair in defaults.items())
        if {rtol.shape, atol.shape} - {(), (n,)} or any(x.shape for x in steps):
            raise Uncovered("an option has the wrong shape")
        self._options = [np.broadcast_to(rtol, n), np.broadcast_to(atol, n), *steps]

        def outputs(t: Any, y: Any) -> list[Any]:
            return [real(rate(t, wrap_writable(y)), (n,))]

        operands = self._y0, *times, *self._options
        function, self._parameters, horizon = capture(outputs, [(), (n,)], users, operands)
        self._solver = InitialValues(name, function, horizon, methods, limit)

    def states(self, start: Any, times: Any, is_valid: Any = True) -> Any:
        """A row for each of `times`, which must be in order."""
        settings = Settings(start, times, *self._options)
        gaps, first = np.diff(times, prepend=np.stack([start])), settings.first_step
        for condition in (
            np.all(gaps >= 0) | np.all(gaps <= 0),
            np.all(settings.rtol >= 100 * EPS) & np.all(settings.atol >= 0),
            (settings.max_step > 0) & ~(first <= 0) & ~(first > abs(times[-1] - start)),
        ):
            is_valid = condition & is_valid
        operands = *settings, np.ones(1), self._y0[None], *self._parameters
        return self._solver.checked(*operands, is_valid=is_valid)[:, 0]


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any,
    t_eval: Any,
    dense_output: Any,
    events: Any,
    vectorized: Any,
    args: Any,
    options: dict[str, Any],
) -> Any:
    refuse(events=events)
    name = next((key for key in _METHODS if method in (key, getattr(theirs, key))), None)
    if name is None:
        raise Uncovered("its method is not one of SciPy's")
    args, span = () if args is None else tuple(args), real(t_span, (2,))
    times = None if t_eval is None else real(t_eval)
    if times is not None and (times.ndim != 1 or not times.size):
        raise Uncovered("`t_eval` is no vector")
    ignored = _HINTS.get(name, set())
    settings = {key: x for key, x in options.items() if key not in ignored and x is not None}
    problem = _Problem(
        "solve_ivp",
        lambda t, y: fun(t, y[:, None] if vectorized else y, *args),
        (fun, args),
        y0,
        [span] if times is None else [span, times],
        settings | {"method": name},
    )

    def at(times: Any, is_valid: Any = True) -> Any:
        """The solve goes on to the end, so that its steps do not depend on the times."""
        joined = np.concatenate([np.ravel(times), span[1:]])
        return problem.states(span[0], joined, is_valid)[:-1].T.reshape(-1, *times.shape)

    if times is None:
        ends = np.stack([real(y0), problem.states(span[0], span[1:])[0]], 1)
        t, y = AtSteps(span, 0), AtSteps(ends, 1)
    else:
        t, y = times.copy(), at(times, np.all(np.diff(times) != 0) & (span[0] != span[1]))
    sol = Interpolant(lambda t: at(real(t))) if dense_output else None
    known = {"t": t, "y": y, "sol": sol, "t_events": None, "y_events": None}
    return Report("solve_ivp", **known, status=0, message=_REACHED, success=True)


def odeint(func: Any, y0: Any, t: Any, args: Any, tfirst: Any, mxstep: Any, **options: Any) -> Any:
    names = "full_output", "tcrit", "hmin", "ixpr", "printmessg"
    refuse(**{name: options[name] for name in names})
    times = real(t)
    if times.ndim != 1 or times.size < 2:
        raise Uncovered("it has fewer than two times")
    settings = {
        key: 1.49012e-8 if options[key] is None else options[key] for key in ("rtol", "atol")
    }
    settings = {key: x if np.size(x) > 1 else real(x, ()) for key, x in settings.items()}
    first, longest = abs(real(options["h0"], ())), real(options["hmax"], ())
    settings["first_step"] = np.where(first == 0, np.nan, first)
    settings["max_step"] = np.where(longest == 0, np.inf, longest)
    problem = _Problem(
        "odeint",
        lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args),
        (func, args),
        np.atleast_1d(real(y0)),
        [times],
        settings | {"method": "LSODA", "limit": mxstep or 500},
    )
    return np.concatenate([np.atleast_1d(real(y0))[None], problem.states(times[0], times[1:])])


def _infinity(x: Any) -> int:
    """The sign of a limit that is known to be infinite, or else 0."""
    return 0 if is_tracer(as_array(x)) or np.isfinite(primal(x)) else 1 if x > 0 else -1


def _from_unit_range(f: Callable[[Any], Any], a: Any, b: Any) -> Callable[[Any], Any]:
    """The function whose integral from 0 to 1 is that of `f` from `a` to `b`."""
    low, high = _infinity(a), _infinity(b)
    if not low and not high:
        return lambda u: f(a + (b - a) * u) * (b - a)
    if low == high:
        raise Uncovered("its range is empty")
    start = 0.0 if low and high else b if low else a
    ways = [way for way in (low, high) if way]
    return lambda u: sum(f(start + way * ((1 - u) / u)) for way in ways) / u / u * (high or -low)


def _in_order(points: Any, a: Any, b: Any) -> list[Any]:
    """From `a` to `b`, by insertion. A point outside the range comes to lie on its end."""
    sign, ordered = np.where(a <= b, 1.0, -1.0), list[Any]()
    for x in np.clip(sign * points, sign * a, sign * b):
        for k, y in enumerate(ordered):
            ordered[k], x = np.minimum(x, y), np.maximum(x, y)
        ordered.append(x)
    return [sign * x for x in ordered]


def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any,
    full_output: Any,
    epsabs: Any,
    epsrel: Any,
    limit: Any,
    points: Any,
    weight: Any,
    complex_func: Any,
    **_: Any,
) -> Any:
    refuse(weight=weight, full_output=complex_func and full_output)
    args, ends = as_tuple(args), [real(a, ()), real(b, ())]
    if type(limit) is not int or limit < 1 + np.size(() if points is None else points):
        raise Uncovered("`limit` is too small")
    if points is not None and np.size(points):
        if any(map(_infinity, ends)):
            raise Uncovered("it has both `points` and an infinite limit")
        ends[1:1] = _in_order(np.ravel(real(points)), *ends)
    tolerances = [real(epsabs, ()) / (len(ends) - 1), real(epsrel, ())]
    is_valid = (tolerances[0] > 0) | (tolerances[1] >= 50 * EPS)

    def integral(part: Callable[[Any], Any], low: Any, high: Any) -> tuple[Any, Any]:
        def integrand(x: Any) -> Any:  # SciPy calls it with Python's floats
            return real(part(func(x._as_python(), *args)), ())

        mapped = _from_unit_range(integrand, low, high)
        operands = low, high, *tolerances
        found = capture(lambda u, _: [np.stack([mapped(u)])], [(), (1,)], (func, args), operands)
        solver = Integral("quad", found.function, found.horizon, limit)
        rest = np.ones(1), np.zeros((1, 1)), *found.parameters
        total, error = solver.checked(*tolerances, *rest, is_valid=is_valid).ravel()
        return total, constant(error)

    parts = [(1, np.real), (1j, np.imag)] if complex_func else [(1, lambda y: y)]
    pieces = [(u, integral(f, *pair)) for u, f in parts for pair in itertools.pairwise(ends)]
    total, error = (sum(unit * found[k] for unit, found in pieces) for k in (0, 1))
    return (total, error, Report("quad")) if full_output else (total, error)
