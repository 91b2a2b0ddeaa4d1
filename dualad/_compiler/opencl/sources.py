"""The hand-written OpenCL C of `opencl_kernels/`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).resolve().parents[2]
#: Macros, types, functions, and the functions that a macro defines
_DEFINITION = re.compile(
    r"^#define (\w+)|^typedef .* (\w+);$|^(?:INLINE|HEAVY|APART) \w+ (\w+)\("
    r"|^WORKAROUND\((\w+)|^ACCESSORS\((?:\w+, ){4}([\w\s,]+)",
    re.MULTILINE,
)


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


def renaming(library: str, suffix: str) -> Callable[[str], str]:
    """A function that puts `suffix` on each name which `library` defines.

    So one source can hold the same files twice, for single numbers and for vectors.
    """
    names = {
        name
        for match in _DEFINITION.findall(library)
        for name in re.findall(r"\w+", "".join(match))
    }
    return functools.partial(re.compile(r"\b\w+").sub, lambda x: x[0] + suffix * (x[0] in names))
