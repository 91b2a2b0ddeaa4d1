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
from dualad._autodiff.modes.base import Mode
from dualad._autodiff.transforms.directional import wants_true_derivatives
from dualad._autodiff.transforms.strict import is_strict
from dualad._compiler.capture.loops import never_ends
from dualad._compiler.capture.paths import FormsDiffer, TooManyPaths, require_same_form
from dualad._compiler.ir.control import Failure
from dualad._compiler.pipeline import plan as plans
from dualad._compiler.pipeline.arguments import Arguments
from dualad._compiler.pipeline.blocks import Done
from dualad._compiler.pipeline.cache import StateMoves, TraceCache
from dualad._compiler.pipeline.differentiation import run_modes
from dualad._compiler.pipeline.engines import Engines, on_numpy
from dualad._compiler.pipeline.executable import Executable
from dualad._compiler.pipeline.plan import Plan, Request, highest
from dualad._compiler.pipeline.progress import Progress
from dualad._compiler.pipeline.rows import run_rows
from dualad._compiler.pipeline.sums import MOST_PARTIAL, Summation, sum_rows
from dualad._compiler.pipeline.traces import TooLong, Trace
from dualad._compiler.pipeline.warming import WarmUp
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, is_complex, is_tracer, on_host, primal
from dualad._domains.interval.interval import Interval
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m
from dualad._rules.structure import is_boolean, stack
from dualad.errors import DeviceError, DualadError, NeedsNumbersError, warn

Results = tuple[list[Number], TreeDef]
Numbers = range | np.ndarray[Any, Any]

_ROWS_NAMED, _FIRST_PART = 10, 1024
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
        self.cache, self._for_proof = TraceCache(function, for_proof, progress), for_proof
        self._engines = Engines(request, progress, not for_proof or request.given != "auto")
        self._warm_up = None if patient else WarmUp(request)
        self._checked_rows, self._has_unbounded = 0, False
        #: How often a trace has been replaced by one with more paths
        self._widenings = 0

    def traced(self, arguments: Arguments) -> tuple[Trace, Arguments]:
        # A trace from outside a proof may hold a `stop_gradient`, which the proof must refuse.
        return self.cache.get(arguments, wants_true_derivatives())

    def _captured(self, arguments: Arguments) -> tuple[Trace | Plan, Arguments]:
        """The trace, or a plan to do without, and the arguments in the roles that it gives them."""
        if is_strict() and arguments.rows and not arguments.intervals:
            return Plan("python", "strict() must see the numbers of each point."), arguments
        try:
            trace, arguments = self.traced(arguments)
        except Exception as error:
            return self._without_trace(error, arguments), arguments
        if any(map(is_tracer, [*arguments.operands, *trace.captured])):
            reason = "It is a part of another trace, and is unrolled into that."
            return Plan("python", reason), arguments
        return trace, arguments

    def plan(self, arguments: Arguments, is_summed: bool = False) -> tuple[Plan, Arguments]:
        """The plan for the rows that stay on the paths of the trace, without any modes."""
        trace, arguments = self._captured(arguments)
        if isinstance(trace, Plan):
            return trace, arguments
        executable, rows = trace.executable, arguments.rows
        operands = [*arguments.operands, *trace.captured]
        if plans.differentiates_in_kernels(trace.graph, operands, self._request):
            operands = list(map(primal, operands))
        if is_summed and rows:
            summation = self._summation(executable, operands, rows)
            executable, (operands, rows, _) = summation.executable, next(summation.launches())
        if self._is_warming(trace):
            return Plan("numpy", "Its kernel is not compiled yet.", trace), arguments
        plan = self._engines.plan(executable, operands, rows)
        return dataclasses.replace(plan, _trace=trace), arguments

    def _without_trace(self, error: Exception, arguments: Arguments) -> Plan:
        """Over boxes, the function itself could not follow a branch any more than a trace can."""
        if isinstance(error, NeedsNumbersError) and self._request.names_a_device:
            raise DeviceError(str(error)) from error
        if isinstance(error, FormsDiffer):
            raise error
        is_by_rows = isinstance(error, NeedsNumbersError | StateMoves | TooLong)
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

    def _is_warming(self, trace: Trace) -> bool:
        return self._warm_up is not None and not self._warm_up.is_ready(trace)

    def explain(self, arguments: Arguments, is_summed: bool = False) -> Plan:
        """The plan, as the slowest engine that is known to be needed."""
        plan, own = self.plan(arguments, is_summed)
        if plan._trace is None and (real := arguments.with_real_points()) is not None:
            try:
                run_rows(self._function, own.at(slice(1)), lambda: None)
            except _OF_INTEGERS:
                return self.explain(real, is_summed)
        if plan._trace is not None and plan._trace.overflow and not plan._trace.graph.intervals:
            return dataclasses.replace(plans.beyond_paths(plan._trace), _lowered=plan._lowered)
        return plan

    def __call__(self, arguments: Arguments, numbers: Numbers | None = None) -> Results:
        """A function that refuses integer points is given them as floats."""
        numbers = range(arguments.rows) if numbers is None else numbers
        try:
            return self._settled(lambda: self._run(*self._captured(arguments), numbers))
        except _OF_INTEGERS:
            if (real := arguments.with_real_points()) is None:
                raise
        return self(real, numbers)

    def _settled(self, run: Callable[[], Results]) -> Results:
        """If it widens the trace, it is run again, to give the bits that the next call will."""
        widenings, results = self._widenings, run()
        return results if self._widenings == widenings or self._for_proof else run()

    def summed(self, arguments: Arguments) -> Results:
        """The sums of the results over the rows."""
        return self._settled(lambda: self._sum_at_once(arguments) or self._sum_by_parts(arguments))

    def _sum_at_once(self, arguments: Arguments) -> Results | None:
        """It is None unless the trace serves all rows."""
        trace, arguments = self._captured(arguments)
        if isinstance(trace, Plan) or not (rows := arguments.rows):
            return None
        executable, operands = trace.executable, [*arguments.operands, *trace.captured]
        try:
            if plans.differentiates_in_kernels(trace.graph, operands, self._request):
                outputs = run_modes(self._engines, executable, operands, rows, is_summed=True)
            elif any(isinstance(x, Mode) for x in operands):
                return None
            else:
                with Progress(self._progress, rows) as progress:
                    summation = self._summation(executable, operands, rows)
                    outputs = summation.run(lambda count, _: progress.advance(count))
        except Exception as error:
            if not _is_of_a_row(error):
                raise
            return None
        has_failed = executable.has_status and highest(outputs[-1]).any()
        return None if has_failed else (trace.leaves(outputs), trace.tree)

    def _summation(self, executable: Executable, operands: list[Number], rows: int) -> Summation:
        summed = [True] * (len(executable.source.outputs) + executable.has_status)
        return Summation(self._engines, executable, operands, rows, summed)

    def _sum_by_parts(self, arguments: Arguments) -> Results:
        """From the results of some rows at a time, which may come from any engine."""
        arguments = arguments.on_host()
        start, step, sums, form = 0, _FIRST_PART, [], None
        while start < arguments.rows or form is None:
            numbers = range(arguments.rows)[start : start + step]
            leaves, tree = self(arguments.at(slice(start, start + step)), numbers)
            sums.append(list(map(sum_rows, leaves)))
            form = form or (tree, [y.shape for y in sums[0]])
            require_same_form(form, (tree, [y.shape for y in sums[-1]]))
            start += step
            step = max(_FIRST_PART, MOST_PARTIAL // (1 + sum(y.size for y in sums[0])))
        return [sum_rows(stack(column)) for column in zip(*sums, strict=True)], tree

    def _run(self, trace: Trace | Plan, arguments: Arguments, numbers: Numbers) -> Results:
        if isinstance(trace, Plan):
            return self._by_rows(trace, arguments, numbers)
        try:
            outputs = self._outputs(trace, arguments, numbers)
        except Exception as error:
            if not _is_of_a_row(error) or not arguments.rows:
                raise
            return self._by_rows(plans.without_trace(error), arguments, numbers)
        if not trace.executable.has_status or not (status := highest(outputs[-1])).any():
            return trace.leaves(outputs), trace.tree
        leaves = trace.leaves(list(map(on_host, outputs)))
        status = np.broadcast_to(status.astype(int), arguments.rows)
        is_checked = status & Failure.CHECK != 0
        for rows, rerun in (is_checked, self._checked), ((status != 0) & ~is_checked, self._missed):
            if (chosen := np.flatnonzero(rows)).size:
                own = arguments.at(chosen), np.asarray(numbers)[chosen]
                found, tree = rerun(trace, leaves, *own)
                _require_same(trace.tree, leaves, tree, found)
                leaves = [_patched(x, chosen, part) for x, part in zip(leaves, found, strict=True)]
        return leaves, trace.tree

    def _outputs(self, trace: Trace, arguments: Arguments, numbers: Numbers) -> list[Number]:
        executable, rows = trace.executable, arguments.rows
        operands = [*arguments.operands, *trace.captured]
        if rows and plans.differentiates_in_kernels(trace.graph, operands, self._request):
            outputs = run_modes(self._engines, executable, operands, rows, is_summed=False)
            _watcher(Progress(False, rows), numbers, executable.has_status)(rows, outputs[-1:])
            return outputs
        with Progress(self._progress, rows) as progress:
            done = _watcher(progress, numbers, executable.has_status)
            if self._warm_up is None or not self._is_warming(trace):
                return self._engines.run(executable, operands, rows, done)
            began, outputs = time.perf_counter(), on_numpy(executable, operands, rows, done)
        self._warm_up.charge(trace, time.perf_counter() - began)
        return outputs

    def _by_rows(self, plan: Plan, arguments: Arguments, numbers: Numbers) -> Results:
        """The warning waits for the first row, whose error would say more."""
        topic = "paths" if plan._trace and plan._trace.overflow else None
        with Progress(self._progress, arguments.rows) as progress:

            def done() -> None:
                self._engines.warner.tell(plan, topic)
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
            self._widenings += not wider.overflow
            return self._run(wider, arguments, numbers)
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
        if has_status and (status := highest(last[0])).max(initial=0) >= Failure.LIMIT:
            is_endless = status.astype(int) & (Failure.LIMIT | Failure.CHECK) == Failure.LIMIT
            rows = np.unique(np.asarray(numbers)[progress.done + np.flatnonzero(is_endless)])
            if rows.size:
                more = f" and {rows.size - _ROWS_NAMED} more" if rows.size > _ROWS_NAMED else ""
                rest = "; later rows were not run" if progress.done + count < len(numbers) else ""
                raise never_ends(f" in the rows {rows[:_ROWS_NAMED].tolist()}{more}{rest}")
        progress.advance(count)

    return done


def _is_of_a_row(error: Exception) -> bool:
    """Whether it may come from one row of a block, as LAPACK's errors do."""
    return not isinstance(error, DualadError | MemoryError | Warning)


def _require_same(tree: TreeDef, leaves: list[Number], other: TreeDef, found: list[Number]) -> None:
    shapes = [x.shape[1:] for x in leaves]
    own = [x.shape[1:] if x.shape else shape for x, shape in zip(found, shapes, strict=False)]
    require_same_form((tree, shapes), (other, own))


def _anything(like: Number) -> Number:
    """An enclosure of any row: all reals or an undecided truth, and not continuous."""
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
