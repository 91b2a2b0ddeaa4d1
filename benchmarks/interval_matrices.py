"""Products and solves of interval matrices, beside Arb at the precision of a double."""

from __future__ import annotations

import argparse
import operator
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import flint
import numpy as np

import dualad as ad
from timing import Table, best_of, print_machine, print_table

#: The radius of every entry. The midpoints are standard normal.
RADII = 0, 1e-14, 1e-8
#: Ours, Arb's, and the columns of the right operand, where None is as many as its rows.
#: Without its preconditioner, Arb's solve fails on all of these.
OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any], int | None]] = {
    "product": (operator.matmul, operator.mul, None),
    "solve": (np.linalg.solve, lambda a, b: a.solve(b, algorithm="precond"), 1),
}


def to_arb(x: Any) -> Any:
    rows = zip(x.mid.tolist(), x.rad.tolist(), strict=True)
    return flint.arb_mat([list(map(flint.arb, mids, radii)) for mids, radii in rows])


def width_ratio(ours: Any, theirs: Any) -> float:
    """Our widths over Arb's, after checking that the enclosures overlap."""
    mid, rad = np.array([(float(x.mid()), float(x.rad())) for x in theirs.entries()]).T
    assert not np.any((ours.ravel() & (mid + rad * ad.Interval(-1, 1))).is_empty)
    return statistics.geometric_mean(ours.width.ravel() / (2 * rad))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    parser.add_argument("--order", type=int, default=300, help="the number of rows")
    options = parser.parse_args()
    print_machine("python-flint")
    flint.ctx.prec = 53
    mids = np.random.default_rng(0).normal(size=(2, options.order, options.order))
    for name, (ours, theirs, columns) in OPERATIONS.items():
        table: Table = defaultdict(list)
        for radius in RADII:
            a, b = (ad.Interval(x - radius, x + radius) for x in (mids[0], mids[1, :, :columns]))
            runs = {"dualad": partial(ours, a, b), "Arb": partial(theirs, to_arb(a), to_arb(b))}
            times = best_of(dict(runs), options.rounds)
            for contestant, time in times.items():
                table[f"{contestant}, ms"].append(1e3 * time)
            table["times as fast as Arb"].append(times["Arb"] / times["dualad"])
            table["width / Arb's"].append(width_ratio(runs["dualad"](), runs["Arb"]()))
        print_table(f"{name}, n = {options.order}", [f"radius {r}" for r in RADII], table)


if __name__ == "__main__":
    main()
