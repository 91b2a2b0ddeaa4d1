"""Constraint propagation: narrowing a box to where a function can have a given value.

One pass goes forward over the function's graph, and one back from the result, solving each
operation for its operands (HC4). It is itself traced, and so runs in the kernel. Only the elements
that the result surely needs are narrowed: another may be undefined and do no harm.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualad._compiler.capture.derivatives import replay
from dualad._compiler.ir.analysis import dependents
from dualad._compiler.ir.graph import Graph, Node
from dualad._core.values import Number, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad._rules.structure import (
    BROADCAST,
    CONCATENATE,
    PERMUTE,
    RESHAPE,
    SLICE,
    SUM,
    TAKE,
    flat,
    positions_end_to_end,
    reshape,
    take,
)
from dualad.verified._inverses import INVERSES

_MOVES = frozenset({BROADCAST, CONCATENATE, PERMUTE, RESHAPE, SLICE, TAKE})


def _sum_of_others(x: Number) -> Number:
    terms = flat(x)
    before = np.cumulative_sum(terms, include_initial=True)[:-1]
    after = np.cumulative_sum(np.flip(terms), include_initial=True)[-2::-1]
    return reshape(unwrap(before + after), x.shape)


def _solved(
    node: Node, y: Number, needed: Any, operands: Sequence[Number]
) -> Iterator[tuple[int, Number, Any]]:
    """For some operands: their place, what they must lie in, and the elements that this is for."""
    if node.primitive in _MOVES:
        places = positions_end_to_end([x.shape for x in operands])
        used = np.ravel(node.primitive.evaluate(*places, node.params))
        source = np.full(sum(x.size for x in operands), -1)
        source[used[np.ravel(needed)]] = np.flatnonzero(needed)
        for k, own in enumerate(places):
            yield k, take(y, np.maximum(source[own], 0)), source[own] >= 0
    elif node.primitive is SUM and node.result.size == 1:
        yield 0, reshape(y, ()) - _sum_of_others(operands[0]), np.ones(operands[0].shape, bool)
    else:
        for k, solve in enumerate(INVERSES.get(node.primitive.name, ())):
            if operands[k].shape == node.result.shape:
                yield k, solve(y, *operands), needed


def narrowed(graph: Graph, x: Number, allowed: Number) -> Number:
    """The part of the box `x` where the one output of `graph` can lie in `allowed`."""
    (box,), (output,) = graph.inputs, graph.outputs
    every = [box, *graph.positions]
    values = dict(zip(every, replay(dataclasses.replace(graph, outputs=every), [x]), strict=True))
    varying = {var for var in dependents(graph, [True]) if var.dtype.kind == "f"}
    values[output] = m.within(values[output], allowed, allowed)
    needed = {output: np.ones(output.shape, bool)}
    for node in reversed(graph.nodes):
        var = node.results[0]
        if not node.regions and var in varying and var in needed and needed[var].any():
            operands = [values[operand] for operand in node.args]
            for k, bound, mask in _solved(node, values[var], needed[var], operands):
                if (own := node.args[k]) in varying:
                    values[own] = WHERE(mask, m.within(values[own], bound, bound), values[own])
                    needed[own] = np.asarray(needed.get(own, False) | mask)
    return values[box]
