"""`primitive`: a function that dualad does not look into, with the user's own rule."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from dualad._array.alignment import aligned
from dualad._array.array import wrap
from dualad._array.boundary import call_traced, require_callable
from dualad._array.convert import as_inexact, holds_values
from dualad._array.labelled import Labelled, has_labels, labelled_like
from dualad._array.wrappers import Recipe, Wrapper, name_of, transform
from dualad._autodiff.transforms.passes import transpose
from dualad._core.pytrees import TreeDef, flatten
from dualad._core.tracebacks import entry_point
from dualad._core.values import (
    Linearization,
    Number,
    Primitive,
    Shape,
    Value,
    defensive_copy,
    dtype_of,
    is_tracer,
    lift,
    shape_of,
    whole_tracer,
)
from dualad._rules.chain import ExtraElementwise, Maths
from dualad._rules.contractions import STRONG_MATMUL
from dualad._rules.structure import concatenate, flat, full, reshape, stack, take
from dualad.errors import LostDerivativeError, explain, needs_numbers


def _number(result: Any, source: str, shape: Shape | None = None) -> Number:
    if result is None or isinstance(result, tuple | dict):
        raise TypeError(f"{source} must return one number or array, not {result!r:.60}")
    number = defensive_copy(as_inexact(result))
    if shape is not None and number.shape != shape:
        raise ValueError(f"{source} must give shape {shape}, not {number.shape}")
    return number


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call the user's code on copies. If tracers are too little for it, `batch` must be told."""
    try:
        return call_traced(function, *args, **kwargs)
    except TypeError as error:
        leaves = filter(holds_values, flatten(tuple(args))[0])
        if any(is_tracer(as_inexact(x)) for x in leaves):
            raise needs_numbers(f"The black box {_name_of(function)}") from error
        raise


def _or_by_host(name: str, function: Callable[..., Number], *args: Number) -> Number:
    """Under `jit`, a function that tracers are too little for is called between the kernels."""
    try:
        return function(*args)
    except TypeError:
        if (tracer := whole_tracer(args)) is None:
            raise
    return tracer._by_host(name, function, args)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _given(x: Any) -> Any:
    return wrap(defensive_copy(x))


def _require_plain(result: Number, function: Any) -> Number:
    if isinstance(result, Value) and result._primal() is not result:
        raise LostDerivativeError(
            explain(
                f"The primitive {_name_of(function)} reads a traced value that is not among its "
                "positional arguments, so its rule does not cover it.",
                "Pass that value as a positional argument.",
            )
        )
    return result


class _Pointwise(ExtraElementwise):
    def __init__(self, rules: Custom, kwargs: dict[str, Any]) -> None:
        self._function, self._kwargs = rules.function, kwargs
        partials = [functools.partial(self._partial, i, p) for i, p in enumerate(rules.partials)]
        super().__init__(f"the primitive {_name_of(rules.function)}", *partials, evaluate=self._of)
        self.composite = self._in_domain

    def contents(self) -> list[Any]:
        return [self.name, flatten(self._kwargs)[0]]

    def result_dtype(self, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
        return np.result_type(*dtypes, 1.0)

    def _each(self, function: Any, args: Sequence[Number]) -> Any:
        try:
            return _call(function, list(map(_given, args)), self._kwargs)
        except (TypeError, ValueError):  # it may take only scalars, as those of `math` do
            if any(isinstance(x, Value) for x in args) or not any(map(shape_of, args)):
                raise
        each = functools.partial(function, **self._kwargs)
        return np.vectorize(each, [self.result_dtype(list(map(dtype_of, args)))])(*args)

    def _of(self, *args: Number) -> Number:
        shape = np.broadcast_shapes(*map(shape_of, args))
        result = _number(self._each(self._function, args), "an elementwise function", shape)
        return _require_plain(result, self._function)

    def _in_domain(self, *args: Number) -> Number:
        """The function itself if it can take such values, else a step that only floats can do."""
        try:
            return self._of(*args[:-1])
        except TypeError:
            opaque = _Pointwise.__new__(_Pointwise)
            vars(opaque).update(vars(self), composite=None)
            return opaque(*args[:-1])

    def _partial(self, i: int, partial: Any, m: Maths, *args: Number) -> Number:
        if partial is None:
            problem = f"{self.name} has no partial derivative for its argument {i}."
            raise LostDerivativeError(explain(problem, "Give one in `partials`."))
        factor = _number(self._each(partial, args[:-1]), "a partial derivative")
        if np.broadcast_shapes(factor.shape, shape_of(args[-1])) != shape_of(args[-1]):
            raise ValueError(f"a partial derivative of {self.name} has shape {factor.shape}")
        return factor


class _Opaque(Primitive):
    """One call of a function with a `jvp` or `vjp`. The operands are its traced leaves."""

    def __init__(
        self, rules: Custom, leaves: list[Any], tree: TreeDef, kwargs: dict[str, Any]
    ) -> None:
        super().__init__(f"the primitive {_name_of(rules.function)}", self._of)
        self.rules, self.tree, self.kwargs = rules, tree, kwargs
        self.places = [i for i, leaf in enumerate(leaves) if holds_values(leaf)]
        self.leaves = [
            None if i in self.places else defensive_copy(x) for i, x in enumerate(leaves)
        ]
        self.composite = lambda *args: _or_by_host(self.name, self._of, *args[:-1])
        #: The labels of the traced leaves that are pandas objects, and those of the result
        self.labels = {i: x._map for i, x in enumerate(leaves) if isinstance(x, Labelled)}
        self.result_labels: Any = None

    def arguments(
        self, numbers: Sequence[Number], other: Callable[[Any], Any] = defensive_copy
    ) -> Any:
        traced = dict(zip(self.places, numbers, strict=True))
        return self.tree.unflatten(
            labelled_like(self.labels.get(i), _given(traced[i])) if i in traced else other(x)
            for i, x in enumerate(self.leaves)
        )

    def _of(self, *args: Number) -> Number:
        function = self.rules.function
        result = _call(function, self.arguments(args), self.kwargs)
        self.result_labels = result if has_labels(result) else None
        return _require_plain(_number(result, self.name), function)

    def bind_batched(self, args: Sequence[Number], batched: Sequence[bool], params: None) -> Number:
        """The function and its rules are about one point."""
        rows = range(args[batched.index(True)].shape[0])
        pairs = [(wrap(x), has_rows) for x, has_rows in zip(args, batched, strict=True)]
        return stack([self.bind([x[i] if has_rows else x for x, has_rows in pairs]) for i in rows])

    def linearize(
        self, args: Sequence[Number], result: Number, active: Sequence[bool], params: None
    ) -> Linearization:
        return _ByRule(self, list(map(defensive_copy, args)), result, active)


def _no_change(leaf: Any) -> Any:
    return np.zeros(np.shape(leaf))[()] if np.asarray(leaf).dtype.kind in "biufc" else None


def _pair(result: Any, rule: str, second: str) -> Any:
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"a {rule} rule must return (y, {second}), as dualad.{rule} does")
    return result[1]


def _direction(x: Number, lead: Shape, k: int) -> Number:
    """The k-th of the directions that the axes `lead` count."""
    shape = shape_of(x)[len(lead) :]
    size = math.prod(shape)
    return take(x, k * size + np.arange(size).reshape(shape)) if lead else x


def _gathered(parts: Sequence[Number], lead: Shape) -> Number:
    return reshape(stack(parts), lead + parts[0].shape) if lead else parts[0]


@dataclass
class _ByRule:
    """The user's rules see one direction at a time. A missing one is the other's transpose."""

    call: _Opaque
    args: list[Number]
    result: Number
    active: Sequence[bool]

    def contents(self) -> list[Any]:
        return [self.call, self.args, self.call.leaves, flatten(self.call.kwargs)[0]]

    def _applied(self, rule: Callable[..., Number], *given: Number) -> Number:
        def apply(*numbers: Number) -> Number:
            count = len(self.args)
            is_same = all(map(operator.is_, numbers, self.args))
            own = self if is_same else dataclasses.replace(self, args=list(numbers[:count]))
            return rule(own, *numbers[count:])

        return _or_by_host(f"the rule of {self.call.name}", apply, *self.args, *given)

    def _jvp(self, *tangents: Any) -> Number:
        pairs = zip(tangents, self.args, strict=True)
        filled = [full(0, shape_of(x), x) if t is None else as_inexact(t) for t, x in pairs]
        return self._applied(_ByRule._pushed, *filled)

    def _pushed(self, *filled: Number) -> Number:
        args = self.call.arguments(self.args), self.call.arguments(filled, _no_change)
        answer = _pair(_call(self.call.rules.jvp, args, self.call.kwargs), "jvp", "dy")
        return _number(answer, "the jvp rule", shape_of(self.result))

    @functools.cached_property
    def _pullback(self) -> Any:
        answer = _call(self.call.rules.vjp, self.call.arguments(self.args), self.call.kwargs)
        return _pair(answer, "vjp", "pullback")

    def _vjp(self, cotangent: Any) -> Number:
        """The active operands' cotangents, flat and joined."""
        return self._applied(_ByRule._pulled, as_inexact(cotangent))

    def _pulled(self, cotangent: Number) -> Number:
        answer = _call(self._pullback, [_given(cotangent)], {})
        leaves = self.call.tree.leaves_of(answer, "what the pullback returns")
        triples = zip(self.call.places, self.args, self.active, strict=True)
        parts = [_number(leaves[i], "the pullback", shape_of(x)) for i, x, on in triples if on]
        return concatenate(list(map(flat, parts)), -1)

    def _apart(self, joined: Number, lead: Shape) -> list[Number | None]:
        parts, start = [], 0
        for x, active in zip(self.args, self.active, strict=True):
            stop = start + math.prod(shape_of(x)) * active
            part = wrap(joined)[..., start:stop].reshape(lead + shape_of(x)) if active else None
            parts.append(part if part is None else as_inexact(part))
            start = stop
        return parts

    def _transposed(self, linear: Any, like: Number, given: Number, lead: Shape) -> Number:
        """`linear` maps arrays like `like` to flat ones, such as `given`."""
        try:
            return as_inexact(transpose(linear, [like], given, lead)[0])
        except (TypeError, ValueError):  # a black box too: find its matrix, column by column
            size = math.prod(shape_of(like))
            units = (lift(np.eye(1, size, k).reshape(shape_of(like)), like) for k in range(size))
            matrix = stack([linear(unit) for unit in units])
        return reshape(STRONG_MATMUL(matrix, reshape(given, (*given.shape, 1))), lead + like.shape)

    def push(self, tangents: Sequence[Number], lead: Shape) -> Number:
        if self.call.rules.jvp is None:
            parts = [as_inexact(t) for t in tangents if t is not None]
            joined = concatenate(
                [reshape(t, (*lead, t.size // math.prod(lead))) for t in parts], -1
            )
            return self._transposed(self._vjp, self.result, joined, lead)
        return _gathered(
            [
                self._jvp(*(t if t is None else _direction(t, lead, k) for t in tangents))
                for k in range(math.prod(lead))
            ],
            lead,
        )

    def pull(self, cotangent: Number, lead: Shape) -> Sequence[Any]:
        if self.call.rules.vjp is not None:
            each = [self._vjp(_direction(cotangent, lead, k)) for k in range(math.prod(lead))]
            return self._apart(_gathered(each, lead), lead)
        pairs = zip(self.args, self.active, strict=True)
        like = concatenate([flat(x) for x, active in pairs if active], -1)

        def linear(joined: Any) -> Number:
            return flat(self._jvp(*self._apart(as_inexact(joined), ())))

        given = reshape(cotangent, (*lead, math.prod(shape_of(self.result))))
        return self._apart(self._transposed(linear, like, given, lead), lead)


@dataclass(unsafe_hash=True, repr=False)
class Custom(Wrapper):
    """What `primitive` returns."""

    function: Callable[..., Any]
    partials: Any
    jvp: Any
    vjp: Any

    def __repr__(self) -> str:
        return f"primitive({name_of(self.function)})"

    def __reduce__(self) -> Recipe:
        make = functools.partial(primitive, partials=self.partials, jvp=self.jvp, vjp=self.vjp)
        return make, (self.function,)

    def _as_method(self) -> Wrapper:
        return self if self.partials is None else _Method(self.function, self.partials, None, None)

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = flatten(args)
        if not any(map(holds_values, leaves)):
            result = self.function(*args, **kwargs)
            if holds_values(result):
                _require_plain(as_inexact(result), self.function)
            return result
        if self.partials is None:
            call = _Opaque(self, leaves, tree, kwargs)
            result = wrap(call.bind([as_inexact(leaves[i]) for i in call.places]))
            return labelled_like(call.result_labels, result)
        if any(map(has_labels, args)):
            return aligned("primitive", functools.partial(self, **kwargs), args)
        if len(args) != len(self.partials):
            raise TypeError(f"{len(self.partials)} partials do not fit {len(args)} arguments")
        return wrap(_Pointwise(self, kwargs).bind(list(map(as_inexact, args))))


class _Method(Custom):
    """An elementwise method. Its partials take `self` too, but there is none for `self`."""

    @entry_point
    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, *partials = (
            f and MethodType(f, instance) for f in (self.function, *self.partials)
        )
        return Custom(function, tuple(partials), None, None)(*args, **kwargs)


@transform
def primitive(
    f: Callable[..., Any], *, partials: Any = None, jvp: Any = None, vjp: Any = None
) -> Wrapper:
    """`f` as a black box that sees no derivatives, with your own rule for them.

    Give `partials`, or one or both of `jvp` and `vjp`. Any of them serves both modes. Higher
    derivatives differentiate the rule.

    Args:
        f: A function that returns one number or array. It is called on values without derivatives.
        partials: For an elementwise `f`, its partial derivatives: for each argument, a function of
            all the arguments, or None if there is none.
        jvp: A function `(primals, tangents) -> (y, dy)`, like `dualad.jvp` without `f`.
        vjp: A function `(*primals) -> (y, pullback)`, like `dualad.vjp` without `f`.

    >>> import math
    >>> sine = primitive(math.sin, partials=[np.cos])
    >>> print(grad(sine)(0.0), derivative(sine, 3)(0.0))
    1.0 -1.0
    """
    require_callable(f, "primitive")
    if (partials is None) == (jvp is None and vjp is None):
        raise TypeError("primitive takes either `partials`, or one or both of `jvp` and `vjp`")
    if partials is not None:
        partials = (partials,) if callable(partials) else tuple(partials)
    if not all(rule is None or callable(rule) for rule in (*(partials or ()), jvp, vjp)):
        raise TypeError("the rules of a primitive must be functions")
    return Custom(f, partials, jvp, vjp)
