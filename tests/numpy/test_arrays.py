"""Array operations have NumPy's values, and the derivatives of finite differences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dualad as ad
from array_cases import EXPRESSIONS, ON_FLOATS, X, function, scalar
from dualad._compiler.lowering import lower
from dualad._compiler.pipeline import tiers
from oracles import assert_close, complex_step, differences


@pytest.mark.parametrize("expression", EXPRESSIONS + ON_FLOATS)
def test_value_and_jacobian(expression, mode):
    f = function(expression)
    value, jacobian = ad.value_and_jacobian(f, mode=mode)(X)
    assert_close(value, np.array(f(X), float))
    assert_close(jacobian, differences(f, X), 1e-9)


@pytest.mark.parametrize("expression", EXPRESSIONS + ON_FLOATS)
def test_second_order(expression):
    f = scalar(function(expression))
    expected = differences(ad.grad(f), X, 2e-5)
    for inner, outer in itertools.product(["forward", "reverse"], repeat=2):
        assert_close(ad.jacobian(ad.grad(f, mode=inner), mode=outer)(X), expected, 1e-8)


@pytest.mark.parametrize("group", range(12))
@pytest.mark.exhaustive(every=5)
def test_in_batch(some_batch, mode, group, monkeypatch):
    """Of the two modes of each group, one has its short axes written out and one has loops."""
    monkeypatch.setattr(lower, "_UNROLL", (2 if group % 2 == (mode == "forward") else 32,))
    monkeypatch.setattr(tiers, "LARGEST_PROGRAM", 10**6)
    expressions = EXPRESSIONS[group::12]
    gradients = [ad.value_and_grad(scalar(function(e)), mode=mode) for e in expressions]
    points = X + np.random.default_rng(3).uniform(-0.2, 0.2, (3, *X.shape))
    results = some_batch(lambda x: tuple(g(x) for g in gradients))(points)
    for expression, gradient, got in zip(expressions, gradients, results, strict=True):
        for part, expected in zip(got, zip(*map(gradient, points), strict=True), strict=True):
            np.testing.assert_allclose(part, expected, 1e-10, 1e-11, err_msg=expression)


@given(st.data())
def test_any_index(data):
    shape = data.draw(arrays.array_shapes(max_dims=3, max_side=4))
    key = data.draw(
        arrays.basic_indices(shape, allow_newaxis=True) | arrays.integer_array_indices(shape)
    )
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    for mode in ("forward", "reverse"):
        value, jacobian = ad.value_and_jacobian(lambda x: x[key] ** 2, mode=mode)(x)
        assert_close(value, x[key] ** 2)
        assert_close(jacobian, complex_step(lambda x: x[key] ** 2, x))


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3))
def test_any_broadcast(shapes):
    a, b = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes.input_shapes)
    for mode in ("forward", "reverse"):
        by_a, by_b = ad.jacobian(lambda a, b: a / b + a, (0, 1), mode=mode)(a, b)
        assert_close(by_a, complex_step(lambda a: a / b + a, a))
        assert_close(by_b, complex_step(lambda b: a / b + a, b))


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3))
def test_any_matmul(shapes):
    a, b = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes.input_shapes)
    for mode in ("forward", "reverse"):
        by_a, by_b = ad.jacobian(np.matmul, (0, 1), mode=mode)(a, b)
        assert_close(by_a, complex_step(lambda a: a @ b, a))
        assert_close(by_b, complex_step(lambda b: a @ b, b))


def test_interp_at_a_repeated_last_knot(mode):
    knots, heights = [0.0, 1.0, 1.0], np.array([3.0, 4.0, 5.0])
    g = ad.value_and_grad(lambda y: np.interp(1.0, knots, y), mode=mode)
    assert_close(np.hstack(g(heights)), [5.0, 0, 0, 1])
    assert_close(np.column_stack(ad.batch(g, device="numpy")([heights])), [[5.0, 0, 0, 1]])
    assert 5 in np.interp(ad.Interval(1), knots, heights)


def test_masks_and_searches_read_values(mode):
    def f(x):
        return np.sum(x[x > 1] ** 2) + x[np.argsort(x)[0]] + np.sum(x[np.where(x > 2.5)])

    assert_close(ad.grad(f, mode=mode)([3.0, 0.5, 2.0]), [7.0, 1.0, 4.0])
