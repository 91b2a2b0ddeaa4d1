"""The special functions over intervals: they hold mpmath's values, and little more than SciPy's."""

import math
import sys
from functools import partial

import flint
import mpmath
import numpy as np
import pytest
import scipy.special as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad import Interval
from dualad._domains.interval.composed import can_enclose
from dualad._linalg.decompositions import EIGH
from dualad._rules.elementwise import m
from dualad._special.declaring import s
from dualad.scipy import special as twins
from interval_oracle import same

INF = math.inf
mp = mpmath.MPContext()
mp.dps = 40


def _ndtri(p):
    return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def _spherical(function, n):
    return lambda x: mp.sqrt(mp.pi / 2 / x) * function(n + 0.5, x)


def _lambertw(part, k, *boxes):
    return (
        lambda x: getattr(twins.lambertw(x, k, 1e-15), part),
        lambda x: getattr(mp.lambertw(x, k), part),
        boxes,
    )


_POSITIVE = [(0.25, 0.75), (0.5, 9), (3, 40)]
_OFF_POLES = [*_POSITIVE, (1, 2), (-0.9, -0.1), (-3.99, -3.2), (-20.9, -20.5)]
_LINE = [*_POSITIVE, (-7, 2), (-3, -1)]
#: name: our function, mpmath's, and boxes on which it is smooth
CASES = {
    "gamma": (sp.gamma, mp.gamma, _OFF_POLES),
    "gammaln": (sp.gammaln, lambda x: mp.log(abs(mp.gamma(x))), _OFF_POLES),
    "loggamma": (sp.loggamma, mp.loggamma, _POSITIVE),
    "rgamma": (sp.rgamma, mp.rgamma, [*_LINE, (-9.5, 0)]),
    "psi": (sp.psi, mp.digamma, _OFF_POLES),
    "trigamma": (partial(twins.polygamma, 1), partial(mp.psi, 1), _OFF_POLES),
    "tetragamma": (partial(twins.polygamma, 2), partial(mp.psi, 2), _OFF_POLES),
    "zeta": (partial(sp.zeta, 2.5), partial(mp.zeta, 2.5), _POSITIVE),
    "beta": (partial(sp.beta, 0.3), partial(mp.beta, 0.3), _POSITIVE),
    "betaln": (lambda x: sp.betaln(x, 70.0), lambda x: mp.log(mp.beta(x, 70)), _POSITIVE),
    "poch": (lambda x: sp.poch(x, 2.5), lambda x: mp.rf(x, 2.5), _POSITIVE),
    "poch in k": (partial(sp.poch, 0.3), partial(mp.rf, 0.3), _POSITIVE),
    "binom": (lambda x: sp.binom(x, 0.5), lambda x: mp.binomial(x, 0.5), _POSITIVE),
    "binom in k": (partial(sp.binom, 10.0), partial(mp.binomial, 10), _POSITIVE[:2]),
    "gammainc": (partial(sp.gammainc, 2.5), lambda x: mp.gammainc(2.5, 0, x, True), _POSITIVE),
    "gammaincc": (
        partial(sp.gammaincc, 2.5),
        lambda x: mp.gammainc(2.5, x, mp.inf, True),
        _POSITIVE,
    ),
    "betainc": (
        partial(sp.betainc, 2, 0.5),
        lambda x: mp.betainc(2, 0.5, 0, x, True),
        [(0.1, 0.9)],
    ),
    "betaincc": (partial(sp.betaincc, 2, 3), lambda x: mp.betainc(2, 3, x, 1, True), [(0.1, 0.9)]),
    "erfinv": (sp.erfinv, mp.erfinv, [(-0.99, 0.5), (0.9, 0.999)]),
    "erfcinv": (sp.erfcinv, lambda x: mp.erfinv(1 - x), [(1e-4, 1.9)]),
    "ndtri": (sp.ndtri, _ndtri, [(1e-4, 0.5), (0.3, 0.99)]),
    "ndtri_exp": (sp.ndtri_exp, lambda x: _ndtri(mp.exp(x)), [(-20, -0.01)]),
    "log_ndtr": (sp.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [(-50, -1), (-2, 5)]),
    "erfcx": (sp.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), _LINE),
    "erfi": (sp.erfi, mp.erfi, [(-2, 3)]),
    "j0": (sp.j0, partial(mp.besselj, 0), [*_LINE, (0, 4), (1000, 1004)]),
    "j1": (sp.j1, partial(mp.besselj, 1), _LINE),
    "y0": (sp.y0, partial(mp.bessely, 0), _POSITIVE[1:2]),
    "y1": (sp.y1, partial(mp.bessely, 1), _POSITIVE[1:]),
    "i0": (sp.i0, partial(mp.besseli, 0), _LINE),
    "i1": (sp.i1, partial(mp.besseli, 1), _LINE),
    "k0": (sp.k0, partial(mp.besselk, 0), _POSITIVE[:1]),
    "i1e": (sp.i1e, lambda x: mp.besseli(1, x) / mp.exp(abs(x)), [(0.5, 9), (-3, -1), (2, 300)]),
    "kve": (partial(sp.kve, 0.3), lambda x: mp.besselk(0.3, x) * mp.exp(x), [(1, 200)]),
    "kv": (partial(sp.kv, -1.3), partial(mp.besselk, -1.3), _POSITIVE[:2]),
    "iv": (partial(sp.iv, 0.3), partial(mp.besseli, 0.3), _POSITIVE),
    "ive": (partial(sp.ive, 2.3), lambda x: mp.besseli(2.3, x) / mp.exp(x), _POSITIVE),
    "jv": (partial(sp.jv, 0.3), partial(mp.besselj, 0.3), _POSITIVE),
    "jv, high": (partial(sp.jv, 25.0), partial(mp.besselj, 25), _POSITIVE[1:]),
    "jv, negative": (partial(sp.jv, -3.7), partial(mp.besselj, -3.7), [(1.5, 9)]),
    "yv": (partial(sp.yv, -2.3), partial(mp.bessely, -2.3), _POSITIVE[1:]),
    "spherical_jn": (partial(twins.spherical_jn, 2), _spherical(mp.besselj, 2), _POSITIVE),
    "spherical_yn": (partial(twins.spherical_yn, 1), _spherical(mp.bessely, 1), _POSITIVE),
    "spherical_in": (partial(twins.spherical_in, 1), _spherical(mp.besseli, 1), _POSITIVE),
    "spherical_kn": (partial(twins.spherical_kn, 0), _spherical(mp.besselk, 0), _POSITIVE),
    "lambertw": _lambertw("real", 0, (-0.36, 5), (-5, -0.4)),
    "lambertw, lower": _lambertw("real", -1, (-0.36, -0.01)),
    "lambertw, complex": _lambertw("imag", 0, (-5, -0.4)),
    "lambertw, far": _lambertw("imag", 2, (-5, -0.1), (0.1, 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_wide_intervals_are_tight(name):
    f, truth, boxes = CASES[name]
    for lo, hi in boxes:
        got, x = f(Interval(lo, hi)), np.linspace(lo, hi, 4001)
        y = f(x)
        extremes = [truth(mp.mpf(x[i])) for i in (y.argmin(), y.argmax())]
        assert got.is_continuous
        assert extremes in got, (lo, hi)
        assert got.width <= 1.0001 * np.ptp(y), (lo, hi)


#: One of each kind
FEW = "gamma rgamma trigamma beta gammainc erfinv erfcx log_ndtr jv iv i1e lambertw".split()


@pytest.mark.parametrize(
    "name", [x if x in FEW else pytest.param(x, marks=pytest.mark.exhaustive) for x in CASES]
)
def test_values_and_two_derivatives_are_enclosed(name):
    f, truth, boxes = CASES[name]
    (lo, hi), mode = boxes[0], ["forward", "reverse"][len(name) % 2]
    x = lo + 0.37 * (hi - lo)
    slope, both = ad.grad(f, mode=mode), Interval([x, lo], [x, hi])
    with mp.workdps(25):
        expected = list(mp.diffs(truth, x, 2))
    for g, value in zip([f, slope, ad.grad(slope, mode=mode)], expected, strict=True):
        thin = g(both[0])
        assert value in thin
        assert thin.width <= 1e-9 * abs(value)
        assert value in g(both[1])
    assert f(both[0]).width <= 1e-15 * abs(expected[0])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=6)
@given(st.lists(st.floats(-30, 30) | st.integers(-4, 4), min_size=3, max_size=3).map(sorted))
def test_any_box_holds_scipys_finite_values(name, ends):
    f, x = CASES[name][0], np.linspace(ends[0], ends[2], 50)
    got, y = f(Interval(ends[0], ends[2])), f(np.append(x, ends[1]))
    y = y[np.isfinite(y) & (abs(y) > 1e-290) & (y != 1)]  # some are 1 outside their domains
    slack = 1e-9 * abs(y) + 1e-14
    assert np.all((got.lo <= y + slack) & (y - slack <= got.hi))


def test_poles_and_the_edges_of_domains():
    least = 0.8856031944108886
    for got, lo, hi in [
        (sp.gamma(Interval(0, 2)), least, INF),
        (sp.gamma(Interval(-1, 0)), -INF, -3.544643611155005),
        (sp.gamma(Interval(-0.5, 0.5)), -INF, INF),
        (sp.gammaln(Interval(-2, INF)), math.log(least), INF),
        (sp.gammaln(Interval(-INF, 1)), -INF, INF),
        (sp.psi(Interval(0, 1)), -INF, -np.euler_gamma),
        (twins.polygamma(1, Interval(-9.5, 1)), np.pi**2 / 6, INF),
        (sp.gammasgn(Interval(-1.5, 1)), -1, 1),
        (sp.beta(Interval(0, 1), Interval(1, 2)), 0.5, INF),
        (sp.erfinv(Interval(0, 3)), 0, INF),
        (sp.ndtri(Interval(0, 0.5)), -INF, 0),
        (sp.y0(Interval(-1, 3)), -INF, 0.5207864124022675),
        (sp.k0(Interval(0, INF)), 0, INF),
        (sp.jv(0.5, Interval(-1, 0)), 0, 0),
        (sp.jv(-0.5, Interval(0, 1)), sp.jv(-0.5, 1), INF),
        (twins.lambertw(Interval(-0.5, 0), -1).real, -INF, sp.lambertw(-0.5, -1, 1e-15).real),
    ]:
        np.testing.assert_allclose([got.lo, got.hi], [lo, hi], 1e-14)
        assert not got.is_continuous
    for got in (sp.gamma(Interval(-3)), sp.erfinv(Interval(1, 2)), sp.k1(Interval(-2, 0))):
        assert got.is_empty
    assert sp.gamma(Interval.empty()).is_empty


def test_unbounded_and_huge_arguments():
    largest = sys.float_info.max
    for got, lo, hi in [
        (sp.gamma(Interval(200, INF)), largest, INF),
        (sp.gamma(Interval(1, 1e300)), 0.8856031944108886, INF),
        (sp.rgamma(Interval(0, INF)), 0, 1 / 0.8856031944108886),
        (sp.j0(Interval.entire()), -0.402759395702553, 1),
        (sp.j0(Interval(1e300, INF)), -((2 / np.pi / 1e300) ** 0.5), (2 / np.pi / 1e300) ** 0.5),
        (sp.i0e(Interval.entire()), 0, 1),
        (sp.i1(Interval(-INF, 0)), -INF, 0),
        (sp.erfcx(Interval(0, 1e300)), 1e-300 / np.pi**0.5, 1),
        (sp.log_ndtr(Interval(-1e100, INF)), -5e199, 0),
        (sp.ndtri(Interval(5e-324)), -38.467405617144346, -38.467405617144346),
        (sp.ndtri_exp(Interval(-1e10, -1e-300)), sp.ndtri_exp(-1e10), sp.ndtri_exp(-1e-300)),
        (sp.gammainc(1e6, Interval(1e6, INF)), sp.gammainc(1e6, 1e6), 1),
        (sp.gammainc(1e12, Interval(1e12)), 0, 1),
        (sp.betainc(0.5, 1e6, Interval(0.999)), 1, 1),
        (sp.jv(1e6, Interval(1e6, 2e6)), -1, 1),
        (twins.lambertw(Interval(-1, INF)).real, -1, INF),
        (twins.lambertw(Interval.entire()).imag, 0, np.pi),
    ]:
        np.testing.assert_allclose([got.lo, got.hi], [lo, hi], 1e-12)
        assert got.is_continuous
    assert same(twins.lambertw(Interval(0, 9)).imag, 0, 0)
    assert same(sp.gamma(Interval([3, 5], [4, 5])), [2, 24], [6, 24])


@pytest.mark.parametrize("name", "jv yv iv ive kv kve gammainc gammaincc beta poch binom".split())
def test_two_wide_arguments(name):
    f = getattr(sp, name)
    for a, x in [((1.2, 1.7), (0.5, 2)), ((-0.2, 0.1), (2, 3)), ((3, 3.01), (0, 0.5))]:
        y = f(np.linspace(*a, 31)[:, None], np.linspace(*x, 31))
        y, got = y[np.isfinite(y)], f(Interval(*a), Interval(*x))
        assert y in got + Interval(-1, 1) * 1e-13 * abs(y).max()
        assert a[0] < 0 or not x[0] or got.width < 1.3 * np.ptp(y)


def test_slopes_at_zeros_that_come_from_poles():
    assert 1 in ad.grad(sp.poch)(Interval(0), 2.0)
    assert -0.5 in ad.grad(sp.binom)(Interval(0), 2.0)
    assert -2 * mp.pi in ad.grad(sp.beta)(Interval(-0.5), 0.5)


def test_an_order_that_is_no_double():
    third, x = mp.mpf(1) / 3, Interval(0.01, 30)
    for ours, theirs in [(sp.jv, mp.besselj), (sp.yv, mp.bessely), (sp.iv, mp.besseli)]:
        got = ours(Interval("-1/3"), Interval(20.0))
        assert theirs(-third, 20) in got
        assert got.width < 1e-14 * abs(got.mid)
        assert ours(Interval("1/3"), x).width < (1 + 1e-13) * ours(1 / 3, x).width
    assert ad.grad(partial(sp.jv, 1.3))(Interval(0, 1)).width < 1


def test_in_batch_no_truncated_series_stands_in():
    slope = ad.grad(lambda x: sp.erfcx(x) + sp.gammaln(x) * sp.i0e(x))
    boxes = Interval([0.5, 9, 200], [400, 9, 200])
    for got in (ad.batch(slope, device="numpy")(boxes), np.stack([slope(box) for box in boxes])):
        assert slope(0.6) in got[0]
        np.testing.assert_allclose(got.mid[1:], [slope(9.0), slope(200.0)], 1e-9)


def test_distributions_made_of_them():
    from dualad.scipy import stats

    x, shape = mp.mpf(1.5), mp.mpf(2.3)
    density = (shape - 1) * mp.log(x) - x - mp.loggamma(shape)
    assert density in stats.gamma.logpdf(Interval(1.5), 2.3)
    assert mp.log(mp.ncdf(-40)) in stats.norm.logcdf(Interval(-40))
    assert _ndtri(mp.mpf(0.975)) in stats.norm.ppf(Interval(0.975))


def test_arbs_precision_is_left_alone():
    before = flint.ctx.prec
    sp.gamma(Interval(1.234, 1.235))
    assert flint.ctx.prec == before


def test_without_arb_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "flint", None)
    with pytest.raises(ad.LostDerivativeError, match=r"(?s)special\.gamma.*dualad\[arb\]"):
        sp.gamma(Interval(1, 2))


def test_what_can_be_enclosed():
    assert all(map(can_enclose, [m.exp, m.fmod, m.clip, s.gamma, s.logit]))
    assert not any(map(can_enclose, [m.spacing, s.hyp2f1, EIGH["L"]]))
    with pytest.raises(ad.LostDerivativeError, match="parameters"):
        ad.grad(lambda v: sp.jv(v, 1.0))(Interval(1, 2))
    with pytest.raises(ad.LostDerivativeError, match="complex"):
        twins.lambertw(Interval(1, 2) * 1j)
