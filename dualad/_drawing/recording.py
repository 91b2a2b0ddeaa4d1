"""One run of a function, with a value, a tangent and an adjoint for every operation.

`DrawingTracer` is a third mode. It takes each primitive's linear map as `Dual` and `Adjoint` do,
pushes a tangent through it, puts it on a tape, and remembers which primitive that was. Being a
mode, it sees the arithmetic inside the rules of any transform that the function calls.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_inexact
from dualad._autodiff.modes.adjoint import make_input, make_result
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.tape import Record, cotangent_of, sweep
from dualad._autodiff.transforms.passes import Problem
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import TreeDef
from dualad._core.values import (
    Linearization,
    Number,
    Primitive,
    Shape,
    Value,
    common_domain,
    defensive_copy,
    promote,
    shape_of,
)
from dualad._rules.elementwise import m
from dualad._rules.structure import full, take
from dualad.errors import DualadError, explain

#: An array of at most this many elements may be shown element by element.
SMALL = 12
#: Of a larger one, so many elements are kept.
GLIMPSE = 3

_times = itertools.count()


def glimpse(x: Number) -> Number:
    """`x` if it is small, else its first elements, so that a long run holds little memory."""
    return x if math.prod(shape_of(x)) <= SMALL else take(x, np.arange(GLIMPSE))


class Constant(NamedTuple):
    #: A glimpse of it
    value: Number
    shape: Shape


class Operation:
    """An input, or one application of a primitive. Its three numbers are glimpses."""

    primitive: Primitive | None = None
    params: Any = None
    operands: Sequence[Operation | Constant] = ()
    #: The derivative, and the same as the tape needs it, which differs for complex results
    linear: Linearization
    on_tape: Linearization
    #: None stands for zero.
    adjoint: Number | None = None

    def __init__(self, value: Number, tangent: Number) -> None:
        self.time = next(_times)
        self.shape = shape_of(value)
        self.size = math.prod(self.shape)
        self.value, self.tangent = glimpse(value), glimpse(tangent)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        """The sweep calls this once, with the complete adjoint."""
        self.adjoint = glimpse(cotangent)
        return self.on_tape.pull(cotangent, lead)


class _Withheld:
    """Stands where a solver looks for the tangent of a forward mode."""

    @property
    def shape(self) -> NoReturn:
        raise DualadError(
            explain(
                "graph cannot look inside a solver such as solve_ivp, odeint or quad.",
                "Put the call in a function g and make that one node: "
                "dualad.primitive(g, jvp=lambda x, v: dualad.jvp(g, x, v)).",
            )
        )


class DrawingTracer(Mode):
    """What a function sees while `graph` runs it."""

    __slots__ = ("_operation", "_pushed", "_record")
    _tangent = _Withheld()

    def __init__(
        self, level: Level, value: Number, pushed: Number, record: Record, operation: Operation
    ) -> None:
        self._level, self._value, self._pushed = level, value, pushed
        self._record, self._operation = record, operation

    def _derive(
        self,
        primitive: Primitive,
        values: Sequence[Number],
        params: Any,
        active: Sequence[bool],
        result: Number,
        operands: Sequence[Any],
    ) -> tuple[Mode, Linearization]:
        tracer: Any
        tracer, linear = super()._derive(primitive, values, params, active, result, operands)
        operation = tracer._operation
        operation.primitive, operation.params, operation.linear = primitive, params, linear
        operation.operands = [
            Constant(defensive_copy(glimpse(value)), shape_of(value)) if x is None else x._operation
            for x, value in zip(operands, values, strict=True)
        ]
        return tracer, linear

    def _chain(
        self, result: Number, linear: Linearization, operands: Sequence[Any]
    ) -> DrawingTracer:
        pushed = linear.push([x if x is None else x._pushed for x in operands], ())
        if pushed is None:
            pushed = full(0, shape_of(result), result)
        operation = Operation(result, pushed)
        operation.on_tape = linear
        parents = [x if x is None else x._record for x in operands]
        record = make_result(self._level, result, parents, operation)._record
        return DrawingTracer(self._level, result, pushed, record, operation)

    def _promoted(self, domain: Value) -> DrawingTracer:
        value, pushed = promote(self._value, domain), promote(self._pushed, domain)
        return DrawingTracer(self._level, value, pushed, self._record, self._operation)

    def __repr__(self) -> str:
        return f"<traced {self._value!r}>"


class Run:
    """A function that has been called. `finish` sweeps back, once the outputs are known."""

    values: list[Number]
    tree: TreeDef

    def __init__(self, problem: Problem, tangents: Sequence[Number]) -> None:
        inputs = [*problem.inputs, *tangents]
        domain = common_domain(inputs)
        self._call(problem, tangents, domain)
        # As in the other modes, a richer result means that earlier steps were rounded unnoticed.
        if (richer := common_domain([*inputs, *self.values])) is not domain:
            self._call(problem, tangents, richer)

    def _call(self, problem: Problem, tangents: Sequence[Number], domain: Value | None) -> None:
        with new_level() as level:

            def tracer(x: Number, tangent: Number) -> DrawingTracer:
                x, tangent = promote(x, domain), promote(tangent, domain)
                return DrawingTracer(
                    level, x, tangent, make_input(level, x)._record, Operation(x, tangent)
                )

            self._inputs = list(map(tracer, problem.inputs, tangents))
            result = call_traced(problem.function, problem.argument(self._inputs))
            numbers, self.tree = result_leaves(result, level, as_inexact)
            # Each output gets an operation of its own, although it may be an input or a constant.
            self._outputs: list[Any] = [
                m.positive(y) if isinstance(y, DrawingTracer) and y._level is level else None
                for y in numbers
            ]
        pairs = zip(numbers, self._outputs, strict=True)
        self.values = [promote(y, domain) if own is None else own._value for y, own in pairs]

    def finish(self, cotangents: Sequence[Number]) -> Recording:
        seeds, outputs = [], []
        for y, value, cotangent in zip(self._outputs, self.values, cotangents, strict=True):
            if y is None:
                constant = Operation(defensive_copy(value), full(0, shape_of(value), value))
                constant.operands = [Constant(constant.value, constant.shape)]
                constant.adjoint = glimpse(cotangent)
                outputs.append(constant)
            else:
                seeds.append((y._record, promote(cotangent, common_domain([value]))))
                outputs.append(y._operation)
        reached = sweep(seeds, ())
        for x in self._inputs:
            if (adjoint := cotangent_of(x._record, reached)) is not None:
                x._operation.adjoint = glimpse(adjoint)
        return Recording([x._operation for x in self._inputs], _needed_by(outputs), outputs)


class Recording(NamedTuple):
    inputs: list[Operation]
    #: Those that the outputs need, in the order in which they ran
    operations: list[Operation]
    outputs: list[Operation]


def _needed_by(outputs: Sequence[Operation]) -> list[Operation]:
    found, waiting = set(), list(outputs)
    while waiting:
        for x in waiting.pop().operands:
            if isinstance(x, Operation) and x.primitive is not None and x not in found:
                found.add(x)
                waiting.append(x)
    return sorted(found, key=lambda operation: operation.time)
