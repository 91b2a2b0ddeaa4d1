"""A graph without loops as a Python function, for a solver that calls it thousands of times.

A small graph runs on Python's floats, and a larger one as a row of NumPy calls. Neither needs a
launch or a compiler. No name or text of the user's reaches the source.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.analysis import dependents, pruned, read_by
from dualad._compiler.ir.control import CALL, real_parts
from dualad._compiler.ir.costs import VIEWS
from dualad._compiler.ir.evaluator import rebind
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Var
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.python import as_function, is_straight
from dualad._core.values import Number, Primitive
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, WHERE, Trait
from dualad._rules.contractions import MATMUL, STRONG_MATMUL, Product
from dualad._rules.elementwise import m
from dualad._rules.floats import TROUBLE
from dualad._rules.indexing import GATHER
from dualad._rules.structure import PERMUTE, RESHAPE, SLICE, SUM, TAKE, Concatenate, Linear, Move
from dualad.errors import DeviceError

#: From a float and some flat arrays to a new flat array
Call: TypeAlias = Callable[..., Any]
#: From what to call where the result is NaN, and the parameters, to such a function
Bind: TypeAlias = Callable[..., Call]

#: A call of NumPy's takes as long as this many operations on Python's floats.
_NUMPY = 16
_OPERATORS: dict[Primitive, str] = {m.add: "+", ACCUMULATE: "+", m.subtract: "-", m.divide: "/"}
_OPERATORS |= {m.multiply: "*", MATMUL: "@"}
#: NumPy's scalars have operators that are ten times as quick as its functions.
_ON_SCALARS: dict[Primitive, str] = {
    WHERE: "{1} if {0} else {2}",
    m.less: "{} < {}",
    m.less_equal: "{} <= {}",
    m.greater: "{} > {}",
    m.greater_equal: "{} >= {}",
    m.equal: "{} == {}",
    m.isnan: "{0} != {0}",
    m.negative: "-{}",
    m.logical_and: "booleans[bool({} and {})]",
    m.logical_or: "booleans[bool({} or {})]",
    m.logical_not: "booleans[not {}]",
    m.stop_gradient: "{}",
}
#: These give NaN where a zero had to win.
_SPECULATIVE = {STRONG_MULTIPLY: "*", STRONG_MATMUL: "@"}


_TEMPLATE = """
def bind(otherwise, {parameters}):
    {once}
    {decorator}
    def run({variables}):
        try:
            {each}
            if not isnan({total}):
                return {result}
        except TROUBLE:  # which NumPy's LinAlgError is among
            return otherwise({variables})
        return {failed}
    return run
"""


class Callback:
    """The inputs of `graph` are a scalar, arrays, and from position `count` on the parameters.

    It has one output, and no assertions.
    """

    def __init__(self, graph: Graph, count: int) -> None:
        self._graph = graph = _without_repeated_reshapes(graph)
        self._count, self._names = count, {x: f"v{k}" for k, x in enumerate(graph.inputs)}
        self._varying = dependents(graph, [k < count for k in range(len(graph.inputs))])
        self._quick = self._on_floats() or self._on_numpy(is_exact=False)

    def _made(self, known: dict[str, Any], once: list[str], each: list[str], **parts: str) -> Bind:
        given = list(self._names.values())
        variables = ", ".join(given[: self._count])
        source = _TEMPLATE.format(
            parameters=", ".join(given[self._count :]),
            variables=variables,
            once="\n    ".join(once),
            each="\n            ".join(each),
            **{"decorator": "", "failed": f"otherwise({variables})", **parts},
        )
        exec(source, names := {"TROUBLE": TROUBLE, "isnan": math.isnan, **known})
        return np.errstate(all="ignore")(names["bind"])

    def _on_floats(self) -> Bind | None:
        """None unless that is quicker than NumPy."""
        graph, count = self._graph, self._count
        nodes = [node for node in graph.nodes if node.result in self._varying]
        cost = sum(_NUMPY // 4 if node.primitive in VIEWS else _NUMPY for node in nodes)
        moved = sum(var.size for var in (*graph.inputs[:count], *graph.outputs))
        if moved + sum(map(_operations, nodes)) > 2 * cost:
            return None
        try:
            lowered = Executable(graph, [True] * len(graph.inputs), CaptureState()).lowered()
        except DeviceError:
            return None
        if not is_straight(program := lowered.program) or program.work > cost + 3 * _NUMPY:
            return None
        given = list(self._names.values())
        lists = [f"[float({given[0]})]", *(f"{x}.tolist()" for x in given[1:count]), *given[count:]]
        args = ", ".join(lists[program.sources[memory]] for memory in program.memories("point"))
        return self._made(
            {"function": as_function(program), "array": np.array, "ravel": np.ravel},
            [f"{x} = ravel({x}).tolist()" for x in given[count:]],
            [f"result = function({args})[0]"],
            total="sum(result)",
            result="array(result, float)",
        )

    def _on_numpy(self, is_exact: bool) -> Bind:
        """What the parameters alone decide is computed once."""
        graph, speculative = self._graph, set() if is_exact else _speculative(self._graph)
        names = self._names | {var: f"w{k}" for k, var in enumerate(graph.positions)}
        known: dict[str, Any] = {"quiet": np.errstate(all="ignore")}
        known["booleans"] = np.False_, np.True_

        def constant(value: Any) -> str:
            known[name := f"c{len(known)}"] = value
            return name

        (t, *arrays), once, each = graph.inputs[: self._count], list[str](), list[str]()
        if t in read_by(graph):
            each.append(f"t = {constant(np.float64)}({names[t]})")
            names[t] = "t"
        for var in (x for x in arrays if len(x.shape) > 1):
            each.append(f"{names[var]}_ = {names[var]}.reshape({var.shape})")
            names[var] += "_"
        for node in graph.nodes:
            args = [names[var] for var in node.args]
            targets = ", ".join(names[var] for var in node.results) + "," * (node.primitive is CALL)
            line = f"{targets} = {_expression(node, args, constant, speculative)}"
            (each if node.result in self._varying else once).append(line)
        each.append(f"result = {names[graph.outputs[0]]}.flatten()")
        parts = {"decorator": "@quiet", "total": "result.dot(result)", "result": "result"}
        return self._made(known, once, each, **parts, **({"failed": "result"} if is_exact else {}))

    @cached_property
    def _exact(self) -> Bind:
        return self._on_numpy(is_exact=True)

    def bound(self, parameters: Sequence[Any], otherwise: Call | None = None) -> Call:
        """The function for these parameters. Where it gives NaN, `otherwise` is called instead."""
        exact: list[Call] = []

        def undefined(*_: Any) -> Any:
            return np.full(self._graph.outputs[0].size, np.nan)

        def tried(bind: Bind, fallback: Call) -> Call:
            try:
                return bind(fallback, *parameters)
            except TROUBLE:
                return fallback

        def careful(*variables: Any) -> Any:
            exact.extend([] if exact else [tried(self._exact, undefined)])
            result = exact[0](*variables)
            return otherwise(*variables) if otherwise and np.isnan(result).any() else result

        return tried(self._quick, careful)


def _without_repeated_reshapes(graph: Graph) -> Graph:
    """Each reshape starts from the array that was computed, or is left out if that will do."""
    sources, same, nodes = dict[Var, Var](), dict[Var, Var](), []
    for node in graph.nodes:
        args = tuple(same.get(var, var) for var in node.args)
        if node.primitive is RESHAPE:
            sources[node.result] = source = sources.get(args[0], args[0])
            if source.shape == node.result.shape:
                same[node.result] = source
                continue
            node = node._replace(params=Move(source.shape, node.result.shape))
            args = (source,)
        nodes.append(node._replace(args=args))
    return pruned(Graph(graph.inputs, nodes, [same.get(var, var) for var in graph.outputs]))


def _called(call: Any, *operands: Any) -> list[Number]:
    """A call applies its primitive as it is, which is often one routine of NumPy's."""
    return real_parts([rebind(call, operands)])


def _operations(node: Node) -> int:
    """About how many a scalar program has for it."""
    if node.primitive is CALL:
        return sum(map(_operations, node.params.body.nodes))
    if node.primitive in VIEWS or isinstance(node.primitive, Concatenate) or not node.args:
        return 0
    if isinstance(node.primitive, Product):
        return 2 * node.result.size * node.args[0].shape[-1]
    return max(var.size for var in (*node.args, *node.results))


def _speculative(graph: Graph) -> set[Var]:
    """The results whose NaN is sure to reach the output, if they count at all."""
    hidden: set[Var] = set()
    for node in reversed(graph.nodes):
        primitive = node.primitive
        if not hidden.isdisjoint(node.results):
            hidden.update(node.args)
        elif primitive is WHERE:
            hidden.add(node.args[0])
        elif not isinstance(primitive, Linear | Concatenate | Product):
            keeps_nan = Trait.KEEPS_NAN in getattr(primitive, "traits", Trait.NONE)
            hidden.update(() if keeps_nan else node.args)
    return graph.positions.keys() - hidden


def _keeps_type(node: Node) -> bool:
    """Whether no operand needs promotion to the type of the result."""
    own = node.args[len(node.primitive.verbatim) :]
    return node.result.dtype.kind == "b" or all(x.dtype == node.result.dtype for x in own)


def _expression(
    node: Node, args: list[str], constant: Callable[[Any], str], speculative: set[Var]
) -> str:
    primitive, params, shape = node.primitive, node.params, node.result.shape
    if primitive is CONSTANT:
        return constant(params)
    if primitive is CALL:
        return f"{constant(_called)}({constant(params)}, {', '.join(args)})"
    symbol = _OPERATORS.get(primitive) or (
        node.result in speculative and _SPECULATIVE.get(primitive)
    )
    if symbol == "@" and all(len(var.shape) == 2 for var in node.args):
        return f"{args[0]}.dot({args[1]})"
    if symbol:
        return f"{args[0]} {symbol} {args[1]}"
    if primitive in _ON_SCALARS and not shape and _keeps_type(node):
        return _ON_SCALARS[primitive].format(*args)
    if primitive is GATHER and len(params.old) == 1 and not node.args[1].shape:
        return f"{args[0]}[..., min(max(int({args[1]}), 0), {params.old[0] - 1})][()]"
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
    if type(primitive).bind is not Primitive.bind:
        return f"{constant(primitive.bind)}([{', '.join(args)}], {constant(params)})"
    given = args if params is None else [*args, constant(params)]
    return f"{constant(primitive.evaluate)}({', '.join(given)})"
