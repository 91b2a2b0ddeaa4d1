"""Twins of SciPy's integrators. SciPy integrates the derivatives along with the values."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from typing import Any

import numpy as np
import scipy.integrate as theirs
import scipy.sparse

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._core.watching import unwatched
from dualad._numpy import grids
from dualad.errors import LostDerivativeError, no_rule
from dualad.scipy._probes import Probe, recording, reveal
from dualad.scipy._quadrature import integral
from dualad.scipy._sensitivities import Problem
from dualad.scipy._solving import advanced, given, with_derivatives
from dualad.scipy._stepping import Switching
from dualad.scipy._tolerances import Tolerances
from dualad.scipy._traced import integrate as forms
from dualad.scipy._traced.calls import is_tracing, traced_as
from dualad.scipy._twins import any_values, guard, otherwise_from, refusing, twin

__all__ = ["cumulative_trapezoid", "dblquad", "odeint", "quad", "solve_ivp", "tplquad", "trapezoid"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)
guard(theirs, [*__all__, "fixed_quad"])  # that is a plain sum, through which derivatives pass

_QUAD, _ODEINT = inspect.signature(theirs.quad), inspect.signature(theirs.odeint)
_METHODS = {name: getattr(theirs, name) for name in "RK23 RK45 DOP853 Radau BDF LSODA".split()}
#: `odeint`'s options, and their names in `solve_ivp`
_LSODA = {"h0": "first_step", "hmax": "max_step", "hmin": "min_step"}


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
@traced_as(theirs.quad, forms.quad)
def quad(func: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    """Each derivative of the integrand is integrated to the same tolerances as it is."""
    bound = _QUAD.bind(func, a, b, args if isinstance(args, tuple) else (args,), *more, **options)
    bound.apply_defaults()
    settings = dict(bound.arguments)
    func, a, b, args, full_output = (settings.pop(name) for name in list(settings)[:5])
    if settings.pop("complex_func"):
        if full_output:
            raise no_rule("quad with both complex_func and full_output")
        real, imaginary = (
            quad(lambda x, of=of: of(func(x, *args)), a, b, **settings) for of in (np.real, np.imag)
        )
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
    with recording(None):
        total, error, report, probes = integral(lambda x: func(x, *args), a, b, settings)
    reveal(probes)
    if full_output:
        return total, error, *report
    if report[1:]:
        warnings.warn(report[1], theirs.IntegrationWarning, stacklevel=4)
    return total, error


def _iterated(
    routine: Any, func: Any, limits: list[Any], args: Any, *tolerances: float
) -> tuple[Any, float]:
    """`limits` has a pair for each variable, outermost first. `func` takes the innermost first."""
    with contextlib.suppress(LostDerivativeError):  # SciPy alone is far quicker, if it will do
        given = func, *(end for pair in limits for end in pair)
        checked = (refusing(x, routine.__name__) if callable(x) else x for x in given)
        if not any_values(limits) and not is_tracing():
            return tuple(routine(*checked, args, *tolerances))
    errors = [0.0]

    def over(*outer: Any) -> tuple[Any, Any]:
        if len(outer) == len(limits):
            return func(*reversed(outer), *args), 0.0
        a, b = (x(*outer) if callable(x) else x for x in limits[len(outer)])
        total, error = quad(lambda x: over(*outer, x)[0], a, b, (), 0, *tolerances)
        if isinstance(error, float):  # a kernel has only the error of the outermost integral
            errors[0] = error = max(errors[0], error)
        return total, error

    return over()


@twin(theirs.dblquad, always=True)
def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> Any:
    return _iterated(theirs.dblquad, func, [(a, b), (gfun, hfun)], args, epsabs, epsrel)


@twin(theirs.tplquad, always=True)
def tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
) -> Any:
    return _iterated(
        theirs.tplquad, func, [(a, b), (gfun, hfun), (qfun, rfun)], args, epsabs, epsrel
    )


class _MaySwitch(Exception):
    """It ends a run of `odeint`, which cannot stop at a switch."""


class _Watched:
    """The lengthened rate for `odeint`. It notices whether a switch may lie between two calls."""

    def __init__(self, problem: Problem, tolerances: Tolerances, must_finish: bool) -> None:
        self._problem, self._tolerances, self._must_finish = problem, tolerances, must_finish
        self.may_switch = False

    def __call__(self, t: float, row: Any) -> Any:
        problem = self._problem
        last, now = problem.last, problem.probe(t, row)
        problem.last = now
        if last is not None and not problem.is_plain and not self.may_switch:
            self.may_switch = self._may_lie_between(last, now)
            if self.may_switch and not self._must_finish:
                raise _MaySwitch
        rates = problem.lengthened(now.result)
        self._tolerances.called(t, row, rates)
        return rates

    def _may_lie_between(self, last: Probe, now: Probe) -> bool:
        def between() -> Any:
            y = (wrap(last.y) + now.y) / 2
            return unwatched(self._problem.switches.probe, (last.t + now.t) / 2, y)

        if last.differs(now, closely=False):
            return True
        return last.t != now.t and (now.has_unknown or last.may_pass_singularity(now, between))


@twin(theirs.odeint, always=True)
@traced_as(theirs.odeint, forms.odeint)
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

    times = floats_of(t, "odeint")
    others = _ODEINT.bind(*[None] * 11, *more, **options).arguments  # those after `atol`

    def solve(start: Any, tolerances: Tolerances) -> tuple[Any, Any]:
        matrix, problem.last = problem.jacobian(Dfun and slopes, ml, mu), None
        rate, settings = _Watched(problem, tolerances, full_output), tolerances.lengthened(False)
        rows = report = None
        with contextlib.suppress(_MaySwitch):
            leading = rate, start, times, (), matrix, 0, full_output, ml, mu, *settings.values()
            found = theirs.odeint(*leading, *more, tfirst=True, **options)
            rows, report = found if full_output else (found, None)
        if rate.may_switch:
            settings |= {new: others[old] for old, new in _LSODA.items() if others.get(old)}
            settings |= {"jac": matrix, "lband": ml, "uband": mu}
            rows = _by_steps(problem, tolerances, start, times, others.get("tcrit"), settings)
        tolerances.reached(rows)
        return rows, report

    usual = (1.49012e-8 if x is None else x for x in (rtol, atol))
    rows, report = problem.solved(solve, times[-1], *usual)
    states = _result(problem.states(rows, t))
    return (states, report) if full_output else states


def _by_steps(
    problem: Problem, tolerances: Tolerances, start: Any, times: Any, stops: Any, settings: Any
) -> Any:
    """What `odeint` gives, by the same method run from switch to switch."""
    distinct, back = np.unique(times * (sign := np.sign(times[-1] - times[0])), return_inverse=True)
    if "first_step" in settings:
        settings["first_step"] = abs(settings["first_step"])
    own = {"problem": problem, "tolerances": tolerances, "inner": theirs.LSODA}
    own["stops"] = () if stops is None else np.ravel(floats_of(stops, "odeint"))
    found = theirs.solve_ivp(
        None, times[[0, -1]], start, Switching, sign * distinct, **own, **settings
    )
    rows = np.full((len(distinct), len(start)), np.nan)
    rows[: len(found.t)] = np.transpose(found.y).reshape(-1, len(start))
    if not found.success:
        warnings.warn(found.message, theirs.ODEintWarning, stacklevel=2)
    return rows[back]


def _result(x: Any) -> Any:
    return given(as_inexact(x))


def _settings(
    problem: Problem, tolerances: Tolerances, method: Any, options: dict[str, Any], args: Any
) -> dict[str, Any]:
    """`solve_ivp`'s options for the lengthened problem."""
    settings = dict(options)
    is_scipys = method.__module__.startswith("scipy.")
    own = tolerances.lengthened(is_mean=method is not theirs.LSODA)
    settings |= {key: value for key, value in own.items() if is_scipys or key in options}
    for key in options.keys() & {"first_step", "max_step"}:
        settings[key] = options[key] and floats_of(options[key], "solve_ivp")
    users, pattern = options.get("jac"), options.get("jac_sparsity")
    if users is not None and not callable(users):
        settings["jac"] = problem.repeated(users)
    elif users is None and pattern is not None:  # each part of the state depends on those before
        settings["jac_sparsity"] = scipy.sparse.kron(np.tri(problem.copies), pattern, "csc")
    elif users is not None or method.__name__ in ("BDF", "LSODA", "Radau"):
        bound = users and (lambda t, y: users(t, y, *args))
        settings["jac"] = problem.jacobian(bound, options.get("lband"), options.get("uband"))
    return settings


def _event_time(problem: Problem, event: Any, args: Any, t: float, row: Any) -> Any:
    start, y = problem.clear_of_switches(t, problem.states(row[None], [t])[0])

    def residual(when: Any) -> Any:
        return event(when, given(as_inexact(advanced(problem.rate, start, y, when))), *args)

    when = with_derivatives(residual, start, "solve_ivp's search for an event", abs(t - start))
    return when if start == t else when - start + t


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
@traced_as(theirs.solve_ivp, forms.solve_ivp)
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

    span = floats_of([start, end], "solve_ivp")
    when = t_eval if t_eval is None else floats_of(t_eval, "solve_ivp")
    kind = _METHODS.get(method, method)
    if not (inspect.isclass(kind) and issubclass(kind, theirs.OdeSolver)):
        raise ValueError(f"`method` must be one of {list(_METHODS)}, or an OdeSolver class")

    def rate(t: float, row: Any) -> Any:
        return problem.lengthened(problem.probe(t, row).result)

    def solve(state: Any, tolerances: Tolerances) -> Any:
        settings, solver = _settings(problem, tolerances, kind, options, args), kind
        if problem.starts_undefined and hasattr(kind, "n_stages"):
            # SciPy would choose a first step of NaN, which it never finds too small.
            settings["first_step"] = settings.get("first_step") or abs(span[1] - span[0]) or None
        if not problem.is_plain:
            settings |= {"problem": problem, "tolerances": tolerances, "inner": kind}
            solver = Switching
        rest = dense_output, None if events is None else signals
        return theirs.solve_ivp(rate, span, state, solver, when, *rest, **settings)

    found = problem.solved(solve, span[1], options.get("rtol", 1e-3), options.get("atol", 1e-6))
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
