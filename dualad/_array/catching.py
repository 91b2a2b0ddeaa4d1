"""Which errors the user's code is ready to catch, read from its bytecode.

A handler is known by the names that it spells. Where that says too little, it is taken to catch
the error, which can cost time or cause a refusal, but cannot change a result.
"""

from __future__ import annotations

import dis
import functools
import itertools
import warnings
from types import CodeType, FrameType

import numpy as np

from dualad.errors import is_users

#: Exceptions that stand for one kind of failure. Any other name may be a base or an alias.
_NARROW = frozenset(
    """ArithmeticError FloatingPointError ImportError IndexError KeyError KeyboardInterrupt
    LinAlgError LookupError OSError OverflowError RuntimeWarning StopIteration UndecidedError
    Warning ZeroDivisionError""".split()
)
_SILENT = frozenset({"ignore", "print"})


@functools.lru_cache(maxsize=1024)
def _handled_names(code: CodeType) -> frozenset[str]:
    names = set(code.co_names if "suppress" in code.co_names else ())
    loaded: list[str] = []
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if (before.opname, step.opname) == ("PUSH_EXC_INFO", "POP_TOP"):  # a bare `except:`
            names.add("BaseException")
        if step.opname == "CHECK_EXC_MATCH":
            names.update(loaded)
        if step.opname == "LOAD_ATTR":
            loaded[-1:] = [step.argval]
        elif step.opname.startswith("LOAD_"):
            loaded.append(str(step.argval))
        elif step.opname not in ("BUILD_TUPLE", "EXTENDED_ARG"):
            loaded = []
    return frozenset(names)


@functools.lru_cache(maxsize=1024)
def _guarded_ranges(code: CodeType) -> list[range]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [range(entry.start, entry.end) for entry in entries]


def has_broad_handler(code: CodeType) -> bool:
    return bool(code.co_exceptiontable) and not _NARROW.issuperset(_handled_names(code))


def may_catch(frame: FrameType, error: type[Exception], broadly: bool) -> bool:
    """Whether a frame waits in a `try` whose function names `error`, or else is `broadly` ready."""
    code = frame.f_code
    if not (code.co_exceptiontable and is_users(frame)):
        return False
    if not any(frame.f_lasti in guarded for guarded in _guarded_ranges(code)):
        return False
    names = {real for name in _handled_names(code) for real in _real_names(frame, name)}
    own = _NARROW.intersection(kind.__name__ for kind in error.__mro__)
    return bool(names & own) or (broadly and not _NARROW.issuperset(names))


def _real_names(frame: FrameType, name: str) -> list[str]:
    """The classes for which a variable stands, or else the name itself."""
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    kinds = value if type(value) is tuple else (value,)
    return [kind.__name__ if isinstance(kind, type) else name for kind in kinds]


def float_errors() -> dict[str, type[Exception]]:
    """The kinds of floating-point error for which NumPy may now raise, each with what it raises."""
    modes, warnings_raise = np.geterr().items(), _warnings_may_raise()
    return {
        kind: RuntimeWarning if mode == "warn" else FloatingPointError
        for kind, mode in modes
        if mode not in _SILENT and (mode != "warn" or warnings_raise)
    }


def _warnings_may_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        applies_to_all = not (message or module or line)
        if issubclass(RuntimeWarning, category) and (action == "error" or applies_to_all):
            return action == "error"
    return False
