"""Finding where a solver's function switches from one smooth piece to another, and how that moves.

The derivative of an integral gains the jump of the integrand times the derivative of its place.
To higher orders the jumps of the integrand's own derivatives count in the same way.

`Switches.along` compares `Probe`s along a path, locates each change of piece, and keeps those at
which something jumps. `Switches.shift` differentiates the place by the implicit function theorem.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import brentq

from dualad._array.array import wrap
from dualad._array.boundary import call_traced
from dualad._array.convert import as_inexact
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.dual import Dual, make_dual
from dualad._autodiff.transforms.sensitivity import Layers, depth
from dualad._core.levels import new_level
from dualad._core.values import floats_under
from dualad._numpy.composing import constant
from dualad.errors import NonSmoothError, explain
from dualad.scipy._pieces import BY_RESULT
from dualad.scipy._probes import Probe, flipped
from dualad.scipy._solving import advanced

Path: TypeAlias = Callable[[float], Probe]

#: In one integral, or in one step of a differential equation
MOST_SWITCHES = 2000
_EPS = float(np.finfo(float).eps)
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])


class Switch(NamedTuple):
    """A place at which the function, or a derivative below the highest, jumps or is singular."""

    place: float
    before: Probe
    after: Probe
    #: The length of the interval in which it was found
    width: float
    is_singular: bool


class _Crossed(NamedTuple):
    """The margins that pass through zero at a switch."""

    margins: Any
    #: Their rates of change along the path, before the switch and after it
    slopes: Any
    #: Whether some margin that depends on traced values changes sign, but not in that way
    is_doubtful: bool

    @property
    def slides(self) -> bool:
        return bool(np.any(self.slopes[1] / self.slopes[0] < -1e-9))


def _resolution(t: float, width: float) -> float:
    """How far from a switch the function is called, to be clear of the rounding in its tests."""
    return max(1e-10 * abs(width), 256 * _EPS * abs(t))


def refusal(solver: str, problem: str, way_out: str) -> NonSmoothError:
    return NonSmoothError(explain(f"The function given to {solver} {problem}.", way_out))


class Switches:
    """For `function(t, y)`, which is the rate of change of `y` unless that is None."""

    def __init__(self, function: Callable[[Any, Any], Any], layers: Layers, solver: str) -> None:
        self._function, self._layers, self._solver = function, layers, solver

    def probe(self, t: float, y: Any = None) -> Probe:
        probe = Probe(self._function, t, y)
        for operand in probe.operands:  # the result need not show these levels
            self._layers.notice(operand)
        return probe

    def _lower_orders(self, probe: Probe) -> Any:
        wanted = self._layers.below_highest
        if wanted.sum() == 1:
            return np.ravel(probe.value)
        return self._layers.lengthened(probe.result).reshape(len(wanted), -1)[wanted].ravel()

    def along(self, path: Path, probes: Sequence[Probe]) -> Iterator[Switch]:
        """The switches between the first of `probes` and the last, in order."""
        left, count = probes[0], itertools.count()
        ends, forward = sorted([left.t, probes[-1].t]), np.sign(probes[-1].t - left.t)

        def inside(t: float) -> Probe:
            return path(min(max(t, ends[0]), ends[1]))

        for right in probes[1:]:
            width = abs(right.t - left.t)
            waiting: list[tuple[Probe, Probe] | Switch] = [(left, right)]
            while waiting:
                item = waiting.pop()
                if isinstance(item, Switch):
                    yield item
                elif forward * (item[1].t - item[0].t) > 0:
                    left = max(left, item[1], key=lambda probe: forward * probe.t)
                    if (found := self._first_change(inside, *item, width)) is None:
                        continue
                    if next(count) == MOST_SWITCHES:
                        problem = f"switches more than {MOST_SWITCHES} times"
                        raise refusal(self._solver, problem, "Split the range, or smooth it.")
                    switch = self._examined(inside, *found, item, width)
                    left = max(left, found[2], key=lambda probe: forward * probe.t)
                    waiting += [(found[2], item[1]), *switch, (item[0], found[1])]

    def _first_change(
        self, path: Path, left: Probe, right: Probe, width: float
    ) -> tuple[float, Probe, Probe] | None:
        """The place at which the piece of `left` ends, and a call on either side of it."""
        if left.differs(right, closely=False):
            return _located(path, left, right, width, closely=False)
        if left.may_pass_singularity(right, lambda: path((left.t + right.t) / 2)):
            return _located(path, left, right, width, closely=True)
        if left.has_unknown or right.has_unknown:
            return self._searched(path, left, right, width)
        return None

    def _searched(
        self, path: Path, left: Probe, right: Probe, width: float
    ) -> tuple[float, Probe, Probe] | None:
        """Find a jump by the values alone: halving does not shrink their fourth difference."""

        def refined(probes: Sequence[Probe]) -> list[Probe]:
            pairs = itertools.pairwise(probes)
            return [probes[0], *(p for a, b in pairs for p in (path((a.t + b.t) / 2), b))]

        probes = refined(refined([left, right]))
        size = np.max(abs(np.array(list(map(self._lower_orders, probes)))), 0)

        def roughness(probes: Sequence[Probe]) -> float:
            values = np.array(list(map(self._lower_orders, probes)))
            return float(np.max(np.nan_to_num(abs(_FOURTH_DIFFERENCE @ values) / size), initial=0))

        rough = roughness(probes)
        for level in itertools.count():
            if rough < 1e-5:
                break
            if abs(probes[-1].t - probes[0].t) < 2 * _resolution(left.t, width):
                return probes[2].t, probes[0], probes[-1]
            halves = refined(probes[:3]), refined(probes[2:])
            (calm, _), (rough, i) = sorted((roughness(half), i) for i, half in enumerate(halves))
            if level > 10 and calm > 0.05 * rough:
                break  # it is noise, which is in both halves
            probes = halves[i]
        return None

    def is_singular(self, path: Path, place: float, width: float, size: Any = 0.0) -> bool:
        """Whether the function fails to settle as it comes to `place`, on either side."""
        for step in np.array([-1, 1]) * _resolution(place, width):
            near, middle, far = (self._lower_orders(path(place + k * step)) for k in (1, 1e3, 1e6))
            last, earlier = abs(near - middle), abs(middle - far)
            if np.any((last > 0.5 * earlier) & (last > 1e-6 * (size + abs(far))) & (earlier > 0)):
                return True
        return False

    def _examined(
        self,
        path: Path,
        place: float,
        before: Probe,
        after: Probe,
        around: tuple[Probe, Probe],
        width: float,
    ) -> list[Switch]:
        """The switch at `place`, unless all that matters is continuous there."""
        a, b, *outer = map(self._lower_orders, (before, after, *around))
        size = np.nan_to_num(np.maximum(*map(abs, outer)), posinf=0.0)
        step = 500 * (after.t - before.t)
        is_singular = any(
            side.can_be_singular and side.nears_singularity(path(place + k * step))
            for side, k in ((before, -1), (after, 1))
        ) and self.is_singular(path, place, width, size)
        if not is_singular:
            if not np.any(jumps := abs(a - b) > 1e-7 * size):
                return []
            wider = self._lower_orders(path(place - step)) - self._lower_orders(path(place + step))
            if not np.any(jumps & (abs(a - b) > 0.25 * abs(wider))):
                return []
        return [Switch(place, before, after, width, is_singular)]

    def shift(self, switch: Switch) -> Any:
        """How the switch moves: a traced number whose value is 0. None if it stays."""
        crossed = self._at_first_order(switch)
        if not crossed.slopes.size:
            sides = switch.before, switch.after
            records = (record for side in sides for record in side.records)
            unknown = [r.primitive.name for r in records if r.pieces in (None, BY_RESULT)]
            if unknown or crossed.is_doubtful:
                cause = f", perhaps in {unknown[0]}" if unknown else ""
                problem = f"jumps at {switch.place:.6g}{cause}, and how that place moves is unknown"
                way_out = "Write the switch as a comparison of smooth quantities, such as t < p."
                raise refusal(self._solver, problem, way_out)
            return None
        if crossed.slides:
            problem = f"jumps at {switch.place:.6g}, and leads back to the jump from both sides"
            way_out = "End the solve there with a terminal event, or smooth the jump with np.tanh."
            raise refusal(self._solver, problem, way_out)
        shift: Any = 0.0
        orders = max(depth(as_inexact(x)) for x in (crossed.margins, switch.before.result))
        for order in range(orders):  # each step of Newton's makes one more order right
            crossed = self._crossed(switch, shift, True) if order else crossed
            shifts = shift - (crossed.margins - constant(crossed.margins)) / crossed.slopes[0]
            shift = shifts[0]
        if not isinstance(shift, Mode):
            return None
        if shifts.size > 1 and not _are_equal(shifts, Layers(self._solver, to_inputs=True)):
            problem = f"has two switches at {switch.place:.6g}, which move differently"
            way_out = "The derivative may depend on which comes first. Move one of them a little."
            raise refusal(self._solver, problem, way_out)
        return shift

    def slides(self, switch: Switch) -> bool:
        """Whether the solution is led to the switch from both sides."""
        return self._at_first_order(switch).slides

    def _at_first_order(self, switch: Switch) -> _Crossed:
        try:
            return self._crossed(switch, 0.0, takes_time=True)
        except Exception:  # the function may pass `t` to a routine that takes only floats
            return self._crossed(switch, 0.0, takes_time=False)

    def _crossed(self, switch: Switch, shift: Any, takes_time: bool) -> _Crossed:
        """The margins at `shift` from the switch. Only if it `takes_time` is `t` traced too."""
        before, after = sides = switch.before, switch.after
        rates = np.array([np.ravel(side.value) for side in sides], float)
        with new_level((2,)) as level:

            def moving(t: Any, y: Any) -> Probe:
                t = make_dual(level, as_inexact(t), np.ones(2)) if takes_time else t
                y = y if y is None else make_dual(level, as_inexact(y), rates)
                return Probe(functools.partial(call_traced, self._function), t, y, level)

            t, y = before.t + shift, before.y
            y = y if y is None else advanced(self._function, before.t, wrap(y), t)
            first, second = moving(t, y), moving(after.t, after.y)
            step = np.copysign(1e-5 * switch.width, after.t - before.t)
            step *= np.clip(1e-2 * abs(before.t) / switch.width, 1, 1e5)
            earlier = [] if takes_time else [moving(before.t - k * step, y) for k in (1, 2)]
            for closely in (False, True):
                here, there, _ = first.margins(second, closely)
                margins = first.traced_margins(second, closely)
                slopes = np.zeros((2, here.size))
                if isinstance(margins, Dual) and margins._level is level:
                    slopes, margins = floats_under(margins._tangent), margins._value
                if earlier:  # the slope in time, by differences
                    one, two = (_resized(first.margins(p, closely)[1], here.size) for p in earlier)
                    slopes = slopes + (3 * here - 4 * one + two) / (2 * step)
                reach = 1e-3 * switch.width + 1e-7 * abs(before.t) + 4 * abs(after.t - before.t)
                changed = flipped(here, there)
                near = changed & (abs(here - there) <= abs(slopes[0]) * reach)
                if near.any():
                    break
        moved = self._layers.lengthened(wrap(margins)[changed])[changed.sum() :]
        return _Crossed(wrap(margins)[near], slopes[:, near], takes_time and bool(moved.any()))


def _are_equal(shifts: Any, layers: Layers) -> bool:
    each = layers.settled(lambda: layers.lengthened(shifts)).reshape(layers.copies, -1)
    return not np.any(np.ptp(each, axis=1) > 1e-4 * abs(each).max(1) + 1e-10 * abs(each).max())


def _resized(margins: Any, size: int) -> Any:
    return np.append(margins, np.full(size, np.nan))[:size]


def _located(
    path: Path, left: Probe, right: Probe, width: float, closely: bool
) -> tuple[float, Probe, Probe]:
    """Brent's method on the least of the margins that change sign, which ends in few calls."""
    start, end, _ = left.margins(right, closely)
    changing, sizes = flipped(start, end), abs(start) + abs(end)

    def distance(t: float) -> float:
        probe = left if t == left.t else right if t == right.t else path(t)
        here, there, same = left.margins(probe, closely)
        shares = abs(_resized(there, start.size)) / sizes
        if passed := not same or flipped(here, there).any():
            shares = shares[_resized(flipped(here, there), start.size) == 1]
        else:
            shares = shares[changing]
        shares = np.maximum(shares[np.isfinite(shares)], 1e-300)
        if not shares.size:
            return -1.0 if passed else 1.0
        return float(-shares.max() if passed else shares.min())

    step = np.copysign(_resolution(max(abs(left.t), abs(right.t)), width), right.t - left.t)
    place = brentq(distance, left.t, right.t, xtol=abs(step) / 64, maxiter=500)
    while True:  # a slow state may take longer than that to change in its last digit
        before = left if (place - step - left.t) * step <= 0 else path(place - step)
        after = path(place + step)
        is_last = (after.t - right.t) * step >= 0
        if is_last and not left.differs(after, closely):
            after = right
        if not left.differs(before, closely) and left.differs(after, closely):
            return place, before, after
        step *= 4
