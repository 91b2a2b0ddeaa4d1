"""Building a graph: the `GraphBuilder`, and `Tracer`, the domain whose arithmetic feeds it.

The modes run over symbols as over any number, so a graph holds no calculus: a traced gradient is
just more nodes. A loop's body has a recorder of its own, to which the symbols of the enclosing
graph are constants.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dualad._array.protocol import ArrayLike
from dualad._compiler.ir.graph import BATCHED, CONSTANT, UNIFORM, Graph, Node, Subgraph
from dualad._core.levels import Level
from dualad._core.values import (
    Number,
    Primitive,
    Shape,
    Value,
    common_domain,
    dtype_of,
    is_complex,
    shape_of,
    unwrap,
)
from dualad._domains import complex_pairs
from dualad._domains.interval.interval import Interval, ends_of, make_interval
from dualad._domains.interval.literals import are_doubles
from dualad._rules.chain import Elementwise, ExtraElementwise
from dualad._rules.elementwise import m
from dualad._rules.structure import Move, Positions, broadcast, reshape, unstretched
from dualad.errors import needs_numbers

#: The recorder of the innermost trace that is being made
recording: ContextVar[GraphBuilder | None] = ContextVar("dualad_recorder", default=None)


def _content(params: Any) -> Hashable:
    """What makes two specs, or two constants, the same."""
    if isinstance(params, np.ndarray | np.generic):
        return params.dtype, params.shape, params.tobytes()
    if isinstance(params, Move) and isinstance(params.where, Positions):
        return params.old, _content(params.where.flat), params.new
    if isinstance(params, Value):
        return id(params)
    if isinstance(params, Subgraph):
        nodes = tuple(node._replace(params=_content(node.params)) for node in params.graph.nodes)
        return nodes, tuple(params.graph.outputs), params.rounds, params.stops
    known: Hashable = params
    return known


class GraphBuilder:
    """Builds a graph. Equal operations on equal operands give one node."""

    def __init__(
        self, level: Level, real: np.dtype[Any], intervals: bool, outer: GraphBuilder | None = None
    ) -> None:
        self.level = level
        #: For a loop's body, the recorder of the graph that holds the loop
        self.outer = outer
        #: The `Paths` that decides this graph's branches
        self.paths: Any = None
        #: A count, and not an error, because NumPy replaces those that an index raises
        self.refusals = 0
        #: Called when Python or NumPy wants a symbol as a plain index
        self.on_index: Callable[[], None] = outer.on_index if outer else lambda: None
        self.intervals = intervals
        # The nodes that depend on an interval, and those that depend on plain inputs alone
        self._from_intervals: set[int] = set()
        self._from_plain: set[int] = set()
        self.real = real
        self.nodes: list[Node] = []
        self._known: dict[Hashable, Tracer] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Inside this block, it is the one that is `recording`."""
        token = recording.set(self)
        try:
            yield
        finally:
            recording.reset(token)

    def add(self, key: Hashable, node: Node) -> Tracer:
        if key not in self._known:
            index = len(self.nodes)
            if isinstance(node.params, Interval) or not self._from_intervals.isdisjoint(node.args):
                self._from_intervals.add(index)
            elif not self._from_plain.isdisjoint(node.args):
                self._from_plain.add(index)
            self._known[key] = Tracer(self, index)
            self.nodes.append(node._replace(dtype=self.real) if node.dtype.kind == "f" else node)
        return self._known[key]

    def input(self, kind: Primitive, number: int, shape: Shape, example: Number) -> Tracer:
        dtype = example.dtype if example.dtype.kind == "b" else self.real
        symbol = self.add((kind, number), Node(kind, (), number, shape, dtype))
        is_interval = isinstance(common_domain([example]), Interval)
        (self._from_intervals if is_interval else self._from_plain).add(symbol._index)
        return symbol

    def carried(self, number: int, first: Number) -> Tracer:
        """A leaf of a loop's state."""
        symbol = self.add(
            (BATCHED, number), Node(BATCHED, (), number, shape_of(first), dtype_of(first))
        )
        (self._from_intervals if symbol.dtype.kind == "f" else self._from_plain).add(symbol._index)
        return symbol

    def refused_numbers(self) -> None:
        """Tell the enclosing graph that this loop's body needs to know its numbers."""
        if self.outer is not None:
            self.outer.refusals += 1

    def is_table(self, x: Number) -> bool:
        """Whether `x` lies in memory that all points share, where a kernel can look it up."""
        if not isinstance(x, Tracer):
            return not isinstance(x, Value)
        node = x._node
        return node.primitive is UNIFORM or (
            node.primitive is CONSTANT and self.is_table(node.params)
        )

    @staticmethod
    def _is_plain_constant(x: Tracer) -> bool:
        return x._node.primitive is CONSTANT and not isinstance(x._node.params, Value)

    def symbol(self, x: Number, as_real: bool = False) -> Tracer:
        """`x` as a symbol of this graph. A plain array is copied."""
        if isinstance(x, Value):
            if isinstance(x, Tracer) and x._level is self.level:
                return x
            if isinstance(x, Tracer) and self.outer is not None and self._is_plain_constant(x):
                return self.symbol(x._node.params)  # so that a loop's body can fold it
            return self.add(id(x), Node(CONSTANT, (), x, x.shape, x.dtype))
        kind = dtype_of(x).kind
        if self.intervals and not are_doubles(np.asarray(x)):
            return self.symbol(make_interval(ends_of(x)))
        array = np.asarray(x, self.real if kind == "f" or as_real else None)
        if 0 in array.strides and array.size > 1:  # store a broadcast array only once
            return self.symbol(broadcast(self.symbol(np.array(unstretched(array))), array.shape))
        content = array.tobytes()
        value = np.frombuffer(content, array.dtype).reshape(array.shape)[()]
        node = Node(CONSTANT, (), value, array.shape, array.dtype)
        return self.add((content, array.shape, array.dtype), node)

    def apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Tracer:
        if not primitive.traceable:
            raise needs_numbers(primitive.name)
        dtype = primitive.result_dtype([dtype_of(arg) for arg in args])
        if dtype.kind == "c":
            raise needs_numbers(f"{primitive.name} with a complex result")
        if dtype.kind == "b" and isinstance(primitive, Elementwise):
            primitive = primitive.on_conditions()
        shape = primitive.result_shape([shape_of(arg) for arg in args], params)
        verbatim = range(len(args)) if primitive.keeps_kinds else getattr(primitive, "verbatim", ())
        operands = tuple(
            self.symbol(arg, dtype.kind == "f" and i not in verbatim)._index
            for i, arg in enumerate(args)
        )
        if primitive in (m.add, m.subtract) and not shape and not self.intervals:
            known = [self.nodes[i].params for i in operands if self.nodes[i].primitive is CONSTANT]
            if len(known) == 2 and all(isinstance(x, np.floating) for x in known):
                with np.errstate(all="ignore"):  # so that a rule's `v - 1 + 1` is `v` again
                    return self.symbol(primitive.evaluate(*known))
        if self.intervals and primitive is m.power and operands[1] in self._from_plain:
            primitive = m.any_power  # outside a batch it would be a constant, perhaps a whole one
        return self.add(
            (primitive, operands, _content(params)), Node(primitive, operands, params, shape, dtype)
        )

    def finish(self, results: Sequence[Number]) -> Graph:
        """The graph of `results`, without the nodes that they do not need."""
        outputs = [self.symbol(result)._index for result in results]
        needed = set(outputs)
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(self.nodes[index].args)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        nodes = [self.nodes[old] for old in renumbered]
        nodes = [node._replace(args=tuple(renumbered[i] for i in node.args)) for node in nodes]
        return Graph(nodes, [renumbered[i] for i in outputs], self.real, self.intervals)


class Tracer(Value, ArrayLike):
    """A number that stands for a node: what a function sees while `batch` traces it."""

    __slots__ = ("_index", "_level", "_recorder")
    _is_tracer = True

    def __init__(self, recorder: GraphBuilder, index: int) -> None:
        self._recorder, self._level, self._index = recorder, recorder.level, index

    @property
    def _node(self) -> Node:
        return self._recorder.nodes[self._index]

    @property
    def shape(self) -> Shape:
        return self._recorder.nodes[self._index].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._recorder.nodes[self._index].dtype

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        if primitive.composite is not None:
            return unwrap(primitive.composite(*map(self._constant, args), params))
        if isinstance(primitive, ExtraElementwise) and primitive.formula is not None:
            return primitive.expand(args, self)
        if not complex_pairs.concerns(primitive, args):
            return self._recorder.apply(primitive, args, params)
        if (result := complex_pairs.apply(primitive, args, params, self)) is None:
            raise needs_numbers(f"{primitive.name} of complex numbers")
        return result

    def _constant(self, plain: Number) -> Number:
        if is_complex(plain):
            return complex_pairs.paired(plain, self)
        return self._recorder.symbol(plain, as_real=True)

    @property
    def _encloses(self) -> bool:
        return self._recorder.intervals

    def _may_fork(self) -> Number:
        """Undecided for a box that Python's branches so far have split, and false for any other.

        Each path sees one smooth piece, and only where they are joined does a jump show.
        """
        taken: Number = np.True_
        recorder = recording.get()
        while recorder is not None:
            taken = m.logical_and(taken, recorder.paths.condition())
            recorder = recorder.outer
        return m.logical_and(taken, m.logical_not(taken))

    def _can_gather(self, table: Number) -> bool:
        return not self._recorder.intervals and self._recorder.is_table(table)

    def _plain(self) -> Any:
        if self.dtype.kind == "f":
            raise needs_numbers("A search or a test that reads real numbers")
        return self._recorder.paths.numbers(self)

    def _as_index(self) -> Any:
        if self.dtype.kind in "iu":
            self._recorder.on_index()
        return self._plain()

    def _assume(self) -> bool:
        """True. A row for which this condition is false is run by itself, and meets its error."""
        paths = self._recorder.paths
        paths.faults.append(m.logical_and(paths.condition(), m.logical_not(self)))
        return True

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError("only a whole number can be an index")
        self._recorder.on_index()
        return int(self._plain())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("the truth value of an array is ambiguous: use np.any or np.all")
        self._level.require_alive()
        test = reshape(self if self.dtype.kind == "b" else m.not_equal(self, 0), ())
        return bool(self._recorder.paths.decide(test))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


numbers.Number.register(Tracer)  # for np.isscalar
