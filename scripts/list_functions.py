"""Prints docs/functions.md from the tables that dispatch really uses."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

import dualad
from dualad.frontend.registry import FUNCTIONS, UFUNCS
from dualad.rules.elementwise import SPECIAL

INTRODUCTION = """\
# Supported functions

<!-- Written by scripts/list_functions.py. -->

These work in both modes, to any order, over floats, intervals and `mpf`s, and in `batch`. So do
Python's operators, indexing, assignment and the array methods of the same names. Any other
function, and any keyword that we do not implement (such as `where=` and `initial=`), raises
`LostDerivativeError`.

`argsort`, `nonzero`, `flatnonzero`, `searchsorted` and `array_equal` read one point's numbers, so
they work neither in `batch` nor on intervals.
`np.zeros`, `np.array` and their kin need `like=x`."""


def _section(title: str, names: Iterable[str]) -> Iterator[str]:
    yield f"\n## {title}\n"
    yield from textwrap.wrap(", ".join(f"`{name}`" for name in sorted(names)), 100)


def _is_refused(name: str) -> bool:
    try:
        UFUNCS[name](*[dualad.Interval(1, 2)] * getattr(getattr(np, name, None), "nin", 1))
    except dualad.LostDerivativeError:
        return True
    except (TypeError, ValueError):  # it takes conditions or arrays
        pass
    return False


def lines() -> Iterator[str]:
    yield INTRODUCTION
    yield from _section("NumPy's ufuncs", set(UFUNCS) - set(SPECIAL))
    yield from _section("scipy.special", SPECIAL)
    yield from _section("Ufuncs that intervals refuse", filter(_is_refused, UFUNCS))
    groups = defaultdict(set)
    for key in FUNCTIONS:
        if isinstance(key, tuple):
            groups[f"Ufuncs with `.{key[1]}`"].add(key[0].__name__)
        else:
            groups[key.__module__].add(key.__name__)
    for title in sorted(groups, key=str.lower):
        yield from _section(title, groups[title])


if __name__ == "__main__":
    print("\n".join(lines()))
