"""How a twin of one of SciPy's routines, classes or objects is declared for `adapt`."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from dualad._adapt.calls import USER
from dualad._adapt.twins import GUARDED, STAND_INS, TWINS
from dualad._array.array import wrap_writable
from dualad._array.convert import holds_values
from dualad._array.registry import require_form, untraced
from dualad._core.pytrees import flatten_all
from dualad._core.tracebacks import entry_point
from dualad.errors import no_rule
from dualad.scipy._probes import Probe

__all__ = ["GUARDED", "TWINS"]


def any_values(*pytrees: Any) -> bool:
    return any(map(holds_values, flatten_all(pytrees)[0]))


def twin(theirs: Any, always: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a twin. It runs for traced arguments, or `always` if a callback may hold some."""

    def register(ours: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(ours)

        @entry_point
        @functools.wraps(ours, assigned=("__module__",))
        def either(*args: Any, **kwargs: Any) -> Any:
            if not always and not any_values(args, kwargs):
                return theirs(*args, **kwargs)
            require_form(f"SciPy's {theirs.__name__}", signature, args, kwargs)
            return wrap_writable(ours(*args, **kwargs))

        either.__name__ = either.__qualname__ = theirs.__name__
        either.__doc__ = ours.__doc__ or f"SciPy's `{theirs.__name__}`, differentiable."
        TWINS[id(theirs)] = either
        return either

    return register


def twin_class(theirs: type) -> Callable[[Any], Any]:
    """Register what adapted code calls, and reads attributes from, in place of SciPy's class."""

    def register(ours: Any) -> Any:
        TWINS[id(theirs)] = ours
        return ours

    return register


def stand_in(*classes: type) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Register a function from an instance of SciPy's `classes` to ours, or to itself."""

    def register(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        STAND_INS.update(dict.fromkeys(classes, convert))
        return convert

    return register


def followed(theirs: Any) -> Callable[..., Any]:
    """SciPy's own function or class, run adapted if traced values reach it, even with a twin."""
    if isinstance(theirs, types.MethodType):
        return functools.partial(USER.follow, theirs, theirs.__func__, theirs.__self__)
    return functools.partial(USER.follow, theirs, theirs)


def guard(module: Any, exempt: list[str]) -> None:
    """Enter in `GUARDED` the routines of `module` that take a function first.

    Those that only compare its values, or that get plain ones from a comparison, would drop the
    derivatives without a word.
    """
    for name in set(module.__all__) - set(exempt):
        if inspect.isfunction(routine := vars(module).get(name)):
            first = next(iter(inspect.signature(routine).parameters), "")
            if first.lower() in ("f", "fun", "func"):
                where = f"{module.__name__}.{name}"
                GUARDED[id(routine)] = functools.partial(_guarded, routine, first, where)


def _guarded(routine: Any, first: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if args and callable(args[0]):
        args = refusing(args[0], name), *args[1:]
    elif callable(kwargs.get(first)):
        kwargs[first] = refusing(kwargs[first], name)
    return routine(*args, **kwargs)


def refusing(function: Callable[..., Any], routine: str) -> Callable[..., Any]:
    """`function`, but it raises if it returns or compares traced values."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        results = []

        def call(*_: None) -> float:
            results.append(function(*args, **kwargs))
            return 0.0

        probe, (result,) = Probe(call, None, None), results
        is_plain = isinstance(result, float) or untraced(results) is not None
        if not is_plain or (not probe.is_smooth and probe.counted(closely=False)):
            raise no_rule(routine)
        return result

    return checked


def otherwise_from(
    module: Any, twins: list[str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module that has `twins`, and all else of SciPy's."""

    def look_up(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(module, name)

    def names() -> list[str]:
        return sorted({*twins, *module.__all__})

    return look_up, names
