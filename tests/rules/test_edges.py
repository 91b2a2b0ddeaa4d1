"""Rules on branch cuts, in far tails and where the rank changes, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
import scipy.stats

import dualad as ad
from dualad.scipy import linalg, special, stats
from oracles import assert_close, differences

#: A function, its meaning, and points on its cuts
CUTS = {
    "arcsin": (np.arcsin, mp.asin, [2, -1.001, 1e30]),
    "arccos": (np.arccos, mp.acos, [2, -1.001, -1e30]),
    "arccosh": (np.arccosh, mp.acosh, [-2, 0.3, -0.999, -1e30]),
    "arctanh": (np.arctanh, mp.atanh, [2, -1.001]),
    "arcsinh": (np.arcsinh, mp.asinh, [2j, -1.001j, 1e30j]),
    "arctan": (np.arctan, mp.atan, [2j, -1.001j]),
    "sqrt": (np.sqrt, mp.sqrt, [-2]),
    "log": (lambda z: np.log(z) ** 2, lambda z: mp.log(z) ** 2, [-2]),
    "log1p": (np.log1p, mp.log1p, [-2]),
    "power": (lambda z: z**0.3, lambda z: z**0.3, [-2]),
    "own power": (lambda z: z**z, lambda z: z**z, [-2.5]),
    "exp1": (sp.exp1, mp.e1, [-2]),
    "expi": (sp.expi, mp.ei, [-2]),
    "jv": (lambda z: sp.jv(0.3, z), lambda z: mp.besselj(0.3, z), [-2]),
    "yv": (lambda z: sp.yv(0.3, z), lambda z: mp.bessely(0.3, z), [-2]),
    "iv": (lambda z: sp.iv(0.3, z), lambda z: mp.besseli(0.3, z), [-2]),
    "kv": (lambda z: sp.kv(0.3, z), lambda z: mp.besselk(0.3, z), [-2]),
    "hankel1": (lambda z: sp.hankel1(0.3, z), lambda z: mp.hankel1(0.3, z), [-2]),
    "hyp2f1": (lambda z: sp.hyp2f1(0.3, 0.5, 1.7, z), lambda z: mp.hyp2f1(0.3, 0.5, 1.7, z), [3]),
    "lambertw": (special.lambertw, mp.lambertw, [-2]),
}


@pytest.mark.parametrize("name", CUTS)
def test_on_a_cut_the_derivatives_are_those_of_the_values_side(name):
    f, exact, points = CUTS[name]
    for point in map(complex, points):
        along = point / abs(point)
        for zero in (0.0, -0.0):
            z = complex(zero, point.imag) if point.imag else complex(point.real, zero)
            with mp.workdps(40):
                sides = [z + side * 1j * point * mp.mpf("1e-25") for side in (1, -1)]
                near = min(sides, key=lambda w, z=z: abs(exact(w) - complex(f(z))))
                step = along * abs(z) * mp.mpf("1e-10")
                expected = [complex(mp.diff(exact, near, k, h=step)) for k in (1, 2)]
            for mode in ("forward", "reverse"):
                got = ad.value_and_jacobian(ad.jacobian(f, mode=mode), mode=mode)(z)
                np.testing.assert_allclose(got, expected, 1e-9)


@pytest.mark.parametrize("name", ["sqrtm", "logm"])
def test_a_matrix_function_on_its_cut(name, mode):
    a, v, w = np.random.default_rng(0).normal(size=(3, 3, 3))
    values = np.linalg.eigvals(a)
    assert np.any((values.imag == 0) & (values.real < 0))

    def f(t):
        return np.sum(np.imag(getattr(linalg, name)(a + t * v) * (w + 1j * v)))

    def exact(t):
        values, vectors = mp.eig(mp.matrix(a) + t * mp.matrix(v))
        scalar = mp.sqrt if name == "sqrtm" else mp.log
        result = vectors * mp.diag([scalar(mp.chop(x, 1e-45)) for x in values]) * vectors**-1
        return mp.im(mp.fsum(np.ravel(np.array(result.tolist()) * (w + 1j * v))))

    with mp.workdps(60):
        expected = [float(mp.diff(exact, 0, k, h=mp.mpf("1e-9"))) for k in (1, 2, 3)]
    first = ad.grad(f, mode=mode)
    got = first(0.0), ad.grad(first, mode=mode)(0.0), ad.derivative(f, 3)(0.0)
    np.testing.assert_allclose(got, expected, 1e-8)


JORDAN = {
    "critical damping": np.array([[0.0, 1], [-1, -2]]),
    "triple root": np.array([[0.0, 1, 0], [0, 0, 1], [-1, -3, -3]]),
    "triangular": np.array([[2.0, 1, 5], [0, 2, 3], [0, 0, 7]]),
    "one block": np.eye(4) + np.eye(4, k=1),
    "badly scaled": np.array([[0.0, 1e-6], [-1e6, -2]]),
    "nearly": np.array([[0.0, 1], [-1, -2 - 1e-9]]),
    "nearer": np.array([[0.0, 1], [-1, -2 - 1e-14]]),
}


@pytest.mark.parametrize("name", JORDAN)
def test_eigenvalues_of_a_defective_matrix_have_the_right_slope_or_nan(name, mode):
    a = JORDAN[name]
    slopes = ad.grad(lambda a: np.sum(np.linalg.eigvals(a) ** 2).real, mode=mode)(a)
    known = ~np.isnan(slopes)
    np.testing.assert_allclose(slopes[known], 2 * a.T[known], 1e-6, 1e-9)
    assert known.all() == (name == "nearly")


def test_the_other_eigenvalues_of_a_defective_matrix_keep_their_slopes(mode):
    a = JORDAN["triangular"]

    def largest(a):
        return np.max(np.linalg.eigvals(a).real)

    assert_close(ad.grad(largest, mode=mode)(a), differences(largest, a), 1e-8)
    chain = ad.jacobian(lambda k: np.linalg.eigvals(np.diag(k) + np.eye(2, k=1)), mode=mode)
    assert_close(chain(np.ones(2)), np.eye(2))
    with ad.strict(), pytest.raises(ad.NonSmoothError, match="eig"):
        ad.grad(largest, mode=mode)(JORDAN["triple root"])


@pytest.mark.parametrize("degree", [15, 25])
def test_lstsq_keeps_a_small_residual_and_so_do_its_derivatives(degree):
    t = np.linspace(0, 1, 60)

    def fitted(x):
        basis = np.vander(t, degree) * np.exp(-x[1] * t)[:, None]
        return basis @ np.linalg.lstsq(basis, np.exp(x[0] * t))[0]

    value, slopes = ad.value_and_jacobian(fitted, mode="forward")(np.array([1.0, 0.1]))
    assert_close(value, np.exp(t), 1e-12)
    assert_close(slopes[:, 0], t * np.exp(t), 1e-11)
    if degree == 15:  # beyond that the cut-off drops singular values, whose moves then count
        assert np.max(abs(slopes[:, 1])) < 1e-9


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_lstsq_at_a_lower_rank(shape, mode):
    rng = np.random.default_rng(2)
    right, b = rng.normal(size=(2, shape[1])), rng.normal(size=(shape[0], 2))

    def f(left):
        return np.linalg.lstsq(left @ (right + left[0, 0]), b + left)[0]

    left = rng.normal(size=(shape[0], 2))
    first = ad.jacobian(f, mode=mode)
    assert_close(first(left), differences(f, left), 1e-8)
    assert_close(ad.jacobian(first, mode=mode)(left), differences(first, left), 1e-7)


BLOCK, MOVE = 2 * np.eye(3) + np.eye(3, k=1), np.random.default_rng(0).normal(size=(3, 3))


@pytest.mark.parametrize(
    "f",
    [
        lambda t: linalg.sqrtm(BLOCK + t * MOVE).real.sum(),
        lambda t: linalg.logm(BLOCK + t * MOVE).real.sum(),
        lambda t: linalg.expm(BLOCK + t * MOVE).sum(),
        lambda t: np.linalg.lstsq(np.vander(np.arange(5.0), 2) + t, np.arange(5) ** 2 * t)[1][0],
        lambda t: np.linalg.lstsq(MOVE[:2] + t, np.ones(2))[0][0],
    ],
)
def test_a_defective_matrix_or_a_residual_to_second_order(f):
    below, at, above = map(f, (-1e-3, 0.0, 1e-3))
    assert ad.grad(f)(0.0) == pytest.approx((above - below) / 2e-3, 1e-3, 1e-6)
    assert ad.hessian(f)(0.0) == pytest.approx((above - 2 * at + below) / 1e-6, 1e-3)


def test_slopes_that_are_far_smaller_than_their_functions():
    assert ad.grad(sp.boxcox, argnums=0)(1e-9, 1.7) == pytest.approx(1e-9**0.7, rel=1e-12, abs=0)
    for x in (1e-120, 1e30):
        density = scipy.stats.f.pdf(x, 3, 5)
        assert ad.grad(sp.fdtr, argnums=2)(3, 5, x) == pytest.approx(density, rel=1e-12, abs=0)
        assert ad.grad(sp.fdtrc, argnums=2)(3, 5, x) == pytest.approx(-density, rel=1e-12, abs=0)


def _q(a, x):
    return mp.gammainc(a, x, regularized=True)


def _p(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _i(a, b, x):
    return x**a * (1 - x) ** b * mp.hyp2f1(a + b, 1, a + 1, x) / (a * mp.beta(a, b))


#: A logarithm, the function whose logarithm it is, and a point
TAILS = [
    (lambda x, s: stats.gamma.logsf(x, 3, scale=s), lambda x, s: _q(3, x / s), (800, 1)),
    (stats.gamma.logsf, lambda x, a: _q(a, x), (1e6, 2.5)),
    (stats.gamma.logcdf, lambda x, a: _p(a, x), (0.5, 400)),
    (stats.chi2.logsf, lambda x, k: _q(k / 2, x / 2), (800, 3)),
    (stats.beta.logcdf, lambda x, a, b: _i(a, b, x), (0.01, 300.5, 2.3)),
    (stats.beta.logsf, lambda x, a, b: _i(b, a, 1 - x), (0.9, 2.3, 400.5)),
    (stats.t.logsf, lambda t, k: _i(k / 2, 0.5, k / (k + t * t)), (90, 900)),
    (stats.t.logcdf, lambda t, k: _i(k / 2, 0.5, k / (k + t * t)), (-1e40, 5)),
    (lambda mu: stats.poisson.logsf(400, mu), lambda mu: _p(401, mu), (2,)),
    (lambda mu: stats.poisson.logcdf(3, mu), lambda mu: _q(4, mu), (900,)),
    (stats.norm.logsf, lambda x: mp.ncdf(-x), (60,)),
    (lambda x: stats.lognorm.logcdf(x, 0.1), lambda x: mp.ncdf(10 * mp.log(x)), (0.001,)),
    (lambda x: np.log(sp.ndtr(x)), mp.ncdf, (-30,)),
    (lambda a, x: np.log10(sp.gammaincc(a, x)) * np.log(10), _q, (1.5, 500)),
    (lambda x: np.log(1 / (1 + np.exp(x * x))), lambda x: 1 / (1 + mp.exp(x * x)), (20,)),
    (lambda x: np.log((1 + np.exp(x * x)) ** -1), lambda x: 1 / (1 + mp.exp(x * x)), (20,)),
    (lambda x: np.log(np.cosh(x * x) ** 0.3), lambda x: mp.cosh(x * x) ** 0.3, (26,)),
    (lambda x: np.log1p(np.exp(x * x)), lambda x: 1 + mp.exp(x * x), (25,)),
    (
        lambda x: np.log(np.exp(x * x) / np.cosh(x * x - x)),
        lambda x: mp.exp(x * x) / mp.cosh(x * x - x),
        (20,),
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("f", "exact", "point"), TAILS)
def test_the_logarithm_of_a_far_tail_to_second_order(f, exact, point):
    unit, scale = np.eye(len(point), dtype=int), np.abs(point)
    with mp.workdps(30):

        def derivative(orders):
            return float(
                mp.diff(lambda *u: mp.log(exact(*u * scale)), np.sign(point), orders, h=1e-8)
            )

        slopes = [derivative(i) for i in unit]
        bends = [[derivative(i + j) for i in unit] for j in unit]
    for mode in ("forward", "reverse"):
        got = ad.value_and_jacobian(ad.grad(lambda u: f(*u * scale), mode=mode))(np.sign(point))
        np.testing.assert_allclose(got[0], slopes, 1e-9)
        np.testing.assert_allclose(got[1], bends, 1e-7, 1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_far_and_near_tails_in_one_array():
    x = np.array([-1, 0.5, 400, 800, np.inf])
    value, slopes = ad.jvp(lambda x: stats.gamma.logsf(x, 3), (x,), (np.ones(5),))
    assert_close(value, scipy.stats.gamma.logsf(x, 3))
    assert_close(slopes[1:4], [-(v * v / 2) / (1 + v + v * v / 2) for v in x[1:4]])
    compiled = ad.batch(ad.grad(lambda x: stats.gamma.logsf(x, 3)), device="numpy")
    assert_close(compiled(x[1:4]), slopes[1:4])
