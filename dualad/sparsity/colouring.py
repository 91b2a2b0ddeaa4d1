"""Grouping a Jacobian's columns and rows, so that few directions give all its entries.

Columns that share no row get one colour, and one tangent yields them all. A long row would need a
colour for each of its entries. So long rows are left to reverse mode, and coloured likewise.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualad.sparsity.links import Indices, Pattern


class Block(NamedTuple):
    """The directions of one pass, and what to read from its flat result."""

    colours: Indices
    #: Where in the Jacobian's data the numbers at `places` belong
    entries: Indices | slice
    places: Indices


class Colouring(NamedTuple):
    #: Of each column, or each row; -1 if it needs no direction
    colours: Indices
    blocks: list[Block]


def _greedy(starts: Indices, members: Indices, count: int) -> Indices:
    """The least colour for each list of members that no earlier list with one of them has."""
    used, listed, colours = [0] * count, members.tolist(), []
    for start, stop in itertools.pairwise(starts.tolist()):
        own, taken = listed[start:stop], 0
        for member in own:
            taken |= used[member]  # a bit for each colour
        bit = ~taken & (taken + 1)
        for member in own:
            used[member] |= bit
        colours.append(bit.bit_length() - 1 if own else -1)
    return np.array(colours, np.int32)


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
            if (own := shorter + 2 * crossings.max(initial=0)) < cost:  # a sweep costs more
                best, cost = shorter, own
    return best


def _blocks(
    colours: Indices, entries: Indices, places: Indices, size: int, width: int, total: int
) -> Iterator[Block]:
    """`colours` and `places` are those of the `entries`; a direction's result has `size` places."""
    count = int(colours.max(initial=-1)) + 1
    if 0 < count <= width and entries.size == total:
        yield Block(np.arange(count), slice(None), colours.astype(np.intp) * size + places)
        return
    order = np.argsort(colours // width, kind="stable")
    ends = np.cumsum(np.bincount(colours // width))
    for first, own in zip(range(0, count, width), np.split(order, ends), strict=False):
        flat = (colours[own] - first).astype(np.intp) * size + places[own]
        yield Block(np.arange(first, min(first + width, count)), entries[own], flat)


def coloured(pattern: Pattern, width: int) -> tuple[Colouring, Colouring]:
    """For forward and for reverse mode, with at most `width` directions in a pass."""
    lengths = np.diff(pattern.indptr)
    is_long = lengths > _longest_forward(pattern, lengths)
    rows, columns = np.repeat(np.arange(lengths.size), lengths), pattern.indices

    def of(entries: Indices, own: Indices, others: Indices, shape: Any) -> Colouring:
        own, others = own[entries], others[entries]
        lists = type(pattern)((np.ones(entries.size, bool), (own, others)), shape)
        colours = (
            _greedy(lists.indptr, lists.indices, shape[1]) if entries.size else np.zeros(0, int)
        )
        blocks = _blocks(colours[own], entries, others, shape[1], width, pattern.nnz)
        return Colouring(colours, list(blocks))

    return (
        of(np.flatnonzero(~is_long[rows]), columns, rows, pattern.shape[::-1]),
        of(np.flatnonzero(is_long[rows]), rows, columns, pattern.shape),
    )
