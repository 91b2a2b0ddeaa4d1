"""The chain rule for elementwise functions: what a line of the rule table means.

A rule lists one partial derivative for each operand. A partial is a function of a maths
namespace `m`, the operands and the result, or one of the constants 1, -1 and None (zero). A
partial that is Boolean selects instead of scaling. Rules never branch on values and hold no
rounded constants, so they serve floats, graph nodes and nested modes alike.
"""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dualad._core.values import (
    FLOAT64,
    Handle,
    Linearization,
    Number,
    Operand,
    Primitive,
    Shape,
    Traced,
    Value,
    common_domain,
    defensive_copy,
    dtype_of,
    is_complex,
    is_tracer,
    lift,
    promote,
    unwrap,
)
from dualad._rules.plain import columnwise
from dualad._rules.structure import align, align_rows, broadcast, is_boolean, unbroadcast
from dualad.errors import no_rule

Partial: TypeAlias = Callable[..., Number] | int | None

#: Every elementwise primitive, by name.
ELEMENTWISE: dict[str, Elementwise] = {}
_ON_CONDITIONS = {"add": "logical_or", "multiply": "logical_and"}


class Trait(enum.Flag):
    """What the compiler may assume of a primitive. One without traits is only slower."""

    NONE = 0
    #: Its result is NaN whenever an operand is.
    KEEPS_NAN = enum.auto()
    #: It is defined and continuous for all real operands.
    TOTAL = enum.auto()
    #: It takes a few instructions even over intervals, so several share a function of a kernel.
    CHEAP = enum.auto()
    #: Its code is so long that a kernel inlines only a limited number of calls.
    LONG = enum.auto()
    #: Kernels have a second, faster form of it, whose result is either right or NaN.
    SPECULATIVE = enum.auto()
    #: It has all its derivatives between its poles, for real operands. The solvers take a
    #: primitive without this trait to have jumps or kinks.
    SMOOTH = enum.auto()

    REGULAR = KEEPS_NAN | TOTAL
    ARITHMETIC = REGULAR | CHEAP | SMOOTH


class Maths:
    """The `m` of a rule: the elementwise primitives, and constants in the domain of `like`."""

    __slots__ = ("_like",)

    def __init__(self, like: Operand) -> None:
        self._like = like

    def __getattr__(self, name: str) -> Elementwise:
        return ELEMENTWISE[name]  # for the type checker: each is an attribute of the class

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
    kink: given the operands and the result, the elements at which it is not smooth.
    in_mpmath: computes it from a context and `mpf`s, if mpmath has no function of this name.
    """

    is_quiet = True

    def __init__(
        self,
        name: str,
        *partials: Partial,
        evaluate: Callable[..., Number] | None = None,
        formula: Callable[..., Number] | None = None,
        verbatim: tuple[int, ...] = (),
        analytic: bool = True,
        differentiable: bool = True,
        kink: Callable[..., Any] | None = None,
        in_mpmath: Callable[..., Any] | None = None,
        traits: Trait = Trait.NONE,
    ) -> None:
        super().__init__(name, evaluate or (self._by_formula if formula else getattr(np, name)))
        self.partials = partials
        self.formula = formula
        self.verbatim = verbatim
        self.analytic = analytic
        self.differentiable = differentiable
        self._reads = [_operands_read(p, len(partials)) for p in partials]
        self.kink = kink
        self.in_mpmath = in_mpmath
        self.traits = traits
        self._register()

    def _register(self) -> None:
        ELEMENTWISE[self.name] = self
        setattr(Maths, self.name, self)

    def __call__(self, *args: Operand) -> Number:
        return self.bind(args)

    def expand(self, args: Sequence[Number], like: Number) -> Number:
        """The result by `formula`, in the domain of `like`."""
        assert self.formula is not None
        return unwrap(self.formula(Maths(like), *self._lifted(args, like)))

    def _by_formula(self, *args: Number) -> Number:
        with np.errstate(all="ignore"):
            return self.expand(args, np.result_type(*args, 1.0).type(0))

    def _lifted(self, args: Sequence[Number], like: Number) -> list[Number]:
        domain, dtype = common_domain([like]), dtype_of(like)

        def lifted(arg: Number) -> Number:
            if domain is None:
                return _cast(arg, dtype)
            is_constant = not isinstance(arg, Value) or isinstance(arg, Traced)
            return lift(arg, like) if is_constant and is_tracer(like) else promote(arg, domain)

        return [arg if i in self.verbatim else lifted(arg) for i, arg in enumerate(args)]

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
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

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        return self.bind(align_rows(args, batched))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        if not self.analytic and any(map(is_complex, args)):
            raise no_rule(f"{self.name} of complex numbers")
        factors: list[Any] = [None] * len(args)
        shapes, operands = [], None
        for i, partial in enumerate(self.partials):
            shapes.append(getattr(args[i], "shape", ()))
            if not active[i]:
                continue
            if not callable(partial):
                factors[i] = partial
            elif type(result) is np.ndarray:
                factors[i] = self._deferred(i, args, result, active)
            else:
                operands = operands or self._lifted(args, result)
                factor = unwrap(partial(Maths(result), *operands, result))
                factors[i] = (
                    defensive_copy(factor) if any(factor is x for x in operands) else factor
                )
        return Scaled(factors, shapes, getattr(result, "shape", ()), self, active)

    def has_constant_partial(self, i: int, active: Sequence[bool]) -> bool:
        read, reads_result = self._reads[i]
        return not reads_result and not any(active[k] for k in read)

    def _deferred(
        self, i: int, args: Sequence[Number], result: Number, active: Sequence[bool]
    ) -> Any:
        (read, reads_result), dtype = self._reads[i], result.dtype
        kept: list[Any] = [None] * len(args)
        for k in read:
            x = args[k]
            if type(x) is not np.ndarray or x.dtype is not dtype:
                x = x if k in self.verbatim else _cast(x, dtype)
            kept[k] = x if active[k] or x is not args[k] else defensive_copy(x)
        partial: Any = self.partials[i]
        return functools.partial(
            partial, _plain_maths(dtype), *kept, result if reads_result else None
        )


class ExtraElementwise(Elementwise):
    """A rule outside the table: one of an endless family, or the user's own."""

    #: How a kernel computes it at a point: the name of an `op_` function, or a formula
    in_kernels: str | Callable[..., Number] | None = None

    def _register(self) -> None:
        pass


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> frozenset[Any]:
    arguments = (step.argval for step in dis.get_instructions(code))
    return frozenset(x for arg in arguments for x in (arg if type(arg) is tuple else (arg,)))


def _operands_read(partial: Partial, count: int) -> tuple[list[int], bool]:
    """Which operands a partial names, and whether it names the result: all else may be freed."""
    code = getattr(partial, "__code__", None)
    if code is None or code.co_argcount != count + 2:
        return list(range(count)), True
    named = _names_in(code)
    *operands, result = (name in named for name in code.co_varnames[1 : count + 2])
    return [i for i in range(count) if operands[i]], result


@functools.cache
def _plain_maths(dtype: np.dtype[Any]) -> Maths:
    return Maths(dtype.type(0))


@functools.cache
def _result_dtype(primitive: Elementwise, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return dtype_of(primitive.evaluate(*(np.ones(1, dtype) for dtype in dtypes)))


def _cast(x: Number, dtype: np.dtype[Any]) -> Number:
    """A plain operand in the result's precision: as a Python number it could raise."""
    if isinstance(x, Value):
        return x
    if dtype.kind == "c" and not is_complex(x):
        dtype = np.finfo(dtype).dtype
    return x.astype(dtype, copy=False) if isinstance(x, np.ndarray) else dtype.type(x)


class Scaled:
    """The linear map that multiplies each operand's tangent by a factor, and adds.

    A factor that is a plain array is computed only when it is used. A tape then holds operands,
    which often exist anyway, and not their partials.
    """

    __slots__ = ("_active", "_factors", "_rule", "_shape", "_shapes")

    def __init__(
        self,
        factors: Sequence[Any],
        shapes: Sequence[Shape],
        shape: Shape,
        rule: Elementwise,
        active: Sequence[bool],
    ) -> None:
        self._factors, self._shapes, self._shape = factors, shapes, shape
        self._rule, self._active = rule, active

    def factors(self) -> list[Number]:
        return [f() if type(f) is functools.partial else f for f in self._factors]

    def is_zero(self, i: int) -> bool:
        """Whether the rule itself says that operand `i` does not count."""
        return self._factors[i] is None

    def constant_factor(self, i: int) -> Number | None:
        """The factor of operand `i`, if it is computed from inactive operands alone."""
        factor = self._factors[i]
        if factor is None or not self._rule.has_constant_partial(i, self._active):
            return None
        return factor() if type(factor) is functools.partial else factor

    def contents(self) -> list[Any]:
        held = (f.args[1:] if type(f) is functools.partial else f for f in self._factors)
        return [self._rule, *held]

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number | None:
        total: Number | None = None
        ndim = len(self._shape)
        for tangent, factor, shape in zip(tangents, self._factors, self._shapes, strict=True):
            if factor is not None:
                if lead and len(shape) != ndim:
                    tangent = align(tangent, shape, ndim)
                if type(factor) is int and type(total) is type(tangent) is np.ndarray:
                    total = total + tangent if factor == 1 else total - tangent
                    continue
                term = scale(tangent, factor)
                total = term if total is None else ACCUMULATE.bind((total, term))
        return None if total is None else broadcast(total, lead + self._shape)

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        parts: list[Number | None] = []
        own = self._shape
        for factor, shape in zip(self._factors, self._shapes, strict=True):
            if factor is None:
                parts.append(None)
            elif shape == own:
                parts.append(scale(cotangent, factor))
            elif type(factor) is int:  # a sign commutes with the sum, which leaves less to do
                parts.append(scale(unbroadcast(cotangent, own, shape), factor))
            else:
                parts.append(unbroadcast(scale(cotangent, factor), own, shape))
        return parts


def scale(derivative: Any, factor: Any) -> Number:
    """`factor` may also be the `int` 1 or -1, or a `functools.partial` that computes it."""
    if type(factor) is functools.partial:
        factor = factor()
    if type(factor) is int:
        if factor == 1:
            return derivative
    elif is_boolean(factor):
        return WHERE(factor, derivative, 0.0)
    if type(derivative) is np.ndarray and not isinstance(factor, Value | Handle):
        return _strong_multiply(derivative, factor)
    return STRONG_MULTIPLY.bind((derivative, factor))


def has_nan(x: Number) -> bool:
    """Whether a plain number holds a NaN, without a temporary of its size."""
    if type(x) is np.ndarray:
        if x.dtype.kind != "f":
            return bool(np.any(x != x))
        x = x.ravel("K")
        x = x.dot(x)  # no square is negative, so infinities cannot cancel
    return bool(x != x)


_multiply = columnwise(np.multiply)


def _strong_multiply(a: Number, b: Number) -> Number:
    product = _multiply(a, b)
    for factor in (b, a):
        if type(factor) is not np.ndarray and factor and factor - factor == 0:
            return product
    return WHERE((a == 0) | (b == 0), 0, product) if has_nan(product) else product


# The arithmetic of derivatives. Unlike the user's `*` and `+`, these treat zero as exact: it wins
# over NaN and infinity, and a simplifier may drop it.
STRONG_MULTIPLY = Elementwise(
    "strong_multiply",
    lambda m, a, b, y: b,
    lambda m, a, b, y: a,
    evaluate=_strong_multiply,
    traits=Trait.ARITHMETIC | Trait.SPECULATIVE,
)
ACCUMULATE = Elementwise("accumulate", 1, 1, evaluate=np.add, traits=Trait.KEEPS_NAN | Trait.SMOOTH)
WHERE = Elementwise(
    "where",
    None,
    lambda m, c, a, b, y: c,
    lambda m, c, a, b, y: m.logical_not(c),
    evaluate=lambda c, a, b: np.asarray(np.where(c, a, b))[()],
    verbatim=(0,),
)
#: The identity. What is computed from its result is not taken for an earlier, equal computation.
BARRIER = ExtraElementwise("barrier", 1, evaluate=lambda x: x, traits=Trait.SMOOTH)
BARRIER.in_kernels = lambda m, x: x
