"""Keeping the traces of a function for as long as they are true."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dualad._compiler.pipeline.arguments import Arguments
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.traces import Function, Known, Trace, trace
from dualad._compiler.purity.examination import Examination, Verdict, examine
from dualad.errors import TraceError, explain

_ENTRIES_KEPT = 16


class StateMoves(TraceError):
    """Each run of the function differs from the last, so that no trace can stand for it."""

    def __init__(self, reason: str) -> None:
        way_out = "Pass what changes, such as the random numbers, as an argument."
        super().__init__(explain(f"One trace cannot stand for this function: {reason}.", way_out))


@dataclass(eq=False)
class Entry:
    """What is known for one signature, while the function and the static values stay the same."""

    signature: Hashable
    #: None if nothing here can go stale
    examination: Examination[Trace] | None = None
    #: A batch keeps the one trace that has all its paths, and `jit` a replay for each path.
    items: list[Any] = field(default_factory=list)
    #: For `jit`: set once no more is traced, to the plan for whatever is left
    closed: Any = None


class TraceCache:
    """Threads may race to make an entry, and either result is right."""

    def __init__(self, function: Function, for_proof: bool = False, progress: Any = "auto") -> None:
        self._function, self._for_proof, self._progress = function, for_proof, progress
        self._entries: list[Entry] = []

    def find(self, signature: Hashable, static: Sequence[Any]) -> Entry | None:
        """A proof's cache lasts only as long as the proof, so it is not checked."""
        root = (self._function, static) if static else None
        for entry in self._entries:
            if entry.signature == signature and (
                entry.examination is None or self._for_proof or entry.examination.holds(root)
            ):
                return entry
        return None

    def keep(self, entry: Entry, replaced: Entry | None = None) -> None:
        others = (other for other in self._entries if other is not entry and other is not replaced)
        self._entries = [entry, *others][:_ENTRIES_KEPT]

    def examined(
        self, arguments: Arguments, static: Sequence[Any], known: Known | None = None
    ) -> Examination[Trace]:
        """A new trace, with the verdict on how long it stays true."""
        known = known or Known()  # a second run must convert what the first did
        run = partial(trace, self._function, arguments, known, self._for_proof)
        with waiting("Tracing", self._progress):
            found = examine((self._function, static), run, Trace.is_same)
        if found.verdict is Verdict.MOVING:
            raise StateMoves(found.reason)
        return found

    def get(self, arguments: Arguments, context: Hashable) -> tuple[Trace, Arguments]:
        """A trace for a batch, and the arguments in the roles that it gives them."""
        static = arguments.without_shared()
        has_shared = static.roles != arguments.roles
        for form in (arguments, static) if has_shared else (arguments,):
            if entry := self.find((form.signature, context), form.static):
                return entry.items[0], form
        try:
            return self.widened(None, arguments, context), arguments
        except TypeError as error:  # TraceError and LostDerivativeError among them
            if not has_shared or isinstance(error, StateMoves):
                raise
        # The function may need the numbers of its shared data, as in `math.exp(rate)`. They are the
        # same for all points, so it can have them, at the price of a trace for each new value.
        return self.widened(None, static, context), static

    def widened(self, old: Trace | None, arguments: Arguments, context: Hashable) -> Trace:
        """A trace with the paths of `old` and of these rows, or `old` itself if they add none."""
        found = self.examined(arguments, arguments.static, old.known if old else None)
        new = found.result
        if old is not None and new.count <= old.count:
            old.overflow, old.too_deep = new.overflow, new.too_deep
            return old
        if not new.captured and (found.verdict is Verdict.REUSABLE or self._for_proof):
            replaced = next((x for x in self._entries if old and x.items[0] is old), None)
            self.keep(Entry((arguments.signature, context), found, [new]), replaced)
        return new
