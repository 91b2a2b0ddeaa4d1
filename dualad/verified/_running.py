"""Driving a search: its limits, Ctrl-C and its progress bar."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from dualad._compiler.pipeline.progress import check_progress, new_bar, wants_bar
from dualad._core.fpu import default_environment

MOST_BOXES = 1_000_000
#: The boxes of one round: enough to outweigh its fixed cost, and few enough to end in time
FEWEST_AT_ONCE, _MOST_AT_ONCE = 256, 1 << 16
_ROUND_SECONDS = 0.25
#: No array of a round should have many more numbers than this.
_NUMBERS_AT_ONCE = 1 << 21

_callers_modes: ContextVar[Any] = ContextVar("dualad_errstate", default=None)


class OutOfTime(Exception):
    """The timeout passed inside a round, which is then abandoned."""


class Search(Protocol):
    #: The size of the largest array that a round makes for one box, or its `matrix_numbers`
    numbers: int

    @property
    def waiting(self) -> int:
        """The boxes that still need work."""

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        """Work on up to `count` of them. Gives how many, and whether `most_boxes` stopped it.

        It changes its boxes in one assignment, so that an interrupt leaves them whole.
        """


@contextmanager
def quiet_arithmetic() -> Iterator[None]:
    """NumPy rounds to nearest and does not warn, as the proofs' own arithmetic requires."""
    token = _callers_modes.set(_callers_modes.get() or np.geterr())
    try:
        with default_environment(), np.errstate(all="ignore"):
            yield
    finally:
        _callers_modes.reset(token)


def callers_errstate() -> np.errstate:
    """The modes from outside the proof. They decide which handlers the user's function reaches."""
    return np.errstate(**_callers_modes.get() or {})


def rows_at_once(numbers: int) -> int:
    """How many boxes to take together, if each needs arrays of that many numbers."""
    return int(np.clip(_NUMBERS_AT_ONCE // max(numbers, 1), 1, _MOST_AT_ONCE))


def matrix_numbers(order: int) -> int:
    """What a matrix counts for. A large one counts more, as no clock can stop its factoring."""
    return order**2 * max(1, order // 40)


class Throttle:
    """Lets a costly test rest for ever more rounds, as long as it does little."""

    def __init__(self) -> None:
        self._rest = self._next_rest = 0

    def is_due(self) -> bool:
        self._rest -= 1
        return self._rest < 0

    def report(self, helped: bool) -> None:
        self._rest = self._next_rest = 0 if helped else min(2 * self._next_rest + 1, 7)


class Limits:
    def __init__(
        self,
        tol: Any = 0.0,
        timeout: float | None = None,
        max_boxes: int = MOST_BOXES,
        progress: Any = False,
    ) -> None:
        check_progress(progress)
        is_sound = np.all(np.greater_equal(tol, 0)) and (timeout is None or timeout >= 0)
        if not is_sound or operator.index(max_boxes) < 1:
            raise ValueError("tol and timeout cannot be negative, and max_boxes must be positive")
        self._max_boxes, self._progress, self._start = max_boxes, progress, time.monotonic()
        self._deadline = math.inf if timeout is None else self._start + timeout
        #: When `check` begins to raise. That is never, outside `until`.
        self._alarm = math.inf
        #: Why the time is up, once it is
        self.reason = f"stopped at the timeout of {timeout} s"
        #: The boxes that have been evaluated
        self.count = 0

    @property
    def has_deadline(self) -> bool:
        return self._alarm < math.inf

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        if time.monotonic() >= self._alarm:
            raise OutOfTime

    @contextmanager
    def until(self, grace: float = 0.0) -> Iterator[None]:
        """The block is abandoned at Ctrl-C, or at a `check` this many seconds after the timeout."""
        self._alarm = self._deadline + grace
        try:
            with quiet_arithmetic():
                yield
        except OutOfTime:
            pass
        except KeyboardInterrupt:
            self._deadline, self.reason = time.monotonic(), "stopped by Ctrl-C"
        finally:
            self._alarm = math.inf

    def run(self, search: Search, share: float = 1.0) -> str | None:
        """Run `search` to its end, or say why it was stopped.

        It gets that `share` of the time that is left, and then finishes its round.
        """
        most, bar = rows_at_once(search.numbers), None
        at_once, pause = min(2048, most), time.monotonic() + share * self.seconds_left
        with self.until():
            try:
                while search.waiting:
                    self.check()
                    began = time.monotonic()
                    count, is_full = search.step(at_once, self._max_boxes)
                    self.count += count
                    if is_full:
                        return f"stopped at max_boxes={self._max_boxes:,}"
                    if time.monotonic() >= pause:
                        break
                    if count == at_once:
                        pace = np.clip(_ROUND_SECONDS / (time.monotonic() - began + 1e-6), 0.5, 2)
                        at_once = min(max(int(at_once * pace), FEWEST_AT_ONCE), most)
                    if bar is None and wants_bar(self._progress, self._start):
                        bar = new_bar(unit="box")
                    if bar is not None:
                        bar.set_postfix(waiting=search.waiting, refresh=False)
                        bar.update(self.count - bar.n)
            finally:
                if bar is not None:
                    bar.close()
        return self.reason if search.waiting else None
