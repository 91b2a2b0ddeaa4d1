"""What depends on what in a graph: forward from some variables, and backward from others."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from dualad._compiler.ir.control import WHILE, Loop, has_effect
from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._core.values import Value

#: Whether dependence passes from the operands of a node to this result of it
Passes: TypeAlias = Callable[[Node, Var], bool]


def always(node: Node, result: Var) -> bool:
    return True


def as_derivative(node: Node, result: Var) -> bool:
    return node.primitive.differentiable and result.dtype.kind == "f"


def dependents(
    graph: Graph, marked: Iterable[bool], passes: Passes = always, opens_loops: bool = True
) -> set[Var]:
    """The `marked` inputs, and all variables that depend on them.

    It serves every such question: what differs from row to row, what has a derivative, and what
    changes from one iteration to the next. A caller that splits the graph between its nodes does
    not open loops, so that all results of one depend on all its operands.
    """
    found = set(compress(graph.inputs, marked))
    for node in graph.nodes:
        if not found.isdisjoint(node.args):
            results: Iterable[Var] = node.results
            if opens_loops and isinstance(node.params, Loop):
                _, outputs = through_loop(node.params, [x in found for x in node.args], passes)
                results = compress(results, outputs)
            found.update(var for var in results if passes(node, var))
    return found


def through_loop(
    loop: Loop, marked: Sequence[bool], passes: Passes = always
) -> tuple[list[bool], list[bool]]:
    """Which inputs of the body, and which results, come to depend on the `marked` operands."""
    inputs, count = list(marked), loop.carries
    while True:
        found = dependents(loop.body, inputs, passes)
        outputs = [var in found for var in loop.body.outputs]
        carries = [a or b for a, b in zip(inputs[:count], outputs, strict=False)]
        if carries == inputs[:count]:
            return inputs, carries + outputs[count:]
        inputs[:count] = carries


def ancestors(
    nodes: Sequence[Node],
    positions: Mapping[Var, int],
    wanted: Iterable[Var],
    known: Container[Var] = (),
) -> tuple[list[Node], list[Var]]:
    """The nodes that compute `wanted`, in order, and the inputs and `known` variables they read."""
    chosen: set[int] = set()
    leaves: dict[Var, None] = {}
    waiting = list(wanted)  # a stack of our own, since graphs are too deep for Python's
    while waiting:
        var = waiting.pop()
        if var in known or var not in positions:
            leaves[var] = None
        elif (position := positions[var]) not in chosen:
            chosen.add(position)
            waiting += nodes[position].args
    return [nodes[position] for position in sorted(chosen)], list(leaves)


def pruned(graph: Graph) -> Graph:
    """`graph` without what neither an output nor an assertion needs. It keeps all its inputs."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.results) or has_effect(node):
            nodes.append(_pruned_loop(node, needed) if isinstance(node.params, Loop) else node)
            needed.update(nodes[-1].args)
    return dataclasses.replace(graph, nodes=nodes[::-1])


def read_by(graph: Graph) -> set[Var]:
    """The variables that a node or an output uses."""
    return {var for node in graph.nodes for var in node.args}.union(graph.outputs)


def _pruned_loop(node: Node, needed: Container[Var]) -> Node:
    """The loop without the carries, outputs and operands that nothing needs."""
    loop: Loop = node.params
    outputs, count = [var in needed for var in node.results], loop.carries
    if node.primitive is WHILE:
        outputs[0] = True
    while True:
        kept = list(compress(loop.body.outputs, outputs))
        body = pruned(dataclasses.replace(loop.body, outputs=kept))
        read = read_by(body)
        inputs = [var in read or (k < count and outputs[k]) for k, var in enumerate(body.inputs)]
        if inputs[:count] == outputs[:count]:
            break
        outputs[:count] = inputs[:count]
    body = dataclasses.replace(body, inputs=list(compress(body.inputs, inputs)))
    carries, stacked, _ = map(sum, loop.split(inputs))
    loop = dataclasses.replace(loop, graphs=(body,), carries=carries, stacked=stacked)
    args, results = tuple(compress(node.args, inputs)), tuple(compress(node.results, outputs))
    return Node(node.primitive, args, loop, results)


def is_zero(graph: Graph, var: Var) -> bool:
    """Whether it is a view of constant zeros."""
    while var in graph.positions:
        node = graph.nodes[graph.positions[var]]
        if node.primitive not in VIEWS:
            is_plain = node.primitive is CONSTANT and not isinstance(node.params, Value)
            return is_plain and not np.any(node.params)
        var = node.args[0]
    return False
