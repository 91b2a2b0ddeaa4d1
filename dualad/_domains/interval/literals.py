"""Between exact numbers or text and the doubles around them: reading and printing outward."""

from __future__ import annotations

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from dualad._core.fpu import default_environment
from dualad._domains.interval.rounding import LARGEST, Bounds

#: A number held exactly. Only infinities and NaN are floats.
Exact: TypeAlias = Fraction | float

# Beyond these exponents all numbers have the same doubles around them.
_FAR_DECIMAL, _FAR_BINARY = 400, 1200


def _from_decimal(number: Decimal) -> Exact:
    if not number.is_finite():
        return math.nan if number.is_nan() else float(number)
    if number and abs(number.adjusted()) > _FAR_DECIMAL:
        sign, digits, _ = number.as_tuple()
        far = _FAR_DECIMAL if number.adjusted() > 0 else -_FAR_DECIMAL - len(digits)
        number = Decimal((sign, digits, far))
    return Fraction(number)


def _from_mpf(raw: Any) -> Exact:
    from mpmath import libmp

    sign, mantissa, exponent, bits = raw
    if not mantissa:
        return float(libmp.to_float(raw))
    exponent = max(min(exponent, _FAR_BINARY), -_FAR_BINARY - bits)
    return Fraction((-1) ** sign * int(mantissa)) * Fraction(2) ** int(exponent)


def _from_text(text: str) -> Exact:
    try:
        return Fraction(text) if "/" in text else _from_decimal(Decimal(text))
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a number") from None


def _is_empty_text(item: Any) -> bool:
    return isinstance(item, str) and item.strip().lower() == "[empty]"


def exact_range(item: Any) -> tuple[Exact, Exact]:
    """The least and the greatest number that `item` stands for: they differ for "[1, 2]"."""
    if isinstance(item, str):
        text = item.strip()
        if text.startswith("[") and text.endswith("]") and text.count(",") == 1:
            lo, hi = text[1:-1].split(",")
            return _from_text(lo.strip()), _from_text(hi.strip())
        number = _from_text(text)
    elif hasattr(item, "_mpf_"):
        if hasattr(item, "func"):  # a constant, such as mpmath.pi, which has every precision
            return _from_mpf(item.func(200, "f")), _from_mpf(item.func(200, "c"))
        number = _from_mpf(item._mpf_)
    elif isinstance(item, Decimal):
        number = _from_decimal(item)
    elif isinstance(item, float | np.floating):
        number = Fraction(*item.as_integer_ratio()) if np.isfinite(item) else float(item)
    elif isinstance(item, int | np.integer | np.bool_):
        number = Fraction(int(item))
    elif isinstance(item, Fraction):
        number = item
    else:
        raise TypeError(f"an interval's end must be a real number or text, not {item!r:.60}")
    return number, number


def _around(number: Exact) -> tuple[float, float]:
    if isinstance(number, float):
        return number, number
    nearest = float(max(min(number, Fraction(LARGEST)), Fraction(-LARGEST)))
    return (
        math.nextafter(nearest, -math.inf) if nearest > number else nearest,
        math.nextafter(nearest, math.inf) if nearest < number else nearest,
    )


def are_doubles(array: np.ndarray[Any, Any]) -> bool:
    """Whether conversion to float64 is sure to be exact."""
    if array.dtype.kind in "iu":
        return not array.size or max(-int(array.min()), int(array.max())) <= 2**53
    return array.dtype.kind in "bf" and array.dtype.itemsize <= 8


def _as_array(given: Any) -> np.ndarray[Any, Any]:
    """Lists go by way of objects: NumPy would round a large int that stands beside a float."""
    if hasattr(given, "_mask") and np.ma.is_masked(given):  # `np.ma` is slow to import
        raise TypeError("a masked element is no interval's end")
    array = np.asarray(given, object if isinstance(given, list | tuple | str) else None)
    if array.dtype == object and all(isinstance(item, float) for item in array.flat):
        return array.astype(float)
    return array


def _name(index: tuple[Any, ...]) -> str:
    return f"element {[int(i) for i in index]}" if index else "interval"


@default_environment()
def read_ends(lo: Any, hi: Any, check: bool = True) -> Bounds:
    """New float64 arrays that enclose the numbers from `lo` to `hi`; NaN for "[empty]"."""
    lo, hi = np.broadcast_arrays(_as_array(lo), _as_array(hi))
    empty = np.zeros(lo.shape, bool)
    if are_doubles(lo) and are_doubles(hi):
        low, high = np.array(lo, float, order="C"), np.array(hi, float, order="C")
        reversed_ = low > high
    else:
        low, high, reversed_ = np.empty(lo.shape), np.empty(lo.shape), np.empty(lo.shape, bool)
        for index in np.ndindex(lo.shape):
            if _is_empty_text(lo[index]) and _is_empty_text(hi[index]):
                low[index], high[index], reversed_[index], empty[index] = np.nan, np.nan, 0, 1
                continue
            try:
                least, greatest = exact_range(lo[index])[0], exact_range(hi[index])[1]
            except ValueError as error:
                raise ValueError(f"cannot read the {_name(index)}: {error}") from None
            low[index], high[index] = _around(least)[0], _around(greatest)[1]
            reversed_[index] = least > greatest
    if check:
        for wrong, problem in [
            ((np.isnan(low) | np.isnan(high)) & ~empty, "has an end that is NaN"),
            (reversed_, "has lo > hi"),
            ((low == np.inf) | (high == -np.inf), "holds no real number"),
        ]:
            if np.any(wrong):
                index = tuple(np.argwhere(wrong)[0])
                raise ValueError(
                    f"the {_name(index)} {problem}: lo = {lo[index]}, hi = {hi[index]}"
                )
    return low, high


def _shortest(x: float, rounding: str) -> Decimal:
    """The shortest decimal on that side of `x`, and closer to it than the next double is."""
    beyond = math.nextafter(x, -math.inf if rounding == decimal.ROUND_FLOOR else math.inf)
    for digits in range(1, 18):
        number = decimal.Context(digits, rounding).create_decimal_from_float(x)
        close = min(x, beyond) < Fraction(number) < max(x, beyond) or Fraction(number) == x
        if close and math.isfinite(float(number)):
            break
    return number


@default_environment()
def end_text(x: float, upward: bool, spec: str = "") -> str:
    """An end as decimal text, rounded outward."""
    if math.isinf(x):
        return str(x)
    rounding = decimal.ROUND_CEILING if upward else decimal.ROUND_FLOOR
    with decimal.localcontext(decimal.Context(rounding=rounding)):
        if spec:
            return format(Decimal.from_float(x), spec)
        number = _shortest(x + 0.0, rounding).normalize()
        return format(number, "f" if -5 < number.adjusted() < 16 else "e")
