"""The plan: which engine runs a call, and why. Every choice of an engine for many rows is here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dualad._autodiff.modes.base import Mode
from dualad._compiler.capture.paths import TooManyPaths, too_many_paths
from dualad._compiler.ir.graph import Graph
from dualad._compiler.ir.printer import graph_text
from dualad._compiler.lowering.printer import program_text
from dualad._compiler.opencl.devices import HOW_TO_GET_ONE, NUMPY, Device, choose, resolve
from dualad._compiler.pipeline.executable import Executable, Lowered
from dualad._compiler.pipeline.kernels import is_compiled
from dualad._compiler.pipeline.resident import DeviceInterval, owner
from dualad._compiler.pipeline.selection import fastest, gpus
from dualad._compiler.pipeline.tiers import cannot_compile, pays_to_compile
from dualad._compiler.pipeline.traces import Trace
from dualad._compiler.tasks.printer import schedule_text
from dualad._compiler.tasks.schedule import Schedule
from dualad._core.values import FLOAT64, Number, Remote, Value, is_complex, primal
from dualad._core.watching import watchers
from dualad._domains.interval.interval import Interval
from dualad._numpy.composing import numbers_of
from dualad._rules.structure import unstretched
from dualad.errors import DeviceError, DualadError, LostDerivativeError, explain, user_line, warn

Engine = Literal["kernel", "interpreter", "numpy", "python"]

SHORTER = "Use dualad.fori_loop, dualad.scan or array operations, which stay loops."
_MOST_LINES = 200
_SLOWER = {
    **dict.fromkeys(["kernel", "interpreter"], "computes in float32"),
    "numpy": "is using its NumPy engine, which is much slower than kernels",
    "python": "is calling the function point by point, which is slow",
}
#: The lack of a device concerns the whole process, so it is told once and not for each function.
_no_device_told: set[str] = set()


@dataclass(frozen=True, repr=False)
class Plan:
    """What `explain` returns. Printed, it also shows the graph and what is made of it.

    `engine` is "kernel", "interpreter", "numpy" or "python". `reason` says why, with the user's
    line and with what would be faster.
    """

    engine: Engine
    reason: str
    _trace: Trace | None = None
    _lowered: Lowered | None = None
    _device: Device = NUMPY
    #: Whether the user, who did not ask for this, must be told
    _is_fallback: bool = False
    #: Whether a Python loop of the function may never end
    _may_not_end: bool = False
    #: The tasks of a whole program
    _schedule: Schedule | None = None

    def _lines(self) -> Iterator[str]:
        yield f"engine: {self.engine}"
        yield f"reason: {self.reason}"
        texts = [graph_text(self._trace.graph)] if self._trace else []
        if self._lowered and self._lowered.prelude.nodes:
            texts.append(f"once for all points: {graph_text(self._lowered.prelude)}")
        texts += [program_text(self._lowered.program)] if self._lowered else []
        texts += [schedule_text(self._schedule)] if self._schedule else []
        for text in texts:
            lines = text.splitlines()
            yield from ("", *lines[:_MOST_LINES])
            if len(lines) > _MOST_LINES:
                yield f"  ... and {len(lines) - _MOST_LINES:,} more lines"

    def __repr__(self) -> str:
        return "\n".join(self._lines())


class Warner:
    """Tells of each fallback of one function once."""

    def __init__(self, transform: str) -> None:
        self._transform, self._told = transform, set[str]()

    def tell(self, plan: Plan, topic: str | None = None) -> None:
        """Plans with the same `topic` count as one. By default that is the reason."""
        if plan._is_fallback and (topic or plan.reason) not in self._told:
            self._told.add(topic or plan.reason)
            is_jit = self._transform == "jit"
            slower = (
                "is calling the function itself, which is no faster"
                if is_jit
                else _SLOWER[plan.engine]
            )
            warn(f"{self._transform} {slower}. {plan.reason}")


class Request:
    """The `device` argument of a batch."""

    def __init__(self, device: str | Device) -> None:
        self.given = device
        #: The device of the latest run
        self.latest: Device | None = None

    @property
    def names_a_device(self) -> bool:
        """Whether the caller asked for an OpenCL device, which must then not be replaced."""
        return self.given != "auto" and self.chosen()[0] is not NUMPY

    @property
    def has_a_choice(self) -> bool:
        """Whether each call goes to the device that is fastest for it."""
        return resolve(self.given) == "auto" and bool(gpus())

    def device_for(self, operands: Sequence[Number]) -> Device:
        """The one on which they lie, or else the chosen one. If that is open, it is a GPU."""
        if (there := owner(operands)) is not None and self.given == "auto":
            return there
        device = gpus()[0] if self.has_a_choice else self.chosen()[0]
        if there not in (None, device) and device is not NUMPY:
            raise DeviceError(f"The arrays lie on {there!r}, but the batch is for {device!r}.")
        return device

    def chosen(self) -> tuple[Device, str]:
        """The device, and if that is NumPy's engine the reason."""
        try:
            return choose(resolve(self.given)), "The NumPy engine was asked for."
        except DeviceError as error:
            if resolve(self.given) != "auto":
                raise
            reason = f"No device can be used: {error}. {HOW_TO_GET_ONE}"
        if reason not in _no_device_told:
            _no_device_told.add(reason)
            warn(f"batch {_SLOWER['numpy']}. {reason} DUALAD_DEVICE=numpy silences this warning.")
        return NUMPY, reason


def without_trace(error: Exception) -> Plan:
    """The plan for a function whose capture raised `error`."""
    if isinstance(error, DualadError):
        reason = str(error)
    else:
        line = user_line(error.__traceback__)
        reason = f"Tracing it raised {error!r}.{line}\nWrite that line with NumPy's functions."
    too_deep = isinstance(error, TooManyPaths) and error.too_deep
    return Plan("python", reason, _is_fallback=True, _may_not_end=too_deep)


def beyond_paths(trace: Trace) -> Plan:
    """The plan for the rows whose paths did not fit into `trace`."""
    reason = too_many_paths(trace.overflow or "")
    return Plan("python", reason, trace, _is_fallback=True, _may_not_end=trace.too_deep)


def failed_checks(trace: Trace, is_costly: bool) -> Plan:
    """The plan for the rows that fail an assertion of `trace`."""
    reason = (
        "The function raises an error for many points and catches it, or its Python integers leave "
        "64 bits, or a solver leaves them to SciPy.\nTest for the case with `if` or np.where "
        "before the operation that raises."
    )
    return Plan("python", reason, trace, _is_fallback=is_costly)


def on_numpy(executable: Executable, error: DeviceError, request: Request) -> Plan:
    """The plan in place of a kernel that could not be made or run."""
    if request.given != "auto":
        raise error
    return Plan("numpy", with_notes(str(error), executable), _is_fallback=True)


def without_derivative(executable: Executable, cause: str) -> Plan:
    reason = f"The derivative of the batch cannot run in a kernel. {cause}"
    return Plan("numpy", with_notes(reason, executable), _is_fallback=True)


def highest(status: Number) -> np.ndarray[Any, Any]:
    """Each row's status as a plain number. For a box it is the worst that it may be."""
    status = primal(status)
    if isinstance(status, Value):
        return np.ravel(status.hi if isinstance(status, Interval) else numbers_of(status))
    return np.ravel(status)


def fit_a_kernel(graph: Graph, operands: Sequence[Number]) -> bool:
    """Whether, under their modes, they are real numbers that a kernel for `graph` takes."""
    return all(
        graph.intervals and isinstance(x, Interval) if isinstance(x, Value) else not is_complex(x)
        for x in map(primal, operands)
    )


def differentiates_in_kernels(graph: Graph, operands: Sequence[Number], request: Request) -> bool:
    """A transform that watches the operations, or reads its tape, must be shown each of them."""
    levels = [level for x in operands if isinstance(x, Mode) for level in x._levels()]
    if not levels or watchers() or any(level.keeps for level in levels):
        return False
    return fit_a_kernel(graph, operands) and request.device_for(operands) is not NUMPY


def for_rows(
    executable: Executable,
    operands: Sequence[Number],
    rows: int,
    request: Request,
    may_compile: bool = True,
) -> Plan:
    """The plan for the rows that stay on the paths of a trace."""
    if rows and any(isinstance(x, Value) and not isinstance(x, Interval) for x in operands):
        problem = "mpf numbers, or values whose every operation is recorded. No kernel takes them."
        if request.names_a_device:
            problem = f"A batch on {request.chosen()[0].name} was given {problem}"
            raise LostDerivativeError(explain(problem, "Leave out `device`."))
        if request.chosen()[0] is not NUMPY:
            return Plan("numpy", f"It was given {problem}")
    if not rows or request.device_for(operands) is NUMPY:
        reason = request.chosen()[1]
        return Plan("numpy", with_notes(reason if rows else "There are no rows.", executable))
    if executable.source.intervals and _compares_undefined(executable.source, operands):
        reason = "It compares intervals that are partly undefined, which a kernel cannot be told."
        return Plan("numpy", reason)
    try:
        return _on_device(executable, operands, rows, request, may_compile)
    except DeviceError as error:
        return on_numpy(executable, error, request)


def _compares_undefined(graph: Graph, operands: Sequence[Number]) -> bool:
    def is_partly_undefined(x: Interval) -> bool:
        if type(x) is DeviceInterval:
            return (flags := x._parts.decoration) is not None and flags.any("(int)a & 1")
        ends = x._ends
        is_decorated = np.any(unstretched(np.asarray(ends.decoration)))
        return bool(is_decorated and np.any(ends.undefined & ~ends.empty))

    partly = (is_partly_undefined(x) for x in operands if isinstance(x, Interval))
    return any(partly) and any(x.dtype.kind == "b" for n in graph.walk() for x in n.results)


def _on_device(
    executable: Executable,
    operands: Sequence[Number],
    rows: int,
    request: Request,
    may_compile: bool,
) -> Plan:
    pairs = list(zip(operands, executable.batched, strict=True))
    hoists = not any(isinstance(x, Remote) and not has_rows for x, has_rows in pairs)
    lowered, intervals = executable.lowered(hoists=hoists), executable.source.intervals
    device, is_resident, choice = request.device_for(operands), owner(operands) is not None, ""
    if request.has_a_choice and not is_resident:
        device, choice = fastest(lowered.program, rows) or (request.chosen()[0], "")
        if device is NUMPY:
            return Plan("numpy", with_notes(choice or request.chosen()[1], executable))
    is_narrowed = lowered.program.real == FLOAT64 and not device.float64
    if is_narrowed:
        if intervals or any(has_rows and x.dtype == FLOAT64 for x, has_rows in pairs):
            way_out = "" if intervals else "pass float32, or "
            raise DeviceError(f"{device.name} lacks float64: {way_out}choose another device.")
        lowered = executable.lowered(True, hoists)
    program = lowered.program
    engine: Engine = "kernel"
    reason = f"It compiles to {program.length:,} operations for {device.name}."
    pays = (
        request.given != "auto" or is_resident or pays_to_compile(program, rows, executable.spent)
    )
    if not is_compiled(executable, lowered, device) and (
        (why := cannot_compile(program, device)) or not (pays and may_compile)
    ):
        why = why or "So far that is quicker than compiling it, and it gives the same bits."
        engine, reason = "interpreter", f"An interpreter on {device.name} runs it. {why}"
        if executable.state.long_at:
            reason += f" It is long from here on:{executable.state.long_at}\n{SHORTER}"
    is_fallback = is_narrowed and FLOAT64 in executable.lowered(hoists=hoists).program.float_types
    if is_fallback:
        reason = f"NumPy would go on in float64, which {device.name} lacks."
    reason = f"{reason} {choice}".rstrip()
    return Plan(engine, with_notes(reason, executable), None, lowered, device, is_fallback)


def with_notes(reason: str, executable: Executable) -> str:
    notes = (f"\nA loop is unrolled: {note}" for note in executable.state.unrolled)
    return reason + "".join(notes)
