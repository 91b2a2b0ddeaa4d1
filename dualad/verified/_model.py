"""The user's function over arrays of boxes: its values, its derivatives and its contractor.

A `Model` serves one proof, and traces each of its kernels when that is first needed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.jacobians import value_and_grad, value_and_jacobian
from dualad._core.levels import true_derivatives
from dualad._domains.interval.arithmetic import Ends
from dualad.verified._boxes import Boxes, Floats, Mask
from dualad.verified._compiled import Contractor, Kernel
from dualad.verified._running import Limits

#: Under a timeout, a kernel is given boxes for about this long at a time.
_CALL_SECONDS = 0.1


@dataclass(frozen=True)
class Flat:
    """The user's function, from a vector to one array, or to one element of it times a sign."""

    function: Callable[[Any], Any]
    of_scalar: bool
    element: int | None = None
    negated: bool = False

    def __call__(self, x: Any) -> Any:
        with true_derivatives():
            result = self.function(x[0] if self.of_scalar else x.copy())
        if result is None or isinstance(result, dict):
            raise TypeError(f"the function must return numbers, not {result!r:.60}")
        y = as_inexact(result)
        if y.dtype.kind == "c":
            raise TypeError("a proof needs a real function: return the real and imaginary parts")
        y = wrap_writable(y) if self.element is None else np.ravel(wrap_writable(y))[self.element]
        return -y if self.negated else y


def is_smooth(y: Ends) -> Mask:
    """For each row, whether all of its function was proved defined and continuous."""
    return ~y.discontinuous.any(axis=tuple(range(1, y.lo.ndim)))


def is_defined(y: Ends) -> Mask:
    """For each row, whether all of its function was proved to have a value throughout."""
    return ~y.undefined.any(axis=tuple(range(1, y.lo.ndim)))


def rows_of(y: Ends, rows: Any) -> Ends:
    return Ends(*(part[rows] for part in y))


class _Timed:
    """A kernel that looks at the clock between slices of its boxes."""

    def __init__(self, function: Callable[..., Any], device: Any, limits: Limits) -> None:
        self._kernel, self._limits, self._rows = Kernel(function, device), limits, 16

    def __call__(self, *arguments: Boxes) -> list[Ends]:
        if not self._limits.has_deadline:
            return self._kernel(*arguments)
        parts, start = [], 0
        while start < arguments[0].size:
            self._limits.check()
            rows, began = slice(start, start + self._rows), time.monotonic()
            parts.append(self._kernel(*(x.at(rows) for x in arguments)))
            pace = _CALL_SECONDS / max(time.monotonic() - began, 1e-6)
            done = len(parts[-1][0].lo)
            start += done
            if done == self._rows or pace < 1:
                self._rows = max(int(done * np.clip(pace, 0.5, 16)), 1)
        return [
            Ends(*map(np.concatenate, zip(*slices, strict=True)))
            for slices in zip(*parts, strict=True)
        ]


class Model:
    """A function of n numbers. The methods take at least one box, and see k results in a row."""

    def __init__(
        self, function: Callable[[Any], Any], domain: Boxes, device: Any, limits: Limits
    ) -> None:
        contractor = Contractor(function, domain.interval())
        self.shape = shape = contractor.shape
        self.inputs, self.outputs = domain.lo.shape[1], math.prod(shape)

        def vector(x: Any) -> Any:
            return np.ravel(function(x))

        def values(x: Any) -> Any:
            return (vector(x),)

        def slopes(x: Any) -> Any:
            if shape:
                return value_and_jacobian(vector)(x)
            return tuple(np.expand_dims(y, 0) for y in value_and_grad(function)(x))

        def curvature(x: Any) -> Any:
            return value_and_jacobian(lambda x: slopes(x)[1], mode="forward")(x)

        def narrowed(x: Any, allowed: Any) -> Any:
            return (contractor.narrowed(x, np.reshape(allowed, shape)),)

        self._values, self._slopes, self._curvature, self._narrowed = (
            _Timed(kernel, device, limits) for kernel in (values, slopes, curvature, narrowed)
        )
        self._tight = _Timed(values, "numpy", limits)

    def values(self, boxes: Boxes) -> Ends:
        return self._values(boxes)[0]

    def tight_values(self, boxes: Boxes) -> Ends:
        """Slowly, by arithmetic in which exact results stay exact."""
        return self._tight(boxes)[0]

    def slopes(self, boxes: Boxes) -> list[Ends]:
        """The values and the Jacobian."""
        return self._slopes(boxes)

    def curvature(self, boxes: Boxes) -> list[Ends]:
        """The Jacobian, and the Hessian of each result."""
        return self._curvature(boxes)

    def narrowed(self, boxes: Boxes, lo: Floats, hi: Floats) -> Boxes:
        """Each box cut down to where the results can be defined and between `lo` and `hi`."""
        allowed = Boxes(*(np.tile(end, (boxes.size, 1)) for end in (lo, hi)))
        return boxes.meet(self._narrowed(boxes, allowed)[0])
