"""The walk over everything that a function can read.

A `Survey` lists the contents of all that its root reaches as tokens, so that two surveys are equal
only if nothing has changed. It reads the user's code and objects, and stops at libraries. It also
says what it met that tokens cannot stand for: an unknown function or object, an iterator, or a
random generator.
"""

from __future__ import annotations

import collections
import functools
import importlib.util
import io
import logging
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from dualad._adapt.rewriting import as_written
from dualad._adapt.twins import original
from dualad._compiler.purity import libraries, objects
from dualad._compiler.purity.namespaces import (
    Exposure,
    Location,
    Names,
    Namespace,
    Place,
    is_blind_method,
    is_generated,
)
from dualad._compiler.purity.state import ABSENT, Generator, State, contents_of
from dualad._compiler.purity.usage import READ, Effect, Import, Step, Use, usage_of

_MOST_TOKENS = 150_000
_ROOT = "the function or one of its arguments"
_ATOMS = frozenset({type(None), bool, int, str, bytes, range, type(...), type(NotImplemented)})
_FIELD = re.compile(r"\{\w*\.([\w.]+)")
_BUILT_IN = (types.BuiltinFunctionType, types.MethodWrapperType)
#: Attributes that lead to the variables of other code
_INTROSPECTIVE = ("__builtins__", "__closure__", "__globals__", "__subclasses__", "f_globals")
#: With one of these, code can learn where a generator stands without moving it.
_PEEKS = frozenset(
    """bit_generator copy deepcopy get_bit_generator get_state getstate jumped seed seed_seq
    set_state setstate state""".split()
)


class _Identity:
    """Equal only for the same object, which it keeps alive so that its id is not used again."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item

    def __hash__(self) -> int:
        return id(self.item)


def survey(root: Any, ignored: frozenset[Location] | None = None) -> Survey:
    """An installed package is read like the user's code, as long as all that is met is known.

    `ignored` is that of `Names`.
    """
    found = Survey(root, ignored, reads_packages=True)
    return Survey(root, ignored, reads_packages=False) if found.is_abandoned else found


class Survey:
    def __init__(
        self, root: Any, ignored: frozenset[Location] | None, reads_packages: bool
    ) -> None:
        self.state = State()
        self.names = Names(self.state, self._reach_by_name, ignored)
        self.tokens: list[Any] = []
        #: Whether it is of a loop's body, whose writes matter too
        self.sees_writes = ignored is not None
        #: The first thing met that may read what cannot be compared, and the first iterator
        self.unknown: str | None = None
        self.iterator: str | None = None
        #: The random generators that were met, each with its label
        self.generators: list[tuple[Generator, str]] = []
        #: The name of the object that is being visited
        self.label = _ROOT
        self._labels: list[str] = []
        self._pending = collections.deque([(root, self.label)])
        # By id, the place of each object in the walk, and the object, lest its id be used again
        self._visited: dict[int, tuple[int, Any]] = {}
        self._classes: dict[int, Namespace | None] = {}
        # The modules and names of the pure functions and classes that were met
        self._modules: set[str] = set()
        self._functions: set[str] = set()
        self._makes_generator = False
        self._open_library: str | None = None
        self._reads_packages, self._is_in_package = reads_packages, False
        self._walk()

    @property
    def is_abandoned(self) -> bool:
        return self._is_in_package and self.unknown is not None

    @property
    def may_sample(self) -> bool:
        """Whether it reaches a library's code that may use a generator which was not met."""
        return self.unknown is not None or any(
            module.startswith(libraries.MAY_SAMPLE) for module in self._modules
        )

    @property
    def may_take_entropy(self) -> bool:
        names = self._functions | self.names.attributes.keys()
        calls_method = self.names.reflects or not libraries.SAMPLING_METHODS.isdisjoint(names)
        return (
            self._makes_generator or self.unknown is not None or (self.may_sample and calls_method)
        )

    @property
    def may_report(self) -> bool:
        """Whether it reaches a way to print, to log or to warn."""
        streams = (
            x for _, x in self._visited.values() if isinstance(x, logging.Logger | io.IOBase)
        )
        modules = (x for x in self._modules if x.endswith(("logging", "warnings", "pprint")))
        return "print" in self._functions or any(streams) or any(modules)

    def may_peek(self, is_global: bool) -> bool:
        """Whether the code may depend on where a generator stands even if it does not move it."""
        if is_global:
            return not (_PEEKS - {"copy"}).isdisjoint(self._functions)
        names = self._functions | (self.names.attributes.keys() - {"copy"})
        return self.names.reflects or not _PEEKS.isdisjoint(names)

    @property
    def logs(self) -> frozenset[Location]:
        return frozenset() if self.unknown else self.names.logs(self._visited.__contains__)

    def difference(self, other: Survey) -> str | None:
        """The label of the first thing that is not the same in `other`."""
        if self.tokens == other.tokens:
            return None
        pairs = zip(self.tokens, other.tokens, strict=False)
        i = next((i for i, (mine, theirs) in enumerate(pairs) if mine != theirs), -1)
        return self._labels[i] if other._labels[i] in self._labels else other._labels[i]

    def token(self, token: Any) -> None:
        self.tokens.append(token)
        self._labels.append(self.label)

    def identity(self, item: Any) -> None:
        self.token(_Identity(item))

    def reach(self, *items: Any) -> None:
        self._pending.extend((item, self.label) for item in items)

    def _reach_by_name(self, item: Any, label: str) -> None:
        self.label = label
        self.token(label)
        self.reach(item)

    def meet_unknown(self, description: str) -> None:
        self.unknown = self.unknown or description

    def _walk(self) -> None:
        while self._pending or self.names.follow_attributes():
            while self._pending:
                item, self.label = self._pending.popleft()
                try:
                    self._visit(original(item))
                except Exception:  # a proxy may raise at any look
                    self.meet_unknown(f"{self.label}, which cannot be inspected")
                if len(self.tokens) > _MOST_TOKENS:
                    self.meet_unknown("too many objects to compare")
                if self.is_abandoned or len(self.tokens) > _MOST_TOKENS:
                    return
        attributes = self.names.attributes
        for package in sorted({module.partition(".")[0] for module in self._modules}):
            for name in libraries.IMPURE_METHODS.get(package, ()):
                if name in attributes or self.names.reflects:
                    self.meet_unknown(f"the method {name} of {package}")
        for name in filter(attributes.__contains__, _INTROSPECTIVE):
            self.meet_unknown(f"the attribute {name}")
        if self.names.reflects and self._open_library:
            self.meet_unknown(f"attributes of {self._open_library} that it may look up by name")

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if kind in _ATOMS:
            self._read_text(item)
            return self.token((kind, item))
        if kind is float or kind is complex:
            return self.token(repr(item))
        if id(item) in self._visited:
            return self.token(self._visited[id(item)][0])
        self._visited[id(item)] = len(self._visited), item
        if kind is types.FunctionType:
            self._function(item)
        elif issubclass(kind, type):
            self.visit_class(item, is_called=True)
        elif issubclass(kind, types.ModuleType):
            self._module(item)
        elif item is sys.modules:
            self.meet_unknown("sys.modules")
        elif kind is types.MethodType:
            self._method(item, item.__func__)
        elif kind in _BUILT_IN and not isinstance(item.__self__, types.ModuleType | None):
            self._method(item, None)
        elif kind in _BUILT_IN or objects.is_compiled_function(item):
            self.judge(item)
        else:
            if self.label is _ROOT and kind not in (tuple, list) and not libraries.is_member(kind):
                self.label = kind.__name__
            objects.visit(self, item)

    def _read_text(self, item: Any) -> None:
        """Text can name an attribute for `str.format`, or ask for the time."""
        if type(item) is str and item in libraries.CLOCK_WORDS:
            self.names.mention(item)
        elif type(item) is str and "{" in item:
            for name in ".".join(_FIELD.findall(item)).split("."):
                self.names.mention(name)
        elif type(item) is types.CodeType:
            for constant in item.co_consts:
                self._read_text(constant)

    def judge(self, item: Any, is_called: bool = True) -> bool:
        """Add a library's function or class, and say whether it is pure."""
        self.identity(item)
        if not libraries.is_pure(item):
            self.meet_unknown(libraries.full_name(item))
            return False
        name = item.__name__
        if not isinstance(item, np.ufunc) and type(item) is not libraries.DISPATCHER:
            self._meet_library(str(getattr(item, "__module__", None)))
            self._functions.add(name)
            self._makes_generator |= is_called and libraries.may_make_generator(item)
        self.names.reflects |= name in libraries.REFLECTIVE
        return True

    def _meet_library(self, module: str) -> None:
        if module.startswith("mpmath") and not any(x.startswith("mpmath") for x in self._modules):
            self.token(self.state.attribute(sys.modules["mpmath"].mp, "prec"))
        self._modules.add(module)

    def may_read(self, item: Any, module: object) -> bool:
        """Whether to look into a function or class that is no library's."""
        if not libraries.is_installed(module):
            return True
        if self._reads_packages:
            self._is_in_package = True
        else:
            self.identity(item)
            self.meet_unknown(libraries.full_name(item))
        return self._reads_packages

    def _method(self, method: Any, function: Any) -> None:
        owner, name = method.__self__, getattr(method, "__name__", "")
        self.token(name)
        if function is None or libraries.is_member(function):
            if is_blind_method(owner, name) and not self.sees_writes:
                return
            self._functions.add(name)
            self.names.mention(name)
        else:
            self.reach(function)
        self.reach(owner)

    def _function(self, function: types.FunctionType) -> None:
        variables = function.__globals__
        module = variables.get("__name__")
        if libraries.is_library(module) and vars(sys.modules.get(str(module), sys)) is variables:
            self._library_function(function, str(module))
        elif self.may_read(function, module):
            self._users_function(function, variables)

    def _library_function(self, function: types.FunctionType, module: str) -> None:
        if libraries.is_member(function) or not libraries.wraps_purely(module):
            self.judge(function)
            self.names.constructs |= function.__name__ == "replace"
            return
        self.identity(as_written(function.__code__))
        self._meet_library(module)
        if module == "functools" and "registry" in vars(function):  # from `singledispatch`
            return self.reach(vars(function)["registry"])
        self.reach(*map(self.state.cell, function.__closure__ or ()), function.__defaults__)

    def _users_function(self, function: types.FunctionType, variables: dict[str, Any]) -> None:
        state, names = self.state, self.names
        code = as_written(state.attribute(function, "__code__"))
        self.token(code)
        self.reach(*(state.attribute(function, x) for x in ("__defaults__", "__kwdefaults__")))
        self.open(function, Exposure.FIELDS)
        usage = usage_of(code)
        for name, use in usage.attributes:
            # The constructor of a dataclass does not make logs of the fields that it fills.
            if use.effect is not Effect.STORE or not is_generated(function):
                names.mention(name, use)
        self._read_text(code)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, use in usage.cells:
            if name != "__class__":  # `super()` reads it, and the instance leads there already
                cell = cells[name]
                note = functools.partial(State.cell, cell=cell)
                names.follow(Place((id(cell), None), contents_of(cell), note), use, name)
        for name, use in usage.globals:
            place = names.entry(variables, name)
            if place.value is ABSENT and use.effect is not Effect.STORE:
                names.note(place)
                place = names.entry(vars(sys.modules["builtins"]), name)
            names.follow(place, use, name)
        for statement in usage.imports:
            self._import(statement, variables.get("__package__"))

    def _import(self, statement: Import, package: str | None) -> None:
        name = statement.module
        if statement.level:
            if not package or statement.level > package.count(".") + 1:
                return  # the statement can only raise
            name = importlib.util.resolve_name("." * statement.level + name, package)
        uses: Iterable[Use] = [Use((Step(True, x),), Effect.READ) for x in statement.names]
        for module in [name] if statement.names else dict.fromkeys([name, name.split(".")[0]]):
            for use in uses or [READ]:
                self.names.follow(self.names.entry(sys.modules, module, False), use, module)

    def _module(self, module: types.ModuleType) -> None:
        self.identity(module)
        name, variables = module.__name__, vars(module)
        is_library = libraries.is_library(name)
        if is_library and not libraries.is_pure_module(name):
            self._open_library = name
        if type(module) is not types.ModuleType:
            self.visit_class(type(module))
        self.state.names(variables, None if is_library else variables.__delitem__)
        place = functools.partial(self.names.entry, variables, is_ours=not is_library)
        exposure = Exposure.LIBRARY if is_library else Exposure.PROTOCOL
        self.names.namespaces.append(Namespace(name, variables, place, exposure))

    def open(self, item: Any, exposure: Exposure, skipped: Iterable[str] = ()) -> None:
        """Show the attributes in the `__dict__` of a function or an instance."""
        variables = self.state.attribute(item, "__dict__")
        self.state.names(variables, variables.__delitem__)
        place = functools.partial(self.names.entry, variables)
        self.names.namespaces.append(
            Namespace(self.label, variables, place, exposure, skipped=frozenset(skipped))
        )

    def visit_class(self, kind: type, is_called: bool = False) -> bool:
        """Add a class and its bases, and say whether all that they can do is known."""
        self.names.constructs |= is_called and kind is type
        if libraries.is_library_class(kind):
            return self.judge(kind, is_called)
        if not self.may_read(kind, kind.__module__):
            return False
        self.identity(kind)
        namespace = self._classes.get(id(kind))
        if namespace is not None and (namespace.is_called or not is_called):
            return True
        if namespace is None:
            namespace = self._classes[id(kind)] = self._class_namespace(kind)
            self.visit_class(self.state.place(None, type, kind))
        namespace.is_called = is_called
        for base in kind.__bases__:
            self.visit_class(base, is_called and base is not type)
        return True

    def _class_namespace(self, kind: type) -> Namespace:
        def place(name: str) -> Place:
            note = functools.partial(State.class_entry, kind=kind, name=name)
            return Place((id(vars), (id(kind), name)), vars(kind)[name], note)

        self.state.place(None, getattr, kind, "__bases__")
        self.state.names(vars(kind), functools.partial(delattr, kind))
        exposure = Exposure.ALL if objects.has_library_base(kind) else Exposure.PROTOCOL
        namespace = Namespace(kind.__name__, vars(kind), place, exposure, is_class=True)
        self.names.namespaces.append(namespace)
        return namespace
