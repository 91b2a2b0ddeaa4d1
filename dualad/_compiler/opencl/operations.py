"""The function of `opencl_kernels/` that computes each scalar operation, if there is one."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._compiler.ir.graph import Node
from dualad._compiler.lowering.builder import EARLIEST, Builder
from dualad._compiler.lowering.lower import can_lower
from dualad._compiler.lowering.program import Access, Memory, Program, Scalar
from dualad._compiler.lowering.simplify import for_points
from dualad._compiler.opencl import sources
from dualad._core.values import Primitive

POINT_FILES, INTERVAL_FILES = ("point", "integers"), ("interval", "interval_functions")
#: Their results depend on the format, so a kernel that holds float32 in doubles cannot give them.
_OF_THE_FORMAT = frozenset({"nextafter", "spacing"})


@functools.cache
def defined(*files: str) -> frozenset[str]:
    return frozenset(re.findall(r"\bop_(\w+)", "".join(map(sources.read, files))))


def function_for(name: str, args: Sequence[Scalar]) -> str:
    """Its name after `op_`, in a kernel on points."""
    operand = args[name == "where"]
    if not operand.is_integer:
        return name
    is_unsigned = operand.dtype == np.uint64 and f"unsigned_{name}" in defined(*POINT_FILES)
    return f"{'unsigned' if is_unsigned else 'whole'}_{name}"


def without_form(program: Program) -> str | None:
    """The name of an operation of `program` that no kernel has, if there is one."""
    known = defined(*(INTERVAL_FILES if program.intervals else POINT_FILES))
    for scalar in program.scalars:
        if scalar.data is None and scalar.name != "cast":
            name = scalar.name if program.intervals else function_for(scalar.name, scalar.args)
            if name not in known or (name in _OF_THE_FORMAT and scalar.dtype != program.real):
                return scalar.name
    return None


def has_form(real: np.dtype[Any], node: Node) -> bool:
    """Whether a kernel that holds its floats as `real` can compute an elementwise node."""
    return _has_form(real, node.primitive, node.result.dtype, *[var.dtype for var in node.args])


@functools.lru_cache(1024)
def _has_form(real: np.dtype[Any], primitive: Primitive, dtype: Any, *operands: Any) -> bool:
    if not can_lower(primitive, intervals=False):
        return False
    build, output = Builder(for_points, False, False), Memory("output", 0, 1, dtype)
    given = (Memory("point", k, 1, build.held_as(x)) for k, x in enumerate(operands))
    args = [build.read(Access(memory, 0), EARLIEST) for memory in given]
    build.write(Access(output, 0), [build.primitive(primitive, dtype, args)], None, 0)
    program = Program(False, False, build.finish([output]))
    program.real = real
    return without_form(program) is None


def cast_text(text: str, old: np.dtype[Any], new: np.dtype[Any]) -> str:
    """The conversion of a number. `fitted` must follow."""
    if new.kind == "b":
        return f"op_whole_not_equal({text}, W(0))" if old.kind in "iu" else f"TRUTH(IS_SET({text}))"
    if old.kind in "iu" and new.kind == "f":
        return f"TO_LANES(UNSIGNED({text}))" if old == np.uint64 else f"TO_LANES({text})"
    if old.kind in "iu" or new.kind == "f":
        return text
    if old.kind == "b":
        return f"WHOLE_OF_TRUTH({text})"
    if new == np.uint64:
        return f"uint64_of({text})"
    return f"{'INT32' if np.can_cast(new, np.int32) else 'INT64'}_OF({text})"


def fitted(text: str, dtype: np.dtype[Any], real: np.dtype[Any]) -> str:
    """A result in a type that is narrower than the one which holds it: wrapped, or rounded."""
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return f"WRAP_{'' if dtype.kind == 'i' else 'UN'}SIGNED({text}, {8 * dtype.itemsize})"
    return f"TO_SINGLE({text})" if dtype.kind == "f" and dtype != real else text
