"""From whatever users pass to a number: a plain scalar or array, or a `Value`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from dualad._core.values import (
    Handle,
    Number,
    Traced,
    Value,
    common_domain,
    dtype_of,
    lift,
    shape_of,
)
from dualad._rules.chain import WHERE
from dualad._rules.structure import reshape, stack
from dualad.errors import no_rule

_PYTHON_SCALARS = frozenset({float, int, bool, complex})
_RATIONALS = (Fraction, Decimal)
_RATIONAL_TYPES = frozenset(_RATIONALS)
#: How to make a value of another library's scalar, by an attribute that marks it
WRAPPERS: dict[str, Callable[[Any], Value]] = {}


def as_number(x: Any) -> Number:
    """`x` as an operand of a primitive. Lists and object arrays of values are packed into one."""
    if isinstance(x, Handle):
        return x._read()
    if type(x) in _PYTHON_SCALARS or isinstance(x, Value):
        return x
    if type(x) is np.ndarray and x.ndim and x.dtype.kind in "biufc":
        return x
    if isinstance(x, list | tuple):
        return _pack(x)
    for marker, wrap in WRAPPERS.items():
        if hasattr(x, marker):
            return wrap(x)
    if isinstance(x, np.matrix) or (hasattr(x, "mask") and isinstance(x, np.ndarray)):
        raise TypeError(
            f"a {type(x).__name__} has arithmetic of its own, which dualad does not follow; "
            "pass a plain array"
        )
    if isinstance(x, np.ndarray) and type(x).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise no_rule(f"arithmetic with a {type(x).__name__}, which may have units of its own")
    array = np.asarray(x)
    if array.dtype.kind in "biufc":
        return array if array.ndim else array[()]
    if array.dtype.kind == "O" and (array.ndim or array is x):
        return reshape(_pack(list(array.flat)), array.shape)
    found = "text" if array.dtype.kind in "SUT" else type(x).__name__
    raise TypeError(f"expected a number or an array of numbers, got {found}: {x!r:.60}")


def holds_values(x: Any) -> bool:
    """Whether `x` is one of our numbers, or a list or object array with one in it."""
    if isinstance(x, np.ndarray) and x.dtype == object:
        return any(map(holds_values, x.ravel()))
    if isinstance(x, list | tuple):
        return any(map(holds_values, x))
    return isinstance(x, Value | Handle)


def as_operands(inputs: Sequence[Any]) -> list[Number]:
    """As `as_number`, but a `Fraction` or `Decimal` is taken in the domain of its companions."""
    if _RATIONAL_TYPES.isdisjoint(map(type, inputs)):
        return list(map(as_number, inputs))
    numbers: list[Any] = [x if isinstance(x, _RATIONALS) else as_number(x) for x in inputs]
    domain = common_domain(numbers)
    convert: Callable[[Any], Any] = float if domain is None else domain._constant
    numbers = [int(x) if isinstance(x, _RATIONALS) and _is_whole(x) else x for x in numbers]
    return [convert(x) if isinstance(x, _RATIONALS) else x for x in numbers]


def _is_whole(x: Fraction | Decimal) -> bool:
    return x == x and -(2**53) < x < 2**53 and x == int(x)


def _pack(items: list[Any] | tuple[Any, ...]) -> Number:
    numbers = list(map(as_number, items))
    if not any(isinstance(number, Value) for number in numbers):
        array = np.array(numbers)
        return array.astype(float) if array.dtype.kind == "O" else array  # huge ints
    if len({shape_of(number) for number in numbers}) > 1:
        raise ValueError("the items of this list differ in shape, so they form no array")
    return stack(numbers)


def as_array(x: Any) -> Number:
    """As `as_number`, but the result always has `.shape` and `.dtype`."""
    number = as_number(x)
    if type(number) in _PYTHON_SCALARS:
        return np.asarray(number)[()]
    return number._as_numpy() if isinstance(number, Traced) else number


def as_inexact(x: Any) -> Number:
    """As `as_array`, with integers and Booleans taken as float64."""
    number = as_number(x)
    if isinstance(number, Value):
        if isinstance(number, Traced):
            return number._as_numpy() if number.dtype.kind == "f" else number._constant(number)
        kind = number.dtype.kind
        return number if kind in "fc" else WHERE(True, number, lift(0.0, number))
    return np.asarray(number, None if dtype_of(number).kind in "fc" else float)[()]
