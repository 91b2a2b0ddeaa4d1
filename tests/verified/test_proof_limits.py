"""Time, exact boxes, and the promise that a proof is about the function as it is now."""

import itertools
import time
from fractions import Fraction

import numpy as np
import pytest

import dualad as ad
from dualad import Interval, verified
from dualad.verified import _model, _running
from oracles import shared_data


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only in kernels: by 10 ms for a call, and by 0.1 ms for each box."""
    now, call = [0.0], _model.Kernel.__call__

    def slowly(self, boxes, *rest):
        now[0] += 1e-2 + 1e-4 * boxes.size
        return call(self, boxes, *rest)

    class Time:
        monotonic = staticmethod(lambda: now[0])

    monkeypatch.setattr(_model.Kernel, "__call__", slowly)
    for module in (_model, _running):
        monkeypatch.setattr(module, "time", Time)
    return Time.monotonic


def _waves(x):
    return np.sin(40 * x * np.roll(x, 1)) + x * np.roll(x, 2)


@pytest.mark.parametrize(
    "prove",
    [
        lambda box, **k: verified.minimize(lambda x: np.sum(_waves(x)), box, **k),
        lambda box, **k: verified.minimize(
            np.sum, box, constraints={"type": "eq", "fun": _waves}, **k
        ),
        lambda box, **k: verified.roots(_waves, box, **k),
        lambda box, **k: verified.pave(_waves, box, Interval(0, 1), 1e-3, **k),
    ],
)
def test_the_timeout_holds_inside_a_round(prove, clock):
    found = prove([(-1, 2)] * 30, timeout=0.15, device="numpy")
    assert "timeout" in found.message
    assert clock() < 0.3


def test_enclose_shares_its_time(clock):
    def f(x):  # it is 0, but each end takes far longer than the timeout
        return np.sum(np.sin(2 * x) - 2 * np.sin(x) * np.cos(x))

    with pytest.warns(ad.DualadWarning, match="timeout"):
        found = verified.enclose(f, [(-1.5, 1.5)] * 6, timeout=0.8, device="numpy")
    assert 0 in found
    assert found in Interval(-16, 16)  # the natural form gives [-17.9, 17.9]


@pytest.mark.parametrize(
    ("f", "box", "minimum"),
    [
        (lambda x: x[0], [("0.1", "1")], Fraction(1, 10)),
        (lambda x: -x[0], [(0, Fraction(1, 3))], Fraction(-1, 3)),
        (lambda x: x[0] + x[1] ** 2, [("0.3", "0.3"), (-1, 1)], Fraction(3, 10)),
        (lambda x: x[0] - 2.0**60, [(2**60 + 1, 2**61)], 1),
        (lambda x: np.where(x[0] <= 0.3, -1.0, 1.0), [("0.3", "1")], 1),  # 0.3 is below 3/10
    ],
)
def test_a_box_with_decimal_ends_is_the_exact_box(f, box, minimum):
    found = verified.minimize(f, box, device="numpy", max_boxes=2000)
    assert minimum in found.fun
    for x, (lo, hi) in zip(found.x, box, strict=True):
        assert lo == hi or Fraction(lo) <= Fraction(x) <= Fraction(hi)


def test_a_proof_traces_anew(tmp_path):
    def f(x):
        return x[0] ** 2 + float((tmp_path / "k").read_text())

    for k in (2, 3):
        (tmp_path / "k").write_text(str(k))
        assert k in verified.minimize(f, [(-1, 1)], device="numpy").fun


def _counting():
    calls = itertools.count()
    return lambda: next(calls)


@pytest.mark.parametrize(
    "make", [lambda: np.random.default_rng(0).random, lambda: time.perf_counter, _counting]
)
@pytest.mark.parametrize(
    "prove",
    [
        lambda f: verified.minimize(lambda x: f(x)[0], [(-1, 1)]),
        lambda f: verified.minimize(np.sum, [(-1, 1)], constraints={"type": "ineq", "fun": f}),
        lambda f: verified.enclose(f, [(-1, 1)]),
        lambda f: verified.roots(f, [(-1, 1)]),
        lambda f: verified.root(f, [0.5]),
        lambda f: verified.pave(f, [(-1, 1)], Interval(0, 1), 0.1),
    ],
)
def test_no_proof_about_a_function_that_changes(prove, make):
    draw = make()
    with pytest.raises(ad.DualadError):
        prove(lambda x: x + draw())


def test_a_generator_that_the_function_seeds_is_a_constant():
    found = verified.root(lambda x: x - np.random.default_rng(7).random(), 0.0)
    assert np.random.default_rng(7).random() in found.box


def test_an_interval_parameter_ends_a_minimisation():
    found = verified.minimize(lambda x: (x[0] - 1) ** 2 + Interval(1, 2) * x[0], [(-3, 3)])
    assert "interval parameter" in found.message
    assert Interval(0.75, 1) in found.fun
    assert found.nfev < 10_000


def test_a_fit_with_poles_finds_its_upper_bound():
    t = np.linspace(-3, 2, 30)

    def model(b):
        return (b[0] + b[1] * t + b[2] * t**2) / (1 + b[3] * t + b[4] * t**2)

    data = model([1300, 1500, 600, 0.95, 0.4]) + 10 * np.cos(7 * t)
    box = [(0, 3000)] * 3 + [(0, 2)] * 2
    found = verified.minimize(lambda b: np.sum((model(b) - data) ** 2), box, max_boxes=300)
    assert found.fun.hi <= np.sum((10 * np.cos(7 * t)) ** 2)


def test_nists_thurber_reaches_its_certified_sum():
    (fit,) = (own for own in shared_data("data/nist_strd.json") if own["name"] == "Thurber")
    powers, y = np.vander(fit["x"], 4, increasing=True), np.array(fit["y"])

    def misfit(b):
        return np.sum((powers @ b[:4] / (1 + powers[:, 1:] @ b[4:]) - y) ** 2)

    found = verified.minimize(misfit, [(0, 3 * b) for b in fit["certified"]], max_boxes=300)
    assert found.fun.hi == pytest.approx(fit["rss"], 1e-9)


def test_second_order_bounds_end_the_cluster_in_a_narrow_valley():
    hilbert = 1 / (1 + np.add.outer(np.arange(6), np.arange(6)))
    found = verified.minimize(lambda x: (x - 0.3) @ hilbert @ (x - 0.3), [(-1, 1)] * 6)
    assert found.success
    assert found.nfev < 20_000


def test_many_branches_join_in_a_proof():
    def f(x):
        return sum((x[0] - k / 40) ** 2 if x[0] > k / 40 else abs(x[1]) for k in range(40))

    found = verified.minimize(f, [(-1, 1), (-1, 1)])
    assert found.success
    assert 0 in found.fun
    assert all(found.boxes.contains([a, 0]).all(1).any() for a in np.linspace(-1, 0, 9))
