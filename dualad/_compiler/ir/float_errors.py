"""`np.errstate(...="raise")` in a trace: the rows in which NumPy may raise fail an assertion.

The same holds for NumPy's warnings, if they are turned into errors that the function may catch.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Sequence

import numpy as np

from dualad._adapt.probing import has_handler
from dualad._array.catching import float_errors
from dualad._core.values import Number, Primitive, Traced, unwrap
from dualad._domains.interval.interval import Interval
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


def watched_errors() -> dict[str, type[Exception]]:
    """The kinds that a trace must check now, each with the error that it causes."""
    errors = float_errors()
    if RuntimeWarning in errors.values() and not has_handler(RuntimeWarning):
        return {kind: error for kind, error in errors.items() if error is not RuntimeWarning}
    return errors


def check_result(
    primitive: Primitive,
    operands: Sequence[Traced],
    result: Traced,
    errors: dict[str, type[Exception]],
) -> None:
    """Assert that an operation met none of the `errors`. It errs on the side of doubt."""
    for error in () if primitive is WHERE else dict.fromkeys(errors.values()):
        kinds = [kind for kind in errors if errors[kind] is error]
        with np.errstate(all="ignore"):
            is_safe = _is_safe(primitive, operands, result, kinds)
        result._raise_unless(is_safe, error(f"an error in {primitive.name}"))


def _is_safe(
    primitive: Primitive, operands: Sequence[Traced], result: Traced, kinds: Collection[str]
) -> Number:
    if result.dtype.kind == "f":
        judge = _is_safe_box if result._encloses else _is_safe_float
        return judge(primitive, operands, result, kinds)
    if primitive in (m.floor_divide, m.remainder, m.fmod):
        return m.not_equal(operands[1], 0)
    if primitive in (m.add, m.subtract, m.multiply) and not result.shape:
        limits, estimate = np.iinfo(result.dtype), primitive.bind([x * 1.0 for x in operands])
        return (estimate >= limits.min) & (estimate < limits.max * (1 - 2.0**-40))
    return np.True_


def _is_safe_float(
    primitive: Primitive, operands: Sequence[Traced], result: Traced, kinds: Collection[str]
) -> Number:
    tests = []
    if "invalid" in kinds:
        tests.append(m.logical_not(m.isnan(result)))
    if "divide" in kinds or "over" in kinds:
        tests.append(m.logical_not(m.isinf(result)))
    if "under" in kinds and primitive.name not in _SUMS:
        is_normal = m.greater_equal(m.absolute(result), np.finfo(result.dtype).tiny)
        zeros = (m.equal(x, 0) for x in operands if x.shape in ((), result.shape))
        tests.append(unwrap(functools.reduce(m.logical_or, zeros, is_normal)))
    return _all(tests)


def _is_safe_box(
    primitive: Primitive, operands: Sequence[Traced], result: Traced, kinds: Collection[str]
) -> Number:
    """Over intervals, false means that the handler is taken. So doubt must leave it undecided."""
    tests, is_nan, doubt = [], m.isnan(result), m.less(Interval.entire(), 0.0)
    if "invalid" in kinds:
        tests.append(m.logical_not(is_nan))
    elif "divide" in kinds:  # intervals do not tell a pole from other points without a value
        tests.append(m.logical_or(m.logical_not(is_nan), doubt))
    if "over" in kinds:
        tests.append(m.logical_not(m.greater_equal(m.absolute(result), sys.float_info.max)))
    if "under" in kinds and primitive.name not in _SUMS:
        is_tiny = m.logical_and(m.less(m.absolute(result), sys.float_info.min), doubt)
        tests.append(m.logical_or(m.logical_not(is_tiny), m.equal(result, 0)))
    # A NaN that is only passed on raises nothing.
    passed_on = (m.isnan(x) for x in operands if x.shape in ((), result.shape))
    return functools.reduce(m.logical_or, passed_on, _all(tests))


def _all(tests: Sequence[Number]) -> Number:
    always: Number = np.True_
    return functools.reduce(m.logical_and, tests, always)
