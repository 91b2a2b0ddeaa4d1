"""`strict`: refusing the points at which a derivative rests on a convention."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dualad._core.values import floats_under
from dualad._core.watching import Step, watchers, watching
from dualad._rules.chain import Scaled
from dualad.errors import NonSmoothError, explain


def _trouble(step: Step) -> tuple[str, Any] | None:
    primitive, numbers = step.primitive, [floats_under(x) for x in (*step.args, step.result)]
    if any(x is None for x in numbers):
        return None
    if primitive.differentiable and np.any(nan := np.isnan(numbers[-1])):
        return "a NaN", nan
    if primitive.kink is not None and np.any(kink := primitive.kink(*numbers)):
        return "a kink or a tie", kink
    for factor in step.linear.factors() if isinstance(step.linear, Scaled) else ():
        if factor is not None and np.any(infinite := ~np.isfinite(floats_under(factor))):
            return "a slope that is not finite", infinite
    return None


@np.errstate(all="ignore")
def _check(step: Step) -> None:
    if (trouble := _trouble(step)) is not None:
        what, mask = trouble
        place = f" at index {np.argwhere(mask)[0].tolist()}" if np.size(mask) > 1 else ""
        raise NonSmoothError(
            explain(
                f"Under strict(), the derivative met {what} in {step.primitive.name}{place}.",
                "The chain rule may not give the true derivative here. Write the step in a smooth "
                "form (np.sum(x**2) for np.linalg.norm(x)**2), give it a rule with "
                "dualad.primitive, or move off this point.",
            )
        )


def is_strict() -> bool:
    return _check in watchers()


def strict() -> AbstractContextManager[None]:
    """Within `with strict():`, a derivative that meets trouble raises `NonSmoothError`.

    Trouble is a NaN, a kink, a tie in a comparison, or an infinite slope, which a zero would hide.

    >>> with strict():
    ...     grad(abs)(0.0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    NonSmoothError: Under strict(), the derivative met a kink or a tie in absolute.
    """
    return watching(_check, everything=True)
