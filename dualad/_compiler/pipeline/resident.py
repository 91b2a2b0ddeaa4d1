"""Between pyopencl's arrays, which the user holds, and the operands of a batch.

A box on a device is an `Interval` whose ends lie there. It comes to the host if anything but a
kernel needs it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dualad._compiler.opencl.devices import Device, opened
from dualad._core.values import FLOAT64, Remote, Shape, Value, primal
from dualad._domains.interval import interval
from dualad._domains.interval.arithmetic import Ends
from dualad._domains.interval.interval import Interval
from dualad.errors import DeviceError

if TYPE_CHECKING:
    from dualad._compiler.opencl.arrays import DeviceArray


def is_pyopencl(x: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(x, module.Array)


def taken(x: Any) -> DeviceArray:
    """pyopencl's array as ours, without a copy."""
    from dualad._compiler.opencl.arrays import DeviceArray

    for _, runtime in opened():
        if runtime.context == x.context:
            return DeviceArray.of(runtime, x)
    raise DeviceError(
        "This pyopencl array belongs to a context that is not dualad's. Make it on device.queue, "
        "for a device of dualad.devices()."
    )


class DeviceInterval(Interval):  # type: ignore[misc]
    """Its decoration has one number for each row, or is None if it is continuous throughout."""

    def __new__(
        cls, lo: Any, hi: Any, decoration: Any, dtype: np.dtype[Any], is_computed: bool
    ) -> DeviceInterval:
        self = object.__new__(cls)
        self._parts, self._dtype, self._may_be_whole = Ends(lo, hi, decoration), dtype, is_computed
        return self

    _parts: Ends

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._parts.lo.shape

    @functools.cached_property
    def _ends(self) -> Ends:  # type: ignore[override]
        lo, hi, decoration = self._parts
        by_row = np.asarray(False if decoration is None else decoration).astype(np.uint8)
        by_row = by_row.reshape(by_row.shape[:1] + (1,) * (len(self.shape) - 1))
        return Ends(np.asarray(lo), np.asarray(hi), np.broadcast_to(by_row, self.shape))

    def _end(self, end: Any, if_empty: str) -> Any:
        end.each(
            f"b = a != a ? {if_empty} : a", shown := end.empty(end.runtime, end.shape, FLOAT64)
        )
        return shown.for_pyopencl()

    @property
    def lo(self) -> Any:
        return self._end(self._parts.lo, "INFINITY")

    @property
    def hi(self) -> Any:
        return self._end(self._parts.hi, "-INFINITY")


def _from_ends(lo: Any, hi: Any) -> Interval | None:
    """`Interval(lo, hi)`, if an end is pyopencl's array."""
    if not (is_pyopencl(lo) or is_pyopencl(hi)):
        return None
    ends = [taken(x) if is_pyopencl(x) else None for x in (lo, lo if hi is None else hi)]
    if not all(x is not None and x.dtype.kind == "f" and x.ndim for x in ends) or (
        len({(x.shape, x.runtime) for x in ends if x is not None}) > 1
    ):
        raise ValueError("both ends must be arrays of floats of one shape, on one device")
    low, high = (x.astype(FLOAT64) for x in ends if x is not None)
    if low.any("!(a <= b) || a == INFINITY || b == -INFINITY", high):
        Interval(np.asarray(low), np.asarray(high))  # which says what is wrong
    return DeviceInterval(low, high, None, FLOAT64, is_computed=False)


interval.ELSEWHERE.append(_from_ends)


def array_of(x: Any) -> Any:
    """The array on a device that `x` is or holds, or None."""
    x = primal(x)
    return x._parts.lo if type(x) is DeviceInterval else x if isinstance(x, Remote) else None


def owner(operands: Iterable[Any]) -> Device | None:
    """The device on which some of them lie."""
    runtimes = {array.runtime for array in map(array_of, operands) if array is not None}
    if len(runtimes) > 1:
        raise DeviceError("The arrays of one batch must lie on the same device.")
    return next(device for device, own in opened() if own in runtimes) if runtimes else None


def handed_over(x: Any, device: Device) -> Any:
    """A result as the user gets it, on `device`. The value of a mode stays as it is."""
    from dualad._compiler.opencl.arrays import DeviceArray

    on_device = functools.partial(DeviceArray.on, device._runtime())
    if not isinstance(x, Value):
        return on_device(x).for_pyopencl()
    if type(x) is not Interval or not x.size or not x.shape:
        return x
    by_row = np.broadcast_to(x._ends.decoration, x.shape).reshape(x.shape[0], -1).astype(np.uint8)
    decoration = np.bitwise_or.reduce(by_row, 1, keepdims=True).astype(float)
    lo, hi = map(on_device, x._ends[:2])
    return DeviceInterval(lo, hi, on_device(decoration), x.dtype, x._may_be_whole)
