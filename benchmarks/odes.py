"""Gradients through `solve_ivp` and `odeint`, beside one solve and beside forward differences.

The functions are written for SciPy, and differentiated under `adapt`. Times are of the processor.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import approx_fprime

import dualad as ad
from timing import print_machine, print_table


@dataclass(frozen=True)
class Patient:
    absorption: float
    capacity: float
    saturation: float
    volume: float


def elimination(t: float, y: Any, p: Patient) -> list[Any]:
    gut, central = y
    level = central / p.volume
    return [-p.absorption * gut, p.absorption * gut - p.capacity * level / (p.saturation + level)]


DOSES = [(0.0, 12.0, 100.0), (12.0, 24.0, 100.0), (24.0, 36.0, 50.0)]
SAMPLED = np.array([0.5, 1, 2, 4, 8, 13, 16, 22, 25, 28, 35])


def levels(p: Patient) -> Any:
    y, found = np.zeros(2), []
    for start, end, amount in DOSES:
        y[0] += amount
        options = {"dense_output": True, "rtol": 1e-8, "atol": 1e-10}
        solution = solve_ivp(elimination, (start, end), y, args=(p,), **options)
        found.extend(solution.sol(SAMPLED[(start < SAMPLED) & (end >= SAMPLED)])[1] / p.volume)
        y = solution.y[:, -1].copy()
    return np.array(found)


_rng = np.random.default_rng(1)
MEASURED = [
    levels(Patient(1.2, 15.0, 2.0, 20 * np.exp(effect))) * _rng.lognormal(0, 0.1, len(SAMPLED))
    for effect in _rng.normal(0, 0.2, 4)
]


def pk_population(x: Any) -> Any:
    """The penalised likelihood of four patients, with three oral doses each."""
    typical, total = Patient(*np.exp(x[:4])), np.sum((x[4:] / 0.2) ** 2)
    for effect, seen in zip(x[4:], MEASURED, strict=True):
        own = replace(typical, volume=typical.volume * np.exp(effect))
        total = total + np.sum((np.log(levels(own) / seen) / 0.1) ** 2)
    return total / 2


def kinetics(t: float, y: Any, k1: Any, k2: Any, k3: Any) -> Any:
    slow, fast, back = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
    return np.array([back - slow, slow - back - fast, fast])


def kinetic_slopes(t: float, y: Any, k1: Any, k2: Any, k3: Any) -> Any:
    middle = [k1, -k3 * y[2] - 2 * k2 * y[1], -k3 * y[1]]
    return np.array([[-k1, k3 * y[2], k3 * y[1]], middle, [0.0, 2 * k2 * y[1], 0.0]])


def robertson(x: Any) -> Any:
    """Stiff kinetics by BDF with a Jacobian, in the logarithms of the rate constants."""
    options = {"jac": kinetic_slopes, "rtol": 1e-8, "atol": [1e-10, 1e-14, 1e-10]}
    times, args = np.logspace(-2, 5, 8), tuple(np.exp(x))
    y = solve_ivp(kinetics, (0, 1e5), [1.0, 0.0, 0.0], "BDF", times, args=args, **options).y
    return np.sum(y[0] + 1e4 * y[1])


def epidemic(x: Any) -> Any:
    """A solve so short, and by a stepper so quick, that tracing the rate takes longer."""

    def rate(y: Any, t: float, contact: Any, onset: Any, recovery: Any) -> list[Any]:
        infected, ill, cured = contact * y[0] * y[2] / 1e6, onset * y[1], recovery * y[2]
        return [-infected, infected - ill, ill - cured, cured]

    y = odeint(rate, [1e6 - 10, 0, 10, 0], np.arange(160.0), tuple(x))
    return np.sum(np.log1p(y[:, 2]) ** 2)


def food_web(x: Any, readings: int = 10) -> Any:
    """Twenty species of Lotka and Volterra's, in the 400 strengths of their interactions."""
    strengths, times = x.reshape(20, 20), np.linspace(0, 20, readings + 1)[1:]

    def rate(t: float, y: Any) -> Any:
        return y * (1 + 0.5 * np.sin(t) - y + strengths @ y)

    start = np.linspace(0.2, 1.5, 20)
    return np.sum(solve_ivp(rate, (0, 20), start, t_eval=times, rtol=1e-7, atol=1e-9).y ** 2)


def network(x: Any) -> Any:
    """Two states whose rate is a neural network of 400 weights."""
    inner, bias, outer = x[:160].reshape(80, 2), x[160:240], x[240:].reshape(2, 80)

    def rate(t: float, y: Any) -> Any:
        return outer @ np.tanh(inner @ y + bias) + np.array([2.0, -2.0]) * y[::-1]

    times = np.linspace(0, 10, 21)
    return np.sum(solve_ivp(rate, (0, 10), [1.0, 0], t_eval=times, rtol=1e-7, atol=1e-9).y ** 2)


def diffusion(x: Any) -> Any:
    """Heat in a rod by BDF, in the conductivities of its 400 cells."""

    def rate(t: float, u: Any) -> Any:
        return np.diff(x * np.diff(np.concatenate([[0.0], u, [0.0]]))) * 400**2

    start, near = np.sin(np.linspace(0, np.pi, 401)[1:-1]), np.tri(399, k=1) - np.tri(399, k=-2)
    options = {"jac_sparsity": near, "rtol": 1e-6, "atol": 1e-9}
    return np.sum(solve_ivp(rate, (0, 0.1), start, "BDF", [0.05, 0.1], **options).y ** 2)


WORKLOADS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "pk_population": (pk_population, np.append(np.log([1.0, 12.0, 1.5, 25.0]), np.zeros(4))),
    "robertson": (robertson, np.log([0.04, 3e7, 1e4])),
    "epidemic": (epidemic, np.array([0.3, 0.2, 0.1])),
    "food_web": (food_web, _web := _rng.normal(0, 0.1, 400)),
    "food_web, 500 readings": (partial(food_web, readings=500), _web),
    "network": (network, _rng.normal(0, 0.1, 400)),
    "diffusion": (diffusion, _rng.uniform(0.5, 1.5, 400)),
}


def milliseconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return 1e3 * (time.process_time() - start)


def measure(f: Callable[[Any], Any], x: Any, rounds: int) -> list[float]:
    gradient = ad.grad(ad.adapt(f))
    first = milliseconds(partial(gradient, x))
    runs = [partial(f, x), partial(gradient, x)]
    one, ours = np.min([[milliseconds(run) for run in runs] for _ in range(rounds)], 0)
    differences = partial(approx_fprime, x, f, 1e-6)
    theirs = min(milliseconds(differences) for _ in range(rounds if len(x) < 100 else 1))
    along = np.cos(np.arange(len(x))) * (abs(x) + 0.1)
    central = (f(x + 1e-4 * along) - f(x - 1e-4 * along)) / 2e-4
    error = abs(gradient(x) @ along - central) / (abs(gradient(x)) @ abs(along))
    return [len(x), one, theirs, first, ours, ours / one, ours / theirs, error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    rounds = parser.parse_args().rounds
    print_machine("scipy")
    columns = ["Parameters", "Function, ms", "Differences, ms", "First gradient, ms"]
    columns += ["Gradient, ms", "In functions", "In differences", "From central differences"]
    print_table("", columns, {name: measure(*own, rounds) for name, own in WORKLOADS.items()})


if __name__ == "__main__":
    main()
