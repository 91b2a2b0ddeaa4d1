"""Full derivatives: `grad`, `jacobian`, `hessian` and their `value_and_` forms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from dualad._array.boundary import require_callable, to_output
from dualad._array.wrappers import AfterSelf, Recipe, Wrapper, name_of, transform
from dualad._autodiff.transforms.capacity import require_room
from dualad._autodiff.transforms.dense import FEW, Parts, by_columns, by_rows, size_of
from dualad._autodiff.transforms.passes import Outcome, Problem, flatten_call, reverse
from dualad._core.pytrees import LEAF
from dualad._core.tracebacks import hide_our_frames
from dualad._core.values import Number, Traced, Value, dtype_of, shape_of
from dualad._rules.integers import cast_to

Argnums: TypeAlias = int | Sequence[int]
ModeName: TypeAlias = Literal["auto", "forward", "reverse"]


def require_scalar(outcome: Outcome) -> None:
    if outcome.tree != LEAF:
        found = f"a {getattr(outcome.tree.kind, '__name__', '')}. To return more, pass has_aux=True"
    elif shape_of(outcome.outputs[0]):
        found = f"shape {shape_of(outcome.outputs[0])}. Sum it, or use dualad.jacobian"
    elif dtype_of(outcome.outputs[0]).kind == "c":
        found = "a complex number. Use dualad.jacobian"
    else:
        return
    raise ValueError(f"grad needs a function that returns a real scalar, but it returned {found}")


def _like_input(block: Number, x: Number) -> Number:
    """Give a derivative its input's precision, which float64 constants would otherwise raise."""
    if dtype_of(x) != np.float32 or dtype_of(block).kind != "f":
        return block
    if isinstance(block, Traced) and not block._encloses:
        return cast_to(np.dtype(np.float32))(block)
    return block if isinstance(block, Value) else np.asarray(block, np.float32)


def _to_output_without_copy(jacobian: Number) -> Any:
    """As `to_output`, without a second copy of a large result: it stems from our seeds alone."""
    is_large = type(jacobian) is np.ndarray and jacobian.size > 1 << 16
    return np.require(jacobian, requirements=("C", "W")) if is_large else to_output(jacobian)


@dataclass(unsafe_hash=True, repr=False)
class Jacobian(Wrapper):
    """What the transforms of this module return."""

    function: Callable[..., Any]
    argnums: Argnums
    mode: ModeName
    has_aux: bool
    scalar: bool
    with_value: bool

    def __post_init__(self) -> None:
        require_callable(self.function, self._name)
        if self.mode not in ("auto", "forward", "reverse"):
            raise ValueError(f"mode must be 'auto', 'forward' or 'reverse', not {self.mode!r}")
        numbers = self.argnums if isinstance(self.argnums, tuple | list) else [self.argnums]
        if not numbers or not all(isinstance(i, int | np.integer) for i in numbers):
            raise TypeError(
                f"argnums must be an int or a tuple of ints, not {self.argnums!r:.60}. "
                f"The point goes in a second call: {self._name}(f)(x)"
            )
        self._take_name(self.function)

    @property
    def _name(self) -> str:
        return "value_and_" * self.with_value + ("grad" if self.scalar else "jacobian")

    def __repr__(self) -> str:
        return f"{self._name}({name_of(self.__wrapped__)})"

    def __reduce__(self) -> Recipe:
        make = functools.partial(globals()[self._name], mode=self.mode, has_aux=self.has_aux)
        return make, (self.function, self.argnums)

    def _as_method(self) -> Wrapper:
        return AfterSelf(self.__wrapped__, self) if self.argnums == 0 else super()._as_method()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        problem = None
        try:
            return self._result(problem := self._flatten_call(args, kwargs))
        except Exception as error:
            if problem is None and str(error).startswith("expected a number"):
                error.add_note(
                    f"{self!r} differentiates with respect to argument {self.argnums}. "
                    "Choose another with argnums."
                )
            hide_our_frames(error)
            raise

    def _result(self, problem: Problem) -> Any:
        outcome, parts = self._differentiate(problem)
        finish = (
            _to_output_without_copy
            if len(parts) == len(problem.inputs) == 1 and not self.scalar
            else to_output
        )
        derivative = outcome.tree.unflatten(
            problem.shaped(map(_like_input, row, problem.inputs), finish) for row in parts
        )
        if self.with_value:
            return (outcome.value(), outcome.aux) if self.has_aux else outcome.value(), derivative
        return (derivative, outcome.aux) if self.has_aux else derivative

    def _flatten_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Problem:
        several = isinstance(self.argnums, tuple | list)
        numbers: Any = self.argnums if several else [self.argnums]
        if self.argnums == 0 and type(self.argnums) is int and args and args[0] is not None:
            rest = args[1:]
            return flatten_call(
                lambda x: self.function(x, *rest, **kwargs),
                args[0],
                self.has_aux,
                (*rest, *kwargs.values()),
                self.scalar,
            )
        if not all(-len(args) <= i < len(args) for i in numbers):
            args, kwargs = self._by_position(args, kwargs)
        if not all(-len(args) <= i < len(args) for i in numbers):
            count = f"{len(args)} positional argument{'s' * (len(args) != 1)}"
            raise TypeError(f"{self!r} has argnums={self.argnums!r}, but the call has {count}")
        chosen = [operator.index(i) % len(args) for i in numbers]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"argnums={self.argnums!r} names an argument twice")

        def function(point: Any) -> Any:
            traced = dict(zip(chosen, point if several else [point], strict=True))
            return self.function(*(traced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

        point = tuple(args[i] for i in chosen) if several else args[chosen[0]]
        if point is None:
            raise TypeError("expected a number or an array of numbers, got None")
        return flatten_call(function, point, self.has_aux, (*args, *kwargs.values()), self.scalar)

    def _differentiate(self, problem: Problem) -> tuple[Outcome, Parts]:
        auto, inputs = self.mode == "auto", size_of(problem.inputs)
        if isinstance(self.function, Jacobian) and self.function.argnums == self.argnums:
            require_room(inputs, inputs)  # A Hessian is refused before its first block.
        if self.mode == "reverse" or (auto and inputs > (1 if self.scalar else FEW)):
            outcome, pull = reverse(problem)
            if self.scalar:
                require_scalar(outcome)
            if not auto or size_of(outcome.outputs) <= inputs:
                return outcome, by_rows(problem, outcome, pull)
            del pull  # Forward mode needs no recording.
        return by_columns(problem, require_scalar if self.scalar else lambda _: None)


class _Hessian(Jacobian):
    """A Jacobian of a Jacobian, which goes by the name of the function under both."""

    _name = "hessian"

    def __post_init__(self) -> None:
        self._take_name(cast(Wrapper, self.function).__wrapped__)

    def _around(self, function: Callable[..., Any]) -> Wrapper:
        return hessian(function, self.argnums, mode=self._given_mode)

    @property
    def _given_mode(self) -> ModeName:
        return self.mode if cast(Jacobian, self.function).mode == self.mode else "auto"

    def __reduce__(self) -> Recipe:
        return functools.partial(hessian, mode=self._given_mode), (self.__wrapped__, self.argnums)


@transform
def grad(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: ModeName = "auto", has_aux: bool = False
) -> Wrapper:
    """A function that takes the arguments of `f`, and gives the gradient of `f` there.

    The gradient has the shape and the structure of the argument.

    Args:
        f: A function that returns one real number.
        argnums: The position of the argument to differentiate with respect to, or a tuple of
            positions, which gives a tuple of gradients. That argument may be a number, an array, or
            a dict, tuple, list or dataclass of them. In a method, `self` is argument 0, but the
            default stands for the argument after it.
        mode: "forward", "reverse", or "auto", which chooses by the numbers of inputs and outputs.
        has_aux: Whether `f` returns `(y, aux)`, where `aux` is not differentiated. The result is
            then `(gradient, aux)`.

    >>> grad(lambda x: x[0] * x[1] ** 2)([3, 2])
    array([ 4., 12.])
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=True, with_value=False)


@transform
def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: ModeName = "auto", has_aux: bool = False
) -> Wrapper:
    """As `grad`, but the function gives `(y, gradient)`.

    Args:
        f, argnums, mode: As for `grad`.
        has_aux: Whether `f` returns `(y, aux)`. The result is then `((y, aux), gradient)`.

    >>> value_and_grad(lambda x: x[0] * x[1] ** 2)([3, 2])
    (np.float64(12.0), array([ 4., 12.]))
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=True, with_value=True)


@transform
def jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: ModeName = "auto", has_aux: bool = False
) -> Wrapper:
    """A function that gives the Jacobian of `y = f(x)`, of shape `y.shape + x.shape`.

    Args:
        f: A function that returns a number, an array, or a container of them.
        argnums, mode, has_aux: As for `grad`.

    >>> jacobian(lambda x: [x[0] * x[1], x[1]])([3, 2])
    array([[2., 3.],
           [0., 1.]])
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=False, with_value=False)


@transform
def value_and_jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, *, mode: ModeName = "auto", has_aux: bool = False
) -> Wrapper:
    """As `jacobian`, but the function gives `(y, jacobian)`.

    Args:
        f, argnums, mode: As for `jacobian`.
        has_aux: Whether `f` returns `(y, aux)`. The result is then `((y, aux), jacobian)`.

    >>> value_and_jacobian(lambda t: t ** np.arange(3))(2.0)
    (array([1., 2., 4.]), array([0., 1., 4.]))
    """
    return Jacobian(f, argnums, mode, has_aux, scalar=False, with_value=True)


@transform
def hessian(f: Callable[..., Any], argnums: Argnums = 0, *, mode: ModeName = "auto") -> Wrapper:
    """A function that gives the second derivatives of `f`: shape `y.shape + x.shape + x.shape`.

    Args:
        f, argnums: As for `jacobian`.
        mode: "auto" is forward mode over reverse mode. "forward" or "reverse" serves both orders.

    >>> hessian(lambda x: x[0] * x[1] ** 2)([3, 2])
    array([[0., 4.],
           [4., 6.]])
    """
    require_callable(f, "hessian")
    outer: ModeName
    inner: ModeName
    outer, inner = ("forward", "reverse") if mode == "auto" else (mode, mode)
    first = Jacobian(f, argnums, inner, has_aux=False, scalar=False, with_value=False)
    return _Hessian(first, argnums, outer, has_aux=False, scalar=False, with_value=False)
