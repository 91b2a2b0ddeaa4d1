"""Running one graph over rows, on the engine that its plan names."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from dualad._autodiff.transforms.capacity import fits
from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.blocks import Done, run_plain, run_values
from dualad._compiler.pipeline.columns import Columns, straight_form
from dualad._compiler.pipeline.executable import Executable, Lowered
from dualad._compiler.pipeline.kernels import launcher_for, run_kernel
from dualad._compiler.pipeline.plan import Plan, Request, Warner
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.tiers import seconds_interpreted
from dualad._core.values import Number, Value, on_host
from dualad.errors import DeviceError, TooLargeError, explain


class Engines:
    """Unless it `may_compile`, it takes a compiled kernel only if that is there already."""

    def __init__(self, request: Request, progress: Any, may_compile: bool) -> None:
        self.request, self.progress, self._may_compile = request, progress, may_compile
        self.warner = Warner("batch")

    def plan(self, executable: Executable, operands: Sequence[Number], rows: int) -> Plan:
        with waiting("Lowering", self.progress, executable.is_lowered):
            return plans.for_rows(executable, operands, rows, self.request, self._may_compile)

    def run(
        self, executable: Executable, operands: Sequence[Number], rows: int, done: Done
    ) -> list[Number]:
        _require_room(executable, rows)
        plan = self.plan(executable, operands, rows)
        self.request.latest = plan._device
        self.warner.tell(plan)
        if (lowered := plan._lowered) is not None:
            key = executable, lowered, plan._device, plan.engine == "interpreter"
            try:
                launcher = launcher_for(*key, self.progress)
                outputs = run_kernel(executable, lowered, launcher, operands, rows, done)
            except DeviceError as error:
                self.warner.tell(plans.on_numpy(executable, error, self.request))
            else:
                executable.spent += seconds_interpreted(lowered.program, rows)
                return outputs
        return on_numpy(executable, operands, rows, done)


def _require_room(executable: Executable, rows: int) -> None:
    outputs = executable.source.outputs
    size = rows * sum(
        x.size * (16 if executable.source.intervals else x.dtype.itemsize) for x in outputs
    )
    if not fits(size):
        raise TooLargeError(
            explain(
                f"The results of {rows:,} rows need {size / 1e9:,.0f} GB, which is more "
                "memory than there is.",
                "Pass the rows in parts, as .stream does, or let reduce='sum' add them up.",
            )
        )


def _columns(executable: Executable) -> tuple[Lowered, Columns] | None:
    lowered = straight_form(executable)
    return lowered and (lowered, Columns(lowered.program))


def on_numpy(
    executable: Executable, operands: Sequence[Number], rows: int, done: Done
) -> list[Number]:
    operands = list(map(on_host, operands))
    is_plain = not executable.source.intervals and not any(isinstance(x, Value) for x in operands)
    if (
        is_plain
        and rows
        and (found := executable.derived("columns", partial(_columns, executable)))
    ):
        return run_kernel(executable, *found, operands, rows, done)
    return (run_plain if is_plain else run_values)(executable, operands, rows, done)
