"""A proof near a guess, and roots that depend on interval parameters."""

import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualad import Interval, verified
from formulas import expressions, function_of


def test_a_scalar_root_is_tight():
    found = verified.root(lambda x: np.cos(x) - x, 1)
    with mpmath.workdps(40):
        assert mpmath.findroot(lambda x: mpmath.cos(x) - x, 1) in found.box
    assert (found.success, found.box.shape) == (True, ())
    assert found.box.width < 1e-14
    assert "exactly one root" in repr(found)


def test_hundreds_of_unknowns():
    n = 200
    exact = np.arange(n) % 7 / 8  # so that the right side has no rounding

    def left(x):
        return 4 * x + x**3 - np.concatenate([[0], x[:-1]]) - np.concatenate([x[1:], [0]])

    guess = np.zeros(n)
    found = verified.root(lambda x: left(x) - left(exact), guess)
    assert found.success
    assert exact in found.box
    assert found.box.width.max() < 1e-13
    assert not guess.any()


@pytest.mark.parametrize(
    ("f", "guess", "root"),
    [
        (lambda x: x, [0.0, 0.0], [0, 0]),
        (np.arctan, 10, 0),  # whole Newton steps diverge
        (lambda x: np.sqrt(x) - 0.125, 9, 1 / 64),  # or leave the domain
        (lambda x: [2.0**80 * (x[0] ** 2 - 4), 2.0**-80 * (x[1] ** 3 - x[0] / 2)], [3, 3], [2, 1]),
        (lambda x: [x[0] - 2.0**60, x[1] * x[0] - 1], [1e18, 0], [2.0**60, 2.0**-60]),
        (lambda x: x**2 - 4 if x > 0 else x, 5, 2),
        (lambda x: x @ x - np.array([[4, 5], [0, 9]]), [[1, 0], [0, 2]], [[2, 1], [0, 3]]),
        (lambda x: np.where(x > 0, 2 * x, x) - 1, -3, 0.5),
    ],
)
def test_roots_from_awkward_guesses(f, guess, root):
    found = verified.root(f, guess)
    assert found.success, found.message
    assert found.box.shape == np.shape(root)
    assert np.array(root, float) in found.box


@pytest.mark.parametrize(
    ("f", "guess", "message"),
    [
        (lambda x: x**2 + 1, 3, "did not converge"),
        (lambda x: x**2 + 1e-40, 1, "no root is proved"),
        (lambda x: x**2, 0, "singular"),
        (lambda x: [x[0] + x[1], 2 * x[0] + 2 * x[1]], [1, 2], "singular"),
        (np.log, -1, "not defined"),
        (np.exp, 0, "did not converge"),
        (lambda x: x + np.where(x > 0, 1e-30, -1e-30), 1, "no root is proved"),
        (lambda x: x + 0 * np.sqrt(x - 1e-300), 1, "no root is proved"),
        (lambda x: x**2 - Interval(-0.1, 1), 1, "too wide"),
    ],
)
def test_a_bad_guess_gets_a_true_result(f, guess, message):
    found = verified.root(f, guess)
    assert not found.success
    assert message in found.message
    assert np.all(found.box.equals(Interval.entire()))


@settings(max_examples=30)
@given(expressions, expressions, st.tuples(*[st.integers(-16, 16)] * 2))
def test_a_proved_box_near_a_planted_root_holds_it(first, second, sixteenths):
    root, a, b = np.array(sixteenths) / 16, function_of(first), function_of(second)

    def f(x):
        u, v = x - root
        return np.stack([u * a(x) + v, u - v * b(x)])

    found = verified.root(f, root + 1e-7)
    if found.success and np.all(abs(found.x - root) < 1e-12):
        assert root in found.box


def _crossing(radius, slope):
    return lambda x: [x @ x - radius**2, x[1] - slope * x[0]]


@pytest.mark.parametrize("spread", [1e-12, 1e-6, 1e-3, 3e-2])
def test_interval_parameters(spread):
    radius, slope = Interval(1, 1 + spread), Interval(2 - spread, 2)
    one = verified.root(_crossing(radius, slope), [1, 1])
    both = verified.roots(_crossing(radius, slope), [(-2, 2)] * 2, device="numpy")
    assert one.success
    assert (both.success, len(both.unique)) == (True, 2)
    assert both.nfev < 5000
    for r, s in itertools.product([radius.lo, radius.hi], [slope.lo, slope.hi]):
        with mpmath.workdps(40):
            x = mpmath.mpf(r) / mpmath.sqrt(1 + mpmath.mpf(s) ** 2)
            assert all([x, s * x] in box for box in (one.box, both.unique[1], -both.unique[0]))
    assert max(one.box.width.max(), both.unique.width.max()) < 3 * spread


def test_two_parameters_with_one_range_are_not_one():
    p, q = Interval(1, 2), Interval(1, 2)
    found = verified.roots(lambda x: [p * x[0] - 1, q * x[0] - 2 + x[1]], [(0, 2), (-3, 3)])
    boxes = np.concatenate([found.unique, found.unknown])
    for root in [1, 0], [0.5, 1.5]:
        assert np.all(boxes.contains(root), axis=1).any()


@pytest.mark.parametrize(
    ("f", "roots"),
    [
        (lambda x: x**2 - Interval(-0.25, 0.25), [-0.5, 0, 0.5]),
        (lambda x: Interval(-1, 1) * x, [-1, 0, 0.3]),
    ],
)
def test_parameters_that_change_the_number_of_roots_end_undecided(f, roots):
    found = verified.roots(f, [(-1, 1)], device="numpy")
    assert (found.success, len(found.unique)) == (False, 0)
    assert found.nfev < 10_000
    assert all(found.unknown.contains(root).any() for root in roots)


@pytest.mark.parametrize(
    ("f", "guess", "error", "message"),
    [
        (np.sum, [1, 2], ValueError, "square system"),
        (np.sin, [], ValueError, "at least one"),
        (np.sin, [np.nan], ValueError, "finite"),
        (np.sin, 1j, TypeError, "real number"),
        (np.sin, "1", TypeError, "real number"),
        (np.sin, np.ones(10**6), ValueError, "1,000,000|1000000"),
        (3, 1, TypeError, "takes a function"),
    ],
)
def test_bad_input_to_root(f, guess, error, message):
    with pytest.raises(error, match=message):
        verified.root(f, guess)
