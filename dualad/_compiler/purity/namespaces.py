"""Following names: from the uses in code to the values that it can read.

A variable is followed along the chains that its code spells out, through modules, dicts and lists.
Any other object may end up anywhere, so it shows each attribute that any code of the survey names.
What the code only writes to is not followed at all. Such a *log* can change freely, unless some
other way leads to it.
"""

from __future__ import annotations

import collections
import enum
import functools
import io
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._adapt.twins import original
from dualad._compiler.purity import libraries
from dualad._compiler.purity.state import ABSENT, State, Undo
from dualad._compiler.purity.usage import READ, Effect, Step, Use
from dualad._core.values import Value

#: The id of a dict, cell, class or object, and a key in it
Location: TypeAlias = tuple[int, Hashable]

_DICTS = (dict, collections.Counter, collections.defaultdict, collections.OrderedDict)
_CONTAINERS = (*_DICTS, list, set, collections.deque)
_PLAIN = frozenset({*_CONTAINERS, bool, int, float, complex, str, tuple})
#: The methods of containers and streams that tell nothing of what these hold
_BLIND_METHODS = frozenset("add append appendleft clear extend flush insert update write".split())
_CONSTRUCTORS = frozenset({"__new__", "__init__"})
_BOOKKEEPING = ("_abc_impl", "__annotat", "__dict__", "__weakref__")


class Place(NamedTuple):
    location: Location
    value: Any
    #: Notes the place in a state
    note: Callable[[State], Any]


class Exposure(enum.Enum):
    """Which attributes of an object may be read, besides those that some code names."""

    #: None, since it is a library's module
    LIBRARY = enum.auto()
    #: Those that libraries look for in any object
    PROTOCOL = enum.auto()
    #: All that no code mentions, since the object is a record that is handled whole
    FIELDS = enum.auto()
    #: All, since a library's code works with them
    ALL = enum.auto()


@dataclass(eq=False)
class Namespace:
    """The attributes of a module, class, function or instance."""

    label: str
    names: Iterable[str]
    place: Callable[[str], Place]
    exposure: Exposure
    is_class: bool = False
    #: For a class, whether code can call it, and has not merely met an instance
    is_called: bool = False
    #: The names that are never followed
    skipped: frozenset[str] = frozenset()
    followed: set[tuple[str, Use]] = field(default_factory=set)


def is_blind_method(owner: Any, name: str) -> bool:
    return name in _BLIND_METHODS and (type(owner) in _CONTAINERS or isinstance(owner, io.IOBase))


def _loaded(library: types.ModuleType, name: str) -> Any:
    """Libraries load their parts when asked. That may fail, or warn of an old name."""
    try:
        return getattr(library, name)
    except Exception:
        return ABSENT


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_generated(function: Any) -> bool:
    """Whether `dataclass` wrote this method, which then reads nothing but the fields."""
    inner = getattr(function, "__wrapped__", function)
    return type(inner) is types.FunctionType and "__create_fn__" in inner.__code__.co_qualname


class Names:
    """Hands to `reach` each value that the uses lead to, with a label for messages.

    If `ignored` is given, writes count as reads, except those to the logs at these locations.
    """

    def __init__(
        self, state: State, reach: Callable[[Any, str], None], ignored: frozenset[Location] | None
    ) -> None:
        self._state, self._reach, self._ignored = state, reach, ignored
        self.namespaces: list[Namespace] = []
        self.attributes: dict[str, dict[Use, None]] = {}
        #: Whether some code can read attributes that it does not name, or call any class
        self.reflects = self.constructs = False
        self._noted: set[Location] = set()
        #: For the places that were noted and can be set, what `State.noting` gives
        self.variables: dict[Location, tuple[tuple[Any, ...], Undo]] = {}
        self._logs: list[Place] = []
        #: The logs that are added to, as by `total += x`
        self.accumulators: list[Place] = []

    def mention(self, attribute: str, use: Use = READ) -> None:
        self.attributes.setdefault(attribute, {})[use] = None
        self.reflects |= attribute in ("__dict__", "__getattribute__")
        self.constructs |= attribute == "__class__"

    def entry(self, mapping: dict[Any, Any], key: Hashable, is_ours: bool = True) -> Place:
        value = mapping.get(key, ABSENT)
        return Place((id(mapping), key), value, lambda state: state.entry(mapping, key, is_ours))

    def note(self, place: Place) -> Any:
        if place.location not in self._noted:
            self._noted.add(place.location)
            if (access := self._state.noting(place.note)) is not None:
                self.variables[place.location] = access
        return place.value

    def follow(self, start: Place, use: Use, label: str) -> None:
        log = self._log_at(start, use)
        if log is not None and (self._ignored is None or log.location in self._ignored):
            self._logs.append(log)
            if use.effect is Effect.UPDATE:
                self.accumulators.append(log)
            return
        value = self.note(start)
        for step in use.steps:
            if (place := self._step(value, step, (dict,))) is None:
                break
            value = self.note(place)
            label += f".{step.key}" if step.is_attribute else f"[{step.key!r}]"
        self._reach(value, label)

    def _step(self, value: Any, step: Step, dicts: tuple[type, ...]) -> Place | None:
        """Where `step` leads from `value`, if that is known without running the user's code."""
        value, key = original(value), step.key
        if step.is_attribute:
            if type(value) is not types.ModuleType:
                return None
            is_library = libraries.is_library(value.__name__)
            if is_library and key not in vars(value):
                return Place((id(vars(value)), key), _loaded(value, key), lambda _: None)
            return self.entry(vars(value), key, not is_library) if key in vars(value) else None
        if type(value) in dicts:
            return self.entry(value, key)
        if type(value) is list and type(key) is int and -len(value) <= key < len(value):
            undo = functools.partial(operator.setitem, value, key)
            read = operator.getitem, value, key
            return Place((id(value), key), value[key], lambda state: state.place(undo, *read))
        return None

    def _log_at(self, place: Place, use: Use) -> Place | None:
        """The place that `use` writes to, if it learns nothing from what is there."""
        steps = list(use.steps)
        while steps and (inner := self._step(place.value, steps[0], _DICTS)) is not None:
            place, steps = inner, steps[1:]
        value = original(place.value)
        if use.effect is Effect.READ:
            is_method = len(steps) == 1 and steps[0].is_attribute
            is_blind = is_method and is_blind_method(value, steps[0].key)
        elif steps:
            is_blind = _is_numeric(value) and not any(step.is_attribute for step in steps)
        elif use.effect is Effect.STORE:
            is_blind = not hasattr(type(value), "__set__")
        else:
            is_number = isinstance(value, np.number | Value) or _is_numeric(value)
            is_blind = is_number or type(value) in _PLAIN or value is ABSENT
        return place if is_blind else None

    def logs(self, is_visited: Callable[[int], bool]) -> frozenset[Location]:
        """The locations that are written to, and to which no read has led."""
        return frozenset(
            location
            for location, value, _ in self._logs
            if not (location in self._noted or is_visited(location[0]) or is_visited(id(value)))
        )

    def follow_attributes(self) -> bool:
        """Follow what the code so far can read of each namespace. Says whether any was new."""
        return self._follow_all(self._named) or self._follow_all(self._unnamed)

    def _follow_all(self, uses_of: Callable[[Namespace, str], Iterable[Use]]) -> bool:
        found = False
        for namespace in self.namespaces:
            for name in [x for x in namespace.names if x not in namespace.skipped]:
                for use in uses_of(namespace, str(name)):
                    if (name, use) not in namespace.followed:
                        namespace.followed.add((name, use))
                        self.follow(namespace.place(name), use, f"{namespace.label}.{name}")
                        found = True
        return found

    def _named(self, namespace: Namespace, name: str) -> Iterator[Use]:
        if name.startswith(_BOOKKEEPING):
            return
        yield from self.attributes.get(name, ())
        if namespace.exposure is Exposure.LIBRARY:
            return
        is_whole = self.reflects or namespace.exposure is Exposure.ALL
        if not _is_dunder(name):
            is_read = is_whole
        elif not namespace.is_class:
            is_read = name in ("__getattr__", "__wrapped__")
        elif name in _CONSTRUCTORS:
            is_read = namespace.is_called or self.constructs or namespace.exposure is Exposure.ALL
        else:
            value = namespace.place(name).value
            is_code = callable(value) or hasattr(type(value), "__get__")
            is_read = is_code and name != "__post_init__" and not is_generated(value)
        if is_read:
            yield READ

    def _unnamed(self, namespace: Namespace, name: str) -> Iterator[Use]:
        """This comes last, when it is known which attributes the code merely writes to."""
        is_open = namespace.exposure is Exposure.FIELDS or (
            namespace.exposure is Exposure.PROTOCOL and name in libraries.PROTOCOL
        )
        if is_open and name not in self.attributes and not _is_dunder(name):
            yield READ
