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

a, b = sp.symbols("a b", positive=True)
POINT = np.array([0.8, 1.7])
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def decay(t, y, k):
    rate = np.zeros_like(y)
    rate[0] = -k * y[0]
    return rate


def ivp(fun, span, y0, **options):
    return integrate.solve_ivp(fun, span, y0, **{"method": "DOP853", **TIGHT, **options})


def landing(x):
    def ground(t, y):
        return y[0]

    ground.terminal = True
    found = ivp(lambda t, y: [y[1], -x[0]], (0, 9), [x[1], 0], events=ground)
    return found.t_events[0][0] * found.y_events[0][0, 1] ** 3 + found.t[-1] + found.y[1, -1]


_FALL = sp.sqrt(2 * b / a)
_DECAY = b * sp.exp(-1.5 * a)
PROBLEMS = {
    "brentq": (lambda x: optimize.brentq(lambda z: x[1] * z**3 - x[0], 0, x[1]), sp.cbrt(a / b)),
    "args": (
        lambda x: optimize.bisect(lambda z, p: np.exp(z) - p, -5, 5, (x[0] * x[1],)),
        sp.log(a * b),
    ),
    "report": (
        lambda x: optimize.ridder(lambda z: z * z - x[0], 0, 2, full_output=True)[1].root,
        sp.sqrt(a),
    ),
    "nested": (
        lambda x: optimize.brenth(
            lambda z: optimize.brentq(lambda w: w * w - z, 0, 9) - x[0], 0.1, 2
        ),
        a**2,
    ),
    "newton": (
        lambda x: optimize.newton(lambda z: z * z - x, x, lambda z: 2 * z, tol=1e-14).sum(),
        sp.sqrt(a) + sp.sqrt(b),
    ),
    "fsolve": (
        lambda x: optimize.fsolve(
            lambda z: [z[0] * z[1] - x[0], z[0] / z[1] - x[1]], [1, 1], xtol=1e-12
        )[0],
        sp.sqrt(a * b),
    ),
    "root": (
        lambda x: optimize.root(
            lambda z, p: (z**2 - p, np.diag(2 * z)), [1, 1], (x,), jac=True, tol=1e-12
        ).x[1],
        sp.sqrt(b),
    ),
    "quad": (
        lambda x: integrate.quad(lambda t: np.exp(-x[0] * t * t), 0, np.inf)[0] * x[1],
        b * sp.sqrt(sp.pi / a) / 2,
    ),
    "limits": (
        lambda x: integrate.quad(lambda t, k: np.sin(k * t), x[0], x[0] * x[1], args=x[1])[0],
        (sp.cos(a * b) - sp.cos(a * b * b)) / b,
    ),
    "zero integrand": (
        lambda x: integrate.quad(lambda t: (x[0] - 0.8) * np.cos(60 * t), 0, 1)[0],
        (a - 0.8) * sp.sin(60) / 60,
    ),
    "weight": (
        lambda x: integrate.quad(
            lambda t: np.exp(-x[0] * t), 0, np.inf, weight="cos", wvar=2.0, epsabs=1e-11
        )[0],
        a / (a * a + 4),
    ),
    "double": (
        lambda x: integrate.quad(
            lambda s: integrate.quad(lambda t: x[0] ** 2 * t, 0, s * x[1])[0], 0, 1
        )[0],
        a * a * b * b / 6,
    ),
    "complex": (
        lambda x: integrate.quad(lambda t: np.exp(1j * x[0] * t), 0, 1, complex_func=True)[0].imag,
        (1 - sp.cos(a)) / a,
    ),
    "odeint": (
        lambda x: integrate.odeint(lambda y, t: -x[0] * y, x[1], [0, 1, 1.5], **TIGHT)[-1, 0],
        _DECAY,
    ),
    "Dfun": (
        lambda x: integrate.odeint(
            decay,
            [x[1]],
            [0, 1.5],
            (x[0],),
            lambda t, y, k: [[-k]],
            tfirst=True,
            rtol=[1e-11],
            atol=[1e-12],
        )[1, 0],
        _DECAY,
    ),
    "times": (
        lambda x: integrate.odeint(lambda y, t: t * y * x[0], 1, x, **TIGHT)[1, 0],
        sp.exp(a * (b * b - a * a) / 2),
    ),
    "solve_ivp": (lambda x: ivp(decay, (0, 1.5), x[1:], args=(x[0],)).y[0, -1], _DECAY),
    "span": (
        lambda x: ivp(lambda t, y: t * y, x, [1]).y[0, [0, -1]].sum(),
        1 + sp.exp((b * b - a * a) / 2),
    ),
    "t_eval": (
        lambda x: ivp(lambda t, y: -y * x[0], (0, 2), [1], t_eval=x, vectorized=True).y.sum(),
        sp.exp(-a * a) + sp.exp(-a * b),
    ),
    "dense": (
        lambda x: ivp(lambda t, y: -y * x[0], (0, 2), [1], dense_output=True).sol(x[1])[0],
        sp.exp(-a * b),
    ),
    "read late": (
        lambda x: ivp(
            lambda t, y: [1.0] if t < 1 else (t - 1) ** 9 * x[:1] ** 2 + 1, (0, 2), [0]
        ).y[0, -1],
        2 + a * a / 10,
    ),
    "event": (landing, _FALL * (-a * _FALL) ** 3 + _FALL - a * _FALL),
}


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
