"""Rotations as unit quaternions (x, y, z, w) along the last axis, over any kind of number.

The formulas are smooth at the identity, where an optimisation usually starts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.convert import as_array
from dualad._autodiff.transforms.sensitivity import depth
from dualad._core.values import Traced, primal
from dualad._numpy.composing import constant, has_numbers
from dualad._special.declaring import stands_for_floats
from dualad.errors import NonSmoothError, explain
from dualad.scipy._arguments import require

_TERMS = 14


def _dot(a: Any, b: Any) -> Any:
    return np.sum(a * b, -1, keepdims=True)


def normalised(q: Any) -> Any:
    return q / np.sqrt(_dot(q, q))


def inverse(q: Any) -> Any:
    return q * np.array([-1, -1, -1, 1], q.dtype)


def product(p: Any, q: Any) -> Any:
    (u, a), (v, b) = ((x[..., :3], x[..., 3:]) for x in (p, q))
    return np.concatenate([a * v + b * u + np.cross(u, v), a * b - _dot(u, v)], -1)


def rotated(q: Any, points: Any) -> Any:
    twice = 2 * np.cross(q[..., :3], points)
    return points + q[..., 3:] * twice + np.cross(q[..., :3], twice)


def canonical(q: Any) -> Any:
    """Of `q` and `-q`, the one in which the first of w, x, y and z that is not zero is positive."""
    x, y, z, w = np.unstack(constant(q, may_jump=True), axis=-1)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return np.where(np.expand_dims(leading, -1) < 0, -q, q)


def _even(square: Any, reach: float, series: Sequence[Any], function: Callable[..., Any]) -> Any:
    """An even function of the root of `square`. Within `reach` of 0, floats take its series."""
    if not stands_for_floats(as_array(square)):
        return function(np.sqrt(square))
    is_near = constant(square) < reach**2
    near: Any = np.where(is_near, square, 0.0)
    total = functools.reduce(lambda total, term: total * near + term, reversed(series))
    return np.where(is_near, total, function(np.sqrt(np.where(is_near, 1.0, square))))


_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(_TERMS)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(_TERMS)]
#: Of arcsin(s) / s
_ARCSINE = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(_TERMS)]


def from_rotvec(vector: Any) -> Any:
    half = vector / 2
    square = _dot(half, half)
    scale = _even(square, 0.5, _SINE, lambda angle: np.sin(angle) / angle)
    return np.concatenate([half * scale, _even(square, 0.5, _COSINE, np.cos)], -1)


def as_rotvec(q: Any) -> Any:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    return 2 * v * _even(_dot(v, v), 0.1, _ARCSINE, lambda sine: np.arctan2(sine, w) / sine)


def as_matrix(q: Any) -> Any:
    return np.swapaxes(rotated(q[..., None, :], np.eye(3, dtype=q.dtype)), -1, -2)


def nearest_rotation(matrix: Any) -> Any:
    """The polar factor, by Newton's iteration. Each step past convergence doubles the orders."""

    def step(m: Any) -> Any:
        cofactors = np.cross(m[..., [1, 2, 0], :], m[..., [2, 0, 1], :])
        scale = np.cbrt(np.sum(m * cofactors, (-1, -2), keepdims=True) / 3)
        return (m / scale + cofactors / scale**2) / 2

    def is_orthogonal(m: Any) -> Any:
        m = constant(m)
        return np.all(abs(m @ np.swapaxes(m, -1, -2) - np.eye(3)) < 1e-3)

    rows = constant(matrix)
    volumes = _dot(rows[..., 0, :], np.cross(rows[..., 1, :], rows[..., 2, :]))
    require(volumes > 0, ValueError("Non-positive determinant in a rotation matrix"))
    under = primal(as_array(matrix))
    if isinstance(under, Traced):
        matrix = step(step(matrix))
        under._require(as_array(is_orthogonal(matrix)))
    else:
        for _ in range(100):
            if is_orthogonal(matrix):
                break
            matrix = step(matrix)
    for _ in range(4 if has_numbers(matrix) else 3):
        matrix = step(matrix)
    return matrix


def outer_form(m: Any) -> Any:
    """The symmetric matrix that is 4 q q' less the identity, if `m` is the rotation of `q`."""
    trace = np.sum(m * np.eye(3), (-1, -2), keepdims=True)
    skew = (m[..., [2, 0, 1], [1, 2, 0]] - m[..., [1, 2, 0], [2, 0, 1]])[..., None]
    top = np.concatenate([m + np.swapaxes(m, -1, -2) - trace * np.eye(3), skew], -1)
    return np.concatenate([top, np.concatenate([np.swapaxes(skew, -1, -2), trace], -1)], -2)


def from_matrix(matrix: Any) -> Any:
    """Each row of q q' is a multiple of `q`. The one with the largest diagonal entry is taken."""
    outer = outer_form(matrix) + np.eye(4)
    best = np.argmax(np.sum(constant(outer) * np.eye(4), -1), -1)
    is_best = np.expand_dims(best, (-1, -2)) == np.arange(4)[:, None]
    return normalised(np.sum(np.where(is_best, outer, 0.0), -2))


def from_turns(axes: Any, angles: Any, is_intrinsic: bool) -> Any:
    """One turn after another, each about a row of `axes`."""
    half = angles[..., None] / 2
    turns = np.unstack(np.concatenate([np.sin(half) * axes, np.cos(half)], -1), axis=-2)
    return functools.reduce(product, turns if is_intrinsic else turns[::-1])


def as_euler(q: Any, axes: list[int], is_intrinsic: bool) -> Any:
    (i, j, last), m = axes if is_intrinsic else axes[::-1], as_matrix(q)
    k, sign = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
    if last == i:
        width = np.hypot(m[..., i, j], m[..., i, k])
        pairs = (m[..., j, i], -sign * m[..., k, i]), (width, m[..., i, i])
        third = m[..., i, j], sign * m[..., i, k]
    else:
        width = np.hypot(m[..., i, i], m[..., i, j])
        pairs = (-sign * m[..., j, k], m[..., k, k]), (sign * m[..., i, k], width)
        third = -sign * m[..., i, j], m[..., i, i]
    is_free = primal(as_array(~(constant(width) <= 1e-7)))
    if isinstance(is_free, Traced):
        is_free._require(is_free)
    elif not np.all(is_free):
        problem = "These Euler angles are in gimbal lock, where they have no derivative."
        way_out = "Choose another sequence of axes, or use as_rotvec or as_matrix."
        raise NonSmoothError(explain(problem, way_out))
    angles = [np.arctan2(*pair) for pair in (*pairs, third)]
    return np.stack(angles if is_intrinsic else angles[::-1], -1)


def dominant(matrix: Any) -> Any:
    """The unit vector that makes a symmetric form greatest.

    Newton's steps from the plain eigenvector give its derivatives, whatever ties the other
    eigenvalues have.
    """
    values, vectors = np.linalg.eigh(constant(matrix))
    q, others, gaps = vectors[:, -1], vectors[:, :-1], values[-1] - values[:-1]
    for _ in range(depth(as_array(matrix))):
        residual = matrix @ q - (q @ matrix @ q) * q
        q = normalised(q + others @ ((residual - constant(residual)) @ others / gaps))
    return q
