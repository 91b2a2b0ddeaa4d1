"""Root finders that take SciPy's steps, and so come to the same one of several roots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.transforms.sensitivity import depth
from dualad._compiler.capture.derivatives import peeled
from dualad._core.values import Number, primal
from dualad._linalg.elimination import solve
from dualad.scipy._solving import is_near_root
from dualad.scipy._traced.regions import EPS, Function, Solver, chosen, repeat, voided


class Equation(NamedTuple):
    """What an iteration is given. `function` gives the residual, then any derivatives of it."""

    function: Function
    parameters: Sequence[Any]
    #: A step or a bracket of `xtol + rtol * abs(x)` ends the iteration.
    xtol: Any
    rtol: Any
    maxiter: int

    def at(self, x: Any) -> tuple[list[Any], Any]:
        """The outputs at a scalar or a vector, in its shape, and whether they are void."""
        inputs = np.ravel(x), *self.parameters
        outputs = [y if np.ndim(x) else y[0] for y in self.function(*inputs)]
        return outputs, self.function.fails(*inputs) | np.any(np.isnan(outputs[0]))

    def tolerance(self, x: Any) -> Any:
        return self.xtol + self.rtol * abs(x)


#: From an equation, whether to solve it, and the first points, to the root and whether that is void
Iteration: TypeAlias = Callable[[Equation, Any, Any], tuple[Any, Any]]


class Root(Solver):
    """Its own operands are `xtol`, `rtol`, and the first points. The result is a vector."""

    def __init__(self, name: str, function: Function, iteration: Iteration, maxiter: int) -> None:
        super().__init__(name, function)
        self._iteration, self._maxiter = iteration, maxiter

    def solved(self, *operands: Any) -> Any:
        is_wanted, xtol, rtol, start, *parameters = operands
        equation = Equation(self.function, parameters, xtol, rtol, self._maxiter)
        return np.ravel(voided(*self._iteration(equation, is_wanted, start)))

    def witness(self, operands: Sequence[Any], result: Any) -> list[Any]:
        return [result, *operands[4:]]

    def differentiated(self, top: Mode, operands: list[Number]) -> Any:
        """A step from the root moves only derivatives, and each makes one more order right."""
        values, own = peeled(top._level, operands)
        root = wrap(self.bind(values))
        if max(own) < 4:
            return root
        residual, slopes = self.function.linearised(self.witness(values, root), 0)
        inverse = solve(slopes, np.eye(root.size))
        xtol, rtol, z, step = (
            wrap(primal(as_array(x))) for x in (*values[1:3], root, inverse @ residual)
        )
        is_root = is_near_root(z, step, xtol + rtol * np.max(abs(z))) & np.all(np.isfinite(slopes))
        for _ in range(depth(top) - depth(top._value)):
            residual = self.function(*self.witness(operands, root))[0]
            root = root - inverse @ (residual - peeled(top._level, [as_array(residual)])[0][0])
        return voided(root, ~is_root)


def _have_other_signs(a: Any, b: Any) -> Any:
    return (a < 0) != (b < 0)


class _Bracket(NamedTuple):
    """Each point is a place and the function's value there."""

    going: Any
    has_failed: Any
    best: tuple[Any, Any]
    previous: tuple[Any, Any]
    #: The function has the other sign here than at `best`.
    opposite: tuple[Any, Any]
    #: The lengths of the last step and of the one before it
    steps: tuple[Any, Any]


def brent(equation: Equation, is_wanted: Any, ends: Any, is_hyperbolic: bool = False) -> Any:
    """Brent's method, with inverse quadratic or with hyperbolic extrapolation."""

    def arranged(s: _Bracket) -> _Bracket:
        is_new, length = _have_other_signs(s.previous[1], s.best[1]), abs(s.best[0] - s.previous[0])
        opposite, steps = chosen(is_new, (s.previous, (length, length)), (s.opposite, s.steps))
        is_better = abs(opposite[1]) < abs(s.best[1])
        points = chosen(is_better, (opposite, s.best, s.best), (s.best, s.previous, opposite))
        (x, value), _, (far, _) = points
        is_done = (value == 0) | (abs(far - x) < equation.tolerance(x))
        return _Bracket(s.going & ~(is_done | s.has_failed), s.has_failed, *points, steps)

    def step(s: _Bracket) -> _Bracket:
        (x, value), (near, near_value), (far, far_value) = s.best, s.previous, s.opposite
        least, half = equation.tolerance(x) / 2, (far - x) / 2
        slope, far_slope = (near_value - value) / (near - x), (far_value - value) / (far - x)
        rise = far_value - near_value
        if is_hyperbolic:
            fraction = rise, far_value * slope - near_value * far_slope
        else:
            fraction = far_value * far_slope - near_value * slope, far_slope * slope * rise
        above, below = chosen(near == far, (1.0, slope), fraction)
        guess = -value * above / below
        bound = 2 * abs(guess)
        is_short = (bound < s.steps[1]) & (bound < 3 * abs(half) - least)
        is_good = (s.steps[1] > least) & (abs(value) < abs(near_value)) & is_short
        move = np.where(is_good, guess, half)
        steps = abs(move), np.where(is_good, s.steps[0], abs(half))
        x = x + np.where(steps[0] > least, move, np.where(half > 0, least, -least))
        (value,), is_void = equation.at(x)
        return arranged(_Bracket(True, is_void, (x, value), s.best, s.opposite, steps))

    a, b, has_failed = _at_ends(equation, ends)
    a, b = chosen(a[1] == 0, (b, a), (a, b))
    first = arranged(_Bracket(is_wanted, has_failed, b, a, a, (0.0, 0.0)))
    last = repeat(step, first, equation.maxiter - 1)
    return last.best[0], last.going | last.has_failed


def _at_ends(equation: Equation, ends: Any) -> tuple[Any, Any, Any]:
    """The two points, and whether they are no bracket."""
    ((low,), first), ((high,), second) = equation.at(ends[0]), equation.at(ends[1])
    is_bracket = _have_other_signs(low, high) | (low == 0) | (high == 0)
    return (ends[0], low), (ends[1], high), first | second | ~is_bracket


def bisection(equation: Equation, is_wanted: Any, ends: Any) -> Any:
    (a, low), (b, high), has_failed = _at_ends(equation, ends)

    def step(state: Any) -> Any:
        start, width = state[3], state[4] / 2
        (value,), is_void = equation.at(x := start + width)
        is_done = is_void | (value == 0) | (abs(width) < equation.tolerance(x))
        return ~is_done, is_void, x, np.where(_have_other_signs(value, low), start, x), width

    going = is_wanted & ~has_failed & (low != 0) & (high != 0)
    first = going, has_failed, np.where(low == 0, a, b), a, b - a
    going, has_failed, x, *_ = repeat(step, first, equation.maxiter)
    return x, going | has_failed


def newton(equation: Equation, is_wanted: Any, start: Any) -> Any:
    """With a second derivative it is Halley's method."""

    def step(state: Any) -> Any:
        (value, slope, *bend), is_void = equation.at(x := state[2])
        move = value / slope
        if bend:
            share = move * bend[0] / slope / 2
            move = np.where(abs(share) < 1, move / (1 - share), move)
        new = np.where(value == 0, x, x - move)
        is_void = is_void | ~np.isfinite(new)
        return ~is_void & (abs(new - x) > equation.tolerance(x)), is_void, new

    going, has_failed, x = repeat(step, (is_wanted, False, start[0]), equation.maxiter)
    return x, going | has_failed


def secant(equation: Equation, is_wanted: Any, start: Any) -> Any:
    def advanced(old: Any, new: Any, is_void: Any) -> Any:
        (p, larger), (q, smaller) = chosen(abs(new[1]) > abs(old[1]), (new, old), (old, new))
        x = (q - smaller / larger * p) / (1 - smaller / larger)
        is_void = is_void | ~np.isfinite(x)
        return ~is_void & (abs(x - new[0]) > equation.tolerance(new[0])), is_void, x, new

    def step(state: Any) -> Any:
        (value,), is_void = equation.at(state[2])
        return advanced(state[3], (state[2], value), is_void)

    ((low,), first), ((high,), second) = equation.at(start[0]), equation.at(start[1])
    a, b = (start[0], low), (start[1], high)
    going, *rest = advanced(*chosen(abs(high) < abs(low), (b, a), (a, b)), first | second)
    going, has_failed, x, _ = repeat(step, (going & is_wanted, *rest), equation.maxiter - 1)
    return x, going | has_failed


def fixed_point(equation: Equation, is_wanted: Any, start: Any, accelerates: bool) -> Any:
    """Plain iteration, or Steffensen's. The second output is the function that is iterated."""

    def step(state: Any) -> Any:
        (_, new), is_void = equation.at(x := state[2])
        if accelerates:
            (_, next_one), is_void_too = equation.at(new)
            bend, is_void = next_one - 2 * new + x, is_void | is_void_too
            new = np.where(bend != 0, x - np.square(new - x) / bend, next_one)
        is_done = np.all(abs(np.where(x != 0, (new - x) / x, new)) < equation.rtol)
        return ~is_void & ~is_done, is_void, new

    going, has_failed, x = repeat(step, (is_wanted, False, start), equation.maxiter)
    return x, going | has_failed


def _length(x: Any) -> Any:
    return np.sqrt(np.sum(x * x, 0))


def _dogleg(slopes: Any, residual: Any, scales: Any, radius: Any) -> Any:
    """The step between Newton's and the steepest one that stays within a scaled `radius`."""
    full = solve(slopes, residual[:, None])[:, 0]
    gradient = residual @ slopes / scales
    whole, steepness, size = _length(scales * full), _length(gradient), _length(residual)
    downhill = gradient / steepness / scales
    descent = steepness / _length(slopes @ downhill) ** 2
    reach, short = radius / whole, descent / radius
    product, rest = size / steepness * (size / whole) * short, 1 - short**2
    root = np.sqrt((product - reach) ** 2 + (1 - reach**2) * rest)
    share = np.where(short < 1, reach * rest / (product - reach * short**2 + root), 0.0)
    bent = (1 - share) * np.minimum(descent, radius) * downhill + share * full
    return -np.where(whole <= radius, full, bent)


class _Region(NamedTuple):
    going: Any
    has_failed: Any
    x: Any
    residual: Any
    slopes: Any
    scales: Any
    radius: Any
    has_moved: Any = False
    #: The good steps in a row if it is positive, and the bad ones if it is negative
    streak: Any = 0.0
    #: For how many steps, and for how many Jacobians, the residual has hardly fallen
    slow: tuple[Any, Any] = 0.0, 0.0
    #: Whether the next step needs the true Jacobian, and not Broyden's update of it
    renews: Any = True


def hybrid(equation: Equation, is_wanted: Any, start: Any) -> Any:
    """Powell's hybrid method, with the rules by which MINPACK sizes its trust region."""

    def step(s: _Region) -> _Region:
        inputs = s.x, *equation.parameters
        outputs = equation.function(*inputs)
        exact = outputs[1] if outputs[1:] else equation.function.linearised(inputs, 0)[1]
        slopes = np.where(s.renews, exact.reshape(s.slopes.shape), s.slopes)
        scales = np.where(s.renews, np.maximum(s.scales, _length(slopes)), s.scales)
        first = 100 * _length(scales * s.x)
        radius = np.where(s.has_moved | ~s.renews, s.radius, np.where(first == 0, 100.0, first))
        move = _dogleg(slopes, s.residual, scales, radius)
        length = _length(scales * move)
        radius = np.where(s.has_moved, radius, np.minimum(radius, length))
        trial = s.x + move, *equation.parameters
        found, expected = equation.function(*trial)[0], s.residual + slopes @ move
        before, after, hoped = (np.sum(r * r) for r in (s.residual, found, expected))
        gain = np.where(after < before, 1 - after / before, -1.0)
        ratio = np.where(hoped < before, gain / (1 - hoped / before), 0.0)
        streak = np.where(ratio < 0.1, np.minimum(s.streak, 0) - 1, np.maximum(s.streak, 0) + 1)
        radius = np.where((ratio >= 0.5) | (streak > 1), np.maximum(radius, 2 * length), radius)
        radius = np.where(ratio < 0.1, radius / 2, radius)
        radius = np.where(abs(ratio - 1) <= 0.1, 2 * length, radius)
        x, residual = chosen(ratio >= 1e-4, (trial[0], found), (s.x, s.residual))
        slow = (
            np.where(gain >= 1e-3, 0.0, s.slow[0] + 1),
            np.where(gain >= 0.1, 0.0, s.slow[1] + s.renews),
        )
        size = _length(scales * x)
        is_done = (radius <= equation.rtol * size) | np.all(residual == 0)
        is_stuck = ~(0.1 * np.maximum(0.1 * radius, length) > EPS * size)
        is_stuck |= (slow[0] == 10) | (slow[1] == 5)
        has_failed = equation.function.fails(*trial) | (is_stuck & ~is_done)
        slopes = slopes + np.outer(found - expected, scales * scales * move / (length * length))
        rest = s.has_moved | (ratio >= 1e-4), streak, slow, streak == -2
        return _Region(
            ~(is_done | has_failed), has_failed, x, residual, slopes, scales, radius, *rest
        )

    (residual, *_), is_void = equation.at(start)
    n, going = start.size, is_wanted & ~is_void & np.any(residual != 0)
    first = _Region(going, is_void, start, residual, np.zeros((n, n)), np.zeros(n), 0.0)
    last = repeat(step, first, equation.maxiter)
    return last.x, last.going | last.has_failed
