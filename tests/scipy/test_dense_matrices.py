"""The twins of `scipy.linalg`'s factorisations, eigenvalue routines and matrix equations."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad.scipy import linalg
from oracles import assert_close, differences

rng = np.random.default_rng(7)
A, B, C = rng.normal(size=(3, 3, 3))
P, BANDS = B @ B.T + 2 * np.eye(3), np.array([[0.0], [0], [9]])
PLAIN_LU = scipy.linalg.lu_factor(B)

#: In these `m` is the module, `s` is symmetric, and `z` is complex.
CASES = """
m.lu(a), m.lu(a[:2], True), m.lu(a[:, :2], p_indices=True), m.lu(z), m.lu(np.stack([a, a @ B]))
m.lu_factor(a), m.lu_solve(m.lu_factor(a), a[0]), m.lu_solve(m.lu_factor(z), B, 2), m.lu_solve(PLAIN_LU, a, 1)
m.lstsq(a[:, :2], a[:, 2]), m.lstsq(a[:2], B[:2], lapack_driver="gelsy")[:3], m.lstsq(z[:, :1], a)
m.pinv(a[:2]), m.pinv(a, atol=1e-9, return_rank=True), m.pinvh(a), m.svdvals(a), m.polar(a), m.polar(a[:2], "left"), m.polar(z[:, :2])
m.qr(a), m.qr(a[:, :2]), m.qr(a[:, :2], mode="economic", pivoting=True), m.qr(a[:, :2], mode="r")
m.eig(a), m.eig(a - a.T + C, left=True), m.eig(z, None, True, False), m.eig(s), m.eigvals(a, a @ C + B), m.eig(s, P + s / 9, True)
eigh(m, z), eigh(m, z, lower=False), eigh(m, z, P + z / 9), eigh(m, z, P, lower=False, type=3), eigh(m, a, P + a / 9, type=2, driver="gv")
eigh(m, a, subset_by_index=[0, 1]), eigh(m, z, P, subset_by_index=(2, 2)), eigh(m, a, subset_by_value=(0, np.inf)), m.eigvalsh(z, subset_by_index=[1, 2])
m.eigh_tridiagonal(a[0], a[1, :2]), m.eigvalsh_tridiagonal(a[0], a[2, 1:], "i", (0, 1)), m.eig_banded(a[:2]), m.eigvals_banded(z, True, select="v", select_range=(0, 9))
m.solve_continuous_lyapunov(a, s), m.solve_continuous_lyapunov(z, a), m.solve_discrete_lyapunov(a / 3, z), m.solve_discrete_lyapunov(z / 4, a, "bilinear")
m.solve_continuous_are(a, a[:, :1] + 1, P + s / 9, 1 + a[0, 0] ** 2), m.solve_continuous_are(z, B, P, P + s / 9, P + a / 9, a / 9)
m.solve_discrete_are(a, a[:, :2] + B[:, :2], P + s / 9, P[:2, :2]), m.solve_discrete_are(a, B, P, P + s / 9, P + a / 9, a / 9)
m.solveh_banded(a + BANDS, a[0]), m.solveh_banded(z[:2] + BANDS[:0:-1], B, lower=True), m.cholesky_banded(a + BANDS)
m.cho_solve_banded((m.cholesky_banded(z + BANDS), False), a), m.cho_solve_banded((m.cholesky_banded(a[:2] + BANDS[:0:-1], lower=True), True), a[0])
m.toeplitz(z[0]), m.toeplitz(a[0], a[1, :2]), m.hankel(a[0]), m.hankel(a[0], B[1]), m.circulant(a[0]), m.solve_toeplitz((a[0], a[1]), a[2]), m.matmul_toeplitz(a[0], B)
m.cosm(a), m.sinm(z), m.coshm(a), m.sinhm(a), m.fractional_matrix_power(P + a / 9, a[0, 1]), m.expm_frechet(a, a @ B)
""".strip().splitlines()  # noqa: E501


def eigh(m, *args, **options):
    """The signs that SciPy chooses jump about, but the square still shows a vector's phase."""
    w, v = m.eigh(*args, **options)
    return w, v**2


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple) else [result]


def function(case, m, shapes=None):
    scope = {**globals(), "m": m}
    results = eval(f"lambda a, s, z: ({case})", scope)

    def f(a):
        parts = leaves(results(a, a + a.T, a + 1j * (a @ C)))
        if shapes is not None:
            shapes[:] = [(np.shape(x), np.iscomplexobj(x)) for x in parts]
        flat = np.concatenate([np.ravel(x) for x in parts])
        return np.concatenate([flat.real, flat.imag])

    return f


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:40])
def test_to_second_order(case):
    shapes, expected = [], []
    f, reference = function(case, linalg, shapes), function(case, scipy.linalg, expected)
    value, slopes = ad.value_and_jacobian(f, mode="forward")(A)
    assert_close(value, reference(A), 1e-11)
    assert shapes == expected
    assert_close(slopes, differences(reference, A), 1e-7)
    adapted, weights = ad.adapt(function(case, scipy.linalg)), np.cos(np.arange(value.size))
    assert_close(ad.grad(lambda a: weights @ adapted(a))(A), np.tensordot(weights, slopes, 1), 1e-9)
    gradient = ad.grad(lambda a: weights @ f(a))
    curvature = (gradient(A + 1e-6 * B) - gradient(A - 1e-6 * B)) / 2e-6
    assert_close(ad.jvp(gradient, (A,), (B,))[1], curvature, 1e-6)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 999))
def test_the_lu_factors_multiply_to_the_matrix(m, n, seed):
    def product(t):
        p, low, high = linalg.lu(a + t * b)
        return p @ np.tril(low) @ np.triu(high)

    a, b = np.random.default_rng(seed).normal(size=(2, m, n))
    assert_close(np.stack(ad.taylor(product, 0.0, 3)), [a, b, 0 * a, 0 * a], 1e-7)


def test_the_determinant_by_lu_at_a_singular_matrix():
    slopes = ad.grad(lambda a: np.prod(np.diag(linalg.lu(a)[2])))(np.array([[2.0, 4], [1, 2]]))
    assert_close(slopes, [[2, -1], [-4, 2]])
    with pytest.raises(ad.NonSmoothError, match="pivot"):
        ad.grad(lambda a: linalg.lu(a)[1][1, 0])(np.array([[0.0, 1], [0, 2]]))


def test_eigenvectors_have_scipys_signs():
    value, _ = ad.jvp(lambda a: linalg.eigh(a + 1j * B, P, subset_by_index=[1, 2])[1], (A,), (C,))
    assert_close(value, scipy.linalg.eigh(A + 1j * B, P, subset_by_index=[1, 2])[1])


def test_repeated_eigenvalues_that_are_not_asked_for_do_no_harm():
    def lowest(a):
        return linalg.eigh(a, subset_by_index=[0, 0])[1][:, 0] ** 2 @ B[0]

    a = np.eye(3) - np.outer(B[1], B[1])
    assert_close(ad.grad(lowest)(a), differences(lowest, a), 1e-8)


def test_a_complex_vector_without_a_convention_has_no_derivative():
    spin = np.array([[0.1, -1], [1, 0.3]])
    slopes = ad.grad(lambda a: linalg.eig(a, P[:2, :2])[1][0, 0].real)(spin)
    assert np.isnan(slopes).any()


def test_polar_at_a_rotation():
    assert_close(ad.jvp(lambda a: linalg.polar(a)[0], (np.eye(3),), (B,))[1], (B - B.T) / 2)


def in_kernels(a):
    factors = linalg.lu_factor(a)
    total = linalg.lu_solve(factors, B) + linalg.lu_solve(factors, C, 1) + linalg.lu(a, True)[0]
    total = total + linalg.solve_banded((1, 1), a, B) + linalg.toeplitz(a[0])
    corner = linalg.solve_continuous_lyapunov(a[:2, :2], P[1:, 1:])
    return np.sum(total * C) + np.sum(corner + linalg.solve_discrete_lyapunov(a[1:, 1:], corner))


def test_in_kernels():
    points, batched = np.stack([A, B, C]), ad.batch(ad.value_and_grad(in_kernels))
    values, slopes = batched(points)
    assert batched.explain(points).engine != "python"
    assert_close(values, list(map(in_kernels, points)), 1e-10)
    assert_close(slopes, [differences(in_kernels, a, 1e-5) for a in points], 1e-6)
