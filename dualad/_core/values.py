"""Values, and the primitives that act on them.

A *number* is a plain scalar or array, or a `Value`: an immutable scalar or array that belongs to
a level. Values of a *mode* (`Dual`, `Adjoint`) wrap numbers of lower levels. Values of a *domain*
(intervals, mpf, graph nodes) sit at the bottom, as plain numbers do. `Primitive.bind` hands an
operation to the highest level among its operands, which peels itself off and binds it again.

Users hold arrays through a mutable `Handle`; nothing below the frontend sees mutation.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from dualad._core.levels import Level

#: One of NumPy's own scalars or arrays, on which a primitive's `evaluate` works
Plain: TypeAlias = "np.ndarray[Any, Any] | np.number[Any] | np.bool_"
#: An immutable scalar or array with a shape and a dtype. A `Handle` is no number, nor is a `float`.
Number: TypeAlias = "Value | Plain"
#: What a primitive takes. It reads a handle, and a Python scalar is weak in NumPy's promotion.
#: To stay weak, such a scalar passes for a number in `bind` and in the functions below it.
Operand: TypeAlias = "Number | Handle | complex"
Shape: TypeAlias = tuple[int, ...]

FLOAT64 = np.dtype(np.float64)


class Value:
    """An immutable number of some level."""

    __slots__ = ()
    _level: Level
    #: Whether it stands for a set of numbers, as an interval does and a tracer over boxes
    _encloses = False
    #: Whether, as an exponent, it can stand for a whole number, which allows a negative base
    _may_be_whole = False

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    if TYPE_CHECKING:  # `ArrayLike` defines these. An operator gives a handle for an array.

        @property
        def ndim(self) -> int: ...
        @property
        def size(self) -> int: ...
        def __add__(self, other: Any) -> Any: ...
        def __radd__(self, other: Any) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __rsub__(self, other: Any) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __rmul__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...
        def __rtruediv__(self, other: Any) -> Any: ...
        def __pow__(self, other: Any) -> Any: ...
        def __rpow__(self, other: Any) -> Any: ...
        def __matmul__(self, other: Any) -> Any: ...
        def __rmatmul__(self, other: Any) -> Any: ...
        def __and__(self, other: Any) -> Any: ...
        def __or__(self, other: Any) -> Any: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __lt__(self, other: Any) -> Any: ...
        def __le__(self, other: Any) -> Any: ...
        def __gt__(self, other: Any) -> Any: ...
        def __ge__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...
        def __abs__(self) -> Any: ...
        def __invert__(self) -> Any: ...
        def __float__(self) -> float: ...
        def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]: ...
        def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any: ...

    def _apply(self, primitive: Primitive, args: Sequence[Number], params: Any) -> Number:
        """Carry out `primitive`. No operand has a higher level than this value's."""
        raise NotImplementedError

    def _constant(self, plain: Number) -> Number:
        """`plain` as a number of the domain at the bottom of this value, in its precision."""
        raise NotImplementedError

    def _admitted(self, x: Number) -> Number:
        """As `_constant`, but in a domain with several types `x` keeps its own."""
        return self._constant(x)

    def _element(self, position: int) -> Number | None:
        """The element at a flat position, if there is a quicker way to it than `take`."""
        return None

    def _primal(self) -> Number:
        """The number of a domain, or the plain number, under all modes."""
        return self

    def _promoted(self, domain: Value) -> Value:
        """This value with its bottom lifted into `domain`, which lies below its own level."""
        return self

    def _plain(self) -> Any:
        """A domain's value as plain numbers, for an index or a search; raises if it has none."""
        raise NotImplementedError

    def _as_index(self) -> Any:
        """As `_plain`, when it is Python or NumPy that wants the numbers, for a plain array."""
        return self._plain()

    def _outside(self) -> Any:
        """What the user gets for this value outside all transforms, if not the value itself."""
        return self

    def _identity(self) -> Hashable:
        """While two values live, theirs are equal only if they are the same number."""
        return id(self)

    def __copy__(self) -> Value:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Value:
        return self


class Traced(Value):
    """A value that stands for a variable of a graph, and so has no numbers.

    This is all that the strata below the compiler know of its tracers.
    """

    __slots__ = ()

    @property
    def _is_at_one_point(self) -> bool:
        """Whether its graph is a whole program, which `jit` runs, and not the row of a batch."""
        raise NotImplementedError

    @property
    def _is_loop_index(self) -> bool:
        """Whether it is a whole number that a loop of a whole program varies."""
        raise NotImplementedError

    def _by_host(self, name: str, function: Callable[..., Any], args: Sequence[Number]) -> Number:
        """In a whole program: a call of `function` on the plain numbers of `args`, as they come.

        The result has no derivative. Its type and its shape must be the same for all of them.
        """
        raise NotImplementedError

    def _note_checkpoint(self) -> None:
        """The user wants memory to be saved, at the price of time."""
        raise NotImplementedError

    def _afresh(self) -> AbstractContextManager[None]:
        """Inside this block, an operation is not taken for an equal one from before it."""
        raise NotImplementedError

    def _require(self, condition: Number) -> None:
        """A row in which `condition` is false anywhere is run by the function itself."""
        raise NotImplementedError

    def _raise_unless(self, condition: Number, error: Exception) -> None:
        """As `_require`, for an operation that intervals carry out where floats raise `error`."""
        raise NotImplementedError

    def _may_fork(self) -> Number:
        """Undecided for a box that Python's branches so far have split, and false for any other."""
        raise NotImplementedError

    def _bounds(self) -> tuple[int, int]:
        """The least and the greatest value that this integer can have."""
        raise NotImplementedError

    def _distance_from(self, other: Number) -> int | None:
        """For integers: this one less `other`, if that is known to be a constant."""
        raise NotImplementedError

    def _is_same_number(self, other: Number) -> bool:
        """Whether `other` is known to equal it, also where they are enclosed by intervals."""
        raise NotImplementedError

    def _as_numpy(self) -> Traced:
        """This value as NumPy's kind of scalar, if it stands for one of Python's."""
        return self

    def _as_python(self, bounds: tuple[int, int] | None = None) -> Traced:
        """This scalar as a Python `bool`, `int` or `float`, which is weak in promotion."""
        raise NotImplementedError


class Remote:
    """A plain array that lies on a device. `np.asarray` copies it to the host."""

    shape: Shape
    dtype: np.dtype[Any]

    def copy(self) -> Any:
        raise NotImplementedError


def on_host(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Remote) else x


class Handle:
    """A mutable name for a value."""

    __slots__ = ()

    def _read(self) -> Number:
        raise NotImplementedError


class Linearization(Protocol):
    """The derivative of one application of a primitive, as a linear map.

    Tangents and cotangents may have leading axes beyond their value's: many directions at once.
    `None` stands for an exact zero. `checkpoint` compares two runs by what their maps hold: the
    fields of a tuple, or else what a method `contents()` returns.
    """

    def push(self, tangents: Sequence[Any], lead: Shape) -> Number | None:
        """The result's tangent, from one tangent for each operand."""

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        """One cotangent for each operand, from the result's."""


class Primitive:
    """An operation that every mode and domain knows. All else is composed from these.

    `params` is an application's hashable, constant parameter.
    """

    #: False if the result is a constant to every mode, as that of a comparison is.
    differentiable = True
    #: True if, given plain arrays, `linearize` does no arithmetic and so cannot warn.
    is_quiet = False
    #: The operands that keep their own type, such as a condition or an index
    verbatim: tuple[int, ...] = ()
    #: If set, the error that NumPy may raise where `composite` gives NaN or infinity
    raises: type[Exception] | None = None
    #: False if a graph cannot hold it, so that `batch` must go point by point.
    traceable = True
    #: If set, a function of the operands and the params by which domains compute the result.
    composite: Callable[..., Number] | None = None
    #: True if a library computes it far quicker than `composite` does, for one large operand.
    has_library = False
    #: True if its derivative is the same map at all points nearby, so it maps series term by term.
    is_piecewise_linear = False
    #: If set, gives the next term of the result's Taylor series, from the list of each operand's
    #: terms up to that one and the list of the result's before it. None stands for a zero.
    next_term: Callable[..., Number] | None = None
    #: If set, a function of the plain operands and result: where the derivative is not smooth.
    kink: Callable[..., Any] | None = None

    def __init__(self, name: str, evaluate: Callable[..., Number]) -> None:
        self.name = name
        self.evaluate = evaluate

    def __repr__(self) -> str:
        return self.name

    def bind(self, args: Sequence[Operand], params: Hashable = None) -> Number:
        top = None
        for arg in args:
            if isinstance(arg, Value):
                if top is None or arg._level.rank > top._level.rank:
                    top = arg
            elif isinstance(arg, Handle):
                return self.bind([unwrap(a) for a in args], params)
        if top is None:
            return self.evaluate(*args) if params is None else self.evaluate(*args, params)
        if not top._level.alive:
            top._level.require_alive()
        return top._apply(self, args, params)  # type: ignore[arg-type]

    def result_shape(self, shapes: Sequence[Shape], params: Any) -> Shape:
        raise NotImplementedError

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.result_type(*set(dtypes))

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: Any) -> Number:
        """Apply the primitive row by row; the marked operands have an extra first axis."""
        return self.bind(args, params)

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: Any
    ) -> Linearization:
        """The derivative with respect to the `active` operands.

        It must not keep an inactive plain array without copying it: the user may overwrite it.
        """
        raise NotImplementedError


def unwrap(x: Operand) -> Number:
    """The value behind `x` if it is a handle, else `x`."""
    return x._read() if isinstance(x, Handle) else x  # type: ignore[return-value]


def shape_of(x: Operand) -> Shape:
    return getattr(x, "shape", ())


def dtype_of(x: Operand) -> np.dtype[Any]:
    if type(x) is float:
        return FLOAT64
    dtype: np.dtype[Any] | None = getattr(x, "dtype", None)
    if dtype is None:
        return np.result_type(type(x)) if isinstance(x, int | complex) else FLOAT64
    return dtype


def is_complex(x: Operand) -> bool:
    return dtype_of(x).kind == "c"


def primal(x: Operand) -> Number:
    """`x` without any derivative: a plain number, or a value of a domain."""
    return x._primal() if isinstance(x, Value) else x  # type: ignore[return-value]


def is_tracer(x: Operand) -> bool:
    """Whether `x`, under all its modes, is being traced for a kernel."""
    return isinstance(primal(x), Traced)


def whole_tracer(args: Sequence[Number]) -> Traced | None:
    """One of `args`, if they are the real tracers and constants of a whole program, and no more."""
    values = [x for x in args if isinstance(x, Value)]
    tracers = [x for x in values if isinstance(x, Traced) and x._is_at_one_point]
    is_plain = len(tracers) == len(values) and not any(map(is_complex, args))
    return max(tracers, key=lambda x: x._level.rank, default=None) if is_plain else None


def floats_under(x: Number) -> Any:
    """The plain numbers under `x`; None for intervals and tracers, which have none."""
    under = primal(x)
    if not isinstance(under, Value):
        return under
    outside = under._outside()
    return None if isinstance(outside, Value) or is_complex(x) else np.asarray(outside, float)


def lift(plain: Operand, like: Operand) -> Number:
    """The constant `plain` in the domain and precision of `like`.

    Seeds and the constants in rules are lifted before any arithmetic is done on them, so that
    the domain sees every rounding.
    """
    if isinstance(like, Value):
        return like._constant(plain)  # type: ignore[arg-type]
    dtype = dtype_of(like)
    dtype = dtype if dtype.kind in "fc" else FLOAT64
    return np.asarray(plain, np.result_type(dtype, 1j) if is_complex(plain) else dtype)[()]


def common_domain(numbers: Iterable[Operand]) -> Value | None:
    """A value of the highest domain at the bottom of any of `numbers`; None if all are plain."""
    top = None
    for x in numbers:
        under = x._primal() if isinstance(x, Value) else None
        if isinstance(under, Value) and (top is None or under._level.rank > top._level.rank):
            top = under
    return top


def promote(x: Operand, domain: Value | None) -> Number:
    """`x` in `domain`, so that nothing is computed from it in a poorer arithmetic."""
    if domain is None:
        return x  # type: ignore[return-value]
    if isinstance(x, Value) and x._level.rank >= domain._level.rank:
        return x._promoted(domain)
    return domain._admitted(x)  # type: ignore[arg-type]


def defensive_copy(x: Number) -> Number:
    """`x`, safe from later writes by the user."""
    return x.copy() if isinstance(x, np.ndarray) else x
