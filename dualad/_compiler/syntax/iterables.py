"""What a `for` loop runs over, as a number of rounds and an item for each."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualad._adapt.twins import original
from dualad._array.array import Array
from dualad._array.lookups import is_traced_index
from dualad._compiler.ir.tracer import kind_of
from dualad._compiler.syntax.joins import is_array, is_scalar
from dualad._core.values import Traced, shape_of, unwrap
from dualad._rules.structure import stack

#: The integers of a range must leave room for arithmetic in 64 bits.
_LARGEST = 2**53


@dataclass(frozen=True)
class Described:
    """A call of `range`, `enumerate`, `zip` or `reversed` that has not been made."""

    callee: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def realized(x: Any) -> Any:
    return x.callee(*map(realized, x.args), **x.kwargs) if type(x) is Described else x


#: Makes an array of ours that stands for the given one, and that nobody may write to
Copier = Callable[[Any], Array]


class Rounds(NamedTuple):
    #: An `int`, or a tracer of one
    length: Any
    #: Gives the function from a traced counter to the item. That may cost time in the length.
    reader: Callable[[Copier], Callable[[Any], Any]]


def rounds_of(x: Any) -> Rounds | None:
    """None if only Python can iterate over `x`, or if it would raise."""
    if type(x) is Described:
        try:
            return _KINDS[x.callee](*x.args, **x.kwargs) if x.callee in _KINDS else None
        except (TypeError, ValueError):
            return None
    if type(x) is range:
        return _range(x.start, x.stop, x.step)
    if is_array(x) and x.shape:
        is_own = type(x) is Array and x._origin is None
        return Rounds(len(x), lambda copy: (x if is_own else copy(x)).__getitem__)
    return _scalars(x) if type(x) in (list, tuple) and x else None


def _scalars(items: Any) -> Rounds | None:
    if not all(map(is_scalar, items)) or len({repr(kind_of(x)) for x in items}) > 1:
        return None
    kind = kind_of(items[0])
    if kind is complex or any(type(x) is int and abs(x) > _LARGEST for x in items):
        return None

    def reader(_: Copier) -> Callable[[Any], Any]:
        array = Array(stack([np.asarray(x)[()] if type(x) is kind else unwrap(x) for x in items]))
        return (lambda k: array[k]._as_python()) if isinstance(kind, type) else array.__getitem__

    return Rounds(len(items), reader)


def _whole(x: Any) -> Any:
    if is_traced_index(x) and not shape_of(x):
        number = unwrap(x)
        assert isinstance(number, Traced)
        return number._as_python(number._bounds())
    if abs(whole := operator.index(_plain(x))) > _LARGEST:
        raise ValueError
    return whole


def _plain(x: Any) -> Any:
    if not isinstance(original(x), int | np.integer):
        raise TypeError
    return x


def _range(first: Any, stop: Any = None, step: Any = 1, /) -> Rounds:
    start, stop = map(_whole, (0, first) if stop is None else (first, stop))
    step = _whole(_plain(step))
    if type(start) is type(stop) is int:
        length: Any = len(range(start, stop, step))
    elif not step:
        raise ValueError
    else:
        span = stop - start if step > 0 else start - stop
        length = span if abs(step) == 1 else (span - 1) // abs(step) + 1

    def item(k: Any) -> Any:
        offset = k if step == 1 else k * step
        return offset if type(start) is int and not start else start + offset

    return Rounds(length, lambda copy: item)


def _enumerate(iterable: Any, start: Any = 0) -> Rounds | None:
    first, inner = _whole(_plain(start)), rounds_of(iterable)
    if inner is None:
        return None

    def reader(copy: Copier) -> Callable[[Any], Any]:
        item = inner.reader(copy)
        return lambda k: (k + first if first else k, item(k))

    return Rounds(inner.length, reader)


def _zip(*iterables: Any, strict: bool = False) -> Rounds | None:
    parts = [x for x in map(rounds_of, iterables) if x is not None and type(x.length) is int]
    lengths = {x.length for x in parts}
    if not parts or len(parts) < len(iterables) or (strict and len(lengths) > 1):
        return None

    def reader(copy: Copier) -> Callable[[Any], Any]:
        items = [x.reader(copy) for x in parts]
        return lambda k: tuple(item(k) for item in items)

    return Rounds(min(lengths), reader)


def _reversed(sequence: Any, /) -> Rounds | None:
    inner = rounds_of(sequence)
    if inner is None or (type(sequence) is Described and sequence.callee is not range):
        return None

    def reader(copy: Copier) -> Callable[[Any], Any]:
        item = inner.reader(copy)
        return lambda k: item(inner.length - 1 - k)

    return Rounds(inner.length, reader)


_KINDS: dict[Any, Callable[..., Rounds | None]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
}
