"""Programs as scientists write them. `program_peers.py` has each one rewritten for JAX."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import ndtr

rng = np.random.default_rng(11)


def accrual(p: Any, z: Any) -> Any:
    """A Monte Carlo path that pays while it is above a level: an `if` in a loop."""
    spot, rate, vol, level = p
    paid = 0.0
    for k in range(40):
        spot = spot * math.exp((rate - vol**2 / 2) * 0.025 + vol * 0.158 * z[k])
        if spot > level:
            paid += (spot - level) * 0.025
    return paid


def libor(rates: Any, vols: Any, z: Any) -> Any:
    """A swaption on one path of the LIBOR market model: slices that shrink."""
    L = rates.copy()
    for n in range(20):
        v = vols[: 39 - n]
        drift = np.cumsum(0.25 * v * L[n + 1 :] / (1 + 0.25 * L[n + 1 :]))
        L[n + 1 :] *= np.exp(0.25 * v * drift + v * (0.5 * z[n] - 0.125 * v))
    bonds = np.cumprod(1 / (1 + 0.25 * L[20:]))
    return max(1 - bonds[-1] - 0.0125 * bonds.sum(), 0.0) / np.prod(1 + 0.25 * L[:20])


def steering(u: Any) -> Any:
    """A pendulum under 200 controls, in 2,000 steps: reverse mode through a long loop."""
    q, p = 0.1, 0.0
    for i in range(2000):
        q, p = q + 0.001 * p, p + 0.001 * (u[i // 10] - np.sin(q))
    return (q - 1) ** 2 + p * p


def predator_prey(p: Any) -> Any:
    """An adaptive ODE solve for each row."""

    def rate(t: Any, y: Any) -> Any:
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    end = solve_ivp(rate, (0, 10), [1.0, 0.5], rtol=1e-8, atol=1e-10).y[:, -1]
    return end @ end


def implied_volatility(x: Any) -> Any:
    """A root for each row."""
    price, strike, years = x

    def gap(vol: Any) -> Any:
        spread = vol * np.sqrt(years)
        d = np.log(100 / strike) / spread + spread / 2
        return 100 * ndtr(d) - strike * ndtr(d - spread) - price

    return brentq(gap, 0.01, 3.0, xtol=1e-12)


def mixture(p: Any, row: Any) -> Any:
    """One observation's log likelihood."""
    a = np.exp(-0.5 * ((row[0] - p[0]) / p[1]) ** 2) / p[1]
    b = np.exp(-0.5 * ((row[0] - p[2] * row[1]) / p[3]) ** 2) / p[3]
    return np.log(p[4] * a + (1 - p[4]) * b)


#: For each, `in_axes` and the arguments. The gradient is that of each row, in the first argument.
BATCH: dict[str, tuple[Any, Any, tuple[Any, ...]]] = {
    "accrual": (
        accrual,
        (None, 0),
        (np.array([100, 0.03, 0.2, 102]), rng.normal(size=(50_000, 40))),
    ),
    "libor": (
        libor,
        (None, None, 0),
        (np.full(40, 0.05), np.full(40, 0.2), rng.normal(size=(10_000, 20))),
    ),
    "steering": (steering, (0,), (rng.normal(size=(4000, 200)),)),
    "predator_prey": (predator_prey, (0,), (rng.uniform(0.5, 1.5, (4096, 4)),)),
    "implied_volatility": (
        implied_volatility,
        (0,),
        (rng.uniform([11, 95, 0.5], [20, 115, 2], (200_000, 3)),),
    ),
}
#: The gradient is that of the sum over the rows.
SUMMED: dict[str, tuple[Any, Any, tuple[Any, ...]]] = {
    "mixture": (
        mixture,
        (None, 0),
        (np.array([0.1, 1, 0.3, 2, 0.4]), rng.normal(size=(1_000_000, 2))),
    )
}
