"""Arrays that are not stored: each element is computed in the loop that uses it."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._compiler.tasks.schedule import Buffer, DType, Strided
from dualad._core.values import Primitive, Shape
from dualad._rules.indexing import GATHER

#: For each axis of an array: the axis of its view that runs along it or -1, a start, and a step
Axes: TypeAlias = tuple[tuple[int, int, int], ...]
FIRST = -1, 0, 0

#: The constants that simplification looks for are part of a formula, and so are exponents.
_SPECIAL = 0, 1, -1
_POWERS = frozenset({"pown", "power", "any_power", "closed_power", "integer_power"})


class Constant(NamedTuple):
    """An array whose elements are all this number."""

    value: Any
    dtype: DType


class Operation:
    """An elementwise primitive of operands that have its shape.

    For `GATHER`, the second operand is added to the positions of the first, which is `Strided`.
    """

    __slots__ = ("args", "dtype", "primitive")

    def __init__(self, primitive: Primitive, dtype: DType, *args: Lazy) -> None:
        self.primitive, self.dtype, self.args = primitive, dtype, args


class View(NamedTuple):
    operation: Operation
    axes: Axes


Lazy: TypeAlias = Constant | Strided | Operation | View


def same_axes(shape: Shape) -> Axes:
    return tuple([FIRST if n == 1 else (k, 0, 1) for k, n in enumerate(shape)])


def stretched_axes(old: Shape, new: Shape) -> Axes:
    """For broadcasting."""
    return tuple([FIRST if n == 1 else (k, 0, 1) for k, n in enumerate(old, len(new) - len(old))])


def sliced_axes(ranges: tuple[range, ...]) -> Axes:
    return tuple(
        [(-1, r.start, 0) if len(r) == 1 else (k, r.start, r.step) for k, r in enumerate(ranges)]
    )


def _composed(inner: Axes, outer: Axes) -> Axes:
    axes = []
    for axis, start, step in inner:
        other, shift, factor = FIRST if axis < 0 else outer[axis]
        axes.append((other, start + step * shift, step * factor))
    return tuple(axes)


def restrided(array: Strided, axes: Axes, shape: Shape) -> Strided:
    offset, strides = array.offset, [0] * len(shape)
    for (axis, start, step), stride in zip(axes, array.strides, strict=True):
        offset += start * stride
        if axis >= 0:
            strides[axis] += step * stride
    return Strided(array.buffer, offset, shape, tuple(strides), array.shifts)


def viewed(value: Lazy, axes: Axes, shape: Shape) -> Lazy:
    if isinstance(value, Strided):
        return restrided(value, axes, shape)
    if isinstance(value, View):
        return View(value.operation, _composed(value.axes, axes))
    return View(value, axes) if isinstance(value, Operation) else value


class Formula:
    """How one element of some lazy arrays is computed, in loops of a given shape.

    Each step is a tuple of what it does, its type, and its operands:

        "load"       the number of one of the `arrays`
        "literal"    the bytes of a number
        "constant"   the number of one of the `constants`
        GATHER       the number of one of the `arrays`, and the step that gives the place
        a primitive  the steps that give its operands
    """

    def __init__(self, shape: Shape, *values: Lazy) -> None:
        self.shape = shape
        self.steps: list[tuple[Any, ...]] = []
        self.arrays: list[Strided] = []
        self.constants: list[Any] = []
        self._known: dict[Any, int] = {}
        axes = same_axes(shape)
        self.results = tuple([self._step(value, axes) for value in values])

    def _step(self, value: Lazy, axes: Axes, is_exponent: bool = False) -> int:
        if isinstance(value, View):
            axes, value = _composed(value.axes, axes), value.operation
        if isinstance(value, Constant):
            return self._constant(value, is_exponent)
        key = restrided(value, axes, self.shape) if isinstance(value, Strided) else (value, axes)
        if (known := self._known.get(key)) is not None:
            return known
        step: tuple[Any, ...]
        if isinstance(key, Strided):
            step = "load", key.buffer.dtype, self._array(key)
        elif isinstance(value, Operation) and value.primitive is GATHER:
            source, places = value.args
            assert isinstance(source, Strided)
            place, array = self._step(places, axes), restrided(source, axes, self.shape)
            step = GATHER, value.dtype, self._array(array), place
        else:
            assert isinstance(value, Operation)
            is_power = value.primitive.name in _POWERS
            args = [self._step(x, axes, is_power and k > 0) for k, x in enumerate(value.args)]
            step = value.primitive, value.dtype, *args
        self._known[key] = len(self.steps)
        self.steps.append(step)
        return len(self.steps) - 1

    def _array(self, array: Strided) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _constant(self, constant: Constant, is_exponent: bool) -> int:
        value, dtype = constant
        if is_exponent or value in _SPECIAL:
            self.steps.append(("literal", dtype, np.array(value, dtype).tobytes()))
        else:
            self.steps.append(("constant", dtype, len(self.constants)))
            self.constants.append(value)
        return len(self.steps) - 1

    def reads(self, buffer: Buffer, apart_from: Strided | None = None) -> bool:
        """Whether it reads `buffer`, other than the element of `apart_from` that is at hand."""
        gathered = {step[2] for step in self.steps if step[0] is GATHER}
        return any(
            array.buffer is buffer and (array != apart_from or k in gathered)
            for k, array in enumerate(self.arrays)
        )
