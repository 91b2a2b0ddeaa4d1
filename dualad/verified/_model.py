"""The user's function over arrays of boxes: its values, its derivatives and its contractor.

A `Model` serves one proof, and makes each of its kernels when that is first needed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.boundary import call_traced
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.directional import true_derivatives
from dualad._autodiff.transforms.jacobians import ModeName, value_and_jacobian
from dualad._core.values import is_tracer, unwrap
from dualad._domains.interval.arithmetic import Ends
from dualad.verified._boxes import Boxes, Floats, Mask
from dualad.verified._compiled import Kernel, Traced
from dualad.verified._running import Limits, callers_errstate

Rows = TypeVar("Rows", Ends, Boxes)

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
        with true_derivatives(), callers_errstate() if is_tracer(unwrap(x)) else np.errstate():
            result = call_traced(self.function, x[0] if self.of_scalar else x.copy())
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


class _Timed(Generic[Rows]):
    """A batch that looks at the clock between slices of its boxes."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._rows = limits, 16

    def __call__(self, run: Callable[[Boxes], list[Rows]], boxes: Boxes) -> list[Rows]:
        if not self._limits.has_deadline:
            return run(boxes)
        parts, start = [], 0
        while start < boxes.size:
            self._limits.check()
            own, began = boxes.at(slice(start, start + self._rows)), time.monotonic()
            parts.append(run(own))
            start += own.size
            pace = _CALL_SECONDS / max(time.monotonic() - began, 1e-6)
            if own.size == self._rows or pace < 1:
                self._rows = max(int(own.size * np.clip(pace, 0.5, 16)), 1)
        return [
            type(slices[0])(*map(np.concatenate, zip(*slices, strict=True)))
            for slices in zip(*parts, strict=True)
        ]


class Model:
    """Functions of n numbers, with k results in all. The methods take at least one box."""

    def __init__(
        self, functions: Sequence[Flat], domain: Boxes, device: Any, limits: Limits
    ) -> None:
        self._traced = traced = Traced(functions, domain)
        #: The shape of each function's result
        self.shapes = traced.shapes
        self.inputs, self.outputs = domain.lo.size, sum(map(math.prod, self.shapes))
        mode: ModeName = "reverse" if self.outputs < self.inputs else "forward"

        def values(x: Any) -> Any:
            return (traced(x),)

        def slopes(x: Any) -> Any:
            return value_and_jacobian(traced, mode=mode)(x)

        def curvature(x: Any) -> Any:
            return value_and_jacobian(lambda x: slopes(x)[1], mode="forward")(x)

        def timed(function: Any, record: Any, device: Any) -> Callable[[Boxes], list[Ends]]:
            kernel = Kernel(function, record, device, limits.seconds_left == math.inf)
            return partial(_Timed[Ends](limits), kernel)

        self._values = timed(values, lambda: traced.schedule, device)
        self._tight = timed(values, lambda: None, "numpy")
        #: The values and the Jacobian
        self.slopes = timed(slopes, partial(traced.schedule_of, slopes), device)
        #: The same, slowly, by arithmetic in which exact results stay exact
        self.tight_slopes = timed(slopes, lambda: None, "numpy")
        #: The Jacobian, and the Hessian of each result
        self.curvature = timed(curvature, partial(traced.schedule_of, curvature), device)
        self._narrowing = _Timed[Boxes](limits)

    def values(self, boxes: Boxes) -> Ends:
        return self._values(boxes)[0]

    def tight_values(self, boxes: Boxes) -> Ends:
        """Slowly, by arithmetic in which exact results stay exact."""
        schedule = self._traced.schedule
        return (self._tight(boxes) if schedule is None else schedule(boxes, tight=True))[0]

    def narrowed(self, boxes: Boxes, lo: Floats, hi: Floats) -> Boxes:
        """Each box cut down to where the results can be defined and between `lo` and `hi`."""
        if (schedule := self._traced.schedule) is None:
            return boxes
        return self._narrowing(lambda own: [schedule.narrowed(own, lo, hi)], boxes)[0]
