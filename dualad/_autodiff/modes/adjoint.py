"""Reverse mode. `tape.py` describes the recording."""

from __future__ import annotations

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.boundary import to_output
from dualad._array.convert import as_inexact
from dualad._array.typed import Plain, Typed
from dualad._autodiff.modes.base import Mode, levels_of, unboxed
from dualad._autodiff.modes.scalars import add_fast_paths
from dualad._autodiff.modes.tape import Record, next_key, sweep
from dualad._core.levels import Level, level_by_hand
from dualad._core.printing import call_text
from dualad._core.tracebacks import entry_point
from dualad._core.values import (
    FLOAT64,
    Linearization,
    Number,
    Shape,
    Value,
    defensive_copy,
    is_complex,
    lift,
    promote,
    shape_of,
)
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import ACCUMULATE
from dualad._rules.structure import Piece, full
from dualad.errors import LostDerivativeError, explain

_new = object.__new__
_accumulating = threading.RLock()


class _Gradient:
    """Where `backward` leaves the gradient of an input that the user made."""

    total: Number | None = None


class Picked:
    """The linearization of reading one element."""

    __slots__ = ("position", "shape")

    def __init__(self, shape: Shape, position: int) -> None:
        self.shape, self.position = shape, position

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number:
        return tangents[0].reshape(*lead, -1)[..., self.position]

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Piece]:
        return (Piece(cotangent, self.shape, self.position),)


class Adjoint(Typed[Plain | Interval], Mode):  # type: ignore[misc]
    """A value that records what is computed from it: reverse mode, define-by-run.

    Args:
        value: A scalar or array, as for `Dual`. It becomes an input, which has a `.grad`.

    >>> x = Adjoint(3.0)
    >>> (x * x).backward()
    >>> x.value, x.grad
    (3.0, 6.0)
    """

    __slots__ = ("_record",)
    __module__ = "dualad"
    _record: Record
    _defers = True

    @entry_point
    def __new__(cls, value: Any) -> Adjoint:
        value = defensive_copy(as_inexact(value))
        return wrap(make_input(level_by_hand(0, levels_of(value)), value, _Gradient()))

    @entry_point
    def backward(self) -> None:
        """Add the gradient of this scalar to the `grad` of every input that it depends on."""
        if not self._level.is_by_hand:
            raise self._hidden("backward()")
        if self.shape:
            raise ValueError(
                f"backward() needs a scalar, not shape {self.shape}: sum it first, or use "
                "dualad.vjp or dualad.jacobian"
            )
        if is_complex(self):
            raise ValueError("backward() needs a real number: take .real or np.abs of it first")
        reached = sweep([(self._record, lift(1, self))], ())
        with _accumulating:
            for record, cotangent in reached.values():
                total = record[3].total
                record[3].total = cotangent if total is None else ACCUMULATE(total, cotangent)

    def _gradient(self) -> _Gradient:
        if not self._level.is_by_hand:
            raise self._hidden("grad")
        if not isinstance(self._record[3], _Gradient):
            raise LostDerivativeError(
                explain(
                    "Only an input made by Adjoint(...) has a gradient; this one was computed, "
                    "or changed in place.",
                    "Read `.grad` of the input. To take a step, make a new input: "
                    "w = Adjoint(w.value - rate * w.grad).",
                )
            )
        return self._record[3]

    @property
    def grad(self) -> Any:
        """The sum of the gradients from all calls of `backward` since `zero_grad`."""
        total = self._gradient().total
        return unboxed(to_output(full(0, self.shape, self) if total is None else total))

    def zero_grad(self) -> None:
        """Set `grad` to zero."""
        self._gradient().total = None

    def _promoted(self, domain: Value) -> Adjoint:
        return _make(self._level, promote(self._value, domain), self._record)

    def _element(self, position: int) -> Adjoint | None:
        value = self._value
        if type(value) is not np.ndarray or value.dtype != FLOAT64 or not self._level.alive:
            return None
        record = next_key(), None, (self._record,), Picked(value.shape, position), ()
        return _make(self._level, value.item(position), record)

    def _chain(self, result: Number, linear: Linearization, operands: Sequence[Any]) -> Adjoint:
        parents = [x if x is None else x._record for x in operands]
        return make_result(self._level, result, parents, linear)

    def _chain_floats(self, result: float, p: float, other: Any = None, q: float = 0.0) -> Any:
        adjoint = _new(Adjoint)
        adjoint._level, adjoint._value = self._level, result  # type: ignore[assignment]
        adjoint._record = next_key(), self._record, p, None if other is None else other._record, q
        return adjoint

    def __deepcopy__(self, memo: dict[int, Any] | None) -> Adjoint:
        """A new input if this is one, so that a copy of a model has gradients of its own."""
        if not isinstance(self._record[3], _Gradient):
            return self
        return make_input(self._level, self._value, copy.copy(self._record[3]))

    def __reduce__(self) -> Any:
        raise LostDerivativeError(
            explain(
                "Pickling an Adjoint would cut it off from its recording.",
                "Pickle its `.value`, and make a new Adjoint from that.",
            )
        )

    def __repr__(self) -> str:
        return call_text("Adjoint", repr(self._value))


def _make(level: Level, value: Number, record: Record) -> Adjoint:
    adjoint = _new(Adjoint)
    adjoint._level, adjoint._value, adjoint._record = level, value, record
    return adjoint


def make_result(level: Level, value: Number, parents: list[Any], linear: Any) -> Adjoint:
    """`linear.pull` gives a cotangent for each of the records `parents`."""
    adjoint = _new(Adjoint)
    adjoint._level, adjoint._value = level, value
    adjoint._record = next_key(), None, parents, linear, getattr(value, "shape", ())
    return adjoint


def make_input(level: Level, value: Number, gradient: _Gradient | None = None) -> Adjoint:
    return _make(level, unboxed(value), (next_key(), None, (), gradient, shape_of(value)))


add_fast_paths(Adjoint)
