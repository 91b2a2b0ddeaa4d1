"""What a machine without a device pays: the NumPy engine beside the kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dualad as ad
from timing import best_of, mean_ratio, run_workloads
from workloads import WORKLOADS

ENGINES = {"kernel": "opencl", "NumPy engine": "numpy"}


def measure(f: Callable[..., Any], points: Any, rounds: int) -> list[dict[str, float]]:
    runs = {
        name: partial(ad.batch(ad.value_and_grad(f), device=device), points)
        for name, device in ENGINES.items()
    }
    for got, expected in zip(*(run() for run in runs.values()), strict=True):
        np.testing.assert_allclose(got, expected, 1e-9, 1e-11 * np.abs(expected).max())
    return [{name: time / len(points) * 1e9 for name, time in best_of(runs, rounds).items()}]


def main() -> None:
    (times,) = run_workloads(__doc__, ["pyopencl"], WORKLOADS, ["ns a point"], measure)
    ratio = mean_ratio(times["NumPy engine"], times["kernel"])
    print(f"\nThe NumPy engine takes {ratio:.3g} times as long (geometric mean).")


if __name__ == "__main__":
    main()
