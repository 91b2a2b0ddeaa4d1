"""The NumPy engine for a straight program: a ufunc's call for each operation and block of rows.

The scalar program has lost the zeros of the seeds and the views that the graph has. Its values lie
in a few columns that are used again and again, so they stay in the cache.
"""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.costs import work_of
from dualad._compiler.lowering.program import Program, Scalar
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._compiler.opencl import memory
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.pipeline.executable import Executable, Lowered
from dualad._core.values import FLOAT64, Primitive
from dualad._rules.chain import ELEMENTWISE, ExtraElementwise
from dualad._rules.integers import Cast
from dualad.errors import DeviceError

#: The rows of a block. The columns in use then fit a core's cache, and a call's cost is small.
_ROWS = 8192
#: Threads need longer blocks, since each call must hand over the interpreter's lock.
_THREADED_ROWS, _MOST_THREADS, _MOST_BYTES = 32_768, 4, 1 << 27
_LONGEST_AXIS = 32
#: With more work than this in all, and more for each node, whole arrays are the better unit.
_MOST_WORK, _MOST_PER_NODE = 20_000, 48


def straight_form(executable: Executable) -> Lowered | None:
    """The program, if it is one block of doubles and Booleans that NumPy has each operation of."""
    graph = executable.graph
    variables = [*graph.inputs, *(var for node in graph.nodes for var in node.results)]
    if (
        any(node.regions or _is_special(node.primitive) for node in graph.nodes)
        or any(max(var.shape, default=0) > _LONGEST_AXIS for var in variables)
        or any(var.dtype.kind == "f" and var.dtype != FLOAT64 for var in variables)
        or work_of(graph)
        > min(max(_MOST_WORK, 4 * len(variables)), _MOST_PER_NODE * len(variables))
    ):
        return None
    try:
        lowered = executable.lowered()
    except DeviceError:
        return None
    has_results = any(memory.size for memory in lowered.program.outputs)
    return lowered if has_results and all(map(_is_plain, lowered.program.body)) else None


def _is_special(primitive: Primitive) -> bool:
    """A program has a kernel's formula for such a function, where the graph has SciPy's own."""
    return isinstance(primitive, ExtraElementwise) and not isinstance(primitive, Cast)


def _is_plain(statement: Any) -> bool:
    if not isinstance(statement, Scalar) or statement.is_integer:
        return False
    if statement.name in ("load", "store"):
        return statement.data.memory.kind in ("point", "table", "output")
    return statement.name in ("constant", "cast") or statement.name in ELEMENTWISE


def _assign(evaluate: Callable[..., Any], *operands: Any) -> None:
    operands[-1][...] = evaluate(*operands[:-1])


def _function(scalar: Scalar, is_speculative: bool) -> Callable[..., Any]:
    """It takes the operands, and then the column for the result. A Boolean is 0.0 or 1.0."""
    if scalar.name in ("cast", "store"):
        is_test = scalar.name == "cast" and scalar.dtype.kind == "b"
        return functools.partial(np.not_equal, 0) if is_test else np.positive
    evaluate = ELEMENTWISE[scalar.name].evaluate
    if is_speculative and scalar.name == "strong_multiply":
        return np.multiply
    if scalar.name in ("add", "subtract", "multiply", "divide"):  # the table's suit whole arrays
        evaluate = getattr(np, scalar.name)
    # NumPy's `maximum` and `minimum` no longer take their output by position.
    takes_output = isinstance(evaluate, np.ufunc) and evaluate not in (np.maximum, np.minimum)
    return evaluate if takes_output else functools.partial(_assign, evaluate)


class _Block(NamedTuple):
    columns: Any
    calls: list[tuple[Callable[..., Any], list[Any]]]


class Columns:
    """It stands in for the `Launcher` of a kernel."""

    def __init__(self, program: Program) -> None:
        self._program, self.signature = program, Signature(program)
        arrays = [*program.memories("point"), *(x for x in program.outputs if x.size)]
        self._ends = np.cumsum([0, *(x.size for x in arrays)]).tolist()
        starts, self._count = dict(zip(arrays, self._ends, strict=False)), self._ends[-1]
        uses, free = Counter(x for scalar in program.scalars for x in scalar.args), list[int]()
        #: The column of each value that is not the same for all rows
        self._places: dict[Scalar, int] = {}
        for scalar in program.scalars:
            uses.subtract(scalar.args)
            dead = {self._places.get(x, 0) for x in scalar.args if not uses[x]}
            free += sorted(place for place in dead if place >= self._ends[-1])
            if scalar.name in ("load", "store") and scalar.data.memory in starts:
                self._places[scalar] = starts[scalar.data.memory] + scalar.data.position
            elif scalar.args:
                self._places[scalar] = free.pop() if free else self._count
                self._count += self._places[scalar] == self._count
        self._functions = functools.cache(self._functions_for)

    def _functions_for(self, exact: bool) -> list[tuple[Callable[..., Any], Scalar]]:
        speculative = speculative_scalars(self._program, exact)
        return [(_function(x, x in speculative), x) for x in self._program.scalars if x.args]

    def _block(self, exact: bool, rows: int, table: Any) -> _Block:
        # A length that is no power of two keeps the columns from evicting each other.
        whole = memory.empty((self._count, rows + 8), FLOAT64)[:, :rows]
        columns, offsets = list(whole), self.signature.offsets

        def operand(x: Scalar) -> Any:
            if x in self._places:
                return columns[self._places[x]]
            if x.name == "constant":
                return np.array(x.data)
            return np.array(table[offsets[x.data.memory] + x.data.position])

        calls = [(f, list(map(operand, (*x.args, x)))) for f, x in self._functions(exact)]
        return _Block(whole, calls)

    def run(
        self, rows: int, inputs: Sequence[Any], tables: Sequence[Any], done: Callable[..., None]
    ) -> list[Any]:
        table = np.concatenate([np.zeros(0), *tables], axis=None)
        outputs = [memory.empty((rows, width), FLOAT64) for _, width in self.signature.outputs]
        most = max(_MOST_BYTES // (8 * self._count + 1), 1)
        threads = max(min(os.cpu_count() or 1, _MOST_THREADS, rows // _THREADED_ROWS), 1)
        step, own = min(rows, most, _THREADED_ROWS if threads > 1 else _ROWS), threading.local()

        def part(start: int) -> list[Any]:
            if not hasattr(own, "block"):
                own.block = self._block(False, step, table)
            given, results = ([x[start : start + step] for x in xs] for xs in (inputs, outputs))
            if (again := self._fill(own.block, given, results)).size:  # perhaps a zero had to win
                redone = [result[again] for result in results]
                self._fill(self._block(True, again.size, table), [x[again] for x in given], redone)
                for result, exact in zip(results, redone, strict=True):
                    result[again] = exact
            return results

        pool = ThreadPoolExecutor(threads)
        try:
            for results in (pool.map if threads > 1 else map)(part, range(0, rows, step)):
                done(results)
        finally:
            pool.shutdown(cancel_futures=True)
        return outputs

    @np.errstate(all="ignore")  # as in a kernel, where nothing can warn
    def _fill(self, block: _Block, inputs: Sequence[Any], results: list[Any]) -> Any:
        """It gives the numbers of the rows that hold a NaN."""
        count, ends = len(results[0]), self._ends
        parts = [block.columns[a:b] for a, b in itertools.pairwise(ends)]
        for part, x in zip(parts, inputs, strict=False):
            part[:, :count] = x.reshape(count, -1).T
            part[:, count:] = part[:, :1]
        for function, operands in block.calls:
            function(*operands)
        for result, part in zip(results, parts[len(inputs) :], strict=True):
            result[...] = part[:, :count].T
        return np.flatnonzero(np.isnan(block.columns[ends[len(inputs)] : ends[-1], :count].sum(0)))
