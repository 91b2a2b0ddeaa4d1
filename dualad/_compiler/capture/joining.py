"""Recording an operation with several results on a tape, whose records have one each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualad._autodiff.modes.adjoint import make_result
from dualad._autodiff.modes.tape import Several
from dualad._core.levels import Level
from dualad._core.values import Number, Shape
from dualad._rules.structure import PART, RESHAPE, Move, concatenate, flat, full


class Derivative(Protocol):
    """The derivative of the results in the active operands, as a linear map."""

    def push(self, tangents: Sequence[Number | None], lead: Shape) -> Sequence[Number]:
        """A tangent for each result."""

    def pull(self, cotangents: Sequence[Number], lead: Shape) -> Sequence[Number | None]:
        """A cotangent for each operand."""


def record_all(
    level: Level, values: Sequence[Number], records: list[Any], derivative: Derivative
) -> list[Number]:
    """The `values` in reverse mode. Several are recorded as the parts of one vector."""
    if len(values) <= 1:
        return [make_result(level, y, records, _Alone(derivative)) for y in values]
    ends = np.cumsum([0, *(y.size for y in values)]).tolist()
    moves = [
        Move((ends[-1],), y.shape, (range(ends[k], ends[k + 1]),)) for k, y in enumerate(values)
    ]
    joined = concatenate(list(map(flat, values)), -1)
    record = make_result(level, joined, records, _Joined(derivative, moves))._record
    return [make_result(level, y, [record], _Result(k, moves[k])) for k, y in enumerate(values)]


class _Result(NamedTuple):
    """One part of the vector. Its cotangent stays apart, so the vector's is never formed."""

    number: int
    move: Move

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return PART.bind(tangents, self.move)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Several]:
        return [Several({self.number: cotangent})]


class _Alone(NamedTuple):
    derivative: Derivative

    def push(self, tangents: Sequence[Number | None], lead: Shape) -> Number:
        return self.derivative.push(tangents, lead)[0]

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Number | None]:
        return self.derivative.pull([cotangent], lead)


class _Joined(NamedTuple):
    derivative: Derivative
    moves: list[Move]

    def push(self, tangents: Sequence[Number | None], lead: Shape) -> Number:
        pairs = zip(self.derivative.push(tangents, lead), self.moves, strict=True)
        return concatenate([RESHAPE(x, move.new, (math.prod(move.new),)) for x, move in pairs], -1)

    def pull(self, cotangent: Any, lead: Shape) -> Sequence[Number | None]:
        like = next(iter(cotangent.values()))
        zeros = (full(0, lead + move.new, like) for move in self.moves)
        return self.derivative.pull([cotangent.get(*pair) for pair in enumerate(zeros)], lead)
