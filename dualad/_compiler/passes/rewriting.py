"""What all passes share: interpreting a graph over tracers, which builds another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dualad._compiler.ir.builder import GraphBuilder, building, recording
from dualad._compiler.ir.graph import Graph, Node, Regions, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.tracer import Tracer, record, variable
from dualad._core.values import Number, Primitive

#: The results of a node from its operands' tracers, or None to keep the node as it is
Rule: TypeAlias = Callable[[Node, list[Number]], Sequence[Number] | None]


def current() -> GraphBuilder:
    builder = recording.get()
    assert builder is not None
    return builder


def traced(
    function: Callable[[list[Number]], Sequence[Number]], inputs: Sequence[Var], intervals: bool
) -> Graph:
    """The graph of a function of our own, which does not branch and reads only its inputs."""
    with building(intervals) as builder:
        outputs = function([Tracer(builder, builder.input(var)) for var in inputs])
        return builder.finish([variable(builder, x) for x in outputs])


def emit(
    primitive: Primitive, operands: Sequence[Number], params: Any, results: Sequence[Var]
) -> list[Number]:
    """Add a node to the current graph. Its results have the types of `results`."""
    builder = current()
    args, fresh = [variable(builder, x) for x in operands], [var.fresh() for var in results]
    if len(fresh) == 1:
        return [record(builder, primitive, args, params, fresh[0])]
    return [Tracer(builder, var) for var in builder.emit(primitive, args, params, fresh)]


def copy(node: Node, operands: Sequence[Number]) -> list[Number]:
    return emit(node.primitive, operands, node.params, node.results)


def rewrite(graph: Graph, concerning: set[Primitive], rule: Rule) -> Graph:
    """`graph` with `rule` applied to the primitives that it is `concerning`, innermost first."""
    if graph.primitives.isdisjoint(concerning):
        return graph

    def step(node: Node, operands: list[Number]) -> Sequence[Number]:
        if isinstance(node.params, Regions):
            node = node._replace(params=node.params.mapped(lambda g: rewrite(g, concerning, rule)))
        results = rule(node, operands) if node.primitive in concerning else None
        return copy(node, operands) if results is None else results

    return traced(lambda inputs: interpret(graph, inputs, step), graph.inputs, graph.intervals)
