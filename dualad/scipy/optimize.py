"""Twins of SciPy's root finders: SciPy's root, with derivatives by implicit differentiation."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize as theirs

from dualad._autodiff.transforms.sensitivity import floats_of
from dualad.scipy._solving import on_floats, with_derivatives
from dualad.scipy._twins import otherwise_from, twin

__all__ = ["bisect", "brenth", "brentq", "fsolve", "newton", "ridder", "root"]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _reported(found: Any, root: Any) -> Any:
    """What a scalar solver returned, with the traced root in it."""
    if not isinstance(found, tuple):
        return root
    found[1].root = root
    return root, found[1]


def _bracketing(solver: Any) -> Any:
    name = solver.__name__

    def solve(
        f: Any, a: Any, b: Any, args: Any = (), xtol: float = 2e-12, *more: Any, **options: Any
    ) -> Any:
        args, ends = _tuple(args), (floats_of(a, name), floats_of(b, name))
        found = solver(on_floats(f, name, args), *ends, (), xtol, *more, **options)
        root = found[0] if isinstance(found, tuple) else found
        reach = xtol + abs(root) * (more[0] if more else options.get("rtol", 0))
        return _reported(found, with_derivatives(lambda z: f(z, *args), root, name, reach))

    return twin(solver, always=True)(solve)


brentq, brenth, bisect, ridder = map(
    _bracketing, (theirs.brentq, theirs.brenth, theirs.bisect, theirs.ridder)
)


@twin(theirs.newton, always=True)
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
    args = _tuple(args)
    f, slopes = (on_floats(g, "fsolve", args) for g in (func, fprime))
    start = floats_of(x0, "fsolve")
    found = theirs.fsolve(f, start, (), slopes, full_output, col_deriv, xtol, *more, **options)
    plain = found[0] if full_output else found
    root = with_derivatives(lambda z: func(z, *args), plain, "fsolve", xtol * np.max(abs(plain)))
    return (root, *found[1:]) if full_output else root


@twin(theirs.root, always=True)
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
    args, both = _tuple(args), bool(jac) and not callable(jac)

    def residual(z: Any) -> Any:
        return fun(z, *args)[0] if both else fun(z, *args)

    slopes = on_floats(lambda z: fun(z, *args)[1], "root") if both else on_floats(jac, "root", args)
    start = floats_of(x0, "root")
    found = theirs.root(
        on_floats(residual, "root"), start, (), method, slopes, tol, callback, options
    )
    found.x = with_derivatives(residual, found.x, "root", (tol or 1e-5) * np.max(abs(found.x)))
    return found
