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
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from dualad._compiler.ir.graph import BATCHED, CONSTANT, UNIFORM, Graph, Node
from dualad._compiler.ir.regions import LOOP
from dualad._compiler.lowering.builder import Builder
from dualad._compiler.lowering.elements import VIEWS, Elements, Recipe, copy_of
from dualad._compiler.lowering.indices import Index, Subscript, combine, flatten, innermost
from dualad._compiler.lowering.program import Memory, Program, Repeat, Scalar
from dualad._compiler.lowering.simplify import for_points
from dualad._compiler.lowering.simplify_intervals import for_intervals
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import Elementwise, ExtraElementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.indexing import GATHER, Gather
from dualad._rules.structure import CONCATENATE, SCATTER, Concatenate, Linear, Positions

#: The longest axis to write out, tried in turn until the program is small enough
_UNROLL = (32, 8, 3, 1)
#: Compile time grows faster than the program; this many operations take about a second.
_COMFORTABLE = 8_000
#: Give up on an unroll limit once the first sweep has asked for this many elements.
_MOST_REQUESTS = 200_000
#: An element may be computed this many times before its array is stored.
_REPEATS = 3
_KNOWN = Elementwise, Linear, Concatenate, Extremum, Product, Gather


class _TooLarge(Exception):
    pass


class _Store(NamedTuple):
    position: Index
    recipe: Recipe
    add: bool
    stage: int


class _Input(NamedTuple):
    """Where a `BATCHED` node lies, and by position those of its elements that are constants."""

    memory: Memory
    constants: dict[Index, Any]


def foreign_to_kernels(graph: Graph) -> str | None:
    """The name of an operation that only NumPy or SciPy can carry out, if there is one."""
    for node in _every_node(graph):
        primitive = node.primitive
        if isinstance(primitive, ExtraElementwise):
            if graph.intervals or primitive.in_kernels is None:
                return primitive.name
        elif node.args and primitive is not LOOP and not isinstance(primitive, _KNOWN):
            return primitive.name
    return None


def _every_node(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        if node.primitive is LOOP:
            yield from _every_node(node.params.graph)


def lower(graph: Graph) -> Program:
    """The most unrolled program for `graph` that is comfortably small, or else the smallest."""
    programs = []
    lengths = {length for node in _every_node(graph) for length in node.shape}
    for unroll, next_unroll in zip(_UNROLL, (*_UNROLL[1:], None), strict=True):
        if next_unroll and not any(next_unroll < length <= unroll for length in lengths):
            continue
        budget = _MOST_REQUESTS + 4 * len(graph.nodes) if next_unroll else math.inf
        try:
            programs.append(_Lowering(graph, unroll, budget).run())
        except _TooLarge:
            continue
        if programs[-1].length <= _COMFORTABLE:
            break
    return min(programs, key=lambda program: program.length)


class _Lowering:
    """Lowers the outermost graph, or with `outer` the body of one of its loops."""

    def __init__(
        self, graph: Graph, unroll: int, budget: float, outer: _Lowering | None = None
    ) -> None:
        self._graph, self._unroll, self._budget = graph, unroll, budget
        self._build = Builder(graph.real, for_intervals if graph.intervals else for_points)
        self._program: Program = outer._program if outer else Program(graph.real, graph.intervals)
        self._positions: dict[Positions, int] = outer._positions if outer else {}
        self._elements = Elements(graph.nodes, self._build, unroll, self._positions)
        # For each node: its wanted subscripts, each with a recipe and later with a scalar
        self._wanted: list[dict[Subscript, Any]] = [{} for _ in graph.nodes]
        self._stages = [0] * len(graph.nodes)
        # By node: what forms a stored one; a loop's operands, None for a table; where a table lies
        self._stores: dict[int, list[_Store]] = {}
        self._operands: dict[int, list[list[_Store] | None]] = {}
        self._tables: dict[int, Memory] = {}
        #: For a body: the operands of its loop
        self._inputs: list[_Input] | None = None
        self._requests = 0

    def run(self) -> Program:
        program, nodes = self._program, self._graph.nodes
        program.output_sizes = [math.prod(nodes[i].shape) for i in self._graph.outputs]
        results = [Memory("output", i, size) for i, size in enumerate(program.output_sizes)]
        program.scalars = self._scalars(results)
        program.positions = [where.flat.ravel() for where in self._positions]
        return program

    def _scalars(self, results: list[Memory]) -> list[Scalar]:
        graph = self._graph
        outputs = [self._copies(output, 0) for output in graph.outputs]
        for number in reversed(range(len(graph.nodes))):
            if graph.nodes[number].args and self._wanted[number]:
                self._plan(number)
        for number, node in enumerate(graph.nodes):
            if self._wanted[number]:
                self._make(number, node)
        for memory, stores in zip(results, outputs, strict=True):
            self._store(memory, stores)
        return self._build.finish(results)

    def _copies(self, number: int, stage: int) -> list[_Store]:
        """The stores that put the whole of a node somewhere."""
        shape = self._graph.nodes[number].shape
        self._spend(self._elements.written_out(shape))
        stores = [
            _Store(flatten(s, shape), copy_of((number, s)), False, stage)
            for s in self._elements.span(shape, None, stage)
        ]
        self._request([store.recipe for store in stores], stage + 1)
        return stores

    def _spend(self, requests: int) -> None:
        self._requests += requests
        if self._requests > self._budget:
            raise _TooLarge

    def _request(self, recipes: Sequence[Recipe], stage: int) -> None:
        for recipe in recipes:
            for operand, subscript in recipe.reads:
                self._wanted[operand][subscript] = None
                self._stages[operand] = max(self._stages[operand], stage)

    def _plan(self, number: int) -> None:
        elements, node = self._elements, self._graph.nodes[number]
        wanted, stage = self._wanted[number], self._stages[number]
        if node.primitive is LOOP:
            count = len(node.params.state)
            self._operands[number] = [
                None if k >= count and self._is_table(i) else self._copies(i, stage + 1)
                for k, i in enumerate(node.args)
            ]
            return
        if node.primitive is GATHER:
            for subscript in wanted:
                wanted[subscript] = Recipe([(node.args[1], subscript)], partial(self._gather, node))
            self._request(list(wanted.values()), stage)
            return
        terms = elements.written_out(elements.reduced_shape(node))
        can_pull = all(elements.can_pull(node, subscript) for subscript in wanted)
        if can_pull and not self._repeats(node, wanted):
            self._spend(len(wanted) * terms)
            for subscript in wanted:
                wanted[subscript] = elements.pull(node, subscript, stage)
            self._request(list(wanted.values()), stage + elements.opens_loop(node))
            return
        self._spend(elements.written_out(node.shape) * terms)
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
        if node.primitive is LOOP:
            self._repeat(number, node)
        elif number in self._stores:
            memory = Memory("scratch", program.scratch_size, size)
            program.scratch_size += size
            self._store(memory, self._stores[number])
            for s in wanted:
                wanted[s] = build.load(memory, flatten(s, node.shape), -self._stages[number])
        elif node.args:
            for s, recipe in wanted.items():
                wanted[s] = self._scalar(recipe)
        elif node.primitive is BATCHED:
            memory, constants = self._input(node)
            for s in wanted:
                position = flatten(s, node.shape)
                known = constants.get(position)
                wanted[s] = build.load(memory, position) if known is None else build.constant(known)
        else:
            for s in wanted:
                if node.primitive is CONSTANT and innermost(s) is None:
                    wanted[s] = build.constant(_element(node.params, s))
                else:
                    wanted[s] = build.load(self._table(number), flatten(s, node.shape))

    def _input(self, node: Node) -> _Input:
        if self._inputs is not None:
            return self._inputs[int(node.params)]
        points, size = self._program.points, math.prod(node.shape)
        points.append((node.params, size))
        return _Input(Memory("point", len(points) - 1, size), {})

    def _is_table(self, number: int) -> bool:
        node = self._graph.nodes[number]
        if node.primitive is BATCHED and self._inputs is not None:
            return self._input(node).memory.kind == "table"
        return node.primitive in (UNIFORM, CONSTANT)

    def _table(self, number: int) -> Memory:
        node, program = self._graph.nodes[number], self._program
        if node.primitive is BATCHED:
            return self._input(node).memory
        if number not in self._tables:
            self._tables[number] = Memory("table", program.table_size, math.prod(node.shape))
            program.table_size += math.prod(node.shape)
            program.tables.append(node.params)
        return self._tables[number]

    def _gather(self, node: Node, places: Sequence[Scalar]) -> Scalar:
        return self._build.gather(self._table(node.args[0]), places[0])

    def _local(self, size: int) -> Memory:
        self._program.locals.append(Memory("local", len(self._program.locals), size))
        return self._program.locals[-1]

    def _operand(self, number: int, stores: list[_Store] | None, changes: bool) -> _Input:
        """A loop's operand. Unless it is a table, it is copied into a local array."""
        if stores is None:
            return _Input(self._table(number), {})
        memory = self._local(math.prod(self._graph.nodes[number].shape))
        self._store(memory, stores)
        constants: dict[Index, Any] = {}
        for store in () if changes else stores:
            scalar = self._scalar(store.recipe)
            if scalar.name == "constant" and isinstance(store.position, int):
                constants[store.position] = scalar.data
        return _Input(memory, constants)

    def _repeat(self, number: int, node: Node) -> None:
        """The operands go into local arrays, which the body reads, and the result is read back."""
        body, stage, build = node.params, self._stages[number], self._build
        sizes = [math.prod(leaf.shape) for leaf in body.state]
        inner = _Lowering(body.graph, self._unroll, self._budget, self)
        inner._inputs = [
            self._operand(operand, self._operands[number][k], changes=k < len(sizes))
            for k, operand in enumerate(node.args)
        ]
        state = [operand.memory for operand in inner._inputs[: len(sizes)]]
        following = list(map(self._local, sizes))
        scalars = inner._scalars(following)
        build.repeat(Repeat(scalars, state, following, body.rounds, body.stops), stage + 1)
        joined, start = self._local(sum(sizes)), 0
        for memory in state:
            for (i,) in self._elements.span((memory.size,), None, stage):
                element = build.load(memory, i, -stage - 1)
                build.store(joined, combine([i], [1], start), element, False, stage)
            start += memory.size
        for s in (wanted := self._wanted[number]):
            wanted[s] = build.load(joined, s[0], -stage)


def _element(constant: Any, subscript: Subscript) -> Any:
    if isinstance(constant, Interval):
        return Ends(*(part[subscript] for part in constant._ends))
    return constant[subscript]
