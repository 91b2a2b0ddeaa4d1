"""NumPy's functions that group equal or nearby values: `unique` and the histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, as_inexact, holds_values
from dualad._array.registering import implements
from dualad._numpy.composing import numbers_of


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """Of equal elements, the first gives its derivative."""
    numbers = numbers_of(ar)
    options |= {"return_inverse": return_inverse, "return_counts": return_counts, "axis": axis}
    _, first, *rest = np.unique(numbers, return_index=True, **options)
    parts = [np.take(wrap_writable(as_array(ar)), first, axis), *[first] * return_index, *rest]
    return tuple(parts) if len(parts) > 1 else parts[0]


def _named(function: Any, *flags: bool) -> None:
    def named(x: Any, /) -> Any:
        parts = unique(x, *flags, equal_nan=False)
        return type(function(np.empty(0)))(*parts) if flags else parts

    implements(function)(named)


_named(np.unique_values)
_named(np.unique_counts, False, False, True)
_named(np.unique_inverse, False, True)
_named(np.unique_all, True, True, True)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    """Edges that NumPy takes from the least and the greatest sample move with those."""
    if not isinstance(bins, str) and np.ndim(bins):
        np.histogram_bin_edges([], numbers_of(bins))  # NumPy checks them.
        return wrap_writable(as_array(bins))
    limits = None if range is None else tuple(numbers_of(range))
    edges = np.histogram_bin_edges(numbers_of(a), bins, limits)
    if not holds_values(a if range is None else range) or not np.size(a):
        return edges
    low, high = (np.min(a), np.max(a)) if range is None else range
    share = np.linspace(0, 1, len(edges))
    moves = (low - numbers_of(low)) * (1 - share) + (high - numbers_of(high)) * share
    return edges + moves


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    edges = wrap_writable(histogram_bin_edges(a, bins, range))
    samples, limits = np.ravel(numbers_of(a)), numbers_of(edges)
    if weights is None:
        counts = wrap_writable(np.histogram(samples, limits)[0])
    elif np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    else:
        inside = (samples >= limits[0]) & (samples <= limits[-1])
        places = np.minimum(np.searchsorted(limits, samples[inside], "right"), len(limits) - 1) - 1
        terms = np.ravel(wrap_writable(as_inexact(weights)))[inside]
        counts = np.bincount(places, terms, len(limits) - 1)
    return counts / np.diff(edges) / np.sum(counts) if density else counts, edges
