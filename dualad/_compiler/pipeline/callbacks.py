"""A graph without loops as a Python function, for a solver that calls it thousands of times.

A small graph runs on Python's floats, and a larger one as a row of NumPy calls. Neither needs a
launch or a compiler. No name or text of the user's reaches the source.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.analysis import dependents
from dualad._compiler.ir.control import CALL
from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.ir.interpreter import interpret
from dualad._compiler.passes.rewriting import copy, rewrite
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.python import as_function, is_straight
from dualad._core.values import Number
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, WHERE, Trait
from dualad._rules.contractions import MATMUL, STRONG_MATMUL, Product
from dualad._rules.elementwise import m
from dualad._rules.floats import TROUBLE
from dualad._rules.structure import PERMUTE, RESHAPE, SLICE, SUM, TAKE, Concatenate, Linear
from dualad.errors import DeviceError

#: From a float and some flat arrays to a new flat array
Call: TypeAlias = Callable[..., Any]

#: A call of NumPy's takes as long as this many operations on Python's floats.
_NUMPY = 16
_OPERATORS = {m.add: "+", ACCUMULATE: "+", m.subtract: "-", m.multiply: "*", m.divide: "/"}
_OPERATORS |= {MATMUL: "@"}
#: These give NaN where a zero had to win.
_SPECULATIVE = {STRONG_MULTIPLY: "*", STRONG_MATMUL: "@"}


class Callback:
    """The inputs of `graph` are a scalar, arrays, and from position `count` on the parameters.

    It has one output, and no assertions. One that `is_rare` is not worth the time of lowering.
    """

    def __init__(self, graph: Graph, count: int, is_rare: bool = False) -> None:
        self._graph, self._count = rewrite(graph, {CALL}, _unless_direct), count
        self._varying = dependents(self._graph, [k < count for k in range(len(graph.inputs))])
        self._on_floats = None if is_rare else self._lowered()
        self._quick = None if self._on_floats else self._on_numpy(_speculative(self._graph))

    def _lowered(self) -> tuple[Callable[..., Any], Callable[[Any], Any]] | None:
        """The function on lists, and what picks its arguments, if that is quicker than NumPy."""
        graph = self._graph
        nodes = [node for node in graph.nodes if node.result in self._varying]
        cost = sum(_NUMPY // 4 if node.primitive in VIEWS else _NUMPY for node in nodes)
        moved = sum(var.size for var in (*graph.inputs[: self._count], *graph.outputs))
        if moved + sum(map(_operations, nodes)) > 2 * cost:
            return None
        with contextlib.suppress(DeviceError):
            program = (
                Executable(graph, [True] * len(graph.inputs), CaptureState()).lowered().program
            )
            if is_straight(program) and program.work < cost + 3 * _NUMPY:
                sources = [program.sources[memory] for memory in program.memories("point")]
                pick = operator.itemgetter(*sources) if len(sources) > 1 else None
                return as_function(program), pick or (lambda given: [given[k] for k in sources])
        return None

    @cached_property
    def _exact(self) -> Callable[..., Call]:
        return self._on_numpy(set())

    def _on_numpy(self, speculative: set[Var]) -> Callable[..., Call]:
        """From the parameters to the function. What they alone decide is computed once."""
        graph, count = self._graph, self._count
        names = {var: f"v{k}" for k, var in enumerate([*graph.inputs, *graph.positions])}
        known: dict[str, Any] = {"float64": np.float64, "quiet": np.errstate(all="ignore")}

        def constant(value: Any) -> str:
            known[name := f"c{len(known)}"] = value
            return name

        once, each = list[str](), [f"{names[graph.inputs[0]]} = float64({names[graph.inputs[0]]})"]
        each += [f"{names[x]} = {names[x]}.reshape({x.shape})" for x in graph.inputs[1:count]]
        for node in graph.nodes:
            args = [names[var] for var in node.args]
            text = _expression(node, args, constant, node.result in speculative)
            (each if node.result in self._varying else once).append(
                f"{names[node.result]} = {text}"
            )
        given = [names[var] for var in graph.inputs]
        lines = ["@quiet", f"def bind({', '.join(given[count:])}):"]
        lines += [
            f"    {line}" for line in (*once, "@quiet", f"def run({', '.join(given[:count])}):")
        ]
        lines += [f"        {line}" for line in each]
        lines += [f"        return {names[graph.outputs[0]]}.flatten()", "    return run"]
        exec("\n".join(lines), known)
        bind: Callable[..., Call] = known["bind"]
        return bind

    def bound(self, parameters: Sequence[Any], otherwise: Call | None = None) -> Call:
        """The function for these parameters. Where it gives NaN, `otherwise` is called instead."""
        exact: list[Call] = []

        def careful(*variables: Any) -> Any:
            try:
                exact.extend([] if exact else [self._exact(*parameters)])
                result = exact[0](*variables)
            except TROUBLE:  # which `LinAlgError` is among
                result = np.full(self._graph.outputs[0].size, np.nan)
            return otherwise(*variables) if otherwise and np.isnan(result).any() else result

        if self._on_floats is not None:
            lists = [np.ravel(x).tolist() for x in parameters]
            return partial(_call_on_floats, *self._on_floats, lists, careful)
        assert self._quick is not None
        try:
            return partial(_call_on_numpy, self._quick(*parameters), careful)
        except TROUBLE:
            return careful


def _call_on_floats(
    function: Callable[..., Any], pick: Any, lists: list[Any], careful: Call, t: float, *arrays: Any
) -> Any:
    try:
        result = function(*pick([[float(t)], *map(np.ndarray.tolist, arrays), *lists]))[0]
    except TROUBLE:
        return careful(t, *arrays)
    return careful(t, *arrays) if math.isnan(sum(result)) else np.array(result, float)


def _call_on_numpy(function: Call, careful: Call, *variables: Any) -> Any:
    try:
        result = function(*variables)
    except TROUBLE:
        return careful(*variables)
    return careful(*variables) if math.isnan(np.vdot(result, result)) else result


def _unless_direct(node: Node, operands: list[Number]) -> Sequence[Number] | None:
    """A call stays if its primitive can be applied as it is, as one routine of NumPy's."""
    if len(node.results) == 1 and not any(node.params.are_complex):
        return None
    return interpret(node.params.body, operands, copy)


def _operations(node: Node) -> int:
    """About how many a scalar program has for it."""
    if node.primitive in VIEWS or isinstance(node.primitive, Concatenate):
        return 0
    if isinstance(node.primitive, Product):
        return 2 * node.result.size * node.args[0].shape[-1]
    return max(var.size for var in (*node.args, node.result))


def _speculative(graph: Graph) -> set[Var]:
    """The results whose NaN is sure to reach the output, if they count at all."""
    hidden: set[Var] = set()
    for node in reversed(graph.nodes):
        primitive = node.primitive
        if node.result in hidden:
            hidden.update(node.args)
        elif primitive is WHERE:
            hidden.add(node.args[0])
        elif not isinstance(primitive, Linear | Concatenate | Product):
            keeps_nan = Trait.KEEPS_NAN in getattr(primitive, "traits", Trait.NONE)
            hidden.update(() if keeps_nan else node.args)
    return graph.positions.keys() - hidden


def _expression(
    node: Node, args: list[str], constant: Callable[[Any], str], is_speculative: bool
) -> str:
    primitive, params, shape = node.primitive, node.params, node.result.shape
    if primitive is CONSTANT:
        return constant(params)
    if primitive is CALL:
        operands = ", ".join(args[: len(params.are_complex)])
        return f"{constant(params.primitive.bind)}([{operands}], {constant(params.params)})"
    symbol = _OPERATORS.get(primitive) or (is_speculative and _SPECULATIVE.get(primitive))
    if symbol:
        return f"{args[0]} {symbol} {args[1]}"
    if primitive is RESHAPE:
        return f"{args[0]}.reshape({constant(shape)})" + "[()]" * (not shape)
    if primitive is SUM and params.changed_axes:
        return f"{constant(np.add.reduce)}({args[0]}, {params.changed_axes}, None, None, True)"
    if primitive is PERMUTE:
        skip = len(shape) - len(params.new)
        return f"{args[0]}.transpose({(*range(skip), *(skip + k for k in params.where))})"
    if primitive is SLICE:
        slices = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in params.where)
        return f"{args[0]}[{constant((..., *slices))}]"
    if primitive is TAKE and params.old and not params.new:
        place = tuple(map(int, np.unravel_index(params.where.flat, params.old)))
        return f"{args[0]}[{constant((..., *place) if shape else place)}]"
    given = args if params is None else [*args, constant(params)]
    return f"{constant(primitive.evaluate)}({', '.join(given)})"
