"""A graph as text, with one line for each node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dualad._compiler.ir.control import Call, Failure
from dualad._compiler.ir.graph import CONSTANT, Graph, Node, Regions, Var
from dualad._compiler.ir.routines import Routine
from dualad._core.values import Value
from dualad._rules.indexing import Write
from dualad._rules.structure import Move, Positions

#: A constant with more elements than this is not written out.
_LONGEST = 6


def type_text(dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> str:
    name = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    return f"{name}[{','.join(map(str, shape))}]" if shape else name


def _array_text(x: Any) -> str:
    if x.size > _LONGEST:
        return "..."
    return " ".join(str(x if isinstance(x, Value) else x.tolist()).split())


def _params_text(params: Any) -> str:
    if isinstance(params, Call | Routine):
        return params.primitive.name
    if isinstance(params, Regions):
        return ", ".join(f"{name}={value}" for name, value in params.settings.items() if value)
    if isinstance(params, Failure):
        return str(params.name).lower()
    if isinstance(params, Write):
        return "add" if params.adds else ""
    where = params.where if isinstance(params, Move) else params
    if isinstance(where, Positions):
        return _array_text(where.flat)
    if isinstance(where, tuple):
        parts = (f"{r.start}:{r.stop}:{r.step}" if type(r) is range else str(r) for r in where)
        return ", ".join(part.removesuffix(":1") if part.count(":") > 1 else part for part in parts)
    return "" if where is None else str(where)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Var, str] = {}
        self._count = 0

    def _declared(self, variables: list[Var] | tuple[Var, ...]) -> str:
        for var in variables:
            self._names[var], self._count = f"v{self._count}", self._count + 1
        return ", ".join(f"{self._names[x]}: {type_text(x.dtype, x.shape)}" for x in variables)

    def _used(self, variables: list[Var] | tuple[Var, ...]) -> str:
        return ", ".join(self._names[var] for var in variables)

    def graph(self, graph: Graph, title: str) -> Iterator[str]:
        yield f"{title}({self._declared(graph.inputs)}):"
        for node in graph.nodes:
            yield from (f"  {line}" for line in self._node(node))
        yield f"  return {self._used(graph.outputs)}"

    def _node(self, node: Node) -> Iterator[str]:
        if node.primitive is CONSTANT and not node.result.shape:
            self._names[node.result] = _array_text(node.params)
            return
        if node.primitive is CONSTANT:
            text = _array_text(node.params)
        else:
            params = _params_text(node.params)
            name = node.primitive.name.partition("(")[0]  # a cast's type is that of its result
            text = f"{name}{params and f'[{params}]'}({self._used(node.args)})"
        yield f"{self._declared(node.results)} = {text}" if node.results else text
        outside = dict(self._names) if node.regions else {}  # a region may reuse its variables
        for region in node.regions:
            yield from (f"  {line}" for line in self.graph(region, "region"))
        self._names |= outside


def graph_text(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, "graph"))
