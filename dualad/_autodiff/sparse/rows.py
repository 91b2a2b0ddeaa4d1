"""Patterns: Boolean CSR matrices with a row for each element of a value, a column for each input.

A scalar's pattern may be a set instead, because loops over scalars take many small steps.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._autodiff.transforms.capacity import fits
from dualad._core.values import Shape
from dualad.errors import TooLargeError, explain

Pattern: TypeAlias = Any
Indices: TypeAlias = np.ndarray[Any, Any]

#: A longer row is given a name before it is repeated.
SHORT = 64
#: What finding, colouring and filling in one entry takes
_BYTES_PER_ENTRY = 80


@functools.lru_cache(maxsize=16)
def _counting(size: int) -> Indices:
    return np.arange(size)


def numbered(shape: Shape) -> Indices:
    return _counting(math.prod(shape)).reshape(shape)


def require_entries(entries: int) -> None:
    if not fits(_BYTES_PER_ENTRY * entries):
        raise TooLargeError(
            explain(
                f"This derivative is not sparse: about {entries:,} dependencies do not fit in "
                "memory. A sum, a mean or a solve ties every element to all others.",
                "Use its products with vectors: dualad.jvp, dualad.vjp or dualad.hvp. Or make "
                "that sum one more unknown, with an equation of its own.",
            )
        )


def rows_of(pattern: Pattern, sources: Indices) -> Pattern:
    sources = np.ravel(sources)
    if sources.size > pattern.shape[0]:
        require_entries(int(np.diff(pattern.indptr)[sources].sum(dtype=np.int64)))
    return pattern[sources]


def along(pattern: Pattern, targets: Indices, sources: Indices, size: int) -> Pattern:
    """Row `targets[i]` of the result includes row `sources[i]`."""
    places = np.ravel(targets), np.ravel(sources)
    edges = type(pattern)((np.ones(places[0].size, bool), places), (size, pattern.shape[0]))
    return edges @ pattern


def stacked(parts: Sequence[Pattern | set[int] | int], columns: int) -> Pattern:
    """One matrix of these rows. A number stands for so many empty ones."""
    from scipy.sparse import csr_array, vstack

    blocks = []
    for are_sets, group in itertools.groupby(parts, lambda part: type(part) is set):
        run: list[Any] = list(group)
        if are_sets:
            indices = np.fromiter(itertools.chain.from_iterable(run), np.intp)
            starts = np.cumsum([0, *map(len, run)])
            arrays = np.ones(indices.size, bool), indices, starts
            blocks.append(csr_array(arrays, (len(run), columns)))
        else:
            blocks += [csr_array((x, columns), dtype=bool) if type(x) is int else x for x in run]
    return blocks[0] if len(blocks) == 1 else vstack(blocks or [csr_array((0, columns))], "csr")


def row_of(pattern: Pattern, i: int) -> set[int]:
    return set(pattern.indices[pattern.indptr[i] : pattern.indptr[i + 1]].tolist())


class Shorthand:
    """Names for long rows, as extra columns.

    In `np.sum((x - x.mean()) ** 2)` each term then depends on one input and on the mean, and only
    the sum on all inputs. So a dense array on the way to one dense row costs nothing.
    """

    def __init__(self, inputs: int) -> None:
        self._inputs, self.columns = inputs, 2 * inputs
        self._meanings: list[Pattern | set[int]] = []
        self._next = inputs

    def shortened(self, pattern: Pattern | set[int]) -> Pattern | set[int]:
        is_set = type(pattern) is set
        rows: Any = pattern
        lengths = np.array([len(rows)]) if is_set else np.diff(rows.indptr)
        long = np.flatnonzero(lengths > SHORT)
        if not 0 < long.size <= self.columns - self._next:
            return pattern
        names = range(self._next, self._next + long.size)
        self._next = names.stop
        self._meanings.append(rows if is_set else rows[long])
        if is_set:
            return set(names)
        sources = np.arange(lengths.size)
        sources[long] = lengths.size + np.arange(long.size)
        return stacked([pattern, *({name} for name in names)], self.columns)[sources]

    def expanded(self, pattern: Pattern) -> Pattern:
        """`pattern` in the inputs alone."""
        if self._meanings:
            meanings = stacked([*self._meanings, self.columns - self._next], self.columns)
            lengths = np.diff(meanings.indptr).astype(float)
            while (names := pattern[:, self._inputs :]).nnz:
                require_entries(int(np.minimum(names @ lengths, self._inputs).sum()))
                pattern = pattern[:, : self._inputs]
                pattern.resize(names.shape[0], self.columns)
                pattern = pattern + names @ meanings
        return pattern[:, : self._inputs]
