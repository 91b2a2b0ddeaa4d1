"""How arrays reach a kernel and come back, for each of the two frames."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.opencl import memory, sources
from dualad._compiler.opencl.memory import Array
from dualad._compiler.opencl.runtime import Runtime

_TILE = 16  # as in transpose.cl


class InPlace:
    """The kernel works on NumPy's own memory."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def _wrap(self, array: Array, flags: int) -> Any:
        return cl.Buffer(self._runtime.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def send(self, array: Array, real: np.dtype[Any]) -> tuple[Any, int, int]:
        """A buffer, the elements that come before the array's, and any stride of its columns."""
        stride = memory.column_stride(array) if array.dtype == real else 0
        if stride * array.shape[1] * real.itemsize > self._runtime.largest_buffer // 2:
            stride = 0
        window, skip = memory.aligned_down(array if stride else memory.contiguous(array, real))
        return self._wrap(window, cl.mem_flags.READ_ONLY), skip, stride

    def scratch(self, size: int) -> Any:
        """The runtime's own memory would be fresh at each launch."""
        block = memory.empty((max(size, 8),), np.dtype(np.uint8))
        return self._wrap(block, cl.mem_flags.READ_WRITE)

    def prepare(self, array: Array) -> Any:
        return self._wrap(array, cl.mem_flags.WRITE_ONLY)

    def receive(self, array: Array, buffer: Any) -> None:
        queue = self._runtime.queue
        mapped, _ = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, (array.nbytes,), np.uint8, is_blocking=False
        )
        mapped.base.release(queue)


class Columns:
    """Arrays are copied to the device and transposed there, for coalesced access."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._in_use: list[Any] = []

    def _transposed(self, buffer: Any, shape: tuple[int, ...], real: np.dtype[Any]) -> Any:
        if 1 in shape:
            return buffer
        runtime = self._runtime
        kernel = runtime.kernel(sources.preamble(real, 1, "transpose"))
        result, group = runtime.allocate(buffer.size), runtime.group_size(kernel)
        tiles = math.prod(math.ceil(length / _TILE) for length in shape)
        runtime.launch(kernel, tiles * group, group, buffer, result, *map(np.uint64, shape))
        self._in_use.append(buffer)
        return result

    def send(self, array: Array, real: np.dtype[Any]) -> tuple[Any, int, int]:
        if memory.column_stride(array):
            return self._runtime.upload(memory.contiguous(array.T, real)), 0, 0
        rows = self._runtime.upload(memory.contiguous(array, real))
        return self._transposed(rows, array.shape, real), 0, 0

    def scratch(self, size: int) -> Any:
        return self._runtime.allocate(size)

    def prepare(self, array: Array) -> Any:
        return self._runtime.allocate(array.nbytes)

    def receive(self, array: Array, buffer: Any) -> None:
        rows = self._transposed(buffer, array.shape[::-1], array.dtype)
        cl.enqueue_copy(self._runtime.queue, array, rows)
