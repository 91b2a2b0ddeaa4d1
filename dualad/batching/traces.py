"""Tracing a function for given arguments, and keeping traces for as long as they are true."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

from dualad.batching.arguments import Arguments, Role
from dualad.batching.fingerprint import fingerprint
from dualad.core.levels import new_level
from dualad.core.trees import Tree
from dualad.core.values import FLOAT64, frozen, richest
from dualad.domains.interval import Interval
from dualad.frontend.array import expose
from dualad.frontend.boundary import call_traced, result_leaves
from dualad.frontend.convert import as_array
from dualad.graph.engine import Engine
from dualad.graph.nodes import POINT, SHARED, Graph, Recorder
from dualad.lowering.lower import lower
from dualad.lowering.program import Program

_TRACES_KEPT = 16


class Trace:
    """A graph with the structure of its result, and all that is derived from it."""

    def __init__(self, graph: Graph, tree: Tree) -> None:
        self.graph, self.tree = graph, tree
        self.captures = graph.captures
        #: What runs it on a device, by device and kernel shape
        self.launchers: dict[Hashable, Any] = {}

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self.graph)

    @functools.cached_property
    def program(self) -> Program:
        return lower(self.graph)


def _trace(function: Callable[..., Any], arguments: Arguments) -> Trace:
    with new_level() as level:
        recorder = Recorder(level, arguments.real, arguments.intervals)
        points, shared = itertools.count(), itertools.count()
        leaves = []
        for leaf, role in zip(arguments.leaves, arguments.roles, strict=True):
            if role is Role.POINT:
                leaf = recorder.input(POINT, next(points), leaf.shape[1:], leaf)
            elif role is Role.SHARED:
                leaf = recorder.input(SHARED, next(shared), leaf.shape, leaf)
            leaves.append(expose(frozen(leaf)))
        args, kwargs = arguments.tree.build(leaves)
        results, tree = result_leaves(call_traced(function, *args, **kwargs), level, as_array)
        graph = recorder.finish(results)
    if not graph.intervals and isinstance(richest(graph.constants), Interval):
        return _trace(function, arguments._replace(intervals=True, real=FLOAT64))
    return Trace(graph, tree)


class Traces:
    """The traces of one function. Threads may race to make one; either result is right."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._known: list[tuple[Hashable, list[Any], Trace]] = []

    def _state(self, arguments: Arguments) -> list[Any] | None:
        return fingerprint((self._function, arguments.having(Role.STATIC)))

    def _recall(self, arguments: Arguments) -> Trace | None:
        signature = arguments.signature
        candidates = [entry for entry in self._known if entry[0] == signature]
        state = self._state(arguments) if candidates else None
        return next((trace for _, known, trace in candidates if known == state), None)

    def _make(self, arguments: Arguments) -> Trace:
        trace = _trace(self._function, arguments)
        # Taken afterwards, so that what the function itself logs or memoises is no change.
        state = self._state(arguments)
        if state is not None and not trace.captures:
            self._known = [(arguments.signature, state, trace), *self._known][:_TRACES_KEPT]
        return trace

    def get(self, arguments: Arguments) -> tuple[Trace, Arguments]:
        """A trace for `arguments`, and the arguments in the roles that it gives them."""
        static = arguments.without_shared()
        has_shared = static.roles != arguments.roles
        for form in (arguments, static) if has_shared else (arguments,):
            if trace := self._recall(form):
                return trace, form
        try:
            return self._make(arguments), arguments
        except TypeError:  # TraceError and LostDerivativeError among them
            if not has_shared:
                raise
        # The function may need the numbers of its shared data, as in `if rate > 0`. They are the
        # same for all points, so it can have them, at the price of a trace for each new value.
        return self._make(static), static
