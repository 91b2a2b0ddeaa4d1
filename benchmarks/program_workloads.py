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


def rosenbrock(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def heat(k: Any, start: Any) -> Any:
    """A stencil, written in place, for 200 steps."""
    u = start.copy()
    for _ in range(200):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += k[1:-1, 1:-1] * curvature
    return np.sum(u * u)


def tridiagonal(k: Any) -> Any:
    """Thomas's algorithm, element by element."""
    n = len(k)
    c, d = np.zeros(n), np.zeros(n)
    c[0], d[0] = -1 / (2 + k[0]), 1 / (2 + k[0])
    for i in range(1, n):
        pivot = 2 + k[i] + c[i - 1]
        c[i], d[i] = -1 / pivot, (1 + d[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return np.sum(d * d)


def gravity(x: Any) -> Any:
    """Twenty steps of 200 bodies: broadcasting and reductions."""
    v = np.zeros_like(x)
    for _ in range(20):
        d = x[None, :, :] - x[:, None, :]
        weight = (np.sum(d * d, axis=-1) + 0.1) ** -1.5
        v = v + 0.001 * np.sum(d * weight[:, :, None], axis=1)
        x = x + 0.01 * v
    return np.sum(x * x)


def recurrent(w: Any, inputs: Any) -> Any:
    """A gated recurrent network over 50 steps: matrix products between elementwise work."""
    h = np.zeros((inputs.shape[1], 64))
    for x in inputs:
        a = np.concatenate([x, h], axis=1) @ w
        gate = 1 / (1 + np.exp(-a[:, :64]))
        h = gate * h + (1 - gate) * np.tanh(a[:, 64:])
    return np.mean(h * h)


def gaussians(theta: Any, x: Any, k: int) -> Any:
    """ADBench's Gaussian mixture without its constants. It fills the triangles entry by entry."""

    def logsumexp(a: Any) -> Any:
        top = np.max(a, axis=0)
        return top + np.log(np.sum(np.exp(a - top), axis=0))

    n, d = x.shape
    alphas, means = theta[:k], theta[k : k + k * d].reshape(k, d)
    log_diagonal, below = np.split(theta[k + k * d :].reshape(k, -1), [d], axis=1)
    diagonal, centred = np.exp(log_diagonal), x - means[:, None, :]
    z = diagonal[:, None, :] * centred
    for entry, (column, row) in enumerate(zip(*np.triu_indices(d, 1), strict=True)):
        z[:, :, row] += below[:, entry, None] * centred[:, :, column]
    scores = (alphas + np.sum(log_diagonal, axis=1))[:, None] - 0.5 * np.sum(z**2, axis=2)
    prior = 0.5 * (np.sum(diagonal**2) + np.sum(below**2))
    return np.sum(logsumexp(scores)) - n * logsumexp(alphas) + prior


def cartpole(z: Any, m: Any = np) -> Any:
    """The Lagrangian of a swing-up by trapezoidal collocation at 40 times."""
    x, q, v, w, u = (z[k : k + 40] for k in range(0, 200, 40))
    s, c, h = m.sin(q), m.cos(q), 2 / 39
    mass = 1.0 + 0.3 * s**2
    a = (u + 0.3 * s * (0.5 * w**2 + 9.81 * c)) / mass
    alpha = -(u * c + 0.15 * w**2 * c * s + 1.3 * 9.81 * s) / (0.5 * mass)
    total = h / 2 * m.sum(u[1:] ** 2 + u[:-1] ** 2)
    for k, (state, rate) in enumerate([(x, v), (q, w), (v, a), (w, alpha)]):
        gaps = state[1:] - state[:-1] - h / 2 * (rate[1:] + rate[:-1])
        total = total + m.sum(gaps * np.cos(np.arange(k, 156, 4))) + state[0] - state[-1]
    return total


def _gaussians(points: int, d: int, k: int) -> tuple[Any, tuple[Any, ...]]:
    theta = 0.3 * rng.normal(size=k * (1 + d + d * (d + 1) // 2))
    return gaussians, (theta, rng.normal(size=(points, d)), k)


#: Whole programs and their arguments. The gradient is in the first.
WHOLE: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "rosenbrock": (rosenbrock, (rng.random(1_000_000),)),
    "heat": (heat, (rng.uniform(0.1, 0.2, (64, 64)), rng.random((64, 64)))),
    "tridiagonal": (tridiagonal, (rng.uniform(0.1, 0.2, 5000),)),
    "gravity": (gravity, (rng.normal(size=(200, 3)),)),
    "recurrent": (recurrent, (0.1 * rng.normal(size=(80, 128)), rng.normal(size=(50, 32, 16)))),
}
MIXTURES = {"GMM d=2, K=5": _gaussians(1000, 2, 5), "GMM d=10, K=25": _gaussians(1000, 10, 25)}
