"""Value and gradient at many points: dualad's kernels beside JAX, Dr.Jit and CasADi."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

import dualad as ad
import peers
from timing import best_of, mean_ratio, print_table, run_workloads, seconds
from workloads import PROGRAMS, WORKLOADS

PEERS = {"JAX": peers.jax_forms, "Dr.Jit": peers.drjit, "CasADi": peers.casadi}
MODES: Final = ("forward", "auto")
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
    packages = "pyopencl", "jax", "drjit", "casadi"
    times, first = run_workloads(
        __doc__, packages, WORKLOADS | PROGRAMS, ["ns a point", "first call, s"], measure
    )
    others = [*PEERS, SEQUENTIAL]
    ours = [name for name in times if name not in others]
    ratios = {name: [mean_ratio(times[other], times[name]) for other in others] for name in ours}
    for name in ours:
        worst = min(a / b for a, b in zip(times["Dr.Jit"], times[name], strict=True))
        ratios[name] += [worst, mean_ratio(first[name], first["JAX"])]
    columns = [*others, "Dr.Jit, worst", "first call / JAX's"]
    print_table("times as fast (geometric mean)", columns, ratios)


if __name__ == "__main__":
    main()
