"""Binding a loop to values of any mode. The derivative of a loop is another loop.

Its body is the old one, interpreted over the values of the mode, so all rules inside it apply.
Forward mode adds the tangents to the carries. Reverse mode does the same, with a direction for each
active element, where that is less work. Otherwise one scan stores what each iteration's derivative
needs, and a second runs back over that. `schedules.py` bounds the memory.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from dualad._autodiff.modes.adjoint import Adjoint, make_input
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.dual import Dual
from dualad._autodiff.modes.series import Series, forward_like
from dualad._autodiff.modes.tape import sweep
from dualad._autodiff.transforms.sensitivity import with_sensitivities
from dualad._compiler.capture.joining import record_all
from dualad._compiler.capture.regions import current_paths, trace_region
from dualad._compiler.capture.residuals import FEW_RESIDUALS, split_backward
from dualad._compiler.capture.schedules import (
    Rewinder,
    block_length,
    in_blocks,
    keeps_all_rounds,
    repeat,
    row_places,
)
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.analysis import as_derivative, dependents, through_loop
from dualad._compiler.ir.control import ASSERT, CALL, MAP, SCAN, WHILE, Loop, real_parts
from dualad._compiler.ir.costs import work_of
from dualad._compiler.ir.evaluator import rebind
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.promotion import INT64
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import copy, current, emit
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import Number, Primitive, Shape, Value, dtype_of, lift, primal
from dualad._rules.chain import ACCUMULATE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import cast_to
from dualad._rules.structure import broadcast, permute

#: The work of going back over an operation, and of storing a residual, beside that of a tangent
_BACK, _PER_RESIDUAL = 3, 2
#: Going back over a `while` runs its body this often more, and its buffers cost so much a number.
_WHILE_PASSES, _PER_ENTRY = 3, 8


def bind_loop(primitive: Primitive, operands: Sequence[Number], loop: Loop) -> list[Number]:
    """Add a loop to the current graph, by way of the modes that were opened inside that graph."""
    builder = current()
    modes = [x for x in operands if isinstance(x, Mode) and x._level.rank > builder.level.rank]
    if not modes:
        outputs = enumerate(loop.body.outputs)
        types = [var.fresh(() if k < loop.carries else (loop.length,)) for k, var in outputs]
        is_map = primitive is not WHILE and not loop.carries
        return emit(MAP if is_map else WHILE if primitive is WHILE else SCAN, operands, loop, types)
    top = max(modes, key=lambda x: x._level.rank)
    level = top._level
    level.require_alive()
    values, active = peeled(level, operands)
    values = [x if isinstance(x, Value) else tracer(builder, x) for x in values]
    call = _Application(primitive, loop, values, [k in active for k in range(len(values))])
    if isinstance(top, Adjoint):
        return call.recorded(level, operands, top)
    tangents = tangents_of(active)
    results, changes = call.forward(tangents, level.directions, top)
    return [
        forward_like(top, level, y, changes[k]) if k in changes else y
        for k, y in enumerate(results)
    ]


def peeled(level: Level, numbers: Sequence[Number]) -> tuple[list[Number], dict[int, Mode]]:
    """The numbers one level down, and by position those that are of `level`."""
    own = {k: x for k, x in enumerate(numbers) if isinstance(x, Mode) and x._level is level}
    return [own[k]._value if k in own else x for k, x in enumerate(numbers)], own


def tangents_of(own: dict[int, Mode]) -> dict[int, Number]:
    return {k: x._tangent for k, x in own.items() if isinstance(x, Dual | Series)}


@np.errstate(all="ignore")
def replay(graph: Graph, inputs: Sequence[Number]) -> list[Number]:
    """Add `graph` to the current one. Its inputs may be values of any mode."""
    return interpret(graph, inputs, _step)


def _step(node: Node, operands: list[Number]) -> Sequence[Number]:
    if node.primitive is ASSERT:
        current().control.require(primal(operands[0]), node.params)
        return ()
    if isinstance(node.params, Loop):
        return bind_loop(node.primitive, operands, node.params)
    if node.primitive is CALL and any(isinstance(x, Mode) for x in operands):
        count = len(node.params.are_complex) + sum(node.params.are_complex)
        return real_parts([rebind(node.params, operands[:count])])
    if node.primitive is CALL or not operands:
        return copy(node, operands)
    return [node.primitive.bind(operands, node.params)]


def _state() -> CaptureState:
    paths = current_paths()
    assert paths is not None
    return paths.state


def _typed(x: Number | None, var: Var) -> Number:
    """A derivative with the type of `var`. None stands for zero."""
    if x is None:
        return broadcast(tracer(current(), 0, var.dtype), var.shape)
    return x if dtype_of(x) == var.dtype else cast_to(var.dtype)(x)


def swapped(x: Number, first: int, second: int) -> Number:
    """`x` with its `first` axes and the `second` axes that follow them exchanged."""
    order = [*range(first, first + second), *range(first), *range(first + second, x.ndim)]
    return permute(x, order)


class _Application:
    """A loop with its operands, one level down. Some of them are `marked` as active."""

    def __init__(
        self, primitive: Primitive, loop: Loop, values: list[Number], marked: list[bool]
    ) -> None:
        self._primitive, self._loop, self._values = primitive, loop, values
        self.marked = list(compress(range(len(marked)), marked))
        inputs, outputs = through_loop(loop, marked, as_derivative)
        # The positions of the active inputs of the body, by kind, and of its active outputs
        positions = loop.split(range(len(inputs)))
        self._carried, self._sliced, self._fixed = ([k for k in p if inputs[k]] for p in positions)
        self._stacked = [k for k in range(loop.carries, len(outputs)) if outputs[k]]
        self.reached = self._carried + self._stacked
        self._splits: dict[Shape, _Split] = {}
        self._by_lead: dict[Shape, list[Number]] = {}

    def forward(
        self, tangents: dict[int, Number], lead: Shape, kind: Mode | None
    ) -> tuple[list[Number], dict[int, Number]]:
        """The results, and the tangents of those that have one. `kind` is that of the mode."""
        loop, body, carried, sliced = self._loop, self._loop.body, self._carried, self._sliced
        carries, stacked, invariants = loop.split(self._values)
        old, slices, _ = loop.split(body.inputs)
        changes = [body.inputs[k].fresh(lead) for k in carried]
        changes_sliced = [body.inputs[k].fresh(lead) for k in sliced]
        count, ahead = loop.carries, loop.carries + len(carried)

        def step(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
            given = [*inputs[:count], *inputs[ahead : ahead + loop.stacked], *invariants]
            own = [*inputs[count:ahead], *inputs[ahead + loop.stacked :]]
            seeds = tangents | dict(zip(carried + sliced, own, strict=True))
            with new_level(lead) as level:
                duals = {k: forward_like(kind, level, given[k], seed) for k, seed in seeds.items()}
                values, reached = peeled(
                    level, replay(body, [duals.get(*x) for x in enumerate(given)])
                )
                found = tangents_of(reached)
            new = [_typed(found.get(k), body.outputs[k].fresh(lead)) for k in self.reached]
            return [
                *values[:count],
                *new[: len(carried)],
                *values[count:],
                *new[len(carried) :],
            ], LEAF

        inputs = [*old, *changes, *slices, *changes_sliced]
        region = trace_region(step, inputs, is_guarded=self._primitive is WHILE)
        operands = [
            *carries,
            *(_typed(tangents.get(k), var) for k, var in zip(carried, changes, strict=True)),
            *stacked,
            *(_typed(swapped(tangents[k], len(lead), 1), body.inputs[k]) for k in sliced),
            *region.captured,
        ]
        wider = Loop((region.graph,), loop.length, ahead, loop.stacked + len(sliced), loop.reverse)
        results = bind_loop(self._primitive, operands, wider)
        end = len(results) - len(self._stacked)
        found = [*results[count:ahead], *(swapped(y, 1, len(lead)) for y in results[end:])]
        return [*results[:count], *results[ahead:end]], dict(zip(self.reached, found, strict=True))

    def recorded(self, level: Level, operands: Sequence[Number], like: Number) -> list[Number]:
        """The results in reverse mode, whose values some of the `operands` are."""
        records = [x._record for x in operands if isinstance(x, Adjoint) and x._level is level]
        loop, sizes = self._loop, [self._values[k].size for k in self.marked]
        carried = sum(var.size for var in loop.body.inputs[: loop.carries])
        stored = max(1, min(max(carried, FEW_RESIDUALS), work_of(loop.body)))
        if not self._goes_back(sum(sizes), stored):
            starts = np.cumsum([0, *sizes])
            seeds = {
                k: lift(np.eye(sum(sizes), size, -start).reshape(-1, *self._values[k].shape), like)
                for k, size, start in zip(self.marked, sizes, starts, strict=False)
            }
            results, changes = self.forward(seeds, (sum(sizes),), None)
            for k, change in changes.items():
                results[k] = with_sensitivities(level, results[k], change, records)
            return results
        if self._primitive is WHILE:
            results = self._stored(())[: loop.carries] if self._keeps_rounds else self._counted()
        elif size := block_length(loop.length, carried, max(self._split(()).residuals, 1)):
            return in_blocks(bind_loop, operands, loop, size)
        else:
            results = self._stored(())[: len(loop.body.outputs)]
        found = record_all(level, [results[k] for k in self.reached], records, self)
        for k, y in zip(self.reached, found, strict=True):
            results[k] = y
        return results

    def _goes_back(self, directions: int, stored: int) -> bool:
        """Whether that is less work than going forward. A box may have no one number of rounds."""
        body = self._loop.body
        marked = [k in self._carried + self._sliced + self._fixed for k in range(len(body.inputs))]
        active = work_of(body, dependents(body, marked, as_derivative)) + len(self.reached)
        if self._primitive is WHILE:
            again = _WHILE_PASSES * work_of(body) + _PER_ENTRY * stored
            return not body.intervals and directions * active > _BACK * active + again
        return directions * active > _BACK * active + _PER_RESIDUAL * min(stored, active)

    def push(self, tangents: Sequence[Number | None], lead: Shape) -> list[Number]:
        given = {k: t for k, t in zip(self.marked, tangents, strict=True) if t is not None}
        return list(self.forward(given, lead, None)[1].values())

    def pull(self, cotangents: Sequence[Number], lead: Shape) -> list[Number]:
        """The cotangents of the marked operands, from those of the results that are reached."""
        body, count = self._loop.body, len(self._carried)
        types = [body.inputs[k].fresh(lead) for k in self._carried + self._fixed]
        first = list(map(_typed, [*cotangents[:count], *[None] * len(self._fixed)], types))
        if self._primitive is WHILE:
            results = (self._unwound if self._keeps_rounds else self._rewound)(first, lead)
        else:
            loop, split = self._loop, self._split(lead)
            pairs = zip(cotangents[count:], self._stacked, strict=True)
            stacked = [
                *self._stored(lead)[len(body.outputs) :],
                *loop.split(self._values)[1],
                *(_typed(swapped(c, len(lead), 1), body.outputs[k]) for c, k in pairs),
            ]
            behind = Loop((split.back,), loop.length, len(first), len(stacked), not loop.reverse)
            results = bind_loop(SCAN, [*first, *stacked, *split.captured], behind)
            results[len(first) :] = (swapped(x, 1, len(lead)) for x in results[len(first) :])
        pulled = dict(zip(self._carried + self._fixed + self._sliced, results, strict=True))
        return [pulled[k] for k in self.marked]

    def _iteration(
        self, given: list[Number], cotangents: list[Number], lead: Shape
    ) -> tuple[list[Number], list[Number]]:
        """The outputs of the body for its `given` inputs, and what its way back makes.

        That takes the cotangents of the carries, the totals so far for the invariants, and the
        cotangents of the stacked outputs. It gives the first two anew, and those of the slices.
        """
        body, carried, fixed = self._loop.body, self._carried, self._fixed
        count = len(carried) + len(fixed)
        with new_level() as level:
            leaves = {k: make_input(level, given[k]) for k in carried + fixed + self._sliced}
            values, found = peeled(level, replay(body, [leaves.get(*x) for x in enumerate(given)]))
        pairs = zip(self.reached, [*cotangents[: len(carried)], *cotangents[count:]], strict=True)
        seeds = [(y._record, c) for k, c in pairs if isinstance(y := found.get(k), Adjoint)]
        reached = {key: c for key, (_, c) in sweep(seeds, lead).items()}
        pulled = {
            k: _typed(reached.get(x._record[0]), body.inputs[k].fresh(lead))
            for k, x in leaves.items()
        }
        for k, total in zip(fixed, cotangents[len(carried) : count], strict=True):
            pulled[k] = ACCUMULATE(total, pulled[k])
        return values, list(pulled.values())

    def _split(self, lead: Shape) -> _Split:
        if lead not in self._splits:
            loop, body = self._loop, self._loop.body
            count = loop.carries + loop.stacked
            totals = [body.inputs[k].fresh(lead) for k in self._carried + self._fixed]
            incoming = [body.outputs[k].fresh(lead) for k in self._stacked]

            def step(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
                given = [*inputs[:count], *self._values[count:]]
                values, pulled = self._iteration(given, inputs[count:], lead)
                return [*values, *pulled], LEAF

            region = trace_region(step, [*body.inputs[:count], *totals, *incoming])
            storing, back = split_backward(region.graph, loop, len(totals), len(incoming), _state())
            size = sum(var.size for var in storing.outputs[len(body.outputs) :])
            self._splits[lead] = _Split(storing, size, back, region.captured)
        return self._splits[lead]

    def _stored(self, lead: Shape) -> list[Number]:
        """The results and then the residuals, from one run of the loop."""
        if lead not in self._by_lead and self._primitive is WHILE:
            self._by_lead[lead] = self._stored_rounds(self._split(lead))
        if lead not in self._by_lead:
            loop, split = self._loop, self._split(lead)
            operands = [*self._values[: loop.carries + loop.stacked], *split.captured]
            ahead = dataclasses.replace(loop, graphs=(split.storing,))
            self._by_lead[lead] = bind_loop(SCAN, operands, ahead)
        return self._by_lead[lead]

    @cached_property
    def _keeps_rounds(self) -> bool:
        loop = self._loop
        carried = sum(var.size for var in loop.body.inputs[: loop.carries])
        is_large = _state().is_at_one_point and carried > FEW_RESIDUALS
        return is_large and keeps_all_rounds(loop.length, carried, self._split(()).residuals)

    def _stored_rounds(self, split: _Split) -> list[Number]:
        """The results of a `while`, the number of its rounds, and the residuals of each."""
        loop, count = self._loop, self._loop.carries
        types = [var.fresh((loop.length,)) for var in split.storing.outputs[count:]]

        def step(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
            outputs, k = replay(split.storing, [*inputs[:count], *split.captured]), inputs[count]
            pairs = zip(inputs[count + 1 :], outputs[count:], strict=True)
            rows = [UPDATE(stack, row_places(k, x.shape), x, True) for stack, x in pairs]
            return [*outputs[:count], m.add(k, 1), *rows], LEAF

        inputs = [*loop.body.inputs[:count], Var((), INT64), *types]
        region = trace_region(step, inputs, is_guarded=True)
        operands = [*self._values[:count], *(_typed(None, var) for var in inputs[count:])]
        storing = Loop((region.graph,), loop.length, len(inputs))
        return bind_loop(WHILE, [*operands, *region.captured], storing)

    def _unwound(self, cotangents: list[Number], lead: Shape) -> list[Number]:
        split, (rounds, *stacks) = self._split(lead), self._stored(lead)[self._loop.carries :]

        def step(k: Number, totals: list[Number]) -> list[Number]:
            row = m.subtract(m.subtract(rounds, 1), k)
            residuals = [GATHER(x, row_places(row, x.shape[1:])) for x in stacks]
            return replay(split.back, [*totals, *residuals, *split.captured])

        return repeat(bind_loop, rounds, self._loop.length, step, cotangents)

    def _counted(self) -> list[Number]:
        """The results of a `while`. The number of its rounds is kept."""
        loop = self._loop
        carries, _, invariants = loop.split(self._values)

        def step(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
            return [*replay(loop.body, [*inputs[:-1], *invariants]), m.add(inputs[-1], 1)], LEAF

        types = [*loop.body.inputs[: loop.carries], Var((), INT64)]
        region = trace_region(step, types, is_guarded=True)
        operands = [*carries, tracer(current(), 0, INT64), *region.captured]
        counting = Loop((region.graph,), loop.length, len(types))
        *results, self._rounds = bind_loop(WHILE, operands, counting)
        return results

    def _rewound(self, cotangents: list[Number], lead: Shape) -> list[Number]:
        loop = self._loop
        (_, *first), _, invariants = loop.split(self._values)

        def inputs(state: list[Number]) -> list[Number]:
            return [current().control.condition(), *state, *invariants]

        rewinder = Rewinder(
            bind_loop,
            lambda state: replay(loop.body, inputs(state))[1:],
            lambda state, cotangents: self._iteration(inputs(state), cotangents, lead)[1],
            loop.length,
        )
        return rewinder(first, self._rounds, cotangents)


class _Split(NamedTuple):
    #: The body of the scan that stores the residuals, and their size for one iteration
    storing: Graph
    residuals: int
    #: The body of the scan that runs back, and the invariants of both
    back: Graph
    captured: list[Value]
