"""Placing the scratch arrays of a program, so that one takes the room of those that are dead."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable

from dualad._compiler.lowering.program import Block, For, Memory, Scalar, scalars_of

Lifetimes = dict[Memory, list[int]]


def _lifetimes(block: Block, clock: int) -> tuple[Lifetimes, int]:
    """The first and last time at which each array is in use, and the time after the block.

    An array that only the body of one region uses does not outlast a pass of it. Any other that
    the body uses must last from the region's start to its end.
    """
    found: Lifetimes = {}
    # For the arrays that one statement alone has used so far, the start and end of that
    inside: Lifetimes = {}
    for statement in block:
        start = clock = clock + 1
        if isinstance(statement, Scalar | For):
            accesses = (x.data.memory for x in scalars_of([statement]) if x.reads or x.writes)
            own = {memory: [start, start] for memory in accesses}
        else:
            own, clock = _lifetimes(statement.body, clock)
            own |= {statement.condition: [start, clock]} if statement.condition else {}
        for memory, times in own.items():
            if memory in found:
                found[memory] = [inside.pop(memory, found[memory])[0], clock]
            else:
                found[memory], inside[memory] = times, [start, clock]
    return found, clock + 1


def allocate(body: Block, width: Callable[[Memory], int]) -> tuple[dict[Memory, int], int]:
    """Where each scratch array starts, by first fit, and the room that all need."""
    lifetimes = [pair for pair in _lifetimes(body, 0)[0].items() if pair[0].kind == "scratch"]
    offsets: dict[Memory, int] = {}
    taken: list[tuple[int, int]] = []
    ending: list[tuple[int, tuple[int, int]]] = []
    for memory, (first, last) in sorted(lifetimes, key=lambda pair: pair[1][0]):
        while ending and ending[0][0] < first:
            taken.remove(heapq.heappop(ending)[1])
        start, size = 0, width(memory)
        for low, high in taken:
            if low - start >= size:
                break
            start = high
        offsets[memory] = start
        bisect.insort(taken, (start, start + size))
        heapq.heappush(ending, (last, (start, start + size)))
    return offsets, max((start + width(x) for x, start in offsets.items()), default=0)
