"""Host memory that a CPU device can use in place, and at full speed.

Two things cost more than most kernels. Intel's runtime copies any array that is not aligned as
its own buffers are. And the system clears each fresh page at its first touch, so the blocks of
results that the user has dropped are kept, up to a limit, for the next results of their size.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

Array: TypeAlias = np.ndarray[Any, Any]

#: No CPU runtime asks for more. It divides the page size, so aligning down stays on the page.
ALIGNMENT = 128
_SMALLEST_KEPT = 1 << 18
MOST_KEPT = 1 << 29

# A deque's methods are atomic. A lock could deadlock: blocks come back from `__del__`.
_spare: deque[Array] = deque()


class _Window:
    """`size` bytes at `address`, which stay valid while `owner` lives."""

    def __init__(self, owner: Any, address: int, size: int, read_only: bool) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, read_only),
        }


class _Loan(_Window):
    """Gives its block back once no array views it. The defaults outlast the module at exit."""

    def __del__(self, spare: deque[Array] = _spare, most: int = MOST_KEPT) -> None:
        spare.append(self._owner)
        try:
            while sum(block.size for block in spare.copy()) > most:
                spare.popleft()
        except IndexError:  # another thread has emptied it
            pass


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _spare_block(size: int) -> Array | None:
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:
            break
        if block.size == size:
            return block
        _spare.appendleft(block)
    return None


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An aligned array that no other array shares."""
    size = math.prod(shape) * dtype.itemsize
    padded = size + 2 * ALIGNMENT  # so that no other array reaches into it by being aligned down
    kept = _SMALLEST_KEPT <= padded <= MOST_KEPT
    block = _spare_block(padded) if kept else None
    if block is None:
        block = np.empty(padded, np.uint8)
    start = -_address(block) % ALIGNMENT
    if kept:
        content = np.asarray(_Loan(block, _address(block) + start, size, False))
    else:
        content = block[start : start + size]
    return content.view(dtype).reshape(shape)


def contiguous(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` itself if a kernel can read it as it is, else a copy that it can."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return copy(array, dtype)


def copy(array: Array, dtype: np.dtype[Any]) -> Array:
    result = empty(array.shape, dtype)
    result[...] = array
    return result


def column_stride(array: Array) -> int:
    """For a matrix that is stored by columns, the elements from one to the next. Otherwise 0."""
    (down, across), size = array.strides, array.itemsize
    is_by_columns = down == size and array.flags.aligned and not array.flags.c_contiguous
    return across // size if is_by_columns and 0 < across < 2**31 else 0


def _span(array: Array) -> tuple[int, int]:
    low, high = byte_bounds(array)
    return low - low % ALIGNMENT, high


def overlapping(arrays: Sequence[Array]) -> list[list[int]]:
    """Their numbers, in groups whose memory does not meet even if it is aligned down."""
    groups, end = list[list[int]](), 0
    for (low, high), k in sorted((_span(array), k) for k, array in enumerate(arrays)):
        groups += [[]] * (low >= end)
        groups[-1].append(k)
        end = max(end, high)
    return groups


def aligned_down(arrays: Sequence[Array]) -> Array:
    """The bytes of such a group from an aligned address on, read-only."""
    lows, highs = zip(*map(_span, arrays), strict=True)
    return np.asarray(_Window(arrays, min(lows), max(highs) - min(lows), True))
