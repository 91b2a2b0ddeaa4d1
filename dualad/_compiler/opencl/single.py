"""Runs a program at one point, on a CPU, with as little as can be done for each call."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.lowering.program import Program
from dualad._compiler.opencl.emitter import emit
from dualad._compiler.opencl.memory import ALIGNMENT
from dualad._compiler.opencl.runtime import Runtime
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.target import Target


def can_share_memory(runtime: Runtime) -> bool:
    """A pyopencl that is built for OpenCL 1.2, as it is on a Mac, has not even the names for it."""
    try:
        return bool(runtime.device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER)
    except (AttributeError, cl.Error):
        return False


class Single:
    """Its arrays are in memory that host and device share, so a call is one launch."""

    def __init__(self, runtime: Runtime, program: Program) -> None:
        signature, real = Signature(program), program.real
        tables = [signature.encoded(x, program.sources[x]) for x in program.memories("table")]
        self._kernel = runtime.own_kernel(emit(program, Target("gpu", False), exact=True))
        with runtime.reporting("share memory"):
            self._inputs, self._outputs = (
                [
                    cl.fsvm_empty(runtime.context, size, real, alignment=ALIGNMENT)
                    for _, size in arrays
                ]
                for arrays in (signature.inputs, signature.outputs)
            )
            self._fixed = (
                runtime.upload_joined(tables, real),
                runtime.upload_joined(program.positions, np.int32),
                runtime.buffers.allocate(signature.scratch_bytes),
                runtime.buffers.allocate(4),
            )
            given = [part for x in self._inputs for part in (cl.SVM(x), np.int32(0), np.int32(1))]
            self._queue = cl.CommandQueue(runtime.context)
            self._kernel.set_args(np.uint64(1), *self._fixed, *given, *map(cl.SVM, self._outputs))
        self._numbers = [program.sources[memory] for memory in program.memories("point")]
        self._results = [memory for memory in program.outputs if memory.size]
        self._decoded, self._lock = signature.decoded, threading.Lock()

    def __call__(self, points: Sequence[Any]) -> list[Any]:
        """The flat outputs that have elements. All points are floats."""
        with self._lock:
            for array, number in zip(self._inputs, self._numbers, strict=True):
                array[:] = np.ravel(points[number])
            cl.enqueue_nd_range_kernel(self._queue, self._kernel, (1,), (1,)).wait()
            return list(map(self._decoded, self._results, map(np.array, self._outputs)))
