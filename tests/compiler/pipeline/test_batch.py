"""`batch` on every engine: sizes, layouts, shared data, loops and NaN."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize

import dualad as ad
from dualad._compiler.opencl import launcher
from oracles import assert_close, complex_step
from workloads import WORKLOADS

rng = np.random.default_rng(0)


def f(x):
    return x[0] * np.sin(x[1]) + x[2] ** 2


def gradient_of_f(X):
    return np.stack([np.sin(X[:, 1]), X[:, 0] * np.cos(X[:, 1]), 2 * X[:, 2]], axis=1)


def points(*shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(batch, mode, name):
    function, inputs, _ = WORKLOADS[name]
    X = points(37, inputs)
    values, gradients = batch(ad.value_and_grad(function, mode=mode))(X)
    assert_close(values, function(X.T))
    assert_close(gradients[::9], [complex_step(function, x) for x in X[::9]])


@pytest.mark.oclgrind
def test_any_number_of_points(batch):
    g = batch(ad.value_and_grad(f, mode="forward"))
    for rows in (0, 1, 2, 7, 8, 9, 15, 16, 17, 63, 65, 257, 1009):
        X = points(rows, 3)
        values, gradients = g(X)
        assert_close(values, f(X.T))
        assert_close(gradients, gradient_of_f(X))


def test_a_million_points(batch):
    X = points(1_000_003, 3)
    assert_close(batch(ad.grad(f, mode="forward"))(X), gradient_of_f(X))


@pytest.mark.oclgrind
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_any_width_of_row(batch, dtype):
    arrays = [points(19, width).astype(dtype) for width in (0, 1, 5, 8, 13, 16, 40, 129)]
    for got, x in zip(
        batch(lambda *xs: tuple(2 * x[::-1] for x in xs))(*arrays), arrays, strict=True
    ):
        assert got.dtype == dtype
        assert_close(got, 2 * x[:, ::-1], 0)


@pytest.mark.oclgrind
def test_any_layout(batch):
    g, big = batch(ad.grad(f)), points(60, 7)
    read_only = big[:, :3].copy()
    read_only.flags.writeable = False
    unaligned = np.zeros(60 * 24 + 1, np.uint8)[1:].view(float).reshape(60, 3)
    unaligned[...] = read_only
    layouts = [
        *(big[::2, 1::2], big[::-1, :3], np.asfortranarray(read_only), read_only, read_only[1:]),
        *(np.broadcast_to(big[0, :3], (20, 3)), unaligned, read_only.astype(">f8")),
        *((5 * read_only).astype(int), read_only.tolist(), list(read_only)),
    ]
    for X in layouts:
        before = np.array(X, float)
        got = g(X)
        assert (got.dtype, got.flags.c_contiguous, got.flags.writeable) == (float, True, True)
        assert_close(got, gradient_of_f(before))
        np.testing.assert_array_equal(X, before)


@pytest.mark.oclgrind
def test_input_larger_than_a_buffer_goes_in_chunks(kernel_batch, monkeypatch):
    g, X = kernel_batch(ad.grad(f)), points(1001, 3)
    X[700, 0] = np.nan
    runtime, sizes = g.device._runtime(), []
    monkeypatch.setattr(runtime, "largest_buffer", 4096)
    launch = runtime.launch

    def spy(kernel, items, group, *args, **options):
        sizes.extend(arg.size for arg in args if hasattr(arg, "int_ptr"))
        return launch(kernel, items, group, *args, **options)

    monkeypatch.setattr(runtime, "launch", spy)
    assert_close(g(X), gradient_of_f(X))
    assert 2048 < max(sizes) <= 4096


def test_results_stay_intact_when_memory_is_used_again(kernel_batch):
    g, X = kernel_batch(lambda x: 2 * x), points(100_000)
    kept = g(X)[5:10]  # only a view of the result lives on
    for shift in range(1, 4):
        assert_close(g(X + shift), 2 * (X + shift), 0)
    assert_close(kept, 2 * X[5:10], 0)


@pytest.mark.oclgrind
def test_nan_stays_in_its_row(batch, mode):
    g, X = batch(ad.value_and_grad(f, mode=mode)), points(50, 3)
    clean = g(X)
    X[17, 1], X[30, 1] = np.nan, 1e22
    values, gradients = g(X)
    assert np.isnan(values[17])
    assert_close(gradients, gradient_of_f(X))
    for got, expected in zip((values, gradients), clean, strict=True):
        np.testing.assert_array_equal(np.delete(got, [17, 30], 0), np.delete(expected, [17, 30], 0))


def test_zero_wins_even_where_nan_would_be_hidden(batch, mode):
    slope = ad.grad(lambda x: np.sqrt(x[0] * x[1]) + x[0], mode=mode)
    g = batch(lambda x: (slope(x)[0] > 0.5, np.cos(x[0] * 1e30) < 2))
    assert np.all(g(np.array([[1.0, 0.0], [1.0, 1.0]])))


def test_the_users_arithmetic_is_not_fused_or_reordered(batch):
    X = points(100, 1).repeat(2, axis=1)
    assert not batch(lambda x: np.sqrt(x[0] * x[0] - x[1] * x[1]))(X).any()
    got = batch(lambda x: [x * 0.0, 1 / (x + 0.0), x - x, x / 3])([np.inf, -0.0, 0.7])
    assert_close(got[:2], [[np.nan, 0.0, np.nan, np.inf], [0.0, np.inf, 0.0, 0.0]])
    assert got[2, 3] == 0.7 / 3


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_hessians(batch, mode, n):
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    X = points(5, n)
    assert_close(
        batch(ad.hessian(rosenbrock, mode=mode))(X), list(map(scipy.optimize.rosen_hess, X))
    )


def test_other_transforms(batch):
    X, V = points(9, 3), rng.normal(size=(9, 3))

    def everything(x, v):
        along = ad.jvp(f, (x,), (v,))[1], ad.vjp(np.sin, x)[1](v)[0], ad.hvp(f)(x, v)[2]
        return *along, ad.derivative(np.sin, 3)(x), ad.grad(lambda t: t * ad.stop_gradient(t))(x[0])

    expected = np.sum(gradient_of_f(X) * V, 1), np.cos(X) * V, 2 * V[:, 2], -np.cos(X), X[:, 0]
    for got, want in zip(batch(everything)(X, V), expected, strict=True):
        assert_close(got, want)


def test_structures_axes_and_kinds(batch):
    def g(p, column, mask, *, scale):
        total = p["a"] * column * scale
        return {
            "total": np.where(mask, total, p["b"]),
            "flags": (total > 2, np.sum(total > 2)),
            "c": 1.5,
        }

    a, b, columns, mask = points(6), points(2), points(2, 6), points(6, 2) > 1
    got = batch(g, in_axes=({"b": None, "a": 0}, -1, 0))({"a": a, "b": b}, columns, mask, scale=2.0)
    total = a[:, None] * columns.T * 2
    assert_close(got["total"], np.where(mask, total, b))
    np.testing.assert_array_equal(got["flags"][0], total > 2, strict=True)
    np.testing.assert_array_equal(got["flags"][1], np.sum(total > 2, axis=1), strict=True)
    assert_close(got["c"], np.full(6, 1.5))


def test_float32_computes_in_float32(batch, mode):
    function, inputs, _ = WORKLOADS["black_scholes"]
    X = points(41, inputs)
    g = batch(ad.value_and_grad(function, mode=mode))
    for single, double in zip(g(X.astype(np.float32)), g(X), strict=True):
        assert single.dtype == np.float32
        assert_close(single, double, 1e-5)
    assert not batch(lambda x: (x + 1e-10) - x)(np.ones(3, np.float32)).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nested_sines_do_not_crash_the_compiler(kernel_batch, dtype):
    X = points(5, 2).astype(dtype)
    got = kernel_batch(ad.grad(lambda x: np.sum(np.sin(np.sin(x)))))(X)
    assert_close(got, np.cos(np.sin(X)) * np.cos(X), 1e-6)


def misfit(p, t, y):
    return np.sum((p[0] * np.exp(-p[1] * t) + p[2] - y) ** 2)


def test_shared_data_are_arguments_and_sums_stay_loops(batch, mode):
    g, P = batch(ad.value_and_grad(misfit, mode=mode), in_axes=(0, None, None)), points(11, 3)
    sources = []
    for count in (100, 100, 100_000):
        t, y = rng.uniform(0, 2, (2, count))
        assert_close(g(P, t, y)[1], [complex_step(lambda p: misfit(p, t, y), p) for p in P], 1e-11)  # noqa: B023
        sources.append(g.source(P, t, y))
    assert sources[0] == sources[1] == sources[2].replace("100000", "100")
    assert len(re.findall(r"FOR \(int i\d", sources[2])) == 1
    assert "#define SCRATCH_SIZE 0" in sources[2]


def test_shared_values_that_steer_the_trace(batch):
    def g(x, power, kind, rate, data, index):
        y = x[index] ** power if kind == "power" else x[index]
        return np.sum(y) * (np.median(data) if rate > 0 else np.sum(data[data > 1]))

    run, X = batch(g, in_axes=(0, *[None] * 5)), points(5, 3)
    for rest in [
        (2, "power", 0.5, points(4), np.array([0, 0])),
        (3, "power", 0.5, points(4) + 1, np.array([0, 2])),
        (3, "plain", -0.5, points(4), np.array([0, 2])),
    ]:
        assert_close(run(X, *rest), [g(x, *rest) for x in X])


W1, W2, W3 = rng.normal(size=(50, 40)) / 7, rng.normal(size=(60, 50)) / 7, rng.normal(size=60)
GROUPS, NOISE = rng.integers(0, 40, 200), rng.normal(size=200)


def network(x):
    return W3 @ np.tanh(W2 @ np.tanh(W1 @ x))


def heat(x):
    u = x * 1
    for _ in range(12):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
    return np.sum(u * u)


def normalised(x):
    for _ in range(8):
        x = np.exp(x - np.mean(x)) / np.sqrt(np.sum(x * x))
    return np.log(np.sum(x)) + np.prod(1 + x)


def random_effects(x):
    return np.sum((np.exp(x)[GROUPS] - NOISE) ** 2) + sum(x[i] * x[i + 1] for i in range(39))


def pairs(x):
    d = x[:, None] - x[None, :]
    return (
        np.sum(np.exp(-d * d).reshape(50, 32)[::3].T[1:] ** 2)
        + np.concatenate([x, x**2]) @ NOISE[:80]
    )


@pytest.mark.parametrize(
    "function",
    [network, heat, normalised, pytest.param(random_effects, marks=pytest.mark.oclgrind), pairs],
)
def test_long_arrays(batch, mode, function):
    g, X = batch(ad.value_and_grad(function, mode=mode)), points(9, 40)
    values, gradients = g(X)
    assert_close(values, list(map(function, X)))
    assert_close(gradients[::4], [complex_step(function, x) for x in X[::4]])
    assert g.source(X).count("const real v") < 4000


def test_scratch_memory_that_is_short(kernel_batch, monkeypatch):
    monkeypatch.setattr(launcher, "_SCRATCH_BYTES", 20_000)
    X = points(203, 40)
    assert_close(kernel_batch(network)(X), list(map(network, X)))


def test_forward_mode_is_sparse():
    function, inputs, _ = WORKLOADS["rosenbrock"]
    forward, reverse = (
        ad.batch(ad.grad(function, mode=mode), device="numpy").source(points(1, inputs))
        for mode in ("forward", "reverse")
    )
    assert forward.count("const real v") < 1.2 * reverse.count("const real v")


def test_kernel_shapes(monkeypatch):
    g = ad.batch(f, device="numpy")
    assert re.search(r"#define LANES (8|16)\n", g.source(points(1, 3)))
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "gpu")
    assert "#define LANES 1\n" in g.source(points(1, 3))


def test_printing_while_tracing(capsys):
    ad.batch(ad.grad(lambda x: print(f"{x:.2f}") or x), device="numpy")([1.0])
    assert capsys.readouterr().out == "<traced float64[]>\n"


def test_users_names_stay_out_of_the_source():
    name = "*/ #error name"
    assert name not in ad.batch(lambda p: {name: p[name]}, device="numpy").source({name: points(2)})


def test_batch_inside_other_transforms(mode, monkeypatch):
    X = points(6, 3)
    assert_close(ad.grad(lambda X: np.sum(ad.batch(f)(X)), mode=mode)(X), gradient_of_f(X))
    by_closure = ad.grad(lambda c: np.sum(ad.batch(lambda x: c * c * f(x))(X)), mode=mode)
    assert_close(by_closure(3.0), 6 * np.sum(f(X.T)))
    assert_close(
        ad.batch(ad.batch(ad.grad(f, mode=mode)))(X.reshape(2, 3, 3)),
        gradient_of_f(X).reshape(2, 3, 3),
    )


def test_a_named_device_is_not_replaced_inside_a_transform(device):
    with pytest.raises(ad.LostDerivativeError, match="Leave out `device`"):
        ad.sparse_jacobian(ad.batch(f, device=device))(points(2, 3))


def test_threads_and_pickles(batch):
    g = pickle.loads(pickle.dumps(batch(ad.grad(f))))
    batches = [points(100 + i, 3) + i for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for got, X in zip(pool.map(g, batches), batches, strict=True):
            assert_close(got, gradient_of_f(X))
