"""NumPy's sorting and statistics, and the forms of its reductions that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap, wrap_writable
from dualad._array.convert import as_array, as_inexact, holds_values
from dualad._array.indices import constant_index
from dualad._array.registering import implements
from dualad._array.registry import FUNCTIONS
from dualad._core.values import Number, dtype_of, is_complex, lift, primal, whole_tracer
from dualad._core.watching import WATCHING_BRANCHES
from dualad._numpy.composing import along, constant, has_numbers, numbers_of, together
from dualad._numpy.reductions import axes_of, finish, kept_shape, length, lined_up, to_average
from dualad._numpy.result_types import converted, in_double, is_traced_whole, require_room
from dualad._rules.sequences import SORT
from dualad._rules.structure import flat, reshape
from dualad.errors import no_rule


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Number:
    """The kind of sort shows only among equal elements, and those share their derivatives."""
    np.sort([], kind=kind, stable=stable)  # NumPy checks the arguments.
    x = as_array(a)
    if is_complex(x):
        if not has_numbers(x):
            raise no_rule("numpy.sort of complex numbers in a kernel or over intervals")
        return as_array(np.take_along_axis(wrap_writable(x), np.argsort(numbers_of(x), axis), axis))
    return SORT(flat(x)) if axis is None else along(axis, x, SORT)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Any:
    """NumPy leaves the order on either side open; it is reproduced where the numbers are known."""
    ordered = wrap_writable(sort(a, axis))
    if not has_numbers(a):
        np.partition(np.zeros(a.shape), kth, axis, kind)  # NumPy checks the arguments.
        return ordered
    parted, axis = np.partition(numbers_of(a), constant_index(kth), axis, kind), axis or 0
    return np.take_along_axis(ordered, np.argsort(np.argsort(parted, axis), axis), axis)


def _ordering(function: Any) -> Callable[..., Any]:
    def ordering(a: Any, *args: Any, **kwargs: Any) -> Any:
        if WATCHING_BRANCHES and function is np.argsort:
            # Sorting shows a tie to `strict()`.
            sort(a, *args[:1], **{k: v for k, v in kwargs.items() if k == "axis"})
        if (tracer := whole_tracer([x := primal(as_array(a))])) is not None:
            return wrap_writable(
                tracer._by_host(function.__name__, lambda x: function(x, *args, **kwargs), [x])
            )
        return function(numbers_of(a), *args, **kwargs)

    return ordering


implements(np.argsort)(_ordering(np.argsort))
implements(np.argpartition)(_ordering(np.argpartition))


def _order_statistic(
    x: Number,
    axis: Any,
    keepdims: bool,
    pick: Callable[[Any, int], Any],
    lead: tuple[int, ...] = (),
) -> Any:
    """`pick(ordered, n)` gets the reduced axes as a sorted first axis of length `n`."""
    axes = axes_of(x, axis)
    terms = lined_up(x, axes)
    if not (n := terms.shape[0]):
        raise ValueError("an empty array has no median or quantile")
    ordered = wrap_writable(sort(terms, 0))
    result = as_array(np.where(np.isnan(ordered[-1]), ordered[-1], pick(ordered, n)))
    return reshape(result, lead + kept_shape(x, axes)) if keepdims else result


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def middle(ordered: Any, n: int) -> Any:
        return ordered[n // 2] if n % 2 else (ordered[n // 2 - 1] + ordered[n // 2]) / 2

    return _order_statistic(as_inexact(a), axis, keepdims, middle)


def _quantile(numpys: Any, whole: int) -> Callable[..., Any]:
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        levels, x = numbers_of(q).astype(float) / whole, as_array(a)
        level = q if type(q) in (int, float) else numbers_of(q)
        dtype = numpys(
            np.ones(2, x.dtype if is_traced_whole(x) else as_inexact(x).dtype), level, method=method
        ).dtype

        def pick(ordered: Any, n: int) -> Any:
            place = np.quantile(np.arange(float(n)), levels, method=method)  # type: ignore[call-overload]
            if dtype.kind in "biu":  # The method picks one of the integers.
                return ordered[np.rint(place).astype(int)]
            below = np.clip(np.floor(place), 0, max(n - 2, 0)).astype(int)
            # We compute the weights, so that `q` may be traced and intervals see the rounding.
            if method == "linear":
                place = together(q, ordered)[0] / whole * (n - 1)
            elif holds_values(q):
                raise no_rule(f"a quantile by the method {method!r} with respect to its level")
            share = np.reshape(place - below, levels.shape + (1,) * (ordered.ndim - 1))
            low, high = ordered[below], ordered[np.minimum(below + 1, n - 1)]
            return low + (high - low) * np.astype(share, dtype_of(low))

        if dtype.kind not in "biu":
            require_room(x)
            x = as_array(converted(as_inexact(x), dtype, x))
        return _order_statistic(x, axis, keepdims, pick, levels.shape)

    return quantile


implements(np.quantile)(_quantile(np.quantile, 1))
implements(np.percentile)(_quantile(np.percentile, 100))


def _spread(root: bool) -> Callable[..., Any]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = None,
        correction: float = 0,
    ) -> Any:
        if ddof and correction:
            raise ValueError("ddof and correction cannot be given together")
        x = wrap(to_average(a, dtype))
        axes = axes_of(x, axis)
        count: Any = math.prod(x.shape[i] for i in axes)
        deviations = x - FUNCTIONS[np.mean](x, axes, keepdims=True, where=where)
        if where is not None:
            deviations = np.where(where, deviations, 0.0)
            count = np.sum(np.broadcast_to(where, x.shape), axes, keepdims=True)
        freedom = np.maximum(lift(0, as_array(np.real(x))) + count - (ddof or correction), 0)
        freedom = np.astype(freedom, np.real(x).dtype)
        if root:  # The norm has a rule for the kink at zero.
            return finish(
                length(as_array(deviations), axes) / np.sqrt(freedom), axes, axis, keepdims
            )
        squares = np.real(deviations * np.conj(deviations)) if is_complex(x) else deviations**2
        return finish(np.sum(squares, axes, keepdims=True) / freedom, axes, axis, keepdims)

    return spread


implements(np.var)(_spread(root=False))
implements(np.std)(_spread(root=True))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x, w = together(a, np.ones(np.shape(a), as_inexact(a).dtype) if weights is None else weights)
    if w.shape != x.shape:
        axes = axes_of(x, axis)
        if axis is None or w.shape != tuple(x.shape[i] for i in axes):
            raise ValueError("np.average needs weights of the shape of the array, or of its axes")
        stretched = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))
        w = np.broadcast_to(np.transpose(w, np.argsort(axes)).reshape(stretched), x.shape)
    total = np.sum(w, axis, keepdims=keepdims)
    mean = np.sum(x * w, axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    m, y, frequencies, trust = in_double(m, y, fweights, aweights)
    if m.ndim > 2 or (y is not None and y.ndim > 2):
        raise ValueError("np.cov takes arrays of one or two axes")
    rows = np.vstack([v if rowvar or v.ndim < 2 else v.T for v in (m, y) if v is not None])
    if trust is None:
        trust, _ = together(np.ones(rows.shape[1], np.real(rows).dtype), rows)
    weights = trust if frequencies is None else trust * frequencies
    total, ddof = np.sum(weights), int(not bias) if ddof is None else ddof
    rows = rows - np.sum(rows * weights, 1, keepdims=True) / total
    freedom = total - ddof * np.sum(weights * trust) / total
    return np.squeeze(rows @ np.conj(rows * weights).T / freedom)[()]


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    if not np.ndim(c):
        return c / c
    spread = np.sqrt(np.real(np.diag(c)))
    ratios = c / spread[:, None] / spread
    return np.where(np.eye(len(c), dtype=bool) & ~np.isnan(ratios), 1.0, ratios)


def _skipping(function: Any) -> Callable[..., Any]:
    def skipping(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        return FUNCTIONS[function](a, *args, where=~np.isnan(a) & where, **kwargs)

    return skipping


def _with_nan_as(fill: float, function: Any) -> Callable[..., Any]:
    def filled(a: Any, *args: Any, **kwargs: Any) -> Any:
        whole = is_traced_whole(as_array(a))
        return function(a if whole else np.where(np.isnan(a), fill, a), *args, **kwargs)

    return filled


def _extremum_skipping(fill: float, function: Any) -> Callable[..., Any]:
    def skipping(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _with_nan_as(fill, function)(a, axis, keepdims=keepdims)
        if is_traced_whole(as_array(a)):
            return found
        return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, found)

    return skipping


for _name in ("sum", "prod", "mean", "var", "std"):
    implements(getattr(np, f"nan{_name}"))(_skipping(getattr(np, _name)))
implements(np.nancumsum)(_with_nan_as(0.0, np.cumsum))
implements(np.nancumprod)(_with_nan_as(1.0, np.cumprod))
implements(np.nanmax)(_extremum_skipping(-np.inf, np.max))
implements(np.nanmin)(_extremum_skipping(np.inf, np.min))


def _nan_quantile(whole: int) -> Callable[..., Any]:
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        """NaN is sorted last, and the number of the others says where to read."""
        if method != "linear":
            raise no_rule(f"a quantile that skips NaN by the method {method!r}")
        np.quantile([0.0], numbers_of(q) / whole)  # NumPy checks the levels.
        x = as_inexact(a)
        axes = axes_of(x, axis)
        terms = wrap_writable(lined_up(x, axes))
        ordered = wrap_writable(sort(np.where(np.isnan(terms), np.inf, terms), 0))
        last = np.sum(~np.isnan(terms), 0) - 1.0
        level = np.reshape(together(q, ordered)[0], np.shape(q) + (1,) * ordered.ndim)
        ranks = np.arange(len(ordered)).reshape((-1,) + (1,) * (ordered.ndim - 1))
        place = level / whole * last
        below = np.maximum(np.minimum(np.floor(constant(place)), last - 1), 0)
        share = np.astype(place - below, np.real(ordered).dtype)
        low = np.sum(np.where(ranks == below, ordered, 0), np.ndim(q), keepdims=True)
        is_above = ranks == np.minimum(below + 1, last)
        high = np.sum(np.where(is_above, ordered, 0), np.ndim(q), keepdims=True)
        with np.errstate(invalid="ignore"):  # An infinite neighbour without weight must not count.
            blend = low * (1 - share) + high * share
        is_lone = np.isinf(high) & (constant(share) == 0)
        between = np.where(is_lone, low, blend)
        result = as_array(np.where(last < 0, np.nan, np.squeeze(between, np.ndim(q))))
        return reshape(result, np.shape(q) + kept_shape(x, axes)) if keepdims else result

    return quantile


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_quantile(1)(a, 0.5, axis, keepdims=keepdims)


implements(np.nanquantile)(_nan_quantile(1))
implements(np.nanpercentile)(_nan_quantile(100))
