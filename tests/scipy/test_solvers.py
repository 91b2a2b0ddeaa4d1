"""Derivatives through SciPy's solvers, against problems that have a closed form."""

import itertools

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.sparse
import sympy as sp

import dualad as ad
from dualad.scipy import integrate, optimize
from oracles import assert_close, differences
from solver_cases import POINT, PROBLEMS, a, b, ivp


@pytest.mark.parametrize("name", PROBLEMS)
def test_to_second_order(name, mode):
    f, exact = PROBLEMS[name]
    value, gradient, hessian = (
        np.array(e.subs({a: POINT[0], b: POINT[1]}), float)
        for e in (
            sp.Matrix([exact]),
            sp.Matrix([exact]).jacobian([a, b]),
            sp.hessian(exact, [a, b]),
        )
    )
    got = ad.value_and_grad(f, mode=mode)(POINT)
    np.testing.assert_allclose([f(POINT), got[0]], value[0, 0], 1e-8, 1e-12)
    assert_close(got[1], gradient[0], 1e-8)
    for outer in ("forward", "reverse"):
        np.testing.assert_allclose(
            ad.jacobian(ad.grad(f, mode=mode), mode=outer)(POINT), hessian, 1e-7, 1e-9
        )


@pytest.mark.parametrize("name", ["brentq", "limits", "times"])
def test_to_fourth_order(name):
    f, exact = PROBLEMS[name]
    expected = float(exact.subs(a, POINT[0]).diff(b, 4).subs(b, POINT[1]))
    assert_close(ad.derivative(lambda x: f(np.stack([POINT[0], x])), 4)(POINT[1]), expected, 1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF", "jac_sparsity": scipy.sparse.csc_array(np.ones((2, 2)))},
        {"method": "Radau", "jac": lambda t, y, m: m},
        {"method": "LSODA", "atol": [1e-11, 1e-11]},
        {"method": "LSODA", "lband": 1, "uband": 1},
        {"method": "BDF"},
    ],
)
def test_stiff_methods(options, mode):
    matrix = np.array([[-300.0, 1], [2, -0.5]])

    def end(m):
        return ivp(
            lambda t, y, m: m @ y, (0, 1), [1, 1], args=(m,), rtol=1e-7, **{"atol": 1e-9, **options}
        ).y[:, -1]

    expected = differences(lambda m: scipy.linalg.expm(m).sum(1), matrix)
    assert_close(ad.jacobian(end, mode=mode)(matrix), expected, 1e-5)


def test_numbers_made_by_hand():
    x = ad.Adjoint(8.0)
    optimize.brentq(lambda z: z**3 - x, 0, 5).backward()
    assert_close(x.grad, 1 / 12)
    assert_close(integrate.quad(lambda t: t * ad.Dual(2.0, 1.0) ** 2, 0, 1)[0].tangent, 2.0)


def test_plain_calls_give_scipys_result():
    args = lambda y, t: np.sin(y) - t, [1.0, 2.0], [0, 1, 2]
    assert np.array_equal(integrate.odeint(*args), scipy.integrate.odeint(*args))
    ours, theirs = (
        m.solve_ivp(lambda t, y: -y * 1j, (0, 1), [1 + 0j]) for m in (integrate, scipy.integrate)
    )
    assert np.array_equal(ours.y, theirs.y)
    assert type(ours.y) is type(ours.t) is np.ndarray
    assert integrate.quad(np.cos, 0, 1) == scipy.integrate.quad(np.cos, 0, 1)
    assert optimize.brentq(np.cos, 0, 2) == scipy.optimize.brentq(np.cos, 0, 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda p: optimize.fsolve(lambda z: z * z + p, 1.0)[0], "no root|singular"),
        (lambda p: optimize.brentq(lambda z: np.sign(z - p) + z / 9, -2, 3), "no root"),
        (lambda p: optimize.brentq(lambda z: (z > p) - 0.5, -2, 3), "singular"),
    ],
)
def test_no_derivative_is_made_up(f, message, mode):
    with pytest.raises(ad.NonSmoothError, match=message):
        ad.grad(f, mode=mode)(0.7)


def test_a_kink_is_no_jump(mode):
    assert_close(
        ad.grad(
            lambda p: integrate.quad(lambda t: max(t - p, 0.0), 0, 2, points=[p])[0], mode=mode
        )(0.7),
        -1.3,
    )


def test_trapezoids(mode):
    def f(m, x):
        return m.cumulative_trapezoid(x**2, x[0], initial=0) + m.trapezoid(x, dx=x[0, 0], axis=0)

    x = np.array([[0.1, 0.5, 0.7], [1.0, 2.0, 4.0]])
    value, jacobian = ad.value_and_jacobian(lambda x: f(integrate, x), mode=mode)(x)
    assert_close(value, f(scipy.integrate, x))
    assert_close(jacobian, differences(lambda x: f(scipy.integrate, x), x), 1e-9)


def test_batch_goes_point_by_point_and_says_so(device):
    gradient = ad.grad(lambda p: optimize.ridder(lambda z: z**3 - p, 0, 5))
    with pytest.warns(ad.DualadWarning, match="point by point.*ridder"):
        assert_close(ad.batch(gradient)([1.0, 8.0]), [1 / 3, 1 / 12], 1e-10)
    with pytest.raises(ad.DeviceError, match="ridder"):
        ad.batch(gradient, device=device)([1.0, 8.0])
    with pytest.raises(ad.LostDerivativeError, match="intervals"):
        gradient(ad.Interval(1, 2))


def test_results_go_straight_into_scipy():
    def rosenbrock(x, steep):
        return np.sum(steep * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    second = {"hess": ad.hessian(rosenbrock)}, {"hessp": ad.hvp(rosenbrock)}
    for method, more in itertools.product(["Newton-CG", "trust-krylov"], second):
        found = scipy.optimize.minimize(
            ad.value_and_grad(rosenbrock), [0, 0, 0], (100,), method, True, tol=1e-9, **more
        )
        assert_close(found.x, np.ones(3), 1e-4)

    def misfit(p, t, y=None):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 1, 9)
    fit = scipy.optimize.least_squares(
        misfit, [1, 1], ad.jacobian(misfit), args=(t,), kwargs={"y": 2 * np.exp(-3 * t)}
    )
    assert_close(fit.x, [2.0, 3.0], 1e-7)

    def rate(t, y):
        return [-50 * y[0] ** 2]

    found = scipy.integrate.solve_ivp(
        rate, (0, 1), [1], "Radau", jac=ad.jacobian(rate, 1), rtol=1e-9, atol=1e-12
    )
    assert_close(found.y[0, -1], 1 / 51, 1e-7)
