"""Building a graph from variables. `tracer.py` lets ordinary arithmetic do it."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dualad._compiler.ir.analysis import ancestors, pruned
from dualad._compiler.ir.control import Failure
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Regions, Var, content_of
from dualad._core.levels import Level, new_level
from dualad._core.values import Number, Primitive, Traced, Value
from dualad._rules.chain import BARRIER


class Control:
    """What a tracer cannot do by itself: answer Python's questions, and raise its errors.

    This one serves the passes, which ask none. `capture/paths.py` has that of the user's code.
    """

    #: Whether the graph is a whole program at one point
    is_at_one_point = False
    #: Whether it is the body of a loop, for whose values there is no sample
    is_region = False

    def decide(self, test: Traced) -> bool:
        """The truth of a scalar on the path that is being traced."""
        raise NotImplementedError

    def knows(self, test: Traced) -> bool:
        """Whether `decide` could answer without a fork."""
        return False

    def numbers(self, x: Traced, as_index: bool) -> Any:
        """The integers or Booleans of `x` on that path."""
        raise NotImplementedError

    def condition(self) -> Number:
        """Whether a row is on that path."""
        return np.True_

    def require(self, condition: Number, failure: Failure = Failure.CHECK) -> None:
        """Assert a scalar `condition` of the rows on that path."""

    def raise_unless(self, condition: Number, error: Exception) -> None:
        """Where the scalar `condition` is false, the operation raises `error` over floats."""

    def note(self, primitive: Primitive) -> None:
        """Told of each operation before it is recorded."""

    def note_text(self) -> None:
        """Told when a tracer is turned into text."""

    def example(self, var: Var) -> Any:
        """Plain numbers that `var` may have."""
        return np.random.default_rng(0).uniform(1, 2, var.shape).astype(var.dtype)

    def note_checkpoint(self) -> None:
        """Told when a tracer passes through a checkpoint."""


#: The builder of the innermost graph that is being traced
recording: ContextVar[GraphBuilder | None] = ContextVar("dualad_builder", default=None)


class GraphBuilder:
    """Equal operations on equal operands give one node."""

    def __init__(self, level: Level, intervals: bool) -> None:
        self.level, self.intervals = level, intervals
        self.control = Control()
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        #: The values of enclosing traces and transforms that it reads. They become its last inputs.
        self.captured: dict[Var, Value] = {}
        #: The inputs that are the user's own intervals, and not enclosures of floats
        self.given: set[Var] = set()
        self._positions: dict[Var, int] = {}
        self._known: dict[Hashable, tuple[Var, ...]] = {}
        #: The floats from before this position are read through a barrier.
        self._fence: int | None = None

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Inside this block, nothing is taken for a computation from before it."""
        outer, self._fence = self._fence, len(self.nodes)
        try:
            yield
        finally:
            self._fence = outer

    def _fenced(self, var: Var) -> Var:
        is_old = self._positions.get(var, -1) < (self._fence or 0)
        if is_old and var.dtype.kind == "f" and self.value_of(var) is None:
            return self.emit(BARRIER, [var], None, [var.fresh()])[0]
        return var

    def input(self, like: Var) -> Var:
        self.inputs.append(like.fresh())
        return self.inputs[-1]

    def capture(self, value: Value) -> Var:
        if id(value) not in self._known:
            var = Var(value.shape, value.dtype)
            self._known[id(value)], self.captured[var] = (var,), value
        return self._known[id(value)][0]

    def constant(self, value: Any) -> Var:
        """A plain array is copied, so the user may go on writing to it."""
        if isinstance(value, np.ndarray):
            value = np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)[()]
        return self.emit(CONSTANT, (), value, [Var(value.shape, value.dtype)])[0]

    def emit(
        self, primitive: Primitive, args: Sequence[Var], params: Any, results: Sequence[Var]
    ) -> tuple[Var, ...]:
        """Add a node, unless an equal one is there. `results` are variables that nothing uses."""
        if self._fence is not None and primitive is not BARRIER:
            args = list(map(self._fenced, args))
        key: Hashable = primitive, *args, content_of(params)
        if isinstance(params, Regions):  # the content has only the names of the users' primitives
            key = key, *(graph.primitives for graph in params.graphs), *params.settings.values()
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = tuple(results)
            self._positions.update(dict.fromkeys(known, len(self.nodes)))
            self.nodes.append(Node(primitive, tuple(args), params, known))
        return known

    def recorded(self, primitive: Primitive, args: Sequence[Var]) -> tuple[Var, ...] | None:
        """The results of such a node without parameters, if there is one."""
        return self._known.get((primitive, *args, None))

    def producer(self, var: Var) -> Node | None:
        """The node that defines `var`, or None for an input."""
        position = self._positions.get(var)
        return None if position is None else self.nodes[position]

    def value_of(self, var: Var) -> Any:
        """The plain numbers of `var` if it is such a constant, and otherwise None."""
        node = self.producer(var)
        is_known = node is not None and node.primitive is CONSTANT
        return node.params if node and is_known and not isinstance(node.params, Value) else None

    def extract(self, outputs: Sequence[Var], known: Container[Var] = ()) -> Graph:
        """The part of the graph so far that computes `outputs` from inputs and `known` values."""
        nodes, leaves = ancestors(self.nodes, self._positions, outputs, known)
        return Graph(leaves, nodes, list(outputs), self.intervals)

    def finish(self, outputs: Sequence[Var]) -> Graph:
        return pruned(Graph([*self.inputs, *self.captured], self.nodes, [*outputs], self.intervals))


@contextmanager
def building(intervals: bool) -> Iterator[GraphBuilder]:
    """A builder on a level of its own, which is the one that is `recording` inside the block."""
    with new_level() as level:
        token = recording.set(builder := GraphBuilder(level, intervals))
        try:
            yield builder
        finally:
            recording.reset(token)
