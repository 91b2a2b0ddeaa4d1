"""Differentiable twins of SciPy's routines, under SciPy's names and signatures.

With no traced value in play, a twin gives SciPy's own result. A name that has no twin is SciPy's.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

try:
    import scipy as _scipy  # noqa: F401
except ImportError as error:
    raise ImportError("dualad.scipy needs SciPy: pip install scipy") from error

if TYPE_CHECKING:
    from dualad.scipy import (
        fft,
        fftpack,
        integrate,
        interpolate,
        linalg,
        ndimage,
        optimize,
        signal,
        sparse,
        spatial,
        special,
        stats,
    )

__all__ = [
    "fft",
    "fftpack",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]


def __getattr__(name: str) -> ModuleType:
    """As in SciPy, a submodule is imported when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
