"""`primitive` and `check_grad`."""

import math
import pickle

import numpy as np
import pytest
import scipy.special

import dualad as ad
from oracles import assert_close, complex_step

M = np.array([[1.0, 2, 3], [-1, 0.5, 4]])
X = np.array([0.3, 0.5, 0.9])


def boxed(x):
    return np.array(x, float)


def model(x, scale, name):
    assert name == "sine"
    return scale * np.sin(M @ x)


def model_jvp(primals, tangents):
    (x, scale, _), (dx, dscale, _) = primals, tangents
    return None, scale * np.cos(M @ x) * (M @ dx) + dscale * np.sin(M @ x)


def model_vjp(x, scale, name):
    return None, lambda dy: (scale * (dy * np.cos(M @ x)) @ M, dy @ np.sin(M @ x), None)


def black_box(x, scale, name):
    return model(boxed(x), float(scale), name)


RULES = [{"jvp": model_jvp}, {"vjp": model_vjp}, {"jvp": model_jvp, "vjp": model_vjp}]


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("rules", RULES)
def test_either_rule_serves_both_modes_to_any_order(rules, mode, outer):
    ours = ad.primitive(black_box, **rules)
    for scale in (lambda x: x[0] ** 2, lambda x: 2.0):
        got, plain = (lambda x, f=f, s=scale: f(x, s(x), "sine") for f in (ours, model))
        assert_close(ad.jacobian(got, mode=mode)(X), complex_step(plain, X))
        assert_close(ad.jacobian(ad.jacobian(got, mode=mode), mode=outer)(X), ad.hessian(plain)(X))


@pytest.mark.parametrize(
    "rules",
    [
        {"jvp": lambda p, t: (None, M @ boxed(t[0]))},
        {"vjp": lambda x: (None, lambda dy: (boxed(dy) @ M,))},
    ],
)
def test_rules_that_are_black_boxes_too(rules, mode):
    assert_close(ad.jacobian(ad.primitive(lambda x: M @ boxed(x), **rules), mode=mode)(X), M)


def test_partials(mode):
    angle = ad.primitive(
        math.atan2, partials=[lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)]
    )
    for f in (lambda g, x: g(x[0], x[1]), lambda g, x: np.sum(g(x[:, None], x**2))):
        assert_close(
            ad.hessian(lambda x, f=f: f(angle, x), mode=mode)(X),
            ad.hessian(lambda x, f=f: f(np.arctan2, x))(X),
        )
    assert angle(1, 2) == math.atan2(1, 2)


def test_the_rule_wins_over_the_function_in_kernels(batch):
    rounded = ad.primitive(np.rint, partials=[np.ones_like])
    value, slope = batch(ad.value_and_grad(lambda x: rounded(x) ** 2))([1.2, 2.7])
    assert (*value, *slope) == (1, 9, 2, 6)


def test_black_boxes_in_batch():
    struve = ad.primitive(
        lambda x: scipy.special.struve(0, x),
        partials=[lambda x: 2 / np.pi - scipy.special.struve(1, x)],
    )
    sine = ad.primitive(math.sin, partials=[np.cos])
    assert_close(ad.batch(ad.value_and_grad(sine), device="numpy")(X), [np.sin(X), np.cos(X)])
    with pytest.warns(ad.DualadWarning, match="point by point"):
        assert_close(
            ad.batch(ad.grad(struve), device="numpy")(X), 2 / np.pi - scipy.special.struve(1, X)
        )
    with pytest.raises(ad.LostDerivativeError, match="cannot enclose"):
        sine(ad.Interval(0, 1))


def test_a_primitive_cannot_change_its_arguments_and_pickles():
    def spoiling(x):
        x *= 2
        return x

    double = ad.primitive(spoiling, partials=[lambda x: 2])
    assert_close(ad.grad(lambda x: double(x) @ x)(X), 4 * X)
    assert (
        ad.grad(pickle.loads(pickle.dumps(ad.primitive(math.sin, partials=[math.cos]))))(0.0) == 1
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.primitive(np.sin), TypeError, "either"),
        (lambda: ad.primitive(np.sin, partials=[np.cos], jvp=model_jvp), TypeError, "either"),
        (lambda: ad.primitive(np.sin, partials=[1.0]), TypeError, "functions"),
        (
            lambda: ad.grad(ad.primitive(np.sin, partials=[np.cos] * 2))(1.0),
            TypeError,
            "2 partials",
        ),
        (lambda: ad.grad(ad.primitive(np.sum, partials=[np.cos]))(X), ValueError, "elementwise"),
        (
            lambda: ad.grad(ad.primitive(np.sin, partials=[None]))(1.0),
            ad.LostDerivativeError,
            "no partial",
        ),
        (
            lambda: ad.grad(ad.primitive(np.sin, jvp=lambda p, t: t[0]))(1.0),
            TypeError,
            r"\(y, dy\)",
        ),
        (
            lambda: ad.grad(ad.primitive(np.sum, vjp=lambda x: (0, lambda c: (c,))))(X),
            ValueError,
            "shape",
        ),
        (
            lambda: ad.hessian(ad.primitive(math.sin, partials=[math.cos]))(1.0),
            ad.LostDerivativeError,
            "converted",
        ),
        (
            lambda: ad.grad(lambda x: ad.primitive(lambda y: x * y, partials=[np.cos])(x))(1.0),
            ad.LostDerivativeError,
            "positional",
        ),
        (
            lambda: ad.grad(lambda x: ad.primitive(lambda y: x * y, partials=[np.cos])(1.0))(1.0),
            ad.LostDerivativeError,
            "positional",
        ),
        (lambda: ad.check_grad(np.sin, ad.Interval(1, 2)), TypeError, "real floating"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.sum(np.sin(x) * x[0]), X),
        (lambda p: p["a"] * np.exp(1j * p["b"][1]), {"a": 2, "b": (X, X)}),
        (np.log, 1e-9),
        (np.sin, 1e6),
        (np.exp, np.float32(30)),
        (lambda x: np.exp(-((1e4 * x) ** 2)), 1e-4),
        (lambda x: 1e9 + x**2, 1.0),
        (lambda x: np.sum((x - 1) ** 2), [1.0, 0.0]),
        (ad.adapt(lambda x: math.sqrt(1 - x)), 0.999),
        (lambda x: np.cumsum(x**2), np.linspace(-1, 1, 501)),
        (lambda k: ad.scipy.integrate.odeint(lambda y, t: -k * y, 1.0, [0, 1])[1], 0.8),
    ],
)
def test_check_grad_accepts_what_is_right(f, x):
    report = ad.check_grad(f, x)
    assert report.ok is True
    assert str(report).startswith("check_grad: ok")


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (ad.primitive(np.sin, partials=[lambda x: 1.0001 * np.cos(x)]), X),
        (
            ad.primitive(
                np.sum, jvp=lambda p, t: (0, np.sum(t[0])), vjp=lambda x: (0, lambda c: (c * x,))
            ),
            X,
        ),
        (lambda x: np.cbrt(x**3), 0.0),
        (lambda x: x[0] + 1e-5 * ad.stop_gradient(x[1]), [1.0, 2.0]),
        (lambda x: np.sum(x[1:] ** 2) + ad.stop_gradient(x[0]), np.linspace(1, 2, 500)),
        (lambda x: np.exp(-((1e4 * ad.stop_gradient(x)) ** 2)), 1e-4),
        (lambda x: np.sign(x), 0.0),
        (lambda x: x * np.nan, 1.0),
    ],
)
def test_check_grad_finds_what_is_wrong(f, x):
    report = ad.check_grad(f, x)
    assert report.ok is False
    assert "FAILED" in str(report)
