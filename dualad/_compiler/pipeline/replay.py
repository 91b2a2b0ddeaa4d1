"""Running a trace at one point: as Python on floats, as a kernel, or on NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._compiler.lowering.python import as_function, is_straight
from dualad._compiler.opencl import platforms
from dualad._compiler.opencl.devices import NUMPY, choose, resolve
from dualad._compiler.opencl.speculation import quick_scalars
from dualad._compiler.pipeline.kernels import require_fit
from dualad._compiler.pipeline.traces import Trace
from dualad._core.values import FLOAT64
from dualad._rules.floats import TROUBLE
from dualad.errors import DeviceError

#: What a call costs, in operations of a kernel: a Python operation, a launch, and a NumPy call
_PYTHON, _LAUNCH, _NUMPY = 30, 15_000, 4_000
#: NumPy does this many operations in the time of one of a kernel at one point.
_NUMPY_SPEED = 3


class Replay:
    """Runs one trace by the quickest means. It gives None if the point needs something else."""

    def __init__(self, own: Trace, guarded: bool) -> None:
        self._trace = own
        self._forms = [(node.shape, node.dtype) for node in own.graph.results]
        self._run: Callable[[Sequence[Any]], list[Any]] = self._on_numpy
        try:
            program = own.program
        except DeviceError:
            return
        straight = is_straight(program) and program.real == FLOAT64
        numpy = _NUMPY * len(own.graph.nodes) + program.work / _NUMPY_SPEED
        if straight:
            self._function = as_function(program, quick_scalars(program, careful=False))
            self._numbers, self._run = program.point_numbers, self._on_python
        other = _PYTHON * program.work if straight else numpy
        looped = bool(program.locals)  # a loop may end far short of its most rounds
        # One of several paths is seldom worth a compiler's time.
        if looped or (_LAUNCH + program.work) * (10 if guarded else 1) < other:
            self._use_kernel()

    def _use_kernel(self) -> None:
        try:
            device = choose("cpu" if (request := resolve("auto")) in ("auto", "gpu") else request)
            if device is not NUMPY:
                from dualad._compiler.opencl.single import Single

                require_fit(self._trace.program)
                self._kernel = Single(device._runtime(), self._trace.program)
                self._otherwise, self._run = self._run, self._on_kernel
        except DeviceError:  # it is only slower without
            pass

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
        return [y[0] for y in self._trace.engine.run([np.asarray(x)[None] for x in points], [])]

    def __call__(self, points: Sequence[Any]) -> tuple[Any] | None:
        own, outputs = self._trace, self._run(points)
        if own.has_status and outputs[-1]:
            return None
        return (own.tree.unflatten(own.leaves(outputs)),)
