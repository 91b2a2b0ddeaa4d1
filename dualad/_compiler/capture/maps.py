"""A batch inside a function that is itself being traced: a `map` region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.cell import older_cells_frozen
from dualad._compiler.capture.derivatives import bind_loop
from dualad._compiler.capture.regions import attempt, trace_region
from dualad._compiler.ir.control import MAP, Loop, from_real_parts, real_parts
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import supported
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import current
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value, is_complex


def capture_map(
    function: Callable[[list[Number]], tuple[list[Number], TreeDef]],
    points: Sequence[Number],
    root: Any,
) -> tuple[list[Number], TreeDef] | None:
    """The stacked leaves that `function` gives for the rows of `points`, and their structure.

    It is None if they cannot be a region, or need not because nothing in them is traced. `root`
    holds the user's code that `function` calls.
    """
    are_complex: list[bool] = []

    def body(row: list[Number]) -> tuple[list[Number], TreeDef]:
        with older_cells_frozen():
            leaves, tree = function(row)
        are_complex[:] = map(is_complex, leaves)
        return real_parts(leaves), tree

    builder = current()
    types = [Var(x.shape[1:], supported(x.dtype, builder.intervals)) for x in points]
    region = attempt(root, lambda: trace_region(body, types))
    if region is None or not any(isinstance(x, Value) for x in (*points, *region.captured)):
        return None
    if not points[0].shape[0]:
        empty = [tracer(builder, np.empty((0, *x.shape), x.dtype)) for x in region.graph.outputs]
        return from_real_parts(empty, are_complex), region.tree
    stacked = [x if isinstance(x, Value) else tracer(builder, x) for x in points]
    loop = Loop((region.graph,), points[0].shape[0], 0, len(points))
    results = bind_loop(MAP, [*stacked, *region.captured], loop)
    return from_real_parts(results, are_complex), region.tree
