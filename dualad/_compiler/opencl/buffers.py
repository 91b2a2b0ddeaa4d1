"""Memory on a device, and page-locked memory beside it. Both are used again from call to call."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools

from dualad._compiler.opencl.memory import MOST_KEPT, Array

_SMALLEST_PINNED = 1 << 12


class Buffers:
    """A buffer goes back to the pool when it is dropped, so its holder must wait for the device."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
        self._pinned: dict[int, deque[Array]] = defaultdict(deque)

    def allocate(self, size: int) -> Any:
        """OpenCL has no empty buffers."""
        if self.pool.managed_bytes - self.pool.active_bytes > MOST_KEPT:
            self.pool.free_held()
        if 2 * size > self._queue.device.max_mem_alloc_size:  # the pool would round it up
            return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)
        return self.pool.allocate(max(size, 8))

    def pinned(self, size: int) -> Array:
        """At least `size` bytes that a GPU can copy while the host goes on."""
        size = max(1 << (size - 1).bit_length(), _SMALLEST_PINNED)
        try:
            return self._pinned[size].pop()
        except IndexError:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self._queue.context, flags, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self._queue, buffer, access, 0, (size,), np.uint8)[0]

    def give_back(self, pinned: Array) -> None:
        self._pinned[pinned.size].append(pinned)
