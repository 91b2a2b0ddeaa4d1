"""The expression graph, and `Symbol`, the domain whose arithmetic builds it.

A graph is a list of nodes in the order of evaluation; a node names its operands by position.
Nodes are whole array operations, so a graph's size does not follow the size of the data. The
modes run over symbols as over any number, so a graph holds no calculus: a traced gradient is
just more nodes.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad.core.levels import Level
from dualad.core.values import Number, Primitive, Shape, Value, dtype_of, shape_of
from dualad.errors import TraceError, explain
from dualad.frontend.protocol import ArrayLike
from dualad.rules.elementwise import ELEMENTWISE
from dualad.rules.structure import broadcast

# The leaves. The spec of an input is its number; that of a constant is its value.
#: An input that differs from point to point
POINT = Primitive("point", NotImplemented)
#: An input that all points share
SHARED = Primitive("shared", NotImplemented)
CONSTANT = Primitive("constant", NotImplemented)

_ON_BOOLEANS = {"add": "logical_or", "multiply": "logical_and"}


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

    @property
    def captures(self) -> bool:
        """Whether a constant is a traced value of an enclosing transform."""
        return any(isinstance(node.spec, Value) for node in self.nodes)


class Recorder:
    """Builds a graph. Equal operations on equal operands give one node."""

    def __init__(self, level: Level, real: np.dtype[Any]) -> None:
        self.level = level
        self.real = real
        self._nodes: list[Node] = []
        self._known: dict[Hashable, Symbol] = {}

    def add(self, key: Hashable, node: Node) -> Symbol:
        if node.dtype.kind == "c":
            raise TraceError(
                explain(
                    "batch cannot compute with complex numbers.",
                    "Carry the real and imaginary parts as two real numbers.",
                )
            )
        if key not in self._known:
            self._known[key] = Symbol(self, len(self._nodes))
            self._nodes.append(node._replace(dtype=self.real) if node.dtype.kind == "f" else node)
        return self._known[key]

    def input(self, kind: Primitive, number: int, shape: Shape, dtype: np.dtype[Any]) -> Symbol:
        return self.add((kind, number), Node(kind, (), number, shape, dtype))

    def symbol(self, x: Number, as_real: bool = False) -> Symbol:
        """`x` as a symbol of this graph. A plain array is copied."""
        if isinstance(x, Value):
            if isinstance(x, Symbol) and x._level is self.level:
                return x
            return self.add(id(x), Node(CONSTANT, (), x, x.shape, x.dtype))
        kind = dtype_of(x).kind
        array = np.asarray(x, self.real if kind == "f" or (as_real and kind != "c") else None)
        if 0 in array.strides and array.size > 1:  # store a broadcast array only once
            core = array[tuple(slice(None if step else 1) for step in array.strides)]
            return self.symbol(broadcast(self.symbol(np.array(core)), array.shape))
        content = array.tobytes()
        value = np.frombuffer(content, array.dtype).reshape(array.shape)[()]
        node = Node(CONSTANT, (), value, array.shape, array.dtype)
        return self.add((content, array.shape, array.dtype), node)

    def apply(self, primitive: Primitive, args: Sequence[Number], spec: Any) -> Symbol:
        dtype = primitive.result_dtype([dtype_of(arg) for arg in args])
        if dtype.kind == "b" and primitive.name in _ON_BOOLEANS:
            primitive = ELEMENTWISE[_ON_BOOLEANS[primitive.name]]
        shape = primitive.result_shape([shape_of(arg) for arg in args], spec)
        verbatim = getattr(primitive, "verbatim", ())
        operands = tuple(
            self.symbol(arg, dtype.kind == "f" and i not in verbatim)._index
            for i, arg in enumerate(args)
        )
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
        return Graph(nodes, [renumbered[i] for i in outputs], self.real)


class Symbol(Value, ArrayLike):
    """A number that stands for a node: what a function sees while `batch` traces it."""

    __slots__ = ("_index", "_level", "_recorder")

    def __init__(self, recorder: Recorder, index: int) -> None:
        self._recorder, self._level, self._index = recorder, recorder.level, index

    @property
    def shape(self) -> Shape:
        return self._recorder._nodes[self._index].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._recorder._nodes[self._index].dtype

    def _apply(self, primitive: Primitive, args: Sequence[Number], spec: Any) -> Symbol:
        return self._recorder.apply(primitive, args, spec)

    def _constant(self, plain: Number) -> Symbol:
        return self._recorder.symbol(plain, as_real=True)

    def __bool__(self) -> bool:
        raise TraceError(
            explain(
                "Inside batch, `if`, `while`, `and`, `or`, `min` and `max` cannot depend on the "
                "point, because all points run the same code.",
                "Use np.where(condition, a, b), `&`, `|`, np.minimum and np.maximum.",
            )
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Symbol:
        return self

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"
