"""The twins of `BSpline`, of the routines that fit one, and of FITPACK's curves."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.interpolate as theirs

from dualad._numpy.composing import has_numbers
from dualad.errors import needs_numbers, no_rule
from dualad.scipy._arguments import arrays, require, sample, tables
from dualad.scipy._classes import own, replaced, stored, twin_class, twin_routine
from dualad.scipy._interpolation import bsplines
from dualad.scipy._interpolation.knots import (
    clamped,
    integral,
    is_between,
    require_periodic,
    require_rising,
    to_axis,
)


def _integral(t: Any, c: Any, k: int, a: Any, b: Any, extrapolate: Any) -> Any:
    t, c, a, b = tables(t, c, a, b)
    ends = bsplines.ends(t, k)
    if not extrapolate:  # The spline counts as zero outside.
        a, b = clamped(a, *ends), clamped(b, *ends)
    antiderivative = functools.partial(bsplines.evaluate, *bsplines.derivative(t, c, k, -1))
    return integral(antiderivative, a, b, ends if extrapolate == "periodic" else None)


def _derivative(t: Any, c: Any, k: int, order: int) -> tuple[Any, Any, int]:
    t, c, k = bsplines.derivative(*arrays(t, c), k, order)  # type: ignore[call-arg]
    return t, bsplines.padded(t, c), k


@twin_class("t", "c")
class BSpline(theirs.BSpline):  # type: ignore[misc]
    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        theirs.BSpline.__init__(self, sample(t, rising=True), sample(c), k, extrapolate, axis)
        t, c = arrays(t, c)
        require_rising(t, strictly=False)
        stored(self, t=t, c=np.moveaxis(c, self.axis, 0))

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        t, c, x = tables(self.t, self.c, x)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return to_axis(bsplines.evaluate(t, c, self.k, x, nu, extrapolate), np.ndim(x), self.axis)

    def derivative(self, nu: int = 1) -> Any:
        t, c, k = _derivative(self.t, self.c, self.k, nu)
        return replaced(self, t=t, c=c, k=k)

    def antiderivative(self, nu: int = 1) -> Any:
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return stored(BSpline.derivative(self, -nu), extrapolate=extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return _integral(self.t, self.c, self.k, a, b, extrapolate)

    @classmethod
    def construct_fast(cls, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Any:
        return stored(BSpline(t, c, k, extrapolate), axis=axis)

    @classmethod
    def basis_element(cls, t: Any, extrapolate: Any = True) -> Any:
        (t,), k = arrays(t), len(t) - 2
        t = np.concatenate([np.broadcast_to(t[0] - 1, k), t, np.broadcast_to(t[-1] + 1, k)])
        return BSpline(t, np.eye(len(t))[k], k, extrapolate)


def _conditions(end: Any) -> list[Any]:
    if isinstance(end, str):
        return [({"clamped": 1, "natural": 2}[end], 0.0)]
    return [] if end is None else [(order, *arrays(value)) for order, value in end]


def _require_numbers(routine: str, *knots: Any) -> None:
    if not has_numbers(*knots):
        raise needs_numbers(f"{routine} with traced points among given knots")


@twin_routine(theirs.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    is_named = bc_type is None or isinstance(bc_type, str)
    checked = (
        bc_type
        if is_named
        else [
            end if end is None or isinstance(end, str) else [(n, sample(v)) for n, v in end]
            for end in bc_type
        ]
    )
    if t is not None:
        _require_numbers("make_interp_spline", x, t)
    sites = np.asarray(sample(x, rising=True), float)
    made = theirs.make_interp_spline(sites, sample(y), k, sample(t), checked, axis, check_finite)
    x, y, t = arrays(x, y, t)
    y, like = np.moveaxis(y, axis, 0), (made.t, sites)
    require_rising(x)
    if k == 0:
        t, c = np.concatenate([x, x[-1:]]), y
    elif k == 1 and t is None:
        t, c = bsplines.not_a_knot(x, 1), y
    elif is_named and bc_type == "periodic":
        require_periodic(y)
        t = bsplines.periodic_knots(x, k)
        c = bsplines.periodic(t, k, x, y, like)
    else:
        ends = [None if bc_type == "not-a-knot" else bc_type] * 2 if is_named else bc_type
        first, last = map(_conditions, ends)
        if t is None:
            is_free = not first and not last
            t = (
                bsplines.not_a_knot(x, k)
                if is_free
                else bsplines.with_ends(x[1:-1], x[0], x[-1], k)
            )
        c = bsplines.interpolating(t, k, x, y, like, first, last)
    return stored(own(made), t=t, c=c)


@twin_routine(theirs.make_lsq_spline)
def make_lsq_spline(
    x: Any,
    y: Any,
    t: Any,
    k: int = 3,
    w: Any = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> Any:
    _require_numbers("make_lsq_spline", x, t)
    checked = *map(sample, (x, y, t)), k, sample(w), axis, check_finite
    made = theirs.make_lsq_spline(*checked, method=method)
    x, y, t, w = arrays(x, y, t, w)
    return stored(own(made), t=t, c=bsplines.least_squares(t, k, x, np.moveaxis(y, axis, 0), w))


# FITPACK's curves, which are tuples (t, c, k) or objects that hold one
def require_no_smoothing(routine: str, s: Any) -> None:
    """FITPACK's search for knots and for the weight of smoothness stops at a loose tolerance."""
    if s is None or s != 0:
        raise no_rule(f"{routine} in its data, unless s=0 (make_lsq_spline has one)")


def through(x: Any, y: Any, k: int, low: Any = None, high: Any = None) -> tuple[Any, Any]:
    """The knots and coefficients of FITPACK's spline through the data."""
    x, y, low, high = arrays(x, y, low, high)
    require_rising(x)
    t, sites = bsplines.not_a_knot(x, k, low, high), sample(x, rising=True)
    return t, bsplines.interpolating(t, k, x, y, (bsplines.not_a_knot(sites, k), sites))


def _curve(x: Any, y: Any, w: Any, k: int, inner: Any, low: Any, high: Any) -> tuple[Any, Any, int]:
    """With `inner` knots it is a fit by least squares."""
    if inner is None:
        t, c = through(x, y, k, low, high)
    else:
        _require_numbers("A fit by least squares", x, inner)
        x, y, w, inner, low, high = arrays(x, y, w, inner, low, high)
        t = bsplines.with_ends(
            inner, x[0] if low is None else low, x[-1] if high is None else high, k
        )
        c = bsplines.least_squares(t, k, x, y, w)
    return t, bsplines.padded(t, c), k


@twin_routine(theirs.splrep)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    if t is None:
        require_no_smoothing("splrep", 0 if s is None and w is None else s)
    if full_output or (per and (t is not None or k % 2 == 0)):
        raise no_rule("splrep with full_output, or periodic with given knots or an even degree")
    checked = sample(x, rising=True), *map(sample, (y, w, xb, xe))
    theirs.splrep(*checked, k, task, s, sample(t), 0, per, quiet)
    if not per:
        return _curve(x, y, w, k, t, xb, xe)
    x, y = arrays(x, y)
    require_rising(x)
    t, sites = bsplines.periodic_knots(x, k), sample(x, rising=True)
    c = bsplines.periodic(t, k, x, y, (bsplines.periodic_knots(sites, k), sites))
    return t, bsplines.padded(t, c), k


def _parts(tck: Any) -> Any:
    return (tck.t, tck.c, tck.k) if isinstance(tck, theirs.BSpline) else tck


_EXTENSIONS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


@twin_routine(theirs.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = _parts(tck)
    if np.ndim(c[0]):  # a curve in space
        return [splev(x, (t, coordinate, k), der, ext) for coordinate in c]
    if not 0 <= der <= k or ext not in _EXTENSIONS.values():
        raise ValueError(f"splev needs 0 <= der <= {k} and 0 <= ext <= 3, not {der} and {ext}")
    t, c, x = tables(t, c, x)
    low, high = bsplines.ends(t, k)
    if ext == 2:
        require(is_between(x, low, high), ValueError("Found x value not in the domain"))
    y = bsplines.evaluate(t, c, k, clamped(x, low, high) if ext == 3 and not der else x, der)
    return np.where((x < low) | (x > high), 0.0, y) if ext == 1 else y


@twin_routine(theirs.splint)
def splint(a: Any, b: Any, tck: Any) -> Any:
    t, c, k = _parts(tck)
    if np.ndim(c[0]):
        return [splint(a, b, (t, coordinate, k)) for coordinate in c]
    return _integral(t, c, k, a, b, False)


@twin_routine(theirs.splder)
def splder(tck: Any, n: int = 1) -> Any:
    if isinstance(tck, theirs.BSpline):
        return BSpline.derivative(tck, n)
    return _derivative(*tck, n)  # type: ignore[call-arg]


@twin_routine(theirs.splantider)
def splantider(tck: Any, n: int = 1) -> Any:
    return BSpline.antiderivative(tck, n) if isinstance(tck, theirs.BSpline) else splder(tck, -n)


def _holding(spline: Any, tck: Any, ext: int) -> Any:
    """`spline` with nothing but this curve, as SciPy's own derivatives are."""
    vars(spline).update(vars(theirs.UnivariateSpline._from_tck(tck, ext)))
    return spline


@twin_class("_eval_args")
class UnivariateSpline(theirs.UnivariateSpline):  # type: ignore[misc]
    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        s: Any = None,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        require_no_smoothing("UnivariateSpline", s)
        InterpolatedUnivariateSpline.__init__(self, x, y, w, bbox, k, ext, check_finite)

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        return splev(x, self._eval_args, nu, self.ext if ext is None else _EXTENSIONS.get(ext, ext))

    def integral(self, a: Any, b: Any) -> Any:
        return splint(a, b, self._eval_args)

    def derivatives(self, x: Any) -> Any:
        return np.stack([splev(x, self._eval_args, n, 2) for n in range(self._eval_args[2] + 1)])

    def derivative(self, n: int = 1) -> Any:
        ext = 1 if self.ext == 3 else self.ext
        return _holding(object.__new__(UnivariateSpline), splder(self._eval_args, n), ext)

    def antiderivative(self, n: int = 1) -> Any:
        return _holding(object.__new__(UnivariateSpline), splder(self._eval_args, -n), self.ext)

    def get_knots(self) -> Any:
        t, _, k = self._eval_args
        return t[k : len(t) - k].copy()

    def get_coeffs(self) -> Any:
        t, c, k = self._eval_args
        return c[: len(t) - k - 1].copy()


@twin_class("_eval_args")
class InterpolatedUnivariateSpline(theirs.InterpolatedUnivariateSpline, UnivariateSpline):  # type: ignore[misc]
    def __init__(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        checked = sample(x, rising=True), sample(y), sample(w), [*map(sample, bbox)]
        ext = theirs.InterpolatedUnivariateSpline(*checked, k, ext, check_finite).ext
        _holding(self, _curve(x, y, w, k, None, *bbox), ext)


@twin_class("_eval_args")
class LSQUnivariateSpline(theirs.LSQUnivariateSpline, UnivariateSpline):  # type: ignore[misc]
    def __init__(
        self,
        x: Any,
        y: Any,
        t: Any,
        w: Any = None,
        bbox: Any = (None, None),
        k: int = 3,
        ext: Any = 0,
        check_finite: bool = False,
    ) -> None:
        checked = sample(x, rising=True), *map(sample, (y, t, w)), [*map(sample, bbox)]
        _require_numbers("LSQUnivariateSpline", x, t)
        ext = theirs.LSQUnivariateSpline(*checked, k, ext, check_finite).ext
        _holding(self, _curve(x, y, w, k, t, *bbox), ext)
