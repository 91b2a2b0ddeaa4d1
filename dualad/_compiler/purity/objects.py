"""What each kind of object adds to a survey: its own contents, and the objects that it holds."""

from __future__ import annotations

import dataclasses
import functools
import gc
import io
import logging
import operator
import pathlib
import queue
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dualad._array.array import Array
from dualad._array.boundary import Transformed
from dualad._array.wrappers import BoundMethod, Wrapper
from dualad._compiler.purity import libraries
from dualad._compiler.purity.namespaces import Exposure, Namespace, Place
from dualad._compiler.purity.state import ABSENT, CONTAINERS, Generator
from dualad._core.values import Value, is_tracer
from dualad.errors import DualadError

if TYPE_CHECKING:
    from dualad._compiler.purity.survey import Survey

_LONGEST, _DEEPEST_GENERATOR = 50_000, 3
_GENERATORS = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random
_CACHED = type(functools.cache(len))
#: Objects that never change, or whose changes do not show in a result
_INERT = (
    *(types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.GenericAlias, types.UnionType, re.Pattern, np.dtype, np.finfo, np.iinfo, np.errstate),
    type(threading.RLock()),
)
#: Objects that show nothing but what one method returns
_GAUGES: dict[type, str] = {logging.Logger: "getEffectiveLevel", type(threading.Lock()): "locked"}
#: Wrappers that never change, and what they wrap
_PARTS: dict[type, tuple[str, ...]] = {
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
    functools.partial: ("func", "args", "keywords"),
    types.MethodDescriptorType: ("__objclass__", "__name__"),
    types.WrapperDescriptorType: ("__objclass__", "__name__"),
}
#: The modules whose classes call nothing of a subclass but its special methods
_MERE_BASES = ("builtins", "abc", "typing", "collections", "collections.abc", "types")


def is_compiled_function(item: Any) -> bool:
    """Whether it is a ufunc, or what Cython or a decorator has made of a library's function."""
    if isinstance(item, np.ufunc):
        return not item.__name__.endswith("(vectorized)")
    kind = type(item)
    if kind is _CACHED or kind.__name__ in ("cython_function_or_method", "fused_cython_function"):
        return kind is not _CACHED or libraries.is_member(item)
    return kind is libraries.DISPATCHER


def has_library_base(kind: type) -> bool:
    bases = (base for base in kind.__mro__ if libraries.is_library_class(base))
    return any(base.__module__ not in _MERE_BASES for base in bases)


def visit(survey: Survey, item: Any) -> None:
    """Add an object that is no function, class or module."""
    kind = type(item)
    if kind is object or issubclass(kind, _INERT) or item is sys.stdout or item is sys.stderr:
        survey.identity(item)
    elif gauge := next((name for base, name in _GAUGES.items() if issubclass(kind, base)), None):
        survey.identity(item)
        survey.token(survey.state.place(None, getattr(item, gauge)))
    elif kind in (tuple, frozenset, *CONTAINERS):
        _container(survey, item, kind)
    elif issubclass(kind, Value | Array):
        _number(survey, item)
    elif issubclass(kind, Wrapper | BoundMethod):
        _transformed(survey, item)
    elif kind in (np.ufunc, _CACHED, types.MappingProxyType):
        _referents(survey, item)
    elif issubclass(kind, io.IOBase) and (item.closed or not item.readable()):
        survey.identity(item)
    else:
        _instance(survey, item, kind)


def _transformed(survey: Survey, item: Any) -> None:
    """Its options never change, but the user may have given it attributes, as to a function.

    A field that equality leaves out is a cache of ours, which never changes a result.
    """
    own = () if isinstance(item, Transformed) else dataclasses.fields(item)
    fields = {x.name: x.compare for x in own}
    survey.identity(type(item) if fields else item)
    options = [name for name, is_compared in fields.items() if is_compared]
    survey.reach(*(getattr(item, name) for name in options or ["_function"]))
    ours = ("__", "_method", "_origin") if fields else "_"
    if any(not name.startswith(ours) and name not in fields for name in vars(item)):
        survey.open(item, Exposure.PROTOCOL)


def _container(survey: Survey, item: Any, base: Any) -> None:
    survey.token((base, length := base.__len__(item)))
    if length > _LONGEST:
        survey.meet_unknown(f"{survey.label}, which has more than {_LONGEST:,} items")
    else:
        is_mutable = base in CONTAINERS
        survey.reach(*(survey.state.container(item, base) if is_mutable else base.__iter__(item)))


def _referents(survey: Survey, item: Any) -> None:
    """Only the garbage collector is told what a cache or the result of `frompyfunc` holds."""
    survey.identity(item)
    if type(item) is _CACHED and survey.sees_writes:  # to fill a cache is no side effect
        return survey.reach(item.__wrapped__)
    held = survey.state.listing(functools.partial(gc.get_referents, item))
    if type(item) is _CACHED:
        held = [x for x in held if not (isinstance(x, type) or x is vars(item) or _holds_links(x))]
    return survey.reach(*held)


def _holds_links(item: Any) -> bool:
    """The dict of a bounded cache holds opaque links, whose contents are listed beside it."""
    return type(item) is dict and any(type(x).__name__ == "_lru_list_elem" for x in item.values())


@dataclasses.dataclass(frozen=True, eq=False)
class _StoredTracer:
    """Once their traces have ended, tracers are of no use, so they are all alike."""

    #: None for an array that can no longer be read
    tracer: Value | None

    @property
    def _is_alive(self) -> bool:
        return self.tracer is not None and self.tracer._level.alive

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _StoredTracer):
            return False
        return self.tracer is other.tracer or not (self._is_alive or other._is_alive)


def _number(survey: Survey, item: Value | Array) -> None:
    """Whoever traces a loop or a branch sees to the writes to our arrays, so none is put back."""
    if isinstance(item, Array) and survey.sees_writes:
        survey.identity(item)
    elif isinstance(item, Array):
        survey.state.place(None, getattr, item._cell, "version")
        try:
            value = item._cell.read()
        except DualadError:  # tracers of a trace that has ended were written into it
            return survey.token(_StoredTracer(None))
        if isinstance(value, Value) and is_tracer(value):
            return survey.token(_StoredTracer(value))
        survey.identity(item)
        survey.reach(value)
    elif is_tracer(item):
        survey.token(_StoredTracer(item))
    else:
        survey.identity(item)
        if item._level.is_by_hand and not survey.sees_writes:
            survey.meet_unknown(f"{survey.label}, a {type(item).__name__} made by hand")


def _instance(survey: Survey, item: Any, kind: type) -> None:
    """An instance is its class, the state of its first compiled base, and its attributes."""
    core = next(base for base in kind.__mro__ if not libraries.is_written_in_python(base))
    if hasattr(core, "__next__") or issubclass(kind, queue.Queue | queue.SimpleQueue):
        survey.identity(item)
        survey.iterator = survey.iterator or survey.label
        return
    if isinstance(item, np.generic) and not isinstance(item, np.void):
        return survey.token((item.dtype, item.tobytes()))
    if core.__module__ in ("numpy", "sys") and issubclass(core, np.void | tuple):
        survey.identity(kind)
    elif not survey.visit_class(kind):
        survey.identity(item)
        return survey.reach(*_generators_in(item, _DEEPEST_GENERATOR))
    is_library = libraries.is_library_class(kind)
    if is_library and kind.__module__.startswith("pandas"):
        return _as_pickled(survey, item)  # its attributes are mostly caches
    if kind.__module__.startswith("mpmath") and hasattr(kind, "prec"):
        survey.token(survey.state.attribute(item, "prec"))
        return survey.identity(item)
    if is_library and isinstance(item, pathlib.PurePath):
        return survey.token(str(item))
    if is_library and _is_frozen(kind):
        return survey.reach(*(getattr(item, x.name) for x in dataclasses.fields(item)))
    if is_library and core is object and _is_kept_by_its_module(item):
        survey.identity(item)
        own = getattr(item, "__dict__", {})
        names = [name for name, value in own.items() if isinstance(value, _GENERATORS)]
        survey.reach(*(survey.state.entry(own, name) for name in names))
        return None
    if (_core(survey, item, core) and core is not kind) or kind is types.SimpleNamespace:
        _attributes(survey, item, kind, is_library)


def _is_frozen(kind: type) -> bool:
    parameters = getattr(kind, "__dataclass_params__", None)
    return parameters is not None and parameters.frozen


def _is_kept_by_its_module(item: Any) -> bool:
    """Whether it is a part of its library as a function is, such as `scipy.stats.norm`."""
    return any(value is item for value in vars(sys.modules[type(item).__module__]).values())


def _generators_in(item: Any, depth: int) -> Iterator[Any]:
    """The generators among the attributes of an unknown object, so that its draws show."""
    if isinstance(item, _GENERATORS):
        yield item
    elif depth and type(item).__dictoffset__ and not isinstance(item, type | types.ModuleType):
        for value in list(vars(item).values()):
            yield from _generators_in(value, depth - 1)


def _core(survey: Survey, item: Any, core: Any) -> bool:
    """Add the state that a compiled class keeps. Says whether attributes are left to add."""
    base = next((x for x in (tuple, frozenset, *CONTAINERS) if issubclass(core, x)), None)
    if base is not None:
        _container(survey, item, base)
        if hasattr(core, "default_factory"):
            survey.reach(survey.state.attribute(item, "default_factory"))
    elif issubclass(core, np.ndarray | np.void):
        _array(survey, np.asarray(item))
        return not isinstance(item, np.memmap)
    elif core in (int, float, complex, str, bytes):
        survey.token(core.__repr__(item))
    elif core in _PARTS:
        survey.token(core)
        survey.reach(*(getattr(item, name) for name in _PARTS[core]))
        survey.names.constructs |= core is classmethod
    elif core is weakref.ref:
        survey.reach(survey.state.place(None, weakref.ref.__call__, item))
    elif isinstance(item, np.random.Generator):
        survey.reach(item.bit_generator)
    elif isinstance(item, _GENERATORS):
        survey.identity(item)
        if isinstance(item, random.SystemRandom):
            survey.judge(random.SystemRandom)  # each draw is like making a new one
        else:
            survey.generators.append((cast(Generator, item), survey.label))
        return False
    elif core not in (object, types.SimpleNamespace):
        _as_pickled(survey, item)
    return True


def _array(survey: Survey, array: np.ndarray[Any, Any]) -> None:
    if array.dtype.hasobject:
        survey.token((array.dtype, array.shape))
        survey.reach(*survey.state.listing(lambda: array.ravel().tolist()))
    else:
        survey.token((array.dtype, array.shape, survey.state.array(array)))


def _attributes(survey: Survey, item: Any, kind: type, is_library: bool) -> None:
    if has_library_base(kind):
        exposure = Exposure.ALL
    elif dataclasses.is_dataclass(kind) or is_library:
        exposure = Exposure.FIELDS
    else:
        exposure = Exposure.PROTOCOL
    if not is_library:
        survey.state.place(None, type, item)
    if kind.__dictoffset__:
        survey.open(item, exposure, _cached_properties(kind) if survey.sees_writes else ())
    slots = {
        name: slot
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }

    def place(name: str) -> Place:
        slot = slots[name]

        def undo(old: Any) -> None:
            slot.__delete__(item) if old is ABSENT else slot.__set__(item, old)

        read = _in_slot, slot, item
        return Place((id(slot), id(item)), _in_slot(slot, item), lambda x: x.place(undo, *read))

    if slots:
        survey.names.namespaces.append(Namespace(survey.label, slots, place, exposure))


def _cached_properties(kind: type) -> list[str]:
    entries = (entry for base in kind.__mro__ for entry in vars(base).items())
    return [name for name, value in entries if isinstance(value, functools.cached_property)]


def _in_slot(slot: types.MemberDescriptorType, item: Any) -> Any:
    try:
        return slot.__get__(item)
    except AttributeError:
        return ABSENT


def _as_pickled(survey: Survey, item: Any) -> None:
    """The object of a pure library is what it would pickle as."""
    kind = type(item)
    is_frozen = kind in (operator.attrgetter, operator.itemgetter, operator.methodcaller)
    is_frozen |= kind.__module__ == "datetime" or kind.__name__ == "_tuplegetter"
    survey.state.is_complete &= is_frozen
    if hasattr(kind, "rvs"):  # a compiled sampler keeps its generator to itself
        survey.meet_unknown(f"{survey.label}, a {libraries.full_name(kind)}")
    try:
        recipe = item.__reduce_ex__(4)
    except Exception:  # whatever cannot be pickled has state that we cannot see
        survey.meet_unknown(f"{survey.label}, a {libraries.full_name(kind)}")
        return survey.identity(item)
    if isinstance(recipe, str):
        return survey.identity(item)
    # After the constructor come its arguments, the state, and iterators over the contents.
    survey.reach(*recipe[1:3], *(list(part) for part in recipe[3:5] if part is not None))
