"""The primitives that combine many elements and are not linear: `max`, `min`, `norm`, `matmul`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import (
    Linearization,
    Number,
    Primitive,
    Shape,
    defensive_copy,
    dtype_of,
    primal,
)
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, has_nan
from dualad._rules.elementwise import m
from dualad._rules.structure import (
    SUM,
    Mapping,
    Move,
    align,
    align_rows,
    permute,
    reducer,
    unbroadcast,
)
from dualad.errors import no_rule


class Extremum(Mapping):
    """Reduces axes to length 1 by the elementwise primitive `name`. Ties share the derivative."""

    is_piecewise_linear = True

    def __init__(self, name: str, pairwise: str) -> None:
        super().__init__(name, reducer(getattr(np, pairwise)))
        self.pairwise = pairwise
        self.kink = _attained_twice

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        if dtype_of(result).kind == "c":
            raise no_rule(f"{self.name} of complex numbers")
        x, y = primal(args[0]), primal(result)
        if type(x) is np.ndarray and not has_nan(y) and not _attained_twice(x, y):
            return Weighted((x == y).astype(x.dtype), params)
        hits = m.step(x, y, 1.0) if self.pairwise == "maximum" else m.step(y, x, 1.0)
        return Weighted(m.tie_share(hits, SUM(hits, params.old, params.new)), params)


class Norm(Mapping):
    """The Euclidean length. A primitive, so that its slopes are within [-1, 1] even at 0."""

    def __init__(self) -> None:
        super().__init__("norm", _length)
        self.composite = _length
        self.kink = lambda x, y: y == 0

    def __call__(self, x: Number, old: Shape, new: Shape, where: Any = None) -> Number:
        return self.bind((x,), Move(old, new))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        return Weighted(m.ratio(args[0], result), params)


def _attained_twice(x: Number, y: Number) -> Number:
    return np.count_nonzero(x == y) > np.size(y)


def _length(x: Number, move: Move) -> Number:
    return m.sqrt(SUM(m.square(x), move.old, move.new))


class Weighted(NamedTuple):
    """The linear map that sums weighted elements."""

    weights: Number
    move: Move

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return SUM(STRONG_MULTIPLY(tangents[0], self.weights), self.move.old, self.move.new)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [STRONG_MULTIPLY(cotangent, self.weights)]


MAX = Extremum("max", "maximum")
MIN = Extremum("min", "minimum")
NORM = Norm()


class Product(Primitive):
    """The product of two stacks of matrices, whose terms are formed by the primitive `times`."""

    def __init__(self, name: str, evaluate: Any, times: str) -> None:
        super().__init__(name, evaluate)
        self.times = times

    def __call__(self, a: Number, b: Number) -> Number:
        return self.bind((a, b))

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        a, b = shapes
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        return self.bind(align_rows(args, batched))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        a, b = (x if wanted else defensive_copy(x) for x, wanted in zip(args, active, strict=True))
        return Multiplied(
            a if active[1] else None, b if active[0] else None, a.shape, b.shape, result.shape
        )


class Multiplied(NamedTuple):
    """The derivative of a `Product`."""

    a: Number | None  # None unless b is active, and the other way round
    b: Number | None
    a_shape: Shape
    b_shape: Shape
    shape: Shape

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        terms, ndim = [], len(self.shape)
        if self.b is not None:
            terms.append(STRONG_MATMUL(align(tangents[0], self.a_shape, ndim), self.b))
        if self.a is not None:
            terms.append(STRONG_MATMUL(self.a, align(tangents[1], self.b_shape, ndim)))
        return terms[0] if len(terms) == 1 else ACCUMULATE(*terms)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        def summed(product: Number, shape: Shape) -> Number:
            return unbroadcast(product, self.shape[:-2] + shape[-2:], shape)

        to_a = to_b = None
        if self.b is not None:
            to_a = summed(STRONG_MATMUL(cotangent, permute(self.b, (1, 0))), self.a_shape)
        if self.a is not None:
            to_b = summed(STRONG_MATMUL(permute(self.a, (1, 0)), cotangent), self.b_shape)
        return [to_a, to_b]


def _matmul(a: Number, b: Number) -> Number:
    """NumPy is slow on a stack of small matrices that are transposed."""
    return np.matmul(a, np.ascontiguousarray(b) if b.ndim > 2 and 8 * b.size < a.size else b)


def _strong_matmul(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Number:
    product = _matmul(a, b)
    if not has_nan(product):
        return product
    terms = (STRONG_MULTIPLY(a[..., :, k, None], b[..., None, k, :]) for k in range(a.shape[-1]))
    return np.where(np.isnan(product), sum(terms), product)


MATMUL = Product("matmul", _matmul, "multiply")
#: The product in a derivative, where an exact zero wins over NaN and infinity.
STRONG_MATMUL = Product("strong_matmul", _strong_matmul, "strong_multiply")
