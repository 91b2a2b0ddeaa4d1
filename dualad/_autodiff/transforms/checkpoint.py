"""`checkpoint`: a part of a recording that is dropped, and made again by the reverse sweep.

The function is called and recorded as usual. Its results are then given one new record in place of
all that, which remembers the call. So traced values that it reads from closures need no care.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

from dualad._array.boundary import require_callable
from dualad._array.wrappers import Recipe, Wrapper, name_of, transform
from dualad._autodiff.modes.adjoint import Adjoint, make_result
from dualad._autodiff.modes.dual import Dual
from dualad._autodiff.modes.series import Series, forward_like
from dualad._autodiff.modes.tape import Reached, Record, key_of, next_key, sweep
from dualad._autodiff.transforms.calls import Call, is_handle
from dualad._autodiff.transforms.determinism import Summary, changed, is_computed, summarised
from dualad._core.levels import Level, innermost, reopened
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, Shape, Traced, primal, unwrap
from dualad._rules.structure import PART, concatenate, flat


def _parts(x: Any) -> list[Number]:
    """The numbers under the forward modes of a leaf."""
    x = unwrap(x) if is_handle(x) else x
    if type(x) in (Dual, Series):
        return _parts(x._value) + _parts(x._tangent)
    return [x]


def _rebuilt(x: Number, parts: Iterator[Number]) -> Number:
    if type(x) is Dual or type(x) is Series:
        return forward_like(x, x._level, _rebuilt(x._value, parts), _rebuilt(x._tangent, parts))
    return next(parts)


def _joined(parts: Sequence[Number]) -> Any:
    return parts[0] if len(parts) == 1 else concatenate(list(map(flat, parts)), -1)


class _Run(NamedTuple):
    call: Call
    #: The level that was innermost
    level: Level
    #: A key that was drawn just before it began
    horizon: int


@dataclass(slots=True)
class _Recomputed:
    """The linearization of a run's parts at `places`, joined."""

    run: _Run
    places: list[int]
    summary: Summary

    @property
    def largest(self) -> int:
        return self.summary.largest

    def _again(self, is_checked: bool = True) -> Record:
        call, level, horizon = self.run
        with reopened(level):
            parts = [part for leaf in call.again() for part in _parts(leaf)]
            chosen = [
                parts[i] for i in self.places if i < len(parts) and _is_new(parts[i], horizon)
            ]
            if len(chosen) == len(self.places):
                record: Record = (result := _joined(chosen))._record
                if not is_checked or summarised(result, horizon)[0] == self.summary:
                    return record
        raise changed("checkpoint runs its function again in the reverse sweep")

    def pull(self, cotangent: Number, lead: Shape) -> Reached:
        record = self._again()
        if isinstance(under := primal(cotangent), Traced):  # the graph took that run for the first
            with under._afresh():
                record = self._again(is_checked=False)
        return sweep([(record, cotangent)], lead, self.run.horizon)


def _is_new(x: Any, horizon: int) -> bool:
    return type(x) is Adjoint and is_computed(x._record, horizon)


def _is_worth_dropping(x: Any, horizon: int) -> TypeGuard[Adjoint]:
    """It is not in a batch's trace, which stores nothing, or where the whole recording is read."""
    if not _is_new(x, horizon) or x._level.keeps:
        return False
    return not isinstance(under := primal(x), Traced) or under._is_at_one_point


def _shorten(run: _Run, parts: list[Number], places: list[int]) -> None:
    """Give the parts at `places`, which have one level and dtype, one record."""
    whole, horizon = _joined([parts[i] for i in places]), run.horizon
    summary, sources = summarised(whole, horizon)
    if any(key_of(record) < horizon for record in sources):
        return  # The function makes inputs with Adjoint(...), and would make others next time.
    linear = _Recomputed(run, places, summary)
    whole, start = make_result(whole._level, whole._value, sources, linear), 0
    for i in places:
        span = range(start, start := start + math.prod(parts[i].shape))
        parts[i] = whole if len(places) == 1 else PART(whole, whole.shape, parts[i].shape, (span,))


def _shortened(run: _Run, leaves: list[Any]) -> list[Any]:
    """The leaves with the same values and short recordings. One that is there twice stays one."""
    parts, starts, groups = list[Number](), dict[int, int](), dict[Any, list[int]]()
    for leaf in leaves:
        start, is_first = len(parts), id(leaf) not in starts
        for part in _parts(leaf):
            if isinstance(under := primal(part), Traced):
                under._note_checkpoint()
            if is_first and _is_worth_dropping(part, run.horizon):
                groups.setdefault((part._level, part.dtype), []).append(len(parts))
                starts[id(leaf)] = start
            parts.append(part)
    for places in groups.values():
        _shorten(run, parts, places)
    new = {}
    for leaf in leaves:
        if id(leaf) in starts:
            own = (parts[i] for i in range(starts[id(leaf)], len(parts)))
            value = _rebuilt(unwrap(leaf), own)
            new[id(leaf)] = type(leaf)(value) if is_handle(leaf) else value
    return [new.get(id(leaf), leaf) for leaf in leaves]


@dataclass(unsafe_hash=True, repr=False)
class _Checkpoint(Wrapper):
    function: Callable[..., Any]
    _always_binds = True

    def __repr__(self) -> str:
        return f"checkpoint({name_of(self.function)})"

    def __reduce__(self) -> Recipe:
        return checkpoint, (self.function,)

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, innermost().is_run_again = Call(self.function, args, kwargs), True
        return call.first(functools.partial(_shortened, _Run(call, innermost(), next_key())))


@transform
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but reverse mode keeps only its arguments, and runs it again when the sweep gets there.

    That trades time for memory. Checkpoints nest. `f` must compute the same both times, and an
    error says so if it does not.

    Args:
        f: A part of the function that is differentiated, such as some steps of a simulation.

    >>> block = checkpoint(lambda u: np.sin(np.sin(u)))
    >>> print(grad(lambda x: block(block(x)))(0.0))
    1.0
    """
    require_callable(f, "checkpoint")
    return _Checkpoint(f)
