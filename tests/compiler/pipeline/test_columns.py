"""The NumPy engine on a straight program."""

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.pipeline import columns
from graphs import trace_of

X = np.random.default_rng(0).uniform(0.5, 1.5, (1001, 2))


def f(x, k):
    return np.sqrt(x[0]) * x[1] * (x[1] > 0.7) + np.exp(k) * x[0] * x[1]


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_and_threads(threads, monkeypatch):
    monkeypatch.setattr(columns, "_ROWS", 64)
    monkeypatch.setattr(columns, "_THREADED_ROWS", 100)
    monkeypatch.setattr(columns.os, "cpu_count", lambda: threads)
    x = X.copy()
    x[::97] = 0  # where a zero must win over an infinite slope
    assert columns.straight_form(trace_of(ad.grad(f), x, 0.5, in_axes=(0, None)).executable)
    found = ad.batch(ad.grad(f), in_axes=(0, None), device="numpy")(x, 0.5)
    (a, b), is_on = X.T, X[:, 1] > 0.7
    expected = np.stack([b * is_on / (2 * np.sqrt(a)), np.sqrt(a) * is_on], 1)
    expected += np.exp(0.5) * X[:, ::-1]
    expected[::97] = 0
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "other",
    [lambda x: np.outer(x, np.arange(99.0)), lambda x: x.astype(int), lambda x: x.astype("f4")],
)
def test_other_programs_keep_whole_arrays(other):
    assert columns.straight_form(trace_of(other, X).executable) is None
    np.testing.assert_array_equal(ad.batch(other, device="numpy")(X)[5], other(X[5]), strict=True)


@pytest.mark.parametrize("device", ["auto", "numpy"])
def test_a_result_too_large_for_memory(device):
    endless = np.broadcast_to(X[0], (10**12, 2))
    with pytest.raises(ad.DualadError, match=r"GB(.|\n)*reduce") as caught:
        ad.batch(np.sin, device=device)(endless)
    assert isinstance(caught.value, MemoryError)
