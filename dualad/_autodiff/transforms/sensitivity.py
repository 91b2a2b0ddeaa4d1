"""Carrying derivatives through a solver that takes only floats.

The function given to a solver may read traced values from anywhere: arguments, closures, globals.
`Layers` learns of them from its results. It turns a traced vector into a longer plain one, which
lists the vector and then its derivative in each direction, and turns such a vector back. Solving
for the longer vector is solving the sensitivity equations, to whatever order the modes are nested.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dualad._array.convert import as_inexact
from dualad._autodiff.modes.adjoint import Adjoint, make_result
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import Series, forward_like
from dualad._autodiff.modes.tape import (
    Record,
    cotangent_of,
    next_key,
    recorded,
    shape_recorded,
    sweep,
)
from dualad._core.levels import Level
from dualad._core.values import Number, Shape, Value, is_complex, is_tracer, primal
from dualad._rules.contractions import STRONG_MATMUL
from dualad._rules.structure import concatenate, flat, permute, reshape, slice_axis
from dualad.errors import needs_numbers, no_rule

Result = TypeVar("Result")
#: For each layer, outermost first: its number of directions, and whether they are a series' terms
Widths: TypeAlias = tuple[tuple[int, bool], ...]


def floats_of(x: Any, solver: str) -> Any:
    """A copy of `x` without its derivatives, for SciPy."""
    number = primal(as_inexact(x))
    if is_tracer(number):
        raise needs_numbers(solver)
    if isinstance(number, Value):
        raise no_rule(f"{solver} over intervals or mpf numbers")
    return np.array(number)[()]


def depth(x: Number) -> int:
    """The highest order to which `x` can be differentiated by the transforms that are running."""
    if not isinstance(x, Mode):
        return 0
    return (x._level.directions[0] if type(x) is Series else 1) + depth(x._value)


class _Forward:
    """Its directions are those of a `Dual`, or the terms of a `Series`."""

    def __init__(self, like: Mode) -> None:
        self._like, self.level = like, like._level
        self.width = math.prod(self.level.directions)

    @property
    def orders(self) -> list[int]:
        return list(range(1, self.width + 1)) if type(self._like) is Series else [1] * self.width

    def derivatives(self, x: Any, horizon: int) -> Number:
        return flat(x._tangent)

    def traced(self, value: Number, derivatives: Number) -> Number:
        tangent = reshape(derivatives, self.level.directions + value.shape)
        return forward_like(self._like, self.level, value, tangent)


class _Reverse:
    """Its directions are the elements of what was recorded before the solver began."""

    def __init__(self, level: Level) -> None:
        self.level, self.width = level, 0
        self.found: dict[int, Record] = {}
        self._records: list[Record] = []

    @property
    def orders(self) -> list[int]:
        return [1] * self.width

    @property
    def has_grown(self) -> bool:
        return len(self.found) > len(self._records)

    def settle(self) -> None:
        self._records = list(self.found.values())
        self.width = sum(math.prod(shape_recorded(record)) for record in self._records)

    def derivatives(self, x: Any, horizon: int) -> Number:
        (n,) = x.shape
        reached = sweep([(x._record, np.eye(n))], (n,), horizon)
        self.found.update((key, record) for key, (record, _) in reached.items())
        columns: list[Number] = [np.zeros((n, 0))]
        for record in self._records:
            shape = n, math.prod(shape_recorded(record))
            known = cotangent_of(record, reached)
            columns.append(np.zeros(shape) if known is None else reshape(known, shape))
        return flat(permute(concatenate(columns, -1), (1, 0)))

    def traced(self, value: Number, derivatives: Number) -> Number:
        return with_sensitivities(self.level, value, derivatives, self._records)


def with_sensitivities(
    level: Level, value: Number, derivatives: Number, records: list[Record]
) -> Number:
    """`value` in reverse mode, from its derivatives in the elements of `records`."""
    shapes = list(map(shape_recorded, records))
    rows = permute(reshape(derivatives, (sum(map(math.prod, shapes)), value.size)), (1, 0))
    linear = Sensitivities(rows, shapes, value.shape)
    return make_result(level, value, records, linear) if records else value


class Sensitivities(NamedTuple):
    """The linear map from operands of `shapes` to a result of `shape`, as a matrix."""

    rows: Number
    shapes: list[Shape]
    shape: Shape

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        joined = concatenate(
            [reshape(t, (math.prod(lead), t.size // math.prod(lead))) for t in tangents], -1
        )
        return reshape(STRONG_MATMUL(joined, permute(self.rows, (1, 0))), lead + self.shape)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Number]:
        joined = STRONG_MATMUL(reshape(cotangent, (math.prod(lead), self.rows.shape[0])), self.rows)
        parts, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            parts.append(reshape(slice_axis(joined, -1, slice(start, stop)), lead + shape))
            start = stop
        return parts


class Layers:
    """With `to_inputs`, reverse mode's directions are its inputs, and so are independent."""

    def __init__(self, solver: str, to_inputs: bool = False) -> None:
        self._solver, self._horizon = solver, 1 if to_inputs else next_key()
        self._found: dict[Level, _Forward | _Reverse] = {}
        self._layers: list[_Forward | _Reverse] = []  # the innermost transform's first

    @property
    def copies(self) -> int:
        """How many times as long a plain vector is as the traced one."""
        return math.prod(1 + layer.width for layer in self._layers)

    @property
    def is_empty(self) -> bool:
        return not self._layers

    @property
    def widths(self) -> Widths:
        layers = (layer for layer in reversed(self._layers) if layer.width)
        return tuple((layer.width, max(layer.orders) > 1) for layer in layers)

    @property
    def order(self) -> int:
        """The highest to which the running transforms differentiate."""
        return sum(max(layer.orders, default=1) for layer in self._layers)

    def count_reverse(self, numbers: Sequence[Any]) -> int:
        """How many directions these values of reverse mode would take."""
        entries = recorded((x._record for x in numbers), self._horizon)
        return sum(math.prod(x.shape) for x in entries if x.key > self._horizon or not x.parents)

    @property
    def has_grown(self) -> bool:
        """Whether this run has come upon a traced value that is new."""
        reverse = (layer for layer in self._layers if isinstance(layer, _Reverse))
        return len(self._found) > len(self._layers) or any(layer.has_grown for layer in reverse)

    @property
    def below_highest(self) -> np.ndarray[Any, Any]:
        """Which of the copies the running transforms differentiate further."""
        orders = np.zeros(1, int)
        for layer in self._layers:
            orders = np.add.outer([0, *layer.orders], orders).ravel()
        return orders < max(self.order, 1)

    def notice(self, x: Number) -> None:
        """Count the levels of `x` in from the next run on."""
        self._above(x, 0)

    def settled(self, run: Callable[[], Result]) -> Result:
        """`run()`, again and again until it comes upon no traced value that is new."""
        while True:
            result = run()
            if not self.has_grown:
                return result
            self._layers = sorted(self._found.values(), key=lambda layer: -layer.level.rank)
            for layer in self._layers:
                if isinstance(layer, _Reverse):
                    layer.settle()

    def _above(self, x: Number, rank: int) -> Number:
        """`x` without the levels above `rank`, which are noted for the next run."""
        while isinstance(x, Mode) and x._level.rank > rank:
            x._level.require_alive()
            if x._level not in self._found:
                is_reverse = isinstance(x, Adjoint)
                self._found[x._level] = _Reverse(x._level) if is_reverse else _Forward(x)
            x = x._value
        return x

    def lengthened(self, x: Any) -> np.ndarray[Any, Any]:
        x = flat(as_inexact(x))
        if isinstance(x, Mode) and is_complex(x):
            raise no_rule(f"{self._solver} with complex numbers")
        for layer in self._layers:
            x = self._above(x, layer.level.rank)
            if isinstance(x, Mode) and x._level is layer.level:
                x = concatenate([x._value, layer.derivatives(x, self._horizon)], -1)
            else:
                x = concatenate([x, np.zeros(layer.width * x.size)], -1)
        plain: np.ndarray[Any, Any] = floats_of(self._above(x, 0), self._solver)
        return plain

    def traced(self, plain: Any) -> Number:
        """The inverse of `lengthened`, along the last axis."""
        x: Number = np.array(plain)
        for layer in reversed(self._layers):
            rows, count = x.shape[:-1], 1 + layer.width
            parts = reshape(x, (*rows, count, x.shape[-1] // count))
            parts = permute(parts, (len(rows), *range(len(rows)), len(rows) + 1))
            value = reshape(slice_axis(parts, 0, slice(1)), parts.shape[1:])
            x = layer.traced(value, slice_axis(parts, 0, slice(1, None)))
        return x
