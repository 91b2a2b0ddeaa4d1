"""The expression graph, and `Symbol`, the domain whose arithmetic builds it.

A graph is a list of nodes in the order of evaluation; a node names its operands by position.
Nodes are whole array operations, so a graph's size does not follow the size of the data. The
modes run over symbols as over any number, so a graph holds no calculus: a traced gradient is
just more nodes.
"""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad.core.levels import Level
from dualad.core.values import (
    Number,
    Primitive,
    Shape,
    Value,
    current,
    dtype_of,
    is_complex,
    richest,
    shape_of,
)
from dualad.domains import pairs
from dualad.domains.interval import Interval, ends_of, make_interval
from dualad.domains.literals import are_doubles
from dualad.errors import TraceError, explain, needs_numbers
from dualad.frontend.protocol import ArrayLike
from dualad.rules.chain import Elementwise, Unlisted
from dualad.rules.elementwise import m
from dualad.rules.structure import broadcast, unstretched

# The leaves. The spec of an input is its number; that of a constant is its value.
#: An input that differs from point to point
POINT = Primitive("point", NotImplemented)
#: An input that all points share
SHARED = Primitive("shared", NotImplemented)
CONSTANT = Primitive("constant", NotImplemented)


def is_foreign(x: Number) -> bool:
    """Whether `x` is a value that no kernel can take: an `mpf`, or another transform's."""
    return isinstance(x, Value) and not isinstance(x, Interval)


class Node(NamedTuple):
    primitive: Primitive
    args: tuple[int, ...]
    spec: Any
    shape: Shape
    dtype: np.dtype[Any]


class Graph(NamedTuple):
    nodes: list[Node]
    outputs: list[int]
    #: The dtype of every real node
    real: np.dtype[Any]
    #: Whether it is to be evaluated in interval arithmetic
    intervals: bool

    @property
    def constants(self) -> list[Number]:
        return [node.spec for node in self.nodes if node.primitive is CONSTANT]

    @property
    def captures(self) -> bool:
        """Whether a constant is a traced value of an enclosing transform."""
        return any(map(is_foreign, self.constants))


class Recorder:
    """Builds a graph. Equal operations on equal operands give one node."""

    def __init__(self, level: Level, real: np.dtype[Any], intervals: bool) -> None:
        self.level = level
        self.intervals = intervals
        # The nodes that depend on an interval, and those that depend on plain inputs alone
        self._from_intervals: set[int] = set()
        self._from_plain: set[int] = set()
        self.real = real
        self._nodes: list[Node] = []
        self._known: dict[Hashable, Symbol] = {}

    def add(self, key: Hashable, node: Node) -> Symbol:
        if key not in self._known:
            index = len(self._nodes)
            if isinstance(node.spec, Interval) or not self._from_intervals.isdisjoint(node.args):
                self._from_intervals.add(index)
            elif not self._from_plain.isdisjoint(node.args):
                self._from_plain.add(index)
            self._known[key] = Symbol(self, index)
            self._nodes.append(node._replace(dtype=self.real) if node.dtype.kind == "f" else node)
        return self._known[key]

    def input(self, kind: Primitive, number: int, shape: Shape, example: Number) -> Symbol:
        dtype = example.dtype if example.dtype.kind == "b" else self.real
        symbol = self.add((kind, number), Node(kind, (), number, shape, dtype))
        is_interval = isinstance(richest([example]), Interval)
        (self._from_intervals if is_interval else self._from_plain).add(symbol._index)
        return symbol

    def symbol(self, x: Number, as_real: bool = False) -> Symbol:
        """`x` as a symbol of this graph. A plain array is copied."""
        if isinstance(x, Value):
            if isinstance(x, Symbol) and x._level is self.level:
                return x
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

    def apply(self, primitive: Primitive, args: Sequence[Number], spec: Any) -> Symbol:
        if not primitive.traceable:
            raise needs_numbers(primitive.name)
        dtype = primitive.result_dtype([dtype_of(arg) for arg in args])
        if dtype.kind == "c":
            raise needs_numbers(f"{primitive.name} with a complex result")
        if dtype.kind == "b" and isinstance(primitive, Elementwise):
            primitive = primitive.on_conditions()
        shape = primitive.result_shape([shape_of(arg) for arg in args], spec)
        verbatim = getattr(primitive, "verbatim", ())
        operands = tuple(
            self.symbol(arg, dtype.kind == "f" and i not in verbatim)._index
            for i, arg in enumerate(args)
        )
        if self.intervals and primitive is m.power and operands[1] in self._from_plain:
            primitive = m.any_power  # outside a batch it would be a constant, perhaps a whole one
        return self.add((primitive, operands, spec), Node(primitive, operands, spec, shape, dtype))

    def finish(self, results: Sequence[Number]) -> Graph:
        """The graph of `results`, without the nodes that they do not need."""
        outputs = [self.symbol(result)._index for result in results]
        needed = set(outputs)
        for index in reversed(range(len(self._nodes))):
            if index in needed:
                needed.update(self._nodes[index].args)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        nodes = [self._nodes[old] for old in renumbered]
        nodes = [node._replace(args=tuple(renumbered[i] for i in node.args)) for node in nodes]
        return Graph(nodes, [renumbered[i] for i in outputs], self.real, self.intervals)


class Symbol(Value, ArrayLike):
    """A number that stands for a node: what a function sees while `batch` traces it."""

    __slots__ = ("_index", "_level", "_recorder")
    _is_symbol = True

    def __init__(self, recorder: Recorder, index: int) -> None:
        self._recorder, self._level, self._index = recorder, recorder.level, index

    @property
    def shape(self) -> Shape:
        return self._recorder._nodes[self._index].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._recorder._nodes[self._index].dtype

    def _apply(self, primitive: Primitive, args: Sequence[Number], spec: Any) -> Number:
        if primitive.composite is not None:
            return current(primitive.composite(*map(self._constant, args), spec))
        if isinstance(primitive, Unlisted) and primitive.formula is not None:
            return primitive.expand(args, self)
        if not pairs.concerns(primitive, args):
            return self._recorder.apply(primitive, args, spec)
        if (result := pairs.apply(primitive, args, spec, self)) is None:
            raise needs_numbers(f"{primitive.name} of complex numbers")
        return result

    def _constant(self, plain: Number) -> Number:
        if is_complex(plain):
            return pairs.paired(plain, self)
        return self._recorder.symbol(plain, as_real=True)

    def _plain(self) -> Any:
        raise TraceError(
            explain(
                "Inside batch, an index, a mask or a search cannot depend on the point.",
                "Select with np.where(mask, a, b), as in np.sum(np.where(x > 0, x, 0.0)).",
            )
        )

    def __bool__(self) -> bool:
        raise TraceError(
            explain(
                "Inside batch, `if`, `while`, `and`, `or`, `min` and `max` cannot depend on the "
                "point, because all points run the same code.",
                "Use np.where(condition, a, b), `&`, `|`, np.minimum and np.maximum.",
            )
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


numbers.Number.register(Symbol)  # for np.isscalar
