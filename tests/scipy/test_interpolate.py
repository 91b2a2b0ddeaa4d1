"""The twins of `scipy.interpolate` have SciPy's values, and the derivatives of those."""

import pickle

import numpy as np
import pytest
import scipy.interpolate
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad.scipy import interpolate
from oracles import assert_close
from twin_oracle import assert_same, assert_same_in_kernels

X = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 2.6, 3.2])
Y = np.array([0.3, 0.9, 1.4, 1.2, 0.7, 0.45, 0.8])
Q = np.array([-0.3, 0.25, 1.2, 2.0, 2.97, 3.5])
KNOTS = np.array([0, 0, 0, 0, 1.0, 1.9, 3.3, 3.3, 3.3, 3.3]) - 0.05


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


def columns(y):
    return np.stack([y, y**2])


def table(y):
    return np.sin(y[:, None] * y[:6] + np.arange(6))


def pairs(q):
    return np.stack([q, 2.83 - q * 0.8], -1)


def calculus(spline, q):
    return (
        spline(q),
        spline(q[1], 1),
        spline.derivative(2)(q.reshape(2, 3)),
        spline.antiderivative(2)(q),
        spline.integrate(q[4], q[1]),
        spline.integrate(q[0], 2.2 * q[5]),
    )


def fitpack(spline, q):
    derived = spline.derivative()(q), spline.antiderivative()(q), spline.derivatives(q[2])
    return spline(q), spline(q, 1), spline.integral(q[0], q[3]), spline.get_coeffs(), *derived


def surface(spline, q):
    whole = spline(q, q[:4]), spline(q[1], q[2], dx=1), spline.integral(*q[:4])
    return *whole, spline.ev(q, q[::-1], dy=1), spline.partial_derivative(1, 1)(q[1:4], q[1:3])


def grid(method, **options):
    def call(m, x, y, q):
        made = m.RegularGridInterpolator((x, -x[:6]), table(y), method, False, **options)
        return made(pairs(q) * [1, -1]), made((q[1:3, None], -q[1:4])), made([q[1], -q[2]])

    return call


CASES = {
    **{
        f"CubicSpline {n} {ends}": lambda m, x, y, q, n=n, ends=ends: calculus(
            m.CubicSpline(x[:n], y[:n], bc_type=ends), q
        )
        for n, ends in [(7, "not-a-knot"), (3, "not-a-knot"), (2, "not-a-knot"), (7, "natural")]
    },
    "CubicSpline ends": lambda m, x, y, q: (
        m.CubicSpline(x, y, bc_type=((2, q[0]), (1, q[1])))(q),
        m.CubicSpline(x[:3], y[:3], bc_type=("not-a-knot", (2, q[1])))(q),
    ),
    "CubicSpline periodic": lambda m, x, y, q: (
        *calculus(m.CubicSpline(x, closed(y), bc_type="periodic"), q),
        m.CubicSpline(x[:3], closed(y[:3]), bc_type="periodic")(q),
    ),
    "CubicSpline axis": lambda m, x, y, q: calculus(m.CubicSpline(x, columns(y), 1), q),
    "CubicSpline complex": lambda m, x, y, q: m.CubicSpline(x, np.exp(1j * y))(q),
    "roots": lambda m, x, y, q: (
        m.CubicSpline(x, y).solve(q[2] - 0.1),
        m.CubicSpline(x, y - 1).roots(),
    ),
    "Hermite": lambda m, x, y, q: m.CubicHermiteSpline(x, y, y**2, extrapolate=False)(q),
    "Pchip": lambda m, x, y, q: (
        m.PchipInterpolator(x, columns(y), 1)(q),
        m.pchip_interpolate(x[1:], y[1:] ** 4, q, 1),
    ),
    "Akima": lambda m, x, y, q: [
        m.Akima1DInterpolator(x, y, method=method)(q) for method in ("akima", "makima")
    ],
    "PPoly falling": lambda m, x, y, q: calculus(m.PPoly(table(y)[:3], -x), -q),
    "BPoly": lambda m, x, y, q: (
        m.BPoly(table(y), x)(q, 1),
        m.BPoly(table(y), x).integrate(*q[:2]),
    ),
    "BSpline": lambda m, x, y, q: calculus(m.BSpline(KNOTS * x[3], y[:6], 3), q),
    "BSpline bounded": lambda m, x, y, q: calculus(m.BSpline(KNOTS, y[:6], 3, False), q),
    "basis_element": lambda m, x, y, q: m.BSpline.basis_element(x[:5])(q[1:4]),
    **{
        f"make_interp_spline {k} {ends}": lambda m, x, y, q, k=k, ends=ends: m.make_interp_spline(
            x, columns(closed(y)), k, bc_type=ends, axis=1
        )(q)
        for k, ends in [
            *((k, None) for k in (0, 1, 2, 5)),
            *((k, "periodic") for k in (2, 3)),
            (3, "clamped"),
            (2, (None, [(1, [0.5, 0.2])])),
        ]
    },
    "make_lsq_spline": lambda m, x, y, q: m.make_lsq_spline(x, y, KNOTS, w=y + 1)(q),
    "splrep": lambda m, x, y, q: [
        m.splev(q, m.splrep(x, y, k=k), der, ext)
        for k, der, ext in [(3, 0, 0), (2, 1, 1), (3, 0, 3), (4, 1, 3)]
    ],
    "splrep periodic": lambda m, x, y, q: m.splev(q, m.splrep(x, closed(y), per=1)),
    "splint": lambda m, x, y, q: m.splint(q[0], q[3], m.splder(m.splrep(x, y, t=[1.3]))),
    "UnivariateSpline": lambda m, x, y, q: fitpack(m.UnivariateSpline(x, y, s=0, ext="const"), q),
    "LSQUnivariateSpline": lambda m, x, y, q: fitpack(m.LSQUnivariateSpline(x, y, [1.3], y), q),
    **{
        f"interp1d {kind}": lambda m, x, y, q, kind=kind: (
            m.interp1d(x[::-1], y, kind)(q[1:5]),
            m.interp1d(x, columns(y), kind, fill_value="extrapolate")(q),
            m.interp1d(x, y, kind, bounds_error=False, fill_value=(y[1], 2.0))(q),
        )
        for kind in ["linear", "nearest", "previous", "next", "zero", "quadratic", "cubic"]
    },
    "grid linear": grid("linear", fill_value=None),
    "grid nearest": grid("nearest"),
    "grid pchip": grid("pchip", fill_value=0.0),
    "grid cubic": grid("cubic", solver=scipy.sparse.linalg.spsolve),
    "interpn": lambda m, x, y, q: m.interpn((x,), columns(y).T, q[1:5]),
    "NdBSpline": lambda m, x, y, q: m.NdBSpline((KNOTS,) * 2, table(y)[:6], 3)(pairs(q), nu=(1, 0)),
    "RectBivariateSpline": lambda m, x, y, q: surface(
        m.RectBivariateSpline(x, x[:6], table(y), ky=2), q
    ),
    "Barycentric": lambda m, x, y, q: m.BarycentricInterpolator(X, y)(np.append(q, q[2] - 0.1)),
    "griddata": lambda m, x, y, q: m.griddata((X, Y), y, (q[1:4], q[2] - 0.4), fill_value=0.0),
}


@pytest.mark.parametrize("name", CASES)
def test_in_knots_data_and_points(name):
    def call(m):
        return lambda t: CASES[name](m, X + t[0] * X**2, Y + t[1] * np.cos(X), Q + t[2] * Y[:6])

    assert_same(call(interpolate), call(scipy.interpolate), np.zeros(3), 1e-6, 1e-5)


@pytest.mark.exhaustive(every=3)
@pytest.mark.parametrize("name", CASES)
def test_made_from_plain_data(name):
    def call(m):
        return lambda t: CASES[name](m, X, Y, Q + t[0])

    assert_same(call(interpolate), call(scipy.interpolate), [0.0], 1e-6, 1e-5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.1, 2), min_size=5, max_size=12), st.floats(-1, 4))
def test_a_spline_through_a_cubic_has_its_series(steps, at):
    x, cubic = np.cumsum(steps), np.polynomial.Polynomial([1, -2, 0.5, 0.3])
    expected = [cubic(at), cubic.deriv(1)(at), cubic.deriv(2)(at) / 2, 0.3, 0]
    for make in interpolate.CubicSpline, interpolate.make_interp_spline:
        assert_close(ad.taylor(make(x, cubic(x)), at, 4), expected, 1e-8)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: interpolate.CubicSpline(X, Y)(v[0]),
        lambda v: interpolate.CubicSpline(X, Y * v[1] + X * v[0], bc_type="natural")(v[0]),
        lambda v: interpolate.PchipInterpolator(X * v[1], Y * v[0])(v).sum(),
        lambda v: interpolate.interp1d(X, Y * v[1], "cubic")(v[0]),
        lambda v: interpolate.RegularGridInterpolator((X, X[:6]), table(Y))(v)[0],
        lambda v: interpolate.RectBivariateSpline(X, X[:6], table(Y)).ev(*v),
    ],
)
def test_in_kernels(f):
    assert_same_in_kernels(f, np.array([[0.2, 1.3], [2.5, 0.7], [1.2, 2.1]]))


def test_intervals_within_a_piece():
    def f(t):
        return interpolate.CubicSpline(X, Y * t)(t)

    slopes = ad.grad(f)(ad.Interval(0.7, 0.71))
    assert slopes.lo < ad.grad(f)(0.705) < slopes.hi < slopes.lo + 2
    with pytest.raises(ad.UndecidedError):
        f(ad.Interval(1.0, 1.2))


def test_points_out_of_bounds_raise():
    for f in interpolate.interp1d(X, Y), interpolate.RegularGridInterpolator((X,), Y):
        for transform in ad.jacobian, ad.jit:
            with pytest.raises(ValueError, match=r"range|bounds"):
                transform(f)(np.array([4.0]))


def test_a_point_on_the_edge_keeps_its_slope():
    plane = interpolate.RectBivariateSpline(X, X, X[:, None] + 2 * X)
    assert_close(ad.grad(lambda v: plane.ev(*v))(X[[0, -1]]), [1, 2])


def test_strict_sees_the_kink_of_a_linear_spline():
    with ad.strict():
        ad.grad(interpolate.CubicSpline(X, Y))(X[2])
        with pytest.raises(ad.NonSmoothError):
            ad.grad(interpolate.make_interp_spline(X, Y, 1))(X[2])


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda y: interpolate.UnivariateSpline(X, y)(1.0), "UnivariateSpline"),
        (lambda y: interpolate.splrep(X, y, s=0.1)[1][0], "splrep"),
        (lambda y: interpolate.UnivariateSpline(X, y, s=0).get_residual(), "get_residual"),
        (lambda y: interpolate.SmoothBivariateSpline(X, Y, y, kx=1, ky=1)(1, 1), "Smooth"),
    ],
)
def test_refusals_name_the_routine(f, name):
    with pytest.raises(ad.LostDerivativeError, match=name):
        ad.grad(f)(Y)


def test_plain_objects_are_scipys():
    spline = pickle.loads(pickle.dumps(interpolate.CubicSpline(X, Y)))
    assert isinstance(spline, scipy.interpolate.CubicSpline)
    assert np.array_equal(spline(Q), scipy.interpolate.CubicSpline(X, Y)(Q))
    assert ad.grad(spline.derivative())(1.0) == pytest.approx(spline(1.0, 2))
