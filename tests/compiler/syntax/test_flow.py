"""Python's own branches and loops in a trace. `random_flow.py` runs other seeds."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import dualad as ad
import random_flow
from dualad._compiler.capture import paths
from flow_cases import CASES, JOINED, NOISE
from graphs import census, graph_of, trace_of

X = np.random.default_rng(0).uniform(0.5, 1.5, (40, 4))


def differences(f, x):
    return [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(len(x))]


@pytest.mark.parametrize("f", CASES)
def test_programs_agree_with_their_plain_calls(kernel_batch, f):
    g = kernel_batch(ad.value_and_grad(ad.adapt(f)))
    values, gradients = g(X[:8])
    np.testing.assert_allclose(values, list(map(f, X[:8].copy())), 1e-9, 1e-12)
    np.testing.assert_allclose(gradients[0], differences(f, X[0]), 1e-4, 1e-6)
    assert g.explain(X[:8]).engine == "kernel"


@pytest.mark.parametrize("f", JOINED)
def test_programs_have_one_path_and_a_short_trace(f):
    trace = trace_of(ad.grad(ad.adapt(f)), X)
    assert trace.count == 1
    assert sum(census(trace.graph).values()) < 2000


@pytest.mark.parametrize("f", ["barrier", "series", "in_an_object", "filtered", "any_and_all"])
def test_other_transforms_and_jit(f):
    f = ad.adapt(next(x for x in CASES if x.__name__ == f))
    for g in (ad.hessian(f), ad.grad(f, mode="forward")):
        np.testing.assert_allclose(ad.batch(g, device="numpy")(X[:3])[2], g(X[2]), 1e-8, 1e-12)
    np.testing.assert_allclose(ad.jit(ad.grad(f))(X[1]), ad.grad(f)(X[1]), 1e-9)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.exhaustive(every=7)
@pytest.mark.parametrize("engine", ["numpy", "jit", "boxes"])
@pytest.mark.filterwarnings("ignore")
def test_random_programs(seed, engine):
    plan = random_flow.check(seed, engine)
    assert plan is None or seed % 2 or engine == "boxes" or plan.engine != "python"


def test_nan_on_the_other_side_reaches_no_derivative(batch, mode):
    def f(x):
        if x[0] > 1:
            return np.sqrt(x[0] - 1) * np.log(x[0] - 1) * x[1]
        return x[1] ** 2

    expected = [differences(f, x) for x in X]
    np.testing.assert_allclose(batch(ad.grad(f, mode=mode))(X), expected, 1e-5, 1e-7)


def test_a_raise_fires_only_for_its_rows(batch):
    def f(x):
        for k in range(100):
            x = 1.01 * x
            if x > 10:
                raise OverflowError(k)
        return x

    np.testing.assert_allclose(batch(f)(np.array([1.0, 2.0])), np.array([1, 2]) * 1.01**100)
    with pytest.raises(OverflowError, match="69"):
        batch(f)(np.array([1.0, 5.0]))


def aliased_list(x):
    a, b = [x[0]], [x[1]]
    chosen = a if x[2] > 1 else b
    chosen[0] = x[3]
    return a[0] + 2 * b[0]


def changed_after_a_return(x):
    state = SimpleNamespace(level=x[0])

    def update():
        if x[1] > 1:
            return
        state.level = state.level * x[2]

    update()
    return state.level


def carried_under_two_names(x):
    a = b = [x[0]]
    for z in NOISE[:50]:
        b[0] = b[0] + z
        a = [0.5 * a[0] * x[1]]
    return a[0] + b[0]


def swapped_under_another_name(x):
    u, v = x * 1, x * 2
    first = u
    for z in NOISE[:41]:
        v[:] = 0.5 * u + z + 0.1 * first[0]
        u, v = v, u
    return u[1]


def written_with_the_last_in_reach(x):
    u, last = x * 1, x * 2
    for z in NOISE[:41]:
        u[0] = z
        u = 0.5 * (u + last)
        last = u
    return u[0] + last[1]


def window_past_the_end(x):
    u, total = x[0] * NOISE[:40], 0.0
    for i in range(40):
        total += u[i : i + 3].mean() + u[i - 1 : i + 1].sum()
    return total


def delay_line(x):
    line = [x[0], 0.0, 0.0]
    for z in NOISE[:50]:
        old = line.pop(0)
        line.append(old * x[1] / 2 if old > z else z)
    return line[0] + 2 * line[1] + 3 * line[2]


def removed_on_a_side(x):
    entries = {"a": x[0], "b": x[1]}
    if x[2] > 1:
        del entries["b"]
    return sum(entries.values())


def shadowed_sum(x):
    sum = max
    return sum(v * v for v in x)


def stops_before_an_error(x):
    return 1.0 * any(x[k] > 0 for k in range(9))


@pytest.mark.parametrize(
    "f",
    [
        *(aliased_list, changed_after_a_return, carried_under_two_names, delay_line),
        *(removed_on_a_side, shadowed_sum, stops_before_an_error),
        *(swapped_under_another_name, written_with_the_last_in_reach, window_past_the_end),
    ],
)
def test_python_keeps_its_meaning(f):
    np.testing.assert_allclose(ad.batch(f, device="numpy")(X), list(map(f, X)))


def test_a_log_outside_the_function_gets_no_traced_value():
    seen = {"high": False}

    def f(x):
        if x[0] > 1:
            seen["high"] = True
        return x[1]

    np.testing.assert_array_equal(ad.batch(f, device="numpy")(X), X[:, 1])
    assert seen["high"] is True


def test_the_trace_does_not_follow_the_rounds():
    def sums(count):
        return lambda x: sum(np.sin(k * x[0]) for k in range(count) if k > x[1])

    assert census(graph_of(ad.grad(sums(100)), X)) == census(graph_of(ad.grad(sums(10**5)), X))


def test_a_long_function_over_boxes_has_one_path():
    def f(x):
        return sum((x[0] - k / 99) ** 2 * x[1] if x[0] > k / 99 else x[2] for k in range(200))

    g, boxes = ad.batch(ad.value_and_grad(f), device="numpy"), ad.Interval(X - 0.6, X - 0.3)
    assert np.all(g(boxes)[0].contains(list(map(f, X - 0.5))))
    assert g.explain(boxes)._trace.count == 1


def test_an_unrolled_loop_is_explained():
    f = next(x for x in CASES if x.__name__ == "appended")
    reason = ad.batch(ad.adapt(f), device="numpy").explain(X).reason
    assert "A loop is unrolled: it changes path" in reason
    assert "for z in NOISE:" in reason


@pytest.mark.parametrize("transform", [ad.batch, ad.jit])
@pytest.mark.parametrize("is_foreseen", [False, True])
def test_a_trace_past_its_limit_is_given_up(transform, is_foreseen, monkeypatch):
    monkeypatch.setattr(paths, "LONGEST_TRACE", 1000)

    def f(x):
        history = [x]
        for _ in range(2000) if is_foreseen else iter(range(2000)):
            history.append(np.cos(history[-1]))
        return history[-1]

    with warnings.catch_warnings(record=True, action="always") as caught:
        np.testing.assert_allclose(transform(f)(np.ones(2)), 0.7390851332151607)
    (message,) = (str(x.message) for x in caught)
    assert "dualad.scan" in message
    assert ("for _ in range(2000)" in message) == is_foreseen
