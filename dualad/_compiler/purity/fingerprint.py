"""Notices when anything that a function can read has changed, so that no trace goes stale.

A fingerprint lists the contents of everything reachable from the function: its code, defaults,
closure and the globals that it names, and from there containers, arrays, objects' attributes,
classes and other functions, to any depth. It stops at the libraries that `reach.py` takes as
constant. Where the walk cannot be sure, there is no fingerprint, and no trace may be kept.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._compiler.purity import reach
from dualad._compiler.purity.reach import Unknowable, is_constant, is_library_class

_MOST_OBJECTS = 50_000
_LARGEST_COPY = 1 << 24
_ATOMS = frozenset({type(None), bool, int, str, bytes, range, type(...)})
_OWN_IDENTITY = (
    *(types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType, np.ufunc, np.dtype),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, type(np.sum)),
)
#: Entries of a class that describe it and are no data
_BOOKKEEPING = frozenset(
    """__annotations__ __dataclass_fields__ __dataclass_params__ _abc_impl __orig_bases__
    __parameters__ __slotnames__""".split()
)
_FUNCTION_PARTS = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__", "__dict__")
_CLASS_PARTS = operator.attrgetter("__class__", "__bases__")
_OBJECT_PARTS = operator.attrgetter("__class__", "__dict__")
_CONTENTS = operator.attrgetter("cell_contents")
#: The default for each name that is looked up: one that is absent differs from one that is None.
_ABSENT = itertools.repeat(object())
#: Gives the objects that a mutable thing holds now
Reader: TypeAlias = Callable[[], Iterable[Any]]


class _Identity:
    """Equal only for the same object, which it keeps alive so that its id is not used again."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item

    def __hash__(self) -> int:
        return id(self.item)


def fingerprint(root: Any) -> list[Any] | None:
    """A list that compares equal only while nothing reachable from `root` has changed."""
    try:
        return _Walk().run(root)
    except Unknowable:
        return None


def obstacle(root: Any) -> str | None:
    """Why `root` has no fingerprint, if it has none."""
    try:
        _Walk().run(root)
    except Unknowable as error:
        return str(error)
    return None


class Snapshot:
    """A fingerprint that is quick to check again.

    The walk notes how to read every mutable thing that it met. While those hold the very objects
    and bytes that they held, nothing has changed; only otherwise is it walked again.
    """

    def __init__(self, root: Any) -> None:
        self._root = root
        #: The fingerprint, or None if there can be none
        self.tokens, self._seen = self._take()

    def _take(self) -> tuple[list[Any] | None, _Seen | None]:
        walk = _Walk()
        try:
            tokens = walk.run(self._root)
        except Unknowable:
            return None, None
        if not walk.is_readable:
            return tokens, None
        arrays = [(x, x.shape, x.tobytes()) for x in walk.arrays]
        return tokens, _Seen(walk.readers, _read(walk.readers), arrays)

    def holds(self) -> bool:
        """Whether nothing has changed. Without a fingerprint, that is never known."""
        if self._seen is not None and self._seen.is_unchanged():
            return True
        if self.tokens is None:
            return False
        tokens, seen = self._take()
        if tokens != self.tokens:
            return False
        self._seen = seen
        return True


class _Seen(NamedTuple):
    readers: list[Reader]
    #: What the readers gave
    objects: list[Any]
    #: Each array, with its shape and its bytes
    arrays: list[tuple[Any, tuple[int, ...], bytes]]

    def is_unchanged(self) -> bool:
        readers, objects, arrays = self
        now = _read(readers)
        if len(now) != len(objects) or not all(map(operator.is_, now, objects)):
            return False
        return all([x.shape == shape and x.tobytes() == old for x, shape, old in arrays])  # noqa: C419


def _read(readers: Iterable[Reader]) -> list[Any]:
    objects: list[Any] = []
    for reader in readers:
        objects += reader()
        objects.append(_read)  # so that nothing can slip from one part to the next
    return objects


def _holds_attributes_only(kind: type) -> bool:
    special = {"__slots__", "__reduce__", "__reduce_ex__", "__getstate__", "__new__"}
    return reach.is_made_at_run_time(kind) and special.isdisjoint(vars(kind))


class _Walk:
    """Visits each object once, and adds tokens that stand for its contents."""

    def __init__(self) -> None:
        self._tokens: list[Any] = []
        self._pending: list[Any] = []
        # By id, the place of each object in the walk; and the objects, lest an id be used again
        self._places: dict[int, int] = {}
        self._kept: list[Any] = []
        # The names in all the code so far; and the user's modules, with the names followed in each
        self._names: dict[str, None] = {"__getattr__": None}
        self._modules: list[tuple[types.ModuleType, set[str]]] = []
        self.readers: list[Reader] = []
        self.arrays: list[np.ndarray[Any, Any]] = []
        #: Whether `readers` and `arrays` show all that can change
        self.is_readable = True

    def run(self, root: Any) -> list[Any]:
        self._pending.append(root)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
                if len(self._tokens) > _MOST_OBJECTS:
                    raise Unknowable(f"it reaches more than {_MOST_OBJECTS:,} objects")
            for module, done in self._modules:
                fresh = [name for name in self._readable_in(module) if name not in done]
                done.update(fresh)
                if fresh:
                    self._follow(vars(module), fresh)
        if not reach.LISTS_ATTRIBUTES.isdisjoint(self._names):
            for module, _ in self._modules:
                self._tokens.append(list(vars(module)))
                self.readers.append(vars(module).keys)
        return self._tokens

    def _readable_in(self, module: types.ModuleType) -> Iterable[str]:
        """The attributes of a user's module that the code so far may read."""
        if reach.READS_ANY_ATTRIBUTE.isdisjoint(self._names):
            return self._names
        return self._names | {name: None for name in vars(module) if not name.startswith("__")}

    def _note_library_name(self, item: Any) -> None:
        """The user may hold a function that looks attributes up under any name."""
        if item.__name__ in reach.LISTS_ATTRIBUTES:
            self._names[item.__name__] = None

    def _follow(self, namespace: Any, names: Iterable[str]) -> None:
        self.is_readable &= type(namespace) in (dict, types.MappingProxyType)
        self.readers.append(functools.partial(map, namespace.get, names, _ABSENT))
        present = [name for name in names if name in namespace]
        self._tokens.append(present)
        self._pending.extend(namespace[name] for name in present)

    def _visit(self, item: Any) -> None:
        kind, tokens = type(item), self._tokens
        if kind in _ATOMS:
            tokens.append((kind, item))
        elif kind is float or kind is complex:
            tokens.append(repr(item))
        elif id(item) in self._places:
            tokens.append(self._places[id(item)])
        else:
            self._places[id(item)] = len(self._kept)
            self._kept.append(item)
            self._pending.extend(self._parts(item, kind))

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        """Add the tokens of `item` itself, and return the objects that it refers to."""
        tokens = self._tokens
        if kind in (dict, types.MappingProxyType):
            tokens.append((kind, len(item)))
            self.readers.append(lambda: (*item, *item.values()))
            return [*item, *item.values()]
        if kind in (list, set, tuple, frozenset):
            tokens.append((kind, len(item)))
            if kind in (list, set):
                self.readers.append(item.copy)
            return list(item)
        is_array = kind in (np.ndarray, np.memmap)
        if (is_array or isinstance(item, np.generic)) and not item.dtype.hasobject:
            if is_array:
                self.arrays.append(item)
            self.is_readable &= item.nbytes <= _LARGEST_COPY
            content = np.ascontiguousarray(item).reshape(-1).view(np.uint8)
            tokens.append((item.dtype, item.shape, hashlib.sha256(content.data).digest()))
            return ()
        if kind is types.FunctionType:
            return self._function_parts(item)
        if kind is types.MethodType:
            return item.__func__, item.__self__
        if kind is property:
            return (item.fget,)
        if kind in (staticmethod, classmethod):
            return (item.__func__,)
        if kind is functools.cached_property:
            return (item.func,)
        if isinstance(item, (*_OWN_IDENTITY, type, types.ModuleType, types.BuiltinFunctionType)):
            tokens.append(_Identity(item))
            return self._named_parts(item)
        return self._object_parts(item, kind)

    def _function_parts(self, function: types.FunctionType) -> Iterable[Any]:
        try:
            closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
        except ValueError:
            raise Unknowable(f"{function.__name__} reads an unassigned variable") from None
        self.readers.append(functools.partial(_FUNCTION_PARTS, function))
        if closure:
            self.readers.append(functools.partial(map, _CONTENTS, function.__closure__ or ()))
        if is_constant(function.__globals__.get("__name__")):
            reach.require_not_volatile(function)
            self._note_library_name(function)
            return function.__code__, closure  # a decorator's closure holds the user's function
        reach.require_no_volatile_name(function, closure)
        names = reach.names_in(function.__code__)
        self._names.update(dict.fromkeys(names))
        self._follow(function.__globals__, names)
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, closure, defaults, vars(function), reach.imported_by(function)

    def _named_parts(self, item: Any) -> Iterable[Any]:
        if isinstance(item, types.ModuleType):
            if not is_constant(item.__name__):
                self._modules.append((item, set()))
        elif isinstance(item, type):
            if not is_library_class(item):
                self.readers += [vars(item).keys, functools.partial(_CLASS_PARTS, item)]
                self._follow(vars(item), [name for name in vars(item) if name not in _BOOKKEEPING])
                return type(item), *item.__bases__
            self._note_library_name(item)
        elif isinstance(item, types.BuiltinFunctionType):
            reach.require_not_volatile(item)
            self._note_library_name(item)
            return (item.__self__,)
        return ()

    def _object_parts(self, item: Any, kind: type) -> Iterable[Any]:
        """Any other object is what it would pickle as, and its attributes."""
        own = kind.__mro__[:-1]
        if kind is types.SimpleNamespace or (
            hasattr(item, "__dict__") and all(map(_holds_attributes_only, own))
        ):
            self.readers.append(functools.partial(_OBJECT_PARTS, item))
            return kind, vars(item)
        self.is_readable = False
        try:
            recipe = item.__reduce_ex__(4)
        except Exception:  # whatever cannot be pickled has state that we cannot see
            raise Unknowable(f"it reaches a {kind.__name__}, which does not pickle") from None
        if isinstance(recipe, str):
            self._tokens.append(_Identity(item))
            return (getattr(item, "__dict__", None),)
        # After the constructor come its arguments, the state, and iterators over the contents.
        arguments_and_state, iterators = recipe[1:3], recipe[3:5]
        contents = [list(iterator) for iterator in iterators if iterator is not None]
        # The user's own recipe may leave out attributes and slots that the function reads.
        attributes = None if is_library_class(kind) else object.__getstate__(item)
        return kind, arguments_and_state, contents, attributes
