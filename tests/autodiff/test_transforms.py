"""Shapes, structures, nesting and threads."""

import itertools
import math
import pickle
import sys
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from oracles import assert_close, complex_step

X = np.array([0.5, -1.2, 2.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_against_scipys_rosenbrock(mode):
    for f in (rosenbrock, scipy.optimize.rosen):
        assert_close(ad.grad(f, mode=mode)(X), scipy.optimize.rosen_der(X))
        assert_close(ad.hessian(f, mode=mode)(X), scipy.optimize.rosen_hess(X))
    assert_close(ad.hvp(rosenbrock)(X, [1, 2, 3]), scipy.optimize.rosen_hess(X) @ [1, 2, 3])


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
@pytest.mark.parametrize("inputs", [(), (1,), (2, 3), (12,), (0,)])
@pytest.mark.parametrize("outputs", [(), (1,), (4, 5), (0,)])
def test_jacobian_shapes(mode, inputs, outputs):
    weights = np.random.default_rng(0).normal(size=outputs + inputs)
    jacobian = ad.jacobian(lambda x: np.tensordot(weights, x, len(inputs)), mode=mode)
    assert_close(jacobian(np.ones(inputs)), weights)


def test_results_are_plain_and_fresh(mode):
    value, gradient = ad.value_and_grad(lambda x: x * x, mode=mode)(3)
    assert (type(value), type(gradient), gradient) == (np.float64, np.float64, 6)
    a, b = ad.grad(lambda a, b: np.sum(a + b), (0, 1), mode=mode)(X, X)
    a += 1
    assert type(b) is np.ndarray
    assert_close(b, np.ones(3))
    assert not np.shares_memory(ad.value_and_jacobian(lambda x: x, mode=mode)(X)[0], X)
    assert ad.grad(rosenbrock, mode=mode)(X.astype(np.float32)).dtype == np.float32


def test_constant_functions(mode):
    assert_close(ad.grad(lambda x: 3, mode=mode)(X), np.zeros(3))
    assert_close(ad.hessian(np.sum, mode=mode)(X), np.zeros((3, 3)))


def test_gradients_have_their_arguments_structure(mode):
    Pair = namedtuple("Pair", "a b")
    point = {"layers": [np.ones((2, 2)), np.ones(2)], "pair": Pair(2, [1, 2]), "none": None}

    def f(p, scale, *, shift):
        w, b = p["layers"]
        return scale * np.sum(w @ b) + p["pair"].a * p["pair"].b[1] + shift

    g = ad.grad(f, mode=mode)(point, 3.0, shift=1.0)
    assert_close(g["layers"][0], np.full((2, 2), 3.0))
    assert_close(g["layers"][1], [6.0, 6.0])
    assert (type(g["pair"]), g["pair"].a, list(g["pair"].b), g["none"]) == (Pair, 2, [0, 2], None)
    assert ad.grad(f, -1, mode=mode)(point, 3.0, shift=1.0) == 4


def test_blocks_of_jacobians_and_hessians(mode):
    jacobian = ad.jacobian(lambda a, b: {"p": a * b, "q": b}, (0, 1), mode=mode)(X, 2.0)
    assert_close(jacobian["p"][0], 2 * np.eye(3))
    assert_close(jacobian["p"][1], X)
    assert_close(jacobian["q"][0], np.zeros(3))
    (aa, ab), (ba, bb) = ad.hessian(lambda a, b: b * b * np.sum(a), (0, 1), mode=mode)(X, 2.0)
    assert_close(aa, np.zeros((3, 3)))
    assert_close([ab, ba], np.full((2, 3), 4.0))
    assert_close(bb, 2 * X.sum())


def test_has_aux(mode):
    def f(x):
        return np.sum(x * x), {"twice": 2 * x, "label": "text", "objects": np.array([x[0], 1.0])}

    (value, aux), gradient = ad.value_and_grad(f, mode=mode, has_aux=True)(X)
    assert_close(value, X @ X)
    assert_close(gradient, 2 * X)
    assert (type(aux["twice"]), aux["label"], aux["objects"].dtype) == (np.ndarray, "text", float)
    through_aux = ad.grad(lambda x: ad.grad(f, mode=mode, has_aux=True)(x)[1]["twice"][0])
    assert_close(through_aux(X), [2.0, 0.0, 0.0])


def test_jvp_and_vjp():
    def f(x, scale):
        return np.sin(x[:2]) * x[2] * scale

    jacobian = complex_step(lambda x: f(x, 2.0), X)
    y, dy = ad.jvp(f, (X, 2.0), ([1, 2, 3], 1.0))
    assert_close(dy, jacobian @ [1, 2, 3] + y / 2)
    y, pullback = ad.vjp(f, X, 2.0)
    for v in np.eye(2):
        by_x, by_scale = pullback(v)
        assert_close(by_x, v @ jacobian)
        assert_close(by_scale, v @ y / 2)


@pytest.mark.parametrize("order", range(6))
def test_derivative(order):
    t = sp.Symbol("t")
    exact = sp.lambdify(t, (sp.exp(sp.sin(t)) / (1 + t * t)).diff(t, order))
    assert_close(ad.derivative(lambda x: np.exp(np.sin(x)) / (1 + x * x), order)(X), exact(X))


def test_stop_gradient(mode):
    def f(x):
        constants = ad.stop_gradient({"x": x})
        return x[0] ** 2 * math.exp(constants["x"][0])

    assert_close(ad.hessian(f, mode=mode)([1.0]), [[2 * math.e]])


@pytest.mark.parametrize("modes", [*itertools.product(["forward", "reverse"], repeat=3)])
def test_no_perturbation_confusion(modes):
    a, b, c = (lambda f, mode=mode: ad.grad(f, mode=mode) for mode in modes)
    assert a(lambda x: x * b(lambda y: x + y)(1.0))(1.0) == 1
    assert a(lambda x: x * b(lambda y: x * y)(x))(3.0) == 6
    assert a(lambda x: b(lambda y: x)(x))(3.0) == 0
    assert a(lambda x: b(lambda y: c(lambda z: x * y**2 * z**3)(y))(x))(2.0) == 12 * 4 * 8


def test_depth_six():
    f = np.sin
    for mode in ["forward", "reverse", "reverse", "forward", "reverse", "forward"]:
        f = ad.grad(f, mode=mode)
    assert_close(f(0.7), -np.sin(0.7))


def test_overlapping_threads(mode):
    """One thread's transform opens before the other's nested ones, and closes between them."""
    opened, entered, closed = (threading.Event() for _ in range(3))

    def short(x):
        opened.set()
        assert entered.wait(30)
        return x

    def long(x):
        entered.set()
        assert closed.wait(30)
        return x * ad.grad(lambda y: x * y, mode=mode)(1.0)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(ad.grad(short, mode=mode), 1.0)
        assert opened.wait(30)
        second = pool.submit(ad.grad(long, mode=mode), 3.0)
        assert first.result() == 1
        closed.set()
        assert second.result() == 6


def test_many_threads():
    interval, points = sys.getswitchinterval(), [X + i for i in range(32)]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(ad.hessian(rosenbrock), points))
    finally:
        sys.setswitchinterval(interval)
    assert_close(results, [scipy.optimize.rosen_hess(x) for x in points])


def test_forward_mode_takes_one_pass():
    calls = []
    ad.grad(lambda x: calls.append(1) or rosenbrock(x), mode="forward")(np.ones(50))
    assert len(calls) == 1


def test_a_tape_of_a_million_operations():
    def f(x):
        for _ in range(500_000):
            x = x - 1e-6 * x
        return x

    assert_close(ad.grad(f, mode="reverse")(2.0), (1 - 1e-6) ** 500_000, 1e-9)


def test_a_long_tape_of_arrays():
    def f(x):
        for _ in range(20_000):
            x = x[::-1] * 1.0001
        return x[0]

    assert_close(ad.grad(f, mode="reverse")([1.0, 1.0]), [1.0001**20_000, 0.0], 1e-10)


@pytest.mark.parametrize("transform", [ad.grad, ad.value_and_jacobian, ad.hessian, ad.derivative])
def test_transformed_functions_pickle(transform):
    f = transform(rosenbrock)
    np.testing.assert_equal(pickle.loads(pickle.dumps(f))(X), f(X))


_UNARY = ["sin({})", "tanh({})", "exp(sin({}))", "sqrt(1 + {}**2)", "log(2 + cos({}))", "(-{})"]
_BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + sin({})))"]
expressions = st.recursive(
    st.sampled_from(["x[0]", "x[1]", "x[2]", "(x[0] + 1.5)"]),
    lambda inner: st.builds(str.format, st.sampled_from(_UNARY + _BINARY), inner, inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(expressions)
def test_random_expressions_against_sympy(text):
    f, x = eval(f"lambda x: {text}", vars(np).copy()), sp.symbols("x:3")
    exact = sp.hessian(eval(text, vars(sp).copy(), {"x": x}), x)
    expected = np.array(exact.subs(dict(zip(x, X, strict=True))), float)
    for mode in ("auto", "forward", "reverse"):
        np.testing.assert_allclose(ad.hessian(f, mode=mode)(X), expected, rtol=1e-11, atol=1e-12)
