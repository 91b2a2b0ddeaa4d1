"""Linear algebra at its awkward points, for complex matrices, and SciPy's twins."""

import numpy as np
import pytest
import scipy.linalg
import sympy

import dualad as ad
from array_cases import ON_FLOATS, X, function, scalar
from dualad.scipy import linalg as twins
from oracles import assert_close, differences

rng = np.random.default_rng(4)
A, B, W = rng.normal(size=(3, 4, 4))
P = A @ A.T + 3 * np.eye(4) + np.triu(B, 1) / 9


def joined(result):
    parts = result if isinstance(result, tuple) else (result,)
    flat = np.concatenate([np.ravel(part) for part in parts])
    return np.concatenate([flat.real, flat.imag])


def assert_second_order(f, reference, x, mode):
    value, jacobian = ad.value_and_jacobian(f, mode=mode)(x)
    assert_close(value, reference(x), 1e-11)
    assert_close(jacobian, differences(reference, x), 1e-7)
    gradient = ad.grad(lambda x: np.sum(np.sin(f(x))), mode=mode)
    direction = np.cos(np.arange(x.size)).reshape(x.shape)
    expected = differences(lambda t: gradient(x + t * direction), 0.0, 1e-5)
    assert_close(ad.vjp(gradient, x)[1](direction)[0], expected, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.eig(a),
        lambda a: np.linalg.eig(a + a.T),
        lambda a: np.roots(a[0]),
        lambda a: np.linalg.svd(a + a.T, hermitian=True),
        lambda a: np.linalg.pinv(a, hermitian=True),
        lambda a: np.linalg.qr(np.triu(a) + np.tril(A, -1) * 0),
        lambda a: np.linalg.svd(a.reshape(2, 4, 2), False),
        lambda a: np.linalg.eig(a + 1j * B),
        lambda a: np.linalg.eigh(a + 1j * a.T),
        lambda a: np.linalg.eigh(a + 1j * B, "U"),
        lambda a: np.linalg.svd(a + 1j * B),
        lambda a: np.linalg.svd((a + 1j * B)[:3], False),
        lambda a: np.linalg.svd((B + 1j * a)[:, :2], False),
        lambda a: np.linalg.qr((a + 1j * B)[:, :3]),
        lambda a: np.linalg.qr((B + 1j * a)[:, :2], "complete"),
        lambda a: np.linalg.cholesky(P + 0.2j * a),
        lambda a: np.linalg.slogdet(a + 1j * B),
        lambda a: np.linalg.det(a + 1j * B) + np.linalg.inv(a * 1j + B),
        lambda a: np.linalg.lstsq((a + 1j * B)[:, :2], a[0])[:2],
    ],
)
def test_numpy(call, mode):
    assert_second_order(lambda a: joined(call(a)), lambda a: joined(call(a)), A, mode)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, a: m.solve(a, a[0]),
        lambda m, a: m.solve(a, B, transposed=True),
        lambda m, a: m.solve(a, B, assume_a="pos") + m.solve(a, B, True, assume_a="sym"),
        lambda m, a: (
            m.solve(a, B, assume_a="upper triangular") + m.solve(a, B, assume_a="tridiagonal")
        ),
        lambda m, a: m.solve_triangular(a, a[1]) + m.solve_triangular(a, B[0], "T", lower=True),
        lambda m, a: m.solve_triangular(a * (1 + 1j), B, "C", unit_diagonal=True),
        lambda m, a: m.cho_factor(a)[0] + m.cho_factor(a, lower=True)[0] + m.cholesky(a),
        lambda m, a: m.cho_solve(m.cho_factor(a), a[0]) + m.cho_solve(m.cho_factor(a, True), B),
        lambda m, a: m.expm(a / 9) + m.expm(a * 0.3j),
        lambda m, a: m.expm(np.stack([a / 7, a - P])),
        lambda m, a: m.sqrtm(a) + m.logm(a),
        lambda m, a: m.inv(a) * m.det(a) + m.norm(a, 1) + m.svd(a)[2],
        lambda m, a: (m.eigh(a)[0], m.eigh(a)[1] ** 2),
        lambda m, a: m.eigh(B + a, a, lower=False) + (m.eigvalsh(a),),
        lambda m, a: m.solve_banded((1, 2), a + [[0], [0], [9], [0]], a[0]),
        lambda m, a: m.solve_banded((1, 1), a[:3] + [[0], [9], [0]], B),
        lambda m, a: (
            m.solve_sylvester(a, a[:2, :2], a[:, 1:3]) + m.solve_sylvester(P, a[:2, :2], B[:, 2:])
        ),
        lambda m, a: m.block_diag(a[:2], a[0, 0], B[:1]),
    ],
)
def test_scipy(call, mode):
    assert_second_order(
        lambda a: joined(call(twins, a)), lambda a: joined(call(scipy.linalg, a)), P, mode
    )


@pytest.mark.parametrize(("n", "rank"), [(2, 0), (3, 1), (4, 3), (7, 7), (7, 6), (7, 5), (6, 2)])
def test_a_determinant_at_any_rank_to_third_order(n, rank, mode):
    own = np.random.default_rng(n)
    a, e = (
        own.integers(-3, 4, (n, rank)) @ own.integers(-3, 4, (rank, n)),
        own.integers(-3, 4, (n, n)),
    )
    t = sympy.Symbol("t")
    polynomial = sympy.interpolate([(k, sympy.Matrix(a + k * e).det()) for k in range(n + 1)], t)
    expected = [float(sympy.diff(polynomial, t, k).subs(t, 0)) for k in (1, 2, 3)]
    got, f = [], lambda t: np.linalg.det(a + t * e)
    for _ in range(3):
        f = ad.grad(f, mode=mode)
        got.append(f(0.0))
    np.testing.assert_allclose(got, expected, 1e-9, 1e-7)


def test_a_badly_scaled_determinant(mode):
    d = 10.0 ** np.array([-20, -9, 0, 0, 9, 20])
    assert_close(np.diag(ad.grad(np.linalg.det, mode=mode)(np.diag(d))) * d, np.ones(6))


def test_unused_factors_do_no_harm_at_ties(mode):
    assert_close(
        ad.grad(lambda a: np.sum(np.linalg.eigh(a)[0] ** 2), mode=mode)(np.eye(3)), 2 * np.eye(3)
    )
    assert_close(ad.grad(lambda a: np.linalg.norm(a, "nuc"), mode=mode)(np.eye(3)), np.eye(3))
    assert_close(
        ad.jacobian(np.linalg.pinv, mode=mode)(np.eye(2)),
        differences(np.linalg.inv, np.eye(2)),
        1e-9,
    )
    for f, a in [
        (lambda a: np.linalg.eigh(a)[1][:, 2] ** 2, np.diag([1.0, 1, 3])),
        (lambda a: np.linalg.svd(a)[0][:, :2], A[:, :2]),
        (lambda a: np.linalg.svd(a)[2][-1] ** 2, A[:, :2] @ B[:2, :3]),
    ]:
        assert_close(ad.jacobian(f, mode=mode)(a), differences(f, a), 1e-8)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.linalg.eigh(a)[1][0, 1], np.eye(2)),
        (lambda a: np.sum(np.matmul(*np.linalg.svd(a)[::2]) * W[:2, :2]), 2 * np.eye(2)),
        (lambda a: np.linalg.svd(a)[0][0, 3], A[:, :2]),
        (lambda a: np.linalg.slogdet(a)[1], np.ones((2, 2))),
    ],
)
def test_what_has_no_derivative_gets_no_number(f, a, mode):
    assert np.isnan(ad.grad(f, mode=mode)(a)).any()


def test_a_zero_pivot_and_a_singular_matrix_in_batch(batch):
    points = np.stack([np.eye(4)[::-1] + np.diag([0, 0, 1, 2]), np.outer(A[0], [0, 1, 2, 3]), A])
    gradient = ad.value_and_grad(np.linalg.det)
    for got, expected in zip(
        batch(gradient)(points), zip(*map(gradient, points), strict=True), strict=True
    ):
        assert_close(got, expected)
    assert_close(batch(np.linalg.inv)(points[::2]), np.linalg.inv(points[::2]))


def test_interval_solutions_hold_every_members(batch):
    box = ad.Interval(A - 1e-3, A + 1e-3)
    members = A + np.random.default_rng(0).uniform(-1e-3, 1e-3, (50, 4, 4))
    for f in (np.linalg.inv, np.linalg.det):
        for got in (f(box), batch(f)(box[None])[0]):
            assert np.all(got.contains(f(members)))
            assert np.all(got.width < 100 * np.ptp(f(members), 0).max())


@pytest.mark.parametrize("expression", ON_FLOATS)
def test_lapack_runs_on_the_numpy_engine(expression):
    gradient, points = ad.grad(scalar(function(expression))), np.stack([X, X + 0.01, X * np.nan])
    many = ad.batch(gradient, device="numpy")
    assert_close(many(points[:2]), [gradient(x) for x in points[:2]], 1e-9)
    try:
        with np.errstate(all="ignore"):
            gradient(points[2])
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            many(points)
    else:
        assert np.isnan(many(points)[2]).any()
    with pytest.raises(ad.LostDerivativeError, match="cannot enclose"):
        gradient(ad.Interval(X))


def test_the_twins_show_only_scipys_names():
    for name in ad.scipy.__all__:
        assert set(dir(getattr(ad.scipy, name))) == set(getattr(scipy, name).__all__)


def test_bad_matrices(mode):
    for f, a, error in [
        (np.linalg.inv, np.ones((2, 2)), np.linalg.LinAlgError),
        (np.linalg.det, np.ones((2, 3)), np.linalg.LinAlgError),
        (np.linalg.cholesky, -np.eye(2), np.linalg.LinAlgError),
        (lambda a: np.linalg.solve(a, np.ones(3)), np.eye(2), ValueError),
        (lambda a: twins.solve(a, [1, np.nan]), np.eye(2), ValueError),
        (lambda a: twins.eigvals(a, np.ones((2, 2))), np.eye(2), ad.LostDerivativeError),
    ]:
        with pytest.raises(error):
            ad.jacobian(f, mode=mode)(a)
