"""Running a plan on an OpenCL device: from its operands to a kernel's flat arrays, and back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Var
from dualad._compiler.opencl.devices import Device
from dualad._compiler.opencl.target import target_for
from dualad._compiler.pipeline.blocks import Done
from dualad._compiler.pipeline.executable import Executable, Lowered
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.resident import DeviceInterval, owner
from dualad._core.fpu import default_environment
from dualad._core.values import FLOAT64, Number, Remote, on_host
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import ends_of, make_interval
from dualad._rules.structure import unstretched

if TYPE_CHECKING:
    from dualad._compiler.opencl.launcher import Launcher
    from dualad._compiler.pipeline.columns import Columns


def _key(lowered: Lowered, device: Device, is_interpreted: bool) -> Hashable:
    return device, target_for(device), id(lowered.program), is_interpreted


def is_compiled(executable: Executable, lowered: Lowered, device: Device) -> bool:
    return _key(lowered, device, False) in executable.launchers


@default_environment()
def launcher_for(
    executable: Executable,
    lowered: Lowered,
    device: Device,
    is_interpreted: bool = False,
    progress: Any = False,
) -> Launcher:
    from dualad._compiler.opencl.interpreter import Interpreter
    from dualad._compiler.opencl.launcher import Launcher

    runtime, kind = device._runtime(), Interpreter if is_interpreted else Launcher
    if lowered.program.intervals:
        runtime.require_ieee_rounding()
    if (key := _key(lowered, device, is_interpreted)) not in executable.launchers:
        with waiting("Compiling", progress):
            executable.launchers[key] = kind(runtime, lowered.program, target_for(device))
    return executable.launchers[key]


@np.errstate(all="ignore")
def _hoisted(executable: Executable, lowered: Lowered, operands: Sequence[Any]) -> list[Number]:
    prelude = lowered.prelude
    if not prelude.outputs:
        return []
    shared = (x for x, has_rows in zip(operands, executable.batched, strict=True) if not has_rows)
    inputs = [np.asarray(x, var.dtype)[()] for x, var in zip(shared, prelude.inputs, strict=True)]
    return Evaluator(prelude, [False] * len(inputs))(inputs)


@default_environment()
def run_kernel(
    executable: Executable,
    lowered: Lowered,
    launcher: Launcher | Columns,
    operands: Sequence[Number],
    rows: int,
    done: Done,
) -> list[Number]:
    program = lowered.program
    hoisted = _hoisted(executable, lowered, operands)
    status = [] if lowered.uniform_status is None else [hoisted[lowered.uniform_status]]
    inputs = [*operands, *hoisted]

    def given(kind: str) -> Iterator[Any]:
        for memory in program.memories(kind):
            source = program.sources[memory]
            x = inputs[source] if type(source) is int else source
            if not program.intervals:
                yield launcher.signature.encoded(memory, x, kind == "point")
            elif kind == "point" and type(x) is DeviceInterval:
                yield x._parts
            else:
                yield ends_of(on_host(x))

    def chunk_done(arrays: list[Any]) -> None:
        # An interval comes as its lower ends, its upper ends and its decoration.
        last = arrays[-2] if program.intervals else arrays[-1]
        done(len(last), status or [_status_of(last) if executable.has_status else last])

    options: dict[str, Any] = {"is_resident": True} if owner(operands) else {}
    run, types = partial(launcher.run, done=chunk_done, **options), lowered.rows.outputs
    if program.intervals:
        found = _run_intervals(run, rows, list(given("point")), list(given("table")), types)
        if executable.has_status and type(last := found[-1]) is DeviceInterval:
            found[-1] = _status_of(last._parts.hi)
        return found
    words = iter(run(rows, list(given("point")), list(given("table"))))
    decoded = (launcher.signature.decoded(x, next(words)) for x in program.outputs if x.size)
    with np.errstate(all="ignore"):
        found = [_next_array(decoded, rows, var).astype(var.dtype, copy=False) for var in types]
    if executable.has_status and not status:
        found[-1] = _status_of(found[-1])
    return found + status


def _status_of(column: Any) -> Any:
    """It comes from the device only if some row has failed."""
    is_zero = isinstance(column, Remote) and not column.any()  # type: ignore[attr-defined]
    return np.zeros(1) if is_zero else on_host(column)


def _next_array(results: Iterator[Any], rows: int, var: Var) -> Any:
    """The kernel has no argument for a result without elements."""
    return next(results).reshape(rows, *var.shape) if var.size else np.empty((rows, *var.shape))


def _run_intervals(
    run: Callable[..., list[Any]],
    rows: int,
    inputs: list[Ends],
    tables: list[Ends],
    types: list[Var],
) -> list[Number]:
    pairs = [np.stack([table.lo, table.hi], axis=-1) for table in tables]
    results = iter(run(rows, [end for x in inputs for end in (x.lo, x.hi)], pairs))
    # The kernel takes its inputs to be continuous, so their own decorations are added here.
    given = np.zeros(rows, np.uint8)
    for table in tables:
        given |= np.bitwise_or.reduce(table.decoration, None, np.uint8)
    there: list[Any] = [x.decoration for x in inputs if isinstance(x.decoration, Remote)]
    for x in inputs:
        if not isinstance(x.lo, Remote) and np.any(unstretched(x.decoration)):
            given |= np.bitwise_or.reduce(x.decoration.reshape(rows, -1), 1, np.uint8)
    intervals: list[Number] = []
    for var in types:
        lo, hi = _next_array(results, rows, var), _next_array(results, rows, var)
        if isinstance(lo, Remote):
            own = next(results)
            for other in [*there, *([own.on(own.runtime, given[:, None])] if given.any() else ())]:
                other.each("b = (int)a | (int)b", own)
            dtype = var.dtype if var.dtype.kind == "b" else FLOAT64
            intervals.append(DeviceInterval(lo, hi, own, dtype, is_computed=True))
            continue
        decoration = given | next(results).ravel().astype(np.uint8) if lo.size else given
        decoration = np.broadcast_to(decoration.reshape(rows, *(1,) * len(var.shape)), lo.shape)
        intervals.append(make_interval(Ends(lo, hi, decoration), var.dtype.kind == "b"))
    return intervals
