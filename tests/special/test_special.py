"""`scipy.special` against mpmath, to second order, in every argument."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import dualad as ad
from dualad._array.registry import UFUNCS
from dualad.scipy import special as twins
from oracles import assert_close, differences
from special_cases import CASES, faddeeva

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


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
    "wofz": (lambda x: sp.wofz(x - 0.5j).imag, lambda x: faddeeva(x - 0.5j).imag),
    "hankel1": (lambda x: sp.hankel1(0.3, x).imag, lambda x: mp.bessely(0.3, x)),
    "hankel2": (lambda x: sp.hankel2(0.3, x).real, lambda x: mp.besselj(0.3, x)),
    "hankel1e": (
        lambda x: sp.hankel1e(0.3, x).imag,
        lambda x: (mp.hankel1(0.3, x) * mp.expj(-x)).imag,
    ),
    "hankel2e": (
        lambda x: sp.hankel2e(0.3, x).real,
        lambda x: (mp.hankel2(0.3, x) * mp.expj(x)).real,
    ),
    "shichi": (lambda x: np.multiply(*sp.shichi(x)), lambda x: mp.shi(x) * mp.chi(x)),
    "ellipj": (
        lambda x: np.dot(np.stack(sp.ellipj(4 * x, x / 2)), [1, 2, 3, 0]),
        lambda x: sum(
            k * mp.ellipfun(f, 4 * x, x / 2) for k, f in enumerate(["sn", "cn", "dn"], 1)
        ),
    ),
    "bdtr": (
        lambda x: sp.bdtr(1, 3, x / 2) * sp.bdtr(3, 3, x / 2),
        lambda x: (1 - x / 2) ** 2 * (1 + x),
    ),
    "bdtrc": (lambda x: sp.bdtrc(2, 3, x / 2), lambda x: (x / 2) ** 3),
    "nbdtr": (lambda x: sp.nbdtr(1, 3, x / 2), lambda x: (x / 2) ** 3 * (4 - 3 * x / 2)),
    "nbdtrc": (lambda x: sp.nbdtrc(0, 3, x / 2), lambda x: 1 - (x / 2) ** 3),
    **{
        f"eval_{name}": (
            lambda x, name=name, count=count: np.sum(
                getattr(sp, f"eval_{name}")([0, 1, 5], *[x / 3, -x / 3][:count], x)
            ),
            lambda x, meaning=meaning, count=count: sum(
                meaning(n, *[x / 3, -x / 3][:count], x) for n in (0, 1, 5)
            ),
        )
        for name, count, meaning in [
            *((name, 0, getattr(mp, name)) for name in ("legendre", "chebyt", "chebyu", "hermite")),
            ("hermitenorm", 0, lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n),
            ("laguerre", 0, lambda n, x: mp.laguerre(n, 0, x)),
            ("genlaguerre", 1, mp.laguerre),
            ("gegenbauer", 1, mp.gegenbauer),
            ("jacobi", 2, mp.jacobi),
        ]
    },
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
