"""The recording of reverse mode, and the sweep over it.

There is no list of operations. Each result holds a *record*, a tuple that holds the records of
its operands, so a recording is freed with its results and threads share nothing. Its first item
is a key that falls with time; a heap of records therefore yields the latest first, which is an
order in which every cotangent is complete when it is used. The three forms:

    (key, parent, partial, parent or None, partial)   an operation on floats
    (key, None, parents, linearization, shape)        any other operation
    (key, None, (), leaf or None, shape)              an input
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any, TypeAlias

import numpy as np

from dualad.core.values import Number, Shape
from dualad.modes.base import unboxed
from dualad.rules.chain import ACCUMULATE, CHAIN
from dualad.rules.structure import Piece, assemble

Record: TypeAlias = tuple[Any, ...]

next_key = itertools.count(0, -1).__next__


def sweep(seeds: Iterable[tuple[Record, Number]], lead: Shape) -> dict[int, tuple[Record, Number]]:
    """Pull cotangents back from the `seeds`; return each input reached, by key, with its own.

    Every cotangent has the axes `lead` in front of its value's.
    """
    heap: list[Record] = []
    totals: dict[int, Number] = {}
    pieces: dict[int, list[Piece]] = {}
    inputs = {}

    def add(record: Record, cotangent: Number) -> None:
        key = record[0]
        if key not in totals:
            heappush(heap, record)
            totals[key] = None
        if type(cotangent) is Piece:
            pieces.setdefault(key, []).append(cotangent)
        else:
            total = totals[key]
            totals[key] = unboxed(cotangent if total is None else ACCUMULATE(total, cotangent))

    with np.errstate(all="ignore"):
        for record, seed in seeds:
            add(record, seed)
        while heap:
            record = heappop(heap)
            key, first, second, third, fourth = record
            if key in pieces:
                add(record, assemble(pieces.pop(key), fourth if first is None else ()))
            cotangent = totals.pop(key)
            if first is not None:
                for parent, partial in ((first, second), (third, fourth)):
                    if parent is None:
                        break
                    total = totals.get(parent[0], False)
                    if type(cotangent) is not float:
                        add(parent, cotangent if partial == 1 else CHAIN(cotangent, partial))
                        continue
                    term = cotangent * partial if cotangent and partial else 0.0
                    if total is False:
                        heappush(heap, parent)
                        totals[parent[0]] = term
                    elif type(total) is float:
                        totals[parent[0]] = total + term
                    else:
                        add(parent, term)
            elif second:
                for parent, part in zip(second, third.pull(cotangent, lead), strict=True):
                    if part is not None:
                        add(parent, part)
            else:
                inputs[key] = record, cotangent
    return inputs
