"""The storage that an array and all its views share."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from dualad._array.views import Shadow, new_shadow
from dualad._core.values import Number, defensive_copy, shape_of
from dualad._rules.structure import concatenate, element, flat, reshape, stack, take
from dualad.errors import lost

Positions: TypeAlias = np.ndarray[Any, Any]

#: Among so many values, a mask for each is quicker than a sort.
_FEW = 4


class Cell:
    """Holds one immutable value. A write counts up `version`.

    What is written is only noted, and merged into the value when the whole is asked for. So a
    loop that reads and writes elements, rows or other parts costs time in their size alone.
    """

    _shadow: Shadow | None = None
    _positions: Positions | None = None
    _patches: _Patches | None = None
    _exports: tuple[weakref.ref[Any], ...] = ()
    version = 0
    #: Whether there are writes that `value` does not show yet
    is_pending = False

    def __init__(self, value: Number) -> None:
        self.value = value
        #: The elements that were read or written singly, by flat position
        self.elements: dict[int, Number] = {}
        self._unmerged: dict[int, Number] = {}

    @property
    def shadow(self) -> Shadow:
        if self._shadow is None:
            self._shadow = new_shadow(shape_of(self.value))
        return self._shadow

    @property
    def positions(self) -> Positions:
        if self._positions is None:
            self._positions = np.arange(math.prod(shape_of(self.value)))
        return self._positions

    def read(self) -> Number:
        if self.is_pending:
            self.value = self.read_part(self.positions.reshape(shape_of(self.value)))
            self._patches, self.is_pending = None, False
        return self.value

    def read_part(self, positions: Positions) -> Number:
        if not self.is_pending:
            return take(self.value, positions)
        return self._patched().gather(positions)

    def read_element(self, position: int) -> Number:
        found = self.elements.get(position)
        if found is None:
            patches = self._patches
            found = element(self.value, position) if patches is None else patches.pick(position)
            self.elements[position] = found
        return found

    def write_element(self, position: int, value: Number) -> None:
        self._begin_write()
        self.elements[position] = self._unmerged[position] = value

    def write(self, positions: Positions | None, values: Number) -> None:
        """Put `values` at the flat `positions`, or everywhere if None. The last write wins."""
        self._begin_write()
        self.elements.clear()
        if positions is None:
            self.value, self._unmerged = defensive_copy(values), {}
            self._patches, self.is_pending = None, False
            return
        patches = self._patched()
        patches.add(positions, defensive_copy(values))
        if patches.size > 4 * self.positions.size:  # most of them have been overwritten
            self.read()

    def lend(self, snapshot: np.ndarray[Any, Any]) -> None:
        """Note that the user takes `snapshot` for an alias."""
        alive = (ref for ref in self._exports if ref() is not None)
        self._exports = (*alive, weakref.ref(snapshot))

    def _begin_write(self) -> None:
        if self._exports and any(ref() is not None for ref in self._exports):
            raise lost(
                "This array is written to while the result of np.asarray on it is still in use, "
                "and that result cannot follow the write.",
                "leave out np.asarray, or take a copy with np.array(x) or x.copy().",
            )
        self.version += 1
        self.is_pending = True

    def _patched(self) -> _Patches:
        if self._patches is None:
            self._patches = _Patches(self.value, self.positions)
        if self._unmerged:
            unmerged, self._unmerged = self._unmerged, {}
            self._patches.add(np.array(list(unmerged)), stack(list(unmerged.values())))
        return self._patches


class _Patches:
    """An array as a list of values, and for each position the value and place that it shows."""

    def __init__(self, base: Number, positions: Positions) -> None:
        self._values = [base]
        self._owners, self._places = np.zeros_like(positions), positions.copy()
        self.size = positions.size

    def add(self, positions: Positions, values: Number) -> None:
        positions = positions.ravel()
        self._owners[positions] = len(self._values)
        self._places[positions] = np.arange(positions.size)
        self._values.append(values)
        self.size += positions.size

    def pick(self, position: int) -> Number:
        value = self._values[self._owners[position]]
        return element(value, int(self._places[position])) if shape_of(value) else value

    def gather(self, positions: Positions) -> Number:
        if not positions.size:
            return take(self._values[0], positions)
        owners, places = self._owners[positions.ravel()], self._places[positions.ravel()]
        parts, start = [], 0
        for owner, group, count in self._groups(owners):
            part = self._values[owner]
            if 2 * count < math.prod(shape_of(part)):
                part, places[group] = take(part, places[group]), np.arange(count)
            if start:
                places[group] += start
            parts.append(part)
            start += math.prod(shape_of(part))
        joined = parts[0] if len(parts) == 1 else concatenate(list(map(flat, parts)), -1)
        if start == places.size and np.array_equal(places, np.arange(start)):
            return reshape(joined, positions.shape)
        return take(joined, places.reshape(positions.shape))

    def _groups(self, owners: Positions) -> Iterator[tuple[int, Positions, int]]:
        """Each value that shows, an index of its places in `owners`, and their number."""
        if len(self._values) <= _FEW:
            for owner in range(len(self._values)):
                if count := int(np.count_nonzero(mask := owners == owner)):
                    yield owner, mask, count
            return
        order = np.argsort(owners, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            yield owners[group[0]], group, group.size
