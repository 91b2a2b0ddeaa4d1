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
    # to the system's, where OCL_ICD_VENDORS would hide them. pyopencl's caches are turned off: we
    # have our own, which survives damage. Both are read once, and so can be put back at once.
    settings, intel = {"PYOPENCL_NO_CACHE": "1"}, intel_runtime()
    if intel and intel not in (listed := os.environ.get("OCL_ICD_FILENAMES", "")):
        settings["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [listed, intel]))
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        import pyopencl

        return list(pyopencl.get_platforms())
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
