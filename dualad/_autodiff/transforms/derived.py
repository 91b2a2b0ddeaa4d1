"""Attributes that a dataclass computes from its fields, as `__post_init__` does.

A traced copy that kept their old values would hide from the derivative how they depend on the
fields. So the copy is made again by its constructor.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from dualad._array.array import wrap
from dualad._array.convert import as_inexact
from dualad._core.instances import stored_attributes
from dualad._core.pytrees import flatten_numbers, is_numeric
from dualad._core.values import primal, shape_of
from dualad.errors import LostDerivativeError, UndecidedError, explain

#: The relative difference that rounding can explain, in single precision too
_ROUNDING = 1e-5


def _numbers_in(pytree: Any) -> list[Any]:
    return [wrap(primal(as_inexact(x))) for x in flatten_numbers(pytree)[0] if is_numeric(x)]


def _differ(a: Any, b: Any) -> bool:
    if shape_of(a) != shape_of(b):
        return True
    try:
        with np.errstate(all="ignore"):
            return bool(np.sum(abs(a - b)) > _ROUNDING * np.sum(abs(a)))
    except UndecidedError:  # Two enclosures of one number overlap.
        return False


def _derived(x: Any) -> list[str]:
    """The attributes that hold numbers, and that the constructor does not take."""
    given = {field.name for field in dataclasses.fields(x) if field.init}
    return [k for k, value in stored_attributes(x).items() if k not in given and _numbers_in(value)]


def rederived(x: Any) -> Any:
    """The dataclass `x`, with its derived attributes computed again."""
    if not (derived := _derived(x)):
        return x
    try:
        return dataclasses.replace(x)
    except Exception as error:
        error.add_note(f"dualad called {type(x).__name__}(...) to compute `{derived[0]}` again.")
        raise


def rederived_unchanged(x: Any) -> Any:
    """As `rederived`, for a copy of the user's object, which must come out with the same values."""
    if (remade := rederived(x)) is x:
        return x
    old, new = stored_attributes(x), stored_attributes(remade)
    name, derived = type(x).__name__, _derived(x)
    for key, value in old.items():
        if new.get(key) is value:
            continue
        before, after = _numbers_in(value), _numbers_in(new.get(key))
        if len(before) != len(after) or any(map(_differ, before, after)):
            raise LostDerivativeError(
                explain(
                    f"The constructor of {name} does not take `{derived[0]}`, so dualad calls it "
                    f"with the traced fields. But `{key}` then comes out different.",
                    f"Make `{derived[0]}` a field that the constructor takes, or a property.",
                )
            )
    return remade
