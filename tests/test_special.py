"""`scipy.special` against mpmath, to second order, in every argument."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import dualad as ad
from dualad.frontend.registry import UFUNCS
from dualad.scipy import special as twins
from oracles import assert_close, differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def _p(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _q(a, x):
    return mp.gammainc(a, x, regularized=True)


def _i(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _t(df, t):
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.sqrt(df) / mp.beta(
        df / 2, 0.5
    )


def _inverse(function, ours):
    def inverse(*args):
        guess = ours(*map(float, args))
        return mp.findroot(
            lambda x: function(*args[:-1], x) - args[-1], (guess, guess * (1 + 1e-9))
        )

    return inverse


def _w(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


ORDERS = [(1.5, 2.3), (0.0, 0.7), (2.0, 11.0), (-0.4, 0.02), (30.2, 21.0)]
#: name: (its meaning, points)
CASES = {
    "gamma": (mp.gamma, [0.3, 4.5, -2.4, 150.0]),
    "gammaln": (lambda x: mp.loggamma(x).real, [1e-30, 4.5, -2.4, 1e40]),
    "loggamma": (mp.loggamma, [0.3, 1e9]),
    "rgamma": (mp.rgamma, [0.0, -3.0, -2.4, 0.7, 20.0]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [-0.5]),
    "psi": (mp.digamma, [0.3, -2.4, 1e12]),
    "beta": (mp.beta, [(2.5, 1.5), (0.01, 30.0), (-0.5, 2.2)]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(2.5, 1.5), (1e10, 0.5), (300.0, 2.9)]),
    "poch": (mp.rf, [(2.5, 1.5), (1e8, 2.0)]),
    "binom": (mp.binomial, [(7.5, 2.2), (1e6, 3.0)]),
    "gammainc": (_p, [(2.5, 1.5), (3.0, 9.0), (0.01, 1.2), (40.0, 0.5), (2000.0, 1990.0)]),
    "gammaincc": (_q, [(1.0, 0.3), (2.0, 300.0)]),
    "betainc": (_i, [(2.5, 1.5, 0.25), (2.0, 3.0, 0.9), (0.1, 40.0, 1e-9), (300.0, 200.0, 0.61)]),
    "betaincc": (lambda a, b, x: _i(b, a, 1 - x), [(2.5, 30.0, 0.95)]),
    "stdtr": (_t, [(4.5, -1.2), (2.0, 30.0), (3.0, 0.0), (200.0, 1e-9), (1.0, -1e4)]),
    "gammaincinv": (_inverse(_p, sp.gammaincinv), [(2.5, 0.3)]),
    "gammainccinv": (_inverse(_q, sp.gammainccinv), [(2.5, 1e-9)]),
    "betaincinv": (_inverse(_i, sp.betaincinv), [(2.5, 1.5, 0.3)]),
    "betainccinv": (_inverse(lambda *v: 1 - _i(*v), sp.betainccinv), [(2.5, 1.5, 0.3)]),
    "stdtrit": (_inverse(_t, sp.stdtrit), [(4.5, 0.9)]),
    "chdtr": (lambda v, x: _p(v / 2, x / 2), [(3.0, 2.2)]),
    "chdtrc": (lambda v, x: _q(v / 2, x / 2), [(3.0, 2.2)]),
    "chdtri": (_inverse(lambda v, x: _q(v / 2, x / 2), sp.chdtri), [(3.0, 0.2)]),
    "gdtr": (lambda r, a, x: _p(a, r * x), [(0.5, 3.0, 2.2)]),
    "gdtrc": (lambda r, a, x: _q(a, r * x), [(0.5, 3.0, 2.2)]),
    "pdtr": (lambda k, m: _q(mp.floor(k) + 1, m), [(3.5, 2.2)]),
    "pdtrc": (lambda k, m: _p(mp.floor(k) + 1, m), [(3.5, 2.2)]),
    "fdtr": (lambda a, b, x: _i(a / 2, b / 2, a * x / (a * x + b)), [(3.0, 5.0, 1.2)]),
    "fdtrc": (lambda a, b, x: 1 - _i(a / 2, b / 2, a * x / (a * x + b)), [(3.0, 5.0, 1.2)]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-9.0, 0.3, 7.9, 8.1, 1e7]),
    "erfi": (mp.erfi, [0.3, -9.0]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [0.3, -8.1, 1e6]),
    "voigt_profile": (
        lambda x, s, g: _w((x + 1j * g) / s / mp.sqrt(2)).real / s / mp.sqrt(2 * mp.pi),
        [(0.3, 1.2, 0.4), (900.0, 1.0, 2.0)],
    ),
    "erfinv": (mp.erfinv, [0.3, -1 + 1e-9]),
    "erfcinv": (_inverse(mp.erfc, sp.erfcinv), [0.3, 1e-20]),
    "ndtri": (_inverse(mp.ncdf, sp.ndtri), [0.3, 1e-20]),
    "ndtri_exp": (_inverse(lambda x: mp.log(mp.ncdf(x)), sp.ndtri_exp), [-0.3, -2000.0]),
    "log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [-1e6, -40.0, -1.0, 0.0, 2.0, 30.0],
    ),
    "logit": (lambda p: mp.log(p / (1 - p)), [0.3, 1e-30, 1 - 1e-9]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [0.3, -50.0, 600.0]),
    "exp10": (lambda x: 10**x, [0.3]),
    "cosm1": (lambda x: mp.cos(x) - 1, [0.3, 1e-9]),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), [0.0, 1e-9, -0.9, 1.1, -300.0]),
    "xlogy": (lambda a, b: a * mp.log(b), [(0.0, 2.0), (1.5, 1e-20)]),
    "xlog1py": (lambda a, b: a * mp.log1p(b), [(0.0, 2.0), (1.5, 1e-20)]),
    "entr": (lambda x: -x * mp.log(x), [0.3]),
    "rel_entr": (lambda a, b: a * mp.log(a / b), [(0.3, 2.0)]),
    "kl_div": (lambda a, b: a * mp.log(a / b) - a + b, [(0.3, 2.0)]),
    "boxcox": (lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)), [(3.0, 0.0), (0.2, 1.7)]),
    "boxcox1p": (lambda x, p: ((1 + x) ** p - 1) / p, [(3.0, 0.4)]),
    "huber": (
        lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2),
        [(1.0, 0.3), (1.0, -2.0)],
    ),
    "pseudo_huber": (
        lambda d, r: d * d * (mp.sqrt(1 + (r / d) ** 2) - 1),
        [(1.0, 0.3), (2.0, -9.0)],
    ),
    "jv": (mp.besselj, ORDERS),
    "yv": (mp.bessely, ORDERS[::2]),
    "iv": (mp.besseli, ORDERS),
    "kv": (mp.besselk, [*ORDERS, (0.5, 1e-12), (2.5, 600.0)]),
    "jve": (mp.besselj, ORDERS[:1]),
    "yve": (mp.bessely, ORDERS[:1]),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), [(1.5, 2.3), (1.5, 130.0), (0.3, 1e7)]),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [(1.5, 2.3), (1.5, 130.0), (0.3, 1e7)]),
    "j0": (mp.j0, [0.0, -2.3]),
    "j1": (mp.j1, [0.0, -2.3]),
    "y0": (lambda x: mp.bessely(0, x), [2.3]),
    "y1": (lambda x: mp.bessely(1, x), [2.3]),
    "i0": (lambda x: mp.besseli(0, x), [0.0, -2.3]),
    "i1": (lambda x: mp.besseli(1, x), [0.0, -2.3]),
    "k0": (lambda x: mp.besselk(0, x), [2.3]),
    "k1": (lambda x: mp.besselk(1, x), [2.3]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-2.3, -500.0, 1e12]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-2.3, -500.0, 1e12]),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), [2.3, 1e12]),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), [2.3, 1e12]),
    "hyp0f1": (mp.hyp0f1, [(1.5, -2.3)]),
    "hyp1f1": (mp.hyp1f1, [(0.7, 1.5, -2.3)]),
    "hyp2f1": (mp.hyp2f1, [(0.7, -1.2, 1.5, 0.3)]),
    "hyperu": (mp.hyperu, [(0.7, 1.5, 0.9)]),
    "ellipk": (mp.ellipk, [0.0, 0.5, -3.0, 0.999]),
    "ellipe": (mp.ellipe, [0.0, 0.5, -3.0, 0.999]),
    "exp1": (mp.e1, [0.3, 300.0]),
    "expi": (mp.ei, [-0.3, 30.0]),
    "zeta": (mp.zeta, [(2.5, 1.7), 2.5, -1.5]),
}
#: The same for what takes a whole number first, or has several results
OTHERS = {
    "yn": (lambda x: sp.yn(2, x), lambda x: mp.bessely(2, x)),
    "kn": (lambda x: sp.kn(2, x), lambda x: mp.besselk(2, x)),
    "expn": (lambda x: sp.expn(1, x) + sp.expn(3, x), lambda x: mp.e1(x) + mp.expint(3, x)),
    "airy": (
        lambda x: np.dot(np.stack(sp.airy(x)), [1, 2, 3, 4]),
        lambda x: mp.airyai(x) + 2 * mp.airyai(x, 1) + 3 * mp.airybi(x) + 4 * mp.airybi(x, 1),
    ),
    "sici": (lambda x: np.multiply(*sp.sici(x)), lambda x: mp.si(x) * mp.ci(x)),
    "fresnel": (lambda x: np.divide(*sp.fresnel(x)), lambda x: mp.fresnels(x) / mp.fresnelc(x)),
    "wofz": (lambda x: sp.wofz(x - 0.5j).imag, lambda x: _w(x - 0.5j).imag),
    "hankel1": (lambda x: sp.hankel1(0.3, x).imag, lambda x: mp.bessely(0.3, x)),
    "hankel2": (lambda x: sp.hankel2(0.3, x).real, lambda x: mp.besselj(0.3, x)),
    "lambertw": (lambda x: twins.lambertw(x, tol=1e-15).real, mp.lambertw),
    "polygamma": (
        lambda x: np.sum(twins.polygamma([0, 2], x)),
        lambda x: mp.psi(0, x) + mp.psi(2, x),
    ),
    "multigammaln": (
        lambda x: twins.multigammaln(x, 2),
        lambda x: mp.log(mp.sqrt(mp.pi) * mp.gamma(x) * mp.gamma(x - 0.5)),
    ),
    "spherical_jn": (
        lambda x: twins.spherical_jn(2, x),
        lambda x: mp.sqrt(mp.pi / 2 / x) * mp.besselj(2.5, x),
    ),
    "spherical_yn": (
        lambda x: twins.spherical_yn(0, x, True),
        lambda x: mp.sin(x) / x + mp.cos(x) / x**2,
    ),
    "spherical_in": (lambda x: twins.spherical_in(0, x), lambda x: mp.sinh(x) / x),
    "spherical_kn": (
        lambda x: twins.spherical_kn(1, x),
        lambda x: mp.sqrt(mp.pi / 2 / x) * mp.besselk(1.5, x),
    ),
    "np.i0": (np.i0, lambda x: mp.besseli(0, x)),
}


def exact(meaning, point):
    """The gradient and the Hessian, by differences that are wide in digits and narrow in step."""
    n, unit = len(point), np.eye(len(point), dtype=int)
    with mp.workdps(75):
        steps = [mp.mpf(abs(x) or 1) * mp.mpf(10) ** -18 for x in point]
        seen = {}

        def at(offsets):
            if (key := tuple(offsets)) not in seen:
                moved = (x + int(k) * h for x, k, h in zip(point, key, steps, strict=True))
                seen[key] = mp.mpmathify(meaning(*moved)).real
            return seen[key]

        gradient = [(at(unit[i]) - at(-unit[i])) / (2 * steps[i]) for i in range(n)]
        hessian = [
            sum(a * b * at(a * unit[i] + b * unit[j]) for a in (1, -1) for b in (1, -1))
            / (4 * steps[i] * steps[j])
            for i, j in itertools.product(range(n), repeat=2)
        ]
    return np.array(gradient, float), np.array(hessian, float).reshape(n, n)


def assert_each_close(got, expected, rtol, message):
    floor = 1e-13 * np.max(np.abs(expected)) if np.size(expected) > 1 else 0
    np.testing.assert_allclose(
        got, expected, rtol, floor + 1e-30 * (abs(expected) < 1e-30).any(), err_msg=message
    )


@pytest.mark.parametrize("name", CASES)
def test_against_mpmath(name):
    meaning, points = CASES[name]

    def f(x):
        return getattr(sp, name)(*x)

    for point in map(np.atleast_1d, points):
        gradient, hessian = exact(meaning, point)
        for mode in ("forward", "reverse"):
            value, got = ad.value_and_grad(f, mode=mode)(point)
            assert_close(value, f(point), 1e-14)
            assert_each_close(got, gradient, 2e-11, f"{name}{point}")
            assert_each_close(ad.hessian(f, mode=mode)(point), hessian, 2e-9, f"{name}{point}")


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("zeta", "voigt_profile")])
def test_on_arrays_and_in_batch(name):
    points = np.array([np.atleast_1d(point) for point in CASES[name][1]])
    gradient = ad.grad(lambda x: np.sum(getattr(sp, name)(*x.T)))
    expected = [gradient(point) for point in points]
    np.testing.assert_allclose(gradient(points), expected, 1e-11)
    np.testing.assert_allclose(ad.batch(gradient, device="numpy")(points), expected, 1e-11)


@pytest.mark.parametrize("name", OTHERS)
def test_others_to_third_order(name):
    f, meaning = OTHERS[name]
    with mp.workdps(30):
        expected = [float(mp.diff(meaning, 1.3, k)) for k in range(4)]
    assert_close([ad.derivative(f, k)(1.3) for k in range(4)], expected, 1e-11)
    assert_close(ad.grad(f, mode="reverse")(1.3), expected[1], 1e-11)


def test_every_rule_is_tested():
    ours = {name for name in UFUNCS if hasattr(sp, name) and not hasattr(np, name)}
    assert {n for n in ours if n[0] != "_"} - {*CASES, *OTHERS} == {"erf", "erfc", "ndtr", "expit"}


@pytest.mark.parametrize(
    "name", ["gamma", "betaln", "gammainc", "jv", "erfcx", "ive", "exprel", "ndtri"]
)
def test_at_the_users_precision(name):
    meaning, (point, *_) = CASES[name]
    with mp.workdps(40):
        point = list(map(mp.mpf, np.atleast_1d(point)))
        got = ad.grad(lambda x: getattr(sp, name)(*x))(point)[0]
        with mp.workdps(80):
            expected = mp.diff(lambda x: meaning(x, *point[1:]), point[0])
        assert abs(got / expected - 1) < 1e-36


@pytest.mark.parametrize("order", range(7))
def test_sinc_near_zero(order):
    points = [0.0, 1e-12, 1e-4, -0.3, 0.32, 0.7, 1.0, 25.4]
    with mp.workdps(60):
        expected = [float(mp.chop(mp.diff(mp.sincpi, x, order))) for x in points]
    np.testing.assert_allclose(ad.derivative(np.sinc, order)(points), expected, 1e-12, 1e-16)
    boxes = ad.derivative(np.sinc, min(order, 3))(ad.Interval(points))
    assert order > 3 or np.all(
        (boxes.lo <= expected) & (expected <= boxes.hi) & (boxes.width < 1e-9)
    )


def test_elementary_ones_in_kernels(batch):
    def f(x):
        return (
            sp.logit(x[0]) * sp.xlogy(x[1], x[0])
            + sp.log_expit(x[1])
            + sp.entr(x[0])
            + np.sinc(x[1])
        )

    points = np.array([[0.3, 0.0], [0.9, -2.0]])
    expected = [differences(f, x) for x in points]
    assert_close(batch(ad.grad(f))(points), expected, 1e-9)
    assert_close(batch(ad.grad(f))(ad.Interval(points)).mid, expected, 1e-9)


def test_the_others_name_themselves_on_a_device(device):
    with pytest.raises(ad.DeviceError, match=r"scipy\.special\.jv"):
        ad.batch(lambda x: sp.jv(1.5, x), device=device)([1.0])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: sp.xlogy(0.0, x), 0.0, 0.0),
        (lambda x: sp.gammainc(x, 0.0), 2.0, 0.0),
        (lambda x: sp.gammainc(1.0, x), 0.0, 1.0),
        (ad.grad(lambda x: sp.gammainc(2.0, x)), 0.0, 1.0),
        (lambda x: sp.gammainc(x, np.inf / x), 2.0, 0.0),
        (lambda x: sp.betainc(x, 2.0, 1.0), 2.0, 0.0),
        (lambda x: sp.betainc(2.0, 1.0, x), 1.0, 2.0),
        (lambda x: sp.gammainc(x, 1.0), -1.0, np.nan),
        (lambda x: sp.jv(x, -1.0), 0.5, np.nan),
        (lambda p: sp.boxcox(0.0, p), 2.0, 0.25),
        (lambda x: sp.boxcox(x, 1.0), 0.0, 1.0),
        (ad.grad(lambda x: sp.boxcox1p(x, 2.0)), -1.0, 1.0),
        (lambda r: sp.pseudo_huber(0.0, r), 0.0, 0.0),
        (ad.grad(lambda r: sp.pseudo_huber(2.0, r)), 0.0, 1.0),
        (lambda t: sp.stdtr(np.inf, t), 0.0, (2 * np.pi) ** -0.5),
    ],
)
def test_edges(f, x, expected, mode):
    assert_close(ad.grad(f, mode=mode)(x), expected)


@pytest.mark.parametrize("f", [sp.gdtr, sp.gdtrc, sp.pdtr, sp.pdtrc, sp.fdtr, sp.fdtrc])
def test_distributions_refuse_what_scipys_do(f):
    points = np.array(list(itertools.product([-2.5, -0.5, 0.5, 2.0], repeat=f.nin))).T
    np.testing.assert_allclose(f(*points[:-1], ad.Dual(points[-1], 1.0)).value, f(*points), 1e-13)


@pytest.mark.parametrize("f", [sp.boxcox, sp.boxcox1p, sp.huber, sp.pseudo_huber])
def test_composed_values_at_edges(f):
    a, b = np.meshgrid([-1.0, 0.0, 2.0], [-1.5, 0.0, 2.0])
    expected = f(a, b)
    np.testing.assert_allclose(f(ad.Dual(a, 1.0), b).value, expected, 1e-14)
    finite = np.isfinite(expected)
    assert_close(f(ad.Interval(a[finite]), b[finite]).mid, expected[finite])


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.logsumexp(x),
        lambda m, x: m.logsumexp(900 * x, 1, keepdims=True),
        lambda m, x: m.logsumexp(x + [0, -np.inf, 0], axis=0)[::2],
        lambda m, x: m.logsumexp(x[0], b=x[1] * [1, 0, 2]),
        lambda m, x: np.multiply(*m.logsumexp(x, 1, -x, return_sign=True)),
        lambda m, x: m.logsumexp([x[0, 0], 2.0]),
        lambda m, x: m.softmax(x, 0) + m.softmax(x + 800),
        lambda m, x: m.log_softmax(x, -1),
    ],
)
def test_logsumexp_and_softmax(call, mode):
    x = np.array([[0.3, 0.9, 0.9], [1.2, 0.1, 0.7]])
    value, jacobian = ad.value_and_jacobian(lambda x: call(twins, x), mode=mode)(x)
    assert_close(value, call(sp, x))
    assert_close(jacobian, differences(lambda x: call(sp, x), x, 1e-5), 1e-7)


def test_logsumexp_keeps_small_terms_and_runs_in_kernels(batch):
    assert_close(ad.value_and_grad(twins.logsumexp)([0.0, -50.0])[0], np.exp(-50))
    points = np.array([[0.3, 900.0, 899.0], [1.0, 1.0, -np.inf]])
    assert_close(batch(ad.grad(twins.logsumexp))(points), sp.softmax(points, 1))
