"""Runs a scalar program on an OpenCL device, from NumPy arrays to NumPy arrays."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.lowering.program import Program
from dualad._compiler.lowering.speculation import starts_exact
from dualad._compiler.opencl import memory
from dualad._compiler.opencl.emitter import emit
from dualad._compiler.opencl.memory import Array
from dualad._compiler.opencl.runtime import GPU_GROUP, Runtime
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.target import Target
from dualad._compiler.opencl.transfers import Columns, InPlace
from dualad.errors import DeviceError

#: A chunk holds at most this many bytes of input and output, which keeps copies small. The first
#: has at most this many operations; later ones are sized by the clock, so that Ctrl-C and a
#: display's watchdog get in between launches. A loop that may end early counts as if it did not.
_CHUNK_BYTES = 1 << 27
_FIRST_WORK, _MOST_WORK = 1 << 31, 1 << 35
_CHUNK_SECONDS = 0.2
_INTERVAL_COST = 16  # what an interval operation counts as
_SCRATCH_BYTES = 1 << 29
#: Work-items for each CPU core: several, so that a core that is held up holds up little
_ITEMS_PER_CORE = 64
#: With much scratch memory they are fewer, since each must bring its own into the cache.
_SCRATCH_PER_CORE, _FEWEST_PER_CORE = 1 << 21, 4


class Launcher:
    """A program built for one device."""

    def __init__(self, runtime: Runtime, program: Program, target: Target) -> None:
        self._runtime, self._program, self._target = runtime, program, target
        self.signature = Signature(program)
        self._lanes = self._points()
        self._itemsize = program.real.itemsize
        self._kernels: dict[bool, Any] = {}
        self._work = (program.work + 1) * (_INTERVAL_COST if program.intervals else 1)
        self._allowance: float = _FIRST_WORK
        self._units: int = runtime.device.max_compute_units
        self._may_redo = not starts_exact(program)
        self._kernel(exact=not self._may_redo)
        with runtime.reporting("store a table"):
            self._positions = runtime.upload_joined(program.positions, np.int32)

    def _points(self) -> int:
        """How many a work-item computes at once."""
        return self._target.lanes(self._program)

    def _build(self, exact: bool) -> Any:
        return self._runtime.kernel(emit(self._program, self._target, exact))

    def _kernel(self, exact: bool) -> Any:
        if exact not in self._kernels:
            self._kernels[exact] = self._build(exact)
        return self._kernels[exact]

    def run(
        self,
        rows: int,
        inputs: Sequence[Array],
        tables: Sequence[Array],
        done: Callable[[list[Array]], None],
    ) -> list[Array]:
        """The arrays of the signature's outputs, of shape `(rows, width)`, from its inputs'.

        `done` is given those of each chunk.
        """
        real, start = self._program.real, 0
        outputs = [memory.empty((rows, width), real) for _, width in self.signature.outputs]
        with self._runtime.reporting("run a kernel"):
            table = self._runtime.upload_joined(tables, real)
            while outputs and start < rows:
                began, stop = time.perf_counter(), start + self._chunk_rows()
                results = [output[start:stop] for output in outputs]
                given = [x[start:stop].reshape(len(results[0]), -1) for x in inputs]
                is_flagged = self._chunk(not self._may_redo, table, given, results)
                if is_flagged and self._program.intervals:
                    raise DeviceError(
                        f"{self._runtime.name} has stopped rounding as intervals need, as when a "
                        "library changes its threads' rounding mode: use device='numpy'"
                    )
                if is_flagged and self._may_redo:
                    self._redo(table, given, results)
                if stop <= rows:
                    pace = min(_CHUNK_SECONDS / (time.perf_counter() - began), 4)
                    self._allowance = min(pace * (stop - start) * self._work, _MOST_WORK)
                done(results)
                start = stop
        return outputs

    def _transfer(self) -> Columns | InPlace:
        return (Columns if self._target.shape == "gpu" else InPlace)(self._runtime)

    def _too_large(self) -> DeviceError:
        return DeviceError(
            f"the arrays of one point are too large for {self._runtime.name}: use device='numpy'"
        )

    def _chunk_rows(self) -> int:
        runtime = self._runtime
        sizes = [1, *(width for _, width in self.signature.inputs + self.signature.outputs)]
        fits = min(
            (runtime.largest_buffer - memory.ALIGNMENT) // (max(sizes) * self._itemsize),
            runtime.memory // (2 * sum(sizes) * self._itemsize),
        )
        if fits < self._lanes:
            raise self._too_large()
        comfortable = min(
            _CHUNK_BYTES // (sum(sizes) * self._itemsize), self._allowance // self._work
        )
        group = GPU_GROUP if self._target.shape == "gpu" else self._lanes
        rows = int(min(fits, max(comfortable, self._units * group)))
        return rows - rows % memory.ALIGNMENT or rows  # so that every chunk is aligned

    def _redo(self, table: Any, inputs: list[Array], results: list[Array]) -> None:
        """Compute the rows that hold a NaN again, letting exact zeros win."""
        outputs = (memory for memory in self._program.outputs if memory.size)
        reals = [x for x, own in zip(results, outputs, strict=True) if own.dtype.kind == "f"]
        rows = np.flatnonzero(np.any([np.isnan(result).any(axis=1) for result in reals], axis=0))
        if rows.size:
            redone = [result[rows] for result in results]
            self._chunk(True, table, [x[rows] for x in inputs], redone)
            for result, part in zip(results, redone, strict=True):
                result[rows] = part

    def _chunk(self, exact: bool, table: Any, inputs: list[Array], results: list[Array]) -> bool:
        """Fill `results`, and return the kernel's flag. It tells of NaN, or of bad rounding."""
        runtime, kernel, rows = self._runtime, self._kernel(exact), len(results[0])
        if rows < self._lanes:
            padding = np.arange(self._lanes) % rows
            padded = [result[padding] for result in results]
            is_flagged = self._chunk(exact, table, [x[padding] for x in inputs], padded)
            for result, part in zip(results, padded, strict=True):
                result[...] = part[:rows]
            return is_flagged
        items, group, scratch = self._grid(kernel, rows, self.signature.scratch_bytes)
        flag = np.zeros(1, np.int32)
        flag_buffer = runtime.upload(flag, cl.mem_flags.READ_WRITE)
        transfer = self._transfer()
        try:
            sent = []
            for buffer, *numbers in (transfer.send(x, self._program.real) for x in inputs):
                sent += [buffer, *map(np.int32, numbers)]
            buffers = [transfer.prepare(result) for result in results]
            fixed = np.uint64(rows), table, self._positions, scratch, flag_buffer
            runtime.launch(kernel, items, group, *fixed, *sent, *buffers)
            for result, buffer in zip(results, buffers, strict=True):
                transfer.receive(result, buffer)
            cl.enqueue_copy(runtime.queue, flag, flag_buffer)
        finally:
            runtime.queue.finish()  # even on Ctrl-C: the device must be done with our arrays
        return bool(flag[0])

    def _grid(self, kernel: Any, rows: int, scratch: int) -> tuple[int, int, Any]:
        """The number of work-items, the size of a group, and `scratch` bytes for each point."""
        runtime = self._runtime
        each = scratch * self._lanes
        if each > runtime.largest_buffer:
            raise self._too_large()
        most = max(1, min(_SCRATCH_BYTES, runtime.largest_buffer) // max(each, 1))
        if self._target.shape == "gpu":
            group = min(runtime.group_size(kernel), most)
            items = min(math.ceil(rows / group), most // group) * group
        else:  # one group size for every batch, or PoCL would compile again
            group = 1
            per_core = min(
                max(_SCRATCH_PER_CORE // max(each, 1), _FEWEST_PER_CORE), _ITEMS_PER_CORE
            )
            items = min(rows // self._lanes, self._units * per_core, most)
        return items, group, self._transfer().scratch(items * each)
