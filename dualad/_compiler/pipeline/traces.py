"""Capturing a function for given arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from dualad._adapt.adapt import adapt
from dualad._adapt.probing import with_handlers_known
from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_number
from dualad._compiler.capture.paths import Branch, Paths
from dualad._compiler.capture.sample import Sample
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.builder import building
from dualad._compiler.ir.control import from_real_parts, real_parts
from dualad._compiler.ir.graph import CONSTANT, Graph, Var
from dualad._compiler.ir.tracer import Tracer, variable
from dualad._compiler.pipeline.arguments import Arguments, Role, is_given_interval
from dualad._compiler.pipeline.executable import Executable, executable_for
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value, is_complex, primal
from dualad._domains.interval.interval import Interval

Function = Callable[..., object]


class Trace:
    """A graph, with what is needed to call it and to trace more paths of the same function."""

    def __init__(
        self,
        graph: Graph,
        batched: list[bool],
        captured: list[Value],
        result: tuple[TreeDef, list[bool]],
        paths: Paths,
    ) -> None:
        self.graph, self.batched = graph, batched
        #: The values of enclosing transforms that the function reads. They are the last inputs.
        self.captured = captured
        self.tree, self._are_complex = result
        self.state = paths.state
        self.root, self.count, self.last_line = paths.root, paths.count, paths.last_line
        self.overflow, self.too_deep = paths.overflow, paths.too_deep

    @cached_property
    def executable(self) -> Executable:
        return executable_for(self.graph, self.batched, self.state)

    def leaves(self, outputs: list[Number]) -> list[Number]:
        """The leaves of the function's result. A complex one is two of the graph's outputs."""
        return from_real_parts(outputs, self._are_complex)

    def is_same(self, other: Trace) -> bool:
        same_form = (self.tree, self._are_complex) == (other.tree, other._are_complex)
        return same_form and self.graph.content == other.graph.content


def trace(
    function: Function, arguments: Arguments, known: Branch | None = None, for_proof: bool = False
) -> Trace:
    """The paths that are `known`, and those that a sample of the rows takes.

    A plain array cannot take a tracer for an index, but under `adapt` the user's arrays can. The
    boxes of a proof stand for floats, whatever made them.
    """
    state = CaptureState()

    def run() -> Trace:
        return _trace(
            adapt(function) if state.is_adapted else function, arguments, known, state, for_proof
        )

    try:
        found = with_handlers_known(run, afresh=True)
    except Exception:
        if not state.wants_adapt:
            raise
    if state.wants_adapt:
        state = CaptureState(is_adapted=True)
        found = with_handlers_known(run, afresh=True)
    constants = (node.params for node in found.graph.walk() if node.primitive is CONSTANT)
    if not arguments.intervals and any(
        isinstance(primal(x), Interval) for x in (*constants, *found.captured)
    ):
        return trace(function, arguments._replace(intervals=True))
    return found


def _trace(
    function: Function,
    arguments: Arguments,
    known: Branch | None,
    state: CaptureState,
    for_proof: bool,
) -> Trace:
    with building(arguments.intervals) as builder:
        types, leaves = iter(arguments.types), arguments.with_points(arguments.having(Role.BATCHED))
        given: dict[Role, dict[Var, Number]] = {Role.BATCHED: {}, Role.UNIFORM: {}}
        for k, (leaf, role) in enumerate(zip(arguments.leaves, arguments.roles, strict=True)):
            if role is not Role.STATIC:
                var = builder.input(next(types))
                given[role][var], leaves[k] = leaf, Tracer(builder, var)
                if k in arguments.weak and not arguments.intervals:
                    leaves[k] = leaves[k]._as_python()
                if is_given_interval(leaf) and not for_proof:
                    builder.given.add(var)

        def run() -> tuple[list[Number], TreeDef]:
            args, kwargs = arguments.rebuilt(leaves)
            return result_leaves(call_traced(function, *args, **kwargs), builder.level, as_number)

        paths = Paths(builder, state, Sample(builder, *given.values()), known)
        results, tree = paths.explore(run)
        graph = builder.finish([variable(builder, y) for y in real_parts(results)])
    batched = [var in given[Role.BATCHED] for var in graph.inputs]
    result = tree, list(map(is_complex, results))
    return Trace(graph, batched, list(builder.captured.values()), result, paths)
