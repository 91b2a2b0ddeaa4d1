"""A scalar program as the instructions of `interpreter.cl`.

An instruction is five integers: its kind, its result `d`, and `a`, `b` and `c`. For arithmetic
those are the operands' registers. Otherwise they mostly give the address `a + b * index[c]`.
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.lowering.indices import Atom, Derived, Index, combine, index_text
from dualad._compiler.lowering.program import (
    Access,
    Block,
    For,
    If,
    Program,
    Repeat,
    Scalar,
)
from dualad._compiler.opencl.expressions import RUN, Expressions, call_text
from dualad._compiler.opencl.signature import Signature
from dualad.errors import DeviceError

Op = enum.Enum(
    "Op",
    "STOP INDEX INDEX_ADD INDEX_DIVIDE INDEX_REMAINDER INDEX_LOOK_UP INDEX_PLACE NEXT SKIP_UNLESS "
    "MOVE_FROM MOVE_TO FROM_TABLE NUMBER ENDS INPUT OUTPUT DECORATE PICK_TABLE PICK PUT END_RUN",
)
#: The number of index registers. The first is zero, and the next two are extra operands.
INDICES = 64
_WIDTH, _START = 1, 2
#: So many constants of a block keep a register. The others are loaded for each use.
_KEPT_CONSTANTS = 256


class Form(NamedTuple):
    """An arithmetic instruction."""

    text: str
    #: Whether its result is an integer, and then each operand
    are_whole: tuple[bool, ...]


class Assembly:
    """`speculative` is as for a compiled kernel."""

    def __init__(
        self, program: Program, signature: Signature, speculative: Collection[Scalar]
    ) -> None:
        self.program, self.signature, self.speculative = program, signature, speculative
        self.code: list[list[Any]] = []
        self.numbers: list[Any] = []
        #: Where each array starts: among the registers, the tables, or the columns of its kind
        self.offsets = dict(signature.offsets)
        #: The number of registers
        self.size = signature.scratch
        for memory in program.memories("local"):
            self.offsets[memory], self.size = self.size, self.size + signature.width(memory)
        for memories, extra in ((program.memories("point"), 0), (program.outputs, 1)):
            widths = (
                2 * x.size + extra * bool(x.size) if program.intervals else signature.width(x)
                for x in memories
            )
            self.offsets |= zip(memories, itertools.accumulate(widths, initial=0), strict=False)
        self._words = 1 if program.intervals else 8 // program.real.itemsize
        self._free: list[int] = []
        self._counters: dict[str, int] = {}
        self._last_index = INDICES
        _Block(self, program.body).write(program.body)
        self.add(Op.STOP)

    @property
    def forms(self) -> set[Form]:
        return {kind for kind, *_ in self.code if type(kind) is Form}

    def add(self, kind: Op | Form, d: int = 0, a: int = 0, b: int = 0, c: int = 0) -> list[Any]:
        self.code.append([kind, d, a, b, c])
        return self.code[-1]

    def register(self) -> int:
        """One that is free. It has room for an integer."""
        if not self._free:
            self._free.append(self.size)
            self.size += self._words
        return self._free.pop()

    def release(self, *registers: int) -> None:
        self._free += registers

    def constant(self, value: Any, register: int) -> int:
        if isinstance(value, tuple):
            self.add(Op.ENDS, register, len(self.numbers))
            self.numbers += value
            return register
        words = [value]
        if isinstance(value, int):
            words = list(np.array([value % 2**64], np.uint64).view(self.program.real))
        for k, word in enumerate(words):
            self.add(Op.NUMBER, register + k, len(self.numbers))
            self.numbers.append(word)
        return register

    def counter(self, atom: Atom) -> int:
        """The index register of a loop."""
        return self._counters.setdefault(index_text(atom), _START + 1 + len(self._counters))

    def address(self, index: Index) -> tuple[int, int, int]:
        """The operands `a`, `b` and `c`. They stay valid until the next address is asked for."""
        self._last_index = INDICES
        return self._affine(index)

    def _spare_index(self) -> int:
        self._last_index -= 1
        if self._last_index <= _START + len(self._counters):
            raise DeviceError("this function's arrays have too many axes for the interpreter")
        return self._last_index

    def _affine(self, index: Index) -> tuple[int, int, int]:
        if isinstance(index, int) or not index.terms:
            return index if isinstance(index, int) else index.constant, 0, 0
        (factor, first), *rest = ((factor, self._atom(atom)) for atom, factor in index.terms)
        if not rest:
            return index.constant, factor, first
        self.add(Op.INDEX, total := self._spare_index(), 0, factor, first)
        for factor, other in rest:
            self.add(Op.INDEX_ADD, total, 0, factor, other)
        return index.constant, 1, total

    def _atom(self, atom: Atom) -> int:
        if not isinstance(atom, Derived):
            return self.counter(atom)
        (a, b, c), result = self._affine(atom.operand), self._spare_index()
        if atom.kind == "table":
            self.add(Op.INDEX_LOOK_UP, result, a + atom.constant, b, c)
        else:
            self.add(Op.INDEX, result, a, b, c)
            kind = Op.INDEX_DIVIDE if atom.kind == "/" else Op.INDEX_REMAINDER
            self.add(kind, result, atom.constant, 0, result)
        return result


class _Block:
    """The writer of a closed block. A register is free again once its value has been used."""

    def __init__(self, assembly: Assembly, block: Block) -> None:
        self._assembly, self._add = assembly, assembly.add
        self._intervals = assembly.program.intervals
        self._expressions = expressions = Expressions(assembly.program, block, assembly.speculative)
        self._uses, self._pinned = Counter[Scalar](), set[Scalar]()
        for scalar in expressions.scope:
            expression, scope = expressions.of.get(scalar), expressions.scope_of_operands(scalar)
            args = expression.operands if expression else scalar.args if scalar.data else ()
            self._uses.update(args)
            # A value that a loop reads from outside must outlast all its passes.
            self._pinned.update(x for x in args if expressions.scope[x] != scope)
        constants = Counter({x: n for x, n in self._uses.items() if x.name == "constant"})
        self._registers = {
            x: assembly.constant(x.data, assembly.register())
            for x, _ in constants.most_common(_KEPT_CONSTANTS)
        }
        self._pinned.update(self._registers)
        self._temporary: list[int] = []

    def _is_whole(self, scalar: Scalar) -> bool:
        return scalar.is_integer and not self._intervals

    def _spare(self) -> int:
        """A register until the end of this statement."""
        self._temporary.append(self._assembly.register())
        return self._temporary[-1]

    def _use(self, scalar: Scalar) -> int:
        if scalar not in self._registers:
            return self._assembly.constant(scalar.data, self._spare())
        self._uses[scalar] -= 1
        if self._uses[scalar] or scalar in self._pinned:
            return self._registers[scalar]
        self._temporary.append(self._registers.pop(scalar))
        return self._temporary[-1]

    def _new(self, scalar: Scalar) -> int:
        return self._registers.setdefault(scalar, self._assembly.register())

    def _end_statement(self) -> None:
        self._assembly.release(*self._temporary)
        self._temporary.clear()

    def write(self, block: Block) -> None:
        for item in block:
            if isinstance(item, For):
                self._for(item)
            elif not isinstance(item, Scalar):
                self._region(item)
            elif item.reads:
                places = list(map(self._use, item.args))
                self._access(item.data, self._new(item), places, is_write=False)
            elif item.writes:
                self._store(item)
            elif item in self._expressions.of:
                self._compute(item)
            self._end_statement()

    def _compute(self, scalar: Scalar) -> None:
        text, operands = self._expressions.of[scalar]
        registers = list(map(self._use, operands))
        result = self._registers[scalar] if scalar.name == "reduce" else self._new(scalar)
        self._add(Form(text, tuple(map(self._is_whole, (scalar, *operands)))), result, *registers)

    def _store(self, store: Scalar) -> None:
        *places, value = map(self._use, store.args)
        if store.data.adds:
            self._access(store.data, old := self._spare(), places, is_write=False)
            form = Form(self._expressions.sum_text(store), (self._is_whole(store),) * 3)
            self._add(form, old, old, value)
            value = old
        self._access(store.data, value, places, is_write=True)

    def _access(self, access: Access, register: int, places: Sequence[int], is_write: bool) -> None:
        assembly, memory = self._assembly, access.memory
        words, offset = assembly.signature.words(memory), assembly.offsets[memory]
        a, b, c = assembly.address(combine([access.position], [words], offset))
        if places:
            self._add(Op.INDEX, _START, a, b, c)
            a, b, c = 0, 1, _START
        if places and not access.is_uniform:
            self._add(Op.INDEX, _WIDTH, access.extent)
            kind = Op.PUT if is_write else Op.PICK_TABLE if memory.kind == "table" else Op.PICK
            for k in range(words):
                if k:
                    self._add(Op.INDEX_ADD, _START, 1)
                self._add(kind, register + k, places[0], words)
            return
        if places:
            self._add(Op.INDEX_PLACE, _START, places[0], words, access.extent)
        if self._intervals and memory.kind in ("point", "output"):
            self._add(Op.INDEX, _WIDTH, memory.size)
            if is_write:
                self._add(Op.DECORATE, register, offset + 2 * memory.size)
        kind = _TRANSFERS.get(memory.kind, Op.MOVE_TO if is_write else Op.MOVE_FROM)
        for k in range(words):
            self._add(kind, register + k, a + k, b, c)

    def _for(self, item: For) -> None:
        assembly, expressions, add = self._assembly, self._expressions, self._add
        for total in item.reductions:
            assembly.constant(total.data.initial, self._new(total))
        runs = {x: assembly.constant(0.0, assembly.register()) for x in expressions.in_runs(item)}
        add(Op.INDEX, counter := assembly.counter(item.loop))
        start = len(assembly.code)
        self.write(item.body)
        for total in item.reductions:
            self._compute(total)
            self._end_statement()
        for total, register in runs.items():
            add(Op.END_RUN, register, self._registers[total], RUN, counter)
        add(Op.NEXT, start, item.loop.extent, 0, counter)
        for total in item.reductions:
            own = self._registers[total]
            if total in runs:
                add(Form(call_text("add", 2), (False,) * 3), own, own, runs[total])
            if total.dtype.kind == "f" and (text := expressions.fitted(total)) != "{0}":
                add(Form(text, (False,) * 2), own, own)
        assembly.release(*runs.values())

    def _region(self, item: Repeat | If) -> None:
        assembly, add, skip = self._assembly, self._add, None
        if isinstance(item, Repeat) and not item.iteration.extent:
            return
        inner = _Block(assembly, item.body)
        if isinstance(item, Repeat):
            add(Op.INDEX, assembly.counter(item.iteration))
        start = len(assembly.code)
        if item.condition is not None:
            flag = assembly.offsets[item.condition]
            if isinstance(item, If) and not item.outcome:
                add(Form(call_text("logical_not", 1), (False,) * 2), negated := self._spare(), flag)
                flag = negated
            skip = add(Op.SKIP_UNLESS, 0, flag)
        inner.write(item.body)
        if isinstance(item, Repeat):
            add(Op.NEXT, start, item.iteration.extent, 0, assembly.counter(item.iteration))
        if skip is not None:
            skip[1] = len(assembly.code)
        assembly.release(*inner._registers.values())


_TRANSFERS = {"point": Op.INPUT, "output": Op.OUTPUT, "table": Op.FROM_TABLE}
