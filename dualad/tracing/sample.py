"""The values of a growing graph's nodes at a few rows, which show the branches that rows take."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad.core.values import Number, Value, bottom, promote
from dualad.domains.interval import Interval
from dualad.errors import needs_numbers
from dualad.frontend.array import expose
from dualad.frontend.convert import as_array
from dualad.tracing.nodes import CONSTANT, POINT, SHARED, Node
from dualad.tracing.recorder import Recorder, Symbol

_MOST_ROWS, _MOST_ELEMENTS = 4096, 1 << 21


class Sample:
    """Each value is computed when it is first asked for."""

    def __init__(
        self, recorder: Recorder, points: Sequence[Number], shared: Sequence[Number]
    ) -> None:
        self._recorder, self._inputs = recorder, {POINT: points, SHARED: shared}
        self._values: dict[int, Number] = {}
        self._has_rows: dict[int, bool] = {}

    @functools.cached_property
    def rows(self) -> int:
        """As many as fit, judged at the first branch by the size of the graph so far."""
        size = sum(math.prod(node.shape) for node in self._recorder.nodes)
        return max(1, min(self._inputs[POINT][0].shape[0], _MOST_ROWS, _MOST_ELEMENTS // size))

    def _of_rows(self, x: Number) -> Number:
        if not x.shape[0]:
            return np.ones((1, *x.shape[1:]), x.dtype)
        chosen = np.arange(self.rows) * x.shape[0] // self.rows
        return as_array(expose(x)[chosen])

    def _leaf(self, node: Node) -> Number:
        primitive, _, spec, _, dtype = node
        x = bottom(spec if primitive is CONSTANT else self._inputs[primitive][spec])
        x = self._of_rows(x) if primitive is POINT else x
        if self._recorder.intervals and dtype.kind == "f":
            return promote(x, Interval.entire())
        if isinstance(x, Symbol):
            raise needs_numbers("A branch in a batch within a batch")
        return x if isinstance(x, Value) else np.asarray(x, dtype)[()]

    def _compute(self, index: int) -> None:
        node = self._recorder.nodes[index]
        operands = [self._values[i] for i in node.args]
        has_rows = [self._has_rows[i] for i in node.args]
        if not node.args:
            self._values[index] = self._leaf(node)
        elif any(has_rows):
            self._values[index] = node.primitive.bind_rows(operands, has_rows, node.spec)
        else:
            self._values[index] = node.primitive.bind(operands, node.spec)
        self._has_rows[index] = node.primitive is POINT or any(has_rows)

    @np.errstate(all="ignore")
    def of(self, symbol: Symbol) -> Number:
        waiting = [symbol._index]  # a stack of our own: graphs are too deep for Python's
        while waiting:
            args = self._recorder.nodes[waiting[-1]].args
            if missing := [i for i in args if i not in self._values]:
                waiting += missing
            elif (index := waiting.pop()) not in self._values:
                self._compute(index)
        return self._values[symbol._index]

    def outcomes(self, test: Symbol) -> dict[bool, Any]:
        """For each outcome, the rows that can have it."""
        value = self.of(test)
        if isinstance(value, Interval):
            return {True: value.hi != 0, False: value.lo == 0}
        truth = np.asarray(value._plain() if isinstance(value, Value) else value, bool)
        return {True: truth, False: ~truth}
