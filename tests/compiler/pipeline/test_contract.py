"""A row of `batch`, and a call of `jit`, give what the function gives, or raise what it raises."""

import math

import numpy as np
import pytest

import dualad as ad

X = np.array([[0.3, 1.7, -2.6], [1.2, -0.4, 0.9]])
STAMP = 1_700_000_000_123_456_000
TABLE = np.array([10.0, 20.0, 30.0])


def row_view(x):
    a = np.outer(x, x)
    a[np.argmax(x)][0] = 0.0
    return a.sum()


def generator(x):
    return x * ad.fori_loop(0, 5, lambda _, k: (k * 1103515245 + 12345) % 2**31, 7)


def xorshift(k):
    k ^= k << np.uint32(13)
    k ^= k >> np.uint32(17)
    return k * np.uint32(2654435761)


def masked_write(x):
    bins = np.array(np.digitize(x[0], [0.0, 1.0, 5.0]))
    bins[np.isnan(x[0])] = 0
    return x[1] * np.arange(4.0)[bins]


def own_rule_in_a_loop(x):
    return ad.fori_loop(0, 2, lambda _, y: ROUNDED(y) * 1.5, x)


ROUNDED = ad.primitive(np.rint, partials=[lambda x: 1 + 0 * x])
CASES = {
    "a row at a traced index is a view": (row_view, X),
    "whole numbers beyond 2**53": (generator, X[0]),
    "nanoseconds": (lambda t: t - STAMP, STAMP + np.array([1, 789])),
    "a narrow cast wraps": (lambda x: (x * 100).astype(int).astype(np.uint8), X[0]),
    "a narrow product wraps": (lambda k: k * k + 1, np.array([100, -128, 12], np.int8)),
    "a remainder by zero": (lambda x: 5 % np.floor(x).astype(int), X[0]),
    "bits": (xorshift, np.array([1, 2**32 - 1], np.uint32)),
    "parity": (lambda x: np.floor(x).astype(int) & 1, X[0]),
    "an index": (lambda i: TABLE[i], np.array([0, 2, -1])),
    "a masked write into whole numbers": (ad.adapt(masked_write), X),
    "a cast to float64": (lambda x: x.astype(float) + 1e8 - 1e8, X[0].astype(np.float32)),
    "a cast to float32": (lambda x: x.astype(np.float32) + 1e8 - 1e8, X[0]),
    "a sum with a dtype": (lambda k: np.sum(k, dtype=np.int8), np.full((2, 3), 100)),
    "NaN is sorted last": (lambda x: np.searchsorted([0.0, 1.0], x), np.array([np.nan, 0.5])),
}


@pytest.mark.parametrize("case", CASES)
@np.errstate(all="ignore")
def test_rows_equal_the_plain_call(batch, case):
    f, points = CASES[case]
    expected, run = np.array([f(x) for x in points.copy()]), batch(f)
    np.testing.assert_array_equal(run(points).round(12), expected.round(12), strict=True)
    assert run.explain(points).engine == ("numpy" if run.device.kind == "numpy" else "kernel")


@pytest.mark.parametrize("case", [name for name in CASES if CASES[name][1].dtype.kind == "f"])
@np.errstate(all="ignore")
def test_jit_equals_the_plain_call(case):
    f, points = CASES[case]
    run = ad.jit(f)
    for x in points:
        np.testing.assert_allclose(run(x), f(x), rtol=1e-14, strict=True)
        assert run.explain(x).engine != "python"


def test_the_gradient_of_a_write_through_a_view(batch):
    def exact(x):
        k = np.argmax(x)
        return 2 * x.sum() - x[0] * np.eye(3)[k] - x[k] * np.eye(3)[0]

    np.testing.assert_allclose(batch(ad.grad(row_view))(X), list(map(exact, X)))


def test_whole_points_become_floats_where_that_made_a_call_work(batch):
    assert list(batch(lambda n: n**-1)(np.array([1, 4]))) == [1, 0.25]


def test_a_users_rule_survives_loops_and_batches(batch, mode):
    assert list(batch(ad.grad(own_rule_in_a_loop, mode=mode))(X[0])) == [2.25] * 3
    assert ad.jit(ad.grad(own_rule_in_a_loop, mode=mode))(1.2) == 2.25
    total = ad.grad(lambda x: ad.batch(own_rule_in_a_loop)(x).sum(), mode=mode)
    assert list(total(X[0])) == [2.25] * 3


def test_a_raise_fires_for_the_rows_that_reach_it(batch):
    def body(_, y):
        if y < 0:
            raise ValueError("negative")
        return y / 2

    def f(x):
        return ad.fori_loop(0, 3, body, x)

    for run in (batch(f), lambda rows: list(map(ad.jit(f), rows))):
        assert list(run(np.array([8.0, 16.0]))) == [1, 2]
        with pytest.raises(ValueError, match="negative"):
            run(np.array([8.0, -1.0]))


def test_an_index_out_of_bounds_raises(batch):
    with pytest.raises(IndexError):
        batch(lambda i: TABLE[i])(np.array([0, 3]))


def test_a_state_that_holds_one_array_twice(batch):
    def body(_, state):
        a, b = state
        a *= 2
        c = a + b
        return c, c

    def f(x):  # the first round gives 4 x, and each later one four times as much
        return ad.fori_loop(0, 3, body, (x * 1, x * 2))[0].sum()

    np.testing.assert_array_equal(batch(ad.grad(f))(X), np.full_like(X, 64))


def test_float32_points_do_not_round_float64_data(batch):
    def decay(rate, stamps):
        return np.sum(np.exp(-rate * (stamps - stamps[0])))

    found = batch(decay, in_axes=(0, None))(np.ones(2, np.float32), 1.7e9 + np.arange(4.0))
    np.testing.assert_allclose(found, [sum(math.exp(-k) for k in range(4))] * 2, strict=True)


def test_a_long_float32_sum_is_as_accurate_as_numpys(batch):
    rows = np.full((2, 300_000), 0.1, np.float32)
    np.testing.assert_allclose(batch(np.sum)(rows), math.fsum(rows[0].tolist()), rtol=1e-6)


def test_a_derivative_has_the_precision_of_its_input(mode):
    slope, x = ad.grad(lambda x: np.sum(x**2 * np.arange(3.0)), mode=mode), np.ones(3, np.float32)
    for found in slope(x), ad.jit(slope)(x), ad.batch(slope)(x[None])[0]:
        np.testing.assert_array_equal(found, np.float32([0, 2, 4]), strict=True)


def test_a_fallback_leaves_the_callers_array_alone():
    def f(x):
        x[0] = 5.0
        return np.unique(x)[0]

    points = X.copy()
    with pytest.warns(ad.DualadWarning, match="itself"):
        assert ad.jit(f)(points[0]) == -2.6
    with pytest.warns(ad.DualadWarning, match="point by point"):
        assert list(ad.batch(f)(points)) == [-2.6, -0.4]
    np.testing.assert_array_equal(points, X)
