"""Graphs and programs of small functions, for the tests of the compiler's parts."""

from collections import Counter

import numpy as np

from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.pipeline.arguments import sort_arguments
from dualad._compiler.pipeline.traces import trace


def trace_of(f, *args, in_axes=0):
    return trace(f, sort_arguments(args, {}, in_axes))


def graph_of(f, *args, in_axes=0):
    return trace_of(f, *args, in_axes=in_axes).graph


def program_of(f, *args, in_axes=0):
    return trace_of(f, *args, in_axes=in_axes).executable.lowered().program


def census(graph):
    """How often each primitive occurs, inside regions too."""
    return Counter(node.primitive.name for node in graph.walk())


@np.errstate(all="ignore")
def evaluated(graph, *rows):
    """The outputs of a graph without assertions, all of whose inputs have rows."""
    evaluator = Evaluator(graph, [True] * len(rows))
    return evaluator.with_rows(evaluator(rows), len(rows[0]))
