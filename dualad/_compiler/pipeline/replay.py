"""Planning and running a graph at one point: as Python on floats, as a kernel, or on NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.control import CALL, WHILE, Failure, Loop
from dualad._compiler.ir.costs import USUAL_ROUNDS, node_work
from dualad._compiler.ir.graph import CONSTANT, Graph
from dualad._compiler.opencl import platforms
from dualad._compiler.opencl.devices import NUMPY, Device, choose, resolve
from dualad._compiler.opencl.operations import has_form
from dualad._compiler.opencl.target import target_for
from dualad._compiler.passes import prepare_point
from dualad._compiler.pipeline.blocks import run_plain
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.plan import Plan
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.python import is_straight, on_arrays
from dualad._compiler.tasks.regions import plan_tasks, real_type
from dualad._compiler.tasks.schedule import LibraryCall, Machine, Schedule, tasks_of
from dualad._core.fpu import default_environment
from dualad._core.values import FLOAT64
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY
from dualad._rules.contractions import STRONG_MATMUL, Product
from dualad._rules.floats import TROUBLE
from dualad._rules.indexing import REPLACE, UPDATE
from dualad.errors import DeviceError

Run = Callable[[Sequence[Any]], list[Any]]

# Estimates in microseconds. No choice rests on a clock, so a call always gives the same bits.
#: An operation on Python's floats, a launch, and a call of a library between two launches
_PYTHON, _LAUNCH, _LIBRARY = 0.03, 15.0, 25.0
#: An operation of the function itself, the same under a transform, and one of the NumPy engine
_PLAIN, _DIFFERENTIATED, _INTERPRETED = 0.5, 3.0, 3.5
#: What a transform costs besides, and the NumPy engine
_TRANSFORM, _ENGINE = 60.0, 20.0
#: An element in one of NumPy's loops, the same in a kernel, and a term of a product in BLAS
_ELEMENT, _FUSED, _TERM = 1e-3, 2e-4, 5e-5
#: A byte of the arrays that are compared on each call
_COMPARED = 1e-4
#: A graph of more work than this is not tried on Python's floats.
_MOST_ON_PYTHON = 20_000
#: With less work, copies to a GPU and its launches cost more than it gains.
_WORTH_A_GPU = 1e5
_NO_KERNEL = "A kernel would be quicker, but there is none"
#: A plan may cost so much more than the function, since no call of `jit` is free.
_ALLOWANCE = 5.0
_OF_DERIVATIVES = frozenset({ACCUMULATE, STRONG_MULTIPLY, STRONG_MATMUL})


class _Costs(NamedTuple):
    #: The operations on arrays that one run does, and the microseconds of their elements on NumPy
    operations: float
    elements: float
    #: The elements that the NumPy engine copies besides, since it does not write in place
    copied: float


def _costs(graph: Graph) -> _Costs:
    operations = elements = copied = 0.0
    for node in graph.nodes:
        if node.regions:
            rounds = node.params.length if isinstance(node.params, Loop) else 1
            rounds = min(rounds, USUAL_ROUNDS) if node.primitive is WHILE else rounds
            own = _costs(node.params.body)
            operations += 1 if node.primitive is CALL else rounds * own.operations
            elements, copied = elements + rounds * own.elements, copied + rounds * own.copied
        elif node.primitive is not CONSTANT:
            operations += 1
            elements += node_work(node) * (
                _TERM if isinstance(node.primitive, Product) else _ELEMENT
            )
            copied += node.result.size if node.primitive in (REPLACE, UPDATE) else 0
    return _Costs(operations, elements, copied)


def eager_cost(graph: Graph, is_differentiated: bool = False) -> float:
    """The microseconds that the traced function itself takes."""
    operations, elements, _ = _costs(graph)
    if is_differentiated or not _OF_DERIVATIVES.isdisjoint(graph.primitives):
        return _TRANSFORM + _DIFFERENTIATED * operations + elements
    return _PLAIN * operations + elements


class Replay:
    """Runs one graph by the quickest means, which its `plan` names.

    If the function itself may be called instead, each call of the graph first compares so many
    bytes of `state`. One of many paths is seldom worth compiling.
    """

    def __init__(
        self, executable: Executable, state: int | None = None, is_one_of_many: bool = False
    ) -> None:
        self._executable, graph = executable, executable.source
        self._run: Run = self._on_numpy
        self.plan = Plan("numpy", "At this size, NumPy is quicker than a kernel.")
        costs, checks = _costs(graph), _COMPARED * (state or 0)
        eager = math.inf if state is None else eager_cost(graph) - checks
        best = _ENGINE + _INTERPRETED * costs.operations + costs.elements + _ELEMENT * costs.copied
        if (
            costs.elements <= _ELEMENT * _MOST_ON_PYTHON
            and (cost := self._use_python()) is not None
        ):
            best = cost
        kernel = _LAUNCH + costs.elements * _FUSED / _ELEMENT
        # A loop may end far short of its limit, or go on for long.
        if WHILE in graph.primitives or kernel * (10 if is_one_of_many else 1) < min(best, eager):
            best = self._use_kernel(costs, eager) or best
        if best > eager + _ALLOWANCE:
            why = "The function itself is as quick: it spends its time in a few of NumPy's calls."
            if checks > best:
                why = (
                    f"It reads {(state or 0) / 1e6:,.0f} MB of arrays besides its floats, and "
                    "comparing those on each call would cost more than the function. Pass them in."
                )
            elif self.plan.reason.startswith(_NO_KERNEL):
                why = self.plan.reason
            self.plan = Plan("python", why)

    def _use_python(self) -> float | None:
        """The cost of a call, if the graph is a straight program that Python can run."""
        try:
            lowered = self._executable.lowered(hoists=False)
        except DeviceError:
            return None
        if not is_straight(program := lowered.program):
            return None
        self._function, self._run = on_arrays(program, lowered.rows), self._on_python
        reason = f"Its {program.length:,} operations run on Python's floats, and need no launch."
        self.plan = Plan("interpreter", reason, None, lowered)
        return _PYTHON * program.work

    def _use_kernel(self, costs: _Costs, limit: float) -> float | None:
        """The cost of a call, if there is a kernel and that is within the `limit`."""
        try:
            device = _device_for(costs)
            with waiting("Compiling", "auto"), default_environment():
                schedule = _scheduled(self._executable.source, device)
                if (cost := _kernel_cost(schedule, costs)) <= limit + _ALLOWANCE:
                    from dualad._compiler.opencl.task_runner import TaskRunner

                    self._runner = TaskRunner(device._runtime(), schedule)
        except DeviceError as error:
            self.plan = Plan(self.plan.engine, f"{_NO_KERNEL}: {error}", None, self.plan._lowered)
            return None
        if cost > limit + _ALLOWANCE:
            return None
        self._otherwise, self._run = self._run, self._on_kernel
        tasks = [task for task, _ in tasks_of(schedule.body)]
        reason = f"It compiles to {len(tasks):,} task{'s' * (len(tasks) != 1)} for {device.name}."
        if names := dict.fromkeys(x.name for x in tasks if isinstance(x, LibraryCall)):
            reason += f" Between them, NumPy or SciPy computes {', '.join(names)}."
        self.plan = Plan("kernel", reason, None, None, device, _schedule=schedule)
        return cost

    def _on_python(self, points: Sequence[Any]) -> list[Any]:
        try:
            outputs = self._function(points)
        except TROUBLE:
            outputs = None
        return outputs or self._on_numpy(points)

    def _on_kernel(self, points: Sequence[Any]) -> list[Any]:
        if platforms.is_forked():
            return self._otherwise(points)
        return [y if y.ndim else y[()] for y in self._runner(points)]

    def _on_numpy(self, points: Sequence[Any]) -> list[Any]:
        pairs = zip(points, self._executable.batched, strict=True)
        rows = [np.asarray(x)[None] if has_rows else x for x, has_rows in pairs]
        return [y[0] for y in run_plain(self._executable, rows, 1)]

    def outputs(self, points: Sequence[Any]) -> list[Any]:
        """The last is the status, if the graph has assertions."""
        return self._run(points)

    def __call__(self, points: Sequence[Any]) -> tuple[int, list[Any]]:
        """The status of the point, and the outputs if that is zero."""
        try:
            outputs = self._run(points)
        except (ArithmeticError, ValueError):  # as from a routine, so the function must decide
            return Failure.CHECK, []
        return int(outputs[-1]) if self._executable.has_status else 0, outputs


def _device_for(costs: _Costs) -> Device:
    request = resolve("auto")
    is_cpu = request == "auto" or (request == "gpu" and costs.elements < _WORTH_A_GPU)
    if (device := choose("cpu" if is_cpu else request)) is NUMPY:
        raise DeviceError("the NumPy engine was asked for")
    return device


def _scheduled(graph: Graph, device: Device) -> Schedule:
    graph, target = prepare_point(graph), target_for(device)
    if (real := real_type(graph)) == FLOAT64 and not device.float64:
        raise DeviceError(f"{device.name} lacks float64")
    lanes = 1 if target.shape == "gpu" else 64 // real.itemsize
    return plan_tasks(graph, Machine(real, lanes, target.wide, partial(has_form, real)))


def _kernel_cost(schedule: Schedule, costs: _Costs) -> float:
    calls = [count for task, count in tasks_of(schedule.body) if isinstance(task, LibraryCall)]
    return (
        _LAUNCH + _LIBRARY * min(sum(calls), costs.operations) + costs.elements * _FUSED / _ELEMENT
    )
