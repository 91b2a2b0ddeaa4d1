"""Simplification for intervals: only what is exact, or is itself done in interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._compiler.lowering.builder import Builder, DType
from dualad._compiler.lowering.program import PRIMITIVES, Scalar
from dualad._compiler.lowering.simplify import constant_of, exactly, share_products
from dualad._core.values import FLOAT64
from dualad._domains.interval.arithmetic import Ends, apply, points
from dualad._domains.interval.composed import formula_for

#: Up to here, repeated products are tighter than the bound of the built-in power.
_LARGEST_SMALL_POWER = 6


def _ends(constant: Scalar) -> Ends:
    if isinstance(constant.data, Ends):
        lo, hi, discontinuous = map(np.float64, constant.data)
        return Ends(lo, hi, discontinuous != 0)
    return points(np.float64(constant.data))


def for_intervals(build: Builder, name: str, args: Sequence[Scalar], dtype: DType) -> Scalar | None:
    """Integers and Booleans are intervals too. Only their types tell them apart."""
    exact = exactly(build, name, args, dtype)
    if exact is not None:
        return exact
    if name == "cast":
        if dtype.kind == "b":
            return build.apply("not_equal", [args[0], build.constant(0)], dtype)
        is_cut = dtype.kind != "f" and args[0].dtype.kind == "f"
        return build.apply("trunc", args, dtype) if is_cut else args[0]
    if dtype.kind in "iu" and name in ("add", "subtract", "multiply"):
        # A kernel rounds even exact results outward, which would leave a counter undecided.
        return build.apply("rint", [build.apply(name, args, FLOAT64)], dtype)
    formula = formula_for(PRIMITIVES[name])
    if formula is not None:
        return build.expand(formula, args, dtype)
    if all(arg.name == "constant" for arg in args):
        return build.constant(apply(name, [_ends(arg) for arg in args]), dtype)
    if name in ("multiply", "strong_multiply"):
        for own, other in (args, args[::-1]):
            factor = constant_of(own)
            if factor and math.isfinite(factor):
                name = "scale" if factor > 0 else "scale_negated"
                return build.verbatim(name, [other, build.constant(abs(factor))], dtype)
    if name == "add":
        for own, other in (args, args[::-1]):
            if own.name == "negative":
                return build.apply("subtract", [other, own.args[0]], dtype)
    if name == "pown" and 2 < (constant_of(args[1]) or 0) <= _LARGEST_SMALL_POWER:
        return build.verbatim("small_power", args, dtype)
    return share_products(build, name, args, dtype)
