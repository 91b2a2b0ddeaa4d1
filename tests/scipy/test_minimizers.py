"""Minimisers and fits have the derivatives of the exact minimum, or refuse."""

import numpy as np
import pytest
import scipy.optimize as so
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import elementwise

import dualad as ad
from dualad.scipy import optimize, sparse
from oracles import assert_close, complex_step, differences, peak

P = np.array([1.3, 0.6])
T = np.linspace(0.1, 2, 7)
Y = 2 * np.exp(-0.7 * T) + 0.05 * np.cos(9 * T)


def bowl(z, p):
    """Its minimum is at log(p[0]) and at p[1] more."""
    return np.exp(z[0]) - p[0] * z[0] + (z[1] - z[0] - p[1]) ** 2


def bottom(p):
    return np.log(p[0]) + np.array([0, p[1]])


def disc(o, p, method):
    """The least of p[0] x + y in a disc of radius p[1]."""
    inside = {"type": "ineq", "fun": lambda z, r: r * r - z @ z, "args": (p[1],)}
    far = o.NonlinearConstraint(lambda z: z[0] ** 2, -np.inf, 9 * p[0])
    return o.minimize(
        lambda z: p[0] * z[0] + z[1], [0.1, 0.1], method=method, constraints=[inside, far]
    )


def on_disc(p):
    return -p[1] * np.array([p[0], 1]) / np.sqrt(1 + p[0] ** 2)


def floor(o, p, method):
    return o.minimize(bowl, [1.0, 1], (p,), method, bounds=[(p[1], None), (None, 5)]).x


def line(o, p, method):
    plane = o.LinearConstraint(np.stack([p[0], 1.0]), p[1], p[1])
    return o.minimize(lambda z: z @ z, [1.0, 1], method=method, constraints=plane).x


def with_gradient(z, p):
    return bowl(z, p), ad.grad(bowl)(z, p)


#: A function of the module and the parameters, and its result in closed form
EXACT = {
    **{
        method: (lambda o, p, m=method: o.minimize(bowl, p, (p,), m).x, bottom)
        for method in ("BFGS", "Nelder-Mead", "Powell", "L-BFGS-B")
    },
    "jac=True": (lambda o, p: o.minimize(with_gradient, [0, 0], (p,), jac=True).x, bottom),
    "hess": (
        lambda o, p: (
            o.minimize(bowl, [0, 0], (p,), "trust-exact", ad.grad(bowl), ad.hessian(bowl)).x
        ),
        bottom,
    ),
    "fun": (lambda o, p: o.minimize(bowl, [0, 0], (p,)).fun, lambda p: bowl(bottom(p), p)),
    "fmin": (lambda o, p: o.fmin(bowl, [1, 1], (p,), disp=False), bottom),
    "fmin_bfgs": (
        lambda o, p: o.fmin_bfgs(bowl, [1, 1], args=(p,), full_output=True, disp=False)[1],
        lambda p: bowl(bottom(p), p),
    ),
    **{
        f"bound, {m}": (lambda o, p, m=m: floor(o, p, m), lambda p: p[1] * np.array([1, 2]))
        for m in ("L-BFGS-B", "trust-constr", "TNC")
    },
    "Bounds": (
        lambda o, p: o.minimize(np.sum, [2, 2], bounds=o.Bounds(p**2, 5)).x,
        lambda p: p**2,
    ),
    "infinite slope at a bound": (
        lambda o, p: (
            o.minimize(
                lambda z: z[0] ** 1.5 + z[0] + (z[1] - p[0]) ** 2, [1, 1], bounds=[(0, 3)] * 2
            ).x
        ),
        lambda p: p[0] * np.array([0, 1]),
    ),
    "disc": (lambda o, p: disc(o, p, "SLSQP").x, on_disc),
    "disc, fun": (lambda o, p: disc(o, p, "SLSQP").fun, lambda p: -p[1] * np.sqrt(1 + p[0] ** 2)),
    "equality": (
        lambda o, p: line(o, p, "SLSQP"),
        lambda p: p[1] * np.array([p[0], 1]) / (1 + p[0] ** 2),
    ),
    "linprog": (
        lambda o, p: o.linprog([-1, -p[0]], [[1, 2], [p[0], 0]], [3, p[1]]).x,
        lambda p: np.array([p[1] / p[0], (3 - p[1] / p[0]) / 2]),
    ),
    "degenerate vertex": (
        lambda o, p: o.linprog(np.stack([p[0], p[1] ** 2]), None, None, [[1, 1]], [1], (0, 1)).fun,
        lambda p: p[1] ** 2,
    ),
    "nnls": (
        lambda o, p: o.nnls(np.diag(p), np.array([1.0, -1]))[0],
        lambda p: np.array([1, 0]) / p,
    ),
    "lsq_linear": (
        lambda o, p: o.lsq_linear(np.diag(p), [1.0, 1], (0, p[0])).x,
        lambda p: np.array([1 / p[0], p[0]]),
    ),
    "tall root": (
        lambda o, p: o.root(lambda z: [z[0] - p[0], 2 * (z[0] - p[1] ** 2)], [0.0], method="lm").x[
            0
        ],
        lambda p: (p[0] + 4 * p[1] ** 2) / 5,
    ),
    "newton_krylov": (
        lambda o, p: o.newton_krylov(lambda z: z**3 - p, [1.0, 1]),
        lambda p: p ** (1 / 3),
    ),
    "find_root": (
        lambda o, p: o.elementwise.find_root(lambda z, c: z**3 - c, (0.0, 3.0), args=(p,)).x,
        lambda p: p ** (1 / 3),
    ),
    "find_minimum": (
        lambda o, p: (
            o.elementwise.find_minimum(lambda z, c: np.exp(z) - c * z, (-3, 0, 3), args=(p[0],)).x
        ),
        lambda p: np.log(p[0]),
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_to_second_order(name):
    solve, exact = EXACT[name]
    value, slopes = ad.value_and_jacobian(lambda p: solve(optimize, p), mode="forward")(P)
    assert np.array_equal(value, solve(so, P))
    assert_close(slopes, complex_step(exact, P), 1e-5)
    total = ad.adapt(lambda p: np.sum(solve(so, p)))
    expected = differences(lambda p: complex_step(lambda q: np.sum(exact(q)), p), P)
    assert ad.hessian(total)(P) == pytest.approx(expected, abs=1e-4)


def decay(t, a, k):
    return a * np.exp(-k * t)


def misfit(z, y, t=T):
    return decay(t, *z) - y


def slopes_of(z, y, t=T):
    return np.stack([np.exp(-z[1] * t), -t * decay(t, *z)], 1)


def model_slopes(t, a, k):
    return slopes_of((a, k), None, t)


TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
MISSING = np.where(np.arange(7) == 2, np.nan, 0)


def fields(result):
    return result.x, result.cost, result.fun, result.jac


FITS = {
    "least_squares": lambda o, y: fields(
        o.least_squares(misfit, [1, 1], slopes_of, args=[y], **TIGHT)
    ),
    "robust": lambda o, y: fields(
        o.least_squares(
            misfit, [2, 1], slopes_of, loss="soft_l1", f_scale=y[6] / 9, kwargs={"y": y}, **TIGHT
        )
    ),
    "bounded": lambda o, y: fields(
        o.least_squares(misfit, [1, 1], slopes_of, (0, [y[0], 9]), "dogbox", args=(y,), **TIGHT)
    ),
    "leastsq": lambda o, y: o.leastsq(misfit, [1, 1], (y,), slopes_of, True, **TIGHT)[:2],
    "curve_fit": lambda o, y: o.curve_fit(decay, T, y, jac=model_slopes, **TIGHT),
    "errors in x": lambda o, y: o.curve_fit(
        decay, T + y / 9, Y, [1, 1], y, True, jac=model_slopes, **TIGHT
    ),
    "correlated": lambda o, y: o.curve_fit(
        decay, T, y + MISSING, sigma=np.diag(y) + 0.1, nan_policy="omit", jac=model_slopes, **TIGHT
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_fits_and_their_covariances(name, mode):
    def joined(module, y):
        return np.concatenate([np.ravel(part) for part in FITS[name](module, y)])

    value, slopes = ad.value_and_jacobian(lambda y: joined(optimize, y), mode=mode)(Y)
    assert_close(value, joined(so, Y))
    assert_close(slopes, differences(lambda y: joined(so, y), Y, 1e-3), 1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["L-BFGS-B", "SLSQP"]))
def test_random_quadratics_in_a_box(seed, method):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(4, 4)), 3 * rng.normal(size=4)
    h = root @ root.T + np.eye(4)

    def solve(b):
        box = [(-1, 1)] * 4
        return optimize.minimize(
            lambda z: z @ h @ z / 2 - b @ z, b * 0, method=method, bounds=box
        ).x

    low = np.linalg.cholesky(h)
    exact = so.lsq_linear(low.T, np.linalg.solve(low, b), (-1, 1), "bvls")
    free, expected = np.ix_(*[exact.active_mask == 0] * 2), np.zeros((4, 4))
    expected[free] = np.linalg.inv(h[free])
    assert ad.jacobian(solve, mode="reverse")(b) == pytest.approx(expected, abs=1e-9)


def test_parameters_of_very_different_sizes():
    def rate(y):
        return optimize.curve_fit(decay, 1e9 * T, 1e6 * y, [1e6, 1e-9])[0][1] * 1e9

    plain = ad.grad(lambda y: optimize.curve_fit(decay, T, y)[0][1])
    assert_close(ad.grad(rate)(Y), plain(Y), 1e-6)


@pytest.mark.parametrize(
    ("objective", "options", "text"),
    [
        (lambda z, p: abs(z[0] - p) + z @ z / 9, {"method": "Nelder-Mead"}, "smooth minimum"),
        (
            lambda z, p: (z[0] - 1.3001) ** 2 + 1e-3 * abs(z[0] - p) + z[1] ** 2,
            {"method": "Powell"},
            "smooth",
        ),
        (
            lambda z, p: (z[0] - 1.299) ** 2 + 9.0 * (z[0] < p) + z[1] ** 2,
            {"method": "Nelder-Mead"},
            "jump",
        ),
        (lambda z, p: (z[0] + z[1] - p) ** 2, {}, "no strict minimum"),
        (lambda z, p: -p * (z - 2) @ (z - 2), {}, "no strict minimum"),
        (lambda z, p: (z - p) @ (z - p), {"bounds": [(1.3, 3), (0, 3)]}, "only just active"),
        (lambda z, p: so.rosen(z * p), {"options": {"maxiter": 2}}, "minimum"),
        (
            lambda z, p: z @ z * p,
            {"constraints": [{"type": "ineq", "fun": lambda z: z[0] - 1}] * 2},
            "depend on each other",
        ),
    ],
)
def test_a_point_without_a_derivative_is_refused(objective, options, text):
    with pytest.raises(ad.NonSmoothError, match=f"minimize returned.*{text}"):
        ad.grad(ad.adapt(lambda p: so.minimize(objective, [2.0, 2], (p,), **options).x[0]))(1.3)


def test_a_linear_program_with_a_tie_is_refused():
    with pytest.raises(ad.NonSmoothError, match="linprog"):
        ad.grad(lambda c: optimize.linprog(c, None, None, [[1, 1]], [1], (0, 1)).fun)([1.0, 1.0])


def test_a_field_without_a_derivative_is_refused():
    def f(p):
        result = optimize.minimize(bowl, [0, 0], (p,))
        assert result.success
        assert result.nit > 0
        return result.hess_inv[0, 0]

    with pytest.raises(ad.LostDerivativeError, match="hess_inv"):
        ad.grad(f)(P)


def test_a_sparse_jacobian_may_read_traced_values():
    def f(p):
        jac = lambda z: sparse.diags_array(p * np.exp(z))  # noqa: E731
        return optimize.least_squares(lambda z: p * np.exp(z) - 1, [0.0, 0], jac).x

    assert_close(ad.jacobian(f)(P), np.diag(-1 / P), 1e-8)


def test_an_elementwise_solve_builds_no_matrix():
    targets = np.linspace(1, 4, 5000)

    def total(p):
        roots = optimize.newton(lambda z: z * z - p * targets, targets, lambda z: 2 * z)
        return np.sum(roots + optimize.fixed_point(lambda z: p * np.sqrt(z * targets), targets))

    slope, memory = peak(lambda: ad.grad(total, mode="reverse")(1.0))
    assert slope == pytest.approx(np.sum(np.sqrt(targets) / 2 + 2 * targets))
    assert memory < 5e6


def test_a_weak_coupling_is_not_taken_for_none():
    def first(p):
        def residual(z):
            return z - np.where(np.arange(20) == 0, 1e-20 * z[1], 1e20 * p)

        return optimize.newton(residual, np.ones(20), lambda z: np.ones(20))[0]

    assert ad.grad(first)(1.0) == pytest.approx(1)


def test_a_failed_element_does_not_spoil_the_others():
    def roots(p):
        return elementwise.find_root(lambda z, c: z * z - c, (0.0, 1.0), args=(p,)).x

    assert ad.grad(ad.adapt(lambda p: roots(p)[1]))(P) == pytest.approx([0, 0.5 / np.sqrt(P[1])])
