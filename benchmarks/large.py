"""High orders, sparse and dense matrices of derivatives, and long computations."""

from __future__ import annotations

import argparse
import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import algopy
import autograd
import casadi
import jax
import numpy as np
import scipy.optimize
import torch
from jax.experimental import jet

import dualad as ad
from large_workloads import bratu, bratu_in_place, composition, heat, rosenbrock
from timing import (
    Table,
    best_of,
    peak_megabytes,
    print_machine,
    print_table,
    seconds,
    use_cold_caches,
)

Runs = dict[str, Callable[[], Any]]


def add_column(table: Table, column: dict[str, float], unit: float = 1e3) -> None:
    for name, value in column.items():
        table[name].append(value * unit)


def series_runs(order: int) -> Runs:
    """Each gives the Taylor coefficients at 0.7."""
    factorials = np.array([math.factorial(k) for k in range(order + 1)], float)
    line = np.zeros((order + 1, 1))
    line[:2, 0] = 0.7, 1

    def by_jet(x: Any) -> Any:
        f = functools.partial(composition, xp=jax.numpy)
        value, derivatives = jet.jet(f, (x,), (list(line[1:, 0]),))
        return jax.numpy.stack([value, *derivatives]) / factorials

    def ours(x: Any) -> Any:
        return ad.taylor(composition, x, order)

    ours_jit, their_jit = ad.jit(ours), jax.jit(by_jet)
    return {
        "dualad": lambda: ours(0.7),
        "AlgoPy": lambda: composition(algopy.UTPM(line.copy()), algopy).data[:, 0],
        "jet": lambda: np.asarray(by_jet(0.7)),
        "dualad under jit": lambda: ours_jit(0.7),
        "jet under jax.jit": lambda: np.asarray(their_jit(0.7)),
    }


def high_orders(rounds: int) -> None:
    table: Table = defaultdict(list)
    for order in (30, 60):
        runs = series_runs(order)
        first = {f"{name}, first call": seconds(run) for name, run in runs.items() if "jit" in name}
        for run in runs.values():
            np.testing.assert_allclose(run(), runs["AlgoPy"](), rtol=1e-8)
        for _ in range(3000):  # jit builds a kernel once a function has been called often
            runs["dualad under jit"]()
        add_column(table, best_of(runs, rounds) | first)
    print_table("Taylor coefficients, ms", ["order 30", "order 60"], table)


def casadi_bratu(kind: Any, u: Any) -> Any:
    """The function of the Jacobian, built from symbols of that kind, and called once."""
    n, x = math.isqrt(u.size), kind.sym("u", u.size)
    field = casadi.reshape(x, n, n)
    tall = casadi.vertcat(kind.zeros(1, n), field, kind.zeros(1, n))
    wide = casadi.horzcat(kind.zeros(n, 1), field, kind.zeros(n, 1))
    around = tall[:-2, :] + tall[2:, :] + wide[:, :-2] + wide[:, 2:]
    residual = casadi.vec(4 * field - around - 6 / (n + 1) ** 2 * casadi.exp(field))
    function = casadi.Function("jacobian", [x], [casadi.jacobian(residual, x)])
    function(u)
    return function


def sparse_jacobians(rounds: int) -> None:
    table: Table = defaultdict(list)
    for n in (100, 316):
        u = np.random.default_rng(0).uniform(size=n * n)
        ours, theirs = ad.sparse_jacobian(bratu), casadi_bratu(casadi.MX, u)
        assert abs(ours(u) - theirs(u).sparse()).max() < 1e-14
        runs: Runs = {
            "the residual": functools.partial(bratu, u),
            "dualad, later calls": functools.partial(ours, u),
            "CasADi MX, later calls": functools.partial(theirs, u),
            "dualad, first call": lambda u=u: ad.sparse_jacobian(bratu)(u),  # type: ignore[misc]
            "CasADi MX, build and call": functools.partial(casadi_bratu, casadi.MX, u),
        }
        times = best_of(runs, rounds)
        add_column(table, times)
        once = seconds(functools.partial(casadi_bratu, casadi.SX, u))
        add_column(table, {"CasADi SX, build and call": once})
        megabytes = peak_megabytes(runs["dualad, first call"])
        add_column(table, {"dualad, first call, peak MB": megabytes}, 1)
        for f in (bratu, bratu_in_place):
            pair: Runs = {
                "f": functools.partial(f, u),
                "J": functools.partial(ad.sparse_jacobian(f), u),
            }
            assert abs(pair["J"]() - ours(u)).max() < 1e-14
            times = best_of(pair, rounds)
            add_column(table, {f"a later call / `{f.__name__}`": times["J"] / times["f"]}, 1)
    print_table("Bratu's Jacobian, ms", ["10,000 unknowns", "99,856 unknowns"], table)


def sparse_hessians(rounds: int) -> None:
    table: Table = defaultdict(list)
    for n in (10_000, 100_000):
        x, ours = np.random.default_rng(0).normal(size=n), ad.sparse_hessian(rosenbrock)
        np.testing.assert_allclose(ours(x) @ x, scipy.optimize.rosen_hess_prod(x, x), atol=1e-9)
        runs: Runs = {
            "later calls": functools.partial(ours, x),
            "first call": lambda x=x: ad.sparse_hessian(rosenbrock)(x),  # type: ignore[misc]
        }
        add_column(table, best_of(runs, rounds))
        add_column(table, {"first call, peak MB": peak_megabytes(runs["first call"])}, 1)
    print_table("Rosenbrock's sparse Hessian, ms", ["n = 10,000", "n = 100,000"], table)


def dense_hessians(rounds: int) -> None:
    x = np.random.default_rng(0).normal(size=1000)

    def by_torch(threads: int) -> Any:
        torch.set_num_threads(threads)
        return torch.func.hessian(rosenbrock)(torch.from_numpy(x)).numpy()

    runs: Runs = {
        "dualad": lambda: ad.hessian(rosenbrock)(x),
        "autograd": lambda: autograd.hessian(rosenbrock)(x),
        "torch.func.hessian": functools.partial(by_torch, 1),
        "the same, on all cores": functools.partial(by_torch, os.cpu_count() or 1),
    }
    for run in runs.values():
        np.testing.assert_allclose(run(), scipy.optimize.rosen_hess(x), atol=1e-9)
    times = best_of(runs, rounds)
    print_table(
        "Rosenbrock's dense Hessian, ms", ["n = 1,000"], {k: [1e3 * t] for k, t in times.items()}
    )


def checkpoints(rounds: int) -> None:
    p = np.sin(np.linspace(0, np.pi, 1000)) ** 2, 0.2
    runs: Runs = {
        "plain tape": lambda: ad.grad(heat)(p, 10_000),
        "checkpointed": lambda: ad.grad(heat)(p, 10_000, ad.checkpoint),
    }
    plain, checkpointed = (np.append(*run()) for run in runs.values())
    np.testing.assert_allclose(checkpointed, plain, rtol=1e-12)
    rows = {
        name: [1e3 * t, peak_megabytes(runs[name])] for name, t in best_of(runs, rounds).items()
    }
    print_table("Heat equation, 10,000 steps", ["ms", "peak MB"], rows)


PARTS = {
    f.__name__: f
    for f in (high_orders, sparse_jacobians, sparse_hessians, dense_hessians, checkpoints)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contestant")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    options = parser.parse_args()
    use_cold_caches()
    jax.config.update("jax_enable_x64", True)
    print_machine("scipy", "algopy", "jax", "casadi", "autograd", "torch")
    for name in options.only:
        PARTS[name](options.rounds)


if __name__ == "__main__":
    main()
