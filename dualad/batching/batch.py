"""`batch` itself: from arguments to a trace, to an engine, to results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad.batching.arguments import Role, check_axes, sort_arguments
from dualad.batching.kernels import run_kernel
from dualad.batching.rows import run_rows
from dualad.batching.traces import Trace, Traces
from dualad.core.values import Number, promote
from dualad.domains.interval import Interval
from dualad.errors import DeviceError, LostDerivativeError, NeedsNumbersError, explain, warn
from dualad.frontend.array import expose
from dualad.frontend.boundary import deliver, require_callable
from dualad.frontend.convert import as_inexact
from dualad.graph.nodes import is_foreign
from dualad.opencl.devices import HOW_TO_GET_ONE, NUMPY, Device, choose, resolve
from dualad.opencl.emitter import emit
from dualad.opencl.shortcuts import starts_careful
from dualad.opencl.target import target_for
from dualad.transforms.strict import is_strict

_warned: set[str] = set()


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warn(message)


def _fall_back(reason: str) -> None:
    _warn_once(f"batch is using its NumPy engine, which is much slower than kernels: {reason}")


class Batched:
    """What `batch` returns."""

    def __init__(self, function: Callable[..., Any], in_axes: Any, device: str | Device) -> None:
        require_callable(function, "batch")
        check_axes(in_axes)
        if not isinstance(device, str | Device) or device == "":
            raise TypeError(f"device must be a name or an item of devices(), not {device!r}")
        self._function, self._in_axes, self._request = function, in_axes, device
        self._traces = Traces(function)
        if device != "auto":
            choose(device)  # a wrong name fails here, where it was written

    def __reduce__(self) -> Any:
        return Batched, (self._function, self._in_axes, self._request)

    def __repr__(self) -> str:
        return f"batch({getattr(self._function, '__name__', None) or self._function!r})"

    @property
    def _is_auto(self) -> bool:
        return resolve(self._request) == "auto"

    @property
    def device(self) -> Device:
        """The device chosen: `.name`, and `.kind`, which is "gpu", "cpu" or "numpy"."""
        try:
            return choose(resolve(self._request))
        except DeviceError as error:
            if not self._is_auto:
                raise
            _fall_back(f"{error}. {HOW_TO_GET_ONE} DUALAD_DEVICE=numpy silences this warning.")
            return NUMPY

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The OpenCL C that runs for such arguments."""
        trace, _ = self._traces.get(sort_arguments(args, kwargs, self._in_axes))
        return emit(trace.program, target_for(self.device), starts_careful(trace.program))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = sort_arguments(args, kwargs, self._in_axes)
        if is_strict() and arguments.having(Role.POINT)[0].shape[0] and not arguments.intervals:
            return run_rows(self._function, arguments)
        try:
            trace, arguments = self._traces.get(arguments)
        except NeedsNumbersError as error:
            reason = str(error).partition("\n")[0]
            if self._request != "auto" and self.device is not NUMPY:
                raise DeviceError(str(error)) from error
            _warn_once(f"batch is calling the function point by point, which is slow: {reason}")
            return run_rows(self._function, arguments)
        points, shared = arguments.having(Role.POINT), arguments.having(Role.SHARED)
        if trace.captures or any(map(is_foreign, (*points, *shared))):
            self._require_numpy_engine()
            return trace.result(_run_values(trace, points, shared), deliver)
        return trace.result(self._run(trace, points, shared), expose)

    def _run(self, trace: Trace, points: list[Number], shared: list[Number]) -> list[Number]:
        device = self.device
        if device is not NUMPY and points[0].shape[0]:
            try:
                return run_kernel(device, trace, points, shared)
            except DeviceError as error:
                if not self._is_auto:
                    raise
                _fall_back(str(error))
        if trace.graph.intervals:
            return _run_values(trace, points, shared)
        return trace.engine.run(points, [np.asarray(x, trace.graph.real) for x in shared])

    def _require_numpy_engine(self) -> None:
        if self._request != "auto" and self.device is not NUMPY:
            raise LostDerivativeError(
                explain(
                    f"A batch on {self.device.name} was given mpf numbers, or traced values of "
                    "another transform. They cannot enter a kernel.",
                    "Put batch outermost, as in batch(grad(f)), or leave out `device`.",
                )
            )


def _run_values(trace: Trace, points: list[Number], shared: list[Number]) -> list[Number]:
    """Hand the graph's operations to the values' own arithmetic, with the rows as one more axis."""
    domain = Interval.entire() if trace.graph.intervals else None
    points = [x if x.dtype == np.bool_ else as_inexact(promote(x, domain)) for x in points]
    return trace.engine.run_values(points, shared)


def batch(f: Callable[..., Any], *, in_axes: Any = 0, device: str | Device = "auto") -> Batched:
    """`f` over the first axis of its arguments, in generated OpenCL kernels.

    `f` is a function of one point, a transformed one included. `in_axes` gives each argument's
    axis of points, or None to share the argument among all points. `device` is "auto", "opencl",
    "gpu", "cpu", "numpy", a part of a device's or platform's name, or an item of `devices()`.

    >>> batch(grad(lambda x: x[0] * x[1] ** 2))(np.array([[3.0, 2.0], [1.0, 1.0]]))
    array([[ 4., 12.],
           [ 1.,  2.]])
    """
    return Batched(f, in_axes, device)
