"""Enclosures hold what NumPy computes at the edges of domains: NaN's branch, and negative bases."""

import math
import pickle
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad import Interval, verified
from dualad._rules.elementwise import m
from interval_oracle import same

#: Each has a value on all of [-2, 4], though a part of it has none on the left.
THROUGH_NAN = [
    lambda x: np.where(np.sqrt(x) >= 0, x + 2, x - 5),
    lambda x: np.where(np.log(x) < 10, 1.0, -1.0),
    lambda x: np.where(np.arcsin(x / 2) <= 2, 0.0, 7.0),
    lambda x: np.where(0 * np.sqrt(x) == 0, 1.0, 2.0),
    lambda x: np.where(0 * np.sqrt(x) != 0, 1.0, 2.0),
    lambda x: np.where(np.logical_not(0 * x**1.5), 1.0, 2.0),
    lambda x: (np.exp(np.sqrt(x)) > 0) * 3.0,
    lambda x: np.where(np.max(np.sqrt(x + np.arange(3))) > -1, 1.0, 2.0),
    lambda x: np.where(np.ones(3) @ np.sqrt(x + np.arange(3)) > -1, 1.0, 2.0),
    lambda x: np.where(np.floor(np.where(x < 1, np.sqrt(x), 1.0)) < 5, 1.0, 2.0),
    lambda x: np.select([np.sqrt(x) < 5, x < 5], [1.0, 2.0]),
    lambda x: np.fmin(np.sqrt(x), 9.0),
    lambda x: np.nan_to_num(np.sqrt(x), nan=-50.0),
    lambda x: np.nansum(np.stack([np.sqrt(x) + 5, x])),
    lambda x: np.where(np.isclose(np.sqrt(x), 1, atol=9), x, -50.0),
    lambda x: np.where(np.clip(np.sqrt(x), 0, 1) < 2, x, -50.0),
    lambda x: np.where(np.sign(np.log(x)) > -2, x, -50.0),
]


def test_a_comparison_holds_the_branch_that_nan_takes(batch):
    box = Interval(-2, 4)
    in_batch = batch(lambda x: tuple(f(x) for f in THROUGH_NAN))(Interval([-2], [4]))
    for f, row in zip(THROUGH_NAN, in_batch, strict=True):
        with np.errstate(invalid="ignore"):
            values = [float(f(x)) for x in np.array([-2, -0.5, 0.5, 1.5])]
        for got in (f(box), row[0]):
            assert values in got
            assert not got.is_continuous


def test_the_slope_on_the_branch_that_nan_takes(mode):
    slope = ad.grad(lambda x: np.where(np.sqrt(x) >= 0, x, 3 * x), mode=mode)
    assert [1, 3] in slope(Interval(-1, 4))


def test_python_cannot_branch_on_a_partly_undefined_value():
    root = np.sqrt(Interval(-1, 4))
    for test in (root >= 0, root < 3, 0 * root):
        with pytest.raises(ad.UndecidedError):
            bool(test)
    assert not root > 3
    assert root != 3


def test_a_branch_at_a_pole_proves_nothing():
    def f(x):
        return np.where(np.log(x) < 0, 1.0, -7.0)

    assert not f(Interval(0)).is_continuous
    assert 1 in f(Interval(0, 0.5))


def test_a_test_for_infinity_holds_the_branch_at_a_pole(batch):
    def f(x):
        return np.where(np.isinf(1 / x), -50.0, x), np.where(np.isinf(np.sqrt(x)), -50.0, x)

    box = Interval([-2], [4])
    for at_pole, without_pole in (f(box), batch(f)(box)):
        assert [-50, -2, 4] in at_pole
        assert -50 not in without_pole


def test_a_proved_minimum_with_a_computed_exponent():
    found = verified.minimize(COMPUTED_EXPONENTS[0], Interval(-2, 1), device="numpy")
    assert found.success
    assert -8 in found.fun


@pytest.mark.parametrize("tenth", ["0.1", "1/10", Fraction(1, 10), Decimal("0.1")])
def test_a_box_with_decimal_ends_is_the_exact_box(tenth):
    found = verified.minimize(lambda x: x[0], [(tenth, "1")], device="numpy")
    assert Fraction(1, 10) in found.fun
    assert Fraction(found.x[0]) >= Fraction(1, 10)


#: These jump on [-2, 4], but have a value throughout.
JUMPING = [
    np.floor,
    lambda x: x % 3,
    lambda x: np.sign(x) * np.exp(x),
    lambda x: np.where(x > 0, x, 1.0),
    lambda x: np.where(np.sqrt(x) > 1, 1.0, 2.0),
    lambda x: np.arctan2(x, -1.0),
    lambda x: np.max(np.rint(x * np.arange(3))),
    ad.grad(np.abs),
]


def test_a_jump_leaves_comparisons_decided(batch):
    def decided(f, x):
        return np.where((f(x) < 100) & ~np.isnan(f(x)), 1.0, 2.0)

    in_batch = batch(lambda x: tuple(decided(f, x) for f in JUMPING))(Interval([-2], [4]))
    for f, row in zip(JUMPING, in_batch, strict=True):
        y = f(Interval(-2, 4))
        assert y < 100
        assert pickle.loads(pickle.dumps(y)) < 100
        assert not y.is_continuous
        assert same(row, 1, 1)


COMPUTED_EXPONENTS = [
    lambda x: x ** np.where(x > 0, 2, 3),
    lambda x: x ** np.floor(x + 3),
    lambda x: x ** (1 + (x < 0)),
    lambda x: (-1.0) ** np.rint(x),
    lambda x: np.power(x - 2, np.sign(x)),
    lambda x: x ** (0 * x + 3),
    lambda x: x ** np.ones_like(x),
    lambda x: x ** np.maximum(x, 2),
]


@pytest.mark.parametrize("f", COMPUTED_EXPONENTS)
def test_a_computed_exponent_allows_a_negative_base(f, mode):
    g = ad.value_and_grad(f, mode=mode)
    for box, points in [(Interval(-2, 1), [-2, -0.75, 1]), (Interval(-1.75, -1.625), [-1.75])]:
        value, slope = g(box)
        for x in np.array(points, float):
            assert f(x) in f(box)
            assert f(x) in value
        assert (f(points[0] + 1e-7) - f(points[0] + 0.0)) / 1e-7 in slope + Interval(-1e-5, 1e-5)


def test_an_exponent_that_the_user_passes_means_pow(mode):
    box = Interval([-2, 2])
    for exponent in (box[1], box[::-1][0], np.stack([box, box]).T[1, 0], copy_of(box)[1]):
        assert (box[0] ** exponent).is_empty
    assert ad.value_and_grad(lambda x: x[0] ** x[1], mode=mode)(box)[0].is_empty
    assert same(box[0] ** (box[1] + 1), -8, -8)
    assert same(box[0] ** copy_of(box + 1)[1], -8, -8)
    assert 4 in ad.jvp(lambda k: box[0] ** k, (2.0,), (1.0,))[0]


def copy_of(x):
    return pickle.loads(pickle.dumps(x))


def test_powers_against_all_whole_and_some_real_exponents(batch):
    ends = [-3.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0]
    pairs = np.array([(lo, hi) for lo in ends for hi in ends if lo <= hi])
    x, y = np.repeat(pairs, len(pairs), 0), np.tile(pairs, (len(pairs), 1))
    got = batch(m.any_power)(Interval(*x.T), Interval(*y.T))
    samples = np.array(ends)
    bases = np.where((x[:, :1] <= samples) & (samples <= x[:, 1:]), samples, np.nan)[:, :, None]
    powers = np.where((y[:, :1] <= samples) & (samples <= y[:, 1:]), samples, np.nan)[:, None, :]
    with np.errstate(all="ignore"):
        values = np.where(np.isnan(bases + powers), np.nan, bases**powers).reshape(len(x), -1)
    defined = np.isfinite(values)
    lo = np.min(values, 1, where=defined, initial=np.inf)
    hi = np.max(values, 1, where=defined, initial=-np.inf)
    assert np.all((got.lo <= lo) & (hi <= got.hi))
    np.testing.assert_array_equal(got.is_empty, ~defined.any(1))
    bounded = ~np.isinf(values).any(1)
    np.testing.assert_allclose(
        [got.lo[bounded], got.hi[bounded]], [lo[bounded], hi[bounded]], 1e-13
    )
    assert not np.any(got.is_continuous & ~bounded)


def test_huge_and_unbounded_exponents(batch):
    exponents = Interval([2.0**60, 1, -math.inf], [2.0**60 + 1024, math.inf, -(2.0**53)])
    got = batch(m.any_power)(Interval([-1, -1, -1]), exponents)
    assert same(got, -1, 1)


def test_entropy_terms_are_tight_at_zero(batch):
    def terms(x):
        special = scipy.special
        return np.stack([-special.entr(x), special.xlogy(x, x), special.rel_entr(x, 1.0)])

    got = batch(terms)(Interval([0, 0, 0, 0.5], [0, 0.1, 2, math.inf]))
    least = [0, 0.1 * math.log(0.1), -1 / math.e, 0.5 * math.log(0.5)]
    np.testing.assert_allclose(got.lo.T, [least] * 3, 1e-14)
    np.testing.assert_allclose(got.hi.T, [[0, 0, 2 * math.log(2), math.inf]] * 3, 1e-14)
    assert np.all(got.is_continuous)


def test_one_interval_may_stand_for_two_variables():
    side = Interval(0, 1)
    assert scipy.special.xlogy(1.0, 1e-300) in scipy.special.xlogy(side, side)
    traced = ad.batch(lambda x: scipy.special.xlogy(x + side, x + side), device="numpy")
    assert scipy.special.xlogy(1.0, 1e-300) in traced(Interval([0.0]))


def test_the_least_entropy_term_is_proved():
    found = verified.minimize(lambda x: scipy.special.xlogy(x[0], x[0]), [(0, 1)], timeout=20)
    assert found.success
    assert abs(found.fun.mid + 1 / math.e) < 1e-9


sizes = st.one_of(st.sampled_from([0.0, 5e-324, 1.0, 1e308]), st.floats(0, 10))
ranges = st.lists(sizes, min_size=3, max_size=3).map(sorted)


@settings(max_examples=40)
@given(ranges, ranges)
def test_relative_entropy_against_mpmath(xs, ys):
    got = scipy.special.rel_entr(Interval(xs[0], xs[2]), Interval(ys[0], ys[2]))
    with mpmath.workdps(40):
        for x, y in ((mpmath.mpf(x), y) for x in xs for y in ys if y or not x):
            assert (x * mpmath.log(x / y) if x else 0) in got


@pytest.mark.exhaustive
def test_relative_entropy_in_batch_is_as_eagerly(batch):
    ends = [-1.0, 0.0, 1e-300, 0.3, 2.0, 50.0]
    pairs = np.array([(lo, hi) for lo in ends for hi in [*ends, math.inf] if lo <= hi])
    x, y = (
        Interval(*np.repeat(pairs, len(pairs), 0).T),
        Interval(*np.tile(pairs, (len(pairs), 1)).T),
    )
    got, expected = batch(m.x_log_ratio)(x, y), m.x_log_ratio(x, y)
    np.testing.assert_allclose([got.lo, got.hi], [expected.lo, expected.hi], 1e-14, 1e-13)
