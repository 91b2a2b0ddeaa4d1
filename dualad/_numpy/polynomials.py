"""NumPy's polynomials, whose coefficients run from the highest power down."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.convert import as_array
from dualad._array.registering import implements
from dualad._core.values import Traced
from dualad._numpy.composing import together
from dualad._numpy.result_types import as_arrays, has_numpys_type


def _flat(*polynomials: Any) -> list[Any]:
    return [np.atleast_1d(p) for p in as_arrays(*polynomials)]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = as_arrays(p, x)
    total = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        total = total * x + coefficient
    return total


def _of_one_degree(a1: Any, a2: Any) -> list[Any]:
    both = _flat(a1, a2)
    length = max(map(len, both))
    return [np.concatenate([np.zeros(length - len(p), p.dtype), p]) for p in both]


implements(np.polyadd)(lambda a1, a2: np.add(*_of_one_degree(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_of_one_degree(a1, a2)))


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("the order of a derivative cannot be negative")
    (p,) = _flat(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = 0.0) -> Any:
    if m < 0:
        raise ValueError("the order of an integral cannot be negative")
    p, k = _flat(p, 0.0 if k is None else k)
    for i in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), k[i if len(k) > 1 else 0])
    return p


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    (x,) = as_arrays(x)
    if x.ndim != 1:
        raise ValueError("np.vander takes a flat array")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y, w = together(x, y, w)
    basis = vander(x, deg + 1)
    if w is not None:
        basis, y = basis * w[:, None], (y.T * w).T
    scale = np.linalg.norm(basis, axis=0)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    return (np.linalg.lstsq(basis / scale, y, rcond)[0].T / scale).T


@implements(np.roots)
def roots(p: Any) -> Any:
    """A leading coefficient must not be zero: a root would come in from infinity."""
    p = np.atleast_1d(*together(p))
    if len(p) < 2:
        return np.empty(0)
    return np.linalg.eigvals(np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1)]))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    """Leading zeros stay, since they may have derivatives."""
    for p in (as_array(p[0]) for p in _flat(a1, a2) if len(p) > 1):
        if isinstance(p, Traced) and all(has_numpys_type(as_array(a)) for a in (a1, a2)):
            p._require(np.not_equal(p, 0))  # NumPy would drop it
    return np.convolve(a1, a2)
