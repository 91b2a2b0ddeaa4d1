"""Splitting one iteration's derivative into what is stored on the way out, and the way back."""

from __future__ import annotations

from dualad._compiler.ir.analysis import ancestors, dependents, pruned
from dualad._compiler.ir.control import ASSERT, Loop
from dualad._compiler.ir.graph import Graph, Var
from dualad._rules.structure import BROADCAST, RESHAPE

#: So many numbers are stored for an iteration even if its carries are fewer.
FEW_RESIDUALS = 16


def split_backward(graph: Graph, loop: Loop, totals: int, incoming: int) -> tuple[Graph, Graph]:
    """The bodies of the scan that stores the *residuals*, and of the one that runs back.

    `graph` takes the carries and slices of `loop`, the cotangents that are carried (`totals`),
    those that are sliced (`incoming`), and invariants. It returns the outputs of the loop's
    body, the next totals, and the cotangents of the slices.
    """
    carries, slices, rest = loop.split(graph.inputs)
    cotangents, invariants = rest[: totals + incoming], rest[totals + incoming :]
    late, changing = (
        dependents(graph, [var in own for var in graph.inputs], opens_loops=False)
        for own in (cotangents, carries + slices)
    )
    changing -= late
    early = [node for node in graph.nodes if late.isdisjoint(node.args)]
    later = [node for node in graph.nodes if not late.isdisjoint(node.args)]
    outputs = graph.outputs[len(loop.body.outputs) :]
    read = [*(var for node in later for var in node.args), *outputs]
    sources = dict.fromkeys(_source(graph, var) for var in read if var in changing)
    residuals = [var for var in sources if var not in slices]
    if _size(residuals) > max(FEW_RESIDUALS, _size(carries)):  # it is better to compute them again
        residuals = carries
    storing = Graph(
        [*carries, *slices, *invariants],
        early,
        [*graph.outputs[: len(loop.body.outputs)], *residuals],
        graph.intervals,
    )
    checks = [node for node in later if node.primitive is ASSERT]
    wanted = [*outputs, *(node.args[0] for node in checks)]
    nodes, _ = ancestors(graph.nodes, graph.positions, wanted, set(residuals))
    inputs = [*cotangents[:totals], *residuals, *slices, *cotangents[totals:], *invariants]
    return pruned(storing), Graph(inputs, nodes + checks, outputs, graph.intervals)


def _size(variables: list[Var]) -> int:
    return sum(var.size for var in variables)


def _source(graph: Graph, var: Var) -> Var:
    """What `var` only repeats or reshapes."""
    while var in graph.positions:
        node = graph.nodes[graph.positions[var]]
        if node.primitive not in (BROADCAST, RESHAPE):
            break
        var = node.args[0]
    return var
