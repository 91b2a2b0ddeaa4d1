"""A function over boxes as a list of scalar interval operations, which `_schedule.py` runs.

It lets a short proof do without a compiler. `Recorded` is a domain whose numbers are arrays of
references into a `Tape`. The reference `2 * i` is the tape's value `i`, and `2 * i + 1` is its
negative, so a sign costs nothing. Moves only rearrange references, equal operations are recorded
once, and exact zeros and ones fold away, which makes sparse derivatives short.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._array.protocol import ArrayLike
from dualad._core.levels import Level
from dualad._core.values import FLOAT64, Number, Primitive, Shape, Value, dtype_of, unwrap
from dualad._domains.interval.arithmetic import Ends, apply
from dualad._domains.interval.composed import ENCLOSURES, formula_for
from dualad._domains.interval.interval import Interval, ends_of
from dualad._rules import structure
from dualad._rules.chain import Elementwise, Maths
from dualad._rules.contractions import Extremum, Product
from dualad._rules.structure import Move
from dualad.verified._quick import LARGEST_POWER

Integers: TypeAlias = Any

ZERO, ONE = 0, 2
#: Recording takes microseconds for each element of each operation, repeated ones aside. So every
#: reference has fewer bits than `_REFERENCE_BITS`.
_MOST_ELEMENTS, _LARGEST_ARRAY, _REFERENCE_BITS = 400_000, 1 << 22, 21
#: Products of larger matrices are left to BLAS.
_LARGEST_MATRIX = 10_000
#: In an array of this size it pays to look for repeated elements.
_MANY = 128
_MOVES = frozenset(
    getattr(structure, name)
    for name in "BROADCAST CONCATENATE EMBED PERMUTE RESHAPE SLICE TAKE".split()
)


class NotRecordable(Exception):
    """The function is too long for a tape, or has an operation that a tape does not know."""


class Step(NamedTuple):
    name: str
    operands: tuple[int, ...]


class Tape:
    def __init__(self) -> None:
        #: How each value is computed. Inputs and constants have no operands.
        self.steps: list[Step] = []
        #: The lower end, the upper end and the decoration of both references to each constant
        self.constants: dict[int, tuple[float, float, int]] = {}
        self._known: dict[Any, int] = {}
        #: The values that depend on an interval parameter. Each may stand for several numbers.
        self.uncertain: set[int] = set()
        self._elements = 0
        names = "add multiply strong_multiply divide square pown where".split()
        self._simplified = {name: getattr(self, f"_{name}") for name in names}
        self._constant(0.0, 0.0, False)
        self._constant(1.0, 1.0, False)

    def input(self, shape: Shape) -> Recorded:
        first, count = len(self.steps), math.prod(shape)
        self.steps += [Step("input", ())] * count
        return Recorded(self, 2 * np.arange(first, first + count).reshape(shape))

    def references(self, x: Number) -> Any:
        if isinstance(x, Recorded):
            return x.references
        if isinstance(x, float | int) and abs(x) <= 2**53:
            return np.intp(self._constant(float(x), float(x), 0))
        if dtype_of(x).kind not in "biuf" or (isinstance(x, Value) and type(x) is not Interval):
            raise NotRecordable
        ends = ends_of(x)
        if np.array_equal(ends.lo, ends.hi) and not np.any(ends.decoration):
            return self._distinct(lambda x: self._constant(x, x, 0), ends.lo, [ends.lo])
        return self._each(self._constant, *np.broadcast_arrays(*ends))

    def _each(self, function: Callable[..., int], *arrays: Any) -> Integers:
        self._elements += arrays[0].size
        if self._elements + len(self.steps) > _MOST_ELEMENTS:
            raise NotRecordable
        results = list(map(function, *(x.ravel().tolist() for x in arrays)))
        return np.array(results, np.intp).reshape(arrays[0].shape)

    def _distinct(self, function: Callable[..., int], keys: Any, arrays: Sequence[Any]) -> Integers:
        """As `_each`, with one call for each key: a large derivative is mostly zeros."""
        if keys.size < _MANY:
            return self._each(function, *arrays)
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return self._each(function, *(x.flat[first] for x in arrays))[places].reshape(keys.shape)

    def _constant(self, lo: float, hi: float, decoration: int) -> int:
        """Only points are shared: two parameters with the same range need not be equal."""
        key, negative, reference = (lo, hi, decoration), (-hi, -lo, decoration), 2 * len(self.steps)
        if key in self._known:
            return self._known[key]
        self.steps.append(Step("constant", ()))
        self.constants[reference], self.constants[reference + 1] = key, negative
        if lo == hi:
            self._known[negative], self._known[key] = reference + 1, reference
        else:
            self.uncertain.add(reference >> 1)
        return reference

    def _point(self, reference: int) -> float | None:
        lo, hi, decoration = self.constants.get(reference, (0.0, 0.0, 1))
        return lo if lo == hi and not decoration else None

    def _step(self, name: str, *operands: int) -> int:
        step = Step(name, operands)
        if step not in self._known:
            if self.uncertain and any(i >> 1 in self.uncertain for i in operands):
                self.uncertain.add(len(self.steps))
            self._known[step] = 2 * len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def elementwise(self, name: str, *operands: Any) -> Any:
        """The references to the results of one of the intervals' own operations."""
        if name == "negative":
            return operands[0] ^ 1
        if name == "subtract":
            return self.elementwise("add", operands[0], operands[1] ^ 1)
        if name == "minimum":
            return self.elementwise("maximum", operands[0] ^ 1, operands[1] ^ 1) ^ 1
        simplify = self._simplified.get(name) or functools.partial(self._folded, name)
        shapes = {x.shape for x in operands}
        if shapes == {()}:
            return np.intp(simplify(*map(int, operands)))
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
        if math.prod(shape) > _LARGEST_ARRAY or len(self.steps) > _MOST_ELEMENTS or operands[3:]:
            raise NotRecordable
        zeros = np.zeros(shape, np.int64)
        arrays = [x + zeros for x in operands]
        if zeros.size >= _MANY:
            zeros = functools.reduce(lambda key, x: key << _REFERENCE_BITS | x, arrays)
        return self._distinct(simplify, zeros, arrays)

    def _folded(self, name: str, *operands: int) -> int:
        if not all(i in self.constants for i in operands):
            return self._step(name, *operands)
        step = Step(name, operands)
        if step not in self._known:
            given = [Ends(*map(np.array, self.constants[i])) for i in operands]
            self._known[step] = self._constant(*(x.item() for x in apply(name, given)))
        return self._known[step]

    def _add(self, a: int, b: int) -> int:
        a, b = (a, b) if a < b else (b, a)
        if a >> 1 == ZERO:
            return b
        if a in self.constants and b in self.constants:
            x, y = self._point(a), self._point(b)
            if x is not None and y is not None and Fraction(x) + Fraction(y) == x + y:
                return self._constant(x + y, x + y, False)
        return self._step("add", a ^ (a & 1), b ^ (a & 1)) ^ (a & 1)

    def _multiply(self, a: int, b: int, name: str = "multiply") -> int:
        sign, a, b = (a ^ b) & 1, min(a, b) & ~1, max(a, b) & ~1
        if a == ZERO and name == "strong_multiply":
            return ZERO
        if a == ONE:
            return b ^ sign
        for factor, other in ((a, b), (b, a)):
            if number := self._point(factor):
                negative = number < 0
                return self._step("scale", other, factor ^ negative) ^ sign ^ negative
        if a == b and name == "multiply" and a >> 1 not in self.uncertain:
            return self._square(a) ^ sign
        return self._step(name, a, b) ^ sign

    def _strong_multiply(self, a: int, b: int) -> int:
        return self._multiply(a, b, "strong_multiply")

    def _divide(self, a: int, b: int) -> int:
        sign, a, b = (a ^ b) & 1, a & ~1, b & ~1
        return (a if b == ONE else self._step("divide", a, b)) ^ sign

    def _square(self, x: int) -> int:
        return self._step("pown 2", x & ~1)

    def _pown(self, x: int, exponent: int) -> int:
        k = self._point(exponent)
        if k is None or k % 1 or not 1 <= abs(k) <= LARGEST_POWER:
            return self._folded("pown", x, exponent)
        power = x if abs(k) == 1 else self._step(f"pown {abs(int(k))}", x)
        return power if k > 0 else self._divide(ONE, power)

    def _where(self, condition: int, a: int, b: int) -> int:
        truth = self._point(condition)
        return self._step("where", condition, a, b) if truth is None else a if truth else b

    def reduced(self, name: str, x: Any) -> Any:
        """Along the last axis, in pairs."""
        if not x.shape[-1]:
            return np.full(x.shape[:-1], ZERO)
        while (half := x.shape[-1] // 2) > 0:
            pairs = self.elementwise(name, x[..., :half], x[..., half : 2 * half])
            x = np.concatenate([pairs, x[..., 2 * half :]], -1)
        return x[..., 0]

    def combined(self, primitive: Primitive, operands: Sequence[Any], params: Any) -> Any:
        """The references to the result of a primitive that is not elementwise."""
        if primitive in _MOVES:  # `EMBED` fills in zeros, and 0 refers to zero
            return primitive.evaluate(*operands, params)
        if isinstance(primitive, Product) and max(x.size for x in operands) <= _LARGEST_MATRIX:
            a, b = operands[0][..., :, None, :], np.swapaxes(operands[1], -1, -2)[..., None, :, :]
            return self.reduced("add", self.elementwise(primitive.times, a, b))
        if primitive is structure.SUM or isinstance(primitive, Extremum):
            name = primitive.pairwise if isinstance(primitive, Extremum) else "add"
            x, axes = operands[0], params.changed_axes
            shape = *params.lead(x.shape), *params.new, math.prod(params.old[i] for i in axes)
            return self.reduced(name, np.moveaxis(x, axes, range(-len(axes), 0)).reshape(shape))
        if primitive is structure.SCATTER:
            return self._scattered(operands[0], params)
        raise NotRecordable

    def _scattered(self, x: Any, move: Move) -> Any:
        lead, places = move.lead(x.shape), move.where.flat.ravel()
        terms, total = (
            np.reshape(x, (*lead, places.size)),
            np.full((*lead, math.prod(move.new)), ZERO),
        )
        for i, place in enumerate(places):
            total[..., place] = self.elementwise("add", total[..., place], terms[..., i])
        return total.reshape(lead + move.new)


_BOOL = np.dtype(bool)


class Recorded(Value, ArrayLike):
    """Intervals that a tape will compute. It takes primitives apart as `Interval` does."""

    __slots__ = ("_dtype", "_tape", "references")
    _level = Level(Interval._level.rank + 1)
    _encloses = _may_be_whole = True

    def __init__(self, tape: Tape, references: Any, is_condition: bool = False) -> None:
        self._tape, self.references = tape, np.asarray(references)[()]
        self._dtype = _BOOL if is_condition else FLOAT64

    @property
    def shape(self) -> Shape:
        return self.references.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def _constant(self, plain: Number) -> Number:
        if isinstance(plain, Recorded):
            return plain
        return Recorded(self._tape, self._tape.references(plain))

    def _plain(self) -> Any:
        raise NotRecordable

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        tape, dtypes = self._tape, [dtype_of(arg) for arg in args]
        if primitive in ENCLOSURES:
            raise NotRecordable
        if primitive.composite is not None:
            return unwrap(primitive.composite(*map(self._constant, args), params))
        if not isinstance(primitive, Elementwise):
            is_condition = all(d.kind == "b" for d in dtypes) and primitive.name != "matmul"
            operands = list(map(tape.references, args))
            return Recorded(tape, tape.combined(primitive, operands, params), is_condition)
        is_condition = primitive.yields_condition(dtypes)
        primitive = primitive.on_conditions() if is_condition else primitive
        if (formula := formula_for(primitive)) is None:
            references = tape.elementwise(primitive.name, *map(tape.references, args))
        else:
            references = tape.references(unwrap(formula(Maths(self), *map(self._constant, args))))
        return Recorded(tape, references, is_condition)
