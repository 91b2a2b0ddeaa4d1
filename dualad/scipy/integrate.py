"""Twins of SciPy's integrators. SciPy integrates the derivatives along with the values."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._compiler.purity.examination import Watch
from dualad._numpy import grids
from dualad.errors import LostDerivativeError, no_rule
from dualad.scipy._adjoints import Outline, Solution, deferred_level
from dualad.scipy._curves import Curve
from dualad.scipy._probes import is_recording, recording, reveal
from dualad.scipy._quadrature import integral
from dualad.scipy._rates import Rate
from dualad.scipy._sensitivities import Calls, NeedsSensitivities, Problem
from dualad.scipy._solving import advanced, given, is_traced, on_floats, with_derivatives
from dualad.scipy._stepping import METHODS, Method, stepped
from dualad.scipy._traced import integrate as forms
from dualad.scipy._traced.calls import is_tracing, traced_as
from dualad.scipy._twins import any_values, guard, otherwise_from, refusing, twin

__all__ = ["cumulative_trapezoid", "dblquad", "odeint", "quad", "solve_ivp", "tplquad", "trapezoid"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)
guard(theirs, [*__all__, "fixed_quad"])  # that is a plain sum, through which derivatives pass

_QUAD, _ODEINT = inspect.signature(theirs.quad), inspect.signature(theirs.odeint)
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


def _solved(problem: Problem, method: Method, solve: Callable[[Calls], Any], end: float) -> Any:
    """The result of `solve`. It is for the state alone if that leaves `problem.deferred` set."""
    if problem.is_idle and not is_recording():
        with contextlib.suppress(NeedsSensitivities):
            return problem.solved_plainly(solve)
    if end != problem.start and (level := deferred_level(problem, method)):
        problem.deferred = level
        with contextlib.suppress(NeedsSensitivities):
            return problem.solved(solve, end, *method.tolerances)
        problem.deferred = None
    return problem.solved(solve, end, *method.tolerances)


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
    def arguments(t: Any, y: Any) -> tuple[Any, ...]:
        return (t, y, *args) if tfirst else (y, t, *args)

    def slopes(t: Any, y: Any) -> Any:
        matrix = floats_of(Dfun(*arguments(t, y)), "odeint")
        return matrix.T if col_deriv else matrix

    t = wrap_writable(as_inexact(t))
    problem, times = (
        Problem(Rate(func, arguments, args), t[0], y0, "odeint"),
        floats_of(t, "odeint"),
    )
    others = _ODEINT.bind(*[None] * 11, *more, **options).arguments  # those after `atol`
    own = {new: abs(others[old]) for old, new in _LSODA.items() if others.get(old)}
    own |= {"jac": Dfun and problem.on_states(slopes, ()), "lband": ml, "uband": mu}
    own |= {key: 1.49012e-8 if x is None else x for key, x in (("rtol", rtol), ("atol", atol))}
    stops = [] if others.get("tcrit") is None else [*np.ravel(floats_of(others["tcrit"], "odeint"))]
    method = Method(theirs.LSODA, _on_floats(own, "odeint"), stops)

    def solve(rate: Calls) -> tuple[Any, Any, Curve | Calls]:
        report = curve = None
        must_stop = problem.is_wary and not problem.is_plain  # which `odeint` cannot, at a switch
        if full_output or not must_stop:
            settings = method.settings(problem, rate)[1]
            leading = rate, rate.tolerances.start, times, (), settings["jac"], 0, True, ml, mu
            tolerances = settings["rtol"], settings["atol"]
            rows, report = theirs.odeint(*leading, *tolerances, *more, tfirst=True, **options)
        if must_stop:
            rows, by_steps, curve = _by_steps(problem, method, times, rate)
            report = report or by_steps
        rate.tolerances.reached(rows)
        return rows, report, curve or rate

    rows, report, steps = _solved(problem, method, solve, times[-1])
    if problem.deferred:
        is_stiff = bool(np.any(report["nje"]))
        known = steps if isinstance(steps, Curve) else Outline(times, rows, np.array(steps.times))
        problem.attach = Solution(problem, method, times[-1], is_stiff, known).states
    states = _result(problem.moved(problem.states(rows, times), t))
    return (states, report) if full_output else states


def _by_steps(
    problem: Problem, method: Method, times: Any, rate: Calls
) -> tuple[Any, dict[str, Any], Curve | None]:
    """What `odeint` gives, by the same method run from switch to switch."""
    distinct, back = np.unique(times * (sign := np.sign(times[-1] - times[0])), return_inverse=True)
    rows = np.tile(rate.tolerances.start, (len(distinct), 1))
    curve = Curve() if problem.deferred else None
    if not sign:
        return rows[back], {"nje": 0}, curve
    found = stepped(problem, method, times[[0, -1]], rate, curve, t_eval=sign * distinct)
    rows[len(found.t) :] = np.nan
    rows[: len(found.t)] = np.transpose(found.y).reshape(-1, rows.shape[1])
    if not found.success:
        warnings.warn(found.message, theirs.ODEintWarning, stacklevel=2)
    return rows[back], {"nje": found.njev}, curve


def _result(x: Any) -> Any:
    return given(as_inexact(x))


def _on_floats(options: dict[str, Any], solver: str) -> dict[str, Any]:
    """The options, without the derivatives that those which are numbers may have."""
    keys = options.keys() & {"atol", "first_step", "max_step", "min_step", "rtol"}
    return options | {
        key: floats_of(options[key], solver) for key in keys if options[key] is not None
    }


def _event_time(problem: Problem, event: Any, args: Any, t: float, y: Any) -> Any:
    start, y = problem.clear_of_switches(t, y)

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
        problem, floats = self._problem, floats_of(times, "solve_ivp")
        states = problem.moved(problem.states(self._solution(floats).T, floats), times)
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
    kind = METHODS.get(method, method)
    if not (inspect.isclass(kind) and issubclass(kind, theirs.OdeSolver)):
        raise ValueError(f"`method` must be one of {list(METHODS)}, or an OdeSolver class")
    watched = [] if events is None else [events] if callable(events) else list(events)
    rate = Rate(fun, lambda t, y: (t, y[:, None] if vectorized else y, *args), args)
    problem = Problem(rate, start, y0, "solve_ivp")
    signals = [problem.on_states(event, args) for event in watched]
    for signal, event in zip(signals, watched, strict=True):
        signal.terminal = getattr(event, "terminal", None)
        signal.direction = getattr(event, "direction", 0)
    if callable(jac := options.get("jac")):
        options["jac"] = problem.on_states(jac, args)
    elif jac is not None:
        options["jac"] = on_floats(lambda: jac, "solve_ivp")()
    method, span = (
        Method(kind, _on_floats(options, "solve_ivp")),
        floats_of([start, end], "solve_ivp"),
    )
    when = t_eval if t_eval is None else floats_of(t_eval, "solve_ivp")
    outputs = {
        "t_eval": when,
        "dense_output": dense_output,
        "events": None if events is None else signals,
    }

    def solve(rate: Calls) -> tuple[Any, Curve | None]:
        curve = Curve() if problem.deferred else None
        return stepped(problem, method, span, rate, curve, **outputs), curve

    # An event may set what the rate reads, which a trace would not follow.
    watch = Watch((fun, args), ignores_logs=False) if problem.trace and watched else None
    found, curve = _solved(problem, method, solve, span[1])
    if watch is not None and watch.undo():
        problem.forget_trace()
        found, curve = _solved(problem, method, solve, span[1])
    if curve is not None:
        last = curve.end if curve.keys else span[0]
        problem.attach = Solution(problem, method, last, found.njev > 0, curve).states
    _trace_results(found, problem, watched, args, (start, end), t_eval)
    return found


def _trace_results(
    found: Any, problem: Problem, events: list[Any], args: Any, span: tuple[Any, Any], t_eval: Any
) -> None:
    """Put traced times and states in the place of the lengthened ones."""
    count, last = len(found.t), span[1] if found.status == 0 else found.t[-1:]
    for i, event in enumerate(events):
        if len(times := found.t_events[i]):
            states = problem.states(found.y_events[i], times)
            pairs = zip(times, states, strict=True)
            traced = [_event_time(problem, event, args, t, y) for t, y in pairs]
            found.t_events[i] = _result(traced)
            found.y_events[i] = _result(problem.moved(states, traced))
            if found.status == 1 and t_eval is None and times[-1] == found.t[-1]:
                last = traced[-1]
    if count:
        states = problem.states(found.y.T, found.t)
        if t_eval is not None:
            found.t = _result(wrap_writable(as_inexact(t_eval))[:count])
            states = problem.moved(states, found.t)
        elif is_traced(span[0]) or is_traced(last):
            times = [span[0]], found.t[1:-1], np.ravel(last)[: count - 1]
            pieces = states[:1], states[1:-1], states[1:][-1:]
            states = np.concatenate(list(map(problem.moved, pieces, times)))
            found.t = np.concatenate([wrap_writable(as_inexact(x)) for x in times])
        found.t, found.y = _result(found.t), _result(states.T)
    if found.sol is not None:
        found.sol = _Dense(problem, found.sol)
