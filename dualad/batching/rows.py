"""Calling a function point by point, where it cannot be traced or `strict()` must see numbers."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from dualad.batching.arguments import Arguments, Role
from dualad.batching.loops import MOST_ROUNDS, never_ends
from dualad.batching.progress import Progress
from dualad.core.trees import Tree, flatten
from dualad.core.values import Number, frozen
from dualad.core.watching import Step, watching
from dualad.frontend.array import expose
from dualad.frontend.boundary import call_traced
from dualad.frontend.convert import as_array, as_inexact
from dualad.rules.elementwise import JUMPS
from dualad.rules.structure import full, is_boolean, stack
from dualad.transforms.directional import jvp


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
) -> tuple[list[Number], Tree]:
    """The leaves of the results, and their structure."""
    points = [expose(x if is_boolean(x) else as_inexact(x)) for x in arguments.having(Role.POINT)]
    if not arguments.rows:
        raise ValueError("this function cannot be traced, so an empty batch gives it no shape")

    def call(point: Any) -> Any:
        own, pairs = iter(point), zip(arguments.leaves, arguments.roles, strict=True)
        args, kwargs = arguments.tree.build(
            expose(frozen(as_array(next(own)) if role is Role.POINT else leaf))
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
