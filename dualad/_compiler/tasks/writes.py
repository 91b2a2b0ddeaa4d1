"""Putting an array together from a base and some writes, in as few passes as possible."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualad._compiler.tasks.forms import Spot, spot_of
from dualad._compiler.tasks.lazy import Constant, Lazy, Operation, restrided, sliced_axes, viewed
from dualad._compiler.tasks.schedule import Buffer, DType, Strided
from dualad._core.values import Primitive, Shape
from dualad._rules.chain import ACCUMULATE
from dualad._rules.elementwise import m

Box = tuple[range, ...]

#: An array of fewer elements is not cut into a core and its rim.
_WORTH_CUTTING = 1024


class Layer(NamedTuple):
    """One write."""

    spot: Spot
    values: Lazy
    shape: Shape
    #: The integer that is added to all places, or the places themselves if the spot is indexed
    shift: Buffer | None = None
    places: Lazy | None = None

    def within(self, array: Strided) -> Strided:
        """The part of a contiguous `array` that it goes to."""
        shifts = array.shifts + ((self.shift, 1),) if self.shift else array.shifts
        offset = array.offset + self.spot.offset
        return Strided(array.buffer, offset, self.shape, self.spot.strides, shifts)


class Patched(NamedTuple):
    base: Lazy
    layers: list[Layer]

    @property
    def is_sparse(self) -> bool:
        """Whether it is a sum of parts among zeros."""
        is_zero = isinstance(self.base, Constant) and not self.base.value
        return is_zero and all(layer.spot.adds for layer in self.layers)


def adding(dtype: DType) -> Primitive:
    return m.logical_or if dtype.kind == "b" else ACCUMULATE


def summed(total: Lazy | Patched, term: Lazy | Patched, shape: Shape) -> Patched:
    """The sum of two arrays, of which one is sparse, or else the term is no `Patched`."""
    if isinstance(total, Patched) and total.is_sparse:
        total, term = term, total
    if isinstance(term, Patched):
        if isinstance(total, Patched):
            return Patched(total.base, total.layers + term.layers)
        return Patched(total, term.layers)
    assert isinstance(total, Patched)
    spot = spot_of(tuple(map(range, shape)), shape, adds=True)
    return Patched(total.base, [*total.layers, Layer(spot, term, shape)])


def _size(box: Box) -> int:
    return math.prod(map(len, box))


def _overlap(a: Box, b: Box) -> Box:
    pairs = zip(a, b, strict=True)
    return tuple([range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in pairs])


def _cells(shape: Shape, boxes: Sequence[Box]) -> list[Box]:
    """The core that all large boxes have in common, and the parts of the rim around it."""
    core = rest = tuple(map(range, shape))
    size = _size(core)
    for box in boxes if size >= _WORTH_CUTTING else ():
        if 2 * _size(common := _overlap(core, box)) >= size:
            core = common
    cells = [core]
    for axis, own in enumerate(core):
        for side in range(own.start), range(own.stop, shape[axis]):
            cells += [(*core[:axis], side, *rest[axis + 1 :])] * bool(side)
    return cells


def _part(value: Lazy, box: Box, within: Box) -> Lazy:
    pairs = zip(box, within, strict=True)
    ranges = tuple([range(x.start - y.start, x.stop - y.start) for x, y in pairs])
    return value if box == within else viewed(value, sliced_axes(ranges), tuple(map(len, box)))


def _joined(layers: Sequence[Layer], dtype: DType) -> list[Layer]:
    """Neighbours that go to the same elements become one."""
    joined: list[Layer] = []
    for layer in layers:
        last = joined[-1] if joined and layer.places is None else None
        if (
            last
            and last.places is None
            and (last.spot[:2], last[2:4]) == (layer.spot[:2], layer[2:4])
        ):
            joined.pop()
            if layer.spot.adds:
                layer = last._replace(
                    values=Operation(adding(dtype), dtype, last.values, layer.values)
                )
        joined.append(layer)
    return joined


def passes(target: Strided, patched: Patched) -> Iterator[tuple[Strided, Lazy, Layer | None]]:
    """Each part of `target` that is to be set, in order, with its values. A scatter has its layer.

    The layers that cover a whole cell are fused. So the sum of a stencil's terms is one pass.
    """
    shape, dtype = target.shape, target.buffer.dtype
    base, layers = patched.base, _joined(patched.layers, dtype)
    count = next((k for k, layer in enumerate(layers) if layer.spot.box is None), len(layers))
    boxes, whole = [layer.spot.box or () for layer in layers[:count]], tuple(map(range, shape))

    def onto(old: Lazy, layer: Layer, values: Lazy) -> Lazy:
        return Operation(adding(dtype), dtype, old, values) if layer.spot.adds else values

    def part(box: Box) -> Strided:
        return restrided(target, sliced_axes(box), tuple(map(len, box)))

    for cell in _cells(shape, boxes):
        values, later = _part(base, cell, whole), list[tuple[Strided, Lazy, None]]()
        for layer, box in zip(layers, boxes, strict=False):
            common = _overlap(cell, box)
            if common == cell and not (later and layer.spot.adds):
                values, later = onto(values, layer, _part(layer.values, cell, box)), []
            elif _size(common):
                own = part(common)
                later.append((own, onto(own, layer, _part(layer.values, common, box)), None))
        if not isinstance(values, Strided) or values != part(cell):
            yield part(cell), values, None
        yield from later
    for layer in layers[count:]:
        own = layer.within(target)
        if layer.places is None:
            yield own, onto(own, layer, layer.values), None
        else:
            yield own, layer.values, layer
