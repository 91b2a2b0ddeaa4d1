"""Capturing a function for given arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from dualad._adapt.adapt import adapt
from dualad._adapt.probing import with_handlers_known
from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_number
from dualad._compiler.capture.paths import LONGEST_TRACE, Branch, Overlong, Paths
from dualad._compiler.capture.sample import Sample
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.builder import building
from dualad._compiler.ir.control import from_real_parts, real_parts
from dualad._compiler.ir.graph import CONSTANT, Graph, Var
from dualad._compiler.ir.tracer import Tracer, variable
from dualad._compiler.pipeline.arguments import Arguments, Role, is_given_interval
from dualad._compiler.pipeline.executable import Executable, executable_for
from dualad._compiler.syntax.choices import Choices, Restart
from dualad._compiler.syntax.running import run_converted
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value, is_complex, on_host, primal
from dualad._domains.interval.interval import Interval
from dualad.errors import TraceError

Function = Callable[..., object]


class TooLong(TraceError):
    def __init__(self, line: str) -> None:
        super().__init__(
            f"Its trace would have more than {LONGEST_TRACE:,} operations:{line}\nLet a long loop "
            "change only variables and arrays, so that it stays a loop, or use dualad.scan."
        )


@dataclass
class Known:
    """What earlier traces of a function have found out."""

    choices: Choices = field(default_factory=Choices)
    #: The tree of their paths, and the number of those
    root: Branch | None = None
    count: int = 0


class Trace:
    """A graph, with what is needed to call it and to trace more paths of the same function."""

    def __init__(
        self,
        graph: Graph,
        batched: list[bool],
        captured: list[Value],
        result: tuple[TreeDef, list[bool]],
        paths: Paths,
        choices: Choices,
    ) -> None:
        self.graph, self.batched = graph, batched
        #: The values of enclosing transforms that the function reads. They are the last inputs.
        self.captured = captured
        self.tree, self._are_complex = result
        self.state = paths.state
        self.known = Known(choices, paths.root, paths.count)
        self.count, self.last_line = paths.count, paths.last_line
        self.overflow, self.too_deep = paths.overflow, paths.too_deep

    @cached_property
    def executable(self) -> Executable:
        return executable_for(self.graph, self.batched, self.state)

    def leaves(self, outputs: list[Number]) -> list[Number]:
        """The leaves of the function's result. A complex one is two of the graph's outputs."""
        outputs = list(map(on_host, outputs)) if any(self._are_complex) else outputs
        return from_real_parts(outputs, self._are_complex)

    def is_same(self, other: Trace) -> bool:
        same_form = (self.tree, self._are_complex) == (other.tree, other._are_complex)
        return same_form and self.graph.content == other.graph.content


def trace(
    function: Function, arguments: Arguments, known: Known | None = None, for_proof: bool = False
) -> Trace:
    """The paths that are `known`, and those that a sample of the rows takes.

    The boxes of a proof stand for floats, whatever made them.
    """
    known = known or Known()
    while True:
        try:
            found = _adapting(partial(_trace, function, arguments, known, for_proof), known.choices)
            break
        except Restart:
            known.root = None  # its decisions are those of another program
        except Overlong as overlong:
            raise TooLong(*overlong.args) from None
    if found.state.endless and found.count <= known.count:
        found.overflow = found.overflow or found.state.endless  # the rows lack no path, but rounds
    constants = (node.params for node in found.graph.walk() if node.primitive is CONSTANT)
    if not arguments.intervals and any(
        isinstance(primal(x), Interval) for x in (*constants, *found.captured)
    ):
        return trace(function, arguments._replace(intervals=True))
    return found


def _adapting(run: Callable[[CaptureState], Trace], choices: Choices) -> Trace:
    """A plain array cannot take a tracer for an index, but under `adapt` the user's arrays can."""
    state = CaptureState(is_adapted=not choices.adapted_for <= choices.refused.keys())
    while True:
        try:
            found = with_handlers_known(partial(run, state), afresh=True)
        except Exception:
            if state.is_adapted and not choices.is_off:  # unconverted, it may need no `adapt`
                choices.is_off, choices.adapted_for = True, set()
                raise Restart from None
            if not state.wants_adapt:
                raise
        if not state.wants_adapt:
            return found
        state = CaptureState(is_adapted=True)


def _trace(
    function: Function, arguments: Arguments, known: Known, for_proof: bool, state: CaptureState
) -> Trace:
    state.is_at_one_point = arguments.is_one_point
    function = adapt(function) if state.is_adapted else function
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

        paths = Paths(builder, state, Sample(builder, *given.values()), known.root)
        results, tree = paths.explore(partial(run_converted, run, state, known.choices))
        graph = builder.finish([variable(builder, y) for y in real_parts(results)])
    batched = [var in given[Role.BATCHED] for var in graph.inputs]
    result = tree, list(map(is_complex, results))
    return Trace(graph, batched, list(builder.captured.values()), result, paths, known.choices)
