"""Loading pyopencl and listing the platforms, Intel's pip-installed CPU runtime among them."""

from __future__ import annotations

import atexit
import functools
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any

from dualad._compiler.opencl.process import environment_with, signals_kept

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_loaded_in: int | None = None


def intel_runtime() -> str | None:
    """The path of the runtime that the `cpu` extra installs, if it is there."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.normpath(file.locate()) for file in files if file.name in _INTEL_LIBRARIES)
    return next((path for path in paths if os.path.exists(path)), None)


def how_to_get_one() -> str:
    """The ways to a device that work on this machine."""
    conda = "`conda install -c conda-forge pyopencl pocl`"
    if sys.platform == "darwin":
        ways = (
            f"use a conda environment and run {conda}. The pyopencl that pip installs sees only "
            "Apple's runtime, whose GPU has no float64 and takes only float32 jobs"
        )
    else:
        ways = "install your GPU's OpenCL driver"
        if platform.machine() in ("x86_64", "AMD64"):
            ways += (
                "; or Intel's CPU runtime, with dualad's `cpu` extra or "
                "`pip install intel-opencl-rt intel-cmplr-lib-rt`"
            )
        if sys.platform != "win32":
            ways += f"; or PoCL (Debian: pocl-opencl-icd; anywhere: {conda})"
    return f"To get a device, {ways}. `python -m dualad` shows what is found."


def advice(name: str) -> str:
    """What may be known about why a device of the platform `name` failed."""
    if "Intel" in name and " " in os.path.realpath(intel_runtime() or "/") and os.name != "nt":
        return " (Intel's CPU runtime does not work from a path with a space; install it elsewhere)"
    return ""


def is_newer_pocl(device: Any) -> bool:
    """PoCL 7 inlines every function, and compiles a stored binary again. PoCL 3 does neither."""
    version = device.platform.version.lower()
    return "pocl" in version and "pocl 3." not in version


def is_forked() -> bool:
    """Whether a parent process loaded OpenCL before it forked this one. A launch would hang."""
    return _loaded_in not in (None, os.getpid())


@functools.cache
def _scratch_folder() -> str:
    folder, owner = tempfile.mkdtemp(prefix="dualad-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder


@contextmanager
def our_settings() -> Iterator[None]:
    """What the runtimes read once, as they load or first launch. The user's own settings win.

    We keep compiled kernels ourselves, so pyopencl's cache is off and PoCL's, which aborts the
    process if it is damaged, is temporary. Without specialisation PoCL compiles a kernel once.
    """
    usual = {"PYOPENCL_NO_CACHE": "1", "POCL_WORK_GROUP_SPECIALIZATION": "0"}
    with suppress(OSError):
        usual["POCL_CACHE_DIR"] = _scratch_folder()
    settings = {name: value for name, value in usual.items() if name not in os.environ}
    # The wheel's own .icd file names a path that does not exist. OCL_ICD_FILENAMES adds a runtime
    # to the system's, where OCL_ICD_VENDORS would hide them.
    intel, listed = intel_runtime(), os.environ.get("OCL_ICD_FILENAMES", "")
    if intel and intel not in listed:
        settings["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [listed, intel]))
    with environment_with(settings, ["PYOPENCL_HOME"]), signals_kept():
        yield


def list_platforms() -> list[Any]:
    """All platforms; raises whatever pyopencl raises if it cannot load or finds none."""
    global _loaded_in
    _loaded_in = os.getpid()
    import pyopencl

    return list(pyopencl.get_platforms())
