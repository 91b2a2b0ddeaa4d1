"""A sum over the rows of a batch, as a batch over groups of rows, each of which adds up its own.

The groups are fixed by the number of rows, so a sum does not depend on how work is shared out.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from dualad._compiler.ir.control import SCAN, Loop
from dualad._compiler.ir.graph import Graph, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.promotion import BOOL
from dualad._compiler.ir.tracer import tracer, variable
from dualad._compiler.passes.hoisting import hoist_uniform
from dualad._compiler.passes.rewriting import copy, current, emit, traced
from dualad._core.values import Number
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, WHERE
from dualad._rules.indexing import UPDATE


def sum_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.sum(np.zeros(0, dtype)).dtype


def in_groups(graph: Graph, batched: Sequence[bool], kept: int, size: int) -> Graph:
    """The graph of `size` rows, which sums all outputs but the first `kept`, and stacks those.

    Its last input is new, and says which of the rows count. `graph` has no assertions.
    """
    prelude, rows = hoist_uniform(graph, batched)
    has_rows = [*batched, *[False] * len(prelude.outputs)]
    points = list(compress(rows.inputs, has_rows))
    shared = [var for var, own in zip(rows.inputs, has_rows, strict=True) if not own]
    totals = [Var(var.shape, sum_dtype(var.dtype)) for var in rows.outputs[kept:]]
    types = [*totals, Var((), BOOL), *points, *shared]

    def body(inputs: list[Number]) -> list[Number]:
        given = dict(zip(types, inputs, strict=True))
        outputs, counts = (
            interpret(rows, [given[x] for x in rows.inputs], copy),
            inputs[len(totals)],
        )
        pairs = zip(totals, outputs[kept:], strict=True)
        return [*(_added(given[total], term, counts) for total, term in pairs), *outputs[:kept]]

    def group(inputs: list[Number]) -> list[Number]:
        *operands, counts = inputs
        fixed = [x for x, own in zip(operands, batched, strict=True) if not own]
        fixed += interpret(prelude, fixed, copy)
        zeros = [np.broadcast_to(var.dtype.type(0), var.shape) for var in totals]
        loop = Loop((traced(body, types, graph.intervals),), size, len(totals), 1 + len(points))
        stacked = [var.fresh((size,)) for var in rows.outputs[:kept]]
        given = [*zeros, counts, *compress(operands, batched), *fixed]
        results = emit(SCAN, given, loop, [*totals, *stacked])
        return [*results[len(totals) :], *results[: len(totals)]]

    inputs = [var.fresh((size,) * own) for var, own in zip(graph.inputs, batched, strict=True)]
    return traced(group, [*inputs, Var((size,), BOOL)], graph.intervals)


def _added(total: Number, term: Number, counts: Number) -> Number:
    """A weight costs nothing, since it is fused into the sum. A choice keeps an update sparse."""
    builder = current()
    source, term = builder.producer(variable(builder, term)), tracer(builder, term, total.dtype)
    if total.dtype.kind != "f" or (source is not None and source.primitive is UPDATE):
        return WHERE(counts, ACCUMULATE(total, term), total)
    return ACCUMULATE(total, STRONG_MULTIPLY(tracer(builder, counts, total.dtype), term))
