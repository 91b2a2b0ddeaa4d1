"""Letting rows share a `while` loop, although each ends in its own time.

An engine runs the body for all its rows until the last has ended, so the body must leave the
others as they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from dualad._compiler.ir.analysis import read_by
from dualad._compiler.ir.control import WHILE, Loop
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.passes.rewriting import copy, emit, rewrite, traced
from dualad._core.values import Number
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m


def mask_loops(graph: Graph) -> Graph:
    if WHILE not in graph.primitives:
        return graph
    read = read_by(graph).union(*(read_by(x) for node in graph.walk() for x in node.regions))
    return rewrite(graph, {WHILE}, partial(_masked, read))


def _masked(read: set[Var], node: Node, operands: list[Number]) -> Sequence[Number]:
    """A box may or may not have ended, so there the result is kept apart from the running state.

    The hull of both would otherwise be fed back, and the loop would never end. A counter that is
    not `read` afterwards may run on, and so stays the same for all rows.
    """
    loop: Loop = node.params
    count = loop.carries
    apart = slice(1, count if loop.body.intervals else 1)
    end = count + len(operands[apart])

    def body(inputs: list[Number]) -> list[Number]:
        going, kept = inputs[0], inputs[end - count + 1 : end]
        again, *new = interpret(loop.body, [*inputs[:count], *inputs[end:]], copy)
        kept = [
            a if a is b or (var.dtype.kind == "i" and var not in read) else WHERE(going, a, b)
            for a, b, var in zip(new, kept, node.results[1:], strict=True)
        ]
        return [m.logical_and(going, again), *new[: end - count], *kept]

    types = loop.body.inputs
    masked = traced(body, [*types[:count], *types[apart], *types[count:]], loop.body.intervals)
    results = emit(
        WHILE,
        [*operands[:count], *operands[apart], *operands[count:]],
        dataclasses.replace(loop, graphs=(masked,), carries=end),
        [*node.results, *node.results[apart]],
    )
    return [results[0], *results[end - count + 1 :]]
