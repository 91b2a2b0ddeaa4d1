"""Plain arrays that take traced values.

An `ndarray` cannot hold a derivative. When adapted code writes one into it, the array gets a
`Mirror`, which holds the traced contents, and from then on adapted code that meets the array or a
view of it gets a handle on the mirror. The array itself shows NaN wherever a traced value lies, so
that other code cannot take that for a constant. When the transform ends, it gets the plain values.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from dualad._array.array import Array
from dualad._array.cell import Cell, Positions
from dualad._array.convert import as_number
from dualad._array.views import Layout
from dualad._autodiff.modes.base import Mode
from dualad._core import instances
from dualad._core.levels import Level, innermost, inside_transform
from dualad._core.values import Handle, Number, Value, is_tracer, primal
from dualad.errors import needs_numbers

#: By the id of the array that owns the memory
MIRRORS: dict[int, Mirror] = {}
_CONTAINERS = (list, tuple, dict)
#: How deep containers are searched for arrays and for traced values
DEPTH = 4


class Mirror(Cell):
    """A cell whose writes show in a plain array."""

    owner: weakref.ref[np.ndarray[Any, Any]]
    _key: int
    _levels: set[int]

    def attach(self, owner: np.ndarray[Any, Any]) -> None:
        self._key, self._levels = (key := id(owner)), set()
        self.owner = weakref.ref(owner, lambda _: MIRRORS.pop(key, None))
        MIRRORS[id(owner)] = self

    def memory(self) -> np.ndarray[Any, Any] | None:
        owner = self.owner() if MIRRORS.get(self._key) is self else None
        return None if owner is None else _in_rows(owner).reshape(-1)

    def write_element(self, position: int, value: Number) -> None:
        self._show(position, value)
        super().write_element(position, value)

    def write(self, positions: Positions | None, values: Number) -> None:
        self._show(self.positions.reshape(values.shape) if positions is None else positions, values)
        super().write(positions, values)

    def _show(self, positions: Any, values: Number) -> None:
        if (memory := self.memory()) is not None:
            if is_tracer(values):
                raise needs_numbers("A write into an array that outlives the call")
            memory[positions] = np.nan if isinstance(values, Value) else values
            if isinstance(values, Mode):
                self.settle_after(values._level)

    def settle_after(self, level: Level) -> None:
        if level.rank not in self._levels:
            self._levels.add(level.rank)
            level.epilogue.append(functools.partial(_settle_mirror, weakref.ref(self)))


def _settle_mirror(reference: weakref.ref[Mirror], level: Level) -> None:
    mirror = reference()
    if mirror is None or (memory := mirror.memory()) is None:
        return
    value = mirror.read()
    if isinstance(value, Mode) and value._level is level:
        value = value._value
        Cell.write(mirror, None, value)
    if isinstance(value, Mode):
        mirror.settle_after(value._level)
    elif not isinstance(value, Value):
        memory[...] = np.ravel(value)
        del MIRRORS[mirror._key]


def _in_rows(owner: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return owner if owner.flags.c_contiguous else owner.transpose(np.argsort(owner.strides)[::-1])


def _owner_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    while isinstance(base := getattr(array.base, "base", None), np.ndarray) or isinstance(
        base := array.base, np.ndarray
    ):
        array = base
    return array


def resolved(array: np.ndarray[Any, Any]) -> Any:
    """The handle that stands for a plain array, if its memory has a mirror, or else the array."""
    owner = array if array.base is None else _owner_of(array)
    mirror = MIRRORS.get(id(owner))
    if mirror is None or not array.size:
        return array
    whole = Array(mirror.value, mirror)
    if array is owner and owner.shape == whole.shape and owner.flags.carray:
        return whole
    if array.dtype != owner.dtype:
        is_part = owner.dtype.kind == "c" and array.dtype == owner.real.dtype
        return _part_of_complex(array, owner, whole) if is_part else array
    return whole._view(_like(array, owner))


def _offset(array: np.ndarray[Any, Any], owner: np.ndarray[Any, Any]) -> int:
    return int(array.__array_interface__["data"][0] - owner.__array_interface__["data"][0])


def _like(array: np.ndarray[Any, Any], owner: np.ndarray[Any, Any]) -> Any:
    """The call that makes of any contiguous array the view that `array` is of `owner`."""
    start, *steps = (n // owner.itemsize for n in (_offset(array, owner), *array.strides))
    return Layout(start, array.shape, tuple(steps)).viewing(array.flags.writeable)


def _part_of_complex(array: Any, owner: Any, whole: Array) -> Any:
    if any(step % owner.itemsize for step in array.strides):
        return array
    view = whole._view(_like(array, owner))
    return view.imag if _offset(array, owner) % owner.itemsize else view.real


def resolved_in(x: Any, depth: int = DEPTH) -> Any:
    """As `resolved`, and a container is copied if that changes one of its items."""
    kind = type(x)
    if kind is np.ndarray:
        return resolved(x)
    if not depth or not issubclass(kind, _CONTAINERS):
        return x
    keyed = instances.stored_items(x) if issubclass(kind, dict) else None
    old = instances.stored_elements(x) if keyed is None else list(keyed.values())
    new = [resolved_in(item, depth - 1) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return x
    return instances.rebuilt(kind, keyed or (), new, instances.stored_attributes(x))


def writable(array: np.ndarray[Any, Any], item: Any) -> Any:
    """A handle on `array`, which is about to get the traced `item`; or itself, if it has none."""
    value, owner = as_number(item), _owner_of(array)
    if not isinstance(value, Value) or array.dtype.kind not in "fc" or not array.flags.writeable:
        return array
    if is_tracer(value):
        raise needs_numbers("A write into an array that outlives the call")
    if not isinstance(value, Mode) or isinstance(primal(value), Value):
        return array
    if any(level.is_by_hand for level in value._levels()):  # No transform's end would settle it.
        return array
    if not array.size:
        return Array(array.copy())
    rows = _in_rows(owner)
    if id(owner) not in MIRRORS and rows.flags.c_contiguous and owner.dtype == array.dtype:
        mirror = Mirror(rows.copy())
        mirror.attach(owner)
        mirror.settle_after(value._level)
    return resolved(array)


def share(handle: Array, copy: np.ndarray[Any, Any]) -> None:
    """A library has kept the `copy` that it got of a handle, and takes it for the array itself."""
    cell = handle._cell
    if handle._origin is None and type(cell) is Cell and inside_transform():
        mirror: Any = cell
        mirror.__class__ = Mirror
        mirror.attach(copy)
        mirror.settle_after(innermost())
    else:
        cell.lend(copy)


def is_plain_handle(x: Any) -> bool:
    return type(x) is Array and not isinstance(x._read(), Value | Handle)
