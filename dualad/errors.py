"""The errors and the warning that dualad raises, and the user's source line for their messages."""

from __future__ import annotations

import linecache
import sys
import traceback
import warnings
from collections.abc import Iterable
from types import FrameType, TracebackType

_LIBRARIES = frozenset({"dualad", "numpy", "scipy", "mpmath", "pandas", "contextlib", "functools"})


class DualadError(Exception):
    """The base of every error that is particular to dualad."""


class LostDerivativeError(DualadError, TypeError):
    """An operation would have dropped a derivative."""


class UndecidedError(DualadError):
    """The truth of an undecided comparison of intervals was asked for."""


class NonSmoothError(DualadError):
    """A derivative met a NaN, a kink, a tie or an infinite slope, or a solver met a jump."""


class DeviceError(DualadError):
    """A named device is missing, lacks float64, or fails."""


class TraceError(DualadError, TypeError):
    """A function given to `batch` needs a point's numbers, which tracing does not have."""


class NeedsNumbersError(TraceError):
    """A solver or black box cannot be traced at all, so `batch` must call it point by point."""


class TooLargeError(DualadError, MemoryError, ValueError):
    """A dense result cannot fit in memory. NumPy raises either of the other two for that."""


class DualadWarning(UserWarning):
    """The result is right, but was not computed the way the user may expect."""


def _is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def user_line(trace: TracebackType | None = None) -> str:
    """Quote the innermost line of user code on the stack, or in `trace` if one is given."""
    frames: Iterable[tuple[FrameType, int]]
    if trace is None:
        frames = traceback.walk_stack(sys._getframe())
    else:
        frames = reversed(list(traceback.walk_tb(trace)))
    for frame, number in frames:
        if _is_users(frame):
            path = frame.f_code.co_filename
            text = linecache.getline(path, number, frame.f_globals).strip()
            return f'\n  File "{path}", line {number}' + (f"\n    {text}" if text else "")
    return ""


def explain(problem: str, way_out: str, trace: TracebackType | None = None) -> str:
    """The message of an error: what went wrong, on which line, and what to do."""
    return f"{problem}{user_line(trace)}\n{way_out}"


def no_rule(operation: str) -> LostDerivativeError:
    return LostDerivativeError(
        explain(
            f"dualad has no rule for {operation}.",
            "Write it with the functions listed in docs/functions.md, give it a rule with "
            "dualad.primitive or, if it is meant to be a constant, pass it "
            "dualad.stop_gradient(x).",
        )
    )


def lost(problem: str, by_hand: str, trace: TracebackType | None = None) -> LostDerivativeError:
    """The error for an idiom that `adapt` mends, and that an edit mends too."""
    way_out = f"Either differentiate dualad.adapt(f), which needs no edit, or {by_hand}"
    return LostDerivativeError(explain(problem, way_out, trace))


def needs_numbers(operation: str) -> NeedsNumbersError:
    return NeedsNumbersError(
        explain(
            f"{operation} cannot be traced, since it needs the numbers of one point.",
            "With device='auto', batch calls such a function point by point.",
        )
    )


def warn(message: str) -> None:
    """Issue a `DualadWarning` that points at the user's line."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    depth = next((i for i, frame in enumerate(frames) if _is_users(frame)), 0)
    warnings.warn(message, DualadWarning, stacklevel=depth + 1)
