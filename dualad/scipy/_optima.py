"""The derivatives of a minimum, from the Karush-Kuhn-Tucker conditions that hold there.

SciPy's point is only near the minimum, and does not say which constraints are active. So Newton's
method first polishes it on floats, and settles that. The derivatives are those of the polished
point. They exist if the minimum is strict, the active constraints are independent, and none of them
is about to become active or inactive. Of all other points, only a vertex that cannot move is
not refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact, holds_values
from dualad._autodiff.transforms.jacobians import grad, value_and_jacobian
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._core.values import Value, unwrap
from dualad._core.watching import unwatched
from dualad.errors import NonSmoothError, explain, no_rule
from dualad.scipy._implicit import change, refined
from dualad.scipy._probes import Probe, is_recording, recording
from dualad.scipy._solving import given, is_traced

#: Newton's steps, and changes of the active set
_MOST_STEPS, _MOST_CHANGES = 8, 30
#: Relative to the sizes of their terms, a slack or a multiplier below this counts as zero.
_ZERO = 1e-9
#: The fields of a result that are floats, and that depend on nothing or are zero at any solution
_CONSTANT = frozenset({"constr_violation", "execution_time", "maxcv", "optimality"})


def vector(x: Any) -> Any:
    return np.ravel(wrap_writable(as_inexact(x)))


class Limited(NamedTuple):
    """The constraint `low <= function(x) <= high`. The limits may be traced."""

    function: Callable[[Any], Any]
    low: Any
    high: Any


class _Irregular(Exception):
    """Its text ends the sentence "The point has no derivative, since"."""


class _Point(NamedTuple):
    x: Any
    #: For each variable and then each constraint: -1 at its lower limit, 1 at its upper, or 0
    sides: Any
    multipliers: Any
    #: The Jacobian of the conditions, in the free variables and the active multipliers
    matrix: Any


class _Problem:
    def __init__(
        self, name: str, objective: Callable[[Any], Any], limits: list[Limited], x: Any
    ) -> None:
        self._name, self._objective, self._limits, self._n = name, objective, limits, len(x)
        sizes = [len(vector(limit.function(given(x.copy())))) for limit in limits]
        self.low, self.high = (
            np.concatenate(
                [
                    np.broadcast_to(vector(limit[side]), size)
                    for limit, size in zip(limits, sizes, strict=True)
                ]
            )
            for side in (1, 2)
        )

    def objective(self, x: Any) -> Any:
        return np.sum(vector(self._objective(given(as_inexact(x)).copy())))

    def constraints(self, x: Any) -> Any:
        """Without the bounds, which are the first of the limits."""
        parts = [vector(limit.function(given(as_inexact(x)).copy())) for limit in self._limits[1:]]
        return np.concatenate([np.zeros(0), *parts])

    def lagrangian(self, x: Any, multipliers: Any, active: Any) -> Any:
        total = self.objective(x)
        return total + multipliers @ self.constraints(x)[active] if len(active) else total

    def _plain(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return [floats_of(y, self._name) for y in unwatched(function, *args)]

    def _constraints_with_slopes(self, x: Any) -> tuple[Any, Any]:
        if len(self._limits) == 1:
            return x, np.zeros((0, self._n))
        values, slopes = self._plain(value_and_jacobian(self.constraints), x)
        return np.concatenate([x, values]), slopes

    @np.errstate(all="ignore")
    def polished(self, found: Any, nearness: float) -> _Point:
        """At first, the limits count as active that are within a relative distance `nearness`."""
        n, x = self._n, found.copy()
        low, high = floats_of(self.low, self._name), floats_of(self.high, self._name)
        is_equality, floor = low == high, 1e-13 * max(np.max(abs(x)), 1)
        values, slopes = self._constraints_with_slopes(x)
        scale = np.maximum(abs(x), 1.0 if nearness > 1e-6 else 0.0)
        near = nearness * np.concatenate([scale, abs(slopes) @ scale]) + floor
        sides = np.where(values - low < high - values, -1, 1)
        sides = sides * (is_equality | (np.minimum(values - low, high - values) <= near))
        multipliers, steps = np.full(len(slopes), np.nan), 0
        for _ in range(_MOST_STEPS + _MOST_CHANGES):
            limits = np.where(sides < 0, low, high)
            x = np.where(sides[:n], limits[:n], x)
            values, slopes = self._constraints_with_slopes(x)
            (free,), (active,) = np.nonzero(sides[:n] == 0), np.nonzero(sides[n:])
            normals = slopes[np.ix_(active, free)]
            if np.isnan(multipliers[active]).any():
                rise = floats_of(unwatched(grad(self.objective), x), self._name)[free]
                if not (np.isfinite(rise).all() and np.isfinite(normals).all()):
                    raise _Irregular("a slope there is not finite")
                multipliers[active] = np.linalg.lstsq(normals.T, -rise)[0]
            both = value_and_jacobian(grad(self.lagrangian, mode="reverse"), mode="forward")
            rise, bend = self._plain(both, x, multipliers[active], active)
            corner = np.zeros((len(active), len(active)))
            matrix = np.block([[bend[np.ix_(free, free)], normals.T], [normals, corner]])
            misses = np.concatenate([rise[free], (values - limits)[n:][active]])
            move, more = np.split(-_solved(matrix, misses, len(free)), [len(free)])
            step = np.zeros(n)
            step[free] = move
            multipliers[active] += more
            # Each is positive where its limit holds the point back.
            bend = np.where(np.isfinite(bend), bend, 0.0)
            forces = np.concatenate([-rise - bend @ step - more @ slopes[active], multipliers])
            forces = np.where((sides == 0) | is_equality, np.inf, sides * forces)
            after = values + np.concatenate([step, slopes @ step])
            is_crossed = (sides == 0) & ((after < low) | (after > high))
            if is_crossed.any():
                shares = (np.where(after < low, low, high) - values) / (after - values)
                first = np.argmin(np.where(is_crossed, shares, np.inf))
                is_crossed[n:] = False  # Bounds cannot depend on each other, so all may join.
                is_crossed[first] = True
                sides = np.where(is_crossed, np.where(after < low, -1, 1), sides)
                continue
            scale = np.maximum(abs(x), abs(found))
            sizes = abs(bend) @ (scale + floor) + abs(multipliers[active]) @ abs(slopes[active])
            weights = np.concatenate([1 / sizes, np.nanmax(abs(slopes) / sizes, 1, initial=0)])
            strengths = np.where(np.isinf(forces) | (forces == 0), forces, forces * weights)
            if np.any(strengths < -_ZERO):
                sides = np.where(strengths < -_ZERO, 0, sides)
                continue
            x, steps = x + step, steps + 1
            if np.all(abs(step) <= 1e-7 * scale + floor):
                slacks = np.minimum(after - low, high - after)
                touches = slacks <= _ZERO * np.concatenate([scale, abs(slopes) @ scale])
                if np.any((sides == 0) & touches) or not np.all(strengths > _ZERO):
                    raise _Irregular("a bound or a constraint is only just active there")
                self._require_no_jump(found, x, multipliers[active], active, bend)
                return _Point(x, sides, multipliers[active], matrix)
            if steps == _MOST_STEPS:
                break
        raise _Irregular("it is no smooth minimum")

    def _require_no_jump(
        self, found: Any, x: Any, multipliers: Any, active: Any, bend: Any
    ) -> None:
        before, after = self._plain(
            lambda: [self.lagrangian(z, multipliers, active) for z in (found, x)]
        )
        distance = abs(x - found)
        if not after - before <= distance @ abs(bend) @ distance + 1e-3 * abs(before) + 1e-12:
            raise _Irregular("it lies at a jump")

    def is_fixed_vertex(self, x: Any) -> bool:
        """Whether constant limits hold `x` fast, however many more of them meet there than need."""
        values, slopes = self._constraints_with_slopes(x)
        if is_traced(np.concatenate([self.constraints(x), self.low, self.high])):
            return False
        normals = np.concatenate([np.eye(self._n), slopes])
        lengths = np.linalg.norm(normals, axis=1)
        gaps = values - floats_of(self.low, self._name), floats_of(self.high, self._name) - values
        at_low, at_high = (gap <= _ZERO * lengths * np.max(abs(x)) for gap in gaps)
        inward = np.concatenate([normals[at_low], -normals[at_high]])
        rise = floats_of(unwatched(grad(self.objective), x), self._name)
        if not (np.isfinite(inward).all() and np.isfinite(rise).all() and np.any(rise)):
            return False
        inward = inward / np.maximum(np.linalg.norm(inward, axis=1, keepdims=True), 1e-300)
        if len(inward) < self._n or np.linalg.matrix_rank(inward) < self._n:
            return False
        # The gradient must be a sum of the inward normals, with weights that are all positive.
        rest = rise / np.max(abs(rise)) - 1e-7 * np.sum(inward, 0)
        return bool(theirs.nnls(inward.T, rest)[1] < 1e-11)

    def traced(self, point: _Point) -> Any:
        n, sides = self._n, point.sides
        (free,), (active,) = np.nonzero(sides[:n] == 0), np.nonzero(sides[n:])
        limits = np.where(sides < 0, self.low, np.where(sides > 0, self.high, 0.0))
        places = np.where(sides[:n], len(free) + np.arange(n), np.cumsum(sides[:n] == 0) - 1)

        def whole(z: Any) -> Any:
            return np.concatenate([z[: len(free)], limits[:n]])[places]

        def conditions(z: Any) -> Any:
            x, multipliers = whole(z), z[len(free) :]
            rise = grad(self.lagrangian, mode="reverse")(x, multipliers, active)[free]
            if not len(active):
                return rise
            return np.concatenate([rise, (self.constraints(x) - limits[n:])[active]])

        z = np.concatenate([point.x[free], point.multipliers])
        if len(z):
            z = refined(z, conditions, lambda r: np.linalg.solve(point.matrix, r))
        return whole(z)


def _solved(matrix: Any, right: Any, free: int) -> Any:
    """Solve the linearised conditions, if their matrix is that of a strict minimum."""
    if not len(matrix):
        return right
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise _Irregular("a slope or a curvature there is not finite")
    scales, balanced = np.ones(len(matrix)), matrix
    for _ in range(8):  # The test must not depend on the units of the variables.
        sizes = np.sqrt(np.max(abs(balanced), 1))
        scales = scales / np.where(sizes > 0, sizes, 1.0)
        balanced = matrix * scales * scales[:, None]
    values = np.linalg.eigvalsh(balanced)
    if np.min(abs(values)) <= 1e-14 * len(matrix) or np.count_nonzero(values > 0) != free:
        raise _Irregular("it is no strict minimum, or its active constraints depend on each other")
    return scales * np.linalg.solve(balanced, scales * right)


def minimiser(
    name: str,
    objective: Callable[[Any], Any],
    found: Any,
    has_succeeded: bool,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
    constraints: tuple[Limited, ...] | list[Limited] = (),
) -> Any:
    """The minimiser near `found`, traced. It is None if the problem reads nothing traced."""
    found, limits = np.array(found, float).ravel(), [Limited(lambda x: x, *bounds), *constraints]

    def everything(x: Any, _: None) -> Any:
        parts = [f(given(x.copy())) for f in (objective, *(c.function for c in constraints))]
        return np.concatenate([vector(y) for y in (*parts, *(y for c in limits for y in c[1:]))])

    with recording(None):
        probe = Probe(everything, found, None)
        if not is_traced(probe.result) and probe.is_smooth:
            return None
        problem = unwatched(_Problem, name, objective, limits, found)
        point = _regular_point(name, problem, found, has_succeeded)
        x = given(found) if point is None else problem.traced(point)
    if is_recording():  # A solver around this one must see the kinks that the minimiser meets.
        everything(x, None)
    return x


def _regular_point(name: str, problem: _Problem, found: Any, has_succeeded: bool) -> _Point | None:
    """It is None for a point that does not move."""
    reasons = []
    for nearness in (1e-8, 1e-3):  # An interior method stops well short of the limits.
        try:
            point = problem.polished(found, nearness)
        except _Irregular as error:
            reasons.append(str(error))
            continue
        reach = (1e-2 if has_succeeded else 1e-4) * max(np.max(abs(found)), 1)
        if np.max(abs(point.x - found)) <= reach:
            return point
        reasons.append("it is not near a smooth minimum")
    if has_succeeded and problem.is_fixed_vertex(found):
        return None
    raise NonSmoothError(
        explain(
            f"The point that {name} returned has no derivative, since {reasons[0]}.",
            "Check that the solver converges, to an isolated minimum at which the function is "
            "smooth. A tighter tolerance may help.",
        )
    )


def attached(value: Any, traced: Any) -> Any:
    """SciPy's `value`, with the derivatives of `traced`, which is the same up to its tolerance."""
    return value + np.reshape(change(wrap_writable(as_inexact(traced))), np.shape(value))


def _is_value(x: Any) -> bool:
    return holds_values(x) and isinstance(unwrap(x), Value)


class Result(theirs.OptimizeResult):  # type: ignore[misc]
    """While some fields are traced, it refuses those that would depend on the inputs unseen."""

    def __getitem__(self, key: str) -> Any:
        field = super().__getitem__(key)
        is_discrete = field is None or isinstance(field, int | str | np.integer | np.bool_)
        is_discrete |= isinstance(field, np.ndarray) and field.dtype.kind in "biu"
        if is_discrete or key in _CONSTANT or key.endswith(("ev", "_time")) or holds_values(field):
            return field
        if any(map(_is_value, self.values())):
            raise no_rule(f"the field `{key}` of this optimiser's result")
        return field

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def result_with(found: Any, **traced: Any) -> Result:
    """SciPy's result, with derivatives for those fields."""
    return Result(
        found, **{key: wrap_writable(attached(found[key], x)) for key, x in traced.items()}
    )
