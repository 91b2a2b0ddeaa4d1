"""Gradients of real programs over a batch: ours as they are written, JAX's rewritten by hand."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import dualad as ad
import program_peers
from program_workloads import BATCH, SUMMED
from timing import best_of, mean_ratio, print_machine, print_table, timed, use_cold_caches

Runs = dict[str, Callable[[], Any]]


def ours(name: str) -> Runs:
    f, axes, args = (BATCH | SUMMED)[name]
    if name in BATCH:
        each = ad.batch(ad.grad(ad.adapt(f)), in_axes=axes)
        return {"dualad": lambda: each(*args)}
    rows, total = ad.batch(f, in_axes=axes), ad.batch(f, in_axes=axes, reduce="sum")
    of_rows, of_total = ad.grad(lambda *x: rows(*x).sum()), ad.grad(total)
    return {"dualad": lambda: of_rows(*args), "dualad, reduce": lambda: of_total(*args)}


def theirs(name: str) -> Runs:
    """JAX in each mode that suits the program, with its input already in its own arrays."""
    (_, axes, args), f = (BATCH | SUMMED)[name], getattr(program_peers, name)
    given = jax.block_until_ready([jax.numpy.asarray(x) for x in args])
    modes = {} if name in program_peers.FORWARD else {"reverse": jax.grad}
    modes |= {"forward": jax.jacfwd} if np.shape(args[0])[-1] <= 8 else {}

    def form(derivative: Any) -> Callable[[], Any]:
        if name in BATCH:
            compiled = jax.jit(jax.vmap(derivative(f), axes))
        else:
            compiled = jax.jit(derivative(lambda *x: jax.vmap(f, axes)(*x).sum()))
        return lambda: compiled(*given).block_until_ready()

    return {f"JAX, {mode}": form(derivative) for mode, derivative in modes.items()}


def measure(name: str, rounds: int) -> dict[str, list[float]]:
    """For each of our forms, its milliseconds and first call, beside those of JAX's fastest."""
    own, peers = ours(name), theirs(name)
    first = {key: timed(run) for key, run in (own | peers).items()}
    times = best_of(own | peers, rounds)
    peer = min(peers, key=times.__getitem__)
    expected, rows = np.asarray(first[peer][1]), {}
    for key in own:
        np.testing.assert_allclose(first[key][1], expected, 1e-4, 1e-6 * abs(expected).max())
        figures = 1e3 * times[key], 1e3 * times[peer], times[peer] / times[key]
        rows[name + key.removeprefix("dualad")] = [*figures, first[key][0], first[peer][0]]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*BATCH, *SUMMED])
    parser.add_argument("--rounds", type=int, default=4, help="turns for each contestant")
    options = parser.parse_args()
    use_cold_caches()
    print_machine("pyopencl", "jax", "diffrax")
    print(ad.batch(np.sin).device)  # Neither side pays for starting its runtime.
    jax.numpy.sin(1.0).block_until_ready()
    table = {key: row for x in options.names for key, row in measure(x, options.rounds).items()}
    columns = ["ms", "JAX, ms", "times as fast", "first call, s", "JAX's, s"]
    print_table("Program", columns, table)
    own, peer, _, first, peers_first = zip(*map(table.__getitem__, options.names), strict=True)
    print(f"\nGeometric means: {mean_ratio(peer, own):.3g} times as fast as JAX, ", end="")
    print(f"and a first call of {mean_ratio(first, peers_first):.3g} times JAX's.")


if __name__ == "__main__":
    main()
