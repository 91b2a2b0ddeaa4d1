"""Value and gradient at many points: dualad's kernels beside JAX, Dr.Jit and CasADi."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dualad as ad
import peers
from timing import best_of, mean_ratio, print_machine, print_table, seconds, use_cold_caches
from workloads import WORKLOADS

PEERS = {"JAX": peers.jax_forms, "Dr.Jit": peers.drjit, "CasADi": peers.casadi}
MODES = ("forward", "auto")
SEQUENTIAL = "sequential Dual"
SEQUENTIAL_POINTS = 64


def contestants(f: Callable[..., Any], points: Any) -> dict[tuple[str, str], peers.Contestant]:
    """By name and form. A peer's fastest form counts."""
    found = {}
    for device in ad.devices():
        for mode in MODES:
            batched = ad.batch(ad.value_and_grad(f, mode=mode), device=device)
            found[f"{device.platform}, {mode}", ""] = peers.Contestant(partial(batched, points))
    for name, forms in PEERS.items():
        found.update({(name, form): c for form, c in forms(f, points).items()})
    return found


def measure(
    f: Callable[..., Any], points: Any, rounds: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Nanoseconds a point, and seconds for the first call, of each contestant."""
    eager = ad.value_and_grad(f, mode="forward")
    sample = points[:SEQUENTIAL_POINTS]
    expected = [np.array(part) for part in zip(*map(eager, sample), strict=True)]
    entries, first, reference = contestants(f, points), {}, None
    for key, (run, read) in entries.items():
        first[key] = seconds(run)
        results = read(run())
        reference = reference or [np.array(part) for part in results]
        for got, few, all_rows in zip(results, expected, reference, strict=True):
            tolerance = {"rtol": 1e-9, "atol": 1e-11 * np.abs(few).max(), "err_msg": str(key)}
            np.testing.assert_allclose(got[: len(few)], few, **tolerance)
            np.testing.assert_allclose(got, all_rows, **tolerance)
    times = best_of({str(key): c.run for key, c in entries.items()}, rounds)
    fastest = {key[0]: key for key in sorted(entries, key=lambda key: -times[str(key)])}
    names = list(dict.fromkeys(name for name, _ in entries))
    each = {name: times[str(fastest[name])] / len(points) * 1e9 for name in names}
    sequential = best_of({SEQUENTIAL: lambda: list(map(eager, sample))}, rounds)
    each[SEQUENTIAL] = sequential[SEQUENTIAL] / len(sample) * 1e9
    return each, {name: first[fastest[name]] for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    use_cold_caches()
    print_machine("pyopencl", "jax", "drjit", "casadi")
    if not ad.devices():
        raise SystemExit("No OpenCL device works; see `python -m dualad`.")
    times: dict[str, list[float]] = defaultdict(list)
    firsts: dict[str, list[float]] = defaultdict(list)
    for f, inputs, rows in WORKLOADS.values():
        points = np.random.default_rng(0).uniform(0.5, 1.5, (rows, inputs))
        for table, column in zip((times, firsts), measure(f, points, rounds), strict=True):
            for name, value in column.items():
                table[name].append(value)
    print_table("ns a point", list(WORKLOADS), times)
    print_table("first call, s", list(WORKLOADS), firsts)
    others = [*PEERS, SEQUENTIAL]
    ours = [name for name in times if name not in others]
    ratios = {name: [mean_ratio(times[other], times[name]) for other in others] for name in ours}
    print_table("times as fast (geometric mean)", others, ratios)


if __name__ == "__main__":
    main()
