"""Running a program without compiling it: one kernel, built once, reads its instructions."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from dualad._compiler.lowering.program import Program
from dualad._compiler.lowering.speculation import speculative_scalars
from dualad._compiler.opencl import sources
from dualad._compiler.opencl.assembler import INDICES, Assembly, Form, Op
from dualad._compiler.opencl.emitter import arithmetic_files
from dualad._compiler.opencl.expressions import call_text
from dualad._compiler.opencl.launcher import Launcher
from dualad._compiler.opencl.operations import cast_text
from dualad._compiler.opencl.runtime import Runtime
from dualad._compiler.opencl.target import Target
from dualad._compiler.opencl.transfers import Transfer

#: On a CPU, an instruction serves so many vectors.
_VECTORS = 4
#: By their number of operands, the operations that every interpreter has. It is built anew for a
#: program that needs another. The first ones are short enough to be written out for each vector.
_SHORT = {
    1: "negative",
    2: "add subtract multiply divide accumulate strong_multiply speculative_strong_multiply",
    3: "multiply_add where",
}
_OF_REALS = {
    1: "absolute sign floor ceil trunc rint sqrt reciprocal exp expm1 log log1p log_slope sin cos "
    "speculative_sin speculative_cos tan tanh arctan erf ndtr expit logical_not isnan isfinite",
    2: "less less_equal greater greater_equal equal not_equal logical_and logical_or maximum "
    "minimum heaviside power pown any_power hypot arctan2",
}
_OF_INTEGERS = "add accumulate subtract multiply maximum minimum floor_divide remainder"
_INTEGER_TESTS = "less less_equal greater greater_equal equal not_equal"
_OF_INTERVALS = {
    1: "negative square sqrt exp log sin cos",
    2: "add subtract multiply divide accumulate strong_multiply scale scale_negated small_power",
}


def _of_reals(names: dict[int, str]) -> Iterator[Form]:
    for count, own in names.items():
        yield from (Form(call_text(name, count), (False,) * (count + 1)) for name in own.split())


@functools.cache
def usual_forms(intervals: bool) -> frozenset[Form]:
    if intervals:
        return frozenset(_of_reals(_OF_INTERVALS))
    integer, real = np.dtype(np.int64), np.dtype(float)
    forms = [
        *_of_reals(_SHORT),
        *_of_reals(_OF_REALS),
        *(Form(call_text(f"whole_{x}", 2), (True, True, True)) for x in _OF_INTEGERS.split()),
        *(Form(call_text(f"whole_{x}", 2), (False, True, True)) for x in _INTEGER_TESTS.split()),
        Form("op_multiply_add(-{0}, {1}, {2})", (False,) * 4),
        Form(call_text("whole_where", 3), (True, False, True, True)),
        Form(cast_text("{0}", integer, real), (False, True)),
        Form(cast_text("{0}", real, integer), (True, False)),
        Form("{0}", (False, False)),
    ]
    return frozenset(forms)


def _case(number: int, form: Form, intervals: bool) -> str:
    (is_whole, *are_whole), name = form.are_whole, form.text[3:].partition("(")[0]
    reads = (f"WHOLE({x})" if own else f"R({x})" for x, own in zip("abc", are_whole, strict=False))
    given = [
        f"const {'whole' if own else 'real'} x{k} = {read};"
        for k, (own, read) in enumerate(zip(are_whole, reads, strict=True))
    ]
    value = form.text.format("x0", "x1", "x2")
    statement = f"SET_WHOLE(d, {value})" if is_whole else f"R(d) = {value};"
    is_short = not intervals and name in " ".join(_SHORT.values()).split()
    each = "EACH" if is_short else "EACH_IN_TURN"
    return f"case {number}: {each} {{ {' '.join(given)} {statement} }} break;"


class Interpreter(Launcher):
    """Rows are copied to columns and back, which costs little beside a long or a small job."""

    def __init__(self, runtime: Runtime, program: Program, target: Target) -> None:
        is_cpu = target.shape == "cpu"
        self._vectors = _VECTORS if is_cpu else 1
        self._vector = 64 // program.real.itemsize if is_cpu else 1
        super().__init__(runtime, program, target)

    def _points(self) -> int:
        return self._vectors * self._vector

    def _scratch_bytes(self) -> int:
        return self.signature.scratch_bytes

    def _source(self, forms: list[Form]) -> str:
        program = self._program
        cases = (_case(k, form, program.intervals) for k, form in enumerate(forms, len(Op) + 1))
        files = arithmetic_files(program, self._target, with_integers=True)
        return "\n".join(
            [
                f"#define INLINE_HEAVY 1\n#define INTERVALS {int(program.intervals)}",
                f"#define VECTORS {self._vectors}\n#define INDICES {INDICES}",
                f"enum {{ {', '.join(f'{op.name} = {op.value}' for op in Op)} }};",
                "#define ARITHMETIC " + " \\\n    ".join(cases),
                sources.preamble(
                    program.real, self._vector, "frame_interpreter", *files, "interpreter"
                ),
            ]
        )

    def _build(self, exact: bool, by_columns: bool) -> tuple[Any, ...]:
        """The kernel, and the arguments that stand for the program."""
        program, runtime = self._program, self._runtime
        speculative: Collection[Any] = (
            () if program.intervals else speculative_scalars(program, exact)
        )
        assembly = Assembly(program, self.signature, speculative)
        forms = sorted(usual_forms(program.intervals) | assembly.forms)
        numbers: dict[Op | Form, int] = {op: op.value for op in Op}
        numbers |= {form: k for k, form in enumerate(forms, len(Op) + 1)}
        code = np.array([(numbers[kind], *rest) for kind, *rest in assembly.code], np.int32)
        with runtime.reporting("store a program"):
            stored = runtime.upload(code), runtime.upload(np.array(assembly.numbers, program.real))
        return runtime.kernel(self._source(forms)), *stored, np.uint64(assembly.size)

    def _launch(
        self,
        exact: bool,
        table: Any,
        inputs: list[Any],
        results: list[Any],
        cleanup: contextlib.ExitStack,
    ) -> Callable[[], bool]:
        (kernel, code, numbers, registers), runtime = self._kernel(exact), self._runtime
        rows, real = len(results[0]), self._program.real
        padded = math.ceil(rows / self._lanes) * self._lanes
        given = np.empty((sum(x.shape[1] for x in inputs), padded), real)
        columns = [given[:0, :rows], *(np.asarray(x).T for x in inputs)]
        np.concatenate(columns, out=given[:, :rows], casting="unsafe")
        given[:, rows:] = given[:, :1]
        found = np.zeros((sum(y.shape[1] for y in results), padded), real)
        each = int(registers) * real.itemsize * (3 if self._program.intervals else 1)
        items, group = self._grid(kernel, padded, each)
        transfer = self._open(Transfer, cleanup)
        buffers = [transfer.upload(x) for x in (given, found)]
        scratch = transfer.allocate(items * self._lanes * each)
        fixed = np.uint64(padded), table, self._positions, scratch, transfer.flag()
        runtime.launch(kernel, items, group, *fixed, code, numbers, registers, *buffers)
        cl.enqueue_copy(runtime.queue, found, buffers[1])
        start = 0
        for result in results:
            result[...] = found[start : (start := start + result.shape[1]), :rows].T
        return transfer.finish
