"""What the solvers' twins share: the implicit function theorem, and moving ends."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_inexact, holds_values
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._autodiff.transforms.passes import flatten_call, forward
from dualad._autodiff.transforms.sensitivity import depth, floats_of
from dualad._autodiff.transforms.taylor import taylor
from dualad._core.levels import inside_transform
from dualad._core.watching import unwatched
from dualad._numpy.composing import constant
from dualad.errors import NonSmoothError, explain
from dualad.scipy._implicit import refined
from dualad.scipy._probes import Probe, is_recording, recording

#: With more unknowns than this, it pays to look whether the equations are elementwise.
_FEW = 8


def is_traced(x: Any) -> bool:
    return depth(as_inexact(x)) > 0


def given(x: Any) -> Any:
    """A solver's state for the user's function, which may write traced values into its like."""
    return wrap_writable(x) if inside_transform() else wrap(x)


def on_floats(function: Any, solver: str, args: Any = ()) -> Any:
    """`function` for SciPy to call. None stays None."""
    if not callable(function):
        return function

    def plain(*point: Any) -> Any:
        result = unwatched(function, *(given(np.array(x)[()]) for x in point), *args)
        if hasattr(result, "toarray") or hasattr(result, "matvec"):
            return for_scipy(result, solver)
        if type(result) is tuple and len({np.shape(x) for x in result}) > 1:  # a value and slopes
            return for_scipy(result, solver)
        return floats_of(result, solver)

    return plain


def for_scipy(x: Any, solver: str) -> Any:
    """`x` without derivatives, in the containers and the sparse matrices that it has."""
    if type(x) in (list, tuple):
        return type(x)(for_scipy(item, solver) for item in x)
    if type(x) is dict:
        return {key: for_scipy(item, solver) for key, item in x.items()}
    if hasattr(type(x), "tocoo"):  # The sparse twins import this module.
        from dualad.scipy.sparse._matrix import has_traced, lifted

        return lifted(x)._plain() if has_traced(x) else x
    return floats_of(x, solver) if holds_values(x) else x


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def with_derivatives(
    residual: Callable[[Any], Any], root: Any, solver: str, reach: Any, goal: str = "root"
) -> Any:
    """`root`, traced as the solution of `residual(root) = 0` is. `reach` bounds its error."""
    with recording(None):
        root = _by_newton(residual, root, solver, reach, goal)
    if is_recording():  # a solver around this one must see the kinks and jumps that the root meets
        residual(given(as_inexact(root)))
    return root


def is_near_root(z: Any, step: Any, reach: Any) -> Any:
    """Whether Newton's `step` from `z` is as short as it must be if a root lies within `reach`."""
    return np.all(abs(step) <= 10 * reach + 1e-6 * np.maximum(np.max(abs(z)), 1e-3))


def _by_newton(
    residual: Callable[[Any], Any], root: Any, solver: str, reach: Any, goal: str
) -> Any:
    shape, root = np.shape(root), np.array(root)

    def flat(z: Any) -> Any:
        return np.ravel(wrap_writable(as_inexact(residual(given(as_inexact(z.reshape(shape)))))))

    z = root.ravel()
    probe = Probe(lambda z, _: flat(z), z, None)
    r = wrap_writable(probe.result)
    if not depth(probe.result) and probe.is_smooth:  # a jump may move all the same
        return root[()]
    slopes = _diagonal_slopes(flat, z, solver) if z.size > _FEW else None
    if slopes is None:
        slopes = floats_of(jacobian(flat, mode="forward")(z), solver)

    def solve(r: Any) -> Any:
        return r / slopes if slopes.ndim == 1 else np.linalg.solve(slopes, r)

    with np.errstate(all="ignore"):
        regular = np.all(np.isfinite(slopes))
        regular = regular and np.all(slopes if slopes.ndim == 1 else np.linalg.slogdet(slopes)[0])
        step = solve(floats_of(r, solver)) if regular else np.nan
    if not is_near_root(z, step, reach):
        found = f"is no {goal}" if regular else "has a singular or infinite Jacobian"
        raise NonSmoothError(
            explain(
                f"The point that {solver} returned {found}, so it has no derivative.",
                f"Check that the solver converges, to a simple {goal} and not to a jump or pole.",
            )
        )
    return refined(z, flat, solve, r).reshape(shape)[()]


def _diagonal_slopes(function: Callable[[Any], Any], z: Any, solver: str) -> Any:
    """The diagonal of the Jacobian from one forward pass, or None if there is more to it.

    Only a diagonal matrix scales each of a few random vectors by the same factors. Their elements
    differ so much in size that even a very weak coupling shows.
    """
    rng = np.random.default_rng(0)
    powers = rng.integers(-100, 100, (2, z.size)) * (z.dtype != np.float32)
    seeds = np.ldexp(rng.uniform(1, 2, (4, z.size)), np.concatenate([powers, -powers]))
    with np.errstate(all="ignore"):
        (pushed,) = forward(flatten_call(function, z), [seeds.astype(z.dtype)], (len(seeds),))[1]
        ratios = floats_of(pushed, solver) / seeds
        is_alike = abs(ratios - ratios[0]) <= 1e5 * np.finfo(z.dtype).eps * abs(ratios[0])
    # A row that is not finite is refused either way.
    return ratios[0] if np.all(is_alike | ~np.isfinite(ratios).any(0)) else None


def advanced(rate: Callable[[Any, Any], Any], t: Any, y: Any, to: Any) -> Any:
    """The solution of `y' = rate(t, y)` at `to`, which differs from `t` in derivatives only.

    Its Taylor polynomial of degree k is then exact to order k. Each term follows from the last.
    """
    span, terms = as_inexact(to - t), [y]
    if depth(span) == 1:  # the derivative of `t` does not count, and `rate` may not take one
        t = constant(t)

    def after(time: Any, terms: list[Any]) -> Any:
        return functools.reduce(lambda total, term: total * time + term, reversed(terms))

    def slope(time: Any) -> Any:
        return rate(t + time, after(time, terms))

    for k in range(depth(span)):
        terms.append((taylor(slope, 0.0, k)[k] if k else rate(t, y)) / (k + 1))
    return after(wrap(span), terms)
