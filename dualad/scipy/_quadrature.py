"""An integral with its derivatives, by SciPy's `quad` on each smooth piece of the integrand.

An end of a piece may move with traced values. Where the integrand is regular there, Leibniz's rule
adds what the move sweeps over. Where it is singular, a change of variable holds the end still.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.sensitivity import Layers, depth, floats_of
from dualad._core.values import primal
from dualad._core.watching import unwatched
from dualad._numpy.composing import constant
from dualad.errors import no_rule
from dualad.scipy._probes import Probe
from dualad.scipy._solving import advanced, is_traced
from dualad.scipy._switches import Switches, refusal

#: How often a piece may turn out to have switches of its own
_DEEPEST = 12


class Found(NamedTuple):
    total: Any
    error: float
    #: SciPy's `infodict`, then its complaints if it has any
    report: tuple[Any, ...]
    #: Calls near the ends, then in the middle of each piece
    probes: list[Probe]


class _End(NamedTuple):
    """An end of a piece. It lies at `place + shift`, and `shift` is 0 but for its derivatives."""

    place: float
    shift: Any
    is_singular: bool


class Integral:
    """Of `function` from `low` to `high`, which are floats in that order, with `quad`'s options.

    negligible: a size of the integrand that does not count on the way to infinity.
    is_held: a singular end is held still, so terms cancel that have no integral by themselves.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        low: float,
        high: float,
        options: dict[str, Any],
        negligible: float = 0.0,
        nesting: int = 0,
        is_held: bool = False,
    ) -> None:
        self._function, self._low, self._high, self._options = function, low, high, options
        self._negligible, self._nesting, self._is_held = negligible, nesting, is_held
        self._layers, self._probes = Layers("quad", is_held), dict[float, Probe]()
        #: Where SciPy has called the function, and at how many of those switches were sought
        self._samples, self._looked_at = set[float](), 0
        self._switches = Switches(self._called, self._layers, "quad")
        ends = [abs(end) for end in (low, high) if np.isfinite(end)]
        self._width = high - low if len(ends) == 2 else max([1.0, *ends])
        #: Nothing is looked for closer to an end than this.
        self._rim = min(1e-9 * self._width + 1e-12 * max(ends, default=0), self._width / 4)

    def _called(self, x: Any, _: None) -> Any:
        """With one type of float, since `x < p` is another operation for NumPy's than Python's."""
        return self._function(float(x) if isinstance(x, float) else x)

    def _at(self, x: float) -> Probe:
        if x not in self._probes:
            self._probes[x] = self._switches.probe(x)
        return self._probes[x]

    def between(self, a: Any, b: Any, points: Any) -> Found:
        """The integral, with its limits and `quad`'s break points traced as these are."""
        ends = [self._limit(a, self._low, 1), self._limit(b, self._high, -1)]
        is_singular = any(end.is_singular for end in ends)
        # SciPy would spend hundreds of calls on a jump, so its first ones are looked at first.
        report = self._layers.settled(self._first_round)
        breaks, gaps = self._breaks(points)
        while not breaks and not is_singular:
            results = self._layers.settled(self._integrated)
            breaks, gaps = self._breaks(points)
            if not breaks and len(results) == self._layers.copies:
                found = self._whole(results)
                if any(is_traced(end.shift) for end in ends):
                    found = found._replace(total=found.total + _swept(self._function, *ends))
                return found._replace(probes=self._near_ends(ends) + found.probes)
        if self._options.get("weight") is not None or self._nesting == _DEEPEST:
            problem = "has jumps that move, and with them a weight or no end of switches"
            way_out = "Put the weight into the function, or split the range at the jumps."
            raise refusal("quad", problem, way_out)
        pairs = list(zip([ends[0], *breaks[1::2]], [*breaks[::2], ends[1]], strict=True))
        pieces = [self._piece(low, high, len(pairs)) for low, high in pairs]
        complaints = max((piece.report[1:] for piece in pieces), key=len)
        return Found(
            sum(piece.total for piece in pieces) + gaps,
            sum(piece.error for piece in pieces),
            (report, *complaints),
            self._near_ends(ends) + [piece.probes[-1] for piece in pieces if piece.probes],
        )

    def _limit(self, limit: Any, place: float, inward: int) -> _End:
        if not is_traced(limit) or not np.isfinite(place):
            return _End(place, 0.0, False)
        if self._options.get("weight") is not None:
            raise no_rule("the limits of quad with a weight")

        def values(share: float) -> Any:
            return np.ravel(floats_of(self._function(place + inward * share), "quad"))

        try:
            with np.errstate(all="ignore"):
                end, near, far = (unwatched(values, x) for x in (0, self._rim, self._width / 64))
                is_regular = np.isfinite(end) and abs(end - near) <= 1e-6 * (abs(near) + abs(far))
        except (ArithmeticError, ValueError):
            is_regular = False
        return _End(place, limit - constant(limit), not is_regular)

    def _near_ends(self, ends: list[_End]) -> list[Probe]:
        """For a solver around this one. To higher orders they move with the limits."""
        probes: list[Probe] = []
        if self._layers.is_empty and not any(is_traced(end.shift) for end in ends):
            return probes
        for end, inward in zip(ends, (1, -1), strict=True):
            if np.isfinite(end.place):
                x = end.place + inward * self._rim
                probes.append(unwatched(self._at, x))
                if depth(as_inexact(end.shift)) > 1:
                    probes[-1] = unwatched(self._switches.probe, x + end.shift)
        return probes

    def _first_round(self) -> Any:
        """Call the function where SciPy does before it subdivides. It gives SciPy's report."""

        def value(x: float) -> Any:
            self._samples.add(x)
            self._layers.notice(self._at(x).result)
            return np.reshape(self._at(x).value, ())

        if self._options.get("weight") is not None:
            return None
        points = self._options.get("points")
        options = self._options | {"limit": 1 if points is None else np.size(points) + 2}
        return scipy.integrate.quad(value, self._low, self._high, full_output=1, **options)[2]

    def _integrated(self) -> list[tuple[Any, ...]]:
        """SciPy's full output for the integrand, and for each of its derivatives."""
        layers, options, rows = self._layers, self._options, dict[float, Any]()

        def part(i: int, x: float) -> Any:
            if x not in rows:
                rows[x] = layers.lengthened(self._at(x).result).reshape(layers.copies)
            return rows[x][i]

        def integrated(i: int, **changes: float) -> tuple[Any, ...]:
            function, ends = functools.partial(part, i), (self._low, self._high)
            found = scipy.integrate.quad(function, *ends, full_output=1, **options | changes)
            return tuple(found)

        results = [integrated(0)]
        # The absolute tolerance of a derivative is in its own unit.
        sizes = np.max(abs(np.nan_to_num([np.zeros(layers.copies), *rows.values()])), 0)
        least = options["epsabs"] / max(options["epsrel"], 1e-8) / (self._width or 1)
        unit = max(sizes[0], least) or 1.0
        self._tolerances = options["epsabs"] * np.where(sizes > 0, sizes / unit, 1.0)
        first = list(rows)
        for i in np.flatnonzero((sizes > 0) & (sizes < 1e-9 * unit)).tolist():
            x = first[np.argmax([abs(rows[x][i]) for x in first])]
            step = min((other - x for other in first if other != x), key=abs, default=0.0) / 1000
            nearby = [part(i, x + step * k**0.5) for k in range(1, 9)]
            if np.ptp([rows[x][i], *nearby]) > 0.1 * sizes[i]:  # it is all rounding
                self._tolerances[i] = options["epsabs"]
        results += [integrated(i, epsabs=self._tolerances[i]) for i in range(1, len(sizes))]
        self._samples.update(rows)
        return results

    def _whole(self, results: list[tuple[Any, ...]]) -> Found:
        """The result for an integrand that is smooth."""
        _, error, *report = results[0]
        for i, (value, doubt, _, *complaints) in enumerate(results[1:], 1):
            allowed = max(self._tolerances[i], self._options["epsabs"])
            if complaints and not report[1:] and not doubt <= allowed:
                if not doubt <= 1e-3 * abs(value):
                    problem = "has a derivative whose integral does not converge"
                    way_out = "If it has a singularity that moves, list the place in `points`."
                    raise refusal("quad", problem, way_out)
                report += complaints
        total = results[0][0]
        if len(results) > 1:
            total = wrap_writable(self._layers.traced([result[0] for result in results]))[0]
        first = [self._probes[x] for x in self._probes if x in self._samples][:1]  # the middle
        return Found(total, error, tuple(report), first)

    def _breaks(self, points: Any) -> tuple[list[_End], Any]:
        """The ends of pieces on the inside, in pairs, and the integral over the gaps in them."""
        if self._layers.is_empty or len(self._samples) == self._looked_at:
            return [], 0.0
        self._looked_at = len(self._samples)
        with np.errstate(all="ignore"):
            found: tuple[list[_End], Any] = unwatched(
                self._layers.settled, lambda: self._find_breaks(points)
            )
        return found

    def _find_breaks(self, points: Any) -> tuple[list[_End], Any]:
        first, last = self._low + self._rim, self._high - self._rim
        ends: list[_End] = []
        for point in sorted(points, key=primal):
            place = float(floats_of(point, "quad"))
            is_new = first < place < last and not (ends and ends[-1].place == place)
            if is_new and self._switches.is_singular(self._clipped, place, self._width):
                ends += [_End(place, point - constant(point), True)] * 2
        if ends or all(probe.is_smooth for probe in self._probes.values()):
            return ends, 0.0
        places = {x for x in (*self._samples, first, last) if first <= x <= last and np.isfinite(x)}
        probes, gaps = self._significant([self._at(x) for x in sorted(places)]), 0.0
        for switch in self._switches.along(self._at, probes):
            if (shift := self._switches.shift(switch)) is None:
                continue
            if switch.is_singular:
                ends += [_End(switch.place, shift, True)] * 2
                continue
            before, after = switch.before, switch.after
            ends += [_End(before.t, shift, False), _End(after.t, shift, False)]
            gaps += (after.t - before.t) / 2 * _scalar(wrap_writable(before.result) + after.result)
        return ends, gaps

    def _clipped(self, x: float) -> Probe:
        return self._at(min(max(x, self._low + self._rim), self._high - self._rim))

    def _significant(self, probes: list[Probe]) -> list[Probe]:
        """Without a tail to infinity, in which a staircase may go on for ever to no effect."""
        sizes = np.array([np.max(abs(probe.value)) for probe in probes])
        self._negligible = self._negligible or 1e-14 * np.nanmax(sizes, initial=0)
        faint = np.flatnonzero((sizes > 0) & (sizes < self._negligible))
        if not faint.size or np.isfinite(self._high - self._low):
            return probes
        if not (large := np.flatnonzero(sizes >= self._negligible)).size:
            return probes[:1]
        start = max(faint[(faint < large[0]) & np.isinf(self._low)], default=0)
        stop = min(faint[(faint > large[-1]) & np.isinf(self._high)], default=len(probes))
        return probes[start : stop + 1]

    def _piece(self, low: _End, high: _End, count: int) -> Found:
        function, options = self._function, dict(self._options)
        if is_held := low.is_singular or high.is_singular:
            function = _held(function, low, high)
        options["epsabs"] /= count
        points = options.pop("points", None)
        inside = [x for x in np.ravel([] if points is None else points) if low[0] < x < high[0]]
        clear = [x for x in inside if min(x - low.place, high.place - x) > 2 * self._rim]
        options |= {"points": clear} if clear else {}
        rest = options, self._negligible, self._nesting + 1, is_held or self._is_held
        found = Integral(function, low.place, high.place, *rest).between(0.0, 0.0, ())
        return found._replace(total=found.total + unwatched(_swept, self._function, low, high))


def _scalar(x: Any) -> Any:
    return np.ravel(wrap_writable(as_inexact(x)))[0]


def _swept(function: Callable[[Any], Any], low: _End, high: _End) -> Any:
    """What the regular ends add as they move: Leibniz's rule, to every order."""
    return sum(
        sign * advanced(lambda x, _: _scalar(function(x)), end.place, 0.0, end.place + end.shift)
        for sign, end in ((-1, low), (1, high))
        if not end.is_singular and is_traced(end.shift)
    )


def _held(function: Callable[[Any], Any], low: _End, high: _End) -> Callable[[Any], Any]:
    """The integrand in a variable in which the singular ends do not move."""
    first, last = (end.shift if end.is_singular else 0.0 for end in (low, high))
    if np.isinf(width := high.place - low.place):
        return lambda u: function(u + (first + last))
    stretch = (last - first) / width

    def held(u: Any) -> Any:
        # From the nearer end, lest rounding move it after all
        near, shift = (low, first) if primal(u) < low.place + width / 2 else (high, last)
        return _scalar(function(u + (shift + (u - near.place) * stretch))) * (1 + stretch)

    return held


def integral(function: Callable[[Any], Any], a: Any, b: Any, options: dict[str, Any]) -> Found:
    low, high = float(floats_of(a, "quad")), float(floats_of(b, "quad"))
    if low > high:
        found = integral(function, b, a, options)
        return found._replace(total=-found.total)
    moving = []
    if (points := options.get("points")) is not None:
        options = options | {"points": floats_of(points, "quad")}
        moving = list(np.ravel(wrap_writable(as_inexact(points)))) if is_traced(points) else []
    return Integral(function, low, high, options).between(a, b, moving)
