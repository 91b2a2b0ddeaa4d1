"""Python's own `if` and `while` in a trace: a run for each path, and `where` to join them.

When the function asks for the truth of a tracer, `Paths` looks at a sample of the rows. If they
disagree, it follows the larger part and leaves the other for a later run. All runs record into one
graph, so what they have in common is computed once. A row that leaves the paths that were run
fails a guard, and the caller traces again with such rows in the sample. A path on which the
function raises becomes an assertion that no row takes it.

A region has no sample, so both sides of each of its branches are run.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualad._adapt.probing import is_caught, is_probe
from dualad._compiler.capture.sample import Sample
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.builder import Control, GraphBuilder
from dualad._compiler.ir.control import ASSERT, Failure
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.tracer import variable
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Primitive, Traced, shape_of, unwrap
from dualad._rules.chain import WHERE
from dualad._rules.elementwise import m
from dualad.errors import DualadError, TraceError, explain, needs_numbers, user_line

#: Every path is computed for every row, so beyond these a kernel no longer pays.
_MOST_PATHS, _MOST_NODES = 64, 30_000
_MOST_DECISIONS = 2_000
_MOST_PATHS_IN_REGION = 32
#: Where a graph passes this many nodes, the user's line is noted as a cause of its length.
_LONG = 5_000
#: A longer trace would take minutes to make and to lower.
LONGEST_TRACE = 500_000

EXPLICIT_FORMS = (
    "Write it with np.where, np.minimum or np.maximum, dualad.while_loop or dualad.fori_loop, or "
    "np.take on a shared table. These never fork."
)


@dataclass(eq=False)
class Branch:
    """A place in the tree of decisions. It holds no tracers, so it outlives its trace."""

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


class Overlong(BaseException):
    """Unwinds the user's function too. Its argument is the line at which the trace is too long."""


class TooManyPaths(TraceError):
    """Not even one path could be traced to its end, or a region has too many."""

    def __init__(self, line: str, too_deep: bool = False) -> None:
        super().__init__(too_many_paths(line))
        self.too_deep = too_deep


def too_many_paths(line: str) -> str:
    return f"This branch gives too many paths to trace:{line}\n{EXPLICIT_FORMS}"


class FormsDiffer(ValueError):
    """No engine can stack the results of a function whose branches give different forms."""


def require_same_form(old: tuple[TreeDef, list[Any]], new: tuple[TreeDef, list[Any]]) -> None:
    """Each is the structure of a result, and the shapes of its leaves."""
    if old != new:
        raise FormsDiffer(
            "the function's result has another structure or shape on another branch: "
            f"{old[1]} and {new[1]}"
        )


class Paths(Control):
    """Decides the branches of one graph.

    The function's own graph has a `sample`, and keeps the paths that are `known` from an earlier
    trace. That of a region has the control of the `outer` graph instead.
    """

    def __init__(
        self,
        builder: GraphBuilder,
        state: CaptureState,
        sample: Sample | None = None,
        known: Branch | None = None,
        outer: Control | None = None,
    ) -> None:
        self._builder, self.state, self._sample = builder, state, sample
        self._known, self._outer = known, outer or Control()
        builder.control = self
        self.root = Branch()
        #: Set if rows were left on paths that did not fit: the line at which most of them turn off
        self.overflow: str | None = None
        #: Whether a path was given up for its length
        self.too_deep = False
        #: The user's line at the latest decision
        self.last_line = ""
        self._waiting = [_Run([], np.True_, math.inf, "")]
        # The test at each fork, and the results at each end, which are None where it raised
        self._tests: dict[Branch, Traced] = {}
        self._ends: dict[Branch, list[Number] | None] = {}

    @property
    def count(self) -> int:
        return len(self._ends)

    @property
    def decisions(self) -> int:
        """Their number so far on the path that is being traced."""
        return len(self._taken)

    @property
    def is_region(self) -> bool:  # type: ignore[override]
        return self._sample is None

    @property
    def intervals(self) -> bool:
        return self._builder.intervals

    def _begin(self, run: _Run) -> None:
        self._plan, self._rows = run.decisions, run.rows
        self._here, self._guide = self.root, self._known
        self._taken: list[bool] = []
        # The tests on this path that `_condition` does not cover yet
        self._pending: list[tuple[Number, bool]] = []
        self._condition: Number | None = None
        # The truth of each test on this path, and the numbers of each index or mask
        self._decided: dict[Var, bool] = {}
        self._earlier: dict[Var, Any] = {}

    def assume(self, test: Number) -> None:
        """From here on, only the rows for which `test` holds count."""
        self._pending.append((test, True))

    def condition(self) -> Number:
        taken = self._outer.condition() if self._condition is None else self._condition
        for test, outcome in self._pending:
            taken = m.logical_and(taken, test if outcome else m.logical_not(test))
        self._condition, self._pending = taken, []
        flow = self.state.flow
        return functools.reduce(m.logical_and, flow.tests(self) if flow else (), taken)

    def require(self, condition: Number, failure: Failure = Failure.CHECK) -> None:
        builder = self._builder
        if not builder.value_of(variable(builder, condition)):
            self._assert(m.logical_or(m.logical_not(self.condition()), condition), failure)

    def _assert(self, condition: Number, failure: Failure) -> None:
        builder = self._builder
        if not builder.value_of(var := variable(builder, condition)):
            builder.emit(ASSERT, [var], failure, [])

    def raise_unless(self, condition: Number, error: Exception) -> None:
        if not self._builder.intervals:
            self.require(condition)
        elif is_caught(error):
            if self._sample is None:  # the handler may lie outside the region
                raise self._refusal("An error that is caught cannot be traced in a loop's body.")
            if not condition:
                raise error

    def note(self, primitive: Primitive) -> None:
        state = self.state
        if state.flow is not None:
            state.flow.before_primitive(primitive)
        if primitive.name not in state.lines:
            state.lines[primitive.name] = user_line()
        if len(self._builder.nodes) >= _LONG and not state.long_at:
            state.long_at = user_line()
        self.expect(0)

    @property
    def size(self) -> int:
        """The number of nodes so far."""
        return len(self._builder.nodes)

    def expect(self, nodes: int, line: str = "") -> None:
        """Give the trace up if it has no room for so many more `nodes`."""
        if self.size + nodes > LONGEST_TRACE:
            raise Overlong(line or user_line())

    def note_text(self) -> None:
        if self.state.flow is not None:
            self.state.flow.before_text()

    def example(self, var: Var) -> Any:
        if self._sample is None:
            return super().example(var)
        value: Any = self._sample.of(var)
        return np.broadcast_to(value, (self._sample.rows, *var.shape))[0]

    def note_checkpoint(self) -> None:
        self.state.has_checkpoints = True

    @property
    def is_at_one_point(self) -> bool:  # type: ignore[override]
        return self.state.is_at_one_point

    def knows(self, test: Traced) -> bool:
        var = variable(self._builder, test)
        return var in self._decided or self._builder.value_of(var) is not None

    def decide(self, test: Traced) -> bool:
        var = variable(self._builder, test)
        if var in self._decided:
            return self._decided[var]
        if self.state.flow is not None:
            self.state.flow.before_fork(self)
        if len(self._taken) >= _MOST_DECISIONS:
            self.overflow, self.too_deep = user_line(), True
            raise _TooDeep
        replayed = len(self._taken) < len(self._plan)
        outcome = self._plan[len(self._taken)] if replayed else self._choose(var)
        self._require_same(variable(self._builder, self._tests.setdefault(self._here, test)), var)
        self._decided[var] = outcome
        self._taken.append(outcome)
        self._pending.append((test, outcome))
        self._here = self._here.sides.setdefault(outcome, Branch())
        self._guide = self._guide and self._guide.sides.get(outcome)
        return outcome

    def _require_same(self, before: Var, now: Var) -> None:
        """The runs can be joined only if they agree on what they have in common."""
        if before is not now and self._sample is not None:
            old, new = self._sample.outcomes(before), self._sample.outcomes(now)
            if np.any(old[True] != new[True]):
                raise needs_numbers("A branch on something that changes from run to run")

    def _choose(self, test: Var) -> bool:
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

    def _refusal(self, problem: str) -> TraceError:
        self.state.refusals += 1
        way_out = "Select with np.where(mask, a, b), and pass tables to batch as shared arrays."
        return TraceError(explain(problem, way_out))

    def numbers(self, x: Traced, as_index: bool) -> Any:
        """Each value that `x` has in the sample gets a path of its own."""
        if as_index and not self.state.is_adapted:
            self.state.wants_adapt = True
            raise IndexError("a plain array cannot take a traced index")
        if self._sample is None:
            raise self._refusal("A mask, a slice or a Python index depends on the iteration.")
        if self._builder.intervals:
            raise self._refusal(
                "Over intervals, a mask or a Python index cannot depend on the point."
            )
        var = variable(self._builder, x)
        while var not in self._earlier:
            here = self._here
            if here.observed is None:
                here.observed = self._guide and self._guide.observed
            if here.observed is None:
                value: Any = self._sample.of(var)
                value = np.broadcast_to(value, (self._sample.rows, *var.shape))
                here.observed = np.array(value[np.argmax(self._rows)], var.dtype)
            observed = here.observed
            matches: Any = m.equal(x, observed)
            test = unwrap(np.all(matches))
            assert isinstance(test, Traced)
            # Each value that is tried has its own place in the tree.
            self._decided.pop(variable(self._builder, test), None)
            if self.decide(test):
                self._earlier[var] = observed
        return self._earlier[var].copy()[()]

    def explore(
        self, function: Callable[[], tuple[list[Number], TreeDef]]
    ) -> tuple[list[Number], TreeDef]:
        """The results of `function` over all paths, and their structure."""
        form, errors = None, []
        most = _MOST_PATHS if self._sample else _MOST_PATHS_IN_REGION
        while self._waiting and len(self._ends) < most:
            if self._ends and (self.too_deep or len(self._builder.nodes) > _MOST_NODES):
                break
            run = max(self._waiting, key=lambda run: run.weight)
            self._waiting = [other for other in self._waiting if other is not run]
            self._begin(run)
            refusals = self.state.refusals
            try:
                results, tree = function()
            except _TooDeep:
                continue
            except Exception as error:
                if not self._is_the_functions(error) or self.state.refusals > refusals:
                    raise
                errors.append(error)
                self.require(np.False_)
                self._ends[self._here] = None
                continue
            form = form or (tree, list(map(shape_of, results)))
            require_same_form(form, (tree, list(map(shape_of, results))))
            self._ends[self._here] = results
        if self._waiting and not self.overflow:
            self.overflow = Counter(run.line for run in self._waiting).most_common(1)[0][0]
        if form is None and errors:
            raise errors[0]
        if form is None or (self.overflow and self._sample is None):
            raise TooManyPaths(self.overflow or "", self.too_deep)
        return self._joined(), form[0]

    def _is_the_functions(self, error: Exception) -> bool:
        """Whether a row on this path would meet `error` too. The others are limits of tracing.

        A box that may raise has no enclosure, so there the error ends the capture.
        """
        is_ours = isinstance(error, DualadError | TypeError) or is_probe(error)
        over_boxes = self._builder.intervals and self._sample is not None
        return not (is_ours or over_boxes or self.state.wants_adapt)

    @np.errstate(all="ignore")
    def _joined(self) -> list[Number]:
        """Joins the paths' results from the leaves up, and guards against all other paths."""
        order, joined = [self.root], dict(self._ends)
        is_traced: dict[Branch | None, Number] = dict.fromkeys(joined, np.True_) | {None: np.False_}
        for branch in order:
            order += branch.sides.values()
        for branch in reversed(order):
            branch.sides = {key: side for key, side in branch.sides.items() if side in joined}
            if branch.sides:
                test, sides = self._tests[branch], [branch.sides.get(k) for k in (True, False)]
                is_traced[branch] = _either(test, *(is_traced[side] for side in sides))
                yes, no = (joined[side] if side else None for side in sides)
                if yes is None or no is None:
                    joined[branch] = no if yes is None else yes
                else:
                    joined[branch] = [_either(test, a, b) for a, b in zip(yes, no, strict=True)]
        self._assert(is_traced[self.root], Failure.GUARD)
        return joined[self.root] or []


def _either(test: Traced, a: Number, b: Number) -> Number:
    return a if a is b else WHERE(test, a, b)
