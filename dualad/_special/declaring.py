"""How a special function is declared, and how it is differentiated in its shape parameters."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from dualad._array.convert import as_inexact
from dualad._array.registering import register_ufunc
from dualad._autodiff.transforms.taylor import derivative
from dualad._core.values import Number, Operand, Traced, dtype_of, primal, unwrap
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import ExtraElementwise, Maths, Partial, Trait
from dualad._rules.elementwise import by_scipy
from dualad.errors import no_rule

Orders: TypeAlias = tuple[int, ...]

#: The special functions by attribute, as `m` has the elementary ones
s = SimpleNamespace()
_local = threading.local()


def special(name: str, *partials: Partial, mp: Any = None, **options: Any) -> ExtraElementwise:
    """A rule for SciPy's ufunc `name`. `mp` is its name in mpmath, or computes it there.

    A name that starts with `_` is the private ufunc behind SciPy's function without that.
    It is smooth between its poles, unless it has a `kink` or other `traits`.
    """
    in_mpmath = mp if callable(mp) or mp is None else lambda c, *args: getattr(c, mp)(*args)
    options = {"evaluate": by_scipy(name.removeprefix("_")), "analytic": False, **options}
    options.setdefault("traits", Trait.NONE if options.get("kink") else Trait.SMOOTH)
    rule = ExtraElementwise(f"scipy.special.{name}", *partials, in_mpmath=in_mpmath, **options)
    setattr(s, name, rule)
    register_ufunc(name, rule)
    return rule


def composed(name: str, function: Callable[..., Any]) -> None:
    """SciPy's ufunc `name`, as a function of other rules."""

    def of_numbers(*args: Any) -> Any:
        result = function(*map(as_inexact, args))
        return tuple(map(unwrap, result)) if type(result) is tuple else unwrap(result)

    setattr(s, name, of_numbers)
    register_ufunc(name, of_numbers)


def missing(what: str) -> Partial:
    def partial(*_: Any) -> Number:
        raise no_rule(what)

    return partial


def stands_for_floats(x: Operand) -> bool:
    """Whether `x` holds floats or traces them, and not intervals or `mpf`s."""
    under = primal(unwrap(x))
    encloses = isinstance(under, Interval | Traced) and under._encloses
    return not encloses and not hasattr(under, "_context")


def in_tail(
    x: Number, start: Any, near: Callable[[], Number], far: Callable[..., Number]
) -> Number:
    """`near()`, but from `start` on `far(x)`: a truncated expansion, and so only for floats."""
    if not stands_for_floats(x):
        return near()
    m = Maths(unwrap(x))
    beyond = m.greater(m.magnitude(x), start)
    if isinstance(beyond, np.ndarray | np.bool_) and not beyond.any():
        return near()
    return m.where(beyond, far(m.where(beyond, x, start + 1)), near())


def differentiated(function: Callable[..., Any], orders: Orders) -> Callable[..., Number]:
    """An elementwise function's partial derivative, of those orders in its first arguments."""
    for i, order in enumerate(orders):
        if order:
            function = functools.partial(_along, function, i, order)
    return function


def _along(function: Callable[..., Any], i: int, order: int, *args: Any) -> Number:
    return unwrap(derivative(lambda v: function(*args[:i], v, *args[i + 1 :]), order)(args[i]))


class Shapes:
    """The derivatives of a function in the `count` shape parameters before its last argument.

    They have no closed forms, so each is a primitive.
    slope: the function's own derivative in that last argument. None if all are shape parameters.
    evaluate: computes them, from the orders and flat float64 arrays. By default mpmath does.
    """

    def __init__(self, name: str, count: int, slope: Any, evaluate: Any = None) -> None:
        self._name, self._count, self._slope, self._evaluate = name, count, slope, evaluate
        self._rules: dict[Orders, ExtraElementwise] = {}

    def partials(self, orders: Orders | None = None) -> list[Any]:
        orders = orders or (0,) * self._count

        def higher(i: int, m: Maths, *args: Number) -> Number:
            return self.rule((*orders[:i], orders[i] + 1, *orders[i + 1 :]))(*args[:-1])

        def last(m: Maths, *args: Number) -> Number:
            return differentiated(self._slope, orders)(*args[:-1])

        shapes: list[Any] = [functools.partial(higher, i) for i in range(self._count)]
        return shapes if self._slope is None else [*shapes, last]

    def rule(self, orders: Orders) -> ExtraElementwise:
        if orders not in self._rules:
            self._rules[orders] = ExtraElementwise(
                f"scipy.special.{self._name}'s derivative in its parameters",
                *self.partials(orders),
                evaluate=functools.partial(self._of_floats, orders),
                in_mpmath=functools.partial(self._of_mpfs, orders),
                analytic=False,
            )
        return self._rules[orders]

    def _of_mpfs(self, orders: Orders, context: Any, *args: Any) -> Any:
        function = getattr(s, self._name).in_mpmath
        return context.diff(lambda *v: function(context, *v, args[-1]), args[:-1], orders)

    def _of_floats(self, orders: Orders, *args: Number) -> Number:
        if any(dtype_of(x).kind == "c" for x in args):
            raise no_rule(f"the parameters of scipy.special.{self._name} with complex numbers")
        arrays = np.broadcast_arrays(*args)
        rows, back = np.unique(np.reshape(arrays, (len(args), -1)), axis=1, return_inverse=True)
        with np.errstate(all="ignore"):
            found = (self._evaluate or self._by_mpmath)(orders, *rows.astype(float))
        return found[back].reshape(arrays[0].shape).astype(np.result_type(*args, 1.0))[()]

    def _by_mpmath(self, orders: Orders, *args: Any) -> Any:
        if not hasattr(_local, "context"):  # of our own, since mpmath changes its precision
            import mpmath

            _local.context = mpmath.MPContext()
        results = np.full(len(args[0]), np.nan)
        for i, point in enumerate(zip(*args, strict=True)):
            with contextlib.suppress(ArithmeticError, ValueError, TypeError):  # poles, cuts
                point = tuple(_local.context.mpf(float(x)) for x in point)
                results[i] = float(self._of_mpfs(orders, _local.context, *point))
        return results
