"""Tracing a function as a region of the graph that is being traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dualad._adapt.probing import is_probe
from dualad._compiler.capture.paths import Paths
from dualad._compiler.ir.analysis import read_by
from dualad._compiler.ir.builder import building, recording
from dualad._compiler.ir.graph import Graph, Var
from dualad._compiler.ir.tracer import Tracer, variable
from dualad._compiler.purity.examination import without_side_effects
from dualad._core.levels import is_recording_kept
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value
from dualad.errors import DualadError, user_line

Result = TypeVar("Result")


class Region(NamedTuple):
    graph: Graph
    #: The values from outside that it reads, which are its last inputs
    captured: list[Value]
    #: The structure of the function's result
    tree: TreeDef


def current_paths() -> Paths | None:
    """Those of the innermost graph, if the user's code is being traced."""
    builder = recording.get()
    return builder.control if builder and isinstance(builder.control, Paths) else None


def needs_each_operation(paths: Paths) -> bool:
    """A sparse pattern is found from the operations, so under `jit` its loops are unrolled."""
    return paths.is_at_one_point and is_recording_kept()


def trace_region(
    function: Callable[[list[Number]], tuple[list[Number], TreeDef]],
    inputs: Sequence[Var],
    is_guarded: bool = False,
) -> Region:
    """If it `is_guarded`, only the rows for which its first input is true count."""
    outer, enclosing = current_paths(), recording.get()
    assert outer is not None
    assert enclosing is not None
    with building(enclosing.intervals) as builder:
        tracers: list[Number] = [Tracer(builder, builder.input(var)) for var in inputs]
        paths = Paths(builder, outer.state, outer=outer)

        def run() -> tuple[list[Number], TreeDef]:
            if is_guarded:
                paths.assume(tracers[0])
            return function(list(tracers))

        results, tree = paths.explore(run)
        graph = builder.finish([variable(builder, x) for x in results])
    read = read_by(graph)
    captured = {var: value for var, value in builder.captured.items() if var in read}
    for value in captured.values():
        value._level.require_alive()
        if value._level.rank > builder.level.rank:
            raise TypeError(f"a {type(value).__name__} cannot leave the region that made it")
    graph = Graph([*builder.inputs, *captured], graph.nodes, graph.outputs, graph.intervals)
    return Region(graph, list(captured.values()), tree)


def attempt(root: Any, capture: Callable[[], Result]) -> Result | None:
    """The result of `capture`, which traces the user's functions `root` as a region.

    It is None outside a trace, and if one trace cannot stand for all iterations. The caller then
    runs them in Python, which meets any error of the user's own again.
    """
    if (paths := current_paths()) is None or needs_each_operation(paths):
        return None
    result, reason = try_capture(root, capture)
    if reason is not None:
        paths.state.unrolled[f"{reason}{user_line()}"] = None
    return result


def try_capture(root: Any, capture: Callable[[], Result]) -> tuple[Result | None, str | None]:
    """As `attempt` inside a trace. It gives the result, or else the reason why there is none."""
    paths = current_paths()
    assert paths is not None
    state, errors = paths.state, list[Exception]()
    refusals = state.refusals

    def run() -> Result | None:
        try:
            return capture()
        except Exception as error:
            errors.append(error)
            return None

    result, reason = without_side_effects(root, run)
    if errors and (state.wants_adapt or is_probe(errors[0])):
        raise errors[0]
    if errors:
        error = errors[0]
        reason = error._message.problem if isinstance(error, DualadError) else repr(error)
    elif state.refusals > refusals:
        reason = "it needs the numbers of a traced value"
    if reason is None:
        return result, None
    state.refusals = refusals
    return None, reason
