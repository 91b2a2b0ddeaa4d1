"""Noticing from the graph of a rate that a switch may lie between two of its calls.

It looks at many calls at once, and errs on the side of doubt. Only the steps that it marks are
examined with `Probe`s, which call the user's function.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.analysis import dependents, pruned
from dualad._compiler.ir.control import CALL
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.passes import prepare
from dualad._core.values import Primitive
from dualad._numpy.composing import SEARCH, SEARCH_KNOTS
from dualad._rules.chain import Elementwise
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import Cast
from dualad.scipy._pieces import COMPARISONS, PIECES, Margins, Pieces, Record, is_smooth
from dualad.scipy._probes import flipped, may_have_zero
from dualad.scipy._rates import Equation, Trace


class MaySwitch(Exception):
    """It ends a solve that did not look for switches at each step."""


def _changed(piece: Record, result: Any) -> list[Any]:
    return [result != piece.floats[0]]


class _Operation(NamedTuple):
    primitive: Primitive
    pieces: Pieces
    params: Any
    #: The operands, then the result
    variables: list[Var]


class _Survey:
    """The operations of a graph that are not smooth, and depend on the state or a traced value."""

    def __init__(self, equation: Equation, counts_time: bool) -> None:
        graph, marked = equation.graph, [counts_time, *equation.are_traced[1:]]
        moving = dependents(graph, marked, lambda _, var: var.dtype.kind == "f")
        self.varying = dependents(graph, [k < 2 for k in range(len(graph.inputs))])
        self.operations, self.has_unknown = list[_Operation](), False
        for node in graph.nodes:
            if not moving.isdisjoint(node.args) and not self.varying.isdisjoint(node.args):
                self._add(graph, node)
        #: The time and the state
        self._graph, self.variables = graph, graph.inputs[:2]
        read = (var for x in self.operations for var in x.variables)
        self.wanted = list(dict.fromkeys([*self.variables, *read]))
        self.evaluator = self._from(self.variables, self.wanted)
        self._cuts: dict[Var, tuple[list[Var], Evaluator]] = {}

    def _from(self, inputs: list[Var], outputs: list[Var]) -> Evaluator:
        """It takes rows of these variables, and then the parameters."""
        given, parameters = set(inputs), self._graph.inputs[2:]
        nodes = [node for node in self._graph.nodes if given.isdisjoint(node.results)]
        graph = prepare(pruned(Graph([*inputs, *parameters], nodes, outputs)))
        return Evaluator(graph, [True] * len(inputs) + [False] * len(parameters))

    def cut_at(self, operand: Var) -> tuple[list[Var], Evaluator]:
        """The rate, if `operand` and the outcomes of all comparisons are among its inputs."""
        if operand not in self._cuts:
            tests = (x.variables[-1] for x in self.operations if x.primitive in COMPARISONS)
            inputs = list(dict.fromkeys([*self.variables, operand, *tests]))
            self._cuts[operand] = inputs, self._from(inputs, self._graph.outputs)
        return self._cuts[operand]

    def _add(self, graph: Graph, node: Node) -> None:
        primitive, params, operands = node.primitive, node.params, node.args
        if primitive is CALL:
            if any(params.are_complex) or len(node.results) > 1:
                self.has_unknown |= not is_smooth(params.primitive, [np.complex128(0)])
                return
            operands = operands[: len(params.are_complex)]
            primitive, params = params.primitive, params.params
        is_real = node.result.dtype.kind == "f"
        if is_smooth(primitive, []) or primitive in (GATHER, UPDATE, m.stop_gradient):
            return
        if is_real and isinstance(primitive, Cast):
            return
        pieces = PIECES.get(primitive)
        if pieces is None and is_real:
            self.has_unknown = True
            return
        if pieces is None or primitive in (SEARCH, SEARCH_KNOTS):
            pieces = Pieces(kinks=_changed) if primitive is SEARCH_KNOTS else Pieces(_changed)
            operands = node.results
        is_power = primitive in (m.pown, m.power, m.any_power)
        is_scaling = primitive is m.divide and operands[1] not in self.varying
        if is_scaling or (is_power and _is_natural(graph, operands[1])):
            pieces = pieces._replace(singular=None)
        self.operations.append(_Operation(primitive, pieces, params, [*operands, node.result]))


def _is_natural(graph: Graph, var: Var) -> bool:
    """Whether `var` is a constant that is whole and not negative."""
    node = graph.nodes[graph.positions[var]] if var in graph.positions else None
    if node is None or node.primitive is not CONSTANT:
        return False
    return bool(np.all((node.params >= 0) & (node.params == np.rint(node.params))))


class Lookout:
    """For a solve that is differentiated to `order`. Kinks count from the second on.

    If it `counts_time`, it also marks the switches that seem to depend on the time alone.
    """

    def __init__(self, trace: Trace, order: int, counts_time: bool) -> None:
        make = functools.partial(_Survey, trace.equation, counts_time)
        self._survey = survey = trace.equation.derived(("lookout", counts_time), make)
        self._parameters, self._order = trace.parameters, order
        #: Whether an operation may jump anywhere, so that each step must be examined
        self.has_unknown = survey.has_unknown

        def margins(*kinds: str) -> list[tuple[_Operation, Margins]]:
            found = ((x, getattr(x.pieces, kind)) for x in survey.operations for kind in kinds)
            return [pair for pair in found if pair[1] is not None]

        self._sharp = margins("jumps", "kinks") if order > 1 else margins("jumps")
        self._singular, self._close = margins("singular"), margins("kinks", "zeros")
        #: Whether there is nothing to look for
        self.is_idle = not self._sharp and not self._singular

    def _values(self, times: Any, states: Any) -> dict[Var, Any]:
        evaluator = self._survey.evaluator
        found = evaluator([times, states, *self._parameters])
        return dict(zip(self._survey.wanted, evaluator.with_rows(found, len(times)), strict=False))

    @np.errstate(all="ignore")
    def marks(self, times: Any, states: Any, is_start: bool) -> tuple[bool, bool]:
        """Whether the rate may jump between two neighbours, and whether be singular there.

        A singularity at the very start of a solve is not crossed.
        """
        if self.is_idle or len(times) < 2:
            return False, False
        values = self._values(times, states)
        jumps = bool(self._sharp) and self._may_jump(values)
        return jumps, bool(self._singular) and self._may_pass_singularity(values, is_start)

    @np.errstate(all="ignore")
    def beyond(self, times: Any, states: Any) -> Any:
        """Which of the calls lie on another piece than the first."""
        values, first = self._values(times, states), np.zeros(len(times), int)
        return _counted(_flips(self._sharp, values, first, slice(None)), len(times)) > 0

    def _may_jump(self, values: dict[Var, Any]) -> bool:
        flips = _flips(self._sharp, values, slice(-1), slice(1, None))
        counts = _counted(flips, len(flips[0]))
        if not counts.any():
            return False
        if self._order > 1 or counts.max() > 1:
            return True
        pairs = zip(self._sharp, flips, strict=True)
        return not all(self._is_kink(x, own, values) for (x, _), own in pairs if own.any())

    def _is_kink(self, operation: _Operation, flips: Any, values: dict[Var, Any]) -> bool:
        """Whether both outcomes of a comparison give one rate if its operands are equal.

        That is so for `max(y, 0)`. It is tried at the calls on both sides of each flip.
        """
        if operation.primitive not in COMPARISONS:
            return False
        a, b, test = operation.variables
        own = 0 if a in self._survey.varying and a.shape == test.shape else 1
        if (a, b)[own] not in self._survey.varying or (a, b)[own].shape != test.shape:
            return False
        places = np.flatnonzero(flips.any(1))
        rows, sides = (np.add.outer(x, places).ravel() for x in ([0, 1, 0, 1], [0, 0, 1, 1]))
        floats = _floats(operation, values, rows)
        mask = np.tile(flips[places], (4, 1)).reshape(floats[-1].shape)
        equal = np.where(mask, floats[1 - own], floats[own])
        inputs, evaluator = self._survey.cut_at((a, b)[own])
        given = {var: values[var][sides if var.dtype.kind == "b" else rows] for var in inputs}
        found = evaluator([*(given | {(a, b)[own]: equal}).values(), *self._parameters])
        rates: Any = evaluator.with_rows(found, len(rows))[0]
        first, second = rates[: len(rows) // 2], rates[len(rows) // 2 :]
        return bool(np.all(abs(first - second) <= 1e-14 * np.minimum(abs(first), abs(second))))

    def _may_pass_singularity(self, values: dict[Var, Any], is_start: bool) -> bool:
        times, states = (values[var] for var in self._survey.variables)
        flips = _flips(self._close, values, slice(-1), slice(1, None), is_start)
        places = np.flatnonzero((_counted(flips, len(times) - 1) > 0) & (np.diff(times) != 0))
        if not places.size:
            return False
        between = self._values(*((x[places] + x[places + 1]) / 2 for x in (times, states)))
        for operation, function in self._singular:
            here, there = (_floats(operation, values, places + k) for k in (0, 1))
            calls = here, there, _floats(operation, between, slice(None))
            if may_have_zero([_margins(operation, function, x, x) for x in calls]):
                return True
        return False


def _floats(operation: _Operation, values: dict[Var, Any], rows: Any) -> list[Any]:
    """Its operands and result at these rows, with axes that broadcast as they do at one call."""
    found = [values[var][rows] for var in operation.variables]
    if not isinstance(operation.primitive, Elementwise):
        return found
    ndim = found[-1].ndim
    return [x.reshape(len(x), *[1] * (ndim - x.ndim), *x.shape[1:]) for x in found]


def _margins(operation: _Operation, function: Margins, piece: list[Any], floats: list[Any]) -> Any:
    """A row for each call, with its margins on the piece that the calls `piece` lie on."""
    record = Record(operation.primitive, operation.pieces, [], operation.params, piece, 0)
    rows = len(floats[0])
    parts = [x.reshape(rows, x.size // rows) for x in function(record, *floats[:-1])]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)


def _flips(
    margins: Sequence[tuple[_Operation, Margins]],
    values: dict[Var, Any],
    before: Any,
    after: Any,
    is_start: bool = False,
) -> list[Any]:
    """For each of `margins`, a row for each pair of calls that says which change sign."""
    found = []
    for operation, function in margins:
        first, second = (_floats(operation, values, rows) for rows in (before, after))
        here, there = (_margins(operation, function, first, x) for x in (first, second))
        found.append(flipped(here, there))
        if is_start:
            found[-1] &= np.logical_or.accumulate(here != 0)
    return found


def _counted(flips: list[Any], rows: int) -> Any:
    return sum((np.add.reduce(x, 1) for x in flips), np.zeros(rows, int))
