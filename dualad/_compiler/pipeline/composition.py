"""`jit` inside a transform. It is a batch of one row, whose derivatives are whole programs too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dualad._array.array import Array, Scalar
from dualad._array.convert import holds_values
from dualad._autodiff.modes.base import Mode
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.pipeline.blocks import Done
from dualad._compiler.pipeline.differentiation import run_peeling
from dualad._compiler.pipeline.engines import Engines
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.plan import Request, highest
from dualad._compiler.pipeline.replay import Replay, eager_cost
from dualad._core.values import Number, Value, primal, shape_of, unwrap
from dualad._core.watching import watchers
from dualad._rules.structure import reshape

#: The modes cost about this many microseconds around a compiled call.
_WORTH_COMPILING = 300.0


def under_modes(leaves: Sequence[Any]) -> list[Any] | None:
    """The leaves without their derivatives, if those belong to transforms that a kernel serves.

    A transform that watches the operations, or reads its tape, must be shown each of them.
    """
    plain = list(leaves)
    for k, leaf in enumerate(leaves):
        if holds_values(leaf):
            x = unwrap(leaf) if type(leaf) in (Array, Scalar) else leaf
            levels = x._levels() if isinstance(x, Mode) else ()
            if any(level.keeps or level.is_by_hand for level in levels):
                return None
            under = primal(x)
            if isinstance(under, Value) or not isinstance(under, float | np.ndarray | np.floating):
                return None
            if np.result_type(under).kind != "f":
                return None
            plain[k] = np.asarray(under)[()]
    return None if watchers() else plain


def is_worth_compiling(executable: Executable) -> bool:
    cost = executable.derived(
        "eager", lambda: eager_cost(executable.source, is_differentiated=True)
    )
    return cost > _WORTH_COMPILING


class _AtOnePoint(Engines):
    def run(
        self, executable: Executable, operands: Sequence[Number], rows: int, done: Done
    ) -> list[Number]:
        pairs = zip(operands, executable.batched, strict=True)
        points = [np.asarray(x)[0] if has_rows else x for x, has_rows in pairs]
        replay = executable.derived("replay", partial(Replay, executable))
        return [np.asarray(y)[None] for y in replay.outputs(points)]


def differentiated(executable: Executable, operands: Sequence[Any]) -> tuple[int, list[Number]]:
    """The status of the point, and the outputs as values of the operands' modes."""
    source = executable.source
    plain = executable.derived(
        "discharged", lambda: executable.like(discharge(source), executable.batched)
    )
    numbers = [np.float64(x) if type(x) is float else unwrap(x) for x in operands]
    rows = [reshape(x, (1, *shape_of(x))) for x in numbers]
    engines = _AtOnePoint(Request("auto"), progress=False, may_compile=True)
    outputs = run_peeling(engines, plain, rows, 1, [False] * len(plain.source.outputs))
    status = int(highest(outputs.pop())[0]) if executable.has_status else 0
    return status, [reshape(y, y.shape[1:]) for y in outputs]
