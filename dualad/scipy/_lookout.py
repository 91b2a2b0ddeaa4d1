"""Noticing from the graph of a rate that a switch may lie between two of its calls.

It looks at many calls at once, and errs on the side of doubt. Only the steps that it marks are
examined with `Probe`s, which call the user's function.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.analysis import dependents
from dualad._compiler.ir.control import CALL
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._core.values import Primitive
from dualad._numpy.composing import SEARCH, SEARCH_KNOTS
from dualad._rules.chain import Elementwise
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import Cast
from dualad.scipy._pieces import PIECES, Margins, Pieces, Record, is_smooth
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
        self._varying = dependents(graph, [k < 2 for k in range(len(graph.inputs))])
        self.operations, self.has_unknown = list[_Operation](), False
        for node in graph.nodes:
            if not moving.isdisjoint(node.args) and not self._varying.isdisjoint(node.args):
                self._add(graph, node)
        self.wanted = list(dict.fromkeys(var for x in self.operations for var in x.variables))
        self.evaluator = equation.at_rows(self.wanted)

    def _add(self, graph: Graph, node: Node) -> None:
        primitive, params, operands = node.primitive, node.params, node.args
        if primitive is CALL:
            if any(params.are_complex) or len(node.results) > 1:
                self.has_unknown = True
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
        elif primitive in (m.pown, m.power, m.any_power) and _is_natural(graph, operands[1]):
            pieces = pieces._replace(singular=None)
        elif primitive is m.divide and operands[1] not in self._varying:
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
        self._parameters = trace.parameters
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
        """Whether two neighbours lie on different pieces, and whether around a singularity.

        A singularity at the very start of a solve is not crossed.
        """
        if self.is_idle or len(times) < 2:
            return False, False
        values = self._values(times, states)
        if _flips(self._sharp, values, False).any():
            return True, False
        if not self._singular:
            return False, False
        places = np.flatnonzero(_flips(self._close, values, is_start) & (np.diff(times) != 0))
        if not places.size:
            return False, False
        between = self._values(*((x[places] + x[places + 1]) / 2 for x in (times, states)))
        for operation, function in self._singular:
            here, there = (_floats(operation, values, places + k) for k in (0, 1))
            calls = here, there, _floats(operation, between, slice(None))
            if may_have_zero([_margins(operation, function, x, x) for x in calls]):
                return False, True
        return False, False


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
    margins: Sequence[tuple[_Operation, Margins]], values: dict[Var, Any], is_start: bool
) -> Any:
    """For each call but the last, whether one of the margins changes sign up to the next."""
    found: Any = np.False_
    for operation, function in margins:
        first, second = (_floats(operation, values, rows) for rows in (slice(-1), slice(1, None)))
        here, there = (_margins(operation, function, first, x) for x in (first, second))
        changes = flipped(here, there)
        if is_start:
            changes &= np.logical_or.accumulate(here != 0)
        found = found | changes.any(1)
    return found
