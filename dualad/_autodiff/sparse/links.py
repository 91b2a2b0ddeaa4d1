"""Which elements of a step's result can depend on which elements of an operand.

A *link* says that as plain data, which is cheap to make and to compare: a function and its
arguments. A pattern is computed from links alone, so equal links mean that it still holds. Links
ignore values, but for the zeros of some constant arrays. What is unknown here counts as dense.

The function maps the operand's `Pattern` to the result's.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualad._autodiff.modes.adjoint import Picked
from dualad._autodiff.sparse.rows import Pattern, along, numbered, require_entries, rows_of
from dualad._core.values import Shape, Traced
from dualad._rules.chain import Scaled
from dualad._rules.complexes import Composed, Part, RealOperands
from dualad._rules.contractions import Multiplied, Weighted
from dualad._rules.elementwise import m
from dualad._rules.sequences import CUMSUM, Reapplied, Reordered
from dualad._rules.structure import (
    EMBED,
    RESHAPE,
    SCATTER,
    SUM,
    TOTAL,
    Linear,
    Move,
    Moved,
    Positions,
)

Link: TypeAlias = tuple[Any, ...]


class Mixing(NamedTuple):
    """How an operation on a stack of matrices mixes an operand, with each matrix by itself.

    A linearization that is not known here may return one from a method `mixes(operand)`.
    """

    #: The axes along which the operand's elements meet: (-2, -1), or (-2,) for each column alone
    axes: tuple[int, ...]
    #: So many last axes of the result come from one matrix. With 0, the result keeps its columns.
    into: int


def same(pattern: Pattern) -> Pattern:
    return pattern


def picked(pattern: Pattern, position: int) -> Pattern:
    return pattern[[position]]


def _pooled(pattern: Pattern, old: Shape, pools: Shape, new: Shape, axes: int = 0) -> Pattern:
    """Unite the elements along the axes where `pools` has length 1, and broadcast that to `new`.

    If `axes` is not 0, the last so many axes of `new` lie within a pool.
    """
    if pools != old:
        targets = np.broadcast_to(numbered(pools), old)
        pattern = along(pattern, targets, numbered(old), math.prod(pools))
    shape = pools[: len(pools) - 2] + (1,) * axes if axes else pools
    if math.prod(shape) == math.prod(new):
        return pattern
    return rows_of(pattern, np.broadcast_to(numbered(shape), new))


def _moved(
    pattern: Pattern, primitive: Linear, shape: Shape, old: Shape, new: Shape, where: Any
) -> Pattern:
    if type(where) is bytes:
        where = Positions(
            np.frombuffer(where, np.intp).reshape(old if primitive is SCATTER else new)
        )
    move = Move(old, new, where)
    if primitive not in (SUM, EMBED, SCATTER, TOTAL):
        return rows_of(pattern, np.asarray(primitive.evaluate(numbered(shape), move)))
    results = numbered(primitive.result_shape([shape], move))
    targets = np.asarray(primitive.transpose(results, new, old, where))
    return along(pattern, targets, numbered(shape), results.size)


def _mask(constant: Any) -> tuple[Shape, bytes]:
    return constant.shape, np.packbits(constant != 0).tobytes()


def _unpacked(shape: Shape, bits: bytes) -> Any:
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape)


def _is_matrix(constant: Any) -> bool:
    return type(constant) is np.ndarray and sum(n > 1 for n in constant.shape) > 1


def _known(constant: Any) -> Any:
    """A constant with its zeros. Under `jit`, a guard checks that a traced one keeps them."""
    if not isinstance(constant, Traced):
        return constant
    has_zeros = constant.dtype.kind == "f" and constant.size > 1
    return m.not_equal(constant, 0)._plain() if has_zeros else True  # type: ignore[union-attr]


def _masked(pattern: Pattern, old: Shape, new: Shape, mask: tuple[Shape, bytes]) -> Pattern:
    kept = np.nonzero(np.broadcast_to(_unpacked(*mask), new))
    sources = np.broadcast_to(numbered(old), new)[kept]
    return along(pattern, numbered(new)[kept], sources, math.prod(new))


def _times_matrix(
    pattern: Pattern, old: Shape, new: Shape, mask: tuple[Shape, bytes], on_left: bool
) -> Pattern:
    """The product with a constant matrix, which stands `on_left` of the operand or on its right."""
    matrix, sources, targets = _unpacked(*mask), numbered(old), numbered(new)
    if not on_left:
        matrix, sources, targets = matrix.mT, sources.mT, targets.mT
    rows, columns = np.nonzero(matrix.any(tuple(range(matrix.ndim - 2))))
    sources = np.broadcast_to(sources, (*new[:-2], *sources.shape[-2:]))
    return along(pattern, targets[..., rows, :], sources[..., columns, :], targets.size)


def _times_sparse(pattern: Pattern, old: Shape, new: Shape, *edges: bytes) -> Pattern:
    """The product of a constant sparse matrix with each vector along the last axis."""
    rows, columns = (np.frombuffer(x, np.intp) for x in edges)
    return along(pattern, numbered(new)[..., rows], numbered(old)[..., columns], math.prod(new))


def _running(pattern: Pattern, shape: Shape, step: int) -> Pattern:
    require_entries(math.prod(shape) * shape[-1] // 2)
    later, earlier = np.tril_indices(shape[-1])
    elements = numbered(shape)[..., ::step]
    return along(pattern, elements[..., later], elements[..., earlier], elements.size)


def _sorted(pattern: Pattern, order: bytes, ties: bytes | None) -> Pattern:
    pattern = pattern[np.frombuffer(order, np.intp)]
    if ties is None:
        return pattern
    groups = np.frombuffer(ties, np.intp)
    return along(pattern, groups, numbered(groups.shape), groups.size)[groups]


def _broadcast(old: Shape, new: Shape) -> Link:
    return (same,) if old == new else (_pooled, old, old, new)


def _elementwise(linear: Scaled, i: int, old: Shape, new: Shape, inputs: int) -> Link | None:
    if linear.is_zero(i):
        return None
    # Where an operand is spread, or inputs meet in pairs, a constant's zeros say who meets whom.
    if (is_spread := old != new) or math.prod(new) >= 4 * inputs:
        factor = _known(linear.constant_factor(i))
        if _is_matrix(factor) or (is_spread and np.ndim(factor) and not np.all(factor)):
            return _masked, old, new, _mask(factor)
    return _broadcast(old, new)


def _product(linear: Multiplied, i: int, old: Shape, new: Shape) -> Link:
    own, other = (linear.b, linear.a) if i else (linear.a, linear.b)
    # `own` would be kept if the other had a derivative.
    if own is None and _is_matrix(matrix := _known(other)):
        return _times_matrix, old, new, _mask(matrix), i == 1
    return _pooled, old, (*old[:-2], 1, old[-1]) if i else (*old[:-1], 1), new


def link(linear: Any, i: int, old: Shape, new: Shape, inputs: int) -> Link | None:
    """From operand `i`, of shape `old`, to the result; None if nothing depends on it."""
    linear = linear.linear if type(linear) is RealOperands else linear
    kind = type(linear)
    if kind is Scaled:
        return _elementwise(linear, i, old, new, inputs)
    if kind is Moved:
        if linear.primitive is RESHAPE:
            return (same,)
        return _moved, linear.primitive, old, *linear.move.by_value
    if kind is Picked:
        return picked, linear.position
    if kind is Multiplied:
        return _product(linear, i, old, new)
    if kind is Weighted:
        return _pooled, old, new, new
    if kind in (Part, Composed):
        return _broadcast(old, new)
    if kind is Reapplied:
        is_sum = linear.primitive is CUMSUM
        return (_running, old, linear.params) if is_sum else (_pooled, old, (*old[:-1], 1), new)
    if kind is Reordered:
        ties = None if linear.ties is None else linear.ties.flat.tobytes()
        return _sorted, linear.order.flat.tobytes(), ties
    if hasattr(linear, "edges"):
        return _times_sparse, old, new, *(x.astype(np.intp).tobytes() for x in linear.edges())
    if hasattr(linear, "mixes"):
        mixing: Mixing = linear.mixes(i)
        pools = tuple(1 if k - len(old) in mixing.axes else n for k, n in enumerate(old))
        return _pooled, old, pools, new, mixing.into
    return _dense, old, new


def _dense(pattern: Pattern, old: Shape, new: Shape) -> Pattern:
    return _pooled(pattern, (math.prod(old),), (1,), (math.prod(new),))
