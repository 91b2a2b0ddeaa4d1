"""The Jacobian of a lengthened rate, for the Newton iterations of the stiff methods.

The rate of a derivative depends on the state too, and strongly so if the problem is stiff. Without
those blocks the iterations seem to diverge, and the solver cuts its steps to nothing. Each block
is the rate's own Jacobian or one of its derivatives, so all of them are in the first column of
blocks, the *stack*. The matrix is triangular by blocks, and one factorisation serves all parts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from dualad._autodiff.sparse.colouring import greedy
from dualad._autodiff.transforms.sensitivity import Widths
from dualad.errors import DualadError

#: From a time, a lengthened state and directions of the state to each part's derivatives in them
Slopes = Callable[[float, Any, Any], Any]


def band(size: int, below: int | None, above: int | None) -> Any:
    """The pattern of a banded matrix, or None if neither width is given."""
    if below is None and above is None:
        return None
    offsets = range(-min(below or 0, size - 1), min(above or 0, size - 1) + 1)
    return scipy.sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(size, size))


def _couplings(widths: Widths) -> tuple[Any, Any]:
    """The order of each part, and a row `(i, j, k)` where block j of the stack is block (i, k)."""
    orders, triples = np.zeros(1, int), np.zeros((1, 3), int)
    for width, is_series in widths:
        parts = range(1 + width)
        if is_series:
            own = [(i, j, i - j) for i in parts for j in range(i + 1)]
        else:
            own = [(i, i, 0) for i in parts] + [(i, 0, i) for i in parts[1:]]
        orders = np.add.outer(orders, parts if is_series else np.sign(parts)).ravel()
        triples = (triples[:, None] * len(parts) + own).reshape(-1, 3)
    return orders, triples


class Jacobian:
    """`users` gives the rate's own from the time and the state. `pattern` says where it is zero."""

    def __init__(
        self, slopes: Slopes | None, size: int, widths: Widths, users: Any, pattern: Any
    ) -> None:
        self._slopes, self._size, self._users, self.pattern = slopes, size, users, pattern
        orders, self._triples = _couplings(widths)
        self._copies = len(orders)
        #: For each order but 0, its parts, and the blocks by which they act on later ones
        self._stages = []
        for order in range(1, orders.max() + 1):
            parts = np.flatnonzero(orders == order)
            i, j, k = self._triples[
                (self._triples[:, 1] > 0) & (orders[self._triples[:, 2]] == order)
            ].T
            self._stages.append((parts, i, j, np.searchsorted(parts, k)))

    def _ours(self, t: float, row: Any) -> Any:
        assert self._slopes is not None
        size = self._size
        if self.pattern is None:
            return self._slopes(t, row, np.eye(size)).transpose(0, 2, 1).reshape(-1, size)
        pattern = scipy.sparse.csc_array(self.pattern)
        colours = greedy(pattern.indptr, pattern.indices, size)
        seeds = 1.0 * (colours == np.arange(max(colours.max(), 0) + 1)[:, None])
        rows, columns = pattern.indices, np.repeat(np.arange(size), np.diff(pattern.indptr))
        entries = self._slopes(t, row, seeds)[:, colours[columns], rows]
        rows = np.add.outer(size * np.arange(self._copies), rows)
        places = rows.ravel(), np.tile(columns, self._copies)
        return scipy.sparse.csr_array((entries.ravel(), places), (self._copies * size, size))

    def stack(self, t: float, row: Any) -> Any:
        """Dense, or sparse if a pattern is known."""
        size, own = self._size, self._users
        if own is None:
            stack = self._ours(t, row)
        else:
            own = own(t, row[:size]) if callable(own) else own
            self.pattern = own if scipy.sparse.issparse(own) else None
            own = np.atleast_2d(own) if self.pattern is None else own
            if own.shape != (size, size):
                raise ValueError(f"`jac` must have shape {(size, size)}, not {own.shape}")
            if self._copies == 1:
                return own
            try:
                stack = self._ours(t, row)
            except DualadError:  # The function has no second derivatives.
                stack = scipy.sparse.csr_array((self._copies * size, size))
                stack = stack.toarray() if self.pattern is None else stack
        own, rest = stack[:size] if own is None else own, stack[size:]
        entries = rest if self.pattern is None else rest.data
        entries[~np.isfinite(entries)] = 0.0
        return (
            np.concatenate([own, rest])
            if self.pattern is None
            else scipy.sparse.vstack([own, rest], "csr")
        )

    def whole(self, t: float, row: Any) -> Any:
        """The square matrix, for a solver that factorises it by itself."""
        stack, size, (i, j, k) = self.stack(t, row), self._size, self._triples.T
        if scipy.sparse.issparse(stack):
            blocks = np.full((self._copies, self._copies), None)
            for place, block in zip(zip(i, k, strict=True), j, strict=True):
                blocks[place] = scipy.sparse.csr_array(stack)[block * size : (block + 1) * size]
            return scipy.sparse.block_array(blocks, format="csc")
        matrix = np.zeros((self._copies, size, self._copies, size))
        matrix[i, :, k] = stack.reshape(-1, size, size)[j]
        return matrix.reshape(self._copies * size, -1)

    def banded(self, t: float, row: Any, below: int | None, above: int | None) -> Any:
        """The diagonal blocks in LSODA's packed form, which has no room for the others."""
        if self._users is not None:
            return np.tile(np.atleast_2d(self._users(t, row[: self._size])), self._copies)
        own = self._ours(t, row)[: self._size].tocoo()
        packed = np.zeros(((below or 0) + (above or 0) + 1, self._size))
        packed[own.row - own.col + (above or 0), own.col] = own.data
        return np.tile(packed, self._copies)

    def factorised(self, stack: Any) -> tuple[Callable[[Any], Any], Any, Any]:
        """A solver for the first block of `stack`, with that stack and the rest of it."""
        own, rest = stack[: self._size], stack[self._size :]
        if scipy.sparse.issparse(stack):
            return scipy.sparse.linalg.splu(own.tocsc()).solve, stack, rest
        factors, pivots = scipy.linalg.lu_factor(own)
        substitute = scipy.linalg.get_lapack_funcs("getrs", (factors,))
        return lambda b: substitute(factors, pivots, b)[0], stack, rest

    def solved(self, factorised: tuple[Callable[[Any], Any], Any, Any], b: Any) -> Any:
        """The solution with the square matrix that has such a stack, one order after another."""
        (solve, stack, rest), size = factorised, self._size
        x = b.reshape(-1, size)
        x[0] = solve(x[0])
        b[size:] -= rest @ x[0]
        if len(self._stages) == 1:
            x[1:] = solve(x[1:].T).T
            return b
        for parts, i, j, k in self._stages:
            x[parts] = solve(x[parts].T).T
            if i.size:
                np.subtract.at(x, i, (stack @ x[parts].T).reshape(self._copies, size, -1)[j, :, k])
        return b


@functools.cache
def staggered(method: type) -> type:
    """SciPy's `BDF` or `Radau`, with a `Jacobian` for `jac`, and its stack for their matrix."""

    class Staggered(method):  # type: ignore[misc]
        def __init__(self, fun: Any, t0: float, y0: Any, *more: Any, jac: Jacobian, **options: Any):
            self._jacobian, stack = jac, jac.stack(t0, y0)
            is_sparse = scipy.sparse.issparse(stack)
            unit = scipy.sparse.eye_array if is_sparse or len(y0) > 200 else np.eye
            super().__init__(fun, t0, y0, *more, jac=unit(len(y0)), **options)
            self.I = (
                scipy.sparse.eye_array(*stack.shape, format="csr")
                if is_sparse
                else np.eye(*stack.shape)
            )
            self.J, self.njev, self.solve_lu = stack, 1, jac.solved
            self.jac, self.lu = self._stack, self._factorised

        def _stack(self, t: float, row: Any, _: Any = None) -> Any:
            self.njev += 1
            return self._jacobian.stack(t, row)

        def _factorised(self, stack: Any) -> Any:
            self.nlu += 1
            return self._jacobian.factorised(stack)

    return Staggered
