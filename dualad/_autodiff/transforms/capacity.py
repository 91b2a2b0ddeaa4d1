"""Refusing a result that cannot fit in the machine's memory."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

import numpy as np

from dualad.errors import TooLargeError, explain

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@functools.cache
def _memory() -> int | None:
    """The bytes of the machine's memory, or of the container's; None if the system does not say."""
    limits = []
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=None)


def fits(size: int) -> bool:
    """Whether there can be room for `size` bytes.

    Trying to allocate them is no test on Linux, which grants addresses and kills the process later.
    """
    if size < 1 << 26:
        return True
    if (limit := _memory()) is not None:
        return size <= limit
    try:
        np.empty(size, np.uint8)  # This is Windows, which grants only what it has.
    except (MemoryError, ValueError):
        return False
    return True


def require_room(rows: int, columns: int) -> None:
    if not fits(8 * rows * columns):
        raise TooLargeError(
            explain(
                f"A dense derivative of {rows:,} x {columns:,} numbers needs "
                f"{8 * rows * columns / 1e9:,.0f} GB, which is more memory than there is.",
                "If most of it is zero, use dualad.sparse_jacobian or dualad.sparse_hessian. For "
                "its products with vectors, use dualad.hvp, dualad.jvp or dualad.vjp.",
            )
        )
