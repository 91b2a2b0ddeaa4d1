"""A solver's function as a graph, the loops of a solver, and the primitive that holds both."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import forward_like
from dualad._compiler.capture.derivatives import bind_loop, peeled, replay, tangents_of
from dualad._compiler.capture.regions import current_paths, trace_region
from dualad._compiler.ir.analysis import pruned
from dualad._compiler.ir.control import ASSERT, CALL, SCAN, WHILE, Call, Loop
from dualad._compiler.ir.graph import Graph, Var
from dualad._compiler.ir.tracer import Tracer, tracer
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.passes.rewriting import current, emit
from dualad._core.levels import new_level
from dualad._core.pytrees import LEAF, TreeDef, flatten_all
from dualad._core.values import Number, Operand, Primitive, Value
from dualad._rules.structure import broadcast

State = TypeVar("State")
EPS = float(np.finfo(float).eps)


class Function(NamedTuple):
    """The inputs are the solver's variables, then the *parameters* that it reads from outside."""

    graph: Graph
    #: Its one output is not zero where the function fails an assertion.
    status: Graph | None = None

    @classmethod
    def without_assertions(cls, graph: Graph) -> Function:
        if ASSERT not in graph.primitives:
            return cls(graph)
        graph = discharge(graph)
        parts = graph.outputs[:-1], graph.outputs[-1:]
        return cls(*(pruned(dataclasses.replace(graph, outputs=part)) for part in parts))

    def __call__(self, *inputs: Any) -> list[Any]:
        return list(map(wrap, replay(self.graph, list(map(as_value, inputs)))))

    def fails(self, *inputs: Any) -> Any:
        return np.False_ if self.status is None else Function(self.status)(*inputs)[0] != 0

    def pushed(
        self, inputs: Sequence[Any], seeds: dict[int, Any], kind: Any = None
    ) -> tuple[list[Any], list[Any]]:
        """The outputs and their tangents. A seed has one axis of directions, or of Taylor terms."""
        lead = next(iter(seeds.values())).shape[:1]
        with new_level(lead) as level:
            given = list(map(as_value, inputs))
            for k, seed in seeds.items():
                given[k] = forward_like(kind, level, given[k], as_value(seed))
            values, own = peeled(level, replay(self.graph, given))
            found = tangents_of(own)
        tangents = (found.get(k, np.zeros(lead + x.shape)) for k, x in enumerate(values))
        return list(map(wrap, values)), list(map(wrap, tangents))

    def linearised(self, inputs: Sequence[Any], k: int) -> tuple[Any, Any]:
        """The first output, and its Jacobian in input `k`. Both are vectors."""
        values, tangents = self.pushed(inputs, {k: np.eye(inputs[k].size)})
        return values[0], tangents[0].T


def as_value(x: Any) -> Value:
    number = as_array(x)
    return number if isinstance(number, Value) else tracer(current(), number)


def type_of(x: Any) -> Var:
    return Var(x.shape, x.dtype)


def closed(function: Callable[..., Sequence[Any]], inputs: Sequence[Var]) -> Graph:
    """The graph of a function of our own, which reads only its inputs."""

    def run(given: list[Number]) -> tuple[list[Number], TreeDef]:
        return list(map(as_array, function(*map(wrap, given)))), LEAF

    region = trace_region(run, inputs)
    assert not region.captured
    return region.graph


def _loop(
    primitive: Primitive,
    step: Callable[..., tuple[State, Sequence[Any]]],
    state: State,
    stacked: Sequence[Any],
    length: int,
) -> tuple[State, list[Any]]:
    leaves, tree = flatten_all(state)
    first = list(map(as_value, leaves))

    def body(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
        given = list(map(wrap, inputs))
        new, outputs = step(tree.unflatten(given[: len(first)]), *given[len(first) :])
        pairs = zip(flatten_all(new)[0], first, strict=True)
        carries = (broadcast(tracer(current(), as_array(x), y.dtype), y.shape) for x, y in pairs)
        return [*carries, *map(as_array, outputs)], LEAF

    slices = (Var(x.shape[1:], x.dtype) for x in stacked)
    region = trace_region(body, [*map(type_of, first), *slices])
    loop = Loop((region.graph,), length, len(first), len(stacked))
    found = bind_loop(primitive, [*first, *map(as_value, stacked), *region.captured], loop)
    results = list(map(wrap, found))
    return tree.unflatten(results[: len(first)]), results[len(first) :]


def repeat(step: Callable[[State], State], state: State, limit: int) -> State:
    """`while_loop` on the first leaf of `state`, which is still true if `limit` ended the loop."""
    return _loop(WHILE, lambda state: (step(state), ()), state, (), limit)[0]


def scan(
    step: Callable[..., tuple[State, Sequence[Any]]], state: State, *stacked: Any
) -> tuple[State, list[Any]]:
    """`state, outputs = step(state, *slices)` along the first axis. The outputs are stacked."""
    return _loop(SCAN, step, state, stacked, len(stacked[0]))


def chosen(condition: Any, a: State, b: State) -> State:
    """`np.where` for each leaf."""
    (first, tree), (second, _) = flatten_all(a), flatten_all(b)
    return tree.unflatten(np.where(condition, x, y) for x, y in zip(first, second, strict=True))


def voided(x: Any, has_failed: Any) -> Any:
    return x + np.where(has_failed, np.nan, 0.0)


class Solver(Primitive):
    """One solve. Its operands are a flag, some of its own, and the parameters of `function`.

    It is skipped in the rows whose flag is false. Its result is NaN where it has failed.
    """

    def __init__(self, name: str, function: Function) -> None:
        super().__init__(name, NotImplemented)
        self.function = function

    def solved(self, *operands: Any) -> Any:
        """The result for operands that have no derivatives."""
        raise NotImplementedError

    def differentiated(self, top: Mode, operands: list[Number]) -> Any:
        """The result for operands of which none has a higher level than `top`."""
        raise NotImplementedError

    def witness(self, operands: Sequence[Any], result: Any) -> list[Any]:
        """Inputs of `function` that stand for all its calls, to a solver around this one."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def bind(self, args: Sequence[Operand], params: Any = None) -> Number:
        if current_paths() is None:
            return self.bind_batched([], [], params)
        builder, operands = current(), list[Number](map(as_value, args))
        modes = [x for x in operands if isinstance(x, Mode) and x._level.rank > builder.level.rank]
        if modes:
            top = max(modes, key=lambda x: x._level.rank)
            top._level.require_alive()
            return as_array(self.differentiated(top, operands))
        body = closed(lambda *given: [self.solved(*given)], list(map(type_of, operands)))
        call = Call((body,), self, None, (False,) * len(operands))
        return emit(CALL, operands, call, body.outputs)[0]

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Any) -> Number:
        raise NotImplementedError(f"{self.name} is differentiated only while it is traced")

    def checked(self, *operands: Any, is_valid: Any = True) -> Any:
        """The result. A row that fails, or whose options are not valid, is left to the function."""
        control = current().control
        result = wrap(self.bind([np.logical_and(control.condition(), is_valid), *operands]))
        is_sound = as_array(np.logical_and(np.all(np.isfinite(result)), is_valid))
        assert isinstance(is_sound, Tracer)
        control.require(is_sound)
        return result
