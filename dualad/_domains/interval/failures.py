"""Refusing a box in which an operation may raise an error that the user's code catches.

Intervals drop the points at which floats raise. A handler gives those points a value, which the
enclosure would then miss. A trace follows the handler as a branch, but a plain call cannot.
"""

from __future__ import annotations

import sys
import traceback

import numpy as np

from dualad._array.catching import float_errors, may_catch
from dualad._array.handlers import call_explained
from dualad._core.values import Primitive
from dualad._domains.interval.arithmetic import Ends
from dualad._rules.chain import WHERE, Elementwise
from dualad.errors import UndecidedError, explain

#: Their arithmetic replays a trace or belongs to a proof, and is not the user's own.
_ENGINES = ("dualad._compiler.", "dualad.verified.")
#: The explicit loops run the user's own arithmetic too.
_LOOPS = "dualad._compiler.capture."


def refuse_if_caught(primitive: Primitive, result: Ends) -> None:
    if primitive.raises is not None:
        errors = {primitive.raises} if np.any(result.undefined) else set()
    elif isinstance(primitive, Elementwise) and primitive is not WHERE:
        errors = {error for kind, error in float_errors().items() if _may_meet(kind, result)}
    else:
        return
    for error in filter(_is_caught, errors):
        raise UndecidedError(
            explain(
                f"In a part of this box, {primitive.name} may raise {error.__name__}, and the "
                "function has a handler for that. One call cannot enclose both outcomes.",
                "Use dualad.batch, which follows the handler, or a smaller box.",
            )
        )


def _may_meet(kind: str, y: Ends) -> bool:
    if kind == "over":
        return bool(np.any(np.isinf(y.lo) | np.isinf(y.hi)))
    if kind == "under":
        tiny = sys.float_info.min
        return bool(np.any((y.lo < tiny) & (y.hi > -tiny) & ~y.is_zero))
    return bool(np.any(y.undefined))


def _is_caught(error: type[Exception]) -> bool:
    """A broad handler counts only inside a transform, since shells and scripts have their own."""
    has_broad_handler = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_ENGINES) and not module.startswith(_LOOPS):
            return False
        if may_catch(frame, error, broadly=False):
            return True
        if has_broad_handler and frame.f_code is call_explained.__code__:
            return True
        has_broad_handler |= may_catch(frame, error, broadly=True)
    return False
