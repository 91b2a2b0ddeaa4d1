"""From a call of SciPy's to a `Solver`, while `batch` or `jit` traces a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.boundary import call_traced
from dualad._array.cell import older_cells_frozen
from dualad._array.convert import as_array, as_inexact
from dualad._autodiff.modes.tape import next_key
from dualad._compiler.capture.regions import current_paths, trace_region, try_capture
from dualad._compiler.ir.builder import GraphBuilder
from dualad._compiler.ir.graph import Var
from dualad._compiler.passes.rewriting import current
from dualad._core.pytrees import LEAF, TreeDef
from dualad._core.values import FLOAT64, Number, Shape, Value, is_complex, is_tracer
from dualad._rules.integers import cast_to
from dualad.errors import NeedsNumbersError, explain
from dualad.scipy._traced.regions import Function

#: The graph inside whose tracing SciPy itself is at work, so that inner solvers are its too
_left_to_scipy: ContextVar[GraphBuilder | None] = ContextVar("dualad_eager_solve", default=None)


class Uncovered(Exception):
    """The traced form does not take this call. Its text ends the sentence "It cannot, since"."""


def is_tracing() -> bool:
    """Whether a solver that is called now is first offered to its traced form."""
    return (
        bool(current_paths()) and not current().intervals and _left_to_scipy.get() is not current()
    )


@contextmanager
def left_to_scipy() -> Iterator[None]:
    """Inside this block, the solvers of the current graph do not take their traced forms."""
    token = _left_to_scipy.set(current())
    try:
        yield
    finally:
        _left_to_scipy.reset(token)


def traced_as(
    theirs: Any, form: Callable[..., Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Inside a trace, give a twin's calls to `form`, with all of SciPy's arguments by name."""
    signature = inspect.signature(theirs)

    def decorate(eager: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(eager)
        def either(*args: Any, **kwargs: Any) -> Any:
            if not is_tracing():
                return eager(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            try:
                return form(**bound.arguments)
            except Uncovered as error:
                reason = str(error)
            try:
                with left_to_scipy():
                    return eager(*args, **kwargs)
            except NeedsNumbersError:
                problem = f"{theirs.__name__} cannot run in a kernel, since {reason.rstrip('.')}."
                way_out = "With device='auto', batch calls such a function point by point."
                raise NeedsNumbersError(explain(problem, way_out)) from None

        return either

    return decorate


def refuse(**options: Any) -> None:
    """Each of these options must be absent."""
    for name, value in options.items():
        if not (value is None or (isinstance(value, int | float) and not value)):
            raise Uncovered(f"it is given `{name}`")


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def real(x: Any, shape: Shape | None = None) -> Any:
    """`x` in float64, as SciPy takes it."""
    number = as_inexact(x)
    if is_complex(number):
        raise Uncovered("it has complex numbers")
    if shape is not None:
        if number.size != np.prod(shape):
            raise Uncovered(f"{np.prod(shape, dtype=int)} numbers are needed, not {number.size}")
        number = as_array(np.reshape(wrap_writable(number), shape))
    if number.dtype != FLOAT64:
        number = cast_to(FLOAT64)(number)
    return wrap_writable(number) if isinstance(number, Value) else number


class Captured(NamedTuple):
    function: Function
    parameters: list[Value]
    #: A key of reverse mode from before the function was traced
    horizon: int


def capture(
    function: Callable[..., Sequence[Any]], shapes: Sequence[Shape], users: Any, operands: Any
) -> Captured:
    """Trace `function`, which calls the functions and reads the arguments that `users` holds.

    A solve in which neither it nor the `operands` depend on the point is left to SciPy.
    """

    def run(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
        with older_cells_frozen():
            return list(map(as_array, call_traced(function, *inputs))), LEAF

    horizon, types = next_key(), [Var(shape, FLOAT64) for shape in shapes]
    region, reason = try_capture(users, lambda: trace_region(run, types))
    if region is None:
        raise Uncovered(f"its function cannot be traced: {reason}")
    if not any(is_tracer(as_array(x)) for x in (*region.captured, *operands)):
        raise Uncovered("it reads the numbers of a point")
    with np.errstate(all="ignore"):
        return Captured(Function.without_assertions(region.graph), region.captured, horizon)
