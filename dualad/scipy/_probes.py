"""Calling a solver's function, and recording on which smooth piece each of its operations lies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.transforms.sensitivity import depth
from dualad._core.levels import Level
from dualad._core.values import Number, defensive_copy, floats_under, primal
from dualad._core.watching import Step, watching
from dualad._rules.structure import concatenate, flat
from dualad.scipy._pieces import BY_RESULT, PIECES, Margins, Record, is_smooth

#: The steps of the innermost solver's function. Each solver accounts for its own jumps.
_steps: ContextVar[list[Step | Record] | None] = ContextVar("dualad_steps", default=None)
_ONLY_SINGULAR = frozenset(key for key, x in PIECES.items() if not x.jumps and not x.kinks)


@contextmanager
def recording(steps: list[Step | Record] | None) -> Iterator[None]:
    """Record into `steps`. With None, keep the inside of a solver from the solvers around it."""
    token = _steps.set(steps)
    try:
        yield
    finally:
        _steps.reset(token)


def is_recording() -> bool:
    return _steps.get() is not None


def reveal(probes: Sequence[Probe]) -> None:
    """Show a few calls to the solver around this one, for which they stand for all the others."""
    if (steps := _steps.get()) is not None:
        steps.extend(record for probe in probes for record in probe.records)


def _note(steps: list[Step | Record], step: Step) -> None:
    if _steps.get() is not steps or is_smooth(step.primitive, list(step.operands)):
        return
    step = step._replace(linear=None)
    if steps and isinstance(steps[-1], Step) and steps[-1].operands is step.args:
        steps.pop()  # it is the same operation, one level down
    if not all(step.active):  # the user may write into a plain operand later
        step = step._replace(args=list(map(defensive_copy, step.args)))
    steps.append(step)


def _alive(x: Number) -> Number:
    """`x` without the levels of the transforms that ran inside the function."""
    while isinstance(x, Mode) and not x._level.alive:
        x = x._value
    return x


def _record(step: Step | Record, own: Level | None) -> Record:
    if isinstance(step, Record):
        return step
    triples = zip(step.operands, step.args, step.active, strict=True)
    given = [as_array(x if is_active else copy) for x, copy, is_active in triples]
    order = max(depth(x) - (own in x._levels()) for x in given if isinstance(x, Mode))
    floats = [np.asarray(floats_under(x)) for x in (*given, step.result)]
    pieces = PIECES.get(step.primitive)
    if any(x.dtype.kind in "cO" for x in floats):
        pieces = None
    elif pieces is None and floats[-1].dtype.kind in "biu":
        pieces = BY_RESULT
    return Record(step.primitive, pieces, list(map(_alive, given)), step.params, floats, order)


def _margin_functions(record: Record, closely: bool) -> list[Margins]:
    if record.pieces is None:
        return []
    jumps, kinks, zeros, _ = record.pieces
    wanted = jumps, kinks if closely or record.order > 1 else None, zeros if closely else None
    return [function for function in wanted if function is not None]


def _are_alike(a: Record, b: Record) -> bool:
    if a.primitive is not b.primitive or a.pieces is not b.pieces:
        return False
    return [x.shape for x in a.floats] == [x.shape for x in b.floats]


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate([np.zeros(0), *parts], axis=None)


class Probe:
    """The call `function(t, y)`. `own` is a level that only the solver differentiates by.

    The margins that count are those of jumps, and of kinks that are differentiated twice. To look
    `closely` is to count all of them.
    """

    def __init__(
        self, function: Callable[[Any, Any], Any], t: Any, y: Any, own: Level | None = None
    ) -> None:
        self.t, self.y = t, y
        steps: list[Step | Record] = []
        with recording(steps), watching(functools.partial(_note, steps)):
            self.result = defensive_copy(as_inexact(function(t, y)))
        self._steps = [x for x in steps if any(isinstance(_alive(v), Mode) for v in x.operands)]
        self._own = own

    @property
    def value(self) -> Any:
        """The result without its derivatives."""
        return primal(self.result)

    @property
    def is_smooth(self) -> bool:
        """Whether no operation on traced values was recorded."""
        return not self._steps

    @property
    def operands(self) -> list[Number]:
        return [_alive(x) for step in self._steps for x in step.operands if isinstance(x, Mode)]

    @functools.cached_property
    def records(self) -> list[Record]:
        return [_record(step, self._own) for step in self._steps]

    @functools.cached_property
    def _sharp(self) -> list[Record]:
        """Most calls need only these records, which leave out the divisions and roots."""
        steps = (step for step in self._steps if step.primitive not in _ONLY_SINGULAR)
        records = (_record(step, self._own) for step in steps)
        return [record for record in records if _margin_functions(record, closely=False)]

    @functools.cached_property
    def _singular(self) -> list[Record]:
        return [record for record in self.records if record.pieces and record.pieces.singular]

    @property
    def has_unknown(self) -> bool:
        return any(record.pieces is None for record in self.records)

    @property
    def can_be_singular(self) -> bool:
        return bool(self._singular)

    def counted(self, closely: bool) -> list[Record]:
        return [record for record in self.records if record.pieces] if closely else self._sharp

    def _pairs(self, other: Probe, closely: bool) -> list[tuple[Record, Record]]:
        """The operations of both calls, as far as they are the same ones."""
        pairs = []
        for ours, theirs in zip(self.counted(closely), other.counted(closely), strict=False):
            if not _are_alike(ours, theirs):
                break
            pairs.append((ours, theirs))
        return pairs

    @np.errstate(all="ignore")
    def margins(self, other: Probe, closely: bool) -> tuple[Any, Any, bool]:
        """The margins of this call's pieces here and at `other`, and whether both go one way."""
        here, there, pairs = [], [], self._pairs(other, closely)
        for ours, theirs in pairs:
            if ours.pieces is BY_RESULT:
                there.append(theirs.floats[-1] != ours.floats[-1])
                here.append(np.zeros(np.shape(there[-1])))
                continue
            for function in _margin_functions(ours, closely):
                here += function(ours, *ours.floats[:-1])
                there += function(ours, *theirs.floats[:-1])
        same = len(pairs) == len(self.counted(closely)) == len(other.counted(closely))
        return _joined(here), _joined(there), same

    @np.errstate(all="ignore")
    def traced_margins(self, other: Probe, closely: bool) -> Number:
        """The first result of `margins`, with its derivatives."""
        parts = [np.zeros(0)]
        for ours, _ in self._pairs(other, closely):
            if ours.pieces is BY_RESULT:
                parts.append(np.zeros(np.shape(ours.floats[-1])))
                continue
            for function in _margin_functions(ours, closely):
                parts += function(ours, *map(wrap, ours.operands))
        return concatenate([flat(as_inexact(part)) for part in parts], -1)

    def differs(self, other: Probe, closely: bool) -> bool:
        if not self.counted(closely):
            return bool(other.counted(closely))
        here, there, same = self.margins(other, closely)
        return not same or bool(flipped(here, there).any())

    def may_pass_singularity(self, other: Probe, between: Callable[[], Probe]) -> bool:
        """Whether something passes through zero on the way to `other`, near a singularity."""
        passes = self.can_be_singular and self.differs(other, closely=True)
        return passes and self.nears_singularity(other, between())

    @np.errstate(all="ignore")
    def nears_singularity(self, *others: Probe) -> bool:
        """Whether a singular quantity changes enough over these calls to have a zero among them."""
        for records in zip(*(probe._singular for probe in (self, *others)), strict=False):
            if not all(_are_alike(records[0], record) for record in records[1:]):
                return True
            if may_have_zero([_singular_quantities(record) for record in records]):
                return True
        return False


def _singular_quantities(record: Record) -> Any:
    function = record.pieces and record.pieces.singular
    return _joined(function(record, *record.floats[:-1]) if function else [])


def may_have_zero(calls: Sequence[Any]) -> bool:
    """Whether a quantity changes enough over some calls to have a zero among them."""
    low, high = np.min(calls, 0), np.max(calls, 0)
    return bool(np.any((low < 0.6 * high) & (high > 0.6 * low)))


def flipped(here: Any, there: Any) -> Any:
    """Which margins differ in sign. Zero is a sign of its own, and NaN counts as zero."""
    return ((here > 0) != (there > 0)) | ((here < 0) != (there < 0))
