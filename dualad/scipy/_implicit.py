"""The implicit function theorem, for any result that SciPy finds on floats and an equation defines.

Newton's step from a solution has length zero, so it moves only derivatives. The step may keep the
Jacobian that it has at the solution, and each step then makes one more order of derivative right.
So all that a routine needs is its equation, and a way to solve with one constant matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.transforms.sensitivity import depth
from dualad._core.values import Traced, primal
from dualad._linalg.systems import System, by_columns
from dualad._numpy.composing import constant
from dualad._rules.chain import STRONG_MULTIPLY
from dualad.errors import needs_numbers, no_rule

#: Up to this order, a kernel solves with a constant matrix by way of its inverse.
_MOST_INVERTED = 512


def change(x: Any) -> Any:
    """Zeros that have the derivatives of `x`."""
    return x - constant(x)


def unknown_change(x: Any) -> Any:
    """Zeros whose derivatives are NaN where those of `x` are not zero."""
    return wrap_writable(STRONG_MULTIPLY(as_array(change(x)), np.nan))


def refined(
    z: Any, residual: Callable[[Any], Any], solve: Callable[[Any], Any], first: Any = None
) -> Any:
    """The plain solution `z` of `residual(z) = 0`, with its derivatives.

    `solve` applies the inverse of the Jacobian at `z`. `first` is `residual(z)`, if that is known.
    """
    r = residual(z) if first is None else first
    for order in range(depth(as_inexact(r))):
        z = z - solve(change(residual(z) if order else r))
    return z


def constant_inverse(name: str, size: int, solve: Callable[[Any, bool], Any]) -> tuple[Any, Any]:
    """The inverse of a constant matrix and its transpose, as functions of traced right sides.

    `solve` takes plain columns, and whether to transpose the matrix.
    """

    def system(is_transposed: bool) -> System:
        def on_floats(b: Any) -> Any:
            return by_columns(lambda _, columns: solve(columns, is_transposed))(np.eye(1), b)

        def in_kernels(b: Any) -> Any:
            if not isinstance(under := primal(as_array(b)), Traced) or under._encloses:
                raise no_rule(f"{name} over intervals or mpf numbers")
            if size > _MOST_INVERTED:
                raise needs_numbers(f"{name} with more than {_MOST_INVERTED} unknowns")
            return on_floats(np.eye(size)) @ b

        return System(name, on_floats, np.matmul, lambda b: pair[not is_transposed](b), in_kernels)

    def applying(own: System) -> Callable[[Any], Any]:
        return lambda b: own(b[:, None])[:, 0] if b.ndim == 1 else own(b)

    pair = system(False), system(True)
    return applying(pair[0]), applying(pair[1])
