"""`checkpoint`: a part of a recording that is dropped, and made again by the reverse sweep.

The function is called and recorded as usual. Its results are then given one new record in place of
all that, which remembers the call. So traced values that it reads from closures need no care.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dualad.core.levels import innermost, reopened
from dualad.core.trees import Tree, flatten
from dualad.core.values import Number, Shape, bottom, current, frozen
from dualad.frontend.array import Array, Scalar
from dualad.frontend.boundary import name_of, require_callable
from dualad.modes.adjoint import Adjoint, make_result
from dualad.modes.dual import Dual
from dualad.modes.series import Series, forward_like
from dualad.modes.tape import Reached, Record, largest, next_key, recorded, sweep
from dualad.rules.structure import PART, concatenate, flat
from dualad.transforms.repeating import changed, digest


def _leaves(nest: Any) -> tuple[list[Any], Tree]:
    return flatten(nest, lambda _: False)


def _is_array(x: Any) -> bool:
    return type(x) is Array or type(x) is Scalar


def _snapshot(x: Any) -> Any:
    """A copy of an argument, which behaves as the argument itself does from now on."""
    if not _is_array(x):
        return frozen(x)
    x._cell.read()
    x._cell.elements.clear()  # a constant that was written there is traced once it is merged
    return type(x)(x._read())


class _Call:
    """A function and its arguments as they are now, to be run again any number of times."""

    def __init__(self, function: Callable[..., Any], given: Sequence[Any], tree: Tree) -> None:
        self._function, self._tree, self.level = function, tree, innermost()
        self._given = self._copied(given)
        self.horizon = next_key()

    @staticmethod
    def _copied(given: Sequence[Any]) -> list[Any]:
        copies = {id(x): _snapshot(x) for x in given}  # an array that is passed twice stays one
        return [copies[id(x)] for x in given]

    def again(self) -> list[Any]:
        """The leaves of the result, then those of the arguments as it left them."""
        given = self._copied(self._given)
        args, kwargs = self._tree.build(given)
        return _leaves(self._function(*args, **kwargs))[0] + given


def _parts(x: Any) -> list[Number]:
    """The numbers under the forward modes of a leaf."""
    x = current(x) if _is_array(x) else x
    if type(x) in (Dual, Series):
        return _parts(x._value) + _parts(x._tangent)
    return [x]


def _rebuilt(x: Number, parts: Iterator[Number]) -> Number:
    if type(x) in (Dual, Series):
        return forward_like(x, x._level, _rebuilt(x._value, parts), _rebuilt(x._tangent, parts))
    return next(parts)


def _joined(parts: Sequence[Number]) -> Any:
    return parts[0] if len(parts) == 1 else concatenate(list(map(flat, parts)), -1)


def _digest(result: Adjoint, records: Sequence[Record], horizon: int) -> int:
    """Of the result and of the constants on the way to it: equal results can differ in slope."""
    numbers = [result._value]
    for key, parent, partial, other, last in records:
        if key < horizon and parent is not None:
            numbers += partial, last
        elif key < horizon and hasattr(other, "constants"):
            numbers += other.constants()
    return digest(numbers)


@dataclass(slots=True)
class _Recomputed:
    """The linearization of the parts at `places`, joined."""

    call: _Call
    places: list[int]
    digest: int
    largest: int

    def constants(self) -> list[Number]:
        return list(divmod(self.digest, 1 << 16))

    def _again(self) -> Record:
        with reopened(self.call.level):
            parts = [part for leaf in self.call.again() for part in _parts(leaf)]
            chosen = [parts[i] for i in self.places if i < len(parts) and type(parts[i]) is Adjoint]
            if len(chosen) == len(self.places):
                result, horizon = _joined(chosen), self.call.horizon
                record: Record = result._record
                if _digest(result, recorded([record], horizon), horizon) == self.digest:
                    return record
        raise changed("checkpoint runs its function again in the reverse sweep")

    def pull(self, cotangent: Number, lead: Shape) -> Reached:
        return sweep([(self._again(), cotangent)], lead, self.call.horizon)


def _shorten(call: _Call, parts: list[Number], places: list[int]) -> None:
    """Give the parts at `places`, which have one level and dtype, one record."""
    whole = _joined([parts[i] for i in places])
    records = recorded([whole._record], call.horizon)
    if any(record[0] < call.horizon and record[2] == () for record in records):
        return  # the function makes inputs with Adjoint(...), and would make others next time
    linear = _Recomputed(call, places, _digest(whole, records, call.horizon), largest(records))
    parents = [record for record in records if record[0] > call.horizon]
    whole, start = make_result(whole._level, whole._value, parents, linear), 0
    for i in places:
        span = range(start, start := start + math.prod(parts[i].shape))
        parts[i] = whole if len(places) == 1 else PART(whole, whole.shape, parts[i].shape, (span,))


def _is_worth_dropping(x: Any, horizon: int) -> bool:
    """Not in a kernel's trace, which stores nothing, nor where the whole recording is read."""
    if type(x) is not Adjoint or x._record[0] > horizon or x._level.keeps:
        return False
    return not getattr(bottom(x), "_is_symbol", False)


def _replaceable(leaves: Sequence[Any], given: Sequence[Any]) -> set[int]:
    """The last place of each distinct leaf, but no view of an argument: it follows by itself."""
    cells = {id(x._cell) for x in given if _is_array(x)}
    views = {id(x) for x in leaves if _is_array(x) and x._origin and id(x._cell) in cells}
    return set({id(x): i for i, x in enumerate(leaves) if id(x) not in views}.values())


@dataclass(frozen=True, repr=False)
class _Checkpoint:
    function: Callable[..., Any]

    def __repr__(self) -> str:
        return f"checkpoint({name_of(self.function)})"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given, tree = _leaves((args, kwargs))
        call = _Call(self.function, given, tree)
        result = self.function(*args, **kwargs)
        results, tree = _leaves(result)
        leaves = [*results, *given]  # an argument that was written to is a result too
        parts, groups, starts = list[Number](), dict[Any, list[int]](), dict[int, int]()
        replaceable = _replaceable(leaves, given)
        for i, leaf in enumerate(leaves):
            start = len(parts)
            for part in _parts(leaf):
                if i in replaceable and _is_worth_dropping(part, call.horizon):
                    groups.setdefault((part._level, part.dtype), []).append(len(parts))
                    starts[i] = start
                parts.append(part)
        for places in groups.values():
            _shorten(call, parts, places)
        new = {}
        for i, start in starts.items():
            leaf = leaves[i]
            value = _rebuilt(current(leaf), map(parts.__getitem__, range(start, len(parts))))
            if i < len(results):
                new[id(leaf)] = type(leaf)(value) if _is_array(leaf) else value
            elif type(leaf) is Array:
                leaf._store(value)
        return tree.build(new.get(id(leaf), leaf) for leaf in results) if new else result


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but reverse mode keeps only its arguments, and runs it again when the sweep gets there.

    That trades time for memory. Checkpoints nest. `f` must compute the same both times, and an
    error says so if it does not.

    >>> block = checkpoint(lambda u: np.sin(np.sin(u)))
    >>> print(grad(lambda x: block(block(x)))(0.0))
    1.0
    """
    require_callable(f, "checkpoint")
    return _Checkpoint(f)
