"""Twins of `scipy.sparse`: matrices whose entries are traced."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any

import numpy as np
import scipy.sparse as theirs

from dualad.scipy._twins import TWINS, otherwise_from, stand_in
from dualad.scipy.sparse import linalg as linalg
from dualad.scipy.sparse._classes import PUBLIC, borrowed, without_handles
from dualad.scipy.sparse._declaring import sparse_twin
from dualad.scipy.sparse._matrix import (
    CLASSES,
    FORMATS,
    Numbering,
    TracedSparse,
    dense,
    is_matrix,
    lifted,
)

#: The functions that only place the entries of their first argument
_PLACING = "block_array block_diag bmat diags diags_array hstack spdiags tril triu vstack".split()
#: Those whose result is plain, but may meet traced values later
_PLAIN = "eye eye_array identity load_npz rand random random_array".split()
_TESTS = ["issparse", "isspmatrix", *(f"isspmatrix_{name}" for name in FORMATS)]

__all__ = sorted(
    [*(kind.__name__ for kind in PUBLIC), *_PLACING, *_PLAIN, *_TESTS, "find", "kron", "kronsum"]
)
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _placing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    bound, numbering = inspect.signature(function).bind(*args, **kwargs), Numbering()
    given = bound.arguments
    first, dtype = next(iter(given)), given.get("dtype")
    given.update({name: without_handles(x) for name, x in given.items() if name != first})
    given.update({first: numbering(given[first])}, **({} if dtype is None else {"dtype": None}))
    result = numbering.resolved(function(*bound.args, **bound.kwargs))
    return result if dtype is None else result.astype(dtype, copy=False)


def _test(function: Any, x: Any) -> bool:
    return function(x._kind((1, 1)) if isinstance(x, TracedSparse) else x)


def _sparse(x: Any, is_old: bool) -> TracedSparse:
    return lifted(x if is_matrix(x) else PUBLIC[CLASSES["coo", is_old]](np.atleast_2d(dense(x))))


def _pair(a: Any, b: Any) -> tuple[TracedSparse, TracedSparse, bool]:
    """Both as sparse matrices, and whether SciPy's result is of the old kind."""
    is_old = not any(is_matrix(x) and not lifted(x)._is_old for x in (a, b))
    return _sparse(a, is_old)._as_2d(False), _sparse(b, is_old)._as_2d(False), is_old


@sparse_twin(theirs.kron)
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    a, b, is_old = _pair(A, B)
    shape = tuple(map(operator.mul, a.shape, b.shape))
    rows, columns = (
        i[:, None] * n + j for i, j, n in zip(a._coords, b._coords, b.shape, strict=True)
    )
    places, entries = (rows * shape[1] + columns).ravel(), np.outer(a._entries, b._entries).ravel()
    # Without a format SciPy may choose `bsr`, whose storage a traced matrix does not show.
    kind = CLASSES[format or ("bsr" if 2 * len(b._places) >= np.prod(b.shape) else "coo"), is_old]
    result = TracedSparse(kind, shape, places, entries, True)
    return result if result.format == "coo" else result._summed()


@sparse_twin(theirs.kronsum)
def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    a, b, is_old = _pair(A, B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError("A and B must be square")
    first, second = (theirs.eye_array(x.shape[0], dtype=x.dtype) for x in (b, a))
    total = kron(first, a, "coo") + kron(b, second, "coo")
    return total._summed(CLASSES[format or "csr", is_old])


@sparse_twin(theirs.find)
def find(A: Any) -> Any:
    entries = _sparse(A, False)._summed(theirs.coo_array)
    entries.eliminate_zeros()
    return entries.row, entries.col, entries.data


stand_in(*PUBLIC)(borrowed)
for _kind, _ours in PUBLIC.items():
    globals()[_kind.__name__] = TWINS[id(_kind)] = _ours
for _name in (*_PLACING, *_PLAIN, *_TESTS):
    _function = getattr(theirs, _name)
    _form = _test if _name in _TESTS else _placing
    _partial = functools.partial(_form, _function)
    _partial.__module__, _partial.__doc__ = __name__, None
    globals()[_name] = sparse_twin(_function)(_partial)
