"""B-splines with knots `t`, coefficients `c` and degree `k`, and their tensor products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._numpy.composing import constant, has_numbers, numbers_of
from dualad._rules.structure import SCATTER, Positions
from dualad.scipy._arguments import nan_unless, with_axes
from dualad.scipy._interpolation.knots import is_between, per_row, piece, solve, wrapped


class Basis(NamedTuple):
    """The basis functions that are not zero at each point. They run along the last axis."""

    places: Any
    weights: Any


def _smoothness(t: Any, k: int) -> int:
    inner = t[k + 1 : len(t) - k - 1]
    if not has_numbers(t) or not len(inner):
        return -1
    return k - 1 if np.all(np.diff(numbers_of(inner))) else -1


def basis(t: Any, k: int, x: Any, order: int = 0, pieces: Any = None) -> Basis:
    """By the recurrence of Cox and de Boor, whose last steps differentiate `order` times."""
    n = len(t) - k - 1
    i = piece(t[k + 1 : n], x, _smoothness(t, k) - order) if pieces is None else pieces
    places = with_axes(i, 1) + np.arange(k + 1)
    if order > k:
        return Basis(places, np.zeros(places.shape))
    near = {j: t[i + (k + j)] for j in range(1 - k, k + 1)}
    has_empty_end = has_numbers(t) and not np.all(np.diff(numbers_of(t))[[k, n - 1]])
    weights: list[Any] = [np.ones(np.shape(i))[()]]
    for degree in range(1, k + 1):
        raised: list[Any] = [0.0]
        for j, weight in enumerate(weights, 1):
            left, right = near[j - degree], near[j]
            width = right - left
            share = weight / (
                np.where(constant(width) == 0, np.inf, width) if has_empty_end else width
            )
            down, up = (-degree, degree) if degree > k - order else (right - x, x - left)
            raised[-1:] = raised[-1] + share * down, share * up
        weights = raised
    return Basis(places, np.stack(weights, -1))


def combine(c: Any, bases: Sequence[Basis]) -> Any:
    """The tensor product's value, with one basis for each of the first axes of `c`."""
    (places, weights), rest = bases[0], c.shape[len(bases) :]
    for length, factor in zip(c.shape[1:], bases[1:], strict=False):
        places = places[..., :, None] * length + factor.places[..., None, :]
        weights = weights[..., :, None] * factor.weights[..., None, :]
        shape = (*places.shape[:-2], places.shape[-2] * places.shape[-1])
        places, weights = np.reshape(places, shape), np.reshape(weights, shape)
    terms = np.reshape(c, (-1, *rest))[places] * with_axes(weights, len(rest))
    return np.sum(terms, places.ndim - 1)


def ends(t: Any, k: int) -> tuple[Any, Any]:
    return t[k], t[len(t) - k - 1]


def evaluate(t: Any, c: Any, k: int, x: Any, order: int = 0, extrapolate: Any = True) -> Any:
    if order < 0:
        raise ValueError("the order of a derivative cannot be negative")
    if extrapolate == "periodic":
        x = wrapped(x, *ends(t, k))[1]
    y = combine(c, [basis(t, k, x, order)])
    return y if extrapolate else nan_unless(with_axes(is_between(x, *ends(t, k)), c.ndim - 1), y)


def padded(t: Any, c: Any) -> Any:
    """FITPACK keeps as many coefficients as knots."""
    return np.concatenate([c, np.zeros((len(t) - len(c), *c.shape[1:]))])


def derivative(t: Any, c: Any, k: int, order: int) -> tuple[Any, Any, int]:
    """A negative order integrates, from the first knot."""
    if order > k:
        raise ValueError(f"Order of derivative (n = {order}) must be <= order of spline ({k})")
    c = c[: len(t) - k - 1]
    for _ in range(order):
        widths = t[k + 1 : -1] - t[1 : -k - 1]
        if has_numbers(t) and not np.all(numbers_of(widths)):
            raise ValueError(f"The spline has repeated knots and no derivative of order {order}")
        t, c, k = t[1:-1], k * np.diff(c, axis=0) / per_row(widths, c), k - 1
    for _ in range(-order):
        areas = np.cumsum(c * per_row(t[k + 1 :] - t[: -k - 1], c), 0) / (k + 1)
        c = np.concatenate([np.zeros_like(areas[:1]), areas])
        t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
    return t, c, k


def with_ends(inner: Any, low: Any, high: Any, k: int) -> Any:
    return np.concatenate([np.broadcast_to(low, k + 1), inner, np.broadcast_to(high, k + 1)])


def not_a_knot(x: Any, k: int, low: Any = None, high: Any = None) -> Any:
    """The knots with which there are as many coefficients as points."""
    sites, left_out = (x if k % 2 else (x[1:] + x[:-1]) / 2), (k + 1) // 2
    inner = sites[left_out : len(sites) - left_out]
    return with_ends(inner, x[0] if low is None else low, x[-1] if high is None else high, k)


def periodic_knots(x: Any, k: int) -> Any:
    sites = x if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
    turns, place = np.divmod(np.arange(-k, len(x) + k), len(x) - 1)
    return sites[place] + turns * (x[-1] - x[0])


def _at_sites(t: Any, k: int, x: Any, order: int, like: tuple[Any, Any]) -> Basis:
    """The basis at the data's points. They lie in the same pieces as the plain ones of `like`."""
    knots, sites = like
    return basis(t, k, x, order, np.searchsorted(knots[k + 1 : len(t) - k - 1], sites, "right"))


def interpolating(
    t: Any, k: int, x: Any, y: Any, like: tuple[Any, Any], first: Any = (), last: Any = ()
) -> Any:
    """The coefficients of the spline through the data.

    `first` and `last` list the orders and values of derivatives at the ends. `like` has plain
    knots and points that lie among each other as `t` and `x` do.
    """
    knots, sites = like

    def at_end(conditions: Any, end: slice) -> list[tuple[Basis, Any]]:
        return [
            (_at_sites(t, k, x[end], order, (knots, sites[end])), np.zeros_like(y[:1]) + value)
            for order, value in conditions
        ]

    inside = _at_sites(t, k, x, 0, like), y
    bases, rights = zip(
        *at_end(first, slice(1)), inside, *at_end(last, slice(-1, None)), strict=True
    )
    places, weights = (np.concatenate(parts) for parts in zip(*bases, strict=True))
    return solve(np.arange(len(places))[:, None], places, weights, np.concatenate(rights))


def periodic(t: Any, k: int, x: Any, y: Any, like: tuple[Any, Any]) -> Any:
    n = len(x) - 1
    places, weights = _at_sites(t, k, x[:-1], 0, (like[0], like[1][:-1]))
    c = solve(np.arange(n)[:, None], places % n, weights, y[:-1], is_cyclic=True)
    return c[np.arange(n + k) % n]


def least_squares(t: Any, k: int, x: Any, y: Any, w: Any) -> Any:
    """By the normal equations, with one step of refinement for the digits that they lose."""
    places, weights = basis(t, k, x)
    places, flat = numbers_of(places), np.reshape(y, (len(y), -1))
    weighted = weights if w is None else weights * (w * w)[:, None]
    products = weighted[:, :, None] * weights[:, None, :]
    shape = len(t) - k - 1, flat.shape[1]
    where = Positions(places[..., None] * shape[1] + np.arange(shape[1]))

    def fitted(data: Any) -> Any:
        terms = as_array(weighted[..., None] * data[:, None])
        right = wrap_writable(SCATTER(terms, terms.shape, shape, where))
        return solve(places[:, :, None], places[:, None, :], products, right)

    c = fitted(flat)
    c = c + fitted(flat - combine(c, [Basis(places, weights)]))
    return np.reshape(c, (len(c), *y.shape[1:]))
