"""Running both sides of a branch, and joining the rows again where Python's paths meet.

Code always runs for some of the rows: those for which all `Assumption`s hold. A `Scope` is a place
where rows meet again: the end of an `if`, of a round, of a loop or of the function. Rows that jump
to one while others remain leave an `Exit`, with a snapshot of the variables and the arrays. The
remaining rows go on under the assumption that they have not left, and the scope's end selects
among its exits. The items and attributes that hold numbers count as variables too. Nothing else
may change meanwhile, which a `Watch` makes sure of.

A side that raises becomes an assertion that no row takes it. The assertions and the loops inside
a side see its assumption through `Paths.condition`, so they leave the other rows alone.
"""

from __future__ import annotations

import functools
import linecache
import opcode
import sys
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CellType, FrameType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from dualad._array.cell import Cell, next_serial
from dualad._compiler.capture.paths import Paths
from dualad._compiler.capture.regions import current_paths
from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.tracer import Tracer
from dualad._compiler.purity.examination import Watch
from dualad._compiler.purity.fields import Field
from dualad._compiler.purity.state import ABSENT, contents_of
from dualad._compiler.syntax.choices import Choices, Refused
from dualad._compiler.syntax.joins import Copies, Join, Mismatch, is_array, is_same, is_scalar
from dualad._compiler.syntax.liveness import Live, Names
from dualad._core.values import Number, Primitive, Traced, Value, primal, unwrap
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import Product
from dualad._rules.elementwise import m
from dualad._rules.structure import reshape
from dualad.errors import is_users

#: Over boxes a join forgets how its values belong together, so the first few branches fork.
_FORKS_OVER_BOXES = 3
#: An unrolled loop with more exits than this is better traced only as far as the rows go.
_MOST_EXITS = 64
#: The name under which a jump's value is joined with the variables
VALUE = "<value>"

#: A local variable goes by its name, and a `Field` by itself.
Variables: TypeAlias = dict[Any, Any]
Cells: TypeAlias = dict[Any, CellType | Field]


@dataclass(frozen=True, eq=False)
class Place:
    """A construct in the user's source."""

    path: str
    line: int
    live: Live
    #: The number of `with` and `finally` blocks of its function around it
    depth: int

    @property
    def quoted(self) -> str:
        """Its line, as a message shows it."""
        text = linecache.getline(self.path, self.line).strip()
        return f'\n  File "{self.path}", line {self.line}\n    {text}'


class Jump(NamedTuple):
    target: Place
    kind: str
    value: Any = None


Block: TypeAlias = Callable[..., Jump | None]


class Frame(NamedTuple):
    """One call of a converted function."""

    site: Place
    body: Block
    cells: Cells


def read(cells: Cells) -> Variables:
    return {name: contents_of(cell) for name, cell in cells.items()}


def assign(cells: Cells, variables: Variables) -> None:
    """A variable that is not given, or is `ABSENT`, has no value afterwards."""
    for name, cell in cells.items():
        if (value := variables.get(name, ABSENT)) is not ABSENT:
            cell.cell_contents = value
        elif contents_of(cell) is not ABSENT:
            del cell.cell_contents


class Snapshot:
    """Some variables at one moment. `arrays` gets what a cell held then when it is next written."""

    def __init__(self, variables: Variables, fields: Cells) -> None:
        self.variables, self.serial = variables, next_serial()
        self.fields, self.held = fields, read(fields)
        self.arrays: dict[Cell, Number] = {}


class Guard(NamedTuple):
    """A watch on all but the `cells`, which held the `variables` when it began."""

    site: Place
    watch: Watch
    cells: Cells
    variables: Variables
    #: Those of the cells that are no local variables
    fields: Cells

    def check(self) -> None:
        now = read(self.cells)
        assign(self.cells, self.variables)
        if reason := self.watch.undo():
            raise Refused(self.site, reason)
        assign(self.cells, now)


class Exit(NamedTuple):
    site: Place
    test: Number
    snapshot: Snapshot


@dataclass(eq=False)
class Scope:
    site: Place
    #: The kind of jump to `site` that ends here
    kind: str
    live: Names
    cells: Cells
    exits: list[Exit] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    #: Its position among the open scopes, and the number of assumptions that were made before it
    rank: int = 0
    start: int = 0

    def takes(self, jump: Jump) -> bool:
        return jump.target is self.site and jump.kind == self.kind

    def state(self, jump: Jump | None) -> Variables:
        """What must be joined of the rows that arrive now. Whatever is missing does not matter."""
        found = {name: x for name, x in read(self.cells).items() if name in self.live}
        if self.kind == "return":  # only a closure that outlives the call could miss a variable
            found = {name: x for name, x in found.items() if x is not ABSENT}
        return found | {VALUE: jump and jump.value}


class Assumption(NamedTuple):
    site: Place
    #: None stands for a loop that is being traced as a region.
    test: Number | None
    paths: Paths | None
    #: The scope to which the other rows have jumped, if they have
    scope: Scope | None = None


class Flow:
    """The state of one run of a converted function. Without a `state`, nothing is traced."""

    def __init__(self, state: CaptureState | None = None, choices: Choices | None = None) -> None:
        self.state, self.choices = state or CaptureState(), choices or Choices(is_off=True)
        self.frames: list[Frame] = []
        self.scopes: list[Scope] = []
        self.assumed: list[Assumption] = []
        self.copies = Copies()
        #: The sites that have joined, the latest last, and whether each made a plain value traced
        self.joined: dict[Place, bool] = {}
        #: The frame from which the user's function is called
        self.root: FrameType | None = None
        #: Set for good by a refusal or a restart, since a bare `except` may swallow either
        self.failure: BaseException | None = None
        #: Whether a traced value has been turned into text
        self.has_shown = False
        #: Whether a branch over boxes has forked that could have been joined
        self.has_forked = False
        self._snapshots: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self._is_restoring = False

    # What `Paths` and the arrays ask and tell

    def tests(self, paths: object) -> list[Number]:
        return [x.test for x in self.assumed if x.paths is paths and x.test is not None]

    def before_fork(self, paths: object) -> None:
        """A path is one for all rows of its graph, and not for some of them or for one round."""
        for x in reversed(self.assumed):
            if x.paths is paths or x.paths is current_paths():
                self.refuse(x.site, "Python needs the truth or the numbers of a traced value in it")

    def before_primitive(self, primitive: Primitive) -> None:
        """A row that is elsewhere has a zero cotangent, which must win over whatever NaN it has."""
        is_linear = primitive.is_piecewise_linear or not primitive.differentiable
        if self.assumed and not is_linear and not isinstance(primitive, Elementwise | Product):
            self.refuse_if_branching(f"it applies {primitive.name}")

    def before_text(self) -> None:
        self.has_shown = True

    def before_write(self, cell: Cell) -> None:
        if not self._is_restoring:
            with self.noting():
                self.copies.check_write(cell)
        for snapshot in self._snapshots:
            if cell.serial < snapshot.serial and cell not in snapshot.arrays:
                snapshot.arrays[cell] = cell.read()

    # Refusals

    def refuse(self, site: Hashable, reason: str) -> NoReturn:
        self.failure = self.failure or Refused(site, reason)
        raise self.failure

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            self.refuse(refusal.site, refusal.reason)

    def refuse_if_branching(self, reason: str) -> None:
        for x in reversed(self.assumed):
            if x.test is not None:
                self.refuse(x.site, reason)

    def refuse_inventions(self, reason: str) -> None:
        """The code is about to treat a traced value in a way that tells it from a plain one."""
        for site, has_invented in reversed(self.joined.items()):
            if has_invented:
                self.refuse(site, reason)

    def note_join(self, site: Place, has_invented: bool) -> None:
        self.joined[site] = self.joined.pop(site, False) or has_invented

    # Snapshots

    def snapshot(self, variables: Variables, guards: Sequence[Guard] = ()) -> Snapshot:
        fields = {x: x for guard in guards for x in guard.fields}
        self._snapshots.add(snapshot := Snapshot(variables, fields))
        return snapshot

    def store(self, cell: Cell, value: Number) -> None:
        self._is_restoring = True
        try:
            cell.write(None, value)
        finally:
            self._is_restoring = False

    def restore(self, cells: Cells, snapshot: Snapshot) -> None:
        assign(cells, snapshot.variables)
        assign(snapshot.fields, snapshot.held)
        for cell, value in list(snapshot.arrays.items()):
            self.store(cell, value)

    def guard(self, site: Place, root: Any, cells: Cells, is_loop: bool = False) -> Guard:
        """The sides of a branch may append to a list, but the one trace of a loop's body not."""
        watch = Watch(root, ignores_logs=is_loop)
        if watch.obstacle:
            self.refuse(site, watch.obstacle)
        local = {(id(cell), None) for cell in cells.values()}
        fields: Cells = {
            x: x
            for x in watch.fields()
            if (not is_loop if x.is_tail else _is_numeric(x.cell_contents))
            and x.location not in local
        }
        return Guard(site, watch, cells | fields, read(cells | fields), fields)

    # Branches

    def traced_truth(self, site: Place, x: Any) -> Tracer | None:
        """The truth of `x` if it is unknown and `site` may join on it. Else Python must decide."""
        if type(x) is bool or self.choices.is_off or site in self.choices.refused:
            return None
        number, paths = primal(unwrap(x)), current_paths()
        if not isinstance(number, Value) or number.size != 1 or paths is None:
            return None
        if number.dtype.kind == "c" or isinstance(number, Traced):
            number = reshape(number if number.dtype.kind == "b" else m.not_equal(number, 0), ())
        if not isinstance(number, Tracer) or number._builder.control.knows(number):
            return None
        return number

    def condition(self, site: Place, x: Any) -> Tracer | bool:
        test = self.traced_truth(site, x)
        if test is not None and test._encloses and self._may_fork():
            test, self.has_forked = None, True
        return bool(x) if test is None else test

    def _may_fork(self) -> bool:
        paths = current_paths()
        return (
            self.choices.forks_over_boxes
            and not self.assumed
            and paths is not None
            and paths.decisions < _FORKS_OVER_BOXES
            and not paths.is_region
        )

    def fork(
        self, site: Place, test: Traced, then: Block, orelse: Block | None, cells: Cells, root: Any
    ) -> tuple[Jump | None, Any]:
        """Run both sides, which can reach only `root`. The results are those of `within`."""
        if any(x.site is site and x.scope is None for x in self.assumed) or (
            sum(x.site is site for x in self.assumed) >= _MOST_EXITS
        ):
            self.refuse(site, "it is met again and again before its rows have joined")
        scope = Scope(site, "end", site.live.after, cells, guards=[self.guard(site, root, cells)])

        def both() -> Jump | None:
            before, shown = self.snapshot(read(cells), scope.guards), self.has_shown
            self.assumed.append(side := Assumption(site, test, current_paths()))
            try:
                self.leave(site, then() or Jump(site, "end"), site.depth)
            except Exception as error:
                self._fail(site, error)
                self.has_shown = shown  # the text was for the error
            finally:
                self.assumed[:] = [x for x in self.assumed if x is not side]
            self.restore(cells, before)
            scope.guards[0].check()
            del before
            return orelse and orelse()

        self.note_join(site, False)
        return self.within(scope, both)

    def _fail(self, site: Place, error: Exception) -> None:
        """The rows that are here raise `error`, so the function must run them itself."""
        if self.state.wants_adapt:
            raise error
        paths = current_paths()
        assert paths is not None
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        callers = list(iter(stack.__next__, self.root))
        may_be_caught = any(is_users(x) and x.f_code.co_exceptiontable for x in callers)
        if may_be_caught or paths.intervals or not is_deliberate(error):
            self.refuse(site, f"it raises {type(error).__name__}")
        paths.require(np.False_)

    # Scopes

    def leave(self, site: Place, jump: Jump, depth: int) -> None:
        """The rows that are here take `jump`, because of `site`, while others go on."""
        scope = next(scope for scope in reversed(self.scopes) if scope.takes(jump))
        if depth != scope.site.depth:
            self.refuse(site, "it jumps out of a `with` or a `finally`")
        # The rows that have left for this scope or a later one need no test: theirs is asked first.
        own = (x for x in self.assumed[scope.start :] if not x.scope or x.scope.rank > scope.rank)
        test = functools.reduce(m.logical_and, (x.test for x in own if x.test is not None))
        inner = (guard for other in self.scopes[scope.rank + 1 :] for guard in other.guards)
        known = set(map(id, scope.guards))
        scope.guards += [guard for guard in inner if id(guard) not in known]
        scope.exits.append(Exit(site, test, self.snapshot(scope.state(jump), scope.guards)))
        self.assumed.append(Assumption(site, m.logical_not(test), current_paths(), scope))

    def within(self, scope: Scope, block: Block, *args: Any) -> tuple[Jump | None, Any]:
        """Run `block`, and join all rows that come to `scope`.

        The results are the jump that the rows make if none comes, and else their joined state.
        """
        scope.rank, scope.start = len(self.scopes), len(self.assumed)
        self.scopes.append(scope)
        try:
            with self.noting():
                return self._closed(scope, block, args)
        finally:
            del self.scopes[scope.rank :]
            if scope.exits:
                self.assumed[:] = [x for x in self.assumed if x.scope is not scope]
                scope.exits.clear()
            scope.guards.clear()

    def _closed(self, scope: Scope, block: Block, args: Any) -> tuple[Jump | None, Any]:
        shown = self.has_shown
        try:
            jump = block(*args)
        except Exception as error:
            if not scope.exits:
                raise
            self._fail(scope.exits[-1].site, error)
            self.has_shown = shown
        else:
            if jump is None or scope.takes(jump):
                return None, self._joined(scope, scope.state(jump))
            if not scope.exits:
                return jump, None
            self.leave(scope.exits[-1].site, jump, scope.site.depth)
        last = scope.exits[-1].snapshot
        self.restore(scope.cells, last)
        return None, self._joined(scope, last.variables, skipped=1)

    def _joined(self, scope: Scope, state: Variables, skipped: int = 0) -> Variables:
        if not scope.exits:
            return state
        for guard in scope.guards:
            guard.check()
        for site, test, snapshot in reversed(scope.exits[: len(scope.exits) - skipped]):
            join = Join(test, self.copies, site)
            try:
                for cell, value in list(snapshot.arrays.items()):
                    self.store(cell, join.contents(value, cell.read()))
                now = read(snapshot.fields)
                assign(snapshot.fields, {x: join(snapshot.held[x], y) for x, y in now.items()})
                state = state | {
                    name: _joined(join, name, x, state[name]) if name in state else x
                    for name, x in snapshot.variables.items()
                }
            except Mismatch as mismatch:
                self.refuse(site, str(mismatch))
            self.note_join(site, join.has_invented)
        assign(scope.cells, state)
        return state


def _is_numeric(x: Any) -> bool:
    return is_array(x) or is_scalar(x)


def _joined(join: Join, name: str, a: Any, b: Any) -> Any:
    if (a is ABSENT or b is ABSENT) and not is_same(a, b):
        raise Mismatch(f"`{name}` has a value on one side only")
    return join(a, b)


def is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the user's."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None or not is_users(trace.tb_frame) or error.__context__ is not None:
        return False
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == opcode.opmap["RAISE_VARARGS"]


active: ContextVar[Flow] = ContextVar("dualad_flow")


def current_flow() -> Flow:
    """A closure of converted code may be called outside its trace, or in another thread."""
    return active.get(None) or Flow()
