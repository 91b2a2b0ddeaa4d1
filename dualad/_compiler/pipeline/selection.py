"""Which device `"auto"` takes for one call, where there is a GPU to choose.

A GPU computes faster than a CPU, but NumPy's arrays must first be copied to it. So the choice goes
by the work for each byte, and by the rates that each device was measured to have.
"""

from __future__ import annotations

import functools
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualad._compiler.ir.costs import USUAL_ROUNDS
from dualad._compiler.lowering.program import Program, work_of
from dualad._compiler.opencl import binaries, devices
from dualad._compiler.opencl.devices import NUMPY, Device
from dualad._compiler.opencl.signature import Signature
from dualad._compiler.pipeline.arguments import sort_arguments
from dualad._compiler.pipeline.kernels import launcher_for, run_kernel
from dualad._compiler.pipeline.traces import trace
from dualad.errors import DeviceError

#: What an elementary function and an operation on intervals count as
_LONG, _INTERVAL = 20, 8
#: A job that the CPU should do in less than these seconds stays there, and no GPU is woken.
_SMALL = 1e-3
_PROBE_ROWS, _PROBE_STEPS = 1 << 20, 64


class Rates(NamedTuple):
    """The seconds for a call, for a byte of input or output, and for an operation."""

    call: float
    byte: float
    operation: float

    def seconds(self, program: Program, rows: int) -> float:
        return self.call + rows * (self.byte * _bytes(program) + self.operation * _effort(program))


_USUAL_CPU, _USUAL_NUMPY = Rates(0.0, 1e-10, 1e-10), Rates(0.0, 5e-10, 1e-9)


def _bytes(program: Program) -> int:
    signature = Signature(program)
    return program.real.itemsize * sum(n for _, n in signature.inputs + signature.outputs)


def _effort(program: Program) -> int:
    return work_of(program.body, _LONG, USUAL_ROUNDS) * (_INTERVAL if program.intervals else 1)


def _chains(x: Any) -> Any:
    values = [x + k for k in range(4)]
    for _ in range(_PROBE_STEPS):
        values = [0.5 * value + x for value in values]
    return sum(values)


def _timed(device: Device, function: Callable[..., Any], x: Any) -> tuple[float, Program]:
    executable = trace(function, sort_arguments((x,), {}, 0)).executable
    lowered, times = executable.lowered(), []
    launcher = launcher_for(executable, lowered, device)
    for _ in range(4):
        began = time.perf_counter()
        run_kernel(executable, lowered, launcher, [x], len(x), lambda *_: None)
        times.append(time.perf_counter() - began)
    return min(times), lowered.program


@functools.cache
def rates_of(device: Device, real: np.dtype[Any]) -> Rates:
    """They are measured once and kept on disk, so that a call goes to the same device each time."""
    key = "\n".join(["rates", *device._runtime().identity, real.name])
    if (stored := binaries.load(key)) is not None:
        return Rates(*struct.unpack("3d", stored))
    x = np.ones(_PROBE_ROWS, real)
    call, (moving, light) = _timed(device, np.negative, x[:64])[0], _timed(device, np.negative, x)
    computing, heavy = _timed(device, _chains, x)
    byte = max(moving - call, moving / 2) / (len(x) * _bytes(light))
    rates = Rates(call, byte, max(computing - moving, computing / 20) / (len(x) * _effort(heavy)))
    binaries.store(key, struct.pack("3d", *rates))
    return rates


def gpus() -> list[Device]:
    """They are not tested yet."""
    return [device for device in devices.discover()[0] if device.kind == "gpu"]


def _best_cpu() -> Device:
    try:
        device = devices.choose("cpu")
    except DeviceError:
        return NUMPY
    return device if device.float64 else NUMPY


def fastest(program: Program, rows: int) -> tuple[Device, str] | None:
    """The device and the reason, unless no GPU can run `program`."""
    suited = [gpu for gpu in gpus() if gpu.float64 or program.real == np.float32]
    if not suited:
        return None
    cpu = _best_cpu()
    if cpu is NUMPY:  # a call of NumPy's costs as much as some thousand rows
        usual = _USUAL_NUMPY.seconds(program, max(rows, 1000)) * (1 + 20 * program.intervals)
    else:
        usual = _USUAL_CPU.seconds(program, rows)
    if usual < _SMALL:
        return cpu, "A job so small stays on the CPU."
    working = [device for device in (*suited, cpu) if device is not NUMPY and not device._failure()]
    if len(working) < 2:
        return (working[0], "") if working else None
    times = {device: rates_of(device, program.real).seconds(program, rows) for device in working}
    estimates = ", and ".join(f"{1e3 * t:.3g} ms on {device.name}" for device, t in times.items())
    return min(times, key=times.__getitem__), (
        f"With {_effort(program) / _bytes(program):.3g} operations for each byte, it should take "
        f"{estimates}."
    )
