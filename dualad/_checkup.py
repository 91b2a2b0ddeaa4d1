"""`python -m dualad --check`: quick checks and timings of a device, for a bug report."""

from __future__ import annotations

import contextlib
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

import dualad as ad
from dualad._compiler.opencl.devices import NUMPY, Device

Batch = Callable[..., Any]
_TIMED_ROWS = 1 << 18
_FUNCTIONS = np.exp, np.log, np.sin, np.cos, np.tanh, np.arctan, np.sqrt, np.log1p


def _points(rows: int = 1003, real: Any = float) -> Any:
    return np.random.default_rng(0).uniform(0.5, 1.5, (rows, 3)).astype(real)


def _model(x: Any) -> Any:
    return np.sin(x[0]) * np.exp(x[1]) / x[2]


def _slopes(x: Any) -> Any:
    value = _model(x.T)
    return np.stack([value / np.tan(x[:, 0]), value, -value / x[:, 2]], 1)


def _swing(x: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        return state[0] + 0.01 * state[1], state[1] - 0.01 * x[1] * np.sin(state[0])

    return ad.fori_loop(0, 200, step, (x[0], x[2]))[0]


def _require_close(got: Any, expected: Any, real: Any, ulps: int = 64) -> None:
    tolerance = ulps * np.finfo(real).eps
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


def gradients(batch: Batch, real: Any) -> None:
    x = _points(real=real)
    for mode in ("forward", "reverse"):
        _require_close(batch(ad.grad(_model, mode=mode))(np.asfortranarray(x)), _slopes(x), real)


def elementary_functions(batch: Batch, real: Any) -> None:
    x = np.geomspace(1e-6, 80, 1001).astype(real)
    for got, function in zip(
        batch(lambda x: [f(x) for f in _FUNCTIONS])(x).T, _FUNCTIONS, strict=True
    ):
        _require_close(got, function(x.astype(float)), real, 16)


def zeros_and_nan(batch: Batch, real: Any) -> None:
    x = np.array([[0, 0], [4, 3], [np.nan, 1]], real)
    found = batch(ad.grad(lambda x: np.sqrt(x[0]) * x[1]))(x)
    _require_close(found, [[0, 0], [0.75, 2], [np.nan, np.nan]], real)


def branches_and_loops(batch: Batch, real: Any) -> None:
    def root(x: Any) -> Any:
        y = x[0]
        while abs(y * y - x[1]) > 1e-3:
            y = (y + x[1] / y) / 2
        return y if y > 1 else x[2] * _swing(x)

    x = _points(41, real)
    _require_close(batch(ad.grad(root))(x), list(map(ad.grad(root), x)), real, 4096)


def integers_and_indices(batch: Batch, real: Any) -> None:
    n, table = np.arange(-500, 503), np.arange(100, dtype=real)
    found = batch(lambda n, t: (t[n % 100], (n << 40) // 7), in_axes=(0, None))(n, table)
    np.testing.assert_array_equal(found, (n % 100, (n << 40) // 7))


def sums(batch: Batch, real: Any) -> None:
    x = _points(100_003, real)
    _require_close(batch(ad.grad(_model), reduce="mean")(x), _slopes(x).mean(0, float), real)


def arrays_on_the_device(batch: Batch, real: Any) -> None:
    from pyopencl.array import to_device

    g, x = batch(ad.grad(_model)), _points(real=real)
    np.testing.assert_array_equal(g(to_device(g.device.queue, x)[5:]).get(), g(x[5:]))


def intervals(batch: Batch, real: Any) -> None:
    x = _points()
    bounds = batch(ad.grad(_model))(ad.Interval(x - 1e-9, x + 1e-9))
    np.testing.assert_array_equal(
        bounds.contains(_slopes(x)), True, "an enclosure misses the true value"
    )
    np.testing.assert_array_less(bounds.width, 1e-6, "an enclosure is far too wide")


_CHECKS = [gradients, elementary_functions, zeros_and_nan, branches_and_loops, integers_and_indices]
_CHECKS += [sums, arrays_on_the_device]


def _seconds(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def _timings(device: Device, real: Any) -> Iterator[str]:
    for name, f, rows in ("a short function", _model, _TIMED_ROWS), ("a loop", _swing, 1 << 14):
        g, x = ad.batch(ad.grad(f), device=device, progress=False), _points(rows, real)
        first, places = _seconds(partial(g, x)), {"from NumPy": x}
        if device is not NUMPY:
            from pyopencl.array import to_device

            places["on the device"] = to_device(device.queue, x)
        best = {at: min(_seconds(partial(g, y)) for _ in range(3)) for at, y in places.items()}
        figures = ", ".join(f"{1e9 * t / rows:,.1f} {at}" for at, t in best.items())
        yield f"gradient of {name}: first call {first:.2f} s; ns a point: {figures}"


def describe_machine() -> str:
    versions = []
    for package in ("numpy", "pyopencl", "scipy", "intel-opencl-rt"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    system = f"{platform.platform()}, {os.cpu_count()} cores"
    return f"{system}\nPython {platform.python_version()}, {', '.join(versions)}"


def check(device: Device, say: Callable[[str], object]) -> bool:
    """Whether all checks pass. A warning, as of a slower engine, is a failure."""
    real, checks = (np.float64, [*_CHECKS, intervals]) if device.float64 else (np.float32, _CHECKS)
    if device is NUMPY:
        checks = [x for x in checks if x is not arrays_on_the_device]
    else:
        own = device._handle
        memory = f"{own.max_compute_units} compute units, {own.global_mem_size / 2**30:.1f} GiB"
        say(f"{own.version.strip()}, driver {own.driver_version}, {memory}")
    runs = [(x, real) for x in checks] + [(gradients, np.float32)] * device.float64
    failures = 0
    for function, dtype in runs:
        name = f"{function.__name__.replace('_', ' ')}, {np.dtype(dtype)}"
        try:
            with warnings.catch_warnings(action="error", category=ad.DualadWarning):
                function(partial(ad.batch, device=device, progress=False), dtype)
        except Exception as error:
            failures += 1
            say(f"{name}: FAILED: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
        else:
            say(f"{name}: passed")
    for line in () if failures else _timings(device, real):
        say(line)
    return not failures
