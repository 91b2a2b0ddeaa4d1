"""`check_grad`: both modes against the plain function and its finite differences."""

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
from dualad._autodiff.transforms.derived import rederived, rederived_unchanged
from dualad._autodiff.transforms.jacobians import value_and_jacobian
from dualad._core.printing import Table, paragraph
from dualad._core.pytrees import flatten_numbers
from dualad._core.tracebacks import entry_point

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
    #: A sentence on how the traced value differs from the plain one, if it does
    _other_value: str = ""

    def __bool__(self) -> bool:
        return self.ok

    def _table(self) -> Table:
        wrong, count = int(np.sum(self._excess > 1)), self._excess.size
        verdict = f"FAILED, {wrong} of {count} differ" if wrong else f"ok, all {count} agree"
        if self._other_value and not wrong:
            verdict = f"FAILED, although all {count} derivatives agree"
        rows = []
        for place in np.argsort(-self._excess, axis=None, kind="stable")[:_ROWS_SHOWN]:
            values = (f"{x.flat[place]:.10g}" for x in (self.forward, self.reverse, self.numeric))
            indices = map(str, np.unravel_index(place, self._excess.shape))
            rows.append([*indices, *values, "no" if self._excess.flat[place] > 1 else "yes"])
        header = [*self._names, "forward", "reverse", "numeric", "agree"]
        return Table(f"check_grad: {verdict}. The farthest apart:", header, ">>>>><", rows)

    def __repr__(self) -> str:
        return f"{self._table().text()}\n{self._other_value}".rstrip()

    def _repr_html_(self) -> str:
        return self._table().html() + (self._other_value and paragraph(self._other_value))


def _slope(f: Callable[[float], Floats], size: float) -> tuple[Floats, Floats]:
    """The derivative at 0 and its error, from steps that grow while their estimates agree.

    Starting small keeps a narrow feature in view; growing gets out of the rounding noise.
    """
    step, largest = 1e-10 * max(min(size or 1.0, 1.0), 1e-100), 0.1 * max(size, 1.0)
    step = 2.0 ** math.ceil(math.log2(max(step, 1e-13 * size)))  # Then x + step is exact.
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
    return best, np.minimum(error, 1e-5 * height)  # A larger error is a jump, and not noise.


def _compare_values(plain: Floats, traced: Floats, tolerance: Floats, name: str) -> str:
    """A sentence on the first output that tracing has changed, or "" if there is none."""
    agree = np.isclose(traced, plain, rtol=0, atol=np.nan_to_num(tolerance), equal_nan=True)
    if agree.all():
        return ""
    i = int(np.argmin(agree))
    return (
        f"The function computes something else when it is traced: {name} {i} is "
        f"{traced[i]:.10g}, but {plain[i]:.10g} for plain numbers. Look for a test of a type, "
        "a caught exception or a random draw."
    )


def _mixing(count: int) -> Floats | None:
    return np.random.default_rng(0).normal(size=(_COMBINATIONS, count)) if count > _MOST else None


@entry_point
def check_grad(f: Callable[..., Any], x: Any, *args: Any, rtol: float = 1e-6) -> Report:
    """Compare the derivative of `f(x, *args)` by both modes with a numeric one.

    It also compares the value that `f` has while it is traced with its plain value. The report
    prints the entries that are farthest apart, and has `.ok`. Beyond 64 inputs or outputs, it
    checks 16 random combinations of them.

    Args:
        f: A function that returns a number, an array, or a container of them.
        x: The point.
        args: Further arguments of `f`, which are not differentiated.
        rtol: The relative difference that is allowed, on top of the numeric derivative's own error.

    >>> check_grad(lambda x: x[0] * np.sin(x[1]), [1, 2]).ok
    True
    """
    require_callable(f, "check_grad")
    leaves, tree = flatten_numbers(x)
    numbers = [as_inexact(leaf) for leaf in leaves]
    if not numbers or not all(
        isinstance(v, np.ndarray | np.floating) and np.isrealobj(v) for v in numbers
    ):
        raise TypeError("check_grad needs a point of real floating-point numbers")
    tree.unflatten(leaves, rederived_unchanged)  # This refuses what `grad` would refuse.
    point = np.concatenate(list(map(np.asarray, numbers)), axis=None).astype(float)
    ends, directions = np.cumsum([v.size for v in numbers]), _mixing(point.size)
    if directions is not None:
        directions = directions * np.where(point == 0, 1, abs(point))

    counts = []

    def moved(z: Any) -> Any:
        parts = np.split(point + (z if directions is None else z @ directions), ends[:-1])
        shaped = (p.reshape(v.shape)[()] for p, v in zip(parts, numbers, strict=True))
        argument = tree.unflatten(map(labelled_like, leaves, shaped), rederived)
        outputs = flatten_numbers(f(argument, *args))[0]
        y = np.concatenate([wrap_writable(as_inexact(v)) for v in outputs], axis=None)
        y = np.concatenate([y.real, y.imag]) if np.iscomplexobj(y) else y
        counts.append(y.size)
        return y if y.size <= _MOST else _mixing(y.size) @ y

    origin = np.zeros(point.size if directions is None else _COMBINATIONS)
    values, (forward, reverse) = zip(
        *(value_and_jacobian(moved, mode=mode)(origin) for mode in ("forward", "reverse")),
        strict=True,
    )
    plain = np.asarray(moved(origin))
    if len(set(counts)) > 1:
        raise ValueError(
            f"the function returns {counts[0]} numbers when it is traced, but {counts[-1]} for "
            "plain numbers"
        )

    def along(i: int, step: float) -> Floats:
        try:
            return np.asarray(moved(step * np.eye(1, origin.size, i)[0]))
        except (ValueError, ArithmeticError):  # The step has left the function's domain.
            return np.full(len(forward), math.nan)

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        sizes = abs(point) if directions is None else np.ones(origin.size)
        columns = [_slope(functools.partial(along, i), size) for i, size in enumerate(sizes)]
        numeric, error = (np.column_stack(part) for part in zip(*columns, strict=True))
        gap = np.maximum(abs(forward - numeric), abs(reverse - numeric))
        excess = np.where(gap == 0, 0.0, gap / (rtol * abs(numeric) + 10 * error))
        # A value that cancels to nearly zero is judged by the size of its terms.
        slack = rtol * (abs(plain) + np.nan_to_num(abs(numeric)) @ np.where(sizes == 0, 1, sizes))
    excess = np.nan_to_num(excess, nan=np.inf, posinf=np.inf)
    names = "output" + " mix" * (counts[0] > _MOST), "input" + " mix" * (point.size > _MOST)
    other_value = max(_compare_values(plain, traced, slack, names[0]) for traced in values)
    ok = bool(np.all(excess <= 1)) and not other_value
    return Report(ok, forward, reverse, numeric, excess, names, other_value)
