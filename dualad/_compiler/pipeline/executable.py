"""A captured graph in the forms that the engines run. Each is made when it is first needed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

from dualad._compiler.capture.state import CaptureState
from dualad._compiler.ir.control import ASSERT, CALL
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import CONSTANT, Graph
from dualad._compiler.lowering.lower import can_lower, lower
from dualad._compiler.lowering.program import Program
from dualad._compiler.opencl.operations import without_form
from dualad._compiler.passes import prepare
from dualad._compiler.passes.hoisting import hoist_uniform
from dualad._domains.interval.composed import can_enclose, cannot_enclose
from dualad._domains.interval.interval import Interval
from dualad.errors import DeviceError

Item = TypeVar("Item")

#: So many recent executables are kept for equal graphs, unless they have more constants than this.
_SHARED, _MOST_CONSTANTS = 32, 1 << 18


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
        self.source, self.batched, self.state = graph, batched, state
        #: Whether the prepared graph has each row's status as its last output
        self.has_status = ASSERT in graph.primitives
        #: What runs it on a device, by device, kernel shape and tier
        self.launchers: dict[Hashable, Any] = {}
        #: About how many seconds its rows so far take the interpreter
        self.spent = 0.0
        self._derived: dict[Hashable, Any] = {}
        self._lowered: dict[tuple[bool, bool], Lowered | str] = {}

    @cached_property
    def graph(self) -> Graph:
        return prepare(self.source)

    @cached_property
    def with_rules(self) -> Graph:
        """The prepared graph that a mode can differentiate."""
        return prepare(self.source, keep_rules=True)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(
            self.graph, self.batched, Interval.entire() if self.graph.intervals else None
        )

    def derived(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """What `make` gives for this graph. It is kept under `key`."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def like(self, graph: Graph, batched: Sequence[bool]) -> Executable:
        """That of a graph which was made from this one."""
        return Executable(graph, batched, self.state)

    @property
    def is_lowered(self) -> bool:
        return bool(self._lowered)

    def lowered(self, is_single: bool = False, hoists: bool = True) -> Lowered:
        """It raises `DeviceError` with the reason if there can be no kernel.

        If it `hoists`, NumPy does the work on shared data, which must then be on the host.
        """
        if (key := (is_single, hoists)) not in self._lowered:
            self._lowered[key] = self._lower(*key)
        if isinstance(found := self._lowered[key], str):
            raise DeviceError(found)
        return found

    def _lower(self, is_single: bool, hoists: bool) -> Lowered | str:
        prelude, rows = hoist_uniform(self.graph, [own or not hoists for own in self.batched])
        for node in rows.walk():
            if not can_lower(node.primitive, rows.intervals):
                if rows.intervals and not can_enclose(node.primitive):
                    raise cannot_enclose(node.primitive.name)
                return self._without_form(node.primitive.name)
        status = None
        if self.has_status and rows.outputs[-1] in prelude.outputs:
            status = prelude.outputs.index(rows.outputs[-1])
            rows = dataclasses.replace(rows, outputs=rows.outputs[:-1])
        program = lower(rows, [*self.batched, *[False] * len(prelude.outputs)], is_single)
        name = without_form(program)
        return self._without_form(name) if name else Lowered(prelude, program, rows, status)

    def _without_form(self, name: str) -> str:
        return (
            f"{name} has no form in kernels.{self.state.lines.get(name, '')}\nWrite it with "
            "elementary functions, or use device='numpy'."
        )


@lru_cache(_SHARED)
def _place_for(_: Hashable) -> list[Executable]:
    return []


def executable_for(graph: Graph, batched: Sequence[bool], state: CaptureState) -> Executable:
    """A recent one of an equal graph, so that a function which is traced anew is not compiled anew.

    The content of a graph has only the names of its primitives, so they are compared too.
    """
    nodes = list(graph.walk())
    if sum(node.result.size for node in nodes if node.primitive is CONSTANT) > _MOST_CONSTANTS:
        return Executable(graph, batched, state)
    primitives = (x.params.primitive if x.primitive is CALL else x.primitive for x in nodes)
    lines = (
        *state.lines.items(),
        *state.unrolled,
        state.long_at,
        state.is_at_one_point,
        state.has_checkpoints,
    )
    place = _place_for((graph.content, graph.intervals, *batched, *primitives, lines))
    place.extend([] if place else [Executable(graph, batched, state)])
    return place[0]
