"""Lowering a graph to a scalar program: which graphs can be, and how far their axes are unrolled.

Short axes are unrolled, so that the zeros in them fold away. Long axes become loops, so that the
size of a program does not follow that of the data. `fusion.py` explains the method.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualad._compiler.ir.control import COND, SCAN, WHILE
from dualad._compiler.ir.graph import CONSTANT, Graph
from dualad._compiler.lowering.program import PRIMITIVES, Program
from dualad._compiler.lowering.regions import RegionLowering
from dualad._compiler.lowering.storage import Home, TooLarge, Unit
from dualad._core.values import Primitive
from dualad._rules.chain import ELEMENTWISE, ExtraElementwise
from dualad._rules.contractions import Extremum, Product
from dualad._rules.indexing import GATHER, UPDATE
from dualad._rules.integers import Cast
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import Concatenate, Linear

#: The longest axis to unroll, tried in turn until the program is small enough
_UNROLL = (32, 8, 3, 1)
#: Compile time grows faster than the program; this many operations take about a second.
_COMFORTABLE = 8_000
#: A limit on unrolling is given up once this many elements have been asked for.
_MOST_REQUESTS = 200_000


def can_lower(primitive: Primitive, intervals: bool) -> bool:
    """Whether a prepared graph that holds `primitive` has a scalar program."""
    if isinstance(primitive, Cast | Linear | Concatenate | Extremum | Product):
        return True
    if isinstance(primitive, ExtraElementwise):
        is_ours = PRIMITIVES.get(primitive.name) is primitive or primitive.in_kernels is not None
        return is_ours and not intervals
    known = CONSTANT, COND, SCAN, WHILE, GATHER, UPDATE, CUMSUM, ELEMENTWISE.get(primitive.name)
    return primitive in known


def lower(graph: Graph, batched: Sequence[bool], is_single: bool = False) -> Program:
    """The most unrolled program for `graph` that is comfortably small, or else the smallest.

    The inputs that are not `batched` become tables. If it `is_single`, float64 becomes float32.
    """
    programs = []
    variables = [*graph.inputs, *(var for node in graph.walk() for var in node.results)]
    lengths = {length for var in variables for length in var.shape}
    for unroll, next_unroll in zip(_UNROLL, (*_UNROLL[1:], None), strict=True):
        if next_unroll and not any(next_unroll < length <= unroll for length in lengths):
            continue
        budget = _MOST_REQUESTS + 4 * len(variables) if next_unroll else math.inf
        try:
            programs.append(
                _lowered(graph, batched, Unit(Program(graph.intervals, is_single), unroll, budget))
            )
        except TooLarge:
            continue
        if programs[-1].length <= _COMFORTABLE:
            break
    return min(programs, key=lambda program: program.length)


def _lowered(graph: Graph, batched: Sequence[bool], unit: Unit) -> Program:
    lowering, program = RegionLowering(graph, batched, unit), unit.program
    inputs = [
        Home(lowering.storage.new("point" if has_rows else "table", var, source=k))
        for k, (var, has_rows) in enumerate(zip(graph.inputs, batched, strict=True))
    ]
    program.outputs = [lowering.storage.new("output", var) for var in graph.outputs]
    program.body = lowering.block(inputs, list(map(Home, program.outputs)))
    program.positions = [where.flat.ravel() for where in unit.positions]
    return program
