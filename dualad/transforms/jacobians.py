"""Full derivatives: `grad`, `jacobian`, `hessian` and their `value_and_` forms."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from dualad.core.trees import LEAF
from dualad.core.values import Number, Shape, Value, dtype_of, is_complex, lift, shape_of
from dualad.frontend.boundary import require_callable
from dualad.frontend.composing import numbers_of
from dualad.rules.complexes import COMPLEX
from dualad.rules.elementwise import m
from dualad.rules.structure import permute, reshape, slice_axis
from dualad.transforms.passes import Outcome, Problem, forward, pose, reverse

Argnums: TypeAlias = int | Sequence[int]
#: `blocks[i][j]` is the derivative of output i with respect to input j.
Blocks: TypeAlias = list[list[Number]]

_MODES = ("auto", "forward", "reverse")
#: Up to this many inputs, "auto" takes a Jacobian forward without first counting the outputs.
_FEW_INPUTS = 8


def _size(numbers: Sequence[Number]) -> int:
    return sum([x.size if type(x) is not float else 1 for x in numbers])


def _basis(numbers: Sequence[Number], turn: complex = 1) -> tuple[Shape, list[Number]]:
    """The leading axes and the seeds that give each element of `numbers` a direction.

    A `turn` other than 1 multiplies the seeds of complex numbers, and leaves the others none.
    """
    count = _size(numbers)
    lead = () if count == 1 else (count,)
    seeds, start = [], 0
    for x in numbers:
        size = _size([x])
        seed = np.eye(count, size, -start).reshape(lead + shape_of(x))
        seeds.append(lift(seed if turn == 1 else seed * (turn if is_complex(x) else 0), x))
        start += size
    return lead, seeds


def _split(stacked: Number, lead: Shape, own: Shape, numbers: Sequence[Number]) -> list[Number]:
    """Cut a derivative of shape `lead + own` into one of shape `x.shape + own` for each x."""
    stacked = reshape(stacked, (math.prod(lead), *own))
    if len(numbers) == 1:
        return [reshape(stacked, shape_of(numbers[0]) + own)]
    ends = list(itertools.accumulate((_size([x]) for x in numbers), initial=0))
    return [
        reshape(slice_axis(stacked, 0, slice(start, stop)), shape_of(x) + own)
        for x, (start, stop) in zip(numbers, itertools.pairwise(ends), strict=True)
    ]


def _forward_blocks(problem: Problem, turn: complex = 1) -> tuple[Outcome, Blocks]:
    lead, seeds = _basis(problem.inputs, turn)
    outcome, tangents = forward(problem, seeds, lead)
    blocks = []
    for y, tangent in zip(outcome.outputs, tangents, strict=True):
        row = _split(tangent, lead, shape_of(y), problem.inputs)
        axes = [(len(shape_of(x)), len(shape_of(x) + shape_of(y))) for x in problem.inputs]
        pairs = zip(row, axes, strict=True)
        blocks.append([permute(b, [*range(k, n), *range(k)]) for b, (k, n) in pairs])
    if turn == 1 and any(map(is_complex, problem.inputs)):
        blocks = _combined(_from_axes, problem, outcome, blocks, _forward_blocks(problem, 1j)[1])
    return outcome, blocks


def _reverse_blocks(
    problem: Problem, outcome: Outcome, pull: Callable[..., Any], turn: complex = 1
) -> Blocks:
    if outcome.tree is LEAF and type(outcome.outputs[0]) is float:  # the usual gradient
        return [pull([1.0], ())]
    lead, seeds = _basis(outcome.outputs, turn)
    columns = [
        _split(cotangent, lead, shape_of(x), outcome.outputs)
        for x, cotangent in zip(problem.inputs, pull(seeds, lead), strict=True)
    ]
    blocks = [[column[i] for column in columns] for i in range(len(outcome.outputs))]
    if turn == 1 and any(map(is_complex, outcome.outputs)):
        imaginary = _reverse_blocks(problem, outcome, pull, -1j)
        return _combined(_from_parts, problem, outcome, blocks, imaginary)
    return blocks


def _combined(
    combine: Callable[..., Number],
    problem: Problem,
    outcome: Outcome,
    first: Blocks,
    second: Blocks,
) -> Blocks:
    return [
        [combine(x, y, *pair) for x, *pair in zip(problem.inputs, *rows, strict=True)]
        for y, *rows in zip(outcome.outputs, first, second, strict=True)
    ]


def _from_axes(x: Number, y: Number, along_real: Number, along_imaginary: Number) -> Number:
    if not is_complex(x):
        return along_real
    if not is_complex(y):
        return COMPLEX(along_real, m.negative(along_imaginary))
    return _analytic(along_real, m.multiply(along_imaginary, -1j))


def _from_parts(x: Number, y: Number, of_real: Number, of_imaginary: Number) -> Number:
    if not is_complex(y):
        return of_real
    if not is_complex(x):
        return COMPLEX(of_real, of_imaginary)
    return _analytic(of_real, m.multiply(of_imaginary, 1j))


def _analytic(slope: Number, again: Number) -> Number:
    """A complex derivative, if two ways to it agree, as Cauchy and Riemann require."""
    a, b = (np.asarray(numbers_of(x), complex) for x in (slope, again))
    tolerance = np.sqrt(np.finfo(dtype_of(slope)).eps) * np.nanmax(abs(a) + abs(b), initial=0)
    with np.errstate(invalid="ignore"):
        if np.any(abs(a - b) > tolerance):
            raise ValueError(
                "this function from complex to complex numbers is not analytic, so it has no "
                "complex derivative: return its real and imaginary parts, or use jvp or vjp"
            )
    return slope


def require_scalar(outcome: Outcome) -> None:
    if outcome.tree != LEAF:
        found = f"a {getattr(outcome.tree.kind, '__name__', '')}. To return more, pass has_aux=True"
    elif shape_of(outcome.outputs[0]):
        found = f"shape {shape_of(outcome.outputs[0])}. Sum it, or use dualad.jacobian"
    elif dtype_of(outcome.outputs[0]).kind == "c":
        found = "a complex number. Use dualad.jacobian"
    else:
        return
    raise ValueError(f"grad needs a function that returns a real scalar, but it returned {found}")


def _like_input(block: Number, x: Number) -> Number:
    """Give a derivative its input's precision, which float64 constants would otherwise raise."""
    if isinstance(block, Value) or dtype_of(x) != np.float32 or dtype_of(block).kind != "f":
        return block
    return np.asarray(block, np.float32)


@dataclass(frozen=True, repr=False)
class Jacobian:
    """What the transforms of this module return. A class, so that it pickles."""

    function: Callable[..., Any]
    argnums: Argnums
    mode: str
    has_aux: bool
    scalar: bool
    with_value: bool

    def __post_init__(self) -> None:
        require_callable(self.function, self._name)
        if self.mode not in _MODES:
            raise ValueError(f"mode must be 'auto', 'forward' or 'reverse', not {self.mode!r}")
        numbers = self.argnums if isinstance(self.argnums, tuple | list) else [self.argnums]
        if not numbers or not all(isinstance(i, int | np.integer) for i in numbers):
            raise TypeError(f"argnums must be an int or a tuple of ints, not {self.argnums!r}")

    @property
    def _name(self) -> str:
        return "value_and_" * self.with_value + ("grad" if self.scalar else "jacobian")

    def __repr__(self) -> str:
        return f"{self._name}({getattr(self.function, '__name__', None) or self.function!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        problem = self._pose(args, kwargs)
        outcome, blocks = self._differentiate(problem)
        derivative = outcome.tree.build(
            problem.shaped(map(_like_input, row, problem.inputs)) for row in blocks
        )
        if self.with_value:
            return (outcome.value(), outcome.aux) if self.has_aux else outcome.value(), derivative
        return (derivative, outcome.aux) if self.has_aux else derivative

    def _pose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Problem:
        several = isinstance(self.argnums, tuple | list)
        numbers: Any = self.argnums if several else [self.argnums]
        if self.argnums == 0 and type(self.argnums) is int and args and args[0] is not None:
            rest = args[1:]
            return pose(
                lambda x: self.function(x, *rest, **kwargs),
                args[0],
                self.has_aux,
                (*rest, *kwargs.values()),
            )
        if not all(-len(args) <= i < len(args) for i in numbers):
            raise TypeError(
                f"argnums={self.argnums!r}, but the call has {len(args)} positional arguments"
            )
        chosen = [operator.index(i) % len(args) for i in numbers]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"argnums={self.argnums!r} names an argument twice")

        def function(point: Any) -> Any:
            traced = dict(zip(chosen, point if several else [point], strict=True))
            return self.function(*(traced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

        point = tuple(args[i] for i in chosen) if several else args[chosen[0]]
        if point is None:
            raise TypeError("expected a number or an array of numbers, got None")
        return pose(function, point, self.has_aux, (*args, *kwargs.values()))

    def _differentiate(self, problem: Problem) -> tuple[Outcome, Blocks]:
        auto, inputs = self.mode == "auto", _size(problem.inputs)
        if self.mode == "reverse" or (auto and inputs > (1 if self.scalar else _FEW_INPUTS)):
            outcome, pull = reverse(problem)
            if self.scalar:
                require_scalar(outcome)
            if not auto or _size(outcome.outputs) <= inputs:
                return outcome, _reverse_blocks(problem, outcome, pull)
        outcome, blocks = _forward_blocks(problem)
        if self.scalar:
            require_scalar(outcome)
        return outcome, blocks


def grad(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: str = "auto", has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of the scalar function `f`, with the structure of its argument `argnums`.

    `mode` is "forward", "reverse" or "auto". With `has_aux`, `f` returns `(y, aux)` and the
    result is `(gradient, aux)`.

    >>> grad(lambda x: x[0] * x[1] ** 2)([3, 2])
    array([ 4., 12.])
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=True, with_value=False)


def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: str = "auto", has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but gives `(y, gradient)`, or `((y, aux), gradient)` with `has_aux`."""
    return Jacobian(f, argnums, mode, has_aux, scalar=True, with_value=True)


def jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: str = "auto", has_aux: bool = False
) -> Callable[..., Any]:
    """The Jacobian of `f`, of shape `y.shape + x.shape`. The arguments are those of `grad`.

    >>> jacobian(lambda x: [x[0] * x[1], x[1]])([3, 2])
    array([[2., 3.],
           [0., 1.]])
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=False, with_value=False)


def value_and_jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: str = "auto", has_aux: bool = False
) -> Callable[..., Any]:
    """As `jacobian`, but gives `(y, jacobian)`, or `((y, aux), jacobian)` with `has_aux`."""
    return Jacobian(f, argnums, mode, has_aux, scalar=False, with_value=True)


def hessian(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: str = "auto"
) -> Callable[..., Any]:
    """The second derivatives of `f`, of shape `y.shape + x.shape + x.shape`.

    "auto" is forward mode over reverse mode; another `mode` is used for both orders.

    >>> hessian(lambda x: x[0] * x[1] ** 2)([3, 2])
    array([[0., 4.],
           [4., 6.]])
    """
    require_callable(f, "hessian")
    inner = Jacobian(f, argnums, mode, has_aux=False, scalar=False, with_value=False)
    if mode != "auto":
        return replace(inner, function=inner)
    return replace(inner, function=replace(inner, mode="reverse"), mode="forward")
