"""Runs a scalar program on an OpenCL device, from NumPy arrays to NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from dualad.errors import DeviceError
from dualad.lowering.program import Program
from dualad.opencl import memory, sources
from dualad.opencl.emitter import emit
from dualad.opencl.memory import Array
from dualad.opencl.runtime import Runtime
from dualad.opencl.shortcuts import starts_careful
from dualad.opencl.target import Target

#: A chunk holds at most this many bytes of input and output, and this many operations, which
#: keeps copies small and lets Ctrl-C and a display's watchdog in between launches.
_CHUNK_BYTES = 1 << 29
_CHUNK_WORK = 1 << 33
_SCRATCH_BYTES = 1 << 29
#: Work-items for each CPU core: several, so that a core that is held up holds up little
_ITEMS_PER_CORE = 16
_GPU_GROUP = 64
_TILE = 16  # as in transpose.cl


class Launcher:
    """A program built for one device."""

    def __init__(self, runtime: Runtime, program: Program, target: Target) -> None:
        self._runtime, self._program, self._target = runtime, program, target
        self._lanes = target.lanes(program)
        self._itemsize = program.real.itemsize
        self._kernels: dict[bool, Any] = {}
        self._work = program.work
        self._may_redo = not starts_careful(program)
        self._kernel(careful=not self._may_redo)
        with runtime.reporting("store a table"):
            positions = np.concatenate([np.zeros(0, np.int32), *program.positions])
            self._positions = runtime.upload(positions.astype(np.int32))

    def _kernel(self, careful: bool) -> Any:
        if careful not in self._kernels:
            self._kernels[careful] = self._runtime.kernel(
                emit(self._program, self._target, careful)
            )
        return self._kernels[careful]

    def run(self, points: Sequence[Array], shared: Sequence[Array]) -> list[Array]:
        """One array of shape `(rows, size)` for each output."""
        program, rows, step = self._program, len(points[0]), self._chunk_rows()
        outputs = [memory.empty((rows, size), program.real) for size in program.output_sizes]
        parts = [shared[t].ravel() if isinstance(t, int) else t for t in program.tables]
        with self._runtime.reporting("run a kernel"):
            table = self._runtime.upload(np.concatenate([[], *parts], dtype=program.real))
            for start in range(0, rows, step):
                chunk = slice(start, start + step)
                inputs = [
                    memory.contiguous(points[i][chunk], program.real).reshape(-1, size)
                    for i, size in program.points
                ]
                results = [output[chunk] for output in outputs if output.size]
                if (
                    results
                    and self._chunk(not self._may_redo, table, inputs, results)
                    and self._may_redo
                ):
                    self._redo(table, inputs, results)
        return outputs

    def _chunk_rows(self) -> int:
        program, runtime = self._program, self._runtime
        sizes = [1, *program.output_sizes, *(size for _, size in program.points)]
        fits = min(
            (runtime.largest_buffer - memory.ALIGNMENT) // (max(sizes) * self._itemsize),
            runtime.memory // (2 * sum(sizes) * self._itemsize),
        )
        if fits < self._lanes:
            raise DeviceError(f"the arrays of one point are too large for {runtime.name}")
        comfortable = min(
            _CHUNK_BYTES // (sum(sizes) * self._itemsize), _CHUNK_WORK // (self._work + 1)
        )
        group = _GPU_GROUP if self._target.shape == "gpu" else self._lanes
        rows = int(min(fits, max(comfortable, runtime.device.max_compute_units * group)))
        return rows - rows % memory.ALIGNMENT or rows  # so that every chunk is aligned

    def _redo(self, table: Any, inputs: list[Array], results: list[Array]) -> None:
        """Compute the rows that hold a NaN again, letting exact zeros win."""
        rows = np.flatnonzero(np.any([np.isnan(result).any(axis=1) for result in results], axis=0))
        if rows.size:
            redone = [result[rows] for result in results]
            self._chunk(True, table, [x[rows] for x in inputs], redone)
            for result, part in zip(results, redone, strict=True):
                result[rows] = part

    def _chunk(self, careful: bool, table: Any, inputs: list[Array], results: list[Array]) -> bool:
        """Fill `results`, and return whether they may hold a NaN."""
        runtime, kernel, rows = self._runtime, self._kernel(careful), len(results[0])
        if rows < self._lanes:
            padding = np.arange(self._lanes) % rows
            padded = [result[padding] for result in results]
            saw_nan = self._chunk(careful, table, [x[padding] for x in inputs], padded)
            for result, part in zip(results, padded, strict=True):
                result[...] = part[:rows]
            return saw_nan
        items, group, scratch = self._grid(kernel, rows)
        flag = np.zeros(1, np.int32)
        flag_buffer = runtime.upload(flag, cl.mem_flags.READ_WRITE)
        transfer = (_Columns if self._target.shape == "gpu" else _InPlace)(runtime)
        try:
            sent = [argument for x in inputs for argument in transfer.send(x)]
            buffers = [transfer.prepare(result) for result in results]
            fixed = np.uint64(rows), table, self._positions, scratch, flag_buffer
            runtime.launch(kernel, items, group, *fixed, *sent, *buffers)
            for result, buffer in zip(results, buffers, strict=True):
                transfer.receive(result, buffer)
            cl.enqueue_copy(runtime.queue, flag, flag_buffer)
        finally:
            runtime.queue.finish()  # even on Ctrl-C: the device must be done with our arrays
        return bool(flag[0])

    def _grid(self, kernel: Any, rows: int) -> tuple[int, int, Any]:
        """The number of work-items, the size of a work-group, and the scratch buffer."""
        runtime = self._runtime
        each = self._program.scratch_size * self._lanes * self._itemsize
        if each > runtime.largest_buffer:
            raise DeviceError(f"the arrays of one point are too large for {runtime.name}")
        most = (
            max(1, min(_SCRATCH_BYTES, runtime.largest_buffer) // each)
            if each
            else rows + _GPU_GROUP
        )
        if self._target.shape == "gpu":
            group = min(_group_size(runtime, kernel), most)
            items = min(math.ceil(rows / group), most // group) * group
        else:  # one group size for every batch, or PoCL would compile again
            group = 1
            items = min(
                rows // self._lanes, runtime.device.max_compute_units * _ITEMS_PER_CORE, most
            )
        return items, group, runtime.allocate(items * each)


def _group_size(runtime: Runtime, kernel: Any) -> int:
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, runtime.device)
    return int(min(_GPU_GROUP, limit))


class _InPlace:
    """The kernel works on NumPy's own memory."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def _wrap(self, array: Array, flags: int) -> Any:
        return cl.Buffer(self._runtime.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def send(self, array: Array) -> tuple[Any, np.int32]:
        window, skip = memory.aligned_down(array)
        return self._wrap(window, cl.mem_flags.READ_ONLY), np.int32(skip)

    def prepare(self, array: Array) -> Any:
        return self._wrap(array, cl.mem_flags.WRITE_ONLY)

    def receive(self, array: Array, buffer: Any) -> None:
        queue = self._runtime.queue
        mapped, _ = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, (array.nbytes,), np.uint8, is_blocking=False
        )
        mapped.base.release(queue)


class _Columns:
    """Arrays are copied to the device and transposed there, for coalesced access."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._in_use: list[Any] = []

    def _transposed(self, buffer: Any, rows: int, columns: int, real: np.dtype[Any]) -> Any:
        if 1 in (rows, columns):
            return buffer
        runtime = self._runtime
        kernel = runtime.kernel(sources.preamble(real, 1, "transpose"))
        result, group = runtime.allocate(buffer.size), _group_size(runtime, kernel)
        tiles = math.ceil(rows / _TILE) * math.ceil(columns / _TILE)
        runtime.launch(
            kernel, tiles * group, group, buffer, result, np.uint64(rows), np.uint64(columns)
        )
        self._in_use.append(buffer)
        return result

    def send(self, array: Array) -> tuple[Any, np.int32]:
        rows, columns = array.shape
        return self._transposed(self._runtime.upload(array), rows, columns, array.dtype), np.int32(
            0
        )

    def prepare(self, array: Array) -> Any:
        return self._runtime.allocate(array.nbytes)

    def receive(self, array: Array, buffer: Any) -> None:
        rows, columns = array.shape
        cl.enqueue_copy(
            self._runtime.queue, array, self._transposed(buffer, columns, rows, array.dtype)
        )
