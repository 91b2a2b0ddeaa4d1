"""The globals that adapted code runs against: its module's own, read live and translated."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from typing import Any

from dualad._adapt.twins import Twin, original


class _Type(Twin):
    """`type`, which gives the class of what a stand-in stands for."""

    __slots__ = ()

    def __getitem__(self, parameter: Any) -> Any:
        return type[original(parameter)]


class Globals(dict[str, Any]):
    """Python reads through `__getitem__`, but writes to the dict itself: `flush` passes that on."""

    def __init__(self, real: dict[str, Any], translate: Callable[[Any], Any]) -> None:
        self._real, self._translate = real, translate
        self._own = {"__builtins__": {**vars(builtins), "__import__": self._import}}
        self._own |= {
            key: real[key] for key in ("__name__", "__loader__", "__spec__") if key in real
        }
        super().__init__(self._own)

    def flush(self) -> None:
        if len(self) > len(self._own):
            for name in self.keys() - self._own.keys():
                self._real[name] = original(self.pop(name))

    def __contains__(self, name: object) -> bool:
        self.flush()
        return name in self._real

    def __getitem__(self, name: str) -> Any:
        self.flush()
        if name in self._real:
            return self._translate(self._real[name])
        if name == "super":
            return self._super
        if name == "type":
            return _Type(type, lambda x, *rest: type(original(x), *rest), self._translate)
        return self._translate(vars(builtins)[name])

    def _import(self, name: str, _: Any = None, *args: Any) -> Any:
        return self._translate(__import__(name, self._real, *args))

    def _super(self, *args: Any) -> Any:
        if not args:  # Python's own `super()` reads the calling frame in the same way.
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return _Parent(super(original(args[0]), *args[1:]), self._translate)


class _Parent:
    """`super()`, with the methods that it finds adapted."""

    def __init__(self, parent: Any, translate: Callable[[Any], Any]) -> None:
        self._both = parent, translate

    def __getattribute__(self, name: str) -> Any:
        parent, translate = object.__getattribute__(self, "_both")
        return translate(getattr(parent, name))
