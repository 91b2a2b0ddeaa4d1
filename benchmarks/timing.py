"""How every benchmark measures and reports."""

from __future__ import annotations

import argparse
import os
import platform
import statistics
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import dualad as ad

#: A row of figures for each contestant, one figure for each workload
Table = dict[str, list[float]]


def use_cold_caches() -> None:
    """Point the compilers' disk caches at an empty folder. Call before OpenCL loads."""
    global _cache
    _cache = tempfile.TemporaryDirectory(prefix="dualad-bench-")
    os.environ["DUALAD_CACHE_DIR"] = _cache.name
    os.environ["CUDA_CACHE_DISABLE"] = "1"


_cache: tempfile.TemporaryDirectory[str] | None = None


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - start
    del result  # after the clock has stopped
    return elapsed


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def peak_megabytes(run: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def best_of(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each contestant's best time. They take turns, so a busy moment hurts all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.02)  # let the last contestant's threads stop spinning
            times = [seconds(run), seconds(run)]
            while sum(times) < 0.1:
                times.append(seconds(run))
            best[name] = min(best[name], *times)
    return best


def mean_ratio(slow: Iterable[float], fast: Iterable[float]) -> float:
    return statistics.geometric_mean(a / b for a, b in zip(slow, fast, strict=True))


def print_table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    print(f"\n| {title} | " + " | ".join(columns) + " |")
    print("|---|" + "--:|" * len(columns))
    for name, values in rows.items():
        cells = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values)
        print(f"| {name} | " + " | ".join(cells).replace("nan", "") + " |")


def print_machine(*packages: str) -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    print(f"{next(names, platform.processor())}, {os.cpu_count()} cores")
    versions = (f"{name} {metadata.version(name)}" for name in ("numpy", *packages))
    print(f"Python {platform.python_version()}, " + ", ".join(versions))


def run_workloads(
    description: str | None,
    packages: Sequence[str],
    workloads: Mapping[str, tuple[Any, int, int]],
    titles: Sequence[str],
    measure: Callable[[Any, Any, int], Sequence[Mapping[str, float]]],
) -> list[Table]:
    """Print and return a table for each title, from `measure(f, points, rounds)`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=4, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    use_cold_caches()
    print_machine(*packages)
    if not ad.devices():
        raise SystemExit("No OpenCL device works; see `python -m dualad`.")
    tables: list[Table] = [defaultdict(list) for _ in titles]
    for f, inputs, rows in workloads.values():
        points = np.random.default_rng(0).uniform(0.5, 1.5, (rows, inputs))
        for table, column in zip(tables, measure(f, points, rounds), strict=True):
            for name, value in column.items():
                table[name].append(value)
    for title, table in zip(titles, tables, strict=True):
        print_table(title, list(workloads), table)
    return tables
