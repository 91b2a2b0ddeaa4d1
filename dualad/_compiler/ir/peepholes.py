"""Rewrites that are made as a node is recorded.

Most keep a write to a few elements from touching the whole array. With them, the branches, masks
and derivatives of `u[i] = v` in a loop cost no more than it does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualad._compiler.ir.builder import GraphBuilder
from dualad._compiler.ir.graph import Node, Var
from dualad._core.values import Primitive
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, WHERE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, REPLACE, UPDATE
from dualad._rules.structure import BROADCAST, EMBED, RESHAPE, SLICE, Move

#: A longer chain of updates is a sum in its own right, and is not moved onto another.
_MOST_MOVED = 256


def rewritten(builder: GraphBuilder, primitive: Primitive, args: Sequence[Var]) -> Var | None:
    """A cheaper way to the result of an operation, if there is one."""
    if primitive is ACCUMULATE and args[0].shape == args[1].shape != ():
        return _restored(builder, *args) or _added(builder, *args) or _added(builder, *args[::-1])
    if primitive is WHERE and not args[0].shape and args[1].shape == args[2].shape != ():
        return _selected(builder, *args)
    if primitive is STRONG_MULTIPLY and not builder.intervals:
        return _with_fewer_divisions(builder, *args)
    return None


def _with_fewer_divisions(builder: GraphBuilder, derivative: Var, partial: Var) -> Var | None:
    """The partials of `y = a / b` are `1 / b` and `-y / b`, and one division serves for both."""
    node = builder.producer(partial)
    if node is None or node.primitive is not m.divide:
        return None
    negated, divisor = node.args
    sign = builder.producer(negated)
    quotient = builder.producer(sign.args[0]) if sign and sign.primitive is m.negative else None
    if quotient is None or quotient.primitive is not m.divide or quotient.args[1] is not divisor:
        return None
    inverse = builder.recorded(m.divide, (builder.constant(partial.dtype.type(1)), divisor))
    if inverse is None:
        return None
    (factor,) = builder.emit(STRONG_MULTIPLY, (negated, *inverse), None, [partial.fresh()])
    result = Var(np.broadcast_shapes(derivative.shape, partial.shape), partial.dtype)
    return builder.emit(STRONG_MULTIPLY, (derivative, factor), None, [result])[0]


def _updates(builder: GraphBuilder, var: Var) -> tuple[Var, list[Node]]:
    """The array that `var` was made from by updates alone, and those updates in order."""
    updates = []
    while (node := builder.producer(var)) is not None and node.primitive is UPDATE:
        updates.append(node)
        var = node.args[0]
    return var, updates[::-1]


def _is_zero(builder: GraphBuilder, var: Var) -> bool:
    while (node := builder.producer(var)) is not None and node.primitive in (BROADCAST, RESHAPE):
        var = node.args[0]
    value = builder.value_of(var)
    return value is not None and not np.any(value)


def _unshaped(builder: GraphBuilder, var: Var) -> Node | None:
    """The node whose result `var` only reshapes."""
    while (node := builder.producer(var)) is not None and node.primitive is RESHAPE:
        var = node.args[0]
    return node


def _restored(builder: GraphBuilder, total: Var, term: Var) -> Var | None:
    """The way back over `x[s] += y` clears that part of the cotangent, and adds it again."""
    cleared, placed = builder.producer(total), builder.producer(term)
    if cleared is None or placed is None or not placed.args:
        return None
    read, kinds = _unshaped(builder, placed.args[-1]), (cleared.primitive, placed.primitive)
    if read is None or read.args != cleared.args[:-1]:
        return None
    if kinds == (REPLACE, EMBED) and read.primitive is SLICE:
        is_same = read.params == cleared.params and placed.params.where == cleared.params.where
    elif kinds == (UPDATE, UPDATE) and read.primitive is GATHER:
        is_same = cleared.params.is_distinct and not cleared.params.adds and placed.params.adds
        is_same &= placed.args[1] is cleared.args[1] and _is_zero(builder, placed.args[0])
        is_same &= read.params.old == cleared.params.old == placed.params.old
    else:
        return None
    return cleared.args[0] if is_same and _is_zero(builder, cleared.args[-1]) else None


def _added(builder: GraphBuilder, total: Var, term: Var) -> Var | None:
    """Adding what was scattered among zeros is scattering it into the total."""
    root, updates = term, list[Node]()
    while (node := builder.producer(root)) and node.primitive is UPDATE and node.params.adds:
        if len(updates) == _MOST_MOVED:
            return None
        root, updates = node.args[0], [node, *updates]
    if not updates or not _is_zero(builder, root):
        return None
    for node in updates:
        (total,) = builder.emit(UPDATE, (total, *node.args[1:]), node.params, [total.fresh()])
    return total


def _selected(builder: GraphBuilder, condition: Var, a: Var, b: Var) -> Var | None:
    """A choice between two versions of one array is a choice of what to write into it."""
    (root, first), (other, second) = _updates(builder, a), _updates(builder, b)
    if root is not other or builder.intervals:
        return None
    while first and second and first[0] is second[0]:
        root, first, second = first[0].result, first[1:], second[1:]
    for updates, side in ((first, 1), (second, -1)):
        for node in updates:
            _, places, values = node.args
            if node.params.adds:
                idle = builder.constant(values.dtype.type(0))
            else:
                move = Move(node.params.old, node.params.new)
                (idle,) = builder.emit(GATHER, (root, places), move, [values.fresh()])
            choice = condition, *(values, idle)[::side]
            (values,) = builder.emit(WHERE, choice, None, [values.fresh()])
            (root,) = builder.emit(UPDATE, (root, places, values), node.params, [root.fresh()])
    return root
