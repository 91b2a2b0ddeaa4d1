"""Runs a scalar program on an OpenCL device, in chunks of rows."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.lowering.program import Program
from dualad._compiler.lowering.speculation import starts_exact
from dualad._compiler.opencl import memory
from dualad._compiler.opencl.arrays import DeviceArray
from dualad._compiler.opencl.emitter import emit, scratch_bytes
from dualad._compiler.opencl.runtime import GPU_GROUP, Runtime
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.target import Target
from dualad._compiler.opencl.transfers import InPlace, Resident, Staged, Transfer
from dualad.errors import DeviceError

#: A chunk of NumPy's arrays holds at most this many bytes of input and output, which keeps copies
#: small. One that goes to a GPU holds fewer, so that its copies can overlap another's kernel.
_CHUNK_BYTES, _STAGED_BYTES = 1 << 27, 1 << 24
#: The first chunk has at most this many operations. Later ones are sized by the clock, so that
#: Ctrl-C and a display's watchdog get in between launches.
_FIRST_WORK, _CHUNK_SECONDS, _MOST_GROWTH = 1 << 31, 0.2, 16
_INTERVAL_COST = 16  # what an interval operation counts as
_SCRATCH_BYTES = 1 << 29
#: Work-items for each CPU core: several, so that a core that is held up holds up little
_ITEMS_PER_CORE = 64
#: With much scratch memory they are fewer, since each must bring its own into the cache.
_SCRATCH_PER_CORE, _FEWEST_PER_CORE = 1 << 21, 4


class _Chunk(NamedTuple):
    began: float
    inputs: list[Any]
    results: list[Any]
    #: It waits for the results, and gives the kernel's flag. That tells of NaN, or of bad rounding.
    finish: Callable[[], bool]
    #: Whatever must be done when it has finished, or will never
    cleanup: contextlib.ExitStack


class Launcher:
    """A program built for one device. Its arrays are all NumPy's, or all `DeviceArray`s."""

    def __init__(self, runtime: Runtime, program: Program, target: Target) -> None:
        self._runtime, self._program, self._target = runtime, program, target
        self.signature = Signature(program)
        self._lanes, self._scratch = self._points(), self._scratch_bytes()
        self._itemsize = program.real.itemsize
        self._kernels: dict[tuple[bool, bool], Any] = {}
        work = (program.work + 1) * (_INTERVAL_COST if program.intervals else 1)
        #: The rows that the first launch of a call may take
        self._allowance: float = _FIRST_WORK / work
        self._units: int = runtime.device.max_compute_units
        self._may_redo = not starts_exact(program)
        self._kernel(exact=not self._may_redo)
        with runtime.reporting("store a table"):
            self._positions = runtime.upload_joined(program.positions, np.int32)

    def _points(self) -> int:
        """How many a work-item computes at once."""
        return self._target.lanes(self._program)

    def _scratch_bytes(self) -> int:
        return scratch_bytes(self._program, self._target)

    def _build(self, exact: bool, by_columns: bool) -> Any:
        return self._runtime.kernel(emit(self._program, self._target, exact, by_columns))

    def _kernel(self, exact: bool, by_columns: bool = False) -> Any:
        if (key := (exact, by_columns and self._target.shape == "cpu")) not in self._kernels:
            self._kernels[key] = self._build(*key)
        return self._kernels[key]

    def run(
        self,
        rows: int,
        inputs: Sequence[Any],
        tables: Sequence[Any],
        done: Callable[[list[Any]], None],
        is_resident: bool = False,
    ) -> list[Any]:
        """The arrays of the signature's outputs, of shape `(rows, width)`, from its inputs'.

        `done` is given those of each chunk.
        """
        runtime, real = self._runtime, self._program.real
        shapes = [(rows, width) for _, width in self.signature.outputs]
        with runtime.reporting("run a kernel"):
            if is_resident:
                outputs: list[Any] = [DeviceArray.empty(runtime, x, real) for x in shapes]
                inputs = [DeviceArray.on(runtime, x) for x in inputs]
            else:
                outputs = [memory.empty(shape, real) for shape in shapes]
            if outputs:
                self._in_chunks(self._table(tables), inputs, outputs, done)
        return outputs

    def _table(self, parts: Sequence[Any]) -> Any:
        runtime, real = self._runtime, self._program.real
        if not any(isinstance(x, DeviceArray) for x in parts):
            return runtime.upload_joined(parts, real)
        table, start = DeviceArray.empty(runtime, (sum(map(np.size, parts)),), real), 0
        for part in (DeviceArray.on(runtime, x) for x in parts):
            part.copy_to(table[start : (start := start + part.size)].reshape(*part.shape))
        return table.buffer

    def _in_chunks(
        self, table: Any, inputs: Sequence[Any], outputs: list[Any], done: Callable[..., None]
    ) -> None:
        rows, start, allowance, clock = len(outputs[0]), 0, self._allowance, 0.0
        kind, pending = self._transfer_for(outputs), deque[_Chunk]()
        least, most = self._chunk_rows(kind)
        try:
            while start < rows or pending:
                if start < rows:
                    count = int(min(most, max(least, allowance)))
                    stop = start + (count - count % memory.ALIGNMENT or count)  # it stays aligned
                    results = [output[start:stop] for output in outputs]
                    given = [x[start:stop].reshape(len(results[0]), -1) for x in inputs]
                    pending.append(self._begin(not self._may_redo, table, given, results))
                    start = stop
                    if kind is Staged and count == most and len(pending) < 2:
                        continue
                self._complete(table, chunk := pending.popleft())
                began, clock = max(chunk.began, clock), time.perf_counter()
                if start <= rows or pending:
                    pace = min(_CHUNK_SECONDS / (clock - began), _MOST_GROWTH)
                    allowance = pace * len(chunk.results[0])
                done(chunk.results)
        finally:
            for chunk in pending:
                chunk.cleanup.close()
        if not self._program.may_end_early:  # or else the next call's rows may take far longer
            self._allowance = allowance

    def _complete(self, table: Any, chunk: _Chunk) -> None:
        with chunk.cleanup:
            is_flagged = chunk.finish()
        if is_flagged and self._program.intervals:
            raise DeviceError(
                f"{self._runtime.name} has stopped rounding as intervals need, as when a "
                "library changes its threads' rounding mode: use device='numpy'"
            )
        if is_flagged and self._may_redo:
            self._redo(table, chunk.inputs, chunk.results)

    def _transfer_for(self, results: Sequence[Any]) -> type[Transfer]:
        if isinstance(results[0], DeviceArray):
            return Resident
        return Staged if self._target.shape == "gpu" else InPlace

    def _too_large(self) -> DeviceError:
        return DeviceError(
            f"the arrays of one point are too large for {self._runtime.name}: use device='numpy'"
        )

    def _chunk_rows(self, kind: type[Transfer]) -> tuple[int, int]:
        """The fewest that keep the device busy, and the most for which there is room."""
        runtime = self._runtime
        sizes = [1, *(width for _, width in self.signature.inputs + self.signature.outputs)]
        fits = min(
            (runtime.largest_buffer - memory.ALIGNMENT) // (max(sizes) * self._itemsize),
            runtime.memory // (4 * sum(sizes) * self._itemsize),
            2**30,
        )
        if fits < self._lanes:
            raise self._too_large()
        least = self._units * (GPU_GROUP if self._target.shape == "gpu" else self._lanes)
        room = min(_CHUNK_BYTES, _STAGED_BYTES) if kind is Staged else _CHUNK_BYTES
        comfortable = fits if kind is Resident else room // (sum(sizes) * self._itemsize)
        return least, min(fits, max(comfortable, least))

    def _redo(self, table: Any, inputs: list[Any], results: list[Any]) -> None:
        """Compute the rows that hold a NaN again, letting exact zeros win."""
        outputs = (memory for memory in self._program.outputs if memory.size)
        reals = [x for x, own in zip(results, outputs, strict=True) if own.dtype.kind == "f"]
        if isinstance(first := results[0], DeviceArray):
            marks, redone = first.marks(len(first)), [x.copy() for x in results]
            self._chunk(True, table, inputs, redone)
            for x in reals:
                x.each("if (a != a) mark = 1", x, marks)
            for result, part in zip(results, redone, strict=True):
                part.each("if (mark) b = a", result, marks)
            return
        rows = np.flatnonzero(np.any([np.isnan(result).any(axis=1) for result in reals], axis=0))
        if rows.size:
            redone = [result[rows] for result in results]
            self._chunk(True, table, [x[rows] for x in inputs], redone)
            for result, part in zip(results, redone, strict=True):
                result[rows] = part

    def _chunk(self, exact: bool, table: Any, inputs: list[Any], results: list[Any]) -> bool:
        chunk = self._begin(exact, table, inputs, results)
        with chunk.cleanup:
            return chunk.finish()

    def _begin(self, exact: bool, table: Any, inputs: list[Any], results: list[Any]) -> _Chunk:
        began = time.perf_counter()
        with contextlib.ExitStack() as cleanup:
            finish = self._launch(exact, table, inputs, results, cleanup)
            return _Chunk(began, inputs, results, finish, cleanup.pop_all())

    def _open(self, kind: type[Transfer], cleanup: contextlib.ExitStack) -> Transfer:
        transfer = kind(self._runtime, self._program.real, self._target.shape == "gpu")
        cleanup.callback(transfer.close)
        return transfer

    def _launch(
        self,
        exact: bool,
        table: Any,
        inputs: list[Any],
        results: list[Any],
        cleanup: contextlib.ExitStack,
    ) -> Callable[[], bool]:
        """Start to fill `results`. What comes back is the `finish` of a chunk."""
        if (rows := len(results[0])) < self._lanes:
            padding = np.arange(self._lanes) % rows
            padded = [memory.empty((self._lanes, y.shape[1]), y.dtype) for y in results]
            is_flagged = self._launch(exact, table, [x[padding] for x in inputs], padded, cleanup)()
            for result, part in zip(results, padded, strict=True):
                result[...] = part[:rows]
            return lambda: is_flagged
        transfer = self._open(self._transfer_for(results), cleanup)
        sent = transfer.send(inputs)
        kernel = self._kernel(exact, any(stride for _, _, stride in sent))
        items, group = self._grid(kernel, rows, self._scratch)
        scratch = transfer.allocate(items * self._lanes * self._scratch)
        args = [np.uint64(rows), table, self._positions, scratch, transfer.flag()]
        for buffer, skip, stride in sent:
            args += buffer, np.int32(skip), np.int32(stride)
        buffers = list(map(transfer.prepare, results))
        self._runtime.launch(kernel, items, group, *args, *buffers, queue=transfer.queue)
        for result, buffer in zip(results, buffers, strict=True):
            transfer.receive(result, buffer)
        transfer.queue.flush()
        return transfer.finish

    def _grid(self, kernel: Any, rows: int, scratch: int) -> tuple[int, int]:
        """The number of work-items and the size of a group, with `scratch` bytes for each point."""
        runtime = self._runtime
        each = scratch * self._lanes
        if each > runtime.largest_buffer:
            raise self._too_large()
        most = max(1, min(_SCRATCH_BYTES, runtime.largest_buffer) // max(each, 1))
        if self._target.shape == "gpu":
            group = min(runtime.group_size(kernel), most)
            return min(math.ceil(rows / group), most // group) * group, group
        per_core = min(max(_SCRATCH_PER_CORE // max(each, 1), _FEWEST_PER_CORE), _ITEMS_PER_CORE)
        # One group size serves every batch, or PoCL would compile again.
        return min(rows // self._lanes, self._units * per_core, most), 1
