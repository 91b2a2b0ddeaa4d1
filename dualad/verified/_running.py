"""Driving a search: its limits, Ctrl-C and its progress bar."""

from __future__ import annotations

import math
import operator
import time
from typing import Any, Protocol

import numpy as np

from dualad._compiler.pipeline.progress import check_progress, new_bar, wants_bar
from dualad._core.fpu import default_environment

MOST_BOXES = 1_000_000
#: The boxes of one round: enough to outweigh its fixed cost, and few enough to end in time
FEWEST_AT_ONCE, _MOST_AT_ONCE = 512, 1 << 16
_ROUND_SECONDS = 0.25


class Search(Protocol):
    @property
    def waiting(self) -> int:
        """The boxes that still need work."""

    def step(self, count: int, most_boxes: int) -> tuple[int, bool]:
        """Work on up to `count` of them. Gives how many, and whether `most_boxes` stopped it.

        It changes its state in one assignment, so that an interrupt leaves that whole.
        """


class Limits:
    def __init__(self, tol: float, timeout: float | None, max_boxes: int, progress: Any) -> None:
        check_progress(progress)
        if not tol >= 0 or not (timeout is None or timeout >= 0) or operator.index(max_boxes) < 1:
            raise ValueError("tol and timeout cannot be negative, and max_boxes must be positive")
        self._max_boxes, self._progress, self._start = max_boxes, progress, time.monotonic()
        self._deadline = math.inf if timeout is None else self._start + timeout
        self._reason = f"stopped at the timeout of {timeout} s"
        #: The boxes that have been evaluated
        self.count = 0

    def run(self, search: Search) -> str | None:
        """Run `search` to its end, or say why it was stopped. It always gets one round."""
        at_once, bar, before = 4096, None, self.count
        try:
            while search.waiting:
                began = time.monotonic()
                if self.count > before and began >= self._deadline:
                    return self._reason
                with default_environment(), np.errstate(all="ignore"):
                    count, is_full = search.step(at_once, self._max_boxes)
                self.count += count
                if is_full:
                    return f"stopped at max_boxes={self._max_boxes:,}"
                if count == at_once:
                    pace = min(_ROUND_SECONDS / max(time.monotonic() - began, 1e-6), 2)
                    at_once = int(np.clip(at_once * pace, 64, _MOST_AT_ONCE))
                if bar is None and wants_bar(self._progress, self._start):
                    bar = new_bar(unit="box")
                if bar is not None:
                    bar.set_postfix(waiting=search.waiting, refresh=False)
                    bar.update(self.count - bar.n)
        except KeyboardInterrupt:
            self._deadline, self._reason = -math.inf, "stopped by Ctrl-C"
            return self._reason
        finally:
            if bar is not None:
                bar.close()
        return None
