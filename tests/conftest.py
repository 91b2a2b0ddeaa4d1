"""Fixtures that run a test in each mode, and on each engine.

By default the kernel tests use one working device, and mostly the CPU's shape of kernel.
`DUALAD_TEST_DEVICES=intel,pocl` asks for each named device in both shapes instead, and for the
tests marked `exhaustive` too. A missing device is then a failure.
"""

import itertools
import os
import tempfile
from collections import defaultdict
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

import dualad as ad
from dualad._compiler.pipeline import replay

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
_cache = tempfile.TemporaryDirectory(prefix="dualad-tests-")  # not the user's own
os.environ.setdefault("DUALAD_CACHE_DIR", _cache.name)
os.environ.setdefault("DUALAD_TRACEBACK", "full")
_ENGINE_FIXTURES = "batch", "kernel_batch", "kernel_jit", "some_batch", "device"


def pytest_unconfigure():
    _cache.cleanup()


def _is_kept(item, cases):
    """By default, leave out a test marked `exhaustive`, or with `every=k` keep each k-th case.

    With named devices, the first kernel runs all of a table's cases, and the others take turns.
    """
    name = item.nodeid.partition("[")[0]
    if EXHAUSTIVE:
        params = getattr(getattr(item, "callspec", None), "params", {})
        engine = next((params[x] for x in _ENGINE_FIXTURES if x in params), None)
        turns = KERNELS[1:]
        if len(params) < 2 or item.get_closest_marker("oclgrind"):
            return True
        if engine not in turns + DEVICES[1:]:
            return True
        turn = next(cases[name, engine]) + len(name)
        return turns[turn % len(turns)] in (engine, f"{engine}/cpu")
    marker = item.get_closest_marker("exhaustive")
    every = marker.kwargs.get("every") if marker else 1
    return every and next(cases[name]) % every == 0


def pytest_collection_modifyitems(config, items):
    kept, left_out, cases = [], [], defaultdict(itertools.count)
    for item in items:
        (kept if _is_kept(item, cases) else left_out).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


def _devices():
    if EXHAUSTIVE:
        return os.environ["DUALAD_TEST_DEVICES"].split(",")
    if os.environ.get("DUALAD_DEVICE") == "numpy":
        return []
    return [f"{d.platform}: {d.name}" for d in ad.devices() if d.float64][:1]


EXHAUSTIVE = bool(os.environ.get("DUALAD_TEST_DEVICES"))
DEVICES = _devices()
SHAPES = ("cpu", "gpu") if EXHAUSTIVE else ("cpu",)
_NONE = [pytest.param(None, marks=pytest.mark.skip(reason="no OpenCL device works"))]
KERNELS = [f"{device}/{shape}" for device in DEVICES for shape in SHAPES]


def _batch_on(engine, monkeypatch):
    device, _, shape = engine.rpartition("/")
    monkeypatch.setenv("DUALAD_KERNEL_SHAPE", shape)
    return partial(ad.batch, device=device)


@pytest.fixture(autouse=True)
def _default_device(request, monkeypatch):
    monkeypatch.setenv("DUALAD_DEVICE", DEVICES[0] if DEVICES else "numpy")
    # The compiler's tests have small functions, which `jit` would rather call than replay.
    if "compiler" in request.path.parts[-3:] and "real_costs" not in request.fixturenames:
        monkeypatch.setattr(replay, "_ALLOWANCE", 1e17)


@pytest.fixture
def real_costs():
    """`jit` weighs its plans as it does for users."""


@pytest.fixture(params=["forward", "reverse"])
def mode(request):
    return request.param


@pytest.fixture(params=DEVICES or _NONE)
def device(request):
    """The name of each OpenCL device."""
    return request.param


@pytest.fixture(params=KERNELS or _NONE)
def kernel_batch(request, monkeypatch):
    """`ad.batch` on each OpenCL device, in each kernel shape of this run."""
    return _batch_on(request.param, monkeypatch)


@pytest.fixture(params=KERNELS or _NONE)
def kernel_jit(request, monkeypatch):
    """`ad.jit` with a kernel for every function, on each device and in each shape of this run."""
    monkeypatch.setenv("DUALAD_DEVICE", _batch_on(request.param, monkeypatch).keywords["device"])
    monkeypatch.setattr(replay, "_LAUNCH", -1e18)
    return ad.jit


@pytest.fixture(params=["numpy/cpu", *KERNELS])
def batch(request, monkeypatch):
    """As `kernel_batch`, and on the NumPy engine too."""
    return _batch_on(request.param, monkeypatch)


@pytest.fixture(params=["numpy", *DEVICES])
def some_batch(request, mode, monkeypatch):
    """As `batch`, for what is slow to compile: a device has one shape in each mode."""
    turn = ["numpy", *DEVICES].index(request.param) + (mode == "forward")
    return _batch_on(f"{request.param}/{('cpu', 'gpu')[turn % 2]}", monkeypatch)
