"""The error for turning one of our numbers into a plain one, worded for what the user wrote.

Python does not say who asks for `float(x)`. So we read the instruction at which the user's frame
waits. That decides only the wording, and what we cannot read gets the general one.
"""

from __future__ import annotations

import dis
import functools
import math
import sys
import traceback
from types import CodeType, FrameType
from typing import NamedTuple

import numpy as np

from dualad._core.levels import inside_transform
from dualad.errors import LostDerivativeError, explain, is_users, lost, package_of, under_adapt

_WRITE = "[]="
_NAMES = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST"
_IN_NUMPY = {"pow": "power", "fsum": "sum"} | {
    name: "arc" + name[1:] for name in "asin acos atan atan2 asinh acosh atanh".split()
}
_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


class _Cause(NamedTuple):
    #: What converted, to follow "by"
    agent: str
    #: The edit that keeps the value, as a clause
    edit: str


_IF_LACKING = "If that has no differentiable version of it, give it a rule with dualad.primitive"
_UNKNOWN = (
    "use NumPy's functions (np.sin for math.sin), and make arrays with np.zeros_like(x) or "
    "np.stack([...])"
)


@functools.lru_cache(maxsize=256)
def _operation_at(code: CodeType, offset: int) -> str | None:
    """The dotted name that the instruction calls, or `_WRITE` if it assigns to an element."""
    *before, step = (x for x in dis.get_instructions(code) if x.offset <= offset)
    if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return _WRITE
    if "CALL" not in step.opname or step.positions is None:
        return None
    parts: list[str] = []
    for x in before:  # The instructions that load the callee start where the call does.
        if x.positions is None or x.positions[::2] != step.positions[::2]:
            continue
        if x.opname.startswith(_NAMES) and isinstance(x.argval, str):
            parts = [x.argval]
        elif x.opname in ("LOAD_ATTR", "LOAD_METHOD") and parts:
            parts.append(x.argval)
        elif x.opname not in ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG") and (
            x.positions != step.positions
        ):
            parts = []
    return ".".join(parts) if parts and all(map(str.isidentifier, parts)) else None


def _math_name(callee: str, frame: FrameType) -> str | None:
    module, _, name = callee.rpartition(".")
    found = dict.get(frame.f_globals, module or name)
    is_math = module == "math" or found is (math if module else getattr(math, name, math))
    return name if is_math else None


def _cause() -> _Cause:
    library = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users(frame):
            break
        library = package_of(frame)
    callee = _operation_at(frame.f_code, frame.f_lasti)
    if callee == _WRITE:
        edit = "make the array with np.zeros_like(x) or np.zeros(shape, like=x), or use np.stack"
        return _Cause("a write into a plain array", edit)
    if library == "scipy":
        return _Cause(callee or "SciPy", f"import the routine from dualad.scipy. {_IF_LACKING}")
    if callee is None:
        return _Cause("code that needs plain numbers", _UNKNOWN)
    if callee in ("float", "complex", "np.float64", "np.float32"):
        return _Cause(f"{callee}(...)", "leave that call out")
    if callee == "int":
        return _Cause("int(...)", "write math.floor(x) or round(x), whose derivative is zero")
    if (name := _math_name(callee, frame)) is not None:
        if name in _IN_SCIPY:
            return _Cause(callee, f"write scipy.special.{_IN_SCIPY[name]} in its place")
        if hasattr(np, name := _IN_NUMPY.get(name, name)):
            return _Cause(callee, f"write np.{name} in its place")
    if callee.rpartition(".")[2] in ("array", "asarray", "asanyarray"):
        return _Cause(callee, "use the traced array as it is, or build one with np.stack([...])")
    return _Cause(callee, "use NumPy's functions there, or give it a rule with dualad.primitive")


def lost_derivative() -> LostDerivativeError:
    agent, edit = _cause()
    problem = (
        f"A traced value was converted to a plain number by {agent}. That drops its derivative."
    )
    constant = "If a constant is meant, as for a random draw or a plot, pass"
    if inside_transform() or under_adapt.get():
        return lost(problem, f"{edit}. {constant} dualad.stop_gradient(x).")
    way_out = (
        f"{constant} x.value or dualad.stop_gradient(x).\n"
        f"To keep the derivative, call dualad.adapt(f) in place of f, or {edit}."
    )
    return LostDerivativeError(explain(problem, way_out))


def lost_enclosure() -> LostDerivativeError:
    agent, edit = _cause()
    problem = f"An interval was converted to a plain number by {agent}. That loses the enclosure."
    way_out = f"To keep it, {edit}. For a plain number, read .lo, .hi or .mid."
    return LostDerivativeError(explain(problem, way_out))
