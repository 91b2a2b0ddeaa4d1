"""Runs a whole program on a device. A call allocates nothing but its results."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.ir.routines import call_into
from dualad._compiler.opencl import memory
from dualad._compiler.opencl.instructions import Instructions
from dualad._compiler.opencl.memory import ALIGNMENT, Array
from dualad._compiler.opencl.runtime import Runtime
from dualad._compiler.opencl.transfers import InPlace
from dualad._compiler.tasks.schedule import Buffer, LibraryCall, Schedule, Strided
from dualad.errors import DeviceError

#: More workers would spend their time in looking at each other's claims.
_MOST_WORKERS = 16
#: These runtimes run each work-group on a thread, and have the fences that `tasks.cl` needs.
_WITH_THREADS = "Intel", "Portable Computing Language"
_GROUPS_PER_UNIT = 64
#: The first argument of the kernel that is an array outside the arena
_FIRST_OUTSIDE = 5


def can_share_memory(runtime: Runtime) -> bool:
    """A pyopencl that is built for OpenCL 1.2, as it is on a Mac, has not even the names for it."""
    try:
        is_shared = runtime.device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
    except (AttributeError, cl.Error):
        return False
    return bool(is_shared and runtime.device.host_unified_memory)


def _cores(runtime: Runtime) -> int:
    device = runtime.device
    is_known = device.type & cl.device_type.CPU and device.platform.name.startswith(_WITH_THREADS)
    return min(device.max_compute_units, _MOST_WORKERS) if is_known else 1


class TaskRunner:
    """All buffers lie in one arena, but for large inputs and results, which stay NumPy's.

    The host sees the beginning of the arena, where the small ones are, through `_front`. That is
    the arena itself if host and device share memory, and a copy otherwise.
    """

    def __init__(self, runtime: Runtime, schedule: Schedule) -> None:
        self._runtime, self._schedule, self._lock = runtime, schedule, threading.Lock()
        self._code = code = Instructions(schedule, _cores(runtime))
        if code.size > min(runtime.largest_buffer, runtime.memory):
            raise DeviceError(
                f"its arrays need {code.size / 1e9:.1f} GB, which {runtime.name} lacks"
            )
        self._kernel = runtime.own_kernel(code.source())
        self._is_shared, self._start = can_share_memory(runtime), (0, 0)
        with runtime.reporting("allocate memory"):
            self._queue = cl.CommandQueue(runtime.context)
            self._allocate()
            self._kept = (
                runtime.upload(code.table),
                runtime.upload(np.zeros(32 * (4 + 2 * code.workers), np.int32)),
            )
            for k, arg in enumerate([np.int64(0), np.int32(0), self._arena, *self._kept]):
                self._kernel.set_arg(k, arg)
        self._inputs, self._outputs = (
            [
                None
                if x.buffer in code.outside
                else self._view(self._front, x.buffer).reshape(x.shape)
                for x in own
            ]
            for own in (schedule.inputs, schedule.outputs)
        )
        self._dtypes = [x.buffer.dtype for x in schedule.outputs]
        #: For the calls of libraries, the arrays that are at the same place each time
        self._fixed: dict[LibraryCall, list[Array]] = {}
        self._position = self._front[:8].view(np.int64)

    def _allocate(self) -> None:
        code, context = self._code, self._runtime.context
        ends = {x: address + self._bytes(x) for x, address in code.addresses.items()}
        if self._is_shared:
            self._front = start = cl.fsvm_empty(context, code.size, np.uint8, alignment=ALIGNMENT)
            self._arena = cl.SVM(self._front)
        else:
            self._arena = cl.Buffer(context, cl.mem_flags.READ_WRITE, code.size)
            fixed = (end for x, end in ends.items() if x.kind != "temporary")
            start = np.zeros(max(fixed, default=8), np.uint8)
        for buffer in ends:
            if buffer.kind == "constant":
                self._view(start, buffer)[:] = buffer.content.reshape(-1)
        if not self._is_shared:
            cl.enqueue_copy(self._queue, self._arena, start)
            given = (end for x, end in ends.items() if x.kind in ("input", "output"))
            self._front = start[: max(given, default=8)].copy()

    def _bytes(self, buffer: Buffer) -> int:
        return buffer.size * self._schedule.machine.held_as(buffer.dtype).itemsize

    def _view(self, arena: Array, buffer: Buffer) -> Array:
        start = self._code.addresses[buffer]
        held = self._schedule.machine.held_as(buffer.dtype)
        return np.asarray(arena[start : start + self._bytes(buffer)]).view(held)

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        """The outputs. It raises whatever a library's routine raises."""
        with self._lock:
            for view, x in zip(self._inputs, inputs, strict=True):
                if view is not None:
                    view[...] = x
            large: Iterator[Array] = iter(())
            if self._is_shared and self._code.is_one_launch and not self._code.outside:
                cl.enqueue_nd_range_kernel(
                    self._queue, self._kernel, (self._code.workers,), (1,)
                ).wait()
            else:
                large = iter(self._in_steps(inputs))
            pairs = zip(self._outputs, self._dtypes, strict=True)
            return [next(large) if view is None else view.astype(dtype) for view, dtype in pairs]

    def _in_steps(self, inputs: Sequence[Any]) -> list[Array]:
        """Run the program, and give the results that lie outside the arena."""
        real, transfer = (
            self._schedule.machine.real,
            InPlace(self._runtime, self._schedule.machine.real, False),
        )
        transfer.queue = self._queue
        given = [
            x.reshape(1, -1) for x, view in zip(inputs, self._inputs, strict=True) if view is None
        ]
        pairs = zip(self._schedule.outputs, self._outputs, strict=True)
        results = [memory.empty(x.shape, real) for x, view in pairs if view is None]
        with self._runtime.reporting("run a kernel"), contextlib.closing(transfer):
            outside = [(buffer, skip * real.itemsize) for buffer, skip, _ in transfer.send(given)]
            outside += [(transfer.prepare(y), 0) for y in results]
            for k, (buffer, skip) in enumerate(outside):
                self._kernel.set_arg(_FIRST_OUTSIDE + 2 * k, buffer)
                self._kernel.set_arg(_FIRST_OUTSIDE + 2 * k + 1, np.int64(skip))
            self._copy_front(self._front.size, to_device=True)
            self._run([(self._arena, 0), *outside])
            self._copy_front(self._front.size, to_device=False)
            for y, (buffer, _) in zip(results, outside[len(given) :], strict=True):
                transfer.receive(y, buffer)
            self._queue.finish()
        return results

    def _copy_front(self, size: int, to_device: bool) -> None:
        if not self._is_shared:
            ends = self._arena, self._front[:size]
            cl.enqueue_copy(self._queue, *ends[:: 1 if to_device else -1])

    def _run(self, bases: Sequence[tuple[Any, int]]) -> None:
        code, position, spread = self._code, 0, None
        if code.is_one_launch:
            self._launch(position, code.workers, 1, is_spread=False)
            return
        while position != code.end:
            if position not in code.for_host:
                self._launch(position, code.workers, 1, is_spread=False).wait()
                self._copy_front(8, to_device=False)
                position, spread = int(self._position[0]), None
                continue
            task, following = code.for_host[position]
            if isinstance(task, LibraryCall):
                spread = spread and spread.wait()
                self._call(task, bases)
            else:
                group = self._runtime.group_size(self._kernel)
                most = _GROUPS_PER_UNIT * self._runtime.device.max_compute_units
                items = min(math.ceil(task / group), most) * group
                spread = self._launch(position, items, group, is_spread=True)
            position = following

    def _launch(self, position: int, items: int, group: int, is_spread: bool) -> Any:
        if self._start != (position, is_spread):
            self._kernel.set_arg(0, np.int64(position))
            self._kernel.set_arg(1, np.int32(is_spread))
            self._start = position, is_spread
        return cl.enqueue_nd_range_kernel(self._queue, self._kernel, (items,), (group,))

    def _call(self, task: LibraryCall, bases: Sequence[tuple[Any, int]]) -> None:
        with contextlib.ExitStack() as mapped:
            arrays = self._fixed.get(task) or [
                self._on_host(x, bases, mapped, x is task.arrays[0]) for x in task.arrays
            ]
            if task not in self._fixed and self._is_shared:
                places = map(self._code.address, task.arrays)
                self._fixed[task] = [] if any(x.base or x.terms for x in places) else arrays
            pairs = zip(arrays[1:], task.node.args, strict=True)
            call_into(
                arrays[0], task.node, [x.astype(var.dtype, copy=False)[()] for x, var in pairs]
            )

    def _on_host(
        self,
        array: Strided,
        bases: Sequence[tuple[Any, int]],
        mapped: contextlib.ExitStack,
        is_written: bool,
    ) -> Array:
        def stretch(base: int, start: int, stop: int, is_written: bool) -> Array:
            if base == 0 and self._is_shared:
                return np.asarray(self._front[start:stop])
            (buffer, skip), flags = bases[base], cl.map_flags.READ | cl.map_flags.WRITE * is_written
            found: Array = cl.enqueue_map_buffer(
                self._queue, buffer, flags, skip + start, (stop - start,), np.uint8
            )[0]
            mapped.callback(found.base.release, self._queue)  # type: ignore[union-attr]
            return found

        dtype = self._schedule.machine.held_as(array.buffer.dtype)
        base, offset, terms = self._code.address(array)
        for address, factor in terms:
            offset += factor * int(stretch(0, address, address + 8, False).view(np.int64)[0])
        strides = [stride * dtype.itemsize for stride in array.strides]
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, strides, strict=True)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        content = stretch(base, offset + low, offset + high + dtype.itemsize, is_written)
        view: Array = np.ndarray(array.shape, dtype, content, -low, strides)
        view.flags.writeable = is_written
        return view
