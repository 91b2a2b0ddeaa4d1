"""The values of a growing graph's nodes at a few rows, which show the branches that rows take."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._compiler.capture.tracer import GraphBuilder, Tracer
from dualad._compiler.ir.graph import BATCHED, CONSTANT, UNIFORM, Node
from dualad._core.values import Number, Value, primal, promote
from dualad._domains.interval.interval import Interval
from dualad.errors import needs_numbers

_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 21


class Sample:
    """Each value is computed when it is first asked for."""

    def __init__(
        self, recorder: GraphBuilder, points: Sequence[Number], shared: Sequence[Number]
    ) -> None:
        self._recorder, self._inputs = recorder, {BATCHED: points, UNIFORM: shared}
        self._values: dict[int, Number] = {}
        self._has_rows: dict[int, bool] = {}

    @functools.cached_property
    def rows(self) -> int:
        """As many as fit, judged at the first branch by the size of the graph so far."""
        size = sum(math.prod(node.shape) for node in self._recorder.nodes)
        return max(1, min(self._inputs[BATCHED][0].shape[0], _MOST_ROWS, _MOST_ELEMENTS // size))

    def _of_rows(self, x: Number) -> Number:
        if not x.shape[0]:
            return np.ones((1, *x.shape[1:]), x.dtype)
        chosen = np.arange(self.rows) * x.shape[0] // self.rows
        return as_array(wrap(x)[chosen])

    def _leaf(self, node: Node) -> Number:
        primitive, _, params, _, dtype = node
        x = primal(params if primitive is CONSTANT else self._inputs[primitive][params])
        x = self._of_rows(x) if primitive is BATCHED else x
        if self._recorder.intervals and dtype.kind == "f":
            return promote(x, Interval.entire())
        if isinstance(x, Tracer):
            raise needs_numbers("A branch in a batch within a batch")
        return x if isinstance(x, Value) else np.asarray(x, dtype)[()]

    def _compute(self, index: int) -> None:
        node = self._recorder.nodes[index]
        operands = [self._values[i] for i in node.args]
        batched = [self._has_rows[i] for i in node.args]
        if not node.args:
            self._values[index] = self._leaf(node)
        elif any(batched):
            self._values[index] = node.primitive.bind_batched(operands, batched, node.params)
        else:
            self._values[index] = node.primitive.bind(operands, node.params)
        self._has_rows[index] = node.primitive is BATCHED or any(batched)

    @np.errstate(all="ignore")
    def of(self, symbol: Tracer) -> Number:
        waiting = [symbol._index]  # a stack of our own: graphs are too deep for Python's
        while waiting:
            args = self._recorder.nodes[waiting[-1]].args
            if missing := [i for i in args if i not in self._values]:
                waiting += missing
            elif (index := waiting.pop()) not in self._values:
                self._compute(index)
        return self._values[symbol._index]

    def outcomes(self, test: Tracer) -> dict[bool, Any]:
        """For each outcome, the rows that can have it."""
        value = self.of(test)
        if isinstance(value, Interval):
            return {True: value.hi != 0, False: value.lo == 0}
        truth = np.asarray(value._plain() if isinstance(value, Value) else value, bool)
        return {True: truth, False: ~truth}
