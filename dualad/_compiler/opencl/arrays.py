"""Arrays in a device's memory, with the few operations that a batch needs around its kernel."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from dualad._compiler.opencl import sources
from dualad._compiler.opencl.memory import Array
from dualad._compiler.opencl.runtime import Runtime
from dualad._core.values import Remote, Shape

_TILE = 16  # as in transpose.cl
_GROUPS_PER_UNIT = 32
_C_TYPES = {
    np.dtype(code): name
    for code, name in zip(
        "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split(),
        "uchar char short int long uchar ushort uint ulong float double".split(),
        strict=True,
    )
}
_INT = np.dtype(np.int32)


def _contiguous_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class DeviceArray(Remote):
    """`start` and `strides` count elements. Unless an operation is given a queue, it waits."""

    runtime: Runtime
    buffer: Any
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    start: int = 0

    @classmethod
    def empty(cls, runtime: Runtime, shape: Shape, dtype: Any) -> DeviceArray:
        with runtime.reporting("allocate an array"):
            buffer = runtime.buffers.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return cls(runtime, buffer, np.dtype(dtype), shape, _contiguous_strides(shape))

    @classmethod
    def on(cls, runtime: Runtime, array: Any) -> DeviceArray:
        """`array` itself if it is there, and otherwise a copy."""
        if isinstance(array, DeviceArray):
            return array
        array = np.asarray(array, order="C")
        result = cls.empty(runtime, array.shape, array.dtype)
        if array.size:
            cl.enqueue_copy(runtime.queue, result.buffer, array)
        return result

    @classmethod
    def of(cls, runtime: Runtime, array: Any) -> DeviceArray:
        """pyopencl's array, once all that was asked of it is done."""
        size = array.dtype.itemsize
        if array.dtype not in _C_TYPES or any(n % size for n in (array.offset, *array.strides)):
            raise TypeError(f"batch takes aligned real numbers on a device, not {array.dtype}")
        array.finish()
        if array.queue is not None:
            array.queue.finish()
        strides = tuple(n // size for n in array.strides)
        return cls(
            runtime, array.base_data, array.dtype, array.shape, strides, array.offset // size
        )

    def for_pyopencl(self) -> Any:
        own, runtime = self.compact(), self.runtime
        options = {"data": own.buffer, "allocator": runtime.buffers.pool}
        return pyopencl.array.Array(runtime.queue, own.shape, own.dtype, **options)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        triples = zip(self.shape, self.strides, _contiguous_strides(self.shape), strict=True)
        return all(length == 1 or own == usual for length, own, usual in triples)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        found, own = np.empty(self.shape, self.dtype), self.compact()
        if found.size:
            cl.enqueue_copy(self.runtime.queue, found, own.buffer)
        return found if dtype is None else found.astype(dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        """A run of rows is a view. Anything else is taken from a copy on the host."""
        if type(key) is not slice or key.step is not None:
            return np.asarray(self)[key]
        rows = range(len(self))[key]
        start = self.start + rows.start * self.strides[0]
        return dataclasses.replace(self, shape=(len(rows), *self.shape[1:]), start=start)

    def __setitem__(self, _: object, values: Any) -> None:
        """It sets all elements."""
        self.on(self.runtime, values).copy_to(self)

    def transpose(self, order: Any) -> DeviceArray:
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return dataclasses.replace(self, shape=shape, strides=strides)

    @property
    def T(self) -> DeviceArray:
        return self.transpose(range(self.ndim)[::-1])

    def reshape(self, *shape: int) -> DeviceArray:
        shape = np.empty(self.size, []).reshape(shape).shape  # which takes no memory
        if shape == self.shape:
            return self
        if not self.is_contiguous and shape == (*self.shape, 1):
            return dataclasses.replace(self, shape=shape, strides=(*self.strides, 1))
        own = self if self.is_contiguous else self.copy()
        return dataclasses.replace(own, shape=shape, strides=_contiguous_strides(shape))

    def view(self, dtype: Any) -> DeviceArray:
        """The bytes of a matrix as elements of another type."""
        own, (rows, columns), dtype = self.compact(), self.shape, np.dtype(dtype)
        shape = rows, columns * self.dtype.itemsize // dtype.itemsize
        return DeviceArray(self.runtime, own.buffer, dtype, shape, _contiguous_strides(shape))

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        if dtype == self.dtype and not copy:
            return self
        return self.copy_to(self.empty(self.runtime, self.shape, dtype))

    def copy(self) -> DeviceArray:
        return self.astype(self.dtype)

    def compact(self) -> DeviceArray:
        """This array as all of the beginning of a buffer."""
        return self if self.is_contiguous and not self.start else self.copy()

    def copy_to(self, target: DeviceArray, queue: Any = None) -> DeviceArray:
        is_matrix = self.ndim == 2 and 1 not in self.shape and self.dtype == target.dtype
        pairs = [(self, target), (self.T, target.T)] if is_matrix and self.dtype.kind == "f" else []
        for a, b in pairs:
            if self.size and a.is_contiguous and b.T.is_contiguous:
                a._transpose_to(b, queue)
                return target
        self.each("b = a != 0" if target.dtype == bool else "b = a", target, queue=queue)
        return target

    def _transpose_to(self, target: DeviceArray, queue: Any) -> None:
        kernel = self.runtime.kernel(sources.preamble(self.dtype, 1, "transpose"))
        tiles = math.prod(math.ceil(length / _TILE) for length in self.shape)
        numbers = map(np.uint64, (self.start, target.start, *self.shape))
        self._launch(kernel, tiles, queue, self.buffer, target.buffer, *numbers)

    def _launch(self, kernel: Any, groups: int, queue: Any, *args: Any) -> None:
        group = self.runtime.group_size(kernel)
        with self.runtime.reporting("run a kernel"):
            event = self.runtime.launch(kernel, groups * group, group, *args, queue=queue)
            if queue is None:
                event.wait()

    def _part(self, axis: int, index: int) -> DeviceArray:
        shape, strides = (x[:axis] + x[axis + 1 :] for x in (self.shape, self.strides))
        start = self.start + index * self.strides[axis]
        return dataclasses.replace(self, shape=shape, strides=strides, start=start)

    def each(
        self,
        statement: str,
        other: DeviceArray,
        marks: DeviceArray | None = None,
        queue: Any = None,
    ) -> None:
        """Run a statement of `each.cl`. There is a mark for each row, or one for all."""
        if self.ndim > 2 and self.is_contiguous and other.is_contiguous and self.size:
            a, b = (x.reshape(len(x), -1) for x in (self, other))
            a.each(statement, b, marks, queue)
        elif self.ndim > 2:
            for k in range(self.shape[1]):
                self._part(1, k).each(statement, other._part(1, k), marks, queue)
        elif self.size:
            names = {
                "FROM": _C_TYPES[self.dtype],
                "TO": _C_TYPES[other.dtype],
                "STATEMENT": statement,
            }
            head = "".join(f"#define {name} {text}\n" for name, text in names.items())
            args: list[Any] = list(map(np.int64, (*self.shape, 1, 1)[:2]))
            for x in (self, other):
                args += x.buffer, *map(np.int64, (x.start, *x.strides, 0, 0)[:3])
            args += (
                (marks.buffer, np.int64(marks.size > 1))
                if marks is not None
                else (None, np.int64(0))
            )
            groups = self.runtime.device.max_compute_units * _GROUPS_PER_UNIT
            self._launch(self.runtime.kernel(head + sources.read("each")), groups, queue, *args)

    def marks(self, count: int) -> DeviceArray:
        """So many zeros, on this array's device."""
        marks = self.empty(self.runtime, (count,), _INT)
        cl.enqueue_fill_buffer(self.runtime.queue, marks.buffer, _INT.type(0), 0, 4 * count).wait()
        return marks

    def any(self, test: str = "a != 0", other: DeviceArray | None = None) -> bool:
        self.each(f"if ({test}) mark = 1", self if other is None else other, mark := self.marks(1))
        return bool(np.asarray(mark)[0])
