"""How the arrays of one launch reach its kernel and come back."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.array_utils import byte_bounds

from dualad._compiler.opencl import memory
from dualad._compiler.opencl.arrays import DeviceArray
from dualad._compiler.opencl.memory import Array
from dualad._compiler.opencl.runtime import Runtime

#: A buffer, the elements that come before the array's, and the stride of its columns if it has one
Sent = tuple[Any, int, int]


class Transfer:
    """All arrays are matrices with a row for each point. Nothing is done before `finish`."""

    def __init__(self, runtime: Runtime, real: np.dtype[Any], is_by_columns: bool) -> None:
        self._runtime, self._real, self._is_by_columns = runtime, real, is_by_columns
        self.queue = runtime.queue
        self._in_use: list[Any] = []
        self._flag = np.zeros(1, np.int32)

    def allocate(self, size: int) -> Any:
        self._in_use.append(self._runtime.buffers.allocate(size))
        return self._in_use[-1]

    def upload(self, array: Array) -> Any:
        self._in_use.append(self._runtime.upload(array))
        return self._in_use[-1]

    def flag(self) -> Any:
        """The buffer of the kernel's flag."""
        buffer = self._flag_buffer = self.allocate(4)
        cl.enqueue_fill_buffer(self.queue, buffer, np.int32(0), 0, 4)
        return buffer

    def send(self, arrays: Sequence[Any]) -> list[Sent]:
        raise NotImplementedError

    def prepare(self, result: Any) -> Any:
        """The buffer into which the kernel writes `result`."""
        raise NotImplementedError

    def receive(self, result: Any, buffer: Any) -> None:
        raise NotImplementedError

    def finish(self) -> bool:
        """Wait for the results, and give the kernel's flag."""
        cl.enqueue_copy(self.queue, self._flag, self._flag_buffer)
        return bool(self._flag[0])

    def close(self) -> None:
        """Even after Ctrl-C, the device must be done with our arrays before they are dropped."""
        with contextlib.suppress(cl.Error):
            self.queue.finish()
        self._in_use.clear()


class InPlace(Transfer):
    """The kernel works on NumPy's own memory."""

    def _wrap(self, array: Array, flags: int) -> Any:
        context = self._runtime.context
        self._in_use.append(cl.Buffer(context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=array))
        return self._in_use[-1]

    def send(self, arrays: Sequence[Array]) -> list[Sent]:
        """Buffers must not overlap, so arrays that lie among each other share one."""
        size, most = self._real.itemsize, min(self._runtime.largest_buffer, 2**31)
        strides = [memory.column_stride(x) * (x.dtype == self._real) for x in arrays]
        pairs = zip(arrays, strides, strict=True)
        given = [x if stride else memory.contiguous(x, self._real) for x, stride in pairs]
        sent: dict[int, Sent] = {}
        for group in memory.overlapping(given):
            window = memory.aligned_down([given[k] for k in group])
            if window.size > most and (len(group) > 1 or strides[group[0]]):
                copies = [memory.copy(given[k], self._real) for k in group]
                sent |= zip(group, self.send(copies), strict=True)
                continue
            buffer, start = self._wrap(window, cl.mem_flags.READ_ONLY), byte_bounds(window)[0]
            for k in group:
                sent[k] = buffer, (byte_bounds(given[k])[0] - start) // size, strides[k]
        return [sent[k] for k in range(len(given))]

    def prepare(self, result: Array) -> Any:
        return self._wrap(result, cl.mem_flags.READ_WRITE)

    def receive(self, result: Array, buffer: Any) -> None:
        mapped, _ = cl.enqueue_map_buffer(
            self.queue, buffer, cl.map_flags.READ, 0, (result.nbytes,), np.uint8, is_blocking=False
        )
        mapped.base.release(self.queue)


class Resident(Transfer):
    """The arrays lie on the device. One whose layout the kernel cannot take is rearranged there."""

    def _temporary(self, shape: tuple[int, ...], is_by_columns: bool) -> DeviceArray:
        order = -1 if is_by_columns else 1
        self._in_use.append(array := DeviceArray.empty(self._runtime, shape[::order], self._real))
        return array.T if is_by_columns else array

    def _sent(self, x: DeviceArray) -> Sent:
        down, across = x.strides
        if x.dtype == self._real and x.start < 2**31:
            if x.is_contiguous and (not self._is_by_columns or x.shape[1] == 1):
                return x.buffer, x.start, 0
            if down == 1 and 0 < across < 2**31:
                return x.buffer, x.start, across
        x = x.copy_to(self._temporary(x.shape, self._is_by_columns), self.queue)
        return x.buffer, 0, len(x) * self._is_by_columns

    def send(self, arrays: Sequence[Any]) -> list[Sent]:
        self._in_use += arrays
        return list(map(self._sent, arrays))

    def prepare(self, result: Any) -> Any:
        if not result.start and not (self._is_by_columns and result.shape[1] > 1):
            return result.buffer
        return self._temporary(result.shape, self._is_by_columns).buffer

    def receive(self, result: Any, buffer: Any) -> None:
        if buffer is not result.buffer:
            strides = (1, len(result)) if self._is_by_columns else result.strides
            written = dataclasses.replace(result, buffer=buffer, strides=strides, start=0)
            written.copy_to(result, self.queue)


class Staged(Resident):
    """NumPy's arrays go through page-locked memory.

    Launches take turns on two queues, so that the copies of one overlap the kernel of the other.
    """

    def __init__(self, runtime: Runtime, real: np.dtype[Any], is_by_columns: bool) -> None:
        super().__init__(runtime, real, is_by_columns)
        self.queue = next(runtime.streams)
        self._pinned: list[Array] = []
        #: For each buffer that the kernel writes, the rows on the device that it is for
        self._rows: dict[int, DeviceArray] = {}
        self._arriving: list[tuple[Array, Array]] = []

    def _stage(self, shape: tuple[int, ...]) -> Array:
        size = shape[0] * shape[1] * self._real.itemsize
        self._pinned.append(self._runtime.buffers.pinned(size))
        return self._pinned[-1][:size].view(self._real).reshape(shape)

    def _copy(self, target: Any, source: Any) -> None:
        self._in_use.append(cl.enqueue_copy(self.queue, target, source, is_blocking=False))

    def _uploaded(self, x: Array) -> DeviceArray:
        is_by_columns = bool(memory.column_stride(x))
        given, array = x.T if is_by_columns else x, self._temporary(x.shape, is_by_columns)
        (stage := self._stage(given.shape))[...] = given
        self._copy(array.buffer, stage)
        return array

    def send(self, arrays: Sequence[Array]) -> list[Sent]:
        return super().send(list(map(self._uploaded, arrays)))

    def prepare(self, result: Array) -> Any:
        buffer = super().prepare(rows := self._temporary(result.shape, False))
        self._rows[id(buffer)] = rows
        return buffer

    def receive(self, result: Array, buffer: Any) -> None:
        super().receive(rows := self._rows.pop(id(buffer)), buffer)
        self._copy(stage := self._stage(result.shape), rows.buffer)
        self._arriving.append((result, stage))

    def finish(self) -> bool:
        is_flagged = super().finish()
        for result, stage in self._arriving:
            result[...] = stage
        return is_flagged

    def close(self) -> None:
        super().close()
        while self._pinned:
            self._runtime.buffers.give_back(self._pinned.pop())
