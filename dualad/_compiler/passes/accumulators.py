"""Letting a loop add its terms to the sum that they are meant for, and not to zeros of its own.

The way back over an inner loop sums the cotangents of the arrays that it reads. If each such sum
began at zero, every pass of the outer loop would cost time in the size of those arrays.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

from dualad._compiler.ir.analysis import is_zero, pruned
from dualad._compiler.ir.control import Loop
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._rules.chain import ACCUMULATE
from dualad._rules.indexing import UPDATE


class _Start(NamedTuple):
    """Where a chain of additions begins: at an operand of a node, or at -1 with a carry."""

    position: int
    operand: int


def thread_sums(graph: Graph) -> Graph:
    return _threaded(graph, 0)[0] if any(node.regions for node in graph.nodes) else graph


def _threaded(graph: Graph, carries: int) -> tuple[Graph, list[int]]:
    """The new graph, and those of its first inputs to which it only adds."""
    uses = Counter([*graph.outputs, *(var for node in graph.nodes for var in node.args)])
    starts = {var: _Start(-1, k) for k, var in enumerate(graph.inputs[:carries]) if uses[var] == 1}
    nodes: list[Node] = []
    renamed: dict[Var, Var] = {}
    defined = dict.fromkeys(graph.inputs, -1)

    def link(node: Node, operand: int, result: Var) -> None:
        var = node.args[operand]
        start = _Start(len(nodes), operand) if is_zero(graph, var) else starts.get(var)
        if start is not None and uses[result] == 1:
            starts[result] = start

    def joined(total: Var, term: Var, result: Var) -> bool:
        """Let the chain of `term` begin at `total`."""
        start = starts.get(term)
        if start is None or start.position <= defined[total] or total.shape != term.shape:
            return False
        args = list(nodes[start.position].args)
        args[start.operand] = total
        nodes[start.position] = nodes[start.position]._replace(args=tuple(args))
        renamed[result] = term
        del starts[term]
        if total in starts and uses[result] == 1:
            starts[term] = starts[total]
        return True

    for node in graph.nodes:
        node = node._replace(args=tuple([renamed.get(var, var) for var in node.args]))
        if isinstance(node.params, Loop):
            body, sums = _threaded(node.params.body, node.params.carries)
            node = node._replace(params=dataclasses.replace(node.params, graphs=(body,)))
            for k in sums:
                link(node, k, node.results[k])
        elif node.primitive is UPDATE and node.params.adds:
            link(node, 0, node.result)
        elif node.primitive is ACCUMULATE and node.result.shape:
            a, b = node.args
            if joined(a, b, node.result) or joined(b, a, node.result):
                continue
            chained = [x for x in node.args if x in starts and x.shape == node.result.shape]
            if chained and uses[node.result] == 1:
                starts[node.result] = min(starts[x] for x in chained)
        defined.update(dict.fromkeys(node.results, len(nodes)))
        nodes.append(node)
    outputs = [renamed.get(var, var) for var in graph.outputs]
    sums = [k for k in range(carries) if starts.get(outputs[k]) == _Start(-1, k)]
    return pruned(dataclasses.replace(graph, nodes=nodes, outputs=outputs)), sums
