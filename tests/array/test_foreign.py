"""Another library's array gets its turn, as NEP 13 and NEP 18 ask."""

import numpy as np
import pytest

import dualad as ad

OURS = [ad.Dual(1.0, 1.0), ad.Dual(np.ones(2), np.ones(2)), ad.Interval(1, 2)]


class Foreign:
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return ufunc.__name__

    def __array_function__(self, function, types, args, kwargs):
        return function.__name__

    def __rmul__(self, other):
        return "reflected"


class Elsewhere(Foreign):
    def __array__(self, dtype=None, copy=None):
        raise TypeError("it is not on the host")


class Readable(Foreign):
    def __array__(self, dtype=None, copy=None):
        return np.array(2.0)


@pytest.mark.parametrize("other", [Foreign(), Elsewhere()])
@pytest.mark.parametrize("x", OURS)
def test_it_is_asked(x, other):
    assert x * other == "reflected"
    assert np.hypot(x, other) == "hypot"
    assert np.stack([x, other]) == "stack"
    assert np.where(True, x, other) == "where"


def test_one_that_converts_is_a_constant():
    assert ad.grad(lambda x: x * Readable() + np.multiply(x, Readable()))(1.0) == 4


def test_any_other_object_gets_our_error():
    with pytest.raises(TypeError, match="expected a number"):
        OURS[0] * object()
