"""One OpenCL device at work: its context and queue, its compiled kernels, its self-test."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from dualad.errors import DeviceError
from dualad.opencl import sources

_KERNELS_KEPT = 256
_UNSAFE_OPTIONS = (
    *("-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations", "-cl-finite-math-only"),
    *("-cl-no-signed-zeros", "-cl-denorms-are-zero", "-cl-single-precision-constant"),
    "-cl-mad-enable",
)
# One lock for all devices: a build changes the process's warning filters.
_building = threading.Lock()


class Runtime:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.name = device.name.strip()
        with self.reporting("open"):
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)
        #: The size in bytes of the largest buffer, and of all of one launch's buffers together
        self.largest_buffer: int = device.max_mem_alloc_size
        self.memory: int = device.global_mem_size // 4
        self._launching = threading.Lock()  # a kernel's arguments are shared state
        #: By source, never by the user's function, whose globals and closure can change
        self.kernel = functools.lru_cache(_KERNELS_KEPT)(self._build)

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise DeviceError(f"{self.name} failed to {action}: {str(error)[:2000]}") from error

    def _build(self, source: str) -> Any:
        options = os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
        for option in set(options).intersection(_UNSAFE_OPTIONS):
            raise DeviceError(
                f"PYOPENCL_BUILD_OPTIONS holds {option}, which changes results; remove it"
            )
        with _building, self.reporting("build a kernel"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            (kernel,) = cl.Program(self.context, source).build(["-w"]).all_kernels()
            return kernel

    def launch(self, kernel: Any, items: int, group: int, *args: Any) -> None:
        with self._launching:
            kernel.set_args(*args)
            cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,))

    def upload(self, array: np.ndarray[Any, Any], flags: int = cl.mem_flags.READ_ONLY) -> Any:
        """A buffer with a copy of `array`. OpenCL has no empty buffers."""
        content = array if array.size else np.zeros(1, array.dtype)
        return cl.Buffer(self.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def allocate(self, size: int) -> Any:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 8))

    def self_test(self, real: np.dtype[Any]) -> None:
        """Build and run a small kernel; raise `DeviceError` unless its results are right."""
        lanes = 4
        kernel = self.kernel(sources.preamble(real, lanes, "self_test"))
        x = np.linspace(0.1, 2.0, 2 * lanes, dtype=real)
        y = np.zeros_like(x)
        with self.reporting("run a kernel"):
            given, result = self.upload(x), self.allocate(y.nbytes)
            self.launch(kernel, 2, 1, given, result)
            cl.enqueue_copy(self.queue, y, result)
        expected = np.exp(x) * np.sin(x) + np.sqrt(x) / (x + 1)
        if not np.allclose(y, expected, rtol=32 * np.finfo(real).eps, atol=0):
            raise DeviceError(f"{self.name} computed wrong results in its self-test")
