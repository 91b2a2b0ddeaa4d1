"""Running a trace on an OpenCL device: from its numbers to a kernel's flat arrays, and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dualad._compiler.ir.graph import Node
from dualad._compiler.ir.interpreter import Done
from dualad._compiler.lowering.program import Program
from dualad._compiler.opencl.devices import Device
from dualad._compiler.opencl.signature import signature_of
from dualad._compiler.opencl.target import target_for
from dualad._compiler.pipeline.traces import Trace
from dualad._core.fpu import default_environment
from dualad._core.values import FLOAT64, Number
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import ends_of, make_interval
from dualad._rules.structure import unstretched
from dualad.errors import DeviceError

#: The numbers that all loops of a kernel may carry and read: they lie on its stack.
_MOST_LOCALS = 4096
#: A kernel that takes tens of seconds to compile pays only for this many operations in all.
_SLOW_TO_COMPILE, _WORTH_THE_WAIT = 25_000, 10**10
#: OpenCL promises 1024 bytes of kernel arguments, and an input takes up to 16.
_MOST_ARRAYS = 60


@default_environment()
def run_kernel(
    device: Device, trace: Trace, points: Sequence[Number], shared: Sequence[Number], done: Done
) -> list[Number]:
    from dualad._compiler.opencl.launcher import Launcher

    runtime, target, program = device._runtime(), target_for(device), trace.program
    if program.real == FLOAT64 and not device.float64:
        way_out = "" if program.intervals else "pass float32, or "
        raise DeviceError(f"{device.name} lacks float64: {way_out}choose another device")
    if program.intervals:
        runtime.require_ieee_rounding()
    if (device, target) not in trace.launchers:
        require_fit(program)
        trace.launchers[device, target] = Launcher(runtime, program, target)

    def chunk_done(arrays: list[Any]) -> None:
        # An interval comes as its lower ends, its upper ends and its discontinuity.
        last = arrays[-2] if program.intervals else arrays[-1]
        done(len(last), [last])

    run = partial(trace.launchers[device, target].run, done=chunk_done)
    rows, nodes = points[0].shape[0], trace.graph.results
    inputs = [points[i] for i in program.point_numbers]
    tables = [shared[part] if isinstance(part, int) else part for part in program.tables]
    if program.intervals:
        return _run_intervals(
            run, rows, list(map(ends_of, inputs)), list(map(ends_of, tables)), nodes
        )
    results = iter(run(rows, inputs, tables))
    return [_next_array(results, rows, node).astype(node.dtype, copy=False) for node in nodes]


def _next_array(results: Any, rows: int, node: Node) -> Any:
    """The kernel has no argument for a result without elements."""
    shape = rows, *node.shape
    return np.empty(shape) if 0 in shape else next(results).reshape(shape)


def _run_intervals(
    run: Any, rows: int, inputs: list[Ends], tables: list[Ends], nodes: list[Node]
) -> list[Number]:
    pairs = [np.stack([table.lo, table.hi], axis=-1) for table in tables]
    results = iter(run(rows, [end for x in inputs for end in (x.lo, x.hi)], pairs))
    # The kernel takes its inputs to be smooth, so their own discontinuity is added here.
    given = np.full(rows, any(np.any(table.discontinuous) for table in tables))
    for x in inputs:
        if unstretched(x.discontinuous).any():
            given |= x.discontinuous.reshape(rows, -1).any(axis=1)
    intervals = []
    for node in nodes:
        lo, hi = _next_array(results, rows, node), _next_array(results, rows, node)
        discontinuous = given | (next(results).ravel() != 0) if lo.size else given
        discontinuous = np.broadcast_to(
            discontinuous.reshape(rows, *(1,) * len(node.shape)), lo.shape
        )
        intervals.append(make_interval(Ends(lo, hi, discontinuous), node.dtype.kind == "b"))
    return intervals


def require_worth_compiling(program: Program, rows: int) -> None:
    if program.compile_cost > _SLOW_TO_COMPILE and rows * program.work < _WORTH_THE_WAIT:
        raise DeviceError(
            "this function would take longer to compile than to run. Python loops are written "
            "out: use dualad.fori_loop, or name a device to compile it all the same"
        )


def require_fit(program: Program) -> None:
    signature = signature_of(program)
    if sum(memory.size for memory in program.locals) > _MOST_LOCALS:
        raise DeviceError(
            "the state of this function's loops, with its derivatives, is too large for a kernel: "
            "use device='numpy'"
        )
    if len(signature.inputs) + len(signature.outputs) > _MOST_ARRAYS:
        raise DeviceError(
            "this function has more batched arguments and results than a kernel takes: stack "
            "them into arrays, or use device='numpy'"
        )
