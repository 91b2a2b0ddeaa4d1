"""Where each primitive passes from one smooth piece to another.

A primitive with `Trait.SMOOTH` has one piece. For the others, `PIECES` gives *margins*: smooth
functions of the operands, one of which changes sign where the piece ends. A margin function takes
the `Record` of an application on that piece, then the operands, and returns a list of arrays.
A primitive with neither the trait nor a line here is unknown, and may jump anywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._core.values import Number, Primitive, is_complex
from dualad._numpy.composing import SEARCH, SEARCH_KNOTS
from dualad._rules.chain import WHERE, Trait
from dualad._rules.complexes import Complex, Part
from dualad._rules.contractions import MAX, MIN, NORM, Product
from dualad._rules.elementwise import m
from dualad._rules.sequences import CUMSUM, FOURIER, SORT
from dualad._rules.structure import Concatenate, Linear
from dualad._special.declaring import s

Margins: TypeAlias = Callable[..., list[Any]]


class Pieces(NamedTuple):
    #: Where the result jumps
    jumps: Margins | None = None
    #: Where its derivative jumps
    kinks: Margins | None = None
    #: Where it passes through zero, which matters only to a singularity in the same place
    zeros: Margins | None = None
    #: The quantities at whose zeros it is singular. It takes the same arguments as a margin.
    singular: Margins | None = None


class Record(NamedTuple):
    """One application of a primitive that is not smooth."""

    primitive: Primitive
    #: None if the primitive is unknown
    pieces: Pieces | None
    operands: list[Number]
    params: Any
    #: The plain numbers of the operands, then of the result
    floats: list[Any]
    #: How often it is differentiated, by transforms inside the solver's function too
    order: int


def _first(_: Record, x: Any, *rest: Any) -> list[Any]:
    return [x]


def _second(_: Record, a: Any, b: Any) -> list[Any]:
    return [b]


def _each(_: Record, *operands: Any) -> list[Any]:
    return list(operands)


def _result(piece: Record, *_: Any) -> list[Any]:
    return [piece.floats[-1]]


def _difference(_: Record, a: Any, b: Any) -> list[Any]:
    return [a - b]


def _to_one(_: Record, x: Any) -> list[Any]:
    return [1 - x, 1 + x]


def _stairs(offset: float) -> Margins:
    def margins(piece: Record, x: Any) -> list[Any]:
        below = np.floor(piece.floats[0] - offset) + offset
        return [x - below, x - (below + 1)]

    return margins


def _multiples(piece: Record, a: Any, b: Any) -> list[Any]:
    count = np.floor_divide(*piece.floats[:2])
    return [a - count * b, a - (count + 1) * b]


def _neighbours(piece: Record, table: Any, x: Any) -> list[Any]:
    after, last = piece.floats[-1], len(table) - 1
    return [x - table[np.clip(i, 0, last)] for i in (after - 1, after)] if last >= 0 else []


def _to_extremum(piece: Record, x: Any) -> list[Any]:
    given, best = piece.floats
    places = np.where(given == best, np.arange(given.size).reshape(given.shape), 0)
    return [x - np.ravel(x)[np.max(places, piece.params.changed_axes, keepdims=True)]]


def _in_order(piece: Record, x: Any) -> list[Any]:
    return [np.diff(np.take_along_axis(x, np.argsort(piece.floats[0]), -1))]


def _base_of_root(piece: Record, base: Any, _: Any) -> list[Any]:
    exponent = piece.floats[1]
    return [np.where((exponent < 0) | (exponent != np.rint(exponent)), base, 1.0)]


def _singular_at(margins: Margins) -> Pieces:
    return Pieces(zeros=margins, singular=margins)


COMPARISONS = m.less, m.less_equal, m.greater, m.greater_equal, m.equal, m.not_equal
PIECES: dict[Primitive, Pieces] = {
    **dict.fromkeys(COMPARISONS, Pieces(_difference)),
    **dict.fromkeys([m.sign, m.signbit, m.heaviside], Pieces(_first)),
    **dict.fromkeys([m.floor, m.ceil, m.trunc], Pieces(_stairs(0))),
    m.rint: Pieces(_stairs(0.5)),
    **dict.fromkeys([m.floor_divide, m.remainder, m.fmod], Pieces(_multiples)),
    m.copysign: Pieces(_second, kinks=_first),
    m.arctan2: Pieces(_first),
    SEARCH: Pieces(_neighbours),
    # Kinks
    m.absolute: Pieces(kinks=_first),
    **dict.fromkeys([m.maximum, m.minimum, m.fmax, m.fmin], Pieces(kinks=_difference)),
    m.clip: Pieces(kinks=lambda _, x, low, high: [x - low, x - high, low - high]),
    **dict.fromkeys([MAX, MIN], Pieces(kinks=_to_extremum)),
    SORT: Pieces(kinks=_in_order),
    SEARCH_KNOTS: Pieces(kinks=_neighbours),
    # Singularities, through which smooth operations jump: arctan(1 / x) and x / sqrt(x**2)
    m.divide: Pieces(zeros=_each, singular=_second),
    m.square: Pieces(zeros=_first),
    **dict.fromkeys([m.pown, m.power, m.any_power], Pieces(zeros=_first, singular=_base_of_root)),
    **dict.fromkeys([m.hypot, NORM], Pieces(zeros=_each, singular=_result)),
    **dict.fromkeys([m.reciprocal, m.sqrt, m.cbrt, m.log, m.log2, m.log10], _singular_at(_first)),
    **dict.fromkeys([m.arcsin, m.arccos, m.arctanh, m.arccosh], _singular_at(_to_one)),
    m.closed_power: Pieces(zeros=_first, singular=_base_of_root),
    m.log1p: _singular_at(lambda _, x: [1 + x]),
    m.tan: _singular_at(lambda _, x: [np.cos(x)]),
    m.x_log_ratio: _singular_at(_each),
    s.xlogy: _singular_at(_second),
    s.xlog1py: _singular_at(lambda _, a, b: [1 + b]),
}
#: For an unknown primitive whose result is a whole number or a truth value: it shows the piece.
BY_RESULT = Pieces(_result)
#: The elementwise functions that have no branch cut
_SINGLE_VALUED = frozenset(
    """add subtract negative positive multiply strong_multiply accumulate square divide reciprocal
    pown exp exp2 expm1 sin cos tan sinh cosh tanh erf erfc""".split()
)


def is_smooth(primitive: Primitive, operands: list[Number]) -> bool:
    """Whether this application is known to have no jump or kink, nor a zero that matters."""
    if isinstance(primitive, Linear | Concatenate | Product | Part | Complex):
        return True
    if primitive in (WHERE, CUMSUM, FOURIER):  # a condition is a constant
        return True
    if any(map(is_complex, operands)):
        return primitive.name in _SINGLE_VALUED
    return Trait.SMOOTH in getattr(primitive, "traits", Trait.NONE) and primitive not in PIECES
