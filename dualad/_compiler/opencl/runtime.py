"""One OpenCL device at work: its context and queue, its compiled kernels, its self-test."""

from __future__ import annotations

import functools
import itertools
import math
import os
import platform
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.opencl import binaries, sources
from dualad._compiler.opencl.buffers import Buffers
from dualad._compiler.opencl.platforms import is_newer_pocl
from dualad._compiler.opencl.process import signals_kept
from dualad.errors import DeviceError

GPU_GROUP = 64
_KERNELS_KEPT = 256
_UNSAFE_OPTIONS = (
    *("-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations", "-cl-finite-math-only"),
    *("-cl-no-signed-zeros", "-cl-denorms-are-zero", "-cl-single-precision-constant"),
    "-cl-mad-enable",
)
# One lock for all devices: a build may change the process's signal handlers.
_building = threading.Lock()


def _build_options() -> str:
    """What pyopencl adds to every build."""
    return os.environ.get("PYOPENCL_BUILD_OPTIONS", "")


def _processor() -> str:
    """A CPU's binary is for its instruction set, and a home folder may serve many machines."""
    with suppress(OSError), open("/proc/cpuinfo") as info:
        return next((line for line in info if line.startswith(("flags", "Features"))), "")
    return platform.node()


class Runtime:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.name = device.name.strip()
        with self.reporting("open"):
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)
            #: The queues on which launches with NumPy's arrays take turns
            self.streams = itertools.cycle([self.queue, cl.CommandQueue(self.context)])
            self.buffers = Buffers(self.queue)
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        #: The size in bytes of the largest buffer, and of all of one launch's buffers together
        self.largest_buffer: int = device.max_mem_alloc_size
        self.memory: int = device.global_mem_size // 4
        self._launching = threading.Lock()  # a kernel's arguments are shared state
        #: By source, never by the user's function, whose globals and closure can change
        self._kernels = functools.lru_cache(_KERNELS_KEPT)(self._build)
        self.identity = device.platform.version, device.name, device.driver_version, _processor()
        self._rounds_right_with: set[str] = set()

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise DeviceError(f"{self.name} failed to {action}: {str(error)[:2000]}") from error

    def kernel(self, source: str) -> Any:
        """The one kernel in `source`, built."""
        _, kernel = self._kernels(source, _build_options())
        return kernel

    def own_kernel(self, source: str) -> Any:
        """As `kernel`, but with arguments that nobody else sets."""
        program, _ = self._kernels(source, _build_options())
        return program.all_kernels()[0]

    def _build(self, source: str, options: str) -> tuple[Any, Any]:
        """The program and its kernel."""
        if unsafe := set(options.split()).intersection(_UNSAFE_OPTIONS):
            raise DeviceError(
                f"PYOPENCL_BUILD_OPTIONS holds {min(unsafe)}, which changes results; remove it"
            )
        with _building, signals_kept(), self.reporting("build a kernel"):
            key = "\n".join([*self.identity, options, *self._options, source])
            if (binary := binaries.load(key)) is not None:
                with suppress(cl.Error, DeviceError):
                    program = self._built(options, [self.device], [binary])
                    return program, program.all_kernels()[0]
            program = self._built(options, source)
            if not is_newer_pocl(self.device):
                with suppress(cl.Error):
                    binaries.store(key, program.binaries[0])
            return program, program.all_kernels()[0]

    def _built(self, options: str, *content: Any) -> Any:
        """pyopencl's public `build` warns of any log, and no filter for that is safe in threads."""
        program = cl.Program(self.context, *content)
        program._prg = program._prg or cl._Program(self.context, *content)
        try:
            program._prg._build(" ".join([options, *self._options]).encode(), [self.device])
        except cl.Error as error:
            log = program.get_build_info(self.device, cl.program_build_info.LOG)
            raise DeviceError(f"{self.name} failed to build a kernel: {log[:2000]}") from error
        return program

    def launch(self, kernel: Any, items: int, group: int, *args: Any, queue: Any = None) -> Any:
        with self._launching:
            kernel.set_args(*args)
            return cl.enqueue_nd_range_kernel(queue or self.queue, kernel, (items,), (group,))

    def group_size(self, kernel: Any) -> int:
        """The size of a work-group in the frame for GPUs."""
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        return int(min(GPU_GROUP, limit))

    def upload(self, array: np.ndarray[Any, Any]) -> Any:
        """A buffer with a copy of `array`."""
        buffer = self.buffers.allocate(array.nbytes)
        if array.size:
            cl.enqueue_copy(self.queue, buffer, array)
        return buffer

    def upload_joined(self, parts: Sequence[Any], dtype: Any) -> Any:
        """A buffer with the elements of all `parts`, end to end."""
        return self.upload(np.concatenate([np.zeros(0, dtype), *parts], axis=None, dtype=dtype))

    def _try(self, name: str, x: Any, items: int, count: int) -> Any:
        """The `count` results of the test kernel `name`, on vectors of four."""
        kernel, y = self.kernel(sources.preamble(x.dtype, 4, name)), np.zeros(count, x.dtype)
        with self.reporting("run a kernel"):
            given, result = self.upload(x), self.buffers.allocate(y.nbytes)
            self.launch(kernel, items, 1, given, result)
            cl.enqueue_copy(self.queue, y, result)
        return y

    def self_test(self, real: np.dtype[Any]) -> None:
        """Build and run a small kernel; raise `DeviceError` unless its results are right."""
        x = np.linspace(0.1, 2.0, 8, dtype=real)
        expected = np.exp(x) * np.sin(x) + np.sqrt(x) / (x + 1)
        found, remainders = self._try("self_test", np.append(x, x * x), 2, 16).reshape(2, 8)
        if not np.allclose(found, expected, 32 * np.finfo(real).eps, 0):
            raise DeviceError(f"{self.name} computed wrong results in its self-test")
        if remainders.any():
            raise DeviceError(f"{self.name} fuses products and sums, which changes results")

    def require_ieee_rounding(self) -> None:
        """Raise `DeviceError` unless intervals can rely on this device, as it builds right now."""
        if (options := _build_options()) in self._rounds_right_with:
            return
        if self.device.profile != "FULL_PROFILE":
            raise DeviceError(f"{self.name} does not promise the accuracy that intervals need")
        half_ulp, tiny = 2.0**-53, 2.0**-1022
        expected = [1, 1 + 4 * half_ulp, half_ulp, 0, -half_ulp / 2, 5 / 3, math.sqrt(3)]
        expected += [tiny / 2, 1.5 * tiny, math.inf, -math.inf, 1]
        got = self._try("rounding_test", np.array([1, half_ulp, tiny, 3, 0]), 1, len(expected))
        if got.tolist() != expected:
            raise DeviceError(f"{self.name} failed the self-test of rounding that intervals need")
        self._rounds_right_with.add(options)
