"""The batched functions that a proof runs, kept from one proof to the next.

A `Model` holds the `Kernel`s of one `Flat` function. They take and give the bare ends of boxes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.jacobians import grad, value_and_grad, value_and_jacobian
from dualad._compiler.purity.fingerprint import Snapshot
from dualad._core.levels import true_derivatives
from dualad._domains.interval.arithmetic import Ends
from dualad.verified._boxes import Boxes
from dualad.verified._compiled import Contractor, Kernel

_MODELS_KEPT = 16


@dataclass(frozen=True)
class Flat:
    """The user's function, from a vector to one array, or to one element of it times a sign."""

    function: Callable[[Any], Any]
    of_scalar: bool
    element: int | None = None
    negated: bool = False

    def __call__(self, x: Any) -> Any:
        with true_derivatives():
            result = self.function(x[0] if self.of_scalar else x)
        if result is None or isinstance(result, dict):
            raise TypeError(f"the function must return numbers, not {result!r:.60}")
        y = as_inexact(result)
        if y.dtype.kind == "c":
            raise TypeError("a proof needs a real function: return the real and imaginary parts")
        y = wrap_writable(y) if self.element is None else np.ravel(wrap_writable(y))[self.element]
        return -y if self.negated else y


def is_smooth(y: Ends) -> Any:
    """For each row, whether its function was proved defined and continuous."""
    return ~y.discontinuous.reshape(len(y.lo), -1)[:, 0]


class Model:
    """The kernels of one function."""

    def __init__(self, function: Flat, domain: Boxes, device: Any) -> None:
        self.key, self._function = (function, domain.lo.shape, device), function
        contractor = Contractor(function, domain.interval())
        self.shape, self._narrowed = contractor.shape, contractor.narrowed
        self.bounds = Kernel(self._bounds, device)
        self.curvature = Kernel(self._curvature, device)
        self.system = Kernel(self._system, device)
        self.snapshot = Snapshot(function)

    def _bounds(self, x: Any, c: Any, allowed: Any) -> Any:
        """The values, gradient and mean-value form, the value at `c`, and what `allowed` leaves."""
        values, slopes = value_and_grad(self._function)(x)
        centre = self._function(c)
        return values, slopes, centre + slopes @ (x - c), centre, self._narrowed(x, allowed)

    def _curvature(self, x: Any, c: Any) -> Any:
        gradient = grad(self._function)
        return self._function(x), *value_and_jacobian(gradient, mode="forward")(x), gradient(c)

    def _system(self, x: Any, c: Any) -> Any:
        def vector(x: Any) -> Any:
            return np.ravel(self._function(x))

        values, slopes = value_and_jacobian(vector, mode="forward")(x)
        centre = vector(c)
        return values, slopes, centre + slopes @ (x - c), centre, self._narrowed(x, 0.0)


_models: list[Model] = []


def model_of(function: Flat, domain: Boxes, device: Any) -> Model:
    key = function, domain.lo.shape, device
    for model in list(_models):
        if model.key == key and model.snapshot.tokens is not None and model.snapshot.holds():
            return model
    model = Model(function, domain, device)
    _models[:] = [model, *_models][:_MODELS_KEPT]
    return model
