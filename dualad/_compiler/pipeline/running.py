"""Running a function over many rows: from arguments to a plan, and from the plan to results.

The rows that leave the paths of a trace go to a wider trace, and those that fail another assertion
go to the function itself. In all this, `numbers` has the places of the rows in the user's batch,
for error messages.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualad._array.array import Array
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.directional import wants_true_derivatives
from dualad._autodiff.transforms.strict import is_strict
from dualad._compiler.capture.loops import never_ends
from dualad._compiler.capture.paths import FormsDiffer, TooManyPaths, require_same_form
from dualad._compiler.ir.control import Failure
from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.arguments import Arguments
from dualad._compiler.pipeline.blocks import Done, run_plain, run_values
from dualad._compiler.pipeline.cache import StateMoves, TraceCache
from dualad._compiler.pipeline.kernels import run_kernel
from dualad._compiler.pipeline.plan import Plan, Request, Warner
from dualad._compiler.pipeline.progress import Progress
from dualad._compiler.pipeline.rows import run_rows
from dualad._compiler.pipeline.traces import Trace
from dualad._compiler.pipeline.warming import WarmUp
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value, is_complex, primal
from dualad._domains.interval.interval import Interval
from dualad._numpy.composing import numbers_of
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m
from dualad._rules.structure import is_boolean
from dualad.errors import DeviceError, DualadError, NeedsNumbersError, warn

Results = tuple[list[Number], TreeDef]
Numbers = range | np.ndarray[Any, Any]

_ROWS_NAMED = 10
#: So many rows may be run by the function itself, to meet an error, before that is worth a warning.
FEW_ROWS = 32
#: The errors with which NumPy refuses integers where it takes floats
_OF_INTEGERS = TypeError, ValueError, OverflowError


class Runner:
    """A proof's runner refuses a function that is not deterministic, and has a cache of its own.

    One that is not `patient` never waits for a compiler.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        request: Request,
        progress: Any = False,
        for_proof: bool = False,
        patient: bool = True,
    ) -> None:
        self._function, self._request, self._progress = function, request, progress
        self.cache, self._for_proof = TraceCache(function, for_proof), for_proof
        self._warner, self._warm_up = Warner("batch"), None if patient else WarmUp(request)
        self._checked_rows, self._has_unbounded = 0, False

    def traced(self, arguments: Arguments) -> tuple[Trace, Arguments]:
        # A trace from outside a proof may hold a `stop_gradient`, which the proof must refuse.
        return self.cache.get(arguments, wants_true_derivatives())

    def plan(self, arguments: Arguments) -> tuple[Plan, Arguments]:
        """The plan, and the arguments in the roles that it gives them."""
        if is_strict() and arguments.rows and not arguments.intervals:
            return Plan("python", "strict() must see the numbers of each point."), arguments
        try:
            trace, arguments = self.traced(arguments)
        except Exception as error:
            return self._without_trace(error, arguments), arguments
        return self._with_trace(trace, arguments), arguments

    def _without_trace(self, error: Exception, arguments: Arguments) -> Plan:
        """Over boxes, the function itself could not follow a branch any more than a trace can."""
        if isinstance(error, NeedsNumbersError) and self._request.names_a_device:
            raise DeviceError(str(error)) from error
        if isinstance(error, FormsDiffer):
            raise error
        is_by_rows = isinstance(error, NeedsNumbersError | StateMoves)
        if (arguments.intervals and not is_by_rows) or (
            self._for_proof and isinstance(error, StateMoves)
        ):
            raise error
        if not arguments.rows:
            if is_by_rows or isinstance(error, TooManyPaths):
                raise ValueError(
                    "this function cannot be traced, so an empty batch gives it no shape"
                )
            raise error
        return plans.without_trace(error)

    def _with_trace(self, trace: Trace, arguments: Arguments) -> Plan:
        if self._warm_up is not None and not self._warm_up.is_ready(trace):
            return Plan("numpy", "Its kernel is not compiled yet.", trace)
        operands = [*arguments.operands, *trace.captured]
        return plans.for_rows(trace, operands, arguments.rows, self._request)

    def explain(self, arguments: Arguments) -> Plan:
        """The plan, as the slowest engine that is known to be needed."""
        plan, own = self.plan(arguments)
        if plan._trace is None and (real := arguments.with_real_points()) is not None:
            try:
                run_rows(self._function, own.at(slice(1)), lambda: None)
            except _OF_INTEGERS:
                return self.explain(real)
        if plan._trace is not None and plan._trace.overflow and not plan._trace.graph.intervals:
            return dataclasses.replace(plans.beyond_paths(plan._trace), _lowered=plan._lowered)
        return plan

    def __call__(self, arguments: Arguments, numbers: Numbers | None = None) -> Results:
        """A function that refuses integer points is given them as floats."""
        numbers = range(arguments.rows) if numbers is None else numbers
        try:
            return self._run(*self.plan(arguments), numbers)
        except _OF_INTEGERS:
            if (real := arguments.with_real_points()) is None:
                raise
        return self._run(*self.plan(real), numbers)

    def _run(self, plan: Plan, arguments: Arguments, numbers: Numbers) -> Results:
        if plan.engine == "python":
            return self._by_rows(plan, arguments, numbers)
        trace = plan._trace
        assert trace is not None
        self._warner.tell(plan)
        try:
            outputs = self._outputs(plan, trace, arguments, numbers)
        except DeviceError as error:
            return self._run(plans.on_numpy(trace, error, self._request), arguments, numbers)
        except Exception as error:  # such as LAPACK's, for one row of a block
            if isinstance(error, DualadError | MemoryError | Warning) or not arguments.rows:
                raise
            return self._by_rows(plans.without_trace(error), arguments, numbers)
        leaves = trace.leaves(outputs)
        if trace.executable.has_status and (status := _highest(outputs[-1])).any():
            status = np.broadcast_to(status.astype(int), arguments.rows)
            is_checked = status & Failure.CHECK != 0
            for rows, rerun in (
                (is_checked, self._checked),
                ((status != 0) & ~is_checked, self._missed),
            ):
                if (chosen := np.flatnonzero(rows)).size:
                    found, tree = rerun(
                        trace, leaves, arguments.at(chosen), np.asarray(numbers)[chosen]
                    )
                    _require_same(trace.tree, leaves, tree, found)
                    leaves = [
                        _patched(x, chosen, part) for x, part in zip(leaves, found, strict=True)
                    ]
        return leaves, trace.tree

    def _outputs(
        self, plan: Plan, trace: Trace, arguments: Arguments, numbers: Numbers
    ) -> list[Number]:
        executable, rows = trace.executable, arguments.rows
        operands = [*arguments.operands, *trace.captured]
        with Progress(self._progress, rows) as progress:
            done = _watcher(progress, numbers, executable.has_status)
            if plan._lowered is not None:
                return run_kernel(executable, plan._lowered, plan._device, operands, rows, done)
            began = time.perf_counter()
            is_plain = not trace.graph.intervals and not any(isinstance(x, Value) for x in operands)
            outputs = (run_plain if is_plain else run_values)(executable, operands, rows, done)
        if self._warm_up is not None:
            self._warm_up.charge(trace, time.perf_counter() - began)
        return outputs

    def _by_rows(self, plan: Plan, arguments: Arguments, numbers: Numbers) -> Results:
        """The warning waits for the first row, whose error would say more."""
        topic = "paths" if plan._trace and plan._trace.overflow else None
        with Progress(self._progress, arguments.rows) as progress:

            def done() -> None:
                self._warner.tell(plan, topic)
                progress.advance(1)

            return run_rows(self._function, arguments, done, numbers if plan._may_not_end else None)

    def _checked(
        self, trace: Trace, _: list[Number], arguments: Arguments, numbers: Numbers
    ) -> Results:
        self._checked_rows += arguments.rows
        plan = plans.failed_checks(trace, self._checked_rows > FEW_ROWS)
        return self._by_rows(plan, arguments, numbers)

    def _missed(
        self, trace: Trace, like: list[Number], arguments: Arguments, numbers: Numbers
    ) -> Results:
        """The results of rows that take paths which `trace` lacks."""
        try:
            context = wants_true_derivatives()
            wider = trace if trace.overflow else self.cache.widened(trace, arguments, context)
        except Exception as error:
            return self._by_rows(self._without_trace(error, arguments), arguments, numbers)
        if wider is not trace:
            return self._run(self._with_trace(wider, arguments), arguments, numbers)
        if not trace.overflow:  # the engines round differently, and the row lies on a boundary
            return self._by_rows(
                Plan("python", "The point lies on a boundary."), arguments, numbers
            )
        plan = plans.beyond_paths(trace)
        if not trace.graph.intervals:
            return self._by_rows(plan, arguments, numbers)
        if not self._has_unbounded:
            self._has_unbounded = True
            warn(f"Some boxes are enclosed by the whole real line. {plan.reason}")
        return list(map(_anything, like)), trace.tree


def _watcher(progress: Progress, numbers: Numbers, has_status: bool) -> Done:
    """Between two blocks of rows, it stops the batch if a loop has reached its limit."""

    def done(count: int, last: Sequence[Number]) -> None:
        if has_status and (status := _highest(last[0])).max(initial=0) >= Failure.LIMIT:
            is_endless = status.astype(int) & (Failure.LIMIT | Failure.CHECK) == Failure.LIMIT
            rows = np.unique(np.asarray(numbers)[progress.done + np.flatnonzero(is_endless)])
            if rows.size:
                more = f" and {rows.size - _ROWS_NAMED} more" if rows.size > _ROWS_NAMED else ""
                rest = "; later rows were not run" if progress.done + count < len(numbers) else ""
                raise never_ends(f" in the rows {rows[:_ROWS_NAMED].tolist()}{more}{rest}")
        progress.advance(count)

    return done


def _highest(status: Number) -> np.ndarray[Any, Any]:
    """Each row's status as a plain number. For a box it is the worst that it may be."""
    status = primal(status)
    if isinstance(status, Value):
        return np.ravel(status.hi if isinstance(status, Interval) else numbers_of(status))
    return np.ravel(status)


def _require_same(tree: TreeDef, leaves: list[Number], other: TreeDef, found: list[Number]) -> None:
    shapes = [x.shape[1:] for x in leaves]
    own = [x.shape[1:] if x.shape else shape for x, shape in zip(found, shapes, strict=False)]
    require_same_form((tree, shapes), (other, own))


def _anything(like: Number) -> Number:
    """An enclosure of whatever a row may be: all reals or an undecided truth, and not continuous."""
    undecided = m.less(Interval.entire(), 0.0)
    real = WHERE(undecided, Interval.entire(), m.sqrt(Interval.entire()))
    if is_boolean(like):
        return undecided
    return COMPLEX(real, real) if is_complex(like) else real


def _patched(whole: Number, rows: Any, part: Number) -> Number:
    """`whole` with other results for these rows. The function may have given a wider type."""
    if type(whole) is np.ndarray and type(part) is np.ndarray:
        dtype = whole.dtype if whole.dtype.kind == part.dtype.kind else np.result_type(whole, part)
        whole = np.require(whole, dtype, "W")
        whole[rows] = part
        return whole
    array = Array(whole if whole.dtype.kind == part.dtype.kind else as_inexact(whole))
    array[rows] = part
    return array._read()
