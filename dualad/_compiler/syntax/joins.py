"""One value for two: `where` on numbers, and on each number of a container."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from dualad._adapt.twins import Constant, original
from dualad._array.array import Array
from dualad._array.cell import Cell, Window
from dualad._compiler.ir.promotion import INT64, Kind
from dualad._compiler.ir.tracer import kind_of
from dualad._compiler.syntax.choices import Refused
from dualad._core.pytrees import Static, TreeDef, flatten_all, flatten_numbers
from dualad._core.values import Number, Traced, Value, shape_of, unwrap
from dualad._rules.chain import WHERE

_PYTHON_SCALARS = bool, int, float, complex
_ATOMS = *_PYTHON_SCALARS, str, bytes, np.generic
SHARED_WRITE = "an array that may have another name is written to"


class Mismatch(Exception):
    """No one value can stand for both."""


def is_array(x: Any) -> bool:
    """Whether it is an array of numbers that can be written to."""
    return type(x) is Array or (type(x) in (np.ndarray, Constant) and x.dtype.kind in "biufc")


def is_scalar(x: Any) -> bool:
    is_number = type(x) in _PYTHON_SCALARS or isinstance(x, np.number | np.bool_ | Value | Array)
    return is_number and not shape_of(x) and not is_array(x)


def number_of(x: Any) -> Number:
    if not (isinstance(x, Value) or is_array(x) or is_scalar(x)):
        raise Mismatch(f"a {type(x).__name__} is no number")
    return unwrap(original(x))


def is_same(a: Any, b: Any) -> bool:
    """Whether no code can tell them apart. `repr` tells 0.0 from -0.0."""
    return a is b or (type(a) is type(b) and isinstance(a, _ATOMS) and repr(a) == repr(b))


def _widens(narrow: Kind, wide: Kind) -> bool:
    kind = np.dtype(wide).kind
    if narrow is bool:
        return kind != "c"
    if narrow is int:
        return kind == "f" or np.dtype(wide) == INT64
    if isinstance(narrow, type):
        return np.dtype(narrow).kind == kind
    return narrow == INT64 and np.dtype(wide) == float


def require_alike(a: Number, b: Number) -> None:
    """The type that holds both must compute as each does: no other wrapping, and no other roots."""
    kinds = kind_of(a), kind_of(b)
    if shape_of(a) != shape_of(b):
        raise Mismatch(f"the shapes {shape_of(a)} and {shape_of(b)} meet")
    is_equal = np.dtype(kinds[0]) == np.dtype(kinds[1])
    if not is_equal and (shape_of(a) or not (_widens(*kinds) or _widens(*kinds[::-1]))):
        raise Mismatch("the types {} and {} meet".format(*map(np.dtype, kinds)))
    if any(isinstance(x, int) and abs(x) > 2**53 for x in list[Any]((a, b))):
        raise Mismatch("an integer is too large")


def _bounds(x: Any) -> tuple[int, int]:
    return x._bounds() if isinstance(x, Traced) else (int(x), int(x))


def selected(test: Number, a: Number, b: Number) -> Number:
    """`where`, whose result is one of Python's scalars if both sides are."""
    require_alike(a, b)
    result = WHERE(test, a, b)
    if isinstance(result, Traced) and all(isinstance(kind_of(x), type) for x in (a, b)):
        ends = [*_bounds(a), *_bounds(b)] if result.dtype.kind == "i" else None
        return result._as_python((min(ends), max(ends)) if ends else None)
    return result


def opened(x: Any) -> tuple[list[Any], TreeDef]:
    """The numbers in `x`, and all else as its structure."""
    leaves, tree = flatten_numbers((0, x), lambda items: False)
    return leaves[1:], tree.children[1]


def storage_of(x: Any) -> Any:
    """The cell or the plain array that owns the elements of an array."""
    if isinstance(x, Array):
        x = x._cell
    while isinstance(x, Window) or isinstance(getattr(x, "base", None), np.ndarray):
        x = x._owner if isinstance(x, Window) else x.base
    return x


class Copies:
    """Where Python would have one object under two names, a join gives a new one.

    That shows only if one of them is changed while the other is in use, which refuses the site.
    """

    def __init__(self) -> None:
        #: For each cell, the storage that it may be in truth, and the site that parted them
        self._partners: weakref.WeakKeyDictionary[Cell, list[tuple[weakref.ref[Any], Hashable]]]
        self._partners = weakref.WeakKeyDictionary()
        #: The containers and plain arrays that must stay as they are, and how they were
        self._kept: list[tuple[Any, Any, Hashable]] = []

    def partners(self, storage: Any) -> list[tuple[Any, Hashable]]:
        known = self._partners.get(storage, ()) if isinstance(storage, Cell) else ()
        return [(other, site) for ref, site in known if (other := ref()) is not None]

    def note_array(self, new: Array, sources: Iterable[Any], site: Hashable) -> None:
        """`new` stands for one of the arrays `sources`."""
        group = {id(x): (x, site) for x in map(storage_of, sources)}
        for storage, _ in list(group.values()):
            group |= {id(x): (x, cause) for x, cause in self.partners(storage)}
            if isinstance(storage, np.ndarray) and storage.flags.writeable:
                self._kept.append((storage, storage.tobytes(), site))
        for storage, cause in group.values():
            for own, other in (storage, new._cell), (new._cell, storage):
                if isinstance(own, Cell) and own is not other:
                    alive = [x for x in self._partners.get(own, ()) if x[0]() is not None]
                    self._partners[own] = [*alive, (weakref.ref(other), cause)]

    def note_containers(self, items: Iterable[Any], site: Hashable) -> None:
        self._kept += [(x, opened(x), site) for x in items if not _is_immutable(x)]

    def check_write(self, cell: Cell) -> None:
        if self.partners(cell):
            gc.collect()  # so that the outcome does not depend on when that last happened
            for _, site in self.partners(cell):
                raise Refused(site, SHARED_WRITE)

    def mark(self) -> int:
        return len(self._kept)

    def check_since(self, mark: int) -> None:
        """Check what has been noted since `mark`, and forget it."""
        kept, self._kept[mark:] = self._kept[mark:], []
        for item, old, site in kept:
            if type(old) is bytes:
                is_unchanged = item.tobytes() == old
            else:
                leaves, tree = opened(item)
                is_unchanged = tree == old[1] and all(map(is_same, leaves, old[0]))
            if not is_unchanged:
                raise Refused(site, f"a {type(item).__name__} that may have another name changes")


def _is_immutable(x: Any) -> bool:
    if isinstance(x, tuple):
        return all(map(_is_immutable, x))
    return is_array(x) or is_scalar(x) or opened(x)[1].kind in (Static, type(None))


def is_plain(x: Any) -> bool:
    return not any(isinstance(unwrap(leaf), Value) for leaf in flatten_all(x)[0])


class Join:
    """Takes the first of two values where `test` holds, and else the second."""

    def __init__(self, test: Number, copies: Copies, site: Hashable) -> None:
        self._test, self._copies, self._site = test, copies, site
        self._made: dict[tuple[int, int], Any] = {}
        #: Whether some value that Python could have looked at has become a traced one
        self.has_invented = False

    def __call__(self, a: Any, b: Any) -> Any:
        if is_same(a, b):
            return a
        if (key := (id(a), id(b))) not in self._made:
            is_leaf = is_array(a) or is_scalar(a)
            self._made[key] = self._numbers(a, b) if is_leaf else self._containers(a, b)
        return self._made[key]

    def _numbers(self, a: Any, b: Any) -> Any:
        if is_array(a) != is_array(b):
            raise Mismatch(f"a {type(a).__name__} and a {type(b).__name__} meet")
        result = self.contents(number_of(a), number_of(b))
        if not is_array(a):
            return result
        self._copies.note_array(array := Array(result), [a, b], self._site)
        return array

    def contents(self, a: Number, b: Number) -> Number:
        if a is b:
            return a
        self.has_invented |= (
            type(a) is not type(b) or not isinstance(a, Value) or a.dtype != b.dtype
        )
        return selected(self._test, a, b)

    def _containers(self, a: Any, b: Any) -> Any:
        (these, tree), (those, other) = opened(a), opened(b)
        if tree != other or not tree.children:
            raise Mismatch(f"a {type(a).__name__} and another {type(b).__name__} meet")
        result = tree.unflatten(map(self, these, those))
        self._copies.note_containers([a, b, result], self._site)
        return result
