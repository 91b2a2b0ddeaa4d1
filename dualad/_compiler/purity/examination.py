"""Judging how long the trace of a function stays true.

The function is surveyed before it is traced. If all that it reaches is known, and tracing changes
none of it, one run decides. Otherwise it is traced again: state that has come to rest by then is a
cache or a scratch space, and state that moves on makes every run differ.
"""

from __future__ import annotations

import enum
import functools
import operator
import random
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from dualad._array.boundary import after_each_run
from dualad._compiler.purity.entropy import Entropy, watched
from dualad._compiler.purity.fields import Field, fields_of
from dualad._compiler.purity.namespaces import Location
from dualad._compiler.purity.state import Draws, Generator, State
from dualad._compiler.purity.survey import Survey, survey
from dualad._core.values import Handle, Value, is_tracer

Result = TypeVar("Result")

_UNSEEDED = "it takes fresh randomness from the system, as a generator without a seed does"


class Verdict(enum.Enum):
    #: The trace is true for as long as the examination `holds`.
    REUSABLE = enum.auto()
    #: The function reads what cannot be compared, so the trace is true for this call only.
    FOR_THIS_CALL = enum.auto()
    #: Each run moves state that the function reads, so only the function itself is right.
    MOVING = enum.auto()


@dataclass
class _Ongoing:
    """What the loops of a function need to know of its examination."""

    #: What the function writes to and never reads
    logs: frozenset[Location] = frozenset()
    #: The number of loops that this run has met
    loops: int = 0
    #: Why a loop was refused, by its number. A second run must refuse it too, to be the same.
    refused: dict[int, str] = field(default_factory=dict)


_ongoing: ContextVar[_Ongoing | None] = ContextVar("dualad_examination", default=None)


def _global_generators() -> list[tuple[Generator, str]]:
    return [
        (np.random.mtrand._rand, "NumPy's global generator"),
        (random._inst, "the generator of the module random"),
    ]


class _Snapshot:
    """All that a root reaches at one moment, with the positions of the random generators."""

    def __init__(self, root: Any, ignored: frozenset[Location] | None, found: Survey | None = None):
        self._root, self._ignored = root, ignored
        self.found = found or survey(root, ignored)
        self._state = self.found.state
        generators = self.found.generators + (_global_generators() if self.found.may_sample else [])
        labels = {id(generator): (generator, label) for generator, label in generators}
        self.draws = {Draws(generator): label for generator, label in labels.values()}

    def survey_again(self) -> Survey:
        return self.found if self._state.is_untouched() else survey(self._root, self._ignored)

    def later(self) -> _Snapshot:
        return _Snapshot(self._root, self._ignored, self.survey_again())

    def moved(self) -> list[Draws]:
        return [draws for draws in self.draws if draws.has_moved()]

    def change(self, later: Survey) -> str | None:
        """What differs in a `later` survey, or in the generators now, in the user's words."""
        if moved := self.moved():
            return f"it draws random numbers from {self.draws[moved[0]]}"
        label = None if later is self.found else self.found.difference(later)
        return label and f"it changes {label}"

    def restore(self) -> None:
        self.found.state.restore()
        for draws in self.moved():
            draws.rewind()

    def settle(self, seeded: list[Draws]) -> None:
        """Keep only the generators on whose position a trace that left them alone can depend.

        Those that were `seeded` gave the same trace from two positions.
        """
        ignored = {id(draws.generator) for draws in seeded}
        shared = {id(generator) for generator, _ in _global_generators()} if self.draws else set()
        self.draws = {
            draws: label
            for draws, label in self.draws.items()
            if (key := id(draws.generator)) not in ignored and self.found.may_peek(key in shared)
        }

    def holds(self, root: Any) -> bool:
        if self.draws and self.moved():
            return False
        is_own = root is None or _has_same_parts(root, self._root)
        if is_own and self._state.is_untouched():
            return True
        now = survey(self._root if is_own else root)
        if now.tokens != self.found.tokens or now.unknown:
            return False
        if is_own:
            self._state = now.state
        return True


def _has_same_parts(new: Any, old: Any) -> bool:
    """Whether two roots are the same objects, perhaps in new tuples and lists."""
    if new is old:
        return True
    if type(new) is not type(old) or type(new) not in (tuple, list) or len(new) != len(old):
        return False
    return all(map(operator.is_, new, old)) or all(map(_has_same_parts, new, old))


class Examination(Generic[Result]):
    def __init__(
        self,
        result: Callable[[], Result],
        verdict: Verdict,
        reason: str = "",
        snapshot: _Snapshot | None = None,
    ) -> None:
        self._result, self._snapshot = result, snapshot
        self.verdict = verdict
        #: Unless the verdict is `REUSABLE`, a clause that tells the user why not
        self.reason = reason

    @functools.cached_property
    def result(self) -> Result:
        """The trace. Look at the verdict first, since tracing may use up an iterator's item."""
        return self._result()

    @property
    def compared_bytes(self) -> int:
        """The size of the arrays that `holds` looks at."""
        return self._snapshot.found.state.array_bytes if self._snapshot else 0

    def holds(self, root: Any = None) -> bool:
        """Whether the trace is `REUSABLE`, and nothing has changed.

        `root` is given if it may consist of other objects now.
        """
        return self._snapshot is not None and self._snapshot.holds(root)


class _Run(NamedTuple, Generic[Result]):
    result: Result
    entropy: Entropy
    after: _Snapshot
    #: What it has changed, if anything
    change: str | None


def _run(run: Callable[[], Result], before: _Snapshot, watch: bool = True) -> _Run[Result]:
    """A run that fails leaves the state as it was, for whatever is run in its place.

    A trace calls the function once for each path. State that goes round, such as a sign that
    flips, may be back where it was by the end, so it is also looked at after the first call.
    """
    midway: list[Survey] = []
    totals = State()
    for place in before.found.names.accumulators:
        place.note(totals)

    def look() -> None:
        if not midway:
            midway.append(before.survey_again())

    token = after_each_run.set(look)
    try:
        watch = watch and before.found.may_take_entropy
        result, entropy = watched(run) if watch else (run(), Entropy.NONE)
    except BaseException:
        before.restore()
        raise
    finally:
        after_each_run.reset(token)
        totals.restore_if(_is_traced)  # or the next call would add to a dead tracer
    after = before.later()
    changes = (before.change(found) for found in (after.found, *midway))
    return _Run(result, entropy, after, next(filter(None, changes), None))


def _is_traced(item: Any) -> bool:
    return isinstance(item, Handle) or (isinstance(item, Value) and is_tracer(item))


def _uses_iterator(found: Survey) -> str | None:
    return found.iterator and f"it reads from the iterator, queue or open file {found.iterator}"


def _uses_unknown(found: Survey) -> str | None:
    return found.unknown and f"it reaches {found.unknown}, where a change cannot be seen"


def examine(
    root: Any, run: Callable[[], Result], same: Callable[[Result, Result], bool]
) -> Examination[Result]:
    """Call `run`, which traces a function that can read only what `root` reaches, and judge it.

    It may call `run` again, and ask whether the two traces are the `same`. If the verdict is
    `MOVING`, what the runs changed has been put back.
    """
    before = _Snapshot(root, None)
    if reason := _uses_iterator(before.found):
        return Examination(run, Verdict.MOVING, reason)
    token = _ongoing.set(ongoing := _Ongoing(before.found.logs))
    try:
        first = _run(run, before, watch=not before.found.unknown)  # the second is watched anyway
        after, seeded = first.after, before.moved()
        if first.entropy or first.change or before.found.unknown or after.found.unknown:
            ongoing.loops = 0
            reason = _uses_iterator(after.found) or _moves_on(run, same, first)
    finally:
        _ongoing.reset(token)
    if reason:
        after.restore()
        before.restore()
        return Examination(lambda: first.result, Verdict.MOVING, reason)
    if reason := _uses_unknown(after.found) or _uses_unknown(before.found):
        return Examination(lambda: first.result, Verdict.FOR_THIS_CALL, reason)
    after.settle(seeded)
    return Examination(lambda: first.result, Verdict.REUSABLE, snapshot=after)


def _moves_on(
    run: Callable[[], Result], same: Callable[[Result, Result], bool], first: _Run[Result]
) -> str | None:
    """Trace a second time, and say why that run is not like the first, if it is not."""
    cause = first.change or _uses_unknown(first.after.found)
    differs = f"{cause}, and two runs of it differ" if cause else "two runs of it differ"
    try:
        second = _run(run, first.after)
    except Exception:  # such as from a tracer that the first run has left behind
        return differs
    if second.change:
        return f"{second.change} in every run"
    if second.entropy is Entropy.FRESH:
        return _UNSEEDED
    return None if same(first.result, second.result) else differs


def without_side_effects(
    root: Any, run: Callable[[], Result], is_silent: bool = False
) -> tuple[Result | None, str | None]:
    """Call `run`, which traces a loop's body that can reach only what `root` reaches.

    If a reason comes back, one trace cannot stand for every iteration. The result is then None,
    and what the trace changed has been undone as far as that is possible. A log that the whole
    function under examination never reads does not count. Messages count if it `is_silent`.
    """
    ongoing = _ongoing.get() or _Ongoing()
    number = ongoing.loops = ongoing.loops + 1
    before = _Snapshot(root, ongoing.logs)
    if reason := _uses_iterator(before.found) or _uses_unknown(before.found):
        return None, reason
    if is_silent and before.found.may_report:
        return None, "it may print, log or warn"
    body = _run(run, before)
    reason = (
        _UNSEEDED if body.entropy is Entropy.FRESH else body.change or ongoing.refused.get(number)
    )
    if reason is None:
        return body.result, None
    ongoing.refused[number] = reason
    before.restore()
    return None, reason


class Watch:
    """Notices the side effects of code that runs from now on, and can reach only `root`."""

    def __init__(self, root: Any, ignores_logs: bool) -> None:
        self._logs = (_ongoing.get() or _Ongoing()).logs
        self._before = _Snapshot(root, self._logs if ignores_logs else frozenset())
        #: If set, the reason why an effect might go unseen
        self.obstacle = _uses_iterator(self._before.found) or _uses_unknown(self._before.found)

    def fields(self) -> list[Field]:
        """All but the logs, which are the user's to read afterwards."""
        return [x for x in fields_of(self._before.found) if x.location not in self._logs]

    def undo(self) -> str | None:
        """Put back what has changed, as far as that is possible, and say what it was."""
        if reason := self._before.change(self._before.survey_again()):
            self._before.restore()
        return reason
