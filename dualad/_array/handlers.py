"""Keeping the user's `except` from hiding that a derivative was lost.

Our own errors note themselves when they are made (see `Note`). But NumPy and SciPy raise errors of
their own when they meet our numbers in an object array. Those are seen through the hook that
debuggers use. It slows Python down, so it is set only once such an array is being made inside a
function with a handler that could catch them.
"""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from dualad._array.catching import has_broad_handler
from dualad.errors import (
    DualadError,
    LostDerivativeError,
    Note,
    is_users,
    lost,
    notes,
    package_of,
    swallowed,
)

# What NumPy and `scipy.sparse` say in place of an error of ours
_MASKING = re.compile("with a sequence|constructor input")
# What NumPy and SciPy say when they meet our numbers inside an object array
_CAST_FAILURE = re.compile(
    r"dtype\('O'\)|not supported for the input types|loop of ufunc does not support"
    r"|object arrays are not supported|(data type|dtype)\b.{0,30}\bobject\b|object dtype"
    r"|ObjectDType|unsupported data types|cannot create mpf from"
    r"|is not a proper array of floats|Could not convert (Dual|Adjoint|<traced).* to numeric"
    r"|'(float|int|numpy\.float64)' object has no attribute '(arctan2|hypot|fmod|logical_xor)'"
)

_OF_A_SCALAR = {
    "'{}' object is not subscriptable": "a scalar cannot be indexed: this value has shape ()",
    "'{0}' object is not iterable|cannot unpack non-iterable {0} object": (
        "a scalar cannot be iterated over or unpacked: this value has shape ()"
    ),
    r"object of type '{}' has no len\(\)": "a scalar has no len(): this value has shape ()",
    "'{}' object cannot be interpreted as an integer": (
        "a traced real number cannot be interpreted as an integer. An input is real even if it is "
        "given as an int, so pass a count as another argument, or write round(x)"
    ),
    "(cannot use .*)?unhashable type: '{}'.?": (
        "a traced number is unhashable, since a dict or a cache would return the derivative of "
        "another point"
    ),
}


class _Call(list[Note]):
    """The notes of one call of the user's function."""

    #: The frame whose callers were last searched for handlers
    searched: FrameType | None = None
    #: Whether this call has set the hook
    has_hook = False
    #: The message for the first error of NumPy's or SciPy's that came near a handler
    failure: tuple[Any, ...] | None = None


def call_watched(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """As `call_explained`, and raise such an error even if the function has caught it."""
    call = _Call()
    token = notes.set(call)
    try:
        try:
            result = call_explained(function, args, kwargs)
        finally:
            notes.reset(token)
            if call.has_hook:
                sys.settrace(None)
    except BaseException as error:
        _pass_on(call, error)
        raise
    for note in call:
        if note.was_swallowed:
            raise swallowed(note.kind, note.args, note.fields)
    if call.failure is not None:
        raise swallowed(LostDerivativeError, call.failure, {})
    return result


def _pass_on(call: _Call, error: BaseException) -> None:
    """An error that is still on its way concerns the caller. One that was hidden is the cause."""
    if isinstance(error, Exception) and not isinstance(error, DualadError):
        for note in call:
            if note.error() is None and note.was_swallowed:
                raise swallowed(note.kind, note.args, note.fields) from error
    if (outer := notes.get()) is not None:
        causes = [x for x in (error, error.__cause__, error.__context__) if x is not None]
        outer += [note for note in call if note.error() in causes]


def call_explained(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the user's function, and say what it means if NumPy chokes on our numbers."""
    try:
        return function(*args, **kwargs)
    except DualadError:
        raise
    except Exception as error:
        hidden = error.__cause__ or error.__context__
        masked = isinstance(error, SystemError) or _MASKING.search(str(error))
        if isinstance(hidden, DualadError) and masked:
            raise type(hidden)(*hidden.args).with_traceback(error.__traceback__) from None
        if not _CAST_FAILURE.search(str(error)):
            _reword(error)
            raise
        trace = error.__traceback__
        raise _cast_failure(error, trace).with_traceback(trace) from None


def _reword(error: Exception) -> None:
    """Python speaks of the class of our scalars, which the user has not chosen."""
    if type(error) is TypeError and len(error.args) == 1:
        for pattern, message in _OF_A_SCALAR.items():
            if re.fullmatch(pattern.format("(Dual|Adjoint|Interval|traced number)"), str(error)):
                error.args = (message,)


def _cast_failure(error: BaseException, trace: Any) -> LostDerivativeError:
    library, edit = "NumPy", "build the array with np.stack([...]) instead of np.array([...])."
    if any(package_of(frame) == "scipy" for frame, _ in traceback.walk_tb(trace)):
        library = "SciPy"
        edit = "import the routine from dualad.scipy, and build its arrays with np.stack([...])."
    problem = f"{library} needed plain numbers here, which drops derivatives: {error}"
    return lost(problem, edit, trace)


def on_array_struct(number: object) -> NoReturn:
    """The getter of `__array_struct__`, which NumPy asks of whatever it makes an array of."""
    call = notes.get()
    if type(call) is _Call and call.searched is not (caller := sys._getframe().f_back):
        call.searched = caller
        _watch_handlers(call, caller)
    raise AttributeError


def _watch_handlers(call: _Call, caller: FrameType | None) -> None:
    while caller is not None and caller.f_code is not call_explained.__code__:
        if caller.f_code.co_exceptiontable and _may_hide(caller):
            if sys.gettrace() is None:
                sys.settrace(_on_call)
                call.has_hook = True
            if sys.gettrace() is _on_call:  # or else a debugger has the hook
                caller.f_trace, caller.f_trace_lines = _on_exception, False
        caller = caller.f_back


def _may_hide(frame: FrameType) -> bool:
    return is_users(frame) and has_broad_handler(frame.f_code)


def _on_call(frame: FrameType, event: str, _: Any) -> Any:
    if frame.f_code.co_exceptiontable and _may_hide(frame):
        frame.f_trace_lines = False
        return _on_exception
    return None


def _on_exception(frame: FrameType, event: str, raised: Any) -> Any:
    call = notes.get()
    if event == "exception" and isinstance(call, _Call) and call.failure is None:
        _, error, trace = raised
        if not isinstance(error, DualadError) and _CAST_FAILURE.search(str(error)):
            call.failure = _cast_failure(error, trace).args
    return _on_exception
