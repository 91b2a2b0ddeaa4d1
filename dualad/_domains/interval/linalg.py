"""How intervals compute the primitives of linear algebra. Each result holds that of every member.

Preconditioning is nearly exact for narrow matrices of any order. Gaussian elimination, which is
each primitive's `composite`, can be tighter for wide ones but blows up with the order. So where it
may help, and is not too slow, we take the intersection of the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualad._core.values import Number, Primitive, unwrap
from dualad._domains.interval import preconditioning, rounding
from dualad._domains.interval.arithmetic import JUMPS, UNDEFINED, Ends, apply, inheriting
from dualad._domains.interval.arrays import sum_last
from dualad._domains.interval.interval import Interval, ends_of, make_interval
from dualad._domains.interval.preconditioning import Enclosure, all_entries, sizes
from dualad._domains.interval.rounding import Bounds, Floats
from dualad._domains.interval.spectra import spectrum

#: Elimination runs up to the first order always, and up to the second for a wide matrix.
_SMALL, _MEDIUM = 8, 64
#: With a smaller defect, preconditioning is within a fraction of a percent of its best.
_NARROW = 2.0**-10
_MATRIX = (-2, -1)


def _worst(x: Ends, axes: int | tuple[int, ...] = _MATRIX) -> Any:
    """The decoration of what depends on all entries along `axes`."""
    return np.bitwise_or.reduce(x.decoration | x.empty, axes, keepdims=True)


def _bounded(x: Ends, axes: int | tuple[int, ...] = _MATRIX) -> tuple[Bounds, Any]:
    """`x` with zeros for each matrix or column that has an entry without bounds, and the others."""
    usable = np.all(np.isfinite(x.lo) & np.isfinite(x.hi), axes, keepdims=True)
    return (np.where(usable, x.lo, 0.0), np.where(usable, x.hi, 0.0)), usable


def _symmetric(x: Ends, lower: bool) -> Ends:
    """The matrix that LAPACK sees when it reads one triangle."""
    read = np.tri(x.lo.shape[-1], dtype=bool)
    return Ends(*(np.where(read if lower else read.T, part, part.mT) for part in x))


def _unless(known: Any, lo: Floats, hi: Floats) -> Bounds:
    return np.where(known, lo, -np.inf), np.where(known, hi, np.inf)


def _eliminated(primitive: Primitive, operands: Sequence[Interval]) -> Number:
    assert primitive.composite is not None
    return unwrap(primitive.composite(*operands, None))


def _with_elimination(
    result: Ends, found: Enclosure, primitive: Primitive, operands: Sequence[Interval]
) -> Ends:
    order, narrow = operands[0].shape[-1], np.all(found.proved & (found.defect < _NARROW))
    if order > (_SMALL if narrow else _MEDIUM):
        return inheriting(result, [])
    other = ends_of(_eliminated(primitive, operands))
    lo, hi, decoration = (part.reshape(result.lo.shape) for part in other)
    decoration = decoration * result.discontinuous
    return inheriting(Ends(np.maximum(lo, result.lo), np.minimum(hi, result.hi), decoration), [])


def solve(primitive: Primitive, a: Interval, b: Interval) -> Number:
    if not a.size or not b.size:
        return a._constant(np.zeros(primitive.result_shape([a.shape, b.shape], None)))
    if a.shape[-1] == 1:
        return _eliminated(primitive, [a, b])
    (matrix, _), (right, usable) = _bounded(a._ends), _bounded(b._ends, -2)
    found = preconditioning.solve(matrix, right)
    decoration = _worst(a._ends) | _worst(b._ends, -2) | UNDEFINED * ~found.proved
    result = Ends(*_unless(usable, found.lo, found.hi), decoration)
    found = found._replace(proved=found.proved & usable)
    return make_interval(_with_elimination(result, found, primitive, [a, b]))


def _product(x: Ends) -> Ends:
    """Along the last axis. The exponents are summed apart, so that only the result can overflow."""
    total: Any = 0
    while True:
        _, exponent = np.frexp(sizes(x[:2]))
        x = Ends(*rounding.times_power_of_two(x[:2], -exponent), x.decoration)
        total, length = total + np.sum(exponent, -1, keepdims=True), x.lo.shape[-1]
        if length == 1:
            return Ends(*rounding.times_power_of_two(x[:2], total), x.decoration)
        pairs = zip(x, (1.0, 1.0, False), strict=True)
        even = [np.insert(part, [0] * (length % 2), one, -1) for part, one in pairs]
        x = apply("multiply", [Ends(*(part[..., i::2] for part in even)) for i in (0, 1)])


def _of_factors(name: str, factors: Ends) -> Ends:
    if name == "log":
        total = sum_last(apply("log", [apply("absolute", [factors])]))
        return Ends(*(part[..., None] for part in total))
    return _product(apply("sign", [factors]) if name == "sign" else factors)


def determinant(part: str, primitive: Primitive, a: Interval) -> Number:
    """`part` is "value", "sign", or "log" for the logarithm of the size."""
    if a.shape[-1] <= 2 or not a.size:  # the formula reads each entry once
        return _eliminated(primitive, [a])
    matrix, usable = _bounded(a._ends)
    found = preconditioning.determinant_factors(matrix)
    lo, hi = _unless(usable, found.lo, found.hi)
    result = _of_factors(part, Ends(lo, hi, np.broadcast_to(_worst(a._ends), lo.shape)))
    return make_interval(_with_elimination(result, found, primitive, [a]))


def cholesky(primitive: Primitive, a: Interval) -> Number:
    """All entries are continuous if every member is proved positive definite, and else none is."""
    if not a.size:
        return a._constant(np.zeros(primitive.result_shape([a.shape], None)))
    given, on_diagonal = _symmetric(a._ends, lower=True), np.eye(a.shape[-1], dtype=bool)
    matrix, _ = _bounded(given)
    found = preconditioning.cholesky(matrix)
    least: Floats = 0.0  # no pivot is below the least eigenvalue
    if not np.all(found.proved & (found.defect < _NARROW)):
        least = np.maximum(spectrum(matrix).values[0][..., :1], 0.0)
    diagonal = np.diagonal(given.hi, 0, *_MATRIX)[..., None]
    longest = np.tril(np.broadcast_to(rounding.sqrt(diagonal)[1], a.shape))  # a row's length
    lo = np.maximum(found.lo, np.where(on_diagonal, rounding.sqrt(least)[0], -longest))
    decoration = _worst(given) | UNDEFINED * ~(found.proved | (least > 0))
    result = Ends(lo, np.minimum(found.hi, longest), decoration)
    result = _with_elimination(result, found, primitive, [a])
    return _packed(result._replace(decoration=_worst(result)))


def eigenvalues(lower: bool, primitive: Primitive, a: Interval) -> Number:
    """With them come eigenvectors of either sign, which serve only the rule of the derivative."""
    if not a.size:
        return a._constant(np.zeros(primitive.result_shape([a.shape], None)))
    given = _symmetric(a._ends, lower)
    (matrix, usable), decoration = _bounded(given), _worst(given)
    values, vectors, simple = spectrum(matrix)
    defined = np.where(all_entries(~given.empty), 0.0, np.nan)
    lo, hi = _unless(usable, *values)
    low, high = (np.clip(end, -1, 1) for end in _unless(usable, *vectors))
    return _packed(
        Ends(lo + defined, hi + defined, decoration),
        Ends(low + defined, high + defined, decoration | JUMPS * ~(simple & usable)),
    )


def _packed(*results: Ends) -> Interval:
    """Matrices flattened and joined, as a decomposition gives them."""
    flat = [[x.reshape(*x.shape[:-2], -1) for x in np.broadcast_arrays(*y)] for y in results]
    return make_interval(Ends(*(np.concatenate(parts, -1) for parts in zip(*flat, strict=True))))
