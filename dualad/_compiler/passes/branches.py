"""Real branches where they pay: a loop that only one side of a selection needs goes into a `cond`.

Python's branches are joined by `where`, which computes both sides. That is best for cheap sides.
"""

from __future__ import annotations

import dataclasses
import functools
import graphlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dualad._compiler.ir.control import COND, SCAN
from dualad._compiler.ir.graph import Graph, Node, Regions, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.passes.rewriting import copy, emit, traced
from dualad._core.values import Number
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m

#: The scalar tests, outermost first, and the outcome of each under which a value is needed
Guard: TypeAlias = tuple[tuple[Var, bool], ...]

#: A loop with fewer nodes than this in all its iterations is not worth a branch.
_COSTLY = 200


def guard_loops(graph: Graph) -> Graph:
    """Intervals need both sides of an undecided test, and `while` loops skip idle rows anyway."""
    if graph.intervals or not {SCAN, WHERE} <= graph.primitives:
        return graph
    loops = {
        id(node): guard
        for node, guard in zip(graph.nodes, _guards(graph), strict=True)
        if guard and node.primitive is SCAN and _cost(node) >= _COSTLY
    }
    if not loops:
        return graph

    def step(node: Node, operands: list[Number]) -> Sequence[Number]:
        if node.primitive is not COND:
            return copy(node, operands)
        loop, guard = node.params
        tests = zip(operands[len(loop.args) :], guard, strict=True)
        taken = (test if outcome else m.logical_not(test) for test, (_, outcome) in tests)
        run = traced(lambda inputs: copy(loop, inputs), loop.args, False)
        skip = traced(lambda _: list(map(_zeros, loop.results)), loop.args, False)
        predicate = functools.reduce(m.logical_and, taken)
        return emit(
            COND, [predicate, *operands[: len(loop.args)]], Regions((run, skip)), loop.results
        )

    ordered = dataclasses.replace(graph, nodes=_in_order(graph, loops))
    return traced(lambda inputs: interpret(ordered, inputs, step), graph.inputs, False)


def _zeros(var: Var) -> Number:
    return np.broadcast_to(var.dtype.type(0), var.shape)


def _cost(node: Node) -> int:
    inner = sum(_cost(x) for region in node.regions for x in region.nodes)
    return 1 + inner * getattr(node.params, "length", 1)


def _guards(graph: Graph) -> list[Guard]:
    """For each node, the guard that all its uses have in common."""
    needed: dict[Var, Guard] = dict.fromkeys(graph.outputs, ())
    guards = []
    for node in reversed(graph.nodes):
        guard = _common([needed[var] for var in node.results if var in needed])
        guards.append(guard)
        for k, var in enumerate(node.args):
            is_side = k and node.primitive is WHERE and not node.args[0].shape
            own = (*guard, (node.args[0], k == 1)) if is_side else guard
            needed[var] = _common([own, needed.get(var, own)])
    return guards[::-1]


def _common(guards: list[Guard]) -> Guard:
    length = 0
    while guards and all(length < len(x) and x[length] == guards[0][length] for x in guards):
        length += 1
    return guards[0][:length] if guards else ()


def _in_order(graph: Graph, loops: dict[int, Guard]) -> list[Node]:
    """The nodes, with each guarded loop as a `COND` that comes after the tests of its guard."""
    nodes = list(graph.nodes)
    for i, node in enumerate(nodes):
        if guard := loops.get(id(node)):
            tests = (test for test, _ in guard)
            nodes[i] = Node(COND, (*node.args, *tests), (node, guard), node.results)
    position = graph.positions
    reads = {i: [position[x] for x in node.args if x in position] for i, node in enumerate(nodes)}
    return [nodes[i] for i in graphlib.TopologicalSorter(reads).static_order()]
