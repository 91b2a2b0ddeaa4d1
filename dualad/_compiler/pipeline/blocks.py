"""The NumPy engine: a graph at many points, with a block of rows for each NumPy call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._autodiff.modes.base import Mode
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.pipeline.executable import Executable
from dualad._core.values import Number, Value, common_domain, promote
from dualad._domains.interval.interval import Interval
from dualad._rules.structure import concatenate, is_boolean, slice_axis

# A block's largest array should fit the cache, and all its live arrays a modest share of memory.
_LARGEST_ARRAY = 1 << 17
_LIVE_ELEMENTS = 1 << 25
#: It is told after each block how many rows that had, and is given their last output, if any.
Done: TypeAlias = Callable[[int, Sequence[Number]], None]


def _block_rows(evaluator: Evaluator) -> int:
    largest, peak = evaluator.row_sizes
    return max(1, min(_LARGEST_ARRAY // largest, _LIVE_ELEMENTS // peak))


def run_plain(
    executable: Executable, operands: Sequence[Any], rows: int, done: Done | None = None
) -> list[Any]:
    graph, evaluator = executable.graph, executable.evaluator
    results = [np.empty((rows, *var.shape), var.dtype) for var in graph.outputs]
    triples = list(zip(operands, graph.inputs, executable.batched, strict=True))
    step, uniform = _block_rows(evaluator), dict[int, Sequence[Number]]()
    for start in range(0, rows, step):
        part = slice(start, start + step)
        with np.errstate(all="ignore"):  # as in a kernel, where nothing can warn
            # Rows run fastest in memory, so that NumPy's inner loops are long.
            block = [
                np.asfortranarray(x[part], var.dtype) if has_rows else np.asarray(x, var.dtype)[()]
                for x, var, has_rows in triples
            ]
            for result, found in zip(results, evaluator(block, uniform), strict=True):
                result[part] = found
        if done is not None:
            done(min(step, rows - start), [y[part] for y in results[-1:]])
    return results


def run_values(
    executable: Executable, operands: Sequence[Number], rows: int, done: Done
) -> list[Number]:
    """Hand the operations to the arithmetic of intervals, of `mpf`s or of a mode."""
    intervals, batched = executable.graph.intervals, executable.batched
    domain = Interval.entire() if intervals else common_domain(operands)
    if any(isinstance(x, Mode) for x in operands):
        evaluator = Evaluator(executable.with_rules, batched, domain)
    else:
        evaluator = (
            executable.evaluator if intervals else Evaluator(executable.graph, batched, domain)
        )
    step, uniform, blocks = _block_rows(evaluator), dict[int, Sequence[Number]](), []
    for start in range(0, max(rows, 1), step):
        count, part = min(step, rows - start), slice(start, start + step)
        block = [
            slice_axis(x, 0, part) if own else x for x, own in zip(operands, batched, strict=True)
        ]
        with np.errstate(all="ignore"):
            outputs = evaluator.with_rows(evaluator(block, uniform), count)
        blocks.append([y if is_boolean(y) else promote(y, domain) for y in outputs])
        done(count, blocks[-1][-1:])
    results = (concatenate(parts, -parts[0].ndim) for parts in zip(*blocks, strict=True))
    return [y if isinstance(y, Value) else np.array(y) for y in results]
