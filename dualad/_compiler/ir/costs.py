"""The work that a graph does at one point, as a count of operations on single numbers."""

from __future__ import annotations

from collections.abc import Container

from dualad._compiler.ir.control import WHILE, Loop
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._rules.contractions import Product
from dualad._rules.indexing import GATHER, REPLACE, UPDATE
from dualad._rules.structure import BROADCAST, PERMUTE, RESHAPE, SLICE, TAKE

#: The primitives whose every element is one element of the operand
VIEWS = frozenset({BROADCAST, PERMUTE, RESHAPE, SLICE, TAKE})
#: The rounds that a `while` is taken to have
USUAL_ROUNDS = 32


def work_of(graph: Graph, among: Container[Var] | None = None) -> int:
    """That of all its nodes, or of those that have a result `among` some variables."""
    return sum(
        node_work(node)
        for node in graph.nodes
        if among is None or any(var in among for var in node.results)
    )


def node_work(node: Node) -> int:
    if node.regions:
        rounds = node.params.length if isinstance(node.params, Loop) else 1
        rounds = min(rounds, USUAL_ROUNDS) if node.primitive is WHILE else rounds
        return rounds * sum(map(work_of, node.regions))
    if node.primitive is CONSTANT or node.primitive in VIEWS:
        return 0
    if isinstance(node.primitive, Product):
        return node.result.size * node.args[0].shape[-1]
    if node.primitive in (GATHER, UPDATE, REPLACE):
        return node.result.size if node.primitive is GATHER else node.args[-1].size
    return max(var.size for var in (*node.args, *node.results))
