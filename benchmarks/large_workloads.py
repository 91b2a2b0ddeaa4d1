"""The workloads of `large.py`. `xp` is NumPy, or a peer's version of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def composition(x: Any, xp: Any = np) -> Any:
    return xp.exp(xp.sin(x)) / (1 + x * x)


def bratu(u: Any) -> Any:
    """The five-point residual of -laplace(u) = 6 exp(u) on the unit square, with u = 0 around."""
    n = math.isqrt(u.size)
    u = u.reshape(n, n)
    wide = np.pad(u, 1)
    around = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]
    return (4 * u - around - 6 / (n + 1) ** 2 * np.exp(u)).ravel()


def bratu_in_place(u: Any) -> Any:
    """The same residual, by writes into slices."""
    n = math.isqrt(u.size)
    u = u.reshape(n, n)
    r = 4 * u - 6 / (n + 1) ** 2 * np.exp(u)
    r[1:] -= u[:-1]
    r[:-1] -= u[1:]
    r[:, 1:] -= u[:, :-1]
    r[:, :-1] -= u[:, 1:]
    return r.ravel()


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def heat(p: Any, steps: int, wrap: Callable[[Any], Any] = lambda f: f) -> Any:
    """The energy left in a rod after `steps` explicit steps, a square number of them."""
    u, conductivity = p

    def stretch(u: Any) -> Any:
        for _ in range(math.isqrt(steps)):
            inner = u[1:-1] + conductivity * (u[2:] - 2 * u[1:-1] + u[:-2])
            u = np.concatenate([u[:1], inner, u[-1:]])
        return u

    for _ in range(math.isqrt(steps)):
        u = wrap(stretch)(u)
    return np.sum(u**2)
