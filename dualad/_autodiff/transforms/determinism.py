"""Noticing that a function, run again on the same arguments, did something else."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dualad._autodiff.modes.adjoint import Adjoint, Picked
from dualad._autodiff.modes.tape import Entry, Partials, Record, entry_of, key_of, largest, recorded
from dualad._core.values import Operand, Primitive, Value, is_tracer, primal
from dualad._rules.structure import Joined, Moved, Positions
from dualad.errors import DualadError, explain

#: The bits that are compared. Some BLAS libraries round the last ones differently in each call.
_BITS = 24
_NUMBERS = (float, complex, Value)
_ARRAYS = (np.ndarray, np.number, np.bool_)


@functools.lru_cache(maxsize=8)
def _weights(size: int) -> Any:
    return 2 + np.cos(np.arange(size) ** 2.0)


def _floats(number: Operand) -> Any:
    under = primal(number)
    if isinstance(under, Value):
        outside = 0.0 if is_tracer(under) else under._outside()
        under = np.asarray(getattr(outside, "mid", outside), float)
    x = np.asarray(under)
    return np.ravel(x.real + np.pi * x.imag if np.iscomplexobj(x) else x)


@np.errstate(all="ignore")
def digest(numbers: Iterable[Operand]) -> int:
    """A checksum of the values, which is blind to their last digits."""
    features: list[float] = []
    for number in numbers:
        if isinstance(number, float | int):
            features.append(number)
            continue
        x = _floats(number)
        size = abs(x) @ (weights := _weights(x.size))
        if not size < np.inf:
            size = abs(x := np.where(np.isfinite(x), x / x.size, 0.0)) @ weights
        features += [size, 2 + x @ weights / size if size else 0.0]
    fractions, exponents = np.frexp(np.nan_to_num(np.array(features, float)))
    return zlib.crc32((np.rint(np.ldexp(fractions, _BITS)) * 2.0**exponents + 0.0).tobytes())


class Summary(NamedTuple):
    """What two recordings of one computation share. Equal results can have other derivatives."""

    #: A checksum of the result and of the numbers that its steps hold
    numbers: int
    #: A checksum of the steps, and of the elements that they move
    steps: int
    #: A checksum of the earlier records that the steps read, and of where they read them
    sources: int
    #: The size of the largest array
    largest: int


def _only_moves(entry: Entry) -> bool:
    return type(entry.linear) in (Moved, Picked, Joined)


def is_computed(record: Record, horizon: int) -> bool:
    """Whether there was arithmetic since `horizon` on the way to it: a mere move may be cached."""
    waiting, seen = [record], set()
    while waiting:
        entry = entry_of(waiting.pop())
        if entry.key < horizon and entry.key not in seen:
            if not _only_moves(entry):
                return True
            seen.add(entry.key)
            waiting += filter(None, entry.parents)
    return False


def _described(item: Any, numbers: list[Operand]) -> object:
    """Something to hash for a part of a linear map. The numbers in it are added to `numbers`."""
    if item is None or isinstance(item, str | range):
        return item
    if isinstance(item, int):
        return 2 * item  # Otherwise -1 and -2 would have the same hash.
    if isinstance(item, _NUMBERS) or (isinstance(item, _ARRAYS) and item.dtype.kind in "biufc"):
        numbers.append(item)
        return Value
    if isinstance(item, (tuple, list)):
        return type(item), *[_described(part, numbers) for part in item]
    if type(item) is Positions:
        return item.flat.tobytes()
    if callable(getattr(type(item), "contents", None)):
        return _described(item.contents(), numbers)
    return item.name if isinstance(item, Primitive) else type(item)


def _kind(linear: Any, numbers: list[Operand]) -> object:
    if type(linear) is Partials:
        numbers += linear
        return None
    if type(linear) is Moved:
        return linear.move.by_value
    if hasattr(linear, "summary"):  # It is a checkpoint.
        return linear.summary.numbers, linear.summary.steps
    return linear.position if type(linear) is Picked else _described(linear, numbers)


def summarised(result: Adjoint, horizon: int) -> tuple[Summary, list[Record]]:
    """The recording of `result` since `horizon`, and the records that it starts from.

    An array hands out the same record whenever a part of it is read again. So moves count by what
    they are, and are followed back even beyond the horizon.
    """
    entries = recorded([result._record], horizon, _only_moves)
    numbers: list[Operand] = [result._value]
    sources = []
    steps, reads = dict[int, int](), set[tuple[int, int, int | None]]()
    for entry in entries:
        if not entry.parents or (entry.key > horizon and not _only_moves(entry)):
            sources.append(entry.record)
            continue
        keys = [None if x is None else key_of(x) for x in entry.parents]
        operands = [x if x is None else steps.get(x, 0) for x in keys]
        step = steps[entry.key] = hash((_kind(entry.linear, numbers), *operands))
        if 0 in operands:
            reads.update((step, i, x) for i, x in enumerate(keys) if operands[i] == 0)
    checksums = digest(numbers), steps.get(key_of(result._record), 0), hash(frozenset(reads))
    return Summary(*checksums, largest(entries)), sources


def changed(why_again: str) -> DualadError:
    return DualadError(
        explain(
            f"{why_again}, and this one did not compute the same twice.",
            "Pass it as arguments all that changes between its calls: a loop's variable, random "
            "numbers, or an array that is written to later.",
        )
    )
