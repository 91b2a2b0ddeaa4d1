"""`np.errstate(...="raise")` in a trace: the rows in which NumPy may raise fail an assertion."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualad._core.values import Number, Primitive, Traced, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m

_HARMLESS = frozenset({"ignore", "warn", "print"})
#: Their zeros are exact, and so never an underflow.
_SUMS = frozenset({"add", "subtract", "sum"})


def raising_errors() -> tuple[str, ...]:
    """The kinds of floating-point error for which NumPy now raises, or calls a handler."""
    modes = np.geterr()
    if _HARMLESS.issuperset(modes.values()):
        return ()
    return tuple(kind for kind, mode in modes.items() if mode not in _HARMLESS)


def check_result(primitive: Primitive, operands: Sequence[Traced], result: Traced) -> None:
    """Assert that an operation met no such error. It errs on the side of doubt."""
    if primitive is WHERE or not (kinds := raising_errors()):
        return
    with np.errstate(all="ignore"):
        if result.dtype.kind == "f":
            is_safe = _is_safe_float(primitive, operands, result, kinds)
        elif primitive in (m.floor_divide, m.remainder, m.fmod):
            is_safe = m.not_equal(operands[1], 0)
        elif primitive in (m.add, m.subtract, m.multiply) and not result.shape:
            limits, estimate = np.iinfo(result.dtype), primitive.bind([x * 1.0 for x in operands])
            is_safe = (estimate >= limits.min) & (estimate < limits.max * (1 - 2.0**-40))
        else:
            return
    result._raise_unless(is_safe, FloatingPointError(f"an error in {primitive.name}"))


def _is_safe_float(
    primitive: Primitive, operands: Sequence[Traced], result: Traced, kinds: Sequence[str]
) -> Number:
    tests = []
    if "invalid" in kinds:
        tests.append(m.logical_not(m.isnan(result)))
    if "divide" in kinds or "over" in kinds:
        # An interval shows a pole by not being continuous, which `isfinite` asks about.
        tests.append(m.isfinite(result) if result._encloses else m.logical_not(m.isinf(result)))
    if "under" in kinds and primitive.name not in _SUMS and not result._encloses:
        is_normal = m.greater_equal(m.absolute(result), np.finfo(result.dtype).tiny)
        zeros = (m.equal(x, 0) for x in operands if x.shape in ((), result.shape))
        tests.append(unwrap(functools.reduce(m.logical_or, zeros, is_normal)))
    always: Number = np.True_
    return functools.reduce(m.logical_and, tests, always)
