"""Making the objects that adapted code has changed plain again when the transform ends."""

from __future__ import annotations

import dis
import functools
import itertools
import types
import weakref
from typing import Any

import numpy as np

from dualad._adapt.mirrors import DEPTH, Mirror
from dualad._adapt.packages import Author, author_of, is_followed, module_of
from dualad._array.array import Array, wrap_writable
from dualad._autodiff.modes.base import Mode
from dualad._core import instances
from dualad._core.levels import Level, innermost
from dualad._core.values import Value, is_tracer, unwrap

_EQUALITIES = "==", "!=", "allclose", "array_equal", "isclose"
_LITERALS = "LOAD_CONST", "LOAD_SMALL_INT"


class Placeholder(Value):
    """A value that only stands in the way of its `plain` numbers until the transform ends."""

    __slots__ = ("plain",)
    plain: Any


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
            kind: Any = type(x)
            for name, old in instances.stored_attributes(x).items():
                is_mirrored = type(old) is Array and type(old._cell) is Mirror
                if not is_mirrored and (kind is types.SimpleNamespace or name in _keys_of(kind)):
                    continue
                if (new := plain(old)) is not old:
                    instances.store_attribute(x, name, new)
            if plain.has_more and level.outer is not None and level.outer.outer is not None:
                touch(x, level.outer)


@functools.lru_cache(maxsize=1024)
def _keys_of(kind: type) -> frozenset[str]:
    """The attributes that a class of the user's tests for equality with something that varies.

    Such a one may be the key of a cache. Were it made plain, the next transform at the same point
    would get the cached result without a derivative. As it is, that raises.
    """
    members = (x for base in kind.__mro__ for x in vars(base).values())
    functions = (x.fget if type(x) is property else x for x in members)
    names = set()
    for function in filter(is_followed, functions):
        if author_of(module_of(function)) is Author.USER and function.__name__ != "__eq__":  # type: ignore[union-attr]
            steps = list(dis.get_instructions(function))  # type: ignore[arg-type]
            lines = {
                step.positions and step.positions.lineno
                for before, step in itertools.pairwise(steps)
                if step.argval in _EQUALITIES and before.opname not in _LITERALS
            }
            loads = (step for step in steps if step.opname == "LOAD_ATTR")
            names |= {x.argval for x in loads if x.positions and x.positions.lineno in lines}
    return frozenset(names)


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

    def __call__(self, x: Any, depth: int = DEPTH) -> Any:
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
            x = x._value
            x = np.float64(x) if type(x) is float else x
        self.has_more |= isinstance(x, Mode | Placeholder)
        return x

    def _array(self, x: Array) -> Any:
        """Views of one array are views of one array afterwards."""
        cell = x._cell
        if type(cell) is Mirror and (memory := cell.memory()) is not None:
            return _viewed(x, memory, cell.owner())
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
