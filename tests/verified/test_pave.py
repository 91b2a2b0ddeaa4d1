"""A paving loses no solution, and claims none that is not one."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualad import Interval, verified
from formulas import covers, expressions, function_of, sampled

SQUARE = [(-2, 2)] * 2


def pave(*args, **options):
    return verified.pave(*args, device="numpy", **options)


def area(boxes):
    return boxes.width.prod(axis=1).sum()


def held(boxes, points):
    return np.all((boxes.lo <= points[:, None]) & (points[:, None] <= boxes.hi), axis=2).any(axis=1)


def test_a_ring_on_every_engine(batch):
    found = verified.pave(lambda x: x @ x, SQUARE, Interval(1, 2), 0.02, **batch.keywords)
    assert found.success
    assert area(found.inside) < math.pi < area(found.inside) + area(found.boundary) < math.pi + 0.3
    assert found.boundary.width.max() <= 0.02


def test_guaranteed_parameter_estimation():
    times, truth = np.arange(1.0, 9), np.array([2.0, 0.3])
    data = truth[0] * np.exp(-truth[1] * times) + 0.04 * np.cos(7 * times)
    errors, box = Interval(data - 0.05, data + 0.05), [(0, 10), (0, 5)]
    found = pave(lambda p: p[0] * np.exp(-p[1] * times), box, errors, [4e-3, 1e-3])
    assert found.success
    assert covers(found.inside, truth)
    assert np.all(found.boundary.width <= [4e-3, 1e-3])
    assert area(found.boundary) < area(found.inside)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.exp(x[0] * x[1]) - x[0] * x[1] - 0.999,  # the natural form is far too wide
        lambda x: np.floor(x[0]) + 2.5,  # a jump is no reason to doubt
    ],
)
def test_proving_an_inequality(f):
    found = pave(f, SQUARE, Interval(0, np.inf), 1e-4)
    assert (found.success, len(found.boundary)) == (True, 0)
    assert area(found.inside) == pytest.approx(16)
    refuted = pave(f, SQUARE, Interval(-np.inf, 0), 1e-4)
    assert refuted.inside.shape == refuted.boundary.shape == (0, 2)
    assert "no solution" in refuted.message


def test_points_where_the_function_is_undefined_are_no_solutions():
    found = pave(lambda x: np.sqrt(x - 0.3), Interval(-1, 1), Interval.entire(), 1e-3)
    assert 0.3 <= found.inside.lo.min() < 0.302


def test_decimal_ends_of_a_paving():
    found = pave(lambda x: x[0], [("0.1", "0.7")], Interval(0, 1), 0.1)
    assert Fraction(1, 10) <= Fraction(found.inside.lo.min())
    assert Fraction(found.inside.hi.max()) <= Fraction(7, 10)
    assert all(found.boundary.contains(end).any() for end in ("0.1", "0.7"))


@settings(max_examples=40)
@given(expressions, st.sampled_from([(-0.2, 0.3), (0.5, np.inf), (0, 0), (-np.inf, np.inf)]))
def test_a_paving_loses_no_sampled_solution(text, ends):
    f, target = function_of(text), Interval(*ends)
    (points, values), found = sampled(f), pave(f, [(-1, 1)] * 2, target, 0.05)
    inside, boundary = held(found.inside, points), held(found.boundary, points)
    assert np.all((inside | boundary)[values.is_continuous & target.contains(values)])
    assert not np.any(inside & (values & target).is_empty)


@pytest.mark.parametrize("limit", [{"timeout": 0}, {"max_boxes": 700}])
def test_a_paving_that_is_stopped_is_still_right(limit):
    found = pave(lambda x: x @ x, SQUARE, Interval(0, 1), 0, **limit)
    assert not found.success
    assert next(iter(limit)) in found.message
    assert len(found.inside) + len(found.boundary) <= 700
    assert area(found.inside) < math.pi < area(found.inside) + area(found.boundary)


def test_a_paving_prints_and_plots():
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    found = pave(lambda x: x @ x, SQUARE, Interval(0, 1), 0.2)
    assert f"inside: {len(found.inside)} boxes" in repr(found)
    drawn = [len(group.get_paths()) for group in found.plot().collections]
    assert drawn == [len(found.inside), len(found.boundary)]
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize(
    ("target", "tol", "error", "message"),
    [
        (Interval.empty(), 0.1, ValueError, "target is empty"),
        (Interval([0, 0, 0], 1), 0.1, ValueError, r"\(3,\) does not fit"),
        ((0, 1), 0.1, TypeError, "must be an Interval"),
        (Interval(0, 1), -1, ValueError, "tol"),
        (Interval(0, 1), np.nan, ValueError, "tol"),
        (Interval(0, 1), [1, 2, 3], ValueError, "tol must be a number or 2 numbers"),
    ],
)
def test_bad_input_to_pave(target, tol, error, message):
    with pytest.raises(error, match=message):
        pave(np.sin, SQUARE, target, tol)
