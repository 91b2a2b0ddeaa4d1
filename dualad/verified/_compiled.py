"""All that the proofs ask of the compiler: batches over boxes, and a function's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._compiler.pipeline.arguments import sort_arguments
from dualad._compiler.pipeline.batch import Batched
from dualad._compiler.pipeline.traces import trace
from dualad._core.values import Number, Shape, unwrap
from dualad._domains.interval.arithmetic import Ends, given_ends
from dualad._domains.interval.interval import ends_of, make_interval
from dualad.verified._propagation import narrowed


class Kernel:
    """A batch from ends to ends."""

    def __init__(self, function: Callable[..., Any], device: Any) -> None:
        self._batched = Batched(function, 0, device, progress=False)
        self._batched._traces.is_checked = False  # `Model` has its own check, once for a proof

    def __call__(self, *arguments: Any) -> list[Ends]:
        """An argument is a pair of ends, or one array of points."""
        pairs = ((x, x) if isinstance(x, np.ndarray) else x[:2] for x in arguments)
        given = (make_interval(given_ends(lo, hi)) for lo, hi in pairs)
        return [ends_of(unwrap(y)) for y in self._batched(*given)]


class Contractor:
    """A function of one vector, traced over the boxes `example` to narrow other boxes with."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        own = trace(function, sort_arguments((example,), {}, 0))
        #: The shape of the function's result
        self.shape: Shape = own.graph.nodes[own.graph.outputs[0]].shape
        # With a status, the graph holds only for the paths that were traced.
        self._graph = None if own.has_status else own.graph

    def narrowed(self, x: Any, allowed: Any) -> Number:
        """The part of the box `x` where the result can lie in `allowed`. Call it in a `Kernel`."""
        return x if self._graph is None else narrowed(self._graph, unwrap(x), unwrap(allowed))
