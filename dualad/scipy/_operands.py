"""How the twins of `scipy.linalg` take their operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualad._adapt.libraries import raise_unless
from dualad._array.convert import as_array
from dualad._core.values import Traced, Value, primal, unwrap
from dualad._numpy.composing import together


def checked(check_finite: bool, *operands: Any) -> list[Any]:
    """The operands in one domain. With `check_finite`, it raises as SciPy does."""
    operands = tuple(together(*operands))
    for x in operands if check_finite else ():
        under = primal(as_array(x))
        if not isinstance(under, Value):
            np.asarray_chkfinite(under)
        elif isinstance(under, Traced) or under._encloses:
            error = ValueError("array must not contain infs or NaNs")
            raise_unless(under, unwrap(np.isfinite(under)), error)
    return list(operands)
