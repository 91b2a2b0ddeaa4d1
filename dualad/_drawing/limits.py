"""Keeping `to_sympy` from expressions that SymPy cannot build, print or use in reasonable time."""

from __future__ import annotations

import time
from typing import Any

import sympy as sp

from dualad.errors import DualadError

MOST_ELEMENTS = 50_000
# SymPy prints, compares and differentiates an expression as a tree, by recursion.
_LARGEST_TREE, _DEEPEST_TREE, _MOST_SECONDS = 20_000, 80, 10
_MOST_INNER_CONDITIONS = 8


def too_large(reason: str) -> DualadError:
    return DualadError(
        f"The expression is too large for to_sympy: {reason}. Take fewer steps or smaller arrays, "
        "or read .table(), which names each shared part once."
    )


def require_few_cases(condition: Any) -> None:
    """SymPy lists every combination of the cases inside a condition, in one call of any length."""
    inner = (part.atoms(sp.Rel) for part in condition.atoms(sp.Piecewise))
    if (count := len(set[Any]().union(*inner))) > _MOST_INNER_CONDITIONS:
        raise too_large(f"one condition depends on the outcomes of {count} others")


class Limits:
    """Stops a run before its expressions swell beyond use. It is asked after each operation."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _MOST_SECONDS
        self._measures: dict[Any, tuple[int, int]] = {}

    def _measure(self, x: Any) -> tuple[int, int]:
        """The size and the depth of `x` as a tree, in time that follows its new parts only."""
        if not x.args:  # A fraction counts by its length, which a loop can swell too.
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
            raise too_large(f"SymPy has not finished it in {_MOST_SECONDS} seconds")
        return x
