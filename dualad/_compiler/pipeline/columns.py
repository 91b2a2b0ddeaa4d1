"""The NumPy engine for a straight program: a call of a ufunc for each operation, on a block of rows.

The scalar program has lost the zeros of the seeds and the views that the graph has. Its values lie
in a few columns that are used again and again, so they stay in the cache.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._compiler.ir.costs import work_of
from dualad._compiler.lowering.program import Program, Scalar
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._compiler.opencl import memory
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.pipeline.executable import Executable, Lowered
from dualad._core.values import FLOAT64
from dualad._rules.chain import ELEMENTWISE, ExtraElementwise
from dualad.errors import DeviceError

#: A block's columns take about this many bytes, unless NumPy's cost for a call would then dominate.
_CACHE, _FEWEST_ROWS, _MOST_ROWS = 1 << 19, 2048, 8192
_LONGEST_AXIS = 32
#: With more work than this in all, and more for each node, whole arrays are the better unit.
_MOST_WORK, _MOST_PER_NODE = 20_000, 48


def straight_form(executable: Executable) -> Lowered | None:
    """The program, if it is one block of doubles and Booleans that NumPy has each operation of."""
    graph = executable.graph
    variables = [*graph.inputs, *(var for node in graph.nodes for var in node.results)]
    if (
        any(node.regions or isinstance(node.primitive, ExtraElementwise) for node in graph.nodes)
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
    return lowered if all(map(_is_plain, lowered.program.body)) else None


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
    return evaluate if isinstance(evaluate, np.ufunc) else functools.partial(_assign, evaluate)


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

    def _calls(self, exact: bool, block: Any, table: Any) -> list[tuple[Any, list[Any]]]:
        columns, offsets = list(block), self.signature.offsets

        def operand(x: Scalar) -> Any:
            if x in self._places:
                return columns[self._places[x]]
            is_constant = x.name == "constant"
            return np.array(
                x.data if is_constant else table[offsets[x.data.memory] + x.data.position]
            )

        return [(f, list(map(operand, (*x.args, x)))) for f, x in self._functions(exact)]

    @np.errstate(all="ignore")  # as in a kernel, where nothing can warn
    def run(
        self, rows: int, inputs: Sequence[Any], tables: Sequence[Any], done: Callable[..., None]
    ) -> list[Any]:
        table = np.concatenate([np.zeros(0), *tables], axis=None)
        outputs = [memory.empty((rows, width), FLOAT64) for _, width in self.signature.outputs]
        if outputs:
            self._fill(False, inputs, outputs, table, done)
        return outputs

    def _fill(
        self, exact: bool, inputs: Sequence[Any], outputs: list[Any], table: Any, done: Any
    ) -> None:
        rows = len(outputs[0])
        step = min(rows, max(min(_CACHE // (8 * self._count), _MOST_ROWS), _FEWEST_ROWS))
        # A length that is no power of two keeps the columns from evicting each other.
        block = memory.empty((self._count, step + 8), FLOAT64)[:, :step]
        calls = self._calls(exact, block, table)
        parts = [block[a:b] for a, b in zip(self._ends, self._ends[1:], strict=False)]
        found = block[self._ends[len(inputs)] : self._ends[-1]]
        for start in range(0, rows, step):
            results = [y[start : start + step] for y in outputs]
            given = [x[start : start + step].reshape(len(results[0]), -1) for x in inputs]
            count = len(results[0])
            for part, x in zip(parts, given, strict=False):
                part[:, :count], part[:, count:] = x.T, x.T[:, :1]
            for function, operands in calls:
                function(*operands)
            for result, part in zip(results, parts[len(inputs) :], strict=True):
                result[...] = part[:, :count].T
            if not exact and np.isnan(found.sum()):  # perhaps a zero had to win
                again = np.flatnonzero(np.isnan(found[:, :count].sum(0)))
                redone = [result[again] for result in results]
                if again.size:
                    self._fill(True, [x[again] for x in given], redone, table, lambda _: None)
                for result, part in zip(results, redone, strict=True):
                    result[again] = part
            done(results)
