"""`batch` itself: the forms of a call, and the way from each to `running.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from dualad._array.boundary import (
    Transformed,
    call_traced,
    require_callable,
    result_leaves,
    to_output,
)
from dualad._array.convert import as_number
from dualad._array.wrappers import name_of, transform
from dualad._compiler.capture.maps import capture_map
from dualad._compiler.capture.regions import current_paths
from dualad._compiler.lowering.speculation import starts_exact
from dualad._compiler.opencl.devices import Device, choose
from dualad._compiler.opencl.emitter import emit
from dualad._compiler.opencl.target import target_for
from dualad._compiler.pipeline.arguments import (
    Arguments,
    Role,
    check_axes,
    describe_rows,
    is_lazy,
    sort_arguments,
)
from dualad._compiler.pipeline.dask import outline_arguments, run_lazily
from dualad._compiler.pipeline.directions import Share, is_forward, share_for, spread
from dualad._compiler.pipeline.plan import Plan, Request
from dualad._compiler.pipeline.progress import check_progress
from dualad._compiler.pipeline.resident import handed_over, owner
from dualad._compiler.pipeline.running import Results, Runner
from dualad._core.levels import innermost, inside_transform
from dualad._core.pytrees import flatten_numbers
from dualad._core.tracebacks import add_note, entry_point, hide_our_frames
from dualad._core.values import Number, Value, common_domain
from dualad.errors import DeviceError, DualadError


class Batched(Transformed):
    """What `batch` returns."""

    _has_self = False

    def __init__(
        self,
        function: Callable[..., Any],
        in_axes: Any,
        device: str | Device,
        progress: Any,
        reduce: Literal["sum", "mean"] | None = None,
    ) -> None:
        require_callable(function, "batch")
        self._take_name(function)
        check_axes(in_axes)
        check_progress(progress)
        if not isinstance(device, str | Device) or device == "":
            raise TypeError(f"device must be a name or an item of devices(), not {device!r}")
        if reduce is not None and not (isinstance(reduce, str) and reduce in ("sum", "mean")):
            raise ValueError(f"reduce must be 'sum', 'mean' or None, not {reduce!r}")
        self._function, self._in_axes, self._progress = function, in_axes, progress
        self._reduce = reduce
        self._request = Request(device)
        self._runner = Runner(function, self._request, progress)
        # The batches of `directions.py`, by the size of a share and the number of arguments
        self._spread: dict[tuple[int, int], Batched] = {}
        if device != "auto":
            choose(device)  # a wrong name fails here, where it was written

    def __reduce__(self) -> Any:
        options = partial(
            batch,
            in_axes=self._in_axes,
            device=self._request.given,
            progress=self._progress,
            reduce=self._reduce,
        )
        return options, (self._function,)

    def _around(self, function: Callable[..., Any]) -> Batched:
        other = Batched(function, self._in_axes, self._request.given, self._progress, self._reduce)
        other._has_self = self._has_self
        return other

    def _as_method(self) -> Batched:
        method = self._around(super()._as_method().__wrapped__)
        method._has_self = True
        return method

    def _sorted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """A method shares `self` among the rows, unless `in_axes` has an entry for it."""
        axes = self._in_axes
        if self._has_self and not isinstance(axes, tuple | list | dict):
            axes = (None, *[axes] * len(args[1:]))
        elif self._has_self and not isinstance(axes, dict) and len(axes) == len(args) - 1:
            axes = (None, *axes)
        return sort_arguments(args, kwargs, axes)

    def __repr__(self) -> str:
        return f"batch({name_of(self._function)})"

    @property
    def device(self) -> Device:
        """The device chosen for the latest call: its `.kind` is "gpu", "cpu" or "numpy"."""
        return self._request.latest or self._request.chosen()[0]

    @entry_point
    def explain(self, *args: Any, **kwargs: Any) -> Plan:
        """The plan for such a call, with its `.engine` and `.reason`. Print it to see its IR."""
        arguments = self._sorted(args, kwargs)
        try:
            return self._runner.explain(outline_arguments(arguments), self._reduce is not None)
        except Exception as error:
            self._note_rows(error, arguments, args)
            raise

    @entry_point
    def source(self, *args: Any, **kwargs: Any) -> str:
        """The OpenCL C that runs for such arguments."""
        trace, _ = self._runner.traced(self._sorted(args, kwargs))
        program = trace.executable.lowered().program
        return emit(program, target_for(self.device), starts_exact(program))

    def stream(self, chunks: Iterable[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        """The result for each of `chunks`, computed when it is asked for. They may never end.

        A chunk is the first argument, or a tuple of the first ones; `args` follow it.
        """
        each = iter(chunks)
        return (self(*(c if type(c) is tuple else (c,)), *args, **kwargs) for c in each)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = None
        try:
            return self._result(arguments := self._sorted(args, kwargs), args, kwargs)
        except Exception as error:
            if arguments is not None:
                self._note_rows(error, arguments, args)
            hide_our_frames(error)
            raise

    def _note_rows(self, error: Exception, arguments: Arguments, args: tuple[Any, ...]) -> None:
        """Say what the function was given, unless the error is about the device."""
        note = describe_rows(arguments, args, name_of(self._function))
        rows = [x.shape[1:] for x in arguments.having(Role.BATCHED)]
        is_about_shape = isinstance(error, IndexError | TypeError | ValueError)
        if rows == [()] and is_about_shape and not isinstance(error, DualadError):
            note += " For a single point, call the function itself, or pass x[None]."
        if not isinstance(error, DeviceError):
            add_note(error, note)

    def _result(self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(map(is_lazy, arguments.leaves)):
            each = partial(Batched, self._function, arguments.in_axes, progress=False)
            results = run_lazily(each(self._request.given), each("numpy"), arguments)
            return self._reduced(results)
        if current_paths() is not None and (results := self._as_region(arguments.on_host())):
            return self._reduced(_for_the_user(results))
        device = owner(arguments.leaves)
        if self._reduce is not None:
            sums, tree = self._runner.summed(arguments)
            sums = [y / arguments.rows for y in sums] if self._reduce == "mean" else sums
            return (
                _for_the_user((sums, tree), device)
                if device
                else tree.unflatten(map(to_output, sums))
            )
        if not device and is_forward(self._function) and (share := self._share(args[0], arguments)):
            if (key := (share.size, len(args))) not in self._spread:
                axes = 0, 0, *[None] * len(args[1:])
                self._spread[key] = Batched(share, axes, self._request.given, self._progress)
            return spread(share, self._spread[key]._call_for_rows, *args, **kwargs)
        return _for_the_user(self._runner(arguments), device)

    def _reduced(self, results: Any) -> Any:
        """For results whose rows are lazy or traced, and so take no memory."""
        if self._reduce is None:
            return results
        leaves, tree = flatten_numbers(results)
        return tree.unflatten(getattr(y, self._reduce)(axis=0) for y in leaves)

    def _call_for_rows(self, numbers: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call whose rows have these `numbers` in the user's batch."""
        return _for_the_user(self._runner(self._sorted(args, kwargs), numbers))

    def _as_region(self, arguments: Arguments) -> Results | None:
        def row(points: list[Number]) -> Results:
            args, kwargs = arguments.rebuilt(arguments.with_points(points))
            return result_leaves(
                call_traced(self._function, *args, **kwargs), innermost(), as_number
            )

        if (paths := current_paths()) is not None:
            paths.state.batch_rows = max(paths.state.batch_rows, arguments.rows)
        root = self._function, arguments.having(Role.STATIC)
        return capture_map(row, arguments.having(Role.BATCHED), root)

    def _share(self, x: Any, arguments: Arguments) -> Share | None:
        points, domain = arguments.having(Role.BATCHED), common_domain(arguments.leaves)
        alone = len(points) == 1 and points[0] is x and domain is None and not inside_transform()
        return share_for(self._function, x, self.device) if alone else None


def _for_the_user(results: Results, device: Device | None = None) -> Any:
    leaves, tree = results
    if device is not None:
        found = (handed_over(x, device) for x in leaves)
        return tree.unflatten(to_output(x) if isinstance(x, Value) else x for x in found)
    return tree.unflatten(
        x if type(x) is np.ndarray and x.flags.writeable else to_output(x) for x in leaves
    )


@transform
def batch(
    f: Callable[..., Any],
    *,
    in_axes: Any = 0,
    device: str | Device = "auto",
    progress: bool | Literal["auto"] = "auto",
    reduce: Literal["sum", "mean"] | None = None,
) -> Batched:
    """A function that runs `f` on each row of its arguments, in generated OpenCL kernels.

    The results are stacked along a first axis.

    Args:
        f: A function of one point, such as `grad(g)`.
        in_axes: The axis that counts the points, for all arguments or as a tuple with an entry for
            each. None shares an argument among all points. Keyword arguments and a method's `self`
            are shared.
        device: "auto", "opencl", "gpu", "cpu", "numpy", a part of a device's or platform's name, or
            an item of `devices()`.
        progress: Whether to show a bar. With "auto", long runs show one in a terminal or notebook.
        reduce: With "sum" or "mean", the result is that over the points, and no array of them is
            stored.

    >>> batch(grad(lambda x: x[0] * x[1] ** 2))(np.array([[3.0, 2.0], [1.0, 1.0]]))
    array([[ 4., 12.],
           [ 1.,  2.]])
    """
    return Batched(f, in_axes, device, progress, reduce)
