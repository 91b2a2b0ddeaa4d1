"""`scan`: a loop that takes a slice of some arrays in each round, and stacks what it gives."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.boundary import call_traced, require_callable
from dualad._array.cell import older_cells_frozen
from dualad._array.convert import as_array, as_number
from dualad._compiler.capture.carries import Carries, Widened
from dualad._compiler.capture.derivatives import bind_loop
from dualad._compiler.capture.loops import own_state, same_form
from dualad._compiler.capture.regions import attempt, trace_region
from dualad._compiler.ir.control import SCAN, Loop, from_real_parts, real_parts
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import supported
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import current
from dualad._core.pytrees import TreeDef, flatten_numbers
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, Value, defensive_copy, is_complex
from dualad._rules.structure import stack

Step = Callable[[Any, Any], tuple[Any, Any]]


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("the function of a scan must return a pair, (carry, y); y may be None")
    return result[0], result[1]


def _length(arrays: Sequence[Number], length: int | None) -> int:
    if not all(x.shape for x in arrays):
        raise ValueError("scan takes slices of the arrays in xs, but one of them is a scalar")
    lengths = {x.shape[0] for x in arrays} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1:
        problem = f"one length, but has {sorted(lengths)}" if lengths else "xs or a length"
        raise ValueError(f"scan needs {problem}")
    if not 0 <= (count := lengths.pop()) < 2**31:
        raise ValueError("the length of a scan must be at least 0, and below 2**31")
    return count


def _capture(
    f: Step, init: Any, arrays: Sequence[Number], tree: TreeDef, length: int
) -> Callable[[], tuple[Any, Any]]:
    """Trace the body. What comes back adds the loop to the graph, and gives its results."""
    builder, carries, parts = current(), Carries(init), real_parts(arrays)
    slices = [Var(x.shape[1:], supported(x.dtype, builder.intervals)) for x in parts]
    are_complex: list[bool] = []

    def function(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
        count, outputs = len(inputs) - len(slices), []
        given = from_real_parts(inputs[count:], list(map(is_complex, arrays)))

        def body(state: Any) -> Any:
            state, y = _pair(call_traced(f, state, tree.unflatten(map(wrap, given))))
            outputs.append(flatten_numbers(y))
            return state

        with older_cells_frozen() as is_older:
            state = carries.step(body, inputs[:count], is_older)
        leaves = list(map(as_number, outputs[0][0]))
        are_complex[:] = map(is_complex, leaves)
        return [*state, *real_parts(leaves)], outputs[0][1]

    while True:
        with contextlib.suppress(Widened):
            region = trace_region(function, [*carries.types, *slices])
            break

    def finish() -> tuple[Any, Any]:
        first = carries.start()
        stacked = [x if isinstance(x, Value) else tracer(builder, x) for x in parts]
        loop = Loop((region.graph,), length, len(first), len(stacked))
        results = bind_loop(SCAN, [*first, *stacked, *region.captured], loop)
        ys = from_real_parts(results[len(first) :], are_complex)
        return carries.final(results[: len(first)]), region.tree.unflatten(map(wrap, ys))

    return finish


@entry_point
def scan(f: Step, init: Any, xs: Any = None, length: int | None = None) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`: a loop even in a kernel.

    It returns the last carry and the `y`s, stacked.

    Args:
        f: One step. The carry keeps its structure and shapes, and `y` may be None.
        init: The first carry: a number, an array, or a container of them.
        xs: An array, a container of arrays of one length, or None.
        length: The number of steps, which is needed without `xs`. If it is zero, `f` is called once
            on zeros, for the shapes of its results.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))[1]
    array([0., 1., 3.])
    """
    require_callable(f, "scan")
    leaves, tree = flatten_numbers(xs)
    arrays = list(map(as_array, leaves))
    count = _length(arrays, length)
    if count and (finish := attempt(f, partial(_capture, f, init, arrays, tree, count))):
        return finish()
    state, columns, form = own_state(init), [], None
    if not count:
        with np.errstate(all="ignore"):
            zeros = (np.zeros(x.shape[1:], x.dtype)[()] for x in arrays)
            ys, form = flatten_numbers(_pair(f(own_state(init), tree.unflatten(zeros)))[1])
        return state, form.unflatten(np.zeros((0, *y.shape), y.dtype) for y in map(as_array, ys))
    rows = list(map(wrap, arrays))
    for i in range(count):
        state, y = _pair(
            f(state, tree.unflatten(wrap(defensive_copy(as_array(x[i]))) for x in rows))
        )
        form = form or flatten_numbers(y)[1]
        columns.append([defensive_copy(as_array(x)) for x in form.leaves_of(y, "the y of a scan")])
    assert form is not None
    stacked = (wrap(stack(column)) for column in zip(*columns, strict=True))
    return same_form(init, state), form.unflatten(stacked)
