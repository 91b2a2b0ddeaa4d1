"""What "auto" chooses beside a GPU. A CPU runtime stands in for one, with rates that are given."""

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl import devices
from dualad._compiler.pipeline import plan, selection
from dualad._compiler.pipeline.selection import Rates

X = np.random.default_rng(0).uniform(0.5, 1.5, 10**6)
RATES = {"gpu": Rates(1e-4, 1e-10, 1e-12), "cpu": Rates(5e-5, 3e-11, 1e-10)}


def light(x):
    return x * x


def heavy(x):
    return ad.fori_loop(0, 40, lambda _, y: np.sin(y), x)


@pytest.fixture
def machine(device, monkeypatch):
    """Gives the process devices of these kinds, each with or without float64."""
    real = ad.batch(np.sin, device=device).device
    monkeypatch.setattr(plan, "_no_device_told", set())
    monkeypatch.delenv("DUALAD_DEVICE")

    def install(**kinds):
        found = [devices.Device(x.upper(), "Twin", x, kinds[x], real._handle) for x in kinds]
        monkeypatch.setattr(devices, "discover", lambda: (found, []))
        return found

    return install


def test_work_for_each_byte_decides(machine, monkeypatch):
    machine(gpu=True, cpu=True)
    monkeypatch.setattr(selection, "rates_of", lambda device, _: RATES[device.kind])
    for f, kind in (light, "cpu"), (heavy, "gpu"):
        g = ad.batch(f)
        np.testing.assert_allclose(g(X)[:50], f(X[:50]))
        assert g.device.kind == kind
        assert "operations for each byte" in g.explain(X).reason
        assert f"for {kind.upper()}." in g.explain(X).reason


@pytest.mark.parametrize(("kinds", "expected"), [({"cpu": True}, "cpu"), ({}, "numpy")])
def test_a_small_job_wakes_no_gpu(machine, kinds, expected):
    gpu, *_ = machine(gpu=True, **kinds)
    g = ad.batch(light)
    np.testing.assert_array_equal(g(X[:100]), X[:100] ** 2)
    assert (g.device.kind, gpu._tested) == (expected, None)
    assert "stays on the CPU" in g.explain(X[:100]).reason


def test_a_gpu_without_float64_takes_float32_jobs(machine):
    machine(gpu=False)
    g, single = ad.batch(heavy), X.astype(np.float32)
    np.testing.assert_allclose(g(single)[:50], heavy(single[:50]), 1e-5)
    assert g.device.kind == "gpu"
    with pytest.warns(ad.DualadWarning, match="lacks float64"):
        np.testing.assert_allclose(g(X[:50]), heavy(X[:50]))
    assert g.device.kind == "numpy"


def test_arrays_keep_a_job_on_their_device(machine):
    gpu, _ = machine(gpu=True, cpu=True)
    queue = gpu.queue
    from pyopencl.array import to_device

    g, x = ad.batch(light), to_device(queue, X[:100])
    np.testing.assert_array_equal(g(x).get(), X[:100] ** 2)
    assert g.device is gpu
    with pytest.raises(ad.DeviceError, match="lie on"):
        ad.batch(light, device="cpu")(x)


def test_rates_are_measured_once(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("DUALAD_CACHE_DIR", str(tmp_path))
    first, second = machine(gpu=True, cpu=True)
    rates = selection.rates_of(first, np.dtype(float))
    assert min(rates) > 0
    assert selection.rates_of(second, np.dtype(float)) == rates  # the same hardware, from the disk
