"""Nested dicts, tuples and lists of numbers, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dualad._core.values import shape_of


class TreeDef(NamedTuple):
    """The structure of a pytree without its leaves. `kind` is None for a leaf."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[TreeDef, ...] = ()

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self._unflatten(iter(leaves))

    def _unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if self.kind is type(None):
            return None
        items = [child._unflatten(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def leaves_of(self, pytree: Any, what: str) -> list[Any]:
        """The leaves of `pytree`, which must have this structure; dicts are matched by key."""
        if self.kind is None:
            return [pytree]
        if self.kind is dict and isinstance(pytree, dict) and set(pytree) == set(self.keys):
            items = [pytree[key] for key in self.keys]
        elif self.kind is type(None) and pytree is None:
            items = []
        elif (
            issubclass(self.kind, tuple | list)
            and isinstance(pytree, tuple | list)
            and len(pytree) == len(self.children)
        ):
            items = list(pytree)
        else:
            expected = self.unflatten(iter(lambda: ..., None))
            raise ValueError(f"{what} must have the structure {expected!r}")
        pairs = zip(self.children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.leaves_of(item, what)]


LEAF = TreeDef()


def _list_shape(item: Any) -> tuple[int, ...] | None:
    """The shape of evenly nested sequences of scalars; None for anything else."""
    if not isinstance(item, list | tuple):
        return None if item is None or isinstance(item, dict) or shape_of(item) else ()
    shapes = {_list_shape(element) for element in item} or {()}
    shape = shapes.pop()
    return None if shapes or shape is None else (len(item), *shape)


def spells_array(items: list[Any]) -> bool:
    """Whether a list is an array written out, as `[1, 2]` is, or a container, as `[W, b]` is."""
    return _list_shape(items) is not None


def flatten(
    pytree: Any, list_is_leaf: Callable[[list[Any]], bool] = spells_array
) -> tuple[list[Any], TreeDef]:
    if not isinstance(pytree, dict | tuple | list | None):
        return [pytree], LEAF
    leaves: list[Any] = []
    return leaves, _walk(pytree, list_is_leaf, leaves)


def _walk(item: Any, list_is_leaf: Callable[[list[Any]], bool], leaves: list[Any]) -> TreeDef:
    """Not a closure: one that calls itself is a cycle, and would keep the leaves' recordings."""
    if item is None:
        return TreeDef(type(None))
    if isinstance(item, dict):
        children = [_walk(child, list_is_leaf, leaves) for child in item.values()]
        return TreeDef(dict, tuple(item), tuple(children))
    if isinstance(item, tuple) or (isinstance(item, list) and not list_is_leaf(item)):
        return TreeDef(
            type(item), (), tuple([_walk(child, list_is_leaf, leaves) for child in item])
        )
    leaves.append(item)
    return LEAF


def flatten_all(pytree: Any) -> tuple[list[Any], TreeDef]:
    """As `flatten`, but a list of numbers is taken apart too."""
    return flatten(pytree, lambda items: False)


def map_leaves(function: Callable[[Any], Any], pytree: Any) -> Any:
    """Apply `function` to everything in `pytree` that is no dict, tuple or list."""
    leaves, tree = flatten_all(pytree)
    return tree.unflatten(map(function, leaves))
