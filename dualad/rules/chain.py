"""The chain rule for elementwise functions: what a line of the rule table means.

A rule lists one partial derivative for each operand. A partial is a function of a maths
namespace `m`, the operands and the result, or one of the constants 1, -1 and None (zero). A
partial that is Boolean selects instead of scaling. Rules never branch on values and hold no
rounded constants, so they serve floats, graph nodes and nested modes alike.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad.core.values import (
    FLOAT64,
    Linearization,
    Number,
    Primitive,
    Shape,
    Value,
    current,
    dtype_of,
    frozen,
    lift,
    promote,
    richest,
    shape_of,
)
from dualad.errors import no_rule
from dualad.rules.structure import align, align_rows, broadcast, is_boolean, unbroadcast

Partial: TypeAlias = Callable[..., Number] | int | None

#: Every elementwise primitive, by name.
ELEMENTWISE: dict[str, Elementwise] = {}
_ON_CONDITIONS = {"add": "logical_or", "multiply": "logical_and"}


class Maths:
    """The `m` of a rule: the elementwise primitives, and constants in the domain of `like`."""

    __slots__ = ("_like",)

    def __init__(self, like: Number) -> None:
        self._like = like

    def __getattr__(self, name: str) -> Elementwise:
        return ELEMENTWISE[name]

    def exact(self, constant: float) -> Number:
        return lift(constant, self._like)

    @property
    def pi(self) -> Number:
        return 4 * self.arctan(self.exact(1))


class Elementwise(Primitive):
    """One line of the rule table.

    evaluate: computes the function on plain numbers. By default, NumPy's ufunc of this name.
    formula: computes it from other primitives instead, in any domain. A function gets a line
        of its own, and not just its formula, when the formula's derivative would be inaccurate.
    verbatim: the operands that are no real variables, such as a condition; they are not lifted.
    analytic: whether the partials hold for complex arguments too.
    """

    def __init__(
        self,
        name: str,
        *partials: Partial,
        evaluate: Callable[..., Number] | None = None,
        formula: Callable[..., Number] | None = None,
        verbatim: tuple[int, ...] = (),
        analytic: bool = True,
        differentiable: bool = True,
    ) -> None:
        super().__init__(name, evaluate or (self._by_formula if formula else getattr(np, name)))
        self.partials = partials
        self.formula = formula
        self.verbatim = verbatim
        self.analytic = analytic
        self.differentiable = differentiable
        ELEMENTWISE[name] = self

    def __call__(self, *args: Number) -> Number:
        return self.bind(args)

    def expand(self, args: Sequence[Number], like: Number) -> Number:
        """The result by `formula`, in the domain of `like`."""
        assert self.formula is not None
        return current(self.formula(Maths(like), *self._lifted(args, like)))

    def _by_formula(self, *args: Number) -> Number:
        with np.errstate(all="ignore"):
            return self.expand(args, np.result_type(*args, 1.0).type(0))

    def _lifted(self, args: Sequence[Number], like: Number) -> list[Number]:
        domain, dtype = richest([like]), dtype_of(like)

        def lifted(arg: Number) -> Number:
            return _cast(arg, dtype) if domain is None else promote(arg, domain)

        return [arg if i in self.verbatim else lifted(arg) for i, arg in enumerate(args)]

    def result_shape(self, shapes: Sequence[Shape], spec: None) -> Shape:
        distinct = set(shapes) - {()}
        return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return _result_dtype(self, *dtypes)

    def yields_condition(self, dtypes: Sequence[np.dtype[Any]]) -> bool:
        if self.differentiable and all(dtype.kind != "b" for dtype in dtypes[len(self.verbatim) :]):
            return False
        return self.result_dtype([FLOAT64 if d.kind == "O" else d for d in dtypes]).kind == "b"

    def on_conditions(self) -> Elementwise:
        """The primitive that this one is when its result is Boolean: there, 1 + 1 is 1."""
        return ELEMENTWISE[_ON_CONDITIONS.get(self.name, self.name)]

    def bind_rows(self, args: Sequence[Number], has_rows: Sequence[bool], spec: None) -> Number:
        return self.bind(align_rows(args, has_rows))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], spec: None
    ) -> Linearization:
        if not self.analytic and any(dtype_of(arg).kind == "c" for arg in args):
            raise no_rule(f"{self.name} of complex numbers")
        partials = [p if wanted else None for p, wanted in zip(self.partials, active, strict=True)]
        if any(map(callable, partials)):
            m, operands = Maths(result), self._lifted(args, result)
            borrowed = [id(x) for x, wanted in zip(operands, active, strict=True) if not wanted]
            for i, partial in enumerate(partials):
                if callable(partial):
                    factor = current(partial(m, *operands, result))
                    partials[i] = frozen(factor) if id(factor) in borrowed else factor
        return Scaled(partials, [shape_of(arg) for arg in args], shape_of(result))


@functools.cache
def _result_dtype(primitive: Elementwise, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return dtype_of(primitive.evaluate(*(np.ones(1, dtype) for dtype in dtypes)))


def _cast(x: Number, dtype: np.dtype[Any]) -> Number:
    """A plain operand in the result's precision: as a Python number it could raise."""
    if isinstance(x, Value):
        return x
    return x.astype(dtype, copy=False) if isinstance(x, np.ndarray) else dtype.type(x)


class Scaled(NamedTuple):
    """The linear map that multiplies each operand's tangent by a factor, and adds."""

    factors: Sequence[Number]
    shapes: Sequence[Shape]
    shape: Shape

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        total = None
        for tangent, factor, shape in zip(tangents, self.factors, self.shapes, strict=True):
            if factor is not None:
                term = scale(align(tangent, shape, len(self.shape)) if lead else tangent, factor)
                total = term if total is None else ACCUMULATE(total, term)
        return None if total is None else broadcast(total, lead + self.shape)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [
            None if factor is None else unbroadcast(scale(cotangent, factor), self.shape, shape)
            for factor, shape in zip(self.factors, self.shapes, strict=True)
        ]


def scale(derivative: Number, factor: Number) -> Number:
    if type(factor) is int and factor == 1:
        return derivative
    if is_boolean(factor):
        return WHERE(factor, derivative, 0.0)
    return CHAIN(derivative, factor)


def has_nan(x: Number) -> bool:
    """Whether a plain number holds a NaN, without a temporary of its size."""
    if not isinstance(x, np.ndarray):
        return bool(x != x)
    return x.size > 0 and bool(np.isnan(np.minimum.reduce(x, axis=None)))


def _chain(a: Number, b: Number) -> Number:
    product = np.multiply(a, b)
    for factor in (a, b):
        if isinstance(factor, float | int) and factor and factor - factor == 0:
            return product
    return WHERE((a == 0) | (b == 0), 0, product) if has_nan(product) else product


# The arithmetic of derivatives. Unlike the user's `*` and `+`, these treat zero as exact: it wins
# over NaN and infinity, and a simplifier may drop it.
CHAIN = Elementwise("chain", lambda m, a, b, y: b, lambda m, a, b, y: a, evaluate=_chain)
ACCUMULATE = Elementwise("accumulate", 1, 1, evaluate=np.add)
WHERE = Elementwise(
    "where",
    None,
    lambda m, c, a, b, y: c,
    lambda m, c, a, b, y: m.logical_not(c),
    evaluate=lambda c, a, b: np.asarray(np.where(c, a, b))[()],
    verbatim=(0,),
)
