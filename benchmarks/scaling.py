"""How a batch grows with its points, and how near it comes to the machine's limits."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dualad as ad
from dualad._compiler.pipeline.arguments import sort_arguments
from dualad._compiler.pipeline.traces import trace
from timing import best_of, run_workloads
from workloads import PROGRAMS, WORKLOADS

_MOVES = frozenset({"constant", "load", "store", "negative"})
_DENSE_OPERATIONS = 500 * 8 * 2


def _dense(x: Any) -> Any:
    """Eight independent chains of products and sums, which keep a core's arithmetic busy."""
    return ad.fori_loop(0, 500, lambda _, y: y * 0.99 + 0.01, x[0] * np.arange(1, 9)).sum()


def _spare_megabytes(run: Callable[[Any], Any], points: Any) -> float:
    """The peak of memory beyond what remains with the results, as far as Python can see it."""
    tracemalloc.start()
    results = run(points)
    remaining, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del results
    return (peak - remaining) / 1e6


def _operations(function: Callable[..., Any], points: Any) -> float:
    """The arithmetic in a kernel, for one point. An elementary function counts as one."""
    program = trace(function, sort_arguments((points,), {}, 0)).executable.lowered().program
    scalars = program.scalars
    return program.work * sum(scalar.name not in _MOVES for scalar in scalars) / len(scalars)


def measure(f: Callable[..., Any], points: Any, rounds: int) -> list[dict[str, float]]:
    function, many = ad.value_and_grad(f), np.tile(points, (10, 1))
    run, copy, dense = ad.batch(function), ad.batch(lambda x: (x[0], x)), ad.batch(_dense)
    runs: dict[str, Any] = {
        "few": partial(run, points),
        "many": partial(run, many),
        "copy": partial(copy, points),
        "dense": partial(dense, points[: 1 << 15]),
    }
    times = best_of(runs, rounds)
    peak_rate = _DENSE_OPERATIONS * len(points[: 1 << 15]) / times["dense"]
    at_peak_rate = len(points) * _operations(function, points) / peak_rate
    return [
        {
            "time for 10 times the points": times["many"] / times["few"],
            "spare MB": _spare_megabytes(run, points),
            "spare MB, 10 times the points": _spare_megabytes(run, many),
            "time / a copy of the same data": times["few"] / times["copy"],
            "time / its operations at peak rate": times["few"] / at_peak_rate,
        }
    ]


if __name__ == "__main__":
    run_workloads(__doc__, ["pyopencl"], WORKLOADS | PROGRAMS, ["mode auto"], measure)
