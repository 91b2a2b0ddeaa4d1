"""NumPy's functions that choose among values, or write chosen ones into an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap, wrap_writable
from dualad._array.convert import as_array, as_operands
from dualad._array.indices import constant_index
from dualad._array.lookups import can_bisect, is_traced_index, search
from dualad._array.registering import implements
from dualad._array.registry import plain_write_error
from dualad._core.values import Value, common_domain, is_complex, is_tracer, primal, promote
from dualad._numpy.composing import (
    SEARCH,
    SEARCH_KNOTS,
    constant,
    has_numbers,
    in_one_graph,
    numbers_of,
)
from dualad._numpy.result_types import converted, in_double
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m
from dualad._rules.indexing import GATHER


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one")
    *choices, rest = as_operands([*choicelist, default])
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in (*choices, rest)))
    if dtype.itemsize < 8:  # A choice between two of Python's scalars would widen the result.
        default = converted(rest, dtype, rest)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x = wrap_writable(as_array(x))
    single = not isinstance(condlist, list | tuple) or (x.ndim and not np.ndim(condlist[0]))
    conditions = [as_array(c) != 0 for c in ([condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError("np.piecewise needs a function for each condition, or one more")
    result, known = np.zeros_like(x), has_numbers(*conditions)
    for condition, function in zip(conditions, funclist, strict=True):
        if callable(function) and known and x.ndim:  # it sees only its own elements, as in NumPy
            if condition.any():
                result[condition] = function(x[condition], *args, **kwargs)
        elif not known or condition.any():
            piece = function(x, *args, **kwargs) if callable(function) else function
            result = np.where(condition, converted(piece, x.dtype, x), result)
    return result


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    options = list(choices)
    if is_traced_index(a) and mode == "raise":
        picked = Array(np.arange(len(options)))[a]
    else:
        picked = np.choose(constant_index(a), np.arange(len(options)), mode=mode)
    return select([picked == i for i in range(len(options))], options, False)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return np.take(a, np.flatnonzero(numbers_of(condition)), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if x.dtype.kind in "biu":
        return np.copy(x) if copy else x
    largest = np.finfo(x.dtype).max

    def mended(y: Any) -> Any:
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        return select([np.isnan(y), np.isposinf(y), np.isneginf(y)], [nan, high, low], y)

    result = COMPLEX(mended(x.real), mended(x.imag)) if is_complex(x) else mended(x)
    return result if copy or not isinstance(x, Array) else x._store(result)


implements(np.isposinf)(lambda x: np.isinf(x) & (constant(x) > 0))
implements(np.isneginf)(lambda x: np.isinf(x) & (constant(x) < 0))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    np.searchsorted([], 0, side)  # only to check `side`
    if sorter is None and has_numbers(a, v):
        return SEARCH.bind((as_array(a), as_array(v)), side)
    table, x = map(primal, in_one_graph(as_array(a), as_array(v)))
    if sorter is not None or not any(is_tracer(y) for y in (table, x)):
        return np.searchsorted(numbers_of(a), numbers_of(v), side, sorter)
    return search(
        table, x if isinstance(x, Value) else promote(x, common_domain([table])), side == "right"
    )


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if has_numbers(bins) and np.any(np.diff(constant(bins)) < 0):
        np.digitize(0, numbers_of(bins))  # only to check that they fall throughout
        return len(bins) - searchsorted(bins[::-1], x, "left" if right else "right")
    return searchsorted(bins, x, "left" if right else "right")


def _segments(x: Any, xp: Any, fp: Any) -> Any:
    """The line through the segment that `x` lies on; a knot belongs to the one on its right."""
    if has_numbers(x, xp):
        lookup = SEARCH_KNOTS if np.all(np.diff(constant(xp))) else SEARCH
        i = lookup.bind((as_array(xp[1:-1]), as_array(x)), "right")
        if (i > 0).any():
            np.greater_equal(x, np.where(i > 0, xp[i], -np.inf))  # shows strict() a kink
        return fp[i] + (fp[i + 1] - fp[i]) / (xp[i + 1] - xp[i]) * (x - xp[i])
    point, knots = primal(as_array(x)), as_array(xp)
    if can_bisect(knots, point):
        table, point = map(primal, in_one_graph(knots, as_array(x)))
        after = search(table, point, right=True)
        i = m.subtract(m.minimum(m.maximum(after, 1), len(xp) - 1), 1)
        x0, x1, y0, y1 = (
            wrap_writable(GATHER(as_array(v), j)) for v in (xp, fp) for j in (i, m.add(i, 1))
        )
        return y0 + (y1 - y0) / (x1 - x0) * (x - x0)
    x, starts = np.expand_dims(x, -1), xp[:-1]
    lines = fp[:-1] + np.diff(fp) / np.diff(xp) * (x - starts)
    while (count := len(starts)) > 1:  # a knock-out between neighbours
        even = count - count % 2
        won = np.where(x < starts[1::2], lines[..., 0:even:2], lines[..., 1::2])
        lines, starts = np.concatenate([won, lines[..., even:]], -1), starts[::2]
    return lines[..., 0]


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp) or not len(xp):
        raise ValueError("np.interp needs xp and fp flat, of one length, and not empty")
    if period is not None:
        order = np.argsort(numbers_of(xp) % abs(numbers_of(period)))
        x, xp, fp, period = in_double(x, xp, fp, abs(period))
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])
    elif has_numbers(xp) and np.any(np.diff(constant(xp)) < 0):
        raise ValueError("np.interp needs xp to increase; NumPy's own result would be nonsense")
    may_end_twice = len(xp) > 1 and (not has_numbers(xp) or np.ptp(constant(xp)[-2:]) == 0)
    x, xp, fp, left, right = in_double(x, xp, fp, left, right)
    with np.errstate(all="ignore"):
        inside = _segments(x, xp, fp) if len(xp) > 1 else fp[0]
    if may_end_twice:  # a last segment without width has no line
        knots = constant(xp)
        inside = np.where((constant(x) >= knots[-1]) & (knots[-2] >= knots[-1]), fp[-1], inside)
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return select([x < xp[0], x > xp[-1]], ends, inside)


def _writer(*functions: Any) -> Callable[[Callable[..., None]], None]:
    """Register a function that changes its first argument."""

    def register(write: Callable[..., None]) -> None:
        def checked(target: Any, *args: Any, **kwargs: Any) -> None:
            if not isinstance(target, Array):
                raise plain_write_error()
            write(target, *args, **kwargs)

        implements(*functions)(checked)

    return register


@_writer(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, src, dst)


@_writer(np.put)
def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    a.flat[np.take(np.arange(a.size), constant_index(ind).ravel(), mode=mode)] = v


@_writer(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = np.where(np.reshape(mask, a.shape), np.resize(wrap(as_array(values)), a.shape), a)


@_writer(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    arr.flat[np.flatnonzero(numbers_of(mask))] = vals


@_writer(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    chosen = np.zeros(a.shape, bool)
    np.fill_diagonal(chosen, True, wrap)
    a.flat[np.flatnonzero(chosen)] = val


@_writer(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    every = np.arange(arr.size).reshape(arr.shape)
    positions = np.take_along_axis(every, constant_index(indices), axis)
    arr[np.unravel_index(positions, arr.shape)] = values
