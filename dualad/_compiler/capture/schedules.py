"""Running back over a loop in bounded memory, by computing stretches of it again.

A long scan becomes a scan of scans, whose reversal stores only the state between the inner ones.
A `while` has no known length, so its states go into buffers of several levels, each of which
covers the gap between two entries of the one above. If its state is large and its limit is low, as
for an inner loop over a triangle, a whole program stores the residuals of each round instead.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dualad._compiler.capture.regions import trace_region
from dualad._compiler.ir.control import SCAN, WHILE, Loop
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import BOOL, INT64
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import current
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import Number, Primitive, Shape
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE, Write
from dualad._rules.structure import Move, broadcast, concatenate, reshape, slice_axis

Bind: TypeAlias = Callable[[Primitive, Sequence[Number], Loop], list[Number]]
State: TypeAlias = list[Number]

#: A point stores at most about this many numbers for one loop, if recomputing can save any.
MOST_STORED = 1 << 17
_SHORTEST_SPLIT = 64
_MOST_LEVELS = 4


def block_length(length: int, carried: int, stored: int) -> int | None:
    """The length of the inner scans, if the `stored` numbers of each iteration are too many."""
    if not carried or length <= _SHORTEST_SPLIT or length * stored <= MOST_STORED:
        return None
    best = math.isqrt(length * carried // stored)
    if 4 * best > length:  # the state is so large that a few copies of it outweigh the rest
        return None
    near = sorted(range(best // 2 + 1, 2 * best), key=lambda size: abs(size - best))
    return next((size for size in near if length % size == 0), best)


def in_blocks(bind: Bind, operands: Sequence[Number], loop: Loop, size: int) -> list[Number]:
    """The results of a scan, from a scan over blocks of `size` iterations and one over the rest."""
    carries, stacked, invariants = loop.split(operands)
    count, left = divmod(loop.length, size)
    whole, rest = slice(count * size), slice(count * size, None)
    if loop.reverse:
        whole, rest = slice(left, None), slice(left)
    old, slices, fixed = loop.split(loop.body.inputs)

    def block(inputs: State) -> tuple[State, TreeDef]:
        return bind(SCAN, inputs, dataclasses.replace(loop, length=size)), LEAF

    region = trace_region(block, [*old, *(var.fresh((size,)) for var in slices), *fixed])
    blocks = [reshape(slice_axis(x, 0, whole), (count, size, *x.shape[1:])) for x in stacked]
    outer = dataclasses.replace(loop, graphs=(region.graph,), length=count)
    results = bind(SCAN, [*carries, *blocks, *invariants, *region.captured], outer)
    carries = results[: loop.carries]
    outputs = [reshape(y, (count * size, *y.shape[2:])) for y in results[loop.carries :]]
    if not left:
        return [*carries, *outputs]
    last = [*carries, *(slice_axis(x, 0, rest) for x in stacked), *invariants]
    results = bind(SCAN, last, dataclasses.replace(loop, length=left))
    pairs = zip(outputs, results[loop.carries :], strict=True)
    order = -1 if loop.reverse else 1
    return [*results[: loop.carries], *(concatenate(x[::order], -x[0].ndim) for x in pairs)]


class Rewinder:
    """Pulls cotangents back through the iterations of a `while`, which are at most `limit`.

    `advance(state)` does one iteration, and `pull(state, cotangents)` goes back over one.
    """

    def __init__(
        self,
        bind: Bind,
        advance: Callable[[State], State],
        pull: Callable[[State, State], State],
        limit: int,
    ) -> None:
        self._bind, self._advance, self._pull, self._limit = bind, advance, pull, limit

    def __call__(self, first: State, rounds: Number, cotangents: State) -> State:
        carried = sum(x.size for x in first)
        for levels in range(2, _MOST_LEVELS + 1):
            self._entries = int(self._limit ** (1 / levels)) + 1
            if levels * self._entries * carried <= MOST_STORED:
                break
        return self._back(first, rounds, cotangents, self._entries ** (levels - 1))

    def _back(self, first: State, rounds: Number, cotangents: State, stride: int) -> State:
        """Keep every state whose number is a multiple of `stride`, then go back over each gap."""
        entries, count = self._entries, len(first)
        gaps = rounds if stride == 1 else m.floor_divide(m.add(rounds, stride - 1), stride)

        def keep(k: Number, state: State) -> State:
            now, write = state[:count], Write((entries,), (), False, True)
            pairs = zip(state[count:], now, strict=True)
            buffers = [UPDATE.bind((buffer, k, x), write) for buffer, x in pairs]
            if stride == 1:
                return [*self._advance(now), *buffers]
            ahead = WHERE(m.less(m.add(k, 1), gaps), stride, 0)
            return [
                *repeat(self._bind, ahead, stride, lambda _, x: self._advance(x), now),
                *buffers,
            ]

        empty = [broadcast(tracer(current(), 0, x.dtype), (*x.shape, entries)) for x in first]
        buffers = repeat(self._bind, gaps, entries, keep, [*first, *empty])[count:]

        def go_back(k: Number, cotangents: State) -> State:
            gap = m.subtract(m.subtract(gaps, 1), k)
            state = [GATHER.bind((buffer, gap), Move((entries,), ())) for buffer in buffers]
            if stride == 1:
                return self._pull(state, cotangents)
            length = m.minimum(stride, m.subtract(rounds, m.multiply(gap, stride)))
            return self._back(state, length, cotangents, stride // entries)

        return repeat(self._bind, gaps, entries, go_back, cotangents)


def repeat(
    bind: Bind, times: Number, limit: int, step: Callable[[Number, State], State], state: State
) -> State:
    """`state = step(k, state)` for `k` in `range(times)`."""

    def body(inputs: State) -> tuple[State, TreeDef]:
        following = m.add(inputs[1], 1)
        return [m.less(following, times), following, *step(inputs[1], inputs[2:])], LEAF

    types = [Var((), BOOL), Var((), INT64), *(Var(x.shape, x.dtype) for x in state)]
    region = trace_region(body, types, is_guarded=True)
    going = m.logical_and(current().control.condition(), m.less(0, times))
    operands = [going, tracer(current(), np.int64(0)), *state, *region.captured]
    return bind(WHILE, operands, Loop((region.graph,), limit, len(types)))[2:]


def keeps_all_rounds(limit: int, carried: int, stored: int) -> bool:
    """Whether a `while` has room for the residuals of all rounds in what its states would need."""
    return stored < carried and limit * stored <= 4 * math.isqrt(limit) * carried


def row_places(k: Number, shape: Shape) -> Number:
    """The places of row `k` in a stack of arrays of `shape`."""
    size = math.prod(shape)
    return m.add(m.multiply(k, size), np.arange(size).reshape(shape)) if shape else k
