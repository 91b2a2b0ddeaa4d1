"""The right-hand side of a differential equation, traced once for each solve, and run compiled.

The traced values that it reads, and its own data, are the *parameters* of its graph. So all the
solves of a fit have one `Equation`, which keeps what is derived from that graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dualad._adapt.adapt import adapt
from dualad._array.array import wrap
from dualad._array.boundary import call_traced
from dualad._array.cell import older_cells_frozen
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.modes.adjoint import Adjoint, make_input
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.dual import Dual, make_dual
from dualad._autodiff.modes.series import Series, forward_like, make_series
from dualad._autodiff.modes.tape import cotangent_of, sweep
from dualad._autodiff.transforms.sensitivity import Widths
from dualad._compiler.capture.derivatives import replay
from dualad._compiler.capture.paths import Paths
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.analysis import read_by
from dualad._compiler.ir.builder import building, recording
from dualad._compiler.ir.control import CALL
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.ir.tracer import Tracer, variable
from dualad._compiler.passes import prepare
from dualad._compiler.passes.rewriting import traced
from dualad._compiler.pipeline.callbacks import Call, Callback
from dualad._compiler.purity.examination import without_side_effects
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import FLOAT64, Number, Primitive, Traced, Value, primal
from dualad._core.watching import WATCHING_ALL, unwatched
from dualad._rules.elementwise import m
from dualad._rules.structure import concatenate, flat, full, reshape, slice_axis
from dualad.errors import needs_numbers
from dualad.scipy._traced.calls import left_to_scipy
from dualad.scipy._traced.regions import Function, voided

Item = TypeVar("Item")

#: Every path is computed at every call, so a function with more than this is better called itself.
_MOST_DECISIONS, _MOST_NODES = 12, 20_000
#: These constants stay in the graph, since they simplify it.
_STRUCTURAL = frozenset({-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4})


class Rate(NamedTuple):
    """The user's `function(*arguments(t, y))`, whose result has any shape."""

    function: Callable[..., Any]
    arguments: Callable[[Any, Any], Sequence[Any]]
    #: What `arguments` adds to the time and the state
    extra: Any = ()


class _Untraceable(BaseException):
    """Unwinds the user's function, past its own `except Exception`."""


class _FewPaths(Paths):
    """It gives up early, since the function itself is always there to be called."""

    def note(self, primitive: Primitive) -> None:
        if self.size > _MOST_NODES:
            raise _Untraceable

    def decide(self, test: Traced) -> bool:
        if self.decisions >= _MOST_DECISIONS:
            raise _Untraceable
        return super().decide(test)


class Trace(NamedTuple):
    equation: Equation
    #: The plain numbers among the parameters, which come first, and the traced ones
    data: list[Any]
    captured: list[Any]

    @property
    def parameters(self) -> list[Any]:
        """All of them as plain numbers."""
        return [*self.data, *(np.asarray(primal(x))[()] for x in self.captured)]

    def evaluated(self, t: Any, y: Any) -> Any:
        """The rate, for a state of any mode."""
        given = [as_inexact(t), as_inexact(y), *self.data, *self.captured]
        return wrap(self.equation.with_rules(given)[0])


def traced_rate(rate: Rate, size: int) -> Trace | None:
    """None if the function cannot be traced, or if one trace cannot stand for all its calls."""
    if WATCHING_ALL or recording.get() is not None:
        return None

    def run() -> tuple[Graph, list[Value]] | None:
        # The time is a float to the function, which may pass it to `math`, or index with it.
        for is_adapted in (False, True):
            try:
                return _graph(rate, size, is_adapted)
            except _Untraceable:
                break
            except Exception:  # The function itself meets an error of its own again.
                continue
        return None

    found, _ = unwatched(without_side_effects, (rate.function, rate.extra), run, True)
    if found is None:
        return None
    graph, captured = found
    data = [node for node in graph.nodes if _is_data(node)]
    inputs = [*graph.inputs[:2], *(node.result for node in data), *graph.inputs[2:]]
    graph = Graph(inputs, [node for node in graph.nodes if not _is_data(node)], graph.outputs)
    primitives = (x.params.primitive if x.primitive is CALL else x.primitive for x in graph.walk())
    place = _place_for((graph.content, len(captured), *primitives))
    place.extend([] if place else [Equation(graph, len(captured))])
    return Trace(place[0], [node.params for node in data], captured)


def _graph(rate: Rate, size: int, is_adapted: bool) -> tuple[Graph, list[Value]]:
    function, state = (
        adapt(rate.function) if is_adapted else rate.function,
        CaptureState(is_adapted),
    )
    with building(False) as builder, left_to_scipy():
        t, y = (Tracer(builder, builder.input(Var(shape, FLOAT64))) for shape in ((), (size,)))

        def run() -> tuple[list[Number], TreeDef]:
            with older_cells_frozen():
                return [flat(as_inexact(call_traced(function, *rate.arguments(t, wrap(y)))))], LEAF

        (result,), _ = _FewPaths(builder, state).explore(run)
        if state.refusals or state.wants_adapt:
            raise needs_numbers("The right-hand side")
        if result.shape != (size,) or result.dtype.kind != "f":
            raise _Untraceable
        graph = builder.finish([variable(builder, result, FLOAT64)])
    read = read_by(graph)
    captured = {var: x for var, x in builder.captured.items() if var in read}
    if not all(_is_on_floats(x, builder.level) for x in captured.values()) or any(
        (node.regions and node.primitive is not CALL) or isinstance(node.params, Value)
        for node in graph.nodes
    ):
        raise _Untraceable
    return Graph([*builder.inputs, *captured], graph.nodes, graph.outputs), [*captured.values()]


def _is_on_floats(x: Any, above: Level) -> bool:
    while type(x) in (Dual, Adjoint, Series) and x._level.alive and x._level.rank < above.rank:
        x = x._value
    return not isinstance(x, Value) and np.result_type(x) == FLOAT64


def _is_data(node: Node) -> bool:
    if node.primitive is not CONSTANT or node.result.dtype != FLOAT64:
        return False
    return bool(node.result.shape) or float(node.params) not in _STRUCTURAL


@functools.lru_cache(64)
def _place_for(_: Hashable) -> list[Equation]:
    return []


class Equation:
    """The inputs of `graph` are the time, the state, the data, and `count` traced parameters."""

    def __init__(self, graph: Graph, count: int) -> None:
        with np.errstate(all="ignore"):
            self._function = Function.without_assertions(graph)
        self.graph, self.count = self._function.graph, count
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, make: Callable[[], Item]) -> Item:
        if key not in self._derived:
            with np.errstate(all="ignore"):
                self._derived[key] = unwatched(make)
        return self._derived[key]

    @property
    def are_traced(self) -> list[bool]:
        """For each input, whether it has derivatives."""
        return [
            k == 1 or k >= len(self.graph.inputs) - self.count
            for k in range(len(self.graph.inputs))
        ]

    @functools.cached_property
    def with_rules(self) -> Evaluator:
        return Evaluator(prepare(self.graph, keep_rules=True), [False] * len(self.graph.inputs))

    def _lengthened_types(self, widths: Widths) -> list[Var]:
        axes = tuple(1 + width for width, _ in widths)
        pairs = zip(self.graph.inputs, self.are_traced, strict=True)
        return [var.fresh(axes if is_traced else ()) for var, is_traced in pairs]

    def _in_layers(
        self, function: Callable[[list[Number]], Number], inputs: list[Number], widths: Widths
    ) -> Number:
        """`function` for lengthened inputs, which have a leading axis for each layer."""
        if not widths:
            return function(inputs)
        width, is_series = widths[0]
        with new_level((width,)) as level:
            kind = make_series(level, [np.float64(0)]) if is_series else None

            def split(x: Number) -> Number:
                value = reshape(slice_axis(x, 0, slice(1)), x.shape[1:])
                return forward_like(kind, level, value, slice_axis(x, 0, slice(1, None)))

            pairs = zip(inputs, self.are_traced, strict=True)
            given = [split(x) if is_traced else x for x, is_traced in pairs]
            value, tangent = _parts(self._in_layers(function, given, widths[1:]), level)
        return concatenate([reshape(value, (1, *value.shape)), tangent], -tangent.ndim)

    def rate(self, widths: Widths) -> Callback:
        """The lengthened rate, from the time and the lengthened state. NaN if it may raise."""

        def checked(given: list[Number]) -> Number:
            (rate,), status = replay(self.graph, given), self._function.status
            if status is None:
                return rate
            return as_array(voided(wrap(rate), replay(status, list(map(primal, given)))[0] != 0))

        def make() -> Callback:
            types = self._lengthened_types(widths)
            return Callback(
                traced(lambda x: [self._in_layers(checked, x, widths)], types, False), 2
            )

        return self.derived(("rate", widths), make)

    def slopes(self, widths: Widths, count: int) -> Callback:
        """The lengthened derivatives in `count` directions of the state, which it takes last."""

        def run(inputs: list[Number]) -> list[Number]:
            t, row, seeds, *parameters = inputs

            def pushed(given: list[Number]) -> Number:
                with new_level((count,)) as level:
                    state = make_dual(level, given[1], seeds)
                    return _parts(replay(self.graph, [t, state, *given[2:]])[0], level)[1]

            return [self._in_layers(pushed, [t, row, *parameters], widths)]

        def make() -> Callback:
            types = self._lengthened_types(widths)
            types.insert(2, self.graph.inputs[1].fresh((count,)))
            return Callback(traced(run, types, False), 3)

        return self.derived(("slopes", widths, count), make)

    def _pullback(self, positions: range, negates: bool = False) -> Graph:
        """From the time, the state, a cotangent and the parameters to those of these inputs."""

        def run(inputs: list[Number]) -> list[Number]:
            given = [*inputs[:2], *inputs[3:]]
            with new_level() as level:
                leaves = [make_input(level, given[k]) for k in positions]
                given[positions.start : positions.stop] = leaves
                (rate,) = replay(self.graph, given)
            seed = m.negative(inputs[2]) if negates else inputs[2]
            reached = sweep([(rate._record, seed)], ()) if isinstance(rate, Adjoint) else {}
            parts = ((x, cotangent_of(x._record, reached)) for x in leaves)
            zero = inputs[0]
            return [
                concatenate(
                    [flat(full(0, x.shape, zero) if c is None else c) for x, c in parts], -1
                )
            ]

        t, y, *parameters = self.graph.inputs
        return traced(run, [t, y, y, *parameters], False)

    def adjoint_rate(self) -> Callback:
        """The rate of an adjoint: its negative times the Jacobian in the state."""
        return self.derived("adjoint", lambda: Callback(self._pullback(range(1, 2), True), 3))

    def gradients(self) -> Evaluator:
        """A cotangent times the Jacobian in the traced parameters, for rows of its three inputs."""

        def make() -> Evaluator:
            end = len(self.graph.inputs)
            graph = prepare(self._pullback(range(end - self.count, end)))
            return Evaluator(graph, [k < 3 for k in range(end + 1)])

        return self.derived("gradients", make)


def _parts(x: Any, level: Level) -> tuple[Number, Number]:
    """The value and the tangent of `x` at a forward level."""
    if isinstance(x, Mode) and x._level is level:
        return x._value, x._tangent  # type: ignore[attr-defined]
    return x, full(0, level.directions + x.shape, x)


class Compiled:
    """A trace with its parameters, for a lengthened state. `otherwise` is the function itself.

    `lengthened` has a row for each part of that state, and the traced parameters end to end.
    """

    def __init__(
        self, trace: Trace, widths: Widths, lengthened: Any, otherwise: Call | None
    ) -> None:
        self._equation, self._widths, self._slopes = trace.equation, widths, dict[int, Call]()
        axes, ends = [1 + width for width, _ in widths], np.cumsum([x.size for x in trace.captured])
        pairs = zip(trace.captured, np.split(lengthened, ends[:-1], 1), strict=False)
        self._parameters = [
            *trace.data,
            *(part.reshape((*axes, *x.shape))[()] for x, part in pairs),
        ]
        self.rate = self._equation.rate(widths).bound(self._parameters, otherwise)

    def slopes(self, t: float, row: Any, seeds: Any) -> Any:
        """For each part of the state, the derivatives of its rate in the directions `seeds`."""
        if (count := len(seeds)) not in self._slopes:
            self._slopes[count] = self._equation.slopes(self._widths, count).bound(self._parameters)
        return self._slopes[count](t, row, seeds.ravel()).reshape(-1, *seeds.shape)
