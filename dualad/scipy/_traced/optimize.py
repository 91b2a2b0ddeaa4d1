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
from dualad._core.values import Shape
from dualad._numpy.composing import constant
from dualad.scipy._traced import roots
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
) -> Any:
    """The root as a vector. The residual and its derivatives are `functions` of a `shape`."""
    size, (*tolerances, maxiter) = int(np.prod(shape)), limits
    if type(maxiter) is not int or not 0 < maxiter < 2**31:
        raise Uncovered("its limit on iterations is no positive `int`")

    def outputs(z: Any) -> list[Any]:
        found = [f(wrap_writable(z).reshape(shape)[()].copy(), *args) for f in functions]
        return [real(y, (size ** (1 + k),)) for k, y in enumerate(found)]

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
