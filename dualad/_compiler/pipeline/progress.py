"""The progress bar of a batch, and the clock that shows while it is traced and compiled."""

from __future__ import annotations

import math
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

#: With progress="auto", the bar appears after this many seconds.
_PATIENCE = 2.0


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


@contextmanager
def waiting(stage: str, setting: Any, is_brief: bool = False) -> Iterator[None]:
    """A compiler cannot report its progress, so another thread shows how long it has taken."""
    if is_brief or not wants_bar(setting, -math.inf):
        yield
        return
    ended, start = threading.Event(), time.monotonic()

    def show() -> None:
        if not ended.wait(_PATIENCE):
            with new_bar(bar_format="{desc}", leave=False) as bar:
                while not ended.is_set():
                    bar.set_description_str(f"{stage}: {time.monotonic() - start:.0f} s")
                    ended.wait(0.5)

    clock = threading.Thread(target=show, daemon=True)
    clock.start()
    try:
        yield
    finally:
        ended.set()
        clock.join()


class Progress:
    """Counts the rows that are done."""

    def __init__(self, setting: Any, total: int) -> None:
        self._setting, self._total = setting, total
        self.done, self._start = 0, time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, count: int) -> None:
        self.done += count
        if self._bar is not None:
            self._bar.update(self.done - self._bar.n)
            return
        is_worth_showing = self.done < self._total or self._setting is True
        if is_worth_showing and wants_bar(self._setting, self._start):
            self._bar = new_bar(total=self._total, initial=self.done, unit="point")
