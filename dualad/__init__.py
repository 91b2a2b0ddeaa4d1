"""Automatic differentiation of plain NumPy functions, at one point or at millions."""

import importlib as _importlib

from dualad import matrices, specials, verified  # noqa: F401 (they register their rules)
from dualad.adapting.adapt import adapt
from dualad.batching.batch import batch
from dualad.batching.jit import jit
from dualad.batching.loops import fori_loop, while_loop
from dualad.domains.interval import Interval
from dualad.drawing.graph import graph
from dualad.errors import (
    DeviceError,
    DualadError,
    DualadWarning,
    LostDerivativeError,
    NonSmoothError,
    UndecidedError,
)
from dualad.modes.adjoint import Adjoint
from dualad.modes.dual import Dual
from dualad.opencl.devices import devices
from dualad.sparsity.jacobians import sparse_hessian, sparse_jacobian
from dualad.transforms.checking import check_grad
from dualad.transforms.checkpoint import checkpoint
from dualad.transforms.custom import primitive
from dualad.transforms.directional import hvp, jvp, stop_gradient, vjp
from dualad.transforms.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian
from dualad.transforms.strict import strict
from dualad.transforms.taylor import derivative, taylor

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


def __dir__() -> list[str]:
    """What a notebook offers to complete: not the packages behind these names."""
    return [*__all__, "__version__", "scipy"]


def __getattr__(name: str) -> object:
    if name == "scipy":  # on demand, since it imports SciPy
        return _importlib.import_module("dualad.scipy")
    raise AttributeError(f"module 'dualad' has no attribute {name!r}")
