"""MAiNGO, a global optimiser that does not round outward, for functions written with NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import maingopy

from timing import seconds

_MOST_SECONDS = 10


class _Expression:
    """One of MAiNGO's variables."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable

    def __array_ufunc__(self, ufunc: Any, method: str, x: _Expression) -> _Expression:
        return _Expression(
            getattr(maingopy, ufunc.__name__.replace("absolute", "fabs"))(x.variable)
        )

    def __neg__(self) -> _Expression:
        return _Expression(-self.variable)


def _operator(name: str) -> Any:
    return lambda a, b: _Expression(getattr(a.variable, name)(getattr(b, "variable", b)))


for _name in "add radd sub rsub mul rmul truediv rtruediv pow".split():
    setattr(_Expression, f"__{_name}__", _operator(f"__{_name}__"))


def maingo_seconds(
    f: Callable[[Any], Any],
    box: Sequence[Any],
    gap: float,
    inequalities: Sequence[Callable[[Any], Any]] = (),
    equalities: Sequence[Callable[[Any], Any]] = (),
) -> float:
    """The time to close the gap, or NaN if it fails or does not in time."""

    class Model(maingopy.MAiNGOmodel):  # type: ignore[misc]
        def get_variables(self) -> list[Any]:
            return [maingopy.OptimizationVariable(maingopy.Bounds(*side)) for side in box]

        def evaluate(self, variables: Any) -> Any:
            result, x = maingopy.EvaluationContainer(), list(map(_Expression, variables))
            result.objective = f(x).variable
            result.ineq = [g(x).variable for g in inequalities]
            result.eq = [h(x).variable for h in equalities]
            return result

    solver = maingopy.MAiNGO(model := Model())
    for name, value in {"epsilonA": gap, "epsilonR": gap, "maxTime": _MOST_SECONDS}.items():
        solver.set_option(name, value)
    for name in ("loggingDestination", "writeResultFile"):
        solver.set_option(name, 0)
    try:
        elapsed = seconds(solver.solve)
    except maingopy.MAiNGOException:  # as at a pole inside the box
        return math.nan
    del model  # it had to live until here
    return elapsed if solver.get_status() == maingopy.GLOBALLY_OPTIMAL else math.nan
