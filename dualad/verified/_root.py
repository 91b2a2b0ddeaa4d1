"""`root`: Newton's method in floats from a guess, and then a proof around its answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.boundary import require_callable
from dualad._autodiff.transforms.capacity import require_room
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._domains.interval.interval import Interval
from dualad.errors import UndecidedError
from dualad.verified._balls import Ball
from dualad.verified._boxes import Floats, points
from dualad.verified._model import Flat, Model
from dualad.verified._newton import inflated, refine
from dualad.verified._programs import solved
from dualad.verified._results import Root
from dualad.verified._running import Limits, quiet_arithmetic

_MOST_STEPS = 100
_LENGTHS = 2.0 ** -np.arange(30)
_PROVED = "the box holds exactly one root"
_NOT_DEFINED = "no root is proved: the function is not defined at the guess"
_NOT_CONVERGED = (
    "no root is proved: Newton's method did not converge from the guess, or met a singular Jacobian"
)
_NOT_PROVED = (
    "no root is proved: near .x the Jacobian may be singular, the function may not be continuous, "
    "or its interval parameters may be too wide"
)


class _Estimates:
    """The function and its Jacobian at a point, roughly."""

    def __init__(self, function: Callable[[Any], Any], model: Model) -> None:
        self._function, self._model = function, model

    def values(self, x: Floats) -> Floats:
        return self._middle(self._function, lambda: self._model.values(points(x[None])), x)

    def slopes(self, x: Floats) -> Floats:
        return self._middle(
            jacobian(self._function), lambda: self._model.slopes(points(x[None]))[1], x
        )

    @staticmethod
    def _middle(in_floats: Callable[[Any], Any], in_kernel: Callable[[], Any], x: Floats) -> Floats:
        """Floats are far quicker, but can raise where the function is undefined or undecided."""
        try:
            y = in_floats(x)
        except (ArithmeticError, ValueError, UndecidedError):
            return Ball.around(in_kernel()).mid[0]
        return np.asarray(getattr(y, "mid", y), float)


def _polished(estimates: _Estimates, x: Floats) -> tuple[Floats, str]:
    """Damped Newton steps. Also gives what to say if no proof is found at the last point."""
    y = estimates.values(x)
    if not np.all(np.isfinite(y)):
        return x, _NOT_DEFINED
    for _ in range(_MOST_STEPS):
        inverse = solved(estimates.slopes(x)[None], np.eye(len(x))[None])[0]
        step = -inverse @ y
        size, scale = np.linalg.norm(step), np.linalg.norm(x)
        if not y.any() or size <= 1e-15 * scale:
            return x, _NOT_PROVED
        for length in _LENGTHS if np.isfinite(size) else ():
            # Deuflhard's test measures progress by the next step, whatever the equations' units.
            new = estimates.values(x + length * step)
            if np.linalg.norm(inverse @ new) < (1 - length / 4) * size:
                x, y = x + length * step, new
                break
            if size <= 1e-9 * scale:  # rounding has taken over
                return x, _NOT_PROVED
        else:
            break
    return x, _NOT_CONVERGED


def _read_guess(x0: Any) -> Floats:
    guess = np.asarray(x0.mid if isinstance(x0, Interval) else x0)
    if guess.dtype.kind not in "iuf":
        raise TypeError(f"x0 must be a real number or an array of them, not {x0!r:.60}")
    if not guess.size or not np.all(np.isfinite(guess)):
        raise ValueError("x0 must hold at least one number, and all must be finite")
    return guess.astype(float)


def root(f: Callable[[Any], Any], x0: Any) -> Root:
    """A root of the square system `f` near `x0`, proved: `.box`, `.x`, `.success`, `.message`.

    On success `.box`, an `Interval` of the shape of `x0`, holds exactly one root, for each value
    of any `Interval` parameters of `f`. Otherwise it is the whole space, and `.message` says why.

    >>> print(format(verified.root(lambda x: np.cos(x) - x, 1.0).box, ".10f"))
    [0.7390851332, 0.7390851333]
    """
    require_callable(f, "root")
    guess = _read_guess(x0)
    require_room(guess.size, guess.size)
    shaped = Flat(f if guess.ndim < 2 else lambda x: f(x.reshape(guess.shape)), not guess.ndim)

    def vector(x: Any) -> Any:
        return np.ravel(shaped(x))

    with quiet_arithmetic():
        # A few evaluations on one box are over before a kernel could be compiled.
        model = Model(vector, points(guess.reshape(1, -1)), "numpy", Limits())
        if model.outputs != guess.size:
            raise ValueError(
                f"root needs a square system, but {guess.size} unknowns gave {model.outputs} values"
            )
        x, failure = _polished(_Estimates(vector, model), guess.ravel())
        (_, cores), (success,) = inflated(model, points(x[None]))
        refine(model, cores, 3)
        if success:
            x = np.clip(x, cores.lo[0], cores.hi[0])
    lo, hi = cores if success else np.full((2, guess.size), [[-np.inf], [np.inf]])
    box = Interval(lo.reshape(guess.shape), hi.reshape(guess.shape))
    return Root(box, x.reshape(guess.shape)[()], bool(success), _PROVED if success else failure)
