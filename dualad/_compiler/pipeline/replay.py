"""Planning and running a trace at one point: as Python on floats, as a kernel, or on NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._compiler.opencl import platforms
from dualad._compiler.opencl.devices import NUMPY, Device, choose, resolve
from dualad._compiler.pipeline.blocks import run_plain
from dualad._compiler.pipeline.executable import Lowered
from dualad._compiler.pipeline.kernels import launcher_for, run_kernel
from dualad._compiler.pipeline.plan import Plan
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.python import as_function, is_straight
from dualad._compiler.pipeline.tiers import cannot_compile
from dualad._compiler.pipeline.traces import Trace
from dualad._rules.floats import TROUBLE
from dualad.errors import DeviceError

Run = Callable[[Sequence[Any]], list[Any]]

#: What a call costs, in operations of a kernel: a Python operation, a launch, and a NumPy call
_PYTHON, _LAUNCH, _NUMPY = 30, 15_000, 4_000
#: NumPy does this many operations in the time of one of a kernel at one point.
_NUMPY_SPEED = 3


class Replay:
    """Runs one trace by the quickest means, which its `plan` names."""

    def __init__(self, trace: Trace, is_one_of_many: bool) -> None:
        self.trace, self._executable = trace, trace.executable
        self._forms = [(var.shape, var.dtype) for var in self._executable.graph.outputs]
        self._run: Run = self._on_numpy
        self._kernel: Run
        try:
            lowered = self._executable.lowered()
        except DeviceError as error:
            self.plan = Plan("numpy", str(error), trace)
            return
        program = lowered.program
        self.plan = Plan("numpy", "At this size, NumPy is quicker than a kernel.", trace)
        cost = _NUMPY * len(self._executable.graph.nodes) + program.work / _NUMPY_SPEED
        if is_straight(program) and not cannot_compile(program):
            self._function, self._run = as_function(program), self._on_python
            self._numbers = [program.sources[memory] for memory in program.memories("point")]
            reason = (
                f"Its {program.length:,} operations run on Python's floats, and need no launch."
            )
            self.plan, cost = Plan("interpreter", reason, trace, lowered), _PYTHON * program.work
        # A loop may end far short of its limit. One of many paths is seldom worth compiling.
        if program.has_regions or (_LAUNCH + program.work) * (10 if is_one_of_many else 1) < cost:
            self._use_kernel(lowered)

    def _use_kernel(self, lowered: Lowered) -> None:
        program = lowered.program
        try:
            device = choose("cpu" if (request := resolve("auto")) in ("auto", "gpu") else request)
            if device is NUMPY:
                raise DeviceError("the NumPy engine was asked for")
            from dualad._compiler.opencl.single import Single, can_share_memory

            if (why := cannot_compile(program)) or not can_share_memory(device._runtime()):
                self._kernel = self._as_a_batch(lowered, device, bool(why))
            else:
                with waiting("Compiling", "auto"):
                    self._kernel = Single(device._runtime(), program)
        except DeviceError as error:
            reason = f"A kernel would be quicker, but there is none: {error}"
            self.plan = Plan(self.plan.engine, reason, self.trace, self.plan._lowered)
        else:
            self._otherwise, self._run = self._run, self._on_kernel
            reason = why or f"It compiles to {program.length:,} operations for {device.name}."
            self.plan = Plan(
                "interpreter" if why else "kernel", reason, self.trace, lowered, device
            )

    def _as_a_batch(self, lowered: Lowered, device: Device, is_interpreted: bool) -> Run:
        launcher = launcher_for(self._executable, lowered, device, is_interpreted, "auto")

        def run(points: Sequence[Any]) -> list[Any]:
            rows = [np.asarray(x)[None] for x in points]
            outputs = run_kernel(self._executable, lowered, launcher, rows, 1, lambda *_: None)
            return [np.asarray(y) for y in outputs if np.size(y)]

        return run

    def _on_python(self, points: Sequence[Any]) -> list[Any]:
        given = [
            [x] if type(x) is float else x.ravel().tolist()
            for x in map(points.__getitem__, self._numbers)
        ]
        try:
            *lists, _ = self._function(*given)
        except TROUBLE:
            return self._on_numpy(points)
        if math.isnan(sum(map(sum, lists))):  # perhaps a zero had to win
            return self._on_numpy(points)
        return [
            np.array(x, dtype).reshape(shape) if shape else dtype.type(x[0])
            for x, (shape, dtype) in zip(lists, self._forms)  # noqa: B905
        ]

    def _on_kernel(self, points: Sequence[Any]) -> list[Any]:
        if platforms.is_forked():
            return self._otherwise(points)
        flat = iter(self._kernel(points))
        return [
            np.empty(shape, dtype)
            if 0 in shape
            else next(flat).reshape(shape).astype(dtype, copy=False)[()]
            for shape, dtype in self._forms
        ]

    def _on_numpy(self, points: Sequence[Any]) -> list[Any]:
        return [y[0] for y in run_plain(self._executable, [np.asarray(x)[None] for x in points], 1)]

    def __call__(self, points: Sequence[Any]) -> tuple[int, Any]:
        """The status of the point, and the function's result if that is zero."""
        trace, outputs = self.trace, self._run(points)
        if self._executable.has_status and outputs[-1]:
            return int(outputs[-1]), None
        return 0, trace.tree.unflatten(trace.leaves(outputs))
