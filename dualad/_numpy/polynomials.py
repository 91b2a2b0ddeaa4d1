"""NumPy's polynomials, whose coefficients run from the highest power down."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.registering import implements
from dualad._numpy.composing import together


def _flat(*polynomials: Any) -> list[Any]:
    return [np.atleast_1d(p) for p in together(*polynomials)]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = together(p, x)
    total = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    a, b = sorted(_flat(a1, a2), key=len)
    return np.concatenate([np.zeros(len(b) - len(a), a.dtype), a]) + b


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return polyadd(a1, -together(a2)[0])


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
    (x,) = together(x)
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
    (p,) = _flat(p)
    if len(p) < 2:
        return np.empty(0)
    return np.linalg.eigvals(np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1)]))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    """Leading zeros stay, since they may have derivatives."""
    return np.convolve(a1, a2)
