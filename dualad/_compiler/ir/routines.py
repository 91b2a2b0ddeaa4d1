"""A primitive that a library computes at one point, as LAPACK does a solve.

A batch needs such a primitive composed of array operations, which all rows can share. A whole
program keeps it as one node, whose operands and result are real like those of any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualad._compiler.ir.control import from_real_parts
from dualad._compiler.ir.graph import Node
from dualad._core.values import Number, Primitive, Shape
from dualad._rules.chain import has_nan
from dualad._rules.contractions import STRONG_MATMUL, Product
from dualad.errors import needs_numbers


class RoutineError(ArithmeticError):
    """A routine has raised, perhaps on a path that the point does not take."""


class Routine(NamedTuple):
    """The parameters of `ROUTINE`. A complex result has its two parts along a new first axis."""

    primitive: Primitive
    params: Any
    #: For each of that primitive's operands, whether it is complex, and so two of the node's
    are_complex: tuple[bool, ...]
    gives_complex: bool


class _Routines(Primitive):
    def linearize(self, args: Any, result: Any, active: Any, params: Routine) -> NoReturn:
        raise needs_numbers(f"The derivative of {params.primitive.name}")

    def bind_batched(
        self, args: Sequence[Number], batched: Sequence[bool], params: Routine
    ) -> Number:
        rows, pairs = (
            len(np.asarray(args[batched.index(True)])),
            list(zip(args, batched, strict=True)),
        )
        each = ([np.asarray(x)[i] if own else x for x, own in pairs] for i in range(rows))
        return np.stack([self.evaluate(*row, params) for row in each])


def _evaluate(*args: Any) -> Number:
    *parts, (primitive, params, are_complex, gives_complex) = args
    try:
        result = primitive.bind(from_real_parts(parts, are_complex), params)
    except Exception as error:
        raise RoutineError(primitive.name) from error
    return np.stack([result.real, result.imag]) if gives_complex else result


ROUTINE = _Routines("routine", _evaluate)


def packed_shape(shape: Shape, routine: Routine) -> Shape:
    return (2, *shape) if routine.gives_complex else shape


@np.errstate(all="ignore")
def call_into(target: Any, node: Node, operands: Sequence[Any]) -> None:
    """Compute any node on plain arrays. A product goes straight into `target`."""
    if isinstance(node.primitive, Product):
        np.matmul(operands[0], operands[1], out=target)
        if node.primitive is not STRONG_MATMUL or not has_nan(target):
            return
    target[...] = node.primitive.bind(operands, node.params)
