"""Undoing what OpenCL's runtimes do to the whole process as they load and compile."""

from __future__ import annotations

import ctypes
import itertools
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

#: Room for a `struct sigaction` of any system. Its first field is the handler.
_Action = ctypes.c_void_p * 32


@contextmanager
def signals_kept() -> Iterator[None]:
    """LLVM installs handlers of its own. Python's module could put ours back in one thread only."""
    if os.name != "posix":
        yield
        return
    sigaction, before = ctypes.CDLL(None).sigaction, {}
    for number in signal.valid_signals():
        if not sigaction(number, None, action := _Action()):
            before[number] = action, signal.getsignal(number)
    try:
        yield
    finally:
        for number, (action, handler) in before.items():
            sigaction(number, None, now := _Action())
            if now[0] != action[0] and signal.getsignal(number) == handler:
                sigaction(number, action, None)


def _inherited() -> dict[str, str]:
    """The environment that a child gets. `os.environ` does not show what compiled code sets."""
    if os.name != "posix":
        return dict(os.environ)
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    texts = map(os.fsdecode, itertools.takewhile(bool, map(entries.__getitem__, itertools.count())))
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


@contextmanager
def environment_with(settings: dict[str, str], also_restored: list[str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in (*settings, *also_restored)}
    inherited = _inherited()
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        for name, value in _inherited().items():
            if value not in (inherited.get(name), os.environ.get(name)):
                os.putenv(name, inherited[name]) if name in inherited else os.unsetenv(name)
