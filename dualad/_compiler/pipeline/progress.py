"""What happens between the chunks of a batch: a progress bar, and a stop at endless loops."""

from __future__ import annotations

import sys
import time
import warnings
from typing import Any

import numpy as np

from dualad._compiler.capture.loops import never_ends
from dualad._compiler.capture.paths import STUCK

#: With progress="auto", the bar appears after this many seconds.
_PATIENCE = 2.0
_ROWS_NAMED = 10


def check_progress(progress: Any) -> None:
    if progress != "auto" and not isinstance(progress, bool):
        raise ValueError(f"progress must be 'auto', True or False, not {progress!r}")


def wants_bar(setting: Any, start: float) -> bool:
    """Whether a run that began at the time `start` should show a bar by now."""
    if setting != "auto":
        return bool(setting)
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    watched = in_notebook or bool(getattr(sys.stderr, "isatty", bool)())
    return watched and time.monotonic() - start > _PATIENCE


def new_bar(**options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that a notebook lacks widgets
        from tqdm.auto import tqdm
    return tqdm(unit_scale=True, **options)


class Progress:
    """Counts the rows that are done. `numbers` gives their places in the user's batch."""

    def __init__(self, setting: Any, total: int, numbers: Any = None) -> None:
        self._setting, self._total, self._numbers = setting, total, numbers
        self._done, self._start = 0, time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def restart(self) -> None:
        self._done = 0

    def row(self, i: Any) -> Any:
        return i if self._numbers is None else self._numbers[i]

    def advance(self, count: int, status: Any = None) -> None:
        if status is not None and np.max(status, initial=0) >= STUCK:
            self._report(np.unique(self.row(self._done + np.flatnonzero(status >= STUCK))), count)
        self._done += count
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
            return
        is_worth_showing = self._done < self._total or self._setting is True
        if is_worth_showing and wants_bar(self._setting, self._start):
            self._bar = new_bar(total=self._total, initial=self._done, unit="point")

    def _report(self, rows: Any, count: int) -> None:
        more = f" and {len(rows) - _ROWS_NAMED} more" if len(rows) > _ROWS_NAMED else ""
        rest = "; later rows were not run" if self._done + count < self._total else ""
        raise never_ends(f" in the rows {rows[:_ROWS_NAMED].tolist()}{more}{rest}")
