"""The three ways to an ODE's derivatives: compiled, by the function itself, and by adjoints."""

import logging
import math
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad.scipy import _adjoints, _sensitivities, integrate, optimize
from oracles import assert_close, differences

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.array([0.0, 0.3, 0.8, 1.5])


@pytest.fixture
def ways(monkeypatch):
    """The ways that the solves of a test have taken."""
    taken = set()

    def spy(owner, name, way):
        def method(self, *args):
            result = original(self, *args)
            taken.add(way(self, result))
            return result

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, method)

    spy(_sensitivities.Problem, "solved", lambda self, _: "compiled" if self.trace else "called")
    spy(_adjoints.Solution, "_pulled", lambda *_: "adjoint")
    spy(_adjoints.Solution, "by_sensitivities", lambda *_: "sensitivities")
    return taken


@pytest.fixture
def many(monkeypatch):
    """Even a few parameters count as many, and sensitivities as costing 30 solves."""
    monkeypatch.setattr(_adjoints, "_FEW", 1)
    monkeypatch.setattr(_adjoints, "_cost_of_sensitivities", lambda *_: 30.0)


def by_complex_step(rate, start, p, times=TIMES):
    """The derivatives of the states at `times`, from SciPy's own solves in complex numbers."""

    def states(p):
        options = {"t_eval": times, "args": (p,), "rtol": 1e-12, "atol": 1e-13, "max_step": 0.05}
        span = times[0], times[-1]
        return scipy.integrate.solve_ivp(rate, span, start(p) + 0j, "DOP853", **options).y

    return np.stack([states(p + 1e-30j * x).imag / 1e-30 for x in np.eye(len(p))], -1)


def _cells(t, y, p):
    change = np.zeros_like(y)
    for i in range(3):
        change[i] = p[i] * y[i - 1] - y[i] ** 3
    return change


def _masses(t, y, p):
    masses = np.eye(3) * (2 + p[0]) + np.cos(y[:, None] - y) * p[1] / 4
    return np.linalg.solve(masses, -np.sin(y) * p[2])


WIDE = np.cos(np.arange(120.0)).reshape(40, 3)
RATES = {
    "list": lambda t, y, p: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1]), 1],
    "forced": lambda t, y, p: p * math.cos(3 * t) - y**5,
    "table": lambda t, y, p: -p * y * np.interp(t, [0, 0.3, 2], [1.0, 2, 0]),
    "branch on time": lambda t, y, p: p - y if t < 0.8 else p * p * (t - 0.8) + p - y,
    "cells": _cells,
    "masses": _masses,
    "wide": lambda t, y, p: np.tanh(WIDE @ (y * p)) @ WIDE / 40,
    "roots": lambda t, y, p: np.sqrt(y * y + p) - y ** p[0],
}
POINT = np.array([0.9, 1.3, 0.6])
WEIGHTS = np.sin(np.arange(12.0)).reshape(3, 4)


def _start(p):
    return p[::-1] * p[0]


def _states(rate, p, times=TIMES, **options):
    span = times[0], times[-1]
    return integrate.solve_ivp(rate, span, _start(p), t_eval=times, args=(p,), **TIGHT | options).y


@pytest.mark.parametrize("name", RATES)
def test_a_compiled_rate(name, mode, ways):
    found = ad.jacobian(lambda p: _states(RATES[name], p), mode=mode)(POINT)
    assert_close(found, by_complex_step(RATES[name], _start, POINT), 1e-6)
    assert ways == {"compiled"}


@pytest.mark.parametrize("name", RATES)
def test_the_adjoint_equations(name, many, ways):
    found = ad.grad(lambda p: np.sum(WEIGHTS * _states(RATES[name], p)), mode="reverse")(POINT)
    assert_close(found, np.tensordot(WEIGHTS, by_complex_step(RATES[name], _start, POINT)), 1e-6)
    assert ways == {"compiled", "adjoint"}


@pytest.mark.parametrize("method", ["RK23", "DOP853", "Radau", "BDF", "LSODA", "odeint"])
@pytest.mark.parametrize("times", [TIMES, TIMES[::-1] / 10], ids=["forward", "backward"])
def test_adjoints_with_each_method(method, times, many, ways):
    def states(p):
        if method == "odeint":
            return integrate.odeint(_cells, _start(p), times, (p,), tfirst=True).T
        return _states(_cells, p, times, method=method, rtol=1e-7)

    found = ad.grad(lambda p: np.sum(WEIGHTS * states(p)), mode="reverse")(POINT)
    assert_close(found, np.tensordot(WEIGHTS, by_complex_step(_cells, _start, POINT, times)), 1e-5)
    assert ways == {"compiled", "adjoint"}


@settings(max_examples=4)
@given(st.integers(0, 1000), st.integers(1, 40))
def test_400_parameters_of_a_linear_system(seed, count):
    rng = np.random.default_rng(seed)
    matrix, start = rng.normal(0, 0.3, (20, 20)), rng.normal(size=20)
    times, weights = np.sort(rng.uniform(0, 2, count)), rng.normal(size=(20, count))

    def f(a):
        found = integrate.solve_ivp(lambda t, y: a @ y, (0, 2), start, t_eval=times, **TIGHT)
        return np.sum(weights * found.y)

    expected = sum(
        t * scipy.linalg.expm_frechet(t * matrix.T, np.outer(w, start))[1]
        for t, w in zip(times, weights.T, strict=True)
    )
    assert_close(ad.grad(f)(matrix), expected, 1e-7)


@pytest.mark.parametrize("unit", [1.0, 1e-12])
def test_many_parameters_that_act_faster_than_the_state_moves(unit, ways):
    """At this point the state rests, so neither it nor the adjoint shows the waves."""
    waves = np.arange(1.0, 401) / 8

    def f(p):
        def rate(t, y):
            return unit * p @ np.cos(waves * t) - y

        return integrate.solve_ivp(rate, (0, 2), [0.0], rtol=1e-6).y[0, -1]

    expected = ((np.exp(2j * waves) - np.exp(-2)) / (1 + 1j * waves)).real
    assert_close(ad.grad(f)(np.zeros(400)) / unit, expected, 1e-5)
    assert "adjoint" in ways


def test_controls_that_are_constant_by_pieces(many, ways):
    def f(u):
        def rate(t, y):
            return u[min(int(10 * t), 9)] - y

        return integrate.solve_ivp(rate, (0, 1), [0.0], rtol=1e-6).y[0, -1]

    assert_close(ad.grad(f)(np.zeros(10)), np.diff(np.exp(np.linspace(-1, 0, 11))), 1e-5)
    assert ways == {"compiled", "adjoint"}


def test_an_adjoint_does_not_pass_over_a_narrow_pulse(many):
    def f(p):
        def rate(t, y):
            return -y * p[1] * np.exp(-(((t - 3) / 0.02) ** 2)) / (0.02 * np.sqrt(np.pi))

        options = {"max_step": 0.02, **TIGHT}
        return integrate.solve_ivp(rate, (0, 5), p[:1], **options).y[0, -1]

    assert_close(ad.grad(f, mode="reverse")(np.array([2.0, 1])), np.array([1, -2]) / np.e, 1e-6)


def _decay(p, **options):
    return integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 2), p[1:2], **TIGHT | options)


def _half(t, y):
    return y[0] - 0.5


def _stopped(p):
    def event(t, y):
        return y[0] - p[2]

    event.terminal = True
    found = _decay(p, events=event)
    return found.t[-1] + found.y[0, -1] + found.y_events[0][0, 0]


def _read_often(p):
    curve = _decay(p, dense_output=True).sol
    return sum(curve(t)[0] for t in np.linspace(0, 2, 15))


def _driven(p):
    curve = _decay(p, dense_output=True).sol
    return integrate.solve_ivp(lambda t, y: curve(t), (0, 1), [0.0], rtol=1e-7).y[0, -1]


def _dosed(p):
    found = integrate.solve_ivp(lambda t, y: p[1] * (t > p[2]) - p[0] * y, (0, 2), [0.0], **TIGHT)
    return found.y[0, -1]


def _exact(p, t):
    return p[1] * np.exp(-p[0] * t)


USES = {
    "steps": (lambda p: _decay(p).y[0, [0, -1]].sum(), lambda p: p[1] + _exact(p, 2)),
    "event": (lambda p: _decay(p, events=_half).t_events[0][0], lambda p: np.log(2 * p[1]) / p[0]),
    "terminal": (_stopped, lambda p: np.log(p[1] / p[2]) / p[0] + 2 * p[2]),
    "t_eval": (lambda p: _decay(p, t_eval=p[2:]).y[0, 0], lambda p: _exact(p, p[2])),
    "dense": (lambda p: _decay(p, dense_output=True).sol(p[2])[0], lambda p: _exact(p, p[2])),
    "read often": (_read_often, lambda p: _exact(p, np.linspace(0, 2, 15)).sum()),
    "drives another": (_driven, lambda p: (p[1] - _exact(p, 1)) / p[0]),
    "switch": (_dosed, lambda p: (p[1] - _exact(p, 2 - p[2])) / p[0]),
    "checkpoint": (ad.checkpoint(lambda p: _decay(p).y[0, -1] ** 2), lambda p: _exact(p, 4) * p[1]),
    "shooting": (
        lambda p: optimize.brentq(lambda k: _decay(np.stack([k, p[1]])).y[0, -1] - p[2], 0, 1),
        lambda p: np.log(p[1] / p[2]) / 2,
    ),
}


@pytest.mark.parametrize("name", USES)
def test_all_results_have_adjoints(name, many):
    f, exact = USES[name]
    assert_close(ad.grad(f, mode="reverse")(POINT), differences(exact, POINT), 1e-6)


def test_what_adjoints_cannot_give_is_left_to_sensitivities(many, ways):
    times = np.linspace(0, 2, 40)
    expected = differences(lambda p: _exact(p, times), POINT)

    def states(p):
        return _decay(p, t_eval=times).y[0]

    for mode in ("auto", "reverse"):
        assert_close(ad.jacobian(states, mode=mode)(POINT), expected, 1e-7)
    pullback = ad.vjp(states, POINT)[1]
    assert_close(ad.jacobian(lambda c: pullback(c)[0])(times), expected.T, 1e-7)
    assert ways == {"compiled", "sensitivities"}
    assert_close(pullback(times)[0], times @ expected, 1e-7)
    assert "adjoint" in ways
    curvature = ad.hessian(lambda p: states(p)[-1])(POINT)
    assert_close(curvature, ad.hessian(lambda p: _exact(p, 2))(POINT), 1e-7)


def test_an_adjoint_keeps_the_data_as_they_were(many):
    def f(p):
        data = np.array([2.0])
        end = integrate.solve_ivp(lambda t, y: -p * data * y, (0, 1), [1.0], **TIGHT).y[0, -1]
        data[0] = 5
        return end

    assert_close(ad.grad(f, mode="reverse")(0.5), -2 / np.e, 1e-7)


RATE_CONSTANTS = np.array([0.04, 3e7, 1e4])


def _robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [c - a, a - b - c, b]


def _kinetics(x, method, rate=_robertson, rtol=1e-6):
    options = {"rtol": rtol, "atol": rtol * 1e-4, "args": (RATE_CONSTANTS * np.exp(x),)}
    module = scipy.integrate if type(x) is np.ndarray else integrate
    return module.solve_ivp(rate, (0, 1e4), [1.0, 0, 0], method, **options)


@pytest.fixture(scope="module")
def kinetics():
    """The slopes of what is left, and its curvature in the first constant."""

    def left(x):
        return _kinetics(x, "LSODA", rtol=1e-12).y[0, -1]

    ends = np.array([[left(h), left(-h)] for h in 1e-3 * np.eye(3)])
    return ends @ [1, -1] / 2e-3, (ends[0].sum() - 2 * left(np.zeros(3))) / 1e-6


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_stiff_methods_keep_their_steps(method, kinetics):
    steps = []

    def left(x):
        found = _kinetics(x, method)
        steps.append(len(found.t))
        return found.y[0, -1]

    left(np.zeros(3))
    assert_close(ad.grad(left)(np.zeros(3)), kinetics[0], 1e-4)
    assert_close(ad.hessian(left)(np.zeros(3))[0, 0], kinetics[1], 1e-3)
    assert_close(2 * ad.taylor(lambda x: left(x * np.eye(3)[0]), 0.0, 3)[2], kinetics[1], 1e-3)
    assert max(steps) < 3 * steps[0]


def test_a_stiff_function_that_counts_its_calls(kinetics, ways):
    calls = []

    def rate(t, y, k):
        calls.append(t)
        return _robertson(t, y, k)

    _kinetics(np.zeros(3), "BDF", rate)
    alone = len(calls)
    slopes = ad.grad(lambda x: _kinetics(x, "BDF", rate).y[0, -1], mode="forward")(np.zeros(3))
    assert_close(slopes, kinetics[0], 1e-4)
    assert ways == {"called"}
    assert len(calls) < 4 * alone


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_stiff_adjoints(method, kinetics, many, ways):
    slopes = ad.grad(lambda x: _kinetics(x, method).y[0, -1], mode="reverse")(np.zeros(3))
    assert_close(slopes, kinetics[0], 1e-4)
    assert ways == {"compiled", "adjoint"}


BAND = scipy.sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(30, 30)) * 900


@pytest.mark.parametrize("is_adjoint", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF", "jac_sparsity": BAND},
        {"method": "Radau", "jac": lambda t, y: BAND},
        {"method": "BDF", "jac": BAND.toarray()},
        {"method": "LSODA", "lband": 1, "uband": 1},
    ],
)
def test_sparse_jacobians(options, is_adjoint, request):
    if is_adjoint:
        request.getfixturevalue("many")
    start, matrix = np.linspace(0, 1, 30), BAND.toarray()

    def f(k):
        found = integrate.solve_ivp(
            lambda t, y: k * matrix @ y, (0, 0.2), start, rtol=1e-6, atol=1e-8, **options
        )
        return found.y[:, -1].sum()

    expected = np.sum(0.2 * matrix @ scipy.linalg.expm(0.2 * matrix) @ start)
    assert_close(ad.grad(f, mode="reverse")(1.0), expected, 1e-4)


def _slope(rate, **options):
    return ad.grad(
        lambda p: integrate.solve_ivp(rate, (0, 1), [1.0], args=(p,), **TIGHT | options).y[0, -1]
    )(1.0)


def test_a_function_with_effects_has_them_at_each_call(ways):
    times, buffer = [], [None]

    def logged(t, y, p):
        times.append(t)
        return -p * y

    def buffered(t, y, p):
        buffer[0] = -p * y
        return buffer[0]

    for rate in (logged, buffered):
        assert_close(_slope(rate), -1 / np.e, 1e-7)
    assert ways == {"called"}
    assert all(isinstance(t, float) for t in times)
    assert max(times) == 1


@pytest.mark.parametrize("tell", [print, warnings.warn, logging.getLogger("ode").error])
def test_a_message_comes_when_its_branch_is_taken(tell, capsys, caplog, recwarn):
    for limit in (-1, 0.5):

        def rate(t, y, p, limit=limit):
            if y[0] < limit:
                tell("low")
            return -p * y

        assert_close(_slope(rate), -1 / np.e, 1e-7)
        assert bool(capsys.readouterr().out or caplog.text or recwarn.list) == (limit > 0)


def test_noise_is_drawn_at_each_call(ways):
    _slope(lambda t, y, p: -p * y + 1e-15 * np.random.default_rng().normal())
    assert ways == {"called"}


def test_an_event_may_change_what_the_rate_reads():
    gain = {"now": 0.0}

    def event(t, y, p):
        gain["now"] = 1.0  # before the first step
        return 1.0

    def rate(t, y, p):
        return -p * y * (gain["now"] if t > 0.5 else 0.0)

    assert_close(_slope(rate, events=event, first_step=0.01), -0.5 * np.exp(-0.5), 1e-6)


def test_an_error_comes_only_if_the_solution_meets_it(ways):
    def rate(t, y, p, least):
        if y[0] < least:
            raise ValueError(f"too low: {y[0]}")
        return -p * y

    assert_close(_slope(lambda t, y, p: rate(t, y, p, 0.1)), -1 / np.e, 1e-7)
    assert ways == {"compiled"}
    with pytest.raises(ValueError, match="too low"):
        _slope(lambda t, y, p: rate(t, y, p, 0.5))


def test_a_branch_that_is_not_taken_may_be_undefined(mode):
    def f(p):
        def rate(t, y):
            return [-p * y[0] + (np.sqrt(-y[0]) if y[0] < 0 else 0.0), np.sqrt(y[1])]

        return integrate.solve_ivp(rate, (0, 1), [1.0, 0.0], **TIGHT).y[0, -1]

    assert_close(ad.grad(f, mode=mode)(1.0), -1 / np.e, 1e-7)


def test_a_function_that_tells_a_tracer_from_a_number(ways):
    assert_close(_slope(lambda t, y, p: -p * y * isinstance(t, np.float64)), -1 / np.e, 1e-7)
    assert ways == {"called"}


def test_rules_of_the_users_count():
    doubled = ad.primitive(lambda x: x, partials=[lambda x: 2.0 + 0 * x])
    assert_close(_slope(lambda t, y, p: -doubled(p + 0 * t) * y), -2 / np.e, 1e-7)
    assert_close(_slope(lambda t, y, p: -p * ad.stop_gradient(y)), 1 / np.e - 1, 1e-7)


@pytest.mark.parametrize("is_adjoint", [False, True])
def test_a_rule_that_needs_numbers(is_adjoint, request):
    if is_adjoint:
        request.getfixturevalue("many")
    square = ad.primitive(lambda x: x * x, partials=[lambda x: 2 * math.fabs(x)])

    def f(p):
        return integrate.solve_ivp(lambda t, y: -p * square(y[0]), (0, 1), [1.0], rtol=1e-6).y[
            0, -1
        ]

    assert_close(ad.grad(f, mode="reverse")(1.0), -0.25, 1e-4)


def test_new_data_need_no_new_code(monkeypatch):
    def slope(dose):
        return _slope(lambda t, y, p: -p * y * np.array([dose]) + 0 * dose * t)

    slope(0.37)
    monkeypatch.setattr("dualad.scipy._rates.Callback", None)
    monkeypatch.setattr(_sensitivities.Problem, "_called", None)
    assert_close(slope(0.61), -0.61 * np.exp(-0.61), 1e-7)


#: Rates that switch where y is 1/2, and whether they jump there
GUARDS = {
    "max": (lambda y, p: -p * max(y[0], 0.5), False),
    "where": (lambda y, p: -p * np.where(y > 0.5, y, 0.5), False),
    "jump": (lambda y, p: -p * np.where(y > 0.5, y, 0.51), True),
    "twice": (lambda y, p: -p * (0.5 + 0.5 * (y[0] > 0.5 and 2 * y[0] > 1)), True),
}


@pytest.mark.parametrize("name", GUARDS)
def test_only_a_comparison_that_jumps_stops_a_solve(name, monkeypatch):
    """The rate is proportional to p, so a change of p is one of the unit of time."""
    (rate, jumps), probes, probe = GUARDS[name], [], _sensitivities.Problem.probe
    monkeypatch.setattr(_sensitivities.Problem, "probe", lambda *x: probes.append(x) or probe(*x))
    assert_close(_slope(lambda t, y, p: rate(y, p)), np.ravel(rate(np.array([0.3]), 1))[0], 1e-6)
    assert (len(probes) > 3) == jumps


def test_numbers_made_by_hand_that_appear_late():
    for rate in (lambda t, x: x if t > 1 else 0.0, lambda t, x: 1.0 * (t > 1 and t < x)):
        x = ad.Dual(1.5, 1.0)
        found = integrate.solve_ivp(
            lambda t, y, f=rate, x=x: [f(t, x)], (0, 2), [0.0], max_step=0.1, **TIGHT
        )
        assert_close(found.y[0, -1].tangent, 1.0, 1e-6)


def test_a_spectral_method(mode, ways):
    grid, waves = np.arange(16) * np.pi / 8, np.arange(9)

    def f(p):
        def rate(t, u):
            return np.fft.irfft((1j * p[0] - p[1] * waves) * waves * np.fft.rfft(u))

        return integrate.solve_ivp(rate, (0, 0.1), np.sin(2 * grid), **TIGHT).y[1, -1]

    expected = differences(lambda p: np.sin(2 * grid[1] + p[0] / 5) * np.exp(-0.4 * p[1]), POINT)
    assert_close(ad.grad(f, mode=mode)(POINT), expected, 1e-7)
    assert ways == {"compiled"}
