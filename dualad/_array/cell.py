"""The storage that an array and all its views share."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from dualad._array.lookups import Places
from dualad._array.views import Shadow, new_shadow, overwritten
from dualad._core.values import Number, common_domain, defensive_copy, promote, shape_of
from dualad._rules.indexing import GATHER, UPDATE, writes_in_place
from dualad._rules.structure import concatenate, element, flat, reshape, stack, take
from dualad.errors import TraceError, explain, lost, needs_numbers

Positions: TypeAlias = np.ndarray[Any, Any]

#: Among so many values, a mask for each is quicker than a sort.
_FEW = 4
#: So many single elements are remembered from one write in place to the next.
_MOST_KNOWN = 64

#: Not empty while `jit` traces a function in some thread. It keeps all other writes quick.
WHOLE_TRACES: list[None] = []
next_serial = itertools.count().__next__
#: The cells whose serial number is below this one must not be written to.
_first_writable: ContextVar[int] = ContextVar("dualad_first_writable", default=0)
#: If set, it is called before each write, so that a branch can be undone.
write_observer: ContextVar[Callable[[Cell], None] | None] = ContextVar("dualad_write", default=None)


@contextmanager
def older_cells_frozen() -> Iterator[Callable[[Cell], bool]]:
    """For a loop's body, which is traced only once. It gives a test for the older cells."""
    first = next_serial()
    token = _first_writable.set(first)
    try:
        yield lambda cell: cell.serial < first
    finally:
        _first_writable.reset(token)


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
        self.value, self.serial = value, next_serial()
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
        if self.writes_in_place(value):
            known = self.elements | {position: value}
            self.write(np.array(position), value)
            self.elements.update(known if len(known) < _MOST_KNOWN else ())
            return
        self._begin_write()
        self.elements[position] = self._unmerged[position] = value

    def writes_in_place(self, values: Number) -> bool:
        """Whether a write is made at once, as a node of a whole program, and not just noted."""
        if not WHOLE_TRACES:
            return False
        shape = shape_of(self.value)
        return writes_in_place(shape, values) or writes_in_place(shape, self.value)

    def write(self, positions: Positions | None, values: Number) -> None:
        """Put `values` at the flat `positions`, or everywhere if None. The last write wins."""
        if positions is not None and positions.size and self.writes_in_place(values):
            whole = promote(self.read(), common_domain([values]))
            values = overwritten(whole, positions, values)
            positions = None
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
        if self.serial < _first_writable.get():
            problem = "A loop's body writes to an array that is no part of its state."
            raise TraceError(explain(problem, "Put the array into the state."))
        if self._exports and any(ref() is not None for ref in self._exports):
            raise lost(
                "This array is written to while the result of np.asarray on it is still in use, "
                "and that result cannot follow the write.",
                "leave out np.asarray, or take a copy with np.array(x) or x.copy().",
            )
        if (observer := write_observer.get()) is not None:
            observer(self)
        self.version += 1
        self.is_pending = True

    def _patched(self) -> _Patches:
        if self._patches is None:
            self._patches = _Patches(self.value, self.positions)
        if self._unmerged:
            unmerged, self._unmerged = self._unmerged, {}
            self._patches.add(np.array(list(unmerged)), stack(list(unmerged.values())))
        return self._patches


class Borrowed(Cell):
    """A plain array that is read at a traced index. A write would never reach that array."""

    def _begin_write(self) -> None:
        raise needs_numbers("A write through a view of a plain array at a traced index")


class Window(Cell):
    """The elements of another cell at traced places. It holds nothing itself, and so is a view."""

    def __init__(self, owner: Cell, places: Places) -> None:
        self._owner, self.places, self.serial = owner, places, owner.serial

    def writes_in_place(self, values: Number) -> bool:
        return self._owner.writes_in_place(values)

    def _part(self, positions: Positions | None) -> Number:
        """The places in the owner of some elements, or of all."""
        table = self.places.table
        return self.places._replace(
            table=table if positions is None else table.flat[positions]
        ).positions

    @property
    def version(self) -> int:  # type: ignore[override]
        return self._owner.version

    @property
    def value(self) -> Number:  # type: ignore[override]
        return GATHER(self._owner.read(), self._part(None))

    @property
    def elements(self) -> dict[int, Number]:  # type: ignore[override]
        return {}

    def read_part(self, positions: Positions) -> Number:
        return GATHER(self._owner.read(), self._part(positions))

    def read_element(self, position: int) -> Number:
        return self.read_part(np.array(position))

    def write_element(self, position: int, value: Number) -> None:
        self.write(np.array(position), value)

    def write(self, positions: Positions | None, values: Number) -> None:
        places = self._part(positions)
        is_distinct = positions is None or np.unique(positions).size == positions.size
        self._owner.write(None, UPDATE(self._owner.read(), places, values, is_distinct))

    def lend(self, snapshot: np.ndarray[Any, Any]) -> None:
        self._owner.lend(snapshot)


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
