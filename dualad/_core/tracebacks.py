"""Leaving dualad's own frames out of tracebacks, unless `DUALAD_TRACEBACK=full` is set.

They are removed once, as an error leaves the outermost public call. Until then the traceback is
whole, since dualad reads it to find the user's line and to learn who caught the error.
"""

from __future__ import annotations

import functools
import opcode
import os
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from dualad.errors import is_ours, is_users

Function = TypeVar("Function", bound=Callable[..., Any])

_HIDDEN = "dualad's own frames are hidden. Set DUALAD_TRACEBACK=full to see them."


def entry_point(function: Function) -> Function:
    """Mark a function that users call, so that the tracebacks of its errors leave out our frames.

    Where one more call would cost too much, write the same `except` clause in the function itself.
    """

    @functools.wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    return cast(Function, called)


def hide_our_frames(error: BaseException) -> None:
    """Call this in the `except` clause of a public function, and follow it with a bare `raise`."""
    callers = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))][1:]
    if os.environ.get("DUALAD_TRACEBACK") == "full" or any(map(is_ours, callers)):
        return
    if _is_unplanned(_entries(error)) and _HIDDEN not in getattr(error, "__notes__", ()):
        error.add_note(_HIDDEN)
    pending, seen = [error], {id(error)}
    for each in pending:
        each.__traceback__ = _linked(_shown(_entries(each)))
        for other in each.__cause__, each.__context__:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _shown(entries: list[TracebackType]) -> list[TracebackType]:
    """The user's frames, and those of the libraries that the user's code has called itself."""
    shown, is_shown = [], True
    for entry in entries:
        is_shown = is_users(entry.tb_frame) or (is_shown and not is_ours(entry.tb_frame))
        if is_shown:
            shown.append(entry)
    return shown


def _linked(entries: list[TracebackType]) -> TracebackType | None:
    first = None
    for entry in reversed(entries):
        first = TracebackType(first, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return first


def _is_unplanned(entries: list[TracebackType]) -> bool:
    """Whether the error began in a hidden frame, and not at a `raise` of ours that explains it."""
    last = entries[-1]
    is_raise = last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return last not in _shown(entries) and not (is_raise and is_ours(last.tb_frame))
