"""Watching the operations that the modes carry out for the user's code.

`strict()` watches all of them, and the solvers those that are not known to be smooth. A watcher
belongs to one thread or task. The two lists only tell the fast paths, cheaply, that one may exist
somewhere.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from dualad._core.values import Linearization, Number, Primitive


class Step(NamedTuple):
    """One application of a primitive, with its operands and result one level down."""

    primitive: Primitive
    args: Sequence[Number]
    params: Any
    active: Sequence[bool]
    result: Number
    linear: Linearization | None
    #: The operands at the step's own level. If that lies under another, they are its `args`.
    operands: Sequence[Number] = ()


Watcher: TypeAlias = Callable[[Step], None]

#: Not empty while any watcher is at work
WATCHING_BRANCHES: list[Watcher] = []
#: Not empty while one wants to see smooth arithmetic too
WATCHING_ALL: list[Watcher] = []

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("dualad_watchers", default=())


def watchers() -> tuple[Watcher, ...]:
    return _watchers.get()


@contextmanager
def watching(watcher: Watcher, everything: bool = False) -> Iterator[None]:
    flags = (WATCHING_BRANCHES, WATCHING_ALL) if everything else (WATCHING_BRANCHES,)
    token = _watchers.set((*_watchers.get(), watcher))
    for flag in flags:
        flag.append(watcher)
    try:
        yield
    finally:
        for flag in flags:
            flag.pop()
        _watchers.reset(token)


def unwatched(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` out of all watchers' sight: the inside of a rule is not the user's code."""
    token = _watchers.set(())
    try:
        return function(*args)
    finally:
        _watchers.reset(token)
