"""The twins of `PPoly`, its cubic subclasses and `BPoly`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.interpolate as theirs

from dualad._numpy.composing import constant, has_numbers
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, require, sample, tables
from dualad.scipy._classes import own, replaced, stored, twin_class, twin_routine
from dualad.scipy._interpolation import bsplines, piecewise
from dualad.scipy._interpolation.knots import integral, require_periodic, require_rising, to_axis
from dualad.scipy._solving import with_derivatives


def _with_coefficients(spline: Any, kind: Any, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
    kind.__init__(spline, sample(c), sample(x, rising=True), extrapolate, axis)
    c, x = arrays(c, x)
    require_rising(x, strictly=False)
    stored(spline, c=np.moveaxis(c, (axis, axis + 1), (0, 1)), x=x)


def _value(spline: Any, c: Any, knots: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    # Each derivative of a cubic Hermite spline costs it a degree, and an order of smoothness.
    is_hermite = isinstance(spline, theirs.CubicHermiteSpline)
    smoothness = len(c) - 3 - nu if is_hermite else -1
    y = piecewise.evaluate(piecewise.derivative(c, nu), knots, x, extrapolate, smoothness)
    return to_axis(y, np.ndim(x), spline.axis)


def _integral(spline: Any, c: Any, knots: Any, a: Any, b: Any, extrapolate: Any) -> Any:
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    c, is_periodic = piecewise.antiderivative(c, knots, 1), extrapolate == "periodic"

    def antiderivative(x: Any) -> Any:
        return piecewise.evaluate(c, knots, x, bool(extrapolate), 0)

    return integral(antiderivative, a, b, (knots[0], knots[-1]) if is_periodic else None)


@twin_class("c", "x")
class PPoly(theirs.PPoly):  # type: ignore[misc]
    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        _with_coefficients(self, theirs.PPoly, c, x, extrapolate, axis)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        c, knots, x = tables(self.c, self.x, x)
        return _value(self, c, knots, x, nu, extrapolate)

    def derivative(self, nu: int = 1) -> Any:
        c, knots = arrays(self.c, self.x)
        if nu >= 0:
            return replaced(self, c=piecewise.derivative(c, nu))
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return replaced(self, c=piecewise.antiderivative(c, knots, -nu), extrapolate=extrapolate)

    def antiderivative(self, nu: int = 1) -> Any:
        return PPoly.derivative(self, -nu)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        c, knots, a, b = tables(self.c, self.x, a, b)
        return _integral(self, c, knots, a, b, extrapolate)

    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        c, knots = (np.array(constant(v)) for v in (self.c, self.x))
        if c.ndim > 2:
            raise no_rule("the roots of a spline with several columns")
        plain = theirs.PPoly.construct_fast(c, knots, self.extrapolate)
        roots = plain.solve(float(constant(y)), discontinuity, extrapolate)
        if not roots.size:
            return roots
        return with_derivatives(lambda x: PPoly.__call__(self, x, 0, True) - y, roots, "solve", 0)

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Any:
        return PPoly.solve(self, 0.0, discontinuity, extrapolate)

    @classmethod
    def construct_fast(cls, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Any:
        made = object.__new__(cls)
        _with_coefficients(made, theirs.PPoly, c, x, extrapolate, 0)
        return stored(own(made), axis=axis)

    @classmethod
    def from_spline(cls, tck: Any, extrapolate: Any = None) -> Any:
        is_object = isinstance(tck, theirs.BSpline)
        extrapolate = tck.extrapolate if is_object and extrapolate is None else extrapolate
        *parts, k = (tck.t, tck.c, tck.k) if is_object else tck
        t, c = arrays(*parts)
        rows = [bsplines.evaluate(t, c, k, t[:-1], n) / math.factorial(n) for n in range(k + 1)]
        return PPoly(np.stack(rows[::-1]), t, extrapolate)


@twin_class("c", "x")
class BPoly(theirs.BPoly):  # type: ignore[misc]
    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        _with_coefficients(self, theirs.BPoly, c, x, extrapolate, axis)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        c, knots, x = tables(self.c, self.x, x)
        return _value(self, piecewise.from_bernstein(c, knots), knots, x, nu, extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        c, knots, a, b = tables(self.c, self.x, a, b)
        return _integral(self, piecewise.from_bernstein(c, knots), knots, a, b, extrapolate)


def _data(spline: Any, x: Any, *values: Any) -> list[Any]:
    """The knots, and the values with their first axis along those."""
    x, *rest = arrays(x, *values)
    require_rising(x)
    for v in rest:
        if not has_numbers(v):
            require(np.isfinite(v), ValueError("`y` must contain only finite values."))
    return [x, *(np.moveaxis(v, spline.axis, 0) for v in rest)]


@twin_class("c", "x")
class CubicHermiteSpline(theirs.CubicHermiteSpline, PPoly):  # type: ignore[misc]
    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        checked = sample(x, rising=True), sample(y), sample(dydx)
        theirs.CubicHermiteSpline.__init__(self, *checked, axis, extrapolate)
        x, y, dydx = _data(self, x, y, dydx)
        stored(self, c=piecewise.hermite(x, y, dydx), x=x)


_NAMED_ENDS = {"clamped": (1, 0.0), "natural": (2, 0.0)}


@twin_class("c", "x")
class CubicSpline(theirs.CubicSpline, CubicHermiteSpline):  # type: ignore[misc]
    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        is_one = isinstance(bc_type, str)
        ends = [bc_type] * 2 if is_one else list(bc_type)
        checked = (
            bc_type if is_one else [e if isinstance(e, str) else [*map(sample, e)] for e in ends]
        )
        theirs.CubicSpline.__init__(self, sample(x, True), sample(y), axis, checked, extrapolate)
        ends = [
            _NAMED_ENDS.get(e, e) if isinstance(e, str) else (e[0], *arrays(e[1])) for e in ends
        ]
        x, y = _data(self, x, y)
        if is_one and bc_type == "periodic":
            require_periodic(y)
        stored(self, c=piecewise.hermite(x, y, piecewise.spline_slopes(x, y, *ends)), x=x)


@twin_class("c", "x")
class PchipInterpolator(theirs.PchipInterpolator, CubicHermiteSpline):  # type: ignore[misc]
    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        theirs.PchipInterpolator.__init__(self, sample(x, True), sample(y), axis, extrapolate)
        x, y = _data(self, x, y)
        stored(self, c=piecewise.hermite(x, y, piecewise.monotone_slopes(x, y)), x=x)


@twin_class("c", "x")
class Akima1DInterpolator(theirs.Akima1DInterpolator, CubicHermiteSpline):  # type: ignore[misc]
    def __init__(
        self, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
    ) -> None:
        options = {"method": method, "extrapolate": extrapolate}
        theirs.Akima1DInterpolator.__init__(self, sample(x, True), sample(y), axis, **options)
        x, y = _data(self, x, y)
        slopes = piecewise.akima_slopes(x, y, is_modified=method == "makima")
        stored(self, c=piecewise.hermite(x, y, slopes), x=x)


@twin_routine(theirs.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    spline = PchipInterpolator(xi, yi, axis)
    return [spline(x, order) for order in der] if np.ndim(der) else spline(x, der)
