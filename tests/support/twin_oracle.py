"""Comparing a twin with SciPy itself: its values, and differences of those."""

import numpy as np

import dualad as ad
from oracles import assert_close, differences


def real_vector(result):
    parts = [np.ravel(x) for x in (result if isinstance(result, tuple | list) else [result])]
    flat = np.concatenate(parts)
    return np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat


def shapes(result):
    return [np.shape(x) for x in (result if isinstance(result, tuple | list) else [result])]


def assert_same(ours, theirs, x, tolerance=1e-7, h=1e-4, value_tolerance=1e-10):
    """Shapes, values, both modes' Jacobians, and a second derivative along one direction."""
    x, expected_shapes = np.asarray(x, float), shapes(theirs(x))

    def f(x):
        result = ours(x)
        assert shapes(result) == expected_shapes
        return real_vector(result)

    def plain(x):
        return real_vector(theirs(x))

    expected = plain(x)
    finite = np.isfinite(expected)
    assert finite.any()
    with np.errstate(invalid="ignore"):
        slopes = differences(plain, x, h)[finite]
    for mode in ("forward", "reverse"):
        value, jacobian = ad.value_and_jacobian(lambda x: f(x)[finite], mode=mode)(x)
        assert_close(value, expected[finite], value_tolerance)
        np.testing.assert_allclose(
            jacobian, slopes, 0, tolerance * max(np.max(abs(slopes)), 1e-3 * np.max(abs(value)))
        )
    np.testing.assert_array_equal(ad.jvp(f, (x,), (x,))[0][~finite], expected[~finite])
    rng = np.random.default_rng(0)
    v, w = rng.uniform(-1, 1, x.shape), rng.uniform(-1, 1, finite.sum())
    gradient = ad.grad(lambda x: f(x)[finite] @ w)
    curvature = ad.jvp(gradient, (x,), (v,))[1]
    wanted = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(curvature, wanted, 0, 100 * tolerance * max(np.max(abs(wanted)), 1))


def assert_same_in_kernels(f, points):
    """Values and gradients of a batch are those of eager calls. A fallback would warn."""
    both = ad.value_and_grad(f)
    values, slopes = ad.batch(both)(points)
    expected = [both(x) for x in points]
    assert_close(values, [value for value, _ in expected], 1e-10)
    assert_close(slopes, [slope for _, slope in expected], 1e-10)
