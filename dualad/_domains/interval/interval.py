"""`Interval`: the domain of closed real intervals. `arithmetic.py` describes its `Ends`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from dualad._array.array import wrap
from dualad._array.conversions import lost_enclosure
from dualad._array.convert import as_number, holds_values
from dualad._array.protocol import ArrayLike, NumberType
from dualad._array.typed import Plain, Typed
from dualad._core.fpu import default_environment
from dualad._core.levels import Level
from dualad._core.printing import array_text, call_text, indented
from dualad._core.tracebacks import entry_point
from dualad._core.values import (
    FLOAT64,
    Number,
    Primitive,
    Shape,
    Value,
    dtype_of,
    is_complex,
    unwrap,
)
from dualad._domains import complex_pairs
from dualad._domains.interval import literals, rounding
from dualad._domains.interval.arithmetic import Ends, apply, given_ends, points
from dualad._domains.interval.arrays import combine, only_moves
from dualad._domains.interval.composed import ENCLOSURES, cannot_enclose, formula_for
from dualad._domains.interval.elementary import PI
from dualad._domains.interval.failures import refuse_if_caught
from dualad._domains.mpf import MpfArray
from dualad._rules.chain import Elementwise, Maths
from dualad._rules.elementwise import m
from dualad.errors import UndecidedError, explain

_BOOL = np.dtype(bool)
#: Functions that make an interval from ends which lie on a device, and give None for others
ELSEWHERE: list[Callable[[Any, Any], Interval | None]] = []


class Interval(Typed[Plain], Value, ArrayLike, metaclass=NumberType):  # type: ignore[misc]
    """Closed real intervals, whose arithmetic never loses the true value (IEEE 1788, set-based).

    NumPy's functions and dualad's transforms take intervals.

    Args:
        lo: The lower end, or an array of lower ends. A float is taken exactly; text, a `Fraction`,
            a `Decimal`, an `mpf` or a large int is enclosed.
        hi: The upper end, or an array of upper ends. Without it, each interval is the number `lo`.

    >>> print(Interval(1, 2) + 1, Interval(-1, 2) ** 2)
    [2, 3] [0, 4]
    >>> print(Interval("0.1"))
    [0.09999999999999999, 0.10000000000000001]
    >>> box = Interval(lo=[0, 10], hi=[1, 20])
    >>> print(box[0], box[1])
    [0, 1] [10, 20]
    """

    # A comparison's result is an Interval of dtype bool, which may be undecided.
    # `_may_be_whole` is false for what the user made, and for arrangements of its elements: as an
    # exponent, such an interval means IEEE 1788's pow.
    __slots__ = ("_dtype", "_ends", "_may_be_whole")
    __module__ = "dualad"
    _level = Level(2)
    _encloses = True
    _ends: Ends
    _dtype: np.dtype[Any]

    @entry_point
    def __new__(cls, lo: Any, hi: Any = None) -> Interval:
        for make in ELSEWHERE:
            if (made := make(lo, hi)) is not None:
                return wrap(made)
        if not holds_values((lo, hi)):
            low, high = literals.read_ends(lo, lo if hi is None else hi)
            return wrap(_literal(given_ends(low, high)))
        least = _given(lo)
        if hi is None:
            return wrap(_literal(least))
        return Interval(least.lo, _given(hi).hi)

    @staticmethod
    def empty() -> Interval:
        """The empty set."""
        return _literal(points(np.float64(np.nan)))

    @staticmethod
    def entire() -> Interval:
        """All real numbers."""
        return _literal(Ends(-math.inf, math.inf))

    @staticmethod
    def pi() -> Interval:
        """The tightest interval around pi."""
        return _literal(Ends(math.pi, PI))

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return np.shape(self._ends.lo)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def lo(self) -> Any:
        """The lower end; +inf for the empty set."""
        return np.where(self.is_empty, np.inf, self._ends.lo)[()]

    @property
    def hi(self) -> Any:
        """The upper end; -inf for the empty set."""
        return np.where(self.is_empty, -np.inf, self._ends.hi)[()]

    @property
    def mid(self) -> Any:
        """The double nearest the middle: finite even if an end is not, and NaN if empty."""
        lo, hi, _ = self._ends
        with default_environment(), np.errstate(all="ignore"):
            middle = np.where(np.isinf(lo + hi), lo / 2 + hi / 2, (lo + hi) / 2)
        return np.clip(np.where(lo == -hi, 0.0, middle), -rounding.LARGEST, rounding.LARGEST)

    @property
    def rad(self) -> Any:
        """The least radius around `mid` that covers the interval."""
        mid = self.mid
        return np.maximum(_distance(self._ends.lo, mid), _distance(mid, self._ends.hi))

    @property
    def width(self) -> Any:
        """`hi - lo`, rounded up; NaN for the empty set."""
        return _distance(self._ends.lo, self._ends.hi)

    @property
    def is_empty(self) -> Any:
        """For each interval, whether it is the empty set."""
        return self._ends.empty

    @property
    def is_continuous(self) -> Any:
        """For each interval, whether what gave it was proved defined and continuous on the box."""
        return np.logical_not(self._ends.discontinuous)

    @default_environment()
    def equals(self, other: Any) -> Any:
        """For each interval, whether it is the same set as `other`."""
        a, b = self._ends, _given(other)
        return ((a.lo == b.lo) & (a.hi == b.hi)) | (a.empty & b.empty)

    @default_environment()
    def contains(self, x: Any) -> Any:
        """For each interval, whether the number `x` is a member, or the interval `x` a subset."""
        a = self._ends
        if holds_values(x):
            b = _given(x)
            return ((a.lo <= b.lo) & (b.hi <= a.hi)) | b.empty
        lo, hi = literals.read_ends(x, x, check=False)
        return (a.lo <= lo) & (hi <= a.hi) & (lo < np.inf) & (hi > -np.inf)

    def __contains__(self, x: Any) -> bool:
        return bool(np.all(self.contains(x)))

    @default_environment()
    def _as_sets(self, name: str, operands: Sequence[Number]) -> Interval:
        """`a & b` is the intersection and `a | b` the hull."""
        a, b = map(_given, operands)
        decoration = a.decoration | b.decoration
        if name == "bitwise_and":
            ends = apply("within", [a._replace(decoration=decoration), b, b])
        elif name == "bitwise_or":
            ends = Ends(np.fmin(a.lo, b.lo), np.fmax(a.hi, b.hi), decoration)
        else:
            raise TypeError(f"{name} takes conditions, not intervals")
        return _arranged(make_interval(ends), list(map(unwrap, operands)))

    @default_environment()
    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        result = self._enclose(primitive, args, params)
        if isinstance(result, Interval) and result._dtype != _BOOL:
            refuse_if_caught(primitive, result._ends)
        return result

    def _enclose(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        if primitive in ENCLOSURES and not any(map(is_complex, args)):
            with np.errstate(all="ignore"):
                return unwrap(ENCLOSURES[primitive](primitive, *map(self._constant, args)))
        if primitive.composite is not None:
            return unwrap(primitive.composite(*map(self._constant, args), params))
        if complex_pairs.concerns(primitive, args):
            if (result := complex_pairs.apply(primitive, args, params, self)) is None:
                raise cannot_enclose(f"{primitive.name} of complex numbers")
            return result
        dtypes = [dtype_of(arg) for arg in args]
        is_condition = all(dtype.kind == "b" for dtype in dtypes)
        if not isinstance(primitive, Elementwise):
            ends = combine(primitive, [ends_of(arg) for arg in args], params)
            result = make_interval(ends, is_condition and primitive.name != "matmul")
            return _arranged(result, args) if only_moves(primitive) else result
        is_condition = primitive.yields_condition(dtypes)
        primitive = primitive.on_conditions() if is_condition else primitive
        formula = formula_for(primitive)
        if formula is None:
            ends = apply(primitive.name, [ends_of(arg) for arg in args])
        else:
            operands = [self._constant(arg) for arg in args]
            ends = ends_of(unwrap(formula(Maths(self), *operands)))
        return make_interval(ends, is_condition)

    def _constant(self, plain: Number) -> Number:
        if is_complex(plain):
            return complex_pairs.paired(plain, self)
        return plain if isinstance(plain, Interval) else make_interval(ends_of(plain))

    def _plain(self) -> Any:
        lo, hi, _ = self._ends
        if self._dtype != _BOOL or np.any(lo != hi):
            raise UndecidedError(
                explain(
                    "This comparison of intervals is true for some members and false for others, "
                    "so `if`, `while`, `min`, `max`, a mask or an index cannot use it.",
                    "Use np.where(condition, a, b), np.minimum and np.maximum, which enclose "
                    "both outcomes. To compare two intervals as sets, use a.equals(b).",
                )
            )
        return lo != 0

    @entry_point
    def __bool__(self) -> bool:
        truth = self if self._dtype == _BOOL else m.not_equal(self, 0)
        assert isinstance(truth, Interval)
        return bool(truth._plain())

    def _refuse_conversion(self) -> NoReturn:
        raise lost_enclosure()

    def __reduce__(self) -> Any:
        lo, hi, decoration = (np.array(part) for part in self._ends)
        state = 2, lo, hi, decoration, self._dtype == _BOOL, self._may_be_whole
        return Interval, ([0] if self.shape else 0,), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        stored: Any = unwrap(_restore(*state))
        self._ends, self._dtype, self._may_be_whole = (
            stored._ends,
            stored._dtype,
            stored._may_be_whole,
        )

    def _texts(self, text: Callable[[float, float], str]) -> str:
        lo, hi, _ = self._ends

        def element(i: Any) -> str:
            return text(float(lo.flat[i]), float(hi.flat[i]))

        return array_text(self.shape, element) if self.shape else element(0)

    def __format__(self, spec: str) -> str:
        if self._dtype == _BOOL:
            return self._texts(lambda lo, hi: str(bool(lo)) if lo == hi else "undecided")

        def text(lo: float, hi: float) -> str:
            if math.isnan(lo):
                return "[empty]"
            return f"[{literals.end_text(lo, False, spec)}, {literals.end_text(hi, True, spec)}]"

        return self._texts(text)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        if self._dtype == _BOOL or np.any(self.is_empty):
            is_empty_set = not self.shape and self._dtype != _BOOL
            return "Interval.empty()" if is_empty_set else indented("<Interval ", f"{self}>")
        lo = self._texts(lambda lo, _: literals.end_text(lo, False))
        hi = self._texts(lambda _, hi: literals.end_text(hi, True))
        if self.size > np.get_printoptions()["threshold"]:  # the texts leave elements out
            return call_text("Interval", lo, hi, f"shape={self.shape}")
        return call_text("Interval", lo, hi)


def make_interval(ends: Ends, is_condition: bool = False) -> Interval:
    interval = object.__new__(Interval)
    lo, hi, decoration = ends
    interval._ends = Ends(np.asarray(lo)[()], np.asarray(hi)[()], np.asarray(decoration)[()])
    interval._dtype = _BOOL if is_condition else FLOAT64
    interval._may_be_whole = True
    return interval


def _literal(ends: Ends) -> Interval:
    """An interval that the user makes."""
    interval = make_interval(ends)
    interval._may_be_whole = False
    return interval


def _arranged(result: Interval, operands: Sequence[Number]) -> Interval:
    """`result`, which holds only members of `operands`, is the user's own if all of them are."""
    result._may_be_whole = any(not isinstance(x, Value) or x._may_be_whole for x in operands)
    return result


@default_environment()
def ends_of(x: Any) -> Ends:
    """An operand as intervals, exactly if its numbers are doubles and enclosed if not."""
    if issubclass(type(x), Interval):
        return x._ends
    x = x._numbers if isinstance(x, MpfArray) else x
    if dtype_of(x).kind == "c":
        raise cannot_enclose("complex numbers")
    if literals.are_doubles(array := np.asarray(x)):
        return points(array.astype(float))
    lo, hi = literals.read_ends(x, x, check=False)
    return Ends(points(lo).lo, points(hi).hi, np.isnan(lo))


def _given(x: Any) -> Ends:
    """What the user passes to a method, as intervals."""
    if not holds_values(x):
        return ends_of(unwrap(Interval(x)))
    number = as_number(x)
    if isinstance(number, Value) and number._level.rank > Interval._level.rank:
        raise TypeError(
            "an Interval cannot hold a traced value: make it outside the function, and pass it "
            "as the argument"
        )
    return ends_of(number)


def _distance(lo: Any, hi: Any) -> Any:
    with default_environment(), np.errstate(all="ignore"):
        return rounding.add_up(hi, -lo)[()]


def _restore(
    version: int, lo: Any, hi: Any, decoration: Any, is_condition: bool, computed: bool = False
) -> Any:
    """Released pickles call this by name, and newer ones hold its arguments: keep both."""
    if version not in (1, 2):
        raise ValueError(f"this Interval was stored by a later dualad (format {version})")
    interval = make_interval(Ends(lo, hi, decoration), is_condition)
    interval._may_be_whole = computed
    return wrap(interval)


numbers.Number.register(Interval)  # for np.isscalar
