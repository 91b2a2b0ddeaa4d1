"""Sparse matrices with traced entries, against SciPy's own on plain numbers."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad.scipy import sparse
from oracles import assert_close, complex_step, differences
from sparse_cases import COLUMNS, MATRICES, PLAIN, ROWS, SOLVES, D, V, X, function

sl = sparse.linalg


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def described(x):
    if sparse.issparse(x):
        return x.shape, x.format, sparse.isspmatrix(x)
    return np.shape(x), hasattr(x, "A1")


def flattened(f, kinds=None):
    def flat(x):
        parts = leaves(f(x))
        if kinds is not None:
            kinds[:] = map(described, parts)
        arrays = (y.toarray() if sparse.issparse(y) else getattr(y, "A", y) for y in parts)
        joined = np.concatenate([np.ravel(y) for y in arrays])
        return np.concatenate([joined.real, joined.imag])

    return flat


@pytest.mark.filterwarnings("ignore:the matrix subclass", "ignore:Taking maximum")
@pytest.mark.parametrize("case", MATRICES + SOLVES, ids=lambda case: case[:40])
def test_values_classes_and_derivatives(case):
    kinds, expected = [], []
    f = flattened(function(case, sparse, sl), kinds)
    reference = flattened(function(case, scipy.sparse, scipy.sparse.linalg), expected)
    slopes = differences(reference, X)
    assert_close(f(X), reference(X))
    value, forward = ad.value_and_jacobian(f, mode="forward")(X)
    assert kinds == expected
    assert_close(value, reference(X), 1e-11)
    assert_close(forward, slopes, 1e-8)
    weights = np.cos(np.arange(value.size))
    adapted = flattened(ad.adapt(function(case, scipy.sparse, scipy.sparse.linalg)))
    assert_close(ad.grad(lambda x: weights @ adapted(x))(X), weights @ slopes, 1e-8)


@pytest.mark.parametrize("case", SOLVES, ids=lambda case: case[:40])
def test_solves_to_second_order(case):
    f, direction = flattened(function(case, sparse, sl)), np.cos(np.arange(6.0))
    gradient = ad.grad(lambda x: np.sum(np.sin(f(x))))
    expected = (gradient(X + 1e-5 * direction) - gradient(X - 1e-5 * direction)) / 2e-5
    assert_close(ad.vjp(gradient, X)[1](direction)[0], expected, 1e-6)


def test_a_solve_to_high_order():
    """The solution of (1 + t) D u = V is a geometric series in t."""
    terms = ad.taylor(lambda t: sl.spsolve((1 + t) * sparse.csc_array(D), V), 0.0, 6)
    assert_close(np.stack(terms), np.outer((-1.0) ** np.arange(7), np.linalg.solve(D, V)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(1, 6),
    st.integers(1, 12),
    st.sampled_from(["coo", "csc", "csr", "lil"]),
    st.integers(0, 999),
)
def test_random_patterns_against_dense_arithmetic(n, count, format, seed):
    rng = np.random.default_rng(seed)
    places, b = tuple(rng.integers(0, n, (2, count))), rng.normal(size=n)
    x = rng.integers(-1, 2, count) / 8  # with zeros, and duplicates that cancel

    def ours(x):
        a = sparse.coo_array((x, places), shape=(n, n)).asformat(format)
        return sl.spsolve((a @ a.T - a * a + a + 9 * sparse.eye_array(n)).tocsc(), a @ b + 1)

    def reference(x):
        a = np.zeros((n, n), x.dtype)
        np.add.at(a, places, x)
        return np.linalg.solve(a @ a.T - a * a + a + 9 * np.eye(n), a @ b + 1)

    assert_close(ad.jacobian(ours, mode="reverse")(x), complex_step(reference, x), 1e-11)


def test_products_with_a_large_plain_matrix():
    n = 800
    big = scipy.sparse.diags_array([1.0, 2, 4], offsets=[-1, 0, 2], shape=(n, n)).tocsr()
    x, whole = np.cos(np.arange(n)), big.toarray()

    def f(x, a):
        first = a @ np.sin(x)
        a *= 2  # The recording must not see this.
        return np.sum(np.stack([first, x]) @ a, 0) + (a @ np.stack([x, x**2], 1))[:, 1]

    slopes = 2 * whole.T @ (whole * np.cos(x) + np.eye(n)) + 4 * whole * x
    for g in (f, ad.adapt(f)):
        assert_close(
            ad.grad(lambda x, g=g: x @ g(x, big.copy()))(x), f(x, whole.copy()) + x @ slopes
        )
    found = ad.sparse_jacobian(lambda x: f(x, big.copy()))(x)
    assert_close(found.toarray(), slopes)
    assert found.nnz < 8 * n
    pull = ad.vjp(lambda x: big @ x, x)[1]
    assert_close(ad.batch(pull, device="numpy")(np.stack([x, x]))[0][1], x @ whole)


def response(x):
    return np.sum(sl.spsolve(sparse.csc_array((x, (ROWS, COLUMNS))) + PLAIN, V) ** 2)


def test_one_factorisation_serves_all_derivatives(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *a: calls.append(a) or splu(*a))
    ad.hessian(response)(X)
    assert len(calls) == 1


def test_in_kernels_and_checkpoints():
    points = X + np.linspace(0, 1, 5)[:, None]
    for f in (response, lambda x: np.sum(sl.spsolve(PLAIN, x[:3]) ** 2)):
        expected = [differences(f, x) for x in points]
        batched = ad.batch(ad.grad(f))
        assert_close(batched(points), expected, 1e-8)
        assert batched.explain(points).engine != "python"
        assert_close(ad.grad(ad.checkpoint(f))(points[0]), expected[0], 1e-8)


def test_a_traced_matrix_in_a_stiff_ode():
    def left(p):
        options = {"jac": -p * PLAIN, "rtol": 1e-8, "atol": 1e-10}
        return ad.scipy.integrate.solve_ivp(
            lambda t, y: options["jac"] @ y, (0, 0.1), V, "Radau", **options
        ).y[:, -1]

    assert_close(ad.jacobian(left)(1.0), -0.1 * D @ scipy.linalg.expm(-0.1 * D) @ V, 1e-6)


def test_intervals_enclose_a_solve():
    box = response(ad.Interval(X - 1e-9, X + 1e-9))
    assert box.lo < response(X) < box.hi < box.lo + 1e-7


def test_plain_matrices_are_scipys():
    a = sparse.diags_array(V).tocsr() @ PLAIN
    assert isinstance(a, scipy.sparse.csr_array)
    assert isinstance(PLAIN, sparse.csr_array)
    assert scipy.sparse.csgraph.connected_components(a)[0] == 1
    assert (pickle.loads(pickle.dumps(a)) != a).nnz == 0


def test_factors_keep_the_matrix_that_they_were_given():
    def f(x):
        a = sparse.csc_array((x[:2].copy(), ([0, 1], [0, 1])))
        lu = sl.splu(a)
        a.data[:] = 7.0
        return np.sum(lu.solve(np.ones(2)))

    assert_close(ad.grad(f)(np.array([2.0, 4])), [-1 / 4, -1 / 16])


def test_an_operator_may_change_before_the_reverse_sweep():
    def f(x):
        u = V
        for i in range(2):
            operator = sl.LinearOperator((3, 3), lambda v: D @ v + x[i] * v)  # noqa: B023
            u = sl.cg(operator, u, rtol=1e-13)[0]
        return u[0]

    assert_close(ad.grad(f)(X), differences(f, X), 1e-8)


def test_cg_does_not_differentiate_its_iteration():
    """It ends after one step here, and the absolute tolerance would swallow the cotangent."""
    slopes = ad.jacobian(
        lambda b: 1e-20 * sl.cg(sparse.diags(V**2), b, atol=1e-9)[0], mode="reverse"
    )
    assert_close(slopes(np.array([1.0, 0, 0])), np.diag(1e-20 / V**2), 1e-9)


def test_a_singular_matrix_does_what_it_does_in_scipy():
    with pytest.warns(scipy.sparse.linalg.MatrixRankWarning):
        slopes = ad.grad(lambda x: sl.spsolve(sparse.diags(x, format="csc"), np.ones(6))[0])(X)
    assert np.isnan(slopes).all()
    with pytest.raises(RuntimeError, match="singular"):
        ad.grad(lambda x: sl.splu(sparse.diags(x, format="csc")).solve(X)[0])(X)


NEUMANN = np.array([[1.0, -1, 0], [-1, 2, -1], [0, -1, 1]])


def test_scipys_own_solver_without_adapt_is_explained():
    with pytest.raises(ad.LostDerivativeError, match=r"(?s)traced sparse matrix.*adapt"):
        ad.grad(lambda p: scipy.sparse.linalg.spsolve(p * PLAIN, V)[0])(2.0)


def _write_into_whole_numbers(x):
    sparse.lil_array((2, 2), dtype=int)[0, 0] = x[0]


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: np.sum(sparse.csr_array(x[None]).data + 1), "which entries are stored"),
        (lambda x: sparse.diags(x).data.sum(), "`.data` of a traced dia_matrix"),
        (lambda x: sparse.diags(x).tolil().rows, "`.rows`|no attribute"),
        (lambda x: np.sum(np.asarray(sparse.diags(x))), "traced sparse matrix"),
        (lambda x: sl.cg(PLAIN * x[0] + PLAIN, V, maxiter=1)[0][0], "cg did not converge"),
        (lambda x: sl.cg(NEUMANN, np.stack([x[0], -x[0], 0]))[0][0], "cg is singular"),
        (lambda x: sl.spilu(x[0] * PLAIN).solve(V)[0], "spilu"),
        (lambda x: sl.eigsh(sparse.diags([x[0], x[0], 0.1, 0.2]), 1)[0][0], "repeated"),
        (lambda x: np.sum(D * sparse.diags(x[:3]).todense()), "np.matrix"),
        (lambda x: sl.lsqr(NEUMANN * x[0], V)[0][0], "no full rank"),
        (lambda x: scipy.sparse.linalg.svds(sparse.diags(x), 1)[1][0], "scipy.sparse.linalg.svds"),
        (_write_into_whole_numbers, "whole numbers"),
    ],
)
def test_refusals(f, text):
    with pytest.raises((ad.DualadError, AttributeError), match=text):
        ad.grad(ad.adapt(f))(X)


LU, SOLVE = scipy.sparse.linalg.splu(PLAIN.tocsc()), scipy.sparse.linalg.factorized(PLAIN.tocsc())


class Shifted(scipy.sparse.linalg.LinearOperator):
    def __init__(self, shifts):
        super().__init__(float, (3, 3))
        self.shifts = shifts

    def _matvec(self, v):
        result = np.zeros(3)
        result[:] = PLAIN @ v + self.shifts * v
        return result


OPERATOR = scipy.sparse.linalg.aslinearoperator(PLAIN)


class Model:
    def __init__(self):
        self.matrix = scipy.sparse.csc_matrix(D)

    def overwritten(self, x):
        self.matrix.data[:6] = x + 1
        return scipy.sparse.linalg.spsolve(self.matrix.T + self.matrix, V)

    def reassigned(self, x):
        self.matrix.data = np.append(x, 2.0)
        return self.matrix @ V

    def replaced(self, x):
        self.matrix = scipy.sparse.csc_matrix(D) * x[0]
        self.lu = scipy.sparse.linalg.splu(self.matrix)
        return self.lu.solve(x[:3])

    def operators(self, x):
        first = scipy.sparse.linalg.cg(OPERATOR, OPERATOR @ x[3:] ** 2, rtol=1e-13)[0]
        return scipy.sparse.linalg.cg(Shifted(x[:3]), first, rtol=1e-13)[0]

    def outside(self, x):
        return (PLAIN * x[0]) @ LU.solve(x[:3]) + PLAIN.multiply(x[3:]) @ SOLVE(x[1:4])


@pytest.mark.parametrize("name", ["overwritten", "reassigned", "replaced", "operators", "outside"])
def test_matrices_and_factors_from_outside_the_function(name, mode):
    ours, plain = Model(), Model()
    slopes = ad.jacobian(ad.adapt(getattr(ours, name)), mode=mode)(X)
    assert_close(slopes, differences(getattr(plain, name), X), 1e-8)
    getattr(plain, name)(X)
    assert_close(ours.matrix.toarray(), plain.matrix.toarray())
