"""Twins of SciPy's classes: subclasses with traced values as their arguments and fields.

With plain arguments and plain fields, a method is SciPy's own. A constructor lets SciPy's check
a `sample` of the data, and then stores the traced fields over what that left.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.calls import USER
from dualad._adapt.mirrors import MIRRORS, resolved_in
from dualad._adapt.settling import touch
from dualad._adapt.twins import original
from dualad._array.array import wrap_writable
from dualad._array.convert import holds_values
from dualad._array.registry import require_form
from dualad._core.levels import inside_transform
from dualad.errors import no_rule
from dualad.scipy._arguments import plain
from dualad.scipy._twins import TWINS, any_values, followed, stand_in, twin

#: Our subclass of each of SciPy's classes
CLASSES: dict[type, type] = {}
#: The attributes that hold the data of each
_FIELDS: dict[type, tuple[str, ...]] = {}
#: By the id of a method of SciPy's, its twin for each class. Some classes share one.
_METHODS: dict[int, dict[type, Callable[..., Any]]] = {}


def twin_class(*fields: str) -> Callable[[type], Any]:
    """Register a subclass of SciPy's class, which is its first base. `fields` hold its data.

    A public method that it does not define refuses traced values. `adapt` uses the same methods
    on SciPy's own objects, and on those of users' subclasses.
    """

    def register(ours: type) -> type:
        theirs = ours.__bases__[0]
        for name in dir(theirs):
            if name.startswith("_") and name not in (*vars(ours), "__init__", "__call__"):
                continue
            inherited, given = inspect.getattr_static(theirs, name), vars(ours).get(name)
            if given is None and inspect.getattr_static(ours, name) is not inherited:
                continue  # It comes from another twin.
            if isinstance(inherited, classmethod):
                method = _either(theirs, inherited.__func__, given and given.__func__)
                setattr(ours, name, classmethod(method))
                _enter(theirs, inherited.__func__, method)
            elif hasattr(inherited, "__code__"):
                setattr(ours, name, _either(theirs, inherited, given))
                _enter(theirs, inherited, getattr(ours, name))
        ours.__doc__ = ours.__doc__ or f"SciPy's `{theirs.__name__}`, differentiable."
        ours.__module__ = "dualad." + ".".join(theirs.__module__.split(".")[:2])
        CLASSES[theirs], _FIELDS[theirs] = ours, fields
        if not inspect.isfunction(theirs.__init__):  # type: ignore[misc]
            TWINS[id(theirs)] = ours  # `adapt` cannot look into a compiled class.
            stand_in(theirs)(lambda made: own(copy.copy(made)) if type(made) is theirs else made)
        return ours

    return register


def _enter(kind: type, theirs: Any, ours: Callable[..., Any]) -> None:
    by_class = _METHODS.setdefault(id(theirs), {})
    by_class[kind] = ours

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self = original(self)
        bases = (self if isinstance(self, type) else type(self)).__mro__
        found = next((by_class[base] for base in bases if base in by_class), followed(theirs))
        return found(self, *args, **kwargs)

    TWINS[id(theirs)] = method


def _either(kind: type, theirs: Any, ours: Any) -> Callable[..., Any]:
    is_new = theirs.__name__ == "__init__"
    name = f"{kind.__name__}.{theirs.__name__}".removesuffix(".__init__").removesuffix(".__call__")

    @functools.wraps(theirs)
    def either(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        self, args = self if is_new else _current(self), tuple(map(_current, args))
        objects = *([] if is_new else [self]), *args, *kwargs.values()
        is_plain = not any(map(_has_traced_fields, objects))
        if is_plain and (given := plain((args, kwargs))) is not None:
            result = own(theirs(self, *given[0], **given[1]))
            return wrap_writable(result) if inside_transform() else result
        if ours is None:
            raise no_rule(f"SciPy's {name}")
        require_form(f"SciPy's {name}", inspect.signature(ours), (self, *args), kwargs)
        with np.errstate(all="ignore"):
            return wrap_writable(ours(self, *args, **kwargs))

    return either


def _fields(x: Any) -> dict[str, Any]:
    """The data of an object that has a twin, read behind SciPy's properties."""
    names = next((_FIELDS[base] for base in type(x).__mro__ if base in _FIELDS), ())
    return {name: getattr(x, f"_{name}" if _is_hidden(x, name) else name, None) for name in names}


def _is_hidden(x: Any, name: str) -> bool:
    """Since 1.17, SciPy keeps some fields behind properties that convert them to plain arrays."""
    return isinstance(getattr(type(x), name, None), property) and hasattr(x, f"_{name}")


def _has_traced_fields(x: Any) -> bool:
    return any(map(holds_values, _fields(x).values()))


def _current(x: Any) -> Any:
    """An argument, or a copy that shows the traced values which adapted code has put into it."""
    x = original(x)
    if not MIRRORS and getattr(x, "_asarray", _as_it_is) is _as_it_is:
        return x
    fields = {name: resolved_in(old) for name, old in _fields(x).items()}
    traced = {name: new for name, new in fields.items() if holds_values(new)}
    return replaced(x, **traced) if traced else x


def own(made: Any) -> Any:
    """An object that SciPy has just made, turned into our subclass if there is one."""
    if type(made) in CLASSES:
        made.__class__ = CLASSES[type(made)]
    return made


def _as_it_is(x: Any, **_: Any) -> Any:
    return x


class _Unconverted:
    """NumPy's namespace, with an `asarray` that leaves traced values whole."""

    asarray = staticmethod(_as_it_is)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def stored(target: Any, **fields: Any) -> Any:
    holder = target
    if hasattr(target, "_delegate_to"):  # Since 1.18, SciPy keeps the fields in a second object.
        holder, target._xp = target._delegate_to, _Unconverted()
        touch(holder)
    for name, value in fields.items():
        setattr(holder, f"_{name}" if _is_hidden(holder, name) else name, value)
    if hasattr(target, "_asarray"):
        target._asarray = _as_it_is
    return target


def replaced(target: Any, **fields: Any) -> Any:
    made = own(copy.copy(target))
    if hasattr(made, "_delegate_to"):
        made._delegate_to = copy.copy(made._delegate_to)
    return stored(made, **fields)


def twin_routine(theirs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `twin`, but arrays that only could hold traced values leave the call to SciPy.

    The routine may take objects with traced fields, and those that it makes are ours.
    """

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        traced = twin(theirs, always=True)(ours)

        @functools.wraps(traced)
        def either(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tuple(map(_current, args)), {k: _current(x) for k, x in kwargs.items()}
            is_plain = not any(map(_has_traced_fields, (*args, *kwargs.values())))
            if is_plain and not any_values(args, kwargs):
                return own(theirs(*args, **kwargs))
            if is_plain and plain((args, kwargs)) is not None:
                return own(USER.plainly(theirs, args, kwargs))
            return traced(*args, **kwargs)

        TWINS[id(theirs)] = either
        return either

    return register
