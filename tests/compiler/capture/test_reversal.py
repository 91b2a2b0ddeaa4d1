"""`scan`, and reverse mode through loops: its values, its work and its memory."""

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.capture import schedules
from dualad._compiler.opencl.signature import Signature
from graphs import census, graph_of, program_of

U = np.random.default_rng(3).uniform(0.2, 0.9, (3, 14))


def complex_step(f, x):
    return np.array([np.imag(f(x + 1e-30j * d)) * 1e30 for d in np.eye(len(x))]).T


def steered(u, rounds=70):
    def step(i, state):
        q, p = state
        return q + 0.05 * p, p + 0.05 * (u[i % len(u)] - np.sin(q))

    q, p = ad.fori_loop(0, rounds, step, (0.1, 0.0))
    return q * p


def filtered(u):
    def step(state, x):
        state = np.tanh(state * x["gain"] + x["push"][::-1] * u[0])
        return state, {"state": state, "sum": state.sum()}

    xs = {"gain": np.resize(u, 71), "push": np.outer(np.arange(71) / 71, u[:2])}
    last, ys = ad.scan(step, u[2:4], xs)
    return last @ last + np.sum(ys["state"] ** 2) + ys["sum"] @ np.arange(71.0)


def relaxed(u):
    """It takes from a few rounds to some hundreds, and has a loop inside."""

    def step(state):
        y, total, k = state
        inner = ad.while_loop(lambda z: np.real(z) < 1, lambda z: z + u[1], y * 0.1)
        return y * (1 - u[0] ** 3), total + np.sin(y * u[k % 14]) * inner, k + 1

    return ad.while_loop(lambda state: np.real(state[0]) > 0.1, step, (u @ u, 0.0, 0))[1]


def diffused(u, rounds=100):
    def step(y, _):
        return y + 0.1 * np.sin(np.roll(y, 1) - y), None

    return np.sum(ad.scan(step, u, length=rounds)[0] ** 2)


LOOPS = pytest.mark.parametrize("f", [steered, filtered, relaxed, diffused])


@LOOPS
@pytest.mark.parametrize("most", [schedules.MOST_STORED, 40])
def test_gradients(batch, monkeypatch, f, most):
    monkeypatch.setattr(schedules, "MOST_STORED", most)
    run = batch(ad.value_and_grad(f))
    values, slopes = run(U)
    np.testing.assert_allclose(values, list(map(f, U)), rtol=1e-12)
    np.testing.assert_allclose(slopes, [complex_step(f, u) for u in U], rtol=1e-9, atol=1e-13)
    assert run.explain(U).engine != "python"
    assert "unrolled" not in run.explain(U).reason


@pytest.mark.parametrize(
    "f", [steered, filtered, diffused, pytest.param(relaxed, marks=pytest.mark.exhaustive)]
)
def test_second_derivatives(monkeypatch, f):
    monkeypatch.setattr(schedules, "MOST_STORED", 200)
    u, v = U[0] + [0.5, *[0] * 13], U[1]
    expected = (complex_step(f, u + 1e-6 * v) - complex_step(f, u - 1e-6 * v)) / 2e-6
    for product in (lambda u: ad.hvp(f)(u, v), ad.grad(lambda u: ad.grad(f)(u) @ v)):
        found = ad.batch(product, device="numpy")(u[None])[0]
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7 * abs(expected).max())


def test_several_results_in_reverse_mode():
    def both(u):
        return np.array([steered(u), relaxed(u), filtered(u)])

    found = ad.batch(ad.jacobian(both, mode="reverse"), device="numpy")(U[:1])[0]
    np.testing.assert_allclose(found, complex_step(both, U[0]), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("f", [steered, filtered, lambda u: diffused(u, 20)])
def test_boxes_hold_the_gradient(f):
    bounds = ad.batch(ad.grad(f), device="numpy")(ad.Interval(U[:1] - 1e-12, U[:1] + 1e-12))
    assert np.all(bounds.contains(complex_step(f, U[0])))
    assert np.all(bounds.hi - bounds.lo < 1e-2)


def test_work_does_not_grow_with_the_inputs():
    gradient = ad.grad(lambda u: steered(u, 2000))
    few, many = (program_of(gradient, np.ones((2, n))).work for n in (20, 200))
    assert many < 1.1 * few


def test_the_loop_runs_forward_once():
    counts = census(graph_of(ad.value_and_grad(steered), U))
    assert (counts["scan"], counts["sin"]) == (2, 1)


def test_a_while_with_many_inputs_is_run_back():
    assert census(graph_of(ad.grad(relaxed), U))["while"] > census(graph_of(relaxed, U))["while"]


def test_few_inputs_go_forward_and_store_nothing():
    program = program_of(ad.grad(lambda u: steered(u, 2000)), U[:, :2])
    assert not Signature(program).scratch


@pytest.mark.parametrize(("size", "rounds"), [(14, 10**7), (2000, 1000)])
def test_memory_stays_bounded(size, rounds):
    program = program_of(ad.grad(lambda u: diffused(u, rounds)), np.ones((2, size)))
    assert Signature(program).scratch < 2 * schedules.MOST_STORED


def test_scan_runs_eagerly(mode):
    def products(x):
        return ad.scan(lambda total, x: (total * x,) * 2, 1.0, x)[1]

    np.testing.assert_allclose(products(U[0]), np.cumprod(U[0]), strict=True)
    found = ad.jacobian(products, mode=mode)(U[0])
    np.testing.assert_allclose(found, complex_step(np.cumprod, U[0]))
    assert ad.scan(lambda k, _: (k + 1, None), 0, length=3) == (3, None)


def test_a_scan_stacks_what_each_round_had(batch):
    def step(state, x):
        state += x
        x *= 0
        return state, (state, np.exp(1j * state[0]), state[0] > 0.5)

    def f(u):
        return ad.scan(step, np.zeros(2), u.reshape(7, 2))[1]

    sums, given = np.cumsum(U.reshape(3, 7, 2), 1), U.copy()
    for found in (batch(f)(given), list(map(np.array, zip(*map(f, given), strict=True)))):
        for got, wanted in zip(
            found, [sums, np.exp(1j * sums[..., 0]), sums[..., 0] > 0.5], strict=True
        ):
            np.testing.assert_allclose(got, wanted, strict=True)
    np.testing.assert_array_equal(given, U)


def test_an_empty_scan():
    carry, ys = ad.scan(lambda c, x: (c + 1, x * c), 2.0, np.ones((0, 3)))
    assert (carry, ys.shape) == (2, (0, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "xs or a length"),
        ((np.ones(3), 4), r"one length, but has \[3, 4\]"),
        ((1.0,), "scalar"),
        ((None, -1), "at least 0"),
    ],
)
def test_a_bad_length(arguments, message):
    with pytest.raises(ValueError, match=message):
        ad.scan(lambda c, x: (c, x), 0.0, *arguments)


def test_a_body_that_returns_no_pair():
    with pytest.raises(TypeError, match="pair"):
        ad.scan(lambda c, x: c + x, 0.0, np.ones(3))
