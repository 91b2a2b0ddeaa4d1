"""The errors of calls into libraries, in the user's terms, and text that shows traced values."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.checking import checked, is_about_us
from dualad._adapt.packages import Author, author_of, public_name
from dualad._adapt.reach import cloned, exposed, number_of, reached, unnoted, with_floats
from dualad._array.convert import as_number
from dualad._array.handlers import call_watched
from dualad._core.values import Handle, Value, is_tracer, primal, unwrap
from dualad.errors import DualadError, LostDerivativeError, needs_numbers, no_rule


def _is_from_callback(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(author_of(str(x.f_globals.get("__name__"))) is Author.USER for x in frames)


def _refusal(routine: Any, error: Exception) -> LostDerivativeError:
    name = public_name(routine)
    inner = error._message.operation if isinstance(error, DualadError) else None
    if inner == name:
        return no_rule(name)
    if inner is not None:
        return no_rule(name, f"It needs one for {inner}.")
    if isinstance(error, DualadError):
        return no_rule(name, f"Inside it: {error._message.problem.partition('. ')[0].rstrip('.')}.")
    return no_rule(name, f"Traced values make it fail with {type(error).__name__}: {error}")


def explain_compiled(routine: Any, error: Exception, args: Any, kwargs: Any) -> None:
    """Raise a refusal if a routine that cannot be followed has failed on traced values."""
    is_other = isinstance(error, DualadError) and not isinstance(error, LostDerivativeError)
    if not is_other and not _is_from_callback(error):
        given = [x for x in (*args, *kwargs.values()) if not callable(x)]
        if any(isinstance(number_of(x), Value) for x in reached(given)):
            if isinstance(error, DualadError) and error._message.operation is None:
                raise no_rule(public_name(routine)) from error
            raise _refusal(routine, error) from error


def call_library(routine: Any, function: Any, adapted: Any, args: Any, kwargs: Any) -> Any:
    """A call by the user's code of a library's `function`, with traced values in its reach."""
    try:
        result = call_watched(checked, (routine, function, adapted, args, kwargs), {})
    except Exception as error:
        if not _is_from_callback(error) and (
            isinstance(error, LostDerivativeError)
            or (not isinstance(error, DualadError) and _is_our_doing(error, function, args, kwargs))
        ):
            raise _refusal(routine, error) from error
        raise
    return exposed((result, args[:1]))[0]


def _is_our_doing(error: Exception, function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Whether the call succeeds on a copy of its arguments that has no derivatives."""
    found = with_floats((args, kwargs))
    clone = found and cloned((args, kwargs), found, lambda x: np.array(primal(number_of(x)))[()])
    if not clone:
        return bool(found) and is_about_us(error)
    try:
        with unnoted():
            function(*clone[0], **clone[1])
    except Exception:
        return False
    return True


def shown(x: Any) -> Any:
    """The right operand of `text % x`, or an argument of a logger, without derivatives."""
    if type(x) is tuple:
        return tuple(map(shown, x))
    if type(x) is dict:
        return {key: shown(item) for key, item in x.items()}
    if not isinstance(x, Value | Handle):
        return x
    if is_tracer(number := as_number(x)):
        raise needs_numbers("Text that shows a traced value")
    return x if isinstance(under := primal(number), Value) else np.array(under)[()]


def logging(callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if callee.__name__ in ("debug", "info", "warning", "error", "critical", "exception", "log"):
        args = tuple(x if is_tracer(unwrap(x)) else shown(x) for x in args)
        kwargs = {**kwargs, "stacklevel": kwargs.get("stacklevel", 1) + 1}
    return callee(*args, **kwargs)
