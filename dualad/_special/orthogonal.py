"""The classical orthogonal polynomials of whole degrees, by their recurrences (DLMF 18.9)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._core.values import Number, primal
from dualad._numpy.composing import numbers_of
from dualad._rules.elementwise import m
from dualad._special.declaring import composed
from dualad.errors import no_rule


def _jacobi(k: int, p: Any, q: Any, a: Any, b: Any, x: Any) -> Any:
    if k == 0:
        return ((a + b + 2) * x + a - b) / 2 * p
    c = 2 * k + a + b
    terms = (c + 1) * ((c + 2) * c * x + a * a - b * b) * p - 2 * (k + a) * (k + b) * (c + 2) * q
    return terms / (2 * (k + 1) * (k + a + b + 1) * c)


#: The polynomial of degree k + 1, from those of degrees k and k - 1 and the other arguments
_STEPS: dict[str, Callable[..., Any]] = {
    "legendre": lambda k, p, q, x: ((2 * k + 1) * x * p - k * q) / (k + 1),
    "chebyt": lambda k, p, q, x: (2 if k else 1) * x * p - q,
    "chebyu": lambda k, p, q, x: 2 * x * p - q,
    "hermite": lambda k, p, q, x: 2 * (x * p - k * q),
    "hermitenorm": lambda k, p, q, x: x * p - k * q,
    "laguerre": lambda k, p, q, x: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    "genlaguerre": lambda k, p, q, a, x: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
    "gegenbauer": lambda k, p, q, a, x: (2 * (k + a) * x * p - (k + 2 * a - 1) * q) / (k + 1),
    "jacobi": _jacobi,
}


def _evaluate(name: str, n: Number, *args: Number) -> Number:
    if primal(n) is not n:
        raise no_rule(f"the degree of scipy.special.eval_{name}")
    degrees = numbers_of(n)
    if np.any((degrees < 0) | (degrees % 1 != 0)):
        raise no_rule(f"scipy.special.eval_{name} of a degree that is negative or not whole")
    found = p = 1 + 0 * functools.reduce(m.add, args, 0 * degrees)
    q = 0.0
    for k in range(int(np.max(degrees, initial=0))):
        p, q = _STEPS[name](k, p, q, *args), p
        found = m.where(degrees > k, p, found) if np.ndim(degrees) else p
    return found


for _name in _STEPS:
    composed(f"eval_{_name}", functools.partial(_evaluate, _name))
