"""The primitives between real and complex numbers, which are linear over the reals only.

A tangent is a complex displacement. A cotangent `c` stands for the real form `real(c * dz)`, as in
JAX, so an analytic rule pulls with the very factor that it pushes with.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._core.values import (
    Linearization,
    Number,
    Operand,
    Plain,
    Primitive,
    Shape,
    is_complex,
    shape_of,
)
from dualad._rules.structure import align, broadcast, full, unbroadcast


class Part(Primitive):
    """A map of one complex operand. `transpose` takes a cotangent back."""

    is_piecewise_linear = True

    def __init__(self, name: str, transpose: Callable[[Number], Number]) -> None:
        super().__init__(name, getattr(np, name))
        self.transpose = transpose

    def __call__(self, z: Number) -> Number:
        if is_complex(z):
            return self.bind((z,))
        return full(0, shape_of(z), z) if self is IMAG else z

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return self

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self(tangents[0])

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [self.transpose(cotangent)]


class Complex(Primitive):
    """`a + b i`. Unlike that sum, it keeps an infinity in one part out of the other."""

    is_piecewise_linear = True

    def __call__(self, a: Operand, b: Operand) -> Number:
        return self.bind((a, b))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return Composed([shape_of(x) for x in args], shape_of(result), active)


class Composed(NamedTuple):
    """The derivative of `COMPLEX`."""

    shapes: list[Shape]
    shape: Shape
    active: Sequence[bool]

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        pairs = zip(tangents, self.shapes, strict=True)
        parts = (0.0 if t is None else align(t, shape, len(self.shape)) for t, shape in pairs)
        return broadcast(COMPLEX(*parts), lead + self.shape)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        parts = REAL(cotangent), IMAG(CONJUGATE(cotangent))
        return [
            unbroadcast(part, self.shape, shape) if active else None
            for part, shape, active in zip(parts, self.shapes, self.active, strict=True)
        ]


class RealOperands(NamedTuple):
    """A map with a complex result, whose real operands get the real parts of their cotangents."""

    linear: Linearization
    is_real: Sequence[bool]

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number | None:
        return self.linear.push(tangents, lead)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        pairs = zip(self.linear.pull(cotangent, lead), self.is_real, strict=True)
        return [REAL(part) if real and part is not None else part for part, real in pairs]


def _complex(a: Plain, b: Plain) -> Number:
    z = np.empty(np.broadcast_shapes(np.shape(a), np.shape(b)), np.result_type(a, b, 1j))
    z.real, z.imag = a, b
    return z[()]


REAL = Part("real", lambda c: c)
IMAG = Part("imag", lambda c: CONJUGATE(COMPLEX(0.0, c)))
CONJUGATE: Part = Part("conjugate", lambda c: CONJUGATE(c))
COMPLEX: Complex = Complex("complex", _complex)
