"""Products of interval matrices through BLAS, in midpoint-radius form.

Where its rounding errors would matter, the midpoints' product is split so that its leading part has
none (Ozaki, Ogita, Oishi and Rump, 2012). The radius of wide factors is Nguyen and Revol's (2011):
exact unless both factors of a term hold zero inside, and then at most 18 % too large.

The bounds ask only that BLAS forms each entry as a sum of the usual terms, in any order, with or
without fused operations. They hold in any rounding mode and with subnormals flushed to zero, since
BLAS's threads may be in either. Callers turn NumPy's floating-point warnings off.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dualad._domains.interval import rounding
from dualad._domains.interval.arithmetic import JUMPS, UNDEFINED, Ends
from dualad._domains.interval.rounding import Bounds, Floats

#: The largest relative error of one operation, however it rounds
EPSILON = 2.0**-52
#: The largest absolute error of an operation that underflows
UNDERFLOW = 2.0**-1022
#: No midpoint or radius is nearer to zero than this, so that no part of one is subnormal.
_TINY = 2.0**-900
#: Nothing overflows while the factors and the sums of their products stay below this.
_HUGE = 2.0**960
#: Rounding errors up to this share of a radius are added to it, and larger ones are avoided.
_SLIGHT = 2.0**-6


class Balls(NamedTuple):
    """Bounded intervals, as midpoints and radii. A radius may be short by one rounding."""

    mid: Floats
    #: One zero of shape (1, 1) if all are zero
    rad: Floats
    #: The sizes of the midpoints
    size: Floats
    #: Bounds on the sizes of all members, and on those midpoints and radii that are not zero
    largest: float
    least: float

    @staticmethod
    def around(lo: Floats, hi: Floats) -> Balls:
        if lo is hi or np.array_equal(lo, hi):
            mid, rad = lo, np.zeros((1, 1))
        else:
            mid = lo + hi
            mid *= 0.5
            rad = hi - mid
            np.maximum(rad, mid - lo, out=rad)
        size = abs(mid)
        if (least := min(_least(size), _least(rad))) < _TINY:
            tiny = (size < _TINY) & (size != 0)
            mid, size = np.where(tiny, 0.0, mid), np.where(tiny, 0.0, size)
            rad, least = np.where(tiny | (rad != 0), rad + _TINY, 0.0), _TINY
        return Balls(mid, rad, size, float(size.max(initial=0) + rad.max(initial=0)), least)

    @property
    def is_narrow(self) -> bool:
        """Whether the products of its radii with other radii hardly count."""
        total = self.rad.sum()
        return bool(not total or total <= 2.0**-20 * self.size.sum())


def thin(x: Floats) -> Balls:
    return Balls.around(x, x)


def _least(sizes: Floats) -> float:
    return float(sizes.min(initial=np.inf) or np.where(sizes == 0, np.inf, sizes).min())


def _meet(p: Any, q: Any) -> Any:
    """For each entry of a product, whether some term has its factors marked in `p` and in `q`."""
    if not (np.any(p) and np.any(q)):
        return np.False_
    return p.astype(np.float32) @ q.astype(np.float32) > 0


def _scratch(a: Balls, b: Balls) -> list[Floats]:
    """Three arrays like each factor and five like their product, in one allocation.

    Allocated one by one, they would come as fresh pages each time, at the cost of several products.
    """
    stack = np.broadcast_shapes(a.mid.shape[:-2], b.mid.shape[:-2])
    shapes = [(3, *a.mid.shape), (3, *b.mid.shape), (5, *stack, a.mid.shape[-2], b.mid.shape[-1])]
    *starts, total = np.cumsum([math.prod(shape) for shape in shapes])
    return [x.reshape(s) for x, s in zip(np.split(np.empty(total), starts), shapes, strict=True)]


def _split(x: Balls, axis: int, bits: int, out: Floats) -> Bounds:
    """The midpoints as heads and tails. A head is at most twice its midpoint.

    Along `axis`, the heads are multiples of one power of two, by factors of at most `2**bits`.
    """
    _, exponent = np.frexp(x.size.max(axis, keepdims=True, initial=0))
    shift = np.ldexp(1.5, exponent + 52 - bits)
    head = np.subtract(np.add(x.mid, shift, out=out[0]), shift, out=out[0])
    return head, np.subtract(x.mid, head, out=out[1])


def _widened(rad: Floats, tail: Floats, error: float) -> Floats:
    """`rad + error * abs(tail)`, in the memory of `tail`."""
    np.abs(tail, out=tail)
    tail *= error
    if np.any(rad):
        tail += rad
    return tail


def _radius(a: Balls, b: Balls, a_rad: Floats, b_rad: Floats, spare: list[Floats]) -> Floats:
    """`a_rad @ (b.size + b.rad) + a.size @ b_rad`, or a little more, but for rounding in float64.

    A radius needs few digits, so float32 serves if nothing overflows and underflow cannot matter.
    """
    length, largest = a.mid.shape[-1], max(a.largest, b.largest, 1)
    worthwhile = min(a.mid.shape[-2], b.mid.shape[-1]) >= 64 and length <= 4096
    if worthwhile and largest < 2.0**40 and min(a.least, b.least) > 2.0**-60:
        left, right, terms = (
            x[-1].ravel().view(np.float32).reshape(2, *x.shape[1:]) for x in spare
        )
        left[0], left[1], right[0], right[1] = a_rad, a.size, b.size, b_rad
        if np.any(b.rad):
            right[0] += b.rad.astype(np.float32)
        rad = np.matmul(left[0], right[0], out=terms[0])
        rad += np.matmul(left[1], right[1], out=terms[1])
        if rad.min(initial=np.inf) > 2.0**-85 * largest:
            margin = 1 + 1.01 * (length + 16) * 2.0**-23
            return np.multiply(rad, margin, out=spare[2][3], dtype=float)
    return a_rad @ (b.size + b.rad) + a.size @ b_rad


def _expansion(a: Balls, b: Balls) -> tuple[Floats | None, Floats, Floats]:
    """`(head, low, high)`, such that all products lie from `head + low` to `head + high`.

    There is no head where the radii dwarf the rounding errors.
    """
    length, (like_a, like_b, out) = a.mid.shape[-1], _scratch(a, b)
    # This covers the relative error of any sum of products here, and of the steps around it.
    error = 1.01 * (length + 16) * EPSILON
    # The midpoints' product errs by at most this share of the radius.
    share = error * np.fmin(*(x.largest / x.rad.min(initial=_HUGE) for x in (a, b)))
    if share < _SLIGHT:
        head, tail = None, np.matmul(a.mid, b.mid, out=out[1])
        a_rad, b_rad = np.broadcast_to(a.rad, a.mid.shape), np.broadcast_to(b.rad, b.mid.shape)
    else:
        share, bits = 0.0, (53 - length.bit_length()) // 2
        a_head, a_tail = _split(a, -1, bits, like_a)
        b_head, b_tail = _split(b, -2, bits, like_b)
        head, tail = np.matmul(a_head, b_head, out=out[0]), np.matmul(a_head, b_tail, out=out[1])
        tail += np.matmul(a_tail, b.mid, out=out[2])
        a_rad, b_rad = _widened(a.rad, a_tail, error), _widened(b.rad, b_tail, 2 * error)
    if a.is_narrow or b.is_narrow:
        rad = _radius(a, b, a_rad, b_rad, [like_a, like_b, out])
    else:
        a_inner, b_inner = np.minimum(a.size, a.rad), np.minimum(b.size, b.rad)
        tail += np.copysign(a_inner, a.mid) @ np.copysign(b_inner, b.mid)
        rad = a_rad @ b.size + np.maximum(a.size, a.rad) @ (b_rad + error * b.rad)
        rad += a_inner @ (b.rad - b_inner)
    if a.least * b.least < 2.0**-800:
        terms = _meet((a.size != 0) | (a.rad != 0), (b.size != 0) | (b.rad != 0))
        rad += terms * (32 * length * UNDERFLOW)
    rad *= (1 + error) * (1 + share)
    if head is not None:
        lost = 3 * EPSILON * max(head.max(initial=0), -head.min(initial=0))
        if not lost < _SLIGHT * rad.min(initial=np.inf):
            return head, np.subtract(tail, rad, out=out[2]), np.add(tail, rad, out=tail)
        tail += head
        rad += lost
    return None, tail - rad, tail + rad


def _overflows(a: Balls, b: Balls) -> bool:
    total = a.largest * b.largest * a.mid.shape[-1]
    return not (a.largest < _HUGE and b.largest < _HUGE and total < _HUGE)


def residual(c: Bounds, a: Balls, b: Balls) -> Bounds:
    """`c - a @ b`, accurate even where it cancels. All reals if the product may overflow."""
    if _overflows(a, b):
        unbounded = np.full(np.shape(c[0] + a.mid @ b.mid), np.inf)
        return -unbounded, unbounded
    head, low, high = _expansion(a, b)
    if head is not None:
        c = rounding.add_down(c[0], -head), rounding.add_up(c[1], -head)
    return rounding.add_down(c[0], -high), rounding.add_up(c[1], -low)


def bounded_product(a: Balls, b: Balls) -> Bounds:
    """`a @ b`. All reals if it may overflow."""
    if _overflows(a, b):
        return residual((0.0, 0.0), a, b)
    head, low, high = _expansion(a, b)
    if head is None:
        return low, high
    return rounding.add_down(head, low), rounding.add_up(head, high)


def upper_product(a: Floats, b: Floats) -> Floats:
    """An upper bound of `a @ b`, for matrices without negative entries."""
    length = a.shape[-1]
    a, b = (np.where(x == 0, 0.0, np.maximum(x, UNDERFLOW)) for x in (a, b))
    lost = _meet(a != 0, b != 0) * (4 * length * UNDERFLOW)
    return (a @ b + lost) * (1 + 1.01 * (length + 4) * EPSILON)


def _bounded_part(x: Ends) -> Balls:
    """A half-line's end, which gives the finite ends of its products; 0 for all or no reals."""
    has_lo, has_hi = np.isfinite(x.lo), np.isfinite(x.hi)
    lo = np.where(has_lo, x.lo, np.where(has_hi, x.hi, 0.0))
    return Balls.around(lo, np.where(has_hi, x.hi, lo))


def _rises_without_bound(a: Ends, lo: Floats, hi: Floats) -> Any:
    """Where the product of `a` and `[lo, hi]` has no upper bound."""
    return (
        _meet(a.hi == np.inf, hi > 0)
        | _meet(a.lo == -np.inf, lo < 0)
        | _meet(a.hi > 0, hi == np.inf)
        | _meet(a.lo < 0, lo == -np.inf)
    )


def _signs(x: Ends, axis: int) -> Any:
    """1 for a row or column without negative members, -1 for one without positive ones, or 0."""
    positive, negative = (test.all(axis, keepdims=True) for test in (x.lo >= 0, x.hi <= 0))
    return np.where(positive, 1, np.where(negative, -1, 0)).astype(np.int8)


def product(a: Ends, b: Ends, zero_wins: bool) -> Ends | None:
    """`a @ b`, or None if it may overflow. `zero_wins` is as in `strong_multiply`."""
    left, right = Balls.around(a.lo, a.hi), Balls.around(b.lo, b.hi)
    if unbounded := _overflows(left, right):
        left, right = _bounded_part(a), _bounded_part(b)
        if _overflows(left, right):
            return None
    lo, hi = bounded_product(left, right)
    signs = _signs(a, -1) * _signs(b, -2)  # which the rounding of a radius would lose
    if np.any(signs):
        np.maximum(lo, 0.0, out=lo, where=signs > 0)
        np.minimum(hi, 0.0, out=hi, where=signs < 0)
    decoration = np.zeros(lo.shape, np.uint8)
    if not (unbounded or np.any(a.decoration) or np.any(b.decoration)):
        return Ends(lo, hi, decoration)

    def reached(in_a: Any, in_b: Any, a_cancels: Any, b_cancels: Any) -> Any:
        return _meet(in_a, ~(b_cancels & zero_wins)) | _meet(~(a_cancels & zero_wins), in_b)

    lo = np.where(_rises_without_bound(a, -b.hi, -b.lo), -np.inf, lo)
    hi = np.where(_rises_without_bound(a, b.lo, b.hi), np.inf, hi)
    empty = reached(a.empty, b.empty, a.holds(0), b.holds(0))
    decoration |= UNDEFINED * reached(a.undefined, b.undefined, a.vanishes, b.vanishes)
    decoration |= JUMPS * reached(a.discontinuous, b.discontinuous, a.vanishes, b.vanishes)
    return Ends(np.where(empty, np.nan, lo), np.where(empty, np.nan, hi), decoration)
