"""`batch` itself: from arguments to a trace, to an engine, to results.

Start at `Batched._results`. A trace runs as a kernel or on NumPy. The rows that leave its paths go
to a wider trace, and what cannot be traced is run row by row. In all this, `numbers` has the rows'
places in the user's batch, for error messages, or is None if the rows are that whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dualad._array.array import Array
from dualad._array.boundary import Transformed, name_of, require_callable, to_output
from dualad._array.convert import as_inexact
from dualad._autodiff.transforms.strict import is_strict
from dualad._compiler.capture.paths import EXPLICIT_FORMS, TooManyPaths
from dualad._compiler.ir.graph import is_foreign
from dualad._compiler.ir.interpreter import Done
from dualad._compiler.opencl.devices import HOW_TO_GET_ONE, NUMPY, Device, choose, resolve
from dualad._compiler.opencl.emitter import emit
from dualad._compiler.opencl.speculation import starts_careful
from dualad._compiler.opencl.target import target_for
from dualad._compiler.pipeline.arguments import Arguments, Role, check_axes, is_lazy, sort_arguments
from dualad._compiler.pipeline.dask import run_lazily
from dualad._compiler.pipeline.directions import Share, is_forward, share_for, spread
from dualad._compiler.pipeline.kernels import require_worth_compiling, run_kernel
from dualad._compiler.pipeline.progress import Progress, check_progress
from dualad._compiler.pipeline.rows import run_rows
from dualad._compiler.pipeline.traces import Trace, Traces
from dualad._core.levels import inside_transform
from dualad._core.pytrees import TreeDef
from dualad._core.values import Number, Value, common_domain, is_complex, primal, promote
from dualad._domains.interval.interval import Interval
from dualad._numpy.composing import numbers_of
from dualad._rules.chain import WHERE
from dualad._rules.complexes import COMPLEX
from dualad._rules.elementwise import m
from dualad._rules.structure import is_boolean
from dualad.errors import DeviceError, LostDerivativeError, NeedsNumbersError, explain, warn

_warned: set[str] = set()
_ON_NUMPY = "batch is using its NumPy engine, which is much slower than kernels"


def _warn_once(warned: set[str], message: str) -> None:
    if message not in warned:
        warned.add(message)
        warn(message)


class Batched(Transformed):
    """What `batch` returns."""

    def __init__(
        self, function: Callable[..., Any], in_axes: Any, device: str | Device, progress: Any
    ) -> None:
        require_callable(function, "batch")
        check_axes(in_axes)
        check_progress(progress)
        if not isinstance(device, str | Device) or device == "":
            raise TypeError(f"device must be a name or an item of devices(), not {device!r}")
        self._function, self._in_axes, self._request = function, in_axes, device
        self._progress, self._traces, self._warned = progress, Traces(function), set[str]()
        # The batches of `spreading.py`, by the size of a share and the number of arguments
        self._spread: dict[tuple[int, int], Batched] = {}
        if device != "auto":
            choose(device)  # a wrong name fails here, where it was written

    def __reduce__(self) -> Any:
        return Batched, (self._function, self._in_axes, self._request, self._progress)

    def _around(self, function: Callable[..., Any]) -> Batched:
        return Batched(function, self._in_axes, self._request, self._progress)

    def __repr__(self) -> str:
        return f"batch({name_of(self._function)})"

    @property
    def _names_a_device(self) -> bool:
        """Whether the caller asked for an OpenCL device, which must then not be replaced."""
        return self._request != "auto" and self.device is not NUMPY

    @property
    def device(self) -> Device:
        """The device chosen: `.name`, and `.kind`, which is "gpu", "cpu" or "numpy"."""
        try:
            return choose(resolve(self._request))
        except DeviceError as error:
            if resolve(self._request) != "auto":
                raise
            hint = f"{HOW_TO_GET_ONE} DUALAD_DEVICE=numpy silences this warning."
            _warn_once(_warned, f"{_ON_NUMPY}: {error}. {hint}")
            return NUMPY

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The OpenCL C that runs for such arguments."""
        trace, _ = self._traces.get(sort_arguments(args, kwargs, self._in_axes))
        return emit(trace.program, target_for(self.device), starts_careful(trace.program))

    def stream(self, chunks: Iterable[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        """The result for each of `chunks`, computed when it is asked for. They may never end.

        A chunk is the first argument, or a tuple of the first ones; `args` follow it.
        """
        each = iter(chunks)
        return (self(*(c if type(c) is tuple else (c,)), *args, **kwargs) for c in each)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = sort_arguments(args, kwargs, self._in_axes)
        if any(map(is_lazy, arguments.leaves)):
            each = partial(Batched, self._function, arguments.in_axes, progress=False)
            return run_lazily(each(self._request), each("numpy"), arguments)
        if is_forward(self._function) and (share := self._share(args[0], arguments)):
            if (key := (share.size, len(args))) not in self._spread:
                axes = 0, 0, *[None] * len(args[1:])
                self._spread[key] = Batched(share, axes, self._request, self._progress)
            return spread(share, self._spread[key]._numbered, *args, **kwargs)
        return self._delivered(arguments, None)

    def _numbered(self, numbers: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._delivered(sort_arguments(args, kwargs, self._in_axes), numbers)

    def _delivered(self, arguments: Arguments, numbers: Any) -> Any:
        leaves, tree = self._results(arguments, numbers)
        return tree.unflatten(
            x if type(x) is np.ndarray and x.flags.writeable else to_output(x) for x in leaves
        )

    def _share(self, x: Any, arguments: Arguments) -> Share | None:
        points, domain = arguments.having(Role.BATCHED), common_domain(arguments.leaves)
        alone = len(points) == 1 and points[0] is x and domain is None and not inside_transform()
        return share_for(self._function, x, self.device) if alone else None

    def _results(self, arguments: Arguments, numbers: Any) -> tuple[list[Number], TreeDef]:
        if is_strict() and arguments.rows and not arguments.intervals:
            return self._by_rows(arguments, numbers)
        try:
            trace, arguments = self._traces.get(arguments)
        except TooManyPaths as error:
            if arguments.intervals:
                raise
            self._warn_of_paths(error.line)
            return self._by_rows(arguments, numbers, error.too_deep)
        except NeedsNumbersError as error:
            if self._names_a_device:
                raise DeviceError(str(error)) from error
            reason = str(error).rpartition("\n")[0]
            _warn_once(
                self._warned,
                f"batch is calling the function point by point, which is slow: {reason}",
            )
            return self._by_rows(arguments, numbers)
        return self._by_trace(trace, arguments, numbers), trace.tree

    def _by_rows(
        self, arguments: Arguments, numbers: Any, limited: bool = False
    ) -> tuple[list[Number], TreeDef]:
        with Progress(self._progress, arguments.rows, numbers) as progress:
            return run_rows(self._function, arguments, progress, limited)

    def _warn_of_paths(self, line: str, fate: str = "run one by one, which is slow") -> None:
        if "paths" not in self._warned:
            self._warned.add("paths")
            warn(
                f"This branch gives too many paths to trace, so some points are {fate}:"
                f"{line}\n{EXPLICIT_FORMS}"
            )

    def _by_trace(self, trace: Trace, arguments: Arguments, numbers: Any) -> list[Number]:
        with Progress(self._progress, arguments.rows, numbers) as progress:
            outputs = self._run(trace, arguments, progress)
        leaves = trace.leaves(outputs)
        if not trace.has_status or not (status := _highest(outputs[-1])).any():
            return leaves
        missed = np.flatnonzero(status)
        rest, numbers = arguments.at(missed), progress.row(missed)
        wider = trace if trace.overflow else self._traces.make(rest, trace)
        if wider is not trace:
            found = self._by_trace(wider, rest, numbers)
        elif trace.overflow and trace.graph.intervals:
            self._warn_of_paths(trace.overflow, "enclosed by the whole real line")
            found = list(map(_anything, leaves))
        else:
            if trace.overflow:
                self._warn_of_paths(trace.overflow)
            found = self._by_rows(rest, numbers, trace.too_deep)[0]
        return [_patched(whole, missed, part) for whole, part in zip(leaves, found, strict=True)]

    def _run(self, trace: Trace, arguments: Arguments, progress: Progress) -> list[Number]:
        points, shared = arguments.having(Role.BATCHED), arguments.having(Role.UNIFORM)

        def done(rows: int, last: Sequence[Number]) -> None:
            progress.advance(rows, _highest(last[0]) if trace.has_status else None)

        if trace.captures or any(map(is_foreign, (*points, *shared))):
            self._require_numpy_engine()
            return _run_values(trace, points, shared, done)
        device = self.device
        if device is not NUMPY and arguments.rows:
            try:
                if self._request == "auto":
                    require_worth_compiling(trace.program, arguments.rows)
                return run_kernel(device, trace, points, shared, done)
            except DeviceError as error:
                if self._request != "auto":
                    raise
                _warn_once(self._warned, f"{_ON_NUMPY}: {error}")
                progress.restart()
        if trace.graph.intervals:
            return _run_values(trace, points, shared, done)
        return trace.engine.run(points, [np.asarray(x, trace.graph.real) for x in shared], done)

    def _require_numpy_engine(self) -> None:
        if self._names_a_device:
            raise LostDerivativeError(
                explain(
                    f"A batch on {self.device.name} was given mpf numbers, or traced values of "
                    "another transform. They cannot enter a kernel.",
                    "Put batch outermost, as in batch(grad(f)), or leave out `device`.",
                )
            )


def _highest(status: Number) -> Any:
    """Each row's status as a plain number: over a box, the worst that it may be."""
    status = primal(status)
    return np.ravel(status.hi if isinstance(status, Interval) else numbers_of(status))


def _anything(like: Number) -> Number:
    """An enclosure of whatever a row may be: all reals or an undecided truth, and rough."""
    undecided = m.less(Interval.entire(), 0.0)
    real = WHERE(undecided, Interval.entire(), 0.0)
    if is_boolean(like):
        return undecided
    return COMPLEX(real, real) if is_complex(like) else real


def _patched(whole: Number, rows: Any, part: Number) -> Number:
    if type(whole) is np.ndarray and type(part) is np.ndarray:
        dtype = whole.dtype if whole.dtype.kind == part.dtype.kind else np.result_type(whole, part)
        whole = np.require(whole, dtype, "W")
        whole[rows] = part
        return whole
    array = Array(whole)
    array[rows] = part
    return array._read()


def _run_values(
    trace: Trace, points: list[Number], shared: list[Number], done: Done
) -> list[Number]:
    """Hand the graph's operations to the values' own arithmetic, with the rows as one more axis."""
    domain = Interval.entire() if trace.graph.intervals else None
    points = [x if x.dtype == np.bool_ else as_inexact(promote(x, domain)) for x in points]
    outputs = trace.engine.run_values(points, shared, done)
    return [y if isinstance(y, Value) else np.array(y) for y in outputs]


def batch(
    f: Callable[..., Any],
    *,
    in_axes: Any = 0,
    device: str | Device = "auto",
    progress: bool | str = "auto",
) -> Batched:
    """`f` over the first axis of its arguments, in generated OpenCL kernels.

    `f` is a function of one point, a transformed one included. `in_axes` gives each argument's
    axis of points, or None to share the argument among all points. `device` is "auto", "opencl",
    "gpu", "cpu", "numpy", a part of a device's or platform's name, or an item of `devices()`.
    `progress` shows a bar: with "auto", on long runs in a terminal or notebook.

    >>> batch(grad(lambda x: x[0] * x[1] ** 2))(np.array([[3.0, 2.0], [1.0, 1.0]]))
    array([[ 4., 12.],
           [ 1.,  2.]])
    """
    return Batched(f, in_axes, device, progress)
