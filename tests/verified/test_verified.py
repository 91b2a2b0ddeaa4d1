"""Proofs hold on problems with known answers, and on functions that are built to fool them."""

import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad import Interval, verified
from dualad.verified import _model
from formulas import covers, expressions, function_of, sampled
from problems import MINIMA, SYSTEMS, siam4

LINE, SQUARE = [(-1, 1)], [(-1, 1)] * 2


def assert_minimum(found, minimum, *minimisers):
    assert found.success, found.message
    assert minimum in found.fun
    assert found.fun.width <= 1e-9 * max(1, abs(float(minimum)))
    assert all(covers(found.boxes, x, 1e-15) for x in minimisers)


@pytest.mark.parametrize("name", MINIMA)
def test_known_minima(name):
    problem = MINIMA[name]
    found = verified.minimize(problem.f, problem.box)
    mirrored = [-np.array(problem.x)] * (problem.minimisers == 2)
    assert_minimum(found, problem.fmin, problem.x, *mirrored)
    assert abs(problem.f(found.x) - float(problem.fmin)) < 1e-6
    assert np.all(found.boxes.width < 1e-2)


@pytest.mark.parametrize("name", SYSTEMS)
def test_known_roots(name):
    problem = SYSTEMS[name]
    found = verified.roots(problem.f, problem.box)
    assert (found.success, len(found.unique), len(found.unknown)) == (True, problem.roots, 0)
    assert np.all(found.unique.width < 1e-9)
    assert np.max(np.abs(problem.f(found.unique.mid.T))) < 1e-9
    assert len(np.unique(found.unique.mid.round(6), axis=0)) == problem.roots


def test_on_every_engine(batch):
    device, problem = batch.keywords["device"], MINIMA["six_hump_camel"]
    assert_minimum(
        verified.minimize(lambda x: problem.f(x), problem.box, device=device),
        problem.fmin,
        problem.x,
    )
    found = verified.roots(lambda x: np.sin(3 * x), Interval(-2, 2), device=device)
    np.testing.assert_allclose(found.unique.mid[:, 0], np.pi * np.array([-1, 0, 1]) / 3, atol=1e-14)


def branching(x):
    if x[0] > 0.25:
        return (x[0] - 0.5) ** 2 - 1
    return x[0] ** 2


@pytest.mark.parametrize(
    ("f", "box", "minimum", "minimisers"),
    [
        (
            lambda x: -np.exp(-(((x[0] - 0.375) * 1e8) ** 2)),
            LINE,
            -1,
            [[0.375]],
        ),
        (lambda x: np.minimum(x @ x, 1e8 * np.sum(abs(x - 0.7)) - 1), SQUARE, -1, [[0.7, 0.7]]),
        (lambda x: np.where(x[0] < 0.25, 2 - x[0], x[0]), LINE, 0.25, [[0.25]]),
        (lambda x: x[0] - 2 * np.floor(x[0]), [(-0.5, 1.5)], -1, [[1]]),
        (lambda x: x[1] ** 2 - np.floor(3 * x[0]), SQUARE, -3, [[1, 0]]),
        (lambda x: np.where(x[0] >= 0, x[0], -x[0]) + abs(x[1]), SQUARE, 0, [[0, 0]]),
        (lambda x: np.sqrt(x[0]) + x[0], LINE, 0, [[0]]),
        (lambda x: x[1] + np.sqrt(x[1] - 0.5) * 0 + x[0] ** 2, SQUARE, 0.5, [[0, 0.5]]),
        (lambda x: x[0] * x[1], SQUARE, -1, [[-1, 1], [1, -1]]),
        (lambda x: -np.sum(x**2), [(-1, 2)] * 3, -12, [[2, 2, 2]]),
        (lambda x: x[0] + (x[1] - 0.5) ** 2, [(3, 3), (0, 1)], 3, [[3, 0.5]]),
        (lambda x: (x[0] - x[1]) ** 2, SQUARE, 0, [[0.3, 0.3], [-1, -1]]),
        (lambda x: 2.0, SQUARE, 2, [[0.1, 0.9]]),
        (lambda x: np.sqrt(x)[0] + (x[1] + 0.5) ** 2, SQUARE, 0, [[0, -0.5]]),
        (lambda x: 1e20 * ((x[0] - 0.5) ** 2 + 1), LINE, 1e20, [[0.5]]),
        (branching, LINE, -1, [[0.5]]),
        (lambda x: ad.fori_loop(0, 3, lambda i, y: y + (x[0] - i) ** 2, 0.0), [(-5, 5)], 2, [[1]]),
        (ad.adapt(lambda x: math.exp(x[0]) - x[0]), LINE, 1, [[0]]),
    ],
)
def test_minima_that_are_built_to_fool(f, box, minimum, minimisers):
    assert_minimum(verified.minimize(f, box), minimum, *minimisers)


def test_a_pole_has_no_minimum():
    found = verified.minimize(lambda x: 1 / x[0], LINE)
    assert not found.success
    assert found.fun.lo == -np.inf
    assert "pole" in found.message


@pytest.mark.parametrize(
    ("f", "box", "simple", "others"),
    [
        (lambda x: x, SQUARE, [[0, 0]], []),
        (lambda x: [x[0] ** 3 - x[0], x[1] - x[0] / 2], SQUARE, [[-1, -0.5], [0, 0], [1, 0.5]], []),
        (lambda x: (x - 0.5) * (x - 0.5 - 2**-24), LINE, [[0.5], [0.5 + 2**-24]], []),
        (lambda x: x**2 + 1e-300, LINE, [], []),
        (lambda x: abs(x) - 0.5, LINE, [[-0.5], [0.5]], []),
        (lambda x: np.sqrt(x) - 0.5, LINE, [[0.25]], []),
        (lambda x: x - 0.25 + np.floor(x), [(-1, 1.5)], [[0.25]], None),
        (lambda x: 1 / x, LINE, [], None),
        (lambda x: np.tan(x), [(1, 4)], [[np.pi]], None),
        (lambda x: np.where(x < 0.3, x - 1, x + 1), LINE, [], None),
        (lambda x: [branching(x) + 0.99], LINE, [[0.4], [0.6]], None),
        (lambda x: (x - 0.25) ** 2 * (x + 0.5), LINE, [[-0.5]], [[0.25]]),
        (lambda x: x**3, LINE, [], [[0]]),
        (lambda x: np.sqrt(x), LINE, [], [[0]]),
        (lambda x: np.maximum(x, 0.5) - 0.5, LINE, [], [[-0.9], [0.5]]),
        (lambda x: [x @ x - 0.25, 2 * (x @ x) - 0.5], SQUARE, [], [[0.5, 0], [0, -0.5]]),
    ],
)
def test_roots_that_are_built_to_fool(f, box, simple, others):
    """`others` are the roots that cannot be isolated; None allows an undecided box without one."""
    found = verified.roots(f, box, max_boxes=20_000)
    assert len(found.unique) == len(simple)
    assert all(covers(found.unique, x, 1e-15) for x in simple)
    assert all(covers(found.unknown, x) for x in others or [])
    assert found.success == (len(found.unknown) == 0)
    assert others is None or found.success == (not others)
    assert len(found.unknown) <= 20_000


@settings(max_examples=60)
@given(expressions)
def test_no_sampled_value_lies_below(text):
    f = function_of(text)
    _, values = sampled(f)
    highs = values.hi[np.isfinite(values.width)]
    if len(highs):
        found = verified.minimize(f, SQUARE, 1e-4, device="numpy", max_boxes=1500)
        assert found.fun.lo <= highs.min()
        assert not found.success or found.fun.hi <= highs.min() + 1e-4 * max(1, abs(highs.min()))


@settings(max_examples=60)
@given(expressions, expressions, st.tuples(*[st.integers(-16, 16)] * 2))
def test_a_planted_root_is_never_lost(first, second, sixteenths):
    root = np.array(sixteenths) / 16
    a, b = function_of(first), function_of(second)

    def f(x):
        u, v = x - root
        return np.stack([u * a(x) + v, u - v * b(x)])

    if np.all(np.isfinite(f(Interval(root)).width)):
        found = verified.roots(f, SQUARE, 1e-3, device="numpy", max_boxes=1500)
        count = np.sum(np.all(found.unique.contains(root), axis=1))
        assert count == 1 or (count == 0 and covers(found.unknown, root))


def test_enclose():
    got = verified.enclose(lambda x: [x[0] * (1 - x[0]) + x[1], np.sin(9 * x[0])], [(0, 1), (0, 2)])
    assert Interval([0, -1], [2.25, 1]) in got
    assert got in Interval([0 - 1e-6, -1 - 1e-6], [2.25 + 3e-6, 1 + 1e-6])
    with pytest.warns(ad.DualadWarning, match="timeout"):
        assert Interval(-3.3068, 6) in verified.enclose(siam4, SQUARE, timeout=0)


@pytest.mark.parametrize("stop", ["timeout", "max_boxes", "Ctrl-C"])
def test_a_search_that_is_stopped_is_still_right(stop, monkeypatch):
    calls, call = [], _model.Kernel.__call__

    def interrupted(*args):
        calls.append(None)
        if stop == "Ctrl-C" and len(calls) == 6:
            raise KeyboardInterrupt
        return call(*args)

    monkeypatch.setattr(_model.Kernel, "__call__", interrupted)
    limit = {"timeout": {"timeout": 0}, "max_boxes": {"max_boxes": 2}}.get(stop, {})
    problem, system = MINIMA["siam4"], SYSTEMS["siam4_gradient"]
    lowest = verified.minimize(problem.f, problem.box, **limit)
    calls.clear()
    stationary = verified.roots(system.f, system.box, **limit)
    for found, boxes in ((lowest, lowest.boxes), (stationary, stationary.unknown)):
        assert not found.success
        assert stop in found.message
        assert covers(boxes, problem.x)
        assert len(boxes) <= limit.get("max_boxes", 10**6)
    assert problem.fmin in lowest.fun


SHIFT = 0.0


def shifted(x):
    return (x[0] - 0.5) ** 2 + SHIFT


def test_a_changed_global_is_noticed(monkeypatch):
    assert 0 in verified.minimize(shifted, LINE).fun
    monkeypatch.setattr(sys.modules[__name__], "SHIFT", 1.0)
    assert_minimum(verified.minimize(shifted, LINE), 1)


def test_results_print_plot_and_show_progress(capsys):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    lowest = verified.minimize(shifted, LINE, progress=True)
    system = SYSTEMS["himmelblau_gradient"]
    found = verified.roots(system.f, system.box)
    assert "box" in capsys.readouterr().err
    assert "success: True" in repr(lowest)
    assert "unique: 9 boxes" in repr(found)
    np.testing.assert_allclose(found.plot().lines[0].get_xydata(), found.unique.mid)
    assert abs(lowest.plot().lines[0].get_xdata() - 0.5).max() < 1e-3
    matplotlib.pyplot.close("all")
    with pytest.raises(ValueError, match="one or two"):
        verified.roots(lambda x: x, LINE * 3).plot()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: verified.minimize(np.sum, [(1, 0)]), ValueError, "lo"),
        (lambda: verified.minimize(np.sum, [(0, np.inf)]), ValueError, "unbounded"),
        (
            lambda: verified.minimize(np.sum, Interval([0], [1]) & Interval(2, 3)),
            ValueError,
            "empty",
        ),
        (lambda: verified.minimize(np.sum, []), ValueError, "pairs"),
        (lambda: verified.minimize(np.sum, (0, 1)), ValueError, "pairs"),
        (lambda: verified.minimize(np.sin, SQUARE), ValueError, r"scalar, not shape \(2,\)"),
        (lambda: verified.minimize(lambda x: None, SQUARE), TypeError, "must return numbers"),
        (lambda: verified.minimize(lambda x: x[0] * 1j, SQUARE), TypeError, "real function"),
        (
            lambda: verified.minimize(lambda x: np.log(x[0] - 2), LINE),
            ValueError,
            "defined nowhere",
        ),
        (lambda: verified.enclose(lambda x: np.log(x - 2), LINE), ValueError, "defined nowhere"),
        (lambda: verified.roots(np.sum, SQUARE), ValueError, "square system"),
        (lambda: verified.roots(np.sin, LINE, -1), ValueError, "tol"),
        (lambda: verified.roots(np.sin, LINE, max_boxes=0), ValueError, "max_boxes"),
        (lambda: verified.roots(np.spacing, LINE), ad.LostDerivativeError, "cannot enclose"),
        (lambda: verified.roots(np.sin, LINE, device="abacus"), ad.DeviceError, "abacus"),
        (lambda: verified.roots(3, LINE), TypeError, "takes a function"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def _well(x):
    return ad.stop_gradient((x - 0.75) ** 2) + x / 8


def test_stop_gradient_hides_nothing_from_a_proof():
    # The slope 2 (x - 3/4) + 1/8 is 0 at 11/16.
    assert_minimum(verified.minimize(lambda x: _well(x[0]), LINE), 23 / 256, [11 / 16])
    found = verified.roots(lambda x: ad.stop_gradient(x * x) + x / 2 - 3 / 16, LINE)
    assert found.success
    assert len(found.unique) == 2
    assert covers(found.unique, [0.25])
    assert covers(found.unique, [-0.75])
    assert ad.grad(_well)(0.0) == 1 / 8  # and afterwards it works as before


def test_a_proof_refuses_stop_gradient_inside_a_transform():
    inner = ad.grad(lambda x: np.sum(x * _well(x)))
    ad.batch(ad.grad(lambda x: inner(x).sum()))(Interval([[0.0]], [[1.0]]))  # it may be remembered
    with pytest.raises(ad.LostDerivativeError, match="stop_gradient"):
        verified.minimize(lambda x: inner(x).sum(), LINE)


def test_a_batch_with_stop_gradient_is_unrolled_into_a_proof():
    inner = ad.batch(_well)
    ad.batch(ad.grad(lambda x: inner(x).sum()))(Interval([[0.0]], [[1.0]]))  # it may be remembered
    with pytest.warns(ad.DualadWarning, match="stop_gradient"):
        assert_minimum(verified.minimize(lambda x: inner(x).sum(), LINE), 23 / 256, [11 / 16])


def test_a_system_that_is_defined_nowhere_says_so():
    assert "defined at no point" in verified.roots(lambda x: np.log(x - 2), LINE).message
