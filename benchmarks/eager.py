"""One gradient without kernels, beside autograd, PyTorch on one thread, and num-dual."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for every contestant

import autograd
import autograd.numpy
import num_dual
import numpy as np
import torch

import dualad as ad
from eager_workloads import cluster, lennard_jones, lennard_jones_rows, mixture, rosenbrock
from timing import best_of, peak_megabytes, print_machine, print_table
from workloads import lotka_volterra

PEERS = ("autograd", "PyTorch", "num-dual")
#: Forward mode and num-dual carry every direction, so they run only up to this many inputs.
_MOST_DIRECTIONS = 150
#: A peer sits out the clusters with more atoms than this: one call takes it many seconds.
_MOST_ATOMS_FOR_PEERS = 100


def _by_torch(f: Any, x: Any) -> Any:
    tensor = torch.from_numpy(x).requires_grad_()
    return torch.autograd.grad(f(tensor, torch), tensor)[0].numpy()


def _by_num_dual(f: Any, x: Any) -> Any:
    return num_dual.gradient(lambda duals: f(np.array(duals)), x.tolist())[1]


def _contestants(f: Any, x: Any, peers: bool = True) -> dict[str, Callable[[], Any]]:
    runs: dict[str, Callable[[], Any]] = {"reverse": partial(ad.grad(f, mode="reverse"), x)}
    if peers:
        runs["autograd"] = partial(autograd.grad(partial(f, m=autograd.numpy)), x)
        runs["PyTorch"] = partial(_by_torch, f, x)
    if x.size <= _MOST_DIRECTIONS:
        runs["forward"] = partial(ad.grad(f, mode="forward"), x)
        if f.__name__ != "objective":  # it has no arrays, and np.amax does not take its numbers
            runs["num-dual"] = partial(_by_num_dual, f, x)
    expected = runs["reverse"]()
    for run in runs.values():
        np.testing.assert_allclose(run(), expected, rtol=1e-9, atol=1e-9)
    return runs


def _report(title: str, cases: dict[str, dict[str, Callable[[], Any]]], rounds: int) -> Any:
    times = [best_of(runs, rounds) for runs in cases.values()]
    names = ("reverse", "forward", *PEERS)
    rows = {name: [1e3 * case.get(name, math.nan) for case in times] for name in names}
    for ours, peer in (("reverse", "autograd"), ("reverse", "PyTorch"), ("forward", "autograd")):
        rows[f"{peer} / {ours}"] = [a / b for a, b in zip(rows[peer], rows[ours], strict=True)]
    print_table(f"{title}, ms", list(cases), rows)
    return rows["reverse"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print_machine("autograd", "torch", "num-dual")
    uniform = partial(np.random.default_rng(0).uniform, 0.5, 1.5)
    large = _contestants(rosenbrock, uniform(10**6))
    cases = {
        "Lotka-Volterra": _contestants(lotka_volterra, uniform(4)),
        "Rosenbrock 100": _contestants(rosenbrock, uniform(100)),
        "Rosenbrock 10^6": large,
        "GMM d=2, K=5": _contestants(*mixture(1000, 2, 5)),
        "GMM d=10, K=25": _contestants(*mixture(1000, 10, 25)),
    }
    _report("one gradient", cases, rounds)
    peaks = {name: [peak_megabytes(large[name])] for name in ("reverse", "autograd")}
    print_table("peak memory, MB", ["Rosenbrock 10^6"], peaks)
    sizes = (4, 13, 38, 100, 200)
    for title, f in (("cluster", lennard_jones), ("cluster by rows", lennard_jones_rows)):
        cases = {
            f"{n} atoms": _contestants(f, cluster(n), n <= _MOST_ATOMS_FOR_PEERS) for n in sizes
        }
        ours = _report(title, cases, rounds)
        each = (f"{2e3 * ms / (n * (n - 1)):.3g}" for ms, n in zip(ours, sizes, strict=True))
        print("| reverse, µs a pair | " + " | ".join(each) + " |")


if __name__ == "__main__":
    main()
