"""Automatic differentiation of plain NumPy functions, at one point or at millions."""

import importlib as _importlib

from dualad import matrices, specials, verified  # noqa: F401 (they register their rules)
from dualad.adapting.adapt import adapt
from dualad.batching.batch import batch
from dualad.batching.jit import jit
from dualad.batching.loops import fori_loop, while_loop
from dualad.domains.interval import Interval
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
from dualad.transforms.checking import check_grad
from dualad.transforms.custom import primitive
from dualad.transforms.directional import derivative, hvp, jvp, stop_gradient, vjp
from dualad.transforms.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian
from dualad.transforms.strict import strict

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
    "derivative",
    "devices",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "primitive",
    "stop_gradient",
    "strict",
    "value_and_grad",
    "value_and_jacobian",
    "verified",
    "vjp",
    "while_loop",
]


def __getattr__(name: str) -> object:
    if name == "scipy":  # on demand, since it imports SciPy
        return _importlib.import_module("dualad.scipy")
    raise AttributeError(f"module 'dualad' has no attribute {name!r}")
