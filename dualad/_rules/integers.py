"""Casts, and the primitives that only integers have.

Outside a trace an integer is a plain NumPy number, so only graphs hold these.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dualad._core.values import Number
from dualad._rules.chain import WHERE, ExtraElementwise, Trait
from dualad._rules.elementwise import m
from dualad._rules.structure import is_boolean


class Cast(ExtraElementwise):
    """`astype(dtype)`. A cast between floats passes derivatives on unchanged."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        is_real = dtype.kind == "f"
        super().__init__(
            f"astype({dtype})",
            1 if is_real else None,
            evaluate=lambda x: np.asarray(x).astype(dtype)[()],
            differentiable=is_real,
            traits=Trait.KEEPS_NAN if is_real else Trait.NONE,
        )
        self.dtype = dtype
        if not is_real or dtype == np.float64:
            self.composite = self._without_types

    def _without_types(self, x: Number, _: None) -> Number:
        """The cast in a domain whose numbers are all real, as intervals and `mpf`s are."""
        if self.dtype.kind == "b":
            return m.not_equal(x, 0)
        if is_boolean(x):
            return WHERE(x, 1.0, 0.0)
        return x if self.dtype.kind == "f" else m.trunc(x)


cast_to = functools.cache(Cast)

#: The operations on bits, by the names of their ufuncs
BITWISE = {
    name: ExtraElementwise(name, *[None] * getattr(np, name).nin, differentiable=False)
    for name in "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift".split()
}
#: An integer to a power that is not negative
INTEGER_POWER = ExtraElementwise(
    "integer_power",
    None,
    None,
    evaluate=lambda base, exponent: np.power(base, np.maximum(exponent, 0)),
    differentiable=False,
)
INTEGER_POWER.composite = lambda base, exponent, _: m.rint(m.any_power(base, exponent))
