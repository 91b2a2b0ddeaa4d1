"""The passes that take a captured graph to the form that the engines run.

Each is a function from a graph to a graph, and leaves one that does not concern it as it is.
"""

from __future__ import annotations

import numpy as np

from dualad._compiler.ir.graph import Graph
from dualad._compiler.passes.accumulators import thread_sums
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.passes.branches import guard_loops
from dualad._compiler.passes.expansion import expand_maps, inline_calls, select_short
from dualad._compiler.passes.masks import mask_loops
from dualad._compiler.passes.sides import guard_sides


@np.errstate(all="ignore")
def prepare(graph: Graph, keep_rules: bool = False) -> Graph:
    """All passes in their order. If the graph had assertions, its last output is now their status.

    To `keep_rules`, calls are not inlined, so that a mode can still differentiate the result.
    """
    graph = expand_maps(graph if keep_rules else inline_calls(graph))
    return guard_loops(select_short(mask_loops(discharge(graph))))


@np.errstate(all="ignore")
def prepare_point(graph: Graph) -> Graph:
    """As `prepare`, for a whole program. It has one row, which a `while` need not mask."""
    return guard_sides(thread_sums(discharge(expand_maps(inline_calls(graph)))))
