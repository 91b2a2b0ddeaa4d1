"""The arithmetic of tracers that stand for Python's own `bool`, `int` and `float`.

A loop's counter is one, and so are `math.floor(x)` and a float that `jit` is given. Unlike NumPy's
scalars they adapt to the arrays that they meet, their integers never wrap, and they raise on a
division by zero. A graph computes them in 64 bits, and asserts that this makes no difference.
The bounds of an integer spare most of those assertions, and the checks of an index as well.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.registry import UFUNCS
from dualad._compiler.ir.builder import GraphBuilder
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import FLOAT32, INT64
from dualad._core.values import FLOAT64, Number, Traced, dtype_of
from dualad._rules.elementwise import m
from dualad._rules.integers import cast_to

Bounds = tuple[int, int]

_LIMIT = 2**63
_DEEPEST_FORM = 8
#: What an estimate in float32 must stay below, for the exact result to be below `_LIMIT`
_SAFE = _LIMIT * (1 - 2.0**-12)
#: The operations that can leave 64 bits, and how floats estimate their results
_ESTIMATES: dict[str, Callable[..., Number]] = {
    "add": m.add,
    "subtract": m.subtract,
    "multiply": m.multiply,
    "negative": m.positive,
    "absolute": m.positive,
    "floor_divide": m.divide,
    "power": lambda a, b: m.power(m.absolute(a), b),
    "left_shift": lambda a, b: m.multiply(a, m.exp2(b)),
}
#: The operations whose extremes lie at the corners of their operands' bounds
_MONOTONE: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": operator.pos,
}
_DIVISIONS = frozenset({"divide", "floor_divide", "remainder"})
_KEEP_BOOLEANS = frozenset({"bitwise_and", "bitwise_or", "bitwise_xor"})


def _bounds(x: Any) -> Bounds:
    return x._bounds() if isinstance(x, Traced) else (int(x), int(x))


def _result_bounds(name: str, operands: list[Any]) -> Bounds | None:
    a, b = _bounds(operands[0]), _bounds(operands[-1])
    if name in _MONOTONE:
        corners = [_MONOTONE[name](*(x, y)[: len(operands)]) for x in a for y in b]
    elif name == "floor_divide" and b[0] > 0:
        corners = [x // y for x in a for y in b]
    elif name == "remainder" and b[0] > 0:
        corners = [0, b[1] - 1]
    else:
        return None
    return (min(corners), max(corners)) if max(map(abs, corners)) < _LIMIT else None


def affine_form(builder: GraphBuilder, var: Var, depth: int = _DEEPEST_FORM) -> Counter[Var | None]:
    """An integer as the factor of each variable that it is a sum of. None has the constant."""
    node, value = builder.producer(var), builder.value_of(var)
    if value is not None:
        return Counter({None: int(value)})
    if node is None or not depth or node.primitive not in (m.add, m.subtract, m.multiply):
        return Counter({var: 1})
    a, b = (affine_form(builder, x, depth - 1) for x in node.args)
    if node.primitive is not m.multiply:
        (a.update if node.primitive is m.add else a.subtract)(b)
        return a
    for factor, form in (a, b), (b, a):
        if factor.keys() == {None}:
            return Counter({x: factor[None] * own for x, own in form.items()})
    return Counter({var: 1})


def _as(dtype: np.dtype[Any], x: Any) -> Any:
    return cast_to(dtype)(x) if isinstance(x, Traced) else dtype.type(x)


@np.errstate(all="ignore")  # Python's arithmetic is not NumPy's to report
def operate(name: str, traced: Traced, operands: list[Any]) -> Number:
    """The ufunc `name` as Python's operator. `traced` is one of the operands."""
    kinds = {dtype_of(x).kind for x in operands}
    if kinds != {"b"} or name not in _KEEP_BOOLEANS:
        operands = [_as(INT64, x) if dtype_of(x).kind == "b" else x for x in operands]
    last, is_real = operands[-1], "f" in kinds
    if name in _DIVISIONS and (is_real or _bounds(last)[0] <= 0) and _may_be_zero(last):
        traced._raise_unless(m.not_equal(last, 0), ZeroDivisionError("division by zero"))
    if name == "power" and not is_real and _bounds(last)[0] < 0 and _bounds(last)[1] <= 0:
        operands, is_real = [_as(FLOAT64, x) for x in operands], True
    result = UFUNCS[name](*operands)
    bounds = None
    if name == "power" and is_real:
        _require_real_power(traced, result, *operands)
    elif not is_real and result.dtype.kind == "i":
        if name.endswith("shift") and _bounds(last)[0] < 0:
            traced._require(m.greater_equal(last, 0))
        bounds = _result_bounds(name, operands)
        if bounds is None and name in _ESTIMATES:
            estimate = _ESTIMATES[name](*(_as(FLOAT32, x) for x in operands))
            traced._require(m.less(m.absolute(estimate), _SAFE))
    return result._as_python(bounds) if isinstance(result, Traced) else result.item()


def _may_be_zero(x: Any) -> bool:
    return isinstance(x, Traced) or x == 0


def _require_real_power(traced: Traced, power: Number, base: Any, exponent: Any) -> None:
    """Python's power raises where NumPy's is infinite, and is complex where that is NaN."""
    if not traced._encloses:
        was_nan = m.logical_or(m.isnan(_as(FLOAT64, base)), m.isnan(_as(FLOAT64, exponent)))
        traced._require(m.logical_or(m.isfinite(power), was_nan))
