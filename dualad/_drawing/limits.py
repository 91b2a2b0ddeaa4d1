"""Keeping `to_sympy` from expressions that SymPy cannot build, print or use in reasonable time."""

from __future__ import annotations

import sys
import time
from types import FrameType
from typing import Any

import sympy as sp

from dualad.errors import DualadError

MOST_ELEMENTS = 50_000
# SymPy prints, compares and differentiates an expression as a tree, by recursion.
_LARGEST_TREE, _DEEPEST_TREE, _MOST_SECONDS = 20_000, 80, 10


def too_large(reason: str) -> DualadError:
    return DualadError(
        f"The expression is too large for to_sympy: {reason}. Take fewer steps or smaller arrays, "
        "or read .table(), which names each shared part once."
    )


class _OutOfTime(BaseException):
    """No `Exception`, since SymPy catches those."""


class Limits:
    """Inside this block, a run is stopped before its expressions swell beyond use."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._measures: dict[Any, tuple[int, int]] = {}

    def __enter__(self) -> Limits:
        # One call of SymPy can take hours, even on a small expression. Only a hook can end it.
        self._is_hooked = sys.getprofile() is None
        if self._is_hooked:
            sys.setprofile(self._on_event)
        return self

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        is_late = event == "call" and time.monotonic() > self._deadline
        # Where an expression is about to be made, no state is half changed.
        if is_late and frame.f_code is sp.Basic.__new__.__code__:
            raise _OutOfTime

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._is_hooked:
            sys.setprofile(None)
        if kind is _OutOfTime:
            raise too_large(f"SymPy has not finished it in {_MOST_SECONDS} seconds") from None
        if kind is RecursionError:
            raise too_large("it is nested too deeply for SymPy") from None

    def _measure(self, x: Any) -> tuple[int, int]:
        """The size and the depth of `x` as a tree, in time that follows its new parts only."""
        if not x.args:  # a fraction counts by its length, which a loop can swell too
            return 1 + (x.p.bit_length() + x.q.bit_length() if x.is_Rational else 0) // 64 * 128, 1
        if x not in self._measures:
            sizes, depths = zip(*map(self._measure, x.args), strict=True)
            self._measures[x] = 1 + sum(sizes), 1 + max(depths)
        return self._measures[x]

    def checked(self, x: Any) -> Any:
        x = sp.sympify(x)
        size, depth = self._measure(x)
        if size > _LARGEST_TREE:
            raise too_large(f"written out, it swells beyond {_LARGEST_TREE:,} parts")
        if depth > _DEEPEST_TREE:
            raise too_large(f"it is nested more than {_DEEPEST_TREE} deep")
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        return x
