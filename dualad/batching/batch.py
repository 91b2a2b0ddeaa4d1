"""`batch` itself: from arguments to a trace, to an engine, to results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad.batching.arguments import Arguments, Role, check_axes, sort_arguments
from dualad.batching.traces import Trace, Traces
from dualad.core.values import FLOAT64, Number, Value
from dualad.errors import DeviceError, LostDerivativeError, explain, warn
from dualad.frontend.boundary import deliver, require_callable
from dualad.frontend.convert import as_inexact
from dualad.opencl.devices import HOW_TO_GET_ONE, NUMPY, Device, choose, resolve
from dualad.opencl.emitter import emit
from dualad.opencl.shortcuts import starts_careful
from dualad.opencl.target import target_for

#: Beyond this many operations, OpenCL compilers take minutes.
_LARGEST_PROGRAM = 40_000
#: Every device takes this many buffers as kernel arguments, besides our own.
_MOST_ARRAYS = 60

_warned: set[str] = set()


def _fall_back(reason: str) -> None:
    if reason not in _warned:
        _warned.add(reason)
        warn(f"batch is using its NumPy engine, which is much slower than kernels: {reason}")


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
        trace, arguments = self._traces.get(sort_arguments(args, kwargs, self._in_axes))
        points, shared = arguments.having(Role.POINT), arguments.having(Role.SHARED)
        if trace.captures or any(isinstance(x, Value) for x in (*points, *shared)):
            return trace.tree.build(map(deliver, self._replay(trace, points, shared)))
        shared = [np.asarray(x, arguments.real) for x in shared]
        device = self.device
        if device is not NUMPY and arguments.rows and trace.graph.outputs:
            try:
                return trace.tree.build(_run_kernel(device, trace, arguments, shared))
            except DeviceError as error:
                if not self._is_auto:
                    raise
                _fall_back(str(error))
        return trace.tree.build(trace.engine.run(points, shared))

    def _replay(self, trace: Trace, points: list[Number], shared: list[Number]) -> list[Number]:
        """Inside another transform, hand it our operations, with the rows as one more axis."""
        if self._request != "auto" and self.device is not NUMPY:
            raise LostDerivativeError(
                explain(
                    f"A batch on {self.device.name} was called inside another transform, whose "
                    "traced values cannot enter a kernel.",
                    "Put batch outermost, as in batch(grad(f)), or leave out `device`.",
                )
            )
        points = [x if x.dtype == np.bool_ else as_inexact(x) for x in points]
        return trace.engine.evaluate(points, shared, {})


def _run_kernel(device: Device, trace: Trace, arguments: Arguments, shared: list[Any]) -> list[Any]:
    from dualad.opencl.launcher import Launcher

    runtime, target = device._runtime(), target_for(device)
    if (device, target) not in trace.launchers:
        _require_fit(device, trace)
        trace.launchers[device, target] = Launcher(runtime, trace.program, target)
    results = trace.launchers[device, target].run(arguments.having(Role.POINT), shared)
    nodes = [trace.graph.nodes[i] for i in trace.graph.outputs]
    return [
        result.reshape(arguments.rows, *node.shape).astype(node.dtype, copy=False)
        for result, node in zip(results, nodes, strict=True)
    ]


def _require_fit(device: Device, trace: Trace) -> None:
    if trace.graph.real == FLOAT64 and not device.float64:
        raise DeviceError(f"{device.name} lacks float64: pass float32, or choose another device")
    program = trace.program
    if len(program.scalars) > _LARGEST_PROGRAM:
        raise DeviceError(
            f"this function is {len(program.scalars)} operations long, more than the "
            f"{_LARGEST_PROGRAM} that a kernel compiler gets through. Python loops are written "
            "out: use array operations, which stay loops, or device='numpy'"
        )
    if len(program.points) + len(program.output_sizes) > _MOST_ARRAYS:
        raise DeviceError(
            f"a kernel takes at most {_MOST_ARRAYS} batched arguments and results: stack them "
            "into arrays, or use device='numpy'"
        )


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
