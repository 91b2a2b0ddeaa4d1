"""The interpreter: it gives a compiled kernel's bits, and runs what is too small or too long."""

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl.runtime import Runtime
from dualad._compiler.pipeline import executable, plan, tiers
from dualad._core.pytrees import flatten_all
from random_programs import Case

X = np.random.default_rng(2).uniform(0.2, 1.8, (37, 50))
TABLE = np.linspace(1, 2, 100) ** 2


def elementary(x):
    a, b = x[0] - 1, x[1]
    each = [
        np.sin,
        np.cos,
        np.tan,
        np.tanh,
        np.exp,
        np.expm1,
        np.log1p,
        np.arctan,
        np.sqrt,
        np.cbrt,
    ]
    return (
        sum(f(a) * b for f in each if f is not np.sqrt) + b**a + np.hypot(a, b) + np.sqrt(b * a * a)
    )


def arrays(x):
    square = np.outer(x[:40], x[10:])
    return np.sum(np.tanh(square.T.reshape(50, 32) @ x[:32])) + x[np.arange(50) * 7 % 50].max()


def indexed(x):
    def step(i, u):
        u[(u[i] * 20).astype(int) % 50] += TABLE[(x[0] * 50).astype(np.int8)].astype(x.dtype) / 9
        return u

    u = ad.fori_loop(0, 30, step, x)
    steps = ad.while_loop(lambda y: y < 9, lambda y: y * (1 + u[3]), u[0])
    return np.where(x[1] > 1, ad.fori_loop(0, 300, lambda _, y: np.sin(y), steps), u @ u)


def with_a_huge_angle(x):
    return np.sin(x[0] * np.floor(x[1]) * 1e12) + x[2] * np.sqrt(x[2] * np.floor(x[3]))


@pytest.fixture(autouse=True)
def _nothing_is_compiled_yet():
    executable._place_for.cache_clear()


def both_tiers(batch, monkeypatch, f, x):
    found = []
    for engine, reason in (("interpreter", "It is a test."), ("kernel", None)):
        monkeypatch.setattr(plan, "cannot_compile", lambda *_, reason=reason: reason)
        run = batch(f)
        leaves = flatten_all(run(x))[0]
        assert run.explain(x).engine == engine
        parts = (
            [y.lo, y.hi, y.is_continuous] if isinstance(y, ad.Interval) else [y] for y in leaves
        )
        found.append([np.asarray(y).tobytes() for part in parts for y in part])
    return found


@pytest.mark.oclgrind
def test_it_stays_in_bounds(kernel_batch, monkeypatch):
    monkeypatch.setattr(plan, "cannot_compile", lambda *_: "It is a test.")
    np.testing.assert_allclose(kernel_batch(indexed)(X[:3]), list(map(indexed, X[:3].copy())))


@pytest.mark.parametrize("f", [elementary, arrays, indexed, with_a_huge_angle])
@pytest.mark.parametrize(
    "dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.exhaustive)]
)
def test_the_same_bits(kernel_batch, monkeypatch, f, dtype):
    first, second = both_tiers(kernel_batch, monkeypatch, ad.value_and_grad(f), X.astype(dtype))
    assert first == second


def test_the_same_bits_in_a_long_float32_sum(kernel_batch, monkeypatch):
    rows = np.tile(X, 20).astype(np.float32)
    first, second = both_tiers(kernel_batch, monkeypatch, lambda x: (x @ x, x.argmax()), rows)
    assert first == second


def test_the_same_ends(kernel_batch, monkeypatch):
    def f(x):
        y = ad.while_loop(lambda y: y < 2, lambda y: y + x[1], np.sum(x * x) / 100)
        return y * np.exp(x[:2]), np.sqrt(x[0] - 0.5), np.where(x[2] > 1, x[0], 1 / x[3])

    first, second = both_tiers(kernel_batch, monkeypatch, f, ad.Interval(X, X + 0.1))
    assert first == second


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(10, 14))
def test_random_programs(device, monkeypatch, seed):
    monkeypatch.setattr(plan, "cannot_compile", lambda *_: "It is a test.")
    assert Case(seed).check_batch(lambda f: ad.batch(f, device=device)) == "interpreter"


@pytest.mark.usefixtures("device")
def test_a_small_job_waits_for_no_compiler(monkeypatch):
    sources, build = set(), Runtime.kernel
    monkeypatch.setattr(
        Runtime, "kernel", lambda runtime, source: sources.add(source) or build(runtime, source)
    )
    for k in range(1, 4):
        run = ad.batch(ad.grad(lambda x, k=k: np.exp(x[0] * k) / x[1] ** k))
        np.testing.assert_allclose(run(X[:, :2])[:, 0], k * np.exp(X[:, 0] * k) / X[:, 1] ** k)
        assert run.explain(X[:, :2]).engine == "interpreter"
    assert len(sources) == 1


@pytest.mark.usefixtures("device")
def test_a_job_is_compiled_when_it_is_large_or_has_run_often(monkeypatch):
    run = ad.batch(np.sin)
    assert run.explain(np.broadcast_to(1.0, 10**8)).engine == "kernel"
    monkeypatch.setattr(tiers, "_INTERPRETED", (1e-6, 1e-6))
    monkeypatch.setattr(tiers, "_MOST_AHEAD", 0)
    engines = [(run.explain(X).engine, run(X))[0] for _ in range(40)]
    assert (engines[0], engines[-1]) == ("interpreter", "kernel")


def test_what_no_compiler_takes(device, monkeypatch):
    many = ad.batch(lambda x: {k: x * k for k in range(70)}, device=device)
    assert (many.explain(X).engine, many(X)[69].tolist()) == ("interpreter", (X * 69).tolist())
    monkeypatch.setattr(tiers, "LARGEST_PROGRAM", 10)
    run = ad.batch(elementary, device=device)
    assert "more than a compiler gets through" in run.explain(X).reason
    np.testing.assert_allclose(run(X), list(map(elementary, X)))
