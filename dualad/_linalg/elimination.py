"""Factorisations written with array operations and no branch, for intervals, `mpf`s and kernels.

Every function takes stacks of matrices, as NumPy's functions see them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._numpy.composing import constant
from dualad._rules.elementwise import m


def adjoint(a: Any) -> Any:
    return np.conj(a).mT


def diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


class _Step(NamedTuple):
    """One column of Gaussian elimination."""

    chosen: Any  # marks the row that holds the pivot
    row: Any
    multipliers: Any


def _exchanged(a: Any, chosen: Any) -> tuple[Any, Any]:
    """The chosen row, and the others, of which the first has taken its place."""
    row = np.sum(np.where(chosen, a, 0.0), -2, keepdims=True)
    return row, np.where(chosen[..., 1:, :], a[..., :1, :], a[..., 1:, :])


def _eliminate(a: Any) -> list[_Step]:
    steps = []
    while (n := a.shape[-1]) > 1:
        size, place = wrap_writable(m.magnitude(a[..., :1])), np.arange(n)[:, None]
        largest = ~(size < np.max(size, -2, keepdims=True))
        chosen = place == np.min(np.where(largest, place, n), -2, keepdims=True)
        row, rest = _exchanged(a, chosen)
        # A column of zeros needs no elimination; the determinant is then 0, and not NaN.
        multipliers = rest[..., :1] / np.where(m.magnitude(row[..., :1]) == 0, 1.0, row[..., :1])
        steps.append(_Step(chosen, row, multipliers))
        a = rest[..., 1:] - multipliers * row[..., 1:]
    return [*steps, _Step(None, a, None)]


def solve(a: Any, b: Any) -> Any:
    *steps, last = _eliminate(a)
    tops = []
    for step in steps:
        top, rest = _exchanged(b, step.chosen)
        tops.append(top)
        b = rest - step.multipliers * top
    x = b / last.row
    for step, top in zip(reversed(steps), reversed(tops), strict=True):
        x = np.concatenate([(top - step.row[..., 1:] @ x) / step.row[..., :1], x], -2)
    return x


def lu(a: Any) -> tuple[Any, Any]:
    """Both factors in one array, and the pivots' rows, as LAPACK gives them."""
    place, column = np.arange(a.shape[-2])[:, None], np.arange(a.shape[-1])
    pivots = []
    for i in range(min(a.shape[-2:])):
        size = np.where(place < i, -1.0, wrap_writable(m.magnitude(a[..., i : i + 1])))
        largest = ~(size < np.max(size, -2, keepdims=True)) & (place >= i)
        pivot = np.min(np.where(largest, place, len(place)), -2, keepdims=True)
        row = np.sum(np.where(place == pivot, a, 0.0), -2, keepdims=True)
        a = np.where(place == i, row, np.where(place == pivot, a[..., i : i + 1, :], a))
        head = row[..., i : i + 1]
        multipliers = a[..., i : i + 1] / np.where(m.magnitude(head) == 0, 1.0, head)
        eliminated = np.where(column == i, multipliers, a - multipliers * row)
        a = np.where((place > i) & (column >= i), eliminated, a)
        pivots.append(pivot[..., 0])
    return a, np.concatenate(pivots, -1).astype(np.int32)


def solve_lower(a: Any, b: Any) -> Any:
    rows = []
    for i in range(a.shape[-1]):
        rows.append(b[..., :1, :] / a[..., i : i + 1, i : i + 1])
        b = b[..., 1:, :] - a[..., i + 1 :, i : i + 1] * rows[-1]
    return np.concatenate(rows, -2)


def solve_upper(a: Any, b: Any) -> Any:
    return solve_lower(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]


def signed_pivots(a: Any) -> Any:
    """Numbers whose product is the determinant, in a row."""
    *steps, last = _eliminate(a)
    pivots = [np.where(s.chosen[..., :1, :], s.row[..., :1], -s.row[..., :1]) for s in steps]
    return np.concatenate([*pivots, last.row], -1)


def cholesky(a: Any) -> Any:
    """It reads the lower triangle only."""
    columns = []
    for i in range(a.shape[-1]):
        pivot = np.real(a[..., :1, :1])
        root = np.sqrt(np.where(pivot > 0, pivot, np.nan))
        below = a[..., 1:, :1] / root
        columns.append(np.concatenate([np.zeros((*a.shape[:-2], i, 1)), root, below], -2))
        a = a[..., 1:, 1:] - below * adjoint(below)
    return np.concatenate(columns, -1)


def householder(a: Any, columns: int) -> tuple[Any, Any]:
    """`Q` with that many columns and `R` with that many rows, with LAPACK's signs."""
    rows, reflections, tops = a.shape[-2], [], []
    for i in range(min(a.shape[-2:])):
        head, tail = a[..., :1, :1], a[..., 1:, :1]
        length = np.linalg.norm(a[..., :1], axis=-2, keepdims=True)
        beta = np.where(constant(np.real(head)) < 0, length, -length)
        v = np.concatenate([np.ones(head.shape), tail / (head - beta)], -2)
        tau = (beta - head) / beta
        # LAPACK skips a reflection that has nothing to clear, which only differs by a sign.
        idle = np.all(constant(tail) == 0, -2, keepdims=True) & (constant(np.imag(head)) == 0)
        signs = np.where(idle & (np.arange(rows - i)[:, None] == 0), -1.0, 1.0)
        a = signs * (a - np.conj(tau) * v * (adjoint(v) @ a))
        reflections.append((v, tau, signs))
        tops.append(np.concatenate([np.zeros((*a.shape[:-2], 1, i)), a[..., :1, :]], -1))
        a = a[..., 1:, 1:]
    q = np.broadcast_to(np.eye(rows, columns), (*a.shape[:-2], rows, columns))
    for i, (v, tau, signs) in reversed(list(enumerate(reflections))):
        rest = signs * q[..., i:, :]
        q = np.concatenate([q[..., :i, :], rest - tau * v * (adjoint(v) @ rest)], -2)
    spare = np.zeros((*a.shape[:-2], columns - len(tops), tops[0].shape[-1]))
    return q, np.concatenate([*tops, spare], -2)
