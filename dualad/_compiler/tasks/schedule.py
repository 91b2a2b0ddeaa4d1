"""The IR of a whole program: buffers, strided views of them, and the tasks that fill them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._compiler.ir.graph import Node
from dualad._compiler.ir.promotion import INT64
from dualad._compiler.ir.routines import Routine
from dualad._compiler.lowering.program import Program
from dualad._core.values import Shape

DType: TypeAlias = np.dtype[Any]


class Machine(NamedTuple):
    """What a schedule must know of its device."""

    #: The type in which all floats and Booleans are held. Integers are held in 64 bits.
    real: DType
    #: The numbers in a vector. On a GPU it is 1, and each element has a work-item.
    lanes: int
    #: Whether one register holds a whole vector
    is_wide: bool
    #: Whether a kernel can compute an elementwise node
    has_form: Callable[[Node], bool]

    def held_as(self, dtype: DType) -> DType:
        return INT64 if dtype.kind in "iu" else self.real


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    dtype: DType
    #: "temporary", "input", "output", "constant", or "slot" for one that holds an address
    kind: str = "temporary"
    content: Any = None
    #: The buffer whose memory it uses
    merged: Buffer | None = None

    @property
    def root(self) -> Buffer:
        root = self
        while root.merged is not None:
            root = root.merged
        if root is not self:
            self.merged = root
        return root


def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step if length != 1 else 0)
        step *= length
    return tuple(strides[::-1])


class Strided(NamedTuple):
    """An array in a buffer. All numbers count elements, and an axis of length 1 has stride 0."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    #: Integers that are known only at run time, each with the factor by which it adds to `offset`
    shifts: tuple[tuple[Buffer, int], ...] = ()

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> Strided:
        return cls(buffer, 0, shape, contiguous_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        return self.strides == contiguous_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return math.prod(self.shape) == self.buffer.size and not self.shifts and self.is_contiguous


class Form(NamedTuple):
    """All that the code of a nest depends on. Nests that differ only in numbers share that code."""

    #: The formula of one element, as in `lazy.Formula`
    steps: tuple[tuple[Any, ...], ...]
    #: The step that gives the element, and for a scatter the one that gives its place
    results: tuple[int, ...]
    dtype: DType
    #: The primitive that joins the elements of a reduction, or those of a scatter to what is there
    combine: str | None
    #: The numbers of axes that are loops over the result, that are reduced, and that are unrolled
    kept: int
    reduced: int
    unrolled: Shape
    #: The axis that fills the vectors, if any does
    vector: int | None
    #: For each array, its stride along that axis if that is 0, 1 or -1, and else None
    vector_strides: tuple[int | None, ...]
    #: For each array and unrolled axis, whether the elements along it differ
    varies: tuple[tuple[bool, ...], ...]
    #: Whether each partial result of the reduction is stored, as for a running sum
    is_running: bool


@dataclass(eq=False, slots=True)
class Nest:
    """Fused loops that fill the first of their arrays. All arrays have the shape of the loops."""

    form: Form
    arrays: list[Strided]
    constants: list[Any]
    #: About how many operations on single numbers it does
    work: int
    #: Whether it only copies a buffer, so that the copy can be overwritten
    is_claim: bool = False


@dataclass(eq=False, slots=True)
class MatrixProduct:
    """`arrays[0] = arrays[1] @ arrays[2]`, for equal stacks. The last has contiguous rows."""

    arrays: list[Strided]
    is_strong: bool
    work: int


@dataclass(eq=False, slots=True)
class ScalarProgram:
    """Work on single elements. Each of the program's `shared_memories` is one of the arrays."""

    program: Program
    arrays: list[Strided]
    work: int


@dataclass(eq=False, slots=True)
class LibraryCall:
    """The host computes the node into the first of the arrays, from the others."""

    node: Node
    arrays: list[Strided]
    work: int

    @property
    def name(self) -> str:
        params = self.node.params
        return (params.primitive if isinstance(params, Routine) else self.node.primitive).name


@dataclass(eq=False, slots=True)
class Repeat:
    """A loop of the graph. With a `condition`, it ends early once that is false."""

    body: Block
    length: int
    turn: Buffer
    condition: Strided | None
    #: The pairs of buffers that change places after each pass
    swaps: list[tuple[Buffer, Buffer]]
    #: After an odd number of passes: the copies that let those change places once more
    epilogue: Block
    #: What it keeps from pass to pass
    arrays: list[Strided]


@dataclass(eq=False, slots=True)
class Branch:
    """The first side runs if the first of the arrays is true, and otherwise the second."""

    sides: tuple[Block, Block]
    arrays: list[Strided]


Task: TypeAlias = Nest | MatrixProduct | ScalarProgram | LibraryCall
Block: TypeAlias = list[Task | Repeat | Branch]


@dataclass
class Schedule:
    machine: Machine
    inputs: list[Strided] = field(default_factory=list)
    outputs: list[Strided] = field(default_factory=list)
    body: Block = field(default_factory=list)


def inner_blocks(item: Task | Repeat | Branch) -> tuple[Block, ...]:
    if type(item) is Repeat:
        return item.body, item.epilogue
    return item.sides if type(item) is Branch else ()


def own_buffers(item: Task | Repeat | Branch) -> Iterator[Buffer]:
    """Those that it reads or writes itself, and not through the blocks inside it."""
    for array in item.arrays:
        yield array.buffer
        for shift, _ in array.shifts:
            yield shift
    if type(item) is Repeat:
        yield item.turn


def all_buffers(item: Task | Repeat | Branch) -> Iterator[Buffer]:
    yield from own_buffers(item)
    for block in inner_blocks(item):
        for inner in block:
            yield from all_buffers(inner)


def tasks_of(block: Block, passes: int = 1) -> Iterator[tuple[Task, int]]:
    """Each task, with how often it runs at most."""
    for item in block:
        if isinstance(item, Repeat):
            yield from tasks_of(item.body, passes * item.length)
            yield from tasks_of(item.epilogue, passes)
        elif isinstance(item, Branch):
            yield from tasks_of([*item.sides[0], *item.sides[1]], passes)
        else:
            yield item, passes
