"""A handler that catches one of our errors cannot change a result, yet libraries may probe."""

import contextlib
import gc
import math
import pickle
import sys

import numpy as np
import pytest

import dualad as ad
from dualad._array.boundary import call_traced

X = np.array([0.5, 2.0])


def into_plain_array(x):
    out = np.zeros(2)
    out[0] = x[0]
    return out[0]


def row_into_plain_array(x):
    out = np.zeros(2)
    out[0] = x[:1].reshape(())  # NumPy replaces our error with its own
    return out[0]


def added_to_plain_array(x):
    out = np.zeros(2)
    out += x
    return out[0]


def through_a_callback(x):
    return min([x[0]], key=math.exp)


def with_another_error(x):
    try:
        return float(x[0])
    except TypeError as error:
        raise ValueError("not a number") from error


LOSSES = [
    lambda x: math.log(math.exp(x[0])),
    lambda x: np.array([x[0], x[1]], float)[0],
    lambda x: np.asarray(x, float)[0],
    lambda x: np.sort_complex(x)[0].real,
    lambda x: ad.grad(lambda y: y * float(x[0]))(1.0),
    into_plain_array,
    row_into_plain_array,
    added_to_plain_array,
    through_a_callback,
    with_another_error,
]


def penalised(inner):
    def f(x):
        try:
            return inner(x)
        except Exception:
            return 1e10

    return f


def suppressed(inner):
    def f(x):
        with contextlib.suppress(TypeError, ValueError):
            return inner(x)
        return 0.0

    return f


def logged(inner):
    errors = []

    def f(x):
        try:
            return inner(x)
        except BaseException as error:
            errors.append(error)
        return x[1]

    return f


def retried(inner):
    def f(x):
        for attempt in (inner, inner, np.sum):
            try:
                return attempt(x)
            except Exception as error:
                cycle = [error]
                cycle.append(cycle)
                del cycle
            gc.collect(0)

    return f


def grouped(inner):
    def f(x):
        try:
            y = inner(x)
        except* (TypeError, ValueError):
            y = 0.0
        return y

    return f


def in_a_generator(inner):
    def terms(x):
        try:
            yield inner(x)
        except Exception:
            yield 0.0

    return lambda x: sum(terms(x))


def by_a_context_manager(inner):
    def f(x):
        with contextlib.ExitStack() as stack:
            stack.push(lambda *error: True)
            return inner(x)
        return 0.0

    return f


@pytest.mark.parametrize("handler", [grouped, in_a_generator, by_a_context_manager])
@pytest.mark.parametrize("inner", [LOSSES[0], into_plain_array, lambda x: len(range(int(x[0])))])
def test_other_ways_to_swallow_an_error(handler, inner):
    with pytest.raises(ad.LostDerivativeError, match="caught this error"):
        ad.grad(handler(inner))(X)


@pytest.mark.parametrize("handler", [penalised, suppressed, logged, retried])
@pytest.mark.parametrize("inner", LOSSES)
def test_a_swallowed_error_is_raised_on_return(handler, inner, mode):
    with pytest.raises(ad.LostDerivativeError, match="caught this error") as caught:
        ad.grad(handler(inner), mode=mode)(X)
    assert __file__ in str(caught.value)


def likelihood(x):
    from scipy.linalg import cho_factor

    try:
        return cho_factor(np.eye(2) * x)[0][0, 0]
    except (np.linalg.LinAlgError, ValueError, TypeError):
        return 1e10 + x[0]


def in_a_helper(x):
    def inverse(matrix):
        try:
            return np.linalg.inv(matrix)
        except:  # noqa: E722
            return np.eye(2)

    return inverse(np.array([[x[0], 0], [0, x[1]]]))[0, 0]


@pytest.mark.skipif(sys.gettrace() is not None, reason="a debugger or coverage has the hook")
@pytest.mark.parametrize("handler", [penalised, suppressed])
@pytest.mark.parametrize(
    "inner",
    [
        lambda x: np.linalg.det(np.array([[x[0], 1], [1, x[1]]])),
        lambda x: np.linalg.solve([[x[0], 1], [1, x[1]]], [1, 1])[0],
        lambda x: np.isnan(np.asarray(x))[0] + x[0],
        lambda x: np.exp(np.array([x[0], 1.0]))[0],
        likelihood,
        in_a_helper,
    ],
)
def test_an_error_about_an_object_array_is_raised_too(handler, inner, mode):
    pytest.importorskip("scipy")
    with pytest.raises(ad.LostDerivativeError, match="caught this error"):
        ad.grad(handler(inner), mode=mode)(X)
    assert sys.gettrace() is None


def test_a_narrow_handler_does_not_slow_a_function():
    hooks = [sys.gettrace()]

    def f(x):
        try:
            return np.array([x[0], x[1]]).prod()
        except (np.linalg.LinAlgError, ZeroDivisionError) as error:
            raise ValueError from error
        finally:
            hooks.append(sys.gettrace())

    assert list(ad.grad(f)(X)) == [2, 0.5]
    assert hooks[0] is hooks[1]


def test_object_arrays_work_inside_a_handler():
    hook = sys.gettrace()
    assert list(ad.grad(penalised(lambda x: np.array([x[0], x[1]]).prod()))(X)) == [2, 0.5]
    assert sys.gettrace() is hook


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: ad.hessian(f)(X),
        lambda f: ad.jvp(f, (X,), (X,)),
        lambda f: ad.vjp(f, X),
        lambda f: ad.derivative(lambda t: f(t * X), 5)(1.0),
        lambda f: ad.grad(ad.checkpoint(f))(X),
        lambda f: ad.grad(lambda x: ad.fori_loop(0, 2, lambda i, s: s + f(x), 0.0))(X),
        lambda f: ad.grad(f)(ad.Interval(X, X + 1)),
    ],
)
def test_each_transform_learns_of_it(transform):
    with pytest.raises(ad.LostDerivativeError, match="caught this error"):
        transform(penalised(LOSSES[0]))


def test_the_error_is_named_when_the_fallback_fails():
    def f(x):
        y = None
        with contextlib.suppress(TypeError):
            y = math.exp(x)
        return y * x

    with pytest.raises(ad.LostDerivativeError, match="converted to a plain number"):
        ad.grad(f)(1.0)


def test_an_error_of_the_users_own_is_kept():
    with pytest.raises(ValueError, match="not a number"):
        ad.grad(with_another_error)(X)


def test_handlers_that_plain_numbers_reach_too_are_left_alone():
    def f(x):
        try:
            return np.linalg.cholesky(-x * np.eye(2))[0, 0]
        except Exception:
            return x**2

    assert ad.grad(f)(3.0) == 6
    assert ad.grad(ad.adapt(penalised(LOSSES[0])))(X) == pytest.approx([1, 0])


def test_plain_numbers_may_try_a_transform_and_fall_back():
    assert call_traced(penalised(lambda x: ad.grad(math.exp)(x)), 1.0) == 1e10


def test_an_undecided_comparison_may_be_caught_by_name():
    def blanket(x):
        return penalised(lambda x: x if x > 0 else -x)(x)

    def deliberate(x):
        try:
            return x if x > 0 else -x
        except ad.UndecidedError:
            return abs(x)

    box = ad.Interval(-1.0, 1.0)
    assert ad.grad(deliberate)(box).equals(box)
    with pytest.raises(ad.UndecidedError, match="caught this error"):
        ad.grad(blanket)(box)


@pytest.mark.parametrize(
    "probing",
    [
        lambda pd, x: pd.Series([x[0], x[1]]).sum(),
        lambda pd, x: pd.DataFrame({"a": [x[0], x[1]]}).infer_objects()["a"].sum(),
        lambda pd, x: pd.Series([0, 1]).agg(lambda i: x[0] + x[1] + 0 * len(i)),
        lambda pd, x: np.sum(x) + np.histogram(np.zeros_like(x))[0][0],
        lambda pd, x: np.sum(ad.primitive(math.fabs, partials=[np.sign])(x)),
    ],
)
def test_a_library_may_probe_and_carry_on(probing, mode):
    pd = pytest.importorskip("pandas")
    assert list(ad.grad(penalised(lambda x: probing(pd, x)), mode=mode)(X)) == [1, 1]


def test_a_noted_error_pickles():
    with pytest.raises(ad.LostDerivativeError) as caught:
        ad.grad(math.exp)(1.0)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
