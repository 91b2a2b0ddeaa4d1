"""Python's own `if` and `while` in a trace: a run for each path, and `where` to join them.

When the function asks for the truth of a symbol, `Paths` looks at a sample of the rows. If they
disagree, it follows the larger part and leaves the other for a later run. All runs record into one
graph, so what they have in common is computed once. A row that leaves the paths that were run gets
the status `MISSED`, and the caller traces again with such rows in the sample.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.capture.sample import Sample
from dualad._compiler.capture.tracer import GraphBuilder, Tracer
from dualad._compiler.ir.graph import CONSTANT
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, shape_of, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad.errors import TraceError, explain, needs_numbers, user_line

#: A row's status is a sum of these.
MISSED, STUCK = 1, 2

#: Every path is computed for every row, so beyond these a kernel no longer pays.
_MOST_PATHS, _MOST_NODES = 64, 30_000
_MOST_DECISIONS = 2_000
#: In a loop's body there is no sample, so both sides of every branch are run.
_MOST_BLIND_PATHS = 32

EXPLICIT_FORMS = (
    "Write it with np.where, np.minimum or np.maximum, dualad.while_loop or dualad.fori_loop, or "
    "np.take on a shared table. These never fork."
)


@dataclass(eq=False)
class Branch:
    """A place in the tree of decisions. It holds no symbols, so it outlives its trace."""

    sides: dict[bool, Branch] = field(default_factory=dict)
    #: What an index or mask is compared with here
    observed: Any = None


class _Run(NamedTuple):
    """A path that waits to be traced."""

    decisions: list[bool]
    #: The rows of the sample that take it
    rows: Any
    #: Their number, or infinity if an earlier trace had this path. The heaviest is run first.
    weight: float
    #: The user's line at its last decision
    line: str


class _TooDeep(BaseException):
    """Unwinds the user's function, past its own `except Exception`."""


class Paths:
    """Decides the branches of one graph. `known` has the paths of an earlier trace, to keep."""

    def __init__(
        self, recorder: GraphBuilder, sample: Sample | None, known: Branch | None = None
    ) -> None:
        self._recorder, self._sample, self._known = recorder, sample, known
        recorder.paths = self
        self.root = Branch()
        #: Set if rows were left on paths that did not fit: the line at which most of them turn off
        self.overflow: str | None = None
        #: Whether a path was given up for its length
        self.too_deep = False
        #: The user's line at the latest decision
        self.last_line = ""
        self._waiting = [_Run([], np.True_, math.inf, "")]
        # The test at each fork, and the results and status at each end
        self._tests: dict[Branch, Tracer] = {}
        self._ends: dict[Branch, list[Number]] = {}

    def _begin(self, run: _Run) -> None:
        self._plan, self._rows = run.decisions, run.rows
        self._here, self._guide = self.root, self._known
        self._taken: list[bool] = []
        self._conditions: list[Number] = []
        # By node: the truth of each test on this path, and the numbers of each index or mask
        self._decided: dict[int, bool] = {}
        self._earlier: dict[int, Any] = {}
        #: For each loop on this path, whether it ran out of rounds
        self.stuck: list[Number] = []
        #: For each index on this path, whether it is out of bounds
        self.faults: list[Number] = []

    def condition(self) -> Number:
        """Whether a row is on the path that is being run, so far."""
        taken: Number = np.True_
        for test in self._conditions:
            taken = m.logical_and(taken, test)
        return taken

    def require(self, test: Number) -> None:
        """From here on, only the rows for which `test` holds count."""
        self._conditions.append(test)

    def decide(self, test: Tracer) -> bool:
        if test._node.primitive is CONSTANT:
            return bool(test._node.params)
        if test._index in self._decided:
            return self._decided[test._index]
        if len(self._taken) >= _MOST_DECISIONS:
            self.overflow, self.too_deep = user_line(), True
            raise _TooDeep
        replayed = len(self._taken) < len(self._plan)
        outcome = self._plan[len(self._taken)] if replayed else self._choose(test)
        self._require_same(self._tests.setdefault(self._here, test), test)
        self._decided[test._index] = outcome
        self._taken.append(outcome)
        self._conditions.append(test if outcome else m.logical_not(test))
        self._here = self._here.sides.setdefault(outcome, Branch())
        self._guide = self._guide and self._guide.sides.get(outcome)
        return outcome

    def _require_same(self, before: Tracer, now: Tracer) -> None:
        """The runs can be joined only if they agree on what they have in common."""
        if before._index != now._index and self._sample is not None:
            old, new = self._sample.outcomes(before), self._sample.outcomes(now)
            if np.any(old[True] != new[True]):
                raise needs_numbers("A branch on something that changes from run to run")

    def _choose(self, test: Tracer) -> bool:
        possible = self._sample.outcomes(test) if self._sample else {True: True, False: True}
        self.last_line = user_line()
        options = []
        for outcome, mask in possible.items():
            rows = self._rows & mask
            weight = math.inf if self._guide and outcome in self._guide.sides else rows.sum()
            if weight:
                options.append(_Run([*self._taken, outcome], rows, weight, self.last_line))
        *others, chosen = sorted(options, key=lambda run: run.weight)  # a tie goes to False
        self._waiting += others
        self._rows = chosen.rows
        return chosen.decisions[-1]

    def numbers(self, symbol: Tracer) -> Any:
        """The whole numbers or truth values of `symbol`. Each value has a path of its own."""
        if self._sample is None or self._recorder.intervals:
            self._recorder.refused_numbers()
            raise TraceError(
                explain(
                    "Over intervals, a mask or a Python index cannot depend on the point.",
                    "Select with np.where(mask, a, b), and pass tables to batch as shared arrays.",
                )
            )
        while symbol._index not in self._earlier:
            here = self._here
            if here.observed is None:
                here.observed = self._guide and self._guide.observed
            if here.observed is None:
                value = self._sample.of(symbol)
                value = np.broadcast_to(value, (self._sample.rows, *symbol.shape))
                here.observed = np.array(value[np.argmax(self._rows)], symbol.dtype)
            observed, test = here.observed, unwrap(np.all(m.equal(symbol, here.observed)))
            self._decided.pop(test._index, None)  # each value that is tried has its own place
            if self.decide(test):
                self._earlier[symbol._index] = observed
        return self._earlier[symbol._index].copy()[()]

    def explore(
        self, function: Callable[[], tuple[list[Number], TreeDef]]
    ) -> tuple[list[Number], TreeDef, Number]:
        """The results of `function` over all paths, their structure, and each row's status."""
        outline = None
        most = _MOST_PATHS if self._sample else _MOST_BLIND_PATHS
        while self._waiting and len(self._ends) < most:
            if self._ends and (self.too_deep or len(self._recorder.nodes) > _MOST_NODES):
                break
            run = max(self._waiting, key=lambda run: run.weight)
            self._waiting = [other for other in self._waiting if other is not run]
            self._begin(run)
            try:
                results, tree = function()
            except _TooDeep:
                continue
            shapes = list(map(shape_of, results))
            if outline not in (None, (tree, shapes)):
                raise ValueError(
                    "the function's result has another structure or shape on another branch: "
                    f"{outline[1]} and {shapes}"
                )
            outline = tree, shapes
            self._ends[self._here] = [*results, self._status()]
        if self._waiting and not self.overflow:
            self.overflow = Counter(run.line for run in self._waiting).most_common(1)[0][0]
        if outline is None or (self.overflow and self._sample is None):
            raise TooManyPaths(self.overflow or "", self.too_deep)
        *results, status = self._joined()
        return results, outline[0], status

    def _status(self) -> Number:
        status: Number = 0.0
        for flags, code in ((self.faults, MISSED), (self.stuck, STUCK)):
            if flags:
                raised = np.any(np.stack(flags))
                status = m.add(status, WHERE(raised, float(code), 0.0))
        return status

    def _joined(self) -> list[Number]:
        """Joins the paths' results from the leaves up, and drops the branches that have none."""
        order, joined = [self.root], dict(self._ends)
        for branch in order:
            order += branch.sides.values()
        for branch in reversed(order):
            branch.sides = {key: side for key, side in branch.sides.items() if side in joined}
            if branch.sides:
                some = joined[next(iter(branch.sides.values()))]
                missed = [*some[:-1], float(MISSED)]
                sides = {outcome: joined[side] for outcome, side in branch.sides.items()}
                yes, no = sides.get(True, missed), sides.get(False, missed)
                test = self._tests[branch]
                joined[branch] = [
                    a if a is b else WHERE(test, a, b) for a, b in zip(yes, no, strict=True)
                ]
        return joined[self.root]

    @property
    def count(self) -> int:
        return len(self._ends)


class TooManyPaths(TraceError):
    """Not even one path could be traced to its end, or a loop's body has too many."""

    def __init__(self, line: str, too_deep: bool = False) -> None:
        super().__init__(f"This branch gives too many paths to trace:{line}\n{EXPLICIT_FORMS}")
        self.line, self.too_deep = line, too_deep
