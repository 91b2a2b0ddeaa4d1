"""`check_grad`: both modes against finite differences."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.boundary import require_callable
from dualad._array.convert import as_inexact
from dualad._array.labelled import labelled_like
from dualad._autodiff.transforms.jacobians import jacobian
from dualad._core.printing import Table
from dualad._core.pytrees import flatten

Floats: TypeAlias = np.ndarray[Any, Any]

#: With more inputs or outputs than this, random combinations of them are checked.
_MOST = 64
_COMBINATIONS = 16
_ROWS_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Report:
    """`ok`, and the three Jacobians, with a row for each output and a column for each input."""

    ok: bool
    forward: Floats
    reverse: Floats
    numeric: Floats
    _excess: Floats
    _names: tuple[str, str]

    def __bool__(self) -> bool:
        return self.ok

    def _table(self) -> Table:
        wrong, count = int(np.sum(self._excess > 1)), self._excess.size
        verdict = f"FAILED, {wrong} of {count} differ" if wrong else f"ok, all {count} agree"
        rows = []
        for place in np.argsort(-self._excess, axis=None, kind="stable")[:_ROWS_SHOWN]:
            values = (f"{x.flat[place]:.10g}" for x in (self.forward, self.reverse, self.numeric))
            indices = map(str, np.unravel_index(place, self._excess.shape))
            rows.append([*indices, *values, "no" if self._excess.flat[place] > 1 else "yes"])
        header = [*self._names, "forward", "reverse", "numeric", "agree"]
        return Table(f"check_grad: {verdict}. The farthest apart:", header, ">>>>><", rows)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def _slope(f: Callable[[float], Floats], size: float) -> tuple[Floats, Floats]:
    """The derivative at 0 and its error, from steps that grow while their estimates agree.

    Starting small keeps a narrow feature in view; growing gets out of the rounding noise.
    """
    step, largest = 1e-10 * max(min(size or 1.0, 1.0), 1e-100), 0.1 * max(size, 1.0)
    step = 2.0 ** math.ceil(math.log2(max(step, 1e-13 * size)))  # so that x + step is exact
    quotients: list[Floats] = []
    best = error = going = None
    height = np.zeros(1)
    while step < largest and (going is None or going.any()):
        ahead, behind = f(step), f(-step)
        quotients.append((ahead - behind) / (2 * step))
        if len(quotients) >= 3:
            fine, middle, coarse = quotients[-3:]
            estimate, rougher = fine + (fine - middle) / 15, middle + (middle - coarse) / 15
            own = abs(estimate - rougher) + 32 * np.spacing(abs(ahead) + abs(behind)) / step
            if best is None or error is None or going is None:
                best, error, going = estimate, own, np.ones(own.shape, bool)
            better = going & (own < error)
            going &= ~better | (abs(estimate - best) <= 100 * error) | (own > 1e-3 * error)
            better &= going
            best, error = np.where(better, estimate, best), np.where(better, own, error)
            going &= own < 1e6 * error
            height = np.where(better | (height == 0), (abs(ahead) + abs(behind)) / step, height)
        step *= 4
    assert best is not None and error is not None  # noqa: PT018
    return best, np.minimum(error, 1e-5 * height)  # more is no noise, but a jump


def _mixing(count: int) -> Floats | None:
    return np.random.default_rng(0).normal(size=(_COMBINATIONS, count)) if count > _MOST else None


def check_grad(f: Callable[..., Any], x: Any, *args: Any, rtol: float = 1e-6) -> Report:
    """Compare the derivative of `f(x, *args)` by both modes with a numeric one.

    The report prints the entries that are farthest apart, and has `.ok`. Beyond 64 inputs or
    outputs, it checks 16 random combinations of them.

    >>> check_grad(lambda x: x[0] * np.sin(x[1]), [1, 2]).ok
    True
    """
    require_callable(f, "check_grad")
    leaves, tree = flatten(x)
    numbers = [as_inexact(leaf) for leaf in leaves]
    if not numbers or not all(
        isinstance(v, np.ndarray | np.floating) and np.isrealobj(v) for v in numbers
    ):
        raise TypeError("check_grad needs a point of real floating-point numbers")
    point = np.concatenate(numbers, axis=None).astype(float)
    ends, directions = np.cumsum([v.size for v in numbers]), _mixing(point.size)
    if directions is not None:
        directions = directions * np.where(point == 0, 1, abs(point))

    counts = []

    def moved(z: Any) -> Any:
        parts = np.split(point + (z if directions is None else z @ directions), ends[:-1])
        shaped = (p.reshape(v.shape)[()] for p, v in zip(parts, numbers, strict=True))
        result = f(tree.unflatten(map(labelled_like, leaves, shaped)), *args)
        y = np.concatenate([wrap_writable(as_inexact(v)) for v in flatten(result)[0]], axis=None)
        y = np.concatenate([y.real, y.imag]) if np.iscomplexobj(y) else y
        counts.append(y.size)
        return y if y.size <= _MOST else _mixing(y.size) @ y

    origin = np.zeros(point.size if directions is None else _COMBINATIONS)
    forward, reverse = (jacobian(moved, mode=mode)(origin) for mode in ("forward", "reverse"))

    def along(i: int, step: float) -> Floats:
        try:
            return np.asarray(moved(step * np.eye(1, origin.size, i)[0]))
        except (ValueError, ArithmeticError):  # the step has left the function's domain
            return np.full(len(forward), math.nan)

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        sizes = abs(point) if directions is None else np.ones(origin.size)
        columns = [_slope(functools.partial(along, i), size) for i, size in enumerate(sizes)]
        numeric, error = (np.column_stack(part) for part in zip(*columns, strict=True))
        gap = np.maximum(abs(forward - numeric), abs(reverse - numeric))
        excess = np.where(gap == 0, 0.0, gap / (rtol * abs(numeric) + 10 * error))
    excess = np.nan_to_num(excess, nan=np.inf, posinf=np.inf)
    names = "output" + " mix" * (counts[0] > _MOST), "input" + " mix" * (point.size > _MOST)
    return Report(bool(np.all(excess <= 1)), forward, reverse, numeric, excess, names)
