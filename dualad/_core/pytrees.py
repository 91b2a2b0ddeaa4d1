"""Pytrees: nested containers of numbers, taken apart into leaves and put together again.

The containers are dicts, tuples, lists, their subclasses and dataclasses. `flatten` gives every
leaf, and opens a dataclass only if it holds a traced value, so that any other one reaches the
user's function as the object that it is. `flatten_numbers` is for what is differentiated or
returned: it opens every dataclass, and keeps the leaves that are no numbers in the `TreeDef`.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core import instances
from dualad._core.values import Handle, Value, shape_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_USUAL_LEAVES = frozenset({float, int, np.float64, np.ndarray})
_SEQUENCES = (tuple, list)
_CONTAINERS = (dict, tuple, list, type(None))
#: The last is that of pyopencl's arrays.
_ARRAY_MARKS = ("__array__", "__float__", "_mpf_", "shape", "with_queue")


class Static:
    """A part of a pytree that is no leaf, such as text, and comes back as it is.

    A scalar or a string is compared by value, and any other object by identity.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def _key(self) -> object:
        return repr(self.value) if type(self.value) in _ATOMS else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Static({self.value!r})"


class _Alias(enum.Enum):
    """The ways in which a dict's attributes can be other names for its items."""

    ITEM = "the attribute is the item of the same name"
    NAMESPACE = "the dict is its own __dict__"


class TreeDef(NamedTuple):
    """The structure of a pytree without its leaves. `kind` is None for a leaf."""

    kind: type | None = None
    #: A dict's keys, or the one `Static` if that is the kind
    keys: tuple[Any, ...] = ()
    #: The items, and then the attributes that `fields` names
    children: tuple[TreeDef, ...] = ()
    fields: tuple[str, ...] = ()
    #: The attributes that are no children, by name
    statics: tuple[tuple[str, Static | _Alias], ...] = ()

    def unflatten(self, leaves: Iterable[Any], finish: Callable[[Any], Any] | None = None) -> Any:
        """The pytree with these leaves. If `finish` is given, it maps each dataclass."""
        return self._unflatten(iter(leaves), finish)

    def _unflatten(self, leaves: Iterator[Any], finish: Callable[[Any], Any] | None) -> Any:
        kind = self.kind
        if kind is None:
            return next(leaves)
        if kind is type(None):
            return None
        if kind is Static:
            return self.keys[0].value
        items = [child._unflatten(leaves, finish) for child in self.children]
        if kind is dict:
            return dict(zip(self.keys, items, strict=True))
        if kind in _SEQUENCES:
            return kind(items)
        x = self._instance(kind, items)
        return x if finish is None or issubclass(kind, _CONTAINERS) else finish(x)

    def _instance(self, kind: type, children: list[Any]) -> Any:
        count = len(children) - len(self.fields)
        attributes = dict(zip(self.fields, children[count:], strict=True))
        for name, static in self.statics:
            if isinstance(static, Static):
                attributes[name] = static.value
            elif static is _Alias.ITEM:
                attributes[name] = children[self.keys.index(name)]
        x = instances.rebuilt(kind, self.keys, children[:count], attributes)
        if ("__dict__", _Alias.NAMESPACE) in self.statics:
            object.__setattr__(x, "__dict__", x)
        return x

    def constants(self) -> list[Any]:
        """What a function can read from the pytree besides its leaves: classes, and static parts.

        Equal structures may differ in what these hold, so a cache of traces must examine them as
        it does the function.
        """
        found = [static.value for _, static in self.statics if isinstance(static, Static)]
        if self.kind is Static:
            found.append(self.keys[0].value)
        elif self.kind is not None and self.kind not in _CONTAINERS:
            found.append(self.kind)
        return found + [x for child in self.children for x in child.constants()]

    def leaves_of(self, pytree: Any, what: str) -> list[Any]:
        """The leaves of `pytree`, which must have this structure.

        Dicts are matched by key, and a dict of its fields may stand for a dataclass.
        """
        if self.kind is None:
            return [pytree]
        parts = self._parts_of(self.kind, pytree)
        if parts is None:
            expected = self.unflatten(iter(lambda: ..., None))
            raise ValueError(f"{what} must have the structure {expected!r}")
        pairs = zip(self.children, parts, strict=True)
        return [leaf for child, part in pairs for leaf in child.leaves_of(part, what)]

    def _parts_of(self, kind: type, pytree: Any) -> list[Any] | None:
        """What `pytree` has in the place of each child, or None if it does not fit."""
        if kind is Static or kind is type(None):
            return [] if kind is Static or pytree is None else None
        attributes = instances.stored_attributes(pytree) if self.fields else {}
        if issubclass(kind, dict):
            given = instances.stored_items(pytree) if isinstance(pytree, dict) else None
            if given is None or given.keys() != set(self.keys):
                return None
            items = [given[key] for key in self.keys]
        elif issubclass(kind, _SEQUENCES):
            if not isinstance(pytree, _SEQUENCES):
                return None
            items = instances.stored_elements(pytree)
        else:
            items, attributes = [], pytree if type(pytree) is dict else attributes
        parts = items + [attributes[name] for name in self.fields if name in attributes]
        return parts if len(parts) == len(self.children) else None


LEAF = TreeDef()


def is_numeric(x: Any) -> bool:
    """Whether a leaf is meant as a number or an array, even if it is one that we must refuse."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind not in "SUTMm"
    if isinstance(x, list | tuple):
        return not x or any(map(is_numeric, x))
    if isinstance(x, numbers.Number | Value | Handle):
        return True
    if isinstance(x, str | bytes):
        return False
    return isinstance(x, Sequence | Mapping) or any(hasattr(type(x), a) for a in _ARRAY_MARKS)


def _list_shape(item: Any) -> tuple[int, ...] | None:
    """The shape of evenly nested sequences of scalars, or None for anything else."""
    if type(item) is float:
        return ()
    if not isinstance(item, _SEQUENCES):
        is_part = isinstance(item, _CONTAINERS) or callable(item) or instances.is_dataclass(item)
        return None if is_part or shape_of(item) else ()
    if type(item).__getitem__ not in (list.__getitem__, tuple.__getitem__):
        return None  # An array would not index as it does.
    shapes = {_list_shape(element) for element in item} or {()}
    shape = shapes.pop()
    return None if shapes or shape is None else (len(item), *shape)


def spells_array(items: list[Any]) -> bool:
    """Whether a list is an array written out, as `[1, 2]` is, or a container, as `[W, b]` is."""
    return _list_shape(items) is not None


def _never(items: list[Any]) -> bool:
    return False


def _is_traced(leaf: Any) -> bool:
    if isinstance(leaf, _SEQUENCES):
        return any(map(_is_traced, leaf))
    return isinstance(leaf, Value | Handle)


class _Walk:
    """One flattening. A closure that called itself would be a cycle, and keep the leaves alive."""

    __slots__ = ("_in_dataclass", "_list_is_leaf", "_numbers_only", "leaves")

    def __init__(self, list_is_leaf: Callable[[list[Any]], bool], numbers_only: bool) -> None:
        self._list_is_leaf, self._numbers_only = list_is_leaf, numbers_only
        self._in_dataclass = False
        self.leaves: list[Any] = []

    def tree(self, item: Any) -> TreeDef:
        kind = type(item)
        if item is None:
            return TreeDef(kind)
        if kind is tuple or (kind is list and not self._list_is_leaf(item)):
            return TreeDef(kind, (), tuple([self.tree(child) for child in item]))
        if kind is dict:
            return TreeDef(kind, tuple(item), tuple([self.tree(child) for child in item.values()]))
        if isinstance(item, dict):
            items = instances.stored_items(item)
            return self._instance(item, tuple(items), items.values())
        is_sequence = kind is not list and isinstance(item, _SEQUENCES)
        if is_sequence and (isinstance(item, tuple) or not self._list_is_leaf(item)):
            return self._instance(item, (), instances.stored_elements(item))
        if instances.is_dataclass(item) and (tree := self._dataclass(item)) is not None:
            return tree
        if self._numbers_only and not is_numeric(item):
            return TreeDef(Static, (Static(item),))
        self.leaves.append(item)
        return LEAF

    def _instance(self, x: Any, keys: tuple[Any, ...], items: Iterable[Any]) -> TreeDef:
        """The attributes of a subclass of dict, tuple or list are static, unless traced."""
        children = [self.tree(item) for item in items]
        if instances.is_own_namespace(x):
            return TreeDef(type(x), keys, tuple(children), (), (("__dict__", _Alias.NAMESPACE),))
        by_key = dict(zip(keys, items, strict=False))
        fields, statics = [], list[tuple[str, Static | _Alias]]()
        for name, value in instances.stored_attributes(x).items():
            if name in by_key and by_key[name] is value:
                statics.append((name, _Alias.ITEM))
            elif isinstance(value, Value | Handle):
                fields.append(name)
                children.append(self.tree(value))
            else:
                statics.append((name, Static(value)))
        return TreeDef(type(x), keys, tuple(children), tuple(fields), tuple(statics))

    def _dataclass(self, x: Any) -> TreeDef | None:
        """The structure of a dataclass, or None if it stays closed."""
        start, is_outermost = len(self.leaves), not self._in_dataclass
        attributes, marked = instances.stored_attributes(x), instances.static_fields(x.__class__)
        fields = tuple(name for name in attributes if name not in marked)
        statics = tuple((name, Static(attributes[name])) for name in attributes if name in marked)
        self._in_dataclass = True
        try:
            children = tuple([self.tree(attributes[name]) for name in fields])
        except RecursionError:
            if not is_outermost:
                raise
            if self._numbers_only:
                raise TypeError(
                    f"this {type(x).__name__} contains itself, so it is no pytree"
                ) from None
        else:
            if self._numbers_only or any(map(_is_traced, self.leaves[start:])):
                return TreeDef(x.__class__, (), children, fields, statics)
        finally:
            self._in_dataclass = not is_outermost
        del self.leaves[start:]
        return None


def flatten(
    pytree: Any, list_is_leaf: Callable[[list[Any]], bool] = spells_array
) -> tuple[list[Any], TreeDef]:
    """The leaves and the structure. A dataclass without a traced value in it is one leaf."""
    if type(pytree) in _USUAL_LEAVES:
        return [pytree], LEAF
    walk = _Walk(list_is_leaf, numbers_only=False)
    return walk.leaves, walk.tree(pytree)


def flatten_numbers(
    pytree: Any, list_is_leaf: Callable[[list[Any]], bool] = spells_array
) -> tuple[list[Any], TreeDef]:
    """As `flatten`, but every dataclass is opened, and only numbers and arrays are leaves.

    If there is no number at all, the leaves are those of `flatten`, for the caller to refuse.
    """
    if type(pytree) in _USUAL_LEAVES or isinstance(pytree, Value | Handle):
        return [pytree], LEAF
    walk = _Walk(list_is_leaf, numbers_only=True)
    tree = walk.tree(pytree)
    return (walk.leaves, tree) if walk.leaves else flatten(pytree, list_is_leaf)


def flatten_all(pytree: Any) -> tuple[list[Any], TreeDef]:
    """As `flatten`, but a list of numbers is taken apart too."""
    return flatten(pytree, _never)


def map_leaves(function: Callable[[Any], Any], pytree: Any) -> Any:
    """Apply `function` to each leaf that `flatten_all` finds."""
    leaves, tree = flatten_all(pytree)
    return tree.unflatten(map(function, leaves))
