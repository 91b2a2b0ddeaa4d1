"""Whole programs under `jit` give the right values, in every form that their tasks can take."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import dualad as ad
import random_arrays
import whole_programs
from dualad._compiler.opencl import instructions, task_runner
from dualad._compiler.pipeline import replay
from dualad._compiler.tasks import regions
from dualad._compiler.tasks.schedule import Branch, Repeat
from oracles import assert_close
from whole_programs import KINKED, PROGRAMS, point, weighted


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, 0, tolerance * np.max(np.abs(expected)))


def check_gradient(jit, f, x, engine="kernel"):
    """The value is NumPy's, and the slopes are those of the complex step, or of differences."""
    fast, given = jit(ad.value_and_grad(ad.adapt(f))), x.copy()
    value, gradient = fast(x)
    assert fast.explain(x).engine == engine
    close(value, f(x))
    for seed in (1, 2):
        v = np.random.default_rng(seed).normal(size=x.shape)
        if f in KINKED:
            close(np.sum(gradient * v), (f(x + 1e-7 * v) - f(x - 1e-7 * v)) / 2e-7, 1e-4)
        else:
            close(np.sum(gradient * v), f(x + 1e-30j * v).imag / 1e-30, 1e-9)
    np.testing.assert_array_equal(x, given)
    np.testing.assert_array_equal(fast(x)[1], gradient)
    return fast


@pytest.mark.parametrize("f", PROGRAMS)
def test_programs(kernel_jit, f):
    check_gradient(kernel_jit, f, point(17 if f is whole_programs.cholesky else 35))


@pytest.mark.exhaustive(every=4)
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(kernel_jit, seed):
    assert random_arrays.check(seed, np.float32 if seed % 5 == 4 else np.float64) == "kernel"


@pytest.mark.oclgrind
@pytest.mark.parametrize("f", [whole_programs.mesh, whole_programs.sweeps, whole_programs.relaxed])
def test_small_programs_with_spread_tasks(kernel_jit, f, monkeypatch):
    monkeypatch.setattr(instructions, "_WORTH_SPREADING", 100)
    check_gradient(kernel_jit, f, point(11))


@pytest.mark.parametrize("shares_memory", [True, False])
def test_large_arrays_are_shared_among_cores_and_used_in_place(
    kernel_jit, shares_memory, monkeypatch
):
    if not shares_memory:
        monkeypatch.setattr(task_runner, "can_share_memory", lambda _: False)

    def f(a, b):
        c = np.sin(a[1:, 1:]) * b[:-1, :-1]
        return c, c.sum(), c.sum(0), c.max(1), a @ b, a[:70, :90] @ b[:90, :50], np.cumsum(b, 1)

    fast, x = kernel_jit(f), point(302)
    for a, b in [(x[:-1, :-1], x[1:, 1:].T), (x.ravel()[3:][: 301**2].reshape(301, 301),) * 2]:
        for found, expected in zip(fast(a, b), f(a, b), strict=True):
            close(found, expected, 1e-13)
    plan = fast.explain(a, b)
    assert ("matmul" in plan.reason) == (plan._schedule.machine.lanes > 1)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda k: fast(k * a, b)[1], range(8)))
    assert totals == [fast(k * a, b)[1] for k in range(8)]


def test_types_are_kept(kernel_jit):
    def f(x, y):
        counts = (x * 300).astype(np.uint8) + np.arange(x.size, dtype=np.uint8)
        return (
            x * x,
            np.sum(x),
            x + y,
            counts,
            counts.sum(),
            counts.min(),
            np.sort(counts),
            x > 0.5,
            np.any(x > 2),
        )

    x = point(200).ravel().astype(np.float32)[:255] / 2
    for y in x, x.astype(float):
        for found, expected in zip(kernel_jit(f)(x, y), f(x, y), strict=True):
            np.testing.assert_allclose(found, expected, 1e-6, strict=True)
    many = np.full(3_000_000, 0.1, np.float32)
    assert kernel_jit(np.sum)(many) == pytest.approx(300_000, rel=2e-6)


def test_a_zero_wins_in_fused_loops_and_in_products(kernel_jit):
    def f(a, b):
        return np.sum(np.where(a > 0, np.sqrt(a), 0)) + np.sum((a @ b)[:, 1:])

    a, b = point(20) - 0.5, point(20)
    b[:, 0] = np.inf
    expected = np.where(a > 0, 0.5 / np.sqrt(abs(a)), 0) + b[:, 1:].sum(1)
    close(kernel_jit(ad.grad(f))(a, b), expected)


def test_an_error_is_raised_by_the_function(kernel_jit):
    solve, index = kernel_jit(np.linalg.solve), kernel_jit(lambda x: (2 * x)[x[0, 0].astype(int)])
    a = point(20) + np.eye(20)
    close(solve(a, a), np.eye(20))
    with pytest.raises(np.linalg.LinAlgError):
        solve(0 * a, a)
    close(index(a), 2 * a[1])
    with pytest.raises(IndexError):
        index(a * 1e9)


def test_a_long_run_is_cut_into_launches(kernel_jit, monkeypatch):
    monkeypatch.setattr(instructions, "_WORK_OF_A_LAUNCH", 5000)
    launches, launch = [], task_runner.TaskRunner._launch
    monkeypatch.setattr(
        task_runner.TaskRunner, "_launch", lambda *a, **k: launches.append(0) or launch(*a, **k)
    )
    check_gradient(kernel_jit, whole_programs.leapfrog, point(24))
    assert len(launches) > 75


def test_without_fusion(kernel_jit, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_STEPS", 0)
    monkeypatch.setattr(regions, "_MOST_SCALARS", 0)
    check_gradient(kernel_jit, whole_programs.triangle, point(33))


def model(x, scale):
    u = x * scale
    for _ in range(40):
        u = u + 0.01 * np.sin(u) * x if u[0, 0] > 0 else -u
    return weighted(u)


def test_transforms_of_jit_are_compiled(kernel_jit, monkeypatch):
    monkeypatch.setattr(replay, "_ALLOWANCE", 5.0)
    runs = []

    def counted(x, scale):
        runs.append(None)
        return model(x, scale)

    fast, x, v = kernel_jit(counted), point(12), point(12, 1)

    def exact(x):
        return model(x + 1e-30j * v, 2.0).imag / 1e-30

    close(np.sum(ad.grad(fast)(x, 2.0) * v), exact(x))
    traced = len(runs)
    close(ad.jvp(lambda x: fast(x, 2.0), (x,), (v,))[1], exact(x))
    close(ad.grad(fast, 1)(x, 2.0), model(x, 2 + 1e-30j).imag / 1e-30)
    hessian = np.sum(ad.hvp(lambda x: fast(x, 2.0))(x, v) * v)
    close(hessian, (exact(x + 1e-5 * v) - exact(x - 1e-5 * v)) / 2e-5, 1e-7)
    assert len(runs) <= 2 * traced
    close(np.sum(kernel_jit(ad.hvp(lambda x: model(x, 2.0)))(x, v) * v), hessian)


def test_a_transform_of_jit_meets_each_path_and_later_writes(kernel_jit, monkeypatch):
    monkeypatch.setattr("dualad._compiler.pipeline.composition._WORTH_COMPILING", 0)
    fast, data = kernel_jit(lambda x, w: (np.exp(x) * w, x**3)[bool(x[0] > 0)]), np.ones(20)

    def f(x):
        y = fast(x, data)
        data[:] += 1
        y[0] = 0
        return np.sum(y)

    x, rest = np.linspace(-1, 1, 20), np.arange(20) > 0
    close(ad.grad(f)(x), np.exp(x) * rest)
    close(ad.grad(f)(-x), 3 * x**2 * rest)
    close(ad.grad(lambda a: np.sum(kernel_jit(lambda x: a * x)(a * x**2)))(2.0), 4 * x @ x)


def chain(x, coupling):
    total = np.sum(x**4) + np.sum(np.sin(coupling @ x))
    for i in range(len(x) - 1):
        total += x[i] * np.exp(x[i + 1])
    return total


def test_sparse_matrices(kernel_jit):
    x, fast = np.linspace(0.1, 1, 70), kernel_jit(ad.sparse_hessian(chain))
    for offset in 0, 0, 5:
        x, coupling = x + 0.1, np.eye(70) + np.eye(70, k=offset)
        found, expected = fast(x, coupling), ad.sparse_hessian(chain)(x, coupling)
        assert type(found) is scipy.sparse.csr_array
        np.testing.assert_array_equal(found.indices, expected.indices)
        beside = np.diag(np.exp(x[1:]), 1)
        diagonal = 12 * x**2 + np.append(0, x[:-1] * np.exp(x[1:]))
        coupled = coupling.T * np.sin(coupling @ x) @ coupling
        close(found.toarray(), np.diag(diagonal) + beside + beside.T - coupled)
    assert fast.explain(x, coupling).engine == "kernel"
    arrow = kernel_jit(ad.sparse_jacobian(lambda x: np.append(x[1:] * x[0], x @ x)))
    close(arrow(x).toarray(), np.vstack([np.c_[x[1:], x[0] * np.eye(69)], 2 * x]))


def test_the_patterns_that_a_sparse_transform_remembers_are_no_state(kernel_jit):
    x, eager = np.linspace(0.1, 1, 70), ad.sparse_hessian(chain)
    fast = kernel_jit(eager)
    before = fast.explain(x, np.eye(70))._schedule
    eager(x[:5], np.eye(5))
    assert fast.explain(x, np.eye(70))._schedule is before is not None


def arena(jit, f, x):
    """The bytes that the gradient's buffers take."""
    schedule = jit(ad.grad(f)).explain(x)._schedule
    return instructions.Instructions(schedule, 1).size


def test_a_checkpoint_saves_memory(kernel_jit):
    def unrolled(wrap):
        def block(u):
            for _ in range(7):
                u = np.sin(np.sin(np.sin(u)) + np.roll(u, 1, 0))
            return u

        def f(u):
            for step in [wrap(block)] * 10:
                u = step(u)
            return weighted(u)

        return f

    x = point(40)
    assert 3 * arena(kernel_jit, unrolled(ad.checkpoint), x) < arena(
        kernel_jit, unrolled(lambda f: f), x
    )
    check_gradient(kernel_jit, unrolled(ad.checkpoint), x)


def test_a_checkpoint_that_changes_is_refused(kernel_jit):
    def f(x):
        for k in (1, 2):
            x = ad.checkpoint(lambda u: np.sin(u)[::k].sum() * u)(x)  # noqa: B023
        return x.sum()

    with pytest.raises(ad.DualadError, match="same twice"):
        kernel_jit(ad.grad(f))(point(9))


def test_a_long_loop_takes_bounded_memory_and_a_call_allocates_only_its_result(kernel_jit):
    def f(x):
        u = x
        for _ in range(2500):
            u = u + 1e-3 * np.sin(u * x)
        return weighted(u)

    x = point(20)
    assert arena(kernel_jit, f, x) < 300 * x.nbytes
    fast = check_gradient(kernel_jit, f, x)
    tracemalloc.start()
    fast(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes


@pytest.mark.parametrize("f", [whole_programs.seidel, whole_programs.triangle])
def test_the_way_back_over_element_loops_is_linear_work(kernel_jit, f):
    def work(n):
        plan = kernel_jit(ad.grad(f)).explain(point(n))
        return sum(task.work * count for task, count in regions.tasks_of(plan._schedule.body))

    assert work(160) < 4.5 * work(80)


def test_equal_loops_share_their_code(kernel_jit):
    def source(n):
        schedule = kernel_jit(ad.grad(whole_programs.covariance)).explain(point(n))._schedule
        return instructions.Instructions(schedule, 1).source()

    assert source(60).count("\nTASK") < 1.3 * source(30).count("\nTASK") < 100


def test_the_function_is_called_where_that_is_quicker(real_costs):
    data, x = np.ones(1 << 22), np.ones(100)
    for f, words in [(lambda x: x + 1, "as quick"), (ad.grad(lambda x: data[0] * x @ x), "34 MB")]:
        fast = ad.jit(f)
        assert_close(fast(x), f(x))
        assert fast.explain(x).engine == "python"
        assert words in fast.explain(x).reason
    data[0] = 2
    assert_close(fast(x), 4 * x)


def test_a_large_array_is_watched_unless_it_cannot_change(real_costs, device):
    for data in np.ones(5000), np.frombuffer(np.ones(1 << 22).tobytes()):
        fast, x = (
            ad.jit(ad.grad(lambda x, data=data: data[4999] * np.sum(np.sin(x)))),
            np.zeros(900),
        )
        assert fast.explain(x).engine == "kernel"
        if data.flags.writeable:
            data[4999] = 3
        assert_close(fast(x), np.full(900, data[4999]))


def test_a_side_that_is_not_taken_costs_nothing(kernel_jit):
    def f(x):
        for _ in range(50):
            x = np.tanh(x @ x) if x[0, 0] > 5 else 0.99 * x
        return np.sum(x)

    def unbranched(block):
        loops = (
            task for item in block if isinstance(item, Repeat) for task in unbranched(item.body)
        )
        return [*(item for item in block if not isinstance(item, Branch)), *loops]

    fast, x = kernel_jit(ad.grad(f)), point(60)
    close(fast(x), np.full(x.shape, 0.99**50))
    close(fast(y := x / 500 + 6 * np.eye(60)), ad.grad(f)(y))
    assert (
        max(getattr(task, "work", 0) for task in unbranched(fast.explain(x)._schedule.body))
        < 20 * x.size
    )


@pytest.mark.parametrize("rule", ["jvp", "vjp"])
def test_a_black_box_is_called_between_the_kernels(kernel_jit, rule, mode):
    def moments(a):
        return np.array([math.fsum(a), math.fsum(a * a)])

    rules = {
        "jvp": lambda a, t: (moments(*a), np.array([math.fsum(*t), 2 * math.fsum(a[0] * t[0])])),
        "vjp": lambda a: (moments(a), lambda c: (float(c[0]) + 2 * float(c[1]) * np.array(a),)),
    }
    box, x = ad.primitive(moments, **{rule: rules[rule]}), np.linspace(0, 1, 20)
    fast = kernel_jit(ad.grad(lambda x: box(np.sin(x)) @ [3, 1], mode=mode))
    for y in x, 2 * x:
        close(fast(y), 3 * np.cos(y) + np.sin(2 * y))
    assert "the rule of the primitive moments" in fast.explain(x).reason
