"""Grouping a Jacobian's columns and rows, so that few directions give all its entries.

Columns that share no row get one colour, and one tangent yields them all. A long row would need a
colour for each of its entries. So long rows are left to reverse mode, and coloured likewise.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualad._autodiff.sparse.rows import Indices, Pattern

#: The longest row for which colours that repeat are looked for
_STENCIL = 32


class Block(NamedTuple):
    """Some directions, and what to read from their results, which lie one after the other."""

    colours: range
    #: Where in the Jacobian's data the numbers at `places` belong
    entries: Indices | slice
    places: Indices


class Colouring(NamedTuple):
    #: Of each column, or each row; -1 if it must get no direction
    colours: Indices
    blocks: list[Block]


def greedy(starts: Indices, members: Indices, count: int) -> Indices:
    """The least colour for each list of members that no earlier list with one of them has."""
    used, listed, colours = [0] * count, members.tolist(), []
    for start, stop in itertools.pairwise(starts.tolist()):
        own, taken = listed[start:stop], 0
        for member in own:
            taken |= used[member]  # Each colour has one bit.
        bit = ~taken & (taken + 1)
        for member in own:
            used[member] |= bit
        colours.append(bit.bit_length() - 1 if own else -1)
    return np.array(colours, np.int32)


def _periodic(rows: Indices, columns: Indices, longest: int, count: int) -> Indices | None:
    """Colours that repeat, if the shortest period that would do is about the least possible.

    For a band or a stencil this needs no loop over columns, and fewer colours than `greedy`.
    """
    if longest > _STENCIL:
        return None
    apart = np.zeros(count, bool)  # It marks the distances between columns of one row.
    for shift in range(1, longest):
        apart[(columns[shift:] - columns[:-shift])[rows[shift:] == rows[:-shift]]] = True
    periods = (p for p in range(longest, longest + longest // 3 + 1) if not apart[p::p].any())
    return next((np.arange(count, dtype=np.int32) % period for period in periods), None)


def _longest_forward(pattern: Pattern, lengths: Indices) -> int:
    """The length of row beyond which reverse mode is to take over.

    The colours of a mode are at least as many as the entries in its fullest row or column.
    """
    longest = int(lengths.max(initial=0))
    best, cost = longest, float(longest)
    for limit in (0, *(1 << k for k in range(longest.bit_length()))):
        shorter = int(lengths.max(initial=0, where=lengths <= limit))
        if shorter + 2 < cost:
            crossings = np.bincount(pattern.indices[np.repeat(lengths > limit, lengths)])
            # A reverse sweep costs about twice as much as a forward pass.
            if (own := shorter + 2 * crossings.max(initial=0)) < cost:
                best, cost = shorter, own
    return best


def _blocks(
    colours: Indices, entries: Indices, places: Indices, size: int, width: int, total: int
) -> Iterator[Block]:
    """`colours` and `places` are those of the `entries`; a direction's result has `size` places."""
    count = int(colours.max(initial=-1)) + 1
    # A block is worth compressing at once if it is narrow, or if it is mostly entries.
    if 0 < count <= max(width, 4 * entries.size // max(size, 1)):
        every = slice(None) if entries.size == total else entries
        yield Block(range(count), every, colours.astype(np.intp) * size + places)
        return
    order = np.argsort(colours // width, kind="stable")
    ends = np.cumsum(np.bincount(colours // width))
    for first, own in zip(range(0, count, width), np.split(order, ends), strict=False):
        flat = (colours[own] - first).astype(np.intp) * size + places[own]
        yield Block(range(first, min(first + width, count)), entries[own], flat)


def coloured(pattern: Pattern, width: int) -> tuple[Colouring, Colouring]:
    """The colourings for forward and for reverse mode. A pass has `width` directions."""
    lengths = np.diff(pattern.indptr)
    longest = _longest_forward(pattern, lengths)
    rows, columns = np.repeat(np.arange(lengths.size), lengths), pattern.indices
    is_long = (lengths > longest)[rows]

    def of(entries: Indices, own: Indices, others: Indices, shape: Any, period: int) -> Colouring:
        if not entries.size:
            return Colouring(entries, [])
        own, others = own[entries], others[entries]
        colours = _periodic(others, own, period, shape[0]) if period else None
        if colours is None:
            lists = type(pattern)((np.ones(entries.size, bool), (own, others)), shape)
            colours = greedy(lists.indptr, lists.indices, shape[1])
        blocks = _blocks(colours[own], entries, others, shape[1], width, pattern.nnz)
        return Colouring(colours, list(blocks))

    return (
        of(np.flatnonzero(~is_long), columns, rows, pattern.shape[::-1], longest),
        of(np.flatnonzero(is_long), rows, columns, pattern.shape, 0),
    )
