"""Planning a whole program: its loops and branches, and how much of it is fused."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dualad._compiler.ir.control import COND, WHILE, Loop
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Regions, Var
from dualad._compiler.ir.promotion import FLOAT32, INT64
from dualad._compiler.tasks.buffers import carried
from dualad._compiler.tasks.columns import turn_columns
from dualad._compiler.tasks.lazy import Constant, Lazy
from dualad._compiler.tasks.planner import Planner
from dualad._compiler.tasks.scalars import (
    LONGEST,
    Lowering,
    lower_scalars,
    scalar_length,
    shared_memories,
)
from dualad._compiler.tasks.schedule import (
    Branch,
    Buffer,
    DType,
    Machine,
    Nest,
    Repeat,
    ScalarProgram,
    Schedule,
    Strided,
    contiguous_strides,
    tasks_of,
)
from dualad._core.values import FLOAT64, Primitive

#: The nodes that one loop may fuse. Each is tried in turn, until the code is short enough. A
#: graph of very many nodes starts at the second, at which more of its loops are equal.
_FUSED, _MANY_NODES = (96, 16, 1), 3000
#: The operations in all distinct loops, and in all scalar programs, that compile in some seconds
_MOST_STEPS, _MOST_SCALARS = 12_000, 12_000
#: What each function counts as besides
_PER_FUNCTION = 60
#: A whole graph is one scalar program if it unrolls to so few operations, on arrays so short.
_FEW_SCALARS, _SHORT_ARRAY = 4000, 64
#: `scalars(*operands)` gives the outputs of its region, which is such a program.
_SCALARS = Primitive("scalars", NotImplemented)


@dataclass
class _Lowered:
    """The scalar programs and the constants so far, and the room for more programs."""

    programs: dict[Hashable, Lowering] = field(default_factory=dict)
    tables: dict[Hashable, Buffer] = field(default_factory=dict)
    room: float = _MOST_SCALARS


def real_type(graph: Graph) -> DType:
    """The type in which a kernel holds the floats of `graph`."""
    variables = (*graph.inputs, *(var for node in graph.walk() for var in node.results))
    sizes = {var.dtype.itemsize for var in variables if var.dtype.kind == "f"}
    return FLOAT32 if sizes and max(sizes) <= FLOAT32.itemsize else FLOAT64


def plan_tasks(graph: Graph, machine: Machine) -> Schedule:
    """`graph` has been through `passes.prepare_point`."""
    if scalar_length(graph.nodes, _SHORT_ARRAY, machine) <= _FEW_SCALARS:
        inputs, outputs = ([var.fresh() for var in own] for own in (graph.inputs, graph.outputs))
        graph = Graph(inputs, [Node(_SCALARS, (*inputs,), Regions((graph,)), (*outputs,))], outputs)
    graph = turn_columns(graph)
    for most in _FUSED[sum(1 for _ in graph.walk()) > _MANY_NODES :]:
        schedule = Schedule(machine)
        for own, kind in (schedule.inputs, "input"), (schedule.outputs, "output"):
            variables = graph.inputs if kind == "input" else graph.outputs
            own += [Strided.of(Buffer(var.size, var.dtype, kind), var.shape) for var in variables]
        planner = _RegionPlanner(machine, most, _Lowered())
        schedule.body, _ = planner.block(graph, schedule.inputs, schedule.outputs)
        forms = {task.form for task, _ in tasks_of(schedule.body) if type(task) is Nest}
        lengths = (len(x.steps) * math.prod(x.unrolled) + _PER_FUNCTION for x in forms)
        if sum(lengths) <= _MOST_STEPS:
            break
    return schedule


class _RegionPlanner(Planner):
    def __init__(self, machine: Machine, most: int, lowered: _Lowered) -> None:
        super().__init__(machine, most, lowered.tables)
        self._lowered = lowered

    def _inner(self) -> _RegionPlanner:
        return _RegionPlanner(self._machine, self._most, self._lowered)

    def _region(self, node: Node) -> Sequence[Lazy]:
        if (lowering := self._as_scalars(node)) is not None:
            return self._scalars(node, lowering)
        return self._branch(node) if node.primitive is COND else self._loop(node)

    def _overwrites(self, node: Node) -> list[bool]:
        """For each operand of a scalar program, whether it is a long carry."""
        count = node.params.carries if isinstance(node.params, Loop) else 0
        return [k < count and var.size > LONGEST for k, var in enumerate(node.args)]

    def _as_scalars(self, node: Node) -> Lowering | None:
        lowered, length = self._lowered, 0.0
        if node.primitive is _SCALARS:
            graph = node.params.body
        elif (length := scalar_length([node], LONGEST, self._machine)) > _MOST_SCALARS:
            return None
        else:
            inputs = [var.fresh() for var in node.args]
            graph = Graph(inputs, [node._replace(args=(*inputs,))], list(node.results))
        if (key := (graph.content, graph.primitives)) not in lowered.programs:
            if length > lowered.room:
                return None
            lowered.room -= length + 10 * _PER_FUNCTION
            lowered.programs[key] = lower_scalars(graph, self._overwrites(node), self._machine.real)
        return lowered.programs[key]

    def _scalars(self, node: Node, lowering: Lowering) -> Sequence[Lazy]:
        program, inputs, outputs = lowering
        arrays = {
            memory: self._claimed(self._values[var], var) if is_owned else self._contiguous(var)
            for memory, var, is_owned in zip(inputs, node.args, self._overwrites(node), strict=True)
        }
        types = {memory: var.dtype for memory, var in zip(outputs, node.results, strict=True)}
        for memory in (*shared_memories(program), *outputs):
            if memory not in arrays and memory in program.sources:
                arrays[memory] = self._table(program.sources[memory], memory.dtype)
            elif memory not in arrays:
                arrays[memory] = self._new((memory.size,), types.get(memory, memory.dtype))
        given = [arrays[memory] for memory in shared_memories(program)]
        if program.positions:
            given.append(self._table(np.concatenate(program.positions), INT64))
        self._block.append(ScalarProgram(program, given, program.work))
        return [
            arrays[memory]._replace(shape=var.shape, strides=contiguous_strides(var.shape))
            for memory, var in zip(outputs, node.results, strict=True)
        ]

    def _invariant(self, var: Var) -> Lazy:
        """A transposed array is copied once, so that each pass can read it in order."""
        value = self._values[var]
        if isinstance(value, Constant):
            return value
        steps = [abs(stride) for stride in self._in_memory(var).strides if stride]
        return self._in_memory(var) if steps == sorted(steps)[::-1] else self._contiguous(var)

    def _branch(self, node: Node) -> Sequence[Lazy]:
        test, *operands = node.args
        condition, inputs = (
            self._stored(self._values[test], test),
            list(map(self._invariant, operands)),
        )
        results = [self._new(var.shape, var.dtype) for var in node.results]
        # A side that gives only constants stands for one that is skipped, whose results go unused.
        first, second = (
            [] if side.primitives <= {CONSTANT} else self._inner().block(side, inputs, results)[0]
            for side in node.regions
        )
        self._block.append(Branch((first, second), [condition, *results]))
        return results

    def _loop(self, node: Node) -> Sequence[Lazy]:
        loop: Loop = node.params
        carries, stacked, invariants = loop.split(node.args)
        turn = Buffer(1, INT64)

        def sliced(array: Strided) -> Strided:
            step = array.strides[0]
            start, step = (step * (loop.length - 1), -step) if loop.reverse else (0, step)
            shifts = (*array.shifts, (turn, step))
            return Strided(
                array.buffer, array.offset + start, array.shape[1:], array.strides[1:], shifts
            )

        inputs = [*(sliced(self._in_memory(x)) for x in stacked), *map(self._invariant, invariants)]
        state = [self._claimed(self._values[var], var) for var in carries]
        results = [self._target(var) for var in node.results[loop.carries :]]
        inner = self._inner()
        inner.owned.update(array.buffer for array in state)
        homes = [*[None] * loop.carries, *map(sliced, results)]
        body, following = inner.block(loop.body, [*state, *inputs], homes)
        pairs = list(zip(state, following, strict=False))
        is_while = node.primitive is WHILE
        ending = carried(body, pairs, inner.owned, None if is_while else loop.length, self.copy)
        condition, kept = state[0] if is_while else None, ending.kept + results
        self._block.append(
            Repeat(
                body + ending.copies,
                loop.length,
                turn,
                condition,
                ending.swaps,
                ending.epilogue,
                kept,
            )
        )
        return [*state, *results]
