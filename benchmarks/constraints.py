"""Proving a constrained minimum to 1e-6 on the first call, beside MAiNGO."""

from __future__ import annotations

import math
from functools import partial

from constrained_problems import CONSTRAINED
from dualad import verified
from maingo import maingo_seconds
from timing import mean_ratio, print_machine, print_table, timed, use_cold_caches

_GAP = 1e-6


def main() -> None:
    use_cold_caches()
    print_machine("pyopencl", "maingopy")
    rows = {}
    for name, problem in CONSTRAINED.items():
        f, box, inequalities, equalities, fmin, _ = problem
        elapsed, found = timed(
            partial(verified.minimize, f, box, _GAP, constraints=problem.constraints)
        )
        assert found.success
        assert fmin in found.fun
        theirs = maingo_seconds(f, box, _GAP, inequalities, equalities)
        rows[name] = [1e3 * elapsed, found.nfev, 1e3 * theirs, theirs / elapsed]
    print_table("constrained minimum", ["proof, ms", "boxes", "MAiNGO, ms", "ratio"], rows)
    both = [row for row in rows.values() if not math.isnan(row[2])]
    ratio = mean_ratio((row[2] for row in both), (row[0] for row in both))
    print(f"\nWhere MAiNGO finishes, the proof is {ratio:.3g} times as fast (geometric mean).")


if __name__ == "__main__":
    main()
