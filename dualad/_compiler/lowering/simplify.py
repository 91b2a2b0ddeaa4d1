"""Simplification of scalar operations. Each function returns None to leave an operation as it is.

Folding the zeros and ones of the seeds is what makes forward mode sparse. The user's own
arithmetic is never reordered, and `x * 0` and `x + 0` are kept for NaN and -0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._compiler.lowering.builder import Builder
from dualad._compiler.lowering.program import Scalar
from dualad._rules.elementwise import ELEMENTWISE

#: Up to here, an integer power is a chain of products, with an error of at most k / 2 ulp.
_LARGEST_CHAIN = 32


def constant_of(scalar: Scalar) -> float | None:
    return scalar.data if scalar.name == "constant" and isinstance(scalar.data, float) else None


def exactly(build: Builder, name: str, args: Sequence[Scalar]) -> Scalar | None:
    """The identities that hold without rounding."""
    if name in ("positive", "stop_gradient"):
        return args[0]
    if name == "negative" and args[0].name == "negative":
        return args[0].args[0]
    if name == "where":
        condition = constant_of(args[0])
        if condition is not None or args[1] is args[2]:
            return args[2] if condition == 0 else args[1]
    if name == "pown" and constant_of(args[1]) in (1, 2):
        return args[0] if args[1].data == 1 else build.apply("square", args[:1])
    if name in ("strong_multiply", "multiply", "accumulate"):
        for own, other in (args, args[::-1]):
            value = constant_of(own)
            if value == 0 and name != "multiply":
                return build.zero if name == "strong_multiply" else other
            if value in (1, -1) and name != "accumulate":
                return other if value == 1 else build.apply("negative", [other])
        if args[0].number > args[1].number:  # they commute: one order, so that repeats are seen
            return build.apply(name, args[::-1])
    divisor = constant_of(args[1]) if name == "divide" else None
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
        return build.apply("multiply", [args[0], build.constant(1 / divisor)])
    return None


def for_points(build: Builder, name: str, args: Sequence[Scalar]) -> Scalar | None:
    """What is also right for floating-point numbers."""
    exact = exactly(build, name, args)
    if exact is not None:
        return exact
    primitive = ELEMENTWISE[name]
    if primitive.formula is not None:
        return build.expand(primitive.formula, args)
    if all(arg.name == "constant" for arg in args):
        values = [build.real.type(arg.data) for arg in args]
        with np.errstate(all="ignore"):
            if name == "ldexp":
                return build.constant(np.ldexp(values[0], int(values[1])))
            return build.constant(primitive.evaluate(*values))
    if name == "square":
        return build.apply("multiply", [args[0], args[0]])
    if name in ("pown", "power", "any_power") and (exponent := constant_of(args[1])) is not None:
        return _power(build, args[0], exponent)
    return share_products(build, name, args)


def _power(build: Builder, base: Scalar, exponent: float) -> Scalar | None:
    if exponent < 0:
        positive = _power(build, base, -exponent)
        return positive and build.apply("divide", [build.constant(1), positive])
    if exponent == 0.5:
        return build.apply("sqrt", [build.apply("positive_zero", [base])])
    if exponent > _LARGEST_CHAIN or not exponent.is_integer():
        return None
    if exponent <= 1:
        return base if exponent else build.constant(1)
    half = build.apply("pown", [base, build.constant(exponent // 2)])
    square = build.apply("multiply", [half, half])
    return build.apply("multiply", [square, base]) if exponent % 2 else square


def share_products(build: Builder, name: str, args: Sequence[Scalar]) -> Scalar | None:
    """Move a sign out of a derivative's product, so that `t * p` and `-t * p` are one product."""
    if name == "strong_multiply":
        for own, other in (args, args[::-1]):
            if own.name == "negative":
                return build.apply(
                    "negative", [build.apply("strong_multiply", [own.args[0], other])]
                )
    return None
