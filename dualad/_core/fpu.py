"""Running our own arithmetic in the default floating-point environment.

Intervals and the kernels' maths rely on rounding to nearest and on subnormals. We never leave that
environment, but other libraries do on import: codac rounds upward, and code built with fast-math
flushes subnormals to zero. The environment belongs to a thread, so we can switch back to the
default for one operation and then restore the other library's.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dualad.errors import DualadError

_PROBES = tuple(map(float.fromhex, ("0x1p0", "0x1p-55", "0x1p-1022")))
_TO_NEAREST = 0
_LINUX_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)


def _is_default() -> bool:
    one, small, tiny = _PROBES
    return one + small == one == one - small and tiny / 2 * 2 == tiny


@contextmanager
def default_environment() -> Iterator[None]:
    if _is_default():
        yield
        return
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    saved = ctypes.create_string_buffer(256)
    libc.fegetenv(saved)
    try:
        libc.fesetround(_TO_NEAREST)
        if sys.platform == "linux":
            libc.fesetenv(_LINUX_DEFAULT_ENVIRONMENT)
        if not _is_default():
            raise DualadError(
                "Another library has made this thread flush subnormal numbers to zero, so "
                "dualad's results would be wrong. Use that library in another process."
            )
        yield
    finally:
        libc.fesetenv(saved)
