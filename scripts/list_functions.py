"""Prints docs/functions.md from the tables that dispatch really uses."""

# ruff: noqa: E501 (the rows of a table)

from __future__ import annotations

import operator
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from unittest import mock

import numpy as np
import scipy.special

import dualad
import dualad.scipy
from dualad._array.registry import FUNCTIONS, UFUNC_METHODS, UFUNCS
from dualad._special.declaring import s

INTRODUCTION = """\
# Supported functions

<!-- Written by scripts/list_functions.py. -->

Each function here has one rule, which serves every mode: forward, reverse, Taylor, and any nesting
of them. So do Python's operators, indexing, assignment, the array methods of the same names, and
arithmetic with `scipy.sparse` matrices. Any other function of NumPy's raises `LostDerivativeError`
for a traced array. A keyword that dualad does not implement raises that or a plain `TypeError`.

| Mode | Floats | Complex | Intervals | `mpf` | `batch`, `jit` |
|---|---|---|---|---|---|
| Forward: `Dual`, `jvp`, `mode="forward"` | yes | yes | yes | yes | yes |
| Reverse: `Adjoint`, `vjp`, `mode="reverse"` | yes | yes | yes | yes | yes |
| Taylor: `taylor`, `derivative` | yes | yes | yes | yes | yes |
| Sparse: `sparse_jacobian`, `sparse_hessian` | yes | yes | no | no | only `jit` |

Complex numbers need a function that is analytic, or one of `abs`, `angle`, `conj`, `real` and
`imag`. Intervals, `mpf`s and `batch` have these exceptions, which are the same in each mode:

| Functions | Intervals | `mpf` | `batch` |
|---|---|---|---|
| `eigh`, `svd`, `pinv`, `lstsq` and what needs them; `expm`; a large `solve_banded` or `solve_sylvester` | only `eigvalsh` | no | NumPy engine |
| The ufuncs that intervals take from Arb (below), and distributions made of them | with the `arb` extra | most | NumPy engine, unless listed for kernels |
| The ufuncs that intervals refuse (below), and distributions made of them | no | most | NumPy engine, unless listed for kernels |
| `eig`, `roots`, `logm`, `sqrtm` | no | no | point by point |
| SciPy's root finders and integrators | no | no | [most in kernels](scipy.md#solvers-in-kernels) |
| `argsort`, `nonzero`, and other searches that read one point's numbers | no | most | point by point |

`np.zeros`, `np.array` and their kin need `like=x`, or `adapt`.
[The page on SciPy](scipy.md) says what its twins cover, and which of them run in kernels."""
INNER_MODULES = "optimize.elementwise", "sparse.linalg", "spatial.distance", "spatial.transform"


def _section(title: str, names: Iterable[str]) -> Iterator[str]:
    yield f"\n## {title}\n"
    yield from textwrap.wrap(", ".join(f"`{name}`" for name in sorted(names)), 100)


def _is_refused(ufunc: np.ufunc) -> bool:
    try:
        ufunc(*[dualad.Interval(0.25, 0.5)] * ufunc.nin)
    except dualad.LostDerivativeError:
        return True
    except (TypeError, ValueError, dualad.UndecidedError):  # it takes other kinds of argument
        pass
    return False


def lines() -> Iterator[str]:
    yield INTRODUCTION
    ufuncs = {name: getattr(np, name) for name in UFUNCS if hasattr(np, name)}
    ufuncs = {name: ufunc for name, ufunc in ufuncs.items() if isinstance(ufunc, np.ufunc)}
    special = {n: getattr(scipy.special, n) for n in UFUNCS if not hasattr(np, n) and n[0] != "_"}
    yield from _section("NumPy's ufuncs", ufuncs)
    yield from _section("Methods of ufuncs", UFUNC_METHODS)
    groups = defaultdict(set)
    for function in FUNCTIONS:
        groups[function.__module__.replace("lib.scimath", "emath")].add(function.__name__)
    for title in sorted(groups):
        yield from _section(title, groups[title])
    yield from _section("scipy.special's ufuncs", [*special, "digamma", "jn", "zeta"])
    refused = {name for name, ufunc in (ufuncs | special).items() if _is_refused(ufunc)}
    with mock.patch.dict("sys.modules", flint=None):
        by_arb = {name for name, ufunc in special.items() if _is_refused(ufunc)} - refused
    yield from _section("Ufuncs that intervals take from Arb", by_arb)
    yield from _section("Ufuncs that intervals refuse", refused)
    lowered = (name for name, rule in vars(s).items() if getattr(rule, "in_kernels", None))
    yield from _section(
        "Of those two lists, in kernels at points", [name.strip("_") for name in lowered]
    )
    for name in sorted([*dualad.scipy.__all__, *INNER_MODULES]):
        module = operator.attrgetter(name)(dualad.scipy)
        twins = [twin for twin in module.__all__ if f"{name}.{twin}" not in INNER_MODULES]
        yield from _section(f"dualad.scipy.{name}", twins)


if __name__ == "__main__":
    print("\n".join(lines()))
