"""Computing a graph at many rows at once, with the arithmetic of the values that it is given.

On plain arrays this is the NumPy engine. On intervals, `mpf`s or the values of a mode, it is how a
batch runs in those. The graph must have been through `passes.prepare`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dualad._autodiff.modes.base import Mode
from dualad._compiler.ir.analysis import dependents, through_loop
from dualad._compiler.ir.control import (
    ASSERT,
    CALL,
    COND,
    WHILE,
    Call,
    Loop,
    from_real_parts,
    real_parts,
)
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._core.values import Number, Value, primal, promote
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import WHERE
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import Cast
from dualad._rules.structure import PART, broadcast, concatenate, reshape


def can_be_true(flags: Number) -> bool:
    flags = primal(flags)
    if isinstance(flags, Interval):
        return bool(np.any(flags.hi))
    return bool(np.any(flags._plain() if isinstance(flags, Value) else flags))


class Evaluator:
    """A variable has an extra first axis of rows if it depends on a `batched` input.

    All real numbers are promoted to `domain`, so that none is computed in a poorer arithmetic.
    The caller gives up the `donated` inputs, which may then be updated in place.
    """

    def __init__(
        self,
        graph: Graph,
        batched: Sequence[bool],
        domain: Value | None = None,
        donated: Sequence[Var] = (),
    ) -> None:
        self._graph, self._domain, self._donated = graph, domain, donated
        self.varying = dependents(graph, batched)
        self._inner: dict[tuple[int, int], Evaluator] = {}

    def __call__(
        self, inputs: Sequence[Number], uniform: dict[int, Sequence[Number]] | None = None
    ) -> list[Number]:
        """The outputs. `uniform` keeps what has no rows, for a call with the same shared inputs."""
        varying = self.varying

        def step(node: Node, operands: list[Number]) -> Sequence[Number]:
            batched = [x in varying for x in node.args]
            if uniform is None or True in batched:
                return self._step(node, operands, batched)
            if id(node) not in uniform:
                uniform[id(node)] = self._step(node, operands, batched)
            return uniform[id(node)]

        return interpret(self._graph, list(map(self._promoted, inputs, self._graph.inputs)), step)

    def with_rows(self, outputs: Sequence[Number], rows: int) -> list[Number]:
        """The outputs, with those that are uniform repeated for each row."""
        pairs = zip(outputs, self._graph.outputs, strict=True)
        return [broadcast(x, (rows, *var.shape)) for x, var in pairs]

    @cached_property
    def row_sizes(self) -> tuple[int, int]:
        """The elements that one row has in its largest variable, and in all that live at once."""
        graph = self._graph
        live = sum(var.size for var in graph.inputs if var in self.varying)
        largest, peak = max([1, *(var.size for var in graph.inputs if var in self.varying)]), live
        for node, expiring in zip(graph.nodes, graph.expiring, strict=True):
            own = [var.size for var in node.results if var in self.varying]
            inner = [x.size for region in node.regions for n in region.walk() for x in n.results]
            live += sum(own)
            largest, peak = max(largest, *own, *inner, 1), max(peak, live + sum(inner))
            live -= sum(var.size for var in expiring if var in self.varying)
        return largest, max(peak, 1)

    def _promoted(self, x: Number, var: Var) -> Number:
        return promote(x, self._domain) if var.dtype.kind == "f" else x

    def _step(self, node: Node, operands: list[Number], batched: list[bool]) -> Sequence[Number]:
        primitive, params = node.primitive, node.params
        if primitive is CONSTANT:
            return [self._promoted(params, node.result)]
        if primitive is ASSERT:  # inside a call, whose graph has the same assertion outside it
            return ()
        if isinstance(params, Loop):
            return self._loop(node, operands, batched)
        if primitive is COND:
            return self._cond(node, operands, batched)
        if primitive is CALL:
            return self._call(node, operands, batched)
        if self._domain is not None and isinstance(primitive, Cast):
            operands = [self._promoted(operands[0], node.result)]
        if primitive is UPDATE and self._domain is None and node.result in self._in_place:
            return [UPDATE.bind_batched(operands, batched, params, in_place=True)]
        if True in batched:
            return [primitive.bind_batched(operands, batched, params)]
        return [primitive.bind(operands, params)]

    @cached_property
    def _in_place(self) -> set[Var]:
        """The results of the updates whose operand nobody else holds, or views."""
        graph, found = self._graph, set[Var]()
        owned, viewed = set(self._donated), set[Var]()
        for node, expiring in zip(graph.nodes, graph.expiring, strict=True):
            is_indexing = node.primitive in (GATHER, UPDATE)
            viewed.update(node.args[1:] if is_indexing else node.args)
            if node.primitive is UPDATE and node.result in self.varying:
                array = node.args[0]
                if array in owned and array in expiring and array not in viewed:
                    found.add(node.result)
                owned.add(node.result)
        return found

    def _region(
        self, node: Node, k: int, batched: Sequence[bool], donated: Sequence[Var] = ()
    ) -> Evaluator:
        if (key := (id(node), k)) not in self._inner:
            self._inner[key] = Evaluator(node.regions[k], batched, self._domain, donated)
        return self._inner[key]

    def _fitted(self, node: Node, results: Sequence[Number], rows: int | None) -> list[Number]:
        """The results of a region, with rows wherever this graph expects them."""
        return [
            broadcast(x, (rows, *var.shape)) if rows is not None and var in self.varying else x
            for x, var in zip(results, node.results, strict=False)
        ]

    def _call(self, node: Node, operands: list[Number], batched: list[bool]) -> list[Number]:
        call: Call = node.params
        if not any(isinstance(x, Mode) for x in operands):
            results = self._region(node, 0, batched)(operands)
        elif (rows := _rows(operands, batched)) is None:
            results = real_parts([rebind(call, operands)])
        else:
            pairs = zip(operands, node.args, strict=True)
            args = [broadcast(x, (rows, *var.shape)) for x, var in pairs]
            args = from_real_parts(args, call.are_complex)
            results = real_parts(
                [call.primitive.bind_batched(args, [True] * len(args), call.params)]
            )
        return self._fitted(node, results, _rows(operands, batched))

    def _cond(self, node: Node, operands: list[Number], batched: list[bool]) -> list[Number]:
        (predicate, *rest), rows = operands, _rows(operands, batched)
        sides = [
            self._fitted(node, self._region(node, k, batched[1:])(rest), rows)
            for k, taken in enumerate([predicate, WHERE(predicate, False, True)])
            if can_be_true(taken) or (k and rows == 0)
        ]
        if len(sides) == 1:
            return sides[0]
        return [WHERE.bind_batched([predicate, a, b], [True] * 3, None) for a, b in zip(*sides)]  # noqa: B905

    def _loop(self, node: Node, operands: list[Number], batched: list[bool]) -> list[Number]:
        loop: Loop = node.params
        rows, count = _rows(operands, batched), loop.carries
        donated = _overwritten(loop) if node.primitive is not WHILE else []
        inner = self._region(node, 0, through_loop(loop, batched)[0], donated)
        state, stacked, invariants = loop.split(operands)
        state = self._fitted(node, state, rows)
        pairs = zip(state, loop.body.inputs, strict=False)
        state = [x.copy() if type(x) is np.ndarray and var in donated else x for x, var in pairs]
        slices: list[list[Number]] = []
        for i in range(loop.length)[:: -1 if loop.reverse else 1]:
            if node.primitive is WHILE and not can_be_true(state[0]):
                break
            given = zip(stacked, loop.body.inputs[count:], strict=False)
            outputs = inner([*state, *(_slice(x, var, i) for x, var in given), *invariants])
            state = self._fitted(node, outputs[:count], rows)
            if outputs[count:]:
                slices.append(outputs[count:])
        columns = zip(*slices[:: -1 if loop.reverse else 1], strict=True)
        return [*state, *map(_stacked, columns, loop.body.outputs[count:])]


def rebind(call: Call, operands: Sequence[Number]) -> Number:
    """The primitive that a call stands for, applied afresh, so that a mode meets its rule."""
    return call.primitive.bind(from_real_parts(operands, call.are_complex), call.params)


def _rows(operands: Sequence[Number], batched: list[bool]) -> int | None:
    return operands[batched.index(True)].shape[0] if True in batched else None


def _overwritten(loop: Loop) -> list[Var]:
    """The carries whose next value is an update's result that nothing else holds."""
    body = loop.body
    read = {var for node in body.nodes for var in node.args[node.primitive in (GATHER, UPDATE) :]}
    updated = {node.result for node in body.nodes if node.primitive is UPDATE} - read
    pairs = zip(body.inputs[: loop.carries], body.outputs, strict=False)
    return [old for old, new in pairs if new in updated and body.outputs.count(new) == 1]


def _slice(stacked: Number, var: Var, i: int) -> Number:
    old = stacked.shape[stacked.ndim - len(var.shape) - 1 :]
    return PART(stacked, old, var.shape, (range(i, i + 1), *map(range, var.shape)))


def _stacked(parts: Sequence[Number], var: Var) -> Number:
    lead = parts[0].shape[: parts[0].ndim - len(var.shape)]
    return concatenate([reshape(x, (*lead, 1, *var.shape)) for x in parts], -len(var.shape) - 1)
