"""`explain`, and the one warning that each fallback gives."""

import warnings

import numpy as np
import pytest

import dualad as ad

X = np.array([[0.3, 1.7, -2.6], [1.2, -0.4, 0.9]])


def smallest(x):
    return x[np.argsort(x)][0]


def spectrum(x):
    return np.linalg.eigvalsh(np.outer(x, x))


def test_a_plan_prints_both_forms_of_the_function(device):
    plan = ad.batch(ad.grad(lambda x: np.sin(x[0]) * x[1]), device=device).explain(X)
    assert plan.engine == "kernel"
    for part in ("engine: kernel", plan.reason, "graph(v0: f64[3]):", "program(", "cos("):
        assert part in str(plan)


def test_the_numpy_engine_is_no_fallback_if_it_was_asked_for():
    run = ad.batch(spectrum, device="numpy")
    assert (run.explain(X).engine, run(X).shape) == ("numpy", (2, 3))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("f", "engine", "cause"), [(spectrum, "numpy", "eigvalsh"), (smallest, "python", "argsort")]
)
def test_a_fallback_is_explained_in_silence_and_warns_once(f, engine, cause):
    run = ad.batch(f)
    plan = run.explain(X)
    assert plan.engine == engine
    assert cause in plan.reason
    assert f"line {f.__code__.co_firstlineno + 1}" in plan.reason
    with warnings.catch_warnings(record=True, action="always") as told:
        for rows in (X, X[:1], X):
            np.testing.assert_allclose(run(rows), list(map(f, rows)), atol=1e-14)
    assert [w.category for w in told] == [ad.DualadWarning]
    assert plan.reason in str(told[0].message)


def test_a_loop_that_was_unrolled_is_named():
    parts = [1.0, 2.0, 3.0]
    run = ad.batch(lambda x: ad.fori_loop(0, 3, lambda i, y: y + x[i:].sum() * parts[i], 0.0))
    assert "unrolled" in run.explain(X).reason


def test_jit_explains_itself():
    assert ad.jit(lambda x: x[0] * x[1]).explain(X[0]).engine == "interpreter"
    assert ad.jit(spectrum).explain(X[0]).engine == "numpy"
    plan = ad.jit(lambda x: np.unique(x)[0]).explain(X[0])
    assert (plan.engine, "unique" in plan.reason) == ("python", True)
