"""Twins of `scipy.interpolate`: derivatives in the points, the data and the knots."""

import scipy.interpolate as theirs

from dualad.scipy._interpolation.polynomial_classes import (
    Akima1DInterpolator,
    BPoly,
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    PPoly,
    pchip_interpolate,
)
from dualad.scipy._interpolation.scattered_classes import (
    BarycentricInterpolator,
    LinearNDInterpolator,
    RBFInterpolator,
    griddata,
)
from dualad.scipy._interpolation.spline_classes import (
    BSpline,
    InterpolatedUnivariateSpline,
    LSQUnivariateSpline,
    UnivariateSpline,
    make_interp_spline,
    make_lsq_spline,
    splantider,
    splder,
    splev,
    splint,
    splrep,
)
from dualad.scipy._interpolation.table_classes import (
    BivariateSpline,
    LSQBivariateSpline,
    NdBSpline,
    RectBivariateSpline,
    RegularGridInterpolator,
    SmoothBivariateSpline,
    bisplev,
    interp1d,
    interpn,
)
from dualad.scipy._twins import otherwise_from

__all__ = [
    "Akima1DInterpolator",
    "BPoly",
    "BSpline",
    "BarycentricInterpolator",
    "BivariateSpline",
    "CubicHermiteSpline",
    "CubicSpline",
    "InterpolatedUnivariateSpline",
    "LSQBivariateSpline",
    "LSQUnivariateSpline",
    "LinearNDInterpolator",
    "NdBSpline",
    "PPoly",
    "PchipInterpolator",
    "RBFInterpolator",
    "RectBivariateSpline",
    "RegularGridInterpolator",
    "SmoothBivariateSpline",
    "UnivariateSpline",
    "bisplev",
    "griddata",
    "interp1d",
    "interpn",
    "make_interp_spline",
    "make_lsq_spline",
    "pchip_interpolate",
    "splantider",
    "splder",
    "splev",
    "splint",
    "splrep",
]
__getattr__, __dir__ = otherwise_from(theirs, __all__)
