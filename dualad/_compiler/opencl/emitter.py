"""Writes a scalar program as OpenCL C.

The text only calls the macros of a frame (`frame_*.cl`) and the `op_` functions of an arithmetic
(`point.cl` or `interval.cl`), so one emitter serves every device. No name or text of the user's
reaches it.
"""

from __future__ import annotations

import numpy as np

from dualad._compiler.lowering.program import Program, every_scalar
from dualad._compiler.opencl import sources
from dualad._compiler.opencl.signature import signature_of
from dualad._compiler.opencl.slots import Slots
from dualad._compiler.opencl.target import Target
from dualad._compiler.opencl.variables import Variables

_HEAVY = frozenset("exp log sin cos erf erfc ndtr expit sinh cosh logaddexp".split())
_MOST_INLINED, _MOST_UNROLLED = 48, 16


def emit(program: Program, target: Target, careful: bool) -> str:
    """The kernel `run`. Unless `careful`, it takes the shortcuts of `shortcuts.py`."""
    inputs, outputs, _ = signature_of(program)
    results = [f"output{i}" for i, size in enumerate(program.output_sizes) if size]
    parameters = [
        "const ulong rows",
        "__global const scalar *restrict table",
        "__global const int *restrict positions",
        "__global real *restrict scratch",
        "__global int *alarm",
        *(f"__global const scalar *restrict {name}, const int {name}_skip" for name, _ in inputs),
        *(f"__global scalar *restrict {name}" for name, _ in outputs),
    ]
    writer = Slots(program) if program.intervals else Variables(program, careful)
    body = list(writer.block())
    lines = [
        _library(program, target),
        f"#define SCRATCH_SIZE {program.scratch_size}",
        *writer.functions(),
        "",
        "KERNEL void run(\n    " + ",\n    ".join(parameters) + ")",
        "{",
        *(f"    {line}" for line in writer.declarations()),
        *(f"    real local{number}[{max(size, 1)}];" for _, number, size in program.locals),
        "    BEGIN",
        "    FOR_EACH_BLOCK {",
        *(f"        OPEN_INPUT({name}, {size})" for name, size in inputs),
        *(f"        OPEN_OUTPUT({name}, {size})" for name, size in outputs),
        *(f"        OPEN_RESULT({name})" for name in results),
        *(f"        {line}" for line in body),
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
    heavy = sum(scalar.name in _HEAVY for scalar in every_scalar(program.scalars))
    inline = program.intervals or heavy <= _MOST_INLINED  # `Slots` has each function once
    files = f"frame_{target.shape}", "workarounds", *maths, *arithmetic
    library = sources.preamble(program.real, target.lanes(program), *files)
    loops = program.loop_count > _MOST_UNROLLED
    return f"#define INLINE_HEAVY {int(inline)}\n#define MANY_LOOPS {int(loops)}\n{library}"
