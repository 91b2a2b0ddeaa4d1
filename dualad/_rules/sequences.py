"""The primitives that run along the last axis: the running sum, sorting and Fourier's transform.

Plain numbers go to NumPy. For the other domains each is composed in few array steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import Linearization, Number, Primitive, Shape, Traced, Value, lift, primal
from dualad._rules.chain import STRONG_MULTIPLY, Maths
from dualad._rules.complexes import COMPLEX
from dualad._rules.contractions import MATMUL, STRONG_MATMUL
from dualad._rules.elementwise import m
from dualad._rules.indexing import Gathered
from dualad._rules.structure import (
    RESHAPE,
    SCATTER,
    SUM,
    TAKE,
    Move,
    Positions,
    concatenate,
    permute,
    reshape,
    slice_axis,
)

#: In a whole program, a longer sort has the derivative of a gather, and not a matrix of shares.
_SHORT = 32


def _pick(x: Number, positions: Any) -> Number:
    """`x[..., positions]`."""
    where = Positions(positions)
    return TAKE(x, x.shape[-1:], where.flat.shape, where)


def scan(combine: Callable[[Number, Number], Number], x: Number) -> Number:
    """The running results of an associative operation, by pairs: linear work in few steps."""
    length = x.shape[-1]
    if length < 2:
        return x
    evens, odds = slice_axis(x, -1, slice(0, None, 2)), slice_axis(x, -1, slice(1, None, 2))
    half = length // 2
    at_odds = scan(combine, combine(slice_axis(evens, -1, slice(half)), odds))
    parts = [at_odds, slice_axis(x, -1, slice(1))]
    if length > 2:
        before = slice_axis(at_odds, -1, slice((length - 1) // 2))
        parts.append(combine(before, slice_axis(evens, -1, slice(1, None))))
    place = np.arange(length)
    return _pick(concatenate(parts, -1), place // 2 + np.where(place % 2, 0, half))


class _SelfSimilar(Primitive):
    """A linear map whose transpose is itself, with the params that `transposed` gives."""

    is_piecewise_linear = True

    def __init__(self, name: str, evaluate: Any, composite: Any, transposed: Any) -> None:
        super().__init__(name, evaluate)
        self.composite, self.transposed = composite, transposed

    def __call__(self, x: Number, params: int) -> Number:
        return self.bind((x,), params)

    def result_shape(self, shapes: Sequence[Shape], params: int) -> Shape:
        return shapes[0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: int
    ) -> Linearization:
        return Reapplied(self, params)


class Reapplied(NamedTuple):
    """The derivative of a `_SelfSimilar`."""

    primitive: _SelfSimilar
    params: int

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self.primitive(tangents[0], self.params)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [self.primitive(cotangent, self.primitive.transposed(self.params))]


class _Fourier(_SelfSimilar):
    has_library = True

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.result_type(dtypes[0], 1j)


def _running_sum(x: Number, step: int) -> Number:
    order = slice(None, None, step)
    return slice_axis(scan(m.add, slice_axis(x, -1, order)), -1, order)


def _roots_of_unity(turns: np.ndarray[Any, Any], n: int, sign: int, like: Number) -> Number:
    angle = Maths(like).pi * lift(2 * sign * (turns % n), like) / n
    return COMPLEX(m.cos(angle), m.sin(angle))


def _fourier(x: Number, sign: int) -> Number:
    """Cooley and Tukey's split into `p` transforms of length `q`, for the least factor `p`."""
    n, like = x.shape[-1], primal(x)
    p = next((p for p in range(2, int(n**0.5) + 1) if n % p == 0), n)
    q = n // p
    parts = permute(RESHAPE(x, (n,), (q, p)), (1, 0))
    if q > 1:
        twiddles = _roots_of_unity(np.outer(np.arange(p), np.arange(q)), n, sign, like)
        parts = m.multiply(_fourier(parts, sign), twiddles)
    matrix: Number
    if p == 2:
        matrix = np.array([[1.0, 1.0], [1.0, -1.0]], complex if q == 1 else float)
    else:
        matrix = _roots_of_unity(np.outer(np.arange(p), np.arange(p)), p, sign, like)
    return RESHAPE(MATMUL(matrix, parts), (p, q), (n,))


#: The params are 1 to run forward and -1 to run backward.
CUMSUM = _SelfSimilar(
    "cumsum", lambda x, step: np.cumsum(x[..., ::step], -1)[..., ::step], _running_sum, lambda s: -s
)
#: The params are the sign of the exponent. Neither direction is scaled.
FOURIER = _Fourier(
    "fft",
    lambda x, sign: np.fft.fft(x) if sign < 0 else np.fft.ifft(x, norm="forward"),
    _fourier,
    lambda sign: sign,
)


class Sort(Primitive):
    """Equal elements share their derivatives evenly, as in `max`."""

    is_piecewise_linear = has_library = True

    def __init__(self) -> None:
        super().__init__("sort", np.sort)
        self.composite = _sorting_network
        self.kink = lambda x, y: y[..., 1:] == y[..., :-1]

    def __call__(self, x: Number) -> Number:
        return self.bind((x,))

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return shapes[0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        x, y = primal(args[0]), primal(result)
        if not isinstance(x, Value):
            return Reordered(np.asarray(x), np.asarray(y))
        if isinstance(x, Traced) and x._is_at_one_point and x.shape[-1] > _SHORT:
            # The function itself shares the derivative among ties.
            x._require(m.less(slice_axis(y, -1, slice(-1)), slice_axis(y, -1, slice(1, None))))
            starts = np.arange(0, x.size, x.shape[-1]).reshape(*x.shape[:-1], 1)
            return Gathered(m.add(ARGSORT.bind((x,)), starts), Move(x.shape, x.shape))
        given, placed = RESHAPE(x, x.shape[-1:], (1, x.shape[-1])), reshape(y, (*y.shape, 1))
        hits = m.multiply(m.step(given, placed, 1.0), m.step(placed, given, 1.0))
        return _Mixed(m.tie_share(hits, SUM(hits, x.shape[-1:], (1,))))


class _Argsort(Primitive):
    """Only a whole program has it. The sort is stable."""

    differentiable, has_library = False, True

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return shapes[0]

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.dtype(np.int64)


def _sorting_network(x: Number, params: None) -> Number:
    """Batcher's merge exchange: each round compares disjoint pairs, whatever the values are."""
    n = x.shape[-1]
    top, place = 1 << max((n - 1).bit_length() - 1, 0), np.arange(n)
    p = top if n > 1 else 0
    while p:
        q, r, distance = top, 0, p
        while distance:
            low = place[(place < n - distance) & (place & p == r)]
            a, b = _pick(x, low), _pick(x, low + distance)
            source = place.copy()
            source[np.concatenate([low, low + distance])] = n + np.arange(2 * low.size)
            x = _pick(concatenate([x, m.fmin(a, b), m.maximum(a, b)], -1), source)  # NaN goes last
            distance, q, r = q - p, q // 2, p
        p //= 2
    return x


class Reordered:
    """The derivative of sorting plain numbers `x` into `y`: that order, with ties averaged."""

    def __init__(self, x: np.ndarray[Any, Any], y: np.ndarray[Any, Any]) -> None:
        self._shape = x.shape
        every = np.arange(x.size).reshape(x.shape)
        self.order = Positions(np.take_along_axis(every, np.argsort(x, kind="stable"), -1))
        first = np.ones(x.shape, bool)
        first[..., 1:] = y[..., 1:] != y[..., :-1]
        self.ties = None if first.all() else Positions(np.cumsum(first).reshape(x.shape) - 1)

    def contents(self) -> list[Any]:
        return [self.order, self.ties]

    def _shared(self, derivative: Number) -> Number:
        if self.ties is None:
            return derivative
        counts = np.bincount(self.ties.flat.ravel())
        totals = SCATTER(derivative, self._shape, counts.shape, self.ties)
        return TAKE(
            STRONG_MULTIPLY(totals, lift(1 / counts, totals)), counts.shape, self._shape, self.ties
        )

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self._shared(TAKE(tangents[0], self._shape, self._shape, self.order))

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [SCATTER(self._shared(cotangent), self._shape, self._shape, self.order)]


class _Mixed(NamedTuple):
    """The derivative of sorting where the order is not known, as a matrix."""

    shares: Number  # of each given element in each sorted one

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        column = reshape(tangents[0], (*tangents[0].shape, 1))
        return reshape(STRONG_MATMUL(self.shares, column), tangents[0].shape)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        row = RESHAPE(cotangent, cotangent.shape[-1:], (1, cotangent.shape[-1]))
        return [reshape(STRONG_MATMUL(row, self.shares), cotangent.shape)]


SORT = Sort()
ARGSORT = _Argsort("argsort", lambda x: np.argsort(x, kind="stable"))
