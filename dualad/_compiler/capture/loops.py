"""`fori_loop` and `while_loop`: Python loops when run, and loops of the kernel when traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap, wrap_writable
from dualad._array.boundary import require_callable
from dualad._array.convert import as_array, as_inexact, holds_values
from dualad._array.lookups import is_traced_index
from dualad._compiler.capture.paths import Paths, TooManyPaths
from dualad._compiler.capture.tracer import recording
from dualad._compiler.ir.regions import run_loop
from dualad._core.levels import inside_transform
from dualad._core.pytrees import flatten_all
from dualad._core.values import Number, dtype_of, shape_of
from dualad._numpy.ufuncs import as_condition
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX, IMAG, REAL
from dualad._rules.elementwise import m
from dualad.errors import DualadError, explain

MOST_ROUNDS = 100_000
#: NumPy's letters for truth values, whole, real and complex numbers, poorest first
_KINDS = "bifc"


def never_ends(where: str = "") -> DualadError:
    return DualadError(
        explain(
            f"A loop reached its limit on rounds{where}.",
            f"Check its condition. If it does end, pass while_loop a larger `max_rounds` than the "
            f"usual {MOST_ROUNDS:,}.",
        )
    )


class _Widen(BaseException):
    """The body has returned a richer kind of number than the state had, so start again."""


def _kind(x: Number) -> str:
    return dtype_of(x).kind.replace("u", "i")


class _State:
    """Between the user's pytree and a list of real arrays whose kinds stay the same."""

    def __init__(self, init: Any) -> None:
        leaves, self._tree = flatten_all(init)
        self._first = list(map(as_array, leaves))
        self._kinds = list(map(_kind, self._first))

    def start(self) -> list[Number]:
        return self._split(self._first)

    def _split(self, numbers: Sequence[Number]) -> list[Number]:
        parts = []
        for x, kind in zip(numbers, self._kinds, strict=True):
            if kind in "fc":
                x = as_inexact(x)
            elif kind == "i":
                x = WHERE(True, x, 0)  # a truth value becomes 0 or 1
            parts += [REAL(x), IMAG(x)] if kind == "c" else [x]
        return parts

    def pytree(self, parts: Sequence[Number]) -> Any:
        each = iter(parts)
        joined = (COMPLEX(next(each), next(each)) if k == "c" else next(each) for k in self._kinds)
        return self._tree.unflatten(map(wrap, joined))

    def parts(self, pytree: Any) -> list[Number]:
        numbers = list(map(as_array, self._tree.leaves_of(pytree, "the result of a loop's body")))
        _require_shapes(self._first, numbers)
        pairs = zip(map(_kind, numbers), self._kinds, strict=True)
        kinds = [max(pair, key=_KINDS.index) for pair in pairs]
        if kinds != self._kinds:
            self._kinds = kinds
            raise _Widen
        return self._split(numbers)


def _require_shapes(old: Sequence[Any], new: Sequence[Any]) -> None:
    for before, after in zip(map(np.shape, old), map(np.shape, new), strict=True):
        if before != after:
            raise ValueError(
                f"a loop's body turned a part of its state of shape {before} into {after}"
            )


def _traced(
    cond: Callable[[Any], Any] | None, body: Callable[[Any], Any], init: Any, rounds: int
) -> Any:
    """The state is `[going, stuck, fault, *the user's]`. A row that has stopped keeps its state.

    Over intervals a row may or may not have stopped, so there the result is kept apart from the
    state that goes on.
    """
    outer, state = recording.get(), _State(init)
    assert outer is not None
    apart = cond is not None and outer.intervals
    possible = set[str]()  # the flags that the body can raise: "stuck" and "fault"

    def holds(pytree: Any) -> Number:
        test = np.True_ if cond is None else as_condition(cond(pytree))
        if shape_of(test):
            raise ValueError(f"a loop's condition must be a scalar, not of shape {shape_of(test)}")
        return test

    def step(leaves: list[Number], paths: Paths) -> list[Number]:
        going, stuck, fault, *old = leaves
        running, kept = (old[: len(old) // 2], old[len(old) // 2 :]) if apart else (old, old)
        paths.require(going)
        new = state.parts(body(state.pytree(running)))
        again = holds(state.pytree(new))
        for flag in paths.stuck:
            stuck = m.logical_or(stuck, flag)
            possible.add("stuck")
        for flag in paths.faults:
            fault = m.logical_or(fault, m.logical_and(going, flag))
            possible.add("fault")
        if cond is not None:
            kept = [WHERE(going, a, b) for a, b in zip(new, kept, strict=True)]
            new = [*new, *kept] if apart else kept
            going = m.logical_and(going, again)
        if paths.stuck:
            going = m.logical_and(going, m.logical_not(stuck))
        return [going, stuck, fault, *new]

    while True:
        first = state.start()
        going = m.logical_and(outer.paths.condition(), holds(state.pytree(first)))
        start = [going, np.False_, np.False_, *first, *(first if apart else ())]
        try:
            going, stuck, fault, *final = run_loop(step, start, rounds, cond is not None)
        except _Widen:
            continue
        if cond is not None:
            outer.paths.stuck.append(going)
        if "stuck" in possible:
            outer.paths.stuck.append(stuck)
        if "fault" in possible:
            outer.paths.faults.append(fault)
        return state.pytree(final[-len(first) :] if first else [])


def _traced_if_possible(cond: Any, body: Any, init: Any, rounds: int) -> tuple[Any] | None:
    """None outside a trace, and for a body that must be written out, round by round."""
    if (outer := recording.get()) is None:
        return None
    refusals = outer.refusals
    try:
        return (_traced(cond, body, init, rounds),)
    except Exception as error:
        if outer.refusals == refusals and not isinstance(error, TooManyPaths):
            raise
    return None


def _own(init: Any) -> Any:
    """The state with arrays of its own, which the body may write traced values into."""
    leaves, tree = flatten_all(init)
    traced = inside_transform() or any(map(holds_values, leaves))
    copies = (x.copy() if isinstance(x, np.ndarray | Array) else x for x in leaves)
    return tree.unflatten(wrap_writable(x) if traced else x for x in copies)


def _same_form(init: Any, final: Any) -> Any:
    leaves, tree = flatten_all(init)
    _require_shapes(leaves, tree.leaves_of(final, "the result of a loop's body"))
    return final


def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_rounds: int = MOST_ROUNDS,
) -> Any:
    """`state = init`, then `state = body(state)` while `cond(state)`: a loop even in a kernel.

    The state is a number, an array or a pytree of them, and keeps its structure and shapes. A loop
    that has not ended after `max_rounds` rounds raises `DualadError`; `batch` names the rows.

    >>> print(grad(lambda x: while_loop(lambda y: y < 10, lambda y: y * x, 1.0))(3.0))
    27.0
    """
    require_callable(cond, "while_loop")
    require_callable(body, "while_loop")
    if not 0 <= operator.index(max_rounds) < 2**31:
        raise ValueError("max_rounds must be at least 0, and below 2**31")
    if traced := _traced_if_possible(cond, body, init, max_rounds):
        return traced[0]
    state = _own(init)
    for _ in range(max_rounds):
        if not cond(state):
            return _same_form(init, state)
        state = body(state)
    if cond(state):
        raise never_ends()
    return _same_form(init, state)


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """`state = body(i, state)` for `i` in `range(start, stop)`: a loop even in a kernel.

    The state is as in `while_loop`. Bounds that differ from point to point make it one of those.

    >>> print(grad(lambda x: fori_loop(0, 3, lambda i, y: y * x + i, 1.0))(2.0))
    13.0
    """
    require_callable(body, "fori_loop")

    def counted(state: Any) -> Any:
        return state[0] + 1, body(*state)

    if is_traced_index(start) or is_traced_index(stop):
        return while_loop(lambda state: state[0] < stop, counted, (start, init))[1]
    rounds = range(start, stop)
    if len(rounds) >= 2**31:
        raise ValueError("a loop takes fewer than 2**31 rounds")
    if rounds and (traced := _traced_if_possible(None, counted, (rounds.start, init), len(rounds))):
        return traced[0][1]
    state = _own(init)
    for i in rounds:
        state = body(i, state)
    return _same_form(init, state)
