"""A schedule as text, with one line for each task."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from dualad._compiler.ir.printer import type_text
from dualad._compiler.tasks.schedule import (
    Block,
    Branch,
    Buffer,
    LibraryCall,
    MatrixProduct,
    Nest,
    Repeat,
    Schedule,
    Strided,
    Task,
)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}
        self._forms: dict[object, int] = {}

    def name(self, array: Strided) -> str:
        root = array.buffer.root
        return self._names.setdefault(root, f"{root.kind[0]}{len(self._names)}")

    def _task(self, task: Task) -> str:
        names = list(map(self.name, task.arrays))
        first, operands = names[0] if names else "", ", ".join(dict.fromkeys(names[1:]))
        if isinstance(task, Nest):
            form, shape = task.form, task.arrays[0].shape
            marks = dict.fromkeys(range(form.kept, form.kept + form.reduced), "reduce ")
            axes = [
                f"{marks.get(k, '')}{n}{' by vectors' * (k == form.vector)}"
                for k, n in enumerate(shape)
            ]
            number = self._forms.setdefault(form, len(self._forms))
            return f"{first} = loop{number}[{', '.join(axes)}]({operands})"
        if isinstance(task, MatrixProduct):
            return f"{first} = {names[1]} @ {names[2]}"
        if isinstance(task, LibraryCall):
            return f"{first} = library[{task.name}]({operands})"
        return f"scalars[{task.program.length} operations]({', '.join(names)})"

    def block(self, block: Block) -> Iterator[str]:
        for item in block:
            if isinstance(item, Repeat):
                going = f" while {self.name(item.condition)}" if item.condition else ""
                yield f"repeat {item.length}{going}{', swapping buffers' * bool(item.swaps)}:"
                yield from (f"  {line}" for line in self.block(item.body))
                yield from self.block(item.epilogue)
            elif isinstance(item, Branch):
                for head, side in zip(
                    [f"if {self.name(item.arrays[0])}:", "else:"], item.sides, strict=True
                ):
                    yield head
                    yield from (f"  {line}" for line in self.block(side))
            else:
                yield self._task(item)


def schedule_text(schedule: Schedule) -> str:
    printer = _Printer()
    inputs, outputs = (
        ", ".join(f"{printer.name(x)}: {type_text(x.buffer.dtype, x.shape)}" for x in arrays)
        for arrays in (schedule.inputs, schedule.outputs)
    )
    lines = (f"  {line}" for line in printer.block(schedule.body))
    return "\n".join(itertools.chain([f"tasks({inputs}) -> ({outputs}):"], lines))
