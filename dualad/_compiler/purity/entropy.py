"""Noticing that running code takes fresh randomness from the operating system.

`default_rng(seed)` is a constant if `seed` is a number, and new at each call if it is None. Which
it is shows only when the code runs, and the generator may be made deep inside a library. So the
calls are watched, through the hook that profilers use.
"""

from __future__ import annotations

import dis
import enum
import os
import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from dualad._adapt.calls import Caller

Result = TypeVar("Result")


class Entropy(enum.IntEnum):
    NONE = 0
    #: Some may have been taken, or was taken and perhaps thrown away.
    PERHAPS = 1
    FRESH = 2


def watched(run: Callable[[], Result]) -> tuple[Result, Entropy]:
    """The result of `run`, and the entropy that it took."""
    if sys.getprofile() is not None:
        return run(), Entropy.PERHAPS
    urandom, seed, taken = os.urandom, random.Random.seed.__code__, Entropy.NONE

    def on_event(frame: FrameType, event: str, argument: Any) -> None:
        nonlocal taken
        if argument is urandom and event == "c_call":
            taken = max(taken, _asked_by(frame.f_back or frame))
        elif event == "call" and frame.f_code is seed and frame.f_locals["a"] is None:
            taken = Entropy.FRESH

    sys.setprofile(on_event)
    try:
        result = run()
    finally:
        sys.setprofile(None)
    return result, taken


def _asked_by(caller: FrameType) -> Entropy:
    """NumPy takes entropy even for a copy of a generator and for `RandomState(7)`, and drops it."""
    if caller.f_globals.get("__name__") == "numpy.random._pickle":
        return Entropy.NONE
    if caller.f_code is Caller.plainly.__code__:  # It makes the call for adapted code.
        given = [*caller.f_locals["args"], *caller.f_locals["kwargs"].values(), None]
        is_seeded = caller.f_locals["callee"] is np.random.RandomState and type(given[0]) is int
        return Entropy.NONE if is_seeded else Entropy.FRESH
    if "RandomState" not in caller.f_code.co_names:
        return Entropy.FRESH
    steps = [x for x in dis.get_instructions(caller.f_code) if x.offset <= caller.f_lasti]
    call, has_choice = steps.pop(), False
    while steps[-1].opname in ("PRECALL", "KW_NAMES"):
        has_choice |= steps.pop().is_jump_target
    if not call.arg:
        return Entropy.FRESH
    seed = Ellipsis if has_choice or call.is_jump_target else _loaded(steps[-1], caller)
    return Entropy.FRESH if seed is None else Entropy.NONE if type(seed) is int else Entropy.PERHAPS


def _loaded(step: dis.Instruction, frame: FrameType) -> Any:
    """The constant or variable that `step` has loaded, or else `...`."""
    if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return step.argval
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        return frame.f_locals.get(step.argval, ...)
    return frame.f_globals.get(step.argval, ...) if step.opname == "LOAD_GLOBAL" else ...
