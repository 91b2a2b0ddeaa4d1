"""The pattern of a Jacobian: the inputs on which each output can depend.

It is carried forward through the links of a program.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._autodiff.modes.tape import Partials
from dualad._autodiff.sparse.links import Link, link, picked
from dualad._autodiff.sparse.program import Program, Step
from dualad._autodiff.sparse.rows import SHORT, Pattern, Shorthand, row_of, rows_of, stacked
from dualad._core.values import Shape
from dualad._rules.structure import Joined, positions_end_to_end


class _Join(NamedTuple):
    """This replaces the links of a concatenation, which may have thousands of operands."""

    shapes: list[Shape]
    axis: int


class Structure(NamedTuple):
    """All that the pattern of a program depends on."""

    shapes: list[Shape]
    operands: list[tuple[int | None, ...]]
    links: list[Sequence[Link | None] | _Join | None]
    #: The number of each output, None for a constant; and its size
    outputs: list[tuple[int | None, int]]


def structure_of(program: Program, sizes: Sequence[int]) -> Structure:
    shapes, count = program.shapes, program.inputs
    inputs = sum(map(math.prod, shapes[:count]))

    def links(step: Step, shape: Shape) -> Any:
        linear, operands = step
        if type(linear) is Partials:
            return None  # A float depends on all its operands.
        if type(linear) is Joined:
            return _Join(linear.shapes, linear.axis)
        return [
            k if k is None else link(linear, i, shapes[k], shape, inputs)
            for i, k in enumerate(operands)
        ]

    return Structure(
        shapes,
        [step.operands for step in program.steps],
        list(map(links, program.steps, shapes[count:])),
        list(zip(program.outputs, sizes, strict=True)),
    )


def _united(sets: dict[int, set[int]], dropped: Sequence[int]) -> set[int]:
    """A set that is used for the last time is grown in place: a running sum takes linear time."""
    spare = max((i for i in sets if i in dropped), key=lambda i: len(sets[i]), default=None)
    total = set() if spare is None else sets.pop(spare)
    total.update(*sets.values())
    return total


def _after(links: Any, given: Sequence[Any], size: int, columns: int) -> Pattern | set[int]:
    """The pattern of a result of `size` elements, from those `given` for its operands."""
    if type(links) is _Join:
        sizes = list(map(math.prod, links.shapes))
        parts: list[Any] = [
            (set() if n == 1 else n) if x is None else x for x, n in zip(given, sizes, strict=True)
        ]
        places = positions_end_to_end(links.shapes)
        return rows_of(stacked(parts, columns), np.concatenate(places, links.axis))
    total = None
    for each, x in zip(links, given, strict=True):
        if each is not None:
            if each[0] is picked:
                return row_of(x, each[1])
            part = each[0](stacked([x], columns) if type(x) is set else x, *each[1:])
            total = part if total is None else total + part
    return stacked([size], columns) if total is None else total


def _is_repeated(pattern: Pattern | set[int], is_spread: bool, is_last_use: bool) -> bool:
    """Whether a step may copy long rows of this operand."""
    if type(pattern) is set:
        return len(pattern) > SHORT and (is_spread or not is_last_use)
    return is_spread


def pattern_of(structure: Structure, inputs: int, last_uses: Sequence[Sequence[int]]) -> Pattern:
    """A row for each element of the outputs, and a column for each of the first `inputs` values."""
    from scipy.sparse import eye_array

    sizes = list(map(math.prod, structure.shapes))
    shorthand = Shorthand(sum(sizes[:inputs]))
    columns, known = shorthand.columns, list[Any]()
    for size, start in zip(sizes[:inputs], itertools.accumulate(sizes, initial=0), strict=False):
        known.append(
            {start} if size == 1 else eye_array(size, columns, k=start, dtype=bool).tocsr()
        )
    steps = zip(structure.links, structure.operands, sizes[inputs:], last_uses, strict=True)
    for links, operands, size, dropped in steps:
        for i in operands:
            if i is not None and _is_repeated(known[i], sizes[i] < size, i in dropped):
                known[i] = shorthand.shortened(known[i])
        if size == 1 and all(i is None or sizes[i] == 1 for i in operands):
            result = _united({i: known[i] for i in operands if i is not None}, dropped)
        else:
            given = [i if i is None else known[i] for i in operands]
            result = _after(links, given, size, columns)
            result = row_of(result, 0) if size == 1 and type(result) is not set else result
        known.append(result)
        for i in dropped:
            known[i] = None
    pattern = stacked([n if i is None else known[i] for i, n in structure.outputs], columns)
    pattern = shorthand.expanded(pattern)
    pattern.sort_indices()
    return pattern
