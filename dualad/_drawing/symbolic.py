"""A function's expression, from running it over SymPy's symbols.

`SympyTracer` is a domain. Each number is an array of expressions, beside the numbers that they take
at the point; those decide branches and indices. Comparisons stay symbolic until something needs
their truth, so that `np.where` keeps both outcomes, which the modes' recording does not.
"""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Sequence
from types import TracebackType
from typing import Any

import numpy as np
import sympy as sp

from dualad._array.boundary import call_traced, result_leaves
from dualad._array.convert import as_inexact
from dualad._array.protocol import ArrayLike
from dualad._autodiff.transforms.passes import Problem
from dualad._core.levels import Level, new_level
from dualad._core.values import Number, Primitive, Shape, Value, dtype_of, primal, shape_of, unwrap
from dualad._domains.interval.interval import Interval
from dualad._drawing.limits import MOST_ELEMENTS, Limits, too_large
from dualad._drawing.meanings import as_real, exact, meaning_of
from dualad._drawing.names import element_name
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import MAX, Extremum, Product
from dualad._rules.elementwise import m
from dualad._rules.structure import CONCATENATE, SUM, Linear
from dualad.errors import DualadError, LostDerivativeError, explain

#: The primitives whose `composite` is exact and does not iterate
_COMPOSED = frozenset(
    {"part", "total", "spread", "norm", "cumsum", "sort", "det", "solve", "cholesky"}
    | {"solve_lower", "solve_upper", "slogdet", "slogdet's sign"}
)


def _no_meaning(what: str, trace: TracebackType | None = None) -> DualadError:
    return DualadError(
        explain(
            f"to_sympy has no expression for {what}.",
            "Write that step with other functions, or read .table() or .to_dot().",
            trace,
        )
    )


def _each(function: Any, *arrays: Any) -> Any:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _reduced(function: Any, array: Any, axes: Sequence[int]) -> Any:
    """`function` of all the elements along `axes` at once: pair by pair is quadratic in SymPy."""
    axes = [axis % array.ndim for axis in axes]
    result = np.empty([1 if i in axes else n for i, n in enumerate(array.shape)], object)
    for index in np.ndindex(result.shape):
        part = array[(*(slice(None) if i in axes else k for i, k in enumerate(index)), ...)]
        result[index] = function(*map(as_real, part.flat))
    return result


class SympyTracer(Value, ArrayLike):
    __slots__ = ("_expressions", "_level", "_limits", "_numbers")

    def __init__(self, level: Level, limits: Limits, expressions: Any, numbers: Number) -> None:
        self._level, self._limits, self._numbers = level, limits, numbers
        self._expressions = _each(limits.checked, expressions)

    @property
    def shape(self) -> Shape:
        return shape_of(self._numbers)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._numbers)

    def _as_tracer(self, x: Number) -> SympyTracer:
        if isinstance(x, SympyTracer):
            return x
        if math.prod(shape_of(x)) > MOST_ELEMENTS:
            raise too_large(f"it has a constant of shape {shape_of(x)}")
        plain = primal(x)
        if isinstance(plain, Interval):
            if not np.all(plain.lo == plain.hi):
                raise _no_meaning("a constant Interval")
            plain = plain.lo
        elif isinstance(plain, Value):
            plain = plain._plain()
        return SympyTracer(self._level, self._limits, _each(exact, np.asarray(plain, object)), x)

    def _constant(self, plain: Number) -> Number:
        return self._as_tracer(plain if isinstance(plain, Value) else as_inexact(plain))

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        operands = list(map(self._as_tracer, args))
        if primitive.name in _COMPOSED and primitive.composite is not None:
            return unwrap(primitive.composite(*operands, params))
        if primitive is m.magnitude:  # Pivots are chosen at the point.
            return m.magnitude(operands[0]._numbers)
        result = primitive.bind([x._numbers for x in operands], params)
        arrays = [x._expressions for x in operands]
        if isinstance(primitive, Elementwise) and dtype_of(result).kind == "b":
            primitive = primitive.on_conditions()
        if (meaning := meaning_of(primitive.name)) is not None:
            expressions = _each(lambda *xs: self._limits.checked(meaning(*xs)), *arrays)
        elif isinstance(primitive, Elementwise) and _has_exact_formula(primitive):
            expressions = self._as_tracer(primitive.expand(operands, self))._expressions
        elif primitive is SUM:
            expressions = _reduced(sp.Add, arrays[0], params.changed_axes)
        elif isinstance(primitive, Extremum):
            pick = meaning_of("maximum" if primitive is MAX else "minimum")
            expressions = _reduced(pick, arrays[0], params.changed_axes)
        elif isinstance(primitive, Product):
            a, b = (_each(as_real, x) for x in arrays)
            terms = _each(
                lambda u, v: self._limits.checked(u * v), a[..., None], b[..., None, :, :]
            )
            expressions = _reduced(sp.Add, terms, [-2])[..., 0, :]
        elif isinstance(primitive, Linear) or primitive is CONCATENATE:
            expressions = primitive.evaluate(*arrays, params)
        else:
            raise _no_meaning(primitive.name)
        return SympyTracer(self._level, self._limits, expressions, result)

    def _plain(self) -> Any:
        return self._numbers._plain() if isinstance(self._numbers, Value) else self._numbers

    def _convertible(self) -> Any:
        """The first run has shown that the function converts constants only."""
        return self._plain()

    def __index__(self) -> int:
        if self.dtype.kind not in "biu":
            raise TypeError("only a whole number can be an index")
        return int(self._plain())

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def __repr__(self) -> str:
        return f"<traced {self._expressions}>"


numbers.Number.register(SympyTracer)  # np.isscalar asks for this.


def _has_exact_formula(primitive: Elementwise) -> bool:
    """The formula of a quotient such as sin(x) / x is a series near zero, and so is not exact."""
    return primitive.formula is not None and " quotient " not in primitive.name


def _symbols(name: str, shape: Shape, taken: set[str]) -> Any:
    """`x[0]` is `x_0` and `p['w']` is `p_w`, which SymPy prints with subscripts."""
    symbols = np.empty(math.prod(shape), object)
    for i in range(symbols.size):
        word = element_name(name, shape, i)
        word = word if word.isidentifier() else re.sub(r"\W+", "_", word).rstrip("_")
        while word in taken:
            word += "_"
        taken.add(word)
        symbols[i] = sp.Symbol(word)
    return symbols.reshape(shape)


def _agree(a: Number, b: Number) -> bool:
    """Whether two runs gave one result. They may differ in rounding."""
    a, b = primal(a), primal(b)
    if shape_of(a) != shape_of(b):
        return False
    if isinstance(a, Interval) or isinstance(b, Interval):
        a, b = Interval(a), Interval(b)
        return bool(np.all(~(a & b).is_empty | a.is_empty))
    x, y = (np.asarray(v._plain() if isinstance(v, Value) else v, complex) for v in (a, b))
    tolerance = np.sqrt(np.finfo(dtype_of(b)).eps)
    return bool(np.allclose(x, y, tolerance, tolerance, equal_nan=True))


def _packed(expressions: Any) -> Any:
    if not expressions.ndim:
        return as_real(expressions[()])
    items = _each(as_real, expressions).tolist()
    return sp.Matrix(items) if expressions.ndim <= 2 else sp.Array(items)


@np.errstate(all="ignore")  # The first run has already warned.
def expression(problem: Problem, names: Sequence[str], values: Sequence[Number], work: int) -> Any:
    """`names` are the inputs'. A first run computed `work` elements, and gave `values`."""
    if work > MOST_ELEMENTS:
        raise too_large(f"the function computes {work:,} numbers")
    taken, limits = set[str](), Limits()
    with new_level() as level:
        inputs = [
            SympyTracer(level, limits, _symbols(name, shape_of(x), taken), x)
            for name, x in zip(names, problem.inputs, strict=True)
        ]
        try:
            result = call_traced(problem.function, problem.argument(inputs))
        except LostDerivativeError as error:  # The first run passed, so the symbols are at fault.
            what = error._message.operation or "a step that needs plain numbers"
            raise _no_meaning(what, error.__traceback__) from None
        except RecursionError:
            raise too_large("it is nested too deeply for SymPy") from None
        leaves, tree = result_leaves(result, level, as_inexact)
        outputs = list(map(inputs[0]._as_tracer, leaves))
        packed = [_packed(y._expressions) for y in outputs]
    if len(outputs) != len(values) or not all(map(_agree, (y._numbers for y in outputs), values)):
        raise DualadError(
            "to_sympy called the function again, and it gave another result. Seed its random "
            "numbers inside it, and call to_sympy before changing anything that it reads."
        )
    return tree.unflatten(packed)
