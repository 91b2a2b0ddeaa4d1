"""The values of a growing graph's variables at a few rows, which show the branches taken."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._compiler.ir.builder import GraphBuilder
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Var
from dualad._compiler.passes import prepare
from dualad._core.values import Number, Traced, Value, common_domain, on_host, primal
from dualad._domains.interval.interval import Interval
from dualad.errors import needs_numbers

_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 21


class Sample:
    """Each value is computed when it is first asked for."""

    def __init__(
        self, builder: GraphBuilder, points: Mapping[Var, Number], shared: Mapping[Var, Number]
    ) -> None:
        self._builder, self._points, self._shared = builder, points, shared
        self._values: dict[Var, Number] = {}
        self._with_rows = set(points)

    @functools.cached_property
    def rows(self) -> int:
        """As many as fit, judged at the first branch by the size of the graph so far."""
        results = (var for node in self._builder.nodes for var in node.results)
        size = 1 + sum(var.size for var in (*self._builder.inputs, *results))
        given = next(iter(self._points.values())).shape[0]
        return max(1, min(given, _MOST_ROWS, _MOST_ELEMENTS // size))

    def _leaf(self, var: Var) -> Number:
        if var in self._points:
            x = on_host(primal(self._points[var]))
            chosen = np.arange(self.rows) * x.shape[0] // self.rows
            x = as_array(wrap(x)[chosen]) if x.shape[0] else np.ones((1, *var.shape))
        else:
            x = primal(self._shared[var] if var in self._shared else self._builder.captured[var])
        if isinstance(x, Traced):
            raise needs_numbers("A branch in a batch within a batch")
        return x if isinstance(x, Value) else np.asarray(x, var.dtype)[()]

    @np.errstate(all="ignore")
    def of(self, wanted: Var) -> Number:
        """Its value, with an axis of rows unless it is the same for all."""
        values = self._values
        graph = self._builder.extract([wanted], values)
        leaves, found = graph.inputs, list(graph.positions)  # a later branch may need any of them
        values.update({var: self._leaf(var) for var in leaves if var not in values})
        graph = prepare(dataclasses.replace(graph, outputs=found))
        inputs = [values[var] for var in leaves]
        domain = Interval.entire() if graph.intervals else common_domain(inputs)
        evaluator = Evaluator(graph, [var in self._with_rows for var in leaves], domain)
        for var, output, value in zip(found, graph.outputs, evaluator(inputs), strict=False):
            values[var] = value
            if output in evaluator.varying:
                self._with_rows.add(var)
        return values[wanted]

    def outcomes(self, test: Var) -> dict[bool, Any]:
        """For each outcome, the rows that can have it."""
        value = self.of(test)
        if isinstance(value, Interval):
            return {True: value.hi != 0, False: value.lo == 0}
        truth = np.asarray(value._plain() if isinstance(value, Value) else value, bool)
        return {True: truth, False: ~truth}
