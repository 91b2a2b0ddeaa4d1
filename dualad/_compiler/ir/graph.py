"""The expression graph. `recorder.py` builds one, and `engine.py` evaluates it.

A graph is a list of nodes in the order of evaluation; a node names its operands by position.
Nodes are whole array operations, so a graph's size does not follow the size of the data.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import Number, Primitive, Shape, Value
from dualad._domains.interval.interval import Interval

# The leaves. The spec of an input is its number; that of a constant is its value.
#: An input that differs from point to point
BATCHED = Primitive("point", NotImplemented)
#: An input that all points share
UNIFORM = Primitive("shared", NotImplemented)
CONSTANT = Primitive("constant", NotImplemented)


def is_foreign(x: Number) -> bool:
    """Whether `x` is a value that no kernel can take: an `mpf`, or another transform's."""
    return isinstance(x, Value) and not isinstance(x, Interval)


class Node(NamedTuple):
    primitive: Primitive
    args: tuple[int, ...]
    params: Any
    shape: Shape
    dtype: np.dtype[Any]


class Graph(NamedTuple):
    nodes: list[Node]
    outputs: list[int]
    #: The dtype of every real node
    real: np.dtype[Any]
    #: Whether it is to be evaluated in interval arithmetic
    intervals: bool

    @property
    def results(self) -> list[Node]:
        """The nodes of the outputs."""
        return [self.nodes[i] for i in self.outputs]

    @property
    def constants(self) -> list[Number]:
        """Those of its loops' bodies too."""
        own = [node.params for node in self.nodes if node.primitive is CONSTANT]
        bodies = [node.params.graph for node in self.nodes if isinstance(node.params, Subgraph)]
        return own + [constant for body in bodies for constant in body.constants]

    @property
    def captures(self) -> bool:
        """Whether a constant is a traced value of an enclosing transform."""
        return any(map(is_foreign, self.constants))


class Subgraph:
    """The spec of a node that runs a graph of its own.

    It runs `rounds` times. If it `stops`, it ends early once its first output is false in all rows.
    """

    def __init__(self, graph: Graph, rounds: int, stops: bool) -> None:
        self.graph, self.rounds, self.stops = graph, rounds, stops
