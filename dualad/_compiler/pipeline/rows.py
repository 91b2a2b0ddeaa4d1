"""Calling a function point by point, where it cannot be traced or `strict()` must see numbers."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from dualad._array.array import wrap
from dualad._array.boundary import call_traced
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.transforms.directional import jvp
from dualad._compiler.capture.loops import MOST_ROUNDS, never_ends
from dualad._compiler.pipeline.arguments import Arguments, Role
from dualad._compiler.pipeline.progress import Progress
from dualad._core.pytrees import TreeDef, flatten
from dualad._core.values import Number, defensive_copy
from dualad._core.watching import Step, watching
from dualad._rules.elementwise import JUMPS
from dualad._rules.structure import full, is_boolean, stack


def _limited(call: Callable[[list[Number]], Any], point: list[Number], row: int) -> Any:
    """`call(point)`, but it raises instead of branching for ever. The modes count the branches."""
    count = itertools.count()

    def note(step: Step) -> None:
        if step.primitive.name in JUMPS and next(count) > 3 * MOST_ROUNDS:
            raise never_ends(f" in the rows [{row}]; later rows were not run")

    with watching(note):
        jvp(call, (tuple(point),), (tuple(full(0, x.shape, x) for x in point),))
    return call(point)


def run_rows(
    function: Callable[..., Any], arguments: Arguments, progress: Progress, limited: bool = False
) -> tuple[list[Number], TreeDef]:
    """The leaves of the results, and their structure."""
    points = [wrap(x if is_boolean(x) else as_inexact(x)) for x in arguments.having(Role.BATCHED)]
    if not arguments.rows:
        raise ValueError("this function cannot be traced, so an empty batch gives it no shape")

    def call(point: Any) -> Any:
        own, pairs = iter(point), zip(arguments.leaves, arguments.roles, strict=True)
        args, kwargs = arguments.tree.unflatten(
            wrap(defensive_copy(as_array(next(own)) if role is Role.BATCHED else leaf))
            for leaf, role in pairs
        )
        return call_traced(function, *args, **kwargs)

    rows = []
    for i in range(arguments.rows):
        point = [as_array(x[i]) for x in points]
        leaves, tree = flatten(_limited(call, point, progress.row(i)) if limited else call(point))
        rows.append(list(map(as_array, leaves)))
        progress.advance(1)
    return [stack(column) for column in zip(*rows, strict=True)], tree
