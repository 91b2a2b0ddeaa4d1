"""A captured graph in the forms that the engines run. Each is made when it is first needed."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.control import ASSERT
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Graph
from dualad._compiler.lowering.lower import can_lower, lower
from dualad._compiler.lowering.program import Program
from dualad._compiler.opencl.operations import without_form
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.passes import prepare
from dualad._compiler.passes.hoisting import hoist_uniform
from dualad._domains.interval.composed import can_enclose, cannot_enclose
from dualad._domains.interval.interval import Interval
from dualad.errors import DeviceError

#: Beyond this many operations, OpenCL compilers take minutes.
LARGEST_PROGRAM = 40_000
#: OpenCL promises 1024 bytes of kernel arguments, and an input takes up to 16.
_MOST_ARRAYS = 60


class Lowered(NamedTuple):
    #: What is computed once from the shared inputs. Its outputs are the last inputs of the program.
    prelude: Graph
    program: Program
    #: The types of the program's outputs
    rows: Graph
    #: If all rows have the same status, which output of the prelude it is
    uniform_status: int | None


class Executable:
    def __init__(self, graph: Graph, batched: Sequence[bool], state: CaptureState) -> None:
        self._captured, self.batched, self._state = graph, batched, state
        #: Whether the prepared graph has each row's status as its last output
        self.has_status = ASSERT in graph.primitives
        #: What runs it on a device, by device and kernel shape
        self.launchers: dict[Hashable, Any] = {}
        self._lowered: dict[bool, Lowered | str] = {}

    @cached_property
    def graph(self) -> Graph:
        return prepare(self._captured)

    @cached_property
    def with_rules(self) -> Graph:
        """The prepared graph that a mode can differentiate."""
        return prepare(self._captured, keep_rules=True)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(
            self.graph, self.batched, Interval.entire() if self.graph.intervals else None
        )

    @property
    def can_be_shared(self) -> bool:
        """Whether its content says all that it does, as it does not of a black box."""
        return all(can_lower(primitive, False) for primitive in self.graph.primitives)

    def lowered(self, is_single: bool = False) -> Lowered:
        """It raises `DeviceError` with the reason if there can be no kernel."""
        if is_single not in self._lowered:
            self._lowered[is_single] = self._lower(is_single)
        if isinstance(found := self._lowered[is_single], str):
            raise DeviceError(found)
        return found

    def _lower(self, is_single: bool) -> Lowered | str:
        prelude, rows = hoist_uniform(self.graph, self.batched)
        for node in rows.walk():
            if not can_lower(node.primitive, rows.intervals):
                if rows.intervals and not can_enclose(node.primitive):
                    raise cannot_enclose(node.primitive.name)
                return self._without_form(node.primitive.name)
        status = None
        if self.has_status and rows.outputs[-1] in prelude.outputs:
            status = prelude.outputs.index(rows.outputs[-1])
            rows = dataclasses.replace(rows, outputs=rows.outputs[:-1])
        length = sum(1 for _ in rows.walk()) // 4  # some nodes only move elements, or fold away
        if length <= LARGEST_PROGRAM:
            program = lower(rows, [*self.batched, *[False] * len(prelude.outputs)], is_single)
            if name := without_form(program):
                return self._without_form(name)
            if len((signature := Signature(program)).inputs + signature.outputs) > _MOST_ARRAYS:
                return (
                    "This function has more batched arguments and results than a kernel takes.\n"
                    "Stack them into arrays, or use device='numpy'."
                )
            if (length := program.length) <= LARGEST_PROGRAM:
                return Lowered(prelude, program, rows, status)
        return (
            f"This function is at least {length} operations long, more than the {LARGEST_PROGRAM} "
            f"that a kernel compiler gets through.{self._state.long_at}\nPython loops are unrolled: "
            "use dualad.fori_loop or array operations, which stay loops, or device='numpy'."
        )

    def _without_form(self, name: str) -> str:
        return (
            f"{name} has no form in kernels.{self._state.lines.get(name, '')}\nWrite it with what "
            "docs/functions.md lists for kernels, or use device='numpy'."
        )
