"""The passes that replace a node by simpler ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._compiler.ir.control import ASSERT, CALL, COND, MAP, SCAN, WHILE, Loop
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Graph, Node
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.routines import ROUTINE
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import copy, current, emit, rewrite
from dualad._core.values import Number
from dualad._rules.chain import ACCUMULATE, WHERE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.structure import RESHAPE, SUM, TAKE, Positions, is_boolean, take

_SEQUENTIAL = frozenset({ASSERT, CALL, COND, GATHER, MAP, ROUTINE, SCAN, UPDATE, WHILE})
#: An array of at most this many elements is indexed by selection, and so can stay in registers.
_SHORT = 12


def inline_calls(graph: Graph) -> Graph:
    """After this, the rules of composites and of users' primitives are gone."""
    return rewrite(graph, {CALL}, lambda node, args: interpret(node.params.body, args, copy))


def expand_maps(graph: Graph) -> Graph:
    """A map of array operations becomes those, with one more axis. Any other becomes a scan."""
    return rewrite(graph, {MAP}, _expanded)


def _expanded(node: Node, operands: list[Number]) -> Sequence[Number]:
    loop: Loop = node.params
    if not _SEQUENTIAL.isdisjoint(loop.body.primitives):
        return emit(SCAN, operands, loop, node.results)
    batched = [k < loop.stacked for k in range(len(operands))]
    evaluator = Evaluator(loop.body, batched, tracer(current(), 0.0))
    return evaluator.with_rows(evaluator(operands), loop.length)


def select_short(graph: Graph) -> Graph:
    """Index by comparing the place with every position, where the array is short.

    Over intervals it is done for all arrays, since an undecided place must give the hull.
    """

    def rule(node: Node, operands: list[Number]) -> Sequence[Number] | None:
        if math.prod(node.params.old) > _SHORT and not graph.intervals:
            return None
        return [(_gathered if node.primitive is GATHER else _updated)(node, *operands)]

    return rewrite(graph, {GATHER, UPDATE}, rule)


def _gathered(node: Node, array: Number, places: Number) -> Number:
    old, new, _ = node.params
    size = math.prod(old)
    hits = m.equal(RESHAPE(places, new, (*new, 1)), np.arange(size))
    row = RESHAPE(array, old, (*[1] * len(new), size))
    if size > _SHORT:
        counts = is_boolean(row)
        total = SUM(WHERE(hits, WHERE(row, 1, 0) if counts else row, 0), (size,), (1,))
        return tracer(current(), RESHAPE(total, (1,), ()), node.result.dtype)
    result = _element(row, (size,), 0)
    for k in range(size):  # the first choice only gives the result its shape
        result = WHERE(_element(hits, (size,), k), _element(row, (size,), k), result)
    return result


def _updated(node: Node, array: Number, places: Number, values: Number) -> Number:
    old, new, adds, _ = node.params
    every = np.arange(math.prod(old)).reshape(old)
    for k in range(math.prod(new)):
        hit = m.equal(take(places, k), every)
        value = RESHAPE(_element(values, new, k), (), (1,) * len(old))
        array = ACCUMULATE(array, WHERE(hit, value, 0)) if adds else WHERE(hit, value, array)
    return array


def _element(x: Number, last_axes: tuple[int, ...], position: int) -> Number:
    return TAKE(x, last_axes, (), Positions(position))
