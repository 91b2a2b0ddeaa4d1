"""The primitives that only SciPy can compute: two kinds of `System`, and functions of a matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg as theirs

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._core.values import Linearization, Number, Primitive, Shape
from dualad._linalg.systems import System, by_columns
from dualad._numpy.composing import constant
from dualad._rules.chain import Trait
from dualad._rules.contractions import STRONG_MATMUL


def shifted(x: Any, by: int, axis: int) -> Any:
    """Element i is x[i + by], or 0 beyond the ends."""
    source = np.arange(x.shape[axis]) + by
    inside = ((source >= 0) & (source < len(source))).reshape(-1, *[1] * (-axis - 1))
    return np.where(inside, np.take(x, source, axis, mode="clip"), 0.0)


@functools.lru_cache(maxsize=64)
def banded(below: int, above: int) -> System:
    offsets = list(enumerate(range(-above, below + 1)))  # of a band's rows from their columns

    def times(bands: Any, x: Any) -> Any:
        return sum(shifted(bands[..., i, :, None] * x, -by, -2) for i, by in offsets)

    def transposed(bands: Any, b: Any) -> Any:
        turned = [shifted(bands[..., i, :], -by, -1) for i, by in reversed(offsets)]
        return banded(above, below)(np.stack(turned, -2), b)

    solver = functools.partial(theirs.solve_banded, (below, above), check_finite=False)
    return System("solve_banded", by_columns(solver), times, transposed)


def _sylvester_times(a: Any, b: Any, x: Any) -> Any:
    terms = [STRONG_MATMUL(*pair) for pair in ((a, x), (x, b)) if all(v is not None for v in pair)]
    return sum(map(wrap_writable, terms))


def _sylvester(*matrices: Any) -> Any:
    """In one type: SciPy would pair the real Schur form of a real matrix with complex routines."""
    dtype = np.result_type(*matrices)
    return theirs.solve_sylvester(*(x.astype(dtype) for x in matrices))


SYLVESTER: System = System(
    "solve_sylvester",
    np.vectorize(_sylvester, signature="(m,m),(n,n),(m,n)->(m,n)"),
    _sylvester_times,
    lambda a, b, q: SYLVESTER(a.mT, b.mT, q),
)


class MatrixFunction(Primitive):
    """The function of [[A, E], [0, A]] holds the derivative at A along E as its upper right."""

    traits = Trait.NONE

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__(function.__name__, self._of_each)
        self._function, self.next_term = function, self._next_term
        self.traceable = function is theirs.expm  # whether the others are real depends on `a`

    def _of_each(self, a: Any) -> Any:
        return self._function(a) if a.ndim == 2 else np.stack([self._of_each(x) for x in a])

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return shapes[0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return _Frechet(self, args[0])

    def _next_term(self, operands: Sequence[Sequence[Number]], result: Sequence[Number]) -> Number:
        """The function of the block Toeplitz matrix of a series' terms is that of its result's.

        Its error is relative to its largest block, so t is scaled to make the wanted one large.
        """
        terms: list[Any] = [x if x is None else wrap_writable(x) for x in operands[0]]
        a, k = terms[0], len(result)
        if self._function is theirs.expm:
            reach: Any = k
        else:  # how far the matrix is from one at which the function is singular
            reach = np.linalg.svdvals(constant(a))[..., -1:, None]
        rate = 0.0
        for j, term in enumerate(terms):
            if j and term is not None:
                size = np.max(np.sum(abs(constant(term)), -1, keepdims=True), -2, keepdims=True)
                rate = np.maximum(rate, (size / reach) ** (1 / j))
        scale, zero = 1 / np.where(rate > 0, rate, 1.0), np.zeros(a.shape, a.dtype)
        row = [zero if x is None else x * scale**j for j, x in enumerate(terms)]
        matrix = as_array(np.block([[zero] * i + row[: k + 1 - i] for i in range(k + 1)]))
        return wrap_writable(self.bind((matrix,)))[..., : a.shape[-1], -a.shape[-1] :] / scale**k


def _along(function: MatrixFunction, a: Any, e: Any) -> Number:
    """The derivative at `a` along `e`."""
    a, n = np.broadcast_to(a, e.shape), e.shape[-1]
    # At the size of A, E disturbs the routine's choice of scaling least.
    sizes = [np.max(abs(constant(x)), (-2, -1), keepdims=True) for x in (a, e)]
    scale = np.where((sizes[0] > 0) & (sizes[1] > 0), sizes[0] / sizes[1], 1.0)
    both = as_array(np.block([[a, e * scale], [np.zeros(e.shape, e.dtype), a]]))
    return as_array(wrap_writable(function.bind((both,)))[..., :n, n:] / scale)


class _Frechet(NamedTuple):
    function: MatrixFunction
    a: Number

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return _along(self.function, wrap_writable(self.a), wrap_writable(tangents[0]))

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [_along(self.function, wrap_writable(self.a).mT, wrap_writable(cotangent))]


class _BySquareRoot(MatrixFunction):
    """A function with a branch cut. Its derivatives go by way of a square root of the matrix.

    Rounding would put the doubled eigenvalues of a block matrix on either side of the cut. The
    root is taken from the result, so it is on the result's side, and its own eigenvalues lie in
    the right half plane.
    """

    def root(self, result: Any) -> Any:
        raise NotImplementedError

    def from_root(self, root: Any, change: Any) -> Number:
        """The change of the result, from that of the root."""
        raise NotImplementedError

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return _ThroughRoot(self, result)

    def _root_terms(self, terms: Sequence[Any], known: Sequence[Any]) -> list[Any]:
        """The series of the root, as long as `terms`, from its `known` first terms."""
        roots: list[Any] = [x if x is None else wrap_writable(x) for x in known]
        zero = np.zeros(roots[0].shape, roots[0].dtype)
        for k in range(len(roots), len(terms)):
            rest = zero if terms[k] is None else wrap_writable(terms[k]) + zero
            for a, b in zip(roots[1:], reversed(roots[1:]), strict=True):
                rest = rest if a is None or b is None else rest - a @ b
            roots.append(SYLVESTER(roots[0], roots[0], rest))
        return roots


class _SquareRoot(_BySquareRoot):
    def root(self, result: Any) -> Any:
        return result

    def from_root(self, root: Any, change: Any) -> Number:
        return as_array(change)

    def _next_term(self, operands: Sequence[Sequence[Number]], result: Sequence[Number]) -> Number:
        return as_array(self._root_terms(operands[0], result)[-1])


class _Logarithm(_BySquareRoot):
    def root(self, result: Any) -> Any:
        return wrap_writable(EXPM.bind((as_array(result / 2),)))

    def from_root(self, root: Any, change: Any) -> Number:
        return _along(self, root, 2 * change)

    def _next_term(self, operands: Sequence[Sequence[Number]], result: Sequence[Number]) -> Number:
        roots = self._root_terms(operands[0], [self.root(wrap_writable(result[0]))])
        return as_array(2 * super()._next_term([roots], result))


class _ThroughRoot(NamedTuple):
    function: _BySquareRoot
    result: Number

    def _along(self, result: Any, e: Any) -> Number:
        root = self.function.root(result)
        return self.function.from_root(root, SYLVESTER(root, root, e))

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        return self._along(wrap_writable(self.result), wrap_writable(tangents[0]))

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        return [self._along(wrap_writable(self.result).mT, wrap_writable(cotangent))]


EXPM, LOGM, SQRTM = MatrixFunction(theirs.expm), _Logarithm(theirs.logm), _SquareRoot(theirs.sqrtm)
EXPM.traits = Trait.SMOOTH
