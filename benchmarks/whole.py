"""`jit` on whole programs: ours as they are written, JAX's rewritten by hand."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import casadi
import jax
import numpy as np

import dualad as ad
import program_peers
from dualad._compiler.opencl.instructions import Instructions
from program_workloads import MIXTURES, WHOLE, cartpole
from timing import (
    best_of,
    mean_ratio,
    peak_megabytes,
    print_machine,
    print_table,
    timed,
    use_cold_caches,
)


def measure(f: Callable[..., Any], args: tuple[Any, ...], rounds: int) -> list[float]:
    eager = ad.grad(ad.adapt(f))
    ours, counts = ad.jit(eager), [k for k, x in enumerate(args) if type(x) is int]
    theirs = jax.jit(jax.grad(getattr(program_peers, f.__name__)), static_argnums=counts)
    given = jax.block_until_ready([x if type(x) is int else jax.numpy.asarray(x) for x in args])
    runs: dict[str, Callable[[], Any]] = {
        "ours": partial(ours, *args),
        "JAX": lambda: theirs(*given).block_until_ready(),
    }
    (first, found), (peers_first, expected) = map(timed, runs.values())
    np.testing.assert_allclose(found, expected, 0, 1e-9 * abs(found).max())
    own, peer, plain = best_of(runs | {"NumPy": partial(f, *args)}, rounds).values()
    # The arena is the runtime's memory, which Python's tracing of allocations does not see.
    schedule = ours.explain(*args)._schedule
    assert schedule is not None
    arena = Instructions(schedule, 1).size
    memory = (arena + found.nbytes) / 1e6, peak_megabytes(partial(eager, *args))
    return [1e3 * own, 1e3 * peer, peer / own, own / plain, first, peers_first, *memory]


class _CasADi:
    sin, cos, sum = map(staticmethod, (casadi.sin, casadi.cos, casadi.sum1))


def sparse_hessian(rounds: int) -> dict[str, list[float]]:
    """Each takes a NumPy array and gives SciPy's, but for CasADi on its own matrices."""
    z, symbols = np.linspace(0.1, 3, 200), casadi.SX.sym("z", 200)
    peer = casadi.Function("h", [symbols], [casadi.hessian(cartpole(symbols, _CasADi), symbols)[0]])
    eager, given = ad.sparse_hessian(cartpole), casadi.DM(z)
    runs: dict[str, Callable[[], Any]] = {
        "jit": partial(ad.jit(eager), z),
        "CasADi": lambda: peer(z).sparse(),
        "own": partial(peer, given),
        "eager": partial(eager, z),
    }
    np.testing.assert_allclose(runs["jit"]().toarray(), peer(z).full(), 0, 1e-12)
    return {"cart-pole": [1e3 * time for time in best_of(runs, rounds).values()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    use_cold_caches()
    print_machine("pyopencl", "jax", "casadi")
    print(ad.batch(np.sin).device)  # Neither side pays for starting its runtime.
    jax.numpy.sin(1.0).block_until_ready()
    table = {name: measure(f, args, rounds) for name, (f, args) in (WHOLE | MIXTURES).items()}
    columns = ["ms", "JAX, ms", "times as fast", "NumPy calls", "first call, s", "JAX's, s"]
    print_table("Program", [*columns, "MB", "eager, MB"], table)
    own, peer, _, _, first, peers_first, _, _ = zip(*map(table.__getitem__, WHOLE), strict=True)
    print(f"\nGeometric means of the first five: {mean_ratio(peer, own):.3g} times as fast as JAX,")
    print(f"and a first call of {mean_ratio(first, peers_first):.3g} times JAX's.")
    print_table(
        "Sparse Hessian, ms",
        ["jit", "CasADi", "CasADi, own types", "eager"],
        sparse_hessian(rounds),
    )


if __name__ == "__main__":
    main()
