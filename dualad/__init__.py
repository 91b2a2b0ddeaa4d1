"""Automatic differentiation of plain NumPy functions, at one point or at millions."""

from dualad.errors import DeviceError, DualadError, DualadWarning, LostDerivativeError
from dualad.modes.adjoint import Adjoint
from dualad.modes.dual import Dual
from dualad.transforms.directional import derivative, hvp, jvp, stop_gradient, vjp
from dualad.transforms.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian
