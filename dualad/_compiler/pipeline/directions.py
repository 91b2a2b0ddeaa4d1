"""Forward mode at few points with many inputs: each share of the directions becomes a point."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualad._array.boundary import to_output
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.transforms.jacobians import Jacobian, require_scalar
from dualad._autodiff.transforms.passes import flatten_call, forward
from dualad._compiler.opencl.devices import NUMPY, Device
from dualad._core.pytrees import map_leaves
from dualad._core.values import lift

#: With fewer inputs, forward mode's zeros fold away, which gains more.
_FEWEST_INPUTS = 64
#: The points that one compute unit needs to be busy
_POINTS_PER_UNIT = {"cpu": 16, "gpu": 256}


@dataclass(frozen=True)
class Share:
    """The value, and its derivatives along `size` of the inputs from `first` on."""

    jacobian: Jacobian
    size: int

    def __call__(self, x: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = (first + np.arange(self.size)).reshape(-1, *[1] * x.ndim)
        seeds = lift(as_array(np.arange(x.size).reshape(x.shape) == chosen), as_inexact(x))
        problem = flatten_call(lambda x: self.jacobian.function(x, *args, **kwargs), x)
        outcome, tangents = forward(problem, [seeds], (self.size,))
        if self.jacobian.scalar:
            require_scalar(outcome)
        return outcome.value(), outcome.tree.unflatten(map(to_output, tangents))


def share_for(function: Any, x: Any, device: Device) -> Share | None:
    """The share that keeps `device` busy, if the points `x` alone would not."""
    if type(x) is not np.ndarray or x.ndim < 2 or not len(x) or device is NUMPY:
        return None
    count = _POINTS_PER_UNIT[device.kind] * device._handle.max_compute_units // len(x)
    if count < 2 or x[0].size < _FEWEST_INPUTS:
        return None
    count = 1 << (count.bit_length() - 1)  # few different kernels, whatever the number of points
    return Share(function, math.ceil(x[0].size / count))


def is_forward(function: Any) -> bool:
    if not isinstance(function, Jacobian):
        return False
    return function.mode == "forward" and function.argnums == 0 and not function.has_aux


def spread(share: Share, each: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What the batch of a Jacobian gives, from `each(row numbers, ...)`, that of its `share`."""
    rows, n = len(x), x[0].size
    firsts = np.arange(0, n, share.size)
    numbers = np.repeat(np.arange(rows), len(firsts))
    values, slopes = each(numbers, x[numbers], np.tile(firsts, rows), *args, **kwargs)

    def jacobian(y: Any) -> Any:
        by_input = y.reshape(rows, len(firsts) * share.size, *y.shape[2:])[:, :n]
        inputs_last = np.ascontiguousarray(np.moveaxis(by_input, 1, -1))
        return inputs_last.reshape(rows, *y.shape[2:], *x.shape[1:])

    values = map_leaves(lambda y: y[:: len(firsts)].copy(), values)
    slopes = map_leaves(jacobian, slopes)
    return (values, slopes) if share.jacobian.with_value else slopes
