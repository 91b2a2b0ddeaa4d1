"""What the solvers' twins share: the implicit function theorem, moving ends, and spotting jumps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._autodiff.transforms.sensitivity import depth, floats_of
from dualad._autodiff.transforms.taylor import taylor
from dualad._core.levels import inside_transform
from dualad._core.values import primal
from dualad._core.watching import Step, unwatched, watching
from dualad._numpy.composing import constant
from dualad._rules.elementwise import JUMPS
from dualad.errors import NonSmoothError, explain

#: Each costs about 50 more calls of the function.
_MOST_BRANCHES_CHECKED = 64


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
        return result if hasattr(result, "toarray") else floats_of(result, solver)

    return plain


def with_derivatives(residual: Callable[[Any], Any], root: Any, solver: str, reach: Any) -> Any:
    """`root`, traced as the solution of `residual(root) = 0` is. `reach` bounds its error.

    A Newton step from the root moves only derivatives, and each step makes one more order right.
    """
    shape, root = np.shape(root), np.array(root)

    def flat(z: Any) -> Any:
        return np.ravel(wrap_writable(as_inexact(residual(given(as_inexact(z.reshape(shape)))))))

    z = root.ravel()
    r = flat(z)
    if not (orders := depth(as_inexact(r))):
        return root[()]
    slopes = floats_of(jacobian(flat, mode="forward")(z), solver)
    with np.errstate(all="ignore"):
        regular = np.all(np.isfinite(slopes)) and np.linalg.slogdet(slopes)[0] != 0
        step = np.linalg.solve(slopes, floats_of(r, solver)) if regular else np.nan
    if not np.all(abs(step) <= 10 * reach + 1e-6 * max(np.max(abs(z)), 1e-3)):
        found = "is no root" if regular else "has a singular or infinite Jacobian"
        raise NonSmoothError(
            explain(
                f"The point that {solver} returned {found}, so it has no derivative.",
                "Check that the solver converges, to a simple root and not to a jump or pole.",
            )
        )
    for order in range(orders):
        r = flat(z) if order else r
        z = z - np.linalg.solve(slopes, r - constant(r))
    return z.reshape(shape)[()]


def advanced(rate: Callable[[Any, Any], Any], t: Any, y: Any, to: Any) -> Any:
    """The solution of `y' = rate(t, y)` at `to`, which differs from `t` in derivatives only.

    Its Taylor polynomial of degree k is then exact to order k. Each term follows from the last.
    """
    span, terms = as_inexact(to - t), [y]

    def after(time: Any, terms: list[Any]) -> Any:
        return functools.reduce(lambda total, term: total * time + term, reversed(terms))

    def slope(time: Any) -> Any:
        return rate(t + time, after(time, terms))

    for k in range(depth(span)):
        terms.append((taylor(slope, 0.0, k)[k] if k else rate(t, y)) / (k + 1))
    return after(wrap(span), terms)


class _Probe(NamedTuple):
    point: Any
    #: A hash of the outcomes of all tests on traced values
    branch: int
    result: Any


class Continuous:
    """Calls `function(point)`, and raises if it jumps where a test on traced values flips.

    The place of such a jump moves with the parameters, which no derivative of the function shows.
    Only the first `count` results are values.
    """

    def __init__(self, function: Callable[[Any], Any], count: int, solver: str) -> None:
        self._function, self._count, self._solver = function, count, solver
        self._last: _Probe | None = None
        self._checked: set[frozenset[int]] = set()

    def _probe(self, point: Any) -> _Probe:
        outcomes = []

        def note(step: Step) -> None:
            if step.primitive.name in JUMPS:
                outcomes.append(np.asarray(primal(step.result)).tobytes())

        with watching(note):
            result = self._function(point)
        return _Probe(point, hash(tuple(outcomes)), result)

    def __call__(self, point: Any) -> Any:
        last, now = self._last, self._probe(point)
        self._last = now
        if last is not None and last.branch != now.branch:
            flip = frozenset((last.branch, now.branch))
            if flip not in self._checked and len(self._checked) < _MOST_BRANCHES_CHECKED:
                self._checked.add(flip)
                unwatched(self._check, last, now)
        return now.result

    def _check(self, a: _Probe, b: _Probe) -> None:
        """Bisect towards the flip. If the function is continuous there, the gap closes."""
        size = abs(a.result[: self._count]) + abs(b.result[: self._count])
        start = abs(a.result - b.result)[: self._count]
        for _ in range(60):
            middle = self._probe((a.point + b.point) / 2)
            a, b = (middle, b) if middle.branch == a.branch else (a, middle)
            gap = abs(a.result - b.result)[: self._count]
            if not np.any(gap > 1e-7 * size + 1e-6 * start):
                return
        raise NonSmoothError(
            explain(
                f"The function given to {self._solver} jumps where a comparison of traced values "
                "flips. The jump moves with them, and the derivative would miss that.",
                "Split the range at the jump: make it a limit of the integral, or a terminal "
                "event of solve_ivp. Or smooth it, with np.tanh for example.",
            )
        )
