"""The iterative solvers. Their derivative is that of the solution, and not that of the iteration.

Each derivative is another solve by the same method. Its residual is checked, and LU factors take
over where the method does not get there.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from dualad._adapt.twins import Twin
from dualad._autodiff.transforms.sensitivity import floats_of
from dualad._core.watching import unwatched
from dualad._numpy.composing import has_numbers
from dualad.errors import NonSmoothError, explain, needs_numbers
from dualad.scipy._implicit import constant_inverse, refined
from dualad.scipy._solving import given
from dualad.scipy._twins import followed
from dualad.scipy.sparse._classes import without_handles
from dualad.scipy.sparse._declaring import for_user
from dualad.scipy.sparse._direct import is_iterating, on_columns
from dualad.scipy.sparse._matrix import TracedSparse, dense, has_traced, is_matrix, lifted
from dualad.scipy.sparse._operators import receptive_operator

#: The solves for derivatives aim at this relative residual, or at the user's if that is smaller.
_TOLERANCE = 1e-10


class Operator:
    """A matrix, array or `LinearOperator`, whose products may be traced."""

    def __init__(self, a: Any, name: str) -> None:
        a = lifted(a) if is_matrix(a) and has_traced(a) else receptive_operator(a)
        self._a, self._name, self.shape = a, name, a.shape
        self.is_explicit = not hasattr(a, "matvec")
        if has_traced(a) and not has_numbers(a._entries if is_matrix(a) else a):
            raise needs_numbers(name)

    def __call__(self, x: Any, is_adjoint: bool = False) -> Any:
        if not self.is_explicit:
            return product(self._a, given(x), is_adjoint)
        a = lifted(self._a) if is_matrix(self._a) else dense(self._a)
        return (a.conj().T if is_adjoint else a) @ x

    @functools.cached_property
    def plain(self) -> Any:
        """For SciPy. If it is explicit, this is a copy."""
        a = self._a
        if isinstance(a, TracedSparse):
            return a.tocsr()._plain()
        if self.is_explicit:
            return a.copy() if is_matrix(a) else floats_of(dense(a), self._name)

        def on_floats(is_adjoint: bool, x: Any) -> Any:
            return floats_of(unwatched(product, a, given(np.array(x)), is_adjoint), self._name)

        forward, backward = (functools.partial(on_floats, flag) for flag in (False, True))
        return theirs.LinearOperator(a.shape, forward, backward, dtype=a.dtype)

    @functools.cached_property
    def matrix(self) -> Any:
        """Its plain entries. An operator may read other values by the time of the reverse sweep."""
        if self.is_explicit:
            return self.plain
        units = (np.eye(1, self.shape[1], k)[0] for k in range(self.shape[1]))
        columns = [scipy.sparse.csr_array(self.plain.matvec(x)[None]) for x in units]
        return scipy.sparse.vstack(columns).T.tocsr()


def product(operator: Any, x: Any, is_adjoint: bool = False) -> Any:
    """`matvec` or `rmatvec`, without SciPy's conversion of the vector and the result to floats."""
    own = getattr(operator, "_rmatvec" if is_adjoint else "_matvec", None)
    own = own or (operator.rmatvec if is_adjoint else operator.matvec)
    if type(operator) is Twin:  # `adapt` has passed an object of the user's own class.
        own = followed(own)
    return np.ravel(dense(own(x)))


def _checked_solver(
    name: str, a: Any, attempt: Callable[[Any, Any, bool], Any], tolerance: float
) -> Callable[[Any, bool], Any]:
    factors = functools.cache(lambda: on_columns(theirs.splu(scipy.sparse.csc_array(a))))

    def solve_one(b: Any, is_transposed: bool) -> Any:
        size, matrix = np.linalg.norm(b), a.T if is_transposed else a
        if not size or not np.isfinite(size):
            return np.full(b.shape, size * 0, np.result_type(a.dtype, b))
        b = b / size
        x = attempt(matrix, b, is_transposed)
        if x is not None and np.linalg.norm(matrix @ x - b) <= 100 * tolerance:
            return x * size
        try:
            x = factors()(b, is_transposed)
        except RuntimeError:
            x = np.full_like(b, np.nan)
        if not np.linalg.norm(matrix @ x - b) <= 1e-3:
            problem = f"The matrix given to {name} is singular, so the solution has no derivative."
            raise NonSmoothError(explain(problem, "Add the conditions that make it unique."))
        return x * size

    return lambda b, is_transposed: np.stack([solve_one(x, is_transposed) for x in b.T], 1)


def not_converged(name: str) -> NonSmoothError:
    problem = f"{name} did not converge, so its result is no solution and has no derivative."
    return NonSmoothError(explain(problem, "Allow more iterations, or use a preconditioner."))


def iterate(routine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cg` and its kin."""
    name, options = routine.__name__, inspect.signature(routine).bind(*args, **kwargs).arguments
    a, b = Operator(options.pop("A"), name), dense(options.pop("b"))
    if (
        a.is_explicit
        and not has_traced((a._a, b, options))
        and not hasattr(options.get("M"), "matvec")
    ):
        x, info = routine(without_handles(a._a), without_handles(b), **without_handles(options))
        return for_user(x), info
    shift = options.get("shift", 0.0)
    helpers = {
        key: Operator(options[key], name)
        for key in ("M", "M1", "M2")
        if options.get(key) is not None
    }
    options = {
        key: floats_of(x, name) if key in ("x0", "shift") and has_traced(x) else x
        for key, x in options.items()
    }
    options = without_handles(options) | {key: x.plain for key, x in helpers.items()}
    token = is_iterating.set(True)
    try:
        x, info = routine(a.plain, floats_of(b, name), **options)
        # Only a preconditioner that reads nothing traced can be called after the function returns.
        is_lasting = all(m.is_explicit or not has_traced(m(x)) for m in helpers.values())
    finally:
        is_iterating.reset(token)

    def residual(x: Any) -> Any:
        return a(x) - shift * x - np.ravel(b)

    if not has_traced(first := residual(x)):
        return for_user(x), info
    if info:
        raise not_converged(name)
    tolerance = max(min(options.get("rtol", 1.0), _TOLERANCE), 10 * np.finfo(x.dtype).eps)
    kept = {key: options[key] for key in ("restart", *helpers) if key in options}

    def attempt(matrix: Any, b: Any, is_transposed: bool) -> Any:
        if not is_lasting:
            return None
        token = is_iterating.set(True)
        try:
            with np.errstate(all="ignore"):
                return routine(matrix, b, rtol=tolerance, maxiter=options.get("maxiter"), **kept)[0]
        except Exception:  # The user's preconditioner may have come to read other values.
            return None
        finally:
            is_iterating.reset(token)

    matrix = a.matrix
    if plain_shift := options.get("shift"):
        matrix = matrix - plain_shift * scipy.sparse.eye_array(len(x))
    solve = _checked_solver(name, matrix, attempt, tolerance)
    return refined(x, residual, constant_inverse(name, len(x), solve)[0], first), info
