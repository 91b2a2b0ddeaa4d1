"""Derivatives along one direction: `jvp`, `vjp`, `hvp`; and `stop_gradient`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dualad._array.boundary import require_callable, to_output
from dualad._array.convert import as_inexact, as_number, holds_values
from dualad._array.labelled import labelled_like
from dualad._array.wrappers import AfterSelf, Recipe, Wrapper, name_of, transform
from dualad._autodiff.transforms.jacobians import grad
from dualad._autodiff.transforms.passes import flatten_call, forward, reverse
from dualad._core.levels import Level, innermost
from dualad._core.pytrees import TreeDef, map_leaves
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, Value, defensive_copy, is_complex, lift, shape_of
from dualad._core.watching import unwatched
from dualad._rules.elementwise import ELEMENTWISE
from dualad.errors import LostDerivativeError, explain


def checked_seeds(pytree: Any, tree: TreeDef, numbers: Sequence[Number], what: str) -> list[Number]:
    """The leaves of `pytree`, checked against the `numbers` whose directions they are."""
    seeds = []
    for leaf, x in zip(tree.leaves_of(pytree, what), numbers, strict=True):
        seed = defensive_copy(as_inexact(leaf))
        if seed.shape != shape_of(x):
            raise ValueError(f"{what} must have shape {shape_of(x)}, not {seed.shape}")
        if is_complex(seed) and not is_complex(x):
            raise TypeError(f"{what} is complex, but belongs to a real number")
        seeds.append(seed if isinstance(seed, Value) else lift(seed, x))
    return seeds


@entry_point
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative along `tangents`: a Jacobian-vector product, in one pass.

    Args:
        f: A function that returns a number, an array, or a container of them.
        primals: A tuple of the arguments of `f`.
        tangents: A tuple with a direction for each argument, in its shape and structure.

    >>> y, dy = jvp(lambda a, b: a * b, (2.0, 3.0), (1.0, 0.0))
    >>> print(y, dy)
    6.0 3.0
    """
    require_callable(f, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples of primals and tangents, as in jvp(f, (x,), (v,))")
    problem = flatten_call(lambda args: f(*args), tuple(primals))
    outcome, pushed = forward(
        problem, checked_seeds(tangents, problem.tree, problem.inputs, "a tangent")
    )
    return outcome.value(), outcome.tree.unflatten(map(to_output, pushed))


@entry_point
def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`y = f(*primals)`, and a function for vector-Jacobian products at that point.

    That function, the *pullback*, takes weights in the shape of `y`. It returns a tuple with the
    gradient of the weighted sum for each argument, and can be called many times.

    Args:
        f: A function that returns a number, an array, or a container of them.
        primals: The arguments of `f`.

    >>> y, pullback = vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> print(*pullback(1.0))
    3.0 2.0
    """
    require_callable(f, "vjp")
    problem = flatten_call(lambda args: f(*args), primals)
    outcome, pull = reverse(problem)

    @entry_point
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = checked_seeds(cotangent, outcome.tree, outcome.outputs, "the cotangent")
        return tuple(problem.shaped(pull(seeds, ())))

    return outcome.value(), pullback


@dataclass(unsafe_hash=True, repr=False)
class _HessianProduct(Wrapper):
    function: Callable[..., Any]

    def __repr__(self) -> str:
        return f"hvp({name_of(self.function)})"

    def __reduce__(self) -> Recipe:
        return hvp, (self.function,)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Released pickles hold the gradient."""
        super().__setstate__({"function": fields["gradient"].function})

    def _as_method(self) -> Wrapper:
        return AfterSelf(self.function, self)

    @property
    def __signature__(self) -> inspect.Signature:
        """The function's parameters, with `x` and `v` in place of the point."""
        given = list(super().__signature__.parameters.values())
        start = int(bool(given) and given[0].name in ("self", "cls"))
        rest = [p for i, p in enumerate(given[start:]) if i or p.kind is p.VAR_POSITIONAL]
        own = list(inspect.signature(self.__call__).parameters.values())
        try:
            point = [p.replace(annotation=p.empty) for p in own[:2]]
            return inspect.Signature([*given[:start], *point, *rest])
        except ValueError:  # One of the others is called `x` or `v`, or has no keyword.
            return inspect.Signature([p.replace(annotation=p.empty) for p in given[:start] + own])

    @entry_point
    def __call__(self, x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        gradient = grad(self.function, mode="reverse")
        return jvp(lambda point: gradient(point, *args, **kwargs), (x,), (v,))[1]

    inspect.unwrap(__call__).__qualname__ = "hvp(f)"  # Python names it if an argument is missing.


@transform
def hvp(f: Callable[..., Any]) -> Wrapper:
    """A function of `(x, v, *args)`: the Hessian of `f(x, *args)` times `v`, never formed.

    Args:
        f: A function that returns one real number. It is differentiated with respect to its first
            argument, `x`, and `v` has the shape of that.

    >>> hvp(lambda x: x[0] * x[1] ** 2)([3, 2], [0, 1])
    array([4., 6.])
    """
    require_callable(f, "hvp")
    return _HessianProduct(f)


def stop_gradient(x: Any) -> Any:
    """The value of `x`, as a constant to every transform.

    Args:
        x: A number, an array, or a container of them.

    >>> print(grad(lambda x: x * stop_gradient(x))(3.0))
    3.0
    """
    return map_leaves(_stopped_leaf, x)


#: Inside `true_derivatives`, the level up to which `stop_gradient` hides nothing
_revealed: ContextVar[Level | None] = ContextVar("dualad_revealed", default=None)


@contextmanager
def true_derivatives() -> Iterator[None]:
    """Inside this block, `stop_gradient` hides nothing from the levels that are open now.

    A proof runs the user's function so, since it relies on the function's real slopes.
    """
    token = _revealed.set(innermost())
    try:
        yield
    finally:
        _revealed.reset(token)


def wants_true_derivatives() -> bool:
    """Whether the caller is inside `true_derivatives`, where a function traces differently."""
    return _revealed.get() is not None


def _stopped_leaf(x: Any) -> Any:
    return labelled_like(x, to_output(_stopped(as_number(x)))) if holds_values(x) else x


def _stopped(x: Number) -> Number:
    proof = _revealed.get()
    if proof is None or not isinstance(x, Value):
        return unwatched(ELEMENTWISE["stop_gradient"], x)  # nor does a jump in it move
    if x._level.rank > proof.rank:
        raise LostDerivativeError(
            explain(
                "A proof needs true derivatives, which stop_gradient hides inside a transform, a "
                "batch or an explicit loop.",
                "Leave it out, or write the function's value without it.",
            )
        )
    return ELEMENTWISE["positive"](x)
