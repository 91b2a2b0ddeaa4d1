"""`minimize` and `enclose`. `_branching.py` has their search."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.boundary import require_callable
from dualad._core.tracebacks import entry_point
from dualad._domains.interval.interval import Interval
from dualad.errors import warn
from dualad.verified._boxes import read_box
from dualad.verified._branching import BranchAndBound
from dualad.verified._constraints import Problem, read_problem
from dualad.verified._model import Flat, Model
from dualad.verified._results import Minimum
from dualad.verified._running import MOST_BOXES, Limits, quiet_arithmetic

_NOWHERE = "the function is defined nowhere in the box"
_INFEASIBLE = (
    "the problem is infeasible: it is proved that there is no feasible point in the box at which "
    "the function is defined"
)
_STUCK = (
    "splitting gains nothing more: there may be a jump or a pole, or tol is too small for the "
    "rounding or for an interval parameter"
)
_UNPROVED = (
    "the lowest point found could not be proved feasible: constraints may repeat each other, or "
    "leave no room to move"
)


def _result(problem: Problem, search: BranchAndBound, stopped: str | None, nfev: int) -> Minimum:
    left, (high, x), estimate = search.left, search.incumbents.best, search.incumbents.estimate
    if left.boxes.size:
        low = float(np.min(left.low))
        fun, success = Interval(low, high), bool(search.is_close(low, high))
        failure = stopped or (_UNPROVED if search.is_close(low, estimate) else _STUCK)
        message = "the minimum is enclosed to the tolerance" if success else failure
    elif problem.has_constraints:
        fun, success, message = Interval.empty(), False, _INFEASIBLE
    else:
        raise ValueError(_NOWHERE)
    domain = problem.domain.outer.interval()[0]
    return Minimum(fun, left.boxes.interval(), x, success, message, nfev, domain)


@entry_point
def minimize(
    f: Callable[[Any], Any],
    box: Any,
    tol: float = 1e-9,
    *,
    constraints: Any = (),
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Minimum:
    """The global minimum of `f` over `box`, proved: `.fun`, `.boxes`, `.x`, `.success`, `.message`.

    Whatever stops the search, `.fun` holds the minimum and `.boxes` cover every global minimiser.
    The minimum is over the points that satisfy the constraints exactly. If it is proved that there
    are none, `.fun` is empty.

    Args:
        f: A function of one point that returns one real number.
        box: Where to search: a list of `(lo, hi)` pairs, or an `Interval` with at most one axis.
        tol: On success `.fun` is no wider than `tol * max(1, abs(minimum))`.
        constraints: One or a list of SciPy's forms: `{"type": "ineq" or "eq", "fun": g}`, where
            "ineq" means `g(x) >= 0`, `NonlinearConstraint` and `LinearConstraint`.
        device, progress: As for `batch`.
        timeout: The seconds after which the search stops, or None.
        max_boxes: The search stops when it holds this many boxes.

    >>> print(format(verified.minimize(lambda x: x[0] ** 4 - x[0], [(-3, 3)]).fun, ".6f"))
    [-0.472471, -0.472470]
    """
    require_callable(f, "minimize")
    limits, domain = Limits(float(tol), timeout, max_boxes, progress), read_box(box)
    with quiet_arithmetic():
        problem = read_problem(Flat(f, domain.is_scalar), constraints, domain, device, limits)
        search = BranchAndBound(problem, tol)
        return _result(problem, search, limits.run(search), limits.count)


@entry_point
def enclose(
    f: Callable[[Any], Any],
    box: Any,
    tol: float = 1e-6,
    *,
    device: Any = "auto",
    timeout: float | None = None,
    max_boxes: int = MOST_BOXES,
    progress: bool | str = "auto",
) -> Interval:
    """An `Interval` around the range of `f` over `box`, with the shape of `f`'s result.

    Args:
        f: A function of one point that returns a number or an array.
        box: Where to search: a list of `(lo, hi)` pairs, or an `Interval` with at most one axis.
        tol: Each end is within `tol * max(1, abs(end))` of the true one; if not, a warning says
            why.
        device, timeout, max_boxes, progress: As for `minimize`.

    >>> print(format(verified.enclose(lambda x: x[0] * (1 - x[0]), [(0.25, 1.45)]), ".2g"))
    [-0.66, 0.26]
    """
    require_callable(f, "enclose")
    limits, domain = Limits(float(tol), timeout, max_boxes, progress), read_box(box)
    whole = Model([Flat(f, domain.is_scalar)], domain.outer, device, limits)
    values = whole.values(domain.outer)
    if np.any(values.empty):
        raise ValueError(_NOWHERE)
    # Each end is the minimum of an element or of its negative. The ends take turns.
    ends = np.stack([values.lo[0], -values.hi[0]], axis=1)
    queue, searches, reasons = deque(np.ndindex(ends.shape)), {}, []
    while queue and limits.seconds_left > 0:
        end = queue[0]
        with limits.until():
            if end not in searches:
                element = Flat(f, domain.is_scalar, end[0], bool(end[1]))
                problem = read_problem(element, (), domain, device, limits)
                searches[end] = problem, BranchAndBound(problem, tol, locates=False)
            problem, search = searches[end]
            stopped = limits.run(search, share=1 / len(queue))
            found = _result(problem, search, stopped, limits.count)
            ends[end] = max(ends[end], found.fun.lo)
            if stopped == limits.reason and not found.success:
                queue.rotate(-1)
            else:
                del searches[queue.popleft()]
                reasons += [] if found.success else [found.message]
    if reasons := [limits.reason] if queue else reasons:
        warn(f"enclose holds the range, but not to the tolerance: {reasons[0]}")
    (shape,) = whole.shapes
    return Interval(ends[:, 0].reshape(shape), -ends[:, 1].reshape(shape))
