"""Writes a scalar program as OpenCL C.

The text only calls the macros of a frame (`frame_*.cl`) and the `op_` functions of an arithmetic
(`point.cl` or `interval.cl`), so one emitter serves every device. No name or text of the user's reaches it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from dualad.lowering.indices import Derived, Index, Loop
from dualad.lowering.program import Program, Scalar
from dualad.opencl import sources
from dualad.opencl.shortcuts import quick_scalars
from dualad.opencl.signature import signature_of
from dualad.opencl.target import Target

_IDENTITY = {"accumulate": 0.0, "maximum": -math.inf, "minimum": math.inf}
_HEAVY = frozenset("exp log sin cos erf erfc ndtr expit sinh cosh logaddexp".split())
_MOST_INLINED = 48
#: The same for intervals, counted in arithmetic operations; a heavy function counts as several.
_MOST_INLINED_INTERVALS, _INTERVAL_FUNCTION_SIZE = 400, 10


def emit(program: Program, target: Target, careful: bool) -> str:
    """The kernel `run`. Unless `careful`, it takes the shortcuts of `shortcuts.py`."""
    inputs, outputs, _ = signature_of(program)
    results = [f"output{i}" for i, size in enumerate(program.output_sizes) if size]
    parameters = [
        "const ulong rows",
        "__global const scalar *restrict table",
        "__global const int *restrict positions",
        "__global real *restrict scratch",
        "__global int *saw_nan",
        *(f"__global const scalar *restrict {name}, const int {name}_skip" for name, _ in inputs),
        *(f"__global scalar *restrict {name}" for name, _ in outputs),
    ]
    lines = [
        _library(program, target),
        f"#define SCRATCH_SIZE {program.scratch_size}",
        "",
        "KERNEL void run(\n    " + ",\n    ".join(parameters) + ")",
        "{",
        "    BEGIN",
        "    FOR_EACH_BLOCK {",
        *(f"        OPEN_INPUT({name}, {size})" for name, size in inputs),
        *(f"        OPEN_OUTPUT({name}, {size})" for name, size in outputs),
        *(f"        OPEN_RESULT({name})" for name in results),
        *_Writer(program, careful).block(None, "        "),
        *(f"        CLOSE_RESULT({name})" for name in results),
        *(f"        CLOSE_OUTPUT({name}, {size})" for name, size in outputs),
        "    }",
        "    END",
        "}\n",
    ]
    return "\n".join(lines)


def _library(program: Program, target: Target) -> str:
    """The hand-written part of the source."""
    own_maths = program.intervals or (target.shape == "cpu" and program.real == np.float64)
    maths = ("coefficients", "vector_math") if own_maths else ("builtin_math",)
    arithmetic = ("interval", "interval_functions") if program.intervals else ("point",)
    heavy = sum(scalar.name in _HEAVY for scalar in program.scalars)
    inline = heavy <= _MOST_INLINED
    if program.intervals:
        inline = len(program.scalars) + _INTERVAL_FUNCTION_SIZE * heavy <= _MOST_INLINED_INTERVALS
    files = f"frame_{target.shape}", *maths, "hyperbolic", *arithmetic
    library = sources.preamble(program.real, target.lanes(program), *files)
    return f"#define INLINE_HEAVY {int(inline)}\n{library}"


class _Writer:
    def __init__(self, program: Program, careful: bool) -> None:
        self._suffix = "f" if program.real == np.float32 else ""
        self._quick = quick_scalars(program, careful)
        self._uses = Counter(arg for scalar in program.scalars for arg in scalar.args)
        self._names = {scalar: f"v{i}" for i, scalar in enumerate(program.scalars)}
        self._inside: dict[Loop | None, list[Scalar]] = defaultdict(list)
        self._reductions: dict[Loop, list[Scalar]] = defaultdict(list)
        self._children: dict[Loop | None, dict[Loop, None]] = defaultdict(dict)
        # For each sum, the product that is fused into it, and the product's sign
        self._fused: dict[Scalar, tuple[Scalar, Scalar, str]] = {}
        for scalar in program.scalars:
            self._file(scalar)
        self._absorbed = {part for fusion in self._fused.values() for part in fusion[:2]}

    def _file(self, scalar: Scalar) -> None:
        loop = scalar.loop
        if scalar.name == "constant":
            self._names[scalar] = self._literal(scalar.data)
        elif scalar.name == "reduce":
            loop = scalar.data[0]
            self._reductions[loop].append(scalar)
        else:
            self._inside[loop].append(scalar)
        if scalar.name == "accumulate" or (scalar.name == "reduce" and "accumulate" in scalar.data):
            self._fuse(scalar, loop)
        while loop is not None:
            self._children[loop.parent][loop] = None
            loop = loop.parent

    def _fuse(self, total: Scalar, loop: Loop | None) -> None:
        for term in reversed(total.args):
            product, sign = (term.args[0], "-") if term.name == "negative" else (term, "")
            plain = product.name == "chain" and product in self._quick
            if plain and self._uses[term] == self._uses[product] == 1 and product.loop == loop:
                self._fused[total] = term, product, sign
                return

    def _literal(self, value: float | tuple[float, ...]) -> str:
        if isinstance(value, tuple):
            return f"INTERVAL({', '.join(map(self._number, value))})"
        return f"CONSTANT({self._number(value)})"

    def _number(self, value: float) -> str:
        if math.isfinite(value):
            return value.hex() + self._suffix
        return "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"

    def block(self, loop: Loop | None, indent: str) -> Iterator[str]:
        """The statements of one loop's body: each after the inner loops that it needs."""
        items: list[tuple[int, int, Scalar | Loop]] = [
            *((-child.stage, 0, child) for child in self._children[loop]),
            *((scalar.phase, 1, scalar) for scalar in self._inside[loop]),
        ]
        for _, _, item in sorted(items, key=lambda item: item[:2]):
            if isinstance(item, Loop):
                yield from self._loop(item, indent)
            elif item not in self._absorbed:
                yield indent + self._statement(item)

    def _loop(self, loop: Loop, indent: str) -> Iterator[str]:
        for total in self._reductions[loop]:
            yield f"{indent}real {self._names[total]} = {self._literal(_IDENTITY[total.data[1]])};"
        i = _index(loop)
        yield f"{indent}for (int {i} = 0; {i} < {loop.extent}; {i}++) {{"
        yield from self.block(loop, indent + "    ")
        for total in self._reductions[loop]:
            call = self._call(total, total.data[1], [total, *total.args])
            yield f"{indent}    {self._names[total]} = {call};"
        yield indent + "}"

    def _call(self, scalar: Scalar, name: str, args: list[Scalar]) -> str:
        if scalar in self._fused:
            term, product, sign = self._fused[scalar]
            a, b, c = (self._names[x] for x in (*product.args, args[args[0] is term]))
            return f"op_multiply_add({sign}{a}, {b}, {c})"
        if scalar in self._quick:
            name = f"quick_{name}"
        return f"op_{name}({', '.join(self._names[arg] for arg in args)})"

    def _statement(self, scalar: Scalar) -> str:
        if scalar.name not in ("load", "store"):
            call = self._call(scalar, scalar.name, list(scalar.args))
            return f"const real {self._names[scalar]} = {call};"
        (kind, number, size), index = scalar.data[:2]
        if kind in ("point", "output"):
            place = f"{kind}{number}, {size}, {_index(index)}"
            load, store = f"LOAD({place})", f"STORE({place}, {{}})"
        else:
            load = f"{kind.upper()}({number} + {_index(index)})"
            store = (
                f"{load} = op_accumulate({load}, {{}});"
                if scalar.data[-1] is True
                else f"{load} = {{}};"
            )
        if scalar.name == "load":
            return f"const real {self._names[scalar]} = {load};"
        return store.format(self._names[scalar.args[0]])


def _index(index: Index | Loop | Derived) -> str:
    if isinstance(index, int):
        return str(index)
    if isinstance(index, Loop):
        return f"i{index.depth}"
    if isinstance(index, Derived):
        if index.kind == "table":
            return f"positions[{index.constant} + {_index(index.operand)}]"
        return f"(({_index(index.operand)}) {index.kind} {index.constant})"
    terms = [f"{factor} * " * (factor != 1) + _index(atom) for atom, factor in index.terms]
    return " + ".join([*terms, *[str(index.constant)] * (index.constant != 0)])
