"""Writes a scalar program as OpenCL C.

The text only calls the macros of a frame (`frame_*.cl`) and the `op_` functions of an arithmetic
(`point.cl` with `integers.cl`, or `interval.cl`), so one emitter serves every device. No name or
text of the user's reaches it.
"""

from __future__ import annotations

import numpy as np

from dualad._compiler.lowering.program import Program
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._compiler.opencl import sources
from dualad._compiler.opencl.operations import INTERVAL_FILES, POINT_FILES
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.slots import Shared, Slots
from dualad._compiler.opencl.target import Target
from dualad._compiler.opencl.variables import Variables
from dualad._rules.chain import Trait

_MOST_INLINED, _MOST_UNROLLED = 48, 16
#: On a GPU, an interval kernel of up to this length is inlined. A function counts as the second.
_IN_REGISTERS, _LONG = 300, 25


def emit(program: Program, target: Target, exact: bool, by_columns: bool = False) -> str:
    """The kernel `run`. Unless it is `exact`, it speculates as `lowering/speculation.py` says.

    On a CPU, it takes inputs that are stored `by_columns` only if that is asked for.
    """
    signature = Signature(program)
    inputs, outputs = signature.inputs, signature.outputs
    results = [memory for memory in program.outputs if memory.size]
    parameters = [
        "const ulong rows",
        "__global const scalar *restrict table",
        "__global const int *restrict positions",
        "__global real *restrict scratch",
        "__global int *flag",
        *(f"__global const scalar *restrict {x}, int {x}_skip, int {x}_stride" for x, _ in inputs),
        *(f"__global scalar *restrict {name}" for name, _ in outputs),
    ]
    writer = (
        Slots(program, signature, program.body, _shared(program, target))
        if program.intervals
        else Variables(program, signature, program.body, speculative_scalars(program, exact))
    )
    body, declarations = writer.lines(), writer.declarations()
    lines = [
        f"#define BY_COLUMNS {int(by_columns)}",
        _library(program, target),
        f"#define SCRATCH_SIZE {signature.scratch}",
        *writer.functions(),
        "",
        "KERNEL void run(\n    " + ",\n    ".join(parameters) + ")",
        "{",
        *(f"    {line}" for line in declarations),
        *(
            f"    {'whole' if signature.is_whole(x) else 'real'} {x}[{max(x.size, 1)}];"
            for x in program.memories("local")
        ),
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


def _shared(program: Program, target: Target) -> Shared:
    heavy = sum(Trait.LONG in scalar.traits for scalar in program.scalars)
    is_small = program.length + _LONG * heavy <= _IN_REGISTERS
    return Shared(target.keeps_slots(program), target.shape == "gpu" and is_small)


def scratch_bytes(program: Program, target: Target) -> int:
    """What the kernel needs for each point."""
    signature = Signature(program)
    if not program.intervals or target.keeps_slots(program):
        return signature.scratch_bytes
    writer = Slots(program, signature, program.body, shared := _shared(program, target))
    writer.lines()
    writer.declarations()
    return signature.scratch_bytes + 3 * program.real.itemsize * shared.count


def arithmetic_files(program: Program, target: Target, with_integers: bool) -> list[str]:
    own_maths = program.intervals or (target.shape == "cpu" and program.real == np.float64)
    maths = ("coefficients", "vector_math") if own_maths else ("builtin_math",)
    arithmetic = INTERVAL_FILES if program.intervals else POINT_FILES[: 1 + with_integers]
    return ["workarounds", *maths, *arithmetic]


def _library(program: Program, target: Target) -> str:
    """The hand-written part of the source."""
    has_integers = any(scalar.is_integer for scalar in program.scalars)
    heavy = sum(Trait.LONG in scalar.traits for scalar in program.scalars)
    inline = program.intervals or heavy <= _MOST_INLINED  # `Slots` has each function once
    files = f"frame_{target.shape}", *arithmetic_files(program, target, has_integers)
    library = sources.preamble(program.real, target.lanes(program), *files)
    loops = program.loop_count > _MOST_UNROLLED
    in_registers = program.intervals and _shared(program, target).is_inlined
    settings = {"INLINE_HEAVY": inline, "MANY_LOOPS": loops, "IN_REGISTERS": in_registers}
    return "".join(f"#define {name} {int(value)}\n" for name, value in settings.items()) + library
