"""Loading pyopencl and listing the platforms, Intel's pip-installed CPU runtime among them."""

from __future__ import annotations

import os
from importlib import metadata
from typing import Any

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


def advice(platform: str) -> str:
    """What may be known about why a device of `platform` failed."""
    if "Intel" in platform and " " in os.path.realpath(intel_runtime() or "/") and os.name != "nt":
        return " (Intel's CPU runtime does not work from a path with a space; install it elsewhere)"
    return ""


def is_forked() -> bool:
    """Whether a parent process loaded OpenCL before it forked this one. A launch would hang."""
    return _loaded_in not in (None, os.getpid())


def list_platforms() -> list[Any]:
    """All platforms; raises whatever pyopencl raises if it cannot load or finds none."""
    global _loaded_in
    _loaded_in = os.getpid()
    # The wheel's own .icd file names a path that does not exist. OCL_ICD_FILENAMES adds a runtime
    # to the system's, where OCL_ICD_VENDORS would hide them. The loader reads it once, at the
    # first query, so the user's environment can be put back at once.
    before, intel = os.environ.get("OCL_ICD_FILENAMES"), intel_runtime()
    if intel and intel not in (before or ""):
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [before, intel]))
    try:
        import pyopencl

        return list(pyopencl.get_platforms())
    finally:
        if before is None:
            os.environ.pop("OCL_ICD_FILENAMES", None)
        else:
            os.environ["OCL_ICD_FILENAMES"] = before
