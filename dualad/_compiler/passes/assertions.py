"""Turning assertions into data, which is all that an engine knows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dualad._compiler.ir.control import (
    ASSERT,
    SCAN,
    WHILE,
    Failure,
    Loop,
    failures_of,
    has_effect,
)
from dualad._compiler.ir.graph import Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.ir.promotion import BOOL
from dualad._compiler.passes.rewriting import copy, emit, traced
from dualad._core.values import FLOAT64, Number
from dualad._rules.elementwise import m
from dualad._rules.integers import cast_to

#: For each kind of assertion, whether the row has failed one so far
Flags: TypeAlias = dict[Failure, Number]


def discharge(graph: Graph) -> Graph:
    """`graph` without assertions, and with each row's status as its last output, if it had any."""
    if ASSERT not in graph.primitives:
        return graph
    # In the type of the results, the status does not change the precision of a kernel.
    real = next((var.dtype for var in graph.outputs if var.dtype.kind == "f"), FLOAT64)

    def function(inputs: list[Number]) -> list[Number]:
        flags: Flags = dict.fromkeys(failures_of(graph), np.False_)
        outputs = _threaded(graph, inputs, flags)
        terms = (m.multiply(cast_to(real)(flag), float(kind)) for kind, flag in flags.items())
        return [*outputs, functools.reduce(m.add, terms)]

    return traced(function, graph.inputs, graph.intervals)


def _threaded(graph: Graph, inputs: Sequence[Number], flags: Flags) -> list[Number]:
    """Copy `graph`, and keep `flags` up to date."""

    def step(node: Node, operands: list[Number]) -> Sequence[Number]:
        if node.primitive is ASSERT:
            flags[node.params] = m.logical_or(flags[node.params], m.logical_not(operands[0]))
            return ()
        if node.primitive is WHILE:  # a row that has failed could go on for ever
            operands[0] = _unless_failed(operands[0], flags)
        if isinstance(node.params, Loop) and (
            has_effect(node) or WHILE in node.params.body.primitives
        ):
            return _loop(node, operands, flags)
        return copy(node, operands)

    return interpret(graph, inputs, step)


def _unless_failed(going: Number, flags: Flags) -> Number:
    return m.logical_and(going, m.logical_not(functools.reduce(m.logical_or, flags.values())))


def _loop(node: Node, operands: list[Number], flags: Flags) -> list[Number]:
    """The flags become the last carries."""
    loop: Loop = node.params
    cut, end = loop.carries, loop.carries + len(flags)
    types = [Var((), BOOL)] * len(flags)

    def body(inputs: list[Number]) -> list[Number]:
        own = dict(zip(flags, inputs[cut:end], strict=True))
        outputs = _threaded(loop.body, [*inputs[:cut], *inputs[end:]], own)
        if node.primitive is WHILE:
            outputs[0] = _unless_failed(outputs[0], own)
        return [*outputs[:cut], *own.values(), *outputs[cut:]]

    inputs = [*loop.body.inputs[:cut], *types, *loop.body.inputs[cut:]]
    wider = dataclasses.replace(
        loop, graphs=(traced(body, inputs, loop.body.intervals),), carries=end
    )
    results = emit(
        WHILE if node.primitive is WHILE else SCAN,
        [*operands[:cut], *flags.values(), *operands[cut:]],
        wider,
        [*node.results[:cut], *types, *node.results[cut:]],
    )
    flags.update(zip(list(flags), results[cut:end], strict=True))
    return [*results[:cut], *results[end:]]
