"""How reverse mode through a Python loop grows with its steps, its inputs and its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dualad as ad
from timing import best_of, print_machine, print_table, seconds, use_cold_caches


def pendulum(steps: int) -> Callable[[Any], Any]:
    def miss(u: Any) -> Any:
        q, p, hold = 0.1, 0.0, steps // len(u)
        for i in range(steps):
            q, p = q + 0.001 * p, p + 0.001 * (u[i // hold] - np.sin(q))
        return (q - 1) ** 2 + p * p

    return miss


def rod(steps: int) -> Callable[[Any], Any]:
    def energy(u: Any) -> Any:
        for _ in range(steps):
            u[1:-1] += 0.2 * (1 + 0.1 * u[1:-1] ** 2) * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u @ u

    return energy


#: The function, its steps and inputs, and the rows
CASES = [
    (pendulum, 2000, 20, 4096),
    (pendulum, 2000, 200, 4096),
    (pendulum, 20_000, 200, 4096),
    (pendulum, 200_000, 200, 512),
    (rod, 100, 2000, 64),
    (rod, 1000, 2000, 64),
]


def main() -> None:
    use_cold_caches()
    print_machine("pyopencl")
    print(ad.batch(np.sin).device)
    runs, first, work = {}, {}, {}
    for make, steps, inputs, rows in CASES:
        name = f"{make.__name__}, {steps:,} steps, {inputs:,} inputs"
        points = np.random.default_rng(0).uniform(0, 1, (rows, inputs))
        runs[name], work[name] = partial(ad.batch(ad.grad(make(steps))), points), rows * steps
        first[name] = seconds(runs[name])
    times = best_of(runs, 3)
    table = {name: [1e9 * times[name] / work[name], first[name]] for name in runs}
    print_table("Loop", ["ns for a step of a row", "first call, s"], table)


if __name__ == "__main__":
    main()
