"""Forward mode at few points with many inputs: each direction becomes a point of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad.core.trees import map_leaves
from dualad.opencl.devices import NUMPY, Device
from dualad.transforms.directional import jvp
from dualad.transforms.jacobians import Jacobian

#: With fewer inputs, forward mode's zeros fold away, which gains more.
_FEWEST_INPUTS = 64
_MOST_ELEMENTS = 1 << 26
#: The points that one compute unit needs to be busy
_POINTS_PER_UNIT = {"cpu": 8, "gpu": 256}


@dataclass(frozen=True)
class OneDirection:
    function: Callable[..., Any]

    def __call__(self, x: Any, k: Any, *args: Any, **kwargs: Any) -> Any:
        seed = np.where(np.arange(x.size).reshape(x.shape) == k, np.ones_like(x), 0.0)
        return jvp(lambda x: self.function(x, *args, **kwargs), (x,), (seed,))


def is_forward(function: Any) -> bool:
    forward = isinstance(function, Jacobian) and function.mode == "forward"
    return forward and function.argnums == 0 and not function.has_aux


def should_spread(x: Any, device: Device) -> bool:
    if type(x) is not np.ndarray or x.ndim < 2 or not x.size or device is NUMPY:
        return False
    few = len(x) < _POINTS_PER_UNIT[device.kind] * device._handle.max_compute_units
    return bool(few and x[0].size >= _FEWEST_INPUTS and x.size * x[0].size <= _MOST_ELEMENTS)


def spread(function: Jacobian, each: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """What the batch of `function` gives, from `each`, the batch of its `OneDirection`."""
    rows, n = len(x), x[0].size
    directions = np.tile(np.arange(n, dtype=x.dtype if x.dtype == np.float32 else float), rows)
    values, slopes = each(np.repeat(x, n, axis=0), directions, *args, **kwargs)
    if function.scalar and (
        type(values) is not np.ndarray or values.ndim > 1 or np.iscomplexobj(values)
    ):
        function(x[0], *args, **kwargs)  # to raise its own error

    def jacobian(y: Any) -> Any:
        inputs_last = np.moveaxis(y.reshape(rows, n, *y.shape[1:]), 1, -1)
        return np.ascontiguousarray(inputs_last).reshape(rows, *y.shape[1:], *x.shape[1:])

    slopes = map_leaves(jacobian, slopes)
    return (map_leaves(lambda y: y[::n].copy(), values), slopes) if function.with_value else slopes
