"""The primitives that solve linear systems, and the determinant."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_array
from dualad._autodiff.sparse.links import Mixing
from dualad._autodiff.transforms.passes import transpose
from dualad._core.values import Linearization, Number, Primitive, Shape, defensive_copy, lift
from dualad._linalg import elimination
from dualad._numpy.composing import constant, has_numbers, numbers_of
from dualad._rules.chain import ACCUMULATE, STRONG_MULTIPLY, Trait
from dualad._rules.contractions import STRONG_MATMUL, Weighted
from dualad._rules.elementwise import m
from dualad._rules.structure import Mapping, Move, align, align_rows, broadcast, unbroadcast

#: Up to this order, cofactors are the determinants of minors.
_SMALL = 5


class System(Primitive):
    """Solves for `x`. The operands are the matrices that define the system, then its right side.

    times: the left side, from tangents of those matrices (or None) and `x`.
    transposed: solves the transposed system, given this one's operands.
    """

    traits = Trait.SMOOTH
    raises = np.linalg.LinAlgError
    has_library = True

    def __init__(
        self,
        name: str,
        evaluate: Callable[..., Number],
        times: Callable[..., Number],
        transposed: Callable[..., Number],
        composite: Callable[..., Number] | None = None,
    ) -> None:
        super().__init__(name, evaluate)
        self.times, self.transposed, self.next_term = times, transposed, self._next_term
        if composite is not None:
            self.composite = lambda *args: as_array(composite(*map(wrap_writable, args[:-1])))

    def __call__(self, *args: Any) -> Any:
        return wrap_writable(self.bind(list(map(as_array, args))))

    def result_shape(self, shapes: Sequence[Shape], params: None) -> Shape:
        return (*np.broadcast_shapes(*(shape[:-2] for shape in shapes)), *shapes[-1][-2:])

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        return self.bind(align_rows(args, batched))

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return Solved(self, list(map(defensive_copy, args[:-1])), args[-1].shape, result, active)

    def residual(self, changes: Sequence[Any], x: Number) -> Number:
        """What changes of the matrices take from the right side."""
        return STRONG_MULTIPLY(self.times(*map(wrap_writable, changes), wrap_writable(x)), -1)

    def _next_term(self, operands: Sequence[Sequence[Number]], x: Sequence[Number]) -> Number:
        *matrices, right = operands
        k, total = len(x), right[-1]
        for j in range(1, k + 1):
            changes = [a[j] for a in matrices]
            if x[k - j] is not None and any(a is not None for a in changes):
                residual = self.residual(changes, x[k - j])
                total = residual if total is None else ACCUMULATE(total, residual)
        if total is None:
            return None
        return self.bind([*(a[0] for a in matrices), broadcast(total, x[0].shape)])


class Solved(NamedTuple):
    """The derivative of a `System`: the same system, with another right side."""

    system: System
    matrices: list[Number]
    right_shape: Shape
    x: Number
    active: Sequence[bool]

    def mixes(self, operand: int) -> Mixing:
        is_right_side = operand == len(self.matrices) == 1
        return Mixing((-2,), 0) if is_right_side else Mixing((-2, -1), 2)

    def _residual(self, *tangents: Any) -> Number:
        return self.system.residual(tangents, self.x)

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        shapes = *(a.shape for a in self.matrices), self.right_shape
        pairs = zip(tangents, shapes, strict=True)
        *changes, right = (t if t is None else align(t, s, self.x.ndim) for t, s in pairs)
        if any(self.active[:-1]):
            residual = self._residual(*changes)
            right = residual if right is None else ACCUMULATE(right, residual)
        return self.system.bind([*self.matrices, broadcast(right, lead + self.x.shape)])

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        y = as_array(
            self.system.transposed(*map(wrap_writable, self.matrices), wrap_writable(cotangent))
        )
        wanted = [a if ours else None for a, ours in zip(self.matrices, self.active, strict=False)]
        if any(self.active[:-1]):
            wanted = transpose(self._residual, wanted, y, lead)
        return [
            *wanted,
            unbroadcast(y, self.x.shape, self.right_shape) if self.active[-1] else None,
        ]


def by_columns(solve: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Extend a solver of one system to stacks. A matrix that they share is factorised once."""

    def stacked(a: Any, b: Any) -> Any:
        if math.prod(a.shape[:-2]) != 1:
            each = np.vectorize(solve, [np.result_type(a, b)], signature="(i,j),(n,k)->(n,k)")
            return each(a, b)
        b = np.moveaxis(b.reshape((1,) * (a.ndim - b.ndim) + b.shape), -2, 0)
        x = solve(a.reshape(a.shape[-2:]), b.reshape(len(b), math.prod(b.shape[1:])))
        return np.moveaxis(x.reshape(b.shape), 0, -2)

    return stacked


def _solve(a: Any, b: Any) -> Any:
    if a.ndim == 2 and b.ndim > 2:
        return by_columns(np.linalg.solve)(a, b)
    return np.linalg.solve(a, b)


def _substitution(lower: bool) -> Callable[[Any, Any], Any]:
    def solve(a: Any, b: Any) -> Any:
        try:
            from scipy.linalg import solve_triangular
        except ImportError:  # the rules of np.linalg.cholesky and qr need it all the same
            return np.linalg.solve(a, b)
        return solve_triangular(a, b, lower=lower, check_finite=False)

    return by_columns(solve)


SOLVE: System = System(
    "solve", _solve, STRONG_MATMUL, lambda a, b: SOLVE(a.mT, b), elimination.solve
)
#: These two take a matrix whose other triangle is zero.
SOLVE_LOWER: System = System(
    "solve_lower",
    _substitution(lower=True),
    STRONG_MATMUL,
    lambda a, b: SOLVE_UPPER(a.mT, b),
    elimination.solve_lower,
)
SOLVE_UPPER: System = System(
    "solve_upper",
    _substitution(lower=False),
    STRONG_MATMUL,
    lambda a, b: SOLVE_LOWER(a.mT, b),
    elimination.solve_upper,
)


def inverse(a: Any) -> Any:
    return SOLVE(a, np.eye(a.shape[-1], dtype=a.dtype))


class _OfMatrix(Mapping):
    """A number for each matrix, as a 1 x 1 matrix. `weights` gives its gradient."""

    traits = Trait.NONE
    has_library = True

    def __init__(self, name: str, evaluate: Any, composite: Any, weights: Any) -> None:
        super().__init__(name, lambda a, _: np.asarray(evaluate(a))[..., None, None])
        self.composite = lambda a, _: as_array(composite(wrap_writable(a)))
        self._weights = weights
        self.differentiable = weights is not None

    def of(self, a: Any) -> Any:
        return wrap_writable(self.bind((as_array(a),), Move(a.shape[-2:], (1, 1))))[..., 0, 0]

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Move
    ) -> Linearization:
        return Weighted(as_array(self._weights(wrap_writable(args[0]))), params)


def _by_minors(a: Any, rows: int) -> Any:
    """The cofactors of the first `rows` rows. No division: right for singular matrices too."""
    n = a.shape[-1]
    if n == 1:
        return np.ones(a.shape, a.dtype)
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    minors = DET.of(a[..., others[:rows, None, :, None], others[None, :, None, :]])
    return np.where(np.add.outer(np.arange(rows), np.arange(n)) % 2 == 0, minors, -minors)


def _determinant(a: Any) -> Any:
    if a.shape[-1] <= 3:
        return np.sum(a[..., :1, :] * _by_minors(a, 1), -1, keepdims=True)
    return np.prod(elimination.signed_pivots(a), -1, keepdims=True)


def _cofactors(a: Any) -> Any:
    """det(a) times the inverse, transposed, but right to every order where `a` is singular.

    If `shift` has rank k, the cofactors of a + t * shift are a polynomial in t of degree k at
    most. So they can be interpolated, exactly, from values of t at which the matrix is regular.
    """
    if a.shape[-1] <= _SMALL:
        return _by_minors(a, a.shape[-1])
    if not has_numbers(a):
        return _cofactors_unless_singular(a)
    shift, rank = _regulariser(numbers_of(a))
    if not rank:
        return DET.of(a)[..., None, None] * inverse(a).mT
    count = 2 * (rank // 2 + 1)
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    total = 0
    for i, t in enumerate(nodes.tolist()):
        others, moved = np.delete(nodes, i), a + t * shift
        weight = float(np.prod(others / (others - t)))
        total = total + weight * DET.of(moved)[..., None, None] * inverse(moved).mT
    return total


def _cofactors_unless_singular(a: Any) -> Any:
    """At a singular matrix they and their derivatives are NaN, or over intervals unbounded."""
    det = DET.of(a)[..., None, None]
    anything = wrap_writable(m.neglected(lift(math.inf, as_array(a))))
    unknown = anything * np.exp(np.sum(a, (-2, -1), keepdims=True))
    return np.where(constant(det) == 0, unknown, det * inverse(a).mT)


def _regulariser(a: Any) -> tuple[Any, int]:
    """A matrix that fills the null space of `a`, and its rank."""
    if not np.isfinite(a).all():
        return None, 0
    rows = np.max(abs(a), -1, keepdims=True)
    rows[rows == 0] = 1
    columns = np.max(abs(a / rows), -2, keepdims=True)
    columns[columns == 0] = 1
    balanced, least = a / rows / columns, 1000 * np.finfo(a.dtype).eps
    if np.all(np.linalg.svdvals(balanced) > least):
        return None, 0
    u, s, vh = np.linalg.svd(balanced)
    null = s <= least
    size = np.min(s, -1, keepdims=True, where=~null, initial=1)
    return rows * ((u * (size * null)[..., None, :]) @ vh) * columns, int(null.sum(-1).max())


def _log_determinant(a: Any) -> Any:
    sign, log = np.linalg.slogdet(a)
    return log + 1j * np.angle(sign) if np.iscomplexobj(a) else log


def _log_of_pivots(a: Any) -> Any:
    pivots = elimination.signed_pivots(a)
    return np.sum(np.log(pivots if np.iscomplexobj(a) else abs(pivots)), -1, keepdims=True)


def _inverse_or_nan(a: Any) -> Any:
    try:
        return inverse(a).mT
    except np.linalg.LinAlgError:  # slogdet itself takes a singular matrix
        singular = (np.linalg.slogdet(numbers_of(a))[0] == 0)[..., None, None]
        return np.where(singular, np.nan, inverse(np.where(singular, np.eye(a.shape[-1]), a)).mT)


DET: _OfMatrix = _OfMatrix("det", np.linalg.det, _determinant, _cofactors)
DET.traits = Trait.SMOOTH
#: log |det| of a real matrix; for a complex one, the imaginary part is the phase.
LOG_DET = _OfMatrix("slogdet", _log_determinant, _log_of_pivots, _inverse_or_nan)
LOG_DET.kink = lambda a, y: np.isinf(y)
SIGN_OF_DET = _OfMatrix(
    "slogdet's sign",
    lambda a: np.linalg.slogdet(a)[0],
    lambda a: np.prod(np.sign(elimination.signed_pivots(a)), -1, keepdims=True),
    None,
)
