"""The tape against mpmath and the library's own intervals, at ordinary and extreme numbers."""

import itertools
import threading

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings

import dualad as ad
from dualad import Interval, verified
from dualad._array.array import wrap
from dualad._core.values import unwrap
from dualad.verified import _compiled
from dualad.verified._boxes import Boxes
from dualad.verified._schedule import Schedule
from dualad.verified._tape import NotRecordable, Tape
from formulas import expressions, function_of

_SIZES = [
    0.0,
    5e-324,
    1e-200,
    1e-9,
    0.1,
    1.0,
    np.pi / 2,
    3.0,
    650.0,
    99_999.0,
    1e15,
    1e200,
    1.7e308,
]
_NUMBERS = sorted({sign * size for size in _SIZES for sign in (1, -1)})
EXTREME = np.array(list(itertools.combinations_with_replacement(_NUMBERS, 2)))
FUNCTIONS = {
    "add": lambda x, m: x[0] - x[1],
    "multiply": lambda x, m: x[0] * x[1],
    "scale": lambda x, m: -0.3 * x[0],
    "divide": lambda x, m: x[0] / x[1],
    "absolute": lambda x, m: abs(x[0]),
    "square": lambda x, m: x[0] ** 2,
    "cube": lambda x, m: x[0] ** 3,
    "pown": lambda x, m: x[0] ** 20,
    "inverse": lambda x, m: x[0] ** -3,
    "power": lambda x, m: x[0] ** -1.5,
    **{
        name: lambda x, m, name=name: getattr(m, name)(x[0])
        for name in "sqrt exp log sin cos".split()
    },
    "minimum": lambda x, m: np.minimum(x[0], x[1]) if m is np else min(x),
}


def schedule_of(f, n=2):
    tape = Tape()
    x = tape.input((n,))
    return Schedule(tape, x.references, [tape.references(unwrap(f(wrap(x))))])


def _blocks():
    """Ordinary boxes, and extreme ones a few at a time: one overflow slows its whole block down."""
    rng = np.random.default_rng(0)
    ends = np.sort(rng.normal(size=(60, 2, 2)) * 10.0 ** rng.integers(-2, 3, (60, 1, 1)))
    yield Boxes(ends[..., 0], ends[..., 1])
    yield Boxes(ends[..., 0], ends[..., 0])
    for _ in range(40):
        ends = EXTREME[rng.integers(len(EXTREME), size=(2, 2))]
        yield Boxes(ends[..., 0], ends[..., 1])


def _truth(f, point):
    try:
        with mpmath.workprec(2200 if f is FUNCTIONS["add"] or abs(point[0]) < 1e-5 else 200):
            y = f([mpmath.mpf(x) for x in point], mpmath)
    except ZeroDivisionError:
        return None
    return y if isinstance(y, mpmath.mpf) and mpmath.isfinite(y) else None


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_operation_and_its_inverse(name):
    f, rng = FUNCTIONS[name], np.random.default_rng(1)
    schedule = schedule_of(lambda x: f(x, np))
    for boxes in _blocks():
        (y,), tight = schedule(boxes), f(Interval(boxes.lo.T, boxes.hi.T), np)
        assert np.all(y.discontinuous >= ~tight.is_continuous)
        ordinary = (abs(tight.lo) < 1e100) & (abs(tight.hi) < 1e100) & ~y.discontinuous
        for ours, theirs in (y.lo, tight.lo), (y.hi, tight.hi):
            np.testing.assert_allclose(ours[ordinary], theirs[ordinary], 1e-13, 1e-250)
        for k in range(boxes.size):
            point = np.choose(rng.integers(3, size=2), [boxes.lo[k], boxes.hi[k], boxes.mid[k]])
            if (truth := _truth(f, point)) is not None:
                assert float(y.lo[k]) <= truth <= float(y.hi[k])
                target = Interval([truth])
                left = schedule.narrowed(boxes.at([k]), target.lo, target.hi)
                assert np.all((left.lo <= point) & (point <= left.hi))


@settings(max_examples=60)
@given(expressions)
def test_composed_functions_lose_no_point(text):
    f, rng = function_of(text), np.random.default_rng(0)
    points = rng.uniform(-1, 1, (200, 2))
    boxes = Boxes(*(points + sign * rng.uniform(size=(200, 2)) ** 3 for sign in (-1, 1)))
    schedule, values = schedule_of(f), ad.batch(f, device="numpy")(Interval(points))
    (y,), defined = schedule(boxes), values.is_continuous
    assert np.all(((y.lo <= values.hi) & (values.lo <= y.hi))[defined])
    left = schedule.narrowed(boxes, np.array([0.1]), np.array([0.4]))
    solutions = defined & Interval(0.1, 0.4).contains(values)
    assert np.all(((left.lo <= points) & (points <= left.hi))[solutions])


def test_propagation_narrows():
    schedule = schedule_of(lambda x: np.stack([np.exp(x[0] ** 3), np.sin(x[1]), x[2] * x[3]]), 4)
    box = Boxes(np.array([[-5.0, 0, 0, 0]]), np.array([[5.0, 6, 2, 4]]))
    left = schedule.narrowed(box, np.array([1, 0.5, 4]), np.array([np.e, 1, 9]))
    np.testing.assert_allclose(
        left, [[[0, np.pi / 6, 1, 2]], [[1, 5 * np.pi / 6, 2, 4]]], atol=1e-4
    )


def test_a_product_is_a_square_only_if_both_factors_are_one_number():
    p, q, box = Interval(-1, 1), Interval(-1, 1), Boxes(np.full((1, 2), -0.5), np.full((1, 2), 0.5))
    assert schedule_of(lambda x: x @ x)(box)[0].lo == 0

    def f(x):  # a trace merges the two factors, which may have opposite signs
        return (x[0] + p) * (x[0] + q)

    assert -1 in verified.minimize(f, [(0, 0)]).fun
    assert len(verified.pave(f, [(-0.5, 0.5)], Interval(-2, -0.5), 0.1).boundary)
    found = verified.pave(lambda x: [x[0] + p, x[0] + q], [(0, 0)], Interval([-1, 1]), 0.1)
    assert len(found.boundary)


def test_a_long_proof_moves_to_a_kernel(monkeypatch):
    if not ad.devices():
        pytest.skip("there is no OpenCL device")
    monkeypatch.setattr(_compiled, "_SECONDS_ON_TAPE", 0.0)
    monkeypatch.setattr(_compiled, "_MANY_BOXES", 1)
    boxes, before = Boxes(np.array([[0.0, 1]]), np.array([[1.0, 2]])), set(threading.enumerate())
    schedule, calls = schedule_of(np.prod), []

    def on_tape(boxes):
        calls.append(boxes)
        return schedule(boxes)

    kernel = _compiled.Kernel(lambda x: (np.prod(x),), lambda: on_tape, ad.devices()[0], False)
    first = kernel(boxes)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    for (y,) in first, kernel(boxes):
        assert y.lo <= 0 < 2 <= y.hi < 2 + 1e-14
    assert len(calls) == 1


def test_array_operations_and_derivatives():
    matrix, rng = np.arange(12.0).reshape(3, 4) - 5, np.random.default_rng(0)

    def f(x):
        y = np.tanh(matrix @ x[[0, 0, 2, 1]] / 9)
        return np.max(np.outer(y, x), axis=0) * np.linalg.norm(x) + np.cumsum(x[::-1]) * x.prod()

    points = rng.normal(size=(5, 3))
    for g in f, ad.jacobian(f, mode="forward"), ad.jacobian(f, mode="reverse"):
        (y,) = schedule_of(g, 3)(Boxes(points, points))
        np.testing.assert_allclose([y.lo, y.hi], [[g(x) for x in points]] * 2, atol=1e-11)


def test_what_a_tape_cannot_hold_is_declined():
    for f in lambda x: np.ones((200, 200)) @ x, lambda x: x[:, None, None] * np.outer(x, x):
        with pytest.raises(NotRecordable):
            schedule_of(f, 200)
