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
from dualad.core.values import FLOAT64, Number, frozen, is_complex, richest
from dualad.domains.composed import cannot_enclose
from dualad.domains.interval import Interval
from dualad.errors import DeviceError
from dualad.frontend.array import expose
from dualad.frontend.boundary import call_traced, result_leaves
from dualad.frontend.convert import as_array
from dualad.graph.engine import Engine
from dualad.graph.nodes import POINT, SHARED, Graph, Recorder
from dualad.lowering.lower import foreign_to_kernels, lower
from dualad.lowering.program import Program
from dualad.rules.complexes import COMPLEX, IMAG, REAL

_TRACES_KEPT = 16


class Trace:
    """A graph with the structure of its result, and all that is derived from it."""

    def __init__(self, graph: Graph, tree: Tree, are_complex: list[bool]) -> None:
        self.graph, self._tree, self._are_complex = graph, tree, are_complex
        self.captures = graph.captures
        #: What runs it on a device, by device and kernel shape
        self.launchers: dict[Hashable, Any] = {}

    def result(self, outputs: list[Number], finish: Callable[[Number], Any]) -> Any:
        """The function's result, from the graph's outputs. A complex leaf is two of them."""
        parts = iter(outputs)
        return self._tree.build(
            finish(COMPLEX(next(parts), next(parts)) if is_pair else next(parts))
            for is_pair in self._are_complex
        )

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self.graph)

    @functools.cached_property
    def program(self) -> Program:
        if (name := foreign_to_kernels(self.graph)) is not None:
            if self.graph.intervals:
                raise cannot_enclose(name)
            raise DeviceError(f"{name} has no form in kernels. device='numpy' runs it")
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
        graph = recorder.finish(
            [p for y in results for p in ((REAL(y), IMAG(y)) if is_complex(y) else (y,))]
        )
    if not graph.intervals and isinstance(richest(graph.constants), Interval):
        return _trace(function, arguments._replace(intervals=True, real=FLOAT64))
    return Trace(graph, tree, list(map(is_complex, results)))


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
