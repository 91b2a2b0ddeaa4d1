"""Storing an array by columns, where a whole program reads and writes it a column at a time.

Each such access would otherwise bring the whole array through the cache. An array is *turned* by
moving its last axis to the front.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.analysis import pruned
from dualad._compiler.ir.control import Loop
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.ir.promotion import INT64
from dualad._core.values import Primitive, Shape
from dualad._rules.chain import ACCUMULATE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, REPLACE, UPDATE
from dualad._rules.structure import EMBED, PERMUTE, SLICE, Move

#: The identity, whose result lies contiguously in memory
STORE = Primitive("store", NotImplemented)
#: A smaller array stays in the nearest cache.
_LARGE = 4096
#: The numbers in a line of the cache
_LINE = 8


class _Column(NamedTuple):
    #: That of the array
    shape: Shape
    #: Its number, if that is traced
    number: Var | None = None


def _column_of(graph: Graph, node: Node) -> _Column | None:
    """If `node` reads or writes most of one known column, or all of a traced one."""
    if node.primitive not in (SLICE, REPLACE, EMBED, GATHER, UPDATE):
        return None
    whole = node.result if node.primitive is EMBED else node.args[0]
    part = node.result if node.primitive in (SLICE, GATHER) else node.args[-1]
    if len(whole.shape) < 2 or not _LARGE <= whole.size <= 4 * part.size * whole.shape[-1]:
        return None
    if node.primitive not in (GATHER, UPDATE):
        return _Column(whole.shape) if part.shape[-1] == 1 < whole.shape[-1] else None

    def producer(var: Var) -> Node | None:
        return graph.nodes[graph.positions[var]] if var in graph.positions else None

    total = producer(node.args[1])
    if total is None or total.primitive is not m.add or node.params.old != whole.shape:
        return None
    index, table = total.args[0], producer(total.args[1])
    if index.size != 1 or index.dtype != INT64 or table is None or table.primitive is not CONSTANT:
        return None
    first = np.arange(0, whole.size, whole.shape[-1]).reshape(whole.shape[:-1])
    return _Column(whole.shape, index) if np.array_equal(table.params, first) else None


def _weigh(graph: Graph, trips: int, gains: dict[Shape, float]) -> None:
    """Add what turning the arrays of each shape would save, in passes over one of them."""
    for node in graph.nodes:
        if isinstance(node.params, Loop):
            _weigh(node.params.body, trips * node.params.length, gains)
        elif column := _column_of(graph, node):
            gains[column.shape] += trips * min(1, _LINE / column.shape[-1])
        elif node.primitive is not ACCUMULATE:
            for shape in {x.shape for x in (*node.args, *node.results) if len(x.shape) > 1}:
                gains[shape] -= 2 * trips


def turn_columns(graph: Graph) -> Graph:
    _weigh(graph, 1, gains := defaultdict[Shape, float](float))
    shapes = {shape for shape, gain in gains.items() if gain > _LINE}
    return pruned(_Turner(graph, shapes).turned([], [])) if shapes else graph


def _turned(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items[-1:] + items[:-1]


def _turned_type(var: Var) -> Var:
    return Var(_turned(var.shape), var.dtype)


class _Turner:
    def __init__(self, graph: Graph, shapes: set[Shape]) -> None:
        self._graph, self._shapes = graph, shapes
        self._nodes: list[Node] = []
        self._turned: dict[Var, Var] = {}
        #: Where a traced column of so many elements starts in a turned array
        self._starts: dict[tuple[Var, int], Var] = {}

    def turned(self, inputs: list[int], outputs: list[int]) -> Graph:
        """The new graph, which takes and gives these of its arrays turned."""
        graph = self._graph
        given = [self._behind(x) if k in inputs else x for k, x in enumerate(graph.inputs)]
        for k in inputs:
            self._turn_back(graph.inputs[k])
        for node in graph.nodes:
            self._add(node)
        results = [self._turn(x) if k in outputs else x for k, x in enumerate(graph.outputs)]
        return Graph(given, self._nodes, results)

    def _emit(self, primitive: Primitive, args: list[Var], params: Any, result: Var) -> Var:
        self._nodes.append(Node(primitive, tuple(args), params, (result,)))
        return result

    def _behind(self, var: Var) -> Var:
        """A new variable that is to be computed in place of `var`."""
        self._turned[var] = _turned_type(var)
        return self._turned[var]

    def _turn_back(self, var: Var) -> None:
        own, order = self._turned[var], (*range(1, len(var.shape)), 0)
        self._emit(PERMUTE, [own], Move(own.shape, var.shape, order), var)

    def _turn(self, var: Var, is_stored: bool = False) -> Var:
        if var in self._turned:
            return self._turned[var]
        result, order = _turned_type(var), _turned(tuple(range(len(var.shape))))
        self._emit(PERMUTE, [var], Move(var.shape, result.shape, order), result)
        return self._emit(STORE, [result], None, self._behind(var)) if is_stored else result

    def _add(self, node: Node) -> None:
        primitive, args = node.primitive, node.args
        if isinstance(node.params, Loop):
            self._loop(node)
        elif (
            primitive is ACCUMULATE
            and args[0].shape == args[1].shape in self._shapes
            and not self._turned.keys().isdisjoint(args)
        ):
            self._replace(node, list(map(self._turn, args)), None)
        elif (column := _column_of(self._graph, node)) is None or column.shape not in self._shapes:
            self._nodes.append(node)
        elif column.number is not None:
            self._traced(node, column.shape, column.number)
        else:
            whole, where = column.shape, node.params.where
            ranges = _turned((*map(range, whole[: len(whole) - len(where)]), *where))
            old, new = [_turned(whole), tuple(map(len, ranges))][:: -1 if primitive is EMBED else 1]
            self._replace(
                node, [self._turn(x, primitive is SLICE) for x in args], Move(old, new, ranges)
            )

    def _replace(self, node: Node, args: list[Var], params: Any) -> None:
        self._emit(node.primitive, args, params, self._behind(node.result))
        self._turn_back(node.result)

    def _traced(self, node: Node, shape: Shape, index: Var) -> None:
        size, places = math.prod(shape[:-1]), node.args[1].fresh()
        if (index, size) not in self._starts:
            length = self._emit(CONSTANT, [], np.int64(size), Var((), INT64))
            self._starts[index, size] = self._emit(m.multiply, [index, length], None, index.fresh())
        table = self._emit(CONSTANT, [], np.arange(size).reshape(places.shape), places.fresh())
        start = self._starts[index, size]
        args = [
            self._turn(node.args[0], node.primitive is GATHER),
            self._emit(m.add, [start, table], None, places),
        ]
        params = node.params._replace(old=_turned(shape))
        if node.primitive is GATHER:
            self._emit(GATHER, args, params, node.result)
        else:
            self._replace(node, [*args, node.args[2]], params)

    def _loop(self, node: Node) -> None:
        loop: Loop = node.params
        carries, _, invariants = loop.split(range(len(node.args)))
        carries, invariants = (
            [k for k in own if node.args[k].shape in self._shapes] for own in (carries, invariants)
        )
        body = _Turner(loop.body, self._shapes).turned(carries + invariants, carries)
        args = [
            self._turn(x, k in invariants) if k in carries + invariants else x
            for k, x in enumerate(node.args)
        ]
        results = [self._behind(x) if k in carries else x for k, x in enumerate(node.results)]
        self._nodes.append(
            Node(
                node.primitive,
                tuple(args),
                dataclasses.replace(loop, graphs=(body,)),
                tuple(results),
            )
        )
        for k in carries:
            self._turn_back(node.results[k])
