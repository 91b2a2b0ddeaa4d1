"""Notices when anything that a function can read has changed, so that no trace goes stale.

A fingerprint lists the contents of everything reachable from the function: its code, defaults,
closure and the globals that it names, and from there containers, arrays, objects' attributes,
classes and other functions, to any depth. NumPy, SciPy and the standard library count as
constant. Where the walk cannot be sure, there is no fingerprint, and every call is traced anew.
"""

from __future__ import annotations

import functools
import hashlib
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_CONSTANT_PACKAGES = sys.stdlib_module_names | {"numpy", "scipy", "mpmath", "dualad"}
#: Code that names one of these reads something that we cannot follow.
_VOLATILE_NAMES = frozenset(
    """eval exec globals vars getattr __dict__ __import__ import_module modules open input environ
    getenv random rvs secrets time perf_counter datetime load loadtxt genfromtxt fromfile
    read_text read_bytes""".split()
)
_VOLATILE_MODULES = frozenset(
    {"random", "_random", "secrets", "time", "os", "posix", "nt", "io", "_io"}
)
_HEAP_TYPE = 1 << 9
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
_FUNCTION_PARTS = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
_CONTENTS = operator.attrgetter("cell_contents")


class _Unknowable(Exception):
    """Its text tells the user what stopped the walk."""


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
    except _Unknowable:
        return None


def obstacle(root: Any) -> str | None:
    """Why `root` has no fingerprint, if it has none."""
    try:
        _Walk().run(root)
    except _Unknowable as error:
        return str(error)
    return None


class Snapshot:
    """A fingerprint that is quick to check again.

    The walk notes how to read every mutable thing that it met. While those hold the very objects
    and bytes that they held, nothing has changed; only otherwise is it walked again.
    """

    def __init__(self, root: Any) -> None:
        self._root = root
        self.tokens, self._seen = self._take()

    def _take(self) -> tuple[list[Any] | None, Any]:
        walk = _Walk()
        try:
            tokens = walk.run(self._root)
        except _Unknowable:
            tokens, walk.is_readable = None, False
        readers = walk.readers if walk.is_readable else None
        arrays = [(x, x.shape, x.tobytes()) for x in walk.arrays] if readers is not None else []
        return tokens, (readers, _read(readers or ()), arrays)

    def holds(self) -> bool:
        """Whether the fingerprint is the same, or there was none to begin with."""
        readers, objects, arrays = self._seen
        if readers is not None:
            now = _read(readers)
            same = len(now) == len(objects) and all(map(operator.is_, now, objects))
            if same and all([x.shape == shape and x.tobytes() == old for x, shape, old in arrays]):  # noqa: C419
                return True
        if self.tokens is None:
            return True
        if (taken := self._take())[0] == self.tokens:
            self._seen = taken[1]
        return taken[0] == self.tokens


def _read(readers: Iterable[Callable[[], Iterable[Any]]]) -> list[Any]:
    objects: list[Any] = []
    for reader in readers:
        objects += reader()
        objects.append(_read)  # so that nothing can slip from one part to the next
    return objects


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for c in code.co_consts if isinstance(c, types.CodeType) for name in _names_in(c)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))


def _is_constant(module: Any) -> bool:
    name = str(module)
    if name in _VOLATILE_MODULES or name.startswith("numpy.random"):
        raise _Unknowable(f"it reaches the module {name}, or an object from it")
    return name.partition(".")[0] in _CONSTANT_PACKAGES and _is_installed(name)


@functools.cache
def _is_installed(name: str) -> bool:
    """False for a user's own module that has the name of a standard one, such as `code.py`."""
    top = name.partition(".")[0]
    path = getattr(sys.modules.get(top), "__file__", None)
    return top not in sys.stdlib_module_names or not path or path.startswith(sys.base_prefix)


def _is_library_class(kind: type) -> bool:
    """A class made at run time can name a library's module without being part of it."""
    if not _is_constant(kind.__module__):
        return False
    home = sys.modules.get(kind.__module__)
    return not kind.__flags__ & _HEAP_TYPE or getattr(home, kind.__name__, None) is kind


def _holds_attributes_only(kind: type) -> bool:
    special = {"__slots__", "__reduce__", "__reduce_ex__", "__getstate__", "__new__"}
    return bool(kind.__flags__ & _HEAP_TYPE) and special.isdisjoint(vars(kind))


class _Walk:
    def __init__(self) -> None:
        self._tokens: list[Any] = []
        self._pending: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._names: dict[str, None] = {}
        self._modules: list[tuple[types.ModuleType, set[str]]] = []
        self.readers: list[Callable[[], Iterable[Any]]] = []
        self.arrays: list[np.ndarray[Any, Any]] = []
        #: Whether `readers` and `arrays` show all that can change
        self.is_readable = True

    def run(self, root: Any) -> list[Any]:
        self._pending.append(root)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
                if len(self._tokens) > _MOST_OBJECTS:
                    raise _Unknowable(f"it reaches more than {_MOST_OBJECTS:,} objects")
            # Of a user's module, follow the attributes that any of the code mentions.
            for module, done in self._modules:
                fresh = [name for name in self._names if name not in done]
                done.update(fresh)
                if fresh:
                    self._follow(vars(module), fresh)
        return self._tokens

    def _follow(self, namespace: Any, names: Iterable[str]) -> None:
        self.is_readable &= type(namespace) in (dict, types.MappingProxyType)
        self.readers.append(functools.partial(map, namespace.get, names))
        present = [name for name in names if name in namespace]
        self._tokens.append(present)
        self._pending.extend(namespace[name] for name in present)

    def _visit(self, item: Any) -> None:
        kind, tokens = type(item), self._tokens
        if kind in _ATOMS:
            tokens.append((kind, item))
        elif kind is float or kind is complex:
            tokens.append(repr(item))
        elif id(item) in self._seen:
            tokens.append(self._seen[id(item)][0])
        else:
            self._seen[id(item)] = len(self._seen), item
            self._pending.extend(self._parts(item, kind))

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        """Add the tokens of `item` itself, and return the objects that it refers to."""
        tokens = self._tokens
        if kind in (list, tuple, set, frozenset, dict, types.MappingProxyType):
            tokens.append((kind, len(item)))
            if hasattr(item, "values"):
                self.readers.append(lambda: (*item, *item.values()))
            elif kind in (list, set):
                self.readers.append(item.copy)
            return [*item, *item.values()] if hasattr(item, "values") else item
        if (
            kind in (np.ndarray, np.memmap) or isinstance(item, np.generic)
        ) and not item.dtype.hasobject:
            self.arrays += [item] if isinstance(item, np.ndarray) else []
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
            raise _Unknowable(f"{function.__name__} reads an unassigned variable") from None
        self.readers.append(functools.partial(_FUNCTION_PARTS, function))
        if closure:
            self.readers.append(functools.partial(map, _CONTENTS, function.__closure__ or ()))
        if _is_constant(function.__globals__.get("__name__")):
            return function.__code__, closure  # a decorator's closure holds the user's function
        names = _names_in(function.__code__)
        if volatile := _VOLATILE_NAMES.intersection(names):
            raise _Unknowable(
                f"{function.__name__} uses the name {min(volatile)!r}; rename that if it is "
                "your own variable or attribute"
            )
        self._names.update(dict.fromkeys(names))
        self._follow(function.__globals__, names)
        imported = [
            sys.modules[n] for n in names if n in sys.modules and n not in _CONSTANT_PACKAGES
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, closure, defaults, vars(function), tuple(imported)

    def _named_parts(self, item: Any) -> Iterable[Any]:
        if isinstance(item, types.ModuleType):
            if not _is_constant(item.__name__):
                self._modules.append((item, set()))
        elif isinstance(item, type):
            if not _is_library_class(item):
                self.readers.append(vars(item).keys)
                self._follow(vars(item), [name for name in vars(item) if name not in _BOOKKEEPING])
                return item.__bases__
        elif isinstance(item, types.BuiltinFunctionType):
            return (item.__self__,)
        return ()

    def _object_parts(self, item: Any, kind: type) -> Iterable[Any]:
        """Any other object is what it would pickle as, and its attributes."""
        own = kind.__mro__[:-1]
        if kind is types.SimpleNamespace or (
            hasattr(item, "__dict__") and all(map(_holds_attributes_only, own))
        ):
            return kind, vars(item)
        self.is_readable = False
        try:
            recipe = item.__reduce_ex__(4)
        except Exception:  # whatever cannot be pickled has state that we cannot see
            raise _Unknowable(f"it reaches a {kind.__name__}, which does not pickle") from None
        if isinstance(recipe, str):
            self._tokens.append(_Identity(item))
            return (getattr(item, "__dict__", None),)
        items = [list(part) for part in recipe[3:5] if part is not None]
        attributes = None if _is_library_class(kind) else getattr(item, "__dict__", None)
        return kind, recipe[1:3], items, attributes
