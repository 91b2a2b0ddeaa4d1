"""The programs of `program_workloads.py`, rewritten by hand for JAX."""

from __future__ import annotations

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr

jax.config.update("jax_enable_x64", True)
#: These have no reverse mode.
FORWARD = {"predator_prey"}


def accrual(p: Any, z: Any) -> Any:
    def step(state: Any, shock: Any) -> Any:
        spot = state[0] * jnp.exp((p[1] - p[2] ** 2 / 2) * 0.025 + p[2] * 0.158 * shock)
        return (spot, state[1] + jnp.where(spot > p[3], (spot - p[3]) * 0.025, 0)), None

    return lax.scan(step, (p[0], 0.0), z)[0][1]


def libor(L: Any, vols: Any, z: Any) -> Any:
    for n in range(20):
        v = vols[: 39 - n]
        drift = jnp.cumsum(0.25 * v * L[n + 1 :] / (1 + 0.25 * L[n + 1 :]))
        L = L.at[n + 1 :].multiply(jnp.exp(0.25 * v * drift + v * (0.5 * z[n] - 0.125 * v)))
    bonds = jnp.cumprod(1 / (1 + 0.25 * L[20:]))
    return jnp.maximum(1 - bonds[-1] - 0.0125 * bonds.sum(), 0) / jnp.prod(1 + 0.25 * L[:20])


def steering(u: Any) -> Any:
    def step(state: Any, push: Any) -> Any:
        q, p = state
        return (q + 0.001 * p, p + 0.001 * (push - jnp.sin(q))), None

    q, p = lax.scan(step, (0.1, 0.0), jnp.repeat(u, 10))[0]
    return (q - 1) ** 2 + p * p


def predator_prey(p: Any) -> Any:
    def rate(t: Any, y: Any, _: Any) -> Any:
        return jnp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    options = {
        "stepsize_controller": diffrax.PIDController(1e-8, 1e-10),
        "adjoint": diffrax.ForwardMode(),
    }
    end = diffrax.diffeqsolve(
        diffrax.ODETerm(rate), diffrax.Dopri5(), 0, 10, None, jnp.array([1.0, 0.5]), **options
    ).ys[-1]
    return end @ end


def implied_volatility(x: Any) -> Any:
    """Six of Newton's steps, of which only the last is differentiated."""

    def newton(vol: Any, x: Any) -> Any:
        price, strike, years = x
        spread = vol * jnp.sqrt(years)
        d = jnp.log(100 / strike) / spread + spread / 2
        slope = 100 * jnp.sqrt(years / (2 * jnp.pi)) * jnp.exp(-d * d / 2)
        return vol - (100 * ndtr(d) - strike * ndtr(d - spread) - price) / lax.stop_gradient(slope)

    return newton(lax.fori_loop(0, 5, lambda _, vol: newton(vol, lax.stop_gradient(x)), 0.5), x)


def mixture(p: Any, row: Any) -> Any:
    a = jnp.exp(-0.5 * ((row[0] - p[0]) / p[1]) ** 2) / p[1]
    b = jnp.exp(-0.5 * ((row[0] - p[2] * row[1]) / p[3]) ** 2) / p[3]
    return jnp.log(p[4] * a + (1 - p[4]) * b)


def rosenbrock(x: Any) -> Any:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def heat(k: Any, start: Any) -> Any:
    def step(_: Any, u: Any) -> Any:
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].add(k[1:-1, 1:-1] * curvature)

    return jnp.sum(lax.fori_loop(0, 200, step, start) ** 2)


def tridiagonal(k: Any) -> Any:
    def down(state: Any, entry: Any) -> Any:
        pivot = 2 + entry + state[0]
        return ((-1 / pivot, (1 + state[1]) / pivot),) * 2

    rows = lax.scan(down, (0.0, 0.0), k)[1]
    return jnp.sum(
        lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, 0.0, rows, reverse=True)[1] ** 2
    )


def gravity(x: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        x, v = state
        d = x[None, :, :] - x[:, None, :]
        weight = lax.rsqrt(jnp.sum(d * d, axis=-1) + 0.1) ** 3
        v = v + 0.001 * jnp.sum(d * weight[:, :, None], axis=1)
        return x + 0.01 * v, v

    return jnp.sum(lax.fori_loop(0, 20, step, (x, jnp.zeros_like(x)))[0] ** 2)


def recurrent(w: Any, inputs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        a = jnp.concatenate([x, h], axis=1) @ w
        gate = jax.nn.sigmoid(a[:, :64])
        return gate * h + (1 - gate) * jnp.tanh(a[:, 64:]), None

    return jnp.mean(lax.scan(step, jnp.zeros((inputs.shape[1], 64)), inputs)[0] ** 2)


def gaussians(theta: Any, x: Any, k: int) -> Any:
    """It forms the triangles as matrices, which is JAX's quickest way."""
    (n, d), logsumexp = x.shape, jax.nn.logsumexp
    alphas, means = theta[:k], theta[k : k + k * d].reshape(k, d)
    log_diagonal, below = jnp.split(theta[k + k * d :].reshape(k, -1), [d], axis=1)
    diagonal, centred = jnp.exp(log_diagonal), x - means[:, None, :]
    upper = jnp.zeros((k, d, d)).at[:, *np.triu_indices(d, 1)].set(below)
    z = diagonal[:, None, :] * centred + centred @ upper
    scores = (alphas + jnp.sum(log_diagonal, axis=1))[:, None] - 0.5 * jnp.sum(z**2, axis=2)
    prior = 0.5 * (jnp.sum(diagonal**2) + jnp.sum(below**2))
    return jnp.sum(logsumexp(scores, axis=0)) - n * logsumexp(alphas) + prior
