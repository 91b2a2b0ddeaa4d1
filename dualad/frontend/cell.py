"""The storage that an array and all its views share."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from dualad.core.values import Number, frozen, shape_of
from dualad.errors import LostDerivativeError, explain
from dualad.frontend.views import Shadow, new_shadow
from dualad.rules.structure import concatenate, flat, reshape, stack, take


class Cell:
    """Holds one immutable value. A write replaces the value and counts up `version`.

    Single elements, read or written, are kept by flat position and merged into the value only
    when the whole is asked for, so that a loop over elements costs linear time.
    """

    __slots__ = ("_elements", "_exports", "_shadow", "_unmerged", "_value", "version")

    def __init__(self, value: Number) -> None:
        self._value = value
        self._elements: dict[int, Number] = {}
        self._unmerged: dict[int, Number] = {}
        self._shadow: Shadow | None = None
        self._exports: list[weakref.ref[Any]] = []
        self.version = 0

    @property
    def shadow(self) -> Shadow:
        if self._shadow is None:
            self._shadow = new_shadow(shape_of(self._value))
        return self._shadow

    def read(self) -> Number:
        if self._unmerged:
            unmerged, self._unmerged = self._unmerged, {}
            self._merge(np.array(list(unmerged)), stack(list(unmerged.values())))
        return self._value

    def read_element(self, position: int) -> Number:
        element = self._elements.get(position)
        if element is None:
            element = self._elements[position] = take(self._value, position)
        return element

    def write_element(self, position: int, element: Number) -> None:
        self._begin_write()
        self._elements[position] = self._unmerged[position] = element

    def write(self, positions: np.ndarray[Any, Any] | None, values: Number) -> None:
        """Put `values` at the flat `positions`, or everywhere if None. The last write wins."""
        self._begin_write()
        if positions is None:
            self._value, self._unmerged = frozen(values), {}
        else:
            self.read()
            self._merge(positions.ravel(), flat(values))
        self._elements = {}

    def lend(self, objects: np.ndarray[Any, Any]) -> None:
        """Note that `objects` is a snapshot that the user takes for an alias."""
        self._exports = [ref for ref in self._exports if ref() is not None]
        self._exports.append(weakref.ref(objects))

    def _begin_write(self) -> None:
        if self._exports and any(ref() is not None for ref in self._exports):
            raise LostDerivativeError(
                explain(
                    "This array is written to while the result of np.asarray on it is still in "
                    "use, and that result cannot follow the write.",
                    "Leave out np.asarray, or take a copy with np.array(x) or x.copy().",
                )
            )
        self.version += 1

    def _merge(self, positions: np.ndarray[Any, Any], values: Number) -> None:
        shape = shape_of(self._value)
        size = math.prod(shape)
        if np.array_equal(positions, np.arange(size)):
            self._value = reshape(frozen(values), shape)
            return
        source = np.arange(size)
        source[positions] = size + np.arange(positions.size)
        self._value = take(concatenate([flat(self._value), values], -1), source.reshape(shape))
