"""What the integrators share: a function with its sensitivity equations, and their derivatives.

The *lengthened* state has a row for the state, followed by a row for each of its derivatives.
Differentiating a solve gives a solve with more rows, whose errors are all controlled.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_array
from dualad._autodiff.modes.adjoint import Adjoint
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import forward_like
from dualad._autodiff.modes.tape import Record, shape_recorded, sweep
from dualad._autodiff.transforms.sensitivity import depth, with_sensitivities
from dualad._compiler.capture.derivatives import peeled, tangents_of
from dualad._core.values import Number, primal
from dualad.scipy._traced.regions import Function, Solver, as_value, closed, type_of
from dualad.scipy._traced.switches import Watch

#: With more active elements than this, no attempt is made to find fewer that they come from.
_MOST_MERGED = 256


class Integrator(Solver):
    """Of `function(t, y, *parameters)`. The result stacks lengthened states.

    Its operands are the flag, `settings` of a subclass, the *units* of the rows, the first state,
    and the parameters. A row's unit is the relative change of the inputs in its direction.
    """

    settings: int

    def __init__(self, name: str, function: Function, horizon: int) -> None:
        """`horizon` is a key of reverse mode from before the function was traced."""
        super().__init__(name, function)
        self._horizon, self.order = horizon, 0
        #: Which inputs of the function have derivatives
        self.moving = [False] * len(function.graph.inputs)
        #: Those inputs, of the first lengthening, whose tangents follow the parameters
        self.seeded: list[int] = []
        self.lengthened: Function | None = None

    def rates(self, t: Any, rows: Any, *parameters: Any) -> Any:
        if self.lengthened is None:
            return self.function(t, rows[0], *parameters)[0][None]
        return self.lengthened(t, rows, *parameters)[0]

    def witness(self, operands: Sequence[Any], result: Any) -> list[Any]:
        _, rows, *parameters = operands[1 + self.settings :]
        return System(self, parameters).inputs(self.witness_time(operands), rows)

    def witness_time(self, operands: Sequence[Any]) -> Any:
        raise NotImplementedError

    def differentiated(self, top: Mode, operands: list[Number]) -> Any:
        level, start = top._level, 1 + self.settings
        leading = peeled(level, operands[: start + 1])[0]
        numbers, own = peeled(level, operands[start + 1 :])
        if not own:
            return wrap(self.bind([*leading, *numbers]))
        rows, *parameters = values = [wrap(as_value(x)) for x in numbers]
        seeds, records = _seeds(own, self._horizon)
        count = len(next(iter(seeds.values())))
        given = {k + 1: seed for k, seed in seeds.items() if k}
        wider = self._wider(top, count, rows, parameters, given)
        units = np.outer(np.append(1.0, _units(values, seeds)), wrap(leading[-1])).ravel()
        changes = seeds.get(0, np.zeros((count, *rows.shape)))
        rest = _stacked(rows, changes), *parameters, *given.values()
        found = wrap(wider.bind([*leading[:-1], units, *rest])).reshape(-1, 1 + count, *rows.shape)
        value, changes = as_array(found[:, 0]), np.moveaxis(found[:, 1:], 1, 0)
        if isinstance(top, Adjoint):
            return wrap(with_sensitivities(level, value, as_array(changes), records))
        tangent = as_array(changes.reshape(level.directions + value.shape))
        return wrap(forward_like(top, level, value, tangent))

    def _wider(
        self, top: Mode, count: int, rows: Any, parameters: list[Any], seeds: dict[int, Any]
    ) -> Integrator:
        """The solver for `count` more copies of the rows. `seeds` are by the function's inputs."""
        types = [self.function.graph.inputs[0], *map(type_of, [rows, *parameters])]
        old = Function(closed(lambda *inputs: [self.rates(*inputs)], types))

        def rates(t: Any, longer: Any, *rest: Any) -> list[Any]:
            parts = longer.reshape(1 + count, *rows.shape)
            tangents = {1: parts[1:], **dict(zip(seeds, rest[len(parameters) :], strict=True))}
            (value,), (changes,) = old.pushed(
                [t, parts[0], *rest[: len(parameters)]], tangents, top
            )
            return [_stacked(value, changes)]

        types[1] = type_of(np.empty(((1 + count) * len(rows), rows.shape[1])))
        wider = copy.copy(self)
        wider.lengthened = Function(closed(rates, [*types, *map(type_of, seeds.values())]))
        wider.order, wider.seeded = self.order + depth(top) - depth(top._value), list(seeds)
        wider.moving = [is_on or k == 1 or k in seeds for k, is_on in enumerate(self.moving)]
        return wider


def _stacked(rows: Any, changes: Any) -> Any:
    return np.concatenate([rows, changes.reshape(-1, rows.shape[1])])


def _seeds(own: dict[int, Mode], horizon: int) -> tuple[dict[int, Any], list[Record]]:
    """The tangents, with one axis of directions. In reverse mode those are elements of records.

    They are the operands' own records, unless these come from fewer elements that are older than
    the solve. Each `p[0]` in the user's function is an operand of its own.
    """
    records = [x._record for x in own.values() if isinstance(x, Adjoint)]
    if not records:
        tangents = {k: wrap(t) for k, t in tangents_of(own).items()}
        count = math.prod(next(iter(own.values()))._level.directions)
        return {k: np.reshape(t, (count, *own[k].shape)) for k, t in tangents.items()}, []
    ends = np.cumsum([x.size for x in own.values()])
    matrix = np.eye(total := ends[-1])

    def split(matrix: Any) -> dict[int, Any]:
        parts = zip(own.items(), ends, strict=True)
        return {k: matrix[:, end - x.size : end].reshape(-1, *x.shape) for (k, x), end in parts}

    if total <= _MOST_MERGED:
        pairs = zip(records, map(as_array, split(matrix).values()), strict=True)
        reached = sweep(list(pairs), (total,), horizon).values()
        if 0 < sum(math.prod(shape_recorded(record)) for record, _ in reached) <= total:
            records = [record for record, _ in reached]
            matrix = np.concatenate([np.reshape(wrap(c), (total, -1)) for _, c in reached], 1).T
    return split(matrix), records


def _units(values: list[Any], seeds: dict[int, Any]) -> Any:
    """A first guess at the scale of each derivative. It is 1 unless that is plainly far off."""
    shares = []
    for k, seed in seeds.items():
        size, change = (abs(wrap(primal(as_array(x)))) for x in (values[k], seed))
        shares.append(np.max((change / np.where(size > 0, size, 1.0)).reshape(len(seed), -1), 1))
    units = functools.reduce(np.fmax, shares)
    return np.where(((units > 0) & (units < 1e-2)) | ((units > 1e6) & (units < np.inf)), units, 1.0)


class Crossing(NamedTuple):
    t: Any
    rows: Any
    rates: Any
    has_failed: Any


class System:
    """An integrator's function, with the parameters of one solve."""

    def __init__(self, solver: Integrator, parameters: Sequence[Any]) -> None:
        self._solver, self._parameters = solver, parameters
        self._own = parameters[: len(solver.moving) - 2]

    @functools.cached_property
    def watch(self) -> Watch:
        solver = self._solver
        return Watch(solver.name, solver.function, solver.moving, solver.order)

    def inputs(self, t: Any, rows: Any) -> list[Any]:
        """Those of the user's function."""
        return [t, rows[0], *self._own]

    def rates(self, t: Any, rows: Any) -> Any:
        return self._solver.rates(t, rows, *self._parameters)

    def jacobian(self, t: Any, rows: Any) -> Any:
        """Of the state's rate. It serves for each row, closely enough for Newton's method."""
        slopes = self._solver.function.linearised(self.inputs(t, rows), 1)[1]
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def fails(self, *calls: tuple[Any, Any]) -> Any:
        flags = (self._solver.function.fails(*self.inputs(*call)) for call in calls)
        return functools.reduce(np.logical_or, flags)

    def changes(self, *calls: tuple[Any, Any]) -> tuple[Any, Any]:
        return self.watch.changes([self.inputs(*call) for call in calls])

    def shortened(self, t: Any, rows: Any, rates: Any, step: Any) -> Any:
        """The length to try after a `step` in which something changed."""
        if not self.watch.crosses:
            return abs(step) / 2
        left = self.watch.time_left(self.inputs(t, rows), rates[0], np.sign(step))
        return np.clip(0.999 * left, 1e-3 * abs(step), abs(step) / 2)

    def crossed(self, t: Any, rows: Any, rates: Any, end: Any, width: Any) -> Crossing:
        """A tiny step to `end`, over a switch that was found in a step of this `width`."""
        new = rows + (end - t) * rates
        after = self.rates(end, new)
        tangents = self._parameters[len(self._own) :]
        seeds = {1: rows[1:], **dict(zip(self._solver.seeded, tangents, strict=True))}
        sides = self.inputs(t, rows), self.inputs(end, new), np.stack([rates[0], after[0]])
        shift, is_in_doubt = self.watch.shift(*sides, seeds, 1e-6 * width + 4 * abs(end - t))
        new = new + np.outer(np.append(0.0, shift), rates[0] - after[0])
        return Crossing(end, new, self.rates(end, new), is_in_doubt | self.fails((end, new)))
