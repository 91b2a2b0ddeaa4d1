"""A record of the state that a function reaches: quick to check, and able to put things back.

`survey.py` fills it. While every place and container holds the very objects that it held, and every
array its bytes, nothing has changed. If they do not, the objects may still be equal, which only a
new survey can tell.
"""

from __future__ import annotations

import collections
import hashlib
import operator
import pickle
import random
import types
from collections.abc import Callable, Collection, Iterable, MutableMapping
from itertools import chain, starmap
from typing import Any, TypeAlias

import numpy as np

#: What a place holds if it has no entry
ABSENT = object()
#: Of a larger array only a hash is kept, which is ten times as slow to check.
_LARGEST_COPY = 1 << 28
_WORTH_A_VIEW = 1 << 12
#: It follows each container's contents, so that nothing can slip from one to the next.
_BOUNDARY = (object(),)

Generator: TypeAlias = "np.random.BitGenerator | np.random.RandomState | random.Random"
Undo: TypeAlias = Callable[[Any], object]


class Draws:
    """The position of a random generator."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self._state = self._read()
        self._position = self._position_now()

    def _read(self) -> Any:
        if isinstance(self.generator, random.Random):
            return self.generator.getstate()
        if isinstance(self.generator, np.random.RandomState):
            return self.generator.get_state(legacy=False)
        return self.generator.state

    def _position_now(self) -> bytes:
        seeds = getattr(self.generator, "seed_seq", None)
        return pickle.dumps((self._read(), getattr(seeds, "n_children_spawned", 0)))

    def has_moved(self) -> bool:
        return self._position_now() != self._position

    def rewind(self) -> None:
        if isinstance(self.generator, random.Random):
            self.generator.setstate(self._state)
        elif isinstance(self.generator, np.random.RandomState):
            self.generator.set_state(self._state)
        else:
            self.generator.state = self._state


class State:
    def __init__(self) -> None:
        # For each place, a function with its arguments that reads it, what it held, and its undo
        self._reads: list[tuple[Any, ...]] = []
        self._held: list[Any] = []
        self._undos: list[Undo | None] = []
        # Live views of containers, and all that they held
        self._views: list[Iterable[Any]] = []
        self._contents: list[Any] = []
        # Each with its bytes, or with its strides if those cannot change
        self._arrays: list[tuple[Any, tuple[int, ...], np.dtype[Any], Any]] = []
        self._restorers: list[Callable[[], None]] = []
        #: The mutable containers that were noted, each with its base
        self.containers: list[tuple[Any, Any]] = []
        #: False if something can change that `is_untouched` would not see
        self.is_complete = True
        #: The size of the arrays that can change
        self.array_bytes = 0

    def place(self, undo: Undo | None, *read: Any) -> Any:
        """Note and return what `read[0](*read[1:])` gives. `undo` puts such a value back."""
        value = operator.call(*read)
        self._reads.append(read)
        self._held.append(value)
        self._undos.append(undo)
        return value

    def noting(self, note: Callable[[State], Any]) -> tuple[tuple[Any, ...], Undo] | None:
        """Call `note`. If it notes a place that can be put back, the result reads and sets that."""
        count = len(self._reads)
        note(self)
        undo = self._undos[-1] if len(self._reads) > count else None
        return undo and (self._reads[-1], undo)

    def entry(self, mapping: MutableMapping[Any, Any], key: Any, is_ours: bool = True) -> Any:
        """Note an entry of a dict. Unless it `is_ours`, it is never put back."""

        def undo(old: Any) -> None:
            if old is not ABSENT:
                mapping[key] = old
            elif not isinstance(mapping[key], types.ModuleType):  # an import cannot be undone
                del mapping[key]

        return self.place(undo if is_ours else None, mapping.get, key, ABSENT)

    def attribute(self, owner: Any, name: str) -> Any:
        """Note an attribute whose getter is no code of the user's."""
        assign, delete = object.__setattr__, object.__delattr__

        def undo(old: Any) -> None:
            delete(owner, name) if old is ABSENT else assign(owner, name, old)

        return self.place(undo, getattr, owner, name, ABSENT)

    def class_entry(self, kind: type, name: str) -> Any:
        return self.place(lambda old: setattr(kind, name, old), vars(kind).get, name, ABSENT)

    def cell(self, cell: types.CellType) -> Any:
        if contents_of(cell) is ABSENT:
            return self.place(lambda _: delattr(cell, "cell_contents"), contents_of, cell)
        return self.attribute(cell, "cell_contents")

    def _view(self, view: Collection[Any]) -> list[Any]:
        contents = list(view)
        if not contents:
            self.place(None, len, view)  # which is quicker
            return contents
        self._views += view, _BOUNDARY
        self._contents += *contents, *_BOUNDARY
        return contents

    def listing(self, read: Callable[[], list[Any]]) -> list[Any]:
        """Note and return the objects that `read` lists. They are never put back."""
        contents = read()
        self.place(None, lambda: _are_same(read(), contents))
        return contents

    def names(self, namespace: Any, remove: Callable[[str], object] | None) -> None:
        """Note which names a namespace has. `remove` takes away one that comes later."""
        known = set(self._view(namespace.keys()))

        def restore() -> None:
            for name in namespace.keys() - known if remove else ():
                if remove and not isinstance(namespace[name], types.ModuleType):
                    remove(name)

        self._restorers.append(restore)

    def container(self, item: Any, base: Any) -> list[Any]:
        """Note and return the contents of an instance of a `base` such as `list`."""
        self.containers.append((item, base))
        views = [base.keys(item), base.values(item)] if issubclass(base, dict) else [item]
        if type(item) is not base and not issubclass(base, dict):
            views = [_Plainly(item, base)]
        parts = [self._view(view) for view in views]

        def restore() -> None:
            if not all(map(_are_same, map(list, views), parts)):
                base.clear(item)
                if issubclass(base, dict):
                    for key, value in zip(*parts, strict=True):
                        base.__setitem__(item, key, value)
                else:
                    (base.update if base is set else base.extend)(item, parts[0])

        self._restorers.append(restore)
        return list(chain.from_iterable(parts))

    def array(self, array: np.ndarray[Any, Any]) -> bytes:
        """Note an array of numbers, and return bytes that stand for its contents."""
        self.array_bytes += 0 if _is_immutable(array) else array.nbytes
        if array.nbytes > _LARGEST_COPY:
            self.is_complete = False
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            return hashlib.sha256(content.data).digest()
        shape, dtype, old = array.shape, array.dtype, array.tobytes()
        self._arrays.append((array, shape, dtype, array.strides if _is_immutable(array) else old))

        def restore() -> None:
            if array.flags.writeable and array.shape == shape and not _has_bytes(array, old):
                array[...] = np.frombuffer(old, dtype).reshape(shape)

        self._restorers.append(restore)
        return old

    def is_untouched(self) -> bool:
        """This runs at every call of `jit`."""
        is_ = operator.is_
        try:
            if not all(map(is_, starmap(operator.call, self._reads), self._held)):
                return False
            if self._views and not all(map(is_, chain.from_iterable(self._views), self._contents)):
                return False
        except (LookupError, ValueError, RuntimeError):  # a place or an entry has gone
            return False
        for array, shape, dtype, old in self._arrays:
            if array.shape != shape or array.dtype is not dtype:
                return False
            if not (_has_bytes(array, old) if type(old) is bytes else array.strides == old):
                return False
        return self.is_complete

    def restore_if(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Put back each place that now holds something unwanted."""
        for read, old, undo in zip(self._reads, self._held, self._undos, strict=True):
            try:
                now = operator.call(*read)
            except ValueError:  # a cell that has been emptied
                now = ABSENT
            except LookupError:  # a list that has shrunk
                continue
            if undo and now is not old and is_unwanted(now):
                undo(old)

    def restore(self) -> None:
        """Put back all that has changed and can be put back."""
        for restore in self._restorers:
            restore()
        self.restore_if(lambda _: True)


class _Plainly:
    """A container as its base class iterates over it."""

    def __init__(self, item: Any, base: Any) -> None:
        self._item, self._base = item, base

    def __iter__(self) -> Any:
        return self._base.__iter__(self._item)

    def __len__(self) -> int:
        return self._base.__len__(self._item)


def _is_immutable(array: Any) -> bool:
    """Whether its memory is that of `bytes`. NumPy's own read-only flag can be cleared again."""
    while type(array) is np.ndarray:
        array = array.base
    return type(array) is bytes


def _has_bytes(array: np.ndarray[Any, Any], old: bytes) -> bool:
    """A contiguous array is compared where it lies."""
    if len(old) < _WORTH_A_VIEW or not array.flags.c_contiguous or array.dtype.kind not in "biufc":
        return array.tobytes() == old
    return old.startswith(array.data)


def _are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


#: The mutable containers, each before its own bases
CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)
