"""Twins of `scipy.sparse.linalg`, for traced matrices and right sides."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from dualad._array.convert import as_array
from dualad._autodiff.transforms.sensitivity import depth, floats_of
from dualad._core.values import is_tracer
from dualad._numpy.composing import has_numbers
from dualad.errors import no_rule
from dualad.scipy import linalg as dense_linalg
from dualad.scipy._implicit import unknown_change
from dualad.scipy._solving import for_scipy
from dualad.scipy._twins import TWINS, otherwise_from, stand_in
from dualad.scipy.sparse import _matrix
from dualad.scipy.sparse._bordered import traced_fit, traced_pair
from dualad.scipy.sparse._classes import PUBLIC
from dualad.scipy.sparse._declaring import for_user, sparse_twin
from dualad.scipy.sparse._direct import Factors, factored, right_side, solved_densely, square
from dualad.scipy.sparse._iterative import Operator, iterate
from dualad.scipy.sparse._matrix import TracedSparse, dense, has_traced, is_matrix, lifted
from dualad.scipy.sparse._operators import LinearOperator, of_matrix

_ITERATIVE = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr".split()
__all__ = [
    *_ITERATIVE,
    *("LinearOperator", "aslinearoperator", "eigsh", "expm", "expm_multiply", "factorized", "inv"),
    *("lsmr", "lsqr", "matrix_power", "norm", "spilu", "splu", "spsolve", "spsolve_triangular"),
]
__getattr__, __dir__ = otherwise_from(theirs, __all__)


def _always(routine: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    """A twin that runs for plain arguments too, since its result or an operator may meet others."""

    @functools.wraps(routine, assigned=("__name__", "__qualname__"))
    def always(*args: Any, **kwargs: Any) -> Any:
        return ours(*args, **kwargs)

    always.__doc__ = f"SciPy's `{routine.__name__}`, differentiable."
    TWINS[id(routine)] = always
    return always


def _compressed(x: Any, like: Any) -> Any:
    """A dense result as SciPy returns it, in the class of `like`."""
    return PUBLIC[lifted(like)._kind](x)


@sparse_twin(theirs.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    a = square(A)
    right = right_side(b, a.shape[0])
    right = right[:, 0] if right.shape[1:] == (1,) else right
    a = a.astype(np.result_type(a.dtype, right.dtype), copy=False)
    is_constant = not has_traced(a._entries)
    is_in_kernel = is_tracer(as_array(right)) and not as_array(right)._primal()._encloses  # type: ignore[union-attr]
    if not has_numbers(a._entries, right) and not (is_constant and is_in_kernel):
        x = solved_densely("spsolve", a, right)
    else:
        try:
            lu = theirs.splu(a._plain(), permc_spec)
        except RuntimeError:
            warnings.warn("Matrix is exactly singular", theirs.MatrixRankWarning, stacklevel=3)
            x = (right + np.sum(a._entries)) * np.nan
        else:
            x = Factors(lu, None if is_constant else a).solve(right)
    if not is_matrix(b) or x.ndim == 1:
        return x
    return _compressed(x, A if is_matrix(A) and A.format == "csr" else a)


@sparse_twin(theirs.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    a, n = square(A), np.shape(A)[0]
    rows, columns = a._coords
    if np.any(rows < columns if lower else rows > columns):
        # SciPy's result then depends on the format, so the other triangle must hold only zeros.
        spare = a._entries[rows < columns if lower else rows > columns]
        if np.any(spare != 0):
            raise no_rule("spsolve_triangular of a matrix that is not triangular")
    kept = (rows > columns if lower else rows < columns) | ((rows == columns) & (not unit_diagonal))
    a = TracedSparse(a._kind, a.shape, a._places[kept], a._entries[kept])
    if unit_diagonal:
        a = a + scipy.sparse.eye_array(n, dtype=a.dtype)
    elif np.any(a.diagonal() == 0):
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    b = right_side(b, n)
    return spsolve(a, b, "NATURAL").reshape(b.shape)


splu = _always(theirs.splu, lambda A, *args, **kw: factored(theirs.splu, A, *args, **kw))
spilu = _always(theirs.spilu, lambda A, *args, **kw: factored(theirs.spilu, A, *args, **kw))
factorized = _always(theirs.factorized, lambda A: factored(theirs.splu, A).solve)
for _name in _ITERATIVE:
    _routine = getattr(theirs, _name)
    globals()[_name] = _always(_routine, functools.partial(iterate, _routine))


@sparse_twin(theirs.inv)
def inv(A: Any) -> Any:
    return spsolve(A, scipy.sparse.eye_array(A.shape[0], dtype=A.dtype))


@sparse_twin(theirs.matrix_power)
def matrix_power(A: Any, power: int) -> Any:
    return _matrix.matrix_power(lifted(A), power)


@sparse_twin(theirs.norm)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not is_matrix(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    x = lifted(x)
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(x._summed()._entries)
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        sums = dense(abs(x).sum(int(abs(ord) != 1)))
        return np.max(sums) if ord > 0 else np.min(sums)
    if isinstance(axis, int) and ord in (None, 1, 2):
        power = ord or 2
        return np.ravel(dense(abs(x).power(power).sum(axis))) ** (1 / power)
    return np.linalg.norm(x.toarray(), ord, axis)


@sparse_twin(theirs.expm)
def expm(A: Any) -> Any:
    result = dense_linalg.expm(dense(A))
    return _compressed(result, A if A.format == "csr" else square(A)) if is_matrix(A) else result


def _exponential_times(a: Any, b: Any, time: Any) -> Any:
    """Taylor's series, in steps so short that it converges to rounding in its derivatives too."""
    name, n = "expm_multiply", a.shape[0]
    shift = floats_of(a.trace(), name) / n
    size = theirs.norm(a._plain() - shift * scipy.sparse.eye_array(n), 1)
    steps = max(math.ceil(size * abs(floats_of(time, name)) / 2), 1)
    span, terms = time / steps, 24 + max(depth(as_array(x)) for x in (a._entries, time))
    for _ in range(steps):
        term = total = b
        for k in range(1, terms):
            term = (a @ term - shift * term) * (span / k)
            total = total + term
        b = total * np.exp(shift * span)
    return b


@sparse_twin(theirs.expm_multiply)
def expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Any:
    if hasattr(A, "matvec"):
        raise no_rule("expm_multiply of a LinearOperator")
    a = square(A)
    b = right_side(B, a.shape[0])
    if all(x is None for x in (start, stop, num, endpoint)):
        result = _exponential_times(a, b, 1.0)
        return _compressed(result, a) if is_matrix(B) else result
    count = 50 if num is None else num
    span = (stop - start) / (count - (endpoint is None or bool(endpoint)))
    states = [_exponential_times(a, b, start)]
    for _ in range(count - 1):
        states.append(_exponential_times(a, states[-1], span))
    return np.stack(states)


def _eigsh(*args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(theirs.eigsh).bind(*args, **kwargs).arguments
    keys = [key for key in ("A", "M", "Minv", "OPinv") if options.get(key) is not None]
    operators = {key: Operator(options[key], "eigsh") for key in keys}
    ones = np.ones(operators["A"].shape[1])
    is_traced = any(has_traced(operators[key](ones)) for key in keys if key in ("A", "M"))
    settings = for_scipy(options, "eigsh") | {key: x.plain for key, x in operators.items()}
    if not is_traced:
        found = theirs.eigsh(**settings)
        return tuple(map(for_user, found)) if isinstance(found, tuple) else for_user(found)
    if options.get("mode", "normal") != "normal":
        raise no_rule(f"eigsh with mode={options['mode']!r}")
    values, vectors = theirs.eigsh(**settings | {"return_eigenvectors": True})
    pairs = [
        traced_pair("eigsh", operators["A"], operators.get("M"), value, vector)
        for value, vector in zip(values, vectors.T, strict=True)
    ]
    both = np.stack(pairs, 1)
    if options.get("return_eigenvectors", True):
        return both[-1], both[:-1]
    # Without the vectors, SciPy has the values in another order.
    ranks = np.argsort(np.argsort(theirs.eigsh(**settings)))
    return both[-1][np.argsort(values)[ranks]]


eigsh = _always(theirs.eigsh, _eigsh)


def _fit(routine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The norms and estimates that follow `x` in the result have NaN for their derivatives."""
    name, options = routine.__name__, inspect.signature(routine).bind(*args, **kwargs).arguments
    a = Operator(options.pop("A"), name)
    x, *rest = routine(a.plain, **for_scipy(options, name))
    if not has_traced((a(x), options)):
        return for_user(x), *rest
    start = 0.0 if options.get("x0") is None else dense(options["x0"])
    x = traced_fit(name, a, np.ravel(dense(options["b"])), options.get("damp", 0.0), start, x)
    unknown = np.sum(unknown_change(x))
    return x, *rest[:2], *(y + unknown for y in rest[2:])


lsmr, lsqr = (_always(x, functools.partial(_fit, x)) for x in (theirs.lsmr, theirs.lsqr))


@sparse_twin(theirs.aslinearoperator)
def aslinearoperator(A: Any) -> Any:
    return of_matrix(A)


stand_in(theirs.SuperLU)(Factors)
TWINS[id(theirs.LinearOperator)] = LinearOperator
