"""Twins of SciPy's integrators. SciPy integrates the derivatives along with the values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.integrate as theirs
import scipy.sparse

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.sensitivity import Layers, floats_of
from dualad._numpy import grids
from dualad.errors import no_rule
from dualad.scipy._sensitivities import Problem
from dualad.scipy._solving import Continuous, advanced, given, is_traced, with_derivatives
from dualad.scipy._twins import otherwise_from, twin

__all__ = ["cumulative_trapezoid", "odeint", "quad", "solve_ivp", "trapezoid"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


@twin(theirs.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return grids.trapezoid(y, x, dx, axis)


@twin(theirs.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial not in (None, 0):
        raise ValueError("`initial` must be None or 0")
    areas = grids.trapezoids(y, x, dx, axis)
    return np.cumulative_sum(areas, axis=axis, include_initial=initial == 0)


@twin(theirs.quad, always=True)
def quad(func: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    """Each derivative of the integrand is integrated to the same tolerances as it is."""
    args, layers = args if isinstance(args, tuple) else (args,), Layers("quad")
    if options.pop("complex_func", False):
        real, imaginary = (
            quad(lambda x, of=of: of(func(x, *args)), a, b, (), *more, **options)
            for of in (np.real, np.imag)
        )
        if len(real) > 2:
            raise no_rule("quad with both complex_func and full_output")
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
    ends = floats_of(a, "quad"), floats_of(b, "quad")
    if options.get("points") is not None:
        options["points"] = floats_of(options["points"], "quad")

    def run() -> list[Any]:
        each = functools.cache(Continuous(lambda x: layers.lengthened(func(x, *args)), 1, "quad"))
        return [
            theirs.quad(
                lambda x, i=i: each(x).reshape(layers.copies)[i], *ends, (), *more, **options
            )
            for i in range(layers.copies)
        ]

    results = layers.settled(run)
    total = wrap_writable(layers.traced([result[0] for result in results]))[0]
    for sign, end, limit in zip((-1, 1), ends, (a, b), strict=True):
        if is_traced(limit) and np.isfinite(end):
            if options.get("weight") is not None or len(more) > 5:  # the sixth is the weight
                raise no_rule("the limits of quad with a weight")
            total = total + sign * advanced(lambda x, _: func(x, *args), end, 0.0, limit)
    return (total, *results[0][1:])


@twin(theirs.odeint, always=True)
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    *more: Any,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    def time_first(function: Any) -> Any:
        return lambda t, y: function(t, y, *args) if tfirst else function(y, t, *args)

    t = wrap_writable(as_inexact(t))
    problem = Problem(time_first(func), t[0], y0, "odeint")

    def slopes(t: Any, y: Any) -> Any:
        matrix = floats_of(time_first(Dfun)(t, y), "odeint")
        return matrix.T if col_deriv else matrix

    def solve(rate: Any, start: Any) -> Any:
        matrix = problem.jacobian(Dfun and slopes, ml, mu)
        settings = 0, full_output, ml, mu, problem.tolerance(rtol), problem.tolerance(atol)
        times = floats_of(t, "odeint")
        return theirs.odeint(
            rate, start, times, (), matrix, *settings, *more, tfirst=True, **options
        )

    found = problem.solved(solve)
    states = _result(problem.states(found[0] if full_output else found, t))
    return (states, found[1]) if full_output else states


def _result(x: Any) -> Any:
    return given(as_inexact(x))


def _settings(problem: Problem, method: Any, options: dict[str, Any], args: Any) -> dict[str, Any]:
    """`solve_ivp`'s options for the lengthened problem."""
    settings = dict(options)
    for key in options.keys() & {"rtol", "atol"}:
        settings[key] = problem.tolerance(options[key])
    for key in options.keys() & {"first_step", "max_step"}:
        settings[key] = options[key] and floats_of(options[key], "solve_ivp")
    users, pattern = options.get("jac"), options.get("jac_sparsity")
    if users is not None and not callable(users):
        settings["jac"] = problem.repeated(users)
    elif users is None and pattern is not None:  # each part of the state depends on those before
        settings["jac_sparsity"] = scipy.sparse.kron(np.tri(problem.copies), pattern, "csc")
    elif users is not None or getattr(method, "__name__", method) in ("BDF", "LSODA", "Radau"):
        bound = users and (lambda t, y: users(t, y, *args))
        settings["jac"] = problem.jacobian(bound, options.get("lband"), options.get("uband"))
    return settings


def _event_time(problem: Problem, event: Any, args: Any, t: float, row: Any) -> Any:
    y = problem.states(row[None], [t])[0]

    def residual(when: Any) -> Any:
        return event(when, given(as_inexact(advanced(problem.rate, t, y, when))), *args)

    return with_derivatives(residual, t, "solve_ivp's search for an event", 0.0)


class _Dense:
    """`OdeSolution`, with traced states."""

    def __init__(self, problem: Problem, solution: Any) -> None:
        self._problem, self._solution = problem, solution
        self.ts, self.t_min, self.t_max = solution.ts, solution.t_min, solution.t_max

    def __call__(self, t: Any) -> Any:
        times = np.atleast_1d(wrap_writable(as_inexact(t)))
        states = self._problem.states(self._solution(floats_of(times, "solve_ivp")).T, times)
        return _result(states.T if np.ndim(t) else states[0])


@twin(theirs.solve_ivp, always=True)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """Times that the solver chooses are constants; those of events and your own are traced."""
    args, (start, end) = () if args is None else tuple(args), t_span
    problem = Problem(
        lambda t, y: fun(t, y[:, None] if vectorized else y, *args), start, y0, "solve_ivp"
    )
    watched = [] if events is None else [events] if callable(events) else list(events)
    signals = [problem.on_states(event, args) for event in watched]
    for signal, event in zip(signals, watched, strict=True):
        signal.terminal = getattr(event, "terminal", None)
        signal.direction = getattr(event, "direction", 0)

    def solve(rate: Any, state: Any) -> Any:
        span, times = (
            x if x is None else floats_of(x, "solve_ivp") for x in ([start, end], t_eval)
        )
        rest = dense_output, None if events is None else signals
        return theirs.solve_ivp(
            rate, span, state, method, times, *rest, **_settings(problem, method, options, args)
        )

    found = problem.solved(solve)
    count, last = len(found.t), end if found.status == 0 else found.t[-1:]
    for i, event in enumerate(watched):
        times, rows = found.t_events[i], found.y_events[i]
        if len(times):
            pairs = zip(times, rows, strict=True)
            traced = [_event_time(problem, event, args, t, row) for t, row in pairs]
            found.t_events[i], found.y_events[i] = (
                _result(traced),
                _result(problem.states(rows, traced)),
            )
            if found.status == 1 and t_eval is None and times[-1] == found.t[-1]:
                last = traced[-1]
    if count:
        rows = found.y.T
        if t_eval is not None:
            found.t = _result(wrap_writable(as_inexact(t_eval))[:count])
            found.y = _result(problem.states(rows, found.t).T)
        else:
            times = [start], found.t[1:-1], np.ravel(last)[: count - 1]
            pieces = rows[:1], rows[1:-1], rows[1:][-1:]
            found.y = _result(np.concatenate(list(map(problem.states, pieces, times))).T)
            found.t = _result(np.concatenate([wrap_writable(as_inexact(x)) for x in times]))
    if found.sol is not None:
        found.sol = _Dense(problem, found.sol)
    return found
