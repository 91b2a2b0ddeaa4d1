"""An `except` gives its value to the points that raise, in each engine. Python is the oracle."""

import contextlib
import math
import warnings

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError as Singular

import dualad as ad
from dualad import Interval, verified

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, BOX = np.array([-2, -1, 0, 0.5, 1, 2, 3]), Interval(-2, 3)


def matrix(x):
    """It is singular at -1 and 1, and positive definite above 1."""
    return x * np.eye(2) + np.eye(2)[::-1]


def factor(x):
    return np.linalg.cholesky(matrix(x))[0, 0]


def handled(attempt, error, **modes):
    def f(x):
        try:
            with np.errstate(**modes):
                return attempt(x)
        except error:
            return x - 50

    return f


def only_tested(x):
    with contextlib.suppress(np.linalg.LinAlgError):
        factor(x)
        return x
    return x - 50


def warned(x):
    with warnings.catch_warnings(action="error"):
        try:
            return np.sqrt(x)
        except RuntimeWarning:
            return x - 50


CASES = {
    "cholesky": handled(factor, Singular),
    "a result that is dropped": only_tested,
    "inv": handled(lambda x: np.linalg.inv(matrix(x))[0, 0] ** 2, (KeyError, Singular)),
    "a loop": handled(lambda x: ad.fori_loop(0, 2, lambda i, s: s + factor(x), 0.0), Singular),
    "cho_factor": ad.adapt(
        handled(lambda x: scipy.linalg.cho_factor(matrix(x))[0][0, 0], Singular)
    ),
    "check_finite": ad.adapt(handled(lambda x: scipy.linalg.det(matrix(np.sqrt(x))), ValueError)),
    "math.sqrt": ad.adapt(handled(lambda x: math.sqrt(x), ValueError)),
    "math.acos": ad.adapt(handled(lambda x: math.acos(x), ValueError)),
    "math.exp": ad.adapt(handled(lambda x: math.exp(400 * x), OverflowError)),
    "invalid": handled(np.sqrt, FloatingPointError, invalid="raise"),
    "discarded": handled(
        lambda x: np.where(x > 0, np.sqrt(x), 0) + 0, ArithmeticError, all="raise"
    ),
    "divide": handled(lambda x: 1 / x**2, FloatingPointError, divide="raise"),
    "over": handled(lambda x: np.exp(400 * x), FloatingPointError, over="raise"),
    "under": handled(lambda x: np.exp(-400 * x), FloatingPointError, under="raise"),
    "a warning": warned,
}
EACH = pytest.mark.parametrize("f", CASES.values(), ids=CASES)


def least(f):
    found = min(map(f, X))
    assert found < -40, "some point must take the handler"
    return found


@EACH
def test_the_rows_that_raise_take_the_handler(f):
    wanted, fast = list(map(f, X)), ad.jit(f)
    np.testing.assert_allclose(ad.batch(f, device="numpy")(X), wanted)
    np.testing.assert_allclose(list(map(fast, X)), wanted)
    slopes = ad.batch(ad.grad(f), device="numpy")(X)
    np.testing.assert_allclose(slopes, list(map(ad.grad(f), X)))
    assert slopes[np.argmin(wanted)] == 1


def test_in_a_kernel(kernel_batch):
    chosen = [CASES[name] for name in ("cholesky", "math.sqrt", "over", "a warning")]
    g = kernel_batch(lambda x: tuple(f(x) for f in chosen))
    points = np.append(X, 1.5)  # where none of them raises
    np.testing.assert_allclose(g(points), [list(map(f, points)) for f in chosen])
    assert least(warned) in kernel_batch(warned)(Interval([-2], [3]))


@EACH
def test_a_batch_of_boxes_holds_the_handlers_values(f):
    y = ad.batch(f, device="numpy")(Interval(X[:-1], X[1:]))
    values = np.minimum(list(map(f, X)), 1e308)
    assert y.contains(values[:-1]).all()
    assert y.contains(values[1:]).all()


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"under"}))  # which stays undecided
def test_a_proof_holds_the_handlers_values(name):
    f = CASES[name]
    found = verified.minimize(f, BOX, tol=100, device="numpy", max_boxes=8)
    assert found.fun.lo <= least(f)


@EACH
def test_a_plain_call_over_a_box_is_refused(f):
    for g in (f, ad.grad(f)):
        with pytest.raises(ad.UndecidedError):
            g(BOX)


@pytest.mark.parametrize("name", ["cholesky", "inv", "math.sqrt", "invalid", "a warning"])
def test_a_box_in_which_nothing_raises_is_not_refused(name):
    f = CASES[name]
    value, slope = ad.value_and_grad(f)(Interval(2, 2.25))
    assert f(2.125) in value
    assert ad.grad(f)(2.125) in slope
    assert value.lo > 0


def test_without_a_handler_the_points_that_raise_are_dropped():
    with np.errstate(all="raise"):
        assert np.sqrt(Interval(-1, 4)).equals(Interval(0, 2))
    assert handled(factor, KeyError)(BOX).lo == 0


def test_a_broad_handler_counts_inside_a_transform():
    with pytest.raises(ad.UndecidedError):
        ad.grad(handled(factor, Exception))(BOX)


def test_a_handler_around_a_batch_or_a_proof_is_not_the_functions():
    def attempt(x):
        ad.batch(factor, device="numpy")(Interval([-2], [3]))
        return verified.minimize(factor, x, device="numpy", max_boxes=8).fun

    assert 0 in handled(attempt, Singular)(BOX)


@pytest.mark.parametrize(
    "setting",
    [lambda: np.errstate(invalid="raise"), lambda: warnings.catch_warnings(action="error")],
)
def test_a_setting_from_outside_the_function_counts(setting):
    f = handled(np.sqrt, (FloatingPointError, RuntimeWarning))
    with setting():
        assert list(ad.batch(f, device="numpy")(np.array([-1.0, 4]))) == [-51, 2]
        assert -52 in verified.minimize(f, BOX, device="numpy").fun


@pytest.mark.parametrize(
    "f",
    [
        handled(np.log, FloatingPointError, divide="raise"),
        handled(np.log, FloatingPointError, over="raise"),
        lambda x: handled(lambda _, y=np.log(x): y + 1, FloatingPointError, invalid="raise")(x),  # noqa: B008
    ],
)
def test_a_nan_that_raises_nothing_does_not_prove_the_handlers_value(f):
    assert np.isnan(f(-2.0))
    y = ad.batch(f, device="numpy")(Interval([-2], [-1]))
    assert not y.is_continuous.any()
