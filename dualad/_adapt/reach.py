"""Which traced values a call can reach through its arguments, their attributes and closures."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dualad._adapt.mirrors import MIRRORS, resolved_in
from dualad._adapt.packages import FOLLOWED, Author, author_of, module_of
from dualad._adapt.settling import touch
from dualad._adapt.twins import Twin
from dualad._core import instances
from dualad._core.values import Handle, Value, primal, unwrap
from dualad.errors import notes

ATOMS = frozenset(
    {float, int, bool, complex, str, bytes, type(None), range, slice, type, types.ModuleType}
    | {np.float64, np.int64, np.bool_, np.complex128, np.ufunc, types.BuiltinFunctionType}
)
#: What `reached` gives when there is more to look through than a call is worth
TOO_MUCH = object()


def reached(roots: Iterable[Any], most: int = 500, seen: Any = None) -> Iterator[Any]:
    """The values, handles and arrays with a mirror that are within reach, nearest first."""
    pending, seen = deque(roots), {} if seen is None else seen
    while pending:
        x = pending.popleft()
        if type(x) in ATOMS or id(x) in seen:
            continue
        seen[id(x)] = x
        if issubclass(type(x), Value | Handle) or (MIRRORS and resolved_in(x, 0) is not x):
            yield x
        elif len(seen) > most:
            yield TOO_MUCH
            return
        elif not ATOMS.issuperset(map(type, parts := _parts(x))):
            pending.extend(parts)


def _parts(x: Any) -> Any:
    kind = type(x)
    if kind is list or kind is tuple:
        return x
    if kind is dict:
        return list(x.values())
    if kind is np.ndarray:
        return x.ravel() if x.dtype == object else ()
    if kind is types.FunctionType:
        return _variables(x)
    if kind is types.MethodType:
        return x.__self__, x.__func__
    if kind is Twin:
        return (x._original,)
    if kind is functools.partial:
        return x.func, x.args, x.keywords
    if issubclass(kind, type | types.ModuleType):
        return ()
    if issubclass(kind, Iterator):  # Its items cannot be looked at.
        return [_Unseen()]
    items: list[Any] = list(instances.stored_items(x).values()) if issubclass(kind, dict) else []
    if issubclass(kind, list | tuple | deque):
        items = list(x) if issubclass(kind, deque) else instances.stored_elements(x)
    if author_of(str(kind.__module__)) is Author.PYTHON and not _is_holder(x):
        return items
    return [*items, *instances.stored_attributes(x).values()]


class _Unseen(Handle):
    """Stands for what may be traced."""

    __slots__ = ()

    def _read(self) -> Any:
        return None


def _is_holder(x: Any) -> bool:
    """Whether an object of Python's or of ours may hold the user's values, as a logger does not."""
    if hasattr(type(x), "_settled"):  # It is a sparse matrix, or its factors.
        return True
    return type(x) is types.SimpleNamespace or (callable(x) and hasattr(x, "__dict__"))


def _variables(function: types.FunctionType) -> list[Any]:
    found: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    if author_of(module_of(function)) is Author.USER:
        found += map(function.__globals__.get, _names(function.__code__))
    return found


def _names(code: types.CodeType) -> list[str]:
    inner = (name for c in code.co_consts if type(c) is types.CodeType for name in _names(c))
    return [*code.co_names, *inner]


def exposed(root: Any) -> Any:
    """`root` for code that is not adapted: with handles in place of the arrays that have mirrors.

    Containers are copied for that. Objects are changed, until the transform ends.
    """
    if not MIRRORS:
        return root
    met: dict[int, Any] = {}
    if np.ndarray in set(map(type, reached([root], seen=met))):
        for x in met.values():
            if not isinstance(x, type) and author_of(str(type(x).__module__)) in FOLLOWED:
                for name, old in instances.stored_attributes(x).items():
                    if type(old) is np.ndarray and (new := resolved_in(old)) is not old:
                        touch(x)
                        instances.store_attribute(x, name, new)
    return resolved_in(root)


def number_of(x: Any) -> Any:
    """The number behind one of the things that `reached` gives."""
    return unwrap(resolved_in(x, 0))


def with_floats(root: Any) -> list[Any] | None:
    """All the values and handles within reach, or None unless plain numbers lie under each."""
    found = list(reached([root], 20_000))
    has_floats = (
        x is not TOO_MUCH and not isinstance(primal(number_of(x)), Value | None) for x in found
    )
    return found if all(has_floats) else None


@contextlib.contextmanager
def unnoted() -> Iterator[None]:
    """For a run of our own, whose errors say nothing about the user's function."""
    token = notes.set(None)
    try:
        yield
    finally:
        notes.reset(token)


@unnoted()
def cloned(root: Any, found: list[Any], replace: Callable[[Any], Any]) -> Any:
    """A deep copy of `root`, with `replace(x)` for each of the values and handles `found` in it.

    It is None if there is no such copy, because a global variable holds one of them, say.
    """
    memo = {id(x): replace(x) for x in found}
    gone, met, cells = set(memo), dict[int, Any](), list[Any]()
    list(reached([root], 20_000, met))
    try:
        for x in met.values():
            if type(x) is types.FunctionType and x.__closure__:
                memo[id(x)] = _with_new_cells(x, cells)
        for cell, contents in cells:
            cell.cell_contents = _copied(contents, memo)
        clone = _copied(root, memo)
    except Exception:  # Any object may refuse to be copied, in any way.
        return None
    left = (x for x in reached([clone], 20_000) if x is TOO_MUCH or id(x) in gone)
    return clone if next(left, None) is None else None


def _copied(x: Any, memo: dict[int, Any]) -> Any:
    """As `deepcopy`, which from Python 3.14 on does not look for a function in its memo."""
    if type(x) is tuple:
        return tuple(_copied(item, memo) for item in x)
    if id(x) in memo or inspect.ismodule(x):
        return memo.get(id(x), x)
    if type(x) is dict and any(type(item) is types.FunctionType for item in x.values()):
        return {key: _copied(item, memo) for key, item in x.items()}
    return copy.deepcopy(x, memo)


def _with_new_cells(function: types.FunctionType, cells: list[Any]) -> types.FunctionType:
    """A copy with empty cells. Each is added to `cells`, with what the original holds."""
    closure = tuple(types.CellType() for _ in function.__closure__ or ())
    cells += [
        (new, old.cell_contents)
        for new, old in zip(closure, function.__closure__ or (), strict=True)
    ]
    new = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, closure
    )
    new.__kwdefaults__ = function.__kwdefaults__
    vars(new).update(vars(function))
    return new
