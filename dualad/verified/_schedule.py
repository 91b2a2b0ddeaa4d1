"""Running a `Tape` on many boxes: all operations of one kind that are ready share a NumPy call.

So the number of calls follows the depth of the function, and not its length. The registers have a
row for each reference, with its upper bound in each box; `_quick.py` describes that form.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.fpu import default_environment
from dualad._domains.interval.arithmetic import Ends, apply
from dualad.verified._boxes import Boxes, Floats, Mask
from dualad.verified._narrowing import INVERSES, raised
from dualad.verified._quick import QUICK
from dualad.verified._tape import Integers, Tape

#: A block of boxes should have registers of about this many numbers, and this many boxes.
_REGISTERS, _FEWEST_ROWS, _MOST_ROWS = 1 << 20, 16, 4096
_BOTH_SIGNS = np.array([[0], [1]])


class _Group(NamedTuple):
    name: str
    #: The registers of its results
    start: int
    stop: int
    #: The registers of its operands, with the shape (operands, 2, operations)
    operands: Integers


class _Inverse(NamedTuple):
    """Some operations of a group, solved for one operand."""

    solve: Callable[..., Floats]
    #: The registers of the results, and then of the operands
    given: Integers
    #: The registers that get bounds, each once
    narrowed: Integers
    #: A column for each of those, with the places of its bounds
    sources: Integers


def _timetable(tape: Tape, outputs: Sequence[int]) -> list[tuple[str, list[int]]]:
    """The values that the outputs need, in groups. The kinds of operation take turns."""
    needed = {reference >> 1 for reference in outputs}
    for i in reversed(range(len(tape.steps))):
        if i in needed:
            needed.update([reference >> 1 for reference in tape.steps[i].operands])
    computed = [i for i in sorted(needed) if tape.steps[i].operands]
    turns = {name: i for i, name in enumerate(dict.fromkeys(tape.steps[i].name for i in computed))}
    times, groups = [-1] * len(tape.steps), defaultdict(list)
    for i in computed:
        name, operands = tape.steps[i]
        ready = max([times[reference >> 1] for reference in operands]) + 1
        times[i] = ready + (turns[name] - ready) % len(turns)
        groups[times[i]].append(i)
    return [(tape.steps[own[0]].name, own) for _, own in sorted(groups.items())]


def _quickly(name: str, out: Floats, operands: Floats) -> Any:
    """Gives an index of the elements that are still to do, or None if there are none."""
    try:
        hard = QUICK[name](out, *operands) if name in QUICK else ...
    except FloatingPointError:
        return ...
    return hard if hard is ... or (hard is not None and hard.any()) else None


def _exactly(name: str, operands: Floats, decorations: Integers) -> Ends:
    """An operation of a tape, by the library's own arithmetic."""
    name, _, exponent = name.partition(" ")
    given = [Ends(-x[1], x[0], own[0]) for x, own in zip(operands, decorations, strict=True)]
    if exponent:
        given.append(Ends(np.float64(exponent), np.float64(exponent)))
    return apply("multiply" if name == "scale" else name, given)


class Schedule:
    """The function from the references `inputs` of a tape to its references `outputs`."""

    def __init__(self, tape: Tape, inputs: Integers, outputs: Sequence[Integers]) -> None:
        leaves = [i for i, step in enumerate(tape.steps) if not step.operands]
        results = np.concatenate([y.ravel() for y in outputs])
        timetable = _timetable(tape, np.unique(results).tolist())
        register, start, self._groups = np.zeros(2 * len(tape.steps), np.intp), 0, []
        for name, values in [("", leaves), *timetable]:
            stop = start + 2 * len(values)
            register[2 * np.array(values) + _BOTH_SIGNS] = np.arange(start, stop).reshape(2, -1)
            if name:
                operands = np.array([tape.steps[i].operands for i in values]).T[:, None]
                self._groups.append(_Group(name, start, stop, register[operands ^ _BOTH_SIGNS]))
            start = stop
        self._size, self._shapes = start, [y.shape for y in outputs]
        self._inputs, self._first, self._outputs = (
            register[x.ravel() ^ _BOTH_SIGNS] for x in (inputs, outputs[0], results)
        )
        self._constants = register[list(tape.constants)]
        self._uncertain = register[2 * np.array(list(tape.uncertain), np.intp) + _BOTH_SIGNS]
        _, self._numbers, self._decorations = np.array(list(tape.constants.values())).T[..., None]
        self._has_decorations = self._decorations.any()
        self._rows = min(max(_REGISTERS // self._size, _FEWEST_ROWS), _MOST_ROWS)
        self._memory = np.empty(self._size * self._rows)

    @default_environment()
    def __call__(self, boxes: Boxes, tight: bool = False) -> list[Ends]:
        """With `tight`, all operations are the library's own, which keep exact results exact."""
        upper, lower = self._outputs
        lo, hi = np.empty((2, boxes.size, len(upper)))
        decoration, results, stop = np.zeros(lo.shape, np.uint8), [], 0
        for block, bounds, decorations in self._blocks(boxes, tight):
            np.subtract(0.0, bounds.take(lower, 0).T, out=lo[block])
            hi[block] = bounds.take(upper, 0).T
            if decorations is not None:
                decoration[block] = decorations.take(upper, 0).T
        for shape in self._shapes:
            own = np.s_[:, stop : (stop := stop + math.prod(shape))]
            results.append(
                Ends(*[x[own].reshape(boxes.size, *shape) for x in (lo, hi, decoration)])
            )
        return results

    def _blocks(
        self, boxes: Boxes, tight: bool = False
    ) -> Iterator[tuple[slice, Floats, Integers | None]]:
        """The registers after a run on each block of boxes, and their decorations if any."""
        for start in range(0, boxes.size, self._rows):
            lo, hi = boxes.at(block := slice(start, start + self._rows))
            bounds = self._memory[: self._size * len(lo)].reshape(-1, len(lo))
            bounds[self._constants] = self._numbers
            bounds[self._inputs[0]], bounds[self._inputs[1]] = hi.T, -lo.T
            decorations = np.zeros(bounds.shape, np.uint8)
            if is_decorated := self._has_decorations or np.isnan(lo).any():
                decorations[self._constants] = self._decorations
                decorations[self._inputs] = np.isnan(lo.T)
            is_decorated = self._run(bounds, decorations, is_decorated, tight)
            yield block, bounds, decorations if is_decorated else None

    @np.errstate(all="raise")
    def _run(self, bounds: Floats, decorations: Integers, is_decorated: Any, tight: bool) -> Any:
        """Gives whether any register has a decoration by the end."""
        rows = bounds.shape[1]
        for name, start, stop, operands in self._groups:
            out = bounds[start:stop].reshape(2, -1, rows)
            hard = ... if tight else _quickly(name, out, bounds.take(operands, 0))
            if hard is None and not is_decorated:
                continue
            own = decorations[start:stop].reshape(2, -1, rows)
            if is_decorated:
                own[:] = np.bitwise_or.reduce(decorations.take(operands[:, 0], 0))
            if hard is not None:
                given = (x.take(operands, 0)[:, :, hard] for x in (bounds, decorations))
                lo, hi, decoration = _exactly(name, *given)
                out[0, hard], out[1, hard], own[:, hard] = hi, -lo, decoration
                is_decorated = is_decorated or decoration.any()
        return is_decorated

    @functools.cached_property
    def _narrowable(self) -> Mask:
        """The registers that each stand for one unknown number.

        Tracing merges equal operations on interval parameters that have equal ends, though these
        need not be equal. So a value that depends on a parameter counts only if it has one use.
        """
        used = [self._first, *(group.operands for group in self._groups)]
        uses = np.bincount(np.concatenate([x.ravel() for x in used]), minlength=self._size)
        is_narrowable = np.ones(self._size, bool)
        is_narrowable[self._uncertain] = uses[self._uncertain] == 1
        is_narrowable[self._constants] = False
        return is_narrowable

    @functools.cached_property
    def _inverses(self) -> tuple[list[_Inverse], Integers]:
        """The pass back, and the registers of the values that the first output surely needs.

        Only those may be narrowed: another value can be undefined and do no harm.
        """
        needed, inverses, is_narrowable = np.zeros(self._size, bool), [], self._narrowable
        needed[self._first] = is_narrowable[self._first]
        pairs = [self._first]
        for name, start, stop, operands in reversed(self._groups):
            registers = np.concatenate([np.arange(start, stop).reshape(1, 2, -1), operands])
            for k, solve in enumerate(INVERSES.get(name, ()), 1):
                given = registers[:, :, needed[registers[0, 0]] & is_narrowable[registers[k, 0]]]
                if given.size:
                    needed[given[k]] = True
                    inverses.append(_Inverse(solve, given, *_collected(given[k].ravel())))
                    pairs.append(given[k])
        return inverses, np.hstack(pairs)

    @functools.cached_property
    def _collected_outputs(self) -> tuple[Integers, Integers]:
        return _collected(self._first.ravel())

    @default_environment()
    @np.errstate(all="ignore")
    def narrowed(self, boxes: Boxes, lower: Floats, upper: Floats) -> Boxes:
        """The part of each box where the first output can be defined and between the bounds."""
        (inverses, needed), left = self._inverses, Boxes(*np.empty((2, *boxes.lo.shape)))
        outputs, sources = self._collected_outputs
        allowed = np.concatenate([upper, -lower])[sources].min(axis=0)[:, None]
        allowed[~self._narrowable[outputs]] = np.inf
        for block, bounds, _ in self._blocks(boxes):
            bounds[outputs] = np.minimum(bounds[outputs], allowed)
            for solve, given, narrowed, sources in inverses:
                found = raised(solve(*bounds.take(given, 0))).reshape(-1, bounds.shape[1])
                if len(sources) > 1:
                    found = np.fmin.reduce(found.take(sources, 0), axis=0)
                # A NaN that was found says nothing, but one in a register means that it is empty.
                bounds[narrowed] = np.minimum(old := bounds.take(narrowed, 0), np.fmin(found, old))
            highs, lows = bounds.take(needed, 0)
            is_possible = np.all(highs >= -lows, axis=0)
            left.hi[block], left.lo[block] = np.where(
                is_possible, bounds[self._inputs], np.nan
            ).swapaxes(1, 2)
        return Boxes(0.0 - left.lo, left.hi)


def _collected(registers: Integers) -> tuple[Integers, Integers]:
    """The distinct registers, and for each a column of its places. Short ones repeat the last."""
    places = defaultdict(list)
    for place, register in enumerate(registers.tolist()):
        places[register].append(place)
    most = max(map(len, places.values()))
    columns = [own + own[-1:] * (most - len(own)) for own in places.values()]
    return np.array(list(places)), np.array(columns).T
