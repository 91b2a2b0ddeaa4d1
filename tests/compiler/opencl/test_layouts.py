"""Neither the layout of the input nor the width of the vectors changes a bit of the result."""

import tracemalloc

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl.target import Target


def f(x):
    return np.sum(np.sin(x[1:]) * x[:-1] / (1 + x[1:] ** 2))


def points(width, rows=101):
    return np.random.default_rng(0).uniform(0.5, 1.5, (rows, width))


@pytest.mark.parametrize("width", [2, 9, 130])
@pytest.mark.oclgrind
def test_columns(kernel_batch, width):
    g, x = kernel_batch(ad.grad(f)), points(width, 37)
    expected, columns = g(x), np.asfortranarray(x)
    np.testing.assert_allclose(expected[-1], ad.grad(f)(x[-1]))
    for rows in (slice(None), slice(3, 30), slice(2), slice(None, None, -2)):
        np.testing.assert_array_equal(g(columns[rows]), expected[rows])


def test_columns_of_boxes_and_of_integers(kernel_batch):
    x = np.asfortranarray(points(3))
    assert np.all(kernel_batch(f)(ad.Interval(x, x + 1e-9)).contains(list(map(f, x + 5e-10))))
    whole = (100 * x).astype(np.int16)
    np.testing.assert_array_equal(
        kernel_batch(lambda n: n[0] * n[2])(whole), whole[:, 0] * whole[:, 2]
    )


def test_columns_are_not_copied(device, monkeypatch):
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "cpu")
    g, x = ad.batch(f, device=device), np.asfortranarray(points(31, 20_011))
    g(x[:100])
    tracemalloc.start()
    g(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize("width", [3, 6])
def test_each_width_of_vectors(device, width, monkeypatch):
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "cpu")
    found = []
    for lanes in (4, 8, 16):
        monkeypatch.setattr(Target, "lanes", lambda *_, lanes=lanes: lanes)
        g = ad.batch(lambda x, lanes=lanes: (ad.grad(f)(x), lanes), device=device)
        assert f"#define LANES {lanes}\n" in g.source(points(width))
        found.append(g(points(width))[0])
    np.testing.assert_allclose(found[0][-1], ad.grad(f)(points(width)[-1]))
    np.testing.assert_array_equal(found[0], found[1])
    np.testing.assert_array_equal(found[0], found[2])
