"""Dense Jacobians: a direction for each element of one side, in blocks that bound memory.

A pass carries a block of directions as the leading axis of its tangents or cotangents. Reverse
mode reads the sizes of its arrays off the recording. Forward mode cannot know them beforehand, so
it starts wide, and starts again narrower when it meets an array that is too large for that.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._autodiff.modes.tape import Entry, largest, recorded
from dualad._autodiff.transforms.capacity import require_room
from dualad._autodiff.transforms.determinism import changed, digest
from dualad._autodiff.transforms.passes import Outcome, Problem, Pullback, forward
from dualad._core.levels import Level, innermost
from dualad._core.pytrees import LEAF
from dualad._core.values import (
    Number,
    Shape,
    Value,
    dtype_of,
    is_complex,
    is_tracer,
    lift,
    shape_of,
)
from dualad._numpy.composing import numbers_of
from dualad._rules.chain import Scaled
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m
from dualad._rules.structure import Joined, Moved, concatenate, permute, reshape, slice_axis

#: `parts[i][j]` is the derivative of output i with respect to input j.
Parts: TypeAlias = list[list[Number]]

#: So many directions always go in one pass.
FEW = 8
#: The most elements in one tangent or cotangent, unless FEW directions need more
_WIDEST = 1 << 18
#: The most elements in a typical cotangent that stays in the processor's cache
_CACHED = 1 << 15
#: As `_WIDEST`, for all the tangents that an inner transform may keep, as that of a Hessian does
_KEPT = 1 << 25


def size_of(numbers: Sequence[Number]) -> int:
    return sum([1 if isinstance(x, float) else x.size for x in numbers])


def spans(numbers: Sequence[Number]) -> list[slice]:
    """Where each of `numbers` lies among the elements of them all."""
    ends = itertools.accumulate((size_of([x]) for x in numbers), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _is_traced(numbers: Sequence[Number]) -> bool:
    """A kernel drops the zeros of its seeds, and holds no array of directions."""
    return any(map(is_tracer, numbers))


def _width(size: int) -> int:
    return max(FEW, _WIDEST // max(size, 1))


def _sweep_width(entries: Sequence[Entry], outputs: int) -> int:
    """Elementwise work is quickest in the cache. Products and solves gain from many directions."""
    width = _width(max(outputs, largest(entries)))
    steps = [entry for entry in entries if entry.parents]
    if not steps or not all(type(step.linear) in (Scaled, Moved, Joined) for step in steps):
        return width
    typical = 1 + sum(math.prod(step.shape) for step in steps) // len(steps)
    return min(width, max(FEW, _CACHED // typical))


def _basis(numbers: Sequence[Number], block: range, turn: complex) -> tuple[Shape, list[Number]]:
    """The leading axes and the seeds that give a direction to those elements of `numbers`.

    A `turn` other than 1 multiplies the seeds of complex numbers, and leaves the others none.
    """
    lead = () if block == range(1) else (len(block),)
    seeds, start = [], 0
    for x in numbers:
        size = size_of([x])
        seed = np.eye(len(block), size, block.start - start).reshape(lead + shape_of(x))
        seeds.append(lift(seed if turn == 1 else seed * (turn if is_complex(x) else 0), x))
        start += size
    return lead, seeds


class _Stack:
    """Gathers blocks of derivatives of shape `own` into one of shape `(count, *own)`."""

    def __init__(self, count: int, own: Shape, directions_last: bool) -> None:
        self._count, self._own, self._last = count, own, directions_last
        self._blocks: list[Number] = []
        self._plain: Any = None

    def add(self, block: range, derivatives: Number) -> None:
        derivatives = reshape(derivatives, (len(block), *self._own))
        if len(block) == self._count or isinstance(derivatives, Value) or self._blocks:
            self._blocks.append(derivatives)
            return
        if self._plain is None:  # It is laid out as the user gets it, which saves a copy.
            shape = (*self._own, self._count) if self._last else (self._count, *self._own)
            self._plain = np.moveaxis(np.empty(shape, derivatives.dtype), -self._last, 0)
        self._plain[block.start : block.stop] = derivatives

    def split(self, numbers: Sequence[Number]) -> list[Number]:
        """A derivative of shape `x.shape + own` for each of the `numbers` that had directions."""
        parts, own = self._blocks, self._own
        if self._plain is not None:
            parts = [self._plain[: self._count - sum(part.shape[0] for part in parts)], *parts]
        stacked = concatenate(parts, -1 - len(own))
        if len(numbers) == 1:
            return [reshape(stacked, shape_of(numbers[0]) + own)]
        return [
            reshape(slice_axis(stacked, 0, span), shape_of(x) + own)
            for x, span in zip(numbers, spans(numbers), strict=True)
        ]


class _Meter(BaseException):
    """Watches a forward pass of `width` directions, and raises itself with fewer if it must."""

    def __init__(self, width: int) -> None:
        self.width, self._kept = width, 0

    def __call__(self, level: Level, size: int) -> None:
        if innermost() is not level:
            self._kept += size
        if self.width * size > 2 * _WIDEST or self.width * self._kept > _KEPT:
            self.width = min(_width(size), max(FEW, self.width // 4))
            level.meter = None
            raise self


def by_columns(
    problem: Problem, check: Callable[[Outcome], None], turn: complex = 1
) -> tuple[Outcome, Parts]:
    """The Jacobian in forward mode. `check` sees the outputs as soon as they are known."""
    count = size_of(problem.inputs)
    width = count if count <= FEW or _is_traced(problem.inputs) else _width(count)
    require_room(min(width, count), count)
    start, first, stacks = 0, None, list[_Stack]()
    while first is None or start < count:
        block = range(start, min(start + width, count))
        lead, seeds = _basis(problem.inputs, block, turn)
        meter = _Meter(len(block)) if len(block) > FEW and not _is_traced(seeds) else None
        try:
            outcome, tangents = forward(problem, seeds, lead, meter)
        except _Meter as raised:
            if raised is not meter:
                raise
        if meter is not None and meter.width < len(block):  # The function may have caught it.
            width, meter.__traceback__ = meter.width, None
            continue
        if first is None:
            check(first := outcome)
            require_room(size_of(first.outputs), count)
            stacks = [_Stack(count, shape_of(y), True) for y in first.outputs]
        elif digest(outcome.outputs) != digest(first.outputs):
            raise changed("Forward mode runs a function once for each block of inputs")
        for stack, tangent in zip(stacks, tangents, strict=True):
            stack.add(block, tangent)
        start = block.stop
    parts = []
    for y, stack in zip(first.outputs, stacks, strict=True):
        axes = [(len(shape_of(x)), len(shape_of(x) + shape_of(y))) for x in problem.inputs]
        pairs = zip(stack.split(problem.inputs), axes, strict=True)
        parts.append([permute(part, [*range(k, n), *range(k)]) for part, (k, n) in pairs])
    if turn == 1 and any(map(is_complex, problem.inputs)):
        parts = _combined(from_axes, problem, first, parts, by_columns(problem, check, 1j)[1])
    return first, parts


def by_rows(problem: Problem, outcome: Outcome, pull: Pullback, turn: complex = 1) -> Parts:
    """The Jacobian in reverse mode. It uses the recording up."""
    if outcome.tree is LEAF and isinstance(outcome.outputs[0], float):  # It is the usual gradient.
        return [pull([1.0], (), last=True)]
    width = count = size_of(outcome.outputs)
    require_room(count, size_of(problem.inputs))
    if count > FEW and not _is_traced(problem.inputs):
        width = _sweep_width(recorded(pull.records), count)
    require_room(min(width, count), count)
    again = turn == 1 and any(map(is_complex, outcome.outputs))
    stacks = [_Stack(count, shape_of(x), False) for x in problem.inputs]
    for start in range(0, count, width) if count else [0]:
        block = range(start, min(start + width, count))
        lead, seeds = _basis(outcome.outputs, block, turn)
        cotangents = pull(seeds, lead, last=block.stop == count and not again)
        for stack, cotangent in zip(stacks, cotangents, strict=True):
            stack.add(block, cotangent)
    columns = [stack.split(outcome.outputs) for stack in stacks]
    parts = [[column[i] for column in columns] for i in range(len(outcome.outputs))]
    if again:
        return _combined(from_parts, problem, outcome, parts, by_rows(problem, outcome, pull, -1j))
    return parts


def _combined(
    combine: Callable[..., Number], problem: Problem, outcome: Outcome, first: Parts, second: Parts
) -> Parts:
    return [
        [combine(x, y, *pair) for x, *pair in zip(problem.inputs, *rows, strict=True)]
        for y, *rows in zip(outcome.outputs, first, second, strict=True)
    ]


def from_axes(x: Number, y: Number, along_real: Number, along_imaginary: Number) -> Number:
    """dy/dx, from the tangents of `y` for seeds of 1 and of 1j."""
    if not is_complex(x):
        return along_real
    if not is_complex(y):
        return COMPLEX(along_real, m.negative(along_imaginary))
    return _analytic(along_real, m.multiply(along_imaginary, -1j))


def from_parts(x: Number, y: Number, of_real: Number, of_imaginary: Number) -> Number:
    """dy/dx, from the cotangents of `x` for seeds of 1 and of -1j."""
    if not is_complex(y):
        return of_real
    if not is_complex(x):
        return COMPLEX(of_real, of_imaginary)
    return _analytic(of_real, m.multiply(of_imaginary, 1j))


def _analytic(slope: Number, again: Number) -> Number:
    """A complex derivative, if two ways to it agree, as Cauchy and Riemann require."""
    a, b = (np.asarray(numbers_of(x), complex) for x in (slope, again))
    tolerance = np.sqrt(np.finfo(dtype_of(slope)).eps) * np.nanmax(abs(a) + abs(b), initial=0)
    with np.errstate(invalid="ignore"):
        if np.any(abs(a - b) > tolerance):
            raise ValueError(
                "this function from complex to complex numbers is not analytic, so it has no "
                "complex derivative: return its real and imaginary parts, or use jvp or vjp"
            )
    return slope
