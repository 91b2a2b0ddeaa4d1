"""`np.emath`: functions whose result is complex if an element lies outside the real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualad._array.array import wrap_writable
from dualad._array.convert import as_inexact
from dualad._array.registering import implements
from dualad._core.values import is_complex
from dualad._numpy.composing import constant


def _widened(x: Any, is_outside: Callable[[Any], Any] = lambda x: x < 0) -> Any:
    x = wrap_writable(as_inexact(x))
    if is_complex(x) or not np.any(is_outside(constant(x, may_jump=True))):
        return x
    return np.astype(x, np.result_type(x.dtype, 1j))


def _register(names: str, is_outside: Callable[[Any], Any]) -> None:
    for name in names.split():
        ufunc = getattr(np, name)
        implements(getattr(np.emath, name))(lambda x, f=ufunc: f(_widened(x, is_outside)))


_register("sqrt log log2 log10", lambda x: x < 0)
_register("arccos arcsin arctanh", lambda x: abs(x) > 1)
implements(np.emath.logn)(lambda n, x: np.log(_widened(x)) / np.log(_widened(n)))
implements(np.emath.power)(lambda x, p: np.power(_widened(x), p))
