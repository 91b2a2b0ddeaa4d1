"""Simplification of scalar operations. Each function returns None to leave an operation as it is.

Folding the zeros and ones of the seeds is what makes forward mode sparse. The user's own
arithmetic is never reordered, and `x * 0` and `x + 0` are kept for NaN and -0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._compiler.ir.promotion import BOOL, INT64
from dualad._compiler.lowering.builder import Builder, DType
from dualad._compiler.lowering.program import PRIMITIVES, Scalar

#: Up to here, an integer power is a chain of products, with an error of at most k / 2 ulp.
_LARGEST_CHAIN = 32


def constant_of(scalar: Scalar) -> float | None:
    return scalar.data if scalar.name == "constant" and not isinstance(scalar.data, tuple) else None


def exactly(build: Builder, name: str, args: Sequence[Scalar], dtype: DType) -> Scalar | None:
    """The identities that hold without rounding."""
    if name in ("positive", "stop_gradient") or (name == "cast" and args[0].dtype == dtype):
        return args[0]
    if name == "negative" and args[0].name == "negative":
        return args[0].args[0]
    if name == "where":
        condition = constant_of(args[0])
        if condition is not None or args[1] is args[2]:
            return args[2] if condition == 0 else args[1]
    if name == "pown" and constant_of(args[1]) in (1, 2):
        return args[0] if args[1].data == 1 else build.apply("square", args[:1], dtype)
    if name in ("strong_multiply", "multiply", "accumulate"):
        for own, other in (args, args[::-1]):
            value = constant_of(own)
            if value == 0 and name != "multiply":
                return build.constant(0, dtype) if name == "strong_multiply" else other
            if value in (1, -1) and name != "accumulate":
                return other if value == 1 else build.apply("negative", [other], dtype)
        if args[0].number > args[1].number:  # they commute: one order, so that repeats are seen
            return build.apply(name, args[::-1], dtype)
    divisor = constant_of(args[1]) if name == "divide" else None
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
        return build.apply("multiply", [args[0], build.constant(1 / divisor, dtype)], dtype)
    return None


def for_points(build: Builder, name: str, args: Sequence[Scalar], dtype: DType) -> Scalar | None:
    """What is also right for floating-point numbers, and for integers."""
    exact = exactly(build, name, args, dtype)
    if exact is not None:
        return exact
    if name != "cast" and (formula := PRIMITIVES[name].formula) is not None:
        return build.expand(formula, args, dtype)
    if all(arg.name == "constant" for arg in args):
        return _folded(build, name, args, dtype)
    if name == "square":
        return build.apply("multiply", [args[0], args[0]], dtype)
    if name in ("pown", "power", "any_power", "integer_power"):
        exponent = constant_of(args[1])
        return None if exponent is None else _power(build, args[0], exponent, dtype)
    if name == "add" and dtype.kind in "iu":
        return build.apply("accumulate", args, dtype)
    return _fewer_selections(build, name, args, dtype) or share_products(build, name, args, dtype)


def _fewer_selections(
    build: Builder, name: str, args: Sequence[Scalar], dtype: DType
) -> Scalar | None:
    """Tidy what branches, their derivatives and `np.any` leave behind."""
    first = args[0]
    if name == "logical_not" and first.name == name and first.args[0].dtype == dtype:
        return first.args[0]
    if name == "greater" and constant_of(args[1]) == 0 and first.is_integer:
        return _any_counted(build, first, 0)
    if name == "where" and first.name == "logical_not" and first.args[0].dtype == first.dtype:
        return build.apply(name, [first.args[0], args[2], args[1]], dtype)
    if name == "where" and args[1].name == name and args[1].args[2] is args[2]:
        both = build.apply("logical_and", [first, args[1].args[0]], BOOL)
        return build.apply(name, [both, args[1].args[1], args[2]], dtype)
    if name == "accumulate" and all(x.name == "where" and x.args[0] is first.args[0] for x in args):
        for a, b in (args, args[::-1]):
            if constant_of(a.args[2]) == constant_of(b.args[1]) == 0:
                return build.apply("where", [a.args[0], a.args[1], b.args[2]], dtype)
    return None


def _any_counted(build: Builder, count: Scalar, depth: int) -> Scalar | None:
    """If `count` is a short sum of Booleans, whether any of them is true."""
    if count.name == "cast" and count.args[0].dtype == BOOL:
        return count.args[0]
    if count.name != "accumulate" or count.dtype != INT64 or depth > _LARGEST_CHAIN:
        return None
    last = _any_counted(build, count.args[1], _LARGEST_CHAIN + 1)
    terms = count.args if last else count.args[::-1]
    last = last or _any_counted(build, terms[1], _LARGEST_CHAIN + 1)
    rest = last and _any_counted(build, terms[0], depth + 1)
    return last and rest and build.apply("logical_or", [rest, last], BOOL)


@np.errstate(all="ignore")
def _folded(build: Builder, name: str, args: Sequence[Scalar], dtype: DType) -> Scalar:
    # A formula may use a Boolean as a number.
    types = [dtype if x.dtype.kind == "b" and dtype.kind == "f" else x.dtype for x in args]
    values = [own.type(x.data) for own, x in zip(types, args, strict=True)]
    if name == "cast":
        return build.constant(np.array(values[0]).astype(dtype), dtype)
    if name == "ldexp":
        values[1] = int(values[1])
    return build.constant(PRIMITIVES[name].evaluate(*values), dtype)


def _power(build: Builder, base: Scalar, exponent: float, dtype: DType) -> Scalar | None:
    if exponent < 0:
        positive = _power(build, base, -exponent, dtype) if dtype.kind == "f" else None
        return positive and build.apply("divide", [build.constant(1, dtype), positive], dtype)
    if exponent == 0.5:
        return build.apply("sqrt", [build.apply("positive_zero", [base], dtype)], dtype)
    if exponent < _LARGEST_CHAIN and exponent % 1 == 0.5:
        # NumPy's power is infinite at -inf, and NaN at any other negative number.
        size, lowest = build.apply("absolute", [base], dtype), build.constant(-math.inf, dtype)
        is_lowest = build.apply("equal", [base, lowest], BOOL)
        root = _power(build, build.apply("where", [is_lowest, size, base], dtype), 0.5, dtype)
        whole = _power(build, size, exponent - 0.5, dtype)
        return root and whole and build.apply("multiply", [whole, root], dtype)
    if exponent > _LARGEST_CHAIN or not float(exponent).is_integer():
        return None
    if exponent <= 1:
        return base if exponent else build.constant(1, dtype)
    half = _power(build, base, exponent // 2, dtype)
    assert half is not None
    square = build.apply("multiply", [half, half], dtype)
    return build.apply("multiply", [square, base], dtype) if exponent % 2 else square


def share_products(
    build: Builder, name: str, args: Sequence[Scalar], dtype: DType
) -> Scalar | None:
    """Move a sign out of a derivative's product, so that `t * p` and `-t * p` are one product."""
    if name == "strong_multiply":
        for own, other in (args, args[::-1]):
            if own.name == "negative":
                return build.apply(
                    "negative", [build.apply(name, [own.args[0], other], dtype)], dtype
                )
    return None
