"""Robertson's stiff kinetics for rows of rate constants, with sensitivities, beside diffrax."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import dualad as ad
from timing import Table, best_of, print_machine, print_table, timed, use_cold_caches

END, START, RTOL, ATOL = 100.0, [1.0, 0.0, 0.0], 1e-6, 1e-10
#: Each row has these rate constants, times factors between 0.5 and 1.5.
USUAL = np.array([0.04, 3e7, 1e4])
#: So many rows are compared with a solve at far tighter tolerances.
CHECKED = 4


def rates(t: Any, y: Any, k: Any) -> list[Any]:
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


def concentrations(k: Any, method: str, rtol: float = RTOL, atol: float = ATOL) -> Any:
    return solve_ivp(rates, (0, END), START, method, args=(k,), rtol=rtol, atol=atol).y[:, -1]


def reference(k: Any) -> Any:
    """The derivatives in the logarithms of `k`, by central differences of SciPy's own solves."""
    solve = partial(concentrations, method="LSODA", rtol=1e-13, atol=1e-20)
    factors = np.exp(1e-4 * np.eye(3))
    return np.stack([solve(k * x) - solve(k / x) for x in factors], 1) / 2e-4


def diffrax_forms(rows: Any) -> dict[str, Callable[[], Any]]:
    """Its implicit methods of order 4 and 5, with the controller that it advises for stiffness."""
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    jnp, forms = jax.numpy, dict[str, Callable[[], Any]]()
    term, given = diffrax.ODETerm(lambda *args: jnp.stack(rates(*args))), jnp.asarray(rows)

    def solve(solver: Any, controller: Any, k: Any) -> Any:
        options = {"stepsize_controller": controller, "adjoint": diffrax.ForwardMode()}
        found = diffrax.diffeqsolve(term, solver, 0, END, None, jnp.array(START), k, **options)
        return found.ys[-1], found.ys[-1]

    def run(compiled: Any) -> Any:
        return jax.block_until_ready(compiled(given))[::-1]

    for solver in (diffrax.Kvaerno4(), diffrax.Kvaerno5()):
        for name, gains in (("I", (0, 1)), ("PI", (0.3, 0.3))):
            controller = diffrax.PIDController(RTOL, ATOL, pcoeff=gains[0], icoeff=gains[1])
            f = partial(solve, solver, controller)
            compiled = jax.jit(jax.vmap(jax.jacfwd(f, has_aux=True)))
            forms[f"diffrax, {type(solver).__name__}, {name}"] = partial(run, compiled)
    return forms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="turns for each contestant")
    parser.add_argument("--rows", type=int, default=4096)
    options = parser.parse_args()
    use_cold_caches()
    print_machine("scipy", "jax", "diffrax")
    if not ad.devices():
        raise SystemExit("No OpenCL device works; see `python -m dualad`.")
    rows = USUAL * np.random.default_rng(0).uniform(0.5, 1.5, (options.rows, 3))
    ours: dict[str, Callable[[], Any]] = {}
    for method in ("Radau", "LSODA"):
        f = ad.value_and_jacobian(ad.adapt(partial(concentrations, method=method)))
        ours[f"dualad, {method}"] = partial(ad.batch(f), rows)
    peers = diffrax_forms(rows)
    exact, first, errors = np.array(list(map(reference, rows[:CHECKED]))), {}, {}
    for name, run in (ours | peers).items():
        first[name], (_, slopes) = timed(run)
        logarithmic = np.asarray(slopes)[:CHECKED] * rows[:CHECKED, None]
        errors[name] = np.max(abs(logarithmic / exact - 1))
        assert errors[name] < 1e-2, name
    times = best_of(ours | peers, options.rounds)
    table: Table = defaultdict(list)
    for name, time in times.items():
        table[name] = [
            1e3 * time,
            min(map(times.__getitem__, peers)) / time,
            first[name],
            errors[name],
        ]
    columns = "ms", "times as fast as diffrax's best", "first call, s", "error of the sensitivities"
    print_table(f"{options.rows:,} rows", columns, table)


if __name__ == "__main__":
    main()
