"""`jit`: a function traced once, and replayed at one point a call.

Each path through its branches is a trace of its own, whose guard says whether a point took it.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.boundary import Transformed, require_callable
from dualad._array.cell import WHOLE_TRACES
from dualad._array.convert import as_array, holds_values
from dualad._array.wrappers import compiler, name_of
from dualad._autodiff.sparse.jacobians import TracedMatrix, finished
from dualad._compiler.capture.paths import TooManyPaths
from dualad._compiler.ir.control import Failure
from dualad._compiler.ir.float_errors import raising_errors
from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.arguments import one_point
from dualad._compiler.pipeline.cache import Entry, StateMoves, TraceCache
from dualad._compiler.pipeline.composition import differentiated, is_worth_compiling, under_modes
from dualad._compiler.pipeline.plan import Plan, Warner
from dualad._compiler.pipeline.replay import Replay
from dualad._compiler.pipeline.running import FEW_ROWS
from dualad._compiler.pipeline.traces import Trace
from dualad._compiler.purity.examination import Verdict
from dualad._core.levels import inside_transform
from dualad._core.pytrees import LEAF, TreeDef, flatten
from dualad._core.tracebacks import entry_point, hide_our_frames
from dualad._core.values import defensive_copy
from dualad._core.watching import WATCHING_ALL

_ATOMS = frozenset({int, bool, str, type(None)})
_FLOATING = frozenset({np.ndarray, np.memmap, np.float32, np.float64})
_MOST_PATHS, _LARGE_BATCH = 32, 20_000
_AS_IT_IS = Plan("python", "It has no floats for arguments, or a transform must see inside it.")
_IN_A_TRANSFORM = Plan("kernel", "It is compiled, and so are its derivatives.")
#: A function that is called as it is may as well be called so for ever, if it reads more bytes.
_WORTH_COMPARING = 1 << 16
_MISSED = object()


class _Call(NamedTuple):
    leaves: Sequence[Any]
    #: None for the usual call, which has only floats and arrays
    tree: TreeDef | None
    points: list[Any]
    #: The leaves that are part of a trace, and that the signature does not describe
    static: list[Any]
    signature: tuple[Any, ...]


def _is_point(x: Any) -> bool:
    return type(x) is float or (type(x) in _FLOATING and x.dtype.kind == "f")


def _sorted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    leaves: Sequence[Any] = args
    tree = None
    if kwargs or not all([type(x) is np.ndarray or type(x) is float for x in args]):  # noqa: C419
        leaves, tree = flatten((args, kwargs))
        leaves = [as_array(x) if _is_real_list(x) else x for x in leaves]
    return _classified(leaves, tree)


def _classified(leaves: Sequence[Any], tree: TreeDef | None) -> _Call:
    points, static = [], [] if tree is None else tree.constants()
    key: list[Any] = [tree, raising_errors()]
    for x in leaves:
        if _is_point(x):
            points.append(x)
            key.append(float if type(x) is float else (x.shape, x.dtype))
        elif type(x) in _ATOMS:
            key.append((type(x), x))
        else:
            static.append(x)
            key.append(None)
    return _Call(leaves, tree, points, static, tuple(key))


class Jitted(Transformed):
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        require_callable(function, "jit")
        self._take_name(function)
        self._function, self._cache = function, TraceCache(function)
        self._warner, self._checked_calls = Warner("jit"), 0
        self._shortcut: Callable[[tuple[Any, ...]], Any] = _no_shortcut

    def __reduce__(self) -> Any:
        return jit, (self._function,)

    def _around(self, function: Callable[..., Any]) -> Jitted:
        return Jitted(function)

    def __repr__(self) -> str:
        return f"jit({name_of(self._function)})"

    @entry_point
    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The plan for such a call, with its `.engine` and `.reason`. Print it to see its IR."""
        return self._replayed(_sorted(args, kwargs))[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if not kwargs and (result := self._shortcut(args)) is not _MISSED:
                return result
            return self._result(args, kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    def _result(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plan, result, entry = self._replayed(call := _sorted(args, kwargs))
        if plan.engine != "python":
            return result
        copies = map(defensive_copy, call.leaves)  # the function may write to its arguments
        args, kwargs = (tuple(copies), {}) if call.tree is None else call.tree.unflatten(copies)
        result = self._function(*args, **kwargs)
        if entry is not None:  # it did not raise, so it was tracing that failed, and would again
            entry.closed = plan
            self._cache.keep(entry)
        if plan._is_fallback and not inside_transform():
            self._warner.tell(plan, "python")
        return result

    def _replayed(self, call: _Call) -> tuple[Plan, Any, Entry | None]:
        """The plan, its result unless that is for the function to give, and an entry to close."""
        traced = None
        if (call.static and any(map(holds_values, call.static))) or inside_transform():
            plain = under_modes(call.leaves) if any(map(holds_values, call.static)) else None
            if plain is None:
                return _AS_IT_IS, None, None
            traced = [x for x, own in zip(call.leaves, plain, strict=True) if _is_point(own)]
            call = _classified(plain, call.tree)
        if WATCHING_ALL or not call.points:
            return _AS_IT_IS, None, None
        entry = self._cache.find(call.signature, call.static) or Entry(call.signature)
        for i, path in enumerate(paths := entry.items):
            status, plan, result = path.run(call.points, traced)
            if status != Failure.GUARD:
                if call.tree is None and not call.static and traced is None and len(paths) == 1:
                    self._shortcut = _shortcut(self._function, call, entry, plan)
                if i:  # the one that served last comes first
                    entry.items = [path, *paths[:i], *paths[i + 1 :]]
                return self._checked(path) if status else plan, result, None
        if entry.closed is not None:
            return entry.closed, None, None
        try:
            path = self._extended(entry, call)
        except Exception as error:
            return plans.without_trace(error), None, entry
        if isinstance(path, Plan):
            return path, None, entry
        status, plan, result = path.run(call.points, traced)
        if plan.engine == "python" and traced is None and path.state > _WORTH_COMPARING:
            entry.examination, entry.items, entry.closed = None, [], plan
        return self._checked(path) if status else plan, result, None

    def _checked(self, path: _Path) -> Plan:
        self._checked_calls += 1
        return plans.failed_checks(path.trace, self._checked_calls > FEW_ROWS)

    def _extended(self, entry: Entry, call: _Call) -> _Path | Plan:
        """Add the path that this point takes to `entry`, or say why not."""
        if len(entry.items) >= _MOST_PATHS:
            raise TooManyPaths(entry.items[0].trace.last_line)
        tree = call.tree or flatten((tuple(call.leaves), {}))[1]
        arguments = one_point(call.leaves, list(map(_is_point, call.leaves)), tree)
        WHOLE_TRACES.append(None)
        try:
            found = self._cache.examined(arguments, call.static)
        finally:
            WHOLE_TRACES.pop()
        if found.verdict is not Verdict.REUSABLE:
            raise StateMoves(found.reason)
        if found.result.captured or found.result.graph.intervals:
            return Plan("python", "It reads intervals, or traced values of another transform.")
        if found.result.state.batch_rows >= _LARGE_BATCH:
            return Plan("python", "It calls a large batch, whose own kernel uses the whole device.")
        if entry.examination is not None and not entry.examination.holds():
            entry.items = []  # this path has changed what the others read
        path = _Path(found.result, found.compared_bytes, is_one_of_many=bool(entry.items))
        entry.examination, entry.items = found, [path, *entry.items]
        self._cache.keep(entry)
        self._shortcut = _no_shortcut
        return path


class _Path:
    """The trace of one path. So many bytes of `state` are compared before each use of it."""

    def __init__(self, trace: Trace, state: int, is_one_of_many: bool) -> None:
        self.trace, self.state, self._is_one_of_many = trace, state, is_one_of_many

    @cached_property
    def replay(self) -> tuple[Replay, Plan]:
        replay = Replay(self.trace.executable, self.state, self._is_one_of_many)
        notes = plans.with_notes(replay.plan.reason, self.trace.executable)
        return replay, dataclasses.replace(replay.plan, reason=notes, _trace=self.trace)

    @cached_property
    def result_of(self) -> Callable[[list[Any]], Any]:
        """From the outputs of the graph to what the function returns."""
        trace, tree = self.trace, self.trace.tree
        if len(trace.graph.outputs) == 1 and tree == LEAF:
            return operator.itemgetter(0)
        if tree == TreeDef(tuple, (), (LEAF,) * (count := len(trace.graph.outputs))):
            return lambda outputs: tuple(outputs[:count])
        return lambda outputs: tree.unflatten(trace.leaves(outputs), finished)

    def run(self, points: list[Any], traced: list[Any] | None) -> tuple[int, Plan, Any]:
        """The status of the point, the plan, and its result. `traced` has the values of modes."""
        if traced is not None:
            return self._differentiated(traced)
        replay, plan = self.replay
        if plan.engine == "python":
            return 0, plan, None
        status, outputs = replay(points)
        return status, plan, None if status else self.result_of(outputs)

    def _differentiated(self, traced: list[Any]) -> tuple[int, Plan, Any]:
        trace = self.trace
        if not is_worth_compiling(trace.executable) or TracedMatrix in trace.tree.constants():
            return 0, _AS_IT_IS, None
        try:
            status, outputs = differentiated(trace.executable, traced)
        except (ArithmeticError, ValueError):  # a routine has failed, so the function decides
            return 0, _AS_IT_IS, None
        leaves = [] if status else map(wrap_writable, trace.leaves(outputs))
        return status, _IN_A_TRANSFORM, None if status else trace.tree.unflatten(leaves)


def _no_shortcut(args: tuple[Any, ...]) -> Any:
    return _MISSED


def _shortcut(
    function: Callable[..., Any], call: _Call, entry: Entry, plan: Plan
) -> Callable[[tuple[Any, ...]], Any]:
    """What serves the next call if that is like this one, in as few steps as there can be."""
    (path,), (_, errors, *kinds), examination = entry.items, call.signature, entry.examination
    assert examination is not None
    holds, run, result_of = examination.holds, path.replay[0], path.result_of

    def shortcut(args: tuple[Any, ...]) -> Any:
        given = [(x.shape, x.dtype) if type(x) is np.ndarray else type(x) for x in args]
        if given != kinds or WATCHING_ALL or inside_transform():
            return _MISSED
        if raising_errors() != errors or not holds():
            return _MISSED
        if plan.engine == "python":
            return function(*map(defensive_copy, args))
        status, outputs = run(args)
        return _MISSED if status else result_of(outputs)

    return shortcut


def _is_real_list(x: Any) -> bool:
    return type(x) is list and not holds_values(x) and np.asarray(x).dtype.kind == "f"


@compiler
def jit(f: Callable[..., Any]) -> Jitted:
    """`f`, traced once and then replayed fast, for many calls at one point each.

    Floats and float arrays are its inputs; any other argument that changes means a new trace. So
    does a change to a global or closure value. Python's `if` and `while` work as they are.

    Args:
        f: Any function of numbers and arrays, such as `grad(g)`.

    >>> fast = jit(grad(lambda x: x * x if x > 0 else -x))
    >>> print(fast(3.0), fast(-3.0))
    6.0 -1.0
    """
    return Jitted(f)
