"""Aids for the functions that are composed from other NumPy calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dualad._array.array import wrap
from dualad._array.convert import as_array, as_inexact, as_operands
from dualad._core.values import (
    Number,
    Operand,
    Primitive,
    Traced,
    Value,
    common_domain,
    dtype_of,
    is_complex,
    primal,
    promote,
)
from dualad._core.watching import unwatched
from dualad._rules.elementwise import m
from dualad._rules.integers import cast_to
from dualad._rules.structure import permute

_SINGLE = np.dtype(np.float32)


def together(*operands: Any) -> list[Any]:
    """Inexact operands in one domain, ready for NumPy's functions. None stays None.

    If one is an interval, all are, so that what is computed from the others is enclosed too.
    """
    numbers: Sequence[Operand] = as_operands([x for x in operands if x is not None])
    domain = common_domain(numbers)
    if domain is None or (isinstance(domain, Traced) and not domain._encloses):
        numbers = _in_single(numbers)
    ready = (promote(as_inexact(x), domain) for x in numbers)
    return [None if x is None else wrap(next(ready)) for x in operands]


def _is_weak(x: Operand) -> bool:
    """Whether `x` is or traces a Python scalar, which takes the precision of its companions."""
    return x._as_numpy() is not x if isinstance(x, Traced) else not hasattr(x, "dtype")


def _in_single(numbers: Sequence[Operand]) -> Sequence[Operand]:
    """Python's real scalars become float32 if all their companions have that precision."""
    dtypes = {dtype_of(x) for x in numbers if not _is_weak(x)}
    if not dtypes or not dtypes <= {_SINGLE, np.dtype(np.complex64)}:
        return numbers
    return [cast_to(_SINGLE)(x) if _is_weak(x) and not is_complex(x) else x for x in numbers]


def constant(x: Any, may_jump: bool = False) -> Any:
    """`x` without its derivatives, for a test of our own that is no branch of the user's.

    If the caller's result `may_jump` where the test flips, the solvers look for that.
    """
    number = as_array(x)
    return wrap(m.stop_gradient(number) if may_jump else unwatched(m.stop_gradient, number))


def in_one_graph(*numbers: Number) -> list[Number]:
    """The numbers as variables of the innermost graph among them, before derivatives are dropped.

    A solver that traces its function must see that a test in it depends on what has derivatives.
    """
    tracers = [under for x in numbers if isinstance(under := primal(x), Traced)]
    if not tracers:
        return list(numbers)
    top = max(tracers, key=lambda x: x._level.rank)
    return [
        top._admitted(x)
        if isinstance(x, Value)
        and (isinstance(x, Traced) or primal(x) is not x)
        and x._level.rank < top._level.rank
        else x
        for x in numbers
    ]


def numbers_of(x: Any) -> Any:
    """The plain numbers of `x`. It raises if there are none, as inside `batch`."""
    value = m.stop_gradient(as_array(x))
    return value._plain() if isinstance(value, Value) else value


class _Search(Primitive):
    """`np.searchsorted` of plain numbers, as an operation that the solvers can watch."""

    differentiable = False


def _positions(table: Any, x: Any, side: Any) -> Number:
    return np.searchsorted(table, x, side)


#: A jump is possible at each entry of the table. The params are NumPy's `side`.
SEARCH = _Search("searchsorted", _positions)
#: For a caller whose result is continuous at the entries
SEARCH_KNOTS = _Search("interp", _positions)


def has_numbers(*operands: Any) -> bool:
    """Whether all are floats underneath, so that an algorithm may look at them."""
    return not any(isinstance(primal(as_array(x)), Value) for x in operands)


def along(axis: int, x: Number, function: Callable[[Number], Number]) -> Number:
    """Apply a function that works on the last axis of a number to another axis."""
    axis = normalize_axis_index(axis, x.ndim)
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    return permute(as_array(function(permute(x, order))), np.argsort(order).tolist())


def part(x: Any, axis: int, key: Any) -> Any:
    """`x[..., key, ...]`, with `key` on `axis`."""
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (key,)]
