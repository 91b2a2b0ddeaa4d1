"""pyopencl's arrays in a batch, and how little a call allocates and copies."""

import pickle

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl import launcher

X = np.random.default_rng(0).uniform(0.5, 1.5, (5003, 3))
#: The flags of a few launches, and the parameters of a model
FEW_BYTES = 200
# pyopencl compiles its own arithmetic, and Intel's compiler always has something to say.
pytestmark = pytest.mark.filterwarnings("ignore:Non-empty compiler output")


def f(x):
    return np.sin(x[0]) * x[1] ** 2 / x[2]


def slopes(x):
    a, b, c = x.T
    return np.stack([np.cos(a) * b**2 / c, 2 * np.sin(a) * b / c, -np.sin(a) * b**2 / c**2], 1)


@pytest.fixture
def there(kernel_batch, monkeypatch):
    """The device, and a function that puts an array on it."""
    device = kernel_batch(f).device
    queue = device.queue
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")
    from pyopencl.array import to_device

    return device, lambda x: to_device(queue, x)


@pytest.fixture
def traffic(there):
    from traffic import traffic

    return lambda: traffic(there[0])


@pytest.mark.oclgrind
def test_results_stay_on_the_device(kernel_batch, there):
    device, put = there
    g = kernel_batch(ad.value_and_grad(f))
    for rows in (37, 3, 0):
        values, gradients = g(put(X[:rows]))
        assert type(values) is type(gradients) is type(put(X))
        assert values.context == device.context
        np.testing.assert_allclose(gradients.get(), slopes(X[:rows]))
        np.testing.assert_array_equal((2 * values).get(), 2 * g(X[:rows])[0])


def test_a_chain_copies_nothing(kernel_batch, there, traffic):
    first = kernel_batch(ad.grad(f))
    second = kernel_batch(ad.adapt(lambda y, z: y[0] * z if z > 1 else np.take(y, int(2 * z))))
    x = there[1](X)
    second(first(x), x[:, 2])
    with traffic() as seen:
        found = second(first(x), x[:, 2])
    assert (seen.launches, seen.buffers) == (2, 0)
    assert seen.bytes < FEW_BYTES
    expected = np.where(X[:, 2] > 1, slopes(X)[:, 0] * X[:, 2], slopes(X)[:, 1])
    np.testing.assert_allclose(found.get(), expected)


def test_views_and_other_axes(kernel_batch, there):
    g, x, columns = kernel_batch(ad.grad(f)), there[1](X), there[1](np.asfortranarray(X))
    for given, expected in [(x[7:], X[7:]), (x[::-3], X[::-3]), (columns[5:90], X[5:90])]:
        np.testing.assert_array_equal(g(given).get(), g(expected))
    cube = X[:5000].reshape(50, 100, 3)
    across = kernel_batch(lambda m: m[::9].T, in_axes=1)
    np.testing.assert_array_equal(across(there[1](cube)).get(), across(cube))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint64, bool])
def test_other_types(kernel_batch, there, dtype):
    x = (X * 3 - 1.5).astype(int if dtype is bool else float).astype(dtype)
    g = kernel_batch(lambda v, w: (v[::-1] * v, v[0] > v[1], w * np.float32(2)))
    found = g(there[1](x), X[:, 0].astype(np.float32))
    for got, expected in zip(found, g(x, X[:, 0].astype(np.float32)), strict=True):
        np.testing.assert_array_equal(got.get(), expected, strict=True)


def test_many_launches_fill_one_result(kernel_batch, there, traffic, monkeypatch):
    monkeypatch.setattr(launcher, "_FIRST_WORK", 1)
    g = kernel_batch(lambda x: (f(x) + 0.12345, ad.grad(f)(x)))
    with traffic() as seen:
        values, gradients = g(there[1](X))
    assert seen.launches > 1
    np.testing.assert_allclose(values.get(), f(X.T) + 0.12345)
    np.testing.assert_allclose(gradients.get(), slopes(X))


@pytest.mark.oclgrind
def test_a_zero_wins_on_the_device_too(kernel_batch, there, traffic):
    x = X[:40].copy()
    x[::7] = 0
    g, given = (
        kernel_batch(ad.grad(lambda x: np.sqrt(x[0]) * x[1] * x[2] + x[0] * x[1])),
        there[1](x),
    )
    with traffic() as seen:
        found = g(given)
    assert (seen.launches, seen.bytes < FEW_BYTES) == (2, True)
    assert not found.get()[::7].any()
    np.testing.assert_array_equal(found.get(), g(x))


def test_rows_that_leave_the_kernel(kernel_batch, there):
    def forks(x):
        if x[0] >= 1.5:
            raise ArithmeticError(x[0])
        return sorted(x)[1] + 1j * x[0]

    np.testing.assert_allclose(
        kernel_batch(forks)(there[1](X)).get(), np.median(X, 1) + 1j * X[:, 0]
    )
    with pytest.raises(ArithmeticError, match=r"1\.5"):
        kernel_batch(forks)(there[1](np.append(X, [[1.5, 1, 1]], 0)))
    on_numpy = ad.batch(ad.grad(f), device="numpy")(there[1](X))
    np.testing.assert_allclose(on_numpy.get(), slopes(X))


def test_boxes(kernel_batch, there, traffic):
    put = there[1]
    first, second = kernel_batch(lambda x: np.sqrt(x - 0.6)), kernel_batch(ad.grad(f))
    boxes, expected = ad.Interval(put(X), put(X + 0.01)), second(first(ad.Interval(X, X + 0.01)))
    second(first(boxes))
    with traffic() as seen:
        found = second(first(boxes))
        lo, hi = found.lo, found.hi
    assert isinstance(found, ad.Interval)
    assert seen.bytes < FEW_BYTES
    np.testing.assert_array_equal(lo.get(), expected.lo)
    np.testing.assert_array_equal(hi.get(), expected.hi)
    np.testing.assert_array_equal(found.is_continuous, expected.is_continuous)
    assert expected.is_empty.any()
    assert np.all(pickle.loads(pickle.dumps(found + 1)).equals(expected + 1))
    assert np.all(pickle.loads(pickle.dumps(found)).equals(expected))


def test_a_box_keeps_its_own_ends(kernel_batch, there):
    lo = there[1](X[:, 0].copy())
    boxes = ad.Interval(lo, lo + 1)
    lo.fill(-9)
    assert np.all(kernel_batch(lambda x: 2 * x)(boxes).contains(2 * X[:, 0] + 1))
    np.testing.assert_array_equal(boxes.lo.get(), X[:, 0])


def test_an_optimiser_copies_its_data_once(kernel_batch, there, traffic):
    def misfit(p, row, t):
        return np.sum((p[0] * row[0] + p[1] * (row[2] * np.exp(t)) - row[1]) ** 2)

    data, t = np.tile(X, (9, 1)), np.linspace(0, 1, 4000)
    loss = ad.value_and_grad(kernel_batch(misfit, in_axes=(None, 0, None), reduce="sum"))
    given = there[1](data), there[1](t[:40].copy())
    loss(np.ones(2), *given)
    with traffic() as seen:
        value, gradient = loss(np.array([0.3, 0.2]), *given)
    assert seen.bytes < data.nbytes / 20
    assert seen.buffers == 0
    terms = data[:, 2:] * np.exp(t[:40])
    gaps = 0.3 * data[:, :1] + 0.2 * terms - data[:, 1:2]
    np.testing.assert_allclose(value, np.sum(gaps**2))
    expected = 2 * np.sum(gaps * data[:, :1]), 2 * np.sum(gaps * terms)
    np.testing.assert_allclose(gradient, expected)


def test_sums_and_gradients_of_rows(kernel_batch, there):
    x = there[1](X)
    np.testing.assert_allclose(kernel_batch(ad.grad(f), reduce="mean")(x).get(), slopes(X).mean(0))
    rows = kernel_batch(lambda p, x: np.sin(p * x[0]), in_axes=(None, 0))
    found = ad.grad(lambda p: np.sum(rows(p, x) ** 2))(0.7)
    np.testing.assert_allclose(found, np.sum(np.sin(1.4 * X[:, 0]) * X[:, 0]))


def test_bad_input(kernel_batch, there):
    import pyopencl as cl

    device, put = there
    context = cl.Context(device.context.devices)
    foreign = cl.array.to_device(cl.CommandQueue(context), X)
    with pytest.raises(ad.DeviceError, match=r"device\.queue"):
        kernel_batch(f)(foreign)
    with pytest.raises(TypeError, match="complex"):
        kernel_batch(f)(put(X + 0j))
    with pytest.raises(ValueError, match="lo > hi"):
        ad.Interval(put(X), put(X - 1))
    with pytest.raises(ValueError, match="one shape"):
        ad.Interval(put(X), X)
    with pytest.raises(ad.DeviceError, match="no OpenCL device"):
        _ = ad.batch(f, device="numpy").device.queue


@pytest.mark.parametrize("given", [X, ad.Interval(X, X + 0.1)], ids=["points", "boxes"])
def test_a_repeated_call_allocates_no_buffer(kernel_batch, traffic, given):
    g = kernel_batch(
        lambda x, t: ad.grad(f)(x) * np.sum(np.cumsum(t * x[0]) ** 2), in_axes=(0, None)
    )
    g(given, np.ones(50))
    with traffic() as seen:
        g(given, np.zeros(50))
    assert (seen.launches, seen.buffers) == (1, 0)


def test_copies_overlap_the_kernels_of_a_gpu(device, monkeypatch):
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "gpu")
    monkeypatch.setattr(launcher, "_STAGED_BYTES", 48 * 1024)
    g = ad.batch(ad.grad(f), device=device)
    from traffic import traffic

    with traffic(g.device) as seen:
        np.testing.assert_allclose(g(X), slopes(X))
    assert seen.launches >= 5
    assert seen.queues[-1] == seen.queues[-3] != seen.queues[-2]
    assert seen.waiting < FEW_BYTES < 2 * X.nbytes <= seen.bytes


def test_a_loop_is_not_taken_for_its_most_rounds(kernel_batch, traffic):
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    with traffic() as seen:
        found = kernel_batch(halved)(np.full(10**6, 3.0))
    assert np.all(found == 0.75)
    assert seen.launches < 12


def test_buffers_do_not_overlap(device, monkeypatch):
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", "cpu")
    g, spans = ad.batch(lambda a, b, c: a * b - c, device=device), []
    import pyopencl as cl

    def noted(context, flags, *args, hostbuf=None, make=cl.Buffer):
        spans.extend([] if hostbuf is None else [np.lib.array_utils.byte_bounds(hostbuf)])
        return make(context, flags, *args, hostbuf=hostbuf)

    monkeypatch.setattr(cl, "Buffer", noted)
    x = X.ravel()
    np.testing.assert_array_equal(g(x[:99], x[:99], x[99:198]), x[:99] ** 2 - x[99:198])
    (_, end), (start, _) = sorted(spans)
    assert end <= start


def test_the_rounds_of_a_proof_use_their_buffers_again(kernel_batch, traffic):
    g = kernel_batch(ad.value_and_grad(f))
    sizes = [8, 300, 64, 1000, 8]
    for _ in range(2):
        with traffic() as seen:
            for rows in sizes:
                g(ad.Interval(X[:rows], X[:rows] + 0.1))
    assert (seen.launches, seen.buffers) == (len(sizes), 0)
