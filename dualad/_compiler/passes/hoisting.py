"""Doing the work on shared data once, before a kernel is launched, and not for each point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dualad._compiler.ir.analysis import ancestors, dependents
from dualad._compiler.ir.control import ASSERT, CALL, MAP, SCAN, WHILE
from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY
from dualad._rules.contractions import STRONG_MATMUL

#: The arithmetic of derivatives, in which lowering folds the zeros of the seeds away
_FOLDING = frozenset({ACCUMULATE, STRONG_MULTIPLY, STRONG_MATMUL})


class Hoisted(NamedTuple):
    #: From the shared inputs to the values that were hoisted
    prelude: Graph
    #: The rest. Its inputs are those of the whole graph, and then the outputs of the prelude.
    rows: Graph


def hoist_uniform(graph: Graph, batched: Sequence[bool], calls: bool = False) -> Hoisted:
    """Split off what depends on shared inputs alone. NumPy computes that, so loops stay.

    With `calls`, those that have no loop or assertion inside are moved too.
    """
    shared = [var for var, has_rows in zip(graph.inputs, batched, strict=True) if not has_rows]
    if graph.intervals or not shared:  # one interval operation of NumPy's costs more than it saves
        return Hoisted(Graph(shared, [], []), graph)
    of_shared = dependents(graph, [not has_rows for has_rows in batched])
    movable, worth = set(shared), dict[Var, None]()
    for node in graph.nodes:
        if movable.issuperset(node.args) and _can_move(node, calls):
            movable.update(node.results)
            if node.result in of_shared and node.primitive not in VIEWS:
                worth.update(dict.fromkeys(node.results))
    nodes, leaves = ancestors(graph.nodes, graph.positions, graph.outputs, worth)
    hoisted = [var for var in leaves if var in worth]
    prelude, _ = ancestors(graph.nodes, graph.positions, hoisted)
    rows = Graph([*graph.inputs, *hoisted], nodes, graph.outputs)
    return Hoisted(Graph(shared, prelude, hoisted), rows)


def _can_move(node: Node, calls: bool) -> bool:
    """A result much larger than its operands is cheaper to compute than to read from memory."""
    if node.primitive is CONSTANT or node.primitive in VIEWS:
        return True
    if calls and node.primitive is CALL:
        return node.params.body.primitives.isdisjoint({ASSERT, MAP, SCAN, WHILE})
    if node.regions or node.primitive in _FOLDING:
        return False
    return node.result.size <= 4 * sum(var.size for var in node.args)
