"""Constraint propagation: narrowing a box to where a function can have a given value.

One pass goes forward over the function's graph, and one back from the result, solving each
operation for its operands (HC4). It is itself traced, and so runs in the kernel. Only the elements
that the result surely needs are narrowed: another may be undefined and do no harm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dualad.core.values import Number, current
from dualad.rules.chain import WHERE
from dualad.rules.elementwise import m
from dualad.rules.structure import (
    BROADCAST,
    CONCATENATE,
    PERMUTE,
    RESHAPE,
    SLICE,
    SUM,
    TAKE,
    flat,
    positions_end_to_end,
    reshape,
    take,
)
from dualad.tracing.nodes import CONSTANT, POINT, Graph, Node

_MOVES = frozenset({BROADCAST, CONCATENATE, PERMUTE, RESHAPE, SLICE, TAKE})


def _quotient(y: Number, factor: Number, otherwise: Number) -> Number:
    return WHERE(m.greater(m.absolute(factor), 0.0), m.divide(y, factor), otherwise)


def _either_sign(size: Number, x: Number) -> Number:
    return WHERE(m.greater(x, 0.0), m.within(x, size, size), m.within(x, -size, -size))


#: For each operand, what it must lie in, given the result `y` and the operands
_SOLVED: dict[str, Sequence[Callable[..., Number]]] = {
    "add": (lambda y, a, b: y - b, lambda y, a, b: y - a),
    "subtract": (lambda y, a, b: y + b, lambda y, a, b: a - y),
    "multiply": (lambda y, a, b: _quotient(y, b, a), lambda y, a, b: _quotient(y, a, b)),
    "divide": (lambda y, a, b: y * b, lambda y, a, b: _quotient(a, y, b)),
    "negative": (lambda y, x: -y,),
    "square": (lambda y, x: _either_sign(m.sqrt(y), x),),
    "absolute": (_either_sign,),
    "sqrt": (lambda y, x: m.square(y),),
    "exp": (lambda y, x: m.log(y),),
    "log": (lambda y, x: m.exp(y),),
}


def _sum_of_others(x: Number) -> Number:
    terms = flat(x)
    before = np.cumulative_sum(terms, include_initial=True)[:-1]
    after = np.cumulative_sum(np.flip(terms), include_initial=True)[-2::-1]
    return reshape(current(before + after), x.shape)


def _solved(
    node: Node, y: Number, needed: Any, operands: Sequence[Number]
) -> Iterator[tuple[int, Number, Any]]:
    """For some operands: their place, what they must lie in, and the elements that this is for."""
    if node.primitive in _MOVES:
        places = positions_end_to_end([x.shape for x in operands])
        used = np.ravel(node.primitive.evaluate(*places, node.spec))
        source = np.full(sum(x.size for x in operands), -1)
        source[used[np.ravel(needed)]] = np.flatnonzero(needed)
        for k, own in enumerate(places):
            yield k, take(y, np.maximum(source[own], 0)), source[own] >= 0
    elif node.primitive is SUM and math.prod(node.shape) == 1:
        yield 0, reshape(y, ()) - _sum_of_others(operands[0]), np.ones(operands[0].shape, bool)
    else:
        for k, solve in enumerate(_SOLVED.get(node.primitive.name, ())):
            if operands[k].shape == node.shape:
                yield k, solve(y, *operands), needed


def narrowed(graph: Graph, x: Number, allowed: Number) -> Number:
    """The part of the box `x` where the one output of `graph` can lie in `allowed`."""
    values: list[Number] = []
    varies: list[bool] = []
    for primitive, args, spec, _, _ in graph.nodes:
        if args:
            values.append(primitive.bind([values[i] for i in args], spec))
        elif primitive is POINT:
            values.append(x)
        else:
            is_real = primitive is CONSTANT and spec.dtype.kind == "f"
            values.append(x._constant(spec) if is_real else spec)
        varies.append(primitive is POINT or any(varies[i] for i in args))
    (output,) = graph.outputs
    values[output] = m.within(values[output], allowed, allowed)
    needed = {output: np.ones(graph.nodes[output].shape, bool)}
    for index in reversed(range(len(graph.nodes))):
        node = graph.nodes[index]
        if node.primitive is POINT:
            return values[index]
        if index in needed and needed[index].any() and node.dtype.kind == "f":
            operands = [values[i] for i in node.args]
            for k, bound, mask in _solved(node, values[index], needed[index], operands):
                i = node.args[k]
                if varies[i] and graph.nodes[i].dtype.kind == "f":
                    values[i] = WHERE(mask, m.within(values[i], bound, bound), values[i])
                    needed[i] = np.asarray(needed.get(i, False) | mask)
    return x
