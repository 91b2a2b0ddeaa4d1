"""Proving the global minimum on the first call, beside SciPy's guess and MAiNGO's bound."""

from __future__ import annotations

import statistics
from functools import partial

import numpy as np
from scipy.optimize import differential_evolution

from dualad import verified
from maingo import maingo_seconds
from problems import MINIMA, SYSTEMS, Minimum
from timing import mean_ratio, print_machine, print_table, timed, use_cold_caches

_SEEDS, _GAP = 3, 1e-9


def _guess(problem: Minimum, seed: int) -> tuple[float, bool]:
    run = partial(differential_evolution, problem.f, problem.box, tol=_GAP, seed=seed)
    elapsed, found = timed(run)
    return elapsed, not np.isclose(found.fun, float(problem.fmin), 1e-6, 1e-6)


def main() -> None:
    use_cold_caches()
    print_machine("pyopencl", "scipy", "maingopy")
    rows = {}
    for name, problem in MINIMA.items():
        elapsed, found = timed(partial(verified.minimize, problem.f, problem.box, _GAP))
        assert found.success
        assert problem.fmin in found.fun
        times, wrong = zip(*(_guess(problem, seed) for seed in range(_SEEDS)), strict=True)
        guess, bound = statistics.median(times), maingo_seconds(problem.f, problem.box, _GAP)
        rows[name] = [1e3 * elapsed, found.nfev, 1e3 * guess, sum(wrong), 1e3 * bound]
    columns = ["proof, ms", "boxes", "SciPy's guess, ms", f"wrong of {_SEEDS}", "MAiNGO, ms"]
    print_table("minimum", columns, rows)
    ratio = mean_ratio((row[2] for row in rows.values()), (row[0] for row in rows.values()))
    wins = sum(row[0] < row[2] for row in rows.values())
    print(f"\nThe proof is {ratio:.3g} times as fast as the guess (geometric mean).")
    print(f"It is the faster on {wins} problems of {len(rows)}.")
    rows = {}
    for name, system in SYSTEMS.items():
        elapsed, found = timed(partial(verified.roots, system.f, system.box))
        assert found.success
        assert len(found.unique) == system.roots
        rows[name] = [1e3 * elapsed, found.nfev]
    print_table("all roots", ["proof, ms", "boxes"], rows)


if __name__ == "__main__":
    main()
