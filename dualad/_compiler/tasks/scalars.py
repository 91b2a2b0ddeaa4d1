"""The parts of a whole program that work on single elements or short arrays.

Such a part is lowered as the graph of a batch is, so its values stay in registers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.lowering.lower import can_lower
from dualad._compiler.lowering.program import Block, Memory, Program
from dualad._compiler.lowering.regions import RegionLowering
from dualad._compiler.lowering.storage import Home, Unit
from dualad._compiler.passes.expansion import select_short
from dualad._compiler.tasks.schedule import DType, Machine
from dualad._rules.chain import Elementwise
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.structure import SLICE, TAKE

#: In a loop, an array of more elements than this is worth a vector.
LONGEST = 16
_UNROLL = 32


def scalar_length(nodes: Sequence[Node], longest: int, machine: Machine) -> float:
    """About how many scalar operations they unroll to. It is infinite if an array is too long."""
    total: float = 0
    for node in nodes:
        if node.primitive is CONSTANT:
            continue
        if node.regions:
            total += sum(
                scalar_length(region.nodes, min(longest, LONGEST), machine)
                for region in node.regions
            )
            continue
        touched: Sequence[Var] = (*node.args, *node.results)
        if node.primitive in (GATHER, TAKE, SLICE, UPDATE):
            touched = node.args[1:] if node.primitive is UPDATE else node.results
        size = max([var.size for var in touched])
        if size > longest or not can_lower(node.primitive, intervals=False):
            return math.inf
        if isinstance(node.primitive, Elementwise) and not machine.has_form(node):
            return math.inf
        total += size
    return total


class Lowering(NamedTuple):
    program: Program
    #: Where each input is expected, and where each output is left
    inputs: list[Memory]
    outputs: list[Memory]


def shared_memories(program: Program) -> list[Memory]:
    """All that it does not keep in registers."""
    kinds = [x for kind in ("table", "scratch") for x in program.memories(kind)]
    return [*kinds, *program.outputs]


def lower_scalars(graph: Graph, owned: Sequence[bool], real: DType) -> Lowering:
    """The program may overwrite the inputs that it has `owned`, and leave an output there."""
    program = Program(False, False)
    program.real = real
    unit = Unit(program, _UNROLL, math.inf)
    lowering = _InPlace(select_short(graph), [False] * len(graph.inputs), unit)
    inputs = [
        Home(lowering.storage.new("scratch" if is_owned else "table", var), is_owned=is_owned)
        for var, is_owned in zip(graph.inputs, owned, strict=True)
    ]
    program.body, outputs = lowering.in_place(inputs)
    program.outputs = [x for x in outputs if x.kind == "output"]
    program.positions = [where.flat.ravel() for where in unit.positions]
    return Lowering(program, [home.memory for home in inputs], outputs)


class _InPlace(RegionLowering):
    def in_place(self, inputs: Sequence[Home]) -> tuple[Block, list[Memory]]:
        """A long output stays in the memory in which it was made."""
        outputs, storage = self._graph.outputs, self.storage
        stores = {var: self._copies(var, 0) for var in outputs if var.size <= LONGEST}
        for var in outputs:
            if var not in stores:
                self._refer(var, 0)
        self._sweeps(inputs)
        homes = {x: self._store(Home(storage.new("output", x)), own) for x, own in stores.items()}
        memories = [(homes.get(var) or storage.homes[var]).memory for var in outputs]
        return self._build.finish(memories), memories
