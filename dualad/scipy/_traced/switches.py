"""Watching an integrator's function for switches, and crossing them, inside a graph.

Each operation that can jump gets a *label*, which is constant on each of its pieces, and the
margins of `PIECES`. An integrator shortens any step in which a label changes, until it stands just
before the switch. It then crosses with a tiny step of Euler's, and adds what the move of the switch
contributes. That is done for first derivatives; for higher ones the row is left to the function.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap
from dualad._compiler.capture.derivatives import bind_loop
from dualad._compiler.ir.analysis import dependents, through_loop
from dualad._compiler.ir.control import CALL, WHILE, Loop
from dualad._compiler.ir.graph import Graph, Node
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.passes.rewriting import copy
from dualad._core.values import Number, Primitive
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import MAX, MIN
from dualad._rules.elementwise import JUMPS, m
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import Cast
from dualad.errors import needs_numbers
from dualad.scipy._pieces import PIECES, Record, is_smooth
from dualad.scipy._traced.regions import Function, Solver, as_value, closed, type_of
from dualad.scipy._traced.roots import Root

#: They only move numbers, or hide derivatives.
_NEUTRAL = frozenset({GATHER, UPDATE, m.stop_gradient})


class Reading(NamedTuple):
    """Vectors that describe one call. There is a label for each margin."""

    labels: Any
    margins: Any
    #: Likewise for the switches that stay where they are
    fixed_labels: Any
    fixed_margins: Any
    #: Quantities that change sign where a jump may hide in a singularity, as in x / abs(x)
    zeros: Any
    #: The quantities at whose zeros the function is singular
    singular: Any


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate([np.zeros(0), *(np.ravel(part) for part in parts if np.size(part))])


class _Survey:
    """It copies graphs into the current one, and collects the parts of a `Reading`."""

    def __init__(self, solver: str, counts_kinks: bool) -> None:
        self._solver, self._counts_kinks = solver, counts_kinks
        self.found = Reading(*([] for _ in Reading._fields))

    def add(
        self, graph: Graph, inputs: Sequence[Any], moving: Sequence[bool], varying: Sequence[bool]
    ) -> list[Number]:
        """What is `moving` has derivatives, and what is `varying` changes from call to call."""
        moves, varies = dependents(graph, moving), dependents(graph, varying)

        def step(node: Node, operands: list[Number]) -> Sequence[Number]:
            results = copy(node, operands)
            flags = [[x in some for x in node.args] for some in (moves, varies)]
            if any(flags[1]):
                self._note(node, list(map(wrap, operands)), wrap(results[0]), *flags)
            return results

        return interpret(graph, list(map(as_value, inputs)), step)

    def _note(
        self, node: Node, operands: list[Any], result: Any, moving: list[bool], varying: list[bool]
    ) -> None:
        primitive = node.params.primitive if node.primitive is CALL else node.primitive
        is_known = primitive in PIECES or is_smooth(primitive, operands)
        if isinstance(primitive, Solver):
            self._note_solver(primitive, primitive.witness(operands, result), any(moving))
        elif isinstance(node.params, Loop):
            self._note_loop(node, operands, moving, varying)
        elif node.primitive is CALL and (not is_known or any(node.params.are_complex)):
            self.add(node.params.body, operands, moving, varying)
        elif node.regions and not is_known:
            raise needs_numbers(f"A branch in the function of {self._solver}")
        elif any(x.dtype.kind == "f" and is_on for x, is_on in zip(operands, varying, strict=True)):
            if isinstance(primitive, Cast):
                primitive = {"f": m.positive, "b": m.sign}.get(result.dtype.kind, m.trunc)
            if primitive not in _NEUTRAL and not is_smooth(primitive, operands):
                arity = len(node.params.are_complex) if node.primitive is CALL else len(operands)
                record = Record(primitive, PIECES.get(primitive), operands[:arity], None, [], 1)
                floats = [*record.operands, result]
                self._note_pieces(record._replace(floats=floats, params=node.params), any(moving))

    def _note_pieces(self, record: Record, moves: bool) -> None:
        found, operands, result = self.found, record.operands, record.floats[-1]
        if record.pieces is None:
            return self._note_unknown(record.primitive, operands, result, moves)
        jumps, kinks, zeros, singular = (g(record, *operands) if g else [] for g in record.pieces)
        labels, margins = found[:2] if moves else found[2:4]
        for margin in jumps:
            labels.append(_label(record.primitive, operands, result, margin))
            margins.append(np.broadcast_to(margin, result.shape))
        if moves:
            found.zeros.extend([*jumps, *kinks, *zeros])
            found.singular.extend(singular)
            if kinks and self._counts_kinks:
                is_extremum = record.primitive in (MAX, MIN)
                labels.extend(margin == 0 if is_extremum else margin < 0 for margin in kinks)
                margins.extend(kinks)
        return None

    def _note_unknown(
        self, primitive: Primitive, operands: list[Any], result: Any, moves: bool
    ) -> None:
        if not moves:
            return
        if result.dtype.kind != "f":  # it shows its piece, but not how that moves
            self.found.labels.append(result)
            self.found.margins.append(np.full(result.shape, np.nan))
        elif isinstance(primitive, Elementwise) and primitive.formula is not None:
            graph = closed(
                lambda *given: [primitive.expand(given, given[0])], list(map(type_of, operands))
            )
            self.add(graph, operands, *[[True] * len(operands)] * 2)
        else:
            raise needs_numbers(f"{primitive.name} in the function of {self._solver}")

    def _note_solver(self, solver: Solver, inputs: list[Any], moves: bool) -> None:
        """One call shows the piece of a root, but not those along the way of an integrator."""
        count, flags = len(self.found.labels), [True] * len(inputs)
        self.add(solver.function.graph, inputs, [moves] * len(inputs), flags)
        if len(self.found.labels) > count and not isinstance(solver, Root):
            raise needs_numbers(f"A switch in {solver.name}, inside {self._solver},")

    def _note_loop(
        self, node: Node, operands: list[Any], moving: list[bool], varying: list[bool]
    ) -> None:
        """The readings of the iterations are stacked."""
        loop: Loop = node.params
        flags = [through_loop(loop, marked)[0] for marked in (moving, varying)]

        def body(*inputs: Any) -> list[Any]:
            inner = _Survey(self._solver, self._counts_kinks)
            outputs = inner.add(loop.body, inputs, *flags)
            return [*outputs[: loop.carries], *map(_joined, inner.found)]

        graph = closed(body, loop.body.inputs)
        sizes = Reading(*(var.size for var in graph.outputs[loop.carries :]))
        if node.primitive is WHILE:
            if sizes.labels or sizes.singular:
                raise needs_numbers(f"A `while` loop in the function of {self._solver}")
        elif any(sizes):
            wider = dataclasses.replace(loop, graphs=(graph,))
            results = bind_loop(node.primitive, list(map(as_value, operands)), wider)
            for parts, stacked in zip(self.found, results[loop.carries :], strict=True):
                parts.append(wrap(stacked))


def _label(primitive: Primitive, operands: list[Any], result: Any, margin: Any) -> Any:
    if primitive.name in JUMPS or result.dtype.kind != "f":
        return result
    if primitive in (m.remainder, m.fmod):
        return np.floor_divide(*operands)
    return np.broadcast_to(np.signbit(margin), result.shape)


class Watch:
    """For `function(t, y, *parameters)`, whose inputs are `moving` if they have derivatives."""

    def __init__(self, solver: str, function: Function, moving: Sequence[bool], order: int) -> None:
        def read(*inputs: Any) -> list[Any]:
            survey = _Survey(solver, counts_kinks=order > 1)
            if order:
                survey.add(function.graph, inputs, moving, [k < 2 for k in range(len(inputs))])
            return list(map(_joined, survey.found))

        self._read = Function(closed(read, function.graph.inputs))
        sizes = Reading(*(var.size for var in self._read.graph.outputs))
        self._has_labels, self._may_be_singular = sizes.labels > 0, sizes.singular > 0
        #: Whether there is nothing to watch, and whether a switch can be crossed
        self.is_idle = not (self._has_labels or self._may_be_singular)
        self.crosses = self._has_labels and order == 1

    def changes(self, calls: Sequence[Sequence[Any]]) -> tuple[Any, Any]:
        """Whether a label changes after the first of these calls, and whether they may straddle a
        singularity."""
        first, *others = readings = [Reading(*self._read(*inputs)) for inputs in calls]
        switches: Any = np.False_
        is_singular: Any = np.False_
        if self._has_labels:
            switches = np.any(np.stack([x.labels != first.labels for x in others]))
        if self._may_be_singular:
            passes = np.any(np.stack([x.zeros * first.zeros < 0 for x in others]))
            values = [x.singular for x in readings]
            low, high = (functools.reduce(pick, values) for pick in (np.fmin, np.fmax))
            is_singular = passes & np.any((low < 0.6 * high) & (high > 0.6 * low))
        return switches, is_singular

    def time_left(self, inputs: Sequence[Any], rate: Any, sign: Any) -> Any:
        """How long it takes to the nearest switch ahead, if the margins keep their slopes."""
        values, slopes = self._read.pushed(inputs, {0: np.ones(1), 1: rate[None]})
        times = -sign * Reading(*values).margins / Reading(*slopes).margins[0]
        return np.min(np.where(times > 0, times, np.inf))

    def shift(
        self,
        before: Sequence[Any],
        after: Sequence[Any],
        rates: Any,
        seeds: dict[int, Any],
        reach: Any,
    ) -> tuple[Any, Any]:
        """The derivatives of the time of a switch between two calls, and whether they are in doubt.

        `rates` has the function's value in both, and `seeds` the derivatives of its inputs. A
        margin counts if it comes to zero within a time of `reach`.
        """
        values, changes = self._read.pushed(before, {0: np.ones(2), 1: rates})
        here, there = Reading(*values), Reading(*self._read(*after))
        changed = _joined([here.labels != there.labels, here.fixed_labels != there.fixed_labels])
        margins, slopes, moves = (
            np.concatenate([x.margins, x.fixed_margins], -1)
            for x in (here, Reading(*changes), Reading(*self._read.pushed(before, seeds)[1]))
        )
        is_near = (changed != 0) & (abs(margins) <= abs(slopes[0]) * reach) & (slopes[0] != 0)
        shifts = -moves / slopes[0]
        low = np.min(np.where(is_near, shifts, np.inf), 1)
        high = np.max(np.where(is_near, shifts, -np.inf), 1)
        move_alike = np.all(high - low <= 1e-4 * abs(high))
        slides = np.any(is_near & (slopes[1] / slopes[0] < -1e-9))
        is_crossed = np.any(here.labels != there.labels)
        is_in_doubt = is_crossed & (slides | ~move_alike | ~np.any(is_near))
        return np.where(is_crossed, high, 0.0), is_in_doubt
