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
from dualad.scipy import integrate, optimize, stats
from dualad.scipy._pieces import PIECES, is_smooth

P = 0.7
TIGHT = {"rtol": 1e-5, "atol": 1e-6}
TABLE = np.array([1.0, 0.0, 2.0])
#: It takes only floats.
FORCING = scipy.interpolate.interp1d([-1.0, 3.0], [-1.0, 3.0])


def area(integrand, a=0, b=2, **options):
    return lambda p: integrate.quad(integrand, a, b, (p,), **options)[0]


def end(rate, y0=0.0, span=(0, 2), **options):
    def f(p):
        found = integrate.solve_ivp(rate, span, np.atleast_1d(y0), args=(p,), **TIGHT | options)
        return found.y[0, -1]

    return f


def assert_derivatives(f, exact, orders, tolerance, mode="forward", at=P):
    for order in range(1, orders + 1):
        f = ad.grad(f, mode=mode)
        with mp.workdps(30):
            expected = float(mp.diff(exact, at, order))
        assert f(at) == pytest.approx(expected, rel=tolerance, abs=tolerance), order


def _ramp(p):
    return (2 - p) ** 2 / 2


def _logarithm(p):
    return p * mp.log(p) + (2 - p) * mp.log(2 - p)


#: These have no switch that the first derivative must count.
KINKS = "maximum", "max", "sort", "clip", "interp", "root of a square", "cusp", "in a root"
#: An integrand, and its integral from 0 to 2 up to a constant
INTEGRANDS = {
    "if": (lambda t, p: t * p if t < p**2 else 0.0, lambda p: p**5 / 2),
    "copysign": (lambda t, p: np.copysign(1.0, p - t), lambda p: 2 * p),
    "over abs": (lambda t, p: (p - t) / abs(p - t), lambda p: 2 * p),
    "over root": (lambda t, p: (p - t) / np.sqrt((p - t) ** 2), lambda p: 2 * p),
    "over norm": (lambda t, p: (p - t) / np.linalg.norm(np.stack([p - t, 0.0])), lambda p: 2 * p),
    "argmin": (lambda t, p: 1.0 - np.argmin(abs(np.stack([p, 1.5]) - t)), lambda p: p / 2),
    "argsort": (lambda t, p: TABLE[np.argsort(np.stack([t, p]))[0]], lambda p: p),
    "arctan2": (
        lambda t, p: np.arctan2(t - p, -1.0),
        lambda p: -2 * mp.pi * p - mp.quad(mp.atan, [-p, 2 - p]),
    ),
    "pole": (
        lambda t, p: np.arctan(1 / (t - p)),
        lambda p: -mp.pi * p - mp.quad(mp.atan, [-p, 2 - p]),
    ),
    "floor": (lambda t, p: np.floor(3 * t * p), lambda p: -10 / (3 * p)),
    "round": (lambda t, p: round(t * p), lambda p: -0.5 / p),
    "fmod": (lambda t, p: np.fmod(t, p), lambda p: p * p + (2 - 2 * p) ** 2 / 2),
    "tax": (lambda t, p: min(t, p) + 3 * max(0, t - p) + (t > 2 * p), lambda p: p * p - 6 * p),
    "remainder": (lambda t, p: t % p, lambda p: p * p + (2 - 2 * p) ** 2 / 2),
    "digitize": (lambda t, p: TABLE[np.digitize(t, np.stack([p, 2 * p]))], lambda p: -3 * p),
    "step in interp": (
        lambda t, p: np.interp(t, np.stack([0, p, p, 2]), [t, t, 0, 0]),
        lambda p: p * p / 2,
    ),
    "uniform": (lambda t, p: t * stats.uniform.pdf(t, 0.1, p), lambda p: p / 2),
    "narrow": (lambda t, p: 1e4 * (p < t < p + 1e-4 * p) * t, lambda p: p * p * 1.00005),
    "near an end": (lambda t, p: 1e4 * (t < 1e-4 * p * p), lambda p: p * p),
    "on a node": (lambda t, p: np.sign(t - p / P), lambda p: -2 * p / P),
    "maximum": (lambda t, p: np.maximum(t - p, 0), _ramp),
    "max": (lambda t, p: np.max(np.stack([t - p, 0.0, -1.0])), _ramp),
    "sort": (lambda t, p: np.sort(np.stack([t - p, 0.0]))[1], _ramp),
    "clip": (lambda t, p: np.clip(t - p, 0, 9), _ramp),
    "interp": (lambda t, p: np.interp(t - p, [-2, 0, 2], [0, 0, 2]), _ramp),
    "root of a square": (lambda t, p: (t - p + np.sqrt((t - p) ** 2)) / 2, _ramp),
    "force of a kink": (lambda t, p: ad.grad(lambda x: abs(x - p))(t), lambda p: -2 * p),
    "logarithm": (lambda t, p: np.log(abs(t - p)), _logarithm),
    "cusp": (lambda t, p: abs(t - p) ** 0.5, lambda p: (p**1.5 + (2 - p) ** 1.5) / 1.5),
    "one side": (lambda t, p: (p - t) ** -0.5 if t < p else 0.0, lambda p: 2 * p**0.5),
    "fixed": (lambda t, p: p * p * (t < ad.stop_gradient(p)), lambda p: P * p * p),
    "in a root": (lambda t, p: optimize.brentq(lambda z: z - max(t - p, 0), -1, 2), _ramp),
}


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
        (_declared(lambda x: np.log(abs(x))), _logarithm),
        (_declared(lambda x: np.log(x * x) / 2), _logarithm),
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


def _dose(t, y, p):
    return 3.0 * (p <= t < 2 * p) - y


def _dosed(p):
    return 3 * (mp.exp(2 * p - 2) - mp.exp(p - 2))


def _schedule(t, y, p):
    return [TABLE[np.searchsorted(np.stack([p, p * p + 1]), t)]]


#: The last state of a solve, and what it is up to a constant
SOLVES = {
    "dose": (end(_dose), _dosed),
    **{m: (end(_dose, method=m), _dosed) for m in ("Radau", "BDF", "LSODA")},
    "odeint": (
        lambda p: integrate.odeint(_dose, 0.0, [0, P, P, 1, 2], (p,), tfirst=True)[-1, 0],
        _dosed,
    ),
    "backward": (end(lambda t, y, p: [t * (t < p)], span=(2, 0)), lambda p: -p * p / 2),
    "schedule": (end(_schedule), lambda p: p - 2 * p * p),
    "days": (end(ad.adapt(lambda t, y, p: [TABLE[int(t / p)]])), lambda p: -3 * p),
    "tariff": (
        end(lambda t, y, p: -y * np.select([t < p, t < 2 * p], [1.0, 3.0], 0.5), 1.0),
        lambda p: mp.exp(-3 * p - 1),
    ),
    "period": (end(lambda t, y, p: [t % p < 0.2]), lambda p: 0 * p),
    "duty": (end(lambda t, y, p: [t * (t % 1 < p)]), lambda p: p * p + p),
    "threshold": (end(lambda t, y, p: y if y < 1 + p else 1.0, 1.0), lambda p: p - mp.log(1 + p)),
    "saturation": (end(lambda t, y, p: np.where(y < p * p, 1 + p, 0.0)), lambda p: p * p),
    "drained": (end(lambda t, y, p: -p * np.sqrt(np.maximum(y, 0)), 0.1), lambda p: 0 * p),
    "ramp": (end(lambda t, y, p: [np.maximum(t - p, 0)]), _ramp),
    "valley": (
        end(lambda t, y, p: [y[1], -ad.grad(lambda x: p * abs(x))(y[0])], [0.5, 0.0]),
        lambda p: -mp.sqrt(p) * (2 - p**-0.5) + p / 2 * (2 - p**-0.5) ** 2,
    ),
    "at the end": (
        lambda p: end(lambda t, y, p: [t * (t < p)], span=(0, p))(p),
        lambda p: p * p / 2,
    ),
    "at the start": (
        lambda p: end(lambda t, y, p: [t * (t > p)], span=(p, 2))(p),
        lambda p: -p * p / 2,
    ),
}


@pytest.mark.parametrize("name", SOLVES)
def test_a_solve_to_first_order(name):
    assert_derivatives(*SOLVES[name], 1, 3e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["dose", "threshold", "ramp", "valley", "at the end"])
def test_a_solve_to_second_order(name):
    assert_derivatives(*SOLVES[name], 2, 3e-4, "reverse")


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
