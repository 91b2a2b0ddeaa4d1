"""`checkpoint`, and the memory of the reverse sweep."""

import functools
import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualad as ad
from dualad.scipy import integrate
from large_workloads import heat
from oracles import assert_close, complex_step, differences, peak

X = np.array([0.3, 0.9, -0.4, 1.2])


def closure(wrap, x):
    rate, u = x[0] * x[1], x
    for _ in range(3):
        u = wrap(lambda u: np.sin(u * rate) + x[2] + x[1:].sum())(u)
    return u * x[2]


def nests(wrap, x):
    def step(state, scale, *, name):
        a, (b, count) = state["a"], state["b"]
        return {"a": a * b[0], "b": (np.cos(b * scale), count + 1), name: None, "same": a}

    state = {"a": x[0], "b": (x, 0)}
    for _ in range(3):
        state = wrap(step)(state, x[3], name="text")
    assert (state["b"][1], state["text"]) == (3, None)
    return state["a"] * state["b"][0] + state["same"]


def in_place(wrap, x):
    def step(u, work):
        u[1:-1] += 0.3 * u[2:] * u[:-2]
        work[0] = np.sin(u[1]) * work[1]
        return u, u[2:]

    u, work = x.copy(), x**2
    u[0] = 2.0
    for _ in range(3):
        same, view = wrap(step)(u, work)
        assert same is u
        view *= x[0]
    return u * work


def overwritten(wrap, x):
    weights, total = np.ones(4), 0
    for i in range(3):
        weights[i] = i + 2
        total = total + wrap(lambda u, w, i: np.sin(u * w) * i)(x, weights, i)
    return total


def nested(wrap, x):
    def block(depth, u):
        if not depth:
            return np.sin(u) * x[::-1] + u
        half = wrap(functools.partial(block, depth - 1))
        return half(half(u))

    return block(3, x)


def scalars(wrap, x):
    def steps(a, b):
        for _ in range(4):
            a, b = a + 0.1 * b, b - 0.1 * np.sin(a) * x[2]
        return [a, b, a]

    a, b, c = wrap(steps)(*wrap(steps)(x[0], x[1])[:2])
    return np.stack([a * b, c])


def rows(wrap, x):
    history, log = np.zeros_like(np.outer(x, x)), []
    history[0] = x
    for i in range(3):
        history[i + 1] = wrap(lambda u, log: log.append(1) or u * np.cos(u[0]))(history[i], log)
        wrap(lambda row: row.__imul__(x[1]))(history[i])
    assert len(log) == 3
    return history


def no_arguments(wrap, x):
    a, b, c = wrap(lambda: wrap(lambda: [np.exp(x) * x[0], 2.0, x[3]])())()
    return a * b * c + wrap(lambda: 2.0)()


CASES = [closure, nests, in_place, overwritten, nested, scalars, rows, no_arguments]


@pytest.mark.parametrize("case", CASES)
def test_derivatives_are_unchanged(case, mode):
    f, plain = (functools.partial(case, wrap) for wrap in (ad.checkpoint, lambda f: f))
    assert_close(f(X), plain(X))
    assert_close(ad.jacobian(f, mode=mode)(X), complex_step(plain, X))
    expected = differences(functools.partial(complex_step, plain), X)
    for outer in ("forward", "reverse"):
        assert_close(ad.jacobian(ad.jacobian(f, mode=mode), mode=outer)(X), expected, 1e-8)


@pytest.mark.parametrize("case", CASES)
def test_in_each_domain(case):
    def f(x):
        return np.sum(case(ad.checkpoint, x))

    expected = complex_step(lambda x: np.sum(case(lambda f: f, x)), X)
    bounds = ad.grad(f)(ad.Interval(X - 1e-12, X + 1e-12))
    assert np.all(bounds.contains(expected) & (bounds.width < 1e-7))
    assert_close(ad.grad(f)(list(map(mpmath.mpf, X))).astype(float), expected)
    assert_close(ad.batch(ad.grad(f), device="numpy")([X])[0], expected)
    assert_close(ad.grad(lambda x: ad.taylor(f, x, 3)[0])(X), expected)
    x = ad.Adjoint(X)
    loss = f(x)
    loss.backward()
    loss.backward()
    assert_close(x.grad, 2 * expected)


@settings(max_examples=25)
@given(st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=3), max_leaves=8))
def test_any_nesting(plan):
    def run(wrap, plan, x, u):
        if isinstance(plan, int):
            return np.roll(np.sin(u), plan) * x[plan]
        for part in plan:
            u = wrap(functools.partial(run, wrap, part, x))(u)
        return u

    got = ad.jacobian(lambda x: run(ad.checkpoint, plan, x, x), mode="reverse")(X)
    assert_close(got, complex_step(lambda x: run(lambda f: f, plan, x, x), X))


def test_mixed_kinds_of_results_and_a_solver():
    @ad.checkpoint
    def f(x):
        area = integrate.quad(lambda t: np.sin(x[0] * t), 0, 1)[0]
        return np.exp(1j * x), x * area, x.astype(np.float32) ** 2

    def loss(x):
        return sum(np.sum(np.real(part)) for part in f(x))

    assert_close(ad.grad(loss)(X), ad.grad(loss, mode="forward")(X), 1e-6)


def test_a_pullback_works_later_and_in_threads():
    kept = []
    _, pullback = ad.vjp(lambda x: closure(ad.checkpoint, kept.append(x[0]) or x), X)
    with ThreadPoolExecutor(4) as pool:
        rows = [row for (row,) in pool.map(pullback, np.eye(4))]
    assert_close(rows, complex_step(functools.partial(closure, lambda f: f), X))
    with pytest.raises(ad.LostDerivativeError, match="after the transform"):
        kept[0] * 2


def test_it_runs_twice_in_reverse_and_otherwise_once():
    calls = []
    f = ad.checkpoint(lambda x: calls.append(1) or np.sum(x**2))
    f(X), ad.grad(f, mode="forward")(X)
    assert len(calls) == 2
    ad.grad(f)(X)
    assert len(calls) == 4
    assert pickle.loads(pickle.dumps(ad.checkpoint(np.sin)))(0.0) == 0


def test_as_a_method_and_under_adapt():
    class Model:
        rate = 3

        @ad.checkpoint
        def step(self, x):
            return math.sin(self.rate * x[0]) * x[1]

    assert_close(ad.grad(ad.adapt(Model().step))([0, 2]), [6, 0])


def test_inputs_made_inside():
    made = []

    def f(x):
        made.append(ad.Adjoint(3.0))
        return made[-1] * x

    ad.checkpoint(f)(ad.Adjoint(2.0)).backward()
    assert made[0].grad == 2


@pytest.mark.parametrize("start", [X, np.zeros(4), 0.0], ids=["any", "zeros", "scalar"])
def test_a_function_that_changes_is_refused(start):
    """From zeros, the values are the same every time, and only the slopes differ."""
    random = np.random.default_rng(0)

    def late_binding(u):
        for i in range(1, 4):
            u = ad.checkpoint(lambda u: u * i)(u)  # noqa: B023
        return np.sum(u)

    noisy = ad.checkpoint(lambda u: np.sum(u * random.random(4)))
    implicit = ad.checkpoint(lambda u: np.sum(np.linalg.solve(random.random((4, 4)), u + 0 * X)))
    for f in (late_binding, noisy, implicit, ad.checkpoint(late_binding)):
        with pytest.raises(ad.DualadError, match=r"(?s)checkpoint.*same twice.*arguments"):
            ad.grad(f, mode="reverse")(start)


def _scaled(u, k=1):
    return k * u


BY_PULLBACK = ad.primitive(_scaled, vjp=lambda u, k: (k * u, lambda c: (k * c, 0 * k)))
BY_TANGENT = ad.primitive(_scaled, jvp=lambda x, dx, k: (k * x[0], k * dx[0]))
BY_PARTIAL = ad.primitive(_scaled, partials=[lambda u, k: k])
SAME_VALUES_AT_ZERO = {
    "operand": lambda u, i: (u + (-1) ** i) ** 2 - 1,
    "factors": lambda u, i: (u + (-1) ** i) * (u + (-1) ** i) - 1,
    "matrices": lambda u, i: (u + (-1) ** i) @ (u + (-1) ** i) - 2 + u,
    "function": lambda u, i: (np.sin, np.square)[i](u),
    "maximum": lambda u, i: np.max(u - np.eye(2)[i]) + u * [1, 2],
    "order": lambda u, i: (np.sort(u + np.eye(2)[i]) - [0, 1]) * [1, 2],
    "complex": lambda u, i: np.imag((u + 0j) * (1j + 1j * i)),
    "integral": lambda u, i: u + integrate.quad(lambda t: (i + 1) * u[0] * t, 0, 1)[0],
    "argument": lambda u, i: BY_PULLBACK(u, i + 2.0),
    "keyword": lambda u, i: BY_TANGENT(u, k=-1 - i),
    "elementwise": lambda u, i: BY_PARTIAL(u, k=i + 2.0),
}


@pytest.mark.parametrize("name", SAME_VALUES_AT_ZERO)
def test_another_slope_at_the_same_values_is_refused(name):
    step, u = SAME_VALUES_AT_ZERO[name], np.zeros(2)

    def late_binding(u):
        for i in range(2):
            u = ad.checkpoint(lambda u: step(u, i))(u)  # noqa: B023
        return np.sum(u)

    with pytest.raises(ad.DualadError, match="same twice"):
        ad.grad(late_binding)(u)
    block = ad.checkpoint(step)
    expected = differences(lambda u: np.sum(step(step(u, 0), 1)), u)
    assert_close(ad.grad(lambda u: np.sum(block(block(u, 0), 1)))(u), expected, 1e-6)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    "pick", [lambda k, i: k[i], lambda k, i: k[i : i + 1], lambda k, i: k[[i]]]
)
@pytest.mark.parametrize("hold", [lambda x: x, lambda x: np.array(list(x * x))])
def test_reading_another_parameter_of_the_same_value_is_refused(depth, pick, hold):
    def late_binding(x):
        rates, u = hold(x), X * x
        for i in range(4):
            step = ad.checkpoint(lambda u: u * pick(rates, i))  # noqa: B023
            u = (step if depth == 1 else ad.checkpoint(step))(u)
        return np.sum(u)

    with pytest.raises(ad.DualadError, match="same twice"):
        ad.grad(late_binding)(np.ones(4))


def test_effects_that_cannot_be_repeated_are_refused():
    def store(state):
        state["u"] = 2 * state["u"]

    def double(a, b):
        a *= b

    with pytest.raises(ValueError, match="return a new one"):
        ad.checkpoint(store)({"u": ad.Adjoint(X)})
    with pytest.raises(ValueError, match="views of one array"):
        ad.checkpoint(double)((x := ad.Adjoint(X) + 0)[1:], x[:-1])


@pytest.mark.parametrize("transform", [ad.grad, lambda f: ad.grad(ad.derivative(f))])
@pytest.mark.exhaustive(every=2)
def test_memory_is_that_of_a_square_root(transform):
    p = np.sin(np.linspace(0, 3, 5000)), 0.2
    plain, much = peak(lambda: transform(functools.partial(heat, steps=400))(p))
    got, little = peak(lambda: transform(functools.partial(heat, steps=400, wrap=ad.checkpoint))(p))
    assert_close(got[0], plain[0])
    assert_close(got[1], plain[1])
    assert little < much / 6


def test_the_sweep_frees_what_it_has_used():
    held = []

    def pullback(cotangent):
        held.append(tracemalloc.get_traced_memory()[0])
        return (cotangent,)

    probe = ad.primitive(np.positive, vjp=lambda x: (x, pullback))

    def f(x):
        x = probe(x)
        for _ in range(100):
            x = np.sin(x)
        return np.sum(probe(x))

    peak(lambda: ad.grad(f)(np.ones(10_000)))
    assert held[1] < held[0] / 10
