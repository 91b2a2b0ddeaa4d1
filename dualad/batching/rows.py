"""Calling a function point by point, where it cannot be traced or `strict()` must see numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dualad.batching.arguments import Arguments, Role
from dualad.core.trees import flatten
from dualad.core.values import frozen
from dualad.frontend.array import expose
from dualad.frontend.boundary import call_traced, deliver
from dualad.frontend.convert import as_array
from dualad.rules.structure import stack


def run_rows(function: Callable[..., Any], arguments: Arguments) -> Any:
    count = arguments.having(Role.POINT)[0].shape[0]
    if not count:
        raise ValueError("this function cannot be traced, so an empty batch gives it no shape")
    given = [expose(leaf) for leaf in arguments.leaves]
    rows = []
    for i in range(count):
        pairs = zip(given, arguments.roles, strict=True)
        args, kwargs = arguments.tree.build(
            expose(frozen(as_array(leaf[i]))) if role is Role.POINT else frozen(leaf)
            for leaf, role in pairs
        )
        leaves, tree = flatten(call_traced(function, *args, **kwargs))
        rows.append(list(map(as_array, leaves)))
    return tree.build(deliver(stack(column)) for column in zip(*rows, strict=True))
