"""Arrays of intervals as midpoints and radii, for the linear algebra between the kernels' calls.

Each operation computes its midpoint to nearest, and adds a bound on that rounding to the radius. A
sum of k products, in any order, errs by less than k / 2 times `_EPS` times the sum of their sizes.
Each radius is itself raised by more than its own roundings, and by `_TINY` where it can underflow.

An overflow or an unbounded operand leaves ends that are infinite or NaN, so callers must take NaN
for "nothing is known". They also switch NumPy's warnings off, and round to nearest.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from dualad.verified._boxes import Floats

_EPS, _TINY = 2.0**-52, 2.0**-1000
_UP = 1 + 4 * _EPS


class _HasEnds(Protocol):
    @property
    def lo(self) -> Floats: ...
    @property
    def hi(self) -> Floats: ...


class Ball:
    __slots__ = ("mid", "rad")
    __array_ufunc__ = None  # so that NumPy leaves `array + ball` to us

    def __init__(self, mid: Floats, rad: Floats | None = None) -> None:
        """A `rad` of None stands for exact numbers."""
        self.mid, self.rad = mid, rad

    @staticmethod
    def around(x: _HasEnds) -> Ball:
        mid = x.lo / 2 + x.hi / 2
        return Ball(mid, np.maximum(x.hi - mid, mid - x.lo) * _UP)

    @property
    def radius(self) -> Floats:
        return np.zeros_like(self.mid) if self.rad is None else self.rad

    @property
    def lo(self) -> Floats:
        return self.mid - (self.radius + _EPS * abs(self.mid)) * _UP

    @property
    def hi(self) -> Floats:
        return self.mid + (self.radius + _EPS * abs(self.mid)) * _UP

    @property
    def size(self) -> Floats:
        """No member has a greater absolute value."""
        return abs(self.mid) if self.rad is None else (abs(self.mid) + self.rad) * _UP

    def __getitem__(self, key: Any) -> Ball:
        return Ball(self.mid[key], None if self.rad is None else self.rad[key])

    def __neg__(self) -> Ball:
        return Ball(-self.mid, self.rad)

    def __add__(self, other: Ball | Floats) -> Ball:
        other = _ball(other)
        mid = self.mid + other.mid
        return _with_errors(mid, _EPS * abs(mid), self.rad, other.rad)

    def __sub__(self, other: Ball | Floats) -> Ball:
        return self + -other

    def __rsub__(self, other: Floats) -> Ball:
        return -self + other

    def __mul__(self, other: Ball | Floats) -> Ball:
        return _product(np.multiply, self, _ball(other), 1)

    def __matmul__(self, other: Ball | Floats) -> Ball:
        return _product(np.matmul, self, _ball(other), self.mid.shape[-1])

    def __rmatmul__(self, other: Floats) -> Ball:
        return Ball(other) @ self

    __radd__, __rmul__ = __add__, __mul__

    def sum(self) -> Ball:
        """Along the last axis."""
        return _product(lambda a, _: total(a), self, Ball(np.ones(())), self.mid.shape[-1])


def total(x: Floats) -> Floats:
    """The rounded sum along the last axis. For a short axis it is much faster than `np.sum`."""
    return np.einsum("...i->...", x)


def total_above(sizes: Floats) -> Floats:
    """An upper bound on the sum, along the last axis, of numbers that are not negative."""
    return total(sizes) * (1 + (sizes.shape[-1] + 1) * _EPS)


def above(x: Floats) -> Floats:
    """An upper bound on a number of which `x` is the nearest double."""
    return np.nextafter(x, np.inf)


def below(x: Floats) -> Floats:
    return np.nextafter(x, -np.inf)


def times(matrices: Ball | Floats, vectors: Ball | Floats) -> Ball:
    """Each matrix times its vector."""
    return (_ball(matrices) @ vectors[..., None])[..., 0]


def _ball(x: Ball | Floats) -> Ball:
    return x if isinstance(x, Ball) else Ball(x)


def _with_errors(mid: Floats, rad: Floats, *errors: Floats | None, terms: int = 0) -> Ball:
    for error in errors:
        if error is not None:
            rad = rad + error
    return Ball(mid, rad * (_UP + terms * _EPS))


def _product(multiply: Any, a: Ball, b: Ball, terms: int) -> Ball:
    size_a, size_b = abs(a.mid), abs(b.mid)
    return _with_errors(
        multiply(a.mid, b.mid),
        multiply(size_a, size_b) * (terms * _EPS) + _TINY,
        None if b.rad is None else multiply(size_a, b.rad),
        None if a.rad is None else multiply(a.rad, b.size),
        terms=terms,
    )
