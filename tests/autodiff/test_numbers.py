"""`Dual` and `Adjoint`, used by hand."""

import copy
import gc
import math
import operator
import pickle
import weakref

import numpy as np
import pytest

import dualad as ad
from dualad import Adjoint, Dual
from oracles import assert_close, differences

BINARY = "add sub mul truediv floordiv mod pow".split()


@pytest.mark.parametrize("other", [3, 1.7, np.float64(1.7), np.int64(3), np.array([1.7, 0.9])])
@pytest.mark.parametrize("name", BINARY)
def test_operators_with_constants_on_either_side(name, other):
    op = getattr(operator, name)
    for f in (lambda x: op(x, other), lambda x: op(other, x)):
        slope = differences(f, 2.3)
        y = f(Dual(2.3, 2.0))
        assert isinstance(y, Dual)
        assert_close(y.value, f(2.3))
        assert_close(y.tangent, 2 * slope, 1e-9)
        x = Adjoint(2.3)
        np.sum(f(x)).backward()
        assert_close(x.grad, np.sum(slope), 1e-9)


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_read_values_only(name):
    op = getattr(operator, name)
    for a in (1.0, 2.0, 3.0, math.nan):
        assert op(Dual(a, 5.0), Dual(2.0, -5.0)) == op(a, 2.0) == op(Adjoint(a), 2)
        assert op(2.0, Dual(a, 1.0)) == op(2.0, a)
    np.testing.assert_array_equal(op(Dual([1.0, 2.0], 1.0), 2), op(np.array([1.0, 2.0]), 2))


def test_python_control_flow(mode):
    def newton_sqrt(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    def power(x, n):
        return 1 if n == 0 else x * power(x, n - 1)

    assert_close(ad.grad(newton_sqrt, mode=mode)(2.0), 0.5 / math.sqrt(2))
    assert ad.grad(power, mode=mode)(2.0, 5) == 80
    assert ad.grad(lambda x: x * x if x else 3 * x, mode=mode)(0.0) == 3
    assert ad.grad(lambda x: max(x, 1.0) * math.floor(x) * round(x), mode=mode)(2.7) == 6


def test_arrays_are_instances_too():
    assert isinstance(Dual([1, 2], [1, 0]), Dual)
    assert isinstance(Adjoint(np.ones(2))[:1] * 2, Adjoint)
    assert not isinstance(Dual([1, 2], [1, 0]), Adjoint)


def test_nesting_by_hand():
    y = np.sin(Dual(Dual(2.0, 1.0), Dual(1.0, 0.0)))
    assert_close(
        [y.value.value, y.tangent.value, y.tangent.tangent], [np.sin(2), np.cos(2), -np.sin(2)]
    )
    x = Adjoint(Dual(2.0, 1.0))
    (x**3).backward()
    assert (x.grad.value, x.grad.tangent) == (12, 12)
    x = Adjoint(2.0)
    (Dual(x, 1.0) ** 3).tangent.backward()
    assert x.grad == 12


def test_numbers_made_inside_a_transform(mode):
    assert ad.grad(lambda x: (Dual(2.0, 1.0) * x * Dual(x, 1.0)).tangent, mode=mode)(3.0) == 8
    outside = Dual(2.0, 1.0)
    assert ad.grad(lambda x: outside * x * x, mode=mode)(3.0).tangent == 6
    with pytest.raises(ad.LostDerivativeError, match="running transform"):
        ad.grad(lambda x: (outside * x).value, mode=mode)(3.0)
    with pytest.raises(ad.LostDerivativeError, match="running transform"):
        ad.grad(lambda x: (outside * x).tangent, mode="forward")(3.0)


def test_complex_values():
    y = np.exp(Dual(1 + 2j, 1.0) ** 2)
    assert_close(y.tangent, 2 * (1 + 2j) * np.exp((1 + 2j) ** 2))


def test_gradients_accumulate_until_zeroed():
    x, unused = Adjoint([1.0, 2.0]), Adjoint(5.0)
    loss = np.sum(x * x)
    loss.backward()
    loss.backward()
    (3 * x[0]).backward()
    assert_close(x.grad, [7.0, 8.0])
    assert unused.grad == 0
    x.zero_grad()
    assert_close(x.grad, [0.0, 0.0])


def test_misuse_of_adjoint():
    x = Adjoint([1.0, 2.0])
    with pytest.raises(ValueError, match="scalar"):
        (2 * x).backward()
    with pytest.raises(ad.LostDerivativeError, match="Only an input"):
        _ = (2 * x).grad
    with pytest.raises(ad.LostDerivativeError, match="Pickling"):
        pickle.dumps(x)


def test_a_recording_is_freed_with_its_results():
    x = Adjoint(np.ones(3))
    y = np.exp(x)
    saved = weakref.ref(y.value.base)
    loss = np.sum(y)
    gc.disable()
    try:
        del y
        assert saved() is not None
        del loss
        assert saved() is None
    finally:
        gc.enable()


def test_a_deep_copy_has_its_own_gradient():
    model = {"w": Adjoint([1.0, 2.0])}
    twin = copy.deepcopy(model)
    np.sum(twin["w"] ** 2).backward()
    assert_close(twin["w"].grad, [2.0, 4.0])
    assert_close(model["w"].grad, [0.0, 0.0])


def test_numbers_are_apart_from_the_users_arrays():
    value = np.array([1.0, 2.0])
    x = Dual(value, value)
    x[0] = 7.0
    assert value[0] == 1
    value[1] = 9.0
    assert (x.value[1], x.tangent[1]) == (2, 2)
    with pytest.raises(ValueError, match="read-only"):
        x.value[0] = 0.0


def test_pickles():
    nested = pickle.loads(pickle.dumps(Dual(Dual([1.0, 2.0], 3.0), 4.0)))
    assert_close(nested.value.tangent, [3.0, 3.0])
    stored = pickle.loads(b"cdualad\nDual\n(F2.0\nF1.0\ntR.")  # the format that must keep loading
    assert (stored * Dual(3.0, 0.5)).tangent == 4
    assert pickle.dumps(stored, 0).startswith(b"cdualad\nDual\n")


def test_printing():
    assert repr(Dual(1, 2)) == "Dual(1.0, 2.0)"
    assert f"{Adjoint(1.2345):.2f} {Adjoint(2.0)}" == "1.23 Adjoint(2.0)"


def test_bad_parts():
    with pytest.raises(ValueError, match="does not fit"):
        Dual([1.0, 2.0], [1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match="text"):
        Adjoint("1.0")


@pytest.mark.parametrize("value", [1.0, np.ones(2)], ids=["scalar", "array"])
@pytest.mark.parametrize("name", ["value", "grad", "tangent", "lo", "data"])
def test_assigning_to_an_attribute_is_refused(value, name):
    for number in (ad.Adjoint(value), ad.Dual(value, 1), ad.Interval(value)):
        with pytest.raises(AttributeError):
            setattr(number, name, value)
