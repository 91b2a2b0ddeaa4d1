"""Running one graph over rows, on the engine that its plan names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.blocks import Done, run_plain, run_values
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.kernels import launcher_for, run_kernel
from dualad._compiler.pipeline.plan import Plan, Request, Warner
from dualad._compiler.pipeline.progress import waiting
from dualad._compiler.pipeline.tiers import seconds_interpreted
from dualad._core.values import Number, Value
from dualad.errors import DeviceError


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
        plan = self.plan(executable, operands, rows)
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


def on_numpy(
    executable: Executable, operands: Sequence[Number], rows: int, done: Done
) -> list[Number]:
    is_plain = not executable.source.intervals and not any(isinstance(x, Value) for x in operands)
    return (run_plain if is_plain else run_values)(executable, operands, rows, done)
