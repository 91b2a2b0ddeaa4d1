"""Lowering a graph to a scalar program.

Short axes are written out, so that zeros in them fold away; long axes become loops, so that the
program's size does not follow the data's. An array is normally never formed: each element is
computed where it is used, which fuses whole expressions into the loop of their reduction.

Two sweeps do this. The first goes from the outputs back and collects the subscripts at which
each node is wanted. Where computing it at all of them would repeat too much work (a stencil, a
hidden layer), the node is *stored* in scratch memory instead. The second goes forward and builds
the scalars.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dualad.domains.arithmetic import Ends
from dualad.domains.interval import Interval
from dualad.graph.nodes import CONSTANT, POINT, Graph, Node
from dualad.lowering.elements import VIEWS, Elements, Recipe, copy_of
from dualad.lowering.indices import Index, Subscript, flatten, innermost
from dualad.lowering.program import Builder, Memory, Program, Scalar
from dualad.lowering.simplify import for_points
from dualad.lowering.simplify_intervals import for_intervals
from dualad.rules.chain import Elementwise, Unlisted
from dualad.rules.contractions import Extremum, Product
from dualad.rules.structure import CONCATENATE, SCATTER, Concatenate, Linear

#: The longest axis to write out, tried in turn until the program is small enough
_UNROLL = (32, 8, 3, 1)
#: Compile time grows faster than the program; this many operations take about a second.
_COMFORTABLE = 8_000
#: Give up on an unroll limit once the first sweep has asked for this many elements.
_MOST_REQUESTS = 200_000
#: An element may be computed this many times before its array is stored.
_REPEATS = 3


class _TooLarge(Exception):
    pass


class _Store(NamedTuple):
    position: Index
    recipe: Recipe
    add: bool
    stage: int


def foreign_to_kernels(graph: Graph) -> str | None:
    """The name of an operation that only NumPy or SciPy can carry out, if there is one."""
    for primitive, args, *_ in graph.nodes:
        known = isinstance(primitive, Elementwise | Linear | Concatenate | Extremum | Product)
        if args and (not known or isinstance(primitive, Unlisted)):
            return primitive.name
    return None


def lower(graph: Graph) -> Program:
    """The most unrolled program for `graph` that is comfortably small, or else the smallest."""
    programs = []
    lengths = {length for node in graph.nodes for length in node.shape}
    for unroll, next_unroll in zip(_UNROLL, (*_UNROLL[1:], None), strict=True):
        if next_unroll and not any(next_unroll < length <= unroll for length in lengths):
            continue
        budget = _MOST_REQUESTS + 4 * len(graph.nodes) if next_unroll else math.inf
        try:
            programs.append(_Lowering(graph, unroll).run(budget))
        except _TooLarge:
            continue
        if len(programs[-1].scalars) <= _COMFORTABLE:
            break
    return min(programs, key=lambda program: len(program.scalars))


class _Lowering:
    def __init__(self, graph: Graph, unroll: int) -> None:
        self._graph = graph
        self._build = Builder(graph.real, for_intervals if graph.intervals else for_points)
        self._elements = Elements(graph.nodes, self._build, unroll)
        self._program = Program(graph.real, graph.intervals)
        self._table_size = 0
        # For each node: its wanted subscripts, each with a recipe and later with a scalar
        self._wanted: list[dict[Subscript, Any]] = [{} for _ in graph.nodes]
        self._stages = [0] * len(graph.nodes)
        self._stores: dict[int, list[_Store]] = {}
        self._requests = 0

    def run(self, budget: float) -> Program:
        graph, program = self._graph, self._program
        outputs: list[tuple[Memory, list[_Store]]] = []
        for output in graph.outputs:
            shape = graph.nodes[output].shape
            self._spend(self._elements.written_out(shape), budget)
            stores = [
                _Store(flatten(s, shape), copy_of((output, s)), False, 0)
                for s in self._elements.span(shape, None, 0)
            ]
            self._request([store.recipe for store in stores], 1)
            outputs.append((Memory("output", len(outputs), math.prod(shape)), stores))
        for number in reversed(range(len(graph.nodes))):
            if graph.nodes[number].args and self._wanted[number]:
                self._plan(number, budget)
        for number, node in enumerate(graph.nodes):
            if self._wanted[number]:
                self._make(number, node)
        for memory, stores in outputs:
            self._store(memory, stores)
            program.output_sizes.append(memory.size)
        program.scalars, program.positions = self._build.finish(), self._elements.positions
        return program

    def _spend(self, requests: int, budget: float) -> None:
        self._requests += requests
        if self._requests > budget:
            raise _TooLarge

    def _request(self, recipes: Sequence[Recipe], stage: int) -> None:
        for recipe in recipes:
            for operand, subscript in recipe.reads:
                self._wanted[operand][subscript] = None
                self._stages[operand] = max(self._stages[operand], stage)

    def _plan(self, number: int, budget: float) -> None:
        elements, node = self._elements, self._graph.nodes[number]
        wanted, stage = self._wanted[number], self._stages[number]
        terms = elements.written_out(elements.reduced_shape(node))
        can_pull = all(elements.can_pull(node, subscript) for subscript in wanted)
        if can_pull and not self._repeats(node, wanted):
            self._spend(len(wanted) * terms, budget)
            for subscript in wanted:
                wanted[subscript] = elements.pull(node, subscript, stage)
            self._request(list(wanted.values()), stage + elements.opens_loop(node))
            return
        self._spend(elements.written_out(node.shape) * terms, budget)
        stores = self._stores[number] = self._fill(node, stage)
        self._request([store.recipe for store in stores], stage + 1)

    def _repeats(self, node: Node, wanted: dict[Subscript, Any]) -> bool:
        """Whether computing `node` wherever it is wanted costs too much time or code."""
        size, written_out = math.prod(node.shape), self._elements.written_out(node.shape)
        if node.primitive in VIEWS or not node.shape:
            return False
        loops = [innermost(subscript) for subscript in wanted]
        work = sum(loop.trips if loop else 1 for loop in loops)
        return work > _REPEATS * size or len(wanted) > (_REPEATS + 1) * written_out

    def _fill(self, node: Node, stage: int) -> list[_Store]:
        """The stores that form the whole of `node` in memory."""
        elements, shape = self._elements, node.shape
        subscripts = list(elements.span(shape, None, stage))
        if all(elements.can_pull(node, s) for s in subscripts):
            recipes = [elements.pull(node, s, stage) for s in subscripts]
            pairs = zip(subscripts, recipes, strict=True)
            return [_Store(flatten(s, shape), recipe, False, stage) for s, recipe in pairs]
        zero = Recipe([], lambda _: self._build.zero)
        cleared = [] if node.primitive is CONCATENATE else elements.span(shape, None, stage + 1)
        return [_Store(flatten(s, shape), zero, False, stage + 1) for s in cleared] + [
            _Store(flatten(s, shape), copy_of(read), node.primitive is SCATTER, stage)
            for read, s in elements.push(node, stage)
        ]

    def _scalar(self, recipe: Recipe) -> Scalar:
        return recipe.make([self._wanted[operand][s] for operand, s in recipe.reads])

    def _store(self, memory: Memory, stores: Sequence[_Store]) -> None:
        for index, recipe, add, stage in stores:
            self._build.store(memory, index, self._scalar(recipe), add, stage)

    def _make(self, number: int, node: Node) -> None:
        wanted, build, program = self._wanted[number], self._build, self._program
        size = math.prod(node.shape)
        if number in self._stores:
            memory = Memory("scratch", program.scratch_size, size)
            program.scratch_size += size
            self._store(memory, self._stores[number])
            for s in wanted:
                wanted[s] = build.load(memory, flatten(s, node.shape), -self._stages[number])
        elif node.args:
            for s, recipe in wanted.items():
                wanted[s] = self._scalar(recipe)
        elif node.primitive is POINT:
            memory = Memory("point", len(program.points), size)
            program.points.append((node.spec, size))
            for s in wanted:
                wanted[s] = build.load(memory, flatten(s, node.shape))
        else:
            memory = Memory("table", self._table_size, size)
            literal = [s for s in wanted if node.primitive is CONSTANT and innermost(s) is None]
            for s in literal:
                wanted[s] = build.constant(_element(node.spec, s))
            if len(literal) < len(wanted):
                self._table_size += size
                program.tables.append(node.spec)
            for s in [s for s, scalar in wanted.items() if scalar is None]:
                wanted[s] = build.load(memory, flatten(s, node.shape))


def _element(constant: Any, subscript: Subscript) -> Any:
    if isinstance(constant, Interval):
        return Ends(*(part[subscript] for part in constant._ends))
    return constant[subscript]
