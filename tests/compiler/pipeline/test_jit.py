"""`jit` gives what the function gives, whichever way it runs it, and never a stale result."""

import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize

import dualad as ad
from control_cases import FUNCTIONS, LOOPS, X, exploding
from dualad._compiler.pipeline import replay
from oracles import assert_close
from rule_oracle import CONVENTIONS
from workloads import WORKLOADS


@pytest.fixture(params=["interpreter", "kernel", "numpy"])
def way(request, monkeypatch):
    if request.param == "kernel" and ad.batch(abs).device.kind != "cpu":
        pytest.skip("the tests' first device is no OpenCL CPU")
    monkeypatch.setattr(replay, "_LAUNCH", -1e18 if request.param == "kernel" else 1e18)
    if request.param == "numpy":
        monkeypatch.setattr(replay, "is_straight", lambda program: False)
        monkeypatch.setenv("DUALAD_DEVICE", "numpy")
    return request.param


def assert_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert type(a) is type(b)
        assert_close(a, b, 1e-10)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(name, way):
    f, inputs, _ = WORKLOADS[name]
    g = ad.value_and_grad(f)
    fast, points = ad.jit(g), np.random.default_rng(0).uniform(0.5, 1.5, (3, inputs))
    for got, x in zip(list(map(fast, points)), points, strict=True):
        assert_same(got, g(x))
    assert fast.explain(points[0]).engine == way


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", FUNCTIONS + LOOPS)
def test_control_flow(f):
    g = ad.value_and_jacobian(f)
    fast = ad.jit(g)
    for x in X[:12]:
        assert_same(fast(x), g(x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_awkward_points(mode):
    for f, x, expected in CONVENTIONS:
        assert_close(ad.jit(ad.grad(f, mode=mode))(x), expected)


def test_each_path_is_traced_once(way):
    runs = []

    def f(x):
        runs.append(None)
        return (np.sin(x), x * x)[bool(x > 0)]

    fast = ad.jit(f)
    assert_close([fast(x) for x in (2.0, -1.0, 3.0, -2.0, 1.0)], [4, np.sin(-1), 9, np.sin(-2), 1])
    assert len(runs) == 2


def test_arguments_of_all_kinds():
    def f(p, n, order, *, name="a", scale=1.0):
        return {"y": p[name][order] ** n * scale, "n": n}

    fast, p = ad.jit(f), {"a": X[0], "b": X[1].astype(np.float32)}
    for args, kwargs in [
        ((p, 2, np.array([1, 0])), {}),
        ((p, 3, np.array([1, 0])), {"scale": 2.0}),
        ((p, 3, np.array([0, 0])), {"scale": 3.0}),
        ((p, 3, np.array([0, 0])), {"name": "b"}),
        (({"a": X[:3]}, 3, 1), {}),
    ]:
        assert_close(fast(*args, **kwargs)["y"], f(*args, **kwargs)["y"], 1e-6)
    assert ad.jit(np.exp)(np.ones(2, np.float32)).dtype == np.float32
    assert_close(ad.jit(ad.grad(np.prod))([2, 3]), [3.0, 2.0])


SCALE, SETTINGS, WEIGHTS, LAYERS = 2.0, {"a": [1.0]}, np.ones(2), types.SimpleNamespace(gain=1.0)


class Model:
    bias = 1.0


MODEL = Model()


def helper(x, power=1):
    return x**power


def reads_everything(x):
    return SCALE * SETTINGS["a"][-1] * LAYERS.gain * MODEL.bias * (WEIGHTS @ helper(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(sys.modules[__name__], "SCALE", 3.0),
        lambda patch: patch.setitem(SETTINGS, "a", [4.0]),
        lambda patch: SETTINGS["a"].append(SETTINGS["a"][-1] + 1),
        lambda patch: np.add(WEIGHTS, 1, out=WEIGHTS),
        lambda patch: patch.setattr(LAYERS, "gain", 5.0),
        lambda patch: patch.setattr(Model, "bias", 6.0),
        lambda patch: patch.setitem(vars(MODEL), "bias", 7.0),
        lambda patch: patch.setattr(helper, "__defaults__", (2,)),
        lambda patch: patch.setattr(sys.modules[__name__], "helper", np.sin),
    ],
)
def test_a_change_is_noticed(change, monkeypatch):
    fast = ad.jit(reads_everything)
    before = fast(X[0]), fast(X[0])
    change(monkeypatch)
    assert_close(fast(X[0]), reads_everything(X[0]))
    assert fast(X[0]) != before[1]


def test_a_changed_closure_is_noticed():
    rate = 1.0
    fast = ad.jit(ad.grad(lambda x: rate * x))
    assert fast(1.0) == fast(1.0) == 1
    rate = 2.0
    assert fast(1.0) == 2


def test_what_cannot_be_replayed_is_called_with_one_warning():
    generator = np.random.default_rng(0)
    noisy, many = ad.jit(lambda x: x + generator.uniform()), ad.jit(exploding)
    with pytest.warns(ad.DualadWarning, match="random") as caught:
        assert len({noisy(0.0) for _ in range(3)}) == 3
    assert len(caught) == 1
    with pytest.warns(ad.DualadWarning, match=r"(?s)control_cases.*np\.maximum") as caught:
        assert_close(list(map(many, X)), list(map(exploding, X)))
    assert len(caught) == 1


def test_a_loop_that_never_ends():
    fast = ad.jit(lambda x: ad.while_loop(lambda y: y > 1, lambda y: y * x, 2.0, max_rounds=99))
    assert fast(0.5) == 1
    with pytest.raises(ad.DualadError, match="limit on rounds"):
        fast(1.0)


def test_it_composes_pickles_and_is_safe_in_threads(way):
    fast = pickle.loads(pickle.dumps(ad.jit(ad.grad(scipy.optimize.rosen))))
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(fast, X)), list(map(scipy.optimize.rosen_der, X)))
    assert_close(ad.jacobian(fast)(X[0]), scipy.optimize.rosen_hess(X[0]))
    assert_close(ad.batch(fast, device="numpy")(X), list(map(fast, X)))
    assert fast(ad.Interval(X[0])).width.max() < 1e-9
    with ad.strict(), pytest.raises(ad.NonSmoothError):
        ad.jit(ad.grad(abs))(0.0)


def test_a_large_batch_keeps_its_own_kernel():
    data = np.linspace(0, 1, 30_000)
    total = ad.batch(lambda p, y: (p - y) ** 2, in_axes=(None, 0), reduce="sum")
    fast = ad.jit(ad.grad(lambda p: total(p, data)))
    assert [fast(1.0), fast(2.0)] == pytest.approx([30_000, 90_000])
    assert "large batch" in fast.explain(1.0).reason


def test_the_shortcut_for_a_repeated_call_misses_no_change():
    rate = 1.0
    fast = ad.jit(lambda x, y: (rate / x, y.sum()))
    for _ in range(3):
        assert fast(np.array([2.0]), np.ones(2)) == (0.5, 2)
    assert fast(np.array([2.0]), np.ones(3))[1] == 3
    assert fast(np.array([2]), np.ones(2, int))[1].dtype == int
    assert ad.grad(lambda a: fast(np.array([2.0]), np.ones(2))[1] * a)(1.0) == 2
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fast(np.array([0.0]), np.ones(2))
    rate = 4.0
    assert fast(np.array([2.0]), np.ones(2)) == (2, 2)
