"""`LOOP`: a node that runs a graph of its own, its `Body`, round after round.

The operands are the leaves of the state, then all else that the body reads. The result is the
final state, flat and joined. A loop is differentiated by another loop, whose state carries the
tangents too. Reverse mode does that as well, for every element of the operands that it needs: it
costs time in their number, but no memory in the number of rounds, which a kernel could not spare.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._autodiff.modes.adjoint import Adjoint
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import forward_like
from dualad._autodiff.transforms.sensitivity import with_sensitivities
from dualad._compiler.capture.paths import Paths
from dualad._compiler.capture.tracer import GraphBuilder, Tracer, recording
from dualad._compiler.ir.graph import BATCHED, CONSTANT, UNIFORM, Graph, Subgraph, is_foreign
from dualad._compiler.ir.interpreter import Engine
from dualad._core.levels import new_level
from dualad._core.pytrees import LEAF
from dualad._core.values import Number, Primitive, Shape, Value, dtype_of, lift, primal
from dualad._domains.interval.interval import Interval
from dualad._rules.elementwise import m
from dualad._rules.structure import RESHAPE, SLICE, broadcast, concatenate, full


class Body(Subgraph):
    """The input k of `graph` is the loop's operand k; its outputs are the next state."""

    def __init__(self, graph: Graph, rounds: int, stops: bool) -> None:
        super().__init__(graph, rounds, stops)
        self.state = graph.results
        self._engines: dict[tuple[bool, ...], Engine] = {}

    def engine(self, batched: Sequence[bool]) -> Engine:
        """An engine to which the operands without rows are shared inputs."""
        key = tuple(batched)
        if key not in self._engines:
            nodes = [
                node._replace(primitive=UNIFORM)
                if node.primitive is BATCHED and not key[node.params]
                else node
                for node in self.graph.nodes
            ]
            self._engines[key] = Engine(self.graph._replace(nodes=nodes))
        return self._engines[key]

    def unpacked(self, joined: Number) -> list[Number]:
        """The leaves of the state, from the result of `LOOP`."""
        size, leaves, start = joined.shape[-1], [], 0
        for node in self.state:
            count = math.prod(node.shape)
            leaf = SLICE(joined, (size,), (count,), (range(start, start + count),))
            if self.graph.intervals and node.dtype.kind in "iu":
                leaf = m.rint(leaf)  # a kernel rounds even their sums outward
            leaves.append(_typed(RESHAPE(leaf, (count,), node.shape), node.dtype))
            start += count
        return leaves


def _typed(x: Number, dtype: np.dtype[Any]) -> Number:
    """A real number that stands for a truth value or a whole number, as that."""
    if dtype.kind == "f" or dtype_of(x).kind == dtype.kind:
        return x
    return m.not_equal(primal(x), 0) if dtype.kind == "b" else m.whole(x)


def _packed(leaves: Sequence[Number], shapes: Sequence[Shape], like: Number) -> Number:
    real = (x if dtype_of(x).kind == "f" else m.where(True, x, lift(0, like)) for x in leaves)
    pairs = zip(real, shapes, strict=True)
    return concatenate([RESHAPE(x, shape, (math.prod(shape),)) for x, shape in pairs], -1)


def _any_going(flags: Number) -> bool:
    return bool(np.any(flags.hi if isinstance(flags, Interval) else flags))


class Loop(Primitive):
    keeps_kinds = True

    def result_shape(self, shapes: Sequence[Shape], params: Body) -> Shape:
        return (sum(math.prod(node.shape) for node in params.state),)

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.dtype(float)

    def bind(self, args: Sequence[Number], params: Any = None) -> Number:
        if not any(isinstance(primal(x), Tracer) for x in args):
            row = self.bind_batched(args, [False] * len(args), params)
            return RESHAPE(row, row.shape, row.shape[1:])
        top = max((x for x in args if isinstance(x, Value)), key=lambda x: x._level.rank)
        top._level.require_alive()
        if isinstance(top, Mode):
            return _differentiated(args, params, top)
        assert isinstance(top, Tracer)
        return top._recorder.apply(self, args, params)

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Body) -> Number:
        count = len(params.state)
        rows = next((x.shape[0] for x, own in zip(args, batched, strict=True) if own), 1)
        pairs = zip(args, params.state, strict=False)
        state = [
            broadcast(np.asarray(x)[()] if type(x) is float else x, (rows, *node.shape))
            for x, node in pairs
        ]
        engine, constants = params.engine([True] * count + [*batched[count:]]), dict[int, Number]()
        for _ in range(params.rounds):
            if params.stops and not _any_going(state[0]):
                break
            inputs = [*state, *args[count:]]
            state = engine.evaluate(inputs, inputs, constants)
        like = Interval.entire() if params.graph.intervals else params.graph.real.type(0)
        return _packed(state, [node.shape for node in params.state], like)


LOOP = Loop("loop", NotImplemented)


def run_loop(
    step: Callable[[list[Number], Paths], list[Number]],
    state: Sequence[Number],
    rounds: int,
    stops: bool,
) -> list[Number]:
    """Trace `step` once, and give the state after the loop. It may read any traced value."""
    outer = recording.get()
    assert outer is not None
    with new_level() as level:
        recorder = GraphBuilder(level, outer.real, outer.intervals, outer)
        leaves = [recorder.carried(i, x) for i, x in enumerate(state)]
        paths = Paths(recorder, None)
        with recorder.active():
            results, _, _ = paths.explore(lambda: (step(list(leaves), paths), LEAF))
        pairs = zip(results, leaves, strict=True)
        graph = recorder.finish([_typed(y, x.dtype) if y is not x else x for y, x in pairs])
    operands = [x if isinstance(x, Value) else outer.symbol(x) for x in state]
    nodes = []
    for node in graph.nodes:
        if node.primitive is CONSTANT and is_foreign(node.params):  # read from outside the body
            operands.append(node.params)
            node = node._replace(primitive=BATCHED, params=len(operands) - 1)
        nodes.append(node)
    body = Body(graph._replace(nodes=nodes), rounds, stops)
    return body.unpacked(LOOP.bind(operands, body))


def _seeds(
    args: Sequence[Number], active: Sequence[int], top: Mode
) -> tuple[Shape, dict[int, Number]]:
    """The leading axes of the tangents, and the tangent of each `active` operand."""
    if not isinstance(top, Adjoint):
        return top._level.directions, {i: args[i]._tangent for i in active}
    count, start, seeds = sum(args[i].size for i in active), 0, {}
    for i in active:
        seeds[i] = lift(np.eye(count, args[i].size, -start).reshape(count, *args[i].shape), top)
        start += args[i].size
    return (count,), seeds


def _differentiated(args: Sequence[Number], body: Body, top: Mode) -> Number:
    """The loop at the level of `top`, by one whose state has the `carried` leaves' tangents too."""
    level, count = top._level, len(body.state)
    active = [i for i, x in enumerate(args) if isinstance(x, Mode) and x._level is level]
    values = [x._value if i in active else x for i, x in enumerate(args)]
    values = [lift(x, top) if type(x) is float else x for x in values]
    lead, tangents = _seeds(args, active, top)
    carried = _reached(body, active)

    def step(state: list[Number], _: Paths) -> list[Number]:
        inputs = [*state[:count], *values[count:]]
        changes = tangents | dict(zip(carried, state[count:], strict=True))
        own = recording.get()
        assert own is not None
        with new_level(lead) as inner:
            inputs = [own.symbol(x) for x in inputs]
            inputs = [
                forward_like(top, inner, x, own.symbol(changes[i])) if i in changes else x
                for i, x in enumerate(inputs)
            ]
            results = _replay(body.graph, inputs)
        ours = [isinstance(y, Mode) and y._level is inner for y in results]
        return [
            *(y._value if traced else y for y, traced in zip(results, ours, strict=True)),
            *(results[i]._tangent if ours[i] else zeros(i) for i in carried),
        ]

    def zeros(i: int) -> Number:
        return full(0, lead + body.state[i].shape, top)

    start = [*values[:count], *(tangents[i] if i in tangents else zeros(i) for i in carried)]
    final = run_loop(step, start, body.rounds, body.stops)
    shapes = [node.shape for node in body.state]
    changes = dict(zip(carried, final[count:], strict=True))
    value = _packed(final[:count], shapes, top)
    tangent = _packed([changes[i] if i in changes else zeros(i) for i in range(count)], shapes, top)
    if isinstance(top, Adjoint):
        return with_sensitivities(level, value, tangent, [args[i]._record for i in active])
    return forward_like(top, level, value, tangent)


def _reached(body: Body, active: Sequence[int]) -> list[int]:
    """The leaves of the state that come to depend on the operands `active`."""
    graph, found = body.graph, set(active)
    while True:
        depends: list[bool] = []
        for primitive, args, params, _, dtype in graph.nodes:
            through = (
                primitive.differentiable and dtype.kind == "f" and any(depends[i] for i in args)
            )
            depends.append(params in found if primitive is BATCHED else through)
        more = found | {i for i, output in enumerate(graph.outputs) if depends[output]}
        if more == found:
            return sorted(i for i in found if i < len(graph.outputs))
        found = more


def _replay(graph: Graph, inputs: Sequence[Number]) -> list[Number]:
    """The outputs of a loop's body, for inputs of any kind."""
    values: list[Number] = []
    for primitive, args, params, _, _ in graph.nodes:
        if args:
            values.append(primitive.bind([values[i] for i in args], params))
        else:
            values.append(params if primitive is CONSTANT else inputs[params])
    return [values[i] for i in graph.outputs]
