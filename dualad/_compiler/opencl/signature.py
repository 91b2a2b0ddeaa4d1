"""The arrays that a kernel reads and writes: one for each input and output, or its ends."""

from __future__ import annotations

from typing import NamedTuple

from dualad._compiler.lowering.program import Program


class Signature(NamedTuple):
    #: Each array's name in the source, and how many numbers a row of it has
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]
    #: How many machine numbers one point needs in scratch memory
    scratch: int


def signature_of(program: Program) -> Signature:
    inputs = [(f"point{i}", size) for i, (_, size) in enumerate(program.points)]
    outputs = [(f"output{i}", size) for i, size in enumerate(program.output_sizes) if size]
    if not program.intervals:
        return Signature(inputs, outputs, program.scratch_size)
    return Signature(
        [(f"{name}_{end}", size) for name, size in inputs for end in ("lo", "hi")],
        [
            array
            for name, size in outputs
            for array in ((f"{name}_lo", size), (f"{name}_hi", size), (f"{name}_discontinuous", 1))
        ],
        3 * program.scratch_size,
    )
