"""One pass of each mode over a function. Every transform is built from these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeGuard

from dualad._array.array import wrap
from dualad._array.boundary import call_traced, result_leaves, to_output
from dualad._array.convert import as_inexact, as_number, holds_values
from dualad._array.labelled import labelled_like
from dualad._autodiff.modes.adjoint import Adjoint, make_input
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.modes.dual import make_dual
from dualad._autodiff.modes.series import make_series
from dualad._autodiff.modes.tape import Record, cotangent_of, sweep
from dualad._autodiff.transforms.derived import rederived_unchanged
from dualad._core.levels import Level, new_level
from dualad._core.pytrees import TreeDef, flatten_numbers, map_leaves
from dualad._core.values import (
    Handle,
    Number,
    Operand,
    Shape,
    Value,
    common_domain,
    defensive_copy,
    is_complex,
    promote,
    shape_of,
    unwrap,
)
from dualad._rules.structure import full, reshape


class Problem(NamedTuple):
    """`function(tree.unflatten(inputs))` is to be differentiated with respect to `inputs`."""

    function: Callable[[Any], Any]
    inputs: list[Number]
    tree: TreeDef
    has_aux: bool
    #: The leaves as the user gave them, for their labels
    given: list[Any]
    #: Whether a result of size 1 counts as a scalar, as it does for `grad`
    is_scalar: bool

    def argument(self, numbers: Iterable[Number]) -> Any:
        """What the function is called with, when its inputs are these numbers."""
        leaves = map(labelled_like, self.given, map(wrap, numbers))
        return self.tree.unflatten(leaves, rederived_unchanged)

    def shaped(self, numbers: Iterable[Number], finish: Callable[[Number], Any] = to_output) -> Any:
        """One number for each input, in the structure of the argument."""
        return self.tree.unflatten(map(labelled_like, self.given, map(finish, numbers)))


class Outcome(NamedTuple):
    outputs: list[Number]
    tree: TreeDef
    aux: Any

    def value(self) -> Any:
        return self.tree.unflatten(map(to_output, self.outputs))


def flatten_call(
    function: Callable[[Any], Any],
    point: Any,
    has_aux: bool = False,
    rest: Any = (),
    is_scalar: bool = False,
) -> Problem:
    """`rest` holds the other arguments. If one is an interval, say, all inputs become intervals."""
    leaves, tree = flatten_numbers(point)
    inputs = [defensive_copy(as_inexact(leaf)) for leaf in leaves]
    problem = Problem(function, inputs, tree, has_aux, leaves, is_scalar)
    others = [as_number(x) for x in rest if isinstance(x, Value | Handle) or hasattr(x, "_mpf_")]
    return _promoted(problem, common_domain([*problem.inputs, *others]))


def _promoted(problem: Problem, domain: Value | None) -> Problem:
    if domain is None:
        return problem
    return problem._replace(inputs=[promote(x, domain) for x in problem.inputs])


def _richer(numbers: Sequence[Operand], problem: Problem) -> Value | None:
    """The domain of outputs or cotangents, if it is richer than that of the inputs.

    The function must then run again: what it computed from the inputs alone was rounded unnoticed.
    """
    if common_domain(numbers) is None:
        return None
    old, new = common_domain(problem.inputs), common_domain([*problem.inputs, *numbers])
    return new if problem.inputs and new is not old else None


def _belongs(x: Number, level: Level) -> TypeGuard[Mode]:
    return isinstance(x, Value) and x._level is level


def _run(problem: Problem, level: Level, traced: Sequence[Number]) -> tuple[Outcome, list[Any]]:
    """Call the function; return its outputs one level down, and each as traced, or None."""
    result = call_traced(problem.function, problem.argument(traced))
    aux = None
    if problem.has_aux:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("with has_aux=True the function must return a pair (result, aux)")
        result, aux = result[0], map_leaves(lambda leaf: _peel(leaf, level), result[1])
    numbers, tree = result_leaves(result, level, as_inexact)
    if problem.is_scalar and tree.kind is None and set(shape_of(numbers[0])) == {1}:
        numbers = [reshape(numbers[0], ())]
    ours = [x if _belongs(x, level) else None for x in numbers]
    domain = common_domain(problem.inputs)
    outputs = [x._value if _belongs(x, level) else promote(x, domain) for x in numbers]
    return Outcome(outputs, tree, aux), ours


def _peel(leaf: Any, level: Level) -> Any:
    if not holds_values(leaf):
        return leaf
    number = unwrap(as_number(leaf))
    return to_output(number._value if _belongs(number, level) else number)


def forward(
    problem: Problem,
    tangents: Sequence[Number],
    lead: Shape = (),
    meter: Callable[[Level, int], None] | None = None,
) -> tuple[Outcome, list[Number]]:
    """The outputs and their tangents. Tangents have the axes `lead` in front of their own."""
    domain = common_domain([*problem.inputs, *tangents])
    problem, tangents = _promoted(problem, domain), [promote(t, domain) for t in tangents]
    with new_level(lead) as level:
        level.meter = meter
        duals = [make_dual(level, x, t) for x, t in zip(problem.inputs, tangents, strict=True)]
        outcome, ours = _run(problem, level, duals)
    if (domain := _richer(outcome.outputs, problem)) is not None:
        return forward(_promoted(problem, domain), tangents, lead, meter)
    return outcome, [
        full(0, lead + shape_of(y), y) if dual is None else dual._tangent
        for y, dual in zip(outcome.outputs, ours, strict=True)
    ]


def expanded(problem: Problem, order: int, step: float = 1) -> tuple[Outcome, list[list[Number]]]:
    """The outputs and the terms of their series in t, as each input moves by `step * t`."""
    with new_level((order,)) as level:
        lines = [make_series(level, [x, full(step, shape_of(x), x)]) for x in problem.inputs]
        outcome, ours = _run(problem, level, lines)
        pairs = zip(outcome.outputs, ours, strict=True)
        series = [(make_series(level, [y]) if s is None else s)._coefficients() for y, s in pairs]
    if (domain := _richer(outcome.outputs, problem)) is not None:
        return expanded(_promoted(problem, domain), order, step)
    return outcome, series


class Pullback:
    """A recording, as a function from the outputs' cotangents and `lead` to those of the inputs."""

    def __init__(self, problem: Problem, inputs: list[Adjoint], outputs: list[Any]) -> None:
        self._problem, self.inputs = problem, inputs
        #: The record of each output; None for a constant
        self.records: list[Record | None] = [y if y is None else y._record for y in outputs]

    def __call__(
        self, cotangents: Sequence[Operand], lead: Shape, last: bool = False
    ) -> list[Number]:
        """The `last` sweep frees the recording as it goes."""
        if (richer := _richer(cotangents, self._problem)) is not None:
            return reverse(_promoted(self._problem, richer))[1](cotangents, lead, last=True)
        domain = common_domain(self.inputs)
        seeds = [
            (record, promote(cotangent, domain))
            for record, cotangent in zip(self.records, cotangents, strict=True)
            if record is not None
        ]
        if last:
            self.records = []
        reached = sweep(seeds, lead)
        found = ((x, cotangent_of(x._record, reached)) for x in self.inputs)
        return [full(0, lead + x.shape, x) if part is None else part for x, part in found]


def reverse(problem: Problem, keep: bool = False) -> tuple[Outcome, Pullback]:
    """The outputs and their recording. To `keep` it whole, `checkpoint` is turned off."""
    with new_level() as level:
        level.keeps = keep
        inputs = [make_input(level, x) for x in problem.inputs]
        outcome, ours = _run(problem, level, inputs)
    if (domain := _richer(outcome.outputs, problem)) is not None:
        return reverse(_promoted(problem, domain), keep)
    return outcome, Pullback(problem, inputs, ours)


def transpose(
    linear: Callable[..., Any], operands: Sequence[Number | None], cotangent: Number, lead: Shape
) -> list[Number | None]:
    """Pull `cotangent` back through a linear function of tangents like `operands`, or None."""
    zeros = tuple(x if x is None else _zero_like(x) for x in operands)
    pulled = iter(
        reverse(flatten_call(lambda tangents: linear(*tangents), zeros))[1]([cotangent], lead)
    )
    return [x if x is None else next(pulled) for x in operands]


def _zero_like(x: Number) -> Number:
    return full(0j if is_complex(x) else 0, shape_of(x), x)
