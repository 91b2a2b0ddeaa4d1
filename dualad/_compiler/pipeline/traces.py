"""Tracing a function for given arguments, and keeping traces for as long as they are true."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from dualad._adapt.adapt import adapt
from dualad._array.array import wrap
from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_array
from dualad._compiler.capture.paths import Branch, Paths
from dualad._compiler.capture.sample import Sample
from dualad._compiler.capture.tracer import GraphBuilder
from dualad._compiler.ir.graph import BATCHED, UNIFORM, Graph
from dualad._compiler.ir.interpreter import Engine
from dualad._compiler.lowering.lower import foreign_to_kernels, lower
from dualad._compiler.lowering.program import Program
from dualad._compiler.pipeline.arguments import Arguments, Role
from dualad._compiler.purity.fingerprint import Snapshot, fingerprint
from dualad._core.levels import new_level, proof_level
from dualad._core.pytrees import TreeDef
from dualad._core.values import FLOAT64, Number, common_domain, defensive_copy, is_complex
from dualad._domains.interval.composed import cannot_enclose
from dualad._domains.interval.interval import Interval
from dualad._rules.complexes import COMPLEX, IMAG, REAL
from dualad.errors import DeviceError

_TRACES_KEPT = 16
#: Beyond this many operations, OpenCL compilers take minutes.
LARGEST_PROGRAM = 40_000


class Trace:
    """A graph with the structure of its result, and all that is derived from it.

    If `has_status`, the graph's last output is the status of `paths.py`.
    """

    def __init__(
        self, graph: Graph, tree: TreeDef, are_complex: list[bool], paths: Paths, has_status: bool
    ) -> None:
        self.graph, self.tree, self._are_complex = graph, tree, are_complex
        self.has_status, self.captures = has_status, graph.captures
        self.root, self.count = paths.root, paths.count
        self.overflow, self.too_deep = paths.overflow, paths.too_deep
        self.last_line = paths.last_line
        #: What runs it on a device, by device and kernel shape
        self.launchers: dict[Hashable, Any] = {}

    def leaves(self, outputs: list[Number]) -> list[Number]:
        """The leaves of the function's result. A complex one is two of the graph's outputs."""
        parts = iter(outputs)
        return [COMPLEX(next(parts), next(parts)) if c else next(parts) for c in self._are_complex]

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self.graph)

    @functools.cached_property
    def _lowered(self) -> Program | str:
        """The program, or the reason why there is none."""
        if (name := foreign_to_kernels(self.graph)) is not None:
            if self.graph.intervals:
                raise cannot_enclose(name)
            return f"{name} has no form in kernels. device='numpy' runs it"
        length = len(self.graph.nodes) // 4  # some nodes only move elements, or fold away
        if length <= LARGEST_PROGRAM:
            program = lower(self.graph)
            if (length := program.length) <= LARGEST_PROGRAM:
                return program
        return (
            f"this function is at least {length} operations long, more than the {LARGEST_PROGRAM} "
            "that a kernel compiler gets through. Python loops are written out: use "
            "dualad.fori_loop or array operations, which stay loops, or device='numpy'"
        )

    @property
    def program(self) -> Program:
        if isinstance(self._lowered, str):
            raise DeviceError(self._lowered)
        return self._lowered


def trace(function: Callable[..., Any], arguments: Arguments, known: Branch | None = None) -> Trace:
    """The paths `known`, and those that a sample of the rows takes.

    A plain array cannot take a symbol for an index, but under `adapt` the user's arrays can.
    """
    refused = []

    def refuse_index() -> None:
        refused.append(True)  # NumPy replaces the error with its own
        raise IndexError

    try:
        first = _trace(function, arguments, known, refuse_index)
        if not refused:
            return first
    except Exception:
        if not refused:
            raise
    return _trace(adapt(function), arguments, known, lambda: None)


def _trace(
    function: Callable[..., Any], arguments: Arguments, known: Branch | None, on_index: Any
) -> Trace:
    with new_level() as level:
        recorder = GraphBuilder(level, arguments.real, arguments.intervals)
        recorder.on_index = on_index
        points, shared = itertools.count(), itertools.count()
        leaves = []
        for leaf, role in zip(arguments.leaves, arguments.roles, strict=True):
            if role is Role.BATCHED:
                leaf = recorder.input(BATCHED, next(points), leaf.shape[1:], leaf)
            elif role is Role.UNIFORM:
                leaf = recorder.input(UNIFORM, next(shared), leaf.shape, leaf)
            leaves.append(leaf)

        def run() -> tuple[list[Number], TreeDef]:
            args, kwargs = arguments.tree.unflatten(wrap(defensive_copy(leaf)) for leaf in leaves)
            return result_leaves(call_traced(function, *args, **kwargs), level, as_array)

        sample = Sample(recorder, arguments.having(Role.BATCHED), arguments.having(Role.UNIFORM))
        paths = Paths(recorder, sample, known)
        with recorder.active():
            results, tree, status = paths.explore(run)
        parts = [p for y in results for p in ((REAL(y), IMAG(y)) if is_complex(y) else (y,))]
        has_status = type(status) is not float
        graph = recorder.finish([*parts, status] if has_status else parts)
    if not graph.intervals and isinstance(common_domain(graph.constants), Interval):
        return _trace(function, arguments._replace(intervals=True, real=FLOAT64), None, on_index)
    return Trace(graph, tree, list(map(is_complex, results)), paths, has_status)


class _Kept(NamedTuple):
    signature: Hashable
    #: Of the function and the static arguments
    snapshot: Snapshot
    trace: Trace


class Traces:
    """The traces of one function. Threads may race to make one; either result is right."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._known: list[_Kept] = []
        #: False if the owner sees to it that the function does not change
        self.is_checked = True

    def _recall(self, arguments: Arguments) -> Trace | None:
        if proof_level.get() is not None:
            return None  # a trace from outside the proof may hold a `stop_gradient`
        signature, static = arguments.signature, arguments.having(Role.STATIC)
        candidates = [kept for kept in self._known if kept.signature == signature]
        if candidates and not self.is_checked:
            return candidates[0].trace
        if static and candidates:  # they may be other objects, of which a snapshot knows nothing
            tokens = fingerprint((self._function, static))
            return next((kept.trace for kept in candidates if kept.snapshot.tokens == tokens), None)
        return next((kept.trace for kept in candidates if kept.snapshot.holds()), None)

    def make(self, arguments: Arguments, old: Trace | None = None) -> Trace:
        """A new trace. It has the paths of `old` too, and takes its place."""
        new = trace(self._function, arguments, None if old is None else old.root)
        if old is not None and new.count <= old.count:
            old.overflow, old.too_deep = new.overflow, new.too_deep
            return old
        # Taken afterwards, so that what the function itself logs or memoises is no change.
        read = self._function, arguments.having(Role.STATIC)
        snapshot = Snapshot(read if self.is_checked else None)
        if snapshot.tokens is not None and not new.captures:
            others = (kept for kept in self._known if kept.trace is not old)
            self._known = [_Kept(arguments.signature, snapshot, new), *others][:_TRACES_KEPT]
        return new

    def get(self, arguments: Arguments) -> tuple[Trace, Arguments]:
        """A trace for `arguments`, and the arguments in the roles that it gives them."""
        static = arguments.without_shared()
        has_shared = static.roles != arguments.roles
        for form in (arguments, static) if has_shared else (arguments,):
            if known := self._recall(form):
                return known, form
        try:
            return self.make(arguments), arguments
        except TypeError:  # TraceError and LostDerivativeError among them
            if not has_shared:
                raise
        # The function may need the numbers of its shared data, as in `math.exp(rate)`. They are the
        # same for all points, so it can have them, at the price of a trace for each new value.
        return self.make(static), static
