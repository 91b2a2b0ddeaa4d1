"""The primitives that combine many elements, on bare ends. Every addition rounds outward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._core.values import Primitive
from dualad._domains.interval import products
from dualad._domains.interval.arithmetic import Ends, apply
from dualad._domains.interval.composed import cannot_enclose
from dualad._rules.contractions import Extremum, Product
from dualad._rules.structure import SCATTER, SUM, Concatenate, Linear, Move

#: A matrix product forms at most about this many terms at once.
_TERMS_AT_ONCE = 1 << 18
#: A product of two matrices with more terms than this goes through BLAS.
_FEW_TERMS = 1 << 13


def only_moves(primitive: Primitive) -> bool:
    return isinstance(primitive, Linear | Concatenate) and primitive not in (SUM, SCATTER)


def combine(primitive: Primitive, operands: Sequence[Ends], params: Any) -> Ends:
    if primitive is SUM:
        return _sum(operands[0], params)
    if primitive is SCATTER:
        return _scatter(operands[0], params)
    if isinstance(primitive, Product):
        return _product(primitive.times, *operands)
    if isinstance(primitive, Extremum):
        lo, hi, decoration = operands[0]
        decoration = np.bitwise_or.reduce(decoration, params.changed_axes, keepdims=True)
        return Ends(primitive.evaluate(lo, params), primitive.evaluate(hi, params), decoration)
    if only_moves(primitive):
        return Ends(*(primitive.evaluate(*parts, params) for parts in zip(*operands, strict=True)))
    raise cannot_enclose(primitive.name)


def _pick(x: Ends, key: Any) -> Ends:
    return Ends(*(np.asarray(part)[key] for part in x))


def sum_last(x: Ends) -> Ends:
    """Pairwise, so that the width grows with the logarithm of the length."""
    if not x.lo.shape[-1]:
        return Ends(*(part.sum(axis=-1).astype(part.dtype) for part in x))
    while (length := x.lo.shape[-1]) > 1:
        half = length // 2
        pairs = apply("add", [_pick(x, np.s_[..., :half]), _pick(x, np.s_[..., half : 2 * half])])
        rest = _pick(x, np.s_[..., 2 * half :])
        x = Ends(*(np.concatenate(parts, -1) for parts in zip(pairs, rest, strict=True)))
    return _pick(x, np.s_[..., 0])


def _sum(x: Ends, move: Move) -> Ends:
    axes, shape = move.changed_axes, move.lead(x.lo.shape) + move.new
    count = math.prod(move.old[axis] for axis in axes)
    last = range(-len(axes), 0)
    return sum_last(Ends(*(np.moveaxis(part, axes, last).reshape(*shape, count) for part in x)))


def _scatter(x: Ends, move: Move) -> Ends:
    """Add neighbours that go to one position, in rounds, until no position is repeated."""
    lead, positions = move.lead(np.shape(x.lo)), move.where.flat.ravel()
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    x = Ends(*(np.reshape(part, (*lead, order.size))[..., order] for part in x))
    while True:
        rank = np.arange(positions.size) - np.searchsorted(positions, positions)
        second = np.flatnonzero(rank % 2)
        if not second.size:
            break
        sums = apply("add", [_pick(x, np.s_[..., second - 1]), _pick(x, np.s_[..., second])])
        for part, total in zip(x, sums, strict=True):
            part[..., second - 1] = total
        x, positions = _pick(x, np.s_[..., rank % 2 == 0]), positions[rank % 2 == 0]
    results = [np.zeros((*lead, math.prod(move.new)), part.dtype) for part in x]
    for result, part in zip(results, x, strict=True):
        result[..., positions] = part
    return Ends(*(result.reshape(lead + move.new) for result in results))


def _product(times: str, a: Ends, b: Ends) -> Ends:
    if math.prod(a.lo.shape[-2:]) * b.lo.shape[-1] > _FEW_TERMS:
        with np.errstate(all="ignore"):
            result = products.product(a, b, zero_wins=times == "strong_multiply")
        if result is not None:
            return result
    return _term_by_term(times, a, b)


def _term_by_term(times: str, a: Ends, b: Ends) -> Ends:
    rows = _pick(a, np.s_[..., :, None, :])
    columns = Ends(*(np.swapaxes(part, -1, -2)[..., None, :, :] for part in b))
    *shape, length = np.broadcast_shapes(rows.lo.shape, columns.lo.shape)
    step, total = max(1, _TERMS_AT_ONCE // max(1, math.prod(shape))), None
    for start in range(0, max(length, 1), step):
        key = np.s_[..., start : start + step]
        part = sum_last(apply(times, [_pick(rows, key), _pick(columns, key)]))
        total = part if total is None else apply("add", [total, part])
    assert total is not None
    return total
