"""Loops over slices of changing length stay loops under `jit`, or else are unrolled and right."""

import warnings

import numpy as np
import pytest

import dualad as ad

N = 36
RNG = np.random.default_rng(0)
X = RNG.uniform(0.5, 1.5, (N, N)) + N * np.eye(N)
WEIGHTS, TABLE = RNG.normal(size=(N, N)), RNG.normal(size=N)


def cholesky(a, i):
    for j in range(i):
        a[i, j] -= np.dot(a[i, :j], a[j, :j])
        a[i, j] /= a[j, j]
    a[i, i] = np.sqrt(a[i, i] - a[i, :i].dot(a[i, :i]))


def elimination(a, i):
    a[i + 1 :, i] /= a[i, i]
    a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])


def elimination_by_broadcasting(a, i):
    a[i + 1 :] -= (a[i + 1 :, i] / a[i, i])[:, None] * a[i]


def reversed_parts(a, i):
    a[0, :i] += 0.01 * np.flip(a[0, :i]) * a[1, :i]
    a[2, i] = a[3, :i][::-1] @ a[4, :i] + a[5, i:] @ a[6, i:][::-1]


def both_ends_of_a_row(a, i):
    a[0, :i] = a[1, N - i :] * a[0, :i] / 2


def columns(a, i):
    a[i:, i] = a[i, i:] = a[:, i] @ a[:, i:] / N**2
    a[0, 3] += np.sum(np.dot(a[1], a[:i].T)) / N**2


def sums_by_axis(a, i):
    a[0] += np.sum(a[1:i] ** 2, axis=0) / N**2
    a[:i, 1] -= a[:i, 2:5].sum(-1) / N


def beyond_the_end(a, i):
    a[0, 2 : i + 5] *= np.sin(a[1, 2 : i + 5])
    a[2, 2 * i : -3] = 0.5


def undefined_padding(a, i):
    """The elements that the slice leaves out would give NaN and infinity."""
    gap = (i - np.arange(N)) * a[1]
    a[2, :i] += a[3, i] * np.log(gap[:i]) / gap[:i]


def views(a, i):
    row, kept = a[0, :i], a[0, :i].copy()
    a[0, 0] *= 1.01
    row -= 0.01 * kept * a[1, i]
    a[2, :i] = row - kept


def a_table(a, i):
    a[0, i] += TABLE[:i] @ a[1, :i]


def a_maximum(a, i):
    a[0, i] += a[1, np.argmax(TABLE[: i + 1])]


def a_length(a, i):
    a[0, i] += np.sum(a[1, :i]) * len(a[1, :i]) + a[1, : i + 1].mean()


def a_type(a, i):
    a[0, i] *= 2 if hasattr(a[1, :i], "reshape") else 3


def an_element(a, i):
    a[0, i] += a[1, : i + 1][-1] * a[2, i:][0]


def from_the_end(a, i):
    a[0, i] += np.sum(a[1, : i - 3]) + np.sum(a[2, :i:2])


def one_that_broadcasts(a, i):
    a[0, i] += np.sum(a[1, : i * 0 + 1] * a[2, :i])


def a_plain_array_that_is_written(a, i):
    plain = TABLE.copy()
    part = plain[:i]
    part += 1
    a[0, i] *= plain @ TABLE


ROLLED = [
    *(cholesky, elimination, elimination_by_broadcasting, reversed_parts, both_ends_of_a_row),
    *(columns, sums_by_axis, beyond_the_end, undefined_padding, views, a_table),
]
OTHERS = [
    *(a_maximum, a_length, a_type, an_element, from_the_end, one_that_broadcasts),
    a_plain_array_that_is_written,
]


def looping(step):
    def f(x):
        a = x.copy()
        for i in range(N):
            step(a, i)
        return np.sum(a * WEIGHTS)

    return f


def checked(jit, f):
    """The plan of the gradient, which must be that of the complex step."""
    fast, v = jit(ad.value_and_grad(ad.adapt(f))), RNG.normal(size=X.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ad.DualadWarning)
        value, gradient = fast(X)
    assert value == pytest.approx(f(X), 1e-11)
    assert np.sum(gradient * v) == pytest.approx(f(X + 1e-30j * v).imag / 1e-30, 1e-9)
    return fast.explain(X)


@pytest.mark.parametrize("step", ROLLED)
def test_it_stays_a_loop(kernel_jit, step):
    plan = checked(kernel_jit, looping(step))
    assert plan.engine == "kernel"
    assert "unrolled" not in plan.reason


@pytest.mark.parametrize("step", OTHERS)
def test_all_else_is_right_too(step):
    checked(ad.jit, looping(step))


def test_a_slice_that_outlives_its_round():
    def f(x):
        parts, last = [], x[0]
        for i in range(N):
            last = x[i, :i]
        for i in range(N):
            parts.append(x[i, i:])
        return np.sum(last**2) + np.sum(np.concatenate(parts) ** 3)

    checked(ad.jit, f)


@pytest.mark.parametrize("key", [lambda i: i, lambda i: np.s_[3, :i]])
def test_a_write_through_a_view_of_a_plain_array(key):
    scratch = np.ones((N, N))

    def f(x):
        total = 0
        for i in range(N):
            view = scratch[key(i)]
            view *= 1.01
            total = total + x[i, i] * np.sum(scratch[3])
        scratch[:] = 1
        return total

    checked(ad.jit, f)


@pytest.mark.parametrize("step", [elimination, undefined_padding])
def test_second_derivatives(step):
    f, v = ad.adapt(looping(step)), RNG.normal(size=X.shape)
    gradient = ad.grad(f)
    differences = (gradient(X + 1e-5 * v) - gradient(X - 1e-5 * v)) / 2e-5
    found = ad.jit(ad.hvp(f))(X, v)
    np.testing.assert_allclose(found, differences, 0, 1e-6 * abs(differences).max())


@pytest.mark.filterwarnings("ignore::dualad.DualadWarning")
def test_lengths_that_differ_raise_as_in_numpy():
    def step(a, i):
        a[0, : i + 2] += a[1, : i + 3]

    with pytest.raises(ValueError, match="broadcast"):
        ad.jit(looping(step))(X)
