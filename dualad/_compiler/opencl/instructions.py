"""A schedule as a table of instructions, and the source of the kernel that carries them out.

An instruction is its code, the position of the next, who does it, and its numbers. A code that is
not negative names the function of a form of task. So the length of the source follows the number of
distinct forms, and not that of the tasks. `tasks.cl` has the loop over the instructions.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dualad._compiler.ir.promotion import INT64
from dualad._compiler.opencl import sources
from dualad._compiler.opencl.task_functions import (
    NestFunction,
    Numbers,
    product_function,
    scalar_function,
    tile_for,
)
from dualad._compiler.tasks.buffers import allocate
from dualad._compiler.tasks.schedule import (
    Block,
    Branch,
    Buffer,
    LibraryCall,
    MatrixProduct,
    Nest,
    Repeat,
    ScalarProgram,
    Schedule,
    Strided,
    inner_blocks,
    tasks_of,
)
from dualad._rules.chain import Trait

#: A task of so many operations is shared among a CPU's cores, or spread over a GPU.
_WORTH_SHARING, _WORTH_SPREADING = 100_000, 4096
#: Helpers wait busily, so they are called only if this much of the work is shared.
_SHARED_FRACTION = 0.25
#: What an instruction costs besides, and the work after which Ctrl-C gets its turn
_OVERHEAD, _WORK_OF_A_LAUNCH = 100, 1 << 31
#: An input or a result of so many bytes is used where it lies. There may be so many such arrays.
_IN_PLACE, _MOST_IN_PLACE = 1 << 18, 48
_MOST_INLINED = 64
_HEAD = 3


class Code(enum.IntEnum):
    NOTHING = -1
    SET = -2
    AGAIN = -3
    IF_BELOW = -4
    IF_TRUE = -5
    SWAP = -6


class Doer(enum.IntEnum):
    ALONE = 0
    SHARED = 1
    BY_THE_HOST = 2


class Address(NamedTuple):
    """In bytes. The base is 0 for the arena, and otherwise counts the arrays outside it."""

    base: int
    offset: int
    #: For each integer in the arena that adds to the offset: its address and its factor
    terms: tuple[tuple[int, int], ...]


@dataclass(eq=False)
class _Function:
    """The tasks of one form."""

    example: Nest | MatrixProduct | ScalarProgram
    #: For each array, the number of terms in its address
    terms: tuple[int, ...]
    is_in_place: bool
    is_shared: bool = False
    calls: list[list[int]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Instruction:
    code: Code | _Function
    doer: Doer = Doer.ALONE
    numbers: list[int] = field(default_factory=list)
    #: Where it goes on if that is not the following one, and where it goes if its test fails
    following: _Instruction | None = None
    otherwise: _Instruction | None = None
    #: For the host: a call of a library, or the number of elements over which a task is spread
    task: LibraryCall | int | None = None
    position: int = 0


class Executed(NamedTuple):
    """What the host does at an instruction of its own, and where the program goes on."""

    task: LibraryCall | int
    following: int


class Instructions:
    def __init__(self, schedule: Schedule, cores: int) -> None:
        self._machine = machine = schedule.machine
        tasks = list(tasks_of(schedule.body))
        shared = sum(count * x.work for x, count in tasks if self._can_share(x))
        own = sum(count * (x.work + _OVERHEAD) for x, count in tasks if type(x) is not LibraryCall)
        self.workers = cores if machine.lanes > 1 and shared > _SHARED_FRACTION * own else 1
        ends = [x.buffer for x in (*schedule.inputs, *schedule.outputs)]
        #: The buffers that lie outside the arena
        self.outside = [
            x for x in ends if x.dtype == machine.real and x.size * x.dtype.itemsize >= _IN_PLACE
        ]
        del self.outside[_MOST_IN_PLACE:]
        self._slots = {x.root: Buffer(1, INT64, "slot") for x in _swapped(schedule.body)}
        copied = [x for x in ends if x not in self.outside]
        self.addresses, self.size = allocate(
            schedule.body, [*copied, *self._slots.values()], machine, 8
        )
        self._functions: dict[Hashable, _Function] = {}
        self._list: list[_Instruction] = []
        for buffer, slot in self._slots.items():
            self._add(Code.SET, self.addresses[slot], self.addresses[buffer])
        self._block(schedule.body)
        self._list.append(_Instruction(Code.NOTHING, Doer.BY_THE_HOST))
        self._numbers = dict(map(self._settled, self._functions.values()))
        self.table = self._table()
        self.end = self._list[-1].position
        pairs = zip(self._list, self._list[1:], strict=False)
        self.for_host = {
            x.position: Executed(x.task, y.position) for x, y in pairs if x.task is not None
        }
        #: Whether the first launch is sure to reach the end
        self.is_one_launch = not self.for_host and own < _WORK_OF_A_LAUNCH

    def _can_share(self, task: object) -> bool:
        if type(task) is Nest and task.form.kept and len(task.form.results) == 1:
            return task.work >= (_WORTH_SHARING if self._machine.lanes > 1 else _WORTH_SPREADING)
        return type(task) is MatrixProduct and task.work >= _WORTH_SHARING

    def address(self, array: Strided) -> Address:
        root = array.buffer.root
        size, addresses = self._machine.held_as(root.dtype).itemsize, self.addresses
        terms = [(self._integer(shift), factor * size) for shift, factor in array.shifts]
        if root in self._slots:
            return Address(0, array.offset * size, ((addresses[self._slots[root]], 1), *terms))
        if root in addresses:
            return Address(0, addresses[root] + array.offset * size, tuple(terms))
        return Address(1 + self.outside.index(root), array.offset * size, tuple(terms))

    def _integer(self, buffer: Buffer) -> int:
        return self.addresses[buffer.root]

    def _add(self, code: Code, *numbers: int) -> _Instruction:
        self._list.append(_Instruction(code, Doer.ALONE, list(numbers)))
        return self._list[-1]

    def _block(self, block: Block) -> None:
        for item in block:
            if isinstance(item, Repeat):
                self._repeat(item)
            elif isinstance(item, Branch):
                test = self._test(item.arrays[0])
                self._block(item.sides[0])
                jump, test.otherwise = self._add(Code.NOTHING), self._add(Code.NOTHING)
                self._block(item.sides[1])
                jump.following = self._add(Code.NOTHING)
            elif isinstance(item, LibraryCall):
                self._list.append(_Instruction(Code.NOTHING, Doer.BY_THE_HOST, task=item))
            else:
                self._task(item)

    def _test(self, condition: Strided) -> _Instruction:
        return self._add(Code.IF_TRUE, self.address(condition).offset)

    def _repeat(self, loop: Repeat) -> None:
        def swap() -> None:
            for pair in loop.swaps:
                self._add(Code.SWAP, *(self.addresses[self._slots[x.root]] for x in pair))

        self._add(Code.SET, turn := self._integer(loop.turn), 0)
        tests = [self._add(Code.IF_BELOW, turn, loop.length)]
        tests += [self._test(loop.condition)] if loop.condition else []
        self._block(loop.body)
        swap()
        own = (x for x in loop.body if not isinstance(x, Repeat | Branch | LibraryCall))
        self._add(Code.AGAIN, turn, sum(x.work + _OVERHEAD for x in own)).following = tests[0]
        after = self._add(Code.NOTHING)
        for test in tests:
            test.otherwise = after
        if loop.epilogue:
            self._block(loop.epilogue)
            swap()

    def _task(self, task: Nest | MatrixProduct | ScalarProgram) -> None:
        addresses, is_in_place = list(map(self.address, task.arrays)), False
        numbers = [n for x in addresses for n in (x.base, x.offset, *sum(x.terms, ()))]
        key: Hashable
        if isinstance(task, ScalarProgram):
            key = id(task.program)
        else:
            target, *operands = task.arrays
            numbers += [*(stride for x in task.arrays for stride in x.strides), *target.shape]
            if isinstance(task, Nest):
                root = target.buffer.root
                key, is_in_place = task.form, any(x.buffer.root is root for x in operands)
                numbers += map(self._bits, task.constants)
            else:
                key = len(target.shape), task.is_strong, tile_for(self._machine, *target.shape[-2:])
                numbers.append(operands[0].shape[-1])
        terms = tuple([len(x.terms) for x in addresses])
        if (function := self._functions.get(key := (key, terms, is_in_place))) is None:
            function = self._functions[key] = _Function(task, terms, is_in_place)
        function.calls.append(numbers)
        self._list.append(instruction := _Instruction(function, Doer.ALONE, numbers))
        if self._can_share(task) and self._machine.lanes == 1 and isinstance(task, Nest):
            instruction.task = math.prod(task.arrays[0].shape[: task.form.kept])
            instruction.doer, function.is_shared = Doer.BY_THE_HOST, True
        elif self._can_share(task) and self.workers > 1:
            instruction.doer, function.is_shared = Doer.SHARED, True

    def _bits(self, constant: float) -> int:
        if isinstance(constant, int):
            return (constant + 2**63) % 2**64 - 2**63
        real = self._machine.real
        return int(real.type(constant).view(f"i{real.itemsize}"))

    def _settled(self, function: _Function) -> tuple[_Function, list[str]]:
        """The text of each of its numbers. Only those that vary are left in the instructions."""
        columns = list(zip(*function.calls, strict=True))
        varying = [k for k, column in enumerate(columns) if column.count(column[0]) < len(column)]
        texts = [_literal(column[0]) for column in columns]
        for place, k in enumerate(varying, _HEAD):
            texts[k] = f"n{place}"
        for numbers in function.calls:
            numbers[:] = [numbers[k] for k in varying]
        return function, texts

    def _table(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        position, codes = 0, {function: k for k, function in enumerate(self._functions.values())}
        for x in self._list:
            x.position, position = position, position + _HEAD + len(x.numbers) + bool(x.otherwise)
        words: list[int] = []
        for x in self._list:
            code = codes[x.code] if isinstance(x.code, _Function) else x.code
            numbers = [*x.numbers, x.otherwise.position] if x.otherwise else x.numbers
            following = x.following.position if x.following else x.position + _HEAD + len(numbers)
            words += code, following, x.doer, *numbers
        return np.array(words, INT64)

    def source(self) -> str:
        machine, functions = self._machine, self._functions.values()
        is_own = machine.lanes > 1 and machine.real == np.float64
        files = "workarounds", "vector_math" if is_own else "builtin_math", "point", "integers"
        settings = {name: int(x) for kind in (Code, Doer) for name, x in kind.__members__.items()}
        settings |= {"WORKERS": self.workers, "IS_GPU": int(machine.lanes == 1), "MANY_LOOPS": 1}
        settings["INLINE_HEAVY"] = int(sum(map(_long_functions, functions)) <= _MOST_INLINED)
        parts = [f"#define {name} ({value})" for name, value in settings.items()]
        parts += [f"#define WORK_OF_A_LAUNCH {_WORK_OF_A_LAUNCH}L"]
        parts += [
            sources.preamble(machine.real, 1, *["coefficients"] * is_own, *files),
            sources.read("tasks"),
        ]
        texts = [self._text(f"task{k}", function) for k, function in enumerate(functions)]
        if any(map(_has_vectors, functions)):
            library = sources.preamble(machine.real, machine.lanes, *files, "strided")
            rename = sources.renaming(library, "_v")
            parts.append(rename(library))
            texts = [
                rename(x) if _has_vectors(f) else x for x, f in zip(texts, functions, strict=True)
            ]
        cases = (f"    case {k}: task{k}(bases, p, part, parts); break;" for k in range(len(texts)))
        outside = range(1, len(self.outside) + 1)
        parameters = "".join(f",\n    __global char *array{k}, long skip{k}" for k in outside)
        bases = "".join(f", array{k} + skip{k}" for k in outside)
        return "\n".join(
            [
                *parts,
                *texts,
                "INLINE void call(PARAMETERS)\n{\n    switch (p[0]) {",
                *cases,
                "    }\n}",
                "KERNEL void run(\n    long position, int is_spread, __global char *arena,",
                f"    __global const long *table, __global int *team{parameters})\n{{",
                f"    __global char *const bases[] = {{arena{bases}}};",
                "    start(bases, table, team, position, is_spread);\n}\n",
            ]
        )

    def _text(self, name: str, function: _Function) -> str:
        task, each = function.example, iter(self._numbers[function])

        def some(count: int) -> list[str]:
            return [next(each) for _ in range(count)]

        def address(count: int) -> str:
            first = "bases[{}] + {}".format(*some(2))
            return " + ".join([first, *("SLOT({}) * {}".format(*some(2)) for _ in range(count))])

        addresses = list(map(address, function.terms))
        if isinstance(task, ScalarProgram):
            text = scalar_function(name, Numbers(addresses, [], [], []), task.program)
        else:
            strides, rank = [some(len(x.shape)) for x in task.arrays], len(task.arrays[0].shape)
            numbers = Numbers(
                addresses, strides, some(rank + isinstance(task, MatrixProduct)), list(each)
            )
            if isinstance(task, Nest):
                dtypes = [x.buffer.dtype for x in task.arrays]
                nest = NestFunction(task.form, dtypes, numbers, self._machine, function.is_in_place)
                text = nest.text(name, function.is_shared)
            else:
                tile = tile_for(self._machine, *task.arrays[0].shape[-2:])
                text = product_function(
                    name, numbers, self._machine, tile, task.is_strong, function.is_shared
                )
        places = range(_HEAD, _HEAD + len(function.calls[0]))
        reads = "".join(f"\n    const long n{place} = p[{place}];" for place in places)
        return text.replace("(PARAMETERS)\n{", "(PARAMETERS)\n{" + reads)


def _literal(number: int) -> str:
    if abs(number) < 2**31:
        return str(number) if number >= 0 else f"({number})"
    return f"((long){number % 2**64:#x}UL)"


def _swapped(block: Block) -> Iterator[Buffer]:
    for item in block:
        if isinstance(item, Repeat):
            yield from (buffer for pair in item.swaps for buffer in pair)
        for inner in inner_blocks(item):
            yield from _swapped(inner)


def _has_vectors(function: _Function) -> bool:
    task = function.example
    return task.form.vector is not None if isinstance(task, Nest) else type(task) is MatrixProduct


def _long_functions(function: _Function) -> int:
    task = function.example
    actions: Sequence[object] = ()
    if isinstance(task, Nest):
        actions = [step[0] for step in task.form.steps]
    elif isinstance(task, ScalarProgram):
        actions = task.program.scalars
    return sum(Trait.LONG in getattr(x, "traits", Trait.NONE) for x in actions)
