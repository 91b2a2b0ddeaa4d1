"""`fori_loop` and `while_loop`: Python loops when they are run, and regions in a trace."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dualad._array.array import Array, wrap_writable
from dualad._array.boundary import call_traced, require_callable
from dualad._array.cell import older_cells_frozen
from dualad._array.convert import holds_values
from dualad._array.lookups import is_traced_index
from dualad._compiler.capture.carries import Carries, Widened, require_shapes
from dualad._compiler.capture.derivatives import bind_loop
from dualad._compiler.capture.regions import Region, attempt, trace_region
from dualad._compiler.ir.control import SCAN, WHILE, Failure, Loop
from dualad._compiler.ir.graph import Var
from dualad._compiler.ir.promotion import BOOL, INT64
from dualad._compiler.ir.tracer import tracer
from dualad._compiler.passes.rewriting import current
from dualad._core.levels import inside_transform
from dualad._core.pytrees import LEAF, TreeDef, flatten_all
from dualad._core.tracebacks import entry_point
from dualad._core.values import Number, Traced, shape_of, unwrap
from dualad._numpy.ufuncs import as_condition
from dualad._rules.elementwise import m
from dualad.errors import DualadError, explain

MOST_ITERATIONS = 100_000


def never_ends(where: str = "") -> DualadError:
    return DualadError(
        explain(
            f"A loop reached its limit on rounds{where}.",
            "Check its condition. If it does end, use while_loop with a larger `max_rounds`.",
        )
    )


def _trace_body(
    step: Callable[..., list[Number]], own: Sequence[Var], carries: Carries, is_while: bool
) -> Region:
    """`step(advance, inputs)` gives the next carries, of which the `own` ones come first."""

    def function(inputs: list[Number]) -> tuple[list[Number], TreeDef]:
        with older_cells_frozen() as is_older:
            return step(partial(carries.step, is_older=is_older), inputs), LEAF

    while True:
        with contextlib.suppress(Widened):
            return trace_region(function, [*own, *carries.types], is_while)


def bind_while(
    region: Region,
    going: Number,
    first: Sequence[Number],
    limit: int,
    failure: Failure = Failure.LIMIT,
) -> list[Number]:
    """The rows that are on another path skip the loop, which might never end for them."""
    control = current().control
    going = m.logical_and(control.condition(), going)
    loop = Loop((region.graph,), limit, 1 + len(first))
    going, *results = bind_loop(WHILE, [going, *first, *region.captured], loop)
    control.require(m.logical_not(going), failure)
    return results


def _capture_while(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, limit: int
) -> Callable[[], Any]:
    """Trace the body. What comes back adds the loop to the graph, and gives the final state."""
    carries = Carries(init)

    def holds(parts: Sequence[Number]) -> Number:
        return _scalar(as_condition(call_traced(cond, carries.state(parts))))

    def step(advance: Callable[..., list[Number]], inputs: list[Number]) -> list[Number]:
        new = advance(partial(call_traced, body), inputs[1:])
        return [holds(new), *new]

    region = _trace_body(step, [Var((), BOOL)], carries, is_while=True)
    first = carries.start()
    going = holds(first)
    return lambda: carries.final(bind_while(region, going, first, limit))


def _capture_fori(
    start: Any, stop: Any, body: Callable[[Any, Any], Any], init: Any
) -> Callable[[], Any]:
    """As `_capture_while`. A loop with known bounds is a scan, and any other a `while`."""
    carries, is_while = Carries(init), is_traced_index(start) or is_traced_index(stop)
    bounds = _bounds(start)[0], _bounds(stop)[1] - 1
    own = [Var((), BOOL)] * is_while + [Var((), INT64)]

    def step(advance: Callable[..., list[Number]], inputs: list[Number]) -> list[Number]:
        i = inputs[is_while]
        assert isinstance(i, Traced)
        new = advance(partial(call_traced, body, i._as_python(bounds)), inputs[len(own) :])
        following = m.add(i, 1)
        return [m.less(following, stop), following, *new] if is_while else [following, *new]

    region = _trace_body(step, own, carries, is_while)
    first = [tracer(current(), unwrap(start), INT64), *carries.start()]
    if is_while:
        going = m.less(start, stop)
        return lambda: carries.final(bind_while(region, going, first, MOST_ITERATIONS)[1:])
    loop = Loop((region.graph,), stop - start, len(first))
    return lambda: carries.final(bind_loop(SCAN, [*first, *region.captured], loop)[1:])


def _bounds(x: Any) -> tuple[int, int]:
    number = unwrap(x)
    if isinstance(number, Traced) and is_traced_index(number):
        return number._bounds()
    return (operator.index(x),) * 2


def _scalar(test: Any) -> Any:
    if shape_of(test):
        raise ValueError(f"a loop's condition must be a scalar, not of shape {shape_of(test)}")
    return test


def own_state(init: Any) -> Any:
    """The state with arrays of its own, which the body may write traced values into."""
    leaves, tree = flatten_all(init)
    traced = inside_transform() or any(map(holds_values, leaves))
    copies = (x.copy() if isinstance(x, np.ndarray | Array) else x for x in leaves)
    return tree.unflatten(wrap_writable(x) if traced else x for x in copies)


def same_form(init: Any, final: Any) -> Any:
    leaves, tree = flatten_all(init)
    require_shapes(leaves, tree.leaves_of(final, "the result of a loop's body"))
    return final


@entry_point
def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_rounds: int = MOST_ITERATIONS,
) -> Any:
    """`state = init`, then `state = body(state)` while `cond(state)`: a loop even in a kernel.

    Args:
        cond: A function of the state that says whether to go on.
        body: A function from the state to the next one, with the same structure and shapes.
        init: The first state: a number, an array, or a container of them.
        max_rounds: A loop that has not ended after so many iterations raises `DualadError`, and
            `batch` names the rows.

    >>> print(grad(lambda x: while_loop(lambda y: y < 10, lambda y: y * x, 1.0))(3.0))
    27.0
    """
    require_callable(cond, "while_loop")
    require_callable(body, "while_loop")
    if not 0 <= operator.index(max_rounds) < 2**31:
        raise ValueError("max_rounds must be at least 0, and below 2**31")
    if finish := attempt((cond, body), partial(_capture_while, cond, body, init, max_rounds)):
        return finish()
    state = own_state(init)

    def holds() -> bool:
        test = cond(state)
        return bool(test if np.size(test) == 1 else _scalar(test))

    for _ in range(max_rounds):
        if not holds():
            return same_form(init, state)
        state = body(state)
    if holds():
        raise never_ends()
    return same_form(init, state)


@entry_point
def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """`state = body(i, state)` for `i` in `range(start, stop)`: a loop even in a kernel.

    Args:
        start, stop: The bounds, which are whole numbers. They may differ from point to point.
        body: A function from `i` and the state to the next state, with the same structure and
            shapes.
        init: The first state: a number, an array, or a container of them.

    >>> print(grad(lambda x: fori_loop(0, 3, lambda i, y: y * x + i, 1.0))(2.0))
    13.0
    """
    require_callable(body, "fori_loop")
    if not is_traced_index(start) and not is_traced_index(stop):
        start, stop = operator.index(start), operator.index(stop)
        if stop - start >= 2**31:
            raise ValueError("a loop takes fewer than 2**31 rounds")
        if stop <= start:
            return own_state(init)
    if finish := attempt(body, partial(_capture_fori, start, stop, body, init)):
        return finish()
    state = own_state(init)
    for i in range(start, stop):
        state = body(i, state)
    return same_form(init, state)
