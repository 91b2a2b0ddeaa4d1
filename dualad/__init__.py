"""Automatic differentiation of plain NumPy functions, at one point or at millions."""

from dualad import matrices  # noqa: F401 (registers np.linalg)
from dualad.batching.batch import batch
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
from dualad.transforms.strict import strict
from dualad.transforms.directional import derivative, hvp, jvp, stop_gradient, vjp
from dualad.transforms.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian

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
    "batch",
    "check_grad",
    "derivative",
    "devices",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "primitive",
    "stop_gradient",
    "strict",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
]
