"""The types in which NumPy's functions compute, for the functions that we compose.

A number with a derivative is real, so most of them take integers as floats (see `together`). But a
tracer can be whole or Boolean, and then the result must have NumPy's type and wrap as NumPy's does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array, as_operands
from dualad._core.values import FLOAT64, Number, Traced, Value, common_domain, promote
from dualad._numpy.composing import together
from dualad._numpy.ufuncs import astype
from dualad._rules.elementwise import m


def has_numpys_type(x: Number) -> bool:
    """Whether `x` is plain or traces plain numbers, and so has no derivative and no bounds."""
    return not isinstance(x, Value) or (isinstance(x, Traced) and not x._encloses)


def is_traced_whole(x: Number) -> bool:
    """Whether `x` traces plain integers or Booleans."""
    return isinstance(x, Traced) and not x._encloses and x.dtype.kind in "biu"


def with_own_types(*operands: Any) -> list[Any]:
    """As `together`, but tracers without derivatives, and their companions, keep their types."""
    numbers = as_operands([x for x in operands if x is not None])
    domain = common_domain(numbers)
    if domain is None or not all(map(has_numpys_type, numbers)):
        return together(*operands)
    ready = (promote(x, domain) for x in numbers)
    return [None if x is None else wrap(next(ready)) for x in operands]


def as_arrays(*operands: Any) -> list[Any]:
    """As `with_own_types`, for a function that makes an array of a Python scalar."""
    return [x if x is None else wrap(as_array(x)) for x in with_own_types(*operands)]


def in_double(*operands: Any) -> list[Any]:
    """As `together`, for a function that NumPy always computes in double precision."""

    def widened(x: Any) -> Any:
        is_single = getattr(x, "dtype", FLOAT64) in (np.float16, np.float32, np.complex64)
        return wrap(astype(x, np.result_type(x.dtype, FLOAT64))) if is_single else x

    return together(*map(widened, operands))


def converted(value: Any, dtype: np.dtype[Any], beside: Any) -> Any:
    """`value` as NumPy stores it in an array of `dtype`, which is to be joined with `beside`.

    A value keeps its derivative, and an interval or an `mpf` is not rounded.
    """
    number = as_array(value)
    domain = common_domain([number, as_array(beside)])
    loses_slope = dtype.kind not in "fc" and not has_numpys_type(number)
    is_rounded = domain is not None and not isinstance(domain, Traced) and dtype.kind != "c"
    drops_part = number.dtype.kind == "c" and dtype.kind != "c"
    if loses_slope or is_rounded or drops_part or (domain is not None and domain._encloses):
        return wrap(number)
    return wrap(as_array(astype(number, dtype, copy=False)))


def require_room(x: Number) -> None:
    """For a function that we compute in floats, where NumPy adds or subtracts two integers of `x`.

    A row in which that could wrap is run by the user's function itself.
    """
    if isinstance(x, Traced) and is_traced_whole(x) and x.dtype.kind != "b":
        x._require(m.less(m.absolute(x._constant(x)), np.iinfo(x.dtype).max / 2))
