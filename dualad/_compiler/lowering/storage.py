"""The arrays of a block that lie in memory, and when one may be overwritten in place."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from dualad._compiler.ir.graph import Var
from dualad._compiler.lowering.builder import EARLIEST, Builder
from dualad._compiler.lowering.elements import Elements
from dualad._compiler.lowering.indices import Index, Subscript, combine, flatten, innermost
from dualad._compiler.lowering.program import Access, Memory, Program, Scalar
from dualad._rules.structure import Positions

#: Local arrays lie on a kernel's stack, so beyond this many numbers they go to scratch memory.
_MOST_LOCALS = 4096


class TooLarge(Exception):
    """Too many elements were asked for at this limit on unrolling."""


@dataclass
class Unit:
    """What the blocks of one program have in common."""

    program: Program
    unroll: int
    budget: float
    #: Where each array of positions starts in the program's table of them
    positions: dict[Positions, int] = field(default_factory=dict)
    numbers: dict[str, Iterator[int]] = field(default_factory=dict)
    local_size: int = 0

    def spend(self, requests: int) -> None:
        self.budget -= requests
        if self.budget < 0:
            raise TooLarge


class Home(NamedTuple):
    """Where an array lies."""

    memory: Memory
    offset: Index = 0
    #: Whether the block may overwrite it, once it is done with it
    is_owned: bool = False
    #: The time from which it is there
    time: int = EARLIEST
    #: By position, those of its elements that are known to be constants
    constants: Mapping[Index, Any] = MappingProxyType({})

    def position(self, within: Index) -> Index:
        return combine([self.offset, within], [1, 1]) if self.offset else within


class Storage:
    """A *reference* is a use of a whole array where it lies: by a gather, an update or a region."""

    def __init__(self, build: Builder, elements: Elements, unit: Unit, varying: set[Var]) -> None:
        self._build, self._elements, self._unit, self._varying = build, elements, unit, varying
        self.homes: dict[Var, Home] = {}
        #: For each array, the references to it that are planned and not yet made
        self.references = Counter[Var]()
        self._last_read: dict[Var, int] = {}

    def new(self, kind: str, var: Var, source: Any = None) -> Memory:
        unit = self._unit
        if kind == "local":
            unit.local_size += var.size
            kind = "local" if unit.local_size <= _MOST_LOCALS else "scratch"
        number = next(unit.numbers.setdefault(kind, itertools.count()))
        memory = Memory(kind, number, var.size, self._build.held_as(var.dtype))
        if source is not None:
            unit.program.sources[memory] = source
        return memory

    def scratch(self, var: Var, stage: int) -> Home:
        """A new home, which is filled at `stage`."""
        return Home(self.new("scratch", var), is_owned=True, time=-stage)

    def note_read(self, var: Var, time: int) -> None:
        self._last_read[var] = max(time, self._last_read.get(var, EARLIEST))

    def load(self, var: Var, subscript: Subscript) -> Scalar:
        home, position = self.homes[var], flatten(subscript, var.shape)
        if position in home.constants:
            return self._build.constant(home.constants[position], var.dtype)
        is_uniform = var.dtype.kind in "iu" and var not in self._varying
        access = Access(home.memory, home.position(position), is_uniform=is_uniform)
        scalar = self._build.read(access, home.time)
        self.note_read(var, self._build.time_of(scalar))
        return scalar

    def store(
        self, home: Home, position: Index, value: Scalar, stage: int, adds: bool = False
    ) -> None:
        access = Access(home.memory, home.position(position), adds)
        self._build.write(access, [value], innermost([position]), stage)

    def copy(self, var: Var, target: Home, stage: int) -> Home:
        self._unit.spend(self._elements.unrolled(var.shape))
        for subscript in self._elements.span(var.shape, None, stage):
            self.store(target, flatten(subscript, var.shape), self.load(var, subscript), stage)
        return target

    def claim(self, var: Var, stage: int) -> Home:
        """Use a reference to get memory that holds `var` and may be overwritten at `stage`.

        That is its own if nothing reads it from then on. Otherwise it is a copy.
        """
        self.references[var] -= 1
        home, is_read = self.homes[var], self._last_read.get(var, EARLIEST) >= -stage
        if not home.is_owned or is_read or self.references[var]:
            home = self.copy(var, self.scratch(var, stage + 1), stage + 1)
        return home._replace(time=-stage)
