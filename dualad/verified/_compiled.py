"""All that the proofs ask of the compiler: a function's graph, and batches over boxes.

A proof starts on a tape (`_tape.py`), which needs no compiler, and moves to a compiled kernel when
that has paid for itself. What a tape cannot hold runs on the engines of `batch` from the start.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._autodiff.transforms.directional import true_derivatives
from dualad._compiler.ir.control import ASSERT, CALL
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.opencl.devices import Device
from dualad._compiler.pipeline.arguments import Arguments, sort_arguments
from dualad._compiler.pipeline.cache import TraceCache
from dualad._compiler.pipeline.plan import Request
from dualad._compiler.pipeline.running import Runner
from dualad._compiler.pipeline.traces import Trace
from dualad._compiler.pipeline.warming import WarmUp
from dualad._core.values import Number, Shape, common_domain, unwrap
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import ends_of
from dualad.errors import DualadError
from dualad.verified._boxes import Boxes
from dualad.verified._schedule import Schedule
from dualad.verified._tape import NotRecordable, Tape

Function = Callable[[Any], Any]

#: A tape is as quick as a kernel for fewer boxes than this.
_MANY_BOXES = 512
#: A kernel is compiled once the calls with more have taken this long on a tape.
_SECONDS_ON_TAPE = 1.0


def _arguments(boxes: Boxes) -> Arguments:
    return sort_arguments((boxes.interval(),), {}, 0)


def _traced(function: Function, example: Boxes) -> Trace:
    return TraceCache(function, for_proof=True).examined(_arguments(example), []).result


def _joined(arrays: Iterable[Any]) -> Any:
    return np.concatenate([np.ravel(wrap_writable(unwrap(y))) for y in arrays])


def _is_straight(trace: Trace) -> bool:
    """Whether its graph holds for every box, and has no loops."""
    has_regions = any(node.regions and node.primitive is not CALL for node in trace.graph.walk())
    return not (has_regions or trace.captured or ASSERT in trace.graph.primitives)


def _replayed(trace: Trace, x: Any) -> list[Number]:
    with true_derivatives():
        return Evaluator(trace.executable.graph, [False], common_domain([unwrap(x)]))([unwrap(x)])


def _scheduled(function: Function, inputs: int) -> Schedule | None:
    tape = Tape()
    x = tape.input((inputs,))
    try:
        outputs = [tape.references(unwrap(y)) for y in function(wrap(x))]
    except (NotRecordable, DualadError):  # the engine that takes over reports any real fault
        return None
    return Schedule(tape, x.references, outputs)


class Traced:
    """Functions from a vector to arrays, as one function that gives all their elements in a vector.

    They are refused if they are not deterministic.
    """

    def __init__(self, functions: Sequence[Function], example: Boxes) -> None:
        def each(x: Any) -> dict[int, Any]:  # a list of numbers would count as one array
            return {i: function(x) for i, function in enumerate(functions)}

        self._each, self._example, self._trace = each, example, _traced(each, example)
        self.shapes: list[Shape] = [var.shape for var in self._trace.graph.outputs]
        # A replay is quicker to differentiate than the user's code, but loses the rules of calls.
        self._replays = _is_straight(self._trace) and CALL not in self._trace.graph.primitives

    def __call__(self, x: Any) -> Any:
        return _joined(_replayed(self._trace, x) if self._replays else self._each(x).values())

    @cached_property
    def schedule(self) -> Schedule | None:
        if not _is_straight(self._trace):
            return None
        return _scheduled(lambda x: [_joined(_replayed(self._trace, x))], self._example.lo.size)

    def schedule_of(self, derived: Function) -> Schedule | None:
        """For a function that calls this one, and returns a tuple of arrays."""
        if self.schedule is None:
            return None
        if self._replays:
            return _scheduled(derived, self._example.lo.size)
        trace = _traced(derived, self._example)
        if not _is_straight(trace):
            return None
        return _scheduled(lambda x: _replayed(trace, x), self._example.lo.size)


class Kernel:
    """A batch from boxes to ends, for a function of a vector that returns a tuple of arrays.

    `record` gives its schedule, if it has one. Only a kernel that `may_wait`, on a device that the
    user has named, waits for the compiler. Any other compiles in the background.
    """

    def __init__(
        self, function: Function, record: Callable[[], Schedule | None], device: Any, may_wait: bool
    ) -> None:
        if not isinstance(device, str | Device) or device == "":
            raise TypeError(f"device must be a name or an item of devices(), not {device!r}")
        self._function, self._record, self._request = function, record, Request(device)
        self._waits = self._request.names_a_device and may_wait
        self._warm_up, self._spent = WarmUp(self._request), 0.0
        #: The trace that is being compiled
        self._pending: Trace | None = None
        self._is_compiled = False

    @cached_property
    def _schedule(self) -> Schedule | None:
        return None if self._waits else self._record()

    @cached_property
    def _runner(self) -> Runner:
        patient = self._waits or self._schedule is not None
        return Runner(self._function, self._request, for_proof=True, patient=patient)

    def __call__(self, boxes: Boxes) -> list[Ends]:
        if self._schedule is not None and boxes.size < _MANY_BOXES:
            return self._schedule(boxes)
        if self._pending is not None and self._warm_up.is_ready(self._pending):
            self._is_compiled = self._runner.plan(_arguments(boxes))[0].engine == "kernel"
            self._pending = None
        if self._schedule is None or self._is_compiled:
            return list(map(ends_of, self._runner(_arguments(boxes))[0]))
        began = time.perf_counter()
        results = self._schedule(boxes)
        self._spent += time.perf_counter() - began
        if self._spent > _SECONDS_ON_TAPE and self._request.given != "numpy":
            self._pending, self._spent = self._runner.traced(_arguments(boxes))[0], -math.inf
            self._warm_up.charge(self._pending, math.inf)
        return results
