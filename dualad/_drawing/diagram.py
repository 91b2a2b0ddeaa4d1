"""A graph as text alone, cut down to a readable size: what the table, DOT and SVG all show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, lift, shape_of
from dualad._drawing import wording
from dualad._drawing.nodes import Node, Nodes
from dualad._drawing.recording import Constant, Operation, glimpse
from dualad._rules.chain import WHERE, Scaled
from dualad._rules.complexes import Complex, Part
from dualad._rules.structure import PART, SLICE, TAKE, Piece, assemble, broadcast, is_boolean

Kind: TypeAlias = Literal["input", "operation", "output", "gap"]


class Box(NamedTuple):
    """A node, or a gap that stands for many. An empty text does not apply."""

    kind: Kind
    name: str
    formula: str = ""
    shape: str = ""
    value: str = ""
    tangent: str = ""
    adjoint: str = ""


class Arrow(NamedTuple):
    source: int
    target: int
    #: Empty if it is a matrix, or has a gap at one end
    partial: str


class Captions(NamedTuple):
    title: str
    #: What the tangent and the adjoint of a node `v` mean
    tangent: str
    adjoint: str


class Diagram(NamedTuple):
    captions: Captions
    boxes: list[Box]
    arrows: list[Arrow]


def _box(node: Node, kind: Kind) -> Box:
    operation = node.operation

    def text(x: Number | None) -> str:
        if node.position is None:
            return wording.glimpse_text(x, operation.size)
        return wording.element_text(x, node.position)

    formula = {"input": lambda _: "", "operation": wording.formula, "output": wording.source}[kind]
    numbers = map(text, (operation.value, operation.tangent, operation.adjoint))
    return Box(kind, node.name, formula(node), str(node.shape or ""), *numbers)


def _gradients(operation: Operation, position: int) -> list[Number]:
    """The derivative of one element of the result with respect to each operand."""
    unit = lift(np.eye(1, operation.size, position).reshape(operation.shape), operation.value)
    parts = operation.linear.pull(unit, ())
    return [assemble([part]) if isinstance(part, Piece) else part for part in parts]


def _factor_text(factor: Number, operation: Operation) -> str:
    """The partials of an elementwise operation on whole arrays."""
    if factor is not None and is_boolean(factor):
        factor = WHERE(factor, 1.0, 0.0)
    if math.prod(shape_of(factor)) > 1:
        return wording.glimpse_text(glimpse(broadcast(factor, operation.shape)), operation.size)
    return wording.element_text(factor, 0)


def _edges(node: Node) -> Iterator[tuple[Node, str]]:
    """Each node that `node` reads, as often as it does, with the partial derivative."""
    operation = node.operation
    gradients = factors = None
    # The partial derivative of an indexing is a row of zeros and a one, which would say nothing.
    picks = operation.primitive in (TAKE, SLICE, PART)
    if operation.primitive and not picks and not isinstance(operation.primitive, Part | Complex):
        if node.position is not None or operation.size == 1:
            gradients = _gradients(operation, node.position or 0)
        elif isinstance(operation.linear, Scaled):
            factors = operation.linear.factors()
    for k, operand in enumerate(node.operands):
        for i, item in enumerate(operand.items):
            if not isinstance(item, Node):
                continue
            if gradients is not None and operand.positions is not None:
                yield item, wording.element_text(gradients[k], operand.positions[i])
            elif len(operand.items) > 1:
                yield item, ""
            elif gradients is not None and _is_all_of(item, operation.operands[k]):
                gradient = gradients[k] if gradients[k] is None else glimpse(gradients[k])
                yield item, wording.glimpse_text(gradient, item.operation.size)
            else:
                yield item, "" if factors is None else _factor_text(factors[k], operation)


def _is_all_of(node: Node, operand: Operation | Constant) -> bool:
    """Whether `operand` holds the array of `node` once, and not stretched."""
    return node.position is None and node.operation.size == math.prod(operand.shape)


def _cut(nodes: list[Node], most: int) -> tuple[list[Node], list[Node], list[Node]]:
    """The first nodes, those that are left out, and the last ones."""
    if len(nodes) <= most:
        return nodes, [], []
    kept = most // 4
    return nodes[:kept], nodes[kept:-kept], nodes[-kept:]


@np.errstate(all="ignore")  # The rules' arithmetic must not warn.
def make_diagram(nodes: Nodes, captions: Captions, room: int) -> Diagram:
    """At most `room` operations are shown, and half as many inputs and outputs."""
    boxes: list[Box] = []
    places: dict[Node, int] = {}
    groups: list[tuple[Kind, list[Node], int]] = [
        ("input", nodes.inputs, room // 2),
        ("operation", nodes.operations, room),
        ("output", nodes.outputs, room // 2),
    ]
    for kind, group, most in groups:
        first, hidden, last = _cut(group, most)
        for node in first:
            places[node] = len(boxes)
            boxes.append(_box(node, kind))
        if hidden:
            places.update(dict.fromkeys(hidden, len(boxes)))
            boxes.append(Box("gap", wording.counted(len(hidden), f"more {kind}")))
        for node in last:
            places[node] = len(boxes)
            boxes.append(_box(node, kind))
    arrows, at_gaps = [], set[tuple[int, int]]()
    for node, target in places.items():
        if boxes[target].kind == "gap":
            items = (item for operand in node.operands for item in operand.items)
            at_gaps.update((places[item], target) for item in items if isinstance(item, Node))
            continue
        for item, partial in _edges(node):
            if boxes[places[item]].kind == "gap":
                at_gaps.add((places[item], target))
            else:
                arrows.append(Arrow(places[item], target, partial))
    arrows += [Arrow(source, target, "") for source, target in sorted(at_gaps) if source != target]
    return Diagram(captions, boxes, arrows)
