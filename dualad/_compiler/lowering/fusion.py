"""Lowering the array operations of one graph to a block, and fusing them on the way.

An array is normally never formed: each element is computed where it is used, which fuses whole
expressions into the loop of their reduction. Two sweeps do this. The first goes from the outputs
back, and collects the subscripts at which each variable is wanted. Where computing it at all of
them would repeat too much work, as in a stencil or a hidden layer, it is *stored* in scratch
memory instead. The second sweep goes forward and builds the scalars.

The *stage* of a variable counts the loops that must run between it and the outputs.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dualad._compiler.ir.analysis import dependents
from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.lowering.builder import Builder
from dualad._compiler.lowering.elements import Elements, Recipe, copy_of
from dualad._compiler.lowering.indices import Index, Subscript, combine, flatten, innermost
from dualad._compiler.lowering.program import Access, Scalar
from dualad._compiler.lowering.simplify import for_points
from dualad._compiler.lowering.simplify_intervals import for_intervals
from dualad._compiler.lowering.storage import Home, Storage, Unit
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import ACCUMULATE, Elementwise, Trait
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import CONCATENATE, EMBED, SCATTER

#: An element may be computed this many times before its array is stored.
_REPEATS = 3
#: An elementary function of up to so many elements is stored rather than computed twice.
_WORTH_STORING = 1024


class Store(NamedTuple):
    position: Index
    recipe: Recipe
    stage: int
    adds: bool = False


class Fusion:
    """Planning a node asks for its operands, and gives the function that will make it."""

    def __init__(self, graph: Graph, batched: Sequence[bool], unit: Unit) -> None:
        self._graph, self._unit = graph, unit
        self._varying = dependents(graph, batched)
        self._uses = Counter(var for node in graph.nodes for var in node.args)
        simplify = for_intervals if graph.intervals else for_points
        self._build = Builder(simplify, graph.intervals, unit.program.is_single)
        self._elements = Elements(self._build, unit.unroll, unit.positions)
        self.storage = Storage(self._build, self._elements, unit, self._varying)
        # For each variable, the subscripts that are wanted, and later their scalars
        self._wanted: dict[Var, dict[Subscript, Any]] = defaultdict(dict)
        self._stages: dict[Var, int] = defaultdict(int)
        #: The variables that must lie in memory which a computed place can address
        self._resident: set[Var] = set()
        #: For an array that may be overwritten in place, the stage at which that happens
        self._overwritten: dict[Var, int] = {}

    def _sweeps(self, inputs: Sequence[Home]) -> None:
        """Plan and make all that has been asked for."""
        makers = [
            self._plan(node)
            for node in reversed(self._graph.nodes)
            if any(self._wanted[var] or var in self._resident for var in node.results)
        ]
        for var, home in zip(self._graph.inputs, inputs, strict=True):
            self._settle(var, home)
            if var in self._resident and home.memory.kind in ("point", "local"):
                stage = self._stages[var]
                self.storage.homes[var] = self.storage.copy(
                    var, self.storage.scratch(var, stage), stage
                )
        for make in reversed(makers):
            make()

    def _settle(self, var: Var, home: Home) -> None:
        """`var` now lies at `home`, so its wanted elements are loads."""
        self.storage.homes[var], wanted = home, self._wanted[var]
        for subscript in wanted:
            wanted[subscript] = self.storage.load(var, subscript)

    def _request(self, recipes: Sequence[Recipe], stage: int) -> None:
        for recipe in recipes:
            for var, subscript in recipe.reads:
                self._wanted[var][subscript] = None
                self._stages[var] = max(self._stages[var], stage)

    def _reside(self, var: Var, stage: int) -> None:
        self._resident.add(var)
        self._stages[var] = max(self._stages[var], stage)

    def _refer(self, var: Var, stage: int, to_overwrite: bool = False) -> None:
        """Plan a reference at `stage`. A claim leaves a stage free for a copy."""
        self._reside(var, stage + 1 + to_overwrite)
        self.storage.references[var] += 1
        if to_overwrite:
            self._overwritten[var] = max(stage, self._overwritten.get(var, 0))

    def _copies(self, var: Var, stage: int) -> list[Store]:
        """The stores that put the whole of `var` somewhere."""
        self._unit.spend(self._elements.unrolled(var.shape))
        subscripts = self._elements.span(var.shape, None, stage)
        stores = [Store(flatten(s, var.shape), copy_of((var, s)), stage) for s in subscripts]
        self._request([store.recipe for store in stores], stage + 1)
        return stores

    def _scalar(self, recipe: Recipe) -> Scalar:
        return recipe.make([self._wanted[var][s] for var, s in recipe.reads])

    def _store(self, home: Home, stores: Sequence[Store]) -> Home:
        for position, recipe, stage, adds in stores:
            self.storage.store(home, position, self._scalar(recipe), stage, adds)
        return home

    def _plan(self, node: Node) -> Callable[[], None]:
        if node.primitive is CONSTANT:
            return partial(self._make_constant, node)
        if node.primitive is UPDATE:
            return self._plan_update(node)
        if node.primitive is GATHER:
            return self._plan_gather(node)
        if node.primitive is ACCUMULATE and (planned := self._plan_sum(node)):
            return planned
        recipe = self._running_sum if node.primitive is CUMSUM else self._elements.recipe
        return self._plan_elements(node, partial(recipe, node))

    def _plan_sum(self, node: Node) -> Callable[[], None] | None:
        """The terms of a derivative that are placed among zeros are added into one array."""
        elements, var, dense, placed = self._elements, node.result, [], []
        pending = list(node.args) if elements.has_loops(var.shape) else []
        while pending:
            term, position = pending[-1], self._graph.positions.get(pending.pop())
            source = None if position is None else self._graph.nodes[position]
            if term.shape != var.shape:
                return None
            if source and source.primitive is ACCUMULATE and self._uses[term] == 1:
                pending += source.args
            elif source and source.primitive in (EMBED, SCATTER):
                placed.append(source)
            else:
                dense.append(term)
        if all(elements.has_recipe(x, s) for x in placed for s in self._wanted[var]):
            return None
        stage, add = self._stages[var], partial(elements.fold, node, "accumulate")
        self._unit.spend(elements.unrolled(var.shape) * (len(dense) + len(placed)))
        stores = [
            Store(flatten(s, var.shape), Recipe([(x, s) for x in dense], add), stage + 1)
            for s in elements.span(var.shape, None, stage + 1)
        ]
        for read, s in (pair for x in placed for pair in elements.placements(x, stage)):
            stores.append(Store(flatten(s, var.shape), copy_of(read), stage, adds=True))
        return self._plan_stores(var, stores)

    def _plan_stores(self, var: Var, stores: Sequence[Store]) -> Callable[[], None]:
        stage = self._stages[var]
        for store in stores:
            self._request([store.recipe], store.stage + 1)
        return lambda: self._settle(var, self._store(self.storage.scratch(var, stage), stores))

    def _running_sum(self, node: Node, subscript: Subscript, stage: int) -> Recipe:
        if (loop := innermost(subscript[-1:])) is None:
            return self._elements.recipe(node, subscript, stage)
        total = self.storage.new("local", Var((), node.result.dtype))
        return Recipe(
            [(node.args[0], subscript)], lambda x: self._build.running_sum(total, loop, x[0])
        )

    def _make_constant(self, node: Node) -> None:
        var, value, wanted = node.result, node.params, self._wanted[node.result]
        if var in self._resident or any(map(innermost, wanted)):
            self.storage.homes[var] = Home(self.storage.new("table", var, source=value))
        for s in wanted:
            if innermost(s) is not None:
                wanted[s] = self.storage.load(var, s)
            elif isinstance(value, Interval):
                wanted[s] = self._build.constant(
                    Ends(*(part[s] for part in value._ends)), var.dtype
                )
            else:
                wanted[s] = self._build.constant(value[s], var.dtype)

    def _plan_elements(
        self, node: Node, recipe: Callable[[Subscript, int], Recipe]
    ) -> Callable[[], None]:
        elements, var = self._elements, node.result
        wanted, stage = self._wanted[var], self._stages[var]
        terms = elements.unrolled(elements.reduced_shape(node))
        is_fused = all(elements.has_recipe(node, subscript) for subscript in wanted)
        if not is_fused or var in self._resident or self._repeats(node):
            self._unit.spend(elements.unrolled(var.shape) * terms)
            return self._plan_stores(var, self._fill(node, recipe, stage))
        self._unit.spend(len(wanted) * terms)
        recipes = {subscript: recipe(subscript, stage) for subscript in wanted}
        self._request(list(recipes.values()), stage + elements.opens_loop(node))
        return lambda: wanted.update({s: self._scalar(own) for s, own in recipes.items()})

    def _repeats(self, node: Node) -> bool:
        """Whether computing `node` wherever it is wanted costs too much time or code."""
        var, wanted = node.result, self._wanted[node.result]
        if node.primitive in VIEWS or not var.shape:
            return False
        work = sum(loop.trips if loop else 1 for loop in map(innermost, wanted))
        most = (_REPEATS + 1) * self._elements.unrolled(var.shape)
        is_long = isinstance(node.primitive, Elementwise) and Trait.LONG in node.primitive.traits
        repeats = 1.5 if is_long and var.size <= _WORTH_STORING else _REPEATS
        return work > repeats * var.size or len(wanted) > most

    def _fill(
        self, node: Node, recipe: Callable[[Subscript, int], Recipe], stage: int
    ) -> list[Store]:
        """The stores that form the whole result of `node` in memory."""
        elements, shape = self._elements, node.result.shape
        subscripts = elements.in_order(node, stage)
        if all(elements.has_recipe(node, s) for s in subscripts):
            return [Store(flatten(s, shape), recipe(s, stage), stage) for s in subscripts]
        zero = Recipe([], lambda _: self._build.constant(0, node.result.dtype))
        cleared = [] if node.primitive is CONCATENATE else elements.span(shape, None, stage + 1)
        return [Store(flatten(s, shape), zero, stage + 1) for s in cleared] + [
            Store(flatten(s, shape), copy_of(read), stage, node.primitive is SCATTER)
            for read, s in elements.placements(node, stage)
        ]

    def _access(self, node: Node, home: Home, subscript: Subscript) -> Access:
        """For a gather or an update: the part of the array that the leading axes pick."""
        array, places, *_ = node.args
        count = len(array.shape) - len(node.params.old)
        extent = Var(node.params.old, array.dtype).size
        start = combine([flatten(subscript[:count], array.shape[:count])], [extent])
        adds = node.primitive is UPDATE and node.params.adds
        return Access(home.memory, home.position(start), adds, extent, places not in self._varying)

    def _plan_gather(self, node: Node) -> Callable[[], None]:
        (array, places), var, storage = node.args, node.result, self.storage
        if array in self._overwritten:  # it must be read before that
            self._stages[var] = max(self._stages[var], self._overwritten[array] + 1)
            if any(map(innermost, self._wanted[var])):
                self._resident.add(var)
        self._refer(array, self._stages[var])

        def gather(subscript: Subscript, place: Sequence[Scalar]) -> Scalar:
            home = storage.homes[array]
            scalar = self._build.read(self._access(node, home, subscript), home.time, place)
            storage.note_read(array, self._build.time_of(scalar))
            return scalar

        def recipe(subscript: Subscript, _: int) -> Recipe:
            own = subscript[len(subscript) - len(places.shape) :]
            return Recipe([(places, own)], partial(gather, subscript))

        make_elements = self._plan_elements(node, recipe)

        def make() -> None:
            make_elements()
            storage.references[array] -= 1

        return make

    def _plan_update(self, node: Node) -> Callable[[], None]:
        (array, places, values), stage = node.args, self._stages[node.result]
        self._unit.spend(self._elements.unrolled(values.shape))
        subscripts = list(self._elements.span(values.shape, None, stage))
        reads = [[(places, s[len(s) - len(places.shape) :]), (values, s)] for s in subscripts]
        self._request([Recipe(own, NotImplemented) for own in reads], stage + 1)
        if self._elements.has_loops(values.shape):  # their loop must not read what it overwrites
            self._reside(values, stage + 1)
        self._refer(array, stage, to_overwrite=True)

        def make() -> None:
            home = self.storage.claim(array, stage)
            for subscript, own in zip(subscripts, reads, strict=True):
                args = [self._wanted[var][s] for var, s in own]
                access = self._access(node, home, subscript)
                self._build.write(access, args, innermost(subscript), stage)
            self._settle(node.result, home)

        return make
