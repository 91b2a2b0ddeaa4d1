"""From a recording of array operations to the nodes of a textbook graph.

A node is one element of a small array, or a large array as a whole. An operation that only moves
elements about makes no node: its result is a `Bundle` of nodes that exist already.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import Shape
from dualad._drawing.names import element_name
from dualad._drawing.recording import SMALL, Constant, Operation, Recording
from dualad._rules.chain import Elementwise
from dualad._rules.complexes import Complex, Part
from dualad._rules.contractions import Product
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import (
    BROADCAST,
    CONCATENATE,
    PART,
    RESHAPE,
    SLICE,
    SPREAD,
    SUM,
    Linear,
    Mapping,
    element,
    positions_end_to_end,
)

_ZERO = Constant(np.float64(0.0), ())


@dataclass(eq=False, slots=True)
class Node:
    name: str
    operation: Operation
    #: The flat position of its element in the operation's result; None for all of the result
    position: int | None
    shape: Shape
    operands: Sequence[Bundle] = ()


class Bundle(NamedTuple):
    """An array, or the part of an operand that one node reads."""

    items: Sequence[Node | Constant]
    #: The flat position of each item in the array; None if the items are not its elements
    positions: Sequence[int] | None
    #: What the user calls it, if it is an argument
    name: str | None = None

    def at(self, positions: Sequence[int]) -> Bundle:
        return Bundle([self.items[i] for i in positions], positions)


class Nodes(NamedTuple):
    inputs: list[Node]
    operations: list[Node]
    outputs: list[Node]


def _elements(items: Sequence[Node | Constant], name: str | None = None) -> Bundle:
    return Bundle(items, range(len(items)), name)


def _whole(node: Node) -> Bundle:
    return Bundle([node], [0] if node.operation.size == 1 else None)


def _reads(operation: Operation) -> list[list[Sequence[int]]] | None:
    """For each element of a small result and each operand: the positions that it reads."""
    primitive, params, operands = operation.primitive, operation.params, operation.operands
    if isinstance(primitive, Elementwise | Part | Complex):
        if operation.size == 1:
            return [[(0,)] * len(operands)]
        columns = [np.broadcast_to(_counted(x), operation.shape).flat for x in operands]
        return [[(int(i),) for i in row] for row in zip(*columns, strict=True)]
    if isinstance(primitive, Product):
        a, b = map(_counted, operands)
        pair = np.broadcast_arrays(a[..., :, None, :], b.mT[..., None, :, :])
        rows = (x.reshape(operation.size, a.shape[-1]).tolist() for x in pair)
        return [list(row) for row in zip(*rows, strict=True)]
    if isinstance(primitive, Mapping) or primitive is CUMSUM:
        linear: Any = primitive if isinstance(primitive, Linear) or primitive is CUMSUM else SUM
        size = math.prod(operands[0].shape)
        matrix = linear.bind([np.eye(size).reshape(size, *operands[0].shape)], params)
        return [[np.flatnonzero(row).tolist()] for row in matrix.reshape(size, operation.size).T]
    return None


def _counted(x: Operation | Constant) -> Any:
    return np.arange(math.prod(x.shape)).reshape(x.shape)


def _only_restates(operation: Operation) -> bool:
    """Whether it adds, drops or stretches axes of length 1, as broadcasting and `@` do."""
    if operation.primitive not in (RESHAPE, PART, SLICE):
        return operation.primitive in (BROADCAST, SPREAD)
    if operation.primitive is not RESHAPE and any(r.step < 0 for r in operation.params.where):
        return False
    old, new = ([n for n in x.shape if n != 1] for x in (operation.operands[0], operation))
    return old == new


def _is_sum(operation: Operation) -> bool:
    return operation.primitive is CUMSUM or isinstance(operation.primitive, Linear)


class _Builder:
    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._bundles: dict[Operation, Bundle] = {}
        self.nodes = Nodes([], [], [])

    def _bundle(self, x: Operation | Constant) -> Bundle:
        if isinstance(x, Operation):
            return self._bundles[x]
        if not x.shape:
            return _elements([x])
        if (size := math.prod(x.shape)) > self._largest:
            return Bundle([x], None)
        return _elements([Constant(element(x.value, i), ()) for i in range(size)])

    def _is_small(self, operation: Operation, operands: Sequence[Bundle] = ()) -> bool:
        return operation.size <= self._largest and all(x.positions is not None for x in operands)

    def _named(self, name: str, operation: Operation) -> Iterator[Node]:
        for i in range(operation.size):
            yield Node(element_name(name, operation.shape, i), operation, i, ())

    def add_input(self, name: str, operation: Operation) -> None:
        if self._is_small(operation):
            nodes = list(self._named(name, operation))
            self._bundles[operation] = _elements(nodes, name)
        else:
            nodes = [Node(name, operation, None, operation.shape)]
            self._bundles[operation] = _whole(nodes[0])
        self.nodes.inputs.extend(nodes)

    def add_output(self, name: str, operation: Operation) -> None:
        source = self._bundle(operation.operands[0])
        if not self._is_small(operation, [source]):
            self.nodes.outputs.append(Node(name, operation, None, operation.shape, [source]))
            return
        for i, node in enumerate(self._named(name, operation)):
            node.operands = [source.at([i])]
            self.nodes.outputs.append(node)

    def add(self, operation: Operation) -> None:
        operands = list(map(self._bundle, operation.operands))
        is_small = self._is_small(operation, operands)
        if not operation.size:
            bundle = _elements([])
        elif is_small and operation.primitive is CONCATENATE:
            bundle = _joined(operation, operands)
        elif is_small and (reads := _reads(operation)) is not None:
            bundle = _elements(
                [self._element(operation, i, operands, row) for i, row in enumerate(reads)]
            )
        elif _only_restates(operation):
            bundle = operands[0]._replace(positions=None)
            _adopt_shape(bundle.items[0], operation)
        else:
            bundle = _whole(self._node(operation, None, operands))
        self._bundles[operation] = bundle

    def _element(
        self, operation: Operation, i: int, operands: list[Bundle], reads: list[Sequence[int]]
    ) -> Node | Constant:
        parts = [x.at(positions) for x, positions in zip(operands, reads, strict=True)]
        if _is_sum(operation) and len(reads[0]) <= 1:
            return parts[0].items[0] if reads[0] else _ZERO
        return self._node(operation, i, parts)

    def _node(self, operation: Operation, position: int | None, operands: list[Bundle]) -> Node:
        shape = operation.shape if position is None and operation.size > 1 else ()
        node = Node("", operation, position, shape, operands)
        self.nodes.operations.append(node)
        return node


def _joined(operation: Operation, operands: list[Bundle]) -> Bundle:
    places = positions_end_to_end([x.shape for x in operation.operands])
    items = [item for x in operands for item in x.items]
    return _elements([items[i] for i in np.concatenate(places, operation.params).flat])


def _adopt_shape(item: Node | Constant, reshaped: Operation) -> None:
    """A product or a reduction has axes of length 1 that the user never sees."""
    if (
        isinstance(item, Node)
        and isinstance(item.operation.primitive, Product | Mapping)
        and reshaped.primitive is RESHAPE
        and item.operation is reshaped.operands[0]
        and len(reshaped.shape) < len(item.shape)
    ):
        item.shape = reshaped.shape


def _fits(recording: Recording, room: int) -> bool:
    """Whether to go element by element: not if that is what makes the graph outgrow `room`."""
    sizes = [
        x.size if x.size <= SMALL else 1
        for x in recording.operations
        if not isinstance(x.primitive, Linear) and x.primitive is not CONCATENATE
    ]
    return sum(sizes) <= max(room, 2 * len(sizes))


def make_nodes(
    recording: Recording, inputs: Sequence[str], outputs: Sequence[str], prefix: str, room: int
) -> Nodes:
    """`inputs` and `outputs` name the leaves. The other nodes are numbered after `prefix`."""
    builder = _Builder(SMALL if _fits(recording, room) else 1)
    for name, operation in zip(inputs, recording.inputs, strict=True):
        builder.add_input(name, operation)
    for operation in recording.operations:
        builder.add(operation)
    for name, operation in zip(outputs, recording.outputs, strict=True):
        builder.add_output(name, operation)
    return _number_operations(builder.nodes, prefix)


def _number_operations(nodes: Nodes, prefix: str) -> Nodes:
    """Name the operations, less the elements that were computed with others and never read."""
    read = {id(x) for node in nodes.outputs for x in node.operands[0].items}
    for node in reversed(nodes.operations):
        if id(node) in read:
            read.update(id(x) for operand in node.operands for x in operand.items)
    operations = [node for node in nodes.operations if id(node) in read]
    for i, node in enumerate(operations, 1):
        node.name = f"{prefix}{i}"
    return nodes._replace(operations=operations)
