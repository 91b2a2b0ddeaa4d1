"""Binding a loop to values of any mode. The derivative of a loop is another loop.

Its body is the old one, interpreted over the values of the mode, so all rules inside it apply.
Forward mode adds the tangents to the carries. Reverse mode does the same while few elements are
active, with a direction for each, since that needs no memory for the iterations. Otherwise one
scan stores what each iteration's derivative needs, and a second runs back over that.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dualad._autodiff.modes.adjoint import Adjoint, make_input, make_result
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import forward_like
from dualad._autodiff.modes.tape import sweep
from dualad._autodiff.transforms.sensitivity import with_sensitivities
from dualad._compiler.capture.regions import trace_region
from dualad._compiler.capture.residuals import split_backward
from dualad._compiler.ir.analysis import as_derivative, through_loop
from dualad._compiler.ir.control import ASSERT, CALL, MAP, SCAN, WHILE, Loop, real_parts
from dualad._compiler.ir.evaluator import rebind
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import copy, current, emit
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import Number, Primitive, Shape, Value, dtype_of, lift, primal
from dualad._rules.chain import ACCUMULATE
from dualad._rules.indexing import UPDATE
from dualad._rules.integers import cast_to
from dualad._rules.structure import PART, RESHAPE, Move, broadcast, concatenate, flat, permute

#: With at most this many active elements, forward sensitivities are as quick as a reversed scan.
_FEW_DIRECTIONS = 8
#: How many numbers a point may store for a reversed scan, unless going forward needs even more
_MOST_STORED = 1 << 18


def bind_loop(primitive: Primitive, operands: Sequence[Number], loop: Loop) -> list[Number]:
    """Add a loop to the current graph, by way of the modes that were opened inside that graph."""
    builder = current()
    modes = [x for x in operands if isinstance(x, Mode) and x._level.rank > builder.level.rank]
    if not modes:
        outputs = enumerate(loop.body.outputs)
        results = [var.fresh(() if k < loop.carries else (loop.length,)) for k, var in outputs]
        is_map = primitive is not WHILE and not loop.carries
        return emit(
            MAP if is_map else WHILE if primitive is WHILE else SCAN, operands, loop, results
        )
    top = max(modes, key=lambda x: x._level.rank)
    level = top._level
    level.require_alive()
    active = {k: x for k, x in enumerate(operands) if _is_of(level, x)}
    values = [active[k]._value if k in active else x for k, x in enumerate(operands)]
    values = [x if isinstance(x, Value) else tracer(builder, x) for x in values]
    call = _Application(primitive, loop, values, [k in active for k in range(len(values))])
    if isinstance(top, Adjoint):
        return call.recorded(level, [x._record for x in active.values()], top)
    tangents = {k: x._tangent for k, x in active.items()}
    results, changes = call.forward(tangents, level.directions, top)
    return [
        forward_like(top, level, y, changes[k]) if k in changes else y
        for k, y in enumerate(results)
    ]


def _is_of(level: Level, x: Any) -> bool:
    return isinstance(x, Mode) and x._level is level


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


def _typed(x: Number | None, var: Var) -> Number:
    """A derivative with the type of `var`. None stands for zero."""
    if x is None:
        return broadcast(tracer(current(), 0, var.dtype), var.shape)
    return x if dtype_of(x) == var.dtype else cast_to(var.dtype)(x)


def _swapped(x: Number, first: int, second: int) -> Number:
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
                outputs = replay(body, [duals.get(k, x) for k, x in enumerate(given)])
                found = {k: y._tangent for k, y in enumerate(outputs) if _is_of(level, y)}
            values = [y._value if k in found else y for k, y in enumerate(outputs)]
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
            *(_typed(_swapped(tangents[k], len(lead), 1), body.inputs[k]) for k in sliced),
            *region.captured,
        ]
        wider = Loop((region.graph,), loop.length, ahead, loop.stacked + len(sliced), loop.reverse)
        results = bind_loop(self._primitive, operands, wider)
        end = len(results) - len(self._stacked)
        found = [*results[count:ahead], *(_swapped(y, 1, len(lead)) for y in results[end:])]
        return [*results[:count], *results[ahead:end]], dict(zip(self.reached, found, strict=True))

    def recorded(self, level: Level, records: list[Any], like: Number) -> list[Number]:
        """The results in reverse mode. There is a record for each marked operand."""
        sizes = [self._values[k].size for k in self.marked]
        if not self._goes_back(sum(sizes)):
            starts = np.cumsum([0, *sizes])
            seeds = {
                k: lift(np.eye(sum(sizes), size, -start).reshape(-1, *self._values[k].shape), like)
                for k, size, start in zip(self.marked, sizes, starts, strict=False)
            }
            results, changes = self.forward(seeds, (sum(sizes),), None)
            for k, change in changes.items():
                results[k] = with_sensitivities(level, results[k], change, records)
            return results
        results = bind_loop(self._primitive, self._values, self._loop)
        if self.reached:  # a record has one value, so that is all the results, end to end
            joined = concatenate([flat(results[k]) for k in self.reached], -1)
            parts = _Parts(self, _end_to_end([results[k].shape for k in self.reached]))
            record = make_result(level, joined, records, parts)._record
            for k, move in zip(self.reached, parts.moves, strict=True):
                part = PART.linearize([joined], results[k], [True], move)
                results[k] = make_result(level, results[k], [record], part)
        return results

    def _goes_back(self, directions: int) -> bool:
        """Whether to run back over stored values. The length of a `while` is not known for that."""
        loop, body = self._loop, self._loop.body
        if self._primitive is WHILE or directions <= _FEW_DIRECTIONS:
            return False
        carried = sum(var.size for var in body.inputs[: loop.carries])
        computed = sum(x.size for n in body.nodes if n.primitive is not UPDATE for x in n.results)
        return loop.length * min(carried, computed) <= max(_MOST_STORED, directions * carried)

    def backward(self, cotangents: dict[int, Number], lead: Shape) -> list[Number]:
        """The cotangents of the marked operands, from those of the results that are reached."""
        loop, body, carried, fixed = self._loop, self._loop.body, self._carried, self._fixed
        count = loop.carries + loop.stacked
        totals = [body.inputs[k].fresh(lead) for k in carried + fixed]
        incoming = [body.outputs[k].fresh(lead) for k in self._stacked]

        def step(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
            given, own = [*inputs[:count], *self._values[count:]], inputs[count:]
            with new_level() as level:
                leaves = {k: make_input(level, given[k]) for k in carried + fixed + self._sliced}
                outputs = replay(body, [leaves.get(k, x) for k, x in enumerate(given)])
            pairs = zip(self.reached, [*own[: len(carried)], *own[len(totals) :]], strict=True)
            reached = sweep(
                [(outputs[k]._record, c) for k, c in pairs if _is_of(level, outputs[k])], lead
            )
            pulled = {k: reached.get(x._record[0], (None, None))[1] for k, x in leaves.items()}
            pulled = {k: _typed(c, body.inputs[k].fresh(lead)) for k, c in pulled.items()}
            for k, total in zip(fixed, own[len(carried) :], strict=False):
                pulled[k] = ACCUMULATE(total, pulled[k])
            values = [y._value if _is_of(level, y) else y for y in outputs[: loop.carries]]
            return [*values, *pulled.values()], LEAF

        region = trace_region(step, [*body.inputs[:count], *totals, *incoming])
        storing, back = split_backward(region.graph, loop, len(totals), len(incoming))
        ahead = dataclasses.replace(loop, graphs=(storing,))
        stored = bind_loop(SCAN, [*self._values[:count], *region.captured], ahead)[loop.carries :]
        stacked = [
            *stored,
            *self._values[loop.carries : count],
            *(
                _typed(_swapped(cotangents[k], len(lead), 1), body.outputs[k])
                for k in self._stacked
            ),
        ]
        first = map(_typed, [*(cotangents[k] for k in carried), *[None] * len(fixed)], totals)
        behind = Loop((back,), loop.length, len(totals), len(stacked), not loop.reverse)
        results = bind_loop(SCAN, [*first, *stacked, *region.captured], behind)
        results[len(totals) :] = (_swapped(x, 1, len(lead)) for x in results[len(totals) :])
        pulled = dict(zip(carried + fixed + self._sliced, results, strict=True))
        return [pulled[k] for k in self.marked]


def _end_to_end(shapes: Sequence[Shape]) -> list[Move]:
    """How `PART` takes arrays of these shapes out of the vector that joins them."""
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    return [
        Move((ends[-1],), shape, (range(ends[k], ends[k + 1]),)) for k, shape in enumerate(shapes)
    ]


class _Parts(NamedTuple):
    """The derivative of a loop's results, joined end to end."""

    call: _Application
    moves: list[Move]

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        given = {k: t for k, t in zip(self.call.marked, tangents, strict=True) if t is not None}
        _, changes = self.call.forward(given, lead, None)
        pairs = zip(changes.values(), self.moves, strict=True)
        return concatenate([RESHAPE(x, move.new, (math.prod(move.new),)) for x, move in pairs], -1)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Number]:
        parts = (PART.bind([cotangent], move) for move in self.moves)
        return self.call.backward(dict(zip(self.call.reached, parts, strict=True)), lead)
