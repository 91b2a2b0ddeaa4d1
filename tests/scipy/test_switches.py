"""Derivatives through jumps, kinks and singularities that move, against closed forms."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad._rules.elementwise import ELEMENTWISE
from dualad.scipy import integrate
from dualad.scipy._pieces import PIECES, is_smooth
from solver_cases import INTEGRANDS, KINKS, SOLVES, P, area, end, logarithm

#: It takes only floats.
FORCING = scipy.interpolate.interp1d([-1.0, 3.0], [-1.0, 3.0])


def assert_derivatives(f, exact, orders, tolerance, mode="forward", at=P):
    for order in range(1, orders + 1):
        f = ad.grad(f, mode=mode)
        with mp.workdps(30):
            expected = float(mp.diff(exact, at, order))
        assert f(at) == pytest.approx(expected, rel=tolerance, abs=tolerance), order


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in INTEGRANDS if name not in KINKS])
def test_an_integral_to_first_order(name):
    integrand, exact = INTEGRANDS[name]
    assert_derivatives(area(integrand), exact, 1, 1e-6, "reverse")


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*KINKS, "if", "argmin", "arctan2", "remainder", "one side"])
def test_an_integral_to_second_order(name):
    integrand, exact = INTEGRANDS[name]
    with mp.workdps(30):
        expected = float(mp.diff(exact, P, 2))
    assert ad.hessian(area(integrand))(P) == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.exhaustive
def test_a_switch_inside_an_inner_integral():
    jump = area(lambda t, p: area(lambda s, p: s * (t < p * p))(p))
    assert_derivatives(jump, lambda p: 2 * p * p, 1, 1e-7)
    kink = area(lambda t, p: area(lambda s, p: s < t - p)(p), epsabs=1e-3, epsrel=1e-3)
    assert ad.hessian(kink)(P) == pytest.approx(1)


@pytest.mark.exhaustive
def test_iterated_integrals():
    def wedge(p):
        return integrate.dblquad(lambda y, x: y * (x < p), 0, 1, 0, lambda x: x)[0]

    assert_derivatives(wedge, lambda p: p**3 / 6, 1, 1e-8)
    args = lambda z, y, x, k: k * z * y**2 * x**3, 0, 1, 0, lambda x: x, lambda x, y: y - x, 2, (3,)
    assert integrate.tplquad(*args) == scipy.integrate.tplquad(*args)


def test_the_curvature_of_a_price_is_the_density_at_the_strike():
    price = area(lambda s, strike: np.maximum(s - strike, 0) * 2 * s, 0, 1)
    assert ad.hessian(price)(0.25) == pytest.approx(0.5, rel=1e-8)
    assert ad.derivative(price, 3)(0.25) == pytest.approx(2, rel=1e-8)


def _pendulum(a):
    height = np.cos(a)
    return integrate.quad(lambda x: (2 * (np.cos(x) - height)) ** -0.5, 0, a)[0]


def _declared(kernel):
    return lambda p: integrate.quad(lambda x: kernel(x - p), 0, 2, points=[p])[0]


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (_pendulum, lambda a: mp.ellipk(mp.sin(a / 2) ** 2)),
        (_declared(lambda x: np.log(abs(x))), logarithm),
        (_declared(lambda x: np.log(x * x) / 2), logarithm),
        (lambda p: area(lambda t, p: np.exp(-t) / (t - p) ** 0.5, p, np.inf)(p),
         lambda p: mp.sqrt(mp.pi) * mp.exp(-p)),
        (lambda p: area(lambda t, p: 1.0 * (t < p), p, 0)(p), lambda p: -p),
        (area(lambda t, p: np.floor(t * p) * np.exp(-t), 0, np.inf), lambda p: 1 / mp.expm1(1 / p)),
        (area(lambda t, p: np.exp(-t * t) * (t > p), -np.inf, np.inf),
         lambda p: mp.sqrt(mp.pi) / 2 * mp.erfc(p)),
    ],
)  # fmt: skip
def test_ends_and_declared_points(f, exact):
    assert_derivatives(f, exact, 1, 1e-6, "reverse")


@pytest.mark.exhaustive
def test_the_curvature_of_a_period():
    assert_derivatives(_pendulum, lambda a: mp.ellipk(mp.sin(a / 2) ** 2), 2, 1e-5)


def test_a_function_that_takes_only_floats(mode):
    assert_derivatives(area(lambda t, p: FORCING(t) * (math.sin(t) < p - 0.2)),
                       lambda p: mp.asin(p - 0.2) ** 2 / 2, 1, 1e-7, mode)  # fmt: skip
    assert_derivatives(
        end(lambda t, y, p: FORCING(t) * (t < p)), lambda p: p * p / 2, 1, 1e-7, mode
    )


@pytest.mark.parametrize("name", SOLVES)
def test_a_solve_to_first_order(name):
    assert_derivatives(*SOLVES[name], 1, 3e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["dose", "threshold", "ramp", "valley", "at the end"])
def test_a_solve_to_second_order(name):
    assert_derivatives(*SOLVES[name], 2, 3e-4, "reverse")


@pytest.mark.exhaustive(every=4)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [x for x in INTEGRANDS if x not in ("logarithm", "one side")])
def test_a_solve_meets_the_switches_of_an_integral(name):
    """The state stands for the variable, so that the trace of the rate must show each switch."""
    integrand, exact = INTEGRANDS[name]
    options = {"rtol": 1e-6, "atol": 1e-8, "max_step": 0.2}
    f = end(lambda t, y, p: [integrand(y[1], p), 1.0], [0.0, 0.0], **options)
    assert_derivatives(f, exact, 1, 1e-3, "reverse")


@settings(max_examples=2)
@given(st.lists(st.integers(1, 199), min_size=3, max_size=3, unique=True))
def test_dosing_times_at_the_usual_tolerances(hundredths):
    times, seen = np.array(hundredths) / 100 + 1e-3, np.array([0.5, 1.25, 2.0])

    def levels(times):
        def rate(t, y):
            return np.sum(t > times) - y

        return integrate.solve_ivp(rate, (0, 2), [0.0], t_eval=seen).y[0]

    expected = -np.exp(times - seen[:, None]) * (seen[:, None] > times)
    np.testing.assert_allclose(ad.jacobian(levels)(times), expected, atol=1e-3)


def test_an_event_at_a_switch_ends_the_solve_before_it(mode):
    def stopped(t, y, p):
        return y[1]

    stopped.terminal = True

    def rest(p):
        found = integrate.solve_ivp(
            lambda t, y, p: [y[1], -p * np.sign(y[1])], (0, 9), [0, 1], events=stopped, args=(p,)
        )
        return found.t_events[0][0] + found.y[0, -1]

    assert_derivatives(rest, lambda p: 1.5 / p, 1, 1e-2, mode)


def _floor(x):
    return np.floor(x)


_stair = ad.primitive(_floor, partials=[lambda x: 0 * x])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (area(lambda t, p: _stair(t * p)), "_floor"),
        (area(lambda t, p: 1.0 * np.isclose(t, p, atol=0.2)), "unknown"),
        (area(lambda t, p: np.imag(np.sqrt(-1 + 1j * (t - p)))), "sqrt"),
        (
            area(lambda t, p: np.flatnonzero(np.stack([t < 9, np.exp(-900 * t**40 * p)])).size),
            "unknown",
        ),
        (area(lambda t, p: scipy.special.gammasgn(t - p)), "gammasgn"),
        (area(lambda t, p: np.unwrap(np.stack([0, 2 * t + p]))[1]), "unknown"),
        (area(lambda t, p: 1.0 * (t < p) + (t < P)), "two switches"),
        (area(lambda t, p: 1.0 * (t < p), weight="cos", wvar=1.0), "weight"),
        (area(lambda t, p: np.floor(1e6 * p * t)), "more than 20 times"),
        (end(lambda t, y, p: [_stair(t * p)]), "_floor"),
        (end(lambda t, y, p: np.where(y < p, 1.0, -1.0), rtol=1e-3), "both sides"),
        (end(lambda t, y, p: [np.log(abs(t - p))], rtol=1e-3, atol=1e-3), "singular"),
    ],
)
def test_what_cannot_be_accounted_for_is_refused(f, message, monkeypatch):
    monkeypatch.setattr("dualad.scipy._switches.MOST_SWITCHES", 20)
    with pytest.raises(ad.NonSmoothError, match=message):
        ad.grad(f)(P)


def test_an_unknown_operation_that_is_smooth_is_no_obstacle():
    sine = ad.primitive(np.sin, partials=[np.cos])
    assert_derivatives(area(lambda t, p: sine(t + p) * (t < 1)),
                       lambda p: mp.cos(p) - mp.cos(1 + p), 1, 1e-7)  # fmt: skip


@pytest.mark.parametrize("name", [n for n, rule in ELEMENTWISE.items() if rule.kink is not None])
def test_no_rule_with_a_kink_passes_for_smooth(name):
    assert not is_smooth(ELEMENTWISE[name], [np.float64(1)])
    assert ELEMENTWISE[name] in PIECES


def _spring(stiffness, **options):
    def rate(t, y):
        return [y[1], 1 - stiffness * y[0]]

    return integrate.solve_ivp(rate, (0, 20), [1.0, 0.0], **options).y[0, -1]


@pytest.mark.parametrize("size", [1.0, 1e-8, 1e-200, 1e200])
def test_jvp_is_linear(size):
    slope = ad.jvp(lambda k: _spring(k, rtol=1e-6), (1.0,), (size,))[1] / size
    assert slope == pytest.approx(math.cos(20) - 1, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_the_unit_of_a_parameter_does_not_matter(unit):
    def rate(t, y, p):
        return [np.cos(30 * t) * (p * unit - 1) * (t > 1)]

    slope = (math.sin(60) - math.sin(30)) / 30 * unit
    for f in (
        end(rate, 1.0, rtol=1e-5, atol=1e-8),
        lambda p: integrate.odeint(rate, 1.0, [0, 2], (p,), tfirst=True, hmax=0.5, mxstep=9999)[
            1, 0
        ],
        area(lambda t, p: 1 + rate(t, 0, p)[0], 1, 2),
    ):
        assert ad.grad(f)(1 / unit) == pytest.approx(slope, rel=1e-3, abs=0)


def test_idle_parameters_do_not_loosen_a_solve():
    def f(k):
        def rate(t, y):
            return [y[1], -(k[0] + 1e-9 * np.sum(k[1:] ** 2)) * y[0]]

        return integrate.solve_ivp(rate, (0, 30), [1.0, 0]).y[0, -1]

    slopes = ad.grad(f)(np.r_[1.0, np.full(199, 1e-9)])
    assert slopes[0] == pytest.approx(-15 * math.sin(30), abs=0.05)


def test_a_derivative_that_is_only_rounding_does_not_stall_a_solve():
    calls = []

    def rate(t, y, p):
        calls.append(t)
        return -(p * y + p * np.sin(t)) / p

    assert abs(ad.grad(end(rate, 1.0))(P)) < 1e-13
    assert len(calls) < 1000
