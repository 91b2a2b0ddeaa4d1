"""Interval linear algebra holds the result of every member, checked in exact rationals."""

import itertools
import math
from fractions import Fraction

import flint
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad import Interval
from dualad._domains.interval import arrays, linalg
from dualad._rules.contractions import MATMUL, STRONG_MATMUL
from interval_oracle import same

INF = math.inf
seeds = st.integers(0, 2**32)
radii = st.sampled_from([0, 1e-15, 1e-9, 1e-3, 0.05, 1])


def around(mid, rad):
    return Interval(mid - rad, mid + rad)


def member(x, rng):
    """Mostly ends, where the extremes are."""
    return np.choose(rng.choice(3, x.shape, p=[0.45, 0.45, 0.1]), [x.lo, x.hi, x.mid])


def rational(a):
    return flint.fmpq_mat([[flint.fmpq(*x.as_integer_ratio()) for x in row] for row in a.tolist()])


def fraction(x):
    return Fraction(int(x.p), int(x.q))


def holds(got, truth):
    ends = zip(got.lo.ravel().tolist(), truth.entries(), got.hi.ravel().tolist(), strict=True)
    return all(lo <= fraction(x) <= hi for lo, x, hi in ends)


def scales(rng, shape, spread):
    return 2.0 ** rng.integers(-spread, spread + 1, shape)


@pytest.fixture(params=["alone", "with elimination"])
def method(request, monkeypatch):
    """Small matrices by preconditioning alone too, as large ones are done."""
    if request.param == "alone":
        monkeypatch.setattr(linalg, "_SMALL", 0)
        monkeypatch.setattr(linalg, "_MEDIUM", 0)


# Products


@settings(max_examples=15)
@given(seeds, radii, radii, st.sampled_from([0, 30, 450]), st.sampled_from([1, 1e-160, 1e-305]))
def test_products_of_members(seed, left, right, spread, size):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=s) * scales(rng, s, spread) for s in [(9, 120), (120, 8)])
    a, b = around(size * a, size * left * abs(a)), around(b, right * abs(b))
    got = a @ b
    assert np.all(np.isfinite(got.width) & got.is_continuous)
    assert holds(got, rational(member(a, rng)) * rational(member(b, rng)))
    # The member that makes one entry largest
    corners = [(x, y) for x in (a.lo[0], a.hi[0]) for y in (b.lo[:, 0], b.hi[:, 0])]
    terms = [[Fraction(x) * Fraction(y) for x, y in zip(*c, strict=True)] for c in corners]
    assert sum(map(max, *terms)) <= got.hi[0, 0]
    assert sum(map(min, *terms)) >= got.lo[0, 0]


@pytest.mark.parametrize(
    ("radius", "size"), [(0, 1), (1e-15, 2.0**35), (1e-13, 1), (1e-13, 2.0**-30), (1e-9, 1)]
)
def test_products_whose_radii_are_summed_in_single_precision(radius, size):
    a, b = around(size * np.random.default_rng(0).uniform(1, 2, (2, 64, 64)), size * radius)
    got = a @ b
    assert holds(got, rational(a.lo) * rational(b.lo))
    assert holds(got, rational(a.hi) * rational(b.hi))
    assert np.all(got.width <= 1.02 * (a.hi @ b.width + a.width @ b.hi) + 3 * np.spacing(got.hi))


def both_ways(product, a, b, monkeypatch):
    results = []
    for few in (0, INF):
        monkeypatch.setattr(arrays, "_FEW_TERMS", few)
        results.append(product(a, b))
    return results


@pytest.mark.parametrize(("radius", "factor"), [(0, 1), (1e-10, 1.001), (0.1, 1.01), (3, 1.18)])
def test_large_products_are_about_as_tight_as_small_ones(radius, factor, monkeypatch):
    a, b = around(np.random.default_rng(0).normal(size=(2, 25, 25)), radius)
    fast, slow = both_ways(MATMUL, a, b, monkeypatch)
    assert np.all(fast.width <= factor * slow.width)


def test_large_products_keep_exact_results_zeros_and_signs():
    whole = np.random.default_rng(0).integers(-9, 9, (40, 40)) * 1.0
    assert same(Interval(whole) @ whole, whole @ whole, whole @ whole)
    upper = around(np.triu(whole) / 3, 1e-3 * np.triu(abs(whole)))
    assert same(np.tril(upper @ upper, -1), 0, 0)
    assert np.all((Interval(0 * whole, 0.1) @ Interval(0 * whole, 0.3)).lo == 0)


@pytest.mark.parametrize("product", [MATMUL, STRONG_MATMUL])
def test_large_products_of_unbounded_empty_and_jumping_entries(product, monkeypatch):
    ends = [(0, 0), (1, 2), (-2, -1), (-1, 1), (0, 1), (1, INF), (-INF, 0), (-1, INF), (-INF, INF)]
    odd = [Interval.empty(), np.sqrt(Interval(-1, 4)), np.floor(Interval(0, 1))]
    pool, rng = np.stack([*itertools.starmap(Interval, ends), *odd]), np.random.default_rng(0)
    a, b = pool[rng.integers(12, size=(3, 30, 2))], pool[rng.integers(12, size=(2, 30))]
    fast, slow = both_ways(product, a, b, monkeypatch)
    assert slow in fast
    np.testing.assert_allclose([fast.lo, fast.hi], [slow.lo, slow.hi], 1e-13, 1e-13)
    np.testing.assert_array_equal(fast.is_continuous, slow.is_continuous)
    assert np.all(np.where(np.isnan(fast), 1.0, 0.0).equals(np.where(np.isnan(slow), 1.0, 0.0)))


def test_large_products_that_overflow():
    a = Interval(np.full((21, 21), 1e200))
    assert same(a @ a, np.finfo(float).max, INF)


# Systems


@settings(max_examples=10)
@given(seeds, st.integers(2, 9), radii, st.sampled_from([0, 60]))
def test_members_solve_inside_the_enclosure(seed, n, radius, spread):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(n, n)) * scales(rng, n, spread) * scales(rng, (n, 1), spread)
    a, b = around(a, radius * abs(a)), around(rng.normal(size=(n, 2)), radius)
    x, det, (sign, log) = np.linalg.solve(a, b), np.linalg.det(a), np.linalg.slogdet(a)
    assert det.is_continuous
    assert radius > 1e-9 or np.all(x.is_continuous)
    for _ in range(4):
        matrix = rational(member(a, rng))
        truth = fraction(matrix.det())
        assert truth in det
        if truth:
            assert holds(x, matrix.solve(rational(member(b, rng))))
            assert (1 if truth > 0 else -1) in sign
            with mpmath.workdps(40):
                assert mpmath.log(mpmath.mpf(abs(truth.numerator)) / truth.denominator) in log


@pytest.mark.parametrize("radius", [0, 1e-14, 1e-7])
def test_a_large_system_is_nearly_as_tight_as_can_be(radius):
    rng = np.random.default_rng(0)
    mid, b = rng.random((70, 70)), rng.random((70, 1))
    a, inverse = around(mid, radius), np.linalg.inv(mid)
    x, det = np.linalg.solve(a, b), np.linalg.det(a)
    first_order = abs(inverse) @ a.rad @ abs(inverse @ b)
    assert np.all(x.rad <= 1.01 * first_order + 1e-14)
    assert det.rad <= (1.01 * np.sum(abs(inverse.T) * a.rad) + 1e-10) * abs(det.mid)
    # The member that moves the first unknown most
    worst = rational(np.where(np.outer(inverse[0], inverse @ b) > 0, a.lo, a.hi))
    assert holds(x, worst.solve(rational(b)))
    assert fraction(worst.det()) in det
    assert np.eye(70) in np.linalg.inv(a) @ mid


@pytest.mark.parametrize("n", [11, 13])
def test_hilbert_matrices(n, method):
    hilbert = 1 / (1 + np.add.outer(np.arange(n), np.arange(n)))
    inverse = np.linalg.inv(Interval(hilbert))
    assert holds(inverse, rational(hilbert).inv())
    assert fraction(rational(hilbert).det()) in np.linalg.det(Interval(hilbert))
    assert n > 11 or np.all(inverse.width < 0.01 * abs(inverse.mid))


def test_wide_and_exact_systems_are_as_tight_as_by_elimination():
    a = Interval([[2, -2], [-1, 2]], [[4, 1], [2, 4]])  # Barth and Nuding's, whose hull is 4
    assert Interval(-4, 4) in np.linalg.solve(a, Interval([-2, -2], 2)) in Interval(-5, 5)
    assert same(np.linalg.solve(Interval([[2, 1], [1, 1]]), [3.0, 2.0]), 1, 1)
    assert same(np.linalg.det(Interval(np.diag([1.0, 2, 3, 4]))), 24, 24)
    assert same(np.linalg.solve(Interval([[0]], [[1]]), [1.0]), 1, INF)


@pytest.mark.parametrize("n", [3, 9, 70])
def test_a_singular_matrix_says_so(n):
    mid = np.random.default_rng(n).integers(-4, 5, (n, n)) * 1.0
    mid[-1] = mid[0] + mid[1]
    for a in (Interval(mid), around(mid, 1e-12)):
        assert not np.any(np.linalg.solve(a, np.ones(n)).is_continuous)
        det = np.linalg.det(a)
        assert 0 in det
        assert det.is_continuous
        assert det.width < 1e-6 * np.prod(np.linalg.svdvals(mid)[:-1])
        assert not np.linalg.slogdet(a)[1].is_continuous


def test_a_determinant_whose_partial_products_overflow():
    a = Interval(np.diag(np.repeat([1e100, 1e-100], 40)))
    assert np.linalg.det(a) in Interval(1 - 1e-10, 1 + 1e-10)


def test_stacks_with_bad_members(method):
    good = around(np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]), 1e-9)
    unbounded, empty = good.copy(), good.copy()
    unbounded[0, 0], empty[2, 1] = Interval(4, INF), Interval.empty()
    stack = np.stack([good, 0 * good, unbounded, empty, np.floor(good * 2**20)])
    for f in (np.linalg.inv, np.linalg.det, np.linalg.cholesky, np.linalg.eigvalsh):
        got = f(stack)
        assert got.shape == f(np.stack([good.mid] * 5)).shape
        assert np.all(got[0].width < 1e-7)
        np.testing.assert_allclose(got[0].mid, f(good.mid), atol=1e-8)
        assert f(good.mid + np.diag([50, 0, 0])) in got[2] + Interval(-1e-12, 1e-12)
        continuous = np.reshape(got.is_continuous, (5, -1)).all(1)
        assert list(continuous[[0, 3, 4]]) == [True, False, False]


def test_shapes():
    a = Interval(np.eye(3))
    assert np.linalg.solve(a, np.ones((4, 3, 2))).shape == (4, 3, 2)
    assert np.linalg.solve(a, np.ones((3, 0))).shape == (3, 0)
    for f in (np.linalg.inv, np.linalg.det, np.linalg.cholesky, np.linalg.eigvalsh):
        for shape in [(0, 0), (0, 3, 3)]:
            assert np.shape(f(Interval(np.ones(shape)))) == f(np.ones(shape)).shape
        with pytest.raises(np.linalg.LinAlgError, match="square"):
            f(a[:2])
    with pytest.raises(ValueError, match="right side"):
        np.linalg.solve(a, np.ones(2))
    with pytest.raises(ValueError, match="not aligned"):
        a @ a[:2]
    with pytest.raises(ad.LostDerivativeError, match="eigh"):
        np.linalg.eigh(a)


# Symmetric matrices


def mirrored(a):
    return np.tril(a) + np.tril(a, -1).T


def count_below(matrix, x):
    """How many eigenvalues are below `x`, and how many are not above it, by Descartes' rule."""
    terms = (rational(matrix) - rational(x * np.eye(len(matrix)))).charpoly().coeffs()
    signs = [c > 0 for c in terms if c != 0]
    above = sum(a != b for a, b in itertools.pairwise(signs))
    return len(matrix) - above - next(i for i, c in enumerate(terms) if c != 0), len(matrix) - above


@settings(max_examples=15)
@given(seeds, st.integers(1, 10), radii, st.sampled_from([1, 1e-300, 1e300]), st.booleans())
def test_eigenvalues_of_members(seed, n, radius, size, clustered):
    rng = np.random.default_rng(seed)
    q = np.linalg.qr(rng.normal(size=(n, n)))[0]
    mid = q * (rng.integers(0, 2, n) if clustered else rng.normal(size=n)) @ q.T
    a = around(size * mid, size * radius * rng.random((n, n)))
    got, matrix = np.linalg.eigvalsh(a), mirrored(member(a, rng))
    assert np.all(got.is_continuous & (got.rad <= size * (n * radius + 1e-13)))
    assert np.all(got.equals(np.linalg.eigvalsh(a.T, "U")))
    for k in range(n):
        assert count_below(matrix, got.lo[k])[0] <= k < count_below(matrix, got.hi[k])[1]


def test_eigenvalues_are_tight_where_the_extremes_are_known():
    got = np.linalg.eigvalsh(Interval(np.diag([1.0, 5, 9]), np.diag([3.0, 5, 9.5])))
    np.testing.assert_allclose([got.lo, got.hi], [[1, 5, 9], [3, 5, 9.5]], 1e-13)
    got = np.linalg.eigvalsh(Interval([[2, 0], [-1, 5]], [[2, 0], [2, 5]]))
    np.testing.assert_allclose([got.lo[0], got.hi[1]], [1, 6], 1e-13)


@settings(max_examples=15)
@given(seeds, st.integers(1, 12), radii)
def test_cholesky_factors_of_members(seed, n, radius):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(n, n + 1))
    a = around(root @ root.T, radius)
    got = np.linalg.cholesky(a)
    assert radius > 1e-9 or np.all(got.is_continuous & (got.width < 1e-3))
    assert np.all(got.is_continuous) or not np.any(got.is_continuous)
    for matrix in (mirrored(member(a, rng)) for _ in range(3)):
        if count_below(matrix, 0.0)[1]:
            assert not np.any(got.is_continuous)
        else:
            with mpmath.workdps(60):
                assert mpmath.cholesky(mpmath.matrix(matrix)).tolist() in got


def test_cholesky_says_whether_all_members_are_positive_definite(batch):
    corner = Interval([0.5, -0.999, 1, 0.5, 2], [0.5, 0.999, 1, 1.001, 3])
    stack = np.where(np.eye(2, dtype=bool), 1.0, corner[:, None, None])
    for got in (np.linalg.cholesky(stack), batch(np.linalg.cholesky)(stack)):
        assert list(np.all(got.is_continuous, (1, 2))) == [True, True, False, False, False]


@pytest.mark.parametrize("n", [6, 80])
def test_definiteness_is_decided_close_to_the_edge(n):
    rng = np.random.default_rng(0)
    q = np.linalg.qr(rng.normal(size=(n, n)))[0]
    lowest = np.ones(n) / n**0.5
    q = np.linalg.qr(np.column_stack([lowest, q[:, 1:]]))[0]
    mid = q * np.linspace(1, 3, n) @ q.T  # it becomes singular when all entries fall by 1 / n
    assert np.all(np.linalg.cholesky(around(mid, 0.999 / n)).is_continuous)
    assert not np.any(np.linalg.cholesky(around(mid, 1.001 / n)).is_continuous)
    narrow = np.linalg.cholesky(around(mid, 1e-12))
    assert np.all(narrow.width < 1e-9)
    assert mirrored(mid) in narrow @ narrow.T


# Derivatives


def along_a_line(n):
    rng = np.random.default_rng(n)
    root, first, second = rng.normal(size=(3, n, n))
    base = root @ root.T + np.diag(np.arange(1.0, n + 1))
    return lambda p: base + p[0] * (first + first.T) + p[1] * (second + second.T)


FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, a[0] ** 2)[1],
    "inv": lambda a: np.sum(np.linalg.inv(a)),
    "det": np.linalg.det,
    "slogdet": lambda a: np.linalg.slogdet(a)[1],
    "cholesky": lambda a: np.sum(np.linalg.cholesky(a)),
    "eigvalsh": lambda a: np.linalg.eigvalsh(a)[1],
    "product": lambda a: np.sum(a @ a @ a),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=pytest.mark.exhaustive)])
def test_derivatives_are_enclosed(name, mode):
    matrix = along_a_line(21)

    def f(p):
        return FUNCTIONS[name](matrix(p))

    for g in (ad.grad(f, mode=mode), ad.hessian(f, mode=mode)):
        narrow, expected = g(Interval([0, 0], 1e-9)), g(np.array([3e-10, 6e-10]))
        assert expected in narrow
        assert np.all(narrow.width < 1e-3 * np.max(abs(expected)))
    slopes = ad.grad(f, mode=mode)
    assert np.all(slopes(Interval([0, 0], 1e-9)).is_continuous)
    assert [slopes(np.array(p)) for p in [(0, 1e-4), (1e-4, 0)]] in slopes(Interval([0, 0], 1e-4))


def test_slopes_where_eigenvalues_cross(mode):
    def least(t):
        return np.linalg.eigvalsh(
            np.diag([1.0, 1, 7]) + t * np.array([[0, 2, 0], [2, 0, 0], [0, 0, 9]])
        )[0]

    for box in (Interval(0), Interval(-0.01, 0.01)):
        slope = ad.grad(least, mode=mode)(box)
        assert [-2, 2] in slope
        assert not slope.is_continuous
    close = ad.derivative(least, 2)(Interval(2.0**-60))
    assert 0 in close


SINGULAR = np.diag([0.0, 1, 2, 3, 4, 5])


def test_the_derivatives_of_a_determinant_that_is_zero(mode):
    slope = ad.grad(np.linalg.det, mode=mode)
    assert np.diag([120.0, 0, 0, 0, 0, 0]) in slope(Interval(SINGULAR))
    assert 120 in ad.grad(lambda a: slope(a)[0, 0], mode=mode)(Interval(SINGULAR))[1, 1]


@pytest.mark.exhaustive
def test_the_slope_of_a_determinant_that_is_zero_in_batch(batch):
    slope = ad.grad(np.linalg.det)
    run = batch(lambda t: slope(SINGULAR + t * np.diag(SINGULAR[1]))[0, 0])
    assert 120 in run(Interval([0.0]))
