"""The text for a number, an array and an operation. It is ASCII but for users' own names."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualad._core.values import Number, Value, is_complex, primal, shape_of
from dualad._domains.complex_pairs import ComplexPair
from dualad._domains.interval.interval import Interval
from dualad._drawing.names import element_name, printable
from dualad._drawing.nodes import Bundle, Node
from dualad._drawing.recording import GLIMPSE, Constant
from dualad._rules.chain import Elementwise
from dualad._rules.contractions import Product
from dualad._rules.sequences import CUMSUM
from dualad._rules.structure import (
    PART,
    PERMUTE,
    SCATTER,
    SLICE,
    SUM,
    TAKE,
    TOTAL,
    Mapping,
    element,
)

_DIGITS = 5
_MOST_LISTED = 6

#: How an operation is written, if not as a call under its own name
_FORMS = {
    **dict.fromkeys(["add", "accumulate"], "{} + {}"),
    **dict.fromkeys(["subtract", "gap"], "{} - {}"),
    **dict.fromkeys(["multiply", "strong_multiply"], "{} * {}"),
    **dict.fromkeys(["divide", "ratio"], "{} / {}"),
    **dict.fromkeys(["power", "pown", "any_power", "closed_power"], "{}**{}"),
    **dict.fromkeys(["matmul", "strong_matmul"], "{} @ {}"),
    **dict.fromkeys(["reciprocal", "log_slope"], "1 / {}"),
    **dict.fromkeys(["positive", "positive_zero"], "+{}"),
    "negative": "-{}",
    "square": "{}**2",
    "floor_divide": "{} // {}",
    "remainder": "{} % {}",
    "absolute": "abs({})",
    "one_minus_square": "1 - {}**2",
    "arctan_slope": "1 / (1 + {}**2)",
    "sech_squared": "1 / cosh({})**2",
    "sine quotient 0": "sin({0}) / {0}",
    "exponential quotient 0": "exprel({})",
}


def number_text(x: Number | None) -> str:
    """The text for a scalar. None stands for zero."""
    x = np.int64(0) if x is None else x if isinstance(x, ComplexPair) else primal(x)
    if isinstance(x, ComplexPair):
        return f"({number_text(x._re)} + {number_text(x._im)}j)"
    if isinstance(x, Interval):
        return format(x, f".{_DIGITS}g")
    if isinstance(x, Value):
        mpf = x._outside()
        return str(mpf.context.nstr(mpf, _DIGITS)).removesuffix(".0")
    if isinstance(x, bool | np.bool_):
        return str(x)
    text = format(x + 0, f".{_DIGITS}g")  # The sum drops the sign of a zero.
    return f"({text})" if is_complex(x) else text


def element_text(x: Number | None, position: int) -> str:
    return number_text(x if x is None or not shape_of(x) else element(x, position))


def glimpse_text(x: Number | None, size: int) -> str:
    """The first elements of an array of `size`, of which `x` is a glimpse."""
    if x is None or size == 1 or not shape_of(x):
        return element_text(x, 0)
    first = [element_text(x, i) for i in range(min(size, GLIMPSE))]
    return f"[{', '.join(first + ['...'] * (size > GLIMPSE))}]"


def listed(texts: Sequence[str], separator: str = ", ") -> str:
    if len(texts) > _MOST_LISTED:
        texts = [*texts[: _MOST_LISTED - 2], "...", texts[-1]]
    return separator.join(texts)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _item(item: Node | Constant) -> str:
    if isinstance(item, Node):
        return item.name
    size = math.prod(item.shape)
    return f"<array {item.shape}>" if size > GLIMPSE else glimpse_text(item.value, size)


def _items(bundle: Bundle) -> str:
    return listed(list(map(_item, bundle.items)))


def _operand(bundle: Bundle) -> str:
    return bundle.name or (_items(bundle) if len(bundle.items) == 1 else f"[{_items(bundle)}]")


def _range_text(part: range, length: int) -> str:
    if len(part) == 1:
        return str(part[0])
    every = range(length)[:: 1 if part.step > 0 else -1]

    def end(i: int) -> int:
        # An end near the length is written as in x[:-1].
        return i - length if length - i <= GLIMPSE < i else i

    start = end(part.start) if part.start != every.start else ""
    stop = end(part.stop) if part.stop in every else ""
    return f"{start}:{stop}" + (f":{part.step}" if part.step != 1 else "")


def _move_text(node: Node, operand: str) -> str | None:
    """Indexing or transposing an array that is shown whole."""
    primitive, params = node.operation.primitive, node.operation.params
    if primitive in (SLICE, PART):
        return f"{operand}[{', '.join(map(_range_text, params.where, params.old))}]"
    if primitive is TAKE and not params.new and node.operation.size == 1:
        return element_name(operand, params.old, int(params.where.flat))
    return f"{operand}.T" if primitive is PERMUTE and len(params.old) == 2 else None


def formula(node: Node) -> str:
    """The operation of a node, on the names of its operands."""
    primitive, is_element = node.operation.primitive, node.position is not None
    assert primitive is not None
    operands = list(map(_operand, node.operands))
    name = "sum" if primitive is TOTAL else primitive.name
    if is_element and isinstance(primitive, Product):
        return f"dot({', '.join(operands)})"
    if is_element and primitive in (SUM, TOTAL, SCATTER, CUMSUM):
        name = "sum"
    if is_element and (name == "sum" or isinstance(primitive, Mapping)):
        operands = [_items(node.operands[0])]
    elif (moved := _move_text(node, operands[0])) is not None:
        return moved
    if name in _FORMS and isinstance(primitive, Elementwise | Product):
        if _FORMS[name].startswith("{}**") and operands[0].startswith("-"):
            operands[0] = f"({operands[0]})"
        return _FORMS[name].format(*operands)
    name = name.removeprefix("scipy.special.").removeprefix("the primitive ")
    return f"{printable(name)}({listed(operands)})"


def source(node: Node) -> str:
    """What an output is."""
    return _operand(node.operands[0])
