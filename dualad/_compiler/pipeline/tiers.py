"""When a program is compiled, and when the interpreter runs it. Both give the same bits."""

from __future__ import annotations

from dualad._compiler.lowering.program import Program
from dualad._compiler.opencl.devices import Device
from dualad._compiler.opencl.platforms import is_newer_pocl
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.opencl.target import FEWEST_LANES, PRIVATE_BYTES, private_bytes

#: Beyond this many operations, OpenCL compilers take minutes.
LARGEST_PROGRAM = 40_000
#: OpenCL promises 1024 bytes of kernel arguments, and an input takes up to 16.
_MOST_ARRAYS = 60
#: So many operations on intervals take some seconds to compile if all are inlined.
_MOST_INLINED = 200
#: Seconds for one operation at one point in the interpreter, over floats and over intervals
_INTERPRETED = 1.5e-10, 8e-10
#: The same for a number of the input or output, which is copied to a column and back
_MOVED = 4e-9, 1e-8
#: A call is taken for the first of so many, as long as those last no more than these seconds.
_CALLS_TO_COME, _MOST_AHEAD = 200, 3.0


def cannot_compile(program: Program, device: Device | None = None) -> str | None:
    """The reason, if there is one."""
    is_long = program.intervals and program.length > _MOST_INLINED
    if is_long and device is not None and is_newer_pocl(device._handle):
        return "This runtime would inline each of its operations on intervals, which takes minutes."
    if program.length > LARGEST_PROGRAM:
        return f"Its {program.length:,} operations are more than a compiler gets through."
    if len((signature := Signature(program)).inputs + signature.outputs) > _MOST_ARRAYS:
        return "It has more batched arguments and results than a compiled kernel takes."
    if FEWEST_LANES * private_bytes(program) > PRIVATE_BYTES:
        return "It holds more values at once than a compiled kernel has room for."
    return None


def seconds_to_compile(program: Program) -> float:
    """An estimate. A compiler's time grows faster than the program."""
    thousands = program.compile_cost / 1000
    return 0.15 + 0.08 * thousands + 0.015 * thousands**2


def seconds_interpreted(program: Program, rows: int) -> float:
    numbers = sum(x.size for x in (*program.memories("point"), *program.outputs))
    each = program.work * _INTERPRETED[program.intervals] + numbers * _MOVED[program.intervals]
    return max(rows, 32) * each


def pays_to_compile(program: Program, rows: int, spent: float) -> bool:
    """Whether the interpreter's seconds, `spent` and to come, reach those of the compiler."""
    now = seconds_interpreted(program, rows)
    return spent + now + min(_CALLS_TO_COME * now, _MOST_AHEAD) >= seconds_to_compile(program)
