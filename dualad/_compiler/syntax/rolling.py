"""Tracing a Python loop as a region, whose body is traced once for all rounds.

What a loop carries is found by trial. The body is traced with all that is known to change as
inputs, starting from nothing. Any other variable or array that it changes joins those, and it is
traced again. Once nothing else changes, the trace holds for every round. If anything goes wrong,
all is put back, and the caller unrolls the loop.

A carry is a value, while a variable names an array. So a loop may write to an array that it also
replaces or swaps only if it *owns* its arrays: each has one name before and after each round.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import Array, wrap
from dualad._array.cell import Cell
from dualad._compiler.capture.carries import Carries, Widened
from dualad._compiler.capture.derivatives import bind_loop
from dualad._compiler.capture.loops import bind_while
from dualad._compiler.capture.regions import (
    Region,
    current_paths,
    needs_each_operation,
    trace_region,
)
from dualad._compiler.ir.control import SCAN, Failure, Loop
from dualad._compiler.ir.graph import Graph, Var
from dualad._compiler.ir.promotion import BOOL
from dualad._compiler.ir.tracer import kind_of, tracer
from dualad._compiler.passes.rewriting import current
from dualad._compiler.purity.state import ABSENT
from dualad._compiler.syntax.choices import Refused, Restart
from dualad._compiler.syntax.flow import (
    VALUE,
    Assumption,
    Block,
    Flow,
    Jump,
    Place,
    Scope,
    Variables,
    assign,
    read,
)
from dualad._compiler.syntax.iterables import Rounds
from dualad._compiler.syntax.joins import (
    SHARED_WRITE,
    Mismatch,
    is_array,
    is_same,
    number_of,
    opened,
    require_alike,
    storage_of,
)
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import Number, Traced, Value, dtype_of
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER, UPDATE
from dualad.errors import DualadError

#: A loop is unrolled below `_FEW` rounds, and below `_MANY` unless that gives more than `_SMALL`
#: numbers. Straight code keeps its arrays in registers, and the zeros of its derivatives fold away.
_FEW, _MANY, _SMALL = 8, 32, 2_000
#: Over boxes, known numbers make for tighter bounds, so only a longer `for` is rolled.
_MANY_OVER_BOXES = 256
#: The limits on the rounds of a `while`. A box that needs more is enclosed by the whole line.
_MOST_ROUNDS, _MOST_OVER_BOXES = 300_000, 2_000

_GOING, _BROKEN, _RETURNED = "<going>", "<broken>", "<returned>"

#: The test of a `while`, and its first outcome
Test = tuple[Callable[[], Any], Any]
#: The storage of the arrays that a loop has taken for its own
Taken = list[weakref.ref[Any]]


class Ending(NamedTuple):
    """How each row has left a loop."""

    has_broken: Any
    has_returned: Any
    value: Any


class _Again(BaseException):
    """More is carried now, so the body must be traced again."""


class _Unsuited(Exception):
    """The loop could be a region, but is better unrolled."""


def roll(flow: Flow, site: Place, body: Block, head: Rounds | Test, done: int) -> Ending | bool:
    """Run the rest of a loop, after `done` rounds, as a region.

    If that fails, the result says whether it is worth another try after one more round.
    """
    choices, state, paths = flow.choices, flow.state, current_paths()
    length = head.length - done if isinstance(head, Rounds) else None
    if paths is None or site in choices.refused or needs_each_operation(paths):
        return False
    if type(length) is int and length < (_MANY_OVER_BOXES if paths.intervals else _FEW):
        return False
    is_short = type(length) is int and length < _MANY
    context = (x.site for x in flow.assumed if x.test is None)
    key: Hashable = (site, done, is_short, *context)
    if key not in choices.refused:
        for owns in (False, True):
            outcome = _attempt(flow, _Trial(flow, site, body, head, done, length, owns))
            if outcome != SHARED_WRITE:
                break
        if not isinstance(outcome, str):
            choices.rolled.add(key)
            return _settled(flow, site, key, *outcome)
        reason = outcome
        wants_adapt, state.wants_adapt = state.wants_adapt, False
        if wants_adapt and not is_short:
            choices.adapted_for.add(key)
        else:
            choices.refused[key] = reason
        if key in choices.rolled or key in choices.adapted_for:
            choices.rolled.discard(key)  # or else the runs of one trace would differ
            flow.failure = Restart()
            raise flow.failure
    reason = choices.refused[key]
    may_settle = reason.startswith(_UNSETTLED)
    if reason and not is_short and not may_settle:
        state.unrolled[reason + site.quoted] = None
    return may_settle


_UNSETTLED = "a variable changes its form"


def _attempt(flow: Flow, trial: _Trial) -> tuple[Ending, Taken] | str:
    """The loop as a region, or else the reason why it is none."""
    refusals, joined = flow.state.refusals, dict(flow.joined)
    try:
        finish = trial.trace()
    except (Refused, Exception) as error:
        if isinstance(flow.failure, Restart):
            raise flow.failure from None
        reason = _reason(flow.failure or error)
        flow.failure, flow.state.refusals, flow.joined = None, refusals, joined
        return reason
    return finish(), trial.taken


def _settled(flow: Flow, site: Place, key: Hashable, ending: Ending, taken: Taken) -> Ending:
    """Nothing of ours holds the arrays that the loop has taken now, so any holder is the user's."""
    if any(ref() is not None for ref in taken):
        gc.collect()
    if any(ref() is not None for ref in taken):
        flow.choices.rolled.discard(key)
        flow.choices.refused[key] = f"{_UNSETTLED}: {SHARED_WRITE}"
        flow.failure = Restart()
        raise flow.failure
    cells = flow.frames[-1].cells
    assign(cells, {name: x for name, x in read(cells).items() if name in site.live.between})
    return ending


def _reason(error: BaseException) -> str:
    if isinstance(error, Refused):
        return error.reason
    if isinstance(error, Mismatch):
        return f"{_UNSETTLED}: {error}"
    if isinstance(error, _Unsuited):
        return ""
    return error._message.problem if isinstance(error, DualadError) else repr(error)


class _Round(Scope):
    """The end of a round, where the rows that break or return meet those that go on."""

    def takes(self, jump: Jump) -> bool:
        return True

    def state(self, jump: Jump | None) -> Variables:
        assert jump is not None
        live = {"next": self.site.live.between, "break": self.site.live.after}.get(jump.kind)
        variables = read(self.cells).items()
        if live is None:
            found = {name: x for name, x in variables if name in self.live and x is not ABSENT}
            found[VALUE] = jump.value
        else:
            found = {name: x for name, x in variables if name in live}
        going = jump.value if jump.kind == "next" else False
        return found | {_GOING: going, _BROKEN: jump.kind == "break", _RETURNED: live is None}


def _zeros_like(value: Any) -> Any:
    """A first value for a variable that each round sets before anything reads it."""

    def zero(x: Any) -> Any:
        kind = kind_of(number_of(x))
        if isinstance(kind, type):
            return kind(0)
        return Array(np.zeros(x.shape, kind)) if is_array(x) else kind.type(0)

    leaves, tree = opened(value)
    return tree.unflatten(map(zero, leaves))


class _Trial:
    def __init__(
        self,
        flow: Flow,
        site: Place,
        body: Block,
        head: Rounds | Test,
        done: int,
        length: Any,
        owns: bool,
    ) -> None:
        self._owns, self.taken = owns, Taken()
        self._flow, self._site, self._body, self._done = flow, site, body, done
        self._head, self._length, self._cells = head, length, flow.frames[-1].cells
        self._test = None if isinstance(head, Rounds) else head[0]
        #: Whether there is a first round
        self._going: Any = True if isinstance(head, Rounds) else head[1]
        if isinstance(length, Traced):
            self._going = m.greater(length, 0)
        self._before = flow.snapshot(read(self._cells) | {_BROKEN: False, _RETURNED: False})
        #: The first values of the variables that are carried, and the arrays that are
        self._first: Variables = {}
        self._arrays: list[Cell] = []
        #: Whether a row may leave before the last round
        self._is_while = type(length) is not int
        #: The variables that have no first value of their own
        self._unset: set[str] = set()
        #: For each leaf that is carried, the arrays that it may be after a round
        self._sources: list[list[Any]] = []

    def trace(self) -> Callable[[], Ending]:
        """Trace the body. What comes back adds the loop to the graph, and sets the variables."""
        flow, site = self._flow, self._site
        items = None
        if isinstance(self._head, Rounds):
            items = self._head.reader(self._copy)
            self._before.serial = flow.snapshot({}).serial
        self._guard = flow.guard(site, (self._body, self._test), self._cells, is_loop=True)
        self._before.variables |= read(self._guard.fields)
        while True:
            state = [0, self._first, [self._before.arrays[cell] for cell in self._arrays]]
            self._carries = carries = Carries(state)
            try:
                region = self._region(items)
            except _Again:
                continue
            self._require_suited(region, state)
            return lambda: self._finish(region, carries)

    def _copy(self, source: Any) -> Array:
        self._flow.copies.note_array(copy := Array(number_of(source)), [source], self._site)
        return copy

    def _region(self, items: Callable[[Any], Any] | None) -> Region:
        flow = self._flow
        while True:
            own, mark = [Var((), BOOL)] * self._is_while, flow.copies.mark()
            depth = len(flow.assumed)
            try:
                return trace_region(
                    lambda inputs: self._step(inputs, items),
                    [*own, *self._carries.types],
                    bool(own),
                )
            except Widened:
                continue
            except _Escape as escape:
                raise escape.args[0] from None
            finally:
                del flow.assumed[depth:]
                try:
                    flow.copies.check_since(mark)
                finally:
                    flow.restore(self._guard.cells, self._before)
                    self._guard.check()

    def _step(self, inputs: list[Number], items: Any) -> tuple[list[Number], TreeDef]:
        self._flow.assumed.append(Assumption(self._site, None, current_paths()))
        self._flow.note_join(self._site, has_invented=True)
        try:
            parts = self._carries.step(
                lambda state: self._round(state, items), inputs[self._is_while :], lambda _: False
            )
        except Exception as error:  # which a region would take for that of some rows
            raise _Escape(error) from None
        return [tracer(current(), self._next, BOOL)] * self._is_while + parts, LEAF

    def _round(self, state: list[Any], items: Any) -> list[Any]:
        """The state after a round: the counter, the variables, and the contents of the arrays."""
        flow, site, before = self._flow, self._site, self._before
        counter, variables, contents = state
        for cell, array in zip(self._arrays, contents, strict=True):
            flow.store(cell, number_of(array))
        variables = self._standing_for(variables, [[x] for x in opened(self._first)[0]])
        given = {name: x for name, x in variables.items() if name not in self._unset}
        assign(self._guard.cells, before.variables | given)
        start = flow.snapshot(read(self._guard.cells))
        item = []
        if items is not None:
            most = self._length._bounds()[1] if isinstance(self._length, Traced) else self._length
            counter = counter._as_python((0, min(most, 2**31) - 1))
            item.append(items(counter + self._done if self._done else counter))
        following = counter + 1 if items is not None else counter

        def run() -> Jump:
            scope = Scope(site, "continue", site.live.at_end, self._cells)
            if jump := flow.within(scope, self._body, *item)[0]:
                return jump
            going = True if self._test is None else self._test()
            truth = flow.traced_truth(site, going)
            return Jump(site, "next", bool(going) if truth is None else truth)

        after = flow.within(_Round(site, "", flow.frames[-1].site.live.after, self._cells), run)[1]
        if flow.failure is not None:
            raise flow.failure
        after |= read(self._guard.fields)
        self._next, shown = after.pop(_GOING), start.variables | {_BROKEN: False, _RETURNED: False}
        self._learn(after, shown, list(start.arrays))
        if items is not None and self._is_while:
            self._next = m.logical_and(self._next, m.less(following, self._length))
        variables = {name: after.get(name, x) for name, x in variables.items()}
        self._compare(variables)
        return [following, variables, [wrap(cell.read()) for cell in self._arrays]]

    def _learn(self, after: Variables, start: Variables, written: list[Cell]) -> None:
        """Carry whatever else the round has changed."""
        before = self._before
        arrays = [x for x in written if x.serial < before.serial and x not in self._arrays]
        names = [
            name
            for name, x in after.items()
            if name not in self._first and not is_same(x, start.get(name, ABSENT))
        ]
        leaves_early = self._next is not True and not self._is_while
        for name in names:
            old = before.variables.get(name, ABSENT)
            is_read = name in self._site.live.at_start or name in (_BROKEN, _RETURNED)
            is_read |= name in self._guard.fields
            if after[name] is ABSENT or (old is ABSENT and is_read):
                raise Mismatch(f"`{name}` has a value in some rounds only")
            if not is_read and (old is ABSENT or self._going is True):
                self._unset.add(name)
                old = _zeros_like(after[name])
            self._first[name] = old
        self._arrays += arrays
        self._is_while |= leaves_early
        if names or arrays or leaves_early:
            raise _Again

    def _compare(self, variables: Variables) -> None:
        """The variables after a round must be like those before the loop, and be values."""
        (old, tree), (new, other) = opened(self._first), opened(variables)
        if tree != other or list(map(is_array, old)) != list(map(is_array, new)):
            raise Mismatch("it holds another kind of object after a round")
        for a, b in zip(map(number_of, old), map(number_of, new), strict=True):
            require_alike(a, b)
            kinds = (x(0) if isinstance(x, type) else x for x in map(kind_of, (a, b)))
            if np.result_type(*kinds) != dtype_of(b):
                raise Mismatch(f"{dtype_of(a)} becomes {dtype_of(b)}")
        self._sources = []
        for x in new:
            storage = storage_of(x) if is_array(x) else None
            partners = [y for y, _ in self._flow.copies.partners(storage)]
            self._sources.append([] if storage is None else [storage, *partners])
        if any(x is cell for group in self._sources for x in group for cell in self._arrays):
            self._flow.refuse(self._site, "an array that it writes to gets a second name")
        if self._owns:
            self._take(old, new)

    def _take(self, old: list[Any], new: list[Any]) -> None:
        before, after = ([storage_of(x) for x in leaves if is_array(x)] for leaves in (old, new))
        is_fresh = all(isinstance(x, Cell) and x.serial > self._before.serial for x in after)
        is_shared = any(map(self._flow.copies.partners, before + after))
        if not is_fresh or is_shared or len(set(map(id, before + after))) < 2 * len(before):
            raise Mismatch(SHARED_WRITE)
        self.taken = list(map(weakref.ref, before))

    def _standing_for(self, variables: Variables, sources: list[list[Any]]) -> Variables:
        """Carries are values, where the variables held objects that may have other names."""
        copies, site = self._flow.copies, self._site
        (leaves, tree), old = opened(variables), opened(self._first)[0]
        for k, (first, group) in enumerate(zip(old, sources, strict=True)):
            if is_array(first):
                leaves[k] = Array(number_of(leaves[k]))
                copies.note_array(leaves[k], [] if self._owns else group, site)
        variables = tree.unflatten(leaves)
        copies.note_containers([*variables.values(), *self._first.values()], site)
        return variables

    def _require_suited(self, region: Region, state: list[Any]) -> None:
        graph, length = region.graph, self._length
        is_traced = any(isinstance(number_of(x), Value) for x in opened(state)[0])
        if not (is_traced or region.captured or isinstance(self._going, Traced)):
            raise _Unsuited  # Python computes it once, and its results stay known
        if type(length) is int and length < _MANY and length * _size(graph) <= _SMALL:
            raise _Unsuited
        if graph.intervals:  # an index is a search there, and an exit would widen the next round
            has_exits = _BROKEN in self._first or _RETURNED in self._first
            if has_exits or not graph.primitives.isdisjoint({GATHER, UPDATE}):
                raise _Unsuited

    def _finish(self, region: Region, carries: Carries) -> Ending:
        flow, first, length = self._flow, carries.start(), self._length
        control = current().control
        if not self._is_while:
            loop = Loop((region.graph,), length, len(first))
            parts = bind_loop(SCAN, [*first, *region.captured], loop)
        else:
            limit, failure = _MOST_ROUNDS, Failure.LIMIT
            if region.graph.intervals:
                limit, failure = _MOST_OVER_BOXES, Failure.GUARD
                flow.state.endless = self._site.quoted
            if length is not None:
                limit = length if type(length) is int else min(length._bounds()[1], 2**31 - 1)
            if self._unset - {VALUE}:  # without a round, they have no value
                control.require(self._going)
            parts = bind_while(region, self._going, first, max(limit, 0), failure)
        _, variables, contents = carries.state(parts)
        for cell, array in zip(self._arrays, contents, strict=True):
            flow.store(cell, number_of(array))
        pairs = zip(opened(self._first)[0], self._sources, strict=True)
        sources = [[*group, x] if self._going is not True else group for x, group in pairs]
        variables = self._standing_for(variables, sources)
        assign(self._guard.cells, read(self._guard.cells) | variables)
        return Ending(*(variables.get(name, False) for name in (_BROKEN, _RETURNED, VALUE)))


class _Escape(BaseException):
    """Carries an error of the body out of its region."""


def _size(graph: Graph) -> int:
    """The numbers that one round computes. A long loop inside it counts only once."""
    return sum(var.size for node in graph.walk() for var in node.results)
