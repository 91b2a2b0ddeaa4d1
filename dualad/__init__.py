"""Automatic differentiation of plain NumPy functions, at one point or at millions."""

import importlib as _importlib
import sys as _sys
import typing as _typing

# Importing `_linalg`, `_numpy` and `_special` registers their rules.
from dualad import _linalg, _numpy, _other_names, _pickling, _released, _special, verified  # noqa: F401
from dualad._adapt.adapt import adapt
from dualad._autodiff.modes.adjoint import Adjoint
from dualad._autodiff.modes.dual import Dual
from dualad._autodiff.sparse.jacobians import sparse_hessian, sparse_jacobian
from dualad._autodiff.transforms.checking import check_grad
from dualad._autodiff.transforms.checkpoint import checkpoint
from dualad._autodiff.transforms.custom import primitive
from dualad._autodiff.transforms.directional import hvp, jvp, stop_gradient, vjp
from dualad._autodiff.transforms.jacobians import (
    grad,
    hessian,
    jacobian,
    value_and_grad,
    value_and_jacobian,
)
from dualad._autodiff.transforms.strict import strict
from dualad._autodiff.transforms.taylor import derivative, taylor
from dualad._compiler.capture.loops import fori_loop, while_loop
from dualad._compiler.capture.scans import scan
from dualad._compiler.opencl.devices import devices
from dualad._compiler.pipeline.batch import batch
from dualad._compiler.pipeline.jit import jit
from dualad._domains.interval.interval import Interval
from dualad._drawing.graph import graph
from dualad.errors import (
    DeviceError,
    DualadError,
    DualadWarning,
    LostDerivativeError,
    NonSmoothError,
    UndecidedError,
)

__version__ = "0.1.0"
__all__ = [
    "Adjoint",
    "DeviceError",
    "Dual",
    "DualadError",
    "DualadWarning",
    "Interval",
    "LostDerivativeError",
    "NonSmoothError",
    "UndecidedError",
    "adapt",
    "batch",
    "check_grad",
    "checkpoint",
    "derivative",
    "devices",
    "fori_loop",
    "grad",
    "graph",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "primitive",
    "scan",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "strict",
    "taylor",
    "value_and_grad",
    "value_and_jacobian",
    "verified",
    "vjp",
    "while_loop",
]

_pickling.install(_sys.modules[__name__], verified)
_released.install_aliases()


def __dir__() -> list[str]:
    """The names that a notebook offers to complete, without the private packages."""
    return [*__all__, "__version__", "scipy"]


if _typing.TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.
    from dualad import scipy as scipy
else:

    def __getattr__(name: str) -> object:
        if name in _pickling.RESULTS:
            return _pickling.RESULTS[name]
        if name == "scipy":  # It is loaded on demand, since it imports SciPy.
            return _importlib.import_module("dualad.scipy")
        raise _other_names.missing(name)
