"""The twins of the interpolators whose data need not lie on a grid."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.interpolate as theirs

from dualad._numpy.composing import constant, numbers_of
from dualad.errors import no_rule
from dualad.scipy._arguments import arrays, plain, sample, with_axes
from dualad.scipy._classes import twin_class, twin_routine
from dualad.scipy._interpolation.knots import to_axis
from dualad.scipy._interpolation.table_classes import coordinates, interp1d


@twin_class("xi", "yi")
class BarycentricInterpolator(theirs.BarycentricInterpolator):  # type: ignore[misc]
    def __init__(self, xi: Any, yi: Any = None, axis: int = 0, **options: Any) -> None:
        if (given := plain((xi, options))) is None:
            raise no_rule("BarycentricInterpolator in its nodes or weights")
        theirs.BarycentricInterpolator.__init__(self, given[0], None, axis, **given[1])
        BarycentricInterpolator.set_yi(self, yi, axis)

    def set_yi(self, yi: Any, axis: Any = None) -> None:
        theirs.BarycentricInterpolator.set_yi(self, sample(yi), axis)
        self.yi = np.reshape(np.moveaxis(arrays(yi)[0], self._y_axis, 0), (len(self.xi), -1))

    def __call__(self, x: Any) -> Any:
        """Both sums are scaled by the distance to the nearest node, and so are smooth at it."""
        x, nodes, weights, y = arrays(x, self.xi, self.wi, self.yi)
        gaps = with_axes(x, 1) - nodes
        is_nearest = np.arange(len(nodes)) == with_axes(np.argmin(abs(constant(gaps)), -1), 1)
        least = np.sum(np.where(is_nearest, gaps, 0.0), -1, keepdims=True)
        terms = weights * np.where(is_nearest, 1.0, least / np.where(is_nearest, 1.0, gaps))
        found = terms @ y / np.sum(terms, -1, keepdims=True)
        return to_axis(np.reshape(found, x.shape + self._y_extra_shape), x.ndim, self._y_axis)


@twin_class("values", "fill_value")
class LinearNDInterpolator(theirs.LinearNDInterpolator):  # type: ignore[misc]
    values: Any

    def __init__(
        self, points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False
    ) -> None:
        if (given := plain([points])) is None:
            raise no_rule("LinearNDInterpolator in the points of its data")
        checked = sample(values), sample(fill_value)
        theirs.LinearNDInterpolator.__init__(self, *given, *checked, rescale)
        values, self.fill_value = arrays(values, fill_value)
        self.values = np.reshape(values, self.values.shape)

    def __call__(self, *args: Any) -> Any:
        mesh, count = self.tri, self.tri.ndim
        points = np.stack(coordinates(args if len(args) > 1 else args[0], count), -1)
        points = points if self.scale is None else (points - self.offset) / self.scale
        found = mesh.find_simplex(numbers_of(points))
        affine = mesh.transform[found]
        shares = np.sum(affine[..., :-1, :] * (points - affine[..., -1, :])[..., None, :], -1)
        shares = np.concatenate([shares, 1 - np.sum(shares, -1, keepdims=True)], -1)
        mean = np.sum(shares[..., None] * self.values[mesh.simplices[found]], -2)
        mean = np.where(found[..., None] < 0, self.fill_value, mean)
        return np.reshape(mean, found.shape + self.values_shape)


@twin_routine(theirs.griddata)
def griddata(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    fill_value: Any = np.nan,
    rescale: bool = False,
) -> Any:
    if arrays(points)[0].size == len(values):
        fill_value = "extrapolate" if method == "nearest" else fill_value
        curve = interp1d(np.ravel(*arrays(points)), values, method, 0, True, False, fill_value)
        return curve(xi[0] if isinstance(xi, tuple) else xi)
    if method != "linear":
        raise no_rule(f"griddata with the method {method!r}")
    return LinearNDInterpolator(points, values, fill_value, rescale)(xi)


#: The radial functions, of the square of the distance. Those with a root in them vanish at 0.
_RADIAL: dict[str, Any] = {
    "linear": lambda s: -np.sqrt(s),
    "thin_plate_spline": lambda s: s * np.log(s) / 2,
    "cubic": lambda s: s**1.5,
    "quintic": lambda s: -(s**2.5),
}
_SMOOTH_RADIAL: dict[str, Any] = {
    "multiquadric": lambda s: -np.sqrt(1 + s),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(1 + s),
    "inverse_quadratic": lambda s: 1 / (1 + s),
    "gaussian": lambda s: np.exp(-s),
}


def _features(rbf: Any, x: Any) -> Any:
    """For each point, the radial functions and then the monomials."""
    if rbf.neighbors is not None or np.dtype(rbf.d_dtype).kind == "c":
        raise no_rule("RBFInterpolator with neighbors, or with complex data")
    squares = np.sum(np.square(x[:, None] - rbf.y), -1) * rbf.epsilon**2
    if rbf.kernel in _RADIAL:
        is_centre = constant(squares) == 0
        radial = np.where(is_centre, 0.0, _RADIAL[rbf.kernel](np.where(is_centre, 1.0, squares)))
    else:
        radial = _SMOOTH_RADIAL[rbf.kernel](squares)
    monomials = np.prod(((x - rbf._shift) / rbf._scale)[:, None] ** rbf.powers, -1)
    return np.concatenate([radial, monomials], 1)


@twin_class("_coeffs")
class RBFInterpolator(theirs.RBFInterpolator):  # type: ignore[misc]
    def __init__(
        self,
        y: Any,
        d: Any,
        neighbors: Any = None,
        smoothing: Any = 0.0,
        kernel: str = "thin_plate_spline",
        epsilon: Any = None,
        degree: Any = None,
    ) -> None:
        checked = numbers_of(y), sample(d), neighbors, sample(smoothing), kernel, sample(epsilon)
        theirs.RBFInterpolator.__init__(self, *checked, degree)
        self.y, d, smoothing, self.epsilon = arrays(
            y, d, smoothing, 1 if epsilon is None else epsilon
        )
        self.d, self.smoothing = np.reshape(d, (len(d), -1)), np.broadcast_to(smoothing, len(d))
        n, more = len(d), (0, len(self.powers))
        top = _features(self, self.y) + np.pad(np.diag(self.smoothing), [(0, 0), more])
        matrix = np.concatenate([top, np.pad(top[:, n:].T, [(0, 0), more])])
        self._coeffs = np.linalg.solve(matrix, np.pad(self.d, [more, (0, 0)]))

    def __call__(self, x: Any) -> Any:
        (x,) = arrays(x)
        if x.shape[1:] != self.y.shape[1:]:
            raise ValueError(f"`x` must have the shape (n, {self.y.shape[1]}), not {x.shape}")
        return np.reshape(_features(self, x) @ self._coeffs, (len(x), *self.d_shape))
