"""Prints docs/api.md from the signatures and docstrings of the public names."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Iterator
from typing import Any

import dualad
from dualad._array.protocol import ArrayLike
from dualad._compiler.pipeline.batch import Batched
from dualad._drawing.graph import Graph

INTRODUCTION = """\
# API reference

<!-- Written by scripts/list_api.py. -->

These names, and [the twins in `dualad.scipy`](scipy.md), are the whole public API.
The examples assume `import numpy as np` and `from dualad import *`.

A transform that returns a function is also a decorator, for methods too, and can take its options
first, as in `@batch(in_axes=(0, None))`. Its result has the name, docstring and signature of `f`,
and `f` itself as `__wrapped__`.
"""

SECTIONS = {
    "Derivatives": "grad value_and_grad jacobian value_and_jacobian hessian jvp vjp hvp",
    "High orders and large problems": "derivative taylor sparse_jacobian sparse_hessian checkpoint",
    "Your code and your rules": "adapt primitive stop_gradient",
    "Checking and seeing": "check_grad strict graph",
    "Many points": "batch jit fori_loop while_loop scan devices",
    "Number types": "Dual Adjoint Interval",
    "Proofs": "verified.enclose verified.minimize verified.root verified.roots verified.pave",
    "Errors and warnings": "DualadError LostDerivativeError NonSmoothError UndecidedError "
    "DeviceError DualadWarning",
}
#: The classes of results that have methods of their own
RESULTS: dict[str, type] = {"batch": Batched, "graph": Graph}


def _signature(function: Any) -> str:
    """Without annotations, most of which say `Any`."""
    given = inspect.signature(function).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return str(inspect.Signature(shown)).replace("'", '"').replace("(/, ", "(")


def _members(kind: type) -> Iterator[str]:
    owners = [c for c in kind.__mro__ if c.__module__.startswith("dualad") and c is not ArrayLike]
    for name, member in (pair for owner in reversed(owners) for pair in vars(owner).items()):
        if not name.startswith("_") and member.__doc__:
            call = _signature(getattr(kind, name)) if callable(member) else ""
            meaning = " ".join(member.__doc__.split(">>>")[0].split())
            yield f"| `.{name}{call}` | {meaning} |"


def described(arguments: str) -> Iterator[tuple[list[str], str]]:
    """The entries under a docstring's `Args:`. One entry may be about several parameters."""
    for names, meaning in re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", arguments, re.M):
        yield names.split(", "), " ".join(meaning.split())


def _entry(name: str) -> Iterator[str]:
    value = operator.attrgetter(name)(dualad)
    is_error = isinstance(value, type) and issubclass(value, Exception)
    text = re.sub(r" +# doctest:.*|<BLANKLINE>", "", inspect.getdoc(value) or "")
    prose, prompt, example = text.partition(">>>")
    prose, _, arguments = prose.partition("\nArgs:\n")
    yield f"\n### {name}\n"
    if not is_error:
        yield f"`{name}{_signature(value)}`\n"
    yield prose.strip()
    if arguments:
        yield "\n| Parameter | Meaning |\n|---|---|"
        for names, meaning in described(arguments):
            yield f"| {', '.join(f'`{name}`' for name in names)} | {meaning} |"
    if prompt:
        yield f"\n```pycon\n{prompt}{example}\n```"
    kind = value if isinstance(value, type) else RESULTS.get(name)
    if kind is not None and (rows := list(_members(kind))):
        yield f"\n| {'Member' if kind is value else 'On its result'} | Meaning |\n|---|---|"
        yield from rows


def lines() -> Iterator[str]:
    yield INTRODUCTION
    for title, names in SECTIONS.items():
        links = (f"[`{name}`](#{name.lower().replace('.', '')})" for name in names.split())
        yield f"- {title}: {', '.join(links)}"
    for title, names in SECTIONS.items():
        yield f"\n## {title}"
        for name in names.split():
            yield from _entry(name)


if __name__ == "__main__":
    print("\n".join(lines()))
