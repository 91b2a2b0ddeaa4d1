"""Compiling in the background, for a caller that runs on NumPy meanwhile and never waits."""

from __future__ import annotations

import contextlib
import threading
from weakref import WeakKeyDictionary

from dualad._compiler.opencl.devices import choose, resolve
from dualad._compiler.pipeline.kernels import launcher_for
from dualad._compiler.pipeline.plan import Request
from dualad._compiler.pipeline.tiers import cannot_compile, seconds_to_compile
from dualad._compiler.pipeline.traces import Trace
from dualad.errors import DualadError

#: An estimate of the seconds that a kernel takes to compile: at least, and for each node
_START, _PER_NODE = 0.1, 5e-4
#: A program that would compile for more seconds than this is left to the interpreter.
_LONGEST = 10.0


class WarmUp:
    """A trace is compiled once it has taken as long on NumPy as compiling it would."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._spent = WeakKeyDictionary[Trace, float]()
        self._threads = WeakKeyDictionary[Trace, threading.Thread]()

    def is_ready(self, trace: Trace) -> bool:
        return trace in self._threads and not self._threads[trace].is_alive()

    def charge(self, trace: Trace, seconds: float) -> None:
        spent = self._spent[trace] = self._spent.get(trace, 0.0) + seconds
        if trace not in self._threads and spent > _START + _PER_NODE * len(trace.graph.nodes):
            self._threads[trace] = threading.Thread(target=self._compile, args=(trace,))
            self._threads[trace].start()

    def _compile(self, trace: Trace) -> None:
        with contextlib.suppress(DualadError):  # the plan meets it again, and reports it
            device = choose(resolve(self._request.given))
            if device.kind != "numpy":
                lowered = trace.executable.lowered()
                is_wanted = (
                    self._request.given != "auto" or seconds_to_compile(lowered.program) < _LONGEST
                )
                if is_wanted and not cannot_compile(lowered.program, device):
                    launcher_for(trace.executable, lowered, device)
