"""Forward mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_inexact
from dualad._array.typed import Plain, Typed
from dualad._autodiff.modes.base import Mode, levels_of, readable, unboxed
from dualad._autodiff.modes.scalars import add_fast_paths
from dualad._core.levels import Level, level_by_hand
from dualad._core.printing import call_text
from dualad._core.tracebacks import entry_point
from dualad._core.values import (
    Linearization,
    Number,
    Value,
    common_domain,
    defensive_copy,
    is_complex,
    lift,
    promote,
    shape_of,
)
from dualad._domains.interval.interval import Interval
from dualad._rules.complexes import COMPLEX
from dualad._rules.structure import broadcast, full

_new = object.__new__


class Dual(Typed[Plain | Interval], Mode):  # type: ignore[misc]
    """A value and its derivative in one direction: forward mode.

    Args:
        value: A scalar or array of floats, `Interval`s or `mpf`s. For second derivatives, it may be
            another `Dual` or an `Adjoint`.
        tangent: The direction, of the same kinds. It is broadcast to the shape of the value.

    >>> y = np.sin(Dual(0.0, 2.0))
    >>> y.value, y.tangent
    (0.0, 2.0)
    """

    # The tangent has the shape `_level.directions + shape`.
    __slots__ = ("_tangent",)
    __module__ = "dualad"  # Pickles name the public path.
    _tangent: Number

    @entry_point
    def __new__(cls, value: Any, tangent: Any) -> Dual:
        value, tangent = defensive_copy(as_inexact(value)), defensive_copy(as_inexact(tangent))
        if is_complex(tangent) and not is_complex(value):
            value = COMPLEX(value, lift(0, value))
        domain = common_domain([value, tangent])
        value, tangent = promote(value, domain), promote(tangent, domain)
        try:
            tangent = broadcast(tangent, value.shape)
        except ValueError:
            raise ValueError(
                f"a tangent of shape {tangent.shape} does not fit a value of shape {value.shape}"
            ) from None
        return wrap(make_dual(level_by_hand(1, levels_of(value, tangent)), value, tangent))

    @property
    def tangent(self) -> Any:
        """The derivative. An array is read-only."""
        if not self._level.is_by_hand:
            raise self._hidden("tangent")
        return readable(self._tangent)

    def _promoted(self, domain: Value) -> Dual:
        return make_dual(self._level, promote(self._value, domain), promote(self._tangent, domain))

    def _element(self, position: int) -> Dual | None:
        value, tangent = self._value, self._tangent
        if type(value) is type(tangent) is np.ndarray and value.ndim == 1 and self._level.alive:
            return make_dual(self._level, value[position], tangent[..., position][()])
        return None

    def _chain(self, result: Number, linear: Linearization, operands: Sequence[Any]) -> Dual:
        lead = self._level.directions
        tangent = linear.push([x if x is None else x._tangent for x in operands], lead)
        if tangent is None:
            tangent = full(0, lead + shape_of(result), result)
        return make_dual(self._level, result, tangent)

    def _chain_floats(self, result: float, p: float, other: Any = None, q: float = 0.0) -> Any:
        t: Any = self._tangent  # It is a Python float or an array on this path.
        kind = type(t)
        if other is not None and type(other._tangent) is not kind:
            return None
        if kind is float:
            t = t * p if t and p else 0.0
            if other is not None and q and other._tangent:
                t += other._tangent * q
        elif kind is np.ndarray and p and p - p == 0:  # A finite factor needs no strong zero.
            if p != 1.0:
                t = t * p
            if other is not None:
                if not q or q - q != 0:
                    return None
                t = t + (other._tangent if q == 1.0 else other._tangent * q)
        else:
            return None
        dual = _new(Dual)
        dual._level, dual._value, dual._tangent = self._level, result, t  # type: ignore[assignment]
        return dual

    def __reduce__(self) -> Any:
        return Dual, (self.value, self.tangent)

    def __repr__(self) -> str:
        return call_text("Dual", repr(self._value), repr(self._tangent))


def make_dual(level: Level, value: Number, tangent: Number) -> Dual:
    dual = _new(Dual)
    dual._level, dual._value, dual._tangent = level, unboxed(value), unboxed(tangent)
    return dual


add_fast_paths(Dual)
