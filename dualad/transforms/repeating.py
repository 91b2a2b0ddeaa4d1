"""Noticing that a function, run again on the same arguments, did something else."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dualad.core.values import Number, Value, bottom
from dualad.errors import DualadError, explain

#: Fewer than a double has, since some BLAS round differently from call to call
_BITS = 24


@functools.lru_cache(maxsize=8)
def _weights(size: int) -> Any:
    return 2 + np.cos(np.arange(size) ** 2.0)


def _floats(x: Number) -> Any:
    x = bottom(x)
    if isinstance(x, Value):
        x = 0.0 if getattr(x, "_is_symbol", False) else x._outside()
        x = np.asarray(getattr(x, "mid", x), float)
    return np.ravel(x.real + np.pi * x.imag if np.iscomplexobj(x) else x)


@np.errstate(all="ignore")
def digest(numbers: Iterable[Number]) -> int:
    """A checksum of the values, which is blind to their last digits."""
    features = []
    for x in numbers:
        if isinstance(x, float | int):
            features.append(x)
            continue
        x = _floats(x)
        size = abs(x) @ (weights := _weights(x.size))
        if not size < np.inf:
            size = abs(x := np.where(np.isfinite(x), x / x.size, 0.0)) @ weights
        features += [size, 2 + x @ weights / size if size else 0.0]
    fractions, exponents = np.frexp(np.nan_to_num(np.array(features, float)))
    return zlib.crc32((np.rint(np.ldexp(fractions, _BITS)) * 2.0**exponents + 0.0).tobytes())


def changed(why_again: str) -> DualadError:
    return DualadError(
        explain(
            f"{why_again}, and this one did not compute the same twice.",
            "Pass it as arguments all that changes between its calls: a loop's variable, random "
            "numbers, or an array that is written to later.",
        )
    )
