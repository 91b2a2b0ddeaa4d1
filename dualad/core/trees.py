"""Nested dicts, tuples and lists of numbers, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dualad.core.values import shape_of


class Tree(NamedTuple):
    """The structure of a nest without its leaves. `kind` is None for a leaf."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if self.kind is type(None):
            return None
        items = [child._build(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def leaves_of(self, nest: Any, what: str) -> list[Any]:
        """The leaves of `nest`, which must have this structure; dicts are matched by key."""
        if self.kind is None:
            return [nest]
        if self.kind is dict and isinstance(nest, dict) and set(nest) == set(self.keys):
            items = [nest[key] for key in self.keys]
        elif self.kind is type(None) and nest is None:
            items = []
        elif (
            issubclass(self.kind, tuple | list)
            and isinstance(nest, tuple | list)
            and len(nest) == len(self.children)
        ):
            items = list(nest)
        else:
            expected = self.build(iter(lambda: ..., None))
            raise ValueError(f"{what} must have the structure {expected!r}")
        pairs = zip(self.children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.leaves_of(item, what)]


LEAF = Tree()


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
    nest: Any, list_is_leaf: Callable[[list[Any]], bool] = spells_array
) -> tuple[list[Any], Tree]:
    if not isinstance(nest, dict | tuple | list | None):
        return [nest], LEAF
    leaves: list[Any] = []
    return leaves, _walk(nest, list_is_leaf, leaves)


def _walk(item: Any, list_is_leaf: Callable[[list[Any]], bool], leaves: list[Any]) -> Tree:
    """Not a closure: one that calls itself is a cycle, and would keep the leaves' recordings."""
    if item is None:
        return Tree(type(None))
    if isinstance(item, dict):
        children = [_walk(child, list_is_leaf, leaves) for child in item.values()]
        return Tree(dict, tuple(item), tuple(children))
    if isinstance(item, tuple) or (isinstance(item, list) and not list_is_leaf(item)):
        return Tree(type(item), (), tuple([_walk(child, list_is_leaf, leaves) for child in item]))
    leaves.append(item)
    return LEAF


def flatten_all(nest: Any) -> tuple[list[Any], Tree]:
    """As `flatten`, but a list of numbers is taken apart too."""
    return flatten(nest, lambda items: False)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply `function` to everything in `nest` that is no dict, tuple or list."""
    leaves, tree = flatten_all(nest)
    return tree.build(map(function, leaves))
