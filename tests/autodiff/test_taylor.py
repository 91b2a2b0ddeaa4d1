"""Taylor mode against SymPy, mpmath, Cauchy's integral and nested forward mode."""

import functools
import math
import pickle

import flint
import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, X, function
from dualad._autodiff.modes import recurrences
from dualad.scipy import integrate, linalg, optimize
from oracles import assert_close
from rule_oracle import RULES, cases, forms, symbolic
from special_cases import CASES as SPECIALS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def series(f, x, order, digits=40):
    with mp.workdps(digits):
        return [mp.re(c) for c in mp.taylor(f, mp.mpf(x), order, chop=False)]


def assert_terms(got, expected, tolerance=1e-12):
    """Each term beside its neighbours: one that is nearly zero has their rounding errors."""
    expected = np.array(expected, float)
    size = np.lib.stride_tricks.sliding_window_view(np.pad(abs(expected), 1), 3).max(-1)
    assert np.shape(got) == expected.shape
    np.testing.assert_array_less(abs(got - expected), tolerance * size + 1e-30)


def along_curves(point):
    """Each operand on a parabola of its own, so that every cross term counts."""
    return lambda t: [x + (0.5 - i / 4) * t + (i + 1) / 16 * t * t for i, x in enumerate(point)]


@pytest.mark.parametrize("name", RULES)
def test_every_rule_to_order_10(name):
    for (f, meaning, count), (_, points, _) in zip(forms(name), cases(name, False), strict=True):
        exact = symbolic(meaning, count)
        for point in points[:: 1 + len(points) // 3].tolist():
            curves = along_curves(point)
            expected = series(lambda t: exact(*curves(t))[0], 0, 10)  # noqa: B023
            if name == "spacing":  # its meaning in SymPy differs by a sign and a rounding
                expected[0] = np.spacing(point[0])
            got = ad.taylor(lambda t: f(*curves(t)), np.zeros(2), 10)  # noqa: B023
            assert_terms(got[:, 1], expected, 2e-12)
            assert_terms(ad.taylor(lambda t: f(*curves(t)), 0.0, 10), expected, 2e-12)  # noqa: B023


def composition(m, x):
    return m.exp(m.sin(x)) / (1 + x * x)


COMPOSITIONS = [
    composition,
    lambda m, x: m.log(2 + m.cos(x)) * m.sqrt(1 + x**3),
    lambda m, x: m.tanh(m.tan(x) / 2) + m.sinh(x) ** 5,
    lambda m, x: (1 + m.sin(x)) ** -1.5 + (x + x * x) ** 2.5 + (2 - x * x) ** -3,
    lambda m, x: x**x + 2 ** m.cos(x),
]


@pytest.mark.parametrize("f", COMPOSITIONS)
def test_compositions_to_order_30_in_each_domain(f):
    expected, ours = series(functools.partial(f, mp), 0.7, 30, 50), functools.partial(f, np)
    assert_terms(ad.taylor(ours, 0.7, 30), expected)
    assert_terms(ad.derivative(ours, 30)([0.7]), [expected[30] * mp.factorial(30)])
    with mp.workdps(50):
        precise = ad.taylor(ours, mp.mpf(0.7), 30)
        assert all(abs(a / b - 1) < 1e-44 for a, b in zip(precise, expected, strict=True))
    bounds = ad.taylor(ours, ad.Interval(0.7), 12)
    for bound, exact in zip(bounds, expected, strict=False):
        assert exact in bound
        assert bound.width < 1e-9 * abs(exact)


def test_against_sympys_derivatives():
    x = sympy.Symbol("x")
    expression, expected = sympy.atan(x) * sympy.exp(-x * x), []
    for _ in range(9):
        expected.append(float(expression.evalf(30, subs={x: sympy.Rational(1, 4)})))
        expression = expression.diff(x)
    got = [ad.derivative(lambda x: np.arctan(x) * np.exp(-x * x), k)(0.25) for k in range(9)]
    np.testing.assert_allclose(got, expected, rtol=1e-13)


@pytest.mark.parametrize("x", [0.0, 1e-200, 1e-9, -1e-3])
@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (lambda x: x**3, lambda x: x**3),
        (lambda x: np.power(x, 3.0) + x**1 + x**0, lambda x: x**3 + x + 1),
        (lambda x: np.sin(x) ** 4, lambda x: mp.sin(x) ** 4),
        (lambda x: np.sum(x ** np.arange(5)), lambda x: mp.polyval([1] * 5, x)),
        (lambda x: np.prod(x + np.array([0, 0, 1])), lambda x: x * x * (x + 1)),
        (np.sinc, mp.sincpi),
        (lambda x: np.sinc(x + x * x), lambda x: mp.sincpi(x + x * x)),
        (sp.exprel, lambda x: mp.hyp1f1(1, 2, x)),
        (lambda x: np.where(x < 1, np.cos(x), 1 / x), mp.cos),
    ],
)
def test_where_a_naive_recurrence_divides_by_zero(f, exact, x):
    assert_terms(ad.taylor(f, x, 12), series(exact, x, 12))


def test_a_fractional_power_of_zero():
    np.testing.assert_array_equal(ad.taylor(lambda x: x**2.5, 0.0, 3), [0, 0, 0, np.inf])


def test_orders_whose_factorial_overflows():
    assert ad.derivative(np.exp, 400)(1.0) == pytest.approx(math.e, rel=1e-13)
    assert ad.derivative(np.sin, 41)(np.float32(0)) == pytest.approx(1, rel=1e-5)
    with mp.workdps(30):  # an endless chain of rules, longer than Python's stack
        expected = mp.binomial(2.5, 300) * 2 ** (2.5 - 300)
    assert ad.taylor(lambda x: x**2.5, ad.Dual(2.0, 0.0), 300)[300].value == pytest.approx(expected)


@pytest.mark.parametrize(
    "f",
    [
        functools.partial(composition, np),
        lambda x: np.arcsinh(np.tanh(x)) * np.logaddexp(x, x * x) + np.arctan2(np.sin(x), x),
        lambda x: (1 + np.sin(x)) ** -1.5 + np.cos(x) ** 3 + np.exp(x) ** x,
        lambda x: np.linalg.det(np.linalg.cholesky(np.eye(2) * np.exp(x) + 0.2)),
    ],
)
def test_the_work_is_quadratic(f, monkeypatch):
    """Each term is a sum over the earlier ones, so their number must be linear in the order."""
    counts, add = [], recurrences.Terms.add
    monkeypatch.setattr(recurrences.Terms, "add", lambda *args: (counts.append(1), add(*args)))
    ad.taylor(f, 0.7, 20)
    first = len(counts)
    ad.taylor(f, 0.7, 40)
    assert len(counts) - first < 2.2 * first


def nested(f, order):
    return functools.reduce(lambda g, _: ad.derivative(g), range(order), f)


@pytest.mark.parametrize("expression", EXPRESSIONS + ON_FLOATS)
def test_array_operations(expression):
    f, v = function(expression), np.cos(np.arange(X.size)).reshape(X.shape)

    def curve(t):
        return f(X + t * v + t * t * v[::-1])

    expected = [np.divide(nested(curve, k)(0.0), math.factorial(k)) for k in range(4)]
    assert_close(ad.taylor(curve, 0.0, 3), expected, 1e-10)


def cauchy(f, order, radius):
    """The terms of an analytic function, from its values on a circle."""
    values = np.array([f(z) for z in radius * np.exp(2j * np.pi * np.arange(128) / 128)])
    return (np.fft.fft(values, axis=0)[: order + 1].T / 128 / radius ** np.arange(order + 1)).T


A, B = np.random.default_rng(0).normal(size=(2, 6, 6))
A = A @ A.T + 2 * np.eye(6)


@pytest.mark.parametrize(
    ("f", "radius"),
    [
        (np.linalg.inv, 0.5),
        (np.linalg.det, 1),
        (lambda a: np.linalg.solve(a, a[0] ** 2), 0.5),
        (lambda a: linalg.solve_sylvester(a, a[:2, :2], a[:, :2] ** 2), 0.5),
        (lambda a: linalg.expm(a / 8), 3),
        (linalg.logm, 0.5),
        (linalg.sqrtm, 0.5),
        (lambda a: np.fft.fft(a @ a @ a), 1),
    ],
)
def test_matrix_functions(f, radius):
    def curve(t):
        return f(A + t * B + t * t * B.T / 4)

    scale = radius ** np.arange(13)
    assert_close(ad.taylor(curve, 0.0, 12).T * scale, cauchy(curve, 12, radius).T * scale, 1e-11)


def test_the_last_term_of_a_matrix_exponential_is_right_by_itself():
    got = ad.taylor(lambda t: linalg.expm(t * B), 0.0, 24)[24]
    assert_close(got, np.linalg.matrix_power(B, 24) / math.factorial(24), 1e-10)


def test_an_eigenvalue():
    got = ad.taylor(lambda t: np.linalg.eigvalsh(np.diag([0, 1]) + t * (1 - np.eye(2)))[0], 0.1, 15)
    assert_terms(got, series(lambda t: (1 - mp.sqrt(1 + 4 * t * t)) / 2, 0.1, 15))


@pytest.mark.parametrize("name", "gamma gammaln psi erfinv dawsn logit j0 i1 i0e ellipk".split())
def test_special_functions(name):
    f = getattr(sp, name)
    got = ad.taylor(lambda x: f(x + x * x), 0.3, 8)
    assert_terms(got, series(lambda x: SPECIALS[name][0](x + x * x), 0.3, 8, 20), 1e-11)


def test_solvers():
    root = ad.taylor(lambda p: optimize.brentq(lambda x: x * np.exp(x) - p, 0, 2), 1.0, 12)
    assert_terms(root, series(mp.lambertw, 1, 12), 1e-9)
    area = ad.taylor(lambda p: integrate.quad(lambda x: np.cos(p * x), 0, p)[0], 0.8, 14)
    assert_terms(area, series(lambda p: mp.sin(p * p) / p, 0.8, 14), 1e-9)

    def decay(k):
        return integrate.odeint(lambda y, t: -k * y * y, [1.0], [0, 1], rtol=1e-11, atol=1e-13)[
            1, 0
        ]

    assert_terms(ad.taylor(decay, 0.5, 8), series(lambda k: 1 / (1 + k), 0.5, 8), 1e-7)


@pytest.mark.parametrize(
    "sine",
    [
        ad.primitive(math.sin, partials=[np.cos]),
        ad.primitive(np.sin, jvp=lambda x, t: (np.sin(x[0]), np.cos(x[0]) * t[0])),
        ad.primitive(np.sin, vjp=lambda x: (np.sin(x), lambda c: (c * np.cos(x),))),
    ],
)
def test_the_users_rules(sine):
    assert_terms(ad.taylor(lambda x: sine(x * x), 0.7, 9), series(lambda x: mp.sin(x * x), 0.7, 9))


def test_it_nests_with_the_other_transforms(mode):
    f = functools.partial(composition, np)
    terms = np.array(series(functools.partial(composition, mp), 0.7, 9), float)
    shifted = terms[1:] * np.arange(1, 10)
    assert_terms(ad.jacobian(lambda x: ad.taylor(f, x, 8), mode=mode)(0.7), shifted)
    assert_terms(ad.taylor(ad.grad(f, mode=mode), 0.7, 8), shifted)
    twice = ad.derivative(ad.derivative(f, 4), 5)(0.7)
    assert twice == pytest.approx(terms[9] * math.factorial(9), rel=1e-12)
    # The inner series must not take the outer one's variable for its own.
    mixed = ad.taylor(lambda a: ad.derivative(lambda b: np.exp(a * b), 3)(0.0), 2.0, 4)
    assert_close(mixed, [8, 12, 6, 1, 0])


def test_in_batch(batch):
    def f(x):
        looped = ad.fori_loop(0, 3, lambda i, y: np.sin(y) * x, x)
        return composition(np, x) + x**3 + np.sinc(x) + (looped if x > 0.5 else x * x)

    def exact(x, loops):
        looped = functools.reduce(lambda y, _: mp.sin(y) * x, range(3), x)
        return composition(mp, x) + x**3 + mp.sincpi(x) + (looped if loops else x * x)

    points = [0.0, 0.3, 0.9]
    for got, x in zip(batch(lambda x: ad.taylor(f, x, 4))(points), points, strict=True):
        assert_terms(got, series(lambda t, x=x: exact(t, x > 0.5), x, 4))


def test_a_traced_whole_exponent_and_a_bessel_function_in_batch():
    run = ad.batch(lambda x, p: ad.taylor(lambda x: x**p + sp.j0(x), x, 20), device="numpy")
    assert_terms(run([0.0], [3.0])[0], series(lambda x: x**3 + mp.j0(x), 0, 20))


def test_remainders_in_batch(batch):
    def f(x):
        return np.exp(x) * abs(x - 2)

    bounds = batch(lambda x: ad.taylor(f, x, 3))(ad.Interval([0.0, 1.5], [0.5, 2.5]))
    assert np.all(bounds[0].contains(ad.taylor(f, 0.2, 3)))
    assert np.all(bounds[0].width < 3)
    assert bounds[1].equals(ad.Interval.entire()).tolist() == [False, False, True, True]


@settings(max_examples=40)
@given(
    st.sampled_from([np.exp, np.arctan, abs, np.floor, np.tan, lambda x: np.maximum(x, 0) ** 2]),
    st.floats(-2, 2),
    st.floats(-1, 1),
    st.integers(1, 5),
)
def test_the_remainder_encloses_the_error(f, x, step, order):
    centre, end = ad.Interval(x), ad.Interval(x + step)
    terms = [*ad.taylor(f, centre, order - 1), ad.taylor(f, centre | end, order)[order]]
    model = sum(term * (end - centre) ** k for k, term in enumerate(terms))
    assert not (model & f(end)).is_empty


@pytest.mark.parametrize("f", [np.sinc, sp.exprel, lambda x: x**3, lambda x: np.hypot(x, 1)])
def test_a_smooth_function_has_bounded_remainders_around_zero(f, batch):
    box = ad.Interval([-0.01], [0.01])
    for bounds in (ad.taylor(f, box[0], 2), batch(lambda x: ad.taylor(f, x, 2))(box)[0]):
        assert np.all(bounds.contains(ad.taylor(f, 0.005, 2)) & (bounds.width < 0.2))


def test_bounds_against_arb():
    bounds = ad.taylor(functools.partial(composition, np), ad.Interval(0.6, 0.61), 9)
    for point in (0.6, 0.604, 0.61):
        x = flint.arb_series([point, 1], prec=10)
        exact = (x.sin().exp() / (1 + x * x)).coeffs()
        assert np.all(bounds.contains([float(c.mid()) for c in exact]))


def test_shapes_and_kinds():
    x = np.array([[0.5, 1.0, 2.0]], np.float32)
    got = ad.taylor(lambda x: {"log": np.log(x), "one": 1.0}, x, 3)
    assert (got["log"].shape, got["log"].dtype) == ((4, 1, 3), np.float32)
    assert_close(got["log"][3], 1 / (3 * x**3), 1e-6)
    assert_close(got["one"], [1, 0, 0, 0])
    assert_close(ad.taylor(np.exp, 0, 0), [1])
    assert_close(ad.taylor(np.exp, 1j, 3), np.exp(1j) / np.array([1, 1, 2, 6]))
    assert pickle.loads(pickle.dumps(ad.derivative(np.exp, 9)))(0.0) == pytest.approx(1)


def test_a_long_loop():
    def f(x):
        for _ in range(3000):
            x = x * 1.001
        return x * x

    assert_close(ad.taylor(f, 1.0, 3), np.array([1, 2, 1, 0]) * 1.001**6000, 1e-11)


def test_strict_finds_a_kink():
    with ad.strict():
        assert_close(ad.taylor(lambda x: x**3, 0.0, 4), [0, 0, 0, 1, 0])
        with pytest.raises(ad.NonSmoothError, match="absolute"):
            ad.taylor(abs, 0.0, 4)


@pytest.mark.parametrize("order", [-1, 1.5, "2", None, True])
def test_a_bad_order(order):
    with pytest.raises(ValueError, match="order must be a whole number"):
        ad.taylor(np.sin, 0.0, order)


def test_a_lost_derivative_is_refused():
    with pytest.raises(ad.LostDerivativeError, match="adapt"):
        ad.taylor(math.sin, 0.0, 5)
    assert_close(ad.taylor(ad.adapt(lambda x: math.exp(x)), 0.0, 3), [1, 1, 1 / 2, 1 / 6])
