"""A recording of reverse mode as a list of steps, through which tangents can be pushed too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._autodiff.modes.tape import key_of, recorded
from dualad._autodiff.transforms.passes import Pullback
from dualad._core.values import Number, Shape


class Step(NamedTuple):
    #: A `Linearization`, or the `Partials` of an operation on floats
    linear: Any
    #: The number of each operand; None for a constant
    operands: tuple[int | None, ...]


class Program:
    """Values are numbered: the inputs first, then the result of each step."""

    def __init__(self, recording: Pullback) -> None:
        numbers = {key_of(x._record): i for i, x in enumerate(recording.inputs)}
        self.inputs = len(numbers)
        self.shapes: list[Shape] = [x.shape for x in recording.inputs]
        self.steps: list[Step] = []
        for entry in recorded(recording.records):
            if entry.key not in numbers:
                operands = tuple([None if x is None else numbers[key_of(x)] for x in entry.parents])
                numbers[entry.key] = len(self.shapes)
                self.steps.append(Step(entry.linear, operands))
                self.shapes.append(entry.shape)
        self.outputs = [None if y is None else numbers[key_of(y)] for y in recording.records]

    def last_uses(self) -> list[list[int]]:
        """For each step, the values that no later one needs."""
        last = {i: k for k, step in enumerate(self.steps) for i in step.operands if i is not None}
        dropped: list[list[int]] = [[] for _ in self.steps]
        for i in last.keys() - set(self.outputs):
            dropped[last[i]].append(i)
        return dropped

    def most_alive(self, last_uses: Sequence[Sequence[int]]) -> int:
        """The most elements that a push holds at once, for each direction."""
        sizes = list(map(math.prod, self.shapes))
        most = alive = sum(sizes[: self.inputs])
        for size, dropped in zip(sizes[self.inputs :], last_uses, strict=True):
            most = max(most, alive := alive + size)
            alive -= sum([sizes[i] for i in dropped])
        return most

    @np.errstate(all="ignore")
    def push(
        self, seeds: Sequence[Number], lead: Shape, last_uses: Sequence[Sequence[int]]
    ) -> list[Number | None]:
        """The outputs' tangents, which like the seeds have the axes `lead` in front."""
        tangents: list[Number | None] = list(seeds)
        for (linear, operands), dropped in zip(self.steps, last_uses, strict=True):
            result = linear.push([None if i is None else tangents[i] for i in operands], lead)
            if result is None:
                result = np.broadcast_to(0.0, lead + self.shapes[len(tangents)])
            tangents.append(result)
            for i in dropped:
                tangents[i] = None
        return [y if y is None else tangents[y] for y in self.outputs]
