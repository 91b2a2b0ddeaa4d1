"""The graph IR: typed variables, and nodes that compute some variables from others.

A graph is a list of nodes in the order of evaluation, in which each variable is defined once.
Nodes are whole array operations, so the size of a graph does not follow the size of the data.
A graph is about one point. Its caller says which of the inputs differ from row to row.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from dualad._core.values import Primitive, Shape, Value
from dualad._domains.interval.interval import Interval
from dualad._rules.structure import Move

#: It has no operands. Its parameter is its value: a plain number or array, or an `Interval`.
CONSTANT = Primitive("constant", NotImplemented)


@dataclass(eq=False, slots=True)
class Var:
    """An array of Booleans, of integers or of floats. A complex number is two variables."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def fresh(self, lead: Shape = ()) -> Var:
        """A new variable of this type, with the axes `lead` in front."""
        return Var(lead + self.shape, self.dtype)


class Node(NamedTuple):
    primitive: Primitive
    args: tuple[Var, ...]
    params: Any
    results: tuple[Var, ...]

    @property
    def result(self) -> Var:
        """The result of a node that has just one."""
        return self.results[0]

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.params.graphs if isinstance(self.params, Regions) else ()


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: list[Var]
    nodes: list[Node]
    outputs: list[Var]
    #: Whether it is to be evaluated in interval arithmetic
    intervals: bool = False

    def walk(self) -> Iterator[Node]:
        """All nodes, those inside regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    @cached_property
    def primitives(self) -> frozenset[Primitive]:
        """All that it holds, inside regions too."""
        inner = (region.primitives for node in self.nodes for region in node.regions)
        return frozenset(node.primitive for node in self.nodes).union(*inner)

    @cached_property
    def positions(self) -> dict[Var, int]:
        """For each variable that is no input, the position of the node that defines it."""
        return {var: i for i, node in enumerate(self.nodes) for var in node.results}

    @cached_property
    def expiring(self) -> list[list[Var]]:
        """For each node, the variables that nothing needs after it."""
        last = {var: i for i, node in enumerate(self.nodes) for var in node.args}
        for var in self.outputs:
            last.pop(var, None)
        expiring: list[list[Var]] = [[] for _ in self.nodes]
        for var, i in last.items():
            expiring[i].append(var)
        return expiring

    @cached_property
    def content(self) -> Hashable:
        """Equal for two graphs that differ only in the identity of their variables."""
        every = [*self.inputs, *(var for node in self.nodes for var in node.results)]
        number = {var: i for i, var in enumerate(every)}.__getitem__
        nodes = (
            (node.primitive.name, *map(number, node.args), content_of(node.params))
            for node in self.nodes
        )
        types = tuple((var.shape, var.dtype) for var in every)
        return types, tuple(nodes), tuple(map(number, self.outputs))


@dataclass(frozen=True, eq=False)
class Regions:
    """The parameters of a node that runs graphs of its own. `control.py` has the kinds.

    A region is closed: all that it reads from outside comes in through its inputs.
    """

    graphs: tuple[Graph, ...]

    @property
    def body(self) -> Graph:
        return self.graphs[0]

    def mapped(self, function: Callable[[Graph], Graph]) -> Self:
        return dataclasses.replace(self, graphs=tuple(map(function, self.graphs)))

    @property
    def settings(self) -> dict[str, Any]:
        """Its other fields."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}


def content_of(params: Any) -> Hashable:
    """What makes the parameters of two nodes the same."""
    if isinstance(params, np.ndarray | np.generic):
        return params.dtype, params.shape, params.tobytes()
    if isinstance(params, Move):
        return params.by_value
    if isinstance(params, Interval):
        return params.dtype, *map(content_of, map(np.asarray, params._ends))
    if isinstance(params, Regions):
        settings = map(content_of, params.settings.values())
        return *(graph.content for graph in params.graphs), *settings
    if isinstance(params, Primitive):
        return params.name
    return id(params) if isinstance(params, Value) else params
