"""Taking apart and rebuilding instances of the user's container classes, without running them.

A constructor may take other arguments than the items, check them or convert them, and a dict's
`__getitem__` may compute what it returns. So we read and write the storage underneath.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Any


def is_dataclass(x: object) -> bool:
    """Whether `x` is an instance of a dataclass of the user's, and does not stand for an array."""
    if not hasattr(type(x), "__dataclass_fields__") or hasattr(type(x), "__array__"):
        return False
    return x.__class__.__module__.partition(".")[0] != "dualad" or hasattr(type(x), "_is_pytree")


def static_fields(kind: type) -> set[str]:
    """The fields that are marked `field(metadata={"static": True})`, as they are for JAX."""
    return {field.name for field in dataclasses.fields(kind) if field.metadata.get("static")}


def _storage(kind: type) -> Any:
    """The built-in class that holds the items of a `kind`."""
    return next(base for base in (OrderedDict, dict, list, tuple, object) if issubclass(kind, base))


def stored_items(mapping: dict[Any, Any]) -> dict[Any, Any]:
    kind = type(mapping)
    return mapping if kind is dict else dict(_storage(kind).items(mapping))


def stored_elements(sequence: tuple[Any, ...] | list[Any]) -> list[Any]:
    return list(
        tuple.__iter__(sequence) if isinstance(sequence, tuple) else list.__iter__(sequence)
    )


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> dict[str, types.MemberDescriptorType]:
    bases = reversed(kind.__mro__)  # A slot hides one of the same name in a base.
    owners = (base for base in bases if base is defaultdict or "__slots__" in vars(base))
    members = (pair for base in owners for pair in vars(base).items())
    return {name: slot for name, slot in members if type(slot) is types.MemberDescriptorType}


def stored_attributes(x: Any) -> dict[str, Any]:
    """The attributes that `x` itself holds, less those that a `cached_property` computes again."""
    kind, found = x.__class__, {}
    for name, slot in _slots(kind).items():
        try:
            found[name] = slot.__get__(x)
        except AttributeError:  # The slot is empty.
            continue
    for name, value in dict.items(vars(x)) if kind.__dictoffset__ else ():
        if not isinstance(inspect.getattr_static(kind, name, None), functools.cached_property):
            found[name] = value
    return found


def is_own_namespace(x: Any) -> bool:
    """Whether `x` is a dict that did `self.__dict__ = self`, so that its keys are attributes."""
    return bool(type(x).__dictoffset__) and vars(x) is x


def rebuilt(kind: type, keys: Iterable[Any], items: list[Any], attributes: dict[str, Any]) -> Any:
    """A new `kind` that stores these items and attributes. Only a dict has keys."""
    storage = _storage(kind)
    if storage is tuple:
        is_builtin = hasattr(kind, "n_fields")  # such as `time.struct_time`
        x = kind(items) if is_builtin else tuple.__new__(kind, items)
    else:
        x = storage.__new__(kind)
    if storage is list:
        list.extend(x, items)
    elif issubclass(storage, dict):
        for key, item in zip(keys, items, strict=True):
            storage.__setitem__(x, key, item)
    for name, value in attributes.items():
        store_attribute(x, name, value)
    return x


def store_attribute(x: Any, name: str, value: Any) -> None:
    kind: Any = type(x)
    if name in _slots(kind):
        _slots(kind)[name].__set__(x, value)
    else:
        vars(x)[name] = value
