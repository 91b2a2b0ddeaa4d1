"""`reduce=`, and the derivatives of a function that calls `batch`."""

import functools
import math
import pickle
import tracemalloc

import mpmath
import numpy as np
import pytest
import sympy

import dualad as ad
from dualad._compiler.pipeline import engines, sums

rng = np.random.default_rng(5)
P, ROWS = np.array([0.4, 1.3]), rng.normal(size=(1000, 2))


def likelihood(p, row, m=np):
    return -0.5 * ((row[0] - p[0] * row[1]) / p[1]) ** 2 - m.log(p[1])


@functools.cache
def exact(order, variables="p"):
    """The derivatives of each row of `ROWS`, from SymPy, with the rows along the last axis."""
    p, row = sympy.symbols("a b"), sympy.symbols("x y")
    found = likelihood(p, row, sympy)
    for _ in range(order):
        found = sympy.derive_by_array(found, p if variables == "p" else row)
    function = sympy.lambdify([p, row], found)
    return np.stack([np.array(function(P, row), float) for row in ROWS], -1)


@pytest.fixture
def grouped(monkeypatch):
    """Few rows are enough for groups, and for several launches."""
    monkeypatch.setattr(sums, "_ROWS_PER_UNIT", dict.fromkeys(sums._ROWS_PER_UNIT, 0))
    monkeypatch.setattr(sums, "MOST_PARTIAL", 64)


@pytest.fixture
def no_numpy(monkeypatch):
    monkeypatch.setattr(engines, "run_plain", None)
    monkeypatch.setattr(engines, "run_values", None)


@pytest.mark.usefixtures("grouped")
def test_each_row_counts_once(batch):
    run = batch(
        lambda k: {"k": k, "odd": k % 2 == 1, "both": np.array([k * 1.0, 1.0])}, reduce="sum"
    )
    for rows in (0, 1, 63, 64, 65, 517, 5000):
        found, total = run(np.arange(rows, dtype=np.int16)), rows * (rows - 1) // 2
        assert (found["k"], found["odd"], list(found["both"])) == (total, rows // 2, [total, rows])
        assert found["k"].dtype == found["odd"].dtype == np.int64


@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_mean_of_gradients(batch, request, is_grouped):
    if is_grouped:
        request.getfixturevalue("grouped")
    run = batch(ad.value_and_grad(likelihood), in_axes=(None, 0), reduce="mean")
    for order, found in enumerate(run(P, ROWS)):
        np.testing.assert_allclose(found, exact(order).mean(-1), rtol=1e-13, strict=True)
    assert run.explain(P, ROWS).engine == ("numpy" if run.device.kind == "numpy" else "kernel")


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 4e-15)])
def test_long_sums_are_accurate_and_repeat(batch, dtype, rtol):
    x, run = np.full(1_000_003, 0.1, dtype), batch(lambda x: x, reduce="sum")
    assert run(x).dtype == dtype
    assert abs(run(x) / (float(x[0]) * len(x)) - 1) < rtol
    x = rng.normal(size=100_001).astype(dtype)
    assert len({run(x).tobytes() for _ in range(4)}) == 1


def test_memory_does_not_follow_the_rows(batch):
    run, rows = batch(ad.grad(likelihood), in_axes=(None, 0), reduce="sum"), np.ones((1 << 22, 2))
    run(P, rows)
    tracemalloc.start()
    run(P, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4


@pytest.mark.usefixtures("grouped")
def test_rows_that_are_mended_are_summed_once(batch):
    def f(x):
        try:
            return math.sqrt(x) + math.sqrt(abs(x - 4))
        except ValueError:
            return -x

    x = np.array([*[1.0] * 200, -1.0, 0.0, 4.0])
    assert batch(ad.adapt(f), reduce="sum")(x) == pytest.approx(math.fsum(map(f, x)), rel=1e-14)
    kink = batch(ad.grad(lambda x: x * np.sqrt(x)), reduce="sum")
    assert kink(np.array([*[4.0] * 200, 0.0])) == 600
    assert np.isnan(kink(np.array([*[4.0] * 200, -1.0])))


def test_a_rare_path_gives_the_same_bits_from_the_first_call(batch):
    def f(x):
        parts = [x]
        if x > 100:
            parts.append(x)
        return np.sin(sum(parts))

    x, run = rng.normal(size=20_001), batch(f, reduce="sum")
    x[7] = 101
    assert run(x) == run(x) == pytest.approx(math.fsum(map(f, x)), rel=1e-12)


@pytest.mark.usefixtures("grouped")
def test_a_sum_of_boxes(batch):
    x = rng.uniform(1, 2, 150)
    found = batch(np.exp, reduce="sum")(ad.Interval(x, x))
    with mpmath.workprec(120):
        assert found.lo < mpmath.fsum(map(mpmath.exp, x)) < found.hi < found.lo + 1e-10


def test_other_forms_of_a_sum():
    run = ad.batch(np.square, reduce="sum")
    assert pickle.loads(pickle.dumps(run))([1.0, 2.0]) == ad.adapt(run)([1.0, 2.0]) == 5
    assert ad.jit(run)(np.array([1.0, 2.0])) == 5
    assert list(ad.batch(run)(np.array([[1.0, 2.0], [3.0, 4.0]]))) == [5, 25]
    assert list(run.stream([[1.0], [2.0, 3.0]])) == [1, 13]
    da = pytest.importorskip("dask.array")
    assert run(da.arange(10.0, chunks=3)).compute(scheduler="synchronous") == 285
    with pytest.raises(ValueError, match="'sum', 'mean' or None"):
        ad.batch(np.square, reduce="max")


def totals(batch):
    """The ways in which a user may write one sum."""
    return {
        "reduce": lambda p: batch(likelihood, in_axes=(None, 0), reduce="sum")(p, ROWS),
        "sum": lambda p: batch(likelihood, in_axes=(None, 0))(p, ROWS).sum(),
        "closure": lambda p: np.sum(batch(lambda row: likelihood(p, row))(ROWS)),
    }


@pytest.mark.usefixtures("no_numpy", "grouped")
@pytest.mark.parametrize("way", totals(None))
def test_derivatives_of_a_sum_run_in_kernels(device, way, mode):
    total = totals(functools.partial(ad.batch, device=device))[way]
    np.testing.assert_allclose(ad.grad(total, mode=mode)(P), exact(1).sum(-1), rtol=1e-12)


@pytest.mark.usefixtures("no_numpy", "device")
@pytest.mark.parametrize("way", totals(None))
def test_higher_derivatives(way):
    total, hessian = totals(ad.batch)[way], exact(2).sum(-1)
    for mode in ("auto", "forward", "reverse"):
        np.testing.assert_allclose(ad.hessian(total, mode=mode)(P), hessian, rtol=1e-12)
    np.testing.assert_allclose(ad.hvp(total)(P, P), hessian @ P, rtol=1e-12)
    third = ad.derivative(lambda t: total(P + t * np.array([0, 1])), order=3)(0.0)
    np.testing.assert_allclose(third, exact(3)[1, 1, 1].sum(), rtol=1e-12)


@pytest.mark.usefixtures("no_numpy", "grouped", "device")
def test_derivatives_in_the_rows_and_the_parameters(mode):
    weights = np.cos(np.arange(100))

    def f(p, rows):
        first, second = ad.batch(lambda p, r: (likelihood(p, r), r[0] > 0), in_axes=(None, 0))(
            p, rows
        )
        return weights @ np.where(second, first, 2 * first)

    factors = weights * np.where(ROWS[:100, 0] > 0, 1, 2)
    in_p, in_rows = ad.grad(f, argnums=(0, 1), mode=mode)(P, ROWS[:100])
    np.testing.assert_allclose(in_p, exact(1)[:, :100] @ factors, rtol=1e-12)
    np.testing.assert_allclose(in_rows, (exact(1, "row")[:, :100] * factors).T, rtol=1e-12)


@pytest.mark.usefixtures("no_numpy", "device")
def test_several_results_and_boxes():
    both = ad.batch(lambda p, r: (likelihood(p, r), p * r), in_axes=(None, 0), reduce="mean")
    first, second = ad.jacobian(lambda p: both(p, ROWS), mode="reverse")(P)
    np.testing.assert_allclose(first, exact(1).mean(-1))
    np.testing.assert_allclose(second, np.diag(ROWS.mean(0)))
    bounds = ad.grad(totals(ad.batch)["sum"])(ad.Interval(P - 1e-9, P + 1e-9))
    assert np.all(bounds.contains(exact(1).sum(-1)) & (bounds.hi - bounds.lo < 1e-3))


def test_data_that_is_overwritten_after_the_batch():
    def f(p):
        buffer, total = np.empty((500, 2)), 0.0
        for part in ROWS.reshape(2, 500, 2):
            buffer[:] = part
            total += ad.batch(likelihood, in_axes=(None, 0))(p, buffer).sum()
        return total

    np.testing.assert_allclose(ad.grad(f)(P), exact(1).sum(-1))


def test_a_row_that_raises_takes_its_handler(mode):
    def f(p, x):
        try:
            return math.log(p * x)
        except ValueError:
            return p * p

    x = np.array([1.0, -1.0, 3.0])
    for run in (ad.batch(ad.adapt(f), in_axes=(None, 0), reduce=how) for how in (None, "sum")):
        assert ad.grad(lambda p, run=run: np.sum(run(p, x)), mode=mode)(2.0) == 5


@pytest.mark.usefixtures("device")
def test_a_rule_that_no_kernel_can_run():
    cube = ad.primitive(lambda x: x**3, partials=[lambda x: 3 * math.pow(x, 2)])
    with pytest.warns(ad.DualadWarning, match="derivative of the batch"):
        assert list(ad.grad(lambda x: ad.batch(cube)(x).sum())(np.array([1.0, 2.0]))) == [3, 12]


@pytest.mark.usefixtures("grouped", "device")
@pytest.mark.parametrize("is_outside", [True, False])
def test_a_large_table_of_parameters_costs_a_row_nothing(monkeypatch, is_outside):
    def f(p, group, y):
        return (y - p[0] - p[2:][group] * p[1]) ** 2

    p, groups, y = rng.normal(size=502), rng.integers(0, 500, 20_000), rng.normal(size=20_000)
    work, run_kernel = [], engines.run_kernel

    def counting(executable, lowered, launcher, operands, rows, done):
        work.append(lowered.program.work * rows)
        return run_kernel(executable, lowered, launcher, operands, rows, done)

    monkeypatch.setattr(engines, "run_kernel", counting)
    batch = functools.partial(ad.batch, in_axes=(None, 0, 0), reduce="sum")
    found = (ad.grad(batch(f)) if is_outside else batch(ad.grad(f)))(p, groups, y)
    misses = -2 * (y - p[0] - p[2:][groups] * p[1])
    expected = [misses.sum(), misses @ p[2:][groups], *np.bincount(groups, misses * p[1], 500)]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert 0 < sum(work) < 100 * len(y)


def test_a_pattern_is_seen_through_a_batch():
    assert ad.sparse_jacobian(ad.batch(np.sin))(np.ones(50)).nnz == 50
