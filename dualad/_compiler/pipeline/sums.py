"""Sums over the rows of a batch, in memory that does not grow with their number."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Graph
from dualad._compiler.opencl.devices import NUMPY, Device
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.passes.expansion import inline_calls
from dualad._compiler.passes.grouping import in_groups, sum_dtype
from dualad._compiler.passes.sinking import sink_assembly
from dualad._compiler.pipeline.blocks import Done
from dualad._compiler.pipeline.engines import Engines
from dualad._compiler.pipeline.executable import Executable
from dualad._core.values import Number, Remote, Value, common_domain, on_host, unwrap
from dualad._rules.structure import concatenate, reshape, slice_axis, stack, take

#: The rows of a group, unless its sums are so many that a longer one pays
_GROUP, _LONGER = 64, 8
#: For each compute unit, the rows from which on groups are enough to keep it busy
_ROWS_PER_UNIT = {"cpu": 2048, "gpu": 8192, "numpy": 8192}
#: One launch gives at most about this many partial sums, and takes at most this many numbers.
MOST_PARTIAL, _MOST_TAKEN = 1 << 18, 1 << 24


def sum_rows(x: Number) -> Number:
    """The sum over the first axis. Floats are added pairwise, in double precision."""
    if isinstance(x, Value) or x.dtype.kind not in "fc":
        return unwrap(np.sum(x, axis=0))
    columns = np.ascontiguousarray(np.moveaxis(np.asarray(x), 0, -1), np.result_type(x, float))
    with np.errstate(all="ignore"):
        return columns.sum(-1).astype(x.dtype)


class _Parts(NamedTuple):
    #: It gives the outputs that keep their rows, and then those whose sums the epilogue takes.
    executable: Executable
    epilogue: Graph


class Summation:
    """A run of `executable` in which some outputs are `summed`. It has at least one row."""

    def __init__(
        self,
        engines: Engines,
        executable: Executable,
        operands: Sequence[Number],
        rows: int,
        summed: Sequence[bool],
    ) -> None:
        self._engines, self._operands, self._rows, self._summed = engines, operands, rows, summed
        self._batched, self._kept = executable.batched, summed.count(False)

        def split() -> _Parts:
            each, epilogue = sink_assembly(discharge(inline_calls(executable.source)), summed)
            return _Parts(executable.like(each, executable.batched), epilogue)

        each, self._epilogue = executable.derived(("parts", *summed), split)
        self._width = max(1, sum(var.size for var in self._epilogue.inputs))
        self._size = size = _group_size(rows, self._width, engines.request.device_for(operands))

        def grouped() -> Executable:
            graph = in_groups(each.source, each.batched, self._kept, size)
            return each.like(graph, [*each.batched, False])

        self.executable = each if size == 1 else each.derived((self._kept, size), grouped)

    def launches(self) -> Iterator[tuple[list[Number], int, int]]:
        """The operands of each, with the number of its groups and of the rows that count."""
        size, rows = self._size, self._rows
        taken = size * sum(math.prod(x.shape[1:]) for x in compress(self._operands, self._batched))
        step = size * max(32, min(MOST_PARTIAL // self._width, _MOST_TAKEN // max(taken, 1)))
        whole = rows - rows % size
        for start, stop in zip(
            bounds := [*range(0, whole, step), whole], [*bounds[1:], rows], strict=True
        ):
            if count := stop - start:
                groups, counts = -(-count // size), [np.arange(size) < count] * (size > 1)
                pairs = zip(self._operands, self._batched, strict=True)
                given = (self._grouped(x, start, stop) if own else x for x, own in pairs)
                yield [*given, *counts], groups, count

    def _grouped(self, x: Number, start: int, stop: int) -> Number:
        """A short last group is filled up with its first row."""
        size, shape = self._size, x.shape[1:]
        if isinstance(x, Remote):
            return _grouped_on_device(x, start, stop, size)
        part = slice_axis(x, 0, slice(start, stop))
        if stop - start < size:
            chosen = np.where(np.arange(size) < stop - start, np.arange(size), 0)
            part = take(part, np.arange(part.size).reshape(part.shape)[chosen])
        return part if size == 1 else reshape(part, (part.shape[0] // size, size, *shape))

    def run(self, done: Done) -> list[Number]:
        """`done` is given no output."""
        kept, columns = self._kept, []
        for operands, groups, count in self.launches():

            def groups_done(number: int, _: object, count: int = count) -> None:
                done(min(number * self._size, count), ())

            found_there = self._engines.run(self.executable, operands, groups, groups_done)
            outputs = list(map(on_host, found_there))
            each = (self._ungrouped(y, count) for y in outputs[:kept])
            columns.append([*each, *(sum_rows(_widened(y)) for y in outputs[kept:])])
        found = list(zip(*columns, strict=True))
        with_rows = (concatenate(parts, -parts[0].ndim) for parts in found[:kept])
        parts = [sum_rows(stack(sums)) for sums in found[kept:]]
        epilogue = Evaluator(self._epilogue, [False] * len(parts), common_domain(parts))
        with np.errstate(all="ignore"):
            sums = (
                y if isinstance(y, Value) else np.array(y, sum_dtype(var.dtype))[()]
                for y, var in zip(epilogue(parts), self._epilogue.outputs, strict=True)
            )
            return [next(sums if is_summed else with_rows) for is_summed in self._summed]

    def _ungrouped(self, y: Number, count: int) -> Number:
        if self._size == 1:
            return y
        return slice_axis(reshape(y, (y.shape[0] * self._size, *y.shape[2:])), 0, slice(count))


def _grouped_on_device(x: Any, start: int, stop: int, size: int) -> Number:
    part = x[start:stop]
    if len(part) < size:
        first = dataclasses.replace(part, shape=(size, *x.shape[1:]), strides=(0, *x.strides[1:]))
        part.copy_to((whole := first.copy())[: len(part)])
        part = whole
    return part if size == 1 else part.reshape(len(part) // size, size, *x.shape[1:])


def _widened(y: Number) -> Number:
    return y.astype(float) if isinstance(y, np.ndarray) and y.dtype == np.float32 else y


def _group_size(rows: int, width: int, device: Device) -> int:
    if device is NUMPY and width <= _GROUP:  # NumPy's own sum is quicker than a loop
        return 1
    units = 1 if device is NUMPY else device._handle.max_compute_units
    if rows < _ROWS_PER_UNIT[device.kind] * units and (
        rows * width <= MOST_PARTIAL or rows < _GROUP
    ):
        return 1
    size = _GROUP
    while size < width and 32 * _LONGER * size <= rows:
        size *= _LONGER
    return size
