"""`adapt`, and the translation of the user's functions, classes and objects.

A function is rebuilt over a dict that reads its module's globals live and translates each value as
it is asked for. Its closure, defaults and arguments are translated at each call. The code is the
very same, and nothing that exists is changed.
"""

from __future__ import annotations

import abc
import builtins
import dataclasses
import dis
import functools
import sys
import sysconfig
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad.adapting.libraries import library_twin
from dualad.adapting.twins import (
    Constant,
    Instance,
    Twin,
    as_seen,
    compared_names,
    original,
    translated,
)
from dualad.batching.batch import Batched
from dualad.batching.jit import Jitted
from dualad.batching.traces import ADAPT
from dualad.core.levels import inside_transform
from dualad.core.trees import flatten
from dualad.core.values import Handle, Value
from dualad.errors import DualadError, explain
from dualad.frontend.boundary import call_traced, require_callable
from dualad.frontend.convert import holds_values
from dualad.transforms.custom import Custom

_TWINNED = frozenset({"numpy", "scipy", "math", "cmath"})
_AS_THEY_ARE = frozenset(
    {float, int, bool, complex, str, bytes, type(None), list, tuple, dict, range, np.float64}
)
_INSTALLED = tuple(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib"))
_PLAIN_BASES = object, abc.ABC, typing.Generic


def _package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__", "")
    else:
        owner = value if isinstance(value, type | types.BuiltinFunctionType) else type(value)
        name = "numpy" if owner is type(np.sum) else owner.__module__
    return str(name).partition(".")[0]


@functools.cache
def _is_library(package: str) -> bool:
    if package in ("dualad", "numpy", "scipy", "builtins") or package in sys.builtin_module_names:
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = path.startswith(_INSTALLED) or "-packages" in path
    return installed and package != "__main__"


@functools.lru_cache(maxsize=4096)
def _rebound(code: types.CodeType) -> frozenset[str]:
    """The variables of enclosing functions that `code` may assign to."""
    names = set()
    for step in dis.get_instructions(code):
        if step.opname == "DELETE_GLOBAL":
            problem = f"adapt cannot run {code.co_name}, which deletes the global {step.argval}."
            raise DualadError(explain(problem, "Assign None to it instead."))
        if step.opname in ("STORE_DEREF", "DELETE_DEREF"):
            names.add(step.argval)
    inner = (_rebound(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(names).union(*inner)


def _members(kind: type) -> dict[str, Any]:
    bases = (base for base in reversed(kind.__mro__) if base not in _PLAIN_BASES)
    return {name: member for base in bases for name, member in vars(base).items()}


class _Globals(dict[str, Any]):
    """Python reads through `__getitem__`, but writes to the dict itself: `flush` passes that on."""

    def __init__(self, real: dict[str, Any], translator: _Translator) -> None:
        self._real, self._translator = real, translator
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
        translate = self._translator.translate
        if name in self._real:
            return as_seen(self._real[name], name, translate)
        if name == "super":
            return self._super
        if name == "type" and compared_names(sys._getframe(1).f_code):
            return Twin(type, lambda x, *rest: type(original(x), *rest), translate)
        return as_seen(vars(builtins)[name], name, translate)

    def _import(self, name: str, _: Any = None, *args: Any) -> Any:
        return self._translator.translate(__import__(name, self._real, *args))

    def _super(self, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return _Parent(super(original(args[0]), *args[1:]), self._translator.translate)


class _Parent:
    """`super()`, with the methods that it finds adapted."""

    def __init__(self, parent: Any, translate: Callable[[Any], Any]) -> None:
        self._both = parent, translate

    def __getattribute__(self, name: str) -> Any:
        parent, translate = object.__getattribute__(self, "_both")
        return translate(getattr(parent, name))


class _Translator:
    """Gives the stand-ins for one call of an adapted function."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._globals: dict[int, _Globals] = {}
        self._classes: dict[type, type | None] = {}
        self._known: dict[int, tuple[Any, Any]] = {}

    def translate(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_THEY_ARE or issubclass(kind, Value | Handle | Twin | Instance | Constant):
            return value
        if kind is np.ndarray:
            return value.view(Constant) if value.ndim and value.dtype.kind in "biufc" else value
        known = self._known.get(id(value))
        if known is None:
            known = self._known[id(value)] = value, self._stand_in(value)
        return known[1]

    def _is_users(self, package: str) -> bool:
        return not _is_library(package) or package == self._home

    def _stand_in(self, value: Any) -> Any:
        translate, package = self.translate, _package_of(value)
        if isinstance(value, types.MethodType):
            owner = translate(value.__self__)
            if self._is_users(_package_of(value.__func__)):
                return types.MethodType(translate(value.__func__), owner)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if isinstance(value, functools.partial):
            return functools.partial(translate(value.func), *value.args, **value.keywords)
        if isinstance(value, types.ModuleType):
            wanted = package in _TWINNED or self._is_users(package)
            return Twin(value, None, translate) if wanted else value
        if package == "dualad":
            return _with_adapted_function(value)
        if not self._is_users(package):
            return library_twin(value, package, translate)
        if isinstance(value, types.FunctionType):
            if isinstance(value.__globals__, _Globals):
                return value
            return _Function(value, functools.partial(self._call, value), translate)
        if isinstance(value, type):
            plain = self._class(value) is not None and "__new__" not in _members(value)
            return Twin(value, functools.partial(self._make, value), translate) if plain else value
        return self._instance(value)

    def _call(self, function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        code, real = function.__code__, function.__globals__
        rebound = _rebound(code)

        def seen(name: str, value: Any) -> Any:
            return translated(value, name, code, self.translate)

        def cell(name: str, own: types.CellType) -> types.CellType:
            try:
                value = own.cell_contents
            except ValueError:  # not yet assigned
                return own
            twin = value if name in rebound or name == "__class__" else seen(name, value)
            return own if twin is value else types.CellType(twin)

        if id(real) not in self._globals:
            self._globals[id(real)] = _Globals(real, self)
        names = code.co_varnames[: code.co_argcount]
        defaults = function.__defaults__ or ()
        copy = types.FunctionType(
            code,
            self._globals[id(real)],
            function.__name__,
            tuple(map(seen, names[len(names) - len(defaults) :], defaults)),
            tuple(map(cell, code.co_freevars, function.__closure__ or ())),
        )
        copy.__kwdefaults__ = {k: seen(k, v) for k, v in (function.__kwdefaults__ or {}).items()}
        args = (*map(seen, names, args), *map(self.translate, args[len(names) :]))
        self._flush()
        try:
            return copy(*args, **{name: seen(name, value) for name, value in kwargs.items()})
        finally:
            self._flush()

    def _flush(self) -> None:
        for own in list(self._globals.values()):
            own.flush()

    def _class(self, kind: type) -> type | None:
        """A subclass with adapted methods, if one can be made without anybody noticing."""
        if kind not in self._classes:
            own, members = [b for b in kind.__mro__ if b not in _PLAIN_BASES], _members(kind)
            plain = type(kind) in (type, abc.ABCMeta) and all(
                self._is_users(_package_of(b)) for b in own
            )
            hooks = {"__slots__", "__del__", "__init_subclass__", "__getattribute__"}
            self._classes[kind] = (
                self._subclass(kind, members) if plain and not hooks & members.keys() else None
            )
        return self._classes[kind]

    def _subclass(self, kind: Any, members: dict[str, Any]) -> type:
        translate = self.translate

        def read(twin: Any, name: str) -> Any:
            if name == "__class__":
                return kind
            value = object.__getattribute__(twin, name)
            return value if name == "_original" else as_seen(value, name, translate)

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

    def _instance(self, value: Any) -> Any:
        kind = self._class(type(value))
        if kind is None:
            return value
        twin: Any = object.__new__(kind)
        object.__setattr__(twin, "__dict__", value.__dict__)
        object.__setattr__(twin, "_original", value)
        return twin

    def _make(self, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        twin = self.translate(object.__new__(kind))
        if kind.__init__ is object.__init__:  # type: ignore[misc]
            return self.translate(kind(*args, **kwargs))
        twin.__init__(*args, **kwargs)
        return twin


class _Function(Twin):
    __slots__ = ()

    def __reduce__(self) -> Any:
        return Adapted, (self._original,)


def _with_adapted_function(value: Any) -> Any:
    """A transformed function, around the adapted function. A `primitive` stays a black box."""
    if isinstance(value, Batched | Jitted):
        kind, (function, *rest) = value.__reduce__()
        return kind(Adapted(function), *rest)
    if (
        dataclasses.is_dataclass(value)
        and callable(value)
        and not isinstance(value, type | Custom | Adapted)
    ):
        name = dataclasses.fields(value)[0].name
        return dataclasses.replace(value, **{name: Adapted(getattr(value, name))})
    return value


def _home_of(function: Any) -> str:
    """An installed package counts as the user's if the adapted function is from it."""
    while isinstance(function, functools.partial | types.MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    package = _package_of(function)
    return "" if package in {*_TWINNED, "dualad", *sys.stdlib_module_names} else package


@dataclasses.dataclass(frozen=True, repr=False)
class Adapted:
    """What `adapt` returns. A class, so that it pickles."""

    function: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = original(self.function)
        nested = _package_of(function) == "dualad"
        leaves = flatten((args, kwargs), lambda _: False)[0]
        if not (nested or inside_transform() or any(map(holds_values, leaves))):
            return function(*args, **kwargs)
        twin = _Translator(_home_of(function)).translate(function)
        return original(call_traced(twin, *args, **kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"adapt({getattr(self.function, '__name__', None) or self.function!r})"


def adapt(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, and the helpers of yours that it calls, with NumPy, `math` and SciPy differentiable.

    `np.zeros(n)` can then take traced values, `np.array([[a, b], [c, d]])` is one traced array,
    and `math.exp`, `float` and SciPy's routines resolve to twins. Nothing is patched.

    >>> import math
    >>> print(grad(adapt(lambda x: x * math.exp(x)))(0.0))
    1.0
    """
    require_callable(f, "adapt")
    return f if isinstance(f, Adapted) else Adapted(f)


ADAPT.append(adapt)
