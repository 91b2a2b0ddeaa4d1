"""Proving the global minimum, beside SciPy's guess at it and MAiNGO's floating-point bound."""

from __future__ import annotations

import statistics
from collections import defaultdict
from functools import partial
from typing import Any

import maingopy
import numpy as np
from scipy.optimize import differential_evolution

from dualad import verified
from problems import MINIMA, SYSTEMS, Minimum
from timing import Table, mean_ratio, print_machine, print_table, seconds, use_cold_caches

_SEEDS = 5
_MAINGO_SECONDS = 10


class _Expression:
    """One of MAiNGO's variables, for functions that are written with NumPy."""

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


def _maingo(problem: Minimum) -> float:
    """Seconds to close the gap to 1e-9, or NaN if it does not in time."""

    class Model(maingopy.MAiNGOmodel):  # type: ignore[misc]
        def get_variables(self) -> list[Any]:
            return [maingopy.OptimizationVariable(maingopy.Bounds(*side)) for side in problem.box]

        def evaluate(self, variables: Any) -> Any:
            result = maingopy.EvaluationContainer()
            result.objective = problem.f(list(map(_Expression, variables))).variable
            return result

    solver = maingopy.MAiNGO(model := Model())
    for name, value in {"epsilonA": 1e-9, "epsilonR": 1e-9, "maxTime": _MAINGO_SECONDS}.items():
        solver.set_option(name, value)
    for name in ("loggingDestination", "writeResultFile"):
        solver.set_option(name, 0)
    elapsed = seconds(solver.solve)
    del model  # it had to live until here
    return elapsed if solver.get_status() == maingopy.GLOBALLY_OPTIMAL else float("nan")


def _ours(prove: Any, table: Table) -> Any:
    table["with compilation, s"].append(seconds(prove))
    table["proof, ms"].append(1e3 * min(seconds(prove) for _ in range(3)))
    found = prove()
    assert found.success
    table["boxes"].append(found.nfev)
    table["boxes a second"].append(found.nfev / table["proof, ms"][-1] * 1e3)
    return found


def _guess(problem: Minimum, seed: int) -> tuple[float, bool]:
    found = []
    elapsed = seconds(
        lambda: found.append(differential_evolution(problem.f, problem.box, tol=1e-9, seed=seed))
    )
    return 1e3 * elapsed, not np.isclose(found[0].fun, float(problem.fmin), 1e-6, 1e-6)


def _print_rows(title: str, names: Any, table: Table) -> None:
    print_table(
        title, list(table), dict(zip(names, zip(*table.values(), strict=True), strict=True))
    )


def main() -> None:
    use_cold_caches()
    print_machine("pyopencl", "scipy", "maingopy")
    minima: Table = defaultdict(list)
    for problem in MINIMA.values():
        assert problem.fmin in _ours(partial(verified.minimize, problem.f, problem.box), minima).fun
        times, wrong = zip(*(_guess(problem, seed) for seed in range(_SEEDS)), strict=True)
        minima["SciPy's guess, ms"].append(statistics.median(times))
        minima[f"wrong of {_SEEDS}"].append(sum(wrong))
        minima["MAiNGO, ms"].append(1e3 * _maingo(problem))
    _print_rows("minimum", MINIMA, minima)
    ratio = mean_ratio(minima["SciPy's guess, ms"], minima["proof, ms"])
    print(f"\nThe proof is {ratio:.3g} times as fast as the guess (geometric mean).")
    systems: Table = defaultdict(list)
    for system in SYSTEMS.values():
        found = _ours(partial(verified.roots, system.f, system.box), systems)
        assert len(found.unique) == system.roots
    _print_rows("all roots", SYSTEMS, systems)


if __name__ == "__main__":
    main()
