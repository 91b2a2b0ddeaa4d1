"""The twins of the classes that look up tables: `interp1d`, and those for grids and surfaces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate as theirs
from scipy.interpolate._fitpack2 import _DerivedBivariateSpline

from dualad._numpy.composing import constant, has_numbers, numbers_of
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, nan_unless, plain, require, sample, tables, with_axes
from dualad.scipy._classes import CLASSES, stored, twin_class, twin_routine
from dualad.scipy._interpolation import bsplines, piecewise
from dualad.scipy._interpolation.knots import (
    clamped,
    is_between,
    piece,
    require_rising,
    to_axis,
)
from dualad.scipy._interpolation.spline_classes import (
    BSpline,
    make_interp_spline,
    require_no_smoothing,
    through,
)
from dualad.scipy._twins import any_values


def _nearest(knots: Any, x: Any, side: str = "left") -> Any:
    return piece(knots[1:] / 2 + knots[:-1] / 2, x, -1, side)


def _look_up(kind: str, knots: Any, y: Any, x: Any) -> Any:
    if kind == "linear":
        return bsplines.evaluate(bsplines.not_a_knot(knots, 1), y, 1, x)
    if kind == "previous":
        return y[piece(knots[1:], x, -1)]
    if kind == "next":
        return y[piece(knots[:-1], x, -1, "left")]
    return y[_nearest(knots, x, "left" if kind == "nearest" else "right")]


@twin_class("x", "y", "fill_value")
class interp1d(theirs.interp1d):  # type: ignore[misc]
    _spline: Any

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: Any = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        is_pair = isinstance(fill_value, tuple) and len(fill_value) == 2
        fill = tuple(map(sample, fill_value)) if is_pair else sample(fill_value)
        checked = sample(x, rising=True), sample(y), kind, axis, copy, bounds_error, fill
        theirs.interp1d.__init__(self, *checked, assume_sorted)
        self.x, self.y = arrays(x, y)
        require_rising(self.x, strictly=False)
        if not assume_sorted and has_numbers(x):
            order = np.argsort(numbers_of(x), kind="stable")
            self.x, self.y = self.x[order], np.take(self.y, order, axis)
        if any_values(fill_value):
            self._fill_value_orig = tuple(arrays(*fill_value)) if is_pair else arrays(fill_value)[0]
        elif isinstance(fill_value, str) and self._kind in ("previous", "next"):
            first, last = (np.take(self.y, i, axis) for i in (0, -1))  # SciPy fills with these.
            self._fill_value_orig = (np.nan, last) if self._kind == "previous" else (first, np.nan)
        if self._kind == "spline":
            data = np.reshape(np.moveaxis(self.y, axis, 0), (len(self.x), -1))
            self._spline = make_interp_spline(self.x, data, self._spline.k, check_finite=False)

    def __call__(self, x: Any) -> Any:
        knots, y, x = tables(self.x, self.y, x)
        y, fill = np.moveaxis(y, self.axis, 0), self.fill_value
        if self._kind == "spline":
            t, c, x = tables(self._spline.t, self._spline.c, x)
            found = bsplines.evaluate(t, np.reshape(c, (len(c), *y.shape[1:])), self._spline.k, x)
        elif (
            self._kind == "linear" and y.ndim == 1 and y.dtype.kind == "f" and not self._extrapolate
        ):
            found = np.interp(x, knots, y)
        else:
            found = _look_up(self._kind, knots, y, x)
        if self.bounds_error:
            is_outside = (constant(x) < constant(knots[0])) | (constant(x) > constant(knots[-1]))
            require(~is_outside, ValueError("A value in x_new is outside the interpolation range."))
        elif not self._extrapolate:
            below, above = arrays(
                *(fill if isinstance(fill, tuple) and len(fill) == 2 else [fill] * 2)
            )
            shape = np.shape(found)
            found = np.where(with_axes(x < knots[0], y.ndim - 1), below, found)
            found = np.where(with_axes(x > knots[-1], y.ndim - 1), above, found).reshape(shape)
        return to_axis(found, np.ndim(x), self.axis)


def coordinates(xi: Any, count: int) -> list[Any]:
    """One array for each dimension, from a tuple of them or an array of points."""
    if isinstance(xi, tuple) and len(xi) > 1:
        parts = list(np.broadcast_arrays(*arrays(*xi)))
    else:
        (points,) = arrays(xi[0] if isinstance(xi, tuple) else xi)
        points = np.reshape(points, (-1, count)) if points.ndim == 1 else points
        parts = [points[..., i] for i in range(points.shape[-1])] if points.ndim else [points]
    if len(parts) != count:
        raise ValueError(f"the points have dimension {len(parts)}, but the grid has {count}")
    return parts


def _tensor_fit(grid: Sequence[Any], values: Any, degrees: Sequence[int], box: Any = None) -> Any:
    """The knots along each axis, and the coefficients of the spline through `values`."""
    knots: list[Any] = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        ends = () if box is None else box[2 * axis : 2 * axis + 2]
        t, c = through(x, np.moveaxis(values, axis, 0), k, *ends)
        knots, values = [*knots, t], np.moveaxis(c, 0, axis)
    return knots, values


def _tensor_value(knots: Any, c: Any, degrees: Any, points: Any, orders: Any = None) -> Any:
    orders = [0] * len(points) if orders is None else list(map(int, orders))
    if len(orders) != len(points) or min(orders) < 0:
        raise ValueError(f"the orders {orders} are not one whole number for each dimension")
    c, *rest = tables(c, *knots, *points)
    each = zip(rest, degrees, rest[len(knots) :], orders, strict=False)
    return bsplines.combine(c, [bsplines.basis(t, int(k), x, order) for t, k, x, order in each])


def _monotone(grid: Sequence[Any], values: Any, points: Sequence[Any]) -> Any:
    """PCHIP along each axis in turn, from the last. The data then differ from point to point."""
    rest, count = values.shape[len(grid) :], np.size(points[0])
    y, column = values[None], np.zeros(count, int)
    for axis in reversed(range(len(grid))):
        knots, x, y = grid[axis], np.ravel(points[axis]), np.moveaxis(y, axis + 1, 0)
        i = piece(knots[1:-1], x, 1)
        c = piecewise.hermite(knots, y, piecewise.monotone_slopes(knots, y))
        y = piecewise.horner((row[i, column] for row in c), with_axes(x - knots[i], y.ndim - 2))
        column = np.arange(count)
    return np.reshape(y, (*np.shape(points[0]), *rest))


_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


@twin_class("grid", "values", "fill_value")
class RegularGridInterpolator(theirs.RegularGridInterpolator):  # type: ignore[misc]
    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        checked = [sample(x, rising=True) for x in points]
        theirs.RegularGridInterpolator.__init__(
            self, checked, sample(values), "linear", bounds_error, sample(fill_value)
        )
        values, *grid = arrays(values, *points)
        for axis, x in enumerate(checked):
            require_rising(grid[axis])
            if x[-1] < x[0]:
                grid[axis], values = grid[axis][::-1], np.flip(values, axis)
        stored(self, grid=tuple(grid), values=values, fill_value=fill_value, method=method)
        self._fit = _fit_of(self, method)

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        method, count = self.method if method is None else method, len(self.grid)
        values, *rest = tables(self.values, *self.grid, *coordinates(xi, count))
        grid, points = rest[:count], rest[count:]
        if nu is not None and method not in _DEGREES:
            raise ValueError(f"Can only compute derivatives for {list(_DEGREES)}, not {method!r}.")
        if method == "linear":
            knots = [bsplines.not_a_knot(x, 1) for x in grid]
            found = _tensor_value(knots, values, [1] * count, points)
        elif method == "nearest":
            found = values[tuple(map(_nearest, grid, points))]
        elif method == "pchip":
            found = _monotone(grid, values, points)
        else:
            fit = getattr(self, "_fit", None) if method == self.method else None
            knots, c, degrees = fit or _fit_of(self, method)
            found = _tensor_value(knots, c, degrees, points, nu)
        for x, knots in zip(points, grid, strict=True):
            if self.bounds_error:
                error = ValueError("One of the requested xi is out of bounds")
                require(is_between(x, knots[0], knots[-1]), error)
            elif self.fill_value is not None:
                is_outside = with_axes((x < knots[0]) | (x > knots[-1]), values.ndim - count)
                found = np.where(is_outside, self.fill_value, found)
        return found


def _fit_of(table: Any, method: str) -> Any:
    """The knots, coefficients and degrees for a method that needs them, and else None."""
    if method in ("linear", "nearest", "pchip"):
        return None
    if method.removesuffix("_legacy") not in _DEGREES:
        raise ValueError(f"Method '{method}' is not defined")
    spline, k = getattr(table, "_spline", None), _DEGREES[method.removesuffix("_legacy")]
    if spline is not None and method == table.method and not any_values(table.values):
        return spline.t, spline.c, spline.k  # SciPy solves only roughly, and this has its values.
    if min(map(len, table.grid)) <= k:
        raise ValueError(f"The method {method} requires at least {k + 1} points per dimension.")
    degrees = [k] * len(table.grid)
    return *_tensor_fit(table.grid, arrays(table.values)[0], degrees), degrees


@twin_routine(theirs.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    method = "cubic_legacy" if method == "splinef2d" else method
    return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)


@twin_class("c")
class NdBSpline(theirs.NdBSpline):  # type: ignore[misc]
    def __init__(self, t: Any, c: Any, k: Any, *, extrapolate: Any = None) -> None:
        if (given := plain(t)) is None:
            raise no_rule("NdBSpline in its knots")
        theirs.NdBSpline.__init__(self, given, sample(c), k, extrapolate=extrapolate)
        stored(self, c=arrays(c)[0])

    def __call__(self, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
        points = coordinates(arrays(xi)[0][None], len(self.t))
        found = _tensor_value(self.t, self.c, self.k, points, nu)
        if not (self.extrapolate if extrapolate is None else extrapolate):
            for t, k, x in zip(self.t, self.k, points, strict=True):
                is_inside = is_between(x, *bsplines.ends(t, k))
                found = nan_unless(with_axes(is_inside, self.c.ndim - len(points)), found)
        return found[0]


def _surface(tck: Any, degrees: Any) -> tuple[list[Any], Any]:
    *knots, c = tables(*tck[:3])
    rows, columns = (len(t) - k - 1 for t, k in zip(knots, degrees, strict=True))
    return knots, np.reshape(c[: rows * columns], (rows, columns))


def _on_surface(tck: Any, degrees: Any, x: Any, y: Any, orders: Any, grid: bool) -> Any:
    """FITPACK moves a point from outside to the edge."""
    if any(orders) and not all(0 <= n < k for n, k in zip(orders, degrees, strict=True)):
        raise ValueError(f"the orders {orders} must be less than the degrees {degrees}")
    knots, c = _surface(tck, degrees)
    points = [
        clamped(v, *bsplines.ends(t, k))
        for v, t, k in zip(arrays(x, y), knots, degrees, strict=True)
    ]
    if not grid:
        return _tensor_value(knots, c, degrees, np.broadcast_arrays(*points), orders)
    for v, given, t, k, order in zip(points, arrays(x, y), knots, degrees, orders, strict=True):
        error = ValueError("x and y must increase when `grid` is True")
        require(np.diff(np.ravel(constant(given))) >= 0, error)
        c = _tensor_value([t], c, [k], [np.ravel(v)], [order]).T
    return c


@twin_routine(theirs.bisplev)
def bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    found = _on_surface(tck, tuple(tck[3:]), x, y, (dx, dy), grid=True)
    return found if len(found) > 1 else found[0] if found.size > 1 else found[0, 0]


@twin_class("tck")
class BivariateSpline(theirs.BivariateSpline):  # type: ignore[misc]
    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        return _on_surface(self.tck, self.degrees, x, y, (dx, dy), grid)

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return _on_surface(self.tck, self.degrees, xi, yi, (dx, dy), grid=False)

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
        knots, c = _surface(self.tck, self.degrees)
        for t, k, limits in zip(knots, self.degrees, [(xa, xb), (ya, yb)], strict=True):
            c = BSpline(t, c, k).integrate(*limits, extrapolate=False)
        return c

    def partial_derivative(self, dx: int, dy: int) -> Any:
        if (dx or dy) and not (0 <= dx < self.degrees[0] and 0 <= dy < self.degrees[1]):
            raise ValueError(f"the orders must be less than the degrees {self.degrees}")
        (tx, ty), c = _surface(self.tck, self.degrees)
        tx, c, kx = bsplines.derivative(tx, c, self.degrees[0], dx)
        ty, c, ky = bsplines.derivative(ty, c.T, self.degrees[1], dy)
        return stored(
            object.__new__(BivariateSpline), tck=(tx, ty, np.ravel(c.T)), degrees=(kx, ky)
        )

    def get_knots(self) -> Any:
        return self.tck[:2]

    def get_coeffs(self) -> Any:
        return self.tck[2]


CLASSES[_DerivedBivariateSpline] = BivariateSpline


@twin_class("tck")
class RectBivariateSpline(theirs.RectBivariateSpline, BivariateSpline):  # type: ignore[misc]
    def __init__(
        self,
        x: Any,
        y: Any,
        z: Any,
        bbox: Any = (None,) * 4,
        kx: int = 3,
        ky: int = 3,
        s: Any = 0,
        maxit: int = 20,
    ) -> None:
        require_no_smoothing("RectBivariateSpline", s)
        checked = sample(x, rising=True), sample(y, rising=True), sample(z), [*map(sample, bbox)]
        theirs.RectBivariateSpline.__init__(self, *checked, kx, ky)
        x, y, z = arrays(x, y, z)
        knots, c = _tensor_fit([np.ravel(x), np.ravel(y)], z, (kx, ky), bbox)
        self.tck = *knots, np.ravel(c)


@twin_class("tck")
class SmoothBivariateSpline(theirs.SmoothBivariateSpline, BivariateSpline):  # type: ignore[misc]
    """SciPy's `SmoothBivariateSpline`, differentiable in the points at which it is called."""


@twin_class("tck")
class LSQBivariateSpline(theirs.LSQBivariateSpline, BivariateSpline):  # type: ignore[misc]
    """SciPy's `LSQBivariateSpline`, differentiable in the points at which it is called."""
