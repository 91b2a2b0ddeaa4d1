"""The hand-written OpenCL C of `opencl_kernels/`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).resolve().parents[2]


@functools.cache
def read(name: str) -> str:
    installed = _PACKAGE / "opencl_kernels"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "opencl_kernels"
    return (folder / f"{name}.cl").read_text(encoding="utf-8")


def preamble(real: np.dtype[Any], lanes: int, *names: str) -> str:
    """The types for `lanes` numbers of dtype `real`, followed by the named files."""
    scalar = "float" if real == np.float32 else "double"
    settings = f"#define SCALAR {scalar}\n#define LANES {lanes}\n"
    settings += f"#define IS_DOUBLE {int(real != np.float32)}\n"
    return "\n".join([settings, *map(read, ("types", *names))])
