"""How the memory of a program is laid out in the buffers of its kernel.

A buffer holds *words* of the kernel's real type. A float or a Boolean is one word, and an integer
is the bits of 64. An interval is its two ends, in two buffers or side by side in the table.
"""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from dualad._compiler.lowering.allocation import allocate
from dualad._compiler.lowering.program import Memory, Program
from dualad._core.values import Remote


class Signature:
    def __init__(self, program: Program) -> None:
        self._program = program
        points, outputs = program.memories("point"), [x for x in program.outputs if x.size]
        #: The name in the source of each buffer with rows, and the number of words in a row
        self.inputs = [(str(memory), self.width(memory)) for memory in points]
        self.outputs = [(str(memory), self.width(memory)) for memory in outputs]
        if program.intervals:
            self.inputs = [(f"{name}_{end}", n) for name, n in self.inputs for end in ("lo", "hi")]
            self.outputs = [
                (f"{name}_{part}", width)
                for name, n in self.outputs
                for part, width in (("lo", n), ("hi", n), ("discontinuous", 1))
            ]

    @cached_property
    def _allocation(self) -> tuple[dict[Memory, int], int]:
        has_scratch = self._program.memories("scratch")
        return allocate(self._program.body, self.width) if has_scratch else ({}, 0)

    @cached_property
    def offsets(self) -> dict[Memory, int]:
        """Where each table and each scratch array starts in the one buffer of its kind."""
        tables = self._program.memories("table")
        starts = itertools.accumulate(map(self.width, tables), initial=0)
        return self._allocation[0] | dict(zip(tables, starts, strict=False))

    @property
    def scratch(self) -> int:
        """The number of values of the kernel's arithmetic that one point has in scratch memory."""
        return self._allocation[1]

    @property
    def scratch_bytes(self) -> int:
        """For one point. An interval has its decoration too."""
        return self.scratch * self._program.real.itemsize * (3 if self._program.intervals else 1)

    def is_whole(self, memory: Memory) -> bool:
        return memory.dtype.kind in "iu" and not self._program.intervals

    def words(self, memory: Memory) -> int:
        """For one element."""
        return 8 // self._program.real.itemsize if self.is_whole(memory) else 1

    def width(self, memory: Memory) -> int:
        return memory.size * self.words(memory)

    def encoded(self, memory: Memory, x: Any, has_rows: bool = False) -> Any:
        """The elements of `x` as words, or as numbers that convert to them."""
        if not self.is_whole(memory):
            return x
        given: Any = x if isinstance(x, Remote) else np.ascontiguousarray(x)
        whole = given.astype(np.int64, copy=False)
        return whole.reshape(len(x) if has_rows else 1, -1).view(self._program.real)

    def decoded(self, memory: Memory, words: Any) -> Any:
        return words.view(np.int64) if self.is_whole(memory) else words
