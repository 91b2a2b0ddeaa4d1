"""Judging how long the trace of a function stays true."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dualad._compiler.purity.fingerprint import Snapshot, fingerprint, obstacle

Result = TypeVar("Result")


class Verdict(enum.Enum):
    #: The trace is true for as long as the examination `holds`.
    REUSABLE = enum.auto()
    #: The function reads what cannot be compared, so the trace is true for this call only.
    FOR_THIS_CALL = enum.auto()
    #: Each run moves state that the function reads, so only the function itself is right.
    MOVING = enum.auto()


@dataclass(frozen=True)
class Examination(Generic[Result]):
    result: Result
    verdict: Verdict
    #: Unless the verdict is `REUSABLE`, a clause that tells the user why not
    reason: str
    _snapshot: Snapshot

    def holds(self, root: Any = None) -> bool:
        """Whether nothing has changed. `root` is given if it may consist of other objects now."""
        if root is None:
            return self._snapshot.holds()
        return self._snapshot.tokens is not None and fingerprint(root) == self._snapshot.tokens


def examine(
    root: Any, run: Callable[[], Result], same: Callable[[Result, Result], bool]
) -> Examination[Result]:
    """Call `run`, which traces a function that can read only what `root` reaches, and judge it.

    It may call `run` again, and ask whether the two traces are the `same`.
    """
    result = run()
    snapshot = Snapshot(root)
    if snapshot.tokens is not None:
        return Examination(result, Verdict.REUSABLE, "", snapshot)
    verdict = Verdict.FOR_THIS_CALL if same(result, run()) else Verdict.MOVING
    return Examination(result, verdict, str(obstacle(root)), snapshot)


def without_side_effects(root: Any, run: Callable[[], Result]) -> tuple[Result | None, str | None]:
    """Call `run`, which traces a loop's body that can reach only what `root` reaches.

    If a reason comes back, one trace cannot stand for every iteration. The result is then None,
    and what the trace changed has been undone as far as that is possible.
    """
    before = fingerprint(root)
    result = run()
    if fingerprint(root) == before:
        return result, None
    return None, "it changes a variable or an object outside itself"
