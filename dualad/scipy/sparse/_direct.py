"""Solves with the LU factors of a sparse matrix. Their derivatives use the same factors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from dualad._array.convert import as_array
from dualad._core.values import is_tracer
from dualad._numpy.composing import has_numbers, numbers_of
from dualad.errors import needs_numbers, no_rule
from dualad.scipy._implicit import constant_inverse, refined
from dualad.scipy._lu import traced_lu
from dualad.scipy.sparse._classes import receptive, without_handles
from dualad.scipy.sparse._declaring import for_user
from dualad.scipy.sparse._matrix import TracedSparse, dense, has_traced, is_matrix, lifted

#: Up to this order, a kernel eliminates a traced sparse matrix as a dense one.
MOST_IN_KERNELS = 32
#: The derivatives of the factors themselves are dense, and are computed up to this order.
_MOST_FACTORED = 2000
#: Whether an iterative solver is at work, whose solution does not depend on its preconditioner
is_iterating: ContextVar[bool] = ContextVar("dualad_iterating", default=False)


def square(a: Any) -> TracedSparse:
    """`a` with each place once, in the format that SuperLU takes."""
    if not is_matrix(a):
        a = dense(a)
        a = TracedSparse(scipy.sparse.csr_array, a.shape, np.arange(a.size), a.ravel(), True)
    a = lifted(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"matrix must be square (has shape {a.shape})")
    return a._summed(scipy.sparse.csc_matrix if a._is_old else scipy.sparse.csc_array).copy()


def right_side(b: Any, size: int) -> Any:
    b = dense(b)
    if b.ndim not in (1, 2) or len(b) != size:
        raise ValueError(f"a system of order {size} cannot have a right side of shape {b.shape}")
    return b if b.dtype.kind in "fc" else b * 1.0


def solved_densely(name: str, a: TracedSparse, b: Any) -> Any:
    """For kernels, intervals and mpf numbers, none of which SuperLU can take."""
    if a.shape[0] > MOST_IN_KERNELS and any(is_tracer(as_array(x)) for x in (a._entries, b)):
        raise needs_numbers(f"{name} of a traced matrix with more than {MOST_IN_KERNELS} rows")
    return np.linalg.solve(a.toarray(), b)


def on_columns(lu: Any) -> Callable[[Any, bool], Any]:
    """SuperLU's solve, for right sides of any type."""
    dtype = lu.solve(np.zeros((lu.shape[0], 0), np.float32)).dtype

    def solve(b: Any, is_transposed: bool) -> Any:
        if b.dtype.kind == "c" != dtype.kind:
            return solve(b.real, is_transposed) + 1j * solve(b.imag, is_transposed)
        if not b.any():
            return np.zeros(b.shape, dtype)
        return lu.solve(b.astype(dtype, copy=False), "T" if is_transposed else "N")

    return solve


class Factors:
    """SciPy's `SuperLU`, for a matrix and right sides that may be traced.

    `lu` is None if the matrix has no plain numbers, and `matrix` is None if it is not traced.
    """

    def __init__(self, lu: Any, matrix: TracedSparse | None = None, is_exact: bool = True) -> None:
        self._lu, self._matrix, self._is_exact = lu, matrix, is_exact
        self.shape = (matrix if lu is None else lu).shape  # type: ignore[union-attr]

    @functools.cached_property
    def _inverses(self) -> tuple[Any, Any]:
        return constant_inverse("a sparse solve", self.shape[0], on_columns(self._lu))

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        a = self._matrix
        if not self._is_exact and self._lu is not None and not has_traced(rhs):
            # A `LinearOperator` learns its type from a product with zeros.
            a = None if is_iterating.get() or not np.any(rhs) else a
        if a is None and not has_traced(rhs):
            result = self._lu.solve(without_handles(rhs), trans)
            return (
                result if isinstance(rhs, np.ndarray) and is_iterating.get() else for_user(result)
            )
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        if trans == "H":
            return np.conj(self.solve(np.conj(dense(rhs)), "T"))
        b, is_transposed = right_side(rhs, self.shape[0]), trans == "T"
        if a is None:
            return self._inverses[is_transposed](b)
        if not self._is_exact:
            raise no_rule("spilu of a traced matrix, except as a preconditioner")
        a = a.T if is_transposed else a
        if self._lu is None or not has_numbers(b):
            return solved_densely("a sparse solve", a, b)
        inverse = self._inverses[is_transposed]
        return refined(numbers_of(inverse(numbers_of(b))), lambda x: a @ x - b, inverse)

    def _settled(self, settle: Callable[[Any], Any]) -> Factors:
        matrix = settle(self._matrix)
        return Factors(self._lu, matrix if has_traced(matrix) else None, self._is_exact)

    @functools.cached_property
    def _packed(self) -> Any:
        """The traced factors in one dense array."""
        assert self._matrix is not None
        if not self._is_exact or self.shape[0] > _MOST_FACTORED:
            raise no_rule(f"`L` and `U` of spilu, or of splu with more than {_MOST_FACTORED} rows")
        order = np.ix_(np.argsort(self.perm_r), np.argsort(self.perm_c))
        factors = np.tril(self._lu.L.toarray(), -1) + self._lu.U.toarray()
        return traced_lu(self._matrix.toarray()[order], factors)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(theirs.SuperLU, name):
            raise AttributeError(name)
        if self._lu is None:
            raise needs_numbers(f"`{name}` of splu")
        found = receptive(getattr(self._lu, name))
        if name not in ("L", "U") or self._matrix is None:
            return found
        n = self.shape[0]
        whole = np.where(np.eye(n, dtype=bool), 1.0, self._packed) if name == "L" else self._packed
        places = np.flatnonzero(np.tri(n) if name == "L" else np.tri(n).T)
        kind = lifted(found)._kind
        return TracedSparse(kind, self.shape, places, whole.ravel()[places], True)._summed()


def factored(routine: Any, a: Any, *args: Any, **options: Any) -> Factors:
    """`splu` or `spilu`."""
    is_exact = routine is theirs.splu
    if not has_traced(a):
        return Factors(routine(without_handles(a), *args, **options))
    a = square(a)
    if not has_numbers(a._entries):
        return Factors(None, a, is_exact)
    return Factors(routine(a._plain(), *args, **options), a, is_exact)
