"""The methods that converted code calls, one for each construct of Python."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._adapt.twins import original
from dualad._compiler.capture.paths import Paths
from dualad._compiler.capture.regions import current_paths
from dualad._compiler.ir.tracer import kind_of
from dualad._compiler.purity.state import contents_of
from dualad._compiler.syntax import calls
from dualad._compiler.syntax.flow import VALUE, Block, Flow, Frame, Jump, Place, Scope, current_flow
from dualad._compiler.syntax.iterables import Described, Rounds, realized, rounds_of
from dualad._compiler.syntax.joins import is_array, is_scalar
from dualad._compiler.syntax.rolling import Ending, roll
from dualad._core.values import Traced, dtype_of
from dualad._rules.elementwise import m

#: So many rounds may run by themselves first, until the variables of a loop have their final form.
_MOST_PEELED = 2
#: A loop on plain values that is this long may be one that never ends, on a side that no row takes.
_MOST_SPECULATED = 100_000
#: The rounds of an unrolled loop between which the growth of the trace is measured
_MEASURED = 64, 128

Thunk = Callable[[], Any]


class Site(Place):
    def on_function(self, body: Block, variables: Any) -> Any:
        """`variables` is a closure over all the variables of the call."""
        cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        flow = current_flow()
        flow.frames.append(Frame(self, body, cells))
        try:
            return flow.within(Scope(self, "return", self.live.after, cells), body)[1][VALUE]
        finally:
            flow.frames.pop()

    def on_return(self, value: Any) -> Jump:
        return Jump(self, "return", value)

    def on_break(self) -> Jump:
        return Jump(self, "break")

    def on_continue(self) -> Jump:
        return Jump(self, "continue")

    def on_if(self, test: Any, then: Block, orelse: Block | None) -> Jump | None:
        flow = current_flow()
        condition = flow.condition(self, test)
        if isinstance(condition, bool):
            return then() if condition else orelse and orelse()
        frame = flow.frames[-1]
        # After a jump, all the rest of the function runs for only some of the rows.
        root = frame.body if _may_jump(then) or _may_jump(orelse) else (then, orelse)
        return flow.fork(self, condition, then, orelse, frame.cells, root)[0]

    def on_select(self, test: Any, then: Thunk, orelse: Thunk) -> Any:
        flow = current_flow()
        return self._selected(flow, flow.condition(self, test), then, orelse)

    def _selected(self, flow: Flow, test: Traced | bool, then: Thunk, orelse: Thunk) -> Any:
        if isinstance(test, bool):
            return then() if test else orelse()
        sides = (lambda side=side: Jump(self, "end", side()) for side in (then, orelse))
        return flow.fork(self, test, next(sides), next(sides), {}, (then, orelse))[1][VALUE]

    def on_and(self, first: Any, rest: Thunk) -> Any:
        flow = current_flow()
        test = flow.condition(self, first)
        first = first if isinstance(test, bool) else _knowing(first, False)
        return self._selected(flow, test, rest, lambda: first)

    def on_or(self, first: Any, rest: Thunk) -> Any:
        flow = current_flow()
        test = flow.condition(self, first)
        first = first if isinstance(test, bool) else _knowing(first, True)
        return self._selected(flow, test, lambda: first, rest)

    def on_truth(self, x: Any) -> Any:
        """As `bool(x)`, where only a test will look at the result."""
        test = current_flow().traced_truth(self, x)
        return bool(x) if test is None else test._as_numpy()

    def on_negation(self, x: Any) -> Any:
        test = current_flow().traced_truth(self, x)
        return not x if test is None else m.logical_not(test)

    def on_not(self, x: Any) -> Any:
        return self._as_bool(self.on_negation(x))

    def _as_bool(self, x: Any = False, /) -> Any:
        result = self.on_truth(x)
        if not isinstance(result, Traced):
            return result
        current_flow().note_join(self, has_invented=True)
        return result._as_python()

    def on_call(self, callee: Any) -> Any:
        flow = current_flow()
        if flow.choices.is_off:
            return callee
        if callee is any or callee is all:
            return functools.partial(self._quantified, callee)
        if callee is bool:
            return self._as_bool
        return calls.special(flow, self, callee) or convert(callee)

    def _quantified(self, callee: Any, items: Any, /) -> Any:
        """`any` or `all`. Only for items that are computed already is it safe to test them all."""
        if type(items) not in (list, tuple) and not is_array(items):
            return callee(items)
        tests = []
        for item in items:
            if not isinstance(test := self.on_truth(item), bool):
                tests.append(test)
            elif test is (callee is any):
                return test
        combine = m.logical_or if callee is any else m.logical_and
        return self._as_bool(functools.reduce(combine, tests)) if tests else callee is all

    def on_fold(
        self, callee: Any, name: str, loop: Any, terms: Any, items: Any, *start: Any
    ) -> Any:
        """`callee(terms(items), *start)`, or the same as a `loop` if traced values are in reach."""
        reach = [items, *map(contents_of, loop.__closure__ or ())]
        if original(callee) is vars(builtins)[name] and any(map(_holds_traced, reach)):
            return loop(items, *start or [0])
        return self.on_call(callee)(terms(realized(items)), *start)

    def on_inspection(self, x: Any) -> Any:
        if calls.is_traced(x):
            current_flow().refuse_inventions("the identity or the type of a value is asked for")
        return x

    def on_except(self) -> None:
        flow = current_flow()
        if flow.failure is not None:
            raise flow.failure
        flow.refuse_inventions("an error is caught that a plain value might not have raised")

    def on_iterable(self, callee: Any, /, *args: Any, **kwargs: Any) -> Described:
        return Described(callee, args, kwargs)

    def on_for(self, iterable: Any, body: Block, orelse: Block | None) -> Jump | None:
        flow = current_flow()

        def run() -> Jump | None:
            items, done, may_roll, sizes = None, 0, not flow.choices.is_off, []
            while True:
                if may_roll and done <= _MOST_PEELED and (rounds := rounds_of(iterable)):
                    ending = roll(flow, self, body, rounds, done)
                    if isinstance(ending, Ending):
                        return self._after(flow, ending, orelse)
                    may_roll = ending
                if done in _MEASURED and (paths := current_paths()) and not _may_jump(body):
                    sizes.append(paths.size)
                    self._foresee(paths, rounds_of(iterable), sizes)
                items = items or enumerate(realized(iterable))
                if (found := next(items, None)) is None:
                    return orelse and orelse()
                if jump := self._round(flow, done, body, found[1]):
                    return jump
                done += 1

        return self._loop(flow, run)

    def _foresee(self, paths: Paths, rounds: Rounds | None, sizes: list[int]) -> None:
        """An unrolled loop that would make the trace too long ends it at once."""
        if len(sizes) == len(_MEASURED) and rounds and type(rounds.length) is int:
            first, last = _MEASURED
            rest = (rounds.length - last) * (sizes[1] - sizes[0]) // (last - first)
            paths.expect(rest, self.quoted)

    def on_while(self, test: Thunk, body: Block, orelse: Block | None) -> Jump | None:
        flow = current_flow()

        def run() -> Jump | None:
            done, may_roll = 0, not flow.choices.is_off
            while True:
                going = self.on_truth(test())
                if going is not False and may_roll and done <= _MOST_PEELED:
                    ending = roll(flow, self, body, (test, going), done)
                    if isinstance(ending, Ending):
                        return self._after(flow, ending, orelse)
                    may_roll = ending
                if not going:
                    return orelse and orelse()
                if jump := self._round(flow, done, body):
                    return jump
                done += 1

        return self._loop(flow, run)

    def _loop(self, flow: Flow, run: Block) -> Jump | None:
        return flow.within(Scope(self, "break", self.live.after, flow.frames[-1].cells), run)[0]

    def _round(self, flow: Flow, done: int, body: Block, *item: Any) -> Jump | None:
        if done == _MOST_SPECULATED:
            flow.refuse_if_branching("a loop in it may never end")
        scope = Scope(self, "continue", self.live.at_end, flow.frames[-1].cells)
        return flow.within(scope, body, *item)[0]

    def _after(self, flow: Flow, ending: Ending, orelse: Block | None) -> Jump | None:
        """Send each row on its way from a loop that is a region."""
        frame = flow.frames[-1]

        def rest() -> Jump | None:
            return orelse and branch(ending.has_broken, self.on_break, orelse)

        def branch(flag: Any, then: Block, otherwise: Block) -> Jump | None:
            if not isinstance(flag, Traced):
                return then() if flag else otherwise()
            return flow.fork(self, flag, then, otherwise, frame.cells, frame.body)[0]

        return branch(ending.has_returned, lambda: Jump(frame.site, "return", ending.value), rest)


def _holds_traced(x: Any) -> bool:
    if type(x) is Described:
        return any(map(_holds_traced, x.args))
    if type(x) in (list, tuple, dict):
        return any(map(calls.is_traced, x.values() if type(x) is dict else x))
    return calls.is_traced(x)


def _knowing(x: Any, truth: bool) -> Any:
    """`x` on the side where it has this truth. Over boxes, a constant is tighter."""
    if not is_scalar(x) or dtype_of(x).kind != "b":
        return x
    return truth if kind_of(x) is bool else np.bool_(truth)


def _may_jump(block: Any) -> bool:
    return block is not None and _jumps_in(block.__code__)


@functools.lru_cache(maxsize=4096)
def _jumps_in(code: Any) -> bool:
    inner = (_jumps_in(x) for x in code.co_consts if type(x) is type(code))
    return not {"on_return", "on_break", "on_continue"}.isdisjoint(code.co_names) or any(inner)


convert = calls.Converter(lambda path: functools.partial(Site, path))
