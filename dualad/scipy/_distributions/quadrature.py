"""Integrals of a density over many intervals at once, by the double exponential rule.

The nodes are constants or move with the ends, so the sum has the integral's derivatives. The rule
converges fast even where the density is infinite at an end. It does not where there is a kink
inside, and then we refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._numpy.composing import numbers_of

_REACH, _STEPS, _TOLERANCE = 5, (16, 64, 256), 1e-9
#: A sum over a discrete distribution has at most this many terms.
_MOST_TERMS = 1 << 20


def flattened(args: Sequence[Any]) -> tuple[tuple[int, ...], list[Any]]:
    """The shape to which the arrays broadcast, and each as a flat array of that size."""
    shape = np.broadcast_shapes(*map(np.shape, args))
    return shape, [np.broadcast_to(wrap_writable(as_array(x)), shape).flatten() for x in args]


def _nodes(low: Any, high: Any, width: Any, count: int) -> tuple[Any, Any]:
    """The nodes and their weights along a new last axis, with `count` of them for each unit."""
    t = np.arange(-_REACH * count, _REACH * count + 1) / count
    u, du = np.pi / 2 * np.sinh(t), np.pi / 2 * np.cosh(t) / count
    low, high, width = low[:, None], high[:, None], width[:, None]
    has_low, has_high = np.isfinite(numbers_of(low)), np.isfinite(numbers_of(high))
    low, high = np.where(has_low, low, 0.0), np.where(has_high, high, 0.0)
    span, far = high - low, width * np.exp(u)
    between = np.where(t < 0, low + span * expit(2 * u), high - span * expit(-2 * u))
    nodes = np.where(has_low & has_high, between, np.where(has_low, low + far, high - far))
    return nodes, np.where(has_low & has_high, 2 * span * expit(2 * u) * expit(-2 * u), far) * du


def mass(x: Any, density: Any) -> Any:
    return density


def integrals(
    density: Callable[..., Any],
    term: Callable[[Any, Any], Any],
    low: Any,
    high: Any,
    width: Any,
    shapes: Sequence[Any],
) -> Any:
    """Of `term(x, density(x, *shapes))`, or None if the rule does not converge.

    All arrays are flat. At most one end is infinite, and the density changes over `width`.
    """
    ends = numbers_of(low), numbers_of(high)
    for count in _STEPS:
        nodes, weights = _nodes(*ends, width, count)
        rows, columns = np.nonzero((nodes > ends[0][:, None]) & (nodes < ends[1][:, None]))
        x = nodes[rows, columns]
        p = numbers_of(density(x, *(numbers_of(shape)[rows] for shape in shapes)))
        terms, sizes = np.zeros((2, *nodes.shape))
        terms[rows, columns] = term(x, p) * weights[rows, columns]
        # A term that vanishes may still have a derivative, so a node counts by its density too.
        sizes[rows, columns] = abs(terms[rows, columns]) + p * weights[rows, columns]
        terms, sizes = np.where(
            np.isfinite(sizes), [terms, sizes], 0
        )  # Far out, formulas overflow.
        whole, counts = np.sum(sizes, 1, keepdims=True), sizes != 0
        # The last node that counts on either side must be negligible, or a tail is cut off.
        edges = np.stack([counts.argmax(1), -1 - counts[:, ::-1].argmax(1)], 1)
        cut = count * np.take_along_axis(sizes, edges, 1)
        error = abs(np.sum(terms, 1) - 2 * np.sum(terms[:, ::2], 1))[:, None]
        if np.all(error <= _TOLERANCE * whole) and np.all(cut <= 1e3 * _TOLERANCE * whole):
            rows, columns = np.nonzero(sizes > 1e-20 * whole)
            x, weights = (v[rows, columns] for v in _nodes(low, high, width, count))
            found = term(x, density(x, *(shape[rows] for shape in shapes)))
            return np.bincount(rows, found * weights, len(terms))
    return None


def sums(density: Any, term: Any, low: Any, high: Any, width: Any, shapes: Sequence[Any]) -> Any:
    """As `integrals`, over whole numbers. An endless sum goes on until its terms are negligible."""
    low, high = numbers_of(low), numbers_of(high)
    start, step = np.where(np.isfinite(low), low, high), np.where(np.isfinite(low), 1, -1)
    count = 64 + 16 * int(np.max(width))
    while count <= _MOST_TERMS:
        rows, columns = np.nonzero(np.arange(count) <= (high - low)[:, None])
        if not rows.size:
            return np.zeros(len(low))
        k = start[rows] + step[rows] * columns
        terms = term(k, density(k, *(shape[rows] for shape in shapes)))
        sizes = abs(numbers_of(terms))
        late, whole = (
            np.bincount(rows, v, len(low)) for v in (sizes * (columns > count / 2), sizes)
        )
        if np.all((high - low < count) | (late < 1e-13 * whole)):
            return np.bincount(rows, terms, len(low))
        count *= 8
    return None
