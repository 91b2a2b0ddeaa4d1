"""The eigenvalues and eigenvectors of all symmetric members of stacks of bounded matrices.

LAPACK's eigenvectors of the midpoint are close to an exactly orthogonal `Q`. For every member,
`Q^T A Q = D + E`, where `D` holds LAPACK's eigenvalues. All follows from a bound on `E`.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from dualad._domains.interval import rounding
from dualad._domains.interval.preconditioning import distance_from_identity, sizes
from dualad._domains.interval.products import (
    EPSILON,
    Balls,
    bounded_product,
    residual,
    thin,
    upper_product,
)
from dualad._domains.interval.rounding import Bounds, Floats, add_down, add_up

#: This factor covers the rounding of the formulas here, which add and multiply positive numbers.
_MARGIN = 1 + 2.0**-30
#: The matrices are scaled to entries of at most 1, so this term covers whatever underflows.
_FLOOR = 2.0**-200
#: Up to this order, the least and the greatest eigenvalue come from the vertices that attain them.
_FEW_VERTICES = 8
_ENTRIES_AT_ONCE = 1 << 16


class Spectrum(NamedTuple):
    """The eigenvalues in a row, and bounds on unit eigenvectors with some choice of signs."""

    values: Bounds
    vectors: Bounds
    #: For each eigenvalue, whether it is simple in every member
    simple: Floats


def _norm(a: Floats) -> Floats:
    """A bound on the 2-norm of all symmetric matrices within `a` of zero (Collatz and Wielandt)."""
    a = np.maximum(a, a.mT) + _FLOOR
    u, shift = np.ones((*a.shape[:-1], 1)), np.max(a, (-2, -1), keepdims=True) / 2
    for _ in range(10):
        u = a @ u + shift * u
        u = u / np.max(u, -2, keepdims=True) + _FLOOR
    return np.max(a @ u / u, -2, keepdims=True) * _MARGIN


def _perturbed(a: Bounds) -> Spectrum:
    matrix, identity = Balls.around(*a), np.eye(a[0].shape[-1])
    given = np.broadcast_to(matrix.rad, matrix.mid.shape)
    d, v = np.linalg.eigh(matrix.mid)
    d, left, right = d[..., None, :], thin(v.mT), thin(v)
    skew = _norm(distance_from_identity(left, right))  # it bounds the distance from `v` to Q too
    turned = Balls.around(*bounded_product(thin(matrix.mid), right))
    misfit = _norm(sizes(residual((d * identity, d * identity), left, turned)))
    noise = 1.1 * (misfit + 3 * skew * np.max(abs(d), -1, keepdims=True))
    noise, spread = np.where(skew < 0.01, noise, np.inf), _norm(given)
    weyl = (noise + spread) * _MARGIN  # it bounds E, and so how far any eigenvalue moves

    # Column k bounds the components of eigenvector k along the other columns of Q.
    gaps = abs(d - d.mT) / _MARGIN - weyl
    leaks = np.where(identity == 1, 0.0, np.where(gaps > weyl, weyl / gaps * _MARGIN, 1.0))
    sine = np.max(leaks, -2, keepdims=True)
    own = np.sum(abs(v) * upper_product(given, abs(v)), -2, keepdims=True)
    others = weyl * sine / np.sqrt((1 - sine) * (1 + sine))
    radii = np.fmin(weyl, (noise + own + 3 * skew * spread + others) * _MARGIN)
    turn = (skew + abs(v) * sine**2 + np.sqrt(2 * v**2 @ leaks**2)) * _MARGIN
    turn = np.where(skew < 0.01, turn, np.inf)
    return Spectrum(
        (add_down(d, -radii), add_up(d, radii)),
        (np.maximum(add_down(v, -turn), -1.0), np.minimum(add_up(v, turn), 1.0)),
        sine < 1,
    )


def _least_at_vertices(a: Bounds) -> Floats:
    """The least eigenvalue of all members is that of one of these vertices (Hertz, 1992)."""
    lo, hi = (end[..., None, :, :] for end in a)
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=lo.shape[-1] - 1)])
    agree, step = signs[:, None] == signs[..., None], max(_ENTRIES_AT_ONCE // lo.size, 1)
    vertices = (np.where(agree[i : i + step], lo, hi) for i in range(0, len(agree), step))
    return np.min([_perturbed((x, x)).values[0][..., 0].min(-2) for x in vertices], axis=0)


def _lower_bounds(a: Bounds, known: Floats) -> Floats:
    """`known`, improved where that is cheap."""
    on_diagonal, wide = np.eye(a[0].shape[-1], dtype=bool), a[0] != a[1]
    if np.any(wide & on_diagonal):  # no eigenvalue falls when a diagonal entry rises
        known = np.maximum(known, _perturbed((a[0], np.where(on_diagonal, *a))).values[0])
    if len(on_diagonal) <= _FEW_VERTICES and np.any(wide & ~on_diagonal):
        known = np.maximum(known, _least_at_vertices(a)[..., None])
    return np.maximum.accumulate(known, -1)


def spectrum(a: Bounds) -> Spectrum:
    _, exponent = np.frexp(np.max(sizes(a), (-2, -1), keepdims=True))
    a = rounding.times_power_of_two(a, -exponent)
    (lo, hi), vectors, simple = _perturbed(a)
    lo, hi = _lower_bounds(a, lo), -_lower_bounds((-a[1], -a[0]), -hi[..., ::-1])[..., ::-1]
    # The derivative's rule takes eigenvalues that agree to rounding for a tie, which has no second
    # derivative. Such enclosures are made too wide for it to be sure of that.
    blur = 8 * lo.shape[-1] * EPSILON * np.max(sizes((lo, hi)), -1, keepdims=True)
    close = np.count_nonzero(np.maximum(hi - lo.mT, hi.mT - lo) <= blur, -2, keepdims=True) > 1
    values = add_down(lo, -blur * close), add_up(hi, blur * close)
    return Spectrum(rounding.times_power_of_two(values, exponent), vectors, simple)
