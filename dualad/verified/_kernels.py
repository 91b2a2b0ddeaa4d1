"""The batched functions that a proof runs, kept from one proof to the next.

A `Model` holds the `Kernel`s of one `Flat` function. They take and give the bare ends of boxes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad.batching.arguments import sort_arguments
from dualad.batching.batch import Batched
from dualad.batching.fingerprint import Snapshot
from dualad.batching.traces import trace
from dualad.core.levels import true_derivatives
from dualad.core.values import Number, Shape, current
from dualad.domains.arithmetic import Ends, given_ends
from dualad.domains.interval import ends_of, make_interval
from dualad.frontend.array import hold
from dualad.frontend.convert import as_inexact
from dualad.transforms.jacobians import grad, value_and_grad, value_and_jacobian
from dualad.verified._boxes import Boxes
from dualad.verified._propagation import narrowed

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
        y = hold(y) if self.element is None else np.ravel(hold(y))[self.element]
        return -y if self.negated else y


class Kernel:
    """A batch from ends to ends."""

    def __init__(self, function: Callable[..., Any], device: Any) -> None:
        self._batched = Batched(function, 0, device, progress=False)
        self._batched._traces.is_checked = False  # `Model` has its own check, once for a proof

    def __call__(self, *arguments: Any) -> list[Ends]:
        """An argument is a pair of ends, or one array of points."""
        pairs = ((x, x) if isinstance(x, np.ndarray) else x[:2] for x in arguments)
        given = (make_interval(given_ends(lo, hi)) for lo, hi in pairs)
        return [ends_of(current(y)) for y in self._batched(*given)]


def is_smooth(y: Ends) -> Any:
    """For each row, whether its function was proved defined and continuous."""
    return ~y.rough.reshape(len(y.lo), -1)[:, 0]


class Model:
    """The kernels of one function."""

    def __init__(self, function: Flat, domain: Boxes, device: Any) -> None:
        self.key, self._function = (function, domain.lo.shape, device), function
        own = trace(function, sort_arguments((domain.interval(),), {}, 0))
        self.shape: Shape = own.graph.nodes[own.graph.outputs[0]].shape
        # With a status, the graph holds only for the paths that were traced.
        self._graph = None if own.has_status else own.graph
        self.bounds = Kernel(self._bounds, device)
        self.curvature = Kernel(self._curvature, device)
        self.system = Kernel(self._system, device)
        self.snapshot = Snapshot(function)

    def _narrowed(self, x: Any, allowed: Any) -> Number:
        return x if self._graph is None else narrowed(self._graph, current(x), current(allowed))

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
