"""Products of SciPy's sparse matrices, which are constants, with traced arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._array.convert import as_array
from dualad._core.values import Number
from dualad._rules.elementwise import m
from dualad._rules.structure import SCATTER, TAKE, Positions, permute
from dualad.errors import no_rule


def is_sparse(x: Any) -> bool:
    return hasattr(type(x), "tocoo")


def _times_rows(matrix: Any, rows: Number) -> Number:
    """`matrix` times each vector along the last axis of `rows`."""
    if matrix.ndim != 2 or rows.shape[-1:] != matrix.shape[1:]:
        raise ValueError(f"a sparse matrix of shape {matrix.shape} does not fit its factor")
    entries = matrix.tocoo()
    picked = TAKE(rows, matrix.shape[1:], entries.col.shape, Positions(entries.col.copy()))
    terms = m.multiply(picked, np.asarray(entries.data))
    return SCATTER(terms, entries.row.shape, matrix.shape[:1], Positions(entries.row.copy()))


def with_sparse(name: str, *inputs: Any) -> Number:
    """The ufunc `name`. For the old `spmatrix`, `*` is the matrix product."""
    is_old = any(hasattr(x, "getH") for x in inputs)
    if name != "matmul" and not (name == "multiply" and is_old and all(map(np.ndim, inputs))):
        raise no_rule(f"{name} of a traced value and a sparse matrix (it has one for `@`)")
    a, b = inputs
    if is_sparse(b):
        return _times_rows(b.T, as_array(a))
    x = as_array(b)
    return _times_rows(a, x) if x.ndim < 2 else permute(_times_rows(a, permute(x, (1, 0))), (1, 0))
