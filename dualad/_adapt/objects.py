"""Stand-ins for the user's objects: a subclass with adapted methods, over the same attributes."""

from __future__ import annotations

import abc
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

from dualad._adapt.twins import Instance, Twin, original

_PLAIN_BASES = object, abc.ABC, typing.Generic


def _members(kind: type) -> dict[str, Any]:
    bases = (base for base in reversed(kind.__mro__) if base not in _PLAIN_BASES)
    return {name: member for base in bases for name, member in vars(base).items()}


class Objects:
    """Makes the stand-ins for classes and instances, and keeps the subclass made for each class."""

    def __init__(self, translate: Callable[[Any], Any], is_users: Callable[[type], bool]) -> None:
        self._translate, self._is_users = translate, is_users
        self._classes: dict[type, type | None] = {}

    def constructor(self, kind: type) -> Any:
        if self._class(kind) is None or "__new__" in _members(kind):
            return kind
        return Twin(kind, functools.partial(self._make, kind), self._translate)

    def _class(self, kind: type) -> type | None:
        """A subclass with adapted methods, if one can be made without anybody noticing."""
        if kind not in self._classes:
            own, members = [b for b in kind.__mro__ if b not in _PLAIN_BASES], _members(kind)
            plain = type(kind) in (type, abc.ABCMeta) and all(self._is_users(b) for b in own)
            hooks = {"__slots__", "__del__", "__init_subclass__", "__getattribute__"}
            self._classes[kind] = (
                self._subclass(kind, members) if plain and not hooks & members.keys() else None
            )
        return self._classes[kind]

    def _subclass(self, kind: Any, members: dict[str, Any]) -> type:
        translate = self._translate

        def read(twin: Any, name: str) -> Any:
            if name == "__class__":
                return kind
            value = object.__getattribute__(twin, name)
            return value if name == "_original" else translate(value)

        space: dict[str, Any] = {
            "__eq__": lambda twin, other: twin._original == original(other),
            "__hash__": lambda twin: hash(twin._original),
        }
        for name, member in members.items():
            if isinstance(member, types.FunctionType) and name not in space:
                space[name] = translate(member)
            elif type(member) is property:
                space[name] = property(*map(translate, (member.fget, member.fset, member.fdel)))
        write = space.get("__setattr__", kind.__setattr__)
        space |= {
            "__slots__": ("_original",),
            "__getattribute__": read,
            "__setattr__": lambda twin, name, value: write(twin._original, name, original(value)),
            "__reduce_ex__": lambda twin, protocol: twin._original.__reduce_ex__(protocol),
        }
        made: type = type(kind)(kind.__name__, (kind, Instance), space)
        return made

    def instance(self, value: Any) -> Any:
        kind = self._class(type(value))
        if kind is None:
            return value
        twin: Any = object.__new__(kind)
        object.__setattr__(twin, "__dict__", value.__dict__)
        object.__setattr__(twin, "_original", value)
        return twin

    def _make(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        twin = self._translate(object.__new__(kind))
        if kind.__init__ is object.__init__:  # type: ignore[misc]
            return self._translate(kind(*args, **kwargs))
        twin.__init__(*args, **kwargs)
        return twin
