"""All that the proofs ask of the compiler: batches over boxes, and a function's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._compiler.ir.control import ASSERT
from dualad._compiler.opencl.devices import Device, choose
from dualad._compiler.passes.expansion import inline_calls
from dualad._compiler.pipeline.arguments import sort_arguments
from dualad._compiler.pipeline.cache import TraceCache
from dualad._compiler.pipeline.plan import Request
from dualad._compiler.pipeline.running import Runner
from dualad._core.values import Number, Shape, unwrap
from dualad._domains.interval.arithmetic import Ends, given_ends
from dualad._domains.interval.interval import ends_of, make_interval
from dualad.verified._propagation import narrowed


class Kernel:
    """A batch from ends to ends. It refuses a function that is not deterministic.

    Unless it is `patient`, it runs on NumPy until a kernel pays, and compiles in the background.
    """

    def __init__(self, function: Callable[..., Any], device: Any, patient: bool = True) -> None:
        if not isinstance(device, str | Device) or device == "":
            raise TypeError(f"device must be a name or an item of devices(), not {device!r}")
        if device != "auto":
            choose(device)
        self._runner = Runner(function, Request(device), for_proof=True, patient=patient)

    def __call__(self, *arguments: Any) -> list[Ends]:
        """An argument is a pair of ends, or one array of points."""
        pairs = ((x, x) if isinstance(x, np.ndarray) else x[:2] for x in arguments)
        given = tuple(make_interval(given_ends(lo, hi)) for lo, hi in pairs)
        return list(map(ends_of, self._runner(sort_arguments(given, {}, 0))[0]))


class Contractor:
    """A function of one vector, traced over the boxes `example` to narrow other boxes with."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        cache = TraceCache(function, for_proof=True)
        trace = cache.examined(sort_arguments((example,), {}, 0), []).result
        #: The shape of the function's result
        self.shape: Shape = trace.graph.outputs[0].shape
        # With an assertion, the graph holds only for the paths that were traced.
        is_whole = ASSERT not in trace.graph.primitives and not trace.captured
        self._graph = inline_calls(trace.graph) if is_whole else None

    def narrowed(self, x: Any, allowed: Any) -> Number:
        """The part of the box `x` where the result can lie in `allowed`. Call it in a `Kernel`."""
        return x if self._graph is None else narrowed(self._graph, unwrap(x), unwrap(allowed))
