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

from dualad._adapt.twins import original
from dualad._array.array import wrap_writable
from dualad._array.convert import holds_values
from dualad._array.registry import require_form
from dualad._core.levels import inside_transform
from dualad.errors import no_rule
from dualad.scipy._arguments import plain
from dualad.scipy._twins import TWINS, followed, stand_in, twin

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
        self, *rest = map(original, (self, *args))
        bases = (self if isinstance(self, type) else type(self)).__mro__
        found = next((by_class[base] for base in bases if base in by_class), followed(theirs))
        return found(self, *rest, **kwargs)

    TWINS[id(theirs)] = method


def _either(kind: type, theirs: Any, ours: Any) -> Callable[..., Any]:
    is_new = theirs.__name__ == "__init__"
    name = f"{kind.__name__}.{theirs.__name__}".removesuffix(".__init__").removesuffix(".__call__")

    @functools.wraps(theirs)
    def either(self: Any, /, *args: Any, **kwargs: Any) -> Any:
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


def _has_traced_fields(x: Any) -> bool:
    fields = next((_FIELDS[base] for base in type(x).__mro__ if base in _FIELDS), ())
    return any(holds_values(getattr(x, field, None)) for field in fields)


def own(made: Any) -> Any:
    """An object that SciPy has just made, turned into our subclass if there is one."""
    if type(made) in CLASSES:
        made.__class__ = CLASSES[type(made)]
    return made


def _as_it_is(x: Any, **_: Any) -> Any:
    return x


def stored(target: Any, **fields: Any) -> Any:
    """`target` with these fields. Since 1.17, SciPy keeps some behind properties that convert."""
    for name, value in fields.items():
        is_hidden = isinstance(getattr(type(target), name, None), property)
        setattr(target, f"_{name}" if is_hidden else name, value)
    if hasattr(target, "_asarray"):
        target._asarray = _as_it_is
    return target


def replaced(target: Any, **fields: Any) -> Any:
    return stored(own(copy.copy(target)), **fields)


def twin_maker(theirs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `twin`, for a routine that makes an object: that takes traced values in either case."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(ours)
        def either(*args: Any, **kwargs: Any) -> Any:
            given = plain((args, kwargs))
            return ours(*args, **kwargs) if given is None else own(theirs(*given[0], **given[1]))

        return twin(theirs, always=True)(either)

    return register
