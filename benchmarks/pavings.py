"""Pavings on the first call, beside codac's SIVIA, with the volume that each leaves undecided."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dualad import Interval, verified
from timing import mean_ratio, print_machine, print_table, timed, use_cold_caches


class Inversion(NamedTuple):
    #: A function of the unknowns and of the module that has `exp` and `sin`, with a list of results
    f: Callable[..., list[Any]]
    box: list[Any]
    target: list[Any]
    tol: float


def _fit(
    model: Any, times: list[float], truth: list[float], error: float, box: list[Any], tol: float
) -> Inversion:
    data = [model(truth, t, np) + 0.6 * error * np.cos(7 * t) for t in times]
    target = [(y - error, y + error) for y in data]
    return Inversion(lambda p, m: [model(p, t, m) for t in times], box, target, tol)


PROBLEMS = {
    "ring": Inversion(lambda x, m: [x[0] ** 2 + x[1] ** 2], [(-3, 3)] * 2, [(1, 2)], 1e-3),
    "waves": Inversion(
        lambda x, m: [x[0] ** 2 * m.sin(x[0] ** 2 + x[1] ** 2) - x[1] ** 2],
        [(-5, 5), (-4, 4)],
        [(0, np.inf)],
        5e-3,
    ),
    "torus": Inversion(
        lambda x, m: [(m.sqrt(x[0] ** 2 + x[1] ** 2) - 2) ** 2 + x[2] ** 2],
        [(-3, 3)] * 3,
        [(0, 0.5)],
        0.05,
    ),
    "two decays": _fit(
        lambda p, t, m: 20 * m.exp(-p[0] * t) - 8 * m.exp(-p[1] * t),
        [0.75, 1.5, 2.25, 3, 6, 9, 13, 17, 21, 25],
        [0.8, 0.2],
        0.3,
        [(0, 1.2), (0, 0.5)],
        1e-4,
    ),
    "damped wave": _fit(
        lambda p, t, m: p[0] * m.exp(-p[1] * t) * m.sin(p[2] * t),
        [0.5, 1, 1.5, 2, 3, 4, 5, 6],
        [2, 0.3, 1.7],
        0.1,
        [(0, 5), (0, 2), (0, 4)],
        2e-3,
    ),
}


def _ours(problem: Inversion) -> list[float]:
    f, target = partial(problem.f, m=np), Interval(*np.transpose(problem.target))
    elapsed, found = timed(partial(verified.pave, f, problem.box, target, problem.tol))
    assert found.success
    return [1e3 * elapsed, found.boundary.width.prod(axis=1).sum()]


def _theirs(problem: Inversion, codac: Any) -> list[float]:
    x = codac.VectorVar(len(problem.box))
    f = codac.AnalyticFunction([x], codac.vec(*problem.f(x, codac)))
    box, target = (codac.IntervalVector(list(map(list, s))) for s in (problem.box, problem.target))
    elapsed, paving = timed(partial(codac.sivia, box, f, target, problem.tol))
    return [1e3 * elapsed, sum(box.volume() for box in paving.boxes(codac.PavingInOut.bound))]


def main() -> None:
    use_cold_caches()
    print_machine("pyopencl", "codac")
    rows = {name: _ours(problem) for name, problem in PROBLEMS.items()}
    codac = importlib.import_module("codac")  # only now, since it changes the rounding mode
    for name, problem in PROBLEMS.items():
        rows[name] += _theirs(problem, codac)
    print_table("paving", ["dualad, ms", "undecided", "codac, ms", "undecided"], rows)
    ratio = mean_ratio((row[2] for row in rows.values()), (row[0] for row in rows.values()))
    print(f"\ndualad is {ratio:.3g} times as fast as codac (geometric mean).")


if __name__ == "__main__":
    main()
