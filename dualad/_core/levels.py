"""Nesting levels, which keep the perturbations of different transforms apart.

Every call of a transform opens a level with a rank higher than all before it. Among the operands
of an operation, the highest level handles it and sees the others as constants. Ranks come from
one atomic counter and not from a nesting depth, so overlapping threads cannot confuse them.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dualad.errors import LostDerivativeError, explain

# The gap between two transforms' ranks leaves room for numbers that the user nests by hand.
_GAP = 1 << 20
_ranks = itertools.count(2 * _GAP, _GAP)


class Level:
    """One layer of nesting. `directions` is the shape of the leading axes of its tangents."""

    __slots__ = (
        "_by_hand", "_reopened", "alive", "directions", "epilogue", "is_run_again", "keeps",
        "meter", "outer", "rank",
    )  # fmt: skip

    def __init__(self, rank: int, directions: tuple[int, ...] = ()) -> None:
        self.rank = rank
        self.directions = directions
        self.alive = True
        #: The level of the transform that was running when this one began
        self.outer: Level | None = None
        #: If set, it is told the size of each result before a tangent is computed for it.
        self.meter: Callable[[Level, int], None] | None = None
        #: Whether its whole recording is needed, so that `checkpoint` must not drop any
        self.keeps = False
        #: Whether a `checkpoint` will run a part of the function again after it has ended
        self.is_run_again = False
        #: Each is called with the level just before it ends.
        self.epilogue: list[Callable[[Level], None]] = []
        self._by_hand: dict[int, Level] = {}
        self._reopened = 0

    @property
    def is_by_hand(self) -> bool:
        """Whether the user made the numbers of this level with `Dual(...)` or `Adjoint(...)`."""
        return self.rank > _GAP and self.rank % _GAP != 0

    def require_alive(self) -> None:
        if not self.alive:
            raise LostDerivativeError(
                explain(
                    "A traced value was used after the transform that made it had returned.",
                    "Return it from the function (see has_aux=True) instead of storing it, or "
                    "store dualad.stop_gradient(x).",
                )
            )


_innermost: ContextVar[Level] = ContextVar("dualad_level", default=Level(_GAP))  # noqa: B039


class new_level:
    """Opens a level above all others; its values are unusable once the block ends."""

    def __init__(self, directions: tuple[int, ...] = ()) -> None:
        self._level = Level(next(_ranks), directions)

    def __enter__(self) -> Level:
        self._level.outer = _innermost.get()
        self._token = _innermost.set(self._level)
        return self._level

    def __exit__(self, *_: object) -> None:
        try:
            while self._level.epilogue:
                self._level.epilogue.pop(0)(self._level)
        finally:
            self._level.alive = False
            _innermost.reset(self._token)


#: The level of the transform that is running in this thread or task
innermost = _innermost.get
_reopening = threading.Lock()


@contextmanager
def reopened(level: Level) -> Iterator[None]:
    """Inside this block, all is as it was while `level` was the innermost."""
    with _reopening:
        closed, each = [], level
        while each.outer is not None:
            if each._reopened or not each.alive:
                closed.append(each)
                each._reopened, each.alive = each._reopened + 1, True
            each = each.outer
    token = _innermost.set(level)
    try:
        yield
    finally:
        _innermost.reset(token)
        with _reopening:
            for each in closed:
                each._reopened -= 1
                each.alive = each._reopened > 0


def inside_transform() -> bool:
    return _innermost.get().rank > _GAP


def is_recording_kept() -> bool:
    """Whether a running transform reads its recording, which must then show each operation."""
    level: Level | None = _innermost.get()
    while level is not None and not level.keeps:
        level = level.outer
    return level is not None


def level_by_hand(parity: int, contents: list[Level]) -> Level:
    """The level of a number that the user makes around values of the levels `contents`.

    Numbers of one kind (`parity`) at one depth share a level, so that `Dual(2, 1) * Dual(3, 0)`
    has one perturbation. The level lies above the running transform's, so that the user can read
    the parts of whatever is computed from such a number.
    """
    below = max([_innermost.get(), *contents], key=lambda level: level.rank)
    rank = below.rank + 1 + (below.rank + 1 + parity) % 2
    level = Level(rank)
    level._by_hand = below._by_hand
    return below._by_hand.setdefault(rank, level)
