"""Twins of SciPy's root finders and minimisers, by implicit differentiation of the result."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact, holds_values
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._autodiff.transforms.taylor import derivative
from dualad._core.watching import unwatched
from dualad._numpy.composing import constant
from dualad.scipy import _elementwise
from dualad.scipy._minimizers import (
    cost_of,
    curve_fit,
    fmin,
    fmin_bfgs,
    fmin_cg,
    fmin_powell,
    least_squares,
    leastsq,
    linprog,
    lsq_linear,
    minimize,
    nnls,
)
from dualad.scipy._optima import minimiser, result_with
from dualad.scipy._probes import Probe
from dualad.scipy._solving import as_tuple, is_traced, on_floats, with_derivatives
from dualad.scipy._traced import optimize as forms
from dualad.scipy._traced.calls import traced_as
from dualad.scipy._twins import guard, otherwise_from, twin

__all__ = [
    "anderson", "bisect", "brent", "brenth", "brentq", "broyden1", "broyden2", "curve_fit",
    "fixed_point", "fmin", "fmin_bfgs", "fmin_cg", "fmin_powell", "fminbound", "fsolve", "golden",
    "least_squares", "leastsq", "linprog", "lsq_linear", "minimize", "minimize_scalar", "newton",
    "newton_krylov", "nnls", "ridder", "root", "root_scalar", "toms748",
]  # fmt: skip
__getattr__, __dir__ = otherwise_from(theirs, __all__)
# It can be imported by this name too, as `os.path` can.
elementwise = sys.modules[f"{__name__}.elementwise"] = _elementwise

_ROOT_SCALAR = inspect.signature(theirs.root_scalar)


def _reported(found: Any, root: Any) -> Any:
    """What a scalar solver returned, with the traced root in it."""
    if not isinstance(found, tuple):
        return root
    found[1].root = root
    return root, found[1]


def _bracketing(solver: Any) -> Any:
    name, signature = solver.__name__, inspect.signature(solver)

    def solve(f: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
        args, ends = as_tuple(args), (floats_of(a, name), floats_of(b, name))
        bound = signature.bind(on_floats(f, name, args), *ends, (), *more, **options)
        found, given = solver(*bound.args, **bound.kwargs), bound.arguments
        root = found[0] if isinstance(found, tuple) else found
        reach = given.get("xtol", 2e-12) + abs(root) * given.get("rtol", 0)
        return _reported(found, with_derivatives(lambda z: f(z, *args), root, name, reach))

    form = functools.partial(forms.bracketed, name)
    return twin(solver, always=True)(traced_as(solver, form)(solve))


brentq, brenth, bisect, ridder, toms748 = map(
    _bracketing, (theirs.brentq, theirs.brenth, theirs.bisect, theirs.ridder, theirs.toms748)
)


@twin(theirs.newton, always=True)
@traced_as(theirs.newton, forms.newton)
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    f, first, second = (on_floats(g, "newton", args) for g in (func, fprime, fprime2))
    x0, x1 = floats_of(x0, "newton"), x1 if x1 is None else floats_of(x1, "newton")
    found = theirs.newton(f, x0, first, (), tol, maxiter, second, x1, rtol, full_output, disp)
    plain = found[0] if full_output else found
    root = with_derivatives(
        lambda z: func(z, *args), plain, "newton", tol + rtol * np.max(abs(plain))
    )
    return found._replace(root=root) if hasattr(found, "_replace") else _reported(found, root)


@twin(theirs.fsolve, always=True)
@traced_as(theirs.fsolve, forms.fsolve)
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: float = 1.49012e-8,
    *more: Any,
    **options: Any,
) -> Any:
    args = as_tuple(args)
    f, slopes = (on_floats(g, "fsolve", args) for g in (func, fprime))
    start = floats_of(x0, "fsolve")
    found = theirs.fsolve(f, start, (), slopes, full_output, col_deriv, xtol, *more, **options)
    plain = found[0] if full_output else found
    root = with_derivatives(lambda z: func(z, *args), plain, "fsolve", xtol * np.max(abs(plain)))
    return (root, *found[1:]) if full_output else root


@twin(theirs.root, always=True)
@traced_as(theirs.root, forms.root)
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    args, both = as_tuple(args), bool(jac) and not callable(jac)

    def residual(z: Any) -> Any:
        return fun(z, *args)[0] if both else fun(z, *args)

    slopes = on_floats(lambda z: fun(z, *args)[1], "root") if both else on_floats(jac, "root", args)
    start = floats_of(x0, "root")
    found = theirs.root(
        on_floats(residual, "root"), start, (), method, slopes, tol, callback, options
    )
    if np.size(found.fun) > found.x.size:  # Only "lm" takes that, and it minimises the squares.
        x = minimiser("root", cost_of(residual, {}), found.x, found.success)
        return found if x is None else result_with(found, x=x, fun=residual(x))
    found.x = with_derivatives(residual, found.x, "root", (tol or 1e-5) * np.max(abs(found.x)))
    return found


def _large_scale(solver: Any) -> Any:
    def solve(F: Any, xin: Any, *more: Any, **options: Any) -> Any:
        name = solver.__name__
        found = solver(on_floats(F, name), floats_of(xin, name), *more, **options)
        return with_derivatives(F, found, name, 1e-4 * max(np.max(abs(found)), 1))

    return twin(solver, always=True)(solve)


anderson, broyden1, broyden2, newton_krylov = map(
    _large_scale, (theirs.anderson, theirs.broyden1, theirs.broyden2, theirs.newton_krylov)
)


@twin(theirs.root_scalar, always=True)
@traced_as(theirs.root_scalar, forms.root_scalar)
def root_scalar(f: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    args, given = as_tuple(args), _ROOT_SCALAR.bind(f, (), *more, **options).arguments
    several = any(given.get(key) is True for key in ("fprime", "fprime2"))  # `f` returns them too

    def residual(z: Any) -> Any:
        return f(z, *args)[0] if several else f(z, *args)

    settings = {key: _plain(x, "root_scalar", args) for key, x in given.items() if key != "args"}
    found = theirs.root_scalar(**settings)
    reach = (settings.get("xtol") or 1e-8) + (settings.get("rtol") or 0) * abs(found.root)
    found.root = with_derivatives(residual, found.root, "root_scalar", reach)
    return found


@twin(theirs.fixed_point, always=True)
@traced_as(theirs.fixed_point, forms.fixed_point)
def fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: float = 1e-8, *more: Any, **options: Any
) -> Any:
    f, start = on_floats(func, "fixed_point", args), floats_of(x0, "fixed_point")
    found = theirs.fixed_point(f, start, (), xtol, *more, **options)
    reach = 100 * xtol * np.max(abs(found))  # it stops at a small step, not at a small error
    return with_derivatives(lambda z: func(z, *args) - z, found, "fixed_point", reach)


def _plain(argument: Any, solver: str, args: Any) -> Any:
    """An argument for SciPy: a function on floats, or numbers without their derivatives."""
    if holds_values(argument):
        return floats_of(argument, solver)
    return on_floats(argument, solver, args)


def _minimum(
    solver: str, function: Callable[[Any], Any], x: Any, reach: float, bounds: Any = None
) -> tuple[Any, Any]:
    """The minimiser `x` that a search found to within `reach`, and the minimum, both traced."""

    def objective(z: Any) -> Any:
        return np.sum(wrap_writable(as_inexact(function(z))))

    bounds = () if bounds is None else tuple(bounds)
    probe = unwatched(Probe, lambda z, _: objective(z), x, None)
    least, moves = probe.result, is_traced(probe.result) or not probe.is_smooth
    if not moves and not any(map(is_traced, bounds)):
        return x, None
    slope = derivative(objective)
    rise, bend = (floats_of(unwatched(g, x), solver) for g in (slope, derivative(slope)))
    for bound, outward in zip(bounds, (-1, 1), strict=False):
        gap = abs(x - floats_of(bound, solver))
        if gap <= 10 * reach and -outward * rise > gap * max(bend, 0):  # it would go further
            x = x + (bound - constant(bound))
            return x, objective(x)
    if not moves:
        return x, None
    if bend > 0:  # comparisons cannot tell apart the points at which the values round alike
        reach += np.sqrt(np.finfo(float).eps * abs(floats_of(least, solver)) / bend)
    x = with_derivatives(slope, x, solver, reach, "smooth minimum")
    return x, objective(x)


@twin(theirs.minimize_scalar, always=True)
@traced_as(theirs.minimize_scalar, forms.minimize_scalar)
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: float | None = None,
    options: Any = None,
) -> Any:
    """`x` and `fun` have the derivatives of the minimum, on the inside or at a bound."""
    name, args, settings = "minimize_scalar", as_tuple(args), options or {}
    ranges = (x if x is None else _plain(tuple(x), name, ()) for x in (bracket, bounds))
    found = theirs.minimize_scalar(on_floats(fun, name, args), *ranges, (), method, tol, options)
    if bounds is None:
        reach = settings.get("xtol", tol or 1.5e-8) * abs(found.x) + 1e-11
    else:
        reach = settings.get("xatol", tol or 1e-5) + 1.5e-8 * abs(found.x)
    found.x, least = _minimum(name, lambda z: fun(z, *args), found.x, reach, bounds)
    found.fun = found.fun if least is None else least
    return found


def _searching(solver: Any) -> Any:
    """The older forms of `minimize_scalar`, which return the minimiser or a tuple."""
    name, signature = solver.__name__, inspect.signature(solver)

    def search(func: Any, *more: Any, **options: Any) -> Any:
        bound = signature.bind(func, *more, **options)
        bound.apply_defaults()
        given = bound.arguments
        args = as_tuple(given.pop("args"))
        found = solver(**{key: _plain(x, name, args) for key, x in given.items()})
        x, *rest = found if given["full_output"] else [found]
        bounds = (given["x1"], given["x2"]) if "x1" in given else None
        reach = given.get("xtol", 1e-11) + given.get("tol", 1.5e-8) * abs(x)
        x, least = _minimum(name, lambda z: func(z, *args), x, reach, bounds)
        return (x, rest[0] if least is None else least, *rest[1:]) if rest else x

    return twin(solver, always=True)(search)


brent, golden, fminbound = map(_searching, (theirs.brent, theirs.golden, theirs.fminbound))


guard(theirs, __all__)
