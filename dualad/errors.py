"""The errors and the warning that dualad raises, and the user's source line for their messages."""

from __future__ import annotations

import linecache
import opcode
import sys
import traceback
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FrameType, TracebackType

_LIBRARIES = frozenset({"dualad", "numpy", "scipy", "mpmath", "pandas", "contextlib", "functools"})
_BARE_RAISE = bytes([opcode.opmap["RAISE_VARARGS"], 0])


class Message(str):
    """The text of an error, with its parts as fields, so that no code has to parse it."""

    problem: str
    #: The user's line, quoted as in a traceback, or "" if there is none
    line: str
    way_out: str
    #: The operation that was refused, if the error is about one
    operation: str | None = None

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class DualadError(Exception):
    """The base of every error that is particular to dualad."""

    @property
    def _message(self) -> Message:
        text = self.args[0] if self.args else ""
        return text if isinstance(text, Message) else _joined(str(text), "", "")


class Note:
    """Follows an error that only traced values cause, to learn whether the user's code caught it.

    Libraries probe with `float(x)`, drop the error, and carry on correctly. Then it is gone while
    the user's code still waits in the same call. One that lasts longer has reached that code, by
    itself or as the cause of another error.
    """

    def __init__(self, error: _NotedError) -> None:
        self.error, self.kind, self.args = weakref.ref(error), type(error), error.args
        #: The attributes that a subclass gives its errors
        self.fields = vars(error)
        self._waiting = {frame: frame.f_lasti for frame in _users_frames()}
        self._is_harmless = False

    def on_release(self, error: DualadError) -> None:
        frame = next(_users_frames(), None)
        is_prompt = frame is None or self._waiting.get(frame) == frame.f_lasti
        self._is_harmless = is_prompt or _was_caught_on_purpose(error)
        self._waiting.clear()

    @property
    def was_swallowed(self) -> bool:
        error = self.error()
        return not (self._is_harmless if error is None else _was_caught_on_purpose(error))


#: The notes of the user's function that is running on traced values, if one is
notes: ContextVar[list[Note] | None] = ContextVar("dualad_notes", default=None)

#: Whether an adapted function is running, so that advice to use `adapt` would be no help
under_adapt: ContextVar[bool] = ContextVar("dualad_under_adapt", default=False)


class _NotedError(DualadError):
    """An error that plain numbers would not cause, so a handler for it changes the function."""

    __slots__ = ("_note",)

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (running := notes.get()) is not None:
            self._note = Note(self)
            running.append(self._note)

    def __del__(self) -> None:
        if hasattr(self, "_note"):
            self._note.on_release(self)


def _has_left(entry: TracebackType) -> bool:
    """Whether the frame ended where the error came to it, or at a bare `raise`."""
    last = entry.tb_frame.f_lasti
    return last == entry.tb_lasti or entry.tb_frame.f_code.co_code[last : last + 2] == _BARE_RAISE


def _was_caught_on_purpose(error: DualadError) -> bool:
    """Whether dualad caught it, or a handler that asks for a case in which no value is lost."""
    caught = error.__traceback__
    if caught is None or _has_left(caught):
        return False  # It left the last frame that it met for compiled code.
    names = caught.tb_frame.f_code.co_names
    is_asked_for = (
        isinstance(error, UndecidedError | NonSmoothError) and type(error).__name__ in names
    )
    return is_asked_for or package_of(caught.tb_frame) == "dualad"


class LostDerivativeError(_NotedError, TypeError):
    """An operation would have dropped a derivative."""


class UndecidedError(_NotedError):
    """The truth of an undecided comparison of intervals was asked for."""


class NonSmoothError(_NotedError):
    """A derivative met a NaN, a kink, a tie or an infinite slope, or a solver met a jump."""


class DeviceError(DualadError):
    """A named device is missing, lacks float64, or fails."""


class TraceError(_NotedError, TypeError):
    """A function given to `batch` needs a point's numbers, which tracing does not have."""


class NeedsNumbersError(TraceError):
    """A solver or black box cannot be traced at all, so `batch` must call it point by point."""


class TooLargeError(DualadError, MemoryError, ValueError):
    """A dense result cannot fit in memory. NumPy raises either of the other two for that."""


class DualadWarning(UserWarning):
    """The result is right, but was not computed the way the user may expect."""


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    return package_of(frame) == "dualad"


def is_users(frame: FrameType) -> bool:
    return package_of(frame) not in _LIBRARIES


def _users_frames() -> Iterator[FrameType]:
    """The frames of the user's code on the stack, innermost first."""
    return filter(is_users, (frame for frame, _ in traceback.walk_stack(sys._getframe())))


def user_line(trace: TracebackType | None = None) -> str:
    """Quote the innermost line of user code on the stack, or in `trace` if one is given."""
    frames: Iterable[tuple[FrameType, int]]
    if trace is None:
        frames = traceback.walk_stack(sys._getframe())
    else:
        frames = reversed(list(traceback.walk_tb(trace)))
    if under_adapt.get():  # It runs inside installed packages, which the user cannot edit.
        frames = sorted(frames, key=lambda x: "-packages" in x[0].f_code.co_filename)
    for frame, number in frames:
        if is_users(frame):
            path = frame.f_code.co_filename
            text = linecache.getline(path, number, frame.f_globals).strip()
            return f'\n  File "{path}", line {number}' + (f"\n    {text}" if text else "")
    return ""


def _joined(problem: str, line: str, way_out: str) -> Message:
    message = Message(f"{problem}{line}\n{way_out}".rstrip())
    message.problem, message.line, message.way_out = problem, line, way_out
    return message


def explain(
    problem: str, way_out: str, trace: TracebackType | None = None, operation: str | None = None
) -> Message:
    """The message of an error: what went wrong, on which line, and what to do."""
    message = _joined(problem, user_line(trace), way_out)
    message.operation = operation
    return message


def no_rule(operation: str, reason: str = "") -> LostDerivativeError:
    return LostDerivativeError(
        explain(
            f"dualad has no rule for {operation}. {reason}".rstrip(),
            "Write it with other functions, or give it a rule with dualad.primitive. If it is "
            "meant to be a constant, pass it dualad.stop_gradient(x).",
            operation=operation,
        )
    )


def lost(problem: str, by_hand: str, trace: TracebackType | None = None) -> LostDerivativeError:
    """The error for an idiom that `adapt` mends, and that an edit mends too."""
    way_out = f"Either differentiate dualad.adapt(f), which needs no edit, or {by_hand}"
    if under_adapt.get():
        way_out = f"Give the routine that does this a rule with dualad.primitive, or {by_hand}"
    return LostDerivativeError(explain(problem, way_out, trace))


def needs_numbers(operation: str) -> NeedsNumbersError:
    return NeedsNumbersError(
        explain(
            f"{operation} cannot be traced, since it needs the numbers of one point.",
            "With device='auto', batch calls such a function point by point.",
        )
    )


def swallowed(
    kind: type[DualadError], args: tuple[object, ...], fields: dict[str, object]
) -> DualadError:
    """An error like one that the user's function has caught before it went on."""
    error, old = kind.__new__(kind), args[0] if args else ""
    problem, line, way_out = (
        (old.problem, old.line, old.way_out) if isinstance(old, Message) else (str(old), "", "")
    )
    caught = (
        "The function caught this error and went on. Plain numbers do not raise it, so that result "
        "is not the function's."
    )
    message = _joined(problem, line, f"{caught}\n{way_out}")
    message.operation = getattr(old, "operation", None)
    _NotedError.__init__(error, message)  # type: ignore[arg-type]
    vars(error).update(fields)
    return error


def warn(message: str) -> None:
    """Issue a `DualadWarning` that points at the user's line."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    depth = next((i for i, frame in enumerate(frames) if is_users(frame)), 0)
    warnings.warn(message, DualadWarning, stacklevel=depth + 1)
