"""The NumPy engine: evaluates a graph at many points, a block of rows for each NumPy call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._compiler.ir.graph import BATCHED, CONSTANT, UNIFORM, Graph
from dualad._core.values import Number, common_domain, promote, shape_of
from dualad._rules.structure import broadcast, concatenate, is_boolean, slice_axis

# A block's largest array should fit the cache, and all its live arrays a modest share of memory.
_LARGEST_ARRAY = 1 << 17
_LIVE_ELEMENTS = 1 << 25
#: Told after each block how many rows it had, and given the last output for them, if any
Done: TypeAlias = Callable[[int, Sequence[Number]], None]


class Engine:
    """A node has rows if it depends on a point. Its value is freed after its last use."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants = graph.constants
        self._has_rows: list[bool] = []
        last_use = {}
        for index, node in enumerate(graph.nodes):
            self._has_rows.append(
                node.primitive is BATCHED or any(self._has_rows[i] for i in node.args)
            )
            last_use.update(dict.fromkeys(node.args, index))
        self._frees: list[list[int]] = [[] for _ in graph.nodes]
        for operand, user in last_use.items():
            if self._has_rows[operand] and operand not in graph.outputs:
                self._frees[user].append(operand)

    @functools.cached_property
    def _block_rows(self) -> int:
        sizes = [math.prod(node.shape) for node in self._graph.nodes]
        live, peak, largest = 0, 1, 1
        for index, size in enumerate(sizes):
            if self._has_rows[index]:
                live += size
                peak, largest = max(peak, live), max(largest, size)
                live -= sum(sizes[i] for i in self._frees[index])
        return max(1, min(_LARGEST_ARRAY // largest, _LIVE_ELEMENTS // peak))

    def evaluate(
        self, points: Sequence[Number], shared: Sequence[Number], values: dict[int, Number]
    ) -> list[Number]:
        """The outputs for one block, in any domain or mode.

        `values` keeps the nodes that no point affects, for the next block.
        """
        inputs = {BATCHED: points, UNIFORM: shared}
        domain = common_domain([*points, *shared, *self._constants])
        for index, (primitive, args, params, _, dtype) in enumerate(self._graph.nodes):
            if not args:
                if primitive is BATCHED or index not in values:
                    leaf = params if primitive is CONSTANT else inputs[primitive][params]
                    values[index] = promote(leaf, domain) if dtype.kind == "f" else leaf
            elif self._has_rows[index]:
                batched = [self._has_rows[i] for i in args]
                values[index] = primitive.bind_batched([values[i] for i in args], batched, params)
                for operand in self._frees[index]:
                    del values[operand]
            elif index not in values:
                values[index] = primitive.bind([values[i] for i in args], params)
        rows = shape_of(points[0])[0]
        outputs = self._graph.outputs
        results = [
            values[i] if is_boolean(values[i]) else promote(values[i], domain) for i in outputs
        ]
        shapes = [(rows, *self._graph.nodes[i].shape) for i in outputs]
        return list(map(broadcast, results, shapes))

    def run_values(
        self, points: Sequence[Number], shared: Sequence[Number], done: Done
    ) -> list[Number]:
        """The outputs for any number of rows of intervals, `mpf`s or traced values."""
        step, values = self._block_rows, dict[int, Number]()
        blocks = []
        for start in range(0, max(points[0].shape[0], 1), step):
            block = [slice_axis(x, 0, slice(start, start + step)) for x in points]
            blocks.append(self.evaluate(block, shared, values))
            done(block[0].shape[0], blocks[-1][-1:])
        return [concatenate(parts, -parts[0].ndim) for parts in zip(*blocks, strict=True)]

    def run(
        self, points: Sequence[Any], shared: Sequence[Any], done: Done | None = None
    ) -> list[Any]:
        """The outputs for plain arrays of any number of rows."""
        graph, rows, step = self._graph, len(points[0]), self._block_rows
        results = [np.empty((rows, *node.shape), node.dtype) for node in graph.results]
        values: dict[int, Number] = {}
        with np.errstate(all="ignore"):  # as in a kernel, where nothing can warn
            for start in range(0, rows, step):
                # Rows run fastest in memory, so that NumPy's inner loops are long.
                block = [
                    np.asfortranarray(
                        x[start : start + step], x.dtype if x.dtype == bool else graph.real
                    )
                    for x in points
                ]
                for result, part in zip(results, self.evaluate(block, shared, values), strict=True):
                    result[start : start + step] = part
                if done is not None:
                    done(len(block[0]), [y[start : start + step] for y in results[-1:]])
        return results
