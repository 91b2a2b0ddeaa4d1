"""The OpenCL C function of each form of task.

A function is given its `Numbers` as text. Each is a literal if all tasks that share the function
agree on it, and is read from their instructions otherwise.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualad._compiler.lowering.builder import EARLIEST, Builder
from dualad._compiler.lowering.elements import initial_value
from dualad._compiler.lowering.indices import index_text
from dualad._compiler.lowering.program import Access, Block, Memory, Program, Scalar
from dualad._compiler.lowering.simplify import for_points
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._compiler.opencl.operations import fitted, function_for
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.statements import Writer
from dualad._compiler.opencl.variables import Variables
from dualad._compiler.tasks.scalars import shared_memories
from dualad._compiler.tasks.schedule import DType, Form, Machine
from dualad._rules.indexing import GATHER

#: The rows and the vectors of a tile of a product: with 32 wide registers, and with 16 narrow ones
_TILES = {True: [(6, 4), (4, 4), (4, 5), (8, 3), (8, 2), (8, 1)], False: [(6, 1), (5, 1)]}


class Numbers(NamedTuple):
    """For each array its address and its strides, and then the loops' extents and the constants."""

    addresses: list[str]
    strides: list[list[str]]
    extents: list[str]
    constants: list[str]


def _element_type(dtype: DType) -> str:
    return "long" if dtype.kind in "iu" else "scalar"


def _value_type(dtype: DType) -> str:
    return "whole" if dtype.kind in "iu" else "real"


def _pointers(numbers: Numbers, dtypes: Sequence[DType]) -> Iterator[str]:
    for k, (address, dtype) in enumerate(zip(numbers.addresses, dtypes, strict=True)):
        pointer = f"__global {_element_type(dtype)} *"
        yield f"{pointer}const a{k} = ({pointer})({address});"


def _function(head: str, lines: Sequence[str]) -> str:
    """It indents by the braces that end and begin lines."""
    depth, indented = 1, []
    for line in lines:
        depth -= line == "}"
        indented.append("    " * depth + line)
        depth += line.endswith("{")
    return "\n".join([head, "{", *indented, "}"])


def _stretch(name: str, extent: str, grain: int, is_shared: bool) -> str:
    """The head of a loop, of which a worker does its share."""
    ends = (f"{x}({extent}, {grain})" for x in ("FROM", "TO")) if is_shared else ("0", extent)
    start, stop = ends
    return f"FOR (long {name} = {start}, end = {stop}; {name} < end; {name} += {grain}) {{"


def _digits(flat: str, names: Sequence[str], extents: Sequence[str]) -> Iterator[str]:
    for k, name in enumerate(names):
        below = " * ".join(["1L", *extents[k + 1 :]])
        yield f"const long {name} = {flat} / ({below}) % {extents[k]};"


def _offset(indices: Sequence[object], strides: Sequence[str]) -> str:
    pairs = zip(indices, strides, strict=False)
    return "".join(f" + {i} * {stride}" for i, stride in pairs if i and stride != "0")


class NestFunction:
    """`is_in_place` says whether the nest reads the buffer that it fills."""

    def __init__(
        self,
        form: Form,
        dtypes: Sequence[DType],
        numbers: Numbers,
        machine: Machine,
        is_in_place: bool,
    ) -> None:
        self._form, self._dtypes, self._numbers, self._machine = form, dtypes, numbers, machine
        self._loops = [f"i{k}" for k in range(form.kept + form.reduced)]
        self._copies = list(itertools.product(*map(range, form.unrolled)))
        self._type, self._is_vector = _value_type(form.dtype), form.vector is not None
        extent = "0" if form.vector is None else numbers.extents[form.vector]
        self._has_tail = not extent.isdigit() or int(extent) % machine.lanes != 0
        self._is_across = form.vector is not None and form.vector >= form.kept
        self._skip = "skip" if self._has_tail and is_in_place else "0"
        #: The text of each read, by its position
        self._reads: dict[str, int] = {}

    def text(self, name: str, is_shared: bool) -> str:
        form, extents = self._form, self._numbers.extents
        body = self._body()
        if form.reduced:
            inner = [line for k in range(form.reduced) for line in self._head(form.kept + k, False)]
            first = body.literal(initial_value(str(form.combine), form.dtype))
            totals = [f"{self._type} total{k} = {first};" for k in range(len(self._copies))]
            lines = [*totals, *inner, *body.lines(), *"}" * form.reduced, *self._totals()]
        else:
            lines = body.lines()
        if self._machine.lanes == 1 and is_shared:
            count = " * ".join(["1L", *extents[: form.kept]])
            heads = [f"FOR (long item = part; item < {count}; item += parts) {{"]
            heads += _digits("item", self._loops[: form.kept], extents[: form.kept])
        else:
            heads = [x for k in range(form.kept) for x in self._head(k, is_shared and not k)]
        closing = "}" * sum(line.endswith("{") for line in heads)
        pointers = _pointers(self._numbers, self._dtypes)
        return _function(f"TASK {name}(PARAMETERS)", [*pointers, *heads, *lines, *closing])

    def _head(self, axis: int, is_shared: bool) -> list[str]:
        name, extent, lanes = self._loops[axis], self._numbers.extents[axis], self._machine.lanes
        if axis != self._form.vector or not self._has_tail:
            return [_stretch(name, extent, lanes if axis == self._form.vector else 1, is_shared)]
        moved = f"const long {name} = min(next, {extent} - {lanes}L), skip = next - {name};"
        return [_stretch("next", extent, lanes, is_shared), moved]

    def _address(self, array: int, copy: int) -> str:
        form = self._form
        own = (
            i * varies
            for i, varies in zip(
                self._copies[copy], form.varies[array] if form.varies else (), strict=True
            )
        )
        return f"a{array}{_offset([*self._loops, *own], self._numbers.strides[array])}"

    def _stride(self, array: int) -> str:
        assert self._form.vector is not None
        return self._numbers.strides[array][self._form.vector]

    def _load(self, array: int, copy: int, is_gathered: bool) -> str:
        address, kind = self._address(array, copy), _value_type(self._dtypes[array])
        if not self._is_vector:
            return f"({address})[{'{}' if is_gathered else 0}]"
        if is_gathered:
            return f"look_up_{kind}({address}, {self._stride(array)}, {{}})"
        if self._form.vector_strides[array] == 0:
            return f"({kind})(*({address}))"
        return f"load_{kind}({address}, {self._stride(array)})"

    def _store(self, copy: int, value: str) -> str:
        address = self._address(0, copy)
        if self._is_across or not self._is_vector:
            return f"*({address}) = FIRST({value});"
        return f"store_{self._type}({address}, {self._stride(0)}, {value}, {self._skip});"

    def _operation(self) -> str:
        like = Scalar("", (), None, self._form.dtype, 0)
        return f"op_{function_for(str(self._form.combine), [like])}"

    def _fitted(self, text: str) -> str:
        dtype = self._form.dtype
        return fitted(
            text, np.promote_types(dtype, "f4") if dtype.kind == "f" else dtype, self._machine.real
        )

    def _totals(self) -> Iterator[str]:
        for k in range(0 if self._form.is_running else len(self._copies)):
            if self._is_across:
                yield f"ACROSS_LANES({self._type}, {self._operation()}, total{k})"
            yield self._store(k, self._fitted(f"total{k}"))

    def result(self, copy: int, place: str | None, value: str, first: str) -> str:
        """The statement that takes one element. A reduction starts from `first`."""
        form, total = self._form, f"total{copy}"
        if place is not None:
            cell = f"({self._address(0, copy)})[{place}]"
            joined = (
                self._fitted(f"{self._operation()}({cell}, {value})") if form.combine else value
            )
            return f"{cell} = {joined};"
        if not form.reduced:
            return self._store(copy, value)
        if self._is_across and self._has_tail:
            value = f"(skip ? unless_done_{self._type}({value}, {first}, skip) : {value})"
        update = f"{total} = {self._operation()}({total}, {value});"
        return f"{update} {self._store(copy, self._fitted(total))}" if form.is_running else update

    def _body(self) -> _NestWriter:
        form, build = self._form, Builder(for_points, False, False)
        output = Memory("output", 0, 1, build.held_as(form.dtype))

        def read(text: str, dtype: DType, *place: Scalar) -> Scalar:
            position = self._reads.setdefault(text, len(self._reads))
            access = Access(
                Memory("point", 0, 1, build.held_as(dtype)), position, extent=len(place)
            )
            return build.read(access, EARLIEST, place)

        for copy in range(len(self._copies)):
            values: list[Scalar] = []
            for action, dtype, *args in form.steps:
                if action == "literal":
                    value = build.constant(np.frombuffer(args[0], dtype)[0], dtype)
                elif action == "constant":
                    bits = self._numbers.constants[args[0]]
                    value = read(
                        f"W({bits})" if dtype.kind in "iu" else f"K(NUMBER({bits}))", dtype
                    )
                elif action == "load" or action is GATHER:
                    text = self._load(args[0] + 1, copy, action is GATHER)
                    value = read(text, dtype, *(values[k] for k in args[1:]))
                else:
                    value = build.primitive(action, dtype, [values[k] for k in args])
                values.append(value)
            access = Access(output, copy, extent=len(form.results) - 1)
            build.write(access, [values[k] for k in form.results[::-1]], None, 0)
        program = Program(False, False, build.finish([output]))
        program.real = self._machine.real
        first = initial_value(form.combine or "accumulate", form.dtype)
        return _NestWriter(program, self, list(self._reads), first)


class _NestWriter(Variables):
    def __init__(
        self, program: Program, nest: NestFunction, reads: list[str], first: float
    ) -> None:
        speculative = speculative_scalars(program, exact=True)
        super().__init__(program, Signature(program), program.body, speculative)
        self._nest, self._reads, self._first = nest, reads, first

    def _read(self, access: Access, place: str | None) -> str:
        assert isinstance(access.position, int)
        return self._reads[access.position].format(place)

    def _write(self, access: Access, place: str | None, value: str) -> str:
        assert isinstance(access.position, int)
        return self._nest.result(access.position, place, value, self.literal(self._first))


def tile_for(machine: Machine, rows: int, columns: int) -> tuple[int, int]:
    """The one that wastes least at the edges. Each of its rows and vectors costs a load."""

    def cost(tile: tuple[int, int]) -> float:
        height, width = tile
        count = math.ceil(rows / height) * math.ceil(columns / (width * machine.lanes))
        return count * (height * width + (height + 2 * width) / 2)

    return min(_TILES[machine.is_wide], key=cost)


def product_function(
    name: str,
    numbers: Numbers,
    machine: Machine,
    tile: tuple[int, int],
    is_strong: bool,
    is_shared: bool,
) -> str:
    """The extents are those of the result, and then the length of the sums."""
    (height, width), (*stack, rows, columns, inner) = tile, numbers.extents
    across = width * machine.lanes
    counts = [
        *stack,
        f"(({rows} + {height - 1}) / {height})",
        f"(({columns} + {across - 1}) / {across})",
    ]
    names = [f"i{k}" for k in range(len(stack))]
    c, a, b = (f"a{k}{_offset(names, own)}" for k, own in enumerate(numbers.strides))
    (c_row, _), (a_row, a_column), (b_row, _) = (own[-2:] for own in numbers.strides)
    arrays = f"{c}, {c_row}, {a}, {a_row}, {a_column}, {b}, {b_row}, {rows}, {inner}, {columns}"
    lines = [
        *_pointers(numbers, [machine.real] * 3),
        _stretch("tile", f"({' * '.join(['1L', *counts])})", 1, is_shared),
        *_digits("tile", [*names, "down", "across"], counts),
        f"product_tile({arrays},",
        f"down * {height}, across * {across}, {height}, {width}, {int(is_strong)});",
        "}",
    ]
    return _function(f"TASK {name}(PARAMETERS)", lines)


class _ScalarWriter(Variables):
    """Each array has a pointer of its own name."""

    def _inner(self, block: Block) -> Writer:
        return _ScalarWriter(self._program, self._signature, block, self._speculative)

    def _read(self, access: Access, place: str | None) -> str:
        shift = "" if place is None else f" + PLACE_OF({place}, {access.extent})"
        return f"{access.memory}[{index_text(access.position)}{shift}]"

    def _write(self, access: Access, place: str | None, value: str) -> str:
        return f"{self._read(access, place)} = {value};"


def scalar_function(name: str, numbers: Numbers, program: Program) -> str:
    """What one array of a task overwrites is no part of another, so the pointers are restricted."""
    arrays = [(str(x), _element_type(x.dtype)) for x in shared_memories(program)]
    arrays += [("positions", "long")] * bool(program.positions)
    parameters = ", ".join(f"__global {kind} *restrict {x}" for x, kind in arrays)
    speculative = speculative_scalars(program, exact=True)
    writer = _ScalarWriter(program, Signature(program), program.body, speculative)
    lines = [f"{_value_type(x.dtype)} {x}[{max(x.size, 1)}];" for x in program.memories("local")]
    lines += (line.strip() for line in writer.lines())
    pairs = zip(arrays, numbers.addresses, strict=True)
    given = ", ".join(f"(__global {kind} *)({address})" for (_, kind), address in pairs)
    inner = _function(f"APART void {name}_body({parameters or 'void'})", lines)
    return f"{inner}\n{_function(f'TASK {name}(PARAMETERS)', [f'{name}_body({given});'])}"
