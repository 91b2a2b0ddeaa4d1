"""Simplification for intervals: only what is exact, or is itself done in interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._compiler.lowering.builder import Builder
from dualad._compiler.lowering.program import Scalar
from dualad._compiler.lowering.simplify import constant_of, exactly, share_products
from dualad._domains.interval.arithmetic import Ends, apply, points
from dualad._domains.interval.composed import formula_for
from dualad._rules.elementwise import ELEMENTWISE

#: Up to here, repeated products are tighter than the bound of the built-in power.
_LARGEST_SMALL_POWER = 6


def _ends(constant: Scalar) -> Ends:
    if isinstance(constant.data, Ends):
        lo, hi, discontinuous = map(np.float64, constant.data)
        return Ends(lo, hi, discontinuous != 0)
    return points(np.float64(constant.data))


def for_intervals(build: Builder, name: str, args: Sequence[Scalar]) -> Scalar | None:
    exact = exactly(build, name, args)
    if exact is not None:
        return exact
    formula = formula_for(ELEMENTWISE[name])
    if formula is not None:
        return build.expand(formula, args)
    if all(arg.name == "constant" for arg in args):
        return build.constant(apply(name, [_ends(arg) for arg in args]))
    if name in ("multiply", "strong_multiply"):
        for own, other in (args, args[::-1]):
            factor = constant_of(own)
            if factor and math.isfinite(factor):
                name = "scale" if factor > 0 else "scale_negated"
                return build.verbatim(name, [other, build.constant(abs(factor))])
    if name == "add":
        for own, other in (args, args[::-1]):
            if own.name == "negative":
                return build.apply("subtract", [other, own.args[0]])
    if name == "pown" and 2 < (constant_of(args[1]) or 0) <= _LARGEST_SMALL_POWER:
        return build.verbatim("small_power", args)
    return share_products(build, name, args)
