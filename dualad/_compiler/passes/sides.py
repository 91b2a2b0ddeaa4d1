"""Real branches at one point: the costly work that only one side of a test needs goes in a `cond`.

That holds on the way back too. A cotangent that a branch has set to zero stays zero through all
linear operations, so those are needed only if the branch was taken.
"""

from __future__ import annotations

import dataclasses
import graphlib
import heapq
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from dualad._compiler.ir.analysis import is_zero
from dualad._compiler.ir.control import COND, Loop
from dualad._compiler.ir.costs import node_work
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Regions, Var
from dualad._compiler.ir.routines import ROUTINE
from dualad._linalg.systems import System
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, WHERE
from dualad._rules.contractions import STRONG_MATMUL
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE

#: A scalar test, and its outcome
Guard: TypeAlias = tuple[Var, bool]

#: A side is costly from so much work on, if that is so many times the size of what it gives.
_COSTLY, _PER_ELEMENT = 2000, 3
_STRONG = STRONG_MULTIPLY, STRONG_MATMUL


def _guard(graph: Graph, test: Var, outcome: bool) -> Guard:
    while test in graph.positions:
        node = graph.nodes[graph.positions[test]]
        if node.primitive is not m.logical_not or node.args[0].dtype != test.dtype:
            break
        test, outcome = node.args[0], not outcome
    return test, outcome


def _own_guard(graph: Graph, node: Node, k: int) -> Guard | None:
    """The outcome under which `node` looks at its operand `k`."""
    if not k or node.args[0].shape or node.args[0].dtype.kind != "b":
        return None
    if node.primitive is WHERE:
        return _guard(graph, node.args[0], k == 1)
    is_logical = node.primitive in (m.logical_and, m.logical_or)
    return _guard(graph, node.args[0], node.primitive is m.logical_and) if is_logical else None


def _sides(graph: Graph, settled: Container[Var] = ()) -> list[Guard | None]:
    """For each node, the outermost guard that all its uses have in common."""
    needed: dict[Var, Guard | None] = dict.fromkeys(graph.outputs)
    sides = []
    for position, node in reversed(list(enumerate(graph.nodes))):
        found = {needed[var] for var in node.results if var in needed}
        side = found.pop() if len(found) == 1 and node.primitive is not CONSTANT else None
        side = side if side and graph.positions.get(side[0], -1) < position else None
        sides.append(side)
        for k, var in enumerate(node.args):
            own = side or _own_guard(graph, node, k)
            own = None if own and own[0] in settled else own
            needed[var] = own if needed.get(var, own) == own else None
    return sides[::-1]


def guarded_work(graph: Graph) -> int:
    """That of the nodes which only one side of a test needs."""
    return sum(node_work(x) for x, side in zip(graph.nodes, _sides(graph), strict=True) if side)


def _zero_results(node: Node, zeros: Sequence[bool]) -> list[bool]:
    """Which of its results are zero, if these of its operands are."""
    primitive = node.params.primitive if node.primitive is ROUTINE else node.primitive
    if isinstance(node.params, Loop):
        inputs, count = list(zeros), node.params.carries
        while True:
            body, found = (
                node.params.body,
                {x for x, z in zip(node.params.body.inputs, inputs, strict=True) if z},
            )
            for inner in body.nodes:
                own = _zero_results(inner, [x in found or is_zero(body, x) for x in inner.args])
                found.update(x for x, z in zip(inner.results, own, strict=True) if z)
            outputs = [x in found or is_zero(body, x) for x in body.outputs]
            carries = [a and b for a, b in zip(inputs[:count], outputs, strict=False)]
            if carries == inputs[:count]:
                return carries + outputs[count:]
            inputs[:count] = carries
    if primitive in _STRONG:
        return [any(zeros)]
    if isinstance(primitive, System):
        return (
            [zeros[-1] and not any(node.params.are_complex)]
            if node.primitive is ROUTINE
            else [False]
        )
    if primitive in (GATHER, UPDATE, WHERE):
        return [all(z for k, z in enumerate(zeros) if k not in primitive.verbatim)]
    is_linear = primitive.is_piecewise_linear or primitive in (ACCUMULATE, m.add, m.subtract)
    return [is_linear and bool(zeros) and all(zeros)] * len(node.results)


def _with_zeros_selected(graph: Graph, settled: Container[Var]) -> Graph:
    """Where what is zero but on one side leaves those operations, a `where` says so again."""
    zero_unless: dict[Var, Guard] = {}
    #: Those that such operations have made, and what stands for each outside them
    derived, selected = set[Var](), dict[Var, Var]()
    nodes: list[Node] = []

    def leaving(var: Var) -> Var:
        if var in derived and var not in selected:
            (test, outcome), zero, selected[var] = zero_unless[var], Var((), var.dtype), var.fresh()
            nodes.append(Node(CONSTANT, (), np.zeros((), var.dtype)[()], (zero,)))
            sides = (var, zero) if outcome else (zero, var)
            nodes.append(Node(WHERE, (test, *sides), None, (selected[var],)))
        return selected.get(var, var)

    for node in graph.nodes:
        guard, zeros = next(filter(None, map(zero_unless.get, node.args)), None), list[bool]()
        if guard is not None:
            given = [zero_unless.get(x) == guard or is_zero(graph, x) for x in node.args]
            zeros = _zero_results(node, given)
        if guard is not None and any(zeros):
            made = [x for x, z in zip(node.results, zeros, strict=True) if z]
            zero_unless.update(dict.fromkeys(made, guard))
            derived.update(made)
        elif (
            node.primitive is WHERE
            and is_zero(graph, node.args[2])
            and (own := _own_guard(graph, node, 1))
        ):
            zero_unless.update({} if own[0] in settled else {node.result: own})
        stays = guard if zeros and all(zeros) else None
        args = [x if stays and zero_unless.get(x) == stays else leaving(x) for x in node.args]
        nodes.append(node._replace(args=tuple(args)))
    return dataclasses.replace(graph, outputs=list(map(leaving, graph.outputs)), nodes=nodes)


def guard_sides(graph: Graph, settled: frozenset[Var] = frozenset()) -> Graph:
    """The results of a side that is skipped are zeros, of which nothing is used.

    Inside a side, its test is `settled`. The side reads it under the same name.
    """
    if WHERE not in graph.primitives:
        return graph
    found, nodes = _branched(_with_zeros_selected(graph, settled), settled) or graph, []
    for node in found.nodes:
        inside = settled.union(node.args[:1]) if node.primitive is COND else frozenset()
        regions = node.regions and node.params.mapped(partial(guard_sides, settled=inside))
        nodes.append(node._replace(params=regions or node.params))
    return dataclasses.replace(found, nodes=nodes)


def _branched(graph: Graph, settled: Container[Var]) -> Graph | None:
    """None if no side is costly. A group's level rises past each other group that it reads."""
    sides, levels = _sides(graph, settled), dict[Var, tuple[int, Guard | None]]()
    groups: dict[tuple[Guard, int], list[int]] = defaultdict(list)
    for position, (node, side) in enumerate(zip(graph.nodes, sides, strict=True)):
        read = (levels.get(var, (0, None)) for var in (*node.args, *(side or ())[:1]))
        level = max((own + (other not in (None, side)) for own, other in read), default=0)
        levels.update(dict.fromkeys(node.results, (level, side)))
        if side:
            groups[side, level].append(position)
    readers: dict[Var, set[int]] = defaultdict(set, {var: {-1} for var in graph.outputs})
    for position, node in enumerate(graph.nodes):
        for var in node.args:
            readers[var].add(position)
    nodes, changed = dict(enumerate(graph.nodes)), False
    for ((test, outcome), _), positions in groups.items():
        members, inside = [graph.nodes[k] for k in positions], set(positions)
        results = [x for node in members for x in node.results if not readers[x] <= inside]
        if sum(map(node_work, members)) >= max(
            _COSTLY, _PER_ELEMENT * sum(x.size for x in results)
        ):
            for k in positions:
                del nodes[k]
            nodes[positions[-1]], changed = _cond(graph, test, outcome, members, results), True
    return dataclasses.replace(graph, nodes=_in_order(nodes)) if changed else None


def _cond(graph: Graph, test: Var, outcome: bool, members: list[Node], results: list[Var]) -> Node:
    """Constants go inside, where they are still known."""
    made = {var for node in members for var in node.results}
    read = [
        var for var in dict.fromkeys(x for node in members for x in node.args) if var not in made
    ]
    sources = (graph.nodes[graph.positions[var]] for var in read if var in graph.positions)
    constants = [node for node in sources if node.primitive is CONSTANT]
    operands = [var for var in read if all(var is not node.result for node in constants)]
    run = Graph(operands, constants + members, results)
    zeros = [
        Node(CONSTANT, (), np.broadcast_to(x.dtype.type(0), x.shape), (x.fresh(),)) for x in results
    ]
    skip = Graph(operands, zeros, [node.result for node in zeros])
    return Node(
        COND, (test, *operands), Regions((run, skip) if outcome else (skip, run)), (*results,)
    )


def _in_order(nodes: dict[int, Node]) -> list[Node]:
    """As near to the order of their keys as what they read allows."""
    makers = {var: k for k, node in nodes.items() for var in node.results}
    sorter = graphlib.TopologicalSorter(
        {k: [makers[x] for x in node.args if x in makers] for k, node in nodes.items()}
    )
    sorter.prepare()
    ready, ordered = list[int](), []
    while sorter.is_active():
        for k in sorter.get_ready():
            heapq.heappush(ready, k)
        sorter.done(k := heapq.heappop(ready))
        ordered.append(nodes[k])
    return ordered
