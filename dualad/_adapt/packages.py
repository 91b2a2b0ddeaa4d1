"""Whose code a function is, and so whether `adapt` follows traced values into it."""

from __future__ import annotations

import enum
import functools
import os
import pathlib
import re
import sys
import sysconfig
import types
from typing import Any

from dualad._adapt.twins import load_twins

#: Real paths, since Homebrew's prefix is a link
_STANDARD = os.path.realpath(sysconfig.get_path("stdlib"))
_INSTALLED = tuple(os.path.realpath(sysconfig.get_path(x)) for x in ("purelib", "platlib"))
#: The standard modules that decorate functions, or that compute
_STANDARD_LIBRARIES = frozenset(
    "_py_warnings colorsys contextlib dataclasses functools statistics".split()
)
#: Those that need plain numbers
_CONVERTING = frozenset(
    {"_ctypes", "_decimal", "_struct", "array", "ctypes", "decimal", "fractions"}
)
#: These meet traced values through protocols, which dualad answers.
_AWARE = frozenset({"dualad", "mpmath", "pandas"})
#: Their Python code only prepares for compiled code, or subclasses `ndarray`.
_OPAQUE = ("scipy.sparse.", "numpy.ma.", "numpy.matrixlib.", "numpy.random.", "numpy.testing.")


class Author(enum.Enum):
    USER = "its code is always adapted"
    LIBRARY = "its code is adapted when traced values are in reach"
    OPAQUE = "it gets plain arrays, and is refused if it fails on traced values"
    PYTHON = "it is called as it is"


FOLLOWED = Author.USER, Author.LIBRARY


def _path_of(module: str) -> str:
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return os.path.realpath(path) if isinstance(path, str) else ""


def _is_recorded(package: str, path: str) -> bool:
    """Whether an installer has put the package there, as `pip install --target` does."""
    file = pathlib.Path(path)
    top = next((x for x in (*reversed(file.parents), file) if x.stem == package), None)
    return top is not None and top.name in _recorded_in(top.parent)


@functools.cache
def _recorded_in(folder: pathlib.Path) -> frozenset[str]:
    texts = (x.read_text("utf-8", "replace") for x in folder.glob("*.dist-info/RECORD"))
    return frozenset(name for text in texts for name in re.findall("(?m)^[^/,]+", text))


@functools.cache
def author_of(module: str) -> Author:
    package = module.partition(".")[0]
    path = _path_of(package) or _path_of(module)  # A namespace package has no file.
    is_installed = path.startswith(_INSTALLED) or "-packages" in path or _is_recorded(package, path)
    is_standard = not path.endswith(".py") or (path.startswith(_STANDARD) and not is_installed)
    if package in sys.stdlib_module_names and is_standard:
        if package in _CONVERTING:
            return Author.OPAQUE
        return Author.LIBRARY if package in _STANDARD_LIBRARIES else Author.PYTHON
    if package in _AWARE:
        return Author.PYTHON
    load_twins(module)
    if f"{module}.".startswith(_OPAQUE):
        return Author.OPAQUE
    is_library = package in ("numpy", "scipy") or (is_installed and package != "__main__")
    return Author.LIBRARY if is_library else Author.USER


def module_of(x: Any) -> str:
    """The name of the module that has the code of a function, of a class or of an object."""
    kind = type(x)
    if kind is types.FunctionType:
        return str(x.__globals__.get("__name__"))
    if kind is types.MethodType:
        return module_of(x.__func__)
    if kind is types.BuiltinFunctionType and x.__module__ is None:
        return "" if x.__self__ is None else str(type(x.__self__).__module__)
    if kind.__name__ == "fortran":  # f2py gives its routines no module.
        return ""
    is_named = kind is types.BuiltinFunctionType or "cython_function" in kind.__name__
    return str((x if is_named or isinstance(x, type) else kind).__module__)


def is_followed(x: Any) -> bool:
    """Whether `x` is a function whose code `adapt` rewrites."""
    return type(x) is types.FunctionType and author_of(module_of(x)) in FOLLOWED


def public_name(callee: Any) -> str:
    """The name by which users know a routine, as `scipy.spatial.ConvexHull`."""
    owner = getattr(callee, "__self__", None)
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if not isinstance(name, str):
        return public_name(type(callee))
    if "pybind11" in name:
        name = name.rpartition(".")[2]
    elif not isinstance(owner, types.ModuleType | None):
        method, kind = name.rpartition(".")[2], owner if isinstance(owner, type) else type(owner)
        return public_name(kind).removesuffix("_gen") + (
            "" if method == "__call__" else f".{method}"
        )
    parts = str(getattr(callee, "__module__", None) or module_of(callee)).split(".")
    public = [
        part for i, part in enumerate(parts) if not any(p[:1] == "_" for p in parts[1 : i + 1])
    ]
    return ".".join([*filter(None, public), name.removeprefix("function ")])
