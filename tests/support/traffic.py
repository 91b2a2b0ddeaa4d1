"""Counts what is asked of OpenCL: launches, new buffers, and bytes copied to and from the host."""

import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest


@contextlib.contextmanager
def traffic(device):
    """A buffer around NumPy's own memory allocates nothing."""
    seen = SimpleNamespace(launches=0, buffers=0, bytes=0, queues=[], waiting=0)
    launch, copy, pool = cl.enqueue_nd_range_kernel, cl.enqueue_copy, device._runtime().buffers.pool

    def counted_launch(queue, kernel, *args):
        if kernel.function_name == "run":
            seen.launches += 1
            seen.queues.append(queue)
        return launch(queue, kernel, *args)

    def counted_copy(queue, target, source, **options):
        size = sum(x.nbytes for x in (target, source) if isinstance(x, np.ndarray))
        seen.bytes += size
        seen.waiting += size * options.get("is_blocking", True)
        return copy(queue, target, source, **options)

    class Buffer(cl.Buffer):
        def __init__(self, context, flags, *args, **options):
            seen.buffers += not flags & cl.mem_flags.USE_HOST_PTR
            super().__init__(context, flags, *args, **options)

    gc.collect()  # a trace that has ended may still hold its sample
    blocks = pool.active_blocks + pool.held_blocks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", counted_launch)
        patch.setattr(cl, "enqueue_copy", counted_copy)
        patch.setattr(cl, "Buffer", Buffer)
        yield seen
    seen.buffers += pool.active_blocks + pool.held_blocks - blocks
