"""Twins of `scipy.linalg`'s solvers for Sylvester, Lyapunov and Riccati equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as theirs

from dualad._linalg.elimination import adjoint
from dualad._linalg.functions import matrices
from dualad._linalg.systems import SOLVE
from dualad._numpy.composing import has_numbers, numbers_of, together
from dualad.errors import needs_numbers
from dualad.scipy._implicit import refined
from dualad.scipy._matrices import SYLVESTER
from dualad.scipy._operands import checked
from dualad.scipy._twins import twin

#: Up to so many unknowns, kernels solve an equation as one linear system in all of them.
_MOST_IN_KERNELS = 16


def _by_kronecker(q: Any, *terms: tuple[Any, Any]) -> Any:
    """Solve for `x`, given that the sum of the terms `left @ x @ right` is `q`."""
    size = q.shape[-2] * q.shape[-1]
    whole: Any = sum(a[..., :, None, :, None] * b.mT[..., None, :, None, :] for a, b in terms)
    x = SOLVE(whole.reshape(*whole.shape[:-4], size, size), q.reshape(*q.shape[:-2], size, 1))
    return x.reshape(*x.shape[:-2], *q.shape[-2:])


@twin(theirs.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = together(a, b, q)
    a, b = matrices(a), matrices(b)
    m, n = a.shape[-1], b.shape[-1]
    if q.shape[-2:] != (m, n):
        raise ValueError(f"the shapes {a.shape}, {b.shape} and {q.shape} do not fit")
    if not has_numbers(a, b, q) and m * n <= _MOST_IN_KERNELS:
        return _by_kronecker(q, (a, np.eye(n, dtype=a.dtype)), (np.eye(m, dtype=b.dtype), b))
    return SYLVESTER(a, b, q)


@twin(theirs.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = map(np.atleast_2d, checked(True, a, q))
    return solve_sylvester(a, adjoint(a), q)


solve_lyapunov = solve_continuous_lyapunov


@twin(theirs.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    a, q = map(np.atleast_2d, checked(True, a, q))
    identity = np.eye(matrices(a).shape[-1], dtype=a.dtype)
    method = (method or ("direct" if len(identity) < 10 else "bilinear")).lower()
    if method == "direct":
        return _by_kronecker(q, (identity, identity), (-a, adjoint(a)))
    if method != "bilinear":
        raise ValueError(f"Unknown solver {method}")
    inverse = np.linalg.inv(a + identity)
    return solve_continuous_lyapunov(inverse @ (a - identity), -2 * inverse @ q @ adjoint(inverse))


def _riccati(routine: Any, equation: Any, lyapunov: Any) -> Any:
    """Newton's step for a Riccati equation is a Lyapunov equation in the closed loop's matrix."""

    def solve(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Any:
        operands = [x if x is None else np.atleast_2d(x) for x in together(a, b, q, r, e, s)]
        if not has_numbers(*(x for x in operands if x is not None)):
            raise needs_numbers(routine.__name__)
        found = routine(*(x if x is None else numbers_of(x) for x in operands), balanced)
        a, b, q, r, e, s = operands
        e = np.eye(a.shape[-1], dtype=a.dtype) if e is None else e
        s = np.zeros(b.shape, b.dtype) if s is None else s
        # SciPy insists that these are Hermitian, so only that part of a change counts.
        operands = [a, b, (q + adjoint(q)) / 2, (r + adjoint(r)) / 2, e, s]
        plain = list(map(numbers_of, operands))
        inverse = np.linalg.inv(plain[4])
        loop = adjoint((plain[0] - plain[1] @ equation(found, *plain)[1]) @ inverse)
        return refined(
            found,
            lambda x: equation(x, *operands)[0],
            lambda residual: lyapunov(loop, adjoint(inverse) @ residual @ inverse),
        )

    return twin(routine)(solve)


def _continuous(x: Any, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> tuple[Any, Any]:
    """The residual, and the gain of the feedback."""
    gain = np.linalg.solve(r, adjoint(b) @ x @ e + adjoint(s))
    rates = adjoint(e) @ x @ a + adjoint(a) @ x @ e
    return rates - (adjoint(e) @ x @ b + s) @ gain + q, gain


def _discrete(x: Any, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> tuple[Any, Any]:
    gain = np.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a + adjoint(s))
    rise = adjoint(a) @ x @ a - adjoint(e) @ x @ e
    return (adjoint(a) @ x @ b + s) @ gain - rise - q, gain


solve_continuous_are = _riccati(theirs.solve_continuous_are, _continuous, solve_continuous_lyapunov)
solve_discrete_are = _riccati(theirs.solve_discrete_are, _discrete, solve_discrete_lyapunov)
