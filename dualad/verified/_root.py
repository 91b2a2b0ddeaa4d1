"""`root`: Newton's method in floats from a guess, and then a proof around its answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.boundary import require_callable
from dualad._autodiff.transforms.capacity import require_room
from dualad._core.tracebacks import entry_point
from dualad._domains.interval.interval import Interval
from dualad.verified._balls import Ball
from dualad.verified._boxes import Floats, points
from dualad.verified._model import Flat, Model
from dualad.verified._newton import inflated, refine
from dualad.verified._programs import solved
from dualad.verified._results import Root
from dualad.verified._running import Limits, quiet_arithmetic

_MOST_STEPS = 100
#: A Jacobian serves again if the next step is shorter by this factor. A step below this share of
#: the point that gains nothing is put down to rounding.
_KEEP_JACOBIAN, _ROUNDING = 0.05, 1e-9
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


def _values(model: Model, x: Floats) -> Floats:
    return Ball.around(model.values(points(x[None]))).mid[0]


def _polished(model: Model, x: Floats) -> tuple[Floats, str]:
    """Damped Newton steps. Also gives what to say if no proof is found at the last point."""
    y, inverse = _values(model, x), None
    if not np.all(np.isfinite(y)):
        return x, _NOT_DEFINED
    for _ in range(_MOST_STEPS):
        if is_fresh := inverse is None:
            slopes = Ball.around(model.slopes(points(x[None]))[1]).mid
            inverse = solved(slopes, np.eye(len(x))[None])[0]
        step = -inverse @ y
        if not y.any() or np.all(abs(step) <= 1e-15 * abs(x)):
            return x, _NOT_PROVED
        size = np.max(abs(step))
        for length in _LENGTHS[: None if is_fresh else 1] if np.isfinite(size) else ():
            # Deuflhard's test measures progress by the next step, whatever the equations' units.
            new = _values(model, x + length * step)
            if (ratio := np.max(abs(inverse @ new)) / size) < 1 - length / 4:
                x, y, inverse = x + length * step, new, inverse if ratio < _KEEP_JACOBIAN else None
                break
            if size <= _ROUNDING * np.max(abs(x)):
                return x, _NOT_PROVED
        else:
            if is_fresh:
                break
            inverse = None
    return x, _NOT_CONVERGED


def _read_guess(x0: Any) -> Floats:
    guess = np.asarray(x0.mid if isinstance(x0, Interval) else x0)
    if guess.dtype.kind not in "iuf":
        raise TypeError(f"x0 must be a real number or an array of them, not {x0!r:.60}")
    if not guess.size or not np.all(np.isfinite(guess)):
        raise ValueError("x0 must hold at least one number, and all must be finite")
    return guess.astype(float)


@entry_point
def root(f: Callable[[Any], Any], x0: Any) -> Root:
    """A root of the square system `f` near `x0`, proved: `.box`, `.x`, `.success`, `.message`.

    On success `.box`, an `Interval` of the shape of `x0`, holds exactly one root, for each value
    of any `Interval` parameters of `f`. Otherwise it is the whole space, and `.message` says why.

    Args:
        f: A function of one point, with as many results as unknowns.
        x0: A guess, from which Newton's method starts.

    >>> print(format(verified.root(lambda x: np.cos(x) - x, 1.0).box, ".10f"))
    [0.7390851332, 0.7390851333]
    """
    require_callable(f, "root")
    guess = _read_guess(x0)
    require_room(guess.size, guess.size)
    shaped = Flat(f if guess.ndim < 2 else lambda x: f(x.reshape(guess.shape)), not guess.ndim)
    with quiet_arithmetic():
        # A few evaluations on one box are over before a kernel could be compiled.
        model = Model([shaped], points(guess.reshape(1, -1)), "numpy", Limits())
        if model.outputs != guess.size:
            raise ValueError(
                f"root needs a square system, but {guess.size} unknowns gave {model.outputs} values"
            )
        x, failure = _polished(model, guess.ravel())
        (_, cores), (success,) = inflated(model, points(x[None]))
        refine(model, cores, 3)
        if success:
            x = np.clip(x, cores.lo[0], cores.hi[0])
    lo, hi = cores if success else np.full((2, guess.size), [[-np.inf], [np.inf]])
    box = Interval(lo.reshape(guess.shape), hi.reshape(guess.shape))
    return Root(box, x.reshape(guess.shape)[()], bool(success), _PROVED if success else failure)
