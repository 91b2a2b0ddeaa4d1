"""`jit` at one point a call, beside CasADi's functions and num-dual."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from typing import Any

import num_dual
import numpy as np

import dualad as ad
from peers import casadi_function, unrolled
from timing import best_of, mean_ratio, print_table, run_workloads
from workloads import PROGRAMS, WORKLOADS

_CALLS = 100
_COMPILED = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O1"], "cleanup": False}}


class _NumDual:
    """The maths namespace for num-dual's numbers, which have these as methods."""

    has_arrays = False
    fori_loop = staticmethod(unrolled)

    def __getattr__(self, name: str) -> Any:
        return lambda x: getattr(x, name)()

    def where(self, condition: bool, a: Any, b: Any) -> Any:
        return a if condition else b

    def erf(self, x: Any) -> Any:
        return x.tanh()  # it has no erf, so this result is timed but not checked


def _to_numpy(function: Any) -> Callable[[Any], Any]:
    def call(x: Any) -> Any:
        value, gradient = function(x)
        return float(value), gradient.full().ravel()

    return call


def _by_buffer(function: Any, inputs: int) -> Callable[[Any], Any]:
    buffer, run = function.buffer()
    given, value, gradient = np.zeros(inputs), np.zeros(1), np.zeros(inputs)
    buffer.set_arg(0, given.data)
    buffer.set_res(0, value.data)
    buffer.set_res(1, gradient.data)

    def call(x: Any, _: Any = buffer) -> Any:
        given[:] = x
        run()
        return value[0], gradient.copy()

    return call


def measure(f: Callable[..., Any], points: Any, rounds: int) -> list[dict[str, float]]:
    inputs, points = points.shape[1], list(points[:_CALLS])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        compiled = casadi_function(f, inputs, **_COMPILED, jit_cleanup=False)
    functions: dict[str, Callable[[Any], Any]] = {
        "jit": ad.jit(ad.value_and_grad(f)),
        "CasADi": _to_numpy(casadi_function(f, inputs)),
        "CasADi, compiled C": _to_numpy(compiled),
        "the same, by its buffers": _by_buffer(compiled, inputs),
        "num-dual": lambda x: num_dual.gradient(lambda v: f(v, _NumDual()), x.tolist()),
    }
    expected = ad.grad(f)(points[0])
    for name, function in functions.items():
        if name != "num-dual" or f.__name__ != "black_scholes":
            np.testing.assert_allclose(function(points[0])[1], expected, 1e-9, 1e-11, err_msg=name)
    runs: dict[str, Any] = {name: lambda g=g: list(map(g, points)) for name, g in functions.items()}
    return [{name: time / _CALLS * 1e6 for name, time in best_of(runs, rounds).items()}]


def main() -> None:
    packages = "casadi", "num-dual"
    (times,) = run_workloads(__doc__, packages, WORKLOADS | PROGRAMS, ["µs a call"], measure)
    peers = [name for name in times if name != "jit"]
    ratios = [mean_ratio(times[name], times["jit"]) for name in peers]
    print_table("times as fast (geometric mean)", peers, {"jit": ratios})


if __name__ == "__main__":
    main()
