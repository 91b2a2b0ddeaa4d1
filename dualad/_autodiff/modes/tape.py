"""The recording of reverse mode, and the sweep over it.

There is no list of operations. Each result holds a *record*, a tuple that holds the records of
its operands, so a recording is freed with its results and threads share nothing. Its first item
is a key that falls with time; a heap of keys therefore yields the latest first, which is an
order in which every cotangent is complete when it is used. The three forms:

    (key, parent, partial, parent or None, partial)   an operation on floats
    (key, None, parents, linearization, shape)        any other operation
    (key, None, (), leaf or None, shape)              an input

Records are bare tuples because one is made for each scalar operation. Only this module and
`adjoint.py` know their layout; all other code reads a record as an `Entry`.

A linearization's `pull` gives a cotangent for each parent. One that sweeps a recording of its own
gives what that sweep `Reached` instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._autodiff.modes.base import unboxed
from dualad._core.values import Number, Shape, Value, dtype_of
from dualad._core.watching import WATCHING_BRANCHES, unwatched
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, scale
from dualad._rules.indexing import placed, writes_in_place
from dualad._rules.structure import Piece, assemble

Record: TypeAlias = tuple[Any, ...]
#: Records and their cotangents, by key
Reached: TypeAlias = dict[int, tuple[Record, Number]]

next_key = itertools.count(0, -1).__next__


class Partials(NamedTuple):
    """The derivative of an operation on one or two floats."""

    first: float
    second: float

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number | None:
        term = scale(tangents[0], self.first)
        if tangents[1] is None:
            return term
        return ACCUMULATE.evaluate(term, scale(tangents[1], self.second))


class Several(dict[int, Number]):
    """The cotangent of an operation with several results: that of each one that has any."""


class Entry(NamedTuple):
    """A record with names for its parts, whichever form it has."""

    record: Record
    key: int
    #: The record of each operand, or None for a constant. An input has no operands.
    parents: Sequence[Record | None]
    #: A `Linearization` or `Partials`. An input has its leaf here instead.
    linear: Any
    shape: Shape


def entry_of(record: Record) -> Entry:
    key, parent, third, fourth, last = record
    if parent is None:
        return Entry(record, key, third, fourth, last)
    return Entry(record, key, (parent, fourth), Partials(third, last), ())


def key_of(record: Record) -> int:
    return record[0]


def shape_recorded(record: Record) -> Shape:
    return entry_of(record).shape


def cotangent_of(record: Record, reached: Reached) -> Number | None:
    """The cotangent that a sweep has left for an input, or None if it did not get there."""
    _, cotangent = reached.get(key_of(record), (record, None))
    return cotangent


def recorded(
    results: Iterable[Record | None],
    horizon: int = 1,
    goes_on: Callable[[Entry], bool] = lambda _: False,
) -> list[Entry]:
    """All that `results` were computed from, in order.

    The search stops at what was recorded before the key `horizon` was drawn, unless it `goes_on`.
    """
    found, waiting = dict[int, Entry](), list(results)
    while waiting:
        record = waiting.pop()
        if record is not None and key_of(record) not in found:
            entry = entry_of(record)
            found[entry.key] = entry
            if entry.key < horizon or goes_on(entry):
                waiting += entry.parents
    return [found[key] for key in sorted(found, reverse=True)]


def largest(entries: Iterable[Entry]) -> int:
    """The size of the largest result, or of an array that a checkpoint computes on its way."""
    arrays = (entry for entry in entries if type(entry.linear) is not Partials)
    return max(
        (max(math.prod(e.shape), getattr(e.linear, "largest", 0)) for e in arrays), default=1
    )


def sweep(seeds: list[tuple[Record, Number]], lead: Shape, horizon: int = 1) -> Reached:
    """Pull cotangents back from the `seeds`; return each input reached, with its own.

    Every cotangent has the axes `lead` in front of its value's. Whatever was recorded before the
    key `horizon` was drawn counts as an input. The list is emptied, so if nothing else holds the
    results, each record is freed as soon as it has been used.
    """
    run = _Sweep(lead).run
    return unwatched(run, seeds, horizon) if WATCHING_BRANCHES else run(seeds, horizon)


class _Sweep:
    def __init__(self, lead: Shape) -> None:
        self._lead = lead
        self._heap: list[int] = []
        # Each key in the heap has [record, sum of whole cotangents or None, pieces or None].
        # Plain pieces are added at once into the array that heads their list.
        self._waiting: dict[int, list[Any]] = {}

    def _add(self, record: Record, cotangent: Any) -> None:
        entry = self._waiting.get(record[0])
        if entry is None:
            heappush(self._heap, record[0])
            entry = self._waiting[record[0]] = [record, None, None]
        if type(cotangent) is Several:
            entry[1] = Several((entry[1] or {}) | cotangent)
            return
        if (
            type(cotangent) is Piece
            and isinstance(cotangent.cotangent, Value)
            and writes_in_place(cotangent.shape, cotangent.cotangent)
        ):
            cotangent = placed(cotangent, self._lead)
        if type(cotangent) is not Piece:
            total = cotangent if entry[1] is None else ACCUMULATE.bind((entry[1], cotangent))
            entry[1] = float(total) if type(total) is np.float64 else total
            return
        pieces = entry[2] = entry[2] or [None]
        if not isinstance(cotangent.cotangent, Value):
            dtype = dtype_of(cotangent.cotangent)
            if pieces[0] is None:
                pieces[0] = np.zeros(self._lead + cotangent.shape, dtype)
            elif pieces[0].dtype != dtype:
                pieces[0] = pieces[0].astype(np.result_type(pieces[0], dtype), copy=False)
            cotangent.add_to(pieces[0], self._lead)
        else:
            pieces.append(cotangent)

    def _pull(self, parents: list[Record], parts: Iterable[Any] | Reached) -> None:
        if type(parts) is dict:
            parents, parts = [pair[0] for pair in parts.values()], [c for _, c in parts.values()]
        for i, part in enumerate(parts):
            if part is not None:
                self._add(parents[i], part)

    @np.errstate(all="ignore")
    def run(self, seeds: list[tuple[Record, Number]], horizon: int) -> Reached:
        heap, waiting, add, inputs = self._heap, self._waiting, self._add, {}
        while seeds:
            add(*seeds.pop())
        while heap:
            record, cotangent, pieces = waiting.pop(heappop(heap))
            if pieces:
                cotangent, pieces = _completed(cotangent, pieces), None
            key, parent, partial, other, last = record
            if key > horizon or (parent is None and not partial):
                inputs[key] = record, cotangent
            elif parent is None:
                self._pull(partial, other.pull(cotangent, self._lead))
            else:
                while parent is not None:
                    if type(cotangent) is float:
                        term = cotangent * partial if cotangent and partial else 0.0
                        entry = waiting.get(parent[0])
                        if entry is None:
                            heappush(heap, parent[0])
                            waiting[parent[0]] = [parent, term, None]
                        elif type(entry[1]) is float:
                            entry[1] += term
                        else:
                            add(parent, term)
                    else:
                        add(
                            parent,
                            cotangent if partial == 1 else STRONG_MULTIPLY(cotangent, partial),
                        )
                    parent, partial, other = other, last, None
        return inputs


def _completed(total: Number, pieces: list[Any]) -> Number:
    plain, *traced = pieces
    for part in (plain if plain is None else plain[()], assemble(traced) if traced else None):
        if part is not None:
            total = part if total is None else ACCUMULATE(total, part)
    return unboxed(total)
