"""Splitting one iteration's derivative into what is stored on the way out, and the way back."""

from __future__ import annotations

from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.analysis import ancestors, dependents, pruned
from dualad._compiler.ir.control import ASSERT, CALL, Loop
from dualad._compiler.ir.costs import node_work
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.ir.routines import ROUTINE
from dualad._compiler.passes.sides import guarded_work
from dualad._rules.contractions import Product
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER
from dualad._rules.structure import BROADCAST, RESHAPE

#: So many numbers are stored for an iteration even if its carries are fewer.
FEW_RESIDUALS = 16
#: A result is costly from so many operations for each element on. Such results are stored if they
#: are at most so many times the carries, and so many numbers in all.
_COSTLY, _MORE, _MOST_KEPT = 32, 8, 1 << 21
_FEW_OPERATIONS = 2000


def split_backward(
    graph: Graph, loop: Loop, totals: int, incoming: int, state: CaptureState
) -> tuple[Graph, Graph]:
    """The bodies of the scan that stores the *residuals*, and of the one that runs back.

    `graph` takes the carries and slices of `loop`, the cotangents that are carried (`totals`),
    those that are sliced (`incoming`), and invariants. It returns the outputs of the loop's
    body, the next totals, and the cotangents of the slices.

    If the residuals are larger than the carries, those are stored instead, and the rest is computed
    again. A whole program then stores its products of matrices and the results of routines too,
    unless the user has asked to save memory, or a branch may skip them.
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
    sources = dict.fromkeys(_source(graph, var, changing) for var in read if var in changing)
    residuals = [var for var in sources if var not in slices]
    is_branched = (
        state.is_at_one_point and guarded_work(loop.body) > _MORE * _size(carries) + _FEW_OPERATIONS
    )
    keeps_costly = state.is_at_one_point and not (state.has_checkpoints or is_branched)
    if is_branched or _size(residuals) > max(
        FEW_RESIDUALS, _size(carries)
    ):  # it is better to compute them again
        costly = [
            x.result for x in early if keeps_costly and _is_costly(x) and x.result in changing
        ]
        leaves = ancestors(graph.nodes, graph.positions, residuals, set(costly))[1]
        costly = [var for var in costly if var in leaves]
        fits = _size(costly) <= _MORE * _size(carries) and loop.length * _size(costly) <= _MOST_KEPT
        residuals = carries + costly * fits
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


def _is_costly(node: Node) -> bool:
    if node.primitive is CALL and len(node.results) == 1:
        return ROUTINE in node.params.body.primitives
    return isinstance(node.primitive, Product) and node_work(node) >= _COSTLY * node.result.size


def _source(graph: Graph, var: Var, changing: set[Var]) -> Var:
    """What `var` only repeats or reshapes. An array of places, or of invariants, has its index."""
    while var in graph.positions:
        node = graph.nodes[graph.positions[var]]
        varying = [x for x in node.args if x in changing]
        is_indexing = node.primitive in (m.add, GATHER) and var.size > 1 and len(varying) == 1
        is_indexing = is_indexing and varying[0].dtype.kind == "i" and varying[0].size <= var.size
        if node.primitive not in (BROADCAST, RESHAPE) and not is_indexing:
            break
        var = varying[0]
    return var
