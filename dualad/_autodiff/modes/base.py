"""What `Dual` and `Adjoint` share: a value one level down, and one way to apply a primitive."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._array.boundary import to_output
from dualad._array.protocol import ArrayLike, NumberType
from dualad._array.registry import read_only
from dualad._core.levels import Level
from dualad._core.values import (
    FLOAT64,
    Linearization,
    Number,
    Primitive,
    Shape,
    Value,
    common_domain,
    dtype_of,
    is_complex,
    lift,
)
from dualad._core.watching import WATCHING_BRANCHES, Step, unwatched, watchers
from dualad._rules.complexes import RealOperands
from dualad._rules.elementwise import m
from dualad.errors import LostDerivativeError, explain


class Mode(Value, ArrayLike, metaclass=NumberType):
    """A number `_value` with first-order information attached. Scalars hold Python floats."""

    __slots__ = ("_level", "_value")
    _value: Number
    #: Whether `_chain` leaves all arithmetic for later
    _defers = False

    @property
    def shape(self) -> Shape:
        return getattr(self._value, "shape", ())

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._value)

    @property
    def value(self) -> Any:
        """The number without its derivative. An array is read-only."""
        if not self._level.is_by_hand and any(level.is_by_hand for level in self._levels()):
            raise self._hidden("value")
        return readable(self._value)

    def _levels(self) -> list[Level]:
        inner = self._value._levels() if isinstance(self._value, Mode) else []
        return [self._level, *inner]

    def _hidden(self, attribute: str) -> LostDerivativeError:
        return LostDerivativeError(
            explain(
                f"This number belongs to a running transform, so `.{attribute}` would mix up its "
                "derivative with yours.",
                "Use dualad.jvp or dualad.grad, which nest, or make your Dual or Adjoint inside "
                "the function being transformed.",
            )
        )

    def _constant(self, plain: Number) -> Number:
        return lift(plain, self._value)

    def _primal(self) -> Number:
        return self._value._primal() if isinstance(self._value, Value) else self._value

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        level, kind = self._level, type(self)
        values, active = [], []
        operands: list[Any] = []
        for arg in args:
            if type(arg) is kind and arg._level is level:
                # A Python float would be weak in NumPy's promotion, and raise on division by zero.
                values.append(
                    np.float64(arg._value) if isinstance(arg._value, float) else arg._value
                )
                operands.append(arg)
                active.append(True)
            else:
                values.append(arg)
                operands.append(None)
                active.append(False)
        result = primitive.bind(values, params)
        if WATCHING_BRANCHES:
            step = Step(primitive, values, params, active, result, None, args)
            if primitive.differentiable:
                result, linear = unwatched(self._derive, *step[:5], operands)
                step = step._replace(linear=linear)
            for watcher in watchers():
                unwatched(watcher, step)
        elif primitive.differentiable:
            if (
                self._defers
                and primitive.is_quiet
                and type(result) is np.ndarray
                and result.dtype is FLOAT64
            ):
                return self._chain(
                    result, primitive.linearize(values, result, active, params), operands
                )
            result, _ = self._derive(primitive, values, params, active, result, operands)
        return result

    @np.errstate(all="ignore")  # The user's arithmetic may warn, but ours must not.
    def _derive(
        self,
        primitive: Primitive,
        values: Sequence[Number],
        params: Any,
        active: Sequence[bool],
        result: Number,
        operands: Sequence[Any],
    ) -> tuple[Mode, Linearization]:
        if self._level.meter is not None:
            self._level.meter(self._level, result.size)
        linear = whole = primitive.linearize(values, result, active, params)
        if result.dtype.kind == "c":
            whole = RealOperands(linear, [not is_complex(x) for x in values])
        if isinstance(result, Value):
            operands = in_domain_of(result, operands)
        return self._chain(unboxed(result), whole, operands), linear

    def _chain(self, result: Number, linear: Linearization, operands: Sequence[Any]) -> Mode:
        """The chain rule. `operands` has None for each that is constant at this level."""
        raise NotImplementedError

    def _chain_floats(self, result: float, p: float, other: Any = None, q: float = 0.0) -> Any:
        """The chain rule for floats with partials `p` and `q`, or None to decline."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        return bool(m.not_equal(self, 0) if WATCHING_BRANCHES else self._value)


def in_domain_of(result: Value, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands with derivatives as rich as `result` is. None stands for a constant."""
    if (domain := common_domain([result])) is None:
        return operands
    return [x if x is None else x._promoted(domain) for x in operands]


def unboxed(x: Number) -> Number:
    """A float64 scalar as a Python float, whose arithmetic is faster.

    The types let such a float pass for the `np.float64` that it stands for.
    """
    return float(x) if type(x) is np.float64 else x  # type: ignore[return-value]


def readable(x: Number) -> Any:
    """A part of a number, for the user to read but not to change."""
    return to_output(x) if isinstance(x, Value) else read_only(x)


def levels_of(*parts: Number) -> list[Level]:
    return [number._level for number in parts if isinstance(number, Value)]


# Users hold arrays through handles, so a `Mode` that np.isscalar meets is a scalar.
numbers.Number.register(Mode)
