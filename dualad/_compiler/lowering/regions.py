"""Lowering a graph together with its regions, each of which becomes a closed block.

A short operand of a region is copied into a local array, which a compiler keeps in registers. A
long one stays where it lies, and a carry is overwritten there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from dualad._compiler.ir.analysis import through_loop
from dualad._compiler.ir.control import COND, WHILE, Loop
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.lowering.fusion import Fusion, Store
from dualad._compiler.lowering.indices import Index, Iteration, combine, counter
from dualad._compiler.lowering.program import Access, Block, If, Memory, Repeat
from dualad._compiler.lowering.storage import Home, Unit
from dualad._rules.indexing import GATHER, UPDATE


def _addressed(graph: Graph) -> set[Var]:
    """The variables that are read or written at computed places."""
    found = {node.args[0] for node in graph.nodes if node.primitive in (GATHER, UPDATE)}
    for node in graph.nodes:
        for region in node.regions:
            inner, operands = _addressed(region), node.args[node.primitive is COND :]
            pairs = zip(operands, region.inputs, strict=True)
            found.update(x for x, own in pairs if own in inner or x.shape != own.shape)
    return found


class RegionLowering(Fusion):
    def __init__(self, graph: Graph, batched: Sequence[bool], unit: Unit, depth: int = 0) -> None:
        super().__init__(graph, batched, unit)
        self._depth = depth

    def block(
        self,
        inputs: Sequence[Home],
        outputs: Sequence[Home],
        carries: int = 0,
        mask: Memory | None = None,
    ) -> Block:
        """The block that fills `outputs`, of which the first `carries` are inputs too.

        With a `mask`, only the points for which that is true are written.
        """
        graph, storage = self._graph, self.storage
        pairs = enumerate(zip(graph.outputs, outputs, strict=True))
        changed = [
            (k, var, home) for k, (var, home) in pairs if k >= carries or var is not graph.inputs[k]
        ]
        stores = [self._copies(var, 0) for _, var, _ in changed]
        for k in set(range(carries)).difference(k for k, _, _ in changed):
            storage.note_read(graph.inputs[k], 0)  # the next iteration needs it as it is
        self._sweeps(inputs)
        late = []
        for (k, var, home), own in zip(changed, stores, strict=True):
            if mask is not None:
                self._store_where(mask, home, own)
            elif k < carries and var in storage.homes and storage.homes[var].memory is home.memory:
                continue  # it was updated in place
            elif k < carries and self._elements.has_loops(var.shape):
                # The loops that compute the next carries may read any element of the old ones.
                storage.homes[following := var.fresh()] = self._store(storage.scratch(var, 0), own)
                late.append((following, home))
            else:
                self._store(home, own)
        for following, home in late:
            storage.copy(following, home, -1)
        return self._build.finish(home.memory for home in outputs)

    def _store_where(self, mask: Memory, home: Home, stores: Sequence[Store]) -> None:
        build = self._build
        for position, recipe, stage, _ in stores:
            condition, old = (
                build.read(Access(*x), home.time) for x in [(mask, 0), (home.memory, position)]
            )
            chosen = build.apply("where", [condition, self._scalar(recipe), old], old.dtype)
            self.storage.store(home, position, chosen, stage)

    def _plan(self, node: Node) -> Callable[[], None]:
        if not node.regions:
            return super()._plan(node)
        stage = max(self._stages[var] for var in node.results)
        carries = node.params.carries if isinstance(node.params, Loop) else 0
        addressed = _addressed(Graph([], [node], []))
        makers = [
            self._plan_operand(
                var,
                stage,
                k < carries,
                var in addressed or (k < carries and node.results[k] in self._resident),
            )
            for k, var in enumerate(node.args)
        ]

        def make() -> None:
            # The carries come last, so that one that is also read as an invariant is copied.
            homes = [make() for make in reversed(makers)][::-1]
            make_region = self._make_cond if node.primitive is COND else self._make_loop
            for var, home in zip(node.results, make_region(node, homes, stage), strict=True):
                self._settle(var, home._replace(time=-stage))

        return make

    def _plan_operand(
        self, var: Var, stage: int, is_carry: bool, is_addressed: bool
    ) -> Callable[[], Home]:
        if not is_addressed and not self._elements.has_loops(var.shape):
            return partial(self._make_local, var, self._copies(var, stage + 1), is_carry)
        self._refer(var, stage, to_overwrite=is_carry)
        return partial(self.storage.claim if is_carry else self._borrow, var, stage)

    def _make_local(self, var: Var, stores: Sequence[Store], is_carry: bool) -> Home:
        home = self._store(Home(self.storage.new("local", var)), stores)
        scalars = {store.position: self._scalar(store.recipe) for store in stores}
        constants = {k: x.data for k, x in scalars.items() if x.name == "constant" and not is_carry}
        return home._replace(constants=constants)

    def _borrow(self, var: Var, stage: int) -> Home:
        self.storage.references[var] -= 1
        self.storage.note_read(var, -stage)
        return self.storage.homes[var]._replace(is_owned=False)

    def _result_home(self, var: Var, stage: int) -> Home:
        if var in self._resident or self._elements.has_loops(var.shape):
            return self.storage.scratch(var, stage)
        return Home(self.storage.new("local", var))

    def _make_cond(self, node: Node, homes: Sequence[Home], stage: int) -> list[Home]:
        """The second side writes for all points, and the first then overwrites for its own."""
        predicate, batched = homes[0].memory, [var in self._varying for var in node.args[1:]]
        results = [self._result_home(var, stage) for var in node.results]
        inputs, outputs = (list(map(_from_the_start, own)) for own in (homes[1:], results))
        for outcome in (False, True):
            inner = RegionLowering(node.regions[not outcome], batched, self._unit, self._depth)
            body = inner.block(inputs, outputs, mask=predicate if outcome else None)
            self._build.region(If(outcome, body, predicate), stage)
        return results

    def _make_loop(self, node: Node, homes: Sequence[Home], stage: int) -> list[Home]:
        loop: Loop = node.params
        iteration = Iteration(self._depth, loop.length)
        turn: Index = counter(iteration)
        turn = combine([turn], [-1], loop.length - 1) if loop.reverse else turn

        def sliced(home: Home, var: Var) -> Home:
            return Home(home.memory, combine([home.offset, turn], [1, var.size]))

        carries, stacked, invariants = loop.split(list(map(_from_the_start, homes)))
        slices = map(sliced, stacked, loop.body.inputs[loop.carries :])
        results = [self.storage.scratch(var, stage) for var in node.results[loop.carries :]]
        outputs = [*carries, *map(sliced, results, loop.body.outputs[loop.carries :])]
        batched, _ = through_loop(loop, [var in self._varying for var in node.args])
        inner = RegionLowering(loop.body, batched, self._unit, self._depth + 1)
        body = inner.block([*carries, *slices, *invariants], outputs, loop.carries)
        condition = carries[0].memory if node.primitive is WHILE else None
        self._build.region(Repeat(iteration, body, condition), stage)
        return [*carries, *results]


def _from_the_start(home: Home) -> Home:
    """To a region, what was stored outside it is there before all else."""
    return Home(home.memory, home.offset, home.is_owned, constants=home.constants)
