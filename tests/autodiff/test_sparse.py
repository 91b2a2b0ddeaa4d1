"""Sparse Jacobians and Hessians: their values, their patterns, their cost, and SciPy's solvers."""

import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, X, function, scalar
from dualad._autodiff.sparse import jacobians
from dualad.scipy import integrate, linalg, optimize
from large_workloads import bratu, rosenbrock
from oracles import assert_close, complex_step, differences

rng = np.random.default_rng(7)


def directions(sparse):
    """How many tangents and cotangents the last call took."""
    plan = sparse.plans[0]
    return [sum(len(b.colours) for b in side.blocks) for side in (plan.by_columns, plan.by_rows)]


@pytest.mark.parametrize("expression", EXPRESSIONS + ON_FLOATS)
def test_every_array_operation(expression):
    f = function(expression)
    assert_close(ad.sparse_jacobian(f)(X).toarray(), ad.jacobian(f)(X).reshape(-1, X.size))
    expected = ad.hessian(scalar(f))(X).reshape(X.size, X.size)
    assert_close(ad.sparse_hessian(scalar(f))(X).toarray(), expected, 1e-11)


def test_bratu():
    n = 40
    u, line = (
        rng.uniform(size=n * n),
        scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)),
    )
    expected = scipy.sparse.kronsum(line, line) - scipy.sparse.diags_array(6 / 41**2 * np.exp(u))
    sparse = ad.sparse_jacobian(bratu)
    got = sparse(u)
    assert isinstance(got, scipy.sparse.csr_array)
    assert (got.nnz, got.indices.dtype) == (5 * n * n - 4 * n, np.int32)
    assert abs(got - expected).max() < 1e-15
    assert sum(directions(sparse)) <= 7


def test_rosenbrock():
    x = rng.normal(size=100_000)
    sparse = ad.sparse_hessian(rosenbrock)
    got, v = sparse(x), rng.normal(size=x.size)
    assert (got.nnz, directions(sparse)) == (3 * x.size - 2, [3, 0])
    assert_close(got @ v, scipy.optimize.rosen_hess_prod(x, v))


def by_elements(x):
    r, total = np.zeros_like(x), 0.0
    for i in range(1, len(x)):
        r[i] = np.sin(x[i]) * x[i - 1] + x[0]
        total += x[i] ** 2
    r[0] = total
    return r


def masked(x):
    return np.where(np.arange(len(x)) == 3, np.sum(x**2), x * x[0])


BAND = np.eye(60, k=1) - 2 * np.eye(60) + np.eye(60, k=-1)


@pytest.mark.parametrize(
    ("f", "entries", "most"),
    [
        (lambda x: x * x[0], 119, 2),
        (lambda x: np.append(np.sin(x), np.sum(x**2)), 120, 2),
        (lambda x: np.append(x[1:] * x[0], x @ x), 178, 3),
        (by_elements, 235, 4),
        (masked, 177, 3),
        (ad.grad(lambda x: np.sum((x - x[0]) ** 4)), 178, 3),
        (lambda x: BAND @ x**2, 178, 3),
        (lambda x: x**2 @ BAND, 178, 3),
        (lambda x: scipy.sparse.csr_array(BAND) @ x**2, 178, 3),
        (lambda x: np.sum(BAND * np.sin(x - x[:, None]), 1), 178, 3),
        (lambda x: np.sum(x.reshape(3, 20) ** 2, 1), 60, 1),
        (lambda x: np.linalg.solve(x.reshape(15, 2, 2), np.ones(2)), 120, 4),
        (lambda x: np.cumsum(x.reshape(20, 3), 1), 120, 3),
        (lambda x: np.convolve(x, [1, 2, 3], "valid"), 174, 3),
        (lambda x: np.roll(x, 1) * x, 120, 2),
        (ad.checkpoint(lambda x: x[1:] * x[:-1]), 118, 2),
    ],
)
def test_patterns_are_tight_and_cheap(f, entries, most):
    x, sparse = rng.uniform(0.5, 1.5, 60), ad.sparse_jacobian(f)
    got = sparse(x)
    assert_close(got.toarray(), differences(f, x, 1e-6).reshape(got.shape), 1e-6)
    assert got.nnz == entries
    assert sum(directions(sparse)) <= most


def test_a_dense_array_on_the_way_to_one_dense_row():
    x = rng.normal(size=200_000)
    got = ad.sparse_jacobian(lambda x: np.append(x**2, np.var(x / x.std()) + np.var(x)))(x)
    assert got.nnz == 2 * x.size
    assert_close(got[[-1]].toarray()[0], 2 * (x - x.mean()) / x.size)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.var(x.reshape(3, -1), axis=1) * x[:3],
        lambda x: (x.reshape(2, -1) / x.reshape(2, -1).sum(1, keepdims=True))[:, ::50],
        lambda x: list(itertools.accumulate(x * x))[::20],
        lambda x: (lambda mean: [sum((v - mean) ** 2 for v in x[:100]), x[-1]])(x[50:].mean()),
    ],
)
def test_long_rows_that_are_used_again(f):
    x = rng.uniform(1, 2, 300)
    got, expected = ad.sparse_jacobian(f)(x), ad.jacobian(f)(x).reshape(-1, 300)
    assert_close(got.toarray(), expected)
    assert got.nnz == np.count_nonzero(expected)


def test_a_large_arrow():
    x = rng.normal(size=200_000)
    got = ad.sparse_hessian(lambda x: x[0] * np.sum(x[1:] ** 2))(x)
    assert got.nnz == 3 * (x.size - 1)
    assert_close(got[[0]].toarray()[0, 1:], 2 * x[1:])
    assert_close(got.diagonal()[1:], np.full(x.size - 1, 2 * x[0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[1:] * x[:-1],
        lambda x: np.maximum(x[1:] - 0.1, 0) * x[:-1],
        lambda x: np.where(x[1:] > 0.1, x[1:], x[:-1]) ** 2,
        lambda x: (x[1:] > 0.1) * (x[1:] + x[:-1]),
        lambda x: [x[i] * x[i + 1] for i in range(5)],
    ],
)
def test_an_entry_that_is_zero_at_first_is_kept(f):
    sparse, x = ad.sparse_jacobian(f), rng.uniform(0.5, 1, 6)
    first, later = sparse(np.zeros(6)), sparse(x)
    assert first.nnz == later.nnz == 10
    assert len(sparse.plans) == 1
    assert_close(later.toarray(), differences(f, x), 1e-9)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * (np.roll(x, 1) if x[0] > 0 else np.roll(x, 2)),
        lambda x: x * x[np.argmax(x)],
        lambda x: x[np.argsort(x)] ** 2,
        lambda x: np.sort(x) * x,
        lambda x: x[x > 0] ** 2,
        lambda x: (np.outer(x > 0, x < 0) + np.eye(6)) @ x,
        lambda x: np.sum((x[:, None] > x) * x, 1),
        lambda x: [x[i] * x[i - 1] if x[i] > 0 else x[i] * x[i - 2] for i in range(6)],
    ],
)
def test_a_changed_branch_is_noticed(f):
    sparse, points = ad.sparse_jacobian(f), np.random.default_rng(1).normal(size=(12, 6))
    with ThreadPoolExecutor(3) as pool:
        for x, got in zip(points, pool.map(sparse, points), strict=True):
            assert_close(got.toarray(), differences(f, x, 1e-6), 1e-8)


def test_other_arguments_and_sizes_may_change():
    sparse = ad.sparse_jacobian(lambda a, x, power=2: a @ x**power, argnums=1)
    for a in (np.eye(3), np.tri(3), np.ones((2, 4))):
        x = np.arange(1.0, 1 + a.shape[1])
        assert_close(sparse(a, x, power=3).toarray(), a * 3 * x**2)


def test_pattern_and_colouring_are_reused(monkeypatch):
    sparse, u = ad.sparse_jacobian(bratu), rng.uniform(size=100)
    first = sparse(u)
    expected = first.toarray()
    first.data[:], first.indices[:], first.indptr[:] = 0, 0, 0  # the result is the user's own
    monkeypatch.setattr(jacobians, "_make_plan", None)
    assert_close(sparse(u).toarray(), expected)


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.integers(1, 30), st.integers(0, 2))
def test_random_patterns(seed, m, n, full_rows):
    random = np.random.default_rng(seed)
    a = random.normal(size=(m, n)) * (random.random((m, n)) < 0.1)
    a[:full_rows], a[:, : seed % 2] = 1.0, 2.0
    matrix, x = scipy.sparse.csr_array(a), random.normal(size=n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jacobians, "_WIDEST", 50 * (seed % 5))
        got = ad.sparse_jacobian(lambda x: np.sin(matrix @ np.exp(x)))(x)
    assert got.nnz == matrix.nnz
    assert_close(got.toarray(), complex_step(lambda x: np.sin(a @ np.exp(x)), x))


def test_an_infinite_slope_stays_in_its_entry():
    got = ad.sparse_jacobian(lambda x: np.append(np.sqrt(x), np.sum(x)))(np.arange(9.0))
    assert got[0, 0] == np.inf
    assert np.isfinite(got.data[1:]).all()


def test_kinds_of_arguments_and_results():
    def f(p):
        return {"a": p["x"] * p["s"], "b": 1.0, "c": p["s"] ** 2}

    got = ad.sparse_jacobian(f)({"x": [1, 2], "s": 3})
    assert_close(got.toarray(), [[3, 0, 1], [0, 3, 2], [0, 0, 0], [0, 0, 6]])
    assert ad.sparse_jacobian(np.sin)(np.ones(3, np.float32)).dtype == np.float32
    assert ad.sparse_jacobian(np.sin)(np.ones(0)).shape == (0, 0)
    assert ad.sparse_hessian(np.sum)(np.ones(5)).nnz == 0
    assert_close(ad.sparse_hessian(lambda x: x**3)(2.0).toarray(), [[12]])
    sparse = ad.sparse_hessian(rosenbrock)
    sparse(np.ones(3))
    assert pickle.loads(pickle.dumps(sparse))(np.ones(3))[0, 0] == 802


@pytest.mark.parametrize("x", [np.arange(9.0), np.arange(9) + 1j])
@pytest.mark.parametrize("finish", [np.positive, np.abs])
def test_complex_numbers(x, finish):
    def f(x):
        return finish(np.append(np.exp(1j * x) + x, np.sum(x * x) + 1j))

    assert_close(ad.sparse_jacobian(f)(x).toarray(), ad.jacobian(f)(x))


def test_solvers_and_rules_inside():
    cube = ad.primitive(lambda x: x**3, vjp=lambda x: (x**3, lambda c: (3 * x**2 * c,)))

    def f(x):
        area = integrate.quad(lambda t: np.exp(x[0] * t), 0, x[1])[0]
        root = optimize.brentq(lambda t: t**3 - x[2], 0, 2, xtol=1e-14)
        return np.concatenate([[area, root], cube(x[3:]), linalg.expm(np.diag(x[4:])).ravel()])

    x = rng.uniform(0.5, 1, 6)
    assert_close(ad.sparse_jacobian(f)(x).toarray(), differences(f, x), 1e-8)


def test_under_adapt():
    def f(x):
        y = np.zeros(3)
        y[1:] = x[:2] * math.exp(x[2])
        return y

    for sparse in (ad.sparse_jacobian(ad.adapt(f)), ad.adapt(ad.sparse_jacobian(f))):
        assert_close(sparse([1, 2, 0]).toarray(), [[0, 0, 0], [1, 0, 1], [0, 1, 2]])


def test_scipy_takes_the_results():
    found = scipy.optimize.least_squares(bratu, np.zeros(64), jac=ad.sparse_jacobian(bratu))
    assert found.cost < 1e-14
    found = scipy.optimize.minimize(
        rosenbrock,
        np.full(20, 0.5),
        jac=ad.grad(rosenbrock),
        hess=ad.sparse_hessian(rosenbrock),
        method="trust-constr",
    )
    assert_close(found.x, np.ones(20), 1e-5)

    def rate(t, y, k):
        return k * BAND @ y

    start, jac = np.sin(np.arange(60.0)), ad.sparse_jacobian(rate, argnums=1)
    for method in ("BDF", "Radau"):
        options = {"args": (50,), "jac": jac, "rtol": 1e-7, "atol": 1e-10}
        solution = scipy.integrate.solve_ivp(rate, (0, 1), start, method, **options)
        assert_close(solution.y[:, -1], scipy.linalg.expm(50 * BAND) @ start, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g(ad.Interval([0, 1], [1, 2])),
        lambda g: g([mpmath.mpf(1)]),
        lambda g: ad.grad(lambda x: g(x).sum())(np.ones(2)),
    ],
)
def test_what_scipy_cannot_hold_is_refused(call):
    with pytest.raises(ad.LostDerivativeError, match=r"(?s)scipy\.sparse.*dualad\.jacobian"):
        call(ad.sparse_jacobian(np.sin))


def test_a_batch_cannot_return_sparse_arrays():
    with pytest.raises(TypeError, match=r"must return numbers or arrays.*csr_array"):
        ad.batch(ad.sparse_jacobian(np.sin))(np.ones((2, 2)))


def test_bad_input():
    with pytest.raises(ValueError, match="returns a real scalar"):
        ad.sparse_hessian(np.sin)(np.ones(3))
    with pytest.raises(TypeError, match="takes a function"):
        ad.sparse_jacobian(np.ones(3))
    with pytest.raises(MemoryError, match=r"(?s)not sparse.*hvp"):
        ad.sparse_jacobian(lambda x: x - x.mean())(np.ones(10**6))
