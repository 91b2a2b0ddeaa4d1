"""Rewriting a graph with the few kinds of node that the planner knows.

Whatever reads or writes evenly spaced elements becomes a strided window, even at a traced place.
The primitives here exist only in such a list of nodes. Elementwise primitives, `RESHAPE`,
`CONCATENATE`, `CUMSUM`, constants and regions stay as they are.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from dualad._array.views import layout_of
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.ir.promotion import BOOL, INT64
from dualad._compiler.tasks.columns import STORE
from dualad._compiler.tasks.lazy import FIRST, Axes, sliced_axes, stretched_axes
from dualad._compiler.tasks.nests import SHORT
from dualad._compiler.tasks.schedule import Machine, contiguous_strides
from dualad._core.values import Primitive, Shape
from dualad._rules.chain import BARRIER, ELEMENTWISE, Elementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, REPLACE, UPDATE
from dualad._rules.integers import cast_to
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import (
    BROADCAST,
    CONCATENATE,
    EMBED,
    PERMUTE,
    RESHAPE,
    SCATTER,
    SLICE,
    SUM,
    TAKE,
)

#: `view(x)`. Its parameters are `Axes`.
VIEW = Primitive("view", NotImplemented)
#: `read(x, *place)` and `write(x, values, *place)`. Their parameters are a `Spot`.
READ, WRITE = Primitive("read", NotImplemented), Primitive("write", NotImplemented)
#: `reduce(x)` keeps the axes, with length 1. It has the name of what joins, and those axes.
REDUCE = Primitive("reduce", NotImplemented)
#: A reduction of so few terms that it is an elementwise formula
FOLD = Primitive("fold", NotImplemented)
#: `library(*operands)` is computed by NumPy. Its parameter is the original node.
LIBRARY = Primitive("library", NotImplemented)

#: From so many products on, BLAS is quicker than our tiles. The second holds if `b` is too large
#: for the cache, which the third measures.
_FOR_BLAS, _FOR_BLAS_IF_LARGE, _LARGE_FACTOR = 1 << 24, 1 << 21, 1 << 16
_KEPT = frozenset({CONSTANT, RESHAPE, CONCATENATE, CUMSUM, STORE})


class Spot(NamedTuple):
    """Where some elements lie in a contiguous array.

    If the node has a `place`, that is added: one integer for all, or if `is_indexed` one for each.
    """

    offset: int
    strides: Shape
    adds: bool = False
    is_indexed: bool = False
    #: The range on each axis, if they are a block without gaps
    box: tuple[range, ...] | None = None


def in_forms(graph: Graph, machine: Machine) -> list[Node]:
    """The nodes that the outputs need."""
    rewriter = _Rewriter(graph, machine)
    for node in graph.nodes:
        rewriter.add(node)
    needed, nodes = set(graph.outputs), []
    for node in reversed(rewriter.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.args)
            nodes.append(node)
    return nodes[::-1]


def unit_axes(old: Shape, new: Shape) -> Axes | None:
    """A reshape as a view, if it only adds and drops axes of length 1."""
    kept = [k for k, n in enumerate(new) if n != 1]
    if [new[k] for k in kept] != [n for n in old if n != 1]:
        return None
    each = iter(kept)
    return tuple([FIRST if n == 1 else (next(each), 0, 1) for n in old])


def _with_lead(ranges: tuple[range, ...], shape: Shape) -> tuple[range, ...]:
    return (*map(range, shape[: len(shape) - len(ranges)]), *ranges)


def spot_of(ranges: tuple[range, ...], shape: Shape, adds: bool = False) -> Spot:
    pairs = list(zip(ranges, contiguous_strides(shape), strict=True))
    strides = tuple([r.step * stride if len(r) > 1 else 0 for r, stride in pairs])
    is_box = all(r.step == 1 for r in ranges)
    offset = sum([r.start * stride for r, stride in pairs])
    return Spot(offset, strides, adds, False, ranges if is_box else None)


def _are_distinct(shape: Shape, strides: Shape) -> bool:
    reach = 0
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride <= reach:
            return False
        reach += stride * (length - 1)
    return True


class _Rewriter:
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._graph, self._machine = graph, machine
        self.nodes: list[Node] = []
        self._clipped: dict[tuple[Var, int, int], Var] = {}

    def _emit(self, primitive: Primitive, args: Any, params: Any, result: Var) -> Var:
        self.nodes.append(Node(primitive, tuple(args), params, (result,)))
        return result

    def _constant(self, value: Any, like: Var) -> Var:
        """Its value may be one number for all elements."""
        return self._emit(CONSTANT, (), np.asarray(value, like.dtype)[()], like.fresh())

    def add(self, node: Node) -> None:
        primitive, args, params = node.primitive, node.args, node.params
        if node.regions:
            self.nodes.append(node)
        elif not node.result.size or (primitive is not CONCATENATE and not _have_elements(node)):
            if node.result.size and primitive in (REPLACE, UPDATE):
                self._emit(RESHAPE, args[:1], None, node.result)
            else:
                self._emit(CONSTANT, (), node.result.dtype.type(0), node.result)
        elif primitive is BARRIER:
            self._emit(RESHAPE, args, None, node.result)
        elif primitive in _KEPT or (
            isinstance(primitive, Elementwise) and self._machine.has_form(node)
        ):
            self.nodes.append(node)
        elif primitive in (SLICE, PERMUTE, BROADCAST):
            self._emit(VIEW, args, _view_axes(node), node.result)
        elif primitive is EMBED or primitive is REPLACE:
            base = [self._constant(0, node.result)] * (primitive is EMBED)
            shape = node.result.shape
            spot = spot_of(_with_lead(params.where, shape), shape, primitive is EMBED)
            self._emit(WRITE, [*base, *args], spot, node.result)
        elif primitive in (TAKE, SCATTER, GATHER, UPDATE):
            self._index(node)
        elif primitive is SUM or isinstance(primitive, Extremum):
            name = primitive.pairwise if isinstance(primitive, Extremum) else "accumulate"
            axes = [len(args[0].shape) + axis for axis in params.changed_axes]
            self._reduce(args[0], name, axes, node.result)
        elif isinstance(primitive, Product):
            self._product(node)
        else:
            self._emit(LIBRARY, args, node, node.result)

    def _reduce(self, x: Var, name: str, axes: list[int], result: Var) -> Var:
        if result.dtype == BOOL:
            name = "logical_and" if name == "minimum" else "logical_or"
        if x.dtype != result.dtype:
            x = self._emit(cast_to(result.dtype), [x], None, Var(x.shape, result.dtype))
        is_short = math.prod(x.shape[axis] for axis in axes) <= SHORT
        return self._emit(FOLD if is_short else REDUCE, [x], (name, axes), result)

    def _product(self, node: Node) -> None:
        (a, b), result, machine = node.args, node.result, self._machine
        *stack, rows, columns = result.shape
        inner = a.shape[-1]
        if stack and b.size == inner * columns:  # a stack times one matrix is one product
            a, b = (self._emit(RESHAPE, [x], None, _matrix(x)) for x in (a, b))
            self._product(Node(node.primitive, (a, b), None, (flat := _matrix(result),)))
            self._emit(RESHAPE, [flat], None, result)
            return
        if min(rows, inner) > SHORT and columns >= machine.lanes > 1 and a.dtype == machine.real:
            is_large = inner * columns > _LARGE_FACTOR
            if rows * inner * columns >= (_FOR_BLAS_IF_LARGE if is_large else _FOR_BLAS):
                self._emit(LIBRARY, node.args, node, result)
            else:
                self.nodes.append(node)
            return
        assert isinstance(node.primitive, Product)
        times = m.logical_and if result.dtype == BOOL else ELEMENTWISE[node.primitive.times]
        a = self._emit(RESHAPE, [a], None, Var((*a.shape, 1), a.dtype))
        b = self._emit(RESHAPE, [b], None, Var((*b.shape[:-2], 1, inner, columns), b.dtype))
        terms = self._emit(times, [a, b], None, Var((*stack, rows, inner, columns), result.dtype))
        total = Var((*stack, rows, 1, columns), result.dtype)
        self._reduce(terms, "accumulate", [len(stack) + 1], total)
        self._emit(RESHAPE, [total], None, result)

    def _index(self, node: Node) -> None:
        primitive, args, result = node.primitive, list(node.args), node.result
        old, new = node.params.old, node.params.new
        if primitive is SCATTER:
            args, old, new = [self._constant(0, result), *args], new, old
        size, lead = math.prod(old), args[0].shape[: len(args[0].shape) - len(old)]
        outer = contiguous_strides((*lead, size))[:-1]
        adds = primitive is SCATTER or (primitive is UPDATE and node.params.adds)
        kind = READ if primitive in (TAKE, GATHER) else WRITE
        places = args.pop(1) if primitive in (GATHER, UPDATE) else None
        table, shift = (node.params.where.flat, None) if places is None else self._affine(places)
        if table is not None and shift is None and places is not None:
            table = np.clip(table, 0, size - 1)
        layout = None if table is None else layout_of(np.reshape(table, new))
        if layout and (kind is READ or _are_distinct(new, layout.strides)):
            reaches = [(n - 1) * stride for n, stride in zip(new, layout.strides, strict=True)]
            low = layout.offset + sum(min(x, 0) for x in reaches)
            high = layout.offset + sum(max(x, 0) for x in reaches)
            if high - low < size:
                args += [] if shift is None else [self._clip(shift, -low, size - 1 - high)]
                self._emit(kind, args, Spot(layout.offset, outer + layout.strides, adds), result)
                return
        if places is None or (table is not None and shift is None):
            places = self._constant(np.reshape(table, new), Var(new, INT64))
        else:
            places = self._clip(places, 0, size - 1)
        self._emit(kind, [*args, places], Spot(0, outer + (0,) * len(new), adds, True), result)

    def _clip(self, places: Var, low: int, high: int) -> Var:
        """A place out of bounds belongs to a result that is not used, but it must do no harm."""
        if (key := (places, low, high)) not in self._clipped:
            x = self._emit(cast_to(INT64), [places], None, Var(places.shape, INT64))
            for primitive, limit in (m.maximum, low), (m.minimum, high):
                x = self._emit(
                    primitive, [x, self._constant(limit, Var((), INT64))], None, x.fresh()
                )
            self._clipped[key] = x
        return self._clipped[key]

    def _affine(self, var: Var) -> tuple[Any, Var | None]:
        """Integers as a known table plus at most one traced number. The table is None otherwise."""
        position = self._graph.positions.get(var)
        node = None if position is None else self._graph.nodes[position]
        if node is not None and node.primitive is CONSTANT:
            return np.asarray(node.params, INT64), None
        if var.size == 1:
            return np.zeros(var.shape, INT64), var
        if node is None or node.primitive not in (m.add, RESHAPE, BROADCAST, SLICE, PERMUTE, TAKE):
            return None, None
        tables, shifts = zip(*map(self._affine, node.args), strict=True)
        if var.dtype != INT64 or any(table is None for table in tables):
            return None, None
        traced = [x for x in shifts if x is not None]
        shift = functools.reduce(self._sum, traced) if traced else None
        return node.primitive.bind(tables, node.params), shift

    def _sum(self, a: Var, b: Var) -> Var:
        return self._emit(m.add, [a, b], None, Var(np.broadcast_shapes(a.shape, b.shape), INT64))


def _matrix(var: Var) -> Var:
    return Var((var.size // var.shape[-1], var.shape[-1]), var.dtype)


def _have_elements(node: Node) -> bool:
    return all(var.size for var in node.args)


def _view_axes(node: Node) -> Axes:
    (x,), params = node.args, node.params
    if node.primitive is SLICE:
        return sliced_axes(_with_lead(params.where, x.shape))
    if node.primitive is BROADCAST:
        return stretched_axes(x.shape, node.result.shape)
    lead = len(x.shape) - len(params.old)
    order = [*range(lead), *(lead + axis for axis in params.where)]
    return tuple([FIRST if n == 1 else (order.index(k), 0, 1) for k, n in enumerate(x.shape)])
