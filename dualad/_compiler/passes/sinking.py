"""Putting a large sum over rows together once, from the sums of its parts, and not for each row.

The gradient in a long array of parameters is such a sum if each row reads only a few of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from dualad._compiler.ir.analysis import ancestors, is_zero, pruned
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._rules.chain import ACCUMULATE
from dualad._rules.indexing import UPDATE
from dualad._rules.structure import BROADCAST, CONCATENATE, EMBED, RESHAPE, SCATTER, Move

#: An array of at most this many elements is summed whole, and so is one of more parts than these.
_SHORT, _FEW_PARTS = 32, 8


class Sunk(NamedTuple):
    #: Its outputs are those that were not to be summed, and then the parts of the others.
    rows: Graph
    #: From the sums of those parts to the sums that were wanted
    epilogue: Graph


def sink_assembly(graph: Graph, summed: Sequence[bool]) -> Sunk:
    nodes, assembly = list(graph.nodes), list[Node]()
    # The results that are mostly zeros. For one of updates, what they add to, and what they add.
    sparse, updated = set[Var](), dict[Var, tuple[Var, Var]]()
    for node in graph.nodes:
        if not node.results or node.result.size <= _SHORT or node.result.dtype.kind != "f":
            continue
        if node.primitive is UPDATE and node.params.adds:
            base, *rest = node.args
            root, added = updated.get(base) or (base, _zeros(base, nodes))
            nodes.append(Node(UPDATE, (added, *rest), node.params, (added := base.fresh(),)))
            updated[node.result] = root, added
            if is_zero(graph, root):
                assembly.append(Node(RESHAPE, (added,), Move(base.shape, base.shape), node.results))
            else:
                assembly.append(Node(ACCUMULATE, (root, added), None, node.results))
        elif _assembles(node, sparse):
            assembly.append(node)
        else:
            continue
        sparse.add(node.result)
    wanted, positions = list(compress(graph.outputs, summed)), Graph([], assembly, []).positions
    assembly, parts = ancestors(assembly, positions, wanted)
    kept = [var for var, is_summed in zip(graph.outputs, summed, strict=True) if not is_summed]
    rows = pruned(Graph(graph.inputs, nodes, [*kept, *parts], graph.intervals))
    return Sunk(rows, Graph(parts, assembly, wanted, graph.intervals))


def _assembles(node: Node, sparse: set[Var]) -> bool:
    if node.primitive in (ACCUMULATE, RESHAPE):
        is_whole = all(var.size == node.result.size for var in node.args)
        return is_whole and not sparse.isdisjoint(node.args)
    if node.primitive is CONCATENATE:
        return len(node.args) <= _FEW_PARTS
    return node.primitive in (EMBED, SCATTER) and node.args[0].size < node.result.size


def _zeros(like: Var, nodes: list[Node]) -> Var:
    zero, zeros = Var((1,) * len(like.shape), like.dtype), like.fresh()
    nodes.append(Node(CONSTANT, (), np.zeros(zero.shape, zero.dtype), (zero,)))
    nodes.append(Node(BROADCAST, (zero,), Move(zero.shape, like.shape), (zeros,)))
    return zeros
