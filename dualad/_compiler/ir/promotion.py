"""NumPy's type promotion, made explicit: a graph casts its operands, and mixes no types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._core.values import FLOAT64, Primitive
from dualad._rules.chain import WHERE, Elementwise
from dualad._rules.elementwise import m
from dualad.errors import needs_numbers

DType: TypeAlias = np.dtype[Any]
#: A dtype, or Python's own `bool`, `int`, `float` or `complex`, which adapts to its companions
Kind: TypeAlias = DType | type

BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
COMPARISONS = frozenset({m.less, m.less_equal, m.greater, m.greater_equal, m.equal, m.not_equal})


def common_dtype(kinds: Sequence[Kind]) -> DType:
    return np.result_type(*(kind(1) if isinstance(kind, type) else kind for kind in kinds))


def supported(dtype: DType, intervals: bool) -> DType:
    """The type that a graph has for `dtype`. Intervals enclose reals, whatever the precision."""
    if dtype.kind == "f" and (intervals or dtype.itemsize > 8):
        return FLOAT64
    return dtype.newbyteorder("=")


@functools.lru_cache(maxsize=4096, typed=True)
def resolve(primitive: Primitive, intervals: bool, *kinds: Kind) -> tuple[list[DType], DType]:
    """The type to which each operand is cast, and that of the result."""
    own = [kind for i, kind in enumerate(kinds) if i not in primitive.verbatim]
    common = common_dtype(own)
    dtypes = [common] * len(kinds)
    for i in primitive.verbatim:
        is_adapting = kinds[i] is float and common.kind == "f"
        dtypes[i] = BOOL if primitive is WHERE else common if is_adapting else np.dtype(kinds[i])
    result = primitive.result_dtype(dtypes)
    if result.kind == "f" or (result.kind in "iu" and common.kind != "f"):
        common = result
    elif result.kind == "b" and isinstance(primitive, Elementwise):
        common = _tested(primitive, own, common)
    for i, dtype in enumerate(dtypes):
        if i not in primitive.verbatim or dtype.kind == result.kind == "f":
            dtypes[i] = common
    return [supported(dtype, intervals) for dtype in dtypes], supported(result, intervals)


def _tested(primitive: Elementwise, kinds: Sequence[Kind], common: DType) -> DType:
    """The type in which a test with a Boolean result sees its operands."""
    if primitive not in COMPARISONS:
        return FLOAT32 if common.kind in "iu" else common  # it asks for zero, the sign or NaN
    if common.kind == "f" and all(np.dtype(kind).kind != "f" for kind in kinds):
        raise needs_numbers("A comparison of int64 with uint64")
    # NumPy compares a narrow integer with any of Python's.
    is_narrow = common.kind in "iu" and common.itemsize < 8
    return INT64 if is_narrow and any(kind is int for kind in kinds) else common
