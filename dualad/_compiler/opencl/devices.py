"""Finding devices, and choosing one by a real build and run."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from dualad._compiler.opencl import platforms
from dualad._core.fpu import default_environment
from dualad._core.printing import Table, indented, paragraph
from dualad.errors import DeviceError

if TYPE_CHECKING:
    from dualad._compiler.opencl.runtime import Runtime

HOW_TO_GET_ONE = platforms.how_to_get_one()
_FORKED = (
    "this process was forked after OpenCL was loaded, and a launch would hang; start it with "
    "multiprocessing's 'spawn' method"
)
_CL_CPU, _CL_GPU = 2, 4
_lock = threading.RLock()


class Device:
    """Where a batch runs: `name`, `platform`, `kind` ("gpu", "cpu" or "numpy") and `float64`.

    `queue` and `context` are pyopencl's. A batch takes the pyopencl arrays that are made on them.
    """

    def __init__(self, name: str, platform: str, kind: str, float64: bool, handle: Any) -> None:
        self.name, self.platform, self.kind, self.float64 = name, platform, kind, float64
        self._handle = handle
        self._tested: Runtime | str | None = None

    @property
    def queue(self) -> Any:
        return self._runtime().queue

    @property
    def context(self) -> Any:
        return self._runtime().context

    def _failure(self) -> str | None:
        """Why the device cannot be used, or None. The self-test runs once."""
        if self._handle is None:
            return "it is no OpenCL device"
        if platforms.is_forked():
            return _FORKED
        with _lock, default_environment():  # a CPU runtime's threads inherit it
            if self._tested is None:
                from dualad._compiler.opencl.runtime import Runtime

                try:
                    with platforms.our_settings():
                        runtime = Runtime(self._handle)
                        runtime.self_test(np.dtype(np.float64 if self.float64 else np.float32))
                    self._tested = runtime
                except DeviceError as error:
                    self._tested = f"{error}{platforms.advice(self.platform)}"
        return self._tested if isinstance(self._tested, str) else None

    def _runtime(self) -> Runtime:
        failure = self._failure()
        if self._tested is None or isinstance(self._tested, str) or failure:
            raise DeviceError(f"{self.name} cannot be used: {failure}")
        return self._tested

    def __reduce__(self) -> Any:
        return choose, (self.kind if self is NUMPY else f"{self.platform}: {self.name}",)

    def __repr__(self) -> str:
        precision = "" if self.float64 else ", float32 only"
        return f"<{self.kind} device {self.name!r} of {self.platform!r}{precision}>"


class _Devices(list[Device]):
    """A list that prints one device a line, and that a notebook shows as a table."""

    def __repr__(self) -> str:
        return indented("[", ",\n".join(map(repr, self)) + "]")

    def _repr_html_(self) -> str:
        if not self:
            return paragraph(f"No OpenCL device works. {HOW_TO_GET_ONE}")
        rows = [
            [str(i), d.kind, d.name, d.platform, "yes" if d.float64 else "no"]
            for i, d in enumerate(self)
        ]
        header = ["", "kind", "name", "platform", "float64"]
        return Table("OpenCL devices, best first", header, "><<<<", rows).html()


NUMPY = Device("NumPy engine", "NumPy", "numpy", True, None)


@functools.cache
@platforms.our_settings()
def _discover() -> tuple[list[Device], list[str]]:
    found, problems = [], []
    try:
        listed = platforms.list_platforms()
    except Exception as error:  # a missing module or library, or pyopencl's own error
        return [], [f"no OpenCL platform was found ({error})"]
    for platform in listed:
        try:
            for handle in platform.get_devices():
                if handle.type & (_CL_CPU | _CL_GPU):
                    kind = "gpu" if handle.type & _CL_GPU else "cpu"
                    float64 = "cl_khr_fp64" in handle.extensions
                    found.append(Device(handle.name.strip(), platform.name, kind, float64, handle))
        except Exception as error:
            problems.append(f"{platform.name} lists no device ({error})")
    return sorted(found, key=_preference), problems


def _preference(device: Device) -> tuple[Any, ...]:
    """Best first. Of the CPU runtimes, Intel's has the fastest maths and the quickest compiler.

    A GPU with memory of its own comes before one without. Compute units do not compare.
    """
    is_cpu, is_integrated = device.kind == "cpu", device._handle.host_unified_memory
    return not device.float64, is_cpu, is_cpu and "Intel" not in device.platform, is_integrated


def discover() -> tuple[list[Device], list[str]]:
    """The devices, best first and not yet tested, and what went wrong in looking for them."""
    with _lock, default_environment():
        return _discover()


def opened() -> list[tuple[Device, Runtime]]:
    """The devices that have passed their self-test so far."""
    return [(x, x._tested) for x in discover()[0] if not isinstance(x._tested, str | None)]


def devices() -> list[Device]:
    """The OpenCL devices that pass a build-and-run self-test, best first."""
    return _Devices(device for device in discover()[0] if not device._failure())


def resolve(request: str | Device) -> str | Device:
    """What `request` means once `DUALAD_DEVICE` has had its say."""
    if request == "auto":
        return os.environ.get("DUALAD_DEVICE", "").strip() or "auto"
    return request


def choose(request: str | Device) -> Device:
    """The best working device that `request` names; "auto" is any that has float64."""
    if isinstance(request, Device):
        return request
    wanted = request.lower()
    if wanted == "numpy":
        return NUMPY
    if platforms.is_forked():
        raise DeviceError(_FORKED)
    found, problems = discover()
    problems = list(problems)
    for device in found:
        if wanted in ("gpu", "cpu"):
            matches = device.kind == wanted
        else:
            matches = wanted in ("auto", "opencl") or any(wanted in n for n in _names(device))
        if matches:
            problem = (
                f"{device.name} lacks float64"
                if wanted == "auto" and not device.float64
                else device._failure()
            )
            if not problem:
                return device
            problems.append(problem)
    if wanted == "auto":
        raise DeviceError("; ".join(problems) or "no OpenCL device was found")
    choices = ["auto", "opencl", "gpu", "cpu", "numpy", *(f"{d.platform}: {d.name}" for d in found)]
    raise DeviceError(
        f"No working device matches {request!r}{''.join(f'; {p}' for p in problems)}. "
        f"The choices here, or any part of a name: {', '.join(map(repr, choices))}. "
        + HOW_TO_GET_ONE
    )


def _names(device: Device) -> list[str]:
    alias = ["pocl"] if device.platform == "Portable Computing Language" else []
    return [f"{device.platform}: {device.name}".lower(), *alias]
