"""Where a ufunc meets a sparse matrix, which has arithmetic of its own."""

from __future__ import annotations

from typing import Any


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix, or a traced `np.matrix` that one has given."""
    return hasattr(type(x), "tocoo") or hasattr(type(x), "_is_matrix")


def with_sparse(name: str, *inputs: Any) -> Any:
    """The ufunc `name`. For the old `spmatrix`, `*` is the matrix product."""
    from dualad.scipy.sparse._matrix import applied  # SciPy is there, since one of these is its.

    return applied(name, *inputs)
