"""The traced forms of `scipy.optimize`'s routines. Each takes all of SciPy's arguments by name."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._autodiff.transforms.taylor import derivative
from dualad._core.values import Shape
from dualad._numpy.composing import constant
from dualad.scipy._traced import minima, roots
from dualad.scipy._traced.calls import Uncovered, as_tuple, capture, real, refuse
from dualad.scipy._traced.regions import EPS
from dualad.scipy._traced.results import Report

BRACKETING: dict[str, roots.Iteration] = {
    "brentq": roots.brent,
    "brenth": functools.partial(roots.brent, is_hyperbolic=True),
    "bisect": roots.bisection,
}
#: The graph of an elimination grows with the cube of this.
MOST_UNKNOWNS = 12
_CONVERGED = "The solution converged."


def _solved(
    name: str,
    iteration: roots.Iteration,
    functions: Sequence[Any],
    args: Any,
    start: Any,
    shape: Shape,
    limits: tuple[Any, Any, int],
    is_valid: Any,
    has_slopes: bool = True,
) -> Any:
    """The root as a vector. The residual and its derivatives are `functions` of a `shape`.

    Unless it `has_slopes`, the further functions are others that the iteration needs.
    """
    size, (*tolerances, maxiter) = int(np.prod(shape)), limits
    if type(maxiter) is not int or not 0 < maxiter < 2**31:
        raise Uncovered("its limit on iterations is no positive `int`")

    def outputs(z: Any) -> list[Any]:
        found = [f(wrap_writable(z).reshape(shape)[()].copy(), *args) for f in functions]
        return [real(y, (size ** (1 + k * has_slopes),)) for k, y in enumerate(found)]

    operands = [*(real(x, ()) for x in tolerances), start]
    function, parameters, _ = capture(outputs, [(size,)], (functions, args), operands)
    solver = roots.Root(name, function, iteration, maxiter)
    return solver.checked(*operands, *parameters, is_valid=is_valid)


def _reported(method: str, root: Any, full_output: Any) -> Any:
    report = Report(method, root=root, converged=True, flag="converged", method=method)
    return (root, report) if full_output else root


def bracketed(
    name: str,
    *,
    f: Any,
    a: Any,
    b: Any,
    args: Any,
    xtol: Any,
    rtol: Any,
    maxiter: Any,
    full_output: Any,
    **_: Any,
) -> Any:
    if name not in BRACKETING:
        raise Uncovered(f"of the bracketing methods only {', '.join(BRACKETING)} do")
    ends, is_valid = np.stack([real(a, ()), real(b, ())]), (xtol > 0) & (rtol >= 4 * EPS)
    limits = xtol, rtol, maxiter
    root = _solved(name, BRACKETING[name], [f], as_tuple(args), ends, (), limits, is_valid)
    return _reported(name, root[0], full_output)


def newton(
    func: Any,
    x0: Any,
    fprime: Any,
    args: Any,
    tol: Any,
    maxiter: Any,
    fprime2: Any,
    x1: Any,
    rtol: Any,
    full_output: Any,
    **_: Any,
) -> Any:
    if as_array(x0).shape:
        raise Uncovered("it starts from an array")
    x0, functions = real(x0), [func]
    if fprime is None:
        nudged = x0 * (1 + 1e-4)
        x1 = nudged + np.where(nudged >= 0, 1e-4, -1e-4) if x1 is None else real(x1, ())
        method, iteration, start = "secant", roots.secant, np.stack([x0, x1])
    else:
        functions += [fprime, fprime2] if fprime2 else [fprime]
        method, iteration, start = "halley" if fprime2 else "newton", roots.newton, np.stack([x0])
    root = _solved("newton", iteration, functions, args, start, (), (tol, rtol, maxiter), tol > 0)
    return _reported(method, root[0], full_output)


def _with_defaults(routine: Any, *args: Any, **options: Any) -> dict[str, Any]:
    bound = inspect.signature(routine).bind(*args, **options)
    bound.apply_defaults()
    return bound.arguments


def root_scalar(
    f: Any, args: Any, method: Any, bracket: Any, x0: Any, x1: Any, options: Any, **given: Any
) -> Any:
    refuse(options=options or None)
    slopes = {name: given.pop(name) for name in ("fprime", "fprime2")}
    limits = {name: x for name, x in given.items() if x is not None} | {"full_output": True}
    if bracket is not None and (name := str(method or "brentq").lower()) in BRACKETING:
        call = f, bracket[0], bracket[1], as_tuple(args)
        return bracketed(name, **_with_defaults(theirs.brentq, *call, **limits))[1]
    count = sum(map(callable, slopes.values()))
    name = ("secant", "newton", "halley")[count]
    is_complete = x0 is not None and (callable(slopes["fprime"]) if count else x1 is not None)
    is_plain = all(x is None or callable(x) for x in slopes.values())
    if bracket is not None or not is_complete or not is_plain or method not in (None, name):
        raise Uncovered("it has neither a bracket, nor `x0` with `x1` or a function `fprime`")
    limits = {{"xtol": "tol"}.get(key, key): x for key, x in limits.items()}
    rest = {"args": as_tuple(args), "x1": x1, **slopes, **limits}
    return newton(**_with_defaults(theirs.newton, f, x0, **rest))[1]


def _hybrid(name: str, func: Any, x0: Any, args: Any, slopes: Any, xtol: Any, calls: int) -> Any:
    start = np.ravel(real(x0))
    if not 0 < start.size <= MOST_UNKNOWNS:
        raise Uncovered(f"it has more than {MOST_UNKNOWNS} unknowns, or none")
    functions = [func] if slopes is None else [func, slopes]
    # SciPy also counts the calls for its Jacobians, so only it can tell a solve near its limit.
    limits = 0.0, xtol, (operator.index(calls) or 100 * (start.size + 1)) // (start.size + 1)
    return _solved(name, roots.hybrid, functions, args, start, start.shape, limits, xtol >= 0)


def fsolve(
    func: Any,
    x0: Any,
    args: Any,
    fprime: Any,
    full_output: Any,
    col_deriv: Any,
    xtol: Any,
    maxfev: Any,
    factor: Any,
    **others: Any,
) -> Any:
    refuse(col_deriv=col_deriv, factor=factor != 100, **others)
    root = _hybrid("fsolve", func, x0, as_tuple(args), fprime, xtol, maxfev)
    if not full_output:
        return root
    residual = real(func(root.copy(), *as_tuple(args)), root.shape)
    return root, Report("fsolve", fvec=constant(residual)), 1, _CONVERGED


def root(fun: Any, x0: Any, args: Any, method: Any, jac: Any, tol: Any, **others: Any) -> Any:
    refuse(**others, method=method != "hybr", jac=None if callable(jac) else jac)
    args, xtol = as_tuple(args), 1.49012e-8 if tol is None else tol
    x = _hybrid("root", fun, x0, args, jac if callable(jac) else None, xtol, 0)
    residual = constant(real(fun(x.copy(), *args), x.shape))
    return Report("root", x=x, fun=residual, success=True, status=1, message=_CONVERGED)


def fixed_point(func: Any, x0: Any, args: Any, xtol: Any, maxiter: Any, method: Any) -> Any:
    start = real(x0)
    if method not in ("del2", "iteration") or not 0 < start.size <= MOST_UNKNOWNS:
        raise Uncovered(f"its method is unknown, or it has more than {MOST_UNKNOWNS} unknowns")
    iteration = functools.partial(roots.fixed_point, accelerates=method == "del2")
    functions = [lambda z, *args: real(func(z.copy(), *args)) - z, func]
    limits, flat = (0.0, xtol, maxiter), np.ravel(start)
    x = _solved("fixed_point", iteration, functions, args, flat, start.shape, limits, True, False)
    return x.reshape(start.shape) if start.ndim else x[0]


def minimize_scalar(
    fun: Any, bracket: Any, bounds: Any, args: Any, method: Any, tol: Any, options: Any
) -> Any:
    settings, is_bounded = dict(options or {}), bounds is not None
    if str(method).lower() not in ("none", "bounded" if is_bounded else "brent"):
        raise Uncovered("of its methods only brent and bounded do")
    maxiter = settings.pop("maxiter", 500)
    iteration: roots.Iteration
    if is_bounded:
        refuse(tol=tol)  # SciPy warns of it.
        reach, points, iteration = settings.pop("xatol", 1e-5), bounds, minima.bounded
        limits = reach / 3, np.sqrt(2.2e-16), maxiter - 2
    else:
        reach = settings.pop("xtol", 1.48e-8 if tol is None else tol)
        points, iteration = (0.0, 1.0) if bracket is None else bracket, minima.unbounded
        limits = 1e-11, reach, maxiter - 1
    refuse(**settings)
    if len(points) not in (2, 3 - is_bounded):
        raise Uncovered("its bracket or its bounds have the wrong length")
    start = np.stack([real(x, ()) for x in points])

    def objective(z: Any) -> Any:
        return real(fun(z, *as_tuple(args)), ())

    def condition(z: Any) -> Any:
        """The slope, or the distance from a bound beyond which the minimiser would go."""
        rise = result = derivative(objective)(z)
        for bound, outward in zip(start, (-1, 1), strict=True) if is_bounded else ():
            gap, bend = abs(z - bound), derivative(objective, 2)(z)
            is_near = constant(gap) <= 10 * (reach + 1.5e-8 * abs(constant(z)))
            is_pushed = constant(-outward * rise) > constant(gap * np.maximum(bend, 0))
            result = np.where(is_near & is_pushed, z - bound, result)
        return result

    is_valid = (reach >= 0) & (start[0] <= start[1] if is_bounded else True)
    functions = [condition, objective]
    (x,) = _solved("minimize_scalar", iteration, functions, (), start, (), limits, is_valid, False)
    return Report("minimize_scalar", x=x, fun=objective(x), success=True)
