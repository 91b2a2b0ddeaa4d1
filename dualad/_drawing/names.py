"""Names for a function, its arguments, their leaves and their elements, as a user would write."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dualad._array.wrappers import BoundMethod, Wrapper, signature_of
from dualad._core.pytrees import TreeDef
from dualad._core.values import Shape

_LONGEST = 40


def printable(text: str) -> str:
    """A user's text on one short line. Neither XML nor DOT can hold every character."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."


def function_name(f: Any) -> str:
    if isinstance(f, functools.partial):
        return function_name(f.func)
    if isinstance(f, BoundMethod):
        return function_name(f.function)
    if isinstance(f, Wrapper):
        return f"{repr(f).partition('(')[0]}({function_name(f.__wrapped__)})"
    name = str(getattr(f, "__name__", "f"))
    return "f" if name == "<lambda>" else printable(name)


def argument_names(f: Callable[..., Any], count: int) -> list[str]:
    """The names of the first `count` positional parameters."""
    parameters = list(signature_of(f).parameters.values())
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = [p.name for p in parameters if p.kind is p.VAR_POSITIONAL]
    if rest and (names or rest != ["args"]):
        names += [f"{rest[0]}[{i}]" for i in range(count - len(names))]
    if len(names) < count:
        return ["x"] if count == 1 else [f"x{i + 1}" for i in range(count)]
    return names[:count]


def leaf_names(name: str, tree: TreeDef) -> Iterator[str]:
    if tree.kind is None:
        yield name
    count = len(tree.children) - len(tree.fields)
    steps = [f".{field}" for field in getattr(tree.kind, "_fields", ())[:count]]
    steps = steps or [f"[{printable(repr(key))}]" for key in (tree.keys or range(count))[:count]]
    steps += [f".{printable(field)}" for field in tree.fields]
    for step, child in zip(steps, tree.children, strict=True):
        yield from leaf_names(name + step, child)


def element_name(name: str, shape: Shape, position: int) -> str:
    if not shape:
        return name
    return f"{name}[{', '.join(map(str, np.unravel_index(position, shape)))}]"


def free_name(choices: str, taken: Sequence[str]) -> str:
    """The first of `choices` that no argument has, even with a number after it."""
    stems = {name.partition("[")[0].rstrip("0123456789") for name in taken}
    names = (choice + "_" * k for k in itertools.count() for choice in choices.split())
    return next(name for name in names if name not in stems)
