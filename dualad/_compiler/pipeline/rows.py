"""The Python engine: calling the function itself, point by point."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from dualad._array.array import wrap
from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_array
from dualad._autodiff.modes.dual import make_dual
from dualad._compiler.capture.loops import MOST_ITERATIONS, never_ends
from dualad._compiler.capture.paths import require_same_form
from dualad._compiler.pipeline.arguments import Arguments, Role
from dualad._core.levels import new_level
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, defensive_copy
from dualad._core.watching import Step, watching
from dualad._rules.structure import full, stack


def _require_end(call: Callable[[list[Number]], Any], point: list[Number], row: int) -> None:
    """Raise if `call(point)` would go on branching for ever. A mode counts its comparisons."""
    count = itertools.count()

    def note(step: Step) -> None:
        if not step.primitive.differentiable and next(count) > 3 * MOST_ITERATIONS:
            raise never_ends(f" in the rows [{row}]; later rows were not run")

    with watching(note), new_level() as level:
        call(
            [make_dual(level, x, full(0, x.shape, x)) if x.dtype.kind == "f" else x for x in point]
        )


def run_rows(
    function: Callable[..., Any],
    arguments: Arguments,
    done: Callable[[], None],
    numbers: Any = None,
) -> tuple[list[Number], TreeDef]:
    """The leaves of the results, and their structure. `done` is called after each row.

    If the rows' `numbers` are given, a loop that never ends raises an error that names its row.
    """
    arguments = arguments.on_host()
    points = [wrap(x) for x in arguments.having(Role.BATCHED)]

    def call(point: list[Number]) -> Any:
        args, kwargs = arguments.rebuilt(arguments.with_points(point))
        return call_traced(function, *args, **kwargs)

    with new_level() as above:  # no value that the function may return belongs to a later level
        pass
    rows, form = [], None
    for i in range(arguments.rows):
        point = [as_array(x[i]) for x in points]
        if numbers is not None:
            _require_end(call, point, numbers[i])
        leaves, tree = result_leaves(call(point), above, as_array)
        form = form or (tree, [x.shape for x in leaves])
        require_same_form(form, (tree, [x.shape for x in leaves]))
        rows.append(list(map(defensive_copy, leaves)))
        done()
    return [stack(column) for column in zip(*rows, strict=True)], tree
