"""A batch of values of a mode. The derivative of a batch is a batch, of the derivative's graph.

A shared operand's cotangent is a sum over the rows. The status of the rows is an output like any
other here, so an assertion in a derivative's graph is one that a rule has made.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dualad._autodiff.modes.adjoint import Adjoint, make_input
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.series import Series, forward_like
from dualad._autodiff.modes.tape import sweep
from dualad._autodiff.transforms.directional import wants_true_derivatives
from dualad._autodiff.transforms.sensitivity import with_sensitivities
from dualad._compiler.capture.derivatives import peeled, replay, swapped, tangents_of
from dualad._compiler.capture.joining import record_all
from dualad._compiler.capture.paths import Paths
from dualad._compiler.ir.analysis import as_derivative, dependents, read_by
from dualad._compiler.ir.builder import building
from dualad._compiler.ir.evaluator import Evaluator
from dualad._compiler.ir.graph import Graph, Var
from dualad._compiler.ir.tracer import Tracer, variable
from dualad._compiler.opencl import memory
from dualad._compiler.passes import prepare
from dualad._compiler.passes.assertions import discharge
from dualad._compiler.passes.hoisting import hoist_uniform
from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.engines import Engines, on_numpy
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.progress import Progress
from dualad._compiler.pipeline.sums import Summation, sum_rows
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import LEAF
from dualad._core.values import Number, Remote, Shape, on_host, primal
from dualad._rules.structure import concatenate, full, reshape

Evaluate: TypeAlias = Callable[[list[Number]], Sequence[Number]]
#: Given how to evaluate the graph, its operands, and tangents or cotangents, it gives a derivative.
Rule: TypeAlias = Callable[[Evaluate, list[Number], list[Number]], list[Number]]


def run_modes(
    engines: Engines, executable: Executable, operands: Sequence[Number], rows: int, is_summed: bool
) -> list[Number]:
    """The outputs, and the status if there is one.

    Work on shared data alone is left to the modes, so its derivative is not found for each row.
    """
    pairs = zip(operands, executable.batched, strict=True)
    stays = [has_rows or isinstance(x, Remote) for x, has_rows in pairs]

    def split() -> tuple[Graph, Executable]:
        prelude, rest = hoist_uniform(discharge(executable.source), stays, calls=True)
        batched = [*executable.batched, *[False] * len(prelude.outputs)]
        return prepare(prelude, keep_rules=True), executable.like(rest, batched)

    prelude, rest = executable.derived(("modes", *stays), split)
    shared = [x for x, own in zip(operands, stays, strict=True) if not own]
    with np.errstate(all="ignore"):
        hoisted = Evaluator(prelude, [False] * len(shared))(shared)
    summed = [is_summed] * len(rest.source.outputs)
    return run_peeling(engines, rest, [*operands, *hoisted], rows, summed)


def run_peeling(
    engines: Engines, executable: Executable, operands: list[Number], rows: int, summed: list[bool]
) -> list[Number]:
    """It takes the modes off one by one, from the innermost transform's on."""
    read = executable.derived("read", lambda: read_by(executable.source))
    pairs = zip(operands, executable.source.inputs, strict=True)
    operands = [_boxed(x if var in read else primal(x)) for x, var in pairs]
    if not (modes := [x for x in operands if isinstance(x, Mode)]):
        with Progress(engines.progress, rows) as progress:

            def done(count: int, _: object) -> None:
                progress.advance(count)

            if any(summed):
                return Summation(engines, executable, operands, rows, summed).run(done)
            return list(map(on_host, engines.run(executable, operands, rows, done)))
    top = max(modes, key=lambda x: x._level.rank)
    level = top._level
    level.require_alive()
    values, active = peeled(level, operands)
    call = _Application(engines, executable, list(map(_boxed, values)), rows, summed, list(active))
    if isinstance(top, Adjoint):
        return call.recorded(level, [x._record for x in active.values() if isinstance(x, Adjoint)])
    results, changes = call.forward(list(tangents_of(active).values()), level.directions, top)
    for k, change in zip(call.reached, changes, strict=True):
        results[k] = forward_like(top, level, results[k], change)
    return results


def _boxed(x: Any) -> Number:
    """The modes hold a scalar as a Python float."""
    return np.float64(x) if type(x) is float else x


def _kept(x: Number) -> Number:
    """`x`, safe from the user's later writes. Memory that was in use is quicker to fill."""
    if isinstance(x, Remote):
        return x.copy()
    if not isinstance(x, np.ndarray) or (isinstance(x, np.memmap) and x.mode == "r"):
        return x
    return memory.copy(x, x.dtype)


class _Application:
    """A batch with its operands, one level down. Those at the places `marked` are active."""

    def __init__(
        self,
        engines: Engines,
        executable: Executable,
        values: list[Number],
        rows: int,
        summed: list[bool],
        marked: list[int],
    ) -> None:
        self._engines, self._executable, self._values = engines, executable, values
        self._rows, self._summed, self._marked = rows, summed, marked
        graph = self._graph = executable.source

        def reached() -> list[int]:
            found = dependents(graph, (k in marked for k in range(len(values))), as_derivative)
            return [k for k, var in enumerate(graph.outputs) if var in found]

        self.reached = executable.derived(("reached", *marked), reached)

    def contents(self) -> list[Any]:
        return [len(self._graph.nodes), self._values]

    def forward(
        self, tangents: Sequence[Number], lead: Shape, kind: Mode | None
    ) -> tuple[list[Number], list[Number]]:
        """The results, and the tangents of those that are reached. `kind` is that of the mode."""

        def rule(evaluate: Evaluate, given: list[Number], seeds: list[Number]) -> list[Number]:
            with new_level(lead) as level:
                for k, seed in zip(self._marked, seeds, strict=True):
                    given[k] = forward_like(kind, level, given[k], seed)
                results, found = peeled(level, evaluate(given))
                changes = tangents_of(found)
            return [*results, *(_or_zero(changes.get(k), results[k], lead) for k in self.reached)]

        summed, count = [self._summed[k] for k in self.reached], len(self._summed)
        has_rows = [self._executable.batched[k] for k in self._marked]
        types = [self._graph.inputs[k] for k in self._marked]
        key = "forward", isinstance(kind, Series)
        found = self._derivative(key, rule, tangents, types, has_rows, lead, self._summed, summed)
        return found[:count], found[count:]

    def _backward(
        self, cotangents: Sequence[Number], lead: Shape, with_results: bool
    ) -> list[Number]:
        """The cotangents of the marked operands. The results come before them, if asked for."""

        def rule(evaluate: Evaluate, given: list[Number], seeds: list[Number]) -> list[Number]:
            with new_level() as level:
                leaves = {k: make_input(level, given[k]) for k in self._marked}
                results, found = peeled(level, evaluate([leaves.get(*x) for x in enumerate(given)]))
            pairs = zip(map(found.get, self.reached), seeds, strict=True)
            ends = [(y._record, seed) for y, seed in pairs if isinstance(y, Adjoint)]
            reached = {key: c for key, (_, c) in sweep(ends, lead).items()}
            pulled = [
                _or_zero(reached.get(x._record[0]), given[k], lead) for k, x in leaves.items()
            ]
            return [*results[: len(results) * with_results], *pulled]

        has_rows = [not self._summed[k] for k in self.reached]
        types = [self._graph.outputs[k] for k in self.reached]
        summed = [not self._executable.batched[k] for k in self._marked]
        key, first = ("backward", with_results), self._summed * with_results
        return self._derivative(key, rule, cotangents, types, has_rows, lead, first, summed)

    def _derivative(
        self,
        key: Hashable,
        rule: Rule,
        seeds: Sequence[Number],
        types: list[Var],
        has_rows: list[bool],
        lead: Shape,
        first: list[bool],
        summed: list[bool],
    ) -> list[Number]:
        """Apply `rule` to all rows. It gives some results, and then derivatives.

        `first` says which of the former are summed, and `summed` which of the latter.
        """
        engines, executable, count = self._engines, self._executable, len(self._values)
        given = [swapped(_boxed(x), len(lead), own) for x, own in zip(seeds, has_rows, strict=True)]
        for k, x in enumerate(given):
            if has_rows[k] and type(x) is np.ndarray and not x.strides[0]:  # the same for all
                given[k], has_rows[k] = x[0], False

        def derive() -> Executable | plans.Plan:
            inputs = [*self._graph.inputs, *(var.fresh(lead) for var in types)]
            try:
                with building(self._graph.intervals) as builder:
                    own: list[Number] = [Tracer(builder, builder.input(var)) for var in inputs]
                    evaluate = partial(replay, self._graph)
                    paths = Paths(builder, executable.state)
                    found, _ = paths.explore(
                        lambda: (rule(evaluate, own[:count], own[count:]), LEAF)
                    )
                    graph = builder.finish([variable(builder, y) for y in found])
            except Exception as error:
                return plans.without_derivative(executable, str(error))
            if builder.captured:
                return plans.without_derivative(executable, "A rule reads a traced value.")
            return executable.like(graph, [*executable.batched, *has_rows])

        if plans.fit_a_kernel(self._graph, given):
            is_true = wants_true_derivatives()
            derived = executable.derived((key, *self._marked, lead, *has_rows, is_true), derive)
            if isinstance(derived, Executable):
                which = [*first, *summed, *[self._rows > 1] * derived.has_status]
                found = run_peeling(engines, derived, [*self._values, *given], self._rows, which)
                if not derived.has_status or not plans.highest(found.pop()).any():
                    pairs = zip(found[len(first) :], summed, strict=True)
                    turned = (swapped(y, not is_summed, len(lead)) for y, is_summed in pairs)
                    return [*found[: len(first)], *turned]
                derived = plans.without_derivative(executable, "A rule's check fails in some rows.")
            engines.warner.tell(derived)
        return rule(self._on_numpy, list(self._values), list(seeds))

    def _on_numpy(self, operands: list[Number]) -> list[Number]:
        outputs = on_numpy(self._executable, operands, self._rows, lambda *_: None)
        pairs = zip(outputs, self._summed, strict=True)
        return [sum_rows(y) if is_summed else y for y, is_summed in pairs]

    def recorded(self, level: Level, records: list[Any]) -> list[Number]:
        """The results in reverse mode. The gradient of a single number is found along with it."""
        outputs, count = self._graph.outputs, len(self._summed)
        is_shared = not any(self._executable.batched[k] for k in self._marked)
        k = self.reached[0] if len(self.reached) == 1 else None
        if (
            k is not None
            and outputs[k].size == 1
            and (is_shared if self._summed[k] else self._rows == 1)
        ):
            seed = np.ones((1,) * (not self._summed[k]) + outputs[k].shape, outputs[k].dtype)
            found = self._backward([seed], (), True)
            slopes = concatenate([reshape(x, (x.size,)) for x in found[count:]], -1)
            found[k] = with_sensitivities(level, found[k], slopes, records)
            return found[:count]
        results = run_peeling(
            self._engines, self._executable, self._values, self._rows, self._summed
        )
        self._values = list(map(_kept, self._values))
        found = record_all(level, [results[k] for k in self.reached], records, self)
        for k, y in zip(self.reached, found, strict=True):
            results[k] = y
        return results

    def push(self, tangents: Sequence[Number | None], lead: Shape) -> list[Number]:
        pairs = zip(tangents, self._marked, strict=True)
        return self.forward([_or_zero(t, self._values[k], lead) for t, k in pairs], lead, None)[1]

    def pull(self, cotangents: Sequence[Number], lead: Shape) -> list[Number]:
        return self._backward(cotangents, lead, with_results=False)


def _or_zero(derivative: Number | None, value: Number, lead: Shape) -> Number:
    return full(0, lead + np.shape(value), value) if derivative is None else derivative
