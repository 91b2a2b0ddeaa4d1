"""Plain arrays that take traced values, and objects that are plain again after a transform.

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

from dualad._array.array import Array, wrap_writable
from dualad._array.cell import Cell, Positions
from dualad._array.convert import as_number
from dualad._array.views import Layout
from dualad._autodiff.modes.base import Mode
from dualad._core import instances
from dualad._core.levels import Level, innermost, inside_transform
from dualad._core.values import Handle, Number, Value, is_tracer, primal, unwrap
from dualad.errors import needs_numbers

#: By the id of the array that owns the memory
MIRRORS: dict[int, Mirror] = {}
_CONTAINERS = (list, tuple, dict)
#: How deep containers are searched for arrays and for traced values
_DEPTH = 4


class Placeholder(Value):
    """A value that only stands in the way of its `plain` numbers until the transform ends."""

    __slots__ = ("plain",)
    plain: Any


class Mirror(Cell):
    """A cell whose writes show in a plain array."""

    _owner: weakref.ref[np.ndarray[Any, Any]]
    _key: int
    _levels: set[int]

    def attach(self, owner: np.ndarray[Any, Any]) -> None:
        self._key, self._levels = (key := id(owner)), set()
        self._owner = weakref.ref(owner, lambda _: MIRRORS.pop(key, None))
        MIRRORS[id(owner)] = self

    def _memory(self) -> np.ndarray[Any, Any] | None:
        owner = self._owner() if MIRRORS.get(self._key) is self else None
        return None if owner is None else _in_rows(owner).reshape(-1)

    def write_element(self, position: int, value: Number) -> None:
        self._show(position, value)
        super().write_element(position, value)

    def write(self, positions: Positions | None, values: Number) -> None:
        self._show(self.positions.reshape(values.shape) if positions is None else positions, values)
        super().write(positions, values)

    def _show(self, positions: Any, values: Number) -> None:
        if (memory := self._memory()) is not None:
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
    if mirror is None or (memory := mirror._memory()) is None:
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


def resolved_in(x: Any, depth: int = _DEPTH) -> Any:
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
    has_floats = isinstance(value, Mode) and not isinstance(primal(value), Value)
    if not has_floats or any(level.is_by_hand for level in value._levels()):  # type: ignore[attr-defined]
        return array
    if not array.size:
        return Array(array.copy())
    rows = _in_rows(owner)
    if id(owner) not in MIRRORS and rows.flags.c_contiguous and owner.dtype == array.dtype:
        mirror = Mirror(rows.copy())
        mirror.attach(owner)
        mirror.settle_after(value._level)  # type: ignore[attr-defined]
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


class _Touched(dict[int, Any]):
    """References to the objects that adapted code has changed while a transform ran."""

    def add(self, x: Any) -> None:
        key, is_weak = id(x), type(x).__weakrefoffset__
        self[key] = weakref.ref(x, lambda _: self.pop(key, None)) if is_weak else lambda: x

    def __call__(self, level: Level) -> None:
        objects = [x for reference in list(self.values()) if (x := reference()) is not None]
        self.clear()
        if level.is_run_again:
            return
        plain = _Settling(level)
        for x in objects:
            for name, old in instances.stored_attributes(x).items():
                if (new := plain(old)) is not old:
                    instances.store_attribute(x, name, new)
            if plain.has_more and level.outer is not None and level.outer.outer is not None:
                touch(x, level.outer)


def touch(x: Any, level: Level | None = None) -> None:
    """Note that the attributes of `x` may hold traced values when the transform ends."""
    if isinstance(x, type) or (level is None and (level := innermost()).outer is None):
        return
    if not level.epilogue or type(level.epilogue[0]) is not _Touched:
        level.epilogue.insert(0, _Touched())
    touched: Any = level.epilogue[0]
    if id(x) not in touched:
        touched.add(x)


class _Settling:
    """Takes the derivatives of one level off values. Lists and dicts are changed in place."""

    def __init__(self, level: Level) -> None:
        self._level = level
        self._arrays: dict[int, tuple[Any, Any]] = {}
        #: Whether values of outer transforms are left
        self.has_more = False

    def __call__(self, x: Any, depth: int = _DEPTH) -> Any:
        kind = type(x)
        if kind is Array:
            return self._array(x)
        if issubclass(kind, Value):
            return self._number(x)
        if hasattr(kind, "_settled"):  # It is a sparse matrix, or its factors.
            return x._settled(self)
        if depth and kind is tuple:
            new = [self(item, depth - 1) for item in x]
            return x if all(a is b for a, b in zip(x, new, strict=True)) else tuple(new)
        if depth and issubclass(kind, list | dict):
            storage: Any = list if issubclass(kind, list) else dict
            for key, item in list(dict.items(x) if storage is dict else enumerate(list.copy(x))):
                if type(item) is not float and (new := self(item, depth - 1)) is not item:
                    storage.__setitem__(x, key, new)
        return x

    def _number(self, x: Any) -> Any:
        if isinstance(x, Placeholder) and self._level.outer and not self._level.outer.outer:
            return x.plain
        if isinstance(x, Mode) and x._level is self._level and not is_tracer(x):
            x = np.float64(x._value) if type(x._value) is float else x._value
        self.has_more |= isinstance(x, Mode | Placeholder)
        return x

    def _array(self, x: Array) -> Any:
        """Views of one array are views of one array afterwards."""
        cell = x._cell
        if type(cell) is Mirror and (memory := cell._memory()) is not None:
            return _viewed(x, memory, cell._owner())
        if id(cell) not in self._arrays:
            try:
                value = self._number(cell.read())
            except TypeError:  # It holds the values of a transform that has ended.
                return x
            plain = not isinstance(value, Value)
            self._arrays[id(cell)] = cell, np.array(value, order="C") if plain else value
        _, value = self._arrays[id(cell)]
        if isinstance(value, Value):
            return x if value is cell.value else wrap_writable(self._number(unwrap(x)))
        return _viewed(x, value.reshape(-1), value)


def _viewed(x: Array, memory: np.ndarray[Any, Any], owner: Any) -> Any:
    _, layout = x._located()
    if x._origin is None and owner.flags.c_contiguous:
        return owner
    return layout.viewing()(memory)


def is_plain_handle(x: Any) -> bool:
    return type(x) is Array and not isinstance(x._read(), Value | Handle)
