"""The one walk over a graph. What a node does is up to the caller's `step`.

With the step of `evaluator.py` it computes rows. With that of a pass it builds another graph, and
over the values of a mode it differentiates.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from dualad._compiler.ir.graph import Graph, Node
from dualad._core.values import Number

#: From a node and its operands' values to its results' values
Step: TypeAlias = Callable[[Node, list[Number]], Sequence[Number]]


def interpret(graph: Graph, inputs: Sequence[Number], step: Step) -> list[Number]:
    """The values of the outputs. Every other value is freed after its last use."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node, expiring in zip(graph.nodes, graph.expiring, strict=True):
        values.update(zip(node.results, step(node, [values[x] for x in node.args]), strict=True))
        for var in expiring:
            del values[var]
    return [values[var] for var in graph.outputs]
