"""Leaving dualad's own frames out of tracebacks, unless `DUALAD_TRACEBACK=full` is set.

They are removed once, as an error leaves the outermost public call. Until then the traceback is
whole, since dualad reads it to find the user's line and to learn who caught the error.
"""

from __future__ import annotations

import contextlib
import functools
import opcode
import os
import sys
import traceback
from collections.abc import Callable
from itertools import islice
from types import CodeType, TracebackType
from typing import Any, TypeVar, cast

from dualad.errors import DualadError, is_ours, is_users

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
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    if any(map(is_ours, islice(callers, 1, None))) or os.environ.get("DUALAD_TRACEBACK") == "full":
        return
    if _is_unexplained(error):
        add_note(error, _HIDDEN)
    pending, seen = [error], {id(error)}
    for each in pending:
        each.with_traceback(_linked(_shown(_entries(each))))
        for other in each.__cause__, each.__context__:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)


def add_note(error: BaseException, note: str) -> None:
    """Add a line below the error's message, unless it is there already or the error is frozen."""
    if note not in getattr(error, "__notes__", ()):
        with contextlib.suppress(AttributeError, TypeError):
            error.add_note(note)


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _shown(entries: list[TracebackType]) -> list[TracebackType]:
    """The user's frames, and those of the libraries that the user's code has called itself."""
    shown: list[TracebackType] = []
    is_shown = True
    for entry in entries:
        is_shown = is_users(entry.tb_frame) or (is_shown and not is_ours(entry.tb_frame))
        if is_shown and shown and _is_block_of(shown[-1].tb_frame.f_code, entry.tb_frame.f_code):
            shown[-1] = entry
        elif is_shown:
            shown.append(entry)
    return shown


def _is_block_of(outer: CodeType, inner: CodeType) -> bool:
    """For tracing, each branch and loop body is made an inner function with the same name."""
    nested = (x for x in outer.co_consts if isinstance(x, CodeType))
    is_namesake = inner.co_name == outer.co_name and inner.co_name != "<lambda>"
    return is_namesake and any(x is inner or _is_block_of(x, inner) for x in nested)


def _linked(entries: list[TracebackType]) -> TracebackType | None:
    first = None
    for entry in reversed(entries):
        first = TracebackType(first, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return first


def _is_unexplained(error: BaseException) -> bool:
    """Whether the error began in a hidden frame, and may make no sense without it.

    Our own `raise` explains itself, and so do NumPy and Python about shapes and arguments.
    """
    if isinstance(error, ValueError | IndexError | ArithmeticError | Warning | DualadError):
        return False
    if isinstance(error, TypeError) and " argument" in str(error):
        return False
    last = (entries := _entries(error))[-1]
    is_raise = last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    return last not in _shown(entries) and not (is_raise and is_ours(last.tb_frame))
